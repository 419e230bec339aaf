"""Making, rearranging, reading and replacing parts of tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hubdesc.graph.building import require
from hubdesc.graph.onnx.rules.common import Rule, fixed
from hubdesc.graph.onnx.writer import Wire, Writer

_FIRST, _LAST = -(2**63), 2**63 - 1


def _is_fixed(numbers: Any) -> bool:
    return isinstance(numbers, list) and not any(isinstance(item, Wire) for item in numbers)


def _full(w: Writer, s: Any) -> Any:
    if _is_fixed(s.shape) and not isinstance(s.value, Wire) and math.prod(s.shape) == 1:
        return w.constant(np.full(s.shape, s.value), s.dtype)
    return w.Expand(w.scalar(s.value, s.dtype), w.vector(s.shape))


def _arange(w: Writer, s: Any) -> Any:
    """Range adds its step up, so floats would drift."""
    start, end, step = (w.scalar(each, s.dtype) for each in (s.start, s.end, s.step))
    if not start.is_float:
        return w.Range(start, end, step)
    wide = start.astype("float64")
    count = w.Ceil((end - start) / step)
    return (w.count_to(count).astype("float64") * step.astype("float64") + wide).astype(s.dtype)


def _random(w: Writer, s: Any) -> Any:
    dtype = "float64" if s.dtype == "float64" else "float32"
    like = w.Expand(w.constant(0, dtype), w.vector(s.shape))
    if s.operator == "gaussian":
        return w.RandomNormalLike(like, mean=s.mean, scale=s.std).astype(s.dtype)
    low, high = w.scalar(s.min, dtype), w.scalar(s.max, dtype)
    return (w.RandomUniformLike(like) * (high - low) + low).astype(s.dtype)


def _reshape(w: Writer, s: Any) -> Any:
    """A size of 0 copies the input's, unless that is empty."""
    shape = w.vector(s.shape)
    if s.operator == "reshape_v1" or (isinstance(s.shape, list) and (0 in s.shape or _is_fixed(s.shape))):
        return w.Reshape(s.x, shape)
    if isinstance(s.shape, Wire) and not ((source := shape.value.producer()) and source.op_type == "Shape"):
        count = w.Shape(shape)
        own = w.Slice(w.Concat(w.Shape(s.x), shape, axis=0), [0], count)
        shape = w.Where(w.Equal(shape, 0) & (w.Size(s.x) > 0), own, shape)
    return w.Reshape(s.x, shape, allowzero=1)


def _flatten(w: Writer, s: Any) -> Any:
    rank = max(s.x.rank, 1)
    start, stop = s.start_axis % rank, s.stop_axis % rank + 1
    if (start, stop) == (0, rank):
        return w.Reshape(s.x, [-1])
    if (start, stop) == (1, rank):
        return w.Flatten(s.x, axis=1)
    joined = w.ReduceProd(w.Shape(s.x, start=start, end=stop))
    return w.Reshape(
        s.x, w.Concat(w.Shape(s.x, end=start), joined, w.Shape(s.x, start=stop), axis=0), allowzero=1
    )


def _squeeze(w: Writer, s: Any) -> Any:
    """Paddle leaves an axis of another size alone. If a declared 1 does not hold, the engine fails."""
    require(s.out.shape is not None, "the rank of its result is not known")
    if not _is_fixed(s.axis):
        return w.Squeeze(s.x, w.vector(s.axis))
    named = sorted({axis % max(s.x.rank, 1) for axis in s.axis}) or list(range(s.x.rank))
    axes = [axis for axis in named if s.x.rank and s.x.shape[axis] in (1, -1)]
    if len(axes) == s.x.rank - len(s.out.shape):
        return w.Squeeze(s.x, axes) if axes else s.x
    sizes = w.Shape(s.x)
    is_dropped = w.Equal(sizes, 1) & np.isin(range(s.x.rank), named)
    return w.Reshape(s.x, w.Compress(sizes, ~is_dropped), allowzero=1)


def _unsqueeze(w: Writer, s: Any) -> Any:
    """Paddle adds one axis after the other."""
    if not _is_fixed(s.axis):
        x, axes = s.x, w.vector(s.axis)
        for at in range(len(s.out.shape) - x.rank):
            x = w.Unsqueeze(x, w.Gather(axes, [at]))
        return x
    is_new = [False] * s.x.rank
    for axis in s.axis:
        is_new.insert(axis % (len(is_new) + 1), True)
    return w.Unsqueeze(s.x, [at for at, new in enumerate(is_new) if new]) if s.axis else s.x


def _expand(w: Writer, s: Any) -> Any:
    shape = [1 if size == -1 else size for size in s.shape] if isinstance(s.shape, list) else s.shape
    return w.Expand(s.x, shape if _is_fixed(shape) else w.Abs(w.vector(shape)))


def _tile(w: Writer, s: Any) -> Any:
    rank = len(s.out.shape)
    x = w.Unsqueeze(s.x, range(rank - s.x.rank)) if rank > s.x.rank else s.x
    if isinstance(s.repeat_times, list):
        return w.Tile(x, [*[1] * (rank - len(s.repeat_times)), *s.repeat_times]) if rank else x
    return w.Tile(x, w.Slice(w.vector([*[1] * rank, s.repeat_times]), [-rank], [_LAST]))


def _concat(w: Writer, s: Any) -> Any:
    axis, is_stack = fixed(s.axis, "axis"), s.operator == "stack" or getattr(s, "use_stack", False)
    if isinstance(s.x, Wire):
        return w.ConcatFromSequence(s.x, axis=axis, new_axis=int(is_stack))
    if is_stack:
        return w.Concat(*(w.Unsqueeze(part, [axis]) for part in s.x), axis=axis)
    rank = max(len(part.declared or ()) for part in s.x)  # an empty part may have another
    return w.Concat(*(part for part in s.x if part.declared != (0,) or rank == 1), axis=axis)


def _split(w: Writer, s: Any) -> Any:
    axis = fixed(s.axis, "axis")
    if s.operator == "split_with_num":
        return w.node("Split", [s.x], s.num, axis=axis, num_outputs=s.num)
    count, sizes = len(s.sections) if isinstance(s.sections, list) else s.length, w.vector(s.sections)
    require(count, "the number of its parts is not known")
    if not _is_fixed(s.sections) or -1 in s.sections:
        sizes = w.Where(sizes < 0, w.size(s.x, axis) - w.ReduceSum(sizes) - 1, sizes)
    return w.node("Split", [s.x, sizes], count, axis=axis)


def _unbind(w: Writer, s: Any) -> Any:
    x = s.x if s.operator == "unstack" else s.input
    count = s.length or getattr(s, "num", 0) or x.shape[s.axis]
    require(count > 0, "the number of its parts is not known")
    return [w.Squeeze(part, [s.axis]) for part in w.node("Split", [x, [1] * count], count, axis=s.axis)]


def _items(w: Writer, numbers: Any, count: int) -> list[Any]:
    return numbers if isinstance(numbers, list) else [w.pick(w.vector(numbers), at) for at in range(count)]


def _sliced(w: Writer, x: Wire, axes: list[int], starts: Any, ends: Any, steps: Any = None) -> Any:
    if steps is not None and not (_is_fixed(steps) and min(steps) > 0):
        # Backwards, ONNX moves a start before the first item to that item, and reads a huge end as no end.
        sizes = w.Gather(w.Shape(x), axes)
        starts, ends, steps = map(w.vector, (starts, ends, steps))
        ends = w.Where((steps < 0) & (starts < -sizes), 0, w.Where(ends > sizes, sizes, ends))
    return w.Slice(x, w.vector(starts), w.vector(ends), axes, None if steps is None else w.vector(steps))


def _slice(w: Writer, s: Any) -> Any:
    x, count = s.input, len(s.axes)
    dropped = {axis % x.rank for axis in s.decrease_axis}
    given = zip(s.axes, _items(w, s.starts, count), _items(w, s.ends, count), strict=True)
    bounds = {axis % x.rank: (start, end) for axis, start, end in given}
    if kept := [axis for axis in bounds if axis not in dropped]:
        x = _sliced(w, x, kept, *zip(*map(bounds.__getitem__, kept), strict=True))
    for axis in sorted(dropped, reverse=True):
        x = w.pick(x, bounds[axis][0], axis) if axis in bounds else w.Squeeze(x, [axis])
    return w.Reshape(x, [1]) if len(dropped) == s.input.rank and s.out.shape == (1,) else x


def _set_value(w: Writer, s: Any) -> Any:
    """By the place of each new item in the flattened tensor."""
    x, count = s.x, len(s.axes)
    given = (_items(w, numbers, count) for numbers in (s.starts, s.ends, s.steps or [1] * count))
    bounds = {axis % x.rank: rest for axis, *rest in zip(s.axes, *given, strict=True)}
    places, added = w.constant(0, "int64"), list(s.none_axes)
    for axis in range(x.rank):
        while added and added[0] <= axis:
            places, added = w.Unsqueeze(places, [-1]), added[1:]
        size = w.pick(w.Shape(x), axis)
        line = w.count_to(size)
        if axis in s.decrease_axes:
            places = places * size + w.pick(line, bounds[axis][0])
        else:
            line = _sliced(w, line, [0], *([each] for each in bounds[axis])) if axis in bounds else line
            places = w.Unsqueeze(places * size, [-1]) + line
    for _ in added:
        places = w.Unsqueeze(places, [-1])
    values = s.values if isinstance(s.values, Wire) else w.constant(np.reshape(s.values, s.shape), x.dtype)
    flat = (w.Reshape(each, [-1]) for each in (x, places, w.Expand(values.astype(x.dtype), w.Shape(places))))
    return w.Reshape(w.ScatterElements(*flat), w.Shape(x), allowzero=1)


def _gather(w: Writer, s: Any) -> Any:
    index = w.Reshape(s.index, [-1]) if s.index.rank == 2 else s.index
    return w.Gather(s.x, index, axis=fixed(s.axis, "axis"))


def _embedding(w: Writer, s: Any) -> Any:
    rows = w.Gather(s.weight, s.x if s.x.dtype == "int32" else s.x.astype("int64"))
    return rows if s.padding_idx == -1 else w.Where(w.Unsqueeze(w.Equal(s.x, s.padding_idx), [-1]), 0, rows)


def _assigned(w: Writer, x: Wire, places: Wire, values: Wire, axis: int) -> Any:
    """Of several values for one place the last counts, which ONNX leaves open."""
    order = w.Expand(
        w.Reshape(w.count_to(w.size(places, axis)), [-1] + [1] * (x.rank - 1 - axis)), w.Shape(places)
    )
    last = w.ScatterElements(
        w.Expand(w.constant(0, "int64"), w.Shape(x)), places, order, axis=axis, reduction="max"
    )
    values = w.GatherElements(values, w.GatherElements(last, places, axis=axis), axis=axis)
    return w.ScatterElements(x, places, values, axis=axis)


def _scatter(w: Writer, s: Any) -> Any:
    rows = w.Reshape(s.index.astype("int64"), [-1] + [1] * (s.x.rank - 1))
    values = w.Unsqueeze(s.updates, [0]) if s.updates.rank < s.x.rank else s.updates
    values = w.Slice(values, [0], w.size(rows, 0))
    places = w.Expand(rows, w.Shape(values))
    if s.overwrite:
        return _assigned(w, s.x, places, values, 0)
    cleared = w.ScatterElements(s.x, places, w.Expand(w.constant(0, s.x.dtype), w.Shape(values)))
    return w.ScatterElements(cleared, places, values, reduction="add")


def _put_along_axis(w: Writer, s: Any) -> Any:
    x, axis, places = s.arr, s.axis % s.arr.rank, s.indices.astype("int64")
    values = w.Expand(
        w.Slice(s.values, [0] * x.rank, w.Shape(places)) if s.values.rank == x.rank else s.values,
        w.Shape(places),
    )
    if s.reduce == "assign":
        return _assigned(w, x, places, values, axis)
    how = {"add": "add", "mul": "mul", "multiply": "mul", "amax": "max", "amin": "min"}.get(s.reduce)
    require(how, f"it reduces by {s.reduce}")
    if not s.include_self:
        start = (
            w.Expand(w.constant(how == "mul", x.dtype), w.Shape(places)) if how in ("add", "mul") else values
        )
        x = w.ScatterElements(x, places, start, axis=axis)
    return w.ScatterElements(x, places, values, axis=axis, reduction=how)


def _flip(w: Writer, s: Any) -> Any:
    count = len(fixed(s.axis, "axis"))
    return w.Slice(s.x, [-1] * count, [_FIRST] * count, s.axis, [-1] * count) if count and s.x.rank else s.x


def _pad(w: Writer, s: Any) -> Any:
    return w.Pad(s.x, [*s.paddings[::2], *s.paddings[1::2]], w.scalar(s.pad_value, s.x.dtype))


def _pad3d(w: Writer, s: Any) -> Any:
    left, right, top, bottom, front, back = _items(w, s.paddings, 6)
    sides = [[front, top, left], [back, bottom, right]]
    pads = [n for side in sides for n in ([0, 0, *side] if s.data_format == "NCDHW" else [0, *side, 0])]
    if s.mode == "constant":
        return w.Pad(s.x, pads, s.pad_value)
    # ONNX cuts the tensor first, and Paddle takes the new border from the whole one.
    cuts = any(n < 0 for n in pads if not isinstance(n, Wire))
    require(not (cuts and s.mode == "circular"), "it both cuts and repeats the border")
    return w.Pad(s.x, pads, mode={"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[s.mode])


def _nonzero(w: Writer, s: Any) -> Any:
    places = w.Transpose(w.NonZero(s.condition.astype("bool")), perm=[1, 0])
    return places if s.condition.rank else w.Slice(places, [0], [0], [1])


def _transpose(w: Writer, s: Any) -> Any:
    return w.Transpose(s.x, perm=[axis % len(s.perm) for axis in s.perm]) if s.perm else s.x


RULES: dict[str, Rule] = {
    "arange": _arange,
    "array_to_tensor concat stack": _concat,
    "assign_value": lambda w, s: w.constant(np.reshape(s.values, s.shape), s.dtype),
    "cast": lambda w, s: s.x.astype(s.dtype),
    "embedding": _embedding,
    "expand": _expand,
    "flatten": _flatten,
    "flip": _flip,
    "full": _full,
    "full_like": lambda w, s: w.Expand(w.scalar(s.value, s.dtype or s.x.dtype), w.Shape(s.x)),
    "gather": _gather,
    "gather_nd": lambda w, s: w.GatherND(s.x, s.index.astype("int64")),
    "gaussian uniform": _random,
    "index_select": lambda w, s: w.Gather(s.x, w.vector(s.index), axis=s.axis),
    "nonzero": _nonzero,
    "numel": lambda w, s: w.Size(s.x),
    "pad": _pad,
    "pad3d": _pad3d,
    "put_along_axis": _put_along_axis,
    "reshape reshape_v1": _reshape,
    "scatter": _scatter,
    "set_value set_value_with_tensor": _set_value,
    "shape": lambda w, s: w.Shape(s.input).astype("int32"),
    "shape64": lambda w, s: w.Shape(s.input),
    "slice": _slice,
    "split split_with_num": _split,
    "squeeze": _squeeze,
    "strided_slice": lambda w, s: _sliced(w, s.x, s.axes, s.starts, s.ends, s.strides),
    "take_along_axis": lambda w, s: w.GatherElements(s.arr, s.indices, axis=s.axis),
    "tile": _tile,
    "transpose": _transpose,
    "tril triu": lambda w, s: w.Trilu(s.x, np.int64(s.diagonal), upper=int(s.operator == "triu")),
    "unbind unstack": _unbind,
    "unsqueeze": _unsqueeze,
    "where": lambda w, s: w.Where(s.condition, s.x, s.y),
}
