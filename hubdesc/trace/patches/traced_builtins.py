"""What rewritten code calls in place of functions that take a tensor or a size, but not its traced value."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import paddle

from hubdesc.trace.patches.traced_operators import local_response_norm
from hubdesc.trace.patches.traced_values import is_value


def stand_in(function: Any) -> Any:
    return _STAND_INS.get(id(function), function)


def _isinstance(item: Any, classes: Any) -> bool:
    return isinstance(item, classes) or (is_value(item) and _has_tensor(classes))


def _has_tensor(classes: Any) -> bool:
    members = classes if isinstance(classes, tuple) else getattr(classes, "__args__", ())
    return classes is paddle.Tensor or any(map(_has_tensor, members))


def _extreme(builtin: Callable[..., Any], operator: Callable[..., Any]) -> Callable[..., Any]:
    def function(*arguments: Any, **named: Any) -> Any:
        is_list = len(arguments) == 1 and isinstance(arguments[0], list | tuple)
        items = arguments[0] if is_list else arguments
        values = [item for item in items if is_value(item)]
        if named or not values or any(value.shape for value in values):
            return builtin(*arguments, **named)
        whole = all(item.is_integer() if is_value(item) else isinstance(item, int) for item in items)
        floats = [value.dtype for value in values if value.is_floating_point()]
        dtype = "int64" if whole else floats[0] if floats else "float64"
        return functools.reduce(
            operator,
            [item.astype(dtype) if is_value(item) else paddle.full([], item, dtype) for item in items],
        )

    return function


def _of_a_number(name: str, dtype: str) -> Callable[..., Any]:
    def function(number: Any, *rest: Any) -> Any:
        if rest or not is_value(number):
            return getattr(math, name)(number, *rest)
        return getattr(paddle, name)(number.detach().astype("float64").reshape([])).astype(dtype)

    return function


_STAND_INS = {
    id(isinstance): _isinstance,
    id(max): _extreme(max, paddle.maximum),
    id(min): _extreme(min, paddle.minimum),
    id(math.ceil): _of_a_number("ceil", "int64"),
    id(math.floor): _of_a_number("floor", "int64"),
    id(math.log): _of_a_number("log", "float64"),
    id(math.sqrt): _of_a_number("sqrt", "float64"),
    id(paddle.nn.functional.local_response_norm): local_response_norm,
}
