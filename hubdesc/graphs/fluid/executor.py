"""Runs a plan's steps with Paddle's dygraph functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import paddle

from hubdesc.errors import DecodeError, HubDescError, UnsupportedError, UsageError
from hubdesc.graphs.fluid.kernels import KERNELS
from hubdesc.graphs.fluid.kernels.common import Settings, Tensor, dense, known_sizes, on_host, require
from hubdesc.graphs.fluid.literals import numbers_in
from hubdesc.graphs.fluid.traced_control import traced
from hubdesc.programs.fluid.operators import OPERATORS
from hubdesc.programs.fluid.plan import Names, Place, Step
from hubdesc.programs.fluid.schema import Slot
from hubdesc.programs.fluid.support import BATCH_NORMS, CONTROL_FLOW
from hubdesc.ragged import Ragged

_CHOOSING = CONTROL_FLOW | {"select_input"}


def detached(value: Tensor | Ragged) -> Tensor | Ragged:
    if isinstance(value, Ragged):
        return Ragged(detached(value.data), value.lengths)
    return value if isinstance(value, tuple) or value.stop_gradient else value.detach()


@dataclass
class Run:
    """One call. No value is changed in place, so variables may share one. A list of tensors is a tuple."""

    values: dict[str, Tensor | Ragged]
    stop_gradients: Mapping[str, bool]
    training: bool
    dropouts: Mapping[Place, Callable[[Tensor], Tensor]]
    holds_statistics: Callable[[str], bool | None]
    literals: dict[str, list[Any]] = field(default_factory=dict)  # only while Paddle traces the layer

    def execute(self, steps: Sequence[Step]) -> None:
        for step in steps:
            try:
                self._execute(step)
            except HubDescError as error:
                error.path = error.path or _describe(step)
                raise
            except Exception as error:
                raise UsageError(
                    f"{type(error).__name__}: {str(error).strip()}",
                    path=_describe(step),
                    hint=f"Its inputs were {self._shapes(step)}. Check the inputs' sizes and values.",
                ) from error
            for name in step.dead:
                self.values.pop(name, None)

    def read(self, name: str) -> Tensor | Ragged:
        if name not in self.values:
            raise DecodeError(f"the variable {name!r} has no value: the block that sets it did not run")
        return self.values[name]

    def _execute(self, step: Step) -> None:
        for name in step.lists:
            self.values.setdefault(name, ())
        if step.type not in _CHOOSING:
            self._compute(step)
        elif step.settings.paddle2 and not paddle.in_dynamic_mode():
            self._trace(step)
        elif step.type == "while":
            while self._scalar(step):
                self.execute(step.body)
        elif step.type == "conditional_block":
            if self._scalar(step):
                self.execute(step.body)
        else:
            options = dict(enumerate(step.inputs[1]))
            self._write(step.outputs[0][0], self.read(options[self._scalar(step)]))

    def _trace(self, step: Step) -> None:
        def body(changed: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
            known = {name: numbers for name, numbers in self.literals.items() if name not in step.writes}
            inner = replace(self, values={**self.values, **changed}, literals=known)
            inner.execute(step.body)
            return inner.values

        for name, value in traced(step, self.values, body).items():
            self._write(name, value)

    def _scalar(self, step: Step) -> int:
        return int(on_host(dense(self.read(step.inputs[0][0]))).item())

    def _compute(self, step: Step) -> None:
        schema = OPERATORS[step.type]
        op = self._settings(step) if step.computed else step.settings
        result = self._result(step, op, list(map(self._argument, schema.inputs, step.inputs)))
        numbers = [] if paddle.in_dynamic_mode() else numbers_in(step, op, self.values, self.literals)

        first = self.values[step.inputs[0][0]] if step.inputs and step.inputs[0] else None
        for name, value in _named(step, schema.outputs, result):
            # Before Paddle 2.5, what has no axes today had one, of size 1. The declaration tells.
            if _is_0d(value) and name not in step.scalars and not (_is_0d(first) or type(first) is tuple):
                value = paddle.reshape(value, [1])
            if type(first) is Ragged and schema.passes_lod and _has_rows_of(value, first):
                value = Ragged(value, first.lengths)
            self._write(name, value)
        if numbers:
            self.literals[step.outputs[0][0]] = numbers

    def _result(self, step: Step, op: Settings, arguments: list[Any]) -> Any:
        if step.type == "dropout":
            return self.dropouts[step.place](*arguments)
        if step.type == "rnn":
            arguments += [self.dropouts.get(step.place), self.training]
        elif step.type in BATCH_NORMS:
            arguments += [self.training, self.holds_statistics(step.inputs[3][0])]
        elif step.type == "write_to_array":
            arguments.append(self.read(step.inputs[2][0]))
        return KERNELS[step.type](op, *arguments)

    def _settings(self, step: Step) -> Settings:
        """With the attributes that the graph computes. While Paddle traces, a number may be a 0-d tensor."""
        schema, op, all_known = OPERATORS[step.type], SimpleNamespace(**vars(step.settings)), True
        for name in step.computed:
            attribute = schema.attributes[name]
            numbers = tuple(
                number for variable in getattr(op, name).names for number in self._numbers(variable)
            )
            require(attribute.is_list or len(numbers) == 1, f"its {name} must be one number")
            value = numbers if attribute.is_list else numbers[0]
            is_known = all(isinstance(number, int | float) for number in numbers)
            if is_known and not attribute.accepts(value):
                raise ValueError(f"its {name} cannot be {value!r:.60}")
            setattr(op, name, value)
            all_known &= is_known
        if all_known and (conflict := schema.conflict(op)):
            raise ValueError(f"it cannot run with {conflict}")
        return op

    def _numbers(self, name: str) -> list[Any]:
        tensor = dense(detached(self.read(name)))
        if paddle.in_dynamic_mode():
            return list(on_host(tensor).ravel().tolist())
        known = self.literals.get(name) or [None] * math.prod(known_sizes(tensor.shape))
        if known == [None]:
            return [paddle.reshape(tensor, [])]
        return [paddle.flatten(tensor)[at] if number is None else number for at, number in enumerate(known)]

    def _argument(self, slot: Slot, names: Names) -> Any:
        if names and not (slot.many or slot.sees_lod):
            return dense(self.read(names[0]))
        values = [self.read(name) for name in names]
        if not slot.sees_lod:
            values = list(map(dense, values))
        elif slot.needs_lod and not all(isinstance(value, Ragged) for value in values):
            if not paddle.in_dynamic_mode():
                raise UnsupportedError("a graph that works on LoD cannot be exported")
            raise UsageError(
                f"its input {slot.name} must be a batch of sequences, but has no LoD",
                hint="Pass hubdesc.Ragged(data, lengths).",
            )
        return values if slot.many else values[0] if values else None

    def _write(self, name: str, value: Tensor | Ragged) -> None:
        self.literals.pop(name, None)
        self.values[name] = detached(value) if self.stop_gradients.get(name) else value

    def _shapes(self, step: Step) -> str:
        present = (name for slot in step.inputs for name in slot if name in self.values)
        return ", ".join(f"{name} {_shape(self.values[name])}" for name in present) or "none"


def _named(step: Step, slots: Sequence[Slot], result: Any) -> list[tuple[str, Any]]:
    """A kernel's results under their variables' names. An optional output may have none."""
    pairs: list[tuple[str, Any]] = []
    for slot, names, found in zip(slots, step.outputs, result if len(slots) > 1 else (result,), strict=True):
        if names:
            pairs += zip(names, found, strict=True) if slot.many else [(names[0], found)]
    return pairs


def _shape(value: Any) -> list[Any]:
    return list(map(_shape, value)) if isinstance(value, tuple) else list(dense(value).shape)


def _is_0d(value: Any) -> bool:
    return getattr(value, "ndim", None) == 0


def _has_rows_of(value: Tensor | Ragged, source: Ragged) -> bool:
    return not isinstance(value, Ragged | tuple) and value.shape[:1] == source.data.shape[:1]


def _describe(step: Step) -> str:
    return f"the operator {step.type} (block {step.place[0]}, number {step.place[1]})"
