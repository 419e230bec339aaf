"""Which operators a signature runs, and when each value is dead. Needs no Paddle."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from types import SimpleNamespace

from hubdesc.errors import DecodeError, bullets
from hubdesc.programs.fluid.graph import Computed, FluidGraph, Operator, Variable
from hubdesc.programs.fluid.operators import OPERATORS
from hubdesc.programs.fluid.schema import Schema
from hubdesc.programs.fluid.support import CONTROL_FLOW, reachable_operators

Names = tuple[str, ...]
Place = tuple[int, int]  # a block's index, and an operator's within it

_ANY_OPERATOR = Schema("", "")
_FIRST_WITH_0D = 2_004_000  # before it, a declared shape without axes is an unknown one


@dataclass(frozen=True, eq=False)
class Step:
    """An operator whose `inputs` and `outputs` follow its schema's slots.

    `reads` and `writes` include what `body` does to outer variables. `dead` is dropped afterwards.
    `computed` names the settings that variables hold, `scalars` the outputs that are declared without
    axes, and `lists` the lists of tensors among `reads`.
    """

    type: str
    place: Place
    settings: SimpleNamespace
    inputs: tuple[Names, ...]
    outputs: tuple[Names, ...]
    reads: frozenset[str]
    writes: frozenset[str]
    computed: Names = ()
    scalars: frozenset[str] = frozenset()
    lists: frozenset[str] = frozenset()
    body: tuple[Step, ...] = ()
    dead: Names = ()


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    stored: Names  # the weights that the steps read
    has_gradient: bool


def compile_graph(graph: FluidGraph) -> tuple[Step, ...]:
    """The steps of the first block. They can be planned in any case, but run only if all is supported."""
    reachable_operators(graph)
    return _Compiler(graph).block(0)


def plan_signature(
    name: str, steps: Sequence[Step], inputs: Names, outputs: Names, stored: Collection[str]
) -> Plan:
    """Keep the steps that lead from `inputs` and the `stored` tensors to `outputs`."""
    needed, kept = set(outputs), []
    for step in reversed(_without_producers(steps, set(inputs))):
        if not needed.isdisjoint(step.writes):
            kept.append(step)
            # A block may run no times, so what it writes may still hold an earlier value.
            needed -= set() if step.type in CONTROL_FLOW else step.writes
            needed |= step.reads
    kept.reverse()

    known, missing = set(inputs), set()
    for step in kept:
        missing |= undefined(step, known)
    missing |= set(outputs) - known
    if lost := sorted(variable for variable in missing if variable not in stored):
        raise DecodeError(
            f"the signature {name!r} needs variables that are neither its inputs, nor weights, nor computed:"
            + bullets(lost)
        )
    return Plan(_with_deaths(kept, set(outputs)), tuple(sorted(missing)), _has_gradient(kept, outputs))


def all_steps(steps: Sequence[Step]) -> list[Step]:
    return [inner for step in steps for inner in (step, *all_steps(step.body))]


class _Compiler:
    def __init__(self, graph: FluidGraph) -> None:
        self.graph = graph
        self.first_block: dict[str, int] = {}
        for index, block in enumerate(graph.blocks):
            for name in block.variables:
                self.first_block.setdefault(name, index)

    def block(self, index: int) -> tuple[Step, ...]:
        ops = enumerate(self.graph.blocks[index].ops)
        return tuple(self.step((index, at), op) for at, op in ops if op.type not in ("feed", "fetch"))

    def declaring(self, name: str, block: int) -> int:
        while block >= 0 and name not in self.graph.blocks[block].variables:
            block = self.graph.blocks[block].parent
        if block < 0:
            raise DecodeError(f"the Fluid graph uses the variable {name!r}, but does not declare it")
        return block

    def variable(self, name: str, block: int) -> Variable:
        return self.graph.blocks[self.declaring(name, block)].variables[name]

    def key(self, name: str, block: int) -> str:
        """The descriptor's name for the variable that `name` means in `block`."""
        block = self.declaring(name, block)
        if block == self.first_block[name] or self.graph.blocks[block].variables[name].persistable:
            return name
        if (key := f"{name}@{block}") in self.first_block:
            raise DecodeError(f"the Fluid graph has two variables that go by the name {key!r}")
        return key

    def step(self, place: Place, op: Operator) -> Step:
        block = place[0]

        def keys(names: Iterable[str]) -> Names:
            return tuple(self.key(name, block) for name in names)

        schema = OPERATORS.get(op.type) or _ANY_OPERATOR
        inputs, outputs = (
            [op.inputs.get(slot.name, ()) for slot in schema.inputs],
            [op.outputs.get(slot.name, ()) for slot in schema.outputs],
        )
        read = op.reads
        if op.type in CONTROL_FLOW:
            inputs, read = inputs[:1], list(inputs[0])
        elif op.type == "write_to_array":
            inputs, read = [*inputs, *outputs], [*read, *outputs[0]]
        elif op.type not in OPERATORS:
            outputs = list(op.outputs.values())
        settings = schema.settings(op)
        computed = {name: value for name, value in vars(settings).items() if type(value) is Computed}
        vars(settings).update({name: replace(c, names=keys(c.names)) for name, c in computed.items()})
        scalars = (name for name in chain(*outputs) if not self.variable(name, block).shape)
        step = Step(
            op.type,
            place,
            settings,
            tuple(map(keys, inputs)),
            tuple(map(keys, outputs)),
            reads=frozenset(keys(read)),
            writes=frozenset(keys(chain(*outputs))),
            computed=tuple(computed),
            scalars=frozenset(keys(scalars) if op.release >= _FIRST_WITH_0D else ()),
            lists=frozenset(keys(name for name in read if self.variable(name, block).is_list)),
        )
        return self.with_body(step, op.attrs["sub_block"]) if "sub_block" in op.attrs else step

    def with_body(self, step: Step, block: int) -> Step:
        body = self.block(block)
        variables = self.graph.blocks[block].variables
        local = {self.key(name, block) for name, variable in variables.items() if not variable.persistable}
        writes = frozenset(chain.from_iterable(inner.writes for inner in body)) - local
        reads = step.reads.union(*(inner.reads for inner in body)) - local
        if step.type == "while" and step.reads.isdisjoint(writes):
            raise DecodeError(f"the loop in block {block} of the Fluid graph never changes its condition")
        return replace(
            step, reads=reads, writes=step.writes | writes, body=_with_deaths(body, reads | writes)
        )


def _without_producers(steps: Sequence[Step], fed: set[str]) -> list[Step]:
    """An input may be a variable in the middle of the graph. Then the caller's value stands."""
    result = []
    for step in steps:
        fed -= step.reads
        produced = fed & step.writes
        fed -= produced
        if produced and step.type not in CONTROL_FLOW:
            outputs = tuple(tuple("" if name in produced else name for name in slot) for slot in step.outputs)
            step = replace(step, outputs=outputs, writes=step.writes - produced)
        result.append(step)
    return result


def _has_gradient(steps: Sequence[Step], outputs: Names) -> bool:
    """Whether a path without a discrete choice, such as a decoding, leads to an input or a weight."""
    reached = set(outputs)
    for step in reversed(steps):
        if step.type in CONTROL_FLOW:
            return True
        if not reached.isdisjoint(step.writes):
            reached -= step.writes
            reached |= step.reads if OPERATORS.get(step.type, _ANY_OPERATOR).has_gradient else set()
    return bool(reached)


def undefined(step: Step, known: set[str]) -> set[str]:
    """What `step` reads before anything may have written it. Adds what it writes to `known`."""
    own = set(chain(*step.inputs)) if step.body else set(step.reads)
    missing = own - step.lists - known
    for inner in step.body:
        missing |= undefined(inner, known)
    known |= step.writes
    return missing


def _with_deaths(steps: Sequence[Step], lasting: Collection[str]) -> tuple[Step, ...]:
    seen, result = set(lasting), []
    for step in reversed(steps):
        dead = (step.reads | step.writes) - seen
        seen |= dead
        result.append(replace(step, dead=tuple(sorted(dead))))
    return tuple(reversed(result))
