"""What a stored graph says beside its steps: cut points, structures and names. Unknown notes are skipped."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from hubdesc.programs.pir.fields import argument_field, exact_fields, malformed, read_argument, typed
from hubdesc.programs.pir.operators import DTYPES
from hubdesc.programs.pir.program import Graph, Point, Program, Structure, leaves
from hubdesc.values.object_spec import is_text

MAX_STRUCTURE_DEPTH = 32


def graph_notes(graph: Graph, of_programs: list[dict[str, Any]]) -> dict[str, Any]:
    notes = {
        "programs": of_programs if any(of_programs) else None,
        "internal_names": dict(graph.internal_names),
        "is_export": graph.is_export,
    }
    return {name: note for name, note in notes.items() if note}


def read_graph_notes(value: object, count: int) -> tuple[Graph, list[Any]]:
    """A graph without programs, and the notes for each of `count` programs."""
    notes = typed(value, dict, "the notes")
    names = typed(notes.get("internal_names", {}), dict, "internal_names")
    if not all(map(is_text, names.values())):
        raise malformed("internal_names", "must hold text")
    of_programs = typed(notes.get("programs", [{}] * count), list, "the notes")
    if len(of_programs) != count:
        raise malformed("the notes", f"are for {len(of_programs)} programs, not {count}")
    return Graph({}, names, typed(notes.get("is_export", False), bool, "is_export")), of_programs


def program_notes(program: Program) -> dict[str, Any]:
    notes: dict[str, Any] = {}
    if program.points:
        notes["points"] = {name: point._asdict() for name, point in program.points.items()}
    if program.takes is not None:
        notes["takes"] = {name: _structure_field(item) for name, item in program.takes.items()}
    if program.returns is not None:
        notes["returns"] = _structure_field(program.returns)
    if program.refusal:
        notes["refusal"] = program.refusal
    return notes


def with_notes(program: Program, value: object) -> Program:
    notes, body = typed(value, dict, "a program's notes"), program.body
    slots = {*program.tensors.values(), *body.inputs, *(slot for s in body.steps for slot in s.results)}
    listed = typed(notes.get("points", {}), dict, "points")
    points = {name: _point(name, item, slots) for name, item in listed.items()}
    takes = None
    if "takes" in notes:
        takes = {name: _structure(x, "takes") for name, x in typed(notes["takes"], dict, "takes").items()}
        if sorted(leaves(list(takes.values()))) != list(range(len(body.inputs))):
            raise malformed("takes", "must hold each input once")
    returns = _structure(notes.get("returns"), "returns")
    if not all(0 <= index < len(body.outputs) for index in leaves(returns)):
        raise malformed("returns", "refers to an output that does not exist")
    refusal = typed(notes.get("refusal", ""), str, "refusal")
    return replace(program, points=points, takes=takes, returns=returns, refusal=refusal)


def _point(name: str, value: object, slots: set[int]) -> Point:
    where = f"points[{name!r}]"
    slot, shape, dtype = exact_fields(value, Point._fields, where)
    if typed(slot, int, where) not in slots:
        raise malformed(where, f"is slot {slot}, which the outermost block does not fill")
    is_shape = all(-1 <= typed(size, int, where) < 2**63 for size in typed(shape, list, where))
    if not is_shape or typed(dtype, str, where) not in DTYPES or not is_text(name):
        raise malformed(where, "has a wrong name, shape or dtype")
    return Point(slot, tuple(shape), dtype)


def _structure_field(structure: Structure) -> Any:
    if isinstance(structure, dict):
        return {"dict": [[key, _structure_field(item)] for key, item in structure.items()]}
    if isinstance(structure, list | tuple):
        return {"list" if isinstance(structure, list) else "tuple": list(map(_structure_field, structure))}
    return {"unread": []} if structure is ... else argument_field(structure)


def _structure(value: Any, where: str, depth: int = 0) -> Structure:
    if depth > MAX_STRUCTURE_DEPTH:
        raise malformed(where, f"is nested more than {MAX_STRUCTURE_DEPTH} deep")
    match value:
        case {"list": list(items)}:
            return [_structure(item, where, depth + 1) for item in items]
        case {"tuple": list(items)}:
            return tuple(_structure(item, where, depth + 1) for item in items)
        case {"dict": list(pairs)}:
            if not all(type(p) is list and len(p) == 2 and isinstance(p[0], str | int) for p in pairs):
                raise malformed(where, "has a dict that is not pairs of a key and a value")
            return {key: _structure(item, where, depth + 1) for key, item in pairs}
        case {"unread": []}:
            return ...
    return read_argument(value, where, in_list=True)
