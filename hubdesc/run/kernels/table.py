"""The kernel of each operator, on the installed Paddle.

Most are Paddle's own of the same name. When a release changes one, its difference goes here.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import paddle

from hubdesc.graph.program import Slot, Step, Type
from hubdesc.model.internals import current_place
from hubdesc.model.tensors import dtype_name
from hubdesc.run.internals import operator_function
from hubdesc.run.kernels import detection, recurrent, sequences, structure
from hubdesc.run.kernels.common import RELEASE, Kernel, Tensor, constant
from hubdesc.run.kernels.gradients import with_safe_gradient
from hubdesc.run.kernels.guards import GUARDS
from hubdesc.run.kernels.stand_ins import STAND_INS
from hubdesc.run.kernels.traced import RESPELLED

# A graph stores no device: these make their result on the current one.
_TAKE_A_PLACE = frozenset(
    {"arange", "assign_value_", "empty", "empty_like", "eye", "full", "full_batch_size_like", "full_like"}
    | {"full_int_array", "gaussian", "linspace", "logspace", "randint", "randperm", "tril_indices"}
    | {"triu_indices", "truncated_gaussian_random", "uniform", "range_v2"}
)
_ONLY_ON_A_GPU = frozenset(
    {"depthwise_conv2d_bias", "fused_softmax_mask_upper_triangle", "max_with_index", "min_with_index"}
    | {"rms_norm"}
)


def kernel_for(step: Step, types: Mapping[int, Type], is_traced: bool) -> Kernel:
    """A trace replaces some of Paddle's functions while it lasts, so a traced kernel must not be kept."""
    kernel = plain_kernel(step.operator)
    assert kernel is not None
    if around := (RESPELLED if is_traced else GUARDS).get(step.operator):
        kernel = functools.partial(around, kernel)
    if is_traced:
        return kernel
    if step.operator in ("add", "multiply") and _has_a_small_operand(step, types):
        return functools.partial(_add if step.operator == "add" else _multiply, kernel)
    return with_safe_gradient(step, types, kernel)


def plain_kernel(operator: str) -> Kernel | None:
    """None if this Paddle cannot run the operator."""
    if operator in _OWN:
        return _OWN[operator]
    function = operator_function(operator)
    if operator in STAND_INS and (function is None or not _has_kernel(operator)):
        return STAND_INS[operator]
    if function is not None and operator in _ONLY_ON_A_GPU:
        return functools.partial(_by_device, function, STAND_INS[operator])
    if function is not None and operator in _TAKE_A_PLACE:
        function = functools.partial(_on_this_device, function)
    if function is not None and operator.endswith("_"):
        function = functools.partial(_on_a_copy, function)
    return function


def _has_kernel(operator: str) -> bool:
    """Whether Paddle's function of that name is this operator, and runs eagerly."""
    if operator == "rms_norm":  # an older one takes other arguments
        return RELEASE >= 3_003_000
    return operator not in ("quantize_linear", "dequantize_linear")


def _by_device(function: Kernel, stand_in: Kernel, *arguments: Any) -> Any:
    return (function if paddle.get_device().startswith("gpu") else stand_in)(*arguments)


def _kernel(name: str) -> Kernel:
    function = operator_function(name)
    assert function is not None
    return function


def _on_this_device(function: Kernel, *arguments: Any) -> Any:
    return function(*arguments, current_place())


def _on_a_copy(function: Kernel, target: Any, *arguments: Any) -> Any:
    return function(paddle.assign(target), *arguments)


def _arg_extreme(function: Kernel, x: Any, axis: Any, keep: bool, flatten: bool, dtype: Any) -> Any:
    # The private function's arguments differ between Paddle releases; the public one's do not.
    return function(x, None if flatten else axis, keep, dtype_name(dtype))


def _batch_norm(*arguments: Any) -> Any:
    # Eager mode updates the running statistics under the plain name; a traced program needs the other.
    return tuple(_kernel("batch_norm" if paddle.in_dynamic_mode() else "batch_norm_")(*arguments))


def _unique(*arguments: Any) -> Any:
    is_sorted = () if paddle.in_dynamic_mode() else (True,)  # only a traced program takes it
    return tuple(_kernel("unique")(*arguments, *is_sorted))


def _assign_value(shape: list[int], dtype: Any, values: list[float]) -> Any:
    if dtype == paddle.int64:  # the kernel takes its values as floats
        return constant(np.array(values, "int64").reshape(shape))
    return _kernel("assign_value_")(paddle.zeros(shape, dtype), shape, dtype, values, current_place())


def _moving_average(operator: str, x: Any, scale: Any, total: Any, count: Any, *settings: Any) -> Any:
    """With a fixed scale, the kernel leaves its results for the running values empty."""
    results = _kernel(operator)(x, scale, total, count, *settings)
    is_test = settings[2]
    return (results[0], scale, count, total) if is_test else tuple(results)


def _quantize_by_channel(x: Any, bits: int, rounding: int, axis: int, is_test: bool) -> Any:
    """Under `is_test` the kernel expects the scales in its result, where a step cannot put them."""
    return tuple(_kernel("fake_channel_wise_quantize_abs_max")(x, bits, rounding, axis, False))


def _has_a_small_operand(step: Step, types: Mapping[int, Type]) -> bool:
    """Whether the types suggest a number, or a bias with a batch axis. The kernels below make sure."""
    x, y = (types.get(slot.index, Type()).shape for slot in step.arguments.values() if isinstance(slot, Slot))
    return x is not None and y is not None and x != y and (set(x) <= {1} or y[:1] in ((), (1,)))


def _is_number(y: Tensor, x: Tensor) -> bool:
    """Whether `y` may be read as a number. On the CPU, scaling is five times as fast as broadcasting."""
    return bool(
        y.size == 1
        and y.ndim <= x.ndim
        and (y.stop_gradient or not paddle.is_grad_enabled())
        and x.dtype == y.dtype == paddle.float32
        and y.place.is_cpu_place()
    )


def _trimmed(y: Tensor, x: Tensor) -> Tensor:
    """Without a batch axis of size 1, which sends a bias down the slowest path of Paddle's CPU kernels."""
    is_bias = x.ndim == y.ndim > 1 and y.shape[0] == 1 < x.shape[0]
    return paddle.squeeze(y, 0) if is_bias else y


def _add(run: Kernel, x: Tensor, y: Tensor) -> Tensor:
    return paddle.scale(x, 1.0, y.item()) if _is_number(y, x) else run(x, _trimmed(y, x))


def _multiply(run: Kernel, x: Tensor, y: Tensor) -> Tensor:
    for tensor, factor in ((x, y), (y, x)):
        if _is_number(factor, tensor):
            return paddle.scale(tensor, factor.item(), -0.0)  # adding -0.0 leaves a zero's sign alone
    return run(x, _trimmed(y, x))


_OWN: Mapping[str, Kernel] = {
    **detection.KERNELS,
    **recurrent.KERNELS,
    **sequences.KERNELS,
    **structure.KERNELS,
    "argmax": functools.partial(_arg_extreme, paddle.argmax),
    "argmin": functools.partial(_arg_extreme, paddle.argmin),
    "assign_value": _assign_value,
    "batch_norm": _batch_norm,
    "fake_channel_wise_quantize_abs_max": _quantize_by_channel,
    "unique": _unique,
    **{
        operator: functools.partial(_moving_average, operator)
        for operator in (
            "fake_quantize_dequantize_moving_average_abs_max",
            "fake_quantize_moving_average_abs_max",
        )
    },
}
