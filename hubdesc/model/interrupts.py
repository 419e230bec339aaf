"""Keeps Ctrl-C from cutting a change to a model in two."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

_SIGNALS = tuple(map(int, signal.valid_signals()))


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off every Python signal handler, since any may raise, until the block has ended."""
    if threading.current_thread() is not threading.main_thread():
        yield  # handlers run, and raise, in the main thread only
        return
    handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
    pending: dict[int, FrameType | None] = {}
    is_holding = False

    def receive(number: int, frame: FrameType | None) -> None:
        if is_holding:
            pending[number] = frame
        else:  # while the handlers are being swapped
            handlers[number](number, frame)

    with contextlib.ExitStack() as afterwards:
        for number in _SIGNALS:
            if callable(handler := signal.getsignal(number)):
                handlers[number] = handler
                afterwards.callback(signal.signal, number, handler)
                signal.signal(number, receive)
        is_holding = True
        try:
            yield
        finally:
            swapped = afterwards.pop_all()
            is_holding = False
            for number, frame in reversed(pending.items()):
                afterwards.callback(handlers[number], number, frame)
            swapped.close()  # first, so that a handler may install another
