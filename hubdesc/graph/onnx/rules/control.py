"""Branches, loops and lists of tensors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from hubdesc.graph.building import require
from hubdesc.graph.onnx.rules.common import Rule
from hubdesc.graph.onnx.writer import Wire, Writer, onnx_dtype
from hubdesc.graph.program import Type, slots_read


def _listed(wire: Wire) -> Wire:
    return replace(wire, is_list=True)


def _stand_in(w: Writer, of: Type) -> Wire:
    """For a variable that nothing reads before it is set."""
    return w.constant(np.zeros([1] * len(of.shape or ())), of.dtype or "float32")


def _loop(w: Writer, s: Any) -> Any:
    body, types, write = s.blocks[0]
    read = {*body.outputs, *(slot for step in body.steps for slot in slots_read(step))}
    carried = list(map(w.crossing, s.carried))
    for at, slot in enumerate(body.inputs):
        later = types.get(body.outputs[1 + at], Type())
        if slot not in read and later.dtype not in (None, carried[at].dtype):
            carried[at] = _stand_in(w, later)
    return tuple(w.loop(None, s.cond, carried, lambda _, *now: write(*now)))


def _select(w: Writer, index: Wire, options: list[Wire]) -> Wire:
    first, *others = options
    if not others:
        return first
    return w.branch(w.Equal(index, 0), lambda: [first], lambda: [_select(w, index - 1, others)])[0]


def _create(w: Writer, s: Any) -> Any:
    dtype = s.out.dtype or "float32"
    return Wire(w, w.SequenceEmpty(dtype=int(onnx_dtype(dtype))).value, dtype, is_list=True)


def _length(w: Writer, s: Any) -> Any:
    items = w.crossing(s.x)
    return replace(w.vector(w.SequenceLength(items)), origin={"length_of": items.value})


def _write(w: Writer, s: Any) -> Any:
    """A sequence has no gaps, so the engine fails on a place beyond the next."""
    items, at = w.crossing(s.array), w.scalar(s.i, "int64")
    require(items.dtype == s.x.dtype, "a list holds two dtypes")
    if s.i.origin.get("length_of") is items.value:
        return _listed(w.SequenceInsert(items, s.x))
    (rest,) = w.branch(
        at < w.SequenceLength(items), lambda: [_listed(w.SequenceErase(items, at))], lambda: [items]
    )
    return _listed(w.SequenceInsert(rest, s.x, at))


def _item(w: Writer, items: Any, index: Any) -> Any:
    (at,) = index if isinstance(index, list) else [index]
    if isinstance(items, list) and isinstance(at, int):
        return items[at]
    return w.SequenceAt(w.crossing(items), w.scalar(at, "int64"))


def _pop(w: Writer, s: Any) -> Any:
    return _listed(w.SequenceErase(w.crossing(s.input), np.int64(s.index))), _item(w, s.input, s.index)


def _rebuilt(w: Writer, s: Any) -> Any:
    items = w.crossing(s.input)
    places = w.Slice(w.count_to(w.SequenceLength(items)), w.vector(s.starts), w.vector(s.ends))

    def turn(at: Wire, taken: Wire) -> list[Any]:
        return [True, _listed(w.SequenceInsert(taken, w.SequenceAt(items, w.pick(places, at))))]

    return w.loop(w.Size(places), True, [_create(w, s)], turn)[0]


RULES: dict[str, Rule] = {
    "alias assign_array": lambda w, s: s.x,
    "array_length": _length,
    "array_pop": _pop,
    "array_read": lambda w, s: _item(w, s.array, s.i),
    "array_write": _write,
    "create_array": _create,
    "if": lambda w, s: tuple(w.branch(s.cond, *(body.write for body in s.blocks))),
    "rnn_scratch unset": lambda w, s: _stand_in(w, s.out),
    "select_input": lambda w, s: _select(w, s.cond.astype("int64"), s.x),
    "slice_array": _rebuilt,
    "slice_array_dense": lambda w, s: _item(w, s.input, s.starts),
    "unpack": lambda w, s: tuple(_item(w, s.x, at) for at in range(len(s.types))),
    "while": _loop,
}
