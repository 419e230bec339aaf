"""Reading and replacing parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hubdesc.graph.building import Builder, Value, require
from hubdesc.graph.fluid.rules.tensors import VALUES, listed
from hubdesc.graph.fluid.schema import IGNORED, Rule, Settings, each, flag, integer, integers, one_of

_SLICES_AS_PYTHON = 3_000_000  # the first release that reads the bounds of a negative step as Python does
_LAST = 2**31 - 1  # an index beyond the end of any axis


def _bounds(g: Builder, op: Settings, x: Value, steps: Any, dropped: Sequence[int]) -> list[list[Any]]:
    """The starts, ends and steps of a slice, as Paddle 3 reads them."""
    require(all(axis < x.rank for axis in op.axes), "an axis is out of range")
    require(len(set(op.axes)) == len(op.axes), "an axis is repeated")
    require(set(dropped) <= set(op.axes), "it drops an axis that it does not cut")
    starts, ends, steps = (
        g.items(each, len(op.axes)) for each in (op.starts, op.ends, steps or [1] * len(op.axes))
    )
    require(len(op.axes) == len(starts) == len(ends) == len(steps), "it needs bounds for each axis")
    for place, (axis, start, end, step) in enumerate(zip(op.axes, starts, ends, steps, strict=True)):
        require(step != 0, "a step is 0")
        # An index i that the graph computes is written as i:i+1, also where i is -1.
        if axis in dropped and isinstance(start, Value):
            starts[place] = g.remainder(start, g.size(x, axis))
            ends[place] = starts[place] + 1
        elif axis in dropped and (start, end) == (-1, 0):
            ends[place] = _LAST
        elif (isinstance(step, Value) or step < 0) and op.release < _SLICES_AS_PYTHON:
            starts[place], ends[place] = _backwards(g, op, g.size(x, axis), start, end, step)
    return [starts, ends, steps]


def _backwards(g: Builder, op: Settings, size: Value, start: Any, end: Any, step: Any) -> tuple[Any, Any]:
    """An end of -1 is no end. In Paddle 2, another bound before the first item stands for that item."""

    def inside(bound: Any) -> Any:
        may_be_outside = op.paddle2 and (isinstance(bound, Value) or bound < -1)
        return g.maximum(g.constant(bound, "int64"), size * -1) if may_be_outside else bound

    stop = inside(end) if op.type == "strided_slice" else end
    if type(end) is int and (end != -1 or type(step) is int):
        return inside(start), -_LAST if end == -1 else stop
    end, step, stop, last, beyond = (g.constant(each, "int64") for each in (end, step, stop, -1, -_LAST))
    return inside(start), g.where(g.logical_and(g.equal(end, last), step < 0), beyond, stop)


def _slice(g: Builder, op: Settings, x: Value) -> Any:
    if op.on_a_list:
        return g.slice_array_dense(x, op.starts) if op.decrease_axis else g.slice_array(x, op.starts, op.ends)
    starts, ends, _ = _bounds(g, op, x, (), op.decrease_axis)
    # All or none, because for an axis that it drops, Paddle may look at the flag of another.
    known = [-1 if Value in map(type, starts + ends) else 1] * len(starts)
    return g.slice(x, op.axes, starts, ends, known, op.decrease_axis)


def _strided_slice(g: Builder, op: Settings, x: Value) -> Any:
    part = g.strided_slice(x, op.axes, *_bounds(g, op, x, op.strides, op.decrease_axis))
    axes, count = op.decrease_axis, len(op.decrease_axis)
    return g.slice(part, axes, [0] * count, [1] * count, [1] * count, axes) if axes else part


def _set_value(g: Builder, op: Settings, x: Value, value: Value | None) -> Any:
    require(all(axis <= x.rank + len(op.none_axes) for axis in op.none_axes), "a new axis is out of range")
    value = value.astype(x.dtype) if value else listed(g, op, op.shape or [1], x.dtype)
    bounds = _bounds(g, op, x, op.steps, op.decrease_axes)
    return g.set_value_with_tensor(x, value, *bounds, op.axes, op.decrease_axes, op.none_axes)


def _crop(g: Builder, op: Settings, x: Value, like: Value | None = None) -> Any:
    offsets = g.items(op.offsets or [0] * x.rank, x.rank)
    shape = g.items(g.shape64(like) if like else op.shape, x.rank)
    require(len(shape) == len(offsets) == x.rank, "it needs one size and one offset for each axis")
    require(all(offset >= 0 for offset in offsets if type(offset) is int), "the part lies outside the input")
    require(op.type != "crop" or -1 not in shape[1:], "only the first size may be -1")
    shape = [g.size(x, axis) - offsets[axis] if size == -1 else size for axis, size in enumerate(shape)]
    return g.crop(x, shape, offsets)


def _gather(g: Builder, op: Settings, x: Value, index: Value) -> Any:
    require(index.rank <= 2, "the index must be a vector or a column")
    return g.gather(x, g.reshape(index, [0]) if index.rank == 2 else index, op.axis)


def _put(g: Builder, op: Settings, x: Value, index: Value, values: Value) -> Any:
    require(op.Reduce != "mean" or x.is_float, "hubdesc takes a mean only of floats")
    values = g.expand(values, g.shape64(index))
    return g.put_along_axis(x, index, values, op.Axis % x.rank, op.Reduce, op.Include_self)


def _look_up(g: Builder, op: Settings, ids: Value, table: Value) -> Any:
    if op.type == "lookup_table":  # whose ids are a column
        ids = g.reshape_v1(ids, [0] * (ids.rank - 1))
    require(op.padding_idx < table.shape[0] or table.shape[0] < 0, "padding_idx is out of range")
    return g.embedding(ids, table, op.padding_idx, False)


_SLICING = {
    "axes": integers(least=0, sizes=range(1, 10)),
    "starts": integers(()).fed("StartsTensorList* StartsTensor"),
    "ends": integers(()).fed("EndsTensorList* EndsTensor"),
    "decrease_axis": integers((), 0),
    "infer_flags": IGNORED,
}
_LOOKUP = {
    "padding_idx": integer(-1, -1, 2**63),
    "epmap": one_of(()),
    **dict.fromkeys(("is_sparse", "is_distributed", "grad_inplace", "remote_prefetch"), IGNORED),
    **dict.fromkeys(("trainer_id", "height_sections", "table_names"), IGNORED),
    **dict.fromkeys(("entry", "entry_config", "table_class", "slot"), IGNORED),
}

INDEXING = {
    **each("lookup_table lookup_table_v2", Rule("Ids W", "Out", _LOOKUP, to=_look_up)),
    "crop": Rule(
        "X Y?", to=_crop, passes_lod=False, offsets=integers((), 0).fed("Offsets"), shape=integers((), -1)
    ),
    "crop_tensor": Rule(
        to=_crop,
        passes_lod=False,
        offsets=integers((), -1).fed("OffsetsTensor* Offsets"),
        shape=integers((), -1).fed("ShapeTensor* Shape"),
    ),
    "gather": Rule("X Index", to=_gather, passes_lod=False, axis=integer(0).fed("Axis"), overwrite=IGNORED),
    "gather_nd": Rule("X Index", passes_lod=False),
    "index_add": Rule("X Index AddValue", axis=integer(0)),
    "index_put": Rule("x indices* value", "out", accumulate=flag(False)),
    "index_sample": Rule("X Index"),
    "index_select": Rule(
        "X Index",
        to=lambda g, op, x, index: g.index_select(x, g.flatten(index, 0, -1), op.dim),
        passes_lod=False,
        dim=integer(0),
    ),
    "masked_select": Rule("X Mask", "Y", passes_lod=False),
    "put_along_axis": Rule(
        "Input Index Value",
        "Result",
        to=_put,
        Axis=integer(),
        Reduce=one_of("assign", "add", "mul", "multiply", "mean", "amax", "amin"),
        Include_self=flag(True),
    ),
    "scatter": Rule("X Ids Updates", overwrite=flag(True)),
    "scatter_nd_add": Rule("X Index Updates"),
    "set_value": Rule(
        "Input ValueTensor?",
        "Out",
        VALUES,
        to=_set_value,
        axes=integers(least=0),
        starts=integers(()).fed("StartsTensorList*"),
        ends=integers(()).fed("EndsTensorList*"),
        steps=integers(()).fed("StepsTensorList*"),
        decrease_axes=integers((), 0),
        none_axes=integers((), 0),
        shape=integers((), 0),
        dtype=IGNORED,
    ),
    "slice": Rule("Input", "Out", _SLICING, to=_slice),
    "strided_slice": Rule(
        "Input",
        "Out",
        _SLICING,
        to=_strided_slice,
        strides=integers(()).fed("StridesTensorList* StridesTensor"),
    ),
    "take_along_axis": Rule(
        "Input Index",
        "Result",
        to=lambda g, op, x, index: g.take_along_axis(x, index, op.Axis % x.rank),
        passes_lod=False,
        Axis=integer(),
    ),
    "where": Rule("Condition X Y"),
    "where_index": Rule("Condition", to="nonzero", passes_lod=False),
}
