"""The operators of the sets, on the installed Paddle. Each function takes its arguments in the set's order.

Most are Paddle's kernel of the same name. When a release changes one, its difference goes here.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import paddle

from hubdesc.graphs.pir.own_steps import OWN_STEPS
from hubdesc.graphs.pir.stand_ins import STAND_INS
from hubdesc.live.compat.models import current_place
from hubdesc.live.compat.operators import operator_function
from hubdesc.live.compat.traced_operators import MENDED
from hubdesc.live.tensors import dtype_name

Function = Callable[..., Any]

# A graph stores no device: these make their result on the current one.
TAKE_A_PLACE = frozenset(
    {"arange", "assign_value_", "empty", "empty_like", "eye", "full", "full_batch_size_like", "full_like"}
    | {"full_int_array", "gaussian", "linspace", "logspace", "randint", "randperm", "tril_indices"}
    | {"triu_indices", "truncated_gaussian_random", "uniform", "range_v2"}
)
_ONLY_ON_A_GPU = frozenset(
    {"depthwise_conv2d_bias", "fused_softmax_mask_upper_triangle", "max_with_index", "min_with_index"}
    | {"rms_norm"}
)
_RELEASE = tuple(map(int, re.findall(r"\d+", paddle.__version__)[:2]))  # (0, 0) for a build from source


@functools.cache
def function_for(operator: str) -> Function | None:
    """None if this Paddle cannot run it. A tuple is several results; anything else is one."""
    if operator in _OWN:
        return _OWN[operator]
    function = operator_function(operator)
    if operator in STAND_INS and (function is None or not _has_kernel(operator)):
        return STAND_INS[operator]
    if function is not None and operator in _ONLY_ON_A_GPU:
        return functools.partial(_by_device, function, STAND_INS[operator])
    if function is not None and operator in MENDED:
        function = functools.partial(_as_it_is_now, operator)
    if function is not None and operator in TAKE_A_PLACE:
        function = functools.partial(_on_this_device, function)
    if function is not None and operator.endswith("_"):
        function = functools.partial(_on_a_copy, function)
    return function


def _has_kernel(operator: str) -> bool:
    """Whether Paddle's function of that name is this operator, and runs eagerly."""
    if operator == "rms_norm":  # an older one takes other arguments
        return not (3, 0) <= _RELEASE < (3, 3)
    return operator not in ("quantize_linear", "dequantize_linear")


def _by_device(function: Function, stand_in: Function, *arguments: Any) -> Any:
    return (function if paddle.get_device().startswith("gpu") else stand_in)(*arguments)


def _kernel(name: str) -> Function:
    function = operator_function(name)
    assert function is not None
    return function


def _as_it_is_now(name: str, *arguments: Any) -> Any:
    """A trace replaces some of Paddle's functions, for a loaded layer inside the model too."""
    return _kernel(name)(*arguments)


def _on_this_device(function: Function, *arguments: Any) -> Any:
    return function(*arguments, current_place())


def _on_a_copy(function: Function, target: Any, *arguments: Any) -> Any:
    return function(paddle.assign(target), *arguments)


def _arg_extreme(function: Function, x: Any, axis: Any, keep: bool, flatten: bool, dtype: Any) -> Any:
    # The private function's arguments differ between Paddle releases; the public one's do not.
    return function(x, None if flatten else axis, keep, dtype_name(dtype))


def _batch_norm(*arguments: Any) -> Any:
    # Eager mode updates the running statistics under the plain name; a traced program needs the other.
    return tuple(_kernel("batch_norm" if paddle.in_dynamic_mode() else "batch_norm_")(*arguments))


def _unique(*arguments: Any) -> Any:
    is_sorted = () if paddle.in_dynamic_mode() else (True,)  # only a traced program takes it
    return tuple(_kernel("unique")(*arguments, *is_sorted))


def _assign_value(shape: list[int], dtype: Any, values: list[float]) -> Any:
    return _kernel("assign_value_")(paddle.zeros(shape, dtype), shape, dtype, values, current_place())


def _moving_average(operator: str, x: Any, scale: Any, total: Any, count: Any, *settings: Any) -> Any:
    """With a fixed scale, the kernel leaves its results for the running values empty."""
    results = _kernel(operator)(x, scale, total, count, *settings)
    is_test = settings[2]
    return (results[0], scale, count, total) if is_test else tuple(results)


def _quantize_by_channel(x: Any, bits: int, rounding: int, axis: int, is_test: bool) -> Any:
    """Under `is_test` the kernel expects the scales in its result, where a step cannot put them."""
    return tuple(_kernel("fake_channel_wise_quantize_abs_max")(x, bits, rounding, axis, False))


_OWN: Mapping[str, Function] = {
    **OWN_STEPS,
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
