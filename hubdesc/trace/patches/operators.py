"""Keeps what Paddle's operators take when they run, but round or refuse when they are traced.

The operator is traced with what it accepts, and the real argument is noted as a correction.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import paddle
from paddle.base.framework import OpProtoHolder
from paddle.base.layer_helper import LayerHelper
from paddle.nn import functional
from paddle.nn.functional import pooling

from hubdesc.graph.operators import OPERATORS, Kind
from hubdesc.run import shielding
from hubdesc.run.kernels import table
from hubdesc.run.kernels.traced import FOR_ANY_TRACE
from hubdesc.trace.patches import Patches
from hubdesc.trace.patches.values import is_value, sizes_of

# By the id of an operator's first result, then by argument.
Corrections = dict[int, dict[str, Any]]
OPERATOR = "the operator"  # a correction that replaces the whole operation, and comes with all its arguments

# Numbers that a trace keeps as floats, by their position in the call.
_NUMBERS = {
    "assign_value_": {3: "values"},
    "clip": {1: "min", 2: "max"},
    "full": {1: "value"},
    "full_like": {1: "value"},
    "pad": {2: "pad_value"},
    "scale": {1: "scale", 2: "bias"},
}
# Operators whose window a trace wants fixed, and the position of the data format if there is one.
_POOLS = {"lp_pool2d": 6, "max_pool2d_with_index": 0, "max_pool3d_with_index": 0, "pool2d": 6, "pool3d": 6}
# A loaded layer computes these with others. Only their names tell a quantizer's codes from true weights.
_KEPT_WHOLE = ("dequantize_linear", "quantize_linear")


def operator_patches(corrections: Corrections) -> Patches:
    whole = {name: functools.partial(_kept_whole, name, corrections) for name in _KEPT_WHOLE}
    return {
        paddle._C_ops: {
            **{name: _exact(name, corrections) for name in _NUMBERS},
            **{name: _pool(name, corrections) for name in _POOLS},
            "fold": _fold(corrections),
        },
        pooling: {"convert_to_list": _listing_values(pooling.convert_to_list)},
        functional: {"local_response_norm": local_response_norm},
        LayerHelper: {"create_variable_for_type_inference": _result_to_be(), "append_op": _append},
        # What works around Paddle's predictor has no place in a graph.
        table: {"RESPELLED": {**FOR_ANY_TRACE, **whole}},
        shielding: {"shielded": lambda body: body},
    }


def _kept_whole(name: str, corrections: Corrections, kernel: Callable[..., Any], *arguments: Any) -> Any:
    result = paddle.assign(kernel(*arguments))
    corrections[result.id] = {OPERATOR: name, **dict(zip(OPERATORS[name].arguments, arguments, strict=True))}
    return result


def _exact(name: str, corrections: Corrections) -> Callable[..., Any]:
    original = getattr(paddle._C_ops, name)

    def operator(*arguments: Any, **named: Any) -> Any:
        if name == "full" and isinstance(arguments[1], str) and not paddle.in_dynamic_mode():
            arguments = (arguments[0], float(arguments[1]), *arguments[2:])  # such as "-inf"
        result = original(*arguments, **named)
        if is_value(result) and result.dtype in (paddle.int32, paddle.int64):
            large = {key: arguments[at] for at, key in _NUMBERS[name].items() if _is_large(arguments[at])}
            if name == "assign_value_" and (rounded := [n for n in large.get("values", ()) if float(n) != n]):
                raise ValueError(
                    f"a graph would round {rounded[0]}, which is above 2**53: keep it in a buffer"
                )
            if large and (source := result.get_defining_op()).name() == "pd_op.full_with_tensor":
                corrections[source.operand_source(0).id] = {**large, "dtype": result.dtype}
            elif large:
                corrections[result.id] = large
        return result

    return operator


def _is_large(number: object) -> bool:
    if isinstance(number, list):
        return any(map(_is_large, number))
    return type(number) in (int, float) and 2**24 < abs(number) < 2**63  # type: ignore[arg-type]


def _pool(name: str, corrections: Corrections) -> Callable[..., Any]:
    original = getattr(paddle._C_ops, name)

    def operator(*arguments: Any) -> Any:
        x, kernel, strides, *rest = arguments
        if is_value(kernel) or not any(map(is_value, [*kernel, *strides])):
            return original(*arguments)
        returned = original(
            x, *([1 if is_value(size) else size for size in s] for s in (kernel, strides)), *rest
        )
        results = [returned] if is_value(returned) else returned
        corrections[results[0].id] = {"kernel_size": list(kernel), "strides": list(strides)}
        first = 1 if _POOLS[name] and arguments[_POOLS[name]].endswith("C") else 2
        unknown = {first + i for sizes in (kernel, strides) for i, size in enumerate(sizes) if is_value(size)}
        for result in results:
            result.set_shape([-1 if axis in unknown else size for axis, size in enumerate(result.shape)])
        return returned

    return operator


def _fold(corrections: Corrections) -> Callable[..., Any]:
    original = paddle._C_ops.fold

    def operator(x: Any, sizes: Any, kernel: Any, strides: Any, paddings: Any, dilations: Any) -> Any:
        if not is_value(x) or (x.shape[-1] >= 0 and not any(map(is_value, sizes))):
            return original(x, sizes, kernel, strides, paddings, dilations)
        result = original(x.sum(-1, keepdim=True), kernel, kernel, [1, 1], [0, 0, 0, 0], [1, 1])  # one block
        real = {"output_sizes": sizes, "strides": strides, "paddings": paddings, "dilations": dilations}
        corrections[result.id] = {"x": x, **real}
        result.set_shape([*result.shape[:2], *(-1 if is_value(size) else size for size in sizes)])
        return result

    return operator


def _listing_values(original: Callable[..., Any]) -> Callable[..., Any]:
    def convert_to_list(sizes: Any, count: int, *rest: Any) -> Any:
        if is_value(sizes) and not sizes.shape:
            return [sizes] * count
        if isinstance(sizes, list | tuple) and len(sizes) == count and any(map(is_value, sizes)):
            return list(sizes)
        return original(sizes, count, *rest)

    return convert_to_list


def local_response_norm(
    x: Any,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """Paddle's takes a dynamic size only for the batch, so each position becomes a row of the batch."""
    original = functional.norm.local_response_norm
    if not is_value(x) or min(x.shape[1:], default=0) >= 0:
        return original(x, size, alpha, beta, k, data_format, name)
    channels = -1 if data_format.endswith("C") else 1
    moved = paddle.moveaxis(x, channels, -1)
    normed = original(moved.reshape([-1, x.shape[channels], 1]), size, alpha, beta, k, "NCL")
    return paddle.moveaxis(normed.reshape(sizes_of(moved)), -1, channels)


def _result_to_be() -> Callable[..., Any]:
    """Code for Paddle 2 makes an operator's results first, and names them in `append_op`. Paddle 3 cannot."""
    original = LayerHelper.create_variable_for_type_inference

    def create(helper: Any, dtype: Any, *rest: Any, **named: Any) -> Any:
        if paddle.in_dynamic_mode():
            return original(helper, dtype, *rest, **named)
        return paddle.zeros([0], dtype or "float32")

    return create


def _append(
    helper: Any, type: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any], attrs: Any = None
) -> None:
    """Works where the operator's arguments have kept their names, apart from case and underscores."""
    name = type.removesuffix("_v2")
    kinds = OPERATORS[name].arguments if name in OPERATORS else {}
    given = {_plain(key): item for key, item in {**inputs, **(attrs or {})}.items()}
    needed = {_plain(key) for key, kind in kinds.items() if kind is not Kind.OPTIONAL_TENSOR}
    if not kinds or not needed <= given.keys() <= set(map(_plain, kinds)):
        raise NotImplementedError(f"the operator {type} is added in Paddle 2's way, with append_op()")
    returned = getattr(paddle._C_ops, name)(*(given.get(_plain(key)) for key in kinds))
    declared = OpProtoHolder.instance().get_op_proto(type).outputs
    for output, result in zip(declared, [returned] if is_value(returned) else returned, strict=False):
        targets = paddle.utils.flatten(outputs.get(output.name, []))
        for target, value in zip(targets, paddle.utils.flatten(result), strict=False):
            target.set_type(value.type())
            paddle.assign(value, target)
            target.stop_gradient = value.stop_gradient


def _plain(name: str) -> str:
    return name.replace("_", "").lower()
