"""Programs to and from the JSON of a stored graph. Reading checks everything that needs no Paddle."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.errors import VersionError
from hubdesc.programs.internal_names import renumbered
from hubdesc.programs.pir.fields import PART as PART
from hubdesc.programs.pir.fields import (
    argument_field,
    compact,
    exact_fields,
    malformed,
    parsed,
    read_argument,
    typed,
)
from hubdesc.programs.pir.notes import graph_notes, program_notes, read_graph_notes, with_notes
from hubdesc.programs.pir.operators import DTYPES as DTYPES
from hubdesc.programs.pir.operators import OPERATORS, is_in_set_1
from hubdesc.programs.pir.program import MODES, Block, Graph, Program, Programs, Step, all_steps, slots_in

FORMAT = "pir"
MAX_BLOCK_DEPTH = 32

_VERSION = 2
# Version 1 has no field for notes, and its first reader refuses unknown ones. It does skip a program
# that no signature names, so the notes are the one step of such a program, the last.
_NOTES = "notes"


def write_programs(programs: Programs, internal_names: Mapping[str, str] | None = None) -> StoredGraph:
    """`internal_names` has Paddle's name for each parameter. The numbers in them are not stored."""
    return write_graph(Graph(programs, renumbered(internal_names or {})))


def write_graph(graph: Graph) -> StoredGraph:
    distinct: dict[tuple[str, str], int] = {}  # most models have the same program in both modes
    signatures: dict[str, dict[str, int]] = {}
    for signature, modes in graph.programs.items():
        for mode in MODES:
            texts = compact(_program_fields(modes[mode])), compact(program_notes(modes[mode]))
            signatures.setdefault(signature, {})[mode] = distinct.setdefault(texts, len(distinct))
    listed = [json.loads(text) for text, _ in distinct]
    if notes := graph_notes(graph, [json.loads(text) for _, text in distinct]):
        step = Step(_NOTES, {"json": compact(notes)}, ())
        listed.append(_program_fields(Program(Block((), (step,), ()), {}, {})))
    version = max((_version(p) for modes in graph.programs.values() for p in modes.values()), default=1)
    document = {"version": version, "signatures": signatures, "programs": listed}
    return StoredGraph(FORMAT, {PART: compact(document).encode()}, version)


def _version(program: Program) -> int:
    is_plain = program.takes is None and not program.refusal
    return 1 if is_plain and all(map(is_in_set_1, all_steps(program.body))) else 2


def _program_fields(program: Program) -> dict[str, Any]:
    body = _block_fields(program.body)
    return {"tensors": dict(program.tensors), "updates": dict(program.updates), "body": body}


def _block_fields(block: Block) -> dict[str, Any]:
    return {"in": block.inputs, "steps": list(map(_step_fields, block.steps)), "out": block.outputs}


def _step_fields(step: Step) -> dict[str, Any]:
    arguments = {name: argument_field(argument) for name, argument in step.arguments.items()}
    fields = {"op": step.operator, "args": arguments, "out": step.results}
    return {**fields, "blocks": list(map(_block_fields, step.blocks))} if step.blocks else fields


def read_programs(graph: StoredGraph) -> Programs:
    return read_graph(graph).programs


def read_graph(graph: StoredGraph) -> Graph:
    """Operators outside the sets are kept, so that all of them can be reported together."""
    if set(graph.parts) != {PART}:
        raise malformed("the graph", f"has the files {sorted(graph.parts)}, not just {PART}")
    document = parsed(graph.parts[PART], "the graph")
    version = typed(typed(document, dict, "the graph").get("version"), int, "version")
    if version > _VERSION:
        raise VersionError(
            f"the graph has version {version}, and this hubdesc reads up to version {_VERSION}",
            file=PART,
            hint="Upgrade hubdesc.",
        )
    if version < 1:
        raise malformed("version", f"is {version}")
    _, signatures, listed = exact_fields(document, ("version", "signatures", "programs"), "the graph")
    distinct = [_program(item, f"programs[{i}]") for i, item in enumerate(typed(listed, list, "programs"))]
    notes, of_programs = read_graph_notes(_take_notes(distinct), len(distinct))
    distinct = list(map(with_notes, distinct, of_programs))
    programs: dict[str, dict[str, Program]] = {}
    for signature, modes in typed(signatures, dict, "signatures").items():
        where = f"signatures[{signature!r}]"
        for mode, index in zip(MODES, exact_fields(modes, MODES, where), strict=True):
            if not 0 <= typed(index, int, where) < len(distinct):
                raise malformed(where, f"refers to program {index}, which does not exist")
            programs.setdefault(signature, {})[mode] = distinct[index]
    return replace(notes, programs=programs)


def _take_notes(programs: list[Program]) -> object:
    if not programs or [step.operator for step in programs[-1].body.steps] != [_NOTES]:
        return {}
    text = typed(programs.pop().body.steps[0].arguments.get("json"), str, "the notes")
    return parsed(text.encode(errors="replace"), "the notes")


class _Scope:
    """The slots that a step may read, and all that the program has filled so far."""

    def __init__(self) -> None:
        self.readable: set[int] = set()
        self.filled: set[int] = set()

    def fill(self, slots: object, where: str) -> tuple[int, ...]:
        for slot in (listed := typed(slots, list, where)):
            if typed(slot, int, where) < 0 or slot in self.filled:
                raise malformed(where, f"fills slot {slot}, which is negative or already filled")
            self.filled.add(slot)
            self.readable.add(slot)
        return tuple(listed)

    def read(self, slots: object, where: str) -> tuple[int, ...]:
        for slot in (listed := typed(slots, list, where)):
            if typed(slot, int, where) not in self.readable:
                raise malformed(where, f"reads slot {slot}, which is not filled at that point")
        return tuple(listed)


def _program(value: object, where: str) -> Program:
    tensors, updates, body = exact_fields(value, ("tensors", "updates", "body"), where)
    scope = _Scope()
    scope.fill(list(typed(tensors, dict, f"{where}.tensors").values()), f"{where}.tensors")
    block = _block(body, scope, f"{where}.body", depth=0)
    scope.read(list(typed(updates, dict, f"{where}.updates").values()), f"{where}.updates")
    if unread := sorted(set(updates) - set(tensors)):
        raise malformed(f"{where}.updates", f"writes {unread}, which are not among its tensors")
    return Program(block, tensors, updates)


def _block(value: object, scope: _Scope, where: str, depth: int) -> Block:
    if depth > MAX_BLOCK_DEPTH:
        raise malformed(where, f"is nested more than {MAX_BLOCK_DEPTH} deep")
    inputs, steps, outputs = exact_fields(value, ("in", "steps", "out"), where)
    block = Block(
        scope.fill(inputs, f"{where}.in"),
        tuple(
            _step(step, scope, f"{where}.steps[{i}]", depth)
            for i, step in enumerate(typed(steps, list, f"{where}.steps"))
        ),
        scope.read(outputs, f"{where}.out"),
    )
    if depth:
        scope.readable.difference_update(block.inputs, *(step.results for step in block.steps))
    return block


def _step(value: object, scope: _Scope, where: str, depth: int) -> Step:
    operator, named, results, inner = exact_fields(
        {"blocks": [], **typed(value, dict, where)}, ("op", "args", "out", "blocks"), where
    )
    typed(operator, str, f"{where}.op")
    arguments = {
        name: read_argument(item, f"{where}.args[{name!r}]")
        for name, item in typed(named, dict, where).items()
    }
    scope.read(list(slots_in(arguments.values())), where)
    blocks = tuple(
        _block(block, scope, f"{where}.blocks[{i}]", depth + 1)
        for i, block in enumerate(typed(inner, list, f"{where}.blocks"))
    )
    step = Step(operator, arguments, scope.fill(results, f"{where}.out"), blocks)
    if operator in OPERATORS:
        if misfit := OPERATORS[operator].misfit(arguments):
            raise malformed(f"{where} ({operator})", misfit)
        if isinstance(count := arguments.get("num"), int) and count < 0:  # aborts Paddle
            raise malformed(f"{where} ({operator})", f"cannot have {count} results")
        if [(len(block.inputs), len(block.outputs)) for block in blocks] != _block_sizes(step):
            raise malformed(f"{where} ({operator})", "has blocks that do not fit its arguments and results")
    return step


def _block_sizes(step: Step) -> list[tuple[int, int]] | None:
    """How many inputs and outputs each block of a step must have."""
    count = len(step.results)
    if step.operator == "while":
        carried = step.arguments["carried"]
        return [(count, count + 1)] if isinstance(carried, tuple) and len(carried) == count else None
    return [(0, count)] * 2 if step.operator == "if" else []
