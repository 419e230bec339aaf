"""Making, rearranging and indexing tensors."""

from __future__ import annotations

import functools
import math
from typing import Any

from hubdesc.graph.building import Builder, Value, require
from hubdesc.graph.spellings.common import Spelling, channels_first, count_to, each, pick


def _full_by_batch(g: Builder, s: Any) -> Any:
    shape = list(s.shape)
    shape[s.output_dim_idx] = g.size(s.input, s.input_dim_idx)
    return g.filled(shape, s.value, s.dtype)


def _linspace(g: Builder, s: Any) -> Any:
    """As in Paddle, the later half is counted back from the end."""
    start, stop = (g.reshape(end, ()).astype(s.dtype).astype("float64") for end in (s.start, s.stop))
    count = g.reshape(s.number, ()).astype("int64")
    places, last = count_to(g, count).astype("float64"), count.astype("float64") - 1
    step = (stop - start) / g.maximum(last, g.constant(1, "float64"))
    is_early = g.logical_or(places * 2 < last, places < 1)
    return g.where(is_early, places * step + start, (places - last) * step + stop).astype(s.dtype)


def _on_diagonal(g: Builder, rows: Any, columns: Any, offset: int) -> Any:
    return g.equal(g.unsqueeze(count_to(g, rows) + offset, [1]), count_to(g, columns))


def _eye(g: Builder, s: Any) -> Any:
    rows, columns = g.items([s.num_rows, s.num_columns])
    return _on_diagonal(g, rows, rows if columns == -1 else columns, 0).astype(s.dtype)


def _diagonal(g: Builder, x: Value, offset: int, first: int, second: int) -> Any:
    axes = first % x.rank, second % x.rank
    x = g.transpose(x, [*(axis for axis in range(x.rank) if axis not in axes), *axes])
    places = g.nonzero(g.flatten(_on_diagonal(g, g.size(x, -2), g.size(x, -1), offset), 0, -1))
    return g.index_select(g.flatten(x, -2, -1), g.flatten(places, 0, -1), x.rank - 2)


def _embedded(g: Builder, x: Value, offset: int, elsewhere: float) -> Any:
    size = g.size(x, -1) + abs(offset)
    line = g.pad(x, [0, 0] * (x.rank - 1) + [max(offset, 0), max(-offset, 0)], 0.0)
    return g.where(
        _on_diagonal(g, size, size, offset), g.unsqueeze(line, [-2]), g.constant(elsewhere, x.dtype)
    )


def _diag_embed(g: Builder, s: Any) -> Any:
    rank = s.input.rank + 1
    order = list(range(rank - 2))
    for place, axis in sorted([(s.dim1 % rank, rank - 2), (s.dim2 % rank, rank - 1)]):
        order.insert(place, axis)
    return g.transpose(_embedded(g, s.input, s.offset, 0), order)


def _diag(g: Builder, s: Any) -> Any:
    return (
        _diagonal(g, s.x, s.offset, 0, 1) if s.x.rank == 2 else _embedded(g, s.x, s.offset, s.padding_value)
    )


def _meshgrid(g: Builder, s: Any) -> Any:
    shape = [g.numel(line) for line in s.inputs]
    return [g.expand(g.along(line, axis, len(shape)), shape) for axis, line in enumerate(s.inputs)]


def _broadcast(g: Builder, parts: Any) -> Any:
    shape = g.shape64(functools.reduce(g.logical_or, (g.full_like(part, 0, "bool") for part in parts)))
    return [g.expand(part, shape) for part in parts]


def _pixel_shuffle(g: Builder, s: Any) -> Any:
    factor, (batch, channels, height, width) = s.upscale_factor, (g.size(s.x, axis) for axis in range(4))
    channels = g.floor_divide(channels, g.constant(factor**2, "int64"))
    cells = g.transpose(g.reshape(s.x, [batch, channels, factor, factor, height, width]), [0, 1, 4, 2, 5, 3])
    return g.flatten(g.flatten(cells, 4, 5), 2, 3)


def _pixel_unshuffle(g: Builder, s: Any) -> Any:
    factor = s.downscale_factor
    height, width = (g.floor_divide(g.size(s.x, axis), g.constant(factor, "int64")) for axis in (2, 3))
    cells = g.reshape(s.x, [0, 0, height, factor, width, factor])
    return g.flatten(g.transpose(cells, [0, 1, 3, 5, 2, 4]), 1, 3)


def _channel_shuffle(g: Builder, s: Any) -> Any:
    groups = g.reshape(s.x, [0, s.groups, -1, g.size(s.x, 2), g.size(s.x, 3)])
    return g.flatten(g.transpose(groups, [0, 2, 1, 3, 4]), 1, 2)


def _temporal_shift(g: Builder, s: Any) -> Any:
    channels = g.size(s.x, 1)
    ends = [(channels.astype("float32") * (n * s.shift_ratio)).astype("int64") for n in (1, 2)]
    clips = g.pad(
        g.reshape(s.x, [-1, s.seg_num, channels, g.size(s.x, 2) * g.size(s.x, 3)]),
        [0, 0, 1, 1, 0, 0, 0, 0],
        0.0,
    )
    parts = [
        g.slice(clips, [1, 2], [start, low], [start + s.seg_num, high], [1, -1], [])
        for start, low, high in zip((0, 2, 1), (0, *ends), (*ends, channels), strict=True)
    ]
    return g.reshape(g.concat(parts, 2), g.shape64(s.x))


def _windows(g: Builder, x: Value, axis: int, size: int, stride: int, dilation: int = 1) -> Any:
    """In the place of `axis` come two: the place in the window, and the window."""
    room = g.size(x, axis) - dilation * (size - 1)
    starts = g.arange(g.constant(0, "int64"), room, g.constant(stride, "int64"), "int64")
    places = g.unsqueeze(count_to(g, size) * dilation, [1]) + starts
    shape: list[Any] = [g.size(x, at) for at in range(x.rank)]
    shape[axis : axis + 1] = size, g.numel(starts)
    return g.reshape(g.index_select(x, g.flatten(places, 0, -1), axis), shape)


def _unfold(g: Builder, s: Any) -> Any:
    top, left, bottom, right = s.paddings
    x = g.pad(s.x, [0, 0, 0, 0, top, bottom, left, right], 0.0)
    for at in (1, 0):
        x = _windows(g, x, 2 + at, s.kernel_sizes[at], s.strides[at], s.dilations[at])
    return g.flatten(g.flatten(g.transpose(x, [0, 1, 2, 4, 3, 5]), 4, 5), 1, 3)


def _frame(g: Builder, s: Any) -> Any:
    frames = _windows(g, s.x, s.axis % s.x.rank, s.frame_length, s.hop_length)
    return g.moved(frames, 0, 1) if s.axis == 0 else frames


def _roll(g: Builder, s: Any) -> Any:
    x, axes = (s.x, s.axis) if s.axis else (g.flatten(s.x, 0, -1), [0])
    for axis, shift in zip(axes, g.items(s.shifts, len(axes)), strict=True):
        size, axis = g.size(x, axis), axis % x.rank
        cut = size - g.remainder(g.constant(shift, "int64"), g.maximum(size, g.constant(1, "int64")))
        x = g.concat([g.slice(x, [axis], [a], [b], [-1], []) for a, b in ((cut, size), (0, cut))], axis)
    return x if s.axis else g.reshape(x, g.shape64(s.x))


def _repeat(g: Builder, s: Any) -> Any:
    size = g.size(s.x, s.axis)
    if isinstance(s.repeats, Value):
        counts = g.expand(s.repeats.astype("int64"), [size])
        ends = g.cumsum(counts, 0, False, False, False)
        places = g.searchsorted(ends, count_to(g, g.sum(counts, (), None, False)), False, True)
    else:
        places = g.floor_divide(count_to(g, size * s.repeats), g.constant(s.repeats, "int64"))
    return g.index_select(s.x, places, s.axis)


def _crop(g: Builder, s: Any) -> Any:
    axes = list(range(s.x.rank))
    starts, sizes = g.items(s.offsets or [0] * len(axes), len(axes)), g.items(s.shape, len(axes))
    sizes = [g.constant(size, "int64") for size in sizes]
    ends = [pick(size < 0, g.size(s.x, at), size + starts[at]) for at, size in enumerate(sizes)]
    return g.slice(s.x, axes, starts, ends, [-1] * len(axes), [])


def _index_add(g: Builder, s: Any) -> Any:
    axis = s.axis % s.x.rank
    places = g.expand(g.along(s.index, axis, s.x.rank), g.shape64(s.add_value))
    return g.put_along_axis(s.x, places, s.add_value, axis, "add", True)


def _put_at_points(g: Builder, x: Value, indices: list[Value], values: Value, how: str) -> Any:
    """Each of the `indices` is for one of the leading axes."""
    sizes = [g.size(x, axis) for axis in range(len(indices))]
    rows = g.constant(0, "int64")
    for index, size in zip(indices, sizes, strict=True):
        rows = rows * size + pick(index < 0, index.astype("int64") + size, index.astype("int64"))
    rest = [g.size(x, axis) for axis in range(len(indices), x.rank)]
    width = math.prod(rest, start=g.constant(1, "int64"))
    places = g.unsqueeze(rows * width, [rows.rank]) + count_to(g, width)
    values = g.expand(values, [*(g.size(rows, axis) for axis in range(rows.rank)), *rest])
    flat, places, values = (g.flatten(each, 0, -1) for each in (x, places, values))
    return g.reshape(g.put_along_axis(flat, places, values, 0, how, True), g.shape64(x))


def _columns(g: Builder, points: Value, count: int) -> list[Value]:
    require(count > 0, "the length of its indices is not known")
    last = points.rank - 1
    return list(g.parts(g.unstack(points, last, count), count))


def _index_put(g: Builder, s: Any) -> Any:
    indices: list[Value] = []
    for index in s.indices:
        indices += _columns(g, g.nonzero(index), index.rank) if index.dtype == "bool" else [index]
    return _put_at_points(g, s.x, indices, s.value, "add" if s.accumulate else "assign")


def _one_hot(g: Builder, s: Any) -> Any:
    classes = count_to(g, *g.items([s.num_classes]))
    return g.equal(g.unsqueeze(s.x.astype("int64"), [s.x.rank]), classes).astype("float32")


def _sequence_mask(g: Builder, s: Any) -> Any:
    lengths, (longest,) = s.x.astype("int64"), g.items([s.max_len])
    longest = g.max(lengths, (), False) if isinstance(longest, int) and longest < 0 else longest
    return (count_to(g, longest) < g.unsqueeze(lengths, [s.x.rank])).astype(s.out_dtype)


def _masked_select(g: Builder, s: Any) -> Any:
    x, mask = (g.flatten(part, 0, -1) for part in _broadcast(g, [s.x, s.mask]))
    return g.index_select(x, g.flatten(g.nonzero(mask), 0, -1), 0)


def _detections(g: Builder, s: Any) -> Any:
    """A single -1 stands for no detections."""
    none = (g.numel(s.x) < 1).astype("int64")
    numbers = g.concat([g.flatten(s.x, 0, -1), g.full([none], -1, s.x.dtype)], 0)
    return g.reshape(numbers, [-1, pick(none > 0, 1, g.size(s.x, 1))])


SPELLINGS: dict[str, Spelling] = {
    # A format without LoD gives the rows alone. The operators that read lengths have no spelling.
    **each("assign detach lod_reset rows with_lengths with_lengths_of", lambda g, s: g.alias(s.x)),
    **each("repeat_interleave repeat_interleave_with_tensor_index", _repeat),
    "assign_value_": lambda g, s: g.assign_value(s.shape, s.dtype, s.values),
    "broadcast_tensors": lambda g, s: _broadcast(g, s.input),
    "channel_shuffle": channels_first(_channel_shuffle),
    "crop": _crop,
    "detections_v1": _detections,
    "diag": _diag,
    "diag_embed": _diag_embed,
    "diagonal": lambda g, s: _diagonal(g, s.x, s.offset, s.axis1, s.axis2),
    "empty": lambda g, s: g.full(s.shape, 0, s.dtype),
    "empty_like": lambda g, s: g.full_like(s.x, 0, s.dtype),
    "expand_as": lambda g, s: g.expand(s.x, g.shape64(s.y) if s.y else s.target_shape),
    "eye": _eye,
    "fill": lambda g, s: g.full_like(s.x, s.value, s.x.dtype),
    "frame": _frame,
    "full_batch_size_like": _full_by_batch,
    "full_int_array": lambda g, s: g.assign_value([len(s.value)], s.dtype, s.value),
    "full_with_tensor": lambda g, s: g.filled(s.shape, s.value, s.dtype),
    "index_add": _index_add,
    "index_put": _index_put,
    "index_sample": lambda g, s: g.take_along_axis(s.x, s.index, 1),
    "is_empty": lambda g, s: g.numel(s.x) < 1,
    "linspace": _linspace,
    "masked_select": _masked_select,
    "meshgrid": _meshgrid,
    "one_hot": _one_hot,
    "pixel_shuffle": channels_first(_pixel_shuffle),
    "pixel_unshuffle": channels_first(_pixel_unshuffle),
    "roll": _roll,
    "scatter_nd_add": lambda g, s: _put_at_points(
        g, s.x, _columns(g, s.index, s.index.shape[-1]), s.updates, "add"
    ),
    "sequence_mask": _sequence_mask,
    "temporal_shift": channels_first(_temporal_shift),
    "trace": lambda g, s: g.sum(_diagonal(g, s.x, s.offset, s.axis1, s.axis2), [-1], s.x.dtype, False),
    "unfold": _unfold,
}
