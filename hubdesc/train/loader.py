"""ResumableLoader: which epoch a run is in. `epochs` and `streams` know how to enter one."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hubdesc.errors import UsageError

if TYPE_CHECKING:
    from paddle.io import DataLoader


class _NoLengthError(ValueError, TypeError):
    """For a stream, training loops expect Paddle's ValueError, and `list` expects a TypeError."""


@dataclass
class _Open:
    """The epoch whose loop has not come to its end."""

    number: int
    epoch: Any
    is_left: bool = False  # by `break`, while the loop over `epochs` goes on
    error: BaseException | None = None  # the one that was being handled when its loop began


class ResumableLoader:
    """Wraps a DataLoader so that a run can resume in the middle of an epoch.

    Use the wrapper in place of `loader`, whose attributes it has, and pass the wrapper in `state=`. After a
    restore, the next iteration gives the rest of the saved epoch, or the next epoch if no batch was left. A
    batch's random numbers depend only on the run, the epoch and the batch's position.
    """

    def __init__(self, loader: DataLoader) -> None:
        from paddle import io

        from hubdesc.train.epochs import Drawer
        from hubdesc.train.streams import Streamer

        if not issubclass(type(loader), io.DataLoader):
            raise UsageError(f"ResumableLoader takes a paddle.io.DataLoader, not {type(loader).__name__}")
        self._loader = loader
        self._data: Any = (Streamer if isinstance(loader.dataset, io.IterableDataset) else Drawer)(loader)
        self._seed: str | None = None  # the run's, from the first iteration on
        self._begun = self._passes = 0  # a loop may pass over the data twice in what it calls an epoch
        self._open: _Open | None = None
        self._is_restored = False  # then the next iteration goes on with it
        self._is_counted = False  # by `epochs`
        self._sources: Any = None  # the restored ones, until the resumed epoch's loop begins

    if not TYPE_CHECKING:
        # Training loops ask `isinstance(loader, DataLoader)` before they call the sampler's `set_epoch`.
        __class__ = property(lambda self: type(vars(self).get("_loader", self)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_loader":
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_loaders = not name.startswith("_") and name in vars(self._loader)
        object.__setattr__(self._loader if is_loaders else self, name, value)

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        try:
            return len(self._loader)
        except ValueError as error:
            raise _NoLengthError(*error.args) from None

    def __call__(self) -> Iterator[Any]:
        return iter(self)

    def __iter__(self) -> Iterator[Any]:
        from hubdesc.train import generators
        from hubdesc.train.internals import loader as loader_internals

        self._seed = self._seed or generators.run_seed()
        opened = self._open if self._is_restored else None
        if opened and self._is_counted:  # undo what the code before this loop has done a second time
            self._data.set_sources(self._sources)
        if opened and not self._is_counted and self._data.is_spent(opened.epoch):
            opened = None
        may_be_empty = opened is None or self._is_counted
        opened = opened or self._begin()
        opened.error = sys.exc_info()[1]
        self._enter(opened)
        return loader_internals.through_subclass(self._loader, self._batches(opened, may_be_empty))

    @property
    def position(self) -> tuple[int, int]:
        """The epoch, and the number of batches that were handed out. After an epoch, the next epoch and 0."""
        return (self._open.number, self._open.epoch.done) if self._open else (self._begun, 0)

    def epochs(self, total: int) -> Iterator[int]:
        """Yield the numbers in `range(total)` of the epochs that are left, for the outer loop of a training.

        An epoch that was saved at the last batch comes again without batches, so that the code after the
        inner loop runs.
        """
        from hubdesc.train import generators

        first, self._is_counted = self._begun, True
        if self._is_restored and self._open:
            first, self._sources = self._open.number, {**self._sources, "global": generators.global_state()}
        try:
            for number in range(first, total):
                yield number
                self._begun, self._open, self._is_restored = number + 1, None, False
        finally:
            self._is_counted = False

    def state_dict(self) -> dict[str, Any]:
        """Return the position and the random state. Raise if the batches could not be drawn again."""
        self._data.require_resumable()
        state = {"epochs": self._begun, "passes": self._passes, "seed": self._seed, "open": None}
        if (opened := self._open) and not self._is_given_up(opened):
            state["open"] = self._data.describe(opened.epoch)
        return {**state, "sources": self._data.sources()}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to the position in `state`, check that the epoch is the same, and set the global generators."""
        before = self._data.sources()
        try:
            opened = state["open"] and _Open(state["epochs"] - 1, self._data.reopen(state["open"]))
            self._data.set_sources(state["sources"])
        except BaseException:
            self._data.set_sources(before)
            raise
        self._begun, self._open, self._is_restored = state["epochs"], opened, True
        self._sources = state["sources"]
        self._seed, self._passes = state.get("seed"), state.get("passes", self._begun)

    def _is_given_up(self, opened: _Open) -> bool:
        """A loop that an exception has ended, or that was left with the loop around it, is to go on."""
        return opened.is_left and self._is_counted and sys.exc_info()[1] is opened.error

    def _enter(self, opened: _Open) -> None:
        own = vars(self)  # `__setattr__` would slow each batch
        own["_begun"], own["_open"], own["_is_restored"] = opened.number + 1, opened, False

    def _begin(self) -> _Open:
        opened = _Open(self._begun, self._data.begin())
        self._passes += 1
        return opened

    def _batches(self, opened: _Open, may_be_empty: bool) -> Iterator[Any]:
        from hubdesc.train.internals.loader import data_rank

        key, done = f"{self._seed}/{data_rank(self._loader)}/{self._passes}", opened.epoch.done
        with closing(self._data.load(opened.epoch, key)) as batches:
            for batch in batches:
                self._enter(opened)  # again, as a restore that was undone has put a copy in its place
                try:
                    yield batch
                except GeneratorExit:
                    opened.is_left = self._is_counted
                    raise
        self._open = None
        if opened.epoch.done == done and not may_be_empty:  # a stream had been saved at its last batch
            yield from self._batches(self._begin(), may_be_empty=True)
