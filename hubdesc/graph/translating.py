"""What the back ends share: each step is written by the format's rule, or else by its spelling."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from hubdesc.errors import UnsupportedError, bullets
from hubdesc.graph.building import MALFORMED, Builder, Value, require
from hubdesc.graph.modes import fresh_slots
from hubdesc.graph.operators import OPERATORS, Kind
from hubdesc.graph.program import Block, Program, Step, Type, all_steps, slots_in, slots_read
from hubdesc.graph.spellings import SPELLINGS
from hubdesc.graph.spellings.common import Spelling, channels_first
from hubdesc.graph.spellings.images import INTERPOLATIONS

_UNTYPED = "of an input is not known"
# Their rules get the channels first. ONNX has no other layout, and Paddle 2's engines get others wrong.
_CHANNELS_FIRST = frozenset(
    f"""{INTERPOLATIONS} batch_norm conv2d conv2d_transpose conv3d conv3d_transpose depthwise_conv2d
    depthwise_conv2d_transpose group_norm pool2d pool3d""".split()
)


class Translator(Builder):
    """A Builder that turns each step into a format's operators at once.

    It notes all that it cannot write, so that one error can name it.
    """

    suffix: str
    without_a_rule = ""  # the reason that follows the name of such an operator

    def __init__(self, program: Program, rules: Mapping[str, Any]) -> None:
        super().__init__(program.types, fresh_slots(program))
        self.rules = rules
        self.refusals: set[str] = set()
        self.held_in: dict[int, Any] = {}  # the Value, or the list of them, in each of the program's slots
        self.reads = Counter(chain(program.body.outputs, *map(slots_read, program.body.steps)))
        unpacks = (step for step in all_steps(program.body) if step.operator == "unpack")
        self.lengths = {slot: len(step.results) for step in unpacks for slot in slots_read(step)}  # of lists
        self._refused: set[int] = set()

    def by_rule(self, step: Step, given: Any) -> Any:
        """The results, as a spelling returns them. A ValueError leaves the step to its spelling."""
        return self.rules[step.operator](self, given)

    def held(self, slot: int) -> Any:
        return self.held_in.get(slot) or Value(self, slot)

    def translate(self, step: Step) -> None:
        """One of the program's steps. After a refusal the later ones are still judged."""
        try:
            results = self.write(step)
            require(self.reads.keys().isdisjoint(step.results[len(results) :]), "a later result is in use")
        except MALFORMED as error:
            self._refuse(step, str(error))
        else:
            self.held_in |= zip(step.results, results, strict=False)

    def _refuse(self, step: Step, reason: str) -> None:
        self._refused.update(step.results)
        if step.operator in ("fail", "unsupported"):
            self.refusals.add(str(step.arguments["reason" if step.operator == "fail" else "feature"]))
        # Taking apart a list that was refused fails too, which is no news.
        elif not (step.operator in ("slice_array_dense", "unpack") and first_slot(step) in self._refused):
            self.refusals.add(f"{step.operator}: {reason}" if reason else step.operator)

    def raise_refusals(self) -> None:
        # What follows a refused step may lack a type, which is no news.
        if features := sorted([f for f in self.refusals if not f.endswith(_UNTYPED)] or self.refusals):
            raise UnsupportedError(
                f"a {self.suffix} file cannot express these exactly:{bullets(features)}",
                features=features,
                hint="Cut the graph before them with to_layer(outputs=...), and give that to hubdesc.export.",
            )

    def step(
        self, operator: str, arguments: Sequence[Any], count: int, blocks: tuple[Block, ...] = ()
    ) -> tuple[Value, ...]:
        super().step(operator, arguments, count, blocks)
        return self.write(self.steps.pop())

    def write(self, step: Step) -> tuple[Any, ...]:
        """The results, of which the last may be left out if they are scratch."""
        given, start = self.arguments_of(step), self.value(Type()).slot
        for name, kind in OPERATORS[step.operator].arguments.items():
            setattr(given, name, self.resolved(getattr(given, name), kind))
        returned = self._by_rule_or_spelling(step, given)
        results = returned if isinstance(returned, tuple) else (returned,)
        for slot, result in zip(step.results, results, strict=False):
            for value in result if isinstance(result, list) else [result]:
                self._refine(value, self.types.get(slot, Type()), value.slot > start)
        if step.operator in ("assign_value", "full"):
            self.note_numbers(replace(step, results=(results[0].slot,)))
        elif _keeps_numbers(step) and (numbers := self.numbers_in(given.x)):
            self._numbers[results[0].slot] = numbers
        return results

    def _by_rule_or_spelling(self, step: Step, given: Any) -> Any:
        """If both fail, the rule's reason is the one that says what the format lacks."""

        def by_rule(_: Builder, s: Any) -> Any:
            return self.by_rule(step, s)

        ways: list[Spelling] = []
        if step.operator in self.rules:
            ways.append(channels_first(by_rule) if step.operator in _CHANNELS_FIRST else by_rule)
        if step.operator in SPELLINGS:
            ways.append(SPELLINGS[step.operator])
        reasons: list[Exception] = []
        for way in ways:
            try:
                return way(self, copy.copy(given))
            except MALFORMED as error:
                reasons.append(error)
        raise reasons[0] if reasons else ValueError(self.without_a_rule)

    def resolved(self, item: Any, kind: Kind) -> Any:
        """With numbers in the place of constants, since attributes and engines' passes take only those."""
        if isinstance(item, tuple):
            is_sizes = kind is Kind.INTS_OR_TENSORS
            return tuple(self.resolved(each, Kind.NUMBER_OR_TENSOR if is_sizes else kind) for each in item)
        if not isinstance(item, Value):
            return item
        if isinstance(item := self.held(item.slot), list):
            return tuple(item)
        numbers = self.numbers_in(item) or ()
        numbers = tuple(map(int, numbers)) if "int" in (item.type.dtype or "") else numbers
        if kind is Kind.NUMBER_OR_TENSOR and len(numbers) == 1:
            return numbers[0]
        return numbers if kind is Kind.INTS_OR_TENSORS and numbers else item

    def _refine(self, value: Value, declared: Type, is_new: bool) -> None:
        shape, dtype = value.type
        if shape is None or (is_new and declared.shape is not None and len(declared.shape) == len(shape)):
            shape = declared.shape
        self.types[value.slot] = Type(shape, dtype or declared.dtype)


def first_slot(step: Step) -> int | None:
    return next(slots_in(step.arguments.values()), None)


def _keeps_numbers(step: Step) -> bool:
    """`resolved` cuts off the fractions that a cast would."""
    if step.operator == "cast":
        return step.arguments["dtype"] in ("int32", "int64")
    return step.operator in ("flatten", "reshape", "squeeze", "unsqueeze")
