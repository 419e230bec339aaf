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
    """Build `optimizer_class(**settings)` for a Layer, with every parameter's attributes in force.

    `grad_clip` covers the parameters that have no clip. `parameters` defaults to all of the model's. It
    is a selection, patterns or parameters, or a list of Paddle's group dicts with these as "params".
    """
    from hubdesc.train.building import make

    optimizer: OptimizerT = make(optimizer_class, model, parameters, grad_clip, settings)
    return optimizer


def schedule_of(optimizer: Optimizer) -> LRScheduler:
    """The learning-rate schedule of an optimizer, such as one that `Module.restore_optimizer` built."""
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
    """The global generators of Python, NumPy and Paddle, on the CPU and on the current kind of device.

    It holds nothing itself, so any instance serves.
    """

    def state_dict(self) -> dict[str, Any]:
        """The generators as they are at this moment."""
        from hubdesc.train import generators

        return generators.global_state()

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Put the generators back. Warns if the state comes from other devices."""
        from hubdesc.train import generators

        generators.set_global_state(state)
