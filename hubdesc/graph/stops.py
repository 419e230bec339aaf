"""Where an export stops gradients, and which of its tensors lie behind those places.

A `detach` is a stop whoever wrote it: the author, or the rule of an operator without some operand's gradient.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from hubdesc.graph.operators import WITHOUT_GRADIENT
from hubdesc.graph.program import Program, Step, all_steps, rewritten, slots_in
from hubdesc.graph.pruning import reached

_SEE_ONLY_SIZES = frozenset({"empty_like", "full_batch_size_like", "full_like", "numel", "shape", "shape64"})
# A model that was calibrated computes with integer codes, through which nothing can learn.
CALIBRATING = frozenset(
    {"fake_channel_wise_dequantize_max_abs", "fake_dequantize_max_abs", "fake_quantize_abs_max"}
    | {"fake_quantize_moving_average_abs_max"}
)


def stopped_tensors(program: Program) -> set[str]:
    """The stored tensors that an output depends on, but only through a stop."""
    steps = list(all_steps(program.body))
    if not (stops := _stops(steps)):
        return set()
    sources = _sources(steps)
    unstopped = {slot: each for slot, each in sources.items() if slot not in stops}
    behind = reached(program.body.outputs, sources) - reached(program.body.outputs, unstopped)
    return {name for name, slot in program.tensors.items() if slot in behind}


def with_gradients_let_through(program: Program, tensors: Collection[str]) -> Program:
    """Without the stops that cut these stored tensors off. One with a way around it stays: x * x.detach()."""
    if not tensors:
        return program
    steps, readers, opened = list(all_steps(program.body)), dict[int, list[int]](), set[int]()
    sources, stops = _sources(steps), _stops(steps)
    for result, each in sources.items():
        for source in each:
            readers.setdefault(source, []).append(result)
    after = reached((slot for name, slot in program.tensors.items() if name in tensors), readers)
    unstopped = {slot: each for slot, each in sources.items() if slot not in stops}
    learning = reached(program.body.outputs, unstopped)
    for stop in reversed(stops):
        if stop in after and stop in learning and learning.isdisjoint(sources[stop][:1]):
            opened.add(stop)
            reached(sources[stop], unstopped, learning)

    def open_(step: Step) -> list[Step]:
        is_opened = step.operator == "detach" and step.results[0] in opened
        return [replace(step, operator="alias") if is_opened else step]

    return replace(program, body=rewritten(program.body, open_))


def _stops(steps: Sequence[Step]) -> dict[int, None]:
    """Their results, in running order. What follows a discrete choice had no gradient to stop."""
    chosen = {slot for step in steps if step.operator in WITHOUT_GRADIENT for slot in step.results}
    return dict.fromkeys(
        step.results[0]
        for step in steps
        if step.operator in CALIBRATING
        or (step.operator == "detach" and chosen.isdisjoint(slots_in(step.arguments.values())))
    )


def _sources(steps: Iterable[Step]) -> dict[int, list[int]]:
    """The slots whose values each slot is computed from."""
    sources: dict[int, list[int]] = {}
    for step in steps:
        if step.operator not in _SEE_ONLY_SIZES:
            inner = [slot for block in step.blocks for slot in block.outputs]
            filled = [*step.results, *(slot for block in step.blocks for slot in block.inputs)]
            read = [*slots_in(step.arguments.values()), *inner]
            sources |= dict.fromkeys(filled, read)
    return sources
