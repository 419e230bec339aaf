"""One piece of work at a time in another thread, whose failure is never lost."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

_THREAD = "hubdesc-background"
_OPEN: weakref.WeakSet[Background] = weakref.WeakSet()


class Background:
    def __init__(self, on_close: Callable[[], None]) -> None:
        self._on_close = on_close
        self._thread = ThreadPoolExecutor(1, _THREAD)
        self._pending: Future[None] | None = None
        self._process = os.getpid()
        _OPEN.add(self)

    def start(self, work: Callable[[], None]) -> None:
        self._pending = self._thread.submit(work)

    def wait(self) -> None:
        if self._pending:
            error = self._pending.exception()  # an interrupt here leaves the work pending
            self._pending = None
            if error:
                raise error

    def let_finish(self) -> None:
        if self._pending and os.getpid() == self._process:
            self._pending.exception()

    def close(self) -> None:
        if os.getpid() != self._process:  # a loader's forked worker has a copy, and no thread
            return
        if threading.current_thread().name.startswith(_THREAD):  # the garbage collector ran there
            self._thread.submit(self._on_close)
            return
        try:
            self.wait()
        finally:
            self._thread.shutdown()
            self._on_close()


def _let_all_finish() -> None:
    for background in list(_OPEN):
        background.let_finish()


# At exit Python refuses work for thread pools before it runs `atexit`, and a write needs them.
# These hooks run last to first, so this one runs before that of the pools.
threading._register_atexit(_let_all_finish)  # type: ignore[attr-defined]
