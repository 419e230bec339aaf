"""Branches and loops. In a trace no condition has a value, so there they become Paddle's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import paddle

from hubdesc.errors import UnsupportedError
from hubdesc.graph.program import Type
from hubdesc.model.tensors import dtype_name
from hubdesc.run.kernels.common import Kernel, Tensor
from hubdesc.run.kernels.structure import Unset

# Runs a block on its inputs, and returns its outputs.
Body: TypeAlias = Callable[[Sequence[Any]], list[Any]]


def _branch(then: Body, otherwise: Body, condition: Tensor) -> tuple[Any, ...]:
    return tuple((then if _holds(condition) else otherwise)(()))


def _loop(body: Body, condition: Tensor, carried: list[Any]) -> tuple[Any, ...]:
    while _holds(condition):
        condition, *carried = body(carried)
    return tuple(carried)


def _holds(condition: Tensor) -> bool:
    return bool(condition.item())


def _traced_branch(then: Body, otherwise: Body, condition: Tensor) -> tuple[Any, ...]:
    taken: list[Tensor] = []

    def take() -> list[Tensor]:
        taken.extend(then(()))
        return taken

    def skip() -> list[Tensor]:
        return [_alike(value, other) for value, other in zip(otherwise(()), taken, strict=True)]

    chosen = paddle.static.nn.cond(condition, take, skip)
    return tuple(paddle.utils.flatten(chosen)) if chosen is not None else ()


def _traced_loop(
    body: Body, condition: Tensor, carried: list[Any], unread: Mapping[int, Type]
) -> tuple[Any, ...]:
    def turn(*now: Tensor) -> list[Tensor]:
        later = body(now[1:])
        for before, after in zip(now[1:], later[1:], strict=True):
            if any(n not in (-1, m) for n, m in zip(_alike(before, after).shape, after.shape, strict=True)):
                raise UnsupportedError(
                    "a size may change from turn to turn of a loop, so it cannot be exported"
                )
        return later

    # What each turn sets before it reads it may start as a stand-in of another type, or as nothing.
    for at, later in unread.items():
        if not _is_of(carried[at], later):
            if later.shape is None or later.dtype is None:
                raise UnsupportedError("the type of a variable is not known, so it cannot be exported")
            size = paddle.reshape(condition, []).astype("int64")  # any number that the trace does not know
            carried[at] = paddle.zeros([size] * len(later.shape), later.dtype)
    # Copies, because Paddle's loop writes to the values that it carries.
    state = [paddle.assign(value) for value in (condition, *carried)]
    return tuple(paddle.static.nn.while_loop(lambda *now: now[0], turn, state)[1:])


def _is_of(value: Any, wanted: Type) -> bool:
    if isinstance(value, Unset):
        return False
    has_rank = wanted.shape is None or len(wanted.shape) == value.ndim
    return has_rank and wanted.dtype in (None, dtype_name(value.dtype))


def _traced_selection(index: Tensor, options: list[Tensor]) -> Tensor:
    _alike(options[0], options[-1])
    if len(options) == 1:
        return options[0]
    return paddle.static.nn.cond(
        index == 0, lambda: options[0], lambda: _traced_selection(index - 1, options[1:])
    )


def _alike(value: Any, other: Tensor) -> Tensor:
    """Nothing may read a value that is not set, so zeros will do for it."""
    if isinstance(value, Unset):
        return paddle.zeros([abs(size) for size in other.shape], other.dtype)
    if (value.dtype, value.ndim) != (other.dtype, other.ndim):
        raise UnsupportedError("a variable may have two types or ranks, so it cannot be exported")
    return value


EAGER: Mapping[str, Kernel] = {"if": _branch, "while": _loop}
TRACED: Mapping[str, Kernel] = {
    "if": _traced_branch,
    "while": _traced_loop,
    "select_input": _traced_selection,
}
