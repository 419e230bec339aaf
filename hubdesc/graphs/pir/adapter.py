"""The operators of the sets, on the installed Paddle. Each function takes its arguments in the set's order.

Most are Paddle's kernel of the same name. When a release changes one, its difference goes here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import paddle

from hubdesc.graphs.pir.own_steps import OWN_STEPS
from hubdesc.live.compat.models import current_place
from hubdesc.live.compat.operators import operator_function
from hubdesc.live.tensors import dtype_name

Function = Callable[..., Any]

# A graph stores no device: these make their result on the current one.
TAKE_A_PLACE = frozenset(
    {"arange", "assign_value_", "empty", "empty_like", "eye", "full", "full_batch_size_like", "full_like"}
    | {"full_int_array", "gaussian", "linspace", "logspace", "randint", "randperm", "tril_indices"}
    | {"triu_indices", "truncated_gaussian_random", "uniform"}
)


@functools.cache
def function_for(operator: str) -> Function | None:
    """None if this Paddle cannot run it. A tuple is several results; anything else is one."""
    if operator in _OWN:
        return _OWN[operator]
    function = operator_function(operator)
    if function is not None and operator in TAKE_A_PLACE:
        function = functools.partial(_on_this_device, function)
    if function is not None and operator.endswith("_"):
        function = functools.partial(_on_a_copy, function)
    return function


def _kernel(name: str) -> Function:
    function = operator_function(name)
    assert function is not None
    return function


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


_OWN: Mapping[str, Function] = {
    **OWN_STEPS,
    "argmax": functools.partial(_arg_extreme, paddle.argmax),
    "argmin": functools.partial(_arg_extreme, paddle.argmin),
    "batch_norm": _batch_norm,
}
