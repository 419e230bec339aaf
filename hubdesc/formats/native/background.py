"""Writing in another thread, so that a failure is never lost."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

_THREAD = "hubdesc-background"
_OPEN: weakref.WeakSet[Background] = weakref.WeakSet()


class Background:
    """One piece of work at a time."""

    def __init__(self, on_close: Callable[[], None]) -> None:
        self._on_close = on_close
        self._thread = ThreadPoolExecutor(1, _THREAD)
        self._pending: Future[None] | None = None
        self._process = os.getpid()
        _OPEN.add(self)

    def start(self, work: Callable[[], None]) -> None:
        self._pending = self._thread.submit(work)

    def wait(self) -> None:
        while pending := self._pending:
            error = pending.exception()  # an interrupt here leaves the work pending
            if self._pending is pending:  # or else a signal's handler has waited for it meanwhile
                self._pending = None
                if error:
                    raise error

    def let_finish(self) -> None:
        if self._pending and os.getpid() == self._process:
            self._pending.exception()

    def close(self) -> None:
        if os.getpid() != self._process:  # a loader's forked worker has a copy, and no thread
            return
        try:
            self.wait()
        finally:
            self._thread.shutdown(wait=not _is_background())
            self._on_close()

    def abandon(self) -> None:
        """Close where nobody can catch an error: in the garbage collector, or at the program's end."""
        if _is_background() and self._pending and not self._pending.done():
            self._pending.add_done_callback(lambda _: self.abandon())
            return
        try:
            self.close()
        except Exception:
            traceback.print_exc()
            _FAILURES.append(_FailingExit())


def _is_background() -> bool:
    return threading.current_thread().name.startswith(_THREAD)


class _FailingExit:
    """Python ignores what an exit hook raises. This is freed after the last of them, and sets the status."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._streams = sys.stdout, sys.stderr
        self._getpid, self._exit, self._suppress = os.getpid, os._exit, contextlib.suppress  # may go first

    def __del__(self) -> None:
        if self._getpid() == self._process:
            for stream in self._streams:
                with self._suppress(Exception):
                    stream.flush()
            self._exit(1)


_FAILURES: list[_FailingExit] = []


def _let_all_finish() -> None:
    for background in list(_OPEN):
        background.let_finish()


# At exit Python refuses work for thread pools before it runs `atexit`, and a write needs them.
# These hooks run last to first, so this one runs before that of the pools.
threading._register_atexit(_let_all_finish)  # type: ignore[attr-defined]
