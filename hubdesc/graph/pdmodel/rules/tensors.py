"""Making, reshaping, joining and indexing tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hubdesc.graph.building import Value, require
from hubdesc.graph.pdmodel.rules.plain import again, plain
from hubdesc.graph.pdmodel.writer import CODES, LAST, Rule, Writer

_SMALL = ("bool", "int8", "uint8", "int16")
_LISTED = {"bool": "bool", "int32": "int32", "int64": "int64", "float32": "fp32", "float64": "fp64"}
_EXACT_IN_TEXT = 2**53  # Paddle reads a constant's text as a double
_GIVE_PLACES = ("arg_max", "arg_min", "argsort", "top_k_v2", "where_index")

# Paddle 2 has no kernels for the `_SMALL` dtypes in these arguments.
WIDENED = {
    **dict.fromkeys(("argsort", "gather", "index_select", "masked_select", "pad", "roll", "tile"), "x"),
    "add": "x y",
    "put_along_axis": "arr values",
    "take_along_axis": "arr",
    "where": "x y",
}


def widened(rule: Rule, names: Sequence[str]) -> Rule:
    def write(g: Writer, s: Any) -> Any:
        dtypes = {getattr(s, name).dtype for name in names}
        if len(dtypes) > 1 or (dtype := dtypes.pop()) not in _SMALL:
            return rule(g, s)
        wide = again(g, s, **{name: getattr(s, name).astype("int32") for name in names})
        return (wide[0].astype(dtype), *wide[1:]) if isinstance(wide, tuple) else wide.astype(dtype)

    return write


def _cast(g: Writer, s: Any) -> Any:
    x = g.narrow(s.x) if s.dtype != s.x.dtype else s.x
    return x if x.dtype == s.dtype else g.old("cast", x, in_dtype=CODES[x.dtype], out_dtype=CODES[s.dtype])


def _full(g: Writer, s: Any) -> Any:
    dtype = s.dtype or "float32"
    if isinstance(s.value, Value):
        return g.filled(s.shape, s.value, dtype)
    value = int(bool(s.value)) if dtype == "bool" else int(s.value) if "int" in dtype else float(s.value)
    if dtype == "int64" and abs(value) > _EXACT_IN_TEXT:
        return g.expand(g.assign_value((), dtype, [min(value, 2**63 - 1)]), s.shape)
    return g.old("fill_constant", shape=s.shape, dtype=CODES[dtype], value=value, str_value=repr(value))


def _full_like(g: Writer, s: Any) -> Any:
    dtype = s.dtype or s.x.dtype
    if s.value in (0, 1) and dtype in _LISTED:
        return g.old("fill_any_like", s.x, value=s.value, dtype=CODES[dtype])
    return g.full(g.shape(s.x) if s.x.rank else (), s.value, dtype)


def _assign_value(g: Writer, s: Any) -> Any:
    if s.dtype not in _LISTED:
        return g.assign_value(s.shape, "int32" if "int" in s.dtype else "float32", s.values).astype(s.dtype)
    values = np.array(s.values).astype(s.dtype).astype(float if "float" in s.dtype else "int64").tolist()
    listed = {f"{_LISTED[s.dtype]}_values": values}
    return g.old("assign_value", shape=s.shape, dtype=CODES[s.dtype], **listed)


def _range(g: Writer, s: Any) -> Any:
    return g.old("range", *(v.astype(s.dtype or s.start.dtype) for v in (s.start, s.end, s.step)))


def _reshape(g: Writer, s: Any) -> Any:
    if (narrow := g.narrow(s.x)) is not s.x:
        return again(g, s, x=narrow).astype("int64")
    if s.shape == () == s.x.shape:
        return s.x
    return g.old("reshape2", s.x, shape=s.shape)


def _split(g: Writer, s: Any) -> Any:
    axis = s.axis % s.x.rank if isinstance(s.axis, int) else s.axis
    if s.operator == "split_with_num":
        return g.old("split", s.x, count=s.num, num=s.num, sections=(), axis=axis)
    sections = s.sections if isinstance(s.sections, tuple) else g.items(s.sections)
    return g.old("split", s.x, count=len(sections), num=0, sections=sections, axis=axis)


def _unstack(g: Writer, s: Any) -> Any:
    x = s.x if s.operator == "unstack" else s.input
    taken = g.lengths.get(g.current.results[0]) if g.current.operator == s.operator else None
    require((count := taken or x.shape[s.axis]) > 0, "along an axis of unknown size")
    return g.old("unstack", x, count=count, axis=s.axis % x.rank, num=count)


def _flip(g: Writer, s: Any) -> Any:
    is_known = isinstance(s.axis, tuple) and Value not in map(type, s.axis)
    return g.old("flip" if is_known else "reverse", s.x, axis=s.axis) if s.axis else s.x


def _where(g: Writer, s: Any) -> Any:
    """Paddle 2's does not broadcast. A program's own says by its sizes whether it needs to."""
    operands = s.condition, s.x, s.y
    if g.current.operator != "where" or len({value.shape for value in operands}) > 1:
        rank = max(value.rank for value in operands)
        padded = (
            g.concat([g.full([rank - v.rank], 1, "int32"), g.shape(v)], 0) if v.rank < rank else g.shape(v)
            for v in operands
            if v.rank
        )
        shape = functools.reduce(g.maximum, padded) if rank else ()
        operands = tuple(g.expand(value, shape) for value in operands)
    return g.old("where", *operands)


def from_the_start(g: Writer, index: Value, size: Any) -> Value:
    """Paddle 2 refuses an index that counts from the end. `size` gives the number that it counts from."""
    maker, numbers = g.made_by.get(index.slot), g.numbers_in(index)
    if (maker and maker.type in _GIVE_PLACES) or (numbers and min(numbers) >= 0):
        return index
    wrapped: Value = index + (index < 0).astype(index.dtype) * size().astype(index.dtype)
    return wrapped


def _along(g: Writer, x: Value, index: Value, axis: Any) -> Value:
    if isinstance(axis, Value):
        return index
    return from_the_start(g, index, lambda: g.size(x, axis))


def _gather(g: Writer, s: Any) -> Any:
    require(s.index.rank <= 2, "with an index of several axes")
    index = g.reshape(s.index, [0]) if s.index.rank == 2 else s.index
    axis = s.axis % s.x.rank if isinstance(s.axis, int) else s.axis
    return g.old("gather", s.x, _along(g, s.x, index, axis), axis=axis)


def _by_points(g: Writer, s: Any) -> Any:
    def sizes() -> Any:
        count = s.index.shape[-1] if s.index.shape[-1] > 0 else g.size(s.index, -1)
        return g.slice(g.shape(s.x), [0], [0], [count], [1], [])

    index = s.index if s.index.shape[-1] == 0 else from_the_start(g, s.index, sizes)
    return g.old(s.operator, s.x, index, vars(s).get("updates"))


def _put_along_axis(g: Writer, s: Any) -> Any:
    settings = {
        "Axis": s.axis % s.arr.rank,
        "Reduce": s.reduce,
        "Include_self": s.include_self or s.reduce == "assign",
    }
    values = g.expand(s.values, g.shape(s.indices))
    return g.old("put_along_axis", s.arr, _along(g, s.arr, s.indices, s.axis), values, **settings)


def _bounds(g: Writer, s: Any, x: Value, steps: Any = None, dropped: Sequence[int] = ()) -> dict[str, Any]:
    """Of a slice, in the terms that Paddle 2 and 3 read alike."""
    axes = [axis % x.rank for axis in s.axes]
    starts, ends = (
        [n if isinstance(n, Value) else min(max(n, -LAST), LAST) for n in each]
        if isinstance(each, tuple)
        else g.items(each, len(axes))
        for each in (s.starts, s.ends)
    )
    steps = (
        [1] * len(axes) if steps is None else steps if isinstance(steps, tuple) else g.items(steps, len(axes))
    )
    for at, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        if s.axes[at] in dropped and (start, end) == (-1, 0):
            ends[at] = LAST
        elif end == -1 and isinstance(step, int) and step < 0:  # Paddle 2 takes that for no end
            ends[at] = LAST
    return {"axes": axes, "starts": starts, "ends": ends}


def _slice(g: Writer, s: Any) -> Any:
    if (narrow := g.narrow(s.input)) is not s.input:
        return again(g, s, input=narrow).astype("int64")
    if not s.axes:
        return s.input
    bounds = _bounds(g, s, s.input, dropped=s.decrease_axis)
    flags = [
        -1 if Value in map(type, pair) else 1 for pair in zip(bounds["starts"], bounds["ends"], strict=True)
    ]
    dropped = [axis % s.input.rank for axis in s.decrease_axis]
    return g.old("slice", s.input, **bounds, infer_flags=flags, decrease_axis=dropped)


def _strided_slice(g: Writer, s: Any) -> Any:
    bounds = _bounds(g, s, s.x, s.strides)
    flags = [1] * len(s.axes)
    return g.old("strided_slice", s.x, **bounds, strides=s.strides, infer_flags=flags, decrease_axis=())


def _set_value(g: Writer, s: Any) -> Any:
    values = s.values if isinstance(s.values, Value) else g.assign_value(s.shape, s.x.dtype, s.values)
    settings = {"steps": s.steps, "decrease_axes": s.decrease_axes, "none_axes": s.none_axes, "shape": ()}
    bounds = _bounds(g, s, s.x, s.steps, s.decrease_axes)
    return g.old("set_value", s.x, values.astype(s.x.dtype), **bounds, **settings, dtype=CODES[s.x.dtype])


RULES: dict[str, Rule] = {
    **dict.fromkeys(("gather_nd", "scatter_nd_add"), _by_points),
    **dict.fromkeys(("reshape", "reshape_v1"), _reshape),
    **dict.fromkeys(("set_value", "set_value_with_tensor"), _set_value),
    **dict.fromkeys(("split", "split_with_num"), _split),
    **dict.fromkeys(("unbind", "unstack"), _unstack),
    "arange": _range,
    "assign_value": _assign_value,
    "cast": _cast,
    "concat": plain("concat"),
    "expand": lambda g, s: g.old("expand_v2", s.x, shape=s.shape) if s.shape != () else s.x,
    "flip": _flip,
    "full": _full,
    "full_like": _full_like,
    "gather": _gather,
    "index_select": lambda g, s: g.old(
        "index_select", s.x, _along(g, s.x, s.index, s.axis), dim=s.axis % s.x.rank
    ),
    "linspace": lambda g, s: g.old(
        "linspace", s.start, s.stop, s.number.astype("int32"), dtype=CODES[s.dtype]
    ),
    "meshgrid": lambda g, s: g.old("meshgrid", s.inputs, count=len(s.inputs)),
    "put_along_axis": _put_along_axis,
    "scatter": lambda g, s: g.old(
        "scatter", s.x, _along(g, s.x, s.index, 0), s.updates, overwrite=s.overwrite
    ),
    "shape64": lambda g, s: g.shape(s.input).astype("int64"),
    "slice": _slice,
    "strided_slice": _strided_slice,
    "take_along_axis": lambda g, s: g.old(
        "take_along_axis", s.arr, _along(g, s.arr, s.indices, s.axis), Axis=s.axis % s.arr.rank
    ),
    "transpose": lambda g, s: g.old("transpose2", s.x, axis=[axis % len(s.perm) for axis in s.perm]),
    "unsqueeze": lambda g, s: g.old("unsqueeze2", s.x, axes=s.axis) if s.axis else s.x,
    "where": _where,
}
