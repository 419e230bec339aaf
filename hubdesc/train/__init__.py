"""What a training run holds besides its model: optimizers, schedules, the data loader and random state.

The public names are here. They import the rest of the room, and so Paddle, when they are used.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from hubdesc.errors import MismatchError, UsageError, warn

if TYPE_CHECKING:
    from paddle.io import DataLoader
    from paddle.nn import Layer
    from paddle.nn.clip import ClipGradBase
    from paddle.optimizer import Optimizer
    from paddle.optimizer.lr import LRScheduler

    from hubdesc.descriptor.patterns import Pattern
    from hubdesc.train.epochs import Epoch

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
        raise UsageError(f"this {type(optimizer).__name__} has a constant learning rate, and no schedule")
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


class ResumableLoader:
    """Iterate it as you would the DataLoader, once per epoch, and pass it in `state=`.

    After a restore, the next iteration gives the rest of the saved epoch, or the next epoch if no batch
    was left. The batches that it skips are not loaded.
    """

    def __init__(self, loader: DataLoader) -> None:
        from hubdesc.train.epochs import Drawer

        self._drawer = Drawer(loader)
        self._loader = loader
        self._begun = 0
        self._open: Epoch | None = None  # the epoch whose loop has not ended
        self._is_restored = False  # then the next iteration goes on with it
        self._is_counted = False  # by `epochs`

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        epoch = self._open if self._is_restored else None
        if epoch is None or (epoch.done == len(epoch.batches) and not self._is_counted):
            epoch = self._drawer.draw(self._begun)
        self._enter(epoch)
        return self._batches(epoch, self._drawer.load(epoch))

    def epochs(self, total: int) -> Iterator[int]:
        """The numbers of the epochs that are left, out of `range(total)`, for the loop around this loader's.

        An epoch that was saved at its last batch comes again, empty, so that the code after its loop runs.
        """
        first = self._open.number if self._is_restored and self._open else self._begun
        self._is_counted = True
        try:
            for number in range(first, total):
                yield number
                self._begun, self._open, self._is_restored = number + 1, None, False
        finally:
            self._is_counted = False

    def state_dict(self) -> dict[str, Any]:
        """The position, and the generators that decide this epoch's order and the next one's."""
        state: dict[str, Any] = {"epochs": self._begun, "sources": self._drawer.sources(), "open": None}
        if epoch := self._open:
            order = {"start": epoch.start, "batches": len(epoch.batches), "checksum": epoch.checksum}
            state["open"] = {**order, "done": epoch.done, "rank": self._drawer.rank}
            state["open"] |= {"ranks": self._drawer.ranks} if self._drawer.ranks > 1 else {}
        return state

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Draw the saved epoch again, and check that it is the same. Sets the global generators too."""
        before = self._drawer.sources()
        try:
            epoch = state["open"] and self._drawn_again(state["epochs"] - 1, state["open"])
            self._drawer.set_sources(state["sources"])
        except BaseException:
            self._drawer.set_sources(before)
            raise
        self._begun, self._open, self._is_restored = state["epochs"], epoch, True

    def _drawn_again(self, number: int, saved: Mapping[str, Any]) -> Epoch:
        self._drawer.set_sources(saved["start"])
        epoch = self._drawer.draw(number)
        if saved.get("ranks", 1) != self._drawer.ranks:  # the same share of the epoch is done
            epoch.done = saved["done"] * len(epoch.batches) // max(1, saved["batches"])
            if len(epoch.batches) != saved["batches"]:
                warn(
                    f"with another number of ranks an epoch has {len(epoch.batches)} batches and not "
                    f"{saved['batches']}, so it goes on after {epoch.done}, and a few samples may come twice"
                )
            return epoch
        if len(epoch.batches) != saved["batches"]:
            raise MismatchError(f"the saved epoch had {saved['batches']} batches, not {len(epoch.batches)}")
        if epoch.checksum != saved["checksum"] and self._drawer.rank == saved["rank"]:
            raise MismatchError(
                "the loader does not draw the saved epoch's batches again",
                hint="The dataset's length, the batch size and the sampler must be as saved. "
                "A sampler with a source of randomness of its own needs a state dict.",
            )
        epoch.done = saved["done"]
        return epoch

    def _enter(self, epoch: Epoch) -> None:
        self._begun, self._open, self._is_restored = epoch.number + 1, epoch, False

    def _batches(self, epoch: Epoch, loaded: Iterator[Any]) -> Iterator[Any]:
        for batch in loaded:
            epoch.done += 1
            self._enter(epoch)  # again, as a restore that was undone has put a copy in its place
            yield batch
        self._open = None
