"""Keeps Ctrl-C from getting lost: Paddle's tracer swallows an exception in places, or raises another."""

from __future__ import annotations

import functools
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any


class Interrupts:
    """Remembers what a signal's handler raised inside the `with` block, and raises it at the end."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._raised: BaseException | None = None
        self._postponing = False

    def __enter__(self) -> Interrupts:
        if threading.current_thread() is threading.main_thread():  # only there do handlers run
            for number in signal.valid_signals():
                if callable(handler := signal.getsignal(number)):
                    self._handlers[number] = handler
                    signal.signal(number, functools.partial(self._handle, handler))
        return self

    def __exit__(self, *exception: object) -> None:
        self.postpone()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self.check()

    def check(self) -> None:
        if self._raised is not None:
            raise self._raised from None

    def postpone(self) -> None:
        """What follows must finish: an interrupt waits for the end of the block."""
        self._postponing = True

    def _handle(self, handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            self._raised = error
            if not self._postponing:
                raise
