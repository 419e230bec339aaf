"""A program without the steps and tensors that its results do not need."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

from hubdesc.graph.operators import WITH_EFFECTS, WITHOUT_GRADIENT
from hubdesc.graph.program import Block, Program, Step, slots_in, slots_read


def without_dead_steps(program: Program, effects: Collection[str] = WITH_EFFECTS) -> Program:
    """Keeps what the outputs, the updates and the cut points need, and each step with one of the effects."""
    needed = {*program.updates.values(), *(point.slot for point in program.points.values())}
    body = _live_steps(program.body, needed, {*effects, "unsupported"})
    tensors = {n: slot for n, slot in program.tensors.items() if slot in needed or n in program.updates}
    return replace(program, body=body, tensors=tensors)


def _live_steps(block: Block, needed: set[int], effects: set[str]) -> Block:
    """Adds the slots that the remaining steps read to `needed`."""
    needed.update(block.outputs)
    kept = []
    for step in reversed(block.steps):
        if not needed.isdisjoint(step.results) or _has_effect(step, effects):
            if step.blocks:
                step = _without_dead_results(step, needed)
                step = replace(step, blocks=tuple(_live_steps(each, needed, effects) for each in step.blocks))
            kept.append(step)
            needed.update(slots_in(step.arguments.values()))
    return replace(block, steps=tuple(reversed(kept)))


def _without_dead_results(step: Step, needed: set[int]) -> Step:
    """Of a branch or a loop. A loop also carries on what its next turn reads."""
    is_kept = [slot in needed for slot in step.results]
    if step.operator == "while":
        read = set(slots_read(step))
        is_kept = [
            is_needed or slot in read for is_needed, slot in zip(is_kept, step.blocks[0].inputs, strict=True)
        ]

    def kept(items: Any) -> tuple[Any, ...]:
        conditions = max(len(items) - len(is_kept), 0)
        return (*items[:conditions], *compress(items[conditions:], is_kept))

    carried = {"carried": kept(step.arguments["carried"])} if step.operator == "while" else {}
    blocks = tuple(Block(kept(block.inputs), block.steps, kept(block.outputs)) for block in step.blocks)
    return replace(step, arguments={**step.arguments, **carried}, results=kept(step.results), blocks=blocks)


def _has_effect(step: Step, effects: set[str]) -> bool:
    inner = (each for block in step.blocks for each in block.steps)
    return step.operator in effects or any(_has_effect(each, effects) for each in inner)


def ending_at(program: Program, outputs: Iterable[int]) -> tuple[Program, set[int]]:
    """Only what these slots are computed from, with the updates of the tensors read; and the slots used."""
    body, outputs = program.body, tuple(outputs)
    sources: dict[int, Iterable[int]] = {}
    for step in body.steps:  # the results of a step share one iterator, so that it is followed once
        sources |= dict.fromkeys(step.results, slots_read(step))
    sources |= {program.tensors[name]: [slot] for name, slot in program.updates.items()}
    used = reached(outputs, sources)
    tensors = {name: slot for name, slot in program.tensors.items() if slot in used}
    cut = replace(
        program,
        body=Block(body.inputs, tuple(s for s in body.steps if not used.isdisjoint(s.results)), outputs),
        tensors=tensors,
        updates={name: slot for name, slot in program.updates.items() if name in tensors},
        points={name: point for name, point in program.points.items() if point.slot in used},
        takes=None,
        returns=None,
        refusal="",
    )
    return cut, used


def reached(
    start: Iterable[int], neighbours: Mapping[int, Iterable[int]], known: set[int] | None = None
) -> set[int]:
    """The slots that these lead to. Adds to `known`, if that is given."""
    found, pending = set() if known is None else known, list(start)
    while pending:
        if (slot := pending.pop()) not in found:
            found.add(slot)
            pending += neighbours.get(slot, ())
    return found


def has_gradient(program: Program) -> bool:
    """Whether a path without a discrete choice, such as a decoding, leads to an input or a weight."""
    learning = set(program.body.outputs)
    for step in reversed(program.body.steps):
        if not learning.isdisjoint(step.results):
            if step.blocks:
                return True
            learning.difference_update(step.results)
            if step.operator not in WITHOUT_GRADIENT:
                learning.update(slots_in(item for name, item in step.arguments.items() if name != "like"))
    return bool(learning)
