"""The code before the inner loop runs again in a resumed epoch, and what it does to the run is undone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import paddle

from hubdesc.model import lora
from hubdesc.train import internals, schedules
from hubdesc.train.entries import copied, is_same_state, loaders_and_others, setter_of, state_of
from hubdesc.train.held import each_optimizer
from hubdesc.train.schedules import Step


def guard(state: Mapping[str, Any], optimizer: Any, plan_gradients: Callable[[], Step]) -> None:
    """Give the loaders that were restored inside an epoch a way to keep the rest of the run as it is."""
    loaders, others = loaders_and_others(state)
    for loader in loaders:
        if loader._open:
            loader._keep = functools.partial(_keep, others, each_optimizer(optimizer), plan_gradients())


def _keep(entries: list[Any], optimizers: list[Any], set_gradients: Step) -> list[Step]:
    """The steps that bring back the present state, as after a meter's reset or a schedule's step."""
    steps = [set_gradients]
    for optimizer in optimizers:
        if schedules.is_schedule(rate := internals.learning_rate_of(optimizer)):
            entries = [*entries, rate]
        elif type(rate) is float:
            steps.append(functools.partial(_set_rate, optimizer, rate))
    for entry in entries:
        if schedules.is_schedule(entry):
            steps += [
                functools.partial(setattr, s, *pair)
                for s in schedules.family(entry)
                for pair in vars(s).items()
            ]
        else:
            steps.append(functools.partial(_set_state, entry, copied(state_of(entry, ""))))
    return steps


def _set_rate(optimizer: Any, rate: float) -> None:
    if not schedules.is_schedule(internals.learning_rate_of(optimizer)):
        optimizer.set_lr(rate)


def _set_state(entry: Any, state: Any) -> None:
    if not is_same_state(state_of(entry, ""), state):
        lora.set_state(entry, state) if isinstance(entry, paddle.nn.Layer) else setter_of(entry)(state)
