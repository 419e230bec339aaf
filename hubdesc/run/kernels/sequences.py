"""Rearranging and pooling batches of sequences. Row numbers are worked out in NumPy."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import paddle

from hubdesc.ragged import Ragged
from hubdesc.run.kernels.common import (
    Kernel,
    Tensor,
    constant,
    dense,
    layout,
    on_host,
    require,
    sequences,
    take_rows,
)


def _with_last_row(x: Tensor, value: float) -> Tensor:
    return paddle.concat([x, paddle.full([1, *x.shape[1:]], value, x.dtype)])


def sequence_pool(x: Ragged, kind: str, pad_value: float) -> Tensor:
    x = sequences(x)
    lengths = np.array(x.lengths, "int64")
    filled = lengths > 0
    if not filled.any():
        return paddle.full([len(lengths), *x.data.shape[1:]], pad_value, x.data.dtype)
    pooled = _pool(kind, Ragged(x.data, lengths[filled]))
    if filled.all():
        return pooled
    return take_rows(_with_last_row(pooled, pad_value), np.where(filled, filled.cumsum() - 1, filled.sum()))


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
    return sums / constant(
        (np.sqrt(lengths) if kind == "SQRT" else lengths).reshape(-1, *[1] * (sums.ndim - 1)), sums
    )


def sequence_conv(x: Ragged, weight: Tensor, length: int, start: int) -> Tensor:
    rows, width = sequences(x).data.shape
    require(weight.shape[0] == length * width, "the filter does not fit the context")
    _, owners, positions = layout(x.lengths)
    shifts = start + np.arange(length)
    targets = positions[:, None] + shifts
    inside = (targets >= 0) & (targets < np.array(x.lengths)[owners, None])
    context = take_rows(_with_last_row(x.data, 0), np.where(inside, np.arange(rows)[:, None] + shifts, rows))
    return paddle.matmul(paddle.flatten(context, 1), weight)


def sequence_reverse(x: Ragged) -> Tensor:
    starts, owners, positions = layout(sequences(x).lengths)
    return take_rows(x.data, (starts + np.array(x.lengths, "int64"))[owners] - 1 - positions)


def sequence_expand(x: Tensor | Ragged, y: Ragged) -> Tensor | Ragged:
    count = len(x.lengths) if isinstance(x, Ragged) else x.shape[0]
    require(count == len(sequences(y).lengths), f"X has {count} items, but Y has {len(y.lengths)} sequences")
    _, copies, _ = layout(y.lengths)
    if not isinstance(x, Ragged):
        return take_rows(x, copies)
    lengths = np.array(x.lengths, "int64")[copies]
    _, owners, positions = layout(lengths)
    return Ragged(take_rows(x.data, layout(x.lengths)[0][copies][owners] + positions), lengths)


def sequence_pad(x: Ragged, filler: Tensor, padded_length: int) -> tuple[Tensor, Tensor]:
    lengths = np.array(sequences(x).lengths, "int64")
    longest = lengths.max(initial=0)
    require(padded_length == -1 or padded_length >= longest, "a sequence is longer than padded_length")
    steps = np.arange(max(padded_length, longest))
    rows = np.where(steps < lengths[:, None], layout(lengths)[0][:, None] + steps, x.data.shape[0])
    last_row = paddle.expand(filler.detach(), [1, *x.data.shape[1:]])
    return take_rows(paddle.concat([x.data, last_row]), rows), constant(lengths)


def sequence_unpad(x: Tensor, given: Tensor) -> Ragged:
    lengths = on_host(given).ravel()
    batch, steps = x.shape[:2]
    require(len(lengths) == batch and (lengths <= steps).all(), "the lengths do not fit the padded batch")
    _, owners, positions = layout(lengths)
    rows = paddle.reshape(x, [batch * steps, *(x.shape[2:] or [1])])
    return Ragged(take_rows(rows, owners * steps + positions), lengths)


def lod_reset(x: Tensor, y: Tensor | Ragged | None, given: list[int]) -> Ragged:
    if isinstance(y, Ragged):
        return Ragged(x, y.lengths)
    offsets = np.array(given, "int64") if y is None else on_host(y).ravel()
    require(len(offsets) > 1 and offsets[0] == 0, "the offsets must start at 0")
    return Ragged(x, np.diff(offsets))


def _with_lengths_of(x: Tensor, like: list[Tensor | Ragged]) -> Tensor | Ragged:
    if type(like[0]) is not Ragged or not all(type(each) is Ragged for each in like):
        return x
    lengths = [length for each in like for length in each.lengths]
    return Ragged(x, lengths) if x.shape[:1] == [sum(lengths)] else x


KERNELS: Mapping[str, Kernel] = {
    "batch_size": lambda x: (
        paddle.full([], len(x.lengths), "int64") if type(x) is Ragged else paddle.shape(x)[0]
    ),
    "lengths_of": lambda x: constant(np.array(sequences(x).lengths, "int32")),
    "lod_reset": lod_reset,
    "rows": dense,
    "sequence_conv": sequence_conv,
    "sequence_expand": sequence_expand,
    "sequence_pad": sequence_pad,
    "sequence_pool": sequence_pool,
    "sequence_reverse": sequence_reverse,
    "sequence_unpad": sequence_unpad,
    "with_lengths": lambda x, lengths: Ragged(x, on_host(lengths).ravel()),
    "with_lengths_of": _with_lengths_of,
}
