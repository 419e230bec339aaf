"""Branches, loops and lists. In Paddle 2 a block hands on its results by writing to variables outside it."""

from __future__ import annotations

from typing import Any

from hubdesc.graph.building import Value
from hubdesc.graph.pdmodel.rules.indexing import from_the_start
from hubdesc.graph.pdmodel.writer import Op, Rule, Writer
from hubdesc.graph.program import Block, Type


def _branch(g: Writer, s: Any) -> Any:
    step, condition = g.current, s.cond.astype("bool")
    then = _conditional(g, condition, step.blocks[0])
    otherwise = _conditional(g, g.logical_not(condition), step.blocks[1])
    mask = condition.astype("int32")
    return tuple(_selected(g, mask, pair) for pair in zip(otherwise, then, strict=True))


def _conditional(g: Writer, condition: Value, block: Block) -> list[Any]:
    with g.inner_ops() as ops:
        outputs = g.block(block)
        if not ops:
            return outputs
        results = [value if g.is_unset(value) else g.copy(value) for value in outputs]
    written = [value for value in results if not g.is_unset(value)]
    slots = {"Cond": [condition], "Input": []}
    g.ops.append(Op("conditional_block", slots, {"Out": written}, {"is_scalar_condition": True}, ops))
    return results


def _selected(g: Writer, mask: Value, options: Any) -> Any:
    """Nothing may read a variable that is not set, so any other will do for it."""
    given = [value for value in options if not g.is_unset(value)] or options
    if len(given) == 1 or g.is_unset(given[0]):
        return given[0]
    result = g.old("select_input", mask, [given[0] if g.is_unset(value) else value for value in options])
    g.arrays.update([result.slot] if any(value.slot in g.arrays for value in given) else [])
    return result


def _loop(g: Writer, s: Any) -> Any:
    step, (body,) = g.current, g.current.blocks
    for slot, result in zip(body.inputs, step.results, strict=True):
        if slot not in g.reads:  # it may start as a stand-in of another type
            g.types[slot] = g.types.get(result, Type())
    condition = g.copy(s.cond.astype("bool"))
    carried = [
        g.copy(g.without_lod(first), Value(g, slot))
        for first, slot in zip(s.carried, body.inputs, strict=True)
    ]
    variables, slots = [condition, *carried], set(body.inputs)
    with g.inner_ops() as ops:
        later = g.block(body)
        # One that takes another's value must read it before that is overwritten.
        pairs = [(new, old) for new, old in zip(later, variables, strict=True) if new.slot != old.slot]
        for new, old in [(g.copy(new) if new.slot in slots else new, old) for new, old in pairs]:
            g.copy(new.astype("bool") if old is condition else new, old)
    started = [value for value, first in zip(carried, s.carried, strict=True) if not g.is_unset(first)]
    g.ops.append(
        Op("while", {"Condition": [condition], "X": started}, {"Out": variables}, {"is_test": True}, ops)
    )
    return tuple(carried)


def _unset(g: Writer, s: Any) -> Any:
    value = g.value(Type())
    g.unset.add(value.slot)
    return value


def _create_array(g: Writer, s: Any) -> Any:
    array = g.value(Type())
    g.arrays.add(array.slot)
    g.ops.append(Op("", {}, {"Out": [array]}, {}))
    return array


def _as_array(g: Writer, items: Any) -> Any:
    if isinstance(items, Value):
        return items
    array = g.create_array()
    for at, item in enumerate(items):
        g.ops.append(
            Op("write_to_array", {"X": [item], "I": [g.full([1], at, "int64")]}, {"Out": [array]}, {})
        )
    return array


def _array_write(g: Writer, s: Any) -> Any:
    """In place where it can be, so that a loop does not copy its list at each turn."""
    array = _as_array(g, s.array)
    array = array if g.may_overwrite else g.copy(array)
    g.ops.append(Op("write_to_array", {"X": [s.x], "I": [s.i.astype("int64")]}, {"Out": [array]}, {}))
    return array


def _item(g: Writer, items: Any, at: Any) -> Any:
    (at,) = at if isinstance(at, tuple) else g.numbers_in(at) or [at]
    if isinstance(items, tuple) and not isinstance(at, Value):
        return items[int(at)]
    array = _as_array(g, items)
    index = from_the_start(g, g.constant(at, "int64"), g.array_length(array))
    return g.old("read_from_array", array, index)


def _slice_array(g: Writer, s: Any) -> Any:
    bounds = {"axes": [0], "starts": s.starts, "ends": s.ends, "infer_flags": [1], "decrease_axis": ()}
    part = g.old("slice", _as_array(g, s.input), **bounds)
    g.arrays.add(part.slot)
    return part


def _joined(g: Writer, s: Any) -> Any:
    both = g.old("tensor_array_to_tensor", _as_array(g, s.x), axis=s.axis, use_stack=s.use_stack)
    return both[s.operator == "array_sizes"]


def _unpack(g: Writer, s: Any) -> Any:
    return (
        s.x if isinstance(s.x, tuple) else tuple(_item(g, s.x, (at,)) for at in range(len(g.current.results)))
    )


RULES: dict[str, Rule] = {
    **dict.fromkeys(("alias", "assign", "detach"), lambda g, s: list(s.x) if isinstance(s.x, tuple) else s.x),
    **dict.fromkeys(("array_sizes", "array_to_tensor"), _joined),
    "array_length": lambda g, s: g.old("lod_array_length", _as_array(g, s.x)),
    "array_read": lambda g, s: _item(g, s.array, s.i),
    "array_write": _array_write,
    "assign_array": lambda g, s: list(s.x) if isinstance(s.x, tuple) else g.copy(s.x),
    "create_array": _create_array,
    "if": _branch,
    "select_input": lambda g, s: _selected(g, s.cond.astype("int32"), s.x),
    "slice_array": _slice_array,
    "slice_array_dense": lambda g, s: _item(g, s.input, s.starts),
    "unpack": _unpack,
    "unset": _unset,
    "while": _loop,
}
