"""Runs a plan's steps with Paddle's dygraph functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import paddle

from hubdesc.errors import DecodeError, HubDescError, UnsupportedError, UsageError
from hubdesc.graphs.fluid.kernels import KERNELS
from hubdesc.graphs.fluid.kernels.common import Tensor, dense, on_host
from hubdesc.programs.fluid.plan import Names, Place, Step
from hubdesc.programs.fluid.schema import Slot
from hubdesc.programs.fluid.support import OPERATORS
from hubdesc.ragged import Ragged


def detached(value: Tensor | Ragged) -> Tensor | Ragged:
    if isinstance(value, Ragged):
        return Ragged(detached(value.data), value.lengths)
    return value if value.stop_gradient else value.detach()


@dataclass
class Run:
    """One call. No value is changed in place, so variables may share one."""

    values: dict[str, Tensor | Ragged]
    stop_gradients: Mapping[str, bool]
    training: bool
    dropouts: Mapping[Place, Callable[[Tensor], Tensor]]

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
        if step.type == "while":
            while self._scalar(step):
                self.execute(step.body)
        elif step.type == "conditional_block":
            if self._scalar(step):
                self.execute(step.body)
        elif step.type == "select_input":
            options = dict(enumerate(step.inputs[1]))
            self._write(step.outputs[0][0], self.read(options[self._scalar(step)]))
        else:
            self._compute(step)

    def _scalar(self, step: Step) -> int:
        return int(on_host(dense(self.read(step.inputs[0][0]))).item())

    def _compute(self, step: Step) -> None:
        schema = OPERATORS[step.type]
        arguments = list(map(self._argument, schema.inputs, step.inputs))
        if step.type == "dropout":
            result = self.dropouts[step.place](*arguments)
        elif step.type == "batch_norm":
            result = KERNELS[step.type](step.settings, *arguments, self.training)
        else:
            result = KERNELS[step.type](step.settings, *arguments)

        first = self.values[step.inputs[0][0]] if schema.passes_lod else None
        results = result if len(schema.outputs) > 1 else (result,)
        for slot, names, found in zip(schema.outputs, step.outputs, results, strict=True):
            for name, value in zip(names, found if slot.many else (found,), strict=slot.many):
                if isinstance(first, Ragged) and _has_rows_of(value, first):
                    value = Ragged(value, first.lengths)
                self._write(name, value)

    def _argument(self, slot: Slot, names: Names) -> Any:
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
        self.values[name] = detached(value) if self.stop_gradients.get(name) else value

    def _shapes(self, step: Step) -> str:
        present = (name for slot in step.inputs for name in slot if name in self.values)
        return ", ".join(f"{name} {list(dense(self.values[name]).shape)}" for name in present) or "none"


def _has_rows_of(value: Tensor | Ragged, source: Ragged) -> bool:
    return not isinstance(value, Ragged) and value.shape[:1] == source.data.shape[:1]


def _describe(step: Step) -> str:
    return f"the operator {step.type} (block {step.place[0]}, number {step.place[1]})"
