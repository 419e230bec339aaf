"""ResumableLoader: which epoch a run is in. `epochs` and `streams` know how to enter one."""

from __future__ import annotations

import gc
import itertools
import sys
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hubdesc.errors import UsageError

if TYPE_CHECKING:
    from paddle.io import DataLoader


# The loaders whose `epochs` has yielded a restored epoch, until the loop over that has ended.
_RESUMING: weakref.WeakSet[ResumableLoader] = weakref.WeakSet()


class _NoLengthError(ValueError, TypeError):
    """For a stream, training loops expect Paddle's ValueError, and `list` expects a TypeError."""


@dataclass
class _Open:
    """The epoch whose loop has not come to its end."""

    number: int
    epoch: Any
    lap: int = 0  # how often the loop had gone over the data before, in this turn of `epochs`
    outset: Any = None  # the sources as they were when that turn began
    is_left: bool = False  # by `break`, while the loop over `epochs` goes on
    error: BaseException | None = None  # the one that was being handled when its loop began


@dataclass
class _Turn:
    """The epoch that `epochs` has yielded."""

    number: int
    outset: Any
    undo: list[Callable[[], None]]  # for what runs a second time before a resumed epoch's loop
    laps: int = 0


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
        self._turn: _Turn | None = None
        self._may_be_cycled: weakref.ref[Iterator[Any]] | None = None
        self._is_cycled = False
        self._saved: Mapping[str, Any] = {}  # the restored state
        self._keep: Callable[[], list[Callable[[], None]]] = list  # a restore sets it, with `rerun.guard`
        self._held_elsewhere: Collection[int] = ()  # the ids of what other entries hold; a save sets them
        self._before: tuple[int, int, bool] | None = None  # the position before a loop outside `epochs`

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

        self._data.settle()
        self._seed = self._seed or generators.run_seed()
        opened, turn = self._open if self._is_restored else None, self._turn
        self._before = None if turn else (self._begun, opened.epoch.done if opened else 0, self._is_restored)
        if turn:
            turn.laps += 1
        else:
            self._data.mark()
        if opened and turn:
            if turn.laps <= opened.lap:  # the save came in a later loop of this epoch
                return iter(())
            self._undo(turn)
        # One that is zipped with a resumed loader is still in its epoch, also with no batch left.
        stays = turn is not None or bool(_RESUMING)
        if opened and not stays and self._data.is_spent(opened.epoch):
            opened = None
        may_be_empty = opened is None or stays
        opened = opened or self._begin()
        opened.error = sys.exc_info()[1]
        self._enter(opened)
        batches = loader_internals.through_subclass(self._loader, self._batches(opened, may_be_empty))
        if "cycle" in sys._getframe(1).f_code.co_names:  # else the search is not worth its time
            self._may_be_cycled = weakref.ref(batches)
        return batches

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

        if self._before and self._open and self._open.epoch.done <= self._before[1] + 1:
            # The program has only looked at a batch, as `next(iter(loader))` does.
            self._begun, self._open, self._is_restored = self._before[0], None, False
            if self._before[2]:
                self.set_state_dict(self._saved)
        self._data.settle()
        self._before, opened = None, self._open if self._is_restored else None
        if opened and not self._saved.get("is_waiting"):
            sources = {**self._saved["sources"], "global": generators.global_state()}
            self._saved = {**self._saved, "sources": sources}
        turn = None
        try:
            for number in range(opened.number if opened else self._begun, total):
                undo, self._keep = self._keep() if opened else [], list
                if opened and opened.outset:  # the code before the loop is to draw what it drew before
                    self._data.set_sources(opened.outset)
                self._turn = turn = _Turn(number, opened.outset if opened else self._data.sources(), undo)
                self._data.mark()
                (_RESUMING.add if opened else _RESUMING.discard)(self)
                yield number
                if opened and self._is_restored:  # the inner loop was skipped
                    self._undo(turn)
                self._begun, self._open, self._is_restored, opened = number + 1, None, False, None
        finally:
            if self._turn is turn:  # a later call may have begun before this one is collected
                self._turn = None
                _RESUMING.discard(self)

    def state_dict(self) -> dict[str, Any]:
        """Return the position and the random state. Raise if the batches could not be drawn again."""
        if self._is_cycled:
            raise UsageError(
                "itertools.cycle repeats one epoch from memory, which a resumed run would lack",
                hint="For endless batches, use (batch for _ in itertools.count() for batch in loader).",
            )
        self._data.require_resumable()
        state = {"epochs": self._begun, "passes": self._passes, "seed": self._seed, "open": None}
        if (opened := self._open) and not self._is_given_up(opened):
            state |= {"open": self._data.describe(opened.epoch), "lap": opened.lap, "outset": opened.outset}
            if self._is_restored and self._turn:  # the generators are not yet back where they were saved
                return {**state, "sources": self._saved["sources"], "is_waiting": True}
        return {**state, "sources": self._data.to_save(self._data.sources(), self._held_elsewhere)}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to the position in `state`, check that the epoch is the same, and set the global generators."""
        before = self._data.sources()
        try:
            epoch = state["open"] and self._data.reopen(state["open"])
            self._data.set_sources(state["sources"])
        except BaseException:
            self._data.set_sources(before)
            raise
        self._data.expect(state["sources"])
        self._open = epoch and _Open(state["epochs"] - 1, epoch, state.get("lap", 0), state.get("outset"))
        self._begun, self._is_restored, self._saved, self._before = state["epochs"], True, state, None
        self._seed, self._passes = state.get("seed"), state.get("passes", self._begun)

    def _undo(self, turn: _Turn) -> None:
        while turn.undo:
            turn.undo.pop()()
        self._data.set_sources(self._saved["sources"])

    def _is_given_up(self, opened: _Open) -> bool:
        """A loop that an exception has ended, or that was left with the loop around it, is to go on."""
        return opened.is_left and self._turn is not None and sys.exc_info()[1] is opened.error

    def _enter(self, opened: _Open) -> None:
        own = vars(self)  # `__setattr__` would slow each batch
        own["_begun"], own["_open"], own["_is_restored"] = opened.number + 1, opened, False

    def _begin(self) -> _Open:
        epoch, turn = self._data.begin(), self._turn
        self._passes += 1
        return _Open(turn.number, epoch, turn.laps - 1, turn.outset) if turn else _Open(self._begun, epoch)

    def _batches(self, opened: _Open, may_be_empty: bool) -> Iterator[Any]:
        from hubdesc.train.internals.loader import data_rank

        if self._may_be_cycled:
            holders, self._may_be_cycled = gc.get_referrers(self._may_be_cycled() or self), None
            self._is_cycled |= itertools.cycle in map(type, holders)
        key, done = f"{self._seed}/{data_rank(self._loader)}/{self._passes}", opened.epoch.done
        with closing(self._data.load(opened.epoch, key)) as batches:
            for batch in batches:
                self._enter(opened)  # again, as a restore that was undone has put a copy in its place
                try:
                    yield batch
                except GeneratorExit:
                    opened.is_left = self._turn is not None
                    raise
        self._open, self._keep = None, list
        _RESUMING.discard(self)
        if opened.epoch.done == done and not may_be_empty:  # a stream had been saved at its last batch
            yield from self._batches(self._begin(), may_be_empty=True)
