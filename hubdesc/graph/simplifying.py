"""A program in the operators that a back end has rules for, and the list of what it must refuse."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

from hubdesc.errors import UnsupportedError, bullets
from hubdesc.graph.building import MALFORMED, Builder, Value
from hubdesc.graph.modes import fresh_slots
from hubdesc.graph.operators import OPERATORS, Kind
from hubdesc.graph.program import Argument, Program, Slot, Step, Type, rewritten, slots_in
from hubdesc.graph.pruning import without_dead_steps
from hubdesc.graph.spellings import SPELLINGS

HasRule: TypeAlias = Callable[[Step, Mapping[int, Type]], bool]

_UNTYPED = "of an input is not known"


def spelled(program: Program, has_rule: HasRule) -> Program:
    """Of a typed program. A step without a rule or a spelling becomes an `unsupported` one."""
    g = Builder(program.types, fresh_slots(program))
    lists: dict[object, tuple[Slot, ...]] = {}  # those whose items are known
    stacks: dict[object, tuple[Argument, ...]] = {}

    def rewrite(step: Step) -> list[Step]:
        step = replace(step, arguments={name: lists.get(item, item) for name, item in step.arguments.items()})
        first = next(iter(step.arguments.values()), None)
        if step.operator in ("alias", "assign_array", "unpack") and isinstance(first, tuple):
            items = tuple(map(Slot, slots_in(first)))
            if step.operator == "unpack":
                return _aliases(step, items)
            lists[Slot(step.results[0])] = items
            return [replace(step, operator="assign_array")]
        step = _with_literals(g, step, stacks)
        if step.operator == "stack" and isinstance(first, tuple):
            stacks[Slot(step.results[0])] = first
        if has_rule(step, g.types) or step.operator in ("fail", "unsupported"):
            g.note_numbers(replace(step, operator="alias") if _keeps_numbers(step) else step)
            return [step]
        try:
            steps = _spelling_of(g, step) if step.operator in SPELLINGS else None
        except MALFORMED as error:
            return [_unsupported(step, f"{step.operator}: {error}")]
        if steps is None:
            return [_unsupported(step, step.operator)]
        return [each for inner in steps for each in rewrite(inner)]

    body = rewritten(program.body, rewrite)
    return without_dead_steps(replace(program, body=body, types=g.types), effects=())


def _keeps_numbers(step: Step) -> bool:
    """`_with_literals` cuts off the fractions that a cast would."""
    if step.operator == "cast":
        return step.arguments["dtype"] in ("int32", "int64")
    return step.operator in ("flatten", "reshape", "squeeze", "unsqueeze")


def _with_literals(g: Builder, step: Step, stacks: Mapping[object, tuple[Argument, ...]]) -> Step:
    """With numbers for the constant tensors that stand for axes, sizes and the like."""

    def numbers(item: Argument) -> tuple[Argument, ...]:
        known = isinstance(item, Slot) and g.numbers_in(value := Value(g, item.index))
        return tuple(map(int if "int" in value.dtype else float, known)) if known else (item,)

    arguments = dict(step.arguments)
    for name, kind in OPERATORS[step.operator].arguments.items():
        given = arguments[name]
        if kind is Kind.NUMBER_OR_TENSOR:
            arguments[name] = numbers(given)[0]
        elif kind is Kind.INTS_OR_TENSORS:
            given = stacks.get(given, given) if step.operator == "reshape" else given
            found = tuple(
                n for item in (given if isinstance(given, tuple) else [given]) for n in numbers(item)
            )
            if found != (given,) and float not in map(type, found):
                arguments[name] = found
    return replace(step, arguments=arguments)


def _spelling_of(g: Builder, step: Step) -> list[Step]:
    """A spelling returns a tuple for several results, and may leave out the last, which are scratch."""
    g.source = step.source
    with g.inner_steps() as steps:
        returned = SPELLINGS[step.operator](g, g.arguments_of(step))
        results = [
            each if isinstance(each, Value) else g.one("assign_array", each)
            for each in (returned if isinstance(returned, tuple) else [returned])
        ]
    steps += _aliases(step, [Slot(result.slot) for result in results])
    for slot in step.results[len(results) :]:  # pruned unless it is read
        steps.append(Step("fail", {"reason": f"{step.operator}: a later result", "operands": ()}, (slot,)))
    return steps


def _aliases(step: Step, sources: Sequence[Slot]) -> list[Step]:
    pairs = zip(sources, step.results, strict=False)
    return [Step("alias", {"x": source}, (slot,), source=step.source) for source, slot in pairs]


def _unsupported(step: Step, feature: str) -> Step:
    operands = tuple(map(Slot, slots_in(step.arguments.values())))
    return Step("unsupported", {"feature": feature, "operands": operands}, step.results, source=step.source)


class Refusals:
    """All that a back end cannot write of one program, so that one error can name it."""

    def __init__(self) -> None:
        self.features: dict[str, None] = {}

    def note(self, feature: str) -> None:
        self.features[feature] = None

    @contextmanager
    def at(self, step: Step) -> Iterator[None]:
        """Around a step's rule, which raises a ValueError for what it cannot express."""
        refused = step.arguments.get({"fail": "reason", "unsupported": "feature"}.get(step.operator, ""))
        if refused:
            self.note(str(refused))
        try:
            yield
        except MALFORMED as error:
            self.note(str(refused or f"{step.operator}: {error}"))

    def raise_any(self, suffix: str) -> None:
        # What follows a refused step may lack a type, which is no news.
        if features := sorted([f for f in self.features if not f.endswith(_UNTYPED)] or self.features):
            raise UnsupportedError(
                f"a {suffix} file cannot express these exactly:{bullets(features)}",
                features=features,
                hint="Cut the graph before them with to_layer(outputs=...), and give that to hubdesc.export.",
            )
