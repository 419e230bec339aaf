"""Keeps ranks from giving up on one that is only busy. Gloo waits 30 seconds, and an upload takes longer."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

_SECONDS = 5.0


class Pulse:
    """Calls `beat` from a thread, whenever the main thread has not had the `line` for a while."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._last = 0.0

    def start(self, beat: Callable[[], object]) -> None:
        self._stopped, self._last = threading.Event(), time.monotonic()
        threading.Thread(target=self._run, args=(beat, self._stopped), daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()

    @contextlib.contextmanager
    def line(self) -> Iterator[None]:
        with self._lock:
            yield
            self._last = time.monotonic()

    def _run(self, beat: Callable[[], object], stopped: threading.Event) -> None:
        with contextlib.suppress(RuntimeError):  # a rank has died, as the main thread will find
            while not stopped.wait(_SECONDS / 5):
                with self._lock:
                    if not stopped.is_set() and time.monotonic() - self._last > _SECONDS:
                        with self.line():
                            beat()
