"""The steps that have no eager operator in Paddle. A tensor array is a list that is never changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import paddle

from hubdesc.errors import UsageError


def _index(value: Any) -> int:
    """From a tensor, a number, or a list of one of them."""
    (item,) = value if isinstance(value, list) else [value]
    return item if isinstance(item, int) else int(item.item())


def _array_write(array: list[Any], item: Any, at: Any) -> list[Any]:
    index = _index(at)
    if not 0 <= index <= len(array):
        raise IndexError(f"position {index} is outside a list of {len(array)} tensors")
    return [*array[:index], item, *array[index + 1 :]]


def _array_pop(array: list[Any], index: int) -> tuple[list[Any], Any]:
    rest = list(array)
    return rest, rest.pop(index)


def _array_to_tensor(array: list[Any], axis: int, use_stack: bool) -> Any:
    return paddle.stack(array, axis) if use_stack else paddle.concat(array, axis)


def _assert(condition: Any) -> tuple[()]:
    if not paddle.in_dynamic_mode():
        paddle.static.nn.control_flow.Assert(condition)
    elif not condition:
        raise UsageError("the inputs fail an assert statement of the model that was saved")
    return ()


def _rnn_scratch() -> Any:
    return paddle.Tensor() if paddle.in_dynamic_mode() else paddle.zeros([1]).astype("uint8")


# A tuple is several results; anything else is one.
OWN_STEPS: Mapping[str, Callable[..., Any]] = {
    "array_length": lambda array: paddle.full([1], len(array), "int64"),
    "array_pop": _array_pop,
    "array_read": lambda array, at: array[_index(at)],
    "array_to_tensor": _array_to_tensor,
    "array_write": _array_write,
    "assert": _assert,
    "assign_array": list,
    "create_array": list,
    "detach": lambda tensor: tensor.detach(),
    "rnn_scratch": _rnn_scratch,
    "select_input": lambda condition, choices: choices[_index(condition)],
    "slice_array": lambda array, start, end: array[_index(start) : _index(end)],
    "slice_array_dense": lambda array, at: array[_index(at)],
    "unpack": tuple,
}
