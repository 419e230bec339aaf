"""Branches and loops while Paddle traces the layer, when no condition has a value yet."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import paddle

from hubdesc.errors import UnsupportedError
from hubdesc.graphs.fluid.kernels.common import Tensor
from hubdesc.programs.fluid.plan import Step, all_steps, undefined

# Traces the step's block with some values replaced, and returns all values as the block leaves them.
Body: TypeAlias = Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]]


def traced(step: Step, values: Mapping[str, Tensor], body: Body) -> dict[str, Tensor]:
    """What the step writes."""
    if any(inner.lists for inner in all_steps([step])):
        raise UnsupportedError("it works on a list of tensors, so it cannot be exported")
    test = paddle.reshape(values[step.inputs[0][0]], [1])
    if step.type == "select_input":
        return {step.outputs[0][0]: _selected(test, [values[name] for name in step.inputs[1]])}
    names = sorted(step.writes)
    results = (_loop if step.type == "while" else _branch)(step, names, test, values, body)
    return dict(zip(names, results, strict=True))


def _selected(index: Tensor, options: Sequence[Tensor]) -> Tensor:
    _require_alike(options[0], options[-1])
    if len(options) == 1:
        return options[0]
    return paddle.static.nn.cond(index == 0, lambda: options[0], lambda: _selected(index - 1, options[1:]))


def _branch(step: Step, names: list[str], test: Tensor, values: Mapping[str, Tensor], body: Body) -> Any:
    taken: list[Tensor] = []

    def take() -> list[Tensor]:
        taken.extend(map(body({}).__getitem__, names))
        return taken

    def skip() -> list[Tensor]:
        return [_earlier(values.get(name), later) for name, later in zip(names, taken, strict=True)]

    return paddle.static.nn.cond(test, take, skip)


def _loop(step: Step, names: list[str], test: Tensor, values: Mapping[str, Tensor], body: Body) -> Any:
    # A trial, in a branch that is never taken, tells the shapes of what the loop sets for the first time.
    trial = _branch(step, names, paddle.zeros([1], "bool"), {}, body)
    # What each turn sets before it reads it may start as a stand-in of another shape.
    carried = undefined(step, set())
    first = [
        values[name] if name in values and (name in carried or _are_alike(values[name], later)) else later
        for name, later in zip(names, trial, strict=True)
    ]

    def turn(*current: Tensor) -> list[Tensor]:
        later = list(map(body(dict(zip(names, current, strict=True))).__getitem__, names))
        for before, after in zip(current, later, strict=True):
            _require_alike(before, after)
            if any(n not in (-1, m) for n, m in zip(before.shape, after.shape, strict=True)):
                raise UnsupportedError("a size may change from turn to turn, so it cannot be exported")
        return later

    place = names.index(step.inputs[0][0])
    return paddle.static.nn.while_loop(lambda *current: current[place], turn, first)


def _earlier(value: Tensor | None, later: Tensor) -> Tensor:
    """The value that stays if a block does not run. Without one nothing may read it, so zeros will do."""
    if value is None:
        return paddle.zeros([abs(size) for size in later.shape], later.dtype)
    _require_alike(value, later)
    return value


def _are_alike(one: Tensor, other: Tensor) -> bool:
    return bool(one.dtype == other.dtype and one.ndim == other.ndim)


def _require_alike(one: Tensor, other: Tensor) -> None:
    if not _are_alike(one, other):
        raise UnsupportedError("a variable may have two types or ranks, so it cannot be exported")
