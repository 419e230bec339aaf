"""A traced PIR program as a `Program`: constants folded, writes made explicit, dead steps dropped."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hubdesc.errors import UnsupportedError, bullets
from hubdesc.live.tensors import dtype_name
from hubdesc.programs.pir.codec import is_of_kind
from hubdesc.programs.pir.operators import OPERATORS, PADDLE_OPERATORS, Kind
from hubdesc.programs.pir.program import Argument, Block, Program, Slot, Step, all_steps, slots_read

# Paddle's names for steps that are stored under another.
_RENAMED = {"builtin.split": "unpack", "pd_op.share_data_": "detach", "pd_op.assign_out_": "assign"}
# Operators that overwrite an operand, and which one, where the rule "a trailing _ means the first" fails.
_WRITTEN_OPERAND = {
    "pd_op.assign_out_": 1,
    "pd_op.assign_array_": 0,
    "pd_op.array_pop": 0,
    "pd_op.batch_norm_": None,  # updates its statistics itself, in eager mode too
    "pd_op.share_data_": None,
}
_BOOKKEEPING_ATTRIBUTES = frozenset({"op_callstack", "struct_name", "stop_gradient", "persistable", "place"})
# Attributes that the eager form of an operator does not take.
_STATIC_ONLY_ATTRIBUTES = {"assert": "summarize", "create_array": "dtype", "unique": "is_sorted"}
# Kept even when nothing reads them: they raise, update statistics, or advance the random generator.
_HAS_EFFECT = frozenset(
    {"assert", "batch_norm", "bernoulli", "binomial", "dropout", "exponential_", "gaussian", "gumbel_softmax"}
    | {
        "multinomial",
        "poisson",
        "randint",
        "randperm",
        "rnn",
        "rrelu",
        "truncated_gaussian_random",
        "uniform",
    }
)


def lower_program(
    pir: Any,
    inputs: Sequence[tuple[Any, bool]],
    outputs: Sequence[Any],
    stored: Mapping[str, tuple[Any, bool]],
) -> Program:
    """Each input and stored tensor is a PIR value, and whether it took gradients before the model ran."""
    lowering = _Lowering()
    opening: list[Step] = []
    input_slots = tuple(lowering.source(value, learns, opening) for value, learns in inputs)
    tensors = {name: lowering.source(value, learns, opening) for name, (value, learns) in stored.items()}
    initial = dict(lowering.slots)
    steps = (*opening, *lowering.steps(pir.global_block()))
    if lowering.refused:
        raise UnsupportedError(
            f"the model uses operators that a stored graph may not hold:{bullets(sorted(lowering.refused))}",
            features=sorted(lowering.refused),
            hint="A graph only computes tensors: it cannot print, run Python or touch files or the network.",
        )
    updates = {
        name: lowering.slot(value)
        for name, (value, _) in stored.items()
        if lowering.slot(value) != initial[value.id]
    }
    body = Block(input_slots, steps, tuple(map(lowering.slot, outputs)))
    body = _without_dead_steps(body, set(updates.values()))
    read = {*body.outputs, *updates.values(), *(slot for step in body.steps for slot in slots_read(step))}
    return Program(body, {n: slot for n, slot in tensors.items() if slot in read or n in updates}, updates)


class _Lowering:
    """Values are known by their `id`. A write in place gives the written value a new slot."""

    def __init__(self) -> None:
        self.slots: dict[int, int] = {}
        self.refused: set[str] = set()
        self._aliases: dict[int, int] = {}  # the result of a write in place is the value that it wrote
        self._literals: dict[int, Argument] = {}  # by slot
        self._lists: dict[int, tuple[Slot, ...]] = {}
        self._counter = itertools.count()

    def slot(self, value: Any) -> int:
        return self.slots[self._root(value)]

    def source(self, value: Any, learns: bool, steps: list[Step]) -> int:
        slot = self._fill(value)
        if learns and value.stop_gradient:
            steps.append(self._detach(value))
        return slot

    def steps(self, block: Any) -> list[Step]:
        steps: list[Step] = []
        for op in block.ops:
            name = op.name()
            if name == "builtin.combine":
                self._lists[op.result(0).id] = tuple(Slot(self.slot(v)) for v in op.operands_source())
            elif name == "pd_op.if":
                steps.append(self._branch(op))
            elif name == "pd_op.while":
                steps.append(self._loop(op))
            elif name not in ("builtin.parameter", "pd_op.data", "cf.yield"):
                steps += self._operator(op)
        return steps

    def _root(self, value: Any) -> int:
        return self._aliases.get(value.id, value.id)

    def _fill(self, value: Any) -> int:
        return self._refill(self._root(value))

    def _refill(self, root: int) -> int:
        self.slots[root] = next(self._counter)
        return self.slots[root]

    def _detach(self, value: Any) -> Step:
        return Step("detach", {"x": Slot(self.slot(value))}, (self._fill(value),))

    def _branch(self, op: Any) -> Step:
        condition, written = Slot(self.slot(op.operand_source(0))), self._written_inside(op)
        blocks = tuple(self._block(block, [], written) for block in op.blocks())
        results = (*map(self._fill, op.results()), *map(self._refill, written))
        return Step("if", {"cond": condition}, results, blocks)

    def _loop(self, op: Any) -> Step:
        condition, *carried = (Slot(self.slot(value)) for value in op.operands_source())
        written = self._written_inside(op)
        carried += (Slot(self.slots[root]) for root in written)
        (body,) = op.blocks()
        block = self._block(body, [*(value.id for value in body.args()), *written], written)
        results = (*map(self._fill, op.results()), *map(self._refill, written))
        return Step("while", {"cond": condition, "carried": tuple(carried)}, results, (block,))

    def _block(self, block: Any, inputs: list[int], written: list[int]) -> Block:
        """A nested block, which hands out the outer values that it writes as further outputs."""
        outside = dict(self.slots)
        input_slots = tuple(map(self._refill, inputs))
        steps = self.steps(block)
        yielded = [v for op in block.ops[-1:] if op.name() == "cf.yield" for v in op.operands_source()]
        outputs = (*map(self.slot, yielded), *(self.slots[root] for root in written))
        self.slots = outside
        return Block(input_slots, tuple(steps), outputs)

    def _written_inside(self, op: Any) -> list[int]:
        roots = dict.fromkeys(self._root(value) for value in _written_values(op))
        return [root for root in roots if root in self.slots]

    def _operator(self, op: Any) -> list[Step]:
        operator = _stored_name(op.name())
        arguments = self._arguments(op, operator) if operator in OPERATORS else None
        if arguments is None:
            self.refused.add(op.name().removeprefix("pd_op."))
            for result in op.results():
                self._fill(result)
            return []
        steps = []
        if operator == "rnn":  # its scratch space is a tensor without a value, which cannot be stored
            steps.append(Step("rnn_scratch", {}, (next(self._counter),)))
            arguments["dropout_state_in"] = Slot(steps[0].results[0])
        written = _written_operand(op)
        if written is not None:
            self._aliases[op.result(0).id] = self._root(written)
        results = _visible_results(op, operator)
        steps.append(step := Step(operator, arguments, tuple(map(self._fill, results))))
        self._note_literal(step)
        is_flagged = operator in PADDLE_OPERATORS and op.name() != "pd_op.assign_out_"
        if is_flagged and any(map(_learns, op.operands_source())):
            # Only `no_grad`, `detach` or `stop_gradient = True` can have cut the gradient here.
            steps += (self._detach(value) for value in results if _is_float(value) and value.stop_gradient)
        return steps

    def _note_literal(self, step: Step) -> None:
        value = step.arguments.get("value")
        if step.operator == "full_int_array":
            self._literals[step.results[0]] = value
        elif step.operator == "full" and step.arguments["shape"] in ((), (1,)) and isinstance(value, float):
            is_integer = step.arguments["dtype"] in ("int32", "int64")
            self._literals[step.results[0]] = int(value) if is_integer else value

    def _arguments(self, op: Any, operator: str) -> dict[str, Argument] | None:
        """None where this Paddle's form of the operator is not the one in the table."""
        operands = op.operands_source()
        if operator == "select_input":
            condition, *choices = (Slot(self.slot(value)) for value in operands)
            return {"cond": condition, "x": tuple(choices)}
        if operator == "array_pop":
            return {"input": self._operand(operands[0]), "index": op.attrs()["index"]}
        if operator in ("assert", "assign", "assign_array", "detach", "unpack"):
            return {next(iter(OPERATORS[operator])): self._operand(operands[0])}
        given = {name: item for name, item in op.attrs().items() if name not in _BOOKKEEPING_ATTRIBUTES}
        given.pop(_STATIC_ONLY_ATTRIBUTES.get(operator, ""), None)
        if operator.startswith("repeat_interleave"):
            given.setdefault("output_size", -1)  # not in Paddle 3.0
        inputs = dict(zip(op.get_input_names(), operands, strict=True)) if operands else {}
        kinds = {name: kind for name, kind in OPERATORS[operator].items() if kind is not Kind.PLACE}
        if {*given, *inputs} != set(kinds):
            return None
        arguments: dict[str, Argument] = {}
        for name, kind in kinds.items():
            if name == "dropout_state_in":
                arguments[name] = None
            elif name in inputs:
                argument = self._operand(inputs[name])
                literal = self._literals.get(argument.index) if isinstance(argument, Slot) else None
                takes_literal = kind in (Kind.NUMBER_OR_TENSOR, Kind.INTS_OR_TENSORS)
                arguments[name] = literal if takes_literal and is_of_kind(literal, kind) else argument
            else:
                arguments[name] = _literal(given[name], kind)
        fits = all(
            is_of_kind(arguments[name], kind) or name == "dropout_state_in" for name, kind in kinds.items()
        )
        return arguments if fits else None

    def _operand(self, value: Any) -> Argument:
        if not value.initialized():
            return None
        return self._lists[value.id] if value.id in self._lists else Slot(self.slot(value))


def _stored_name(pir_name: str) -> str:
    """Writes in place are stored as the operator that returns a new tensor, where there is one."""
    if pir_name in _RENAMED:
        return _RENAMED[pir_name]
    name = pir_name.removeprefix("pd_op.")
    return name if name in OPERATORS else name.removesuffix("_")


def _written_operand(op: Any) -> Any | None:
    index = _WRITTEN_OPERAND.get(op.name(), 0 if op.name().endswith("_") else None)
    return None if index is None else op.operand_source(index)


def _written_values(op: Any) -> Iterator[Any]:
    for block in op.blocks():
        for inner in block.ops:
            if (written := _written_operand(inner)) is not None:
                yield written
            yield from _written_values(inner)


def _visible_results(op: Any, operator: str) -> list[Any]:
    """The results that the eager operator returns, less those at the end that do not exist."""
    results = op.results()
    if operator in PADDLE_OPERATORS:
        results = [
            v for v, hidden in zip(results, op.get_output_intermediate_status(), strict=True) if not hidden
        ]
    return results[:1] if operator == "array_to_tensor" else list(results)


def _literal(attribute: Any, kind: Kind) -> Any:
    if kind is Kind.DTYPE:
        return None if dtype_name(attribute) == "undefined" else dtype_name(attribute)
    return tuple(attribute) if isinstance(attribute, list) else attribute


def _is_float(value: Any) -> bool:
    if not (value.initialized() and value.is_dense_tensor_type()):
        return False
    return dtype_name(value.dtype).startswith(("float", "bfloat", "complex"))


def _learns(value: Any) -> bool:
    return value.initialized() and not value.stop_gradient


def _without_dead_steps(block: Block, needed: set[int]) -> Block:
    """Adds the slots that the remaining steps read to `needed`."""
    needed.update(block.outputs)
    kept = []
    for step in reversed(block.steps):
        has_effect = any(inner.operator in _HAS_EFFECT for inner in all_steps(Block((), (step,), ())))
        if has_effect or needed.intersection(step.results):
            kept.append(replace(step, blocks=tuple(_without_dead_steps(b, needed) for b in step.blocks)))
            needed.update(slots_read(kept[-1]))
    return replace(block, steps=tuple(reversed(kept)))
