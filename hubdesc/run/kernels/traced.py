"""How steps are spelled while the layer is traced. Each takes Paddle's kernel, and then the step's arguments.

Every trace needs `FOR_ANY_TRACE`. The rest of `RESPELLED` is for `paddle.jit.save`, whose files Paddle 3.3's
CPU predictor runs with oneDNN. `run/shielding.py` has what concerns more than one step.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import paddle

from hubdesc.graph.operators import OPERATORS
from hubdesc.run.internals import operator_function
from hubdesc.run.kernels import guards
from hubdesc.run.kernels.common import Kernel, Tensor, known_sizes

_LINEAR_FROM = 15  # above this, softplus is x as exactly as float32 can say


def _squeeze(run: Kernel, x: Tensor, axes: Any) -> Tensor:
    if isinstance(axes, list) and not axes:
        known_sizes(x.shape)
    return run(x, axes)


def _unbind(run: Kernel, x: Tensor, axis: int) -> Any:
    known_sizes([x.shape[axis]])
    return run(x, axis)


def _matmul(run: Kernel, x: Tensor, y: Tensor, turn_x: bool, turn_y: bool) -> Tensor:
    """The predictor returns uninitialized memory where the inner size is 1."""
    if min(x.ndim, y.ndim) > 1 and x.shape[-1 - turn_x] == y.shape[-2 + turn_y] == 1:
        return (paddle.moveaxis(x, -1, -2) if turn_x else x) * (paddle.moveaxis(y, -1, -2) if turn_y else y)
    return run(x, y, turn_x and x.ndim > 1, turn_y and y.ndim > 1)  # it fails to turn a vector


def _scale(run: Kernel, x: Tensor, factor: Any, bias: Any, bias_last: bool) -> Tensor:
    """paddle.jit.save drops a final scale by 1 together with its bias."""
    if isinstance(factor, int | float) and isinstance(bias, int | float) and factor == 1 and bias:
        return x + paddle.full([], bias, x.dtype)
    return run(x, factor, bias, bias_last)


def _batch_norm(
    run: Kernel, x: Tensor, mean: Tensor, variance: Tensor, scale: Any, bias: Any, *rest: Any
) -> Any:
    """The predictor crashes without a scale and a bias."""
    scale = paddle.ones_like(mean) if scale is None else scale
    return run(x, mean, variance, scale, paddle.zeros_like(mean) if bias is None else bias, *rest)


def _dequantize(run: Kernel, x: Tensor, scale: Tensor, *rest: Any) -> Tensor:
    """The predictor would delete the operator itself. A decoder that changes nothing marks the codes."""
    decode, only_observes = operator_function("fake_dequantize_max_abs"), rest[-1]
    if decode and not only_observes:
        x = x.astype(scale.dtype)
        codes = decode(x.detach(), paddle.ones([1], x.dtype), 1.0)
        x = codes + (x - codes.detach())  # Paddle 3.0 overwrites x here, so the decoder must have run
    return run(x, scale, *rest)


def _is_plain(sizes: Any) -> bool:
    return isinstance(sizes, list) and all(type(size) is int and size >= 0 for size in sizes)


def _is_odd_slice(step: Any) -> bool:
    """It leaves no axis or no item, or may start before the first item."""
    starts = zip(step.axes, step.starts, strict=True) if isinstance(step.starts, list) else ()
    if any(type(start) is int and -start > max(step.input.shape[axis], 1) for axis, start in starts):
        return True
    is_fixed = _is_plain(step.starts) and _is_plain(step.ends)
    is_empty = is_fixed and any(start >= end for start, end in zip(step.starts, step.ends, strict=True))
    return is_empty or len(step.decrease_axis) == step.input.ndim


# The steps that oneDNN fails on, or computes wrongly.
_NOT_FOR_ONEDNN: Mapping[str, Callable[[Any], object]] = {
    "bilinear_interp": lambda step: True,
    "layer_norm": lambda step: (
        step.begin_norm_axis != step.x.ndim - 1 or step.scale is None or step.bias is None
    ),
    "log_softmax": lambda step: True,
    "nearest_interp": lambda step: True,
    "pad": lambda step: True,
    "pad3d": lambda step: not _is_plain(step.paddings),
    "pool2d": lambda step: step.ceil_mode and not step.exclusive,
    "slice": _is_odd_slice,
    "softplus": lambda step: step.threshold < _LINEAR_FROM,
    "split": lambda step: not _is_plain(step.sections),
}
_WIDENED = ("x", "input", "scale", "bias")


def _around_onednn(operator: str, run: Kernel, *arguments: Any) -> Any:
    """It has no kernels for float64, which holds every float32 exactly."""
    named = dict(zip(OPERATORS[operator].arguments, arguments, strict=True))
    if arguments[0].dtype != paddle.float32 or not _NOT_FOR_ONEDNN[operator](SimpleNamespace(**named)):
        return run(*arguments)
    wide = {n: named[n].astype("float64") for n in _WIDENED if isinstance(named.get(n), paddle.pir.Value)}
    result = run(*(named | wide).values())
    return [each.astype("float32") for each in result] if operator == "split" else result.astype("float32")


def _sum(run: Kernel, x: Tensor, axis: Any, dtype: Any, keep: bool) -> Tensor:
    """oneDNN passes over the dtype."""
    return run(x.astype(dtype) if dtype == paddle.float64 else x, axis, dtype, keep)


def _channels_first(operator: str, run: Kernel, x: Tensor, *rest: Any) -> Any:
    """The predictor takes each result of oneDNN to have its channels first, and moves them for this step."""
    named = dict(zip(OPERATORS[operator].arguments, (x, *rest), strict=True))
    layout, spelled = named["data_format"], _spelled(operator, run)
    if not layout.endswith("C") or x.ndim < 3:
        return spelled(x, *rest)
    named["data_format"] = "NC" + layout[1:-1]
    if named.get("mode") == "element":  # of a prelu
        named["alpha"] = paddle.moveaxis(named["alpha"], -1, 1)
    results = spelled(paddle.moveaxis(x, -1, 1), *list(named.values())[1:])
    if isinstance(results, tuple):
        return (paddle.moveaxis(results[0], 1, -1), *results[1:])
    return paddle.moveaxis(results, 1, -1)


def _spelled(operator: str, run: Kernel) -> Kernel:
    return functools.partial(_FOR_THE_PREDICTOR[operator], run) if operator in _FOR_THE_PREDICTOR else run


FOR_ANY_TRACE: Mapping[str, Kernel] = {
    "concat": guards.concat,
    "einsum": guards.einsum,
    "squeeze": _squeeze,
    "unbind": _unbind,
    "where": guards.where,
}
_FOR_THE_PREDICTOR: Mapping[str, Kernel] = {
    **{operator: functools.partial(_around_onednn, operator) for operator in _NOT_FOR_ONEDNN},
    "batch_norm": _batch_norm,
    "dequantize_linear": _dequantize,
    "matmul": _matmul,
    "scale": _scale,
    "sum": _sum,
}
RESPELLED: Mapping[str, Kernel] = {
    **FOR_ANY_TRACE,
    **_FOR_THE_PREDICTOR,
    **{
        name: functools.partial(_channels_first, name)
        for name, operator in OPERATORS.items()
        if "data_format" in operator.arguments
    },
}
