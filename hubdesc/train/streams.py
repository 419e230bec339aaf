"""The epochs of an IterableDataset, which is entered through its state dict, or else by replaying it."""

from __future__ import annotations

import io
import itertools
import multiprocessing.queues
import queue
import socket
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import paddle

from hubdesc.errors import MismatchError, UsageError
from hubdesc.train import generators
from hubdesc.train.attributes import Attributes, held_by
from hubdesc.train.entries import copied, setter_of
from hubdesc.train.epochs import has_state_dict
from hubdesc.train.internals import loader as loader_internals
from hubdesc.train.loading import Seeder, Workplace, checksum_of
from hubdesc.train.reach import held_generators

_USED_UP = (Iterator, queue.Queue, queue.SimpleQueue, multiprocessing.queues.Queue, socket.socket)


@dataclass(frozen=True)
class Cursor:
    """Where one worker is in its copy of the dataset."""

    state: Any  # with a state dict, the state after `done` batches; without, the one before the first
    done: int = 0
    first: int | None = None  # the checksum of the first batch, which a replay must give again
    is_ended: bool = False


@dataclass
class Pass:
    cursors: list[Cursor]
    turn: int = 0  # the workers take turns, also those that have ended
    done: int = 0


@dataclass
class _Report:
    """What comes with each batch. Paddle passes it on untouched, as it is no container."""

    cursor: Cursor | None = None
    has_batch: bool = False
    repeats: bool = True


class Streamer:
    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self._state = _DatasetState(loader.dataset)
        self._carried: list[Any] = []  # persistent workers begin an epoch as they ended the last
        self._is_checked = self._state.is_own
        self._repeats = self._state.is_own or not _holds_one_shot(loader.dataset)

    def settle(self) -> None:
        """All that has changed in a stream since it was wrapped is state, and the program owes nothing."""

    def mark(self) -> None:
        pass

    def expect(self, sources: Mapping[str, Any]) -> None:
        pass

    def to_save(self, sources: Mapping[str, Any], held: Collection[int]) -> Mapping[str, Any]:
        return sources

    def begin(self) -> Pass:
        count = max(1, self._loader.num_workers)
        states = self._carried if len(self._carried) == count else [self._state.get()] * count
        return Pass([Cursor(state) for state in states])

    def is_spent(self, epoch: Pass) -> bool:
        return all(cursor.is_ended for cursor in epoch.cursors)

    def load(self, epoch: Pass, key: str) -> Generator[Any, None, None]:
        if self.is_spent(epoch):
            return
        loader, count, first = self._loader, len(epoch.cursors), epoch.turn
        cursors, checks = list(epoch.cursors), self._repeats and not self._is_checked

        def prepare() -> Callable[[int], Any]:
            readers = [
                _read(loader, self._state, cursor, f"{key}/{at}", checks) for at, cursor in enumerate(cursors)
            ]
            idle = (_Report(), np.zeros(1))
            return lambda turn: next(readers[turn % count], idle) if turn >= first else idle

        turns = range(first - first % count, 2**62)
        with closing(Workplace(loader, prepare).results(turns)) as results:
            for turn, (report, batch) in zip(turns, results, strict=False):
                if report.cursor is None:
                    continue
                epoch.cursors[turn % count], epoch.turn = report.cursor, turn + 1
                self._repeats &= report.repeats
                self._is_checked = True
                if loader_internals.keeps_workers(loader):
                    self._carried = [cursor.state for cursor in epoch.cursors]
                if report.has_batch:
                    epoch.done += 1
                    yield batch
                if self.is_spent(epoch):
                    return

    def describe(self, epoch: Pass) -> dict[str, Any]:
        cursors = [dict(vars(cursor)) for cursor in epoch.cursors]
        return {"cursors": cursors, "turn": epoch.turn, "done": epoch.done, "layout": self._layout()}

    def require_resumable(self) -> None:
        if not self._repeats:
            raise UsageError(
                f"{type(self._loader.dataset).__name__} does not give the same samples when it is "
                "iterated again, so it cannot be resumed by replaying it",
                hint="Give it state_dict() and set_state_dict(), or open its source in __iter__.",
            )

    def reopen(self, saved: Mapping[str, Any]) -> Pass:
        if "cursors" not in saved:
            raise MismatchError("this loader has an IterableDataset, and the saved one had none")
        epoch = Pass([Cursor(**cursor) for cursor in saved["cursors"]], saved["turn"], saved["done"])
        if not self.is_spent(epoch) and saved["layout"] != self._layout():
            raise MismatchError(
                f"the saved epoch was read with {saved['layout']}, and this loader has {self._layout()}",
                hint="These decide an IterableDataset's batches. Change them from a step after an epoch.",
            )
        return epoch

    def sources(self) -> dict[str, Any]:
        return {"global": generators.global_state(), "dataset": self._state.get(), "carried": self._carried}

    def set_sources(self, sources: Mapping[str, Any]) -> None:
        if "dataset" not in sources:
            raise MismatchError("this loader has an IterableDataset, and the saved one had none")
        self._state.set(sources["dataset"])
        self._carried = sources["carried"]
        generators.set_global_state(sources["global"])

    def _layout(self) -> dict[str, Any]:
        loader = self._loader
        ranks = paddle.distributed.get_world_size()
        return {"batch_size": loader.batch_size, "workers": max(1, loader.num_workers), "ranks": ranks}


class _DatasetState:
    def __init__(self, dataset: Any) -> None:
        self.is_own = has_state_dict(dataset)
        self._dataset = dataset
        self._attributes = None if self.is_own else Attributes(dataset)

    def get(self, held: Mapping[str, Any] | None = None) -> dict[str, Any]:
        if self._attributes:
            return self._attributes.state()
        states = generators.states_of(held_generators(self._dataset) if held is None else held)
        return {"state_dict": copied(dict(self._dataset.state_dict())), "generators": states}

    def set(self, state: Mapping[str, Any]) -> None:
        if self.is_own != ("state_dict" in state):
            raise MismatchError("of this dataset and the saved one, only one has a state dict")
        if self._attributes:
            self._attributes.set_state(state)
        else:
            generators.set_states(held_generators(self._dataset), state["generators"])
            setter_of(self._dataset)(copied(state["state_dict"]))


def _read(loader: Any, state: _DatasetState, cursor: Cursor, key: str, checks: bool) -> Iterator[Any]:
    """One worker's batches from its cursor on, each with a report."""
    if cursor.is_ended:
        return
    dataset, size = loader.dataset, loader.batch_size or 1
    collate = loader_internals.collate_of(loader)
    # Workers and ranks often shuffle with equal generators to split one order, so those are not seeded.
    seeder, held = Seeder(loader.collate_fn, apart_from=dataset), held_generators(dataset)

    def opened() -> Iterator[Any]:
        yield from dataset

    def take(samples: Iterator[Any], at: int, *, is_wanted: bool = True) -> tuple[int, Any]:
        taken = seeder.run(f"{key}/{at}", lambda: list(itertools.islice(samples, size)))
        if not is_wanted or not taken or (loader.drop_last and len(taken) < size):
            return len(taken), None
        return len(taken), seeder.run(f"{key}/{at}/collate", lambda: collate(taken))

    # Without workers the dataset is already there, and its setter need not expect to be called idly.
    if loader_internals.keeps_workers(loader) or (cursor.done and (loader.num_workers or not state.is_own)):
        state.set(cursor.state)
    repeats, samples = True, opened()
    if checks and not cursor.done:
        before = state.get()
        cursor = replace(cursor, first=checksum_of(take(opened(), 0)[1]))
        state.set(before)
    for at in range(0 if state.is_own else cursor.done):
        count, batch = take(samples, at, is_wanted=at == 0)
        if count < size or (at == 0 and checksum_of(batch) != cursor.first):
            raise MismatchError(
                f"{type(dataset).__name__} does not give the saved epoch's samples again",
                hint="Its data and their order must be as they were when the step was saved.",
            )
    while not cursor.is_ended:
        count, batch = take(samples, cursor.done)
        if state.is_own and not count and not cursor.done:  # its state was that of the last epoch's end
            count, batch = take(samples := opened(), 0)
        if not cursor.done and not state.is_own:
            first = checksum_of(batch)
            repeats, cursor = cursor.first in (None, first), replace(cursor, first=first)
        cursor = replace(cursor, done=cursor.done + 1, is_ended=count < size)
        if loader.num_workers and (state.is_own or cursor.is_ended):
            cursor = replace(cursor, state=state.get(held))
        yield _Report(cursor, batch is not None, repeats), np.zeros(1) if batch is None else batch


def _holds_one_shot(dataset: Any) -> bool:
    """Reading such a source to check it would take samples from it. A file can be rewound."""
    return any(_is_used_up(part) for _, part in held_by(dataset) if not isinstance(part, paddle.io.Dataset))


def _is_used_up(source: Any) -> bool:
    if isinstance(source, io.IOBase):
        return not source.closed and source.readable() and not source.seekable()
    return isinstance(source, _USED_UP)
