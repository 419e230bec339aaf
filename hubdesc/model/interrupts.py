"""Keeps Ctrl-C from cutting a change to a model in two."""

from __future__ import annotations

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

Handler = Callable[[int, FrameType | None], object]

_SIGNALS = tuple(map(int, signal.valid_signals()))


@contextlib.contextmanager
def handlers_wrapped(wrapper: Callable[[Handler, int, FrameType | None], object]) -> Iterator[None]:
    """Inside, a signal that has a Python handler calls `wrapper` with that handler."""
    with contextlib.ExitStack() as afterwards:
        if threading.current_thread() is threading.main_thread():  # handlers run, and raise, only there
            for number in _SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    afterwards.callback(signal.signal, number, handler)
                    signal.signal(number, functools.partial(wrapper, handler))
        yield


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off every Python signal handler, since any may raise, until the block has ended."""
    pending: dict[int, Callable[[], object]] = {}
    is_holding = False

    def receive(handler: Handler, number: int, frame: FrameType | None) -> None:
        if is_holding:
            pending[number] = functools.partial(handler, number, frame)
        else:  # while the handlers are being swapped
            handler(number, frame)

    # The handlers are back before those that are pending run, so that one may install another.
    with contextlib.ExitStack() as afterwards, handlers_wrapped(receive):
        is_holding = True
        try:
            yield
        finally:
            is_holding = False
            for call in reversed(pending.values()):
                afterwards.callback(call)
