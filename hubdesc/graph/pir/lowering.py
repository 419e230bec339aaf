"""A PIR program as a `Program`: constants folded, writes made explicit, dead steps dropped."""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hubdesc.errors import DecodeError
from hubdesc.graph.inference import result_types
from hubdesc.graph.operators import DTYPES, OF_PADDLE_1, OPERATORS, STRUCTURAL, Kind, is_of_kind
from hubdesc.graph.pir import forms
from hubdesc.graph.pir.source import POINT, Operation, Region, Value, all_operations
from hubdesc.graph.program import Argument, Block, Point, Program, Slot, Step, Type
from hubdesc.graph.pruning import without_dead_steps


def lower(
    region: Region,
    inputs: Sequence[tuple[Value, bool]],
    outputs: Sequence[Value],
    stored: Mapping[str, tuple[Value, bool]],
) -> tuple[Program, dict[str, Operation]]:
    """Each input and stored tensor comes with whether it took gradients before the model ran.

    An operation outside the table becomes an `unsupported` step. Those are returned too.
    """
    lowering = _Lowering()
    opening: list[Step] = []
    input_slots = tuple(lowering.source(value, learns, opening) for value, learns in inputs)
    tensors = {name: lowering.source(value, learns, opening) for name, (value, learns) in stored.items()}
    initial = dict(lowering.slots)
    steps = (*opening, *lowering.steps(region))
    updates = {
        name: lowering.slot(value)
        for name, (value, _) in stored.items()
        if lowering.slot(value) != initial[value]
    }
    body = Block(input_slots, steps, tuple(map(lowering.slot, outputs)))
    return without_dead_steps(
        Program(body, tensors, updates, lowering.points, lowering.types)
    ), lowering.refused


class _Lowering:
    """A write in place gives the written value a new slot."""

    def __init__(self) -> None:
        self.slots: ChainMap[Value, int] = ChainMap()  # a map for each open block
        self.points: dict[str, Point] = {}
        self.types: dict[int, Type] = {}
        self.refused: dict[str, Operation] = {}
        self._aliases: dict[Value, Value] = {}  # the result of a write in place is the value that it wrote
        self._literals: dict[int, Argument] = {}  # by slot
        self._lists: dict[Value, list[Value | None]] = {}
        self._counter = itertools.count()

    def slot(self, value: Value | None) -> int:
        slot = None if value is None else self.slots.get(self._root(value))
        if slot is None:
            raise DecodeError("the program reads a value that is no input, stored tensor or earlier result")
        return slot

    def source(self, value: Value, learns: bool, steps: list[Step]) -> int:
        slot = self._fill(value)
        if learns and value.stop_gradient:
            steps.append(self._detach(value))
        return slot

    def steps(self, region: Region) -> list[Step]:
        steps: list[Step] = []
        for op in region.operations:
            match op.name, op.operands, op.results, op.regions:
                case "builtin.combine", operands, [result], _:
                    self._lists[result] = list(operands)
                case "pd_op.fetch", [operand], [result], _:
                    self.slots[result] = self.slot(operand)
                case "pd_op.if", [condition], _, [_, _]:
                    steps.append(self._branch(op, Slot(self.slot(condition))))
                case "pd_op.while", [condition, *_], _, [_]:
                    steps.append(self._loop(op, Slot(self.slot(condition))))
                case name, [Value() as value], _, _ if name == POINT:
                    self._note_point(op.attributes["name"], value)
                case name, _, _, _ if name not in forms.BOUNDARIES:
                    steps += self._operator(op)
        return steps

    def _root(self, value: Value) -> Value:
        return self._aliases.get(value, value)

    def _fill(self, value: Value) -> int:
        slot = self.slots[self._root(value)] = next(self._counter)
        if value.dtype in DTYPES:
            self.types[slot] = Type(value.shape, value.dtype)
        return slot

    def _detach(self, value: Value) -> Step:
        return Step("detach", {"x": Slot(self.slot(value))}, (self._fill(value),))

    def _note_point(self, name: str, value: Value) -> None:
        if len(self.slots.maps) == 1 and value.shape is not None and value.dtype in DTYPES:
            self.points[name] = Point(self.slot(value), value.shape, value.dtype)

    def _branch(self, op: Operation, condition: Slot) -> Step:
        written = self._written_inside(op)
        blocks = tuple(self._block(region, [], written) for region in op.regions)
        return Step("if", {"cond": condition}, tuple(map(self._fill, (*op.results, *written))), blocks)

    def _loop(self, op: Operation, condition: Slot) -> Step:
        written, (body,) = self._written_inside(op), op.regions
        carried = tuple(Slot(self.slot(value)) for value in (*op.operands[1:], *written))
        block = self._block(body, [*body.arguments, *written], written)
        results = tuple(map(self._fill, (*op.results, *written)))
        return Step("while", {"cond": condition, "carried": carried}, results, (block,))

    def _block(self, region: Region, inputs: list[Value], written: list[Value]) -> Block:
        """A nested block, which hands out the outer values that it writes as further outputs."""
        self.slots = self.slots.new_child()
        input_slots = tuple(map(self._fill, inputs))
        steps = self.steps(region)
        yielded = [value for op in region.operations[-1:] if op.name == "cf.yield" for value in op.operands]
        outputs = tuple(map(self.slot, (*yielded, *written)))
        self.slots = self.slots.parents
        return Block(input_slots, tuple(steps), outputs)

    def _written_inside(self, op: Operation) -> list[Value]:
        written = (value for inner in all_operations(op.regions) for _, value in forms.writes(inner))
        return [root for root in dict.fromkeys(map(self._root, written)) if root in self.slots]

    def _operator(self, op: Operation) -> list[Step]:
        operator = forms.stored_name(op)
        if operator not in OPERATORS or operator in OF_PADDLE_1:
            return [self._refuse(op, operator)]
        steps = []
        arguments = self._arguments(op, operator)
        if arguments is None or op.regions or operator in ("if", "while"):
            return [self._refuse(op, f"{operator} with other arguments than {_listed(operator)}")]
        if operator == "rnn":  # its scratch space is a tensor without a value, which cannot be stored
            steps.append(Step("rnn_scratch", {}, (next(self._counter),)))
            arguments["dropout_state_in"] = Slot(steps[0].results[0])
        if misfit := OPERATORS[operator].misfit(arguments):
            return [self._refuse(op, f"{operator} that {misfit}")]
        is_learning = any(not value.stop_gradient for value in self._tensors_read(op))
        self._aliases |= {result: self._root(written) for result, written in forms.writes(op)}
        has_own_count = operator in STRUCTURAL and operator != "array_to_tensor"
        results = op.results if has_own_count else op.results[: OPERATORS[operator].results]
        if operator in forms.MISDECLARED:
            for result, inferred in zip(results, result_types(operator, arguments, self.types), strict=False):
                result.dtype = inferred.dtype or result.dtype
                if inferred.shape and result.shape is not None and len(inferred.shape) != len(result.shape):
                    result.shape = inferred.shape
        steps.append(step := Step(operator, arguments, tuple(map(self._fill, results))))
        self._note_literal(step)
        if is_learning and operator not in STRUCTURAL and op.name != "pd_op.assign_out_":
            # Only `no_grad`, `detach` or `stop_gradient = True` can have cut the gradient here.
            steps += (self._detach(value) for value in results if is_float(value) and value.stop_gradient)
        return steps

    def _refuse(self, op: Operation, name: str) -> Step:
        self.refused.setdefault(name, op)
        readers = (op, *all_operations(op.regions))
        read = (self._root(value) for reader in readers for value in self._tensors_read(reader))
        operands = tuple(Slot(self.slots[value]) for value in read if value in self.slots)
        written = [*(operand for _, operand in forms.writes(op)), *self._written_inside(op)]
        results = tuple(map(self._fill, (*op.results, *written)))
        return Step("unsupported", {"feature": name, "operands": operands}, results)

    def _tensors_read(self, op: Operation) -> Iterator[Value]:
        for operand in filter(None, op.operands):
            yield from filter(None, self._lists.get(operand, [operand]))

    def _note_literal(self, step: Step) -> None:
        value = step.arguments.get("value")
        if step.operator == "full_int_array":
            self._literals[step.results[0]] = value
        elif (
            step.operator == "full"
            and step.arguments["shape"] in ((), (1,))
            and isinstance(value, int | float)
        ):
            is_integer = step.arguments["dtype"] in ("int32", "int64") and math.isfinite(value)
            self._literals[step.results[0]] = int(value) if is_integer else value

    def _arguments(self, op: Operation, operator: str) -> dict[str, Argument] | None:
        """None where this Paddle's form of the operator is not the one in the table."""
        if operator == "select_input" and op.operands:
            condition, *choices = (Slot(self.slot(value)) for value in op.operands)
            return {"cond": condition, "x": tuple(choices)}
        parts = forms.named_parts(op, operator)
        if parts is None or (not op.results and operator not in STRUCTURAL):
            return None
        given = {**parts[0], **parts[1], **op.corrections, "dropout_state_in": None}
        kinds = OPERATORS[operator].arguments
        return {name: self._argument(given[name], kind) for name, kind in kinds.items()}

    def _argument(self, given: Any, kind: Kind) -> Argument:
        if isinstance(given, Value) and given not in self._lists:
            slot = Slot(self.slot(given))
            literal = self._literals.get(slot.index)
            takes_literal = kind in (Kind.NUMBER_OR_TENSOR, Kind.INTS_OR_TENSORS)
            return literal if takes_literal and is_of_kind(literal, kind) else slot
        items = self._lists[given] if isinstance(given, Value) else given
        if isinstance(items, list | tuple):
            return tuple(Slot(self.slot(item)) if isinstance(item, Value) else item for item in items)
        return None if kind is Kind.DTYPE and items == "undefined" else items


def is_float(value: Value) -> bool:
    return (value.dtype or "").startswith(("float", "bfloat", "complex"))


def _listed(operator: str) -> str:
    return f"({', '.join(OPERATORS[operator].arguments)})"
