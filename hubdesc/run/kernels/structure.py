"""The steps that have no eager operator in Paddle. A list of tensors never changes; None is a gap."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import paddle

from hubdesc.errors import DecodeError, UsageError
from hubdesc.run.kernels.common import Kernel, Tensor, constant, on_host, require
from hubdesc.run.kernels.guards import concat

_WIDEST_GAP = 2**20


@dataclass(frozen=True)
class Unset:
    """The value of a variable that only a block sets, where that block has not run."""

    name: str

    def refuse(self) -> NoReturn:
        raise DecodeError(f"the variable {self.name!r} has no value: the block that sets it did not run")


def _index(value: Any) -> int:
    """From a tensor, a number, or a list of one of them."""
    (item,) = value if isinstance(value, list) else [value]
    return item if isinstance(item, int) else int(on_host(item).item())


def _array_write(array: list[Tensor], item: Tensor, at: Tensor) -> list[Tensor]:
    index = _index(at)
    require(
        0 <= index < len(array) + _WIDEST_GAP, f"position {index} is outside a list of {len(array)} tensors"
    )
    return [*array[:index], *[None] * (index - len(array)), item, *array[index + 1 :]]


def _array_read(array: list[Tensor], at: Any) -> Tensor:
    index = _index(at)
    require(-len(array) <= index < len(array) and array[index] is not None, f"the list has no item {index}")
    return array[index]


def _array_pop(array: list[Tensor], index: int) -> tuple[list[Tensor], Tensor]:
    rest = list(array)
    return rest, rest.pop(index)


def _array_to_tensor(array: list[Tensor], axis: int, use_stack: bool) -> Tensor:
    require(array and all(item is not None for item in array), "the list is empty, or has a gap")
    return paddle.stack(array, axis) if use_stack else concat(paddle.concat, array, axis)


def _array_sizes(array: list[Tensor], axis: int, use_stack: bool) -> Tensor:
    return constant(np.array([1 if use_stack else item.shape[axis] for item in array], "int32"))


def _assert(condition: Tensor) -> tuple[()]:
    if not paddle.in_dynamic_mode():
        paddle.static.nn.control_flow.Assert(condition)
    elif not condition:
        raise UsageError("the inputs fail an assert statement of the model that was saved")
    return ()


def _fail(reason: str, operands: list[Any]) -> NoReturn:
    raise DecodeError(reason)


def _rnn_scratch() -> Tensor:
    return paddle.Tensor() if paddle.in_dynamic_mode() else paddle.zeros([1]).astype("uint8")


KERNELS: Mapping[str, Kernel] = {
    "alias": lambda value: value,
    "array_length": lambda array: paddle.full([1], len(array), "int64"),
    "array_pop": _array_pop,
    "array_read": _array_read,
    "array_sizes": _array_sizes,
    "array_to_tensor": _array_to_tensor,
    "array_write": _array_write,
    "assert": _assert,
    "assign_array": list,
    "create_array": list,
    "detach": lambda tensor: tensor.detach(),
    "fail": _fail,
    "rnn_scratch": _rnn_scratch,
    "select_input": lambda condition, choices: dict(enumerate(choices))[_index(condition)],
    "slice_array": lambda array, start, end: array[_index(start) : _index(end)],
    "slice_array_dense": _array_read,
    "unpack": tuple,
    "unset": Unset,
}
