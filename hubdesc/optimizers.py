"""Building an optimizer, and reaching its schedule."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

from hubdesc.errors import UsageError

if TYPE_CHECKING:
    from paddle.nn import Layer
    from paddle.nn.clip import ClipGradBase
    from paddle.optimizer import Optimizer
    from paddle.optimizer.lr import LRScheduler

    from hubdesc.descriptor.patterns import Pattern

OptimizerT = TypeVar("OptimizerT", bound="Optimizer")


def make_optimizer(
    optimizer_class: type[OptimizerT],
    model: Layer,
    *,
    parameters: Pattern | Iterable[object] | None = None,
    grad_clip: ClipGradBase | None = None,
    **settings: object,
) -> OptimizerT:
    """Build `optimizer_class(**settings)` for a Layer, with every parameter's attributes in force.

    `grad_clip` covers the parameters that have no clip. `parameters` defaults to all of the model's. It
    is a selection, patterns or parameters, or a list of Paddle's group dicts with these as "params".
    """
    from hubdesc.train.optimizers import make

    optimizer: OptimizerT = make.build(optimizer_class, model, parameters, grad_clip, settings)
    return optimizer


def schedule_of(optimizer: Optimizer) -> LRScheduler:
    """The learning-rate schedule of an optimizer, such as one that `Module.restore_optimizer` built."""
    from hubdesc.model.clips.internals import inner_optimizer
    from hubdesc.train import internals
    from hubdesc.train.optimizers import construction, schedules

    optimizer = inner_optimizer(optimizer)
    construction.require_optimizer(optimizer)
    schedule: LRScheduler = internals.learning_rate_of(optimizer)
    if not schedules.is_schedule(schedule):
        raise UsageError(f"this {type(optimizer).__name__} has a constant learning rate, and no schedule")
    return schedule
