"""Making, reshaping, joining and splitting tensors."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from hubdesc.graph.building import Value, require
from hubdesc.graph.pdmodel.rules.plain import plain
from hubdesc.graph.pdmodel.writer import CODES, Rule, Writer
from hubdesc.graph.program import Type, slots_read

_SMALL = ("bool", "int8", "uint8", "int16")
_LISTED = {"bool": "bool", "int32": "int32", "int64": "int64", "float32": "fp32"}
_FILLED = (*_LISTED, "float64")


# Paddle 2 has no kernels for the `_SMALL` dtypes in these arguments.
WIDENED = {
    **dict.fromkeys(("argsort", "flatten", "gather", "index_select", "masked_select", "roll", "tile"), "x"),
    "add": "x y",
    "put_along_axis": "arr values",
    "take_along_axis": "arr",
    "where": "x y",
}


def widened(rule: Rule, names: Sequence[str]) -> Rule:
    def write(g: Writer, s: Any) -> Any:
        dtypes = {getattr(s, name).type.dtype for name in names}
        if len(dtypes) > 1 or (dtype := dtypes.pop()) not in _SMALL:
            return rule(g, s)
        wide = g.again(s, **{name: getattr(s, name).astype("int32") for name in names})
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
    if "int" in dtype and abs(value) > 2**24:
        # Paddle would read it as a double, and OpenVINO as a float32.
        return g.expand(g.assign_value((), dtype, [min(value, 2**63 - 1)]), s.shape)
    return g.old("fill_constant", shape=s.shape, dtype=CODES[dtype], value=value, str_value=repr(value))


def _full_like(g: Writer, s: Any) -> Any:
    dtype = s.dtype or s.x.dtype
    if s.value in (0, 1) and dtype in _FILLED and s.x.rank:  # OpenVINO would add an axis
        return g.old("fill_any_like", s.x, value=s.value, dtype=CODES[dtype])
    return g.full(g.shape(s.x) if s.x.rank else (), s.value, dtype)


def _singles(values: Sequence[float]) -> Iterator[dict[str, Any]]:
    """Lists of float32 that add up to these doubles. Paddle 3 does not read Paddle 2's list of doubles."""
    rest = np.array(values, "float64")
    for _ in range(3):
        with np.errstate(over="ignore", invalid="ignore"):
            part = rest.astype("float32")
            rest = np.where(np.isfinite(rest), rest - part, 0)
        yield {"values": part.tolist(), "dtype": "float32"}
        if not rest.any():
            break
    else:
        raise ValueError("of doubles beyond the range of float32")


def _assign_value(g: Writer, s: Any) -> Any:
    if s.dtype == "float64":
        return functools.reduce(g.add, (g.again(s, **part).astype(s.dtype) for part in _singles(s.values)))
    if s.dtype not in _LISTED:
        return g.assign_value(s.shape, "int32" if "int" in s.dtype else "float32", s.values).astype(s.dtype)
    values = np.array(s.values).astype(s.dtype).astype(float if "float" in s.dtype else "int64").tolist()
    listed = {f"{_LISTED[s.dtype]}_values": values}
    return g.old("assign_value", shape=s.shape, dtype=CODES[s.dtype], **listed)


def _range(g: Writer, s: Any) -> Any:
    return g.old("range", *(v.astype(s.dtype or s.start.dtype) for v in (s.start, s.end, s.step)))


def _linspace(g: Writer, s: Any) -> Any:
    """OpenVINO rounds integers otherwise, so they are listed here if they can be."""
    if "float" in s.dtype:
        return g.old("linspace", s.start, s.stop, s.number.astype("int32"), dtype=CODES[s.dtype])
    known = [int(numbers[0]) for v in (s.start, s.stop, s.number) if (numbers := g.numbers_in(v))]
    require(len(known) == 3, "of integers that are computed")
    start, stop, count = known
    step = (stop - start) / max(count - 1, 1)
    early = [start + step * at for at in range(max(count // 2, 1))]
    late = [stop - step * at for at in reversed(range(count - len(early)))]
    return g.assign_value([count], s.dtype, list(map(int, early + late)))


def _reshape(g: Writer, s: Any) -> Any:
    if (narrow := g.narrow(s.x)) is not s.x:
        return g.again(s, x=narrow).astype("int64")
    if s.shape == () == s.x.shape:
        return s.x
    if s.shape == (1,) and s.x.type.dtype == "float32" and (numbers := g.numbers_in(s.x)):
        return g.full([1], numbers[0], "float32")  # Paddle 3's passes fail to fold it from no axes
    result = g.old("reshape2", s.x, shape=s.shape)
    if isinstance(s.shape, Value):  # the default passes overlook that input, and fuse unless they see this
        g.ops[-1].attrs["shape"] = (-1, -1)
    return result


def _flatten(g: Writer, s: Any) -> Any:
    is_only_use = (
        g.current.operator == "flatten" and sum(map(g.reads.__getitem__, slots_read(g.current))) == 1
    )
    if is_guessed := s.x.type.shape is None and is_only_use and (s.start_axis, s.stop_axis) == (0, -1):
        # It must be declared with some rank, and here that makes no difference.
        g.types[s.x.slot] = Type((-1,), s.x.type.dtype or g.types[g.current.results[0]].dtype)
    start, stop = (axis % max(s.x.rank, 1) for axis in (s.start_axis, s.stop_axis))  # for OpenVINO
    if s.x.rank and start == stop and not is_guessed:
        return s.x
    return g.old("flatten_contiguous_range", s.x, start_axis=start, stop_axis=-1 if is_guessed else stop)


def _expand(g: Writer, s: Any) -> Any:
    if s.shape == ():
        return s.x
    if s.x.rank == 0 and s.x.dtype in _FILLED:  # which may also give an empty tensor
        return g.old("fill_constant", shape=s.shape, dtype=CODES[s.x.dtype], value=s.x, str_value="")
    return g.old("expand_v2", s.x, shape=s.shape)


def _split(g: Writer, s: Any) -> Any:
    axis = s.axis % s.x.rank if isinstance(s.axis, int) else s.axis
    if s.operator == "split_with_num":
        return g.old("split", s.x, count=s.num, num=s.num, sections=(), axis=axis)
    sections = s.sections if isinstance(s.sections, tuple) else g.items(s.sections)
    if -1 in sections[:-1] and Value not in map(
        type, (axis, *sections)
    ):  # the default passes misplace the rest
        at = sections.index(-1)
        edges = [
            *accumulate(sections[:at], initial=0),
            *(-sum(sections[n:]) for n in range(at + 1, len(sections))),
        ]
        return [g.slice(s.x, [axis], [start], [end], [1], []) for start, end in pairwise([*edges, 2**31])]
    return g.old("split", s.x, count=len(sections), num=0, sections=sections, axis=axis)


def _unstack(g: Writer, s: Any) -> Any:
    x = s.x if s.operator == "unstack" else s.input
    taken = g.lengths.get(g.current.results[0]) if g.current.operator == s.operator else None
    require((count := taken or vars(s).get("num") or x.shape[s.axis]) > 0, "along an axis of unknown size")
    if x.shape[s.axis] == count and -1 in x.shape:  # OpenVINO unstacks only fixed sizes
        return [g.slice(x, [s.axis], [at], [at + 1], [1], [s.axis]) for at in range(count)]
    return g.old("unstack", x, count=count, axis=s.axis % x.rank, num=count)


def _flip(g: Writer, s: Any) -> Any:
    is_known = isinstance(s.axis, tuple) and Value not in map(type, s.axis)
    return g.old("flip" if is_known else "reverse", s.x, axis=s.axis) if s.axis else s.x


def _pad(g: Writer, s: Any) -> Any:
    """With the default passes, Paddle 2's own ends the process."""
    require(min(s.paddings, default=0) >= 0, "with a negative padding")
    x = s.x
    for axis in range(x.rank):
        sizes = [g.size(x, other) for other in range(x.rank)]
        before, after = (
            [g.full([*sizes[:axis], count, *sizes[axis + 1 :]], s.pad_value, x.dtype)] if count else []
            for count in s.paddings[2 * axis : 2 * axis + 2]
        )
        x = g.concat([*before, x, *after], axis) if before or after else x
    return x


def _where(g: Writer, s: Any) -> Any:
    """Paddle 2's does not broadcast. A program's own says by its sizes whether it needs to."""
    operands: tuple[Value, ...] = s.condition, s.x, s.y
    if (shapes := {v.shape for v in operands}) == {()}:  # OpenVINO gives some of these an axis
        item = g.old("where", *(g.reshape(value, [1]) for value in operands))
        g.types[item.slot] = Type((1,), s.x.dtype)
        return g.reshape(item, ())
    if len(shapes) > 1 or g.current.operator != "where":
        rank = max(value.rank for value in operands)
        sizes = [
            g.concat([g.full([rank], 1, "int32"), g.shape(value)], 0) for value in operands if value.rank
        ]
        last = [g.slice(each, [0], [-rank], [2 * rank], [1], []) for each in sizes]
        shape = functools.reduce(g.maximum, last)
        operands = tuple(g.expand(value, shape) for value in operands)
        g.types |= {value.slot: value.type._replace(shape=(-1,) * rank) for value in operands}
    return g.old("where", *operands)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("reshape", "reshape_v1"), _reshape),
    **dict.fromkeys(("split", "split_with_num"), _split),
    **dict.fromkeys(("unbind", "unstack"), _unstack),
    "arange": _range,
    "assign_value": _assign_value,
    "cast": _cast,
    "concat": plain("concat"),
    "expand": _expand,
    "flatten": _flatten,
    "flip": _flip,
    "full": _full,
    "full_like": _full_like,
    "linspace": _linspace,
    "meshgrid": lambda g, s: g.old("meshgrid", s.inputs, count=len(s.inputs)),
    "numel": lambda g, s: g.prod(g.shape64(s.x), (), False, True) if s.x.rank else g.constant(1, "int64"),
    "pad": _pad,
    "shape64": lambda g, s: g.shape(s.input).astype("int64"),
    "transpose": lambda g, s: g.old("transpose2", s.x, axis=[axis % len(s.perm) for axis in s.perm]),
    "unsqueeze": lambda g, s: g.old("unsqueeze2", s.x, axes=s.axis) if s.axis else s.x,
    "where": _where,
}
