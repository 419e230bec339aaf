"""Being the only writer: by the system's lock on a file, or where there is none, by a lease."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from hubdesc.errors import ExistsError, HubDescError, warn
from hubdesc.store import progress, system
from hubdesc.store.stores import Lock, Store

# A lease's holder rewrites it this often, and one that stays the same for six beats is abandoned.
HEARTBEAT_SECONDS = 5.0
_BEATS = 6
_QUIET_SECONDS = 2.0
_IN_USE = "it is in use, by this process or another"
_TAKEN: set[tuple[str, int]] = set()  # each lock that a thread of this process holds or waits for


class Busy(ExistsError):
    """The lock is held, and the caller would not or could not wait."""


class _Wait:
    """Pauses between attempts, and says what for."""

    def __init__(self, label: str, is_quiet: bool) -> None:
        self._label, self._is_quiet = label, is_quiet
        self._began: float | None = None

    def pause(self, outlook: str = "") -> None:
        if self._began is None:
            self._began = time.monotonic()
            progress.begin("Waiting for a lock", None)
        waited = time.monotonic() - self._began
        if waited > _QUIET_SECONDS and not self._is_quiet:
            self._is_quiet = True
            warn(f"waiting for another writer of {self._label!r}{outlook}")
        time.sleep(min(0.005 + waited / 10, HEARTBEAT_SECONDS / 10))


@contextlib.contextmanager
def _once_per_thread(lock: str, wait: bool) -> Iterator[None]:
    """A signal handler that waited for the save that it interrupts would wait for ever."""
    key = lock, threading.get_ident()
    if not wait and lock in dict(_TAKEN.copy()):
        raise Busy(_IN_USE)
    if key in _TAKEN:
        raise Busy("this thread is in the middle of another write to it")
    _TAKEN.add(key)
    try:
        yield
    finally:
        _TAKEN.discard(key)


@contextlib.contextmanager
def file_lock(path: Path, label: str, *, wait: bool, is_quiet: bool = False) -> Iterator[Lock]:
    """Raises `system.NoLocks` where the file system has none. The lock ends with the process."""
    waiting = _Wait(label, is_quiet)
    with _once_per_thread(str(path), wait):
        while (descriptor := system.try_lock(path)) is None:
            if not wait:
                raise Busy(_IN_USE)
            waiting.pause()
        try:
            yield Lock()
        finally:
            system.unlock(path, descriptor)


class Lease(Lock):
    """A file that names its holder, who keeps rewriting it. A holder that stalls loses it."""

    def __init__(self, store: Store, path: str) -> None:
        self._store, self._path = store, path
        self._holder = f"{system.process_name()} {os.urandom(8).hex()} ".encode()
        self._turn = threading.RLock()  # some stores show a file empty while it is rewritten

    @contextlib.contextmanager
    def held(self, *, wait: bool, is_quiet: bool = False) -> Iterator[Lock]:
        released, owner = threading.Event(), os.getpid()
        heart = threading.Thread(target=self._beat, args=(released,), daemon=True)
        with _once_per_thread(f"{self._store.label}/{self._path}", wait):
            self._acquire(wait, _Wait(self._store.label, is_quiet))
            heart.start()
            try:
                yield self
            except FileNotFoundError:
                self.confirm()  # a successor removes what this writer was preparing
                raise
            finally:
                released.set()
                heart.join()
                with contextlib.suppress(HubDescError, OSError):  # it runs out by itself
                    if os.getpid() == owner and self.is_held():
                        self._store.remove(self._path)

    def is_held(self) -> bool:
        with self._turn:
            return (self._store.read(self._path) or b"").startswith(self._holder)

    def regain(self) -> None:
        self._acquire(True, _Wait(self._store.label, is_quiet=False))

    def _write_over(self, old: bytes | None) -> bool:
        return self._store.swap(self._path, old, self._holder + os.urandom(8).hex().encode())

    def _beat(self, released: threading.Event) -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with self._turn, contextlib.suppress(HubDescError, OSError):  # the next beat may get through
                content = self._store.read(self._path)
                if content and content.startswith(self._holder):
                    self._write_over(content)

    def _acquire(self, wait: bool, waiting: _Wait) -> None:
        patience = _BEATS * HEARTBEAT_SECONDS
        seen, silence, looked = None, 0.0, time.monotonic()
        while True:
            content = self._store.read(self._path)
            # While the store or this machine stood still, the holder could not beat either.
            silence, looked = silence + min(time.monotonic() - looked, HEARTBEAT_SECONDS), time.monotonic()
            if content != seen:
                if seen and content and not wait:
                    raise Busy(_IN_USE)
                seen, silence = content, 0.0
            holder = (content or b"").partition(b" ")[0].decode(errors="replace")
            if content is None or system.has_ended(holder) or silence > patience:
                self._write_over(content)
                if self.is_held():
                    return
            waiting.pause(f". If it was killed, its lock runs out after {patience:g} seconds.")
