"""Where an export stops gradients, and which of its tensors lie behind those places.

A `detach` is a stop whoever wrote it, the author or a rule. So is an operand without a gradient.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import replace

from hubdesc.graph.building import MALFORMED, Builder
from hubdesc.graph.derivatives import LACKS, WITHOUT_FORMULA, with_gradient
from hubdesc.graph.modes import fresh_slots
from hubdesc.graph.operators import WITHOUT_GRADIENT
from hubdesc.graph.program import Program, Slot, Step, all_steps, rewritten, slots_in
from hubdesc.graph.pruning import reached

_SEE_ONLY_SIZES = frozenset({"empty_like", "full_batch_size_like", "numel", "shape", "shape64"})
# A model that was calibrated computes with integer codes, through which nothing can learn.
CALIBRATING = frozenset(
    {"fake_channel_wise_dequantize_max_abs", "fake_dequantize_max_abs", "fake_quantize_abs_max"}
    | {"fake_quantize_moving_average_abs_max"}
)
STOPPING = CALIBRATING | WITHOUT_FORMULA  # nothing lets a gradient through these


class _Flow:
    """Where gradients go. `lacking` are the operators whose operands without a gradient count as stops."""

    def __init__(self, program: Program, lacking: Collection[str]) -> None:
        self.program = program
        self.sources: dict[int, list[int]] = {}  # the slots whose values each slot is computed from
        self.passing: dict[int, list[int]] = {}  # the same, less those behind a stop
        self.stops: dict[int, list[int]] = {}  # in running order, with what each cuts off
        self._chosen: set[int] = set()
        for step in all_steps(program.body):
            if step.operator not in _SEE_ONLY_SIZES:
                self._add(step, self._cut_by(step, lacking))

    def _cut_by(self, step: Step, lacking: Collection[str]) -> Collection[str]:
        """What follows a discrete choice had no gradient to stop."""
        if step.operator == "detach":
            return step.arguments if self._chosen.isdisjoint(slots_in(step.arguments.values())) else ()
        if step.operator in CALIBRATING:
            return step.arguments
        return LACKS[step.operator].operands if step.operator in lacking else ()

    def _add(self, step: Step, cut: Collection[str]) -> None:
        unread = ("x",) if step.operator == "full_like" else ()
        passing = [*slots_in(each for n, each in step.arguments.items() if n not in cut and n not in unread)]
        passing += (slot for block in step.blocks for slot in block.outputs)
        stopped = [*slots_in(step.arguments[name] for name in cut)]
        for slot in (*step.results, *(slot for block in step.blocks for slot in block.inputs)):
            self.sources[slot], self.passing[slot] = passing + stopped, passing
            if stopped:
                self.stops[slot] = stopped
        if step.operator in WITHOUT_GRADIENT:
            self._chosen.update(step.results)

    def smooth(self, sources: Mapping[int, list[int]]) -> dict[int, list[int]]:
        """Without the discrete choices, among which are all integers and truth values."""
        types = self.program.types.items()
        whole = {slot for slot, each in types if (each.dtype or "").startswith(("bool", "int", "uint"))}
        return {
            slot: each for slot, each in sources.items() if slot not in self._chosen and slot not in whole
        }

    def tensors_behind_stops(self, *, past_choices: bool) -> set[str]:
        outputs, ways = self.program.body.outputs, [self.sources, self.passing]
        if not self.stops:
            return set()
        every, passing = ways if past_choices else map(self.smooth, ways)
        behind = reached(outputs, every) - reached(outputs, passing)
        return {name for name, slot in self.program.tensors.items() if slot in behind}


def frozen_tensors(program: Program) -> set[str]:
    """The stored tensors that an output depends on, but only through a stop that no formula gets around."""
    flow = _Flow(program, WITHOUT_FORMULA)
    return flow.tensors_behind_stops(past_choices=True) | flow.tensors_behind_stops(past_choices=False)


def stopped_tensors(program: Program) -> set[str]:
    """Those that get a gradient only if it is let through."""
    return _Flow(program, LACKS).tensors_behind_stops(past_choices=False)


def with_gradients_let_through(program: Program, tensors: Collection[str]) -> Program:
    """Without the stops that cut these stored tensors off. One with a way around it stays: x * x.detach()."""
    if not tensors:
        return program
    flow, readers, opened = _Flow(program, LACKS), dict[int, list[int]](), set[int]()
    for result, each in flow.smooth(flow.sources).items():
        for source in each:
            readers.setdefault(source, []).append(result)
    after = reached((slot for name, slot in program.tensors.items() if name in tensors), readers)
    passing = flow.smooth(flow.passing)
    learning = reached(program.body.outputs, passing)
    for stop, cut in reversed(flow.stops.items()):
        if stop in learning and any(slot in after and slot not in learning for slot in cut):
            opened.add(stop)
            reached(cut, passing, learning)
    g = Builder(program.types, fresh_slots(program))

    def open_(step: Step) -> list[Step]:
        if opened.isdisjoint(step.results) or step.operator in STOPPING:
            return [step]
        if step.operator == "detach":
            return [replace(step, operator="alias")]
        g.source = step.source
        with g.inner_steps() as steps, contextlib.suppress(*MALFORMED):  # such as with an unknown rank
            pairs = zip(with_gradient(g, g.arguments_of(step)), step.results, strict=True)
            return [*steps, *(Step("alias", {"x": Slot(value.slot)}, (slot,)) for value, slot in pairs)]
        return [step]

    return replace(program, body=rewritten(program.body, open_), types=g.types)
