"""Rearranging and pooling batches of sequences. Row numbers are worked out in NumPy."""

from __future__ import annotations

import numpy as np
import paddle

from hubdesc.graphs.fluid.kernels.common import (
    Settings,
    Tensor,
    along,
    constant,
    kernel,
    layout,
    on_host,
    require,
    take_rows,
)
from hubdesc.ragged import Ragged


def _with_last_row(x: Tensor, value: float) -> Tensor:
    return paddle.concat([x, paddle.full([1, *x.shape[1:]], value, x.dtype)])


@kernel("sequence_pool")
def sequence_pool(op: Settings, x: Ragged) -> Tensor:
    lengths = np.array(x.lengths, "int64")
    filled = lengths > 0
    if not filled.any():
        return paddle.full([len(lengths), *x.data.shape[1:]], op.pad_value, x.data.dtype)
    pooled = _pool(op.pooltype, Ragged(x.data, lengths[filled]))
    if filled.all():
        return pooled
    return take_rows(
        _with_last_row(pooled, op.pad_value), np.where(filled, filled.cumsum() - 1, filled.sum())
    )


def _pool(kind: str, x: Ragged) -> Tensor:
    lengths = np.array(x.lengths, "int64")
    starts, owners, _ = layout(lengths)
    if kind in ("FIRST", "LAST"):
        return take_rows(x.data, starts if kind == "FIRST" else starts + lengths - 1)
    if kind == "MAX":
        # The first winner of each column gets the whole gradient.
        values = on_host(x.data)
        winners = [
            start + values[start : start + n].argmax(0) for start, n in zip(starts, lengths, strict=True)
        ]
        return paddle.take_along_axis(x.data, constant(winners), 0, broadcast=False)
    zeros = paddle.zeros([len(lengths), *x.data.shape[1:]], x.data.dtype)
    sums = paddle.scatter_nd_add(zeros, constant(owners[:, None]), x.data)
    if kind == "SUM":
        return sums
    return sums / along(constant(np.sqrt(lengths) if kind == "SQRT" else lengths, sums), 0, sums.ndim)


@kernel("sequence_conv")
def sequence_conv(op: Settings, x: Ragged, weight: Tensor) -> Tensor:
    rows, width = x.data.shape
    require(weight.shape[0] == op.contextLength * width, "the filter does not fit the context")
    _, owners, positions = layout(x.lengths)
    shifts = op.contextStart + np.arange(op.contextLength)
    targets = positions[:, None] + shifts
    inside = (targets >= 0) & (targets < np.array(x.lengths)[owners, None])
    context = take_rows(_with_last_row(x.data, 0), np.where(inside, np.arange(rows)[:, None] + shifts, rows))
    return paddle.matmul(paddle.flatten(context, 1), weight)


@kernel("sequence_reverse")
def sequence_reverse(op: Settings, x: Ragged) -> Tensor:
    starts, owners, positions = layout(x.lengths)
    return take_rows(x.data, (starts + np.array(x.lengths, "int64"))[owners] - 1 - positions)


@kernel("sequence_expand")
def sequence_expand(op: Settings, x: Tensor | Ragged, y: Ragged) -> Tensor | Ragged:
    count = len(x.lengths) if isinstance(x, Ragged) else x.shape[0]
    require(count == len(y.lengths), f"X has {count} items, but Y has {len(y.lengths)} sequences")
    _, copies, _ = layout(y.lengths)
    if not isinstance(x, Ragged):
        return take_rows(x, copies)
    lengths = np.array(x.lengths, "int64")[copies]
    _, owners, positions = layout(lengths)
    return Ragged(take_rows(x.data, layout(x.lengths)[0][copies][owners] + positions), lengths)


@kernel("sequence_pad")
def sequence_pad(op: Settings, x: Ragged, filler: Tensor) -> tuple[Tensor, Tensor]:
    lengths = np.array(x.lengths, "int64")
    longest = lengths.max(initial=0)
    require(op.padded_length == -1 or op.padded_length >= longest, "a sequence is longer than padded_length")
    steps = np.arange(max(op.padded_length, longest))
    rows = np.where(steps < lengths[:, None], layout(lengths)[0][:, None] + steps, x.data.shape[0])
    last_row = paddle.expand(filler.detach(), [1, *x.data.shape[1:]])
    return take_rows(paddle.concat([x.data, last_row]), rows), constant(lengths)


@kernel("sequence_unpad")
def sequence_unpad(op: Settings, x: Tensor, given: Tensor) -> Ragged:
    lengths = on_host(given).ravel()
    batch, steps = x.shape[:2]
    require(len(lengths) == batch and (lengths <= steps).all(), "the lengths do not fit the padded batch")
    _, owners, positions = layout(lengths)
    rows = paddle.reshape(x, [batch * steps, *(x.shape[2:] or [1])])
    return Ragged(take_rows(rows, owners * steps + positions), lengths)


@kernel("lod_reset")
def lod_reset(op: Settings, x: Tensor, y: Tensor | Ragged | None) -> Ragged:
    if isinstance(y, Ragged):
        return Ragged(x, y.lengths)
    offsets = np.array(op.target_lod, "int64") if y is None else on_host(y).ravel()
    require(len(offsets) > 1 and offsets[0] == 0, "the offsets must start at 0")
    return Ragged(x, np.diff(offsets))
