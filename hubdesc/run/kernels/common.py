"""What the kernels share. While Paddle traces the layer, a tensor has no values, and a size may be -1."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import paddle
from numpy.typing import NDArray

from hubdesc.errors import UnsupportedError, UsageError
from hubdesc.ragged import Ragged

Tensor: TypeAlias = Any
Array: TypeAlias = NDArray[Any]
# It takes its arguments in the table's order. A tuple is several results; anything else is one.
Kernel: TypeAlias = Callable[..., Any]

_MAJOR, _MINOR = map(int, re.findall(r"\d+", paddle.__version__)[:2])
# As Paddle stores it. A build from source has the version 0.0, and counts as the latest.
RELEASE = _MAJOR * 1_000_000 + _MINOR * 1_000 or sys.maxsize


def require(condition: object, problem: str) -> None:
    """Refuse where Paddle's kernel would broadcast, clamp or read out of bounds."""
    if not condition:
        raise ValueError(problem)


def dense(value: Tensor | Ragged) -> Tensor:
    return value.data if isinstance(value, Ragged) else value


def on_host(x: Tensor) -> Array:
    if not paddle.in_dynamic_mode():
        raise UnsupportedError(
            "the operator reads the values of a tensor in Python, so it cannot be exported"
        )
    return np.asarray(x.numpy())


def constant(values: Any, like: Tensor | None = None) -> Tensor:
    """An array as a tensor, with the dtype of `like` if that is given."""
    array = np.asarray(values, order="C")
    tensor = paddle.to_tensor(array) if paddle.in_dynamic_mode() else paddle.assign(array)
    return tensor if like is None or like.dtype == tensor.dtype else tensor.astype(like.dtype)


def known_sizes(sizes: Sequence[int]) -> list[int]:
    if -1 in sizes:
        raise UnsupportedError(
            "the operator cannot be exported with a dynamic size on this axis",
            hint="Fix every size but the batch's in input_spec.",
        )
    return list(sizes)


def take_rows(x: Tensor, rows: Array) -> Tensor:
    """`x[rows]`, for indices of any shape."""
    if not rows.size:
        return paddle.zeros([*rows.shape, *x.shape[1:]], x.dtype)
    taken = paddle.gather(x, constant(rows.ravel()))
    return taken if rows.ndim == 1 else paddle.reshape(taken, [*rows.shape, *x.shape[1:]])


def layout(lengths: Sequence[int] | Array) -> tuple[Array, Array, Array]:
    """The first row of each sequence; and for each row, its sequence and its position in that."""
    counts = np.asarray(lengths, "int64")
    starts = np.cumsum(counts) - counts
    owners = np.repeat(np.arange(len(counts)), counts)
    return starts, owners, np.arange(len(owners)) - starts[owners]


def sequences(value: Tensor | Ragged) -> Ragged:
    if isinstance(value, Ragged):
        return value
    if not paddle.in_dynamic_mode():
        raise UnsupportedError("a graph that works on LoD cannot be exported")
    raise UsageError(
        "its input must be a batch of sequences, but has no LoD", hint="Pass hubdesc.Ragged(data, lengths)."
    )
