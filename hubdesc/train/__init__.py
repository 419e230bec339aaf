"""What a training run holds besides its model: optimizers, schedules, the data loader and random state.

The public names are here. They import the rest of the room, and so Paddle, when they are used.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from hubdesc.errors import UsageError
from hubdesc.train.loader import ResumableLoader as ResumableLoader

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
    """Build `optimizer_class(**settings)` for a Layer, so that each parameter's attributes take effect.

    `grad_clip` clips the parameters that have no clip of their own. `parameters` chooses what is trained, and
    defaults to all of the model's parameters. Give a selection, patterns or parameters, or a list of Paddle's
    group dicts that have one of these as "params".
    """
    from hubdesc.train.building import make

    optimizer: OptimizerT = make(optimizer_class, model, parameters, grad_clip, settings)
    return optimizer


def schedule_of(optimizer: Optimizer) -> LRScheduler:
    """Return the learning-rate schedule of `optimizer`. A constant learning rate raises `UsageError`."""
    from hubdesc.train import held, internals, schedules

    optimizer = held.unwrapped(optimizer)
    schedule: LRScheduler = internals.learning_rate_of(optimizer)
    if not schedules.is_schedule(schedule):
        raise UsageError(
            f"this {type(optimizer).__name__} has a constant learning rate, and no schedule",
            hint="Use its get_lr() and set_lr(), or build it with a schedule as learning_rate=.",
        )
    return schedule


class RandomState:
    """An entry for `state=` that stands for the global random generators of Python, NumPy and Paddle.

    Paddle's are those of the CPU and of the current kind of device. All instances are equivalent.
    """

    def state_dict(self) -> dict[str, Any]:
        """Return the state of the generators at this moment."""
        from hubdesc.train import generators

        return generators.global_state()

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Set the generators to `state`, and warn if that state comes from other devices."""
        from hubdesc.train import generators

        generators.set_global_state(state)
