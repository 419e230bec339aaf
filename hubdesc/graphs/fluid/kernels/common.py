"""What the kernels share.

A kernel also runs while `paddle.jit.save` traces the layer. Then a tensor has no values, and a size
may be -1: it is read through `known_sizes`, so that it never enters arithmetic unnoticed. An
attribute that the graph computes may then be a 0-d tensor, or hold some.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import paddle
from numpy.typing import NDArray

from hubdesc.errors import UnsupportedError
from hubdesc.live.tensors import dtype_name
from hubdesc.ragged import Ragged

Tensor: TypeAlias = Any
Array: TypeAlias = NDArray[Any]
Settings: TypeAlias = SimpleNamespace
_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., Any]] = {}
LAST = 2**31 - 1  # an index beyond the end of any axis


def kernel(*names: str) -> Callable[[_Kernel], _Kernel]:
    def register(function: _Kernel) -> _Kernel:
        KERNELS.update(dict.fromkeys(names, function))
        return function

    return register


def plain(functions: Mapping[str, Callable[..., Any]]) -> None:
    """Register the operators that have no attributes."""

    def without_settings(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda op, *inputs: function(*inputs)

    KERNELS.update({name: without_settings(function) for name, function in functions.items()})


def channels_first(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Let a kernel for channel-first maps take and return channel-last ones too."""

    @functools.wraps(function)
    def run(op: Settings, x: Tensor, *others: Any) -> Tensor:
        if vars(op).get("data_format", vars(op).get("data_layout")) not in ("NHWC", "NDHWC"):
            return function(op, x, *others)
        return paddle.moveaxis(function(op, paddle.moveaxis(x, -1, 1), *others), 1, -1)

    return run


def require(condition: object, problem: str) -> None:
    """Refuse what Fluid refused, where Paddle 3 would broadcast, clamp or read out of bounds."""
    if not condition:
        raise ValueError(problem)


def dense(value: Tensor | Ragged) -> Tensor:
    return value.data if isinstance(value, Ragged) else value


def is_float(x: Tensor) -> bool:
    return "float" in dtype_name(x.dtype)


def on_host(x: Tensor) -> Array:
    if not paddle.in_dynamic_mode():
        raise UnsupportedError("it reads the values of a tensor in Python, so it cannot be exported")
    return np.asarray(x.numpy())


def constant(values: Any, like: Tensor | None = None) -> Tensor:
    """An array as a tensor, with the dtype of `like` if that is given."""
    array = np.asarray(values, order="C")
    tensor = paddle.to_tensor(array) if paddle.in_dynamic_mode() else paddle.assign(array)
    return tensor if like is None or like.dtype == tensor.dtype else tensor.astype(like.dtype)


def known_sizes(sizes: Sequence[int]) -> list[int]:
    if -1 in sizes:
        raise UnsupportedError(
            "it cannot be exported with a dynamic size on this axis",
            hint="Fix every size but the batch's in input_spec.",
        )
    return list(sizes)


def size(x: Tensor, axis: int) -> int | Tensor:
    """The size of an axis, as a tensor where it is not known yet."""
    return x.shape[axis] if x.shape[axis] >= 0 else paddle.shape(x)[axis]


def packed(numbers: Sequence[int | Tensor]) -> Any:
    """For the functions that take a list of integers or one tensor, but no mixture."""
    if all(type(n) is int for n in numbers):
        return list(numbers)
    return paddle.stack(
        [paddle.full([], n, "int32") if type(n) is int else paddle.cast(n, "int32") for n in numbers]
    )


def quotient(x: Tensor, y: Tensor) -> Tensor:
    """`x / y`. Paddle's predictor overwrites `x` when it divides in float32, even if `x` is used again."""
    if paddle.in_dynamic_mode():
        return paddle.divide(x, y)
    return paddle.divide(x.astype("float64"), y.astype("float64")).astype(x.dtype)


def without_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    require(all(x.shape[axis] in (1, -1) for axis in axes), "it drops an axis whose size is not 1")
    return paddle.reshape(x, [size(x, axis) for axis in range(x.ndim) if axis not in axes])


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """Lay `values` along `axis`, to broadcast against a tensor of `rank`."""
    return paddle.reshape(values, [-1] + [1] * (rank - 1 - axis))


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
