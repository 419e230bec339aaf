"""Reading and replacing parts of a tensor. Paddle 2 takes no index that counts from the end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hubdesc.graph.building import Value, require
from hubdesc.graph.pdmodel.writer import CODES, Rule, Writer
from hubdesc.graph.spellings.common import pick

_LAST = 2**31 - 1  # the largest index that an attribute holds
_DEEPEST = 12  # that an index is followed back
_GIVING_PLACES = ("arg_max", "arg_min", "nms", "relu", "shape", "size", "where_index")
# Their results are not negative if their tensors are not.
_KEEPING_SIGNS = frozenset(
    """cast concat elementwise_add elementwise_mul expand_v2 flatten_contiguous_range gather range reshape2
    slice split squeeze2 stack tile transpose2 unsqueeze2""".split()  # noqa: SIM905
)


def _is_natural(g: Writer, index: Value, depth: int = 0) -> bool:
    """Whether it is sure not to be negative."""
    op = g.made_by.get(index.slot)
    if numbers := g.numbers_in(index):
        return bool(min(numbers) >= 0)
    if op is None or depth > _DEEPEST:
        return False
    if op.type in _GIVING_PLACES or index.slot in (value.slot for value in op.outputs.get("Indices", ())):
        return True
    tensors = [value for name in ("X", "Y", "Input", "Start", "Step") for value in op.inputs.get(name, ())]
    return op.type in _KEEPING_SIGNS and all(_is_natural(g, v, depth + len(tensors)) for v in tensors)


def from_the_start(g: Writer, index: Value, size: Value) -> Any:
    """Without broadcasting, which Paddle 2 cannot do for an empty tensor."""
    if _is_natural(g, index):
        return index
    sizes = (
        g.filled(g.shape(index), size, index.dtype) if index.rank else g.reshape(size.astype(index.dtype), ())
    )
    return index + g.less_than(index, g.full_like(index, 0, None)).astype(index.dtype) * sizes


def _along(g: Writer, x: Value, index: Value, axis: int) -> Any:
    return from_the_start(g, index, g.size(x, axis))


def _gather(g: Writer, s: Any) -> Any:
    require(s.index.rank <= 2, "with an index of several axes")
    index = g.reshape(s.index, [0]) if s.index.rank == 2 else s.index
    if isinstance(s.axis, Value):
        return g.old("gather", s.x, index, axis=s.axis)
    return g.old("gather", s.x, _along(g, s.x, index, s.axis), axis=s.axis % s.x.rank)


def _by_points(g: Writer, s: Any) -> Any:
    index = s.index
    if index.shape[-1] and not _is_natural(g, index):
        count = g.size(index, -1)
        sizes = g.slice(g.shape(s.x), [0], [0], [count], [-1], []).astype(index.dtype)
        # With one more point, the list is never empty.
        points = g.reshape(g.concat([g.flatten(index, 0, -1), sizes], 0), [-1, count])
        points = g.slice(points + (points < 0).astype(index.dtype) * sizes, [0], [0], [-1], [1], [])
        index = points if index.rank == 2 else g.reshape(points, g.shape(index))
    return g.old(s.operator, s.x, index, vars(s).get("updates"))


def _put_along_axis(g: Writer, s: Any) -> Any:
    inputs = s.arr, _along(g, s.arr, s.indices, s.axis), g.expand(s.values, g.shape(s.indices))
    is_included = s.include_self or s.reduce == "assign"
    return g.old(
        "put_along_axis", *inputs, Axis=s.axis % s.arr.rank, Reduce=s.reduce, Include_self=is_included
    )


def _index_put(g: Writer, s: Any) -> Any:
    """In place and on a copy. Otherwise Paddle 2 would start each call from the result of the last."""
    result = g.old("index_put", copy := g.copy(s.x), s.indices, s.value, accumulate=s.accumulate)
    g.ops[-1].outputs["out"] = [copy]
    return g.copy(copy, result)


def _bounds(g: Writer, s: Any, x: Value, steps: Any, dropped: Sequence[int] = ()) -> list[list[Any]]:
    """The axes, starts, ends and steps of a slice, as far as Paddle 2 and 3 read them alike."""
    starts: list[Any]
    ends: list[Any]
    starts, ends, steps = (
        [n if isinstance(n, Value) else min(max(n, -_LAST), _LAST) for n in each]
        if isinstance(each, tuple)
        else g.items(each, len(s.axes))
        for each in (s.starts, s.ends, steps)
    )
    for at, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        if s.axes[at] in dropped and (start, end, step) == (-1, 0, 1):
            ends[at] = _LAST
        elif (
            Value not in map(type, (start, end, step))
            and (start < 0) == (end < 0)
            and (end - start) * step <= 0
        ):
            starts[at] = ends[at] = 0  # Paddle 2 refuses bounds that have crossed
    return [[axis % x.rank for axis in s.axes], starts, ends, steps]


def _slice(g: Writer, s: Any) -> Any:
    if (narrow := g.narrow(s.input)) is not s.input:
        return g.again(s, input=narrow).astype("int64")
    axes, starts, ends, _ = _bounds(g, s, s.input, (1,) * len(s.axes), s.decrease_axis)
    if s.input.dtype == "float32" and len(s.decrease_axis) == s.input.rank > 0:  # oneDNN would leave an axis
        return g.reshape(g.again(s, starts=starts, ends=ends, decrease_axis=s.decrease_axis[1:]), ())
    for at, (axis, start) in enumerate(zip(axes, starts, strict=True)):
        if s.input.dtype == "float32" and type(start) is int and -start > max(s.input.shape[axis], 1):
            # oneDNN fails on a start before the first item, such as that of x[-8:] with five items.
            starts[at] = g.maximum(g.size(s.input, axis) + start, g.constant(0, "int64"))
    # All or none, because for an axis that it drops, Paddle 2 may look at the flag of another.
    flags = [-1 if Value in map(type, starts + ends) else 1] * len(axes)
    settings = {"infer_flags": flags, "decrease_axis": [axis % s.input.rank for axis in s.decrease_axis]}
    return g.old("slice", s.input, axes=axes, starts=starts, ends=ends, **settings) if axes else s.input


def _strided_slice(g: Writer, s: Any) -> Any:
    """Paddle 2 reads the bounds of a negative step otherwise, so such an axis is gathered."""
    x, forward = s.x, []
    for axis, start, end, step in zip(*_bounds(g, s, x, s.strides), strict=True):
        if isinstance(step, int) and step > 0:
            if isinstance(start, Value) or start > 1:  # Paddle 2 reads on from a start beyond the end
                start = g.minimum(g.constant(start, "int64"), g.size(x, axis))
            forward.append((axis, start, end, step))
        else:
            x = g.gather(x, _places(g, g.size(x, axis), start, end, step), axis)
    if not forward:
        return x
    settings = dict(zip(("axes", "starts", "ends", "strides"), zip(*forward, strict=True), strict=True))
    return g.old("strided_slice", x, **settings, infer_flags=[1] * len(forward), decrease_axis=())


def _places(g: Writer, size: Value, *bounds: Any) -> Any:
    start, end, step = (g.reshape(g.constant(n, "int64"), ()) for n in bounds)
    least = (step < 0).astype("int64") * -1
    start, end = (g.minimum(g.maximum(pick(n < 0, n + size, n), least), size + least) for n in (start, end))
    return g.arange(start, pick((end - start) * step < 0, start, end), step, "int64")


def _set_value(g: Writer, s: Any) -> Any:
    values = s.values if isinstance(s.values, Value) else g.assign_value(s.shape, s.x.dtype, s.values)
    axes, starts, ends, steps = _bounds(g, s, s.x, s.steps, s.decrease_axes)
    for at, (end, step) in enumerate(zip(ends, steps, strict=True)):
        # With a negative step, Paddle 2 takes an end of -1 for none.
        if (isinstance(end, Value) or end == -1) and (isinstance(step, Value) or step < 0):
            end = g.constant(end, "int64")
            ends[at] = pick(g.equal(end, g.constant(-1, "int64")), end + g.size(s.x, axes[at]), end)
    settings = {"decrease_axes": s.decrease_axes, "none_axes": s.none_axes, "dtype": CODES[s.x.dtype]}
    bounds = {"axes": axes, "starts": starts, "ends": ends, "steps": steps}
    return g.old("set_value", s.x, values.astype(s.x.dtype), **bounds, **settings, shape=())


RULES: dict[str, Rule] = {
    **dict.fromkeys(("gather_nd", "scatter_nd_add"), _by_points),
    **dict.fromkeys(("set_value", "set_value_with_tensor"), _set_value),
    "gather": _gather,
    "index_add": lambda g, s: g.old(
        "index_add", s.x, _along(g, s.x, s.index, s.axis), s.add_value, axis=s.axis % s.x.rank
    ),
    "index_put": _index_put,
    "index_select": lambda g, s: g.old(
        "index_select", s.x, _along(g, s.x, s.index, s.axis), dim=s.axis % s.x.rank
    ),
    "put_along_axis": _put_along_axis,
    "scatter": lambda g, s: g.old(
        "scatter", s.x, _along(g, s.x, s.index, 0), s.updates, overwrite=s.overwrite
    ),
    "slice": _slice,
    "strided_slice": _strided_slice,
    "take_along_axis": lambda g, s: g.old(
        "take_along_axis", s.arr, _along(g, s.arr, s.indices, s.axis), Axis=s.axis % s.arr.rank
    ),
}
