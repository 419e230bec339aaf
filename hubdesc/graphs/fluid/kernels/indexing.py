"""Reading and replacing parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle.nn import functional

from hubdesc.graphs.fluid.kernels.common import (
    LAST,
    Settings,
    Tensor,
    constant,
    kernel,
    on_host,
    plain,
    require,
    size,
    without_axes,
)
from hubdesc.graphs.fluid.kernels.creation import listed_values
from hubdesc.live.compat import fluid as native
from hubdesc.live.tensors import dtype_name

_SLICES_AS_PYTHON = 3_000_000  # before this release, an end of -1 with a negative step is no end


def _bounds(op: Settings, x: Tensor, steps: Sequence[Any], dropped: Sequence[int]) -> list[list[Any]]:
    """The starts, ends and steps of a slice, as Paddle 3 reads them."""
    require(all(axis < x.ndim for axis in op.axes), "an axis is out of range")
    require(len(set(op.axes)) == len(op.axes), "an axis is repeated")
    require(len(op.axes) == len(op.starts) == len(op.ends) == len(steps), "it needs bounds for each axis")
    starts, ends = list(op.starts), list(op.ends)
    for place, (axis, start, end, step) in enumerate(zip(op.axes, starts, ends, steps, strict=True)):
        require(type(step) is not int or step, "a step is 0")
        # An index i that the graph computes is written as i:i+1, also where i is -1.
        if axis in dropped and type(start) is not int:
            starts[place] = start.astype("int64") % size(x, axis)
            ends[place] = starts[place] + 1
        elif axis in dropped and type(end) is int and (start, end) == (-1, 0):
            ends[place] = LAST
        elif type(end) is type(step) is int and end == -1 and step < 0 and op.release < _SLICES_AS_PYTHON:
            ends[place] = -LAST
    return [starts, ends, list(steps)]


@kernel("slice")
def cut(op: Settings, x: Tensor | tuple[Tensor, ...]) -> Any:
    if isinstance(x, tuple):
        (start,), (end,) = op.starts, op.ends
        return x[start] if op.decrease_axis else x[start:end]
    starts, ends, _ = _bounds(op, x, [1] * len(op.axes), op.decrease_axis)
    part = paddle.slice(x, list(op.axes), starts, ends)
    return without_axes(part, op.decrease_axis) if op.decrease_axis else part


@kernel("strided_slice")
def strided_slice(op: Settings, x: Tensor) -> Tensor:
    part = paddle.strided_slice(x, list(op.axes), *_bounds(op, x, op.strides, op.decrease_axis))
    return without_axes(part, op.decrease_axis) if op.decrease_axis else part


@kernel("set_value")
def set_value(op: Settings, x: Tensor, value: Tensor | None) -> Tensor:
    if value is None:
        values = np.array(listed_values(op))
        value = constant(values.reshape(op.shape) if values.size > 1 else values, x)
    require(set(op.decrease_axes) <= set(op.axes), "it drops an axis that it does not cut")
    require(all(axis <= x.ndim + len(op.none_axes) for axis in op.none_axes), "a new axis is out of range")
    bounds = _bounds(op, x, op.steps or [1] * len(op.axes), op.decrease_axes)
    axes = [list(op.axes), list(op.decrease_axes), list(op.none_axes)]
    return native.set_value(x, value.astype(x.dtype), bounds, axes)


@kernel("crop")
def crop(op: Settings, x: Tensor, like: Tensor | None) -> Tensor:
    if like is not None:
        return _cropped(x, op.offsets, [size(like, axis) for axis in range(like.ndim)])
    require(-1 not in op.shape[1:], "only the first size may be -1")
    return _cropped(x, op.offsets, [size(x, 0) if n == -1 else n for n in op.shape])


@kernel("crop_tensor")
def crop_tensor(op: Settings, x: Tensor) -> Tensor:
    pairs = enumerate(zip(op.shape, op.offsets or [0] * x.ndim, strict=True))
    shape = [size(x, axis) - offset if type(n) is int and n == -1 else n for axis, (n, offset) in pairs]
    return _cropped(x, op.offsets, shape)


def _cropped(x: Tensor, offsets: Sequence[Any], shape: Sequence[Any]) -> Tensor:
    offsets = offsets or [0] * x.ndim
    require(len(shape) == len(offsets) == x.ndim, "it needs one size and one offset for each axis")
    ends = [offset + n for offset, n in zip(offsets, shape, strict=True)]
    inside = (type(end) is not int or n == -1 or end <= n for end, n in zip(ends, x.shape, strict=True))
    require(all(n >= 0 for n in offsets if type(n) is int) and all(inside), "the part lies outside the input")
    return paddle.slice(x, list(range(x.ndim)), list(offsets), ends)


@kernel("gather")
def gather(op: Settings, x: Tensor, index: Tensor) -> Tensor:
    require(list(index.shape[1:]) in ([], [1]), "the index must be a vector or a column")
    taken = _selected(x, paddle.flatten(index), op.axis)
    return taken if index.ndim else without_axes(taken, [op.axis % x.ndim])


@kernel("index_select")
def index_select(op: Settings, x: Tensor, index: Tensor) -> Tensor:
    if paddle.in_dynamic_mode():
        index = paddle.where(index < 0, index + x.shape[op.dim], index)
    return _selected(x, paddle.flatten(index), op.dim)


def _selected(x: Tensor, index: Tensor, axis: int) -> Tensor:
    _require_inside(index, x.shape[axis])
    if index.shape[0] == 0:
        return paddle.zeros([0 if at == axis % x.ndim else n for at, n in enumerate(x.shape)], x.dtype)
    # In Paddle 3.0 the gradient of a gather along another axis is wrong.
    return paddle.index_select(x, index, axis % x.ndim) if axis % x.ndim else paddle.gather(x, index)


def _require_inside(index: Tensor, length: Any, negative: bool = False) -> None:
    """Not every kernel of every release checks this."""
    if paddle.in_dynamic_mode():
        places = on_host(index)
        require(((places >= -length * negative) & (places < length)).all(), "an index is out of range")


def _require_points(x: Tensor, index: Tensor) -> None:
    require(index.ndim and index.shape[-1] <= x.ndim, "an index has more numbers than the input has axes")
    _require_inside(index, np.array(x.shape[: index.shape[-1]], "int64"), negative=True)


@kernel("gather_nd")
def gather_nd(op: Settings, x: Tensor, index: Tensor) -> Tensor:
    _require_points(x, index)
    if 0 in index.shape[:-1]:
        return paddle.zeros([*index.shape[:-1], *x.shape[index.shape[-1] :]], x.dtype)
    return paddle.gather_nd(x, index)


@kernel("scatter_nd_add")
def scatter_nd_add(op: Settings, x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    _require_points(x, index)
    return paddle.scatter_nd_add(x, index, updates)


@kernel("scatter")
def scatter(op: Settings, x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    _require_inside(index, x.shape[0])
    return paddle.scatter(x, index, updates, op.overwrite)


@kernel("index_add")
def index_add(op: Settings, x: Tensor, index: Tensor, values: Tensor) -> Tensor:
    _require_inside(index, x.shape[op.axis])
    return paddle.index_add(x, index, op.axis, values)


def _require_along(x: Tensor, index: Tensor, axis: int) -> None:
    require(x.ndim == index.ndim, "the index must have as many axes as the input")
    others = (pair for at, pair in enumerate(zip(x.shape, index.shape, strict=True)) if at != axis % x.ndim)
    require(
        all(length == -1 or count <= length for length, count in others), "the index is larger than the input"
    )
    _require_inside(index, x.shape[axis], negative=True)


@kernel("take_along_axis")
def take_along_axis(op: Settings, x: Tensor, index: Tensor) -> Tensor:
    _require_along(x, index, op.Axis)
    return native.take_along_axis(x, index, op.Axis % x.ndim)


@kernel("put_along_axis")
def put_along_axis(op: Settings, x: Tensor, index: Tensor, values: Tensor) -> Tensor:
    _require_along(x, index, op.Axis)
    values = paddle.expand(values, [size(index, axis) for axis in range(index.ndim)])
    return native.put_along_axis(x, index, values, op.Axis % x.ndim, op.Reduce)


@kernel("index_put")
def index_put(op: Settings, x: Tensor, indices: list[Tensor], value: Tensor) -> Tensor:
    axis = 0
    for index in indices:
        is_mask = dtype_name(index.dtype) == "bool"
        if not is_mask:
            _require_inside(index, x.shape[axis], negative=True)
        axis += index.ndim if is_mask else 1
    return paddle.index_put(x, tuple(indices), value, op.accumulate)


plain({"index_sample": paddle.index_sample, "masked_select": paddle.masked_select})
plain({"where": paddle.where, "where_index": paddle.nonzero})


@kernel("lookup_table")
def lookup_column(op: Settings, ids: Tensor, table: Tensor) -> Tensor:
    require(ids.shape[-1] == 1, "the last axis of the ids must have size 1")
    return lookup(op, paddle.squeeze(ids, -1), table)


@kernel("lookup_table_v2")
def lookup(op: Settings, ids: Tensor, table: Tensor) -> Tensor:
    return functional.embedding(ids, table, padding_idx=None if op.padding_idx == -1 else op.padding_idx)
