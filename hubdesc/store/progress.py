"""Lets a caller watch long work. The library itself prints nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Protocol


class Watcher(Protocol):
    def begin(self, work: str, total_bytes: int | None) -> None: ...

    def advance(self, count: int) -> None: ...


_WATCHER: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextlib.contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def begin(work: str, total_bytes: int | None) -> None:
    if watcher := _WATCHER.get():
        watcher.begin(work, total_bytes)


def advance(count: int) -> None:
    if watcher := _WATCHER.get():
        watcher.advance(count)
