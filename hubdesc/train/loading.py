"""Loading batches with random numbers of their own, in the loop's thread or in Paddle's workers."""

from __future__ import annotations

import gc
import os
import signal
import threading
import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.util import Finalize
from typing import Any

import numpy as np
import paddle

from hubdesc.errors import UsageError
from hubdesc.train import generators
from hubdesc.train.inert import with_leaves
from hubdesc.train.internals import loader as loader_internals
from hubdesc.train.orders import glance
from hubdesc.train.reach import held_generators, reached

_STOPS = (signal.SIGINT, signal.SIGTERM)


class Seeder:
    """Runs work with the global generators, and those that `holders` reach, seeded by a key."""

    def __init__(self, holders: Any, *, apart_from: Any = None) -> None:
        self._holders, self._apart_from = holders, apart_from
        self._held = self._find()
        self._gaps: list[tuple[Any, int, list[str]]] | None = None

    def run(self, key: str, work: Callable[[], Any]) -> Any:
        if paddle.io.get_worker_info():  # there is no loop that needs the generators back
            generators.seed_all(key, self._held)
            return work()
        with generators.kept(self._held):
            generators.seed_all(key, self._held)
            return work()

    def run_repeatable(self, key: str, work: Callable[[], Any]) -> Any:
        """Work that has made itself a generator, which was therefore not seeded, is done again."""
        result = self.run(key, work)
        if self._gaps is None or any(map(_is_filled, self._gaps)):
            known, self._held, self._gaps = self._held, self._find(), self._find_gaps()
            if self._held.keys() - known.keys():
                return self.run(key, work)
        return result

    def _find_gaps(self) -> list[tuple[Any, int, list[str]]]:
        """Where a generator may yet appear: in a new attribute, or in one that has been None so far."""
        if self._gaps is not None:
            return [(own, len(own), _unset(own, names)) for own, _, names in self._gaps]
        owns = [vars(part) for _, part in pipeline_parts(self._holders)]
        return [(own, len(own), _unset(own, own)) for own in owns]

    def _find(self) -> dict[str, Any]:
        spared = {*map(id, held_generators(self._apart_from).values())}
        return {path: each for path, each in held_generators(self._holders).items() if id(each) not in spared}


def checksum_of(batch: Any) -> int:
    arrays, rest = loader_internals.split(batch)
    plain = with_leaves(rest, lambda leaf: leaf if isinstance(leaf, str | bytes | int | float) else None)
    checksum = zlib.crc32(repr(plain).encode())
    for array in arrays:
        checksum = zlib.crc32(np.asarray(array).tobytes(), checksum)
    return checksum


def pipeline_parts(holders: Any) -> Iterator[tuple[str, Any]]:
    """Each dataset and transform, by its path."""
    return ((path, each) for path, each in reached(holders) if is_pipeline(type(each)))


def is_pipeline(cls: type) -> bool:
    works = any("__call__" in vars(base) or "__getitem__" in vars(base) for base in cls.__mro__)
    return works and bool(cls.__dictoffset__) and cls.__module__ != "builtins" and not issubclass(cls, type)


def _unset(own: Any, names: Iterable[str]) -> list[str]:
    return [name for name in names if own.get(name) is None]


def _is_filled(gap: tuple[Any, int, list[str]]) -> bool:
    own, size, names = gap
    return len(own) > size or _unset(own, names) != names


class Workplace:
    """Does jobs in order. `prepare` is called where they are done, and returns the function that does one."""

    def __init__(self, loader: Any, prepare: Callable[[], Callable[[Any], Any]]) -> None:
        self._loader, self._prepare = loader, prepare
        self._idle: tuple[_Crew, list[Any]] | None = None  # persistent workers, and what they have copies of

    def results(self, jobs: Iterable[Any], *, keep_for: object = None) -> Generator[Any, None, None]:
        """Persistent workers stay only if `keep_for` is given, and for as long as it is equal."""
        loader = self._loader
        if not loader.num_workers:
            # Paddle's thread would load ahead, with the same global generators that the loop is using.
            work = self._prepare()
            for job in jobs:
                batch = work(job)  # kept while the next is made, or malloc gives its pages back each time
                yield loader_internals.as_tensors(batch, loader)
            return
        keeps = keep_for is not None and loader_internals.keeps_workers(loader)
        settings = [keep_for, *_settings(loader)] if keeps else []
        crew, self._idle = self._take_idle(settings) or _Crew(loader, self._prepare), None
        try:
            yield from crew.results(jobs)
            if keeps:
                self._idle = crew, settings
        finally:
            if not self._idle or self._idle[0] is not crew:
                crew.stop()

    def _take_idle(self, settings: list[Any]) -> _Crew | None:
        """Workers that have missed a `dataset.set_epoch` would load otherwise than a resumed run's."""
        if self._idle and self._idle[1] != settings:
            self._idle[0].stop()
            return None
        return self._idle[0] if self._idle else None

    def __del__(self) -> None:
        if self._idle:
            self._idle[0].stop()


def _settings(loader: Any) -> list[Any]:
    return [(path, _glance(each)) for path, each in reached((loader.dataset, loader.collate_fn))]


def _glance(value: Any) -> Any:
    cls = type(value)
    if (rows := glance(value)) is not None:
        return id(value), rows
    if issubclass(cls, str | bytes):
        return hash(value)
    is_number = issubclass(cls, int | float | np.generic) or (cls is np.ndarray and not value.ndim)
    return repr(value) if is_number else cls


@contextmanager
def _ready_to_fork() -> Iterator[None]:
    """A worker that collected a reader of its parent's would wait for ever for that reader's threads."""
    was_frozen, mask = gc.get_freeze_count(), signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    gc.freeze()
    try:
        with generators.kept({}):  # Paddle draws a seed for its workers
            yield
    finally:
        if not was_frozen:
            gc.unfreeze()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Crew:
    """Paddle's workers. To them it is both the dataset and the batch sampler."""

    def __init__(self, loader: Any, prepare: Callable[[], Callable[[Any], Any]]) -> None:
        self._loader, self._prepare, self._parent = loader, prepare, os.getpid()
        self._twin = loader_internals.with_jobs(loader, self, self, self._start)
        self._iterator: Any = None
        # It runs once, in this process only, and at the latest before multiprocessing waits for its children.
        self.stop = Finalize(None, self._stop, exitpriority=100)

    def results(self, jobs: Iterable[Any]) -> Iterator[Any]:
        self._jobs, self._sent = jobs, 0
        with _ready_to_fork():
            self._iterator = iter(self._twin)
        received = 0
        for result in self._iterator:
            received += 1
            yield result
        if received < self._sent:
            raise UsageError(
                "the DataLoader's workers have ended before the epoch was complete",
                hint="Check the memory, and look for the workers' own error with num_workers=0.",
            )

    def __iter__(self) -> Iterator[list[Any]]:
        for job in self._jobs:
            self._sent += 1
            yield [job]

    def __getitem__(self, job: Any) -> Any:
        return self._work(job)

    def _stop(self) -> None:
        if self._iterator is not None:
            loader_internals.stop_workers(self._iterator)
        self._iterator = self._twin = None  # a cycle would be left for the next fork to collect

    def _start(self, worker: int) -> None:
        # A signal to the whole process group must leave the loop its batches until the run is saved.
        for number in _STOPS:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
        threading.Thread(target=self._end_with_parent, daemon=True).start()
        loader_internals.show_in_worker(self._loader.dataset)
        if self._loader.worker_init_fn:
            self._loader.worker_init_fn(worker)
        self._work = self._prepare()

    def _end_with_parent(self) -> None:
        while os.getppid() == self._parent:
            time.sleep(0.2)
        loader_internals.release_shared_memory()
        os._exit(0)
