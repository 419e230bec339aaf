"""Making, reshaping, joining and cutting tensors."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import paddle
from paddle.nn import functional

from hubdesc.graphs.fluid.kernels.common import (
    Settings,
    Tensor,
    at_least_1d,
    chosen_sizes,
    constant,
    dense,
    kernel,
    known_sizes,
    on_host,
    require,
    size,
    take_rows,
)
from hubdesc.programs.fluid.graph import DTYPES
from hubdesc.ragged import Ragged


@kernel("assign")
def assign(op: Settings, x: Tensor) -> Tensor:
    return x


@kernel("assign_value")
def assign_value(op: Settings) -> Tensor:
    dtype = DTYPES[op.dtype]
    values = {"float32": op.fp32_values, "int32": op.int32_values, "int64": op.int64_values}[dtype]
    return constant(np.array(values, dtype).reshape(op.shape))


def _filled(op: Settings, shape: Any) -> Tensor:
    dtype = DTYPES[op.dtype]
    value = Decimal(op.str_value) if op.str_value else op.value
    if dtype == "int64" and abs(value) > 2**53:
        # paddle.full passes its value through a double.
        return paddle.zeros(shape, dtype) + constant(np.array([int(value)], dtype))
    return paddle.full(shape, int(value) if "int" in dtype else float(value), dtype)


@kernel("fill_constant")
def fill_constant(op: Settings, whole: Tensor | None, each: list[Tensor]) -> Tensor:
    return at_least_1d(_filled(op, chosen_sizes(each if whole is None else [], whole, op.shape)))


@kernel("fill_constant_batch_size_like")
def fill_like(op: Settings, x: Tensor | Ragged) -> Tensor:
    shape = list(op.shape)
    if isinstance(x, Ragged) and op.input_dim_idx == 0:
        shape[op.output_dim_idx] = len(x.lengths)
    else:
        shape[op.output_dim_idx] = size(dense(x), op.input_dim_idx)
    return _filled(op, shape)


@kernel("shape")
def shape_of(op: Settings, x: Tensor) -> Tensor:
    return paddle.shape(x).astype("int32") if -1 in x.shape else constant(np.array(x.shape, "int32"))


@kernel("cast")
def cast(op: Settings, x: Tensor) -> Tensor:
    return paddle.cast(x, DTYPES[op.out_dtype])


@kernel("reshape", "reshape2")
def reshape(op: Settings, x: Tensor, whole: Tensor | None, each: list[Tensor]) -> Tensor:
    shape = chosen_sizes(each, whole, op.shape)
    if paddle.in_dynamic_mode():
        # Paddle 3 takes a 0 literally when the tensor is empty.
        shape = [wanted or x.shape[axis] for axis, wanted in enumerate(shape)]
    return paddle.reshape(x, shape)


@kernel("flatten", "flatten2")
def flatten(op: Settings, x: Tensor) -> Tensor:
    require(op.axis <= x.ndim, "the axis is out of range")
    if op.axis in (0, x.ndim):
        return paddle.reshape(x, [-1, 1] if op.axis else [1, -1])
    return paddle.flatten(paddle.flatten(x, op.axis), 0, op.axis - 1)


@kernel("squeeze", "squeeze2")
def squeeze(op: Settings, x: Tensor) -> Tensor:
    if op.axes:
        return _without_axes(x, [axis % x.ndim for axis in op.axes if x.shape[axis] in (1, -1)])
    return _without_axes(x, [axis for axis, n in enumerate(known_sizes(x.shape)) if n == 1])


def _without_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    require(all(x.shape[axis] in (1, -1) for axis in axes), "it drops an axis whose size is not 1")
    return paddle.reshape(x, [size(x, axis) for axis in range(x.ndim) if axis not in axes] or [1])


@kernel("unsqueeze", "unsqueeze2")
def unsqueeze(op: Settings, x: Tensor) -> Tensor:
    return paddle.unsqueeze(x, list(op.axes))


@kernel("transpose", "transpose2")
def transpose(op: Settings, x: Tensor) -> Tensor:
    require(sorted(op.axis) == list(range(x.ndim)), "axis is no permutation of the input's axes")
    return paddle.transpose(x, list(op.axis))


@kernel("expand")
def expand(op: Settings, x: Tensor, whole: Tensor | None, each: list[Tensor]) -> Tensor:
    times = chosen_sizes(each if whole is None else [], whole, op.expand_times)
    require(not isinstance(times, list) or len(times) == x.ndim, "it needs one count for each axis")
    return paddle.tile(x, times)


@kernel("concat")
def concat(op: Settings, parts: list[Tensor | Ragged]) -> Tensor | Ragged:
    tensors = list(map(dense, parts))
    if all(0 in tensor.shape for tensor in tensors):  # which Paddle 3.0 refuses
        joined = constant(np.concatenate(list(map(on_host, tensors)), op.axis))
    else:
        joined = paddle.concat(tensors, op.axis)
    if op.axis % joined.ndim == 0 and all(isinstance(part, Ragged) for part in parts):
        return Ragged(joined, [length for part in parts for length in part.lengths])
    return joined


@kernel("stack")
def stack(op: Settings, parts: list[Tensor]) -> Tensor:
    return paddle.stack(parts, op.axis)


@kernel("split")
def split(op: Settings, x: Tensor) -> list[Tensor]:
    require(
        op.num <= x.shape[op.axis] or x.shape[op.axis] == -1, "it has more parts than the axis has room for"
    )
    sections = list(op.sections)
    if -1 in sections:
        # Paddle's predictor cuts in the wrong places when it is left to work this out.
        sections[sections.index(-1)] = known_sizes([x.shape[op.axis]])[0] - sum(sections) - 1
    return list(paddle.split(x, op.num or sections, op.axis))


@kernel("slice")
def cut(
    op: Settings,
    x: Tensor,
    all_starts: Tensor | None,
    all_ends: Tensor | None,
    each_start: list[Tensor],
    each_end: list[Tensor],
) -> Tensor:
    require(
        max(op.axes) < x.ndim and len(set(op.axes)) == len(op.axes), "an axis is out of range, or repeated"
    )
    starts = chosen_sizes(each_start, all_starts, op.starts)
    part = paddle.slice(x, list(op.axes), starts, chosen_sizes(each_end, all_ends, op.ends))
    return _without_axes(part, op.decrease_axis) if op.decrease_axis else part


@kernel("crop")
def crop(op: Settings, x: Tensor, like: Tensor | None, moved: Tensor | None) -> Tensor:
    offsets = op.offsets or [0] * x.ndim
    if moved is not None:
        offsets = on_host(moved).tolist() if paddle.in_dynamic_mode() else paddle.unbind(moved)
    shape = list(op.shape if like is None else like.shape)
    require(len(shape) == len(offsets) == x.ndim, "it needs one size and one offset for each axis")
    if like is not None:
        shape = [size(like, axis) for axis in range(like.ndim)]
    else:
        require(-1 not in shape[1:], "only the first size may be -1")
        shape[0] = size(x, 0) if shape[0] == -1 else shape[0]
    ends = [offset + n for offset, n in zip(offsets, shape, strict=True)]
    inside = (type(end) is not int or n == -1 or end <= n for end, n in zip(ends, x.shape, strict=True))
    require(all(n >= 0 for n in offsets if type(n) is int) and all(inside), "the part lies outside the input")
    return paddle.slice(x, list(range(x.ndim)), list(offsets), ends)


@kernel("pad")
def pad(op: Settings, x: Tensor) -> Tensor:
    require(len(op.paddings) == 2 * x.ndim, "it needs two paddings for each axis")
    return functional.pad(x, list(op.paddings), value=op.pad_value)


@kernel("gather")
def gather(op: Settings, x: Tensor, index: Tensor) -> Tensor:
    require(list(index.shape[1:]) in ([], [1]), "the index must be a vector or a column")
    if not paddle.in_dynamic_mode():
        return paddle.gather(x, paddle.flatten(index))
    rows = on_host(index).ravel()
    require(((rows >= 0) & (rows < x.shape[0])).all(), "an index is out of range")
    return take_rows(x, rows)


@kernel("lookup_table")
def lookup_column(op: Settings, ids: Tensor, table: Tensor) -> Tensor:
    require(ids.shape[-1] == 1, "the last axis of the ids must have size 1")
    return lookup(op, paddle.squeeze(ids, -1), table)


@kernel("lookup_table_v2")
def lookup(op: Settings, ids: Tensor, table: Tensor) -> Tensor:
    return functional.embedding(ids, table, padding_idx=None if op.padding_idx == -1 else op.padding_idx)
