"""How steps are spelled while Paddle traces the layer, so that its predictor computes them rightly.

Each takes Paddle's kernel, and then the step's arguments.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import paddle

from hubdesc.run.kernels import guards
from hubdesc.run.kernels.common import Kernel, Tensor, known_sizes


def _divide(run: Kernel, x: Tensor, y: Tensor) -> Tensor:
    """The predictor overwrites `x` when it divides in float32, even if `x` is used again."""
    if not x.dtype == y.dtype == paddle.float32:
        return run(x, y)
    return run(x.astype("float64"), y.astype("float64")).astype("float32")


def _matmul(run: Kernel, x: Tensor, y: Tensor, turn_x: bool, turn_y: bool) -> Tensor:
    """The predictor returns uninitialized memory where the inner size is 1."""
    if min(x.ndim, y.ndim) > 1 and x.shape[-1 - turn_x] == y.shape[-2 + turn_y] == 1:
        return (paddle.moveaxis(x, -1, -2) if turn_x else x) * (paddle.moveaxis(y, -1, -2) if turn_y else y)
    return run(x, y, turn_x, turn_y)


def _scale(run: Kernel, x: Tensor, factor: Any, bias: Any, bias_last: bool) -> Tensor:
    """paddle.jit.save drops a final scale by 1 together with its bias."""
    if isinstance(factor, int | float) and isinstance(bias, int | float) and factor == 1 and bias:
        return x + paddle.full([], bias, x.dtype)
    return run(x, factor, bias, bias_last)


def _split(run: Kernel, x: Tensor, sections: Any, axis: Any) -> Any:
    """The predictor cuts in the wrong places when it is left to work a section out."""
    if (
        isinstance(axis, int)
        and isinstance(sections, list)
        and set(map(type, sections)) == {int}
        and -1 in sections
    ):
        length = x.shape[axis] if x.shape[axis] >= 0 else paddle.shape(x)[axis]
        return list(paddle.split(x, [length - sum(sections) - 1 if n == -1 else n for n in sections], axis))
    return run(x, sections, axis)


def _squeeze(run: Kernel, x: Tensor, axes: Any) -> Tensor:
    if isinstance(axes, list) and not axes:
        known_sizes(x.shape)
    return run(x, axes)


def _unbind(run: Kernel, x: Tensor, axis: int) -> Any:
    known_sizes([x.shape[axis]])
    return run(x, axis)


RESPELLED: Mapping[str, Kernel] = {
    "concat": guards.concat,
    "divide": _divide,
    "einsum": guards.einsum,
    "matmul": _matmul,
    "scale": _scale,
    "split": _split,
    "squeeze": _squeeze,
    "unbind": _unbind,
    "where": guards.where,
}
