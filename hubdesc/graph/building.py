"""Writing steps as Python expressions: `g.relu(x * 2 + bias)`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeAlias

from hubdesc.graph.inference import result_types
from hubdesc.graph.operators import OPERATORS, Kind
from hubdesc.graph.program import Argument, Block, Slot, Step, Type

Number: TypeAlias = "int | float | Value"

# What writing steps raises where the graph is malformed, or has no exact spelling.
MALFORMED = (ValueError, LookupError, TypeError, ArithmeticError)

_MOST_NUMBERS = 9  # that a constant is remembered for: Paddle's highest rank
_EXACT_IN_A_TRACE = 2**24  # Paddle traces a larger integer as a float


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


@dataclass(eq=False)
class Value:
    """A slot, while steps are being written."""

    g: Builder
    slot: int

    @property
    def type(self) -> Type:
        return self.g.types.get(self.slot, Type())

    @property
    def shape(self) -> tuple[int, ...]:
        if self.type.shape is None:
            raise ValueError("the rank of an input is not known")
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> str:
        if self.type.dtype is None:
            raise ValueError("the dtype of an input is not known")
        return self.type.dtype

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def astype(self, dtype: str) -> Value:
        return self if self.type.dtype == dtype else self.g.one("cast", self, dtype)

    def __add__(self, other: Number) -> Value:
        return self.g.one("add", self, other) if isinstance(other, Value) else self._affine(1, other)

    def __sub__(self, other: Number) -> Value:
        return self.g.one("subtract", self, other) if isinstance(other, Value) else self._affine(1, -other)

    def __mul__(self, other: Number) -> Value:
        return self.g.one("multiply", self, other) if isinstance(other, Value) else self._affine(other, 0)

    def __truediv__(self, other: Number) -> Value:
        return self.g.one("divide", self, self.g.constant(other, self.dtype))

    def __gt__(self, other: Number) -> Value:
        return self.g.one("greater_than", self, self.g.constant(other, self.dtype))

    def __lt__(self, other: Number) -> Value:
        return self.g.one("less_than", self, self.g.constant(other, self.dtype))

    __radd__, __rmul__ = __add__, __mul__

    def _affine(self, factor: float, bias: float) -> Value:
        return self if factor == 1 and not bias else self.g.one("scale", self, factor, bias, True)


class Builder:
    """Each operator is a method that takes its arguments in the table's order, and returns its results."""

    def __init__(self, types: Mapping[int, Type] | None = None, slots: Iterator[int] | None = None) -> None:
        """The arguments let it add steps to a program that exists."""
        self.steps: list[Step] = []
        self.types = dict(types or {})
        self.source = ""  # of the steps that are written next
        self._slots = slots or itertools.count()
        self._numbers: dict[int, tuple[Any, ...]] = {}

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        if operator not in OPERATORS:
            raise AttributeError(operator)
        return lambda *arguments: self.call(operator, *arguments)

    def call(self, operator: str, *arguments: Any) -> Any:
        results = self.step(operator, arguments, OPERATORS[operator].results)
        return results[0] if len(results) == 1 else results

    def again(self, step: Any, /, **changes: Any) -> Any:
        """A step, as `arguments_of` gives it, with other arguments."""
        *arguments, operator = {**vars(step), **changes}.values()
        return self.call(operator, *arguments)

    def one(self, operator: str, *arguments: Any) -> Value:
        """The first result."""
        return self.step(operator, arguments, OPERATORS[operator].results)[0]

    def step(
        self, operator: str, arguments: Sequence[Any], count: int, blocks: tuple[Block, ...] = ()
    ) -> tuple[Value, ...]:
        kinds = OPERATORS[operator].arguments
        named = {name: _argument(item, kinds[name]) for name, item in zip(kinds, arguments, strict=True)}
        if misfit := OPERATORS[operator].misfit(named):
            raise ValueError(f"{operator} {misfit}")
        results = tuple(map(self.value, itertools.islice(result_types(operator, named, self.types), count)))
        self.steps.append(
            Step(operator, named, tuple(result.slot for result in results), blocks, self.source)
        )
        self.note_numbers(self.steps[-1])
        return results

    def note_numbers(self, step: Step) -> None:
        """Remembers the result for `numbers_in`, if it is a small constant."""
        if step.operator == "alias" and isinstance(source := step.arguments["x"], Slot):
            numbers = self._numbers.get(source.index)
        else:
            numbers = _constant_numbers(step.operator, step.arguments)
        if numbers:
            self._numbers[step.results[0]] = numbers

    def arguments_of(self, step: Step) -> Any:
        """By name and in the table's order, with a Value for each slot; and last its `operator`."""

        def value(item: Argument) -> Any:
            if isinstance(item, tuple):
                return tuple(map(value, item))
            return Value(self, item.index) if isinstance(item, Slot) else item

        given = {name: value(step.arguments[name]) for name in OPERATORS[step.operator].arguments}
        return SimpleNamespace(**given, operator=step.operator)

    def value(self, of: Type) -> Value:
        """A new slot, which the caller makes an input or a stored tensor."""
        value = Value(self, next(self._slots))
        self.types[value.slot] = of
        return value

    @contextmanager
    def inner_steps(self) -> Iterator[list[Step]]:
        outer, self.steps = self.steps, []
        try:
            yield self.steps
        finally:
            self.steps = outer

    def numbers_in(self, value: Value) -> tuple[Any, ...] | None:
        """Of a small constant."""
        return self._numbers.get(value.slot)

    def constant(self, number: Number, dtype: str) -> Value:
        """A tensor without axes."""
        return number.astype(dtype) if isinstance(number, Value) else self.filled((), number, dtype)

    def filled(self, shape: Any, number: Number, dtype: str) -> Value:
        if isinstance(number, Value):
            return self.one("expand", self.reshape(self.detach(number.astype(dtype)), ()), shape)
        number = int(number) if "int" in dtype else float(number)
        if dtype == "int64" and abs(number) > _EXACT_IN_A_TRACE:
            return self.one("full", shape, 0, dtype) + self.one("assign_value", (), dtype, [number])
        return self.one("full", shape, number, dtype)

    def size(self, x: Value, axis: int) -> Value:
        """The size of an axis when the graph runs."""
        axis %= x.rank
        return self.one("slice", self.shape64(x), [0], [axis], [axis + 1], [1], [0])

    def items(self, numbers: Value | Sequence[Number], count: int | None = None) -> list[Any]:
        """An argument that holds several integers, each as a number or as a tensor without axes."""
        if not isinstance(numbers, Value):
            return [self.reshape(n, ()).astype("int64") if isinstance(n, Value) else n for n in numbers]
        count = math.prod(numbers.shape) if count is None else count
        require(0 <= count <= 2 * _MOST_NUMBERS, "the length of a computed list is not known")
        vector = self.reshape(numbers, [count]).astype("int64")
        return [self.slice(vector, [0], [at], [at + 1], [1], [0]) for at in range(count)]

    def along(self, values: Value, axis: int, rank: int) -> Value:
        """`values` laid along `axis`, to broadcast against a tensor of `rank`."""
        return self.one("reshape", values, [-1] + [1] * (rank - 1 - axis))

    def moved(self, x: Value, axis: int, to: int) -> Value:
        order = list(range(x.rank))
        order.insert(to % x.rank, order.pop(axis))
        return x if order == sorted(order) else self.one("transpose", x, order)

    def parts(self, tensors: Value, count: int) -> tuple[Value, ...]:
        """The items of a list."""
        return self.step("unpack", [tensors], count)


def _argument(item: Any, kind: Kind) -> Argument:
    if isinstance(item, Value):
        return Slot(item.slot)
    if isinstance(item, list | tuple):
        return tuple(Slot(each.slot) if isinstance(each, Value) else each for each in item)
    literal: Argument = float(item) if kind is Kind.FLOAT and type(item) is int else item
    return literal


def _constant_numbers(operator: str, named: Mapping[str, Any]) -> tuple[Any, ...]:
    if operator not in ("full", "assign_value") or not isinstance(shape := named["shape"], tuple):
        return ()
    if not all(type(size) is int and size >= 0 for size in shape) or math.prod(shape) > _MOST_NUMBERS:
        return ()
    numbers = named["values"] if operator == "assign_value" else (named["value"],) * math.prod(shape)
    return () if Slot in map(type, numbers) else tuple(numbers)
