"""A program without the steps and tensors that its results do not need."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from hubdesc.programs.pir.operators import OPERATORS, WITH_EFFECTS
from hubdesc.programs.pir.program import Block, Program, Step, slots_in, slots_read


def without_dead_steps(program: Program) -> Program:
    """Keeps what the outputs, the updates and the cut points need, and each step with an effect."""
    needed = {*program.updates.values(), *(point.slot for point in program.points.values())}
    body = _live_steps(program.body, needed)
    tensors = {n: slot for n, slot in program.tensors.items() if slot in needed or n in program.updates}
    return replace(program, body=body, tensors=tensors)


def _live_steps(block: Block, needed: set[int]) -> Block:
    """Adds the slots that the remaining steps read to `needed`."""
    needed.update(block.outputs)
    kept = []
    for step in reversed(block.steps):
        if not needed.isdisjoint(step.results) or _has_effect(step):
            if step.blocks:
                step = replace(step, blocks=tuple(_live_steps(inner, needed) for inner in step.blocks))
            kept.append(step)
            needed.update(slots_in(step.arguments.values()))
    return replace(block, steps=tuple(reversed(kept)))


def _has_effect(step: Step) -> bool:
    inner = (each for block in step.blocks for each in block.steps)
    return step.operator in WITH_EFFECTS or step.operator not in OPERATORS or any(map(_has_effect, inner))


def ending_at(program: Program, outputs: Iterable[int]) -> tuple[Program, set[int]]:
    """Only what these slots are computed from, with the updates of the tensors read; and the slots used."""
    body, outputs = program.body, tuple(outputs)
    sources: dict[int, Iterable[int]] = {}
    for step in body.steps:  # the results of a step share one iterator, so that it is followed once
        sources |= dict.fromkeys(step.results, slots_read(step))
    sources |= {program.tensors[name]: [slot] for name, slot in program.updates.items()}
    used, pending = set(), list(outputs)
    while pending:
        used.add(slot := pending.pop())
        pending += sources.pop(slot, ())
    tensors = {name: slot for name, slot in program.tensors.items() if slot in used}
    cut = Program(
        Block(body.inputs, tuple(s for s in body.steps if not used.isdisjoint(s.results)), outputs),
        tensors,
        {name: slot for name, slot in program.updates.items() if name in tensors},
        {name: point for name, point in program.points.items() if point.slot in used},
    )
    return cut, used
