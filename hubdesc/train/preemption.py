"""SIGTERM and Ctrl-C in a training run: putting them off, and knowing when a call comes from a handler."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

_STOPS = (signal.SIGTERM, signal.SIGINT)
_SIGNALS = tuple(signal.valid_signals())


class Preemption:
    """Between `hold` and `release`, a first signal only sets `pending`."""

    def __init__(self) -> None:
        self.pending = 0
        self.is_holding = False
        self._previous: dict[int, Any] = {}
        self._process = os.getpid()

    def hold(self) -> None:
        self.is_holding = True
        for number in _STOPS if _is_main_thread() else ():
            handler = signal.getsignal(number)
            if handler not in (signal.SIG_IGN, None) and number not in self._previous:
                self._previous[number] = handler
                signal.signal(number, self._receive)

    def release(self) -> None:
        """A handler that the program has installed meanwhile stays. A pending signal takes its course."""
        self.is_holding = False
        for number in list(self._previous) if _is_main_thread() else ():
            if signal.getsignal(number) == self._receive:
                signal.signal(number, self._previous.pop(number))
        if self.pending and os.getpid() == self._process:
            number, self.pending = self.pending, 0
            error = sys.exc_info()[1]
            # A handler that ends the program in order must not hide an error that is ending it.
            with contextlib.suppress(*[SystemExit] * isinstance(error, Exception)):
                self.deliver(number, traceback.print_exc if error else None)

    def deliver(self, number: int, before_death: Callable[[], object] | None = None) -> None:
        """Do what the signal would have done."""
        if self.pending == number:
            self.pending = 0
        handler = self._previous.get(number, signal.getsignal(number))
        if callable(handler):
            handler(number, inspect.currentframe())
        elif handler == signal.SIG_DFL:
            if before_death:
                before_death()
            if _is_main_thread():
                signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            raise SystemExit(128 + number)  # the first process of a container survives that

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self.is_holding and not self.pending and os.getpid() == self._process:
            self.pending = number
        else:
            self.deliver(number)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class Handlers:
    """Tells whether the caller is handling a signal or an exception, which may have cut a step in two."""

    def __init__(self) -> None:
        self._outer_error = sys.exc_info()[1]  # the whole run may be a second try
        self._codes: set[CodeType | None] = {Preemption.deliver.__code__}
        self.note()

    def note(self) -> None:
        """Learn the present handlers, since one may remove itself before it saves."""
        self._codes.update(_code_of(each) for each in map(signal.getsignal, _SIGNALS) if callable(each))

    def is_one_running(self) -> bool:
        error = sys.exc_info()[1]
        if error is not self._outer_error and not isinstance(error, StopIteration | None):
            return True
        self.note()
        return any(
            frame.f_code in self._codes and _was_given_a_frame(frame)
            for frame, _ in traceback.walk_stack(inspect.currentframe())
        )


def _code_of(handler: Any) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler if inspect.isroutine(handler) else type(handler).__call__, "__code__", None)


def _was_given_a_frame(frame: FrameType) -> bool:
    """A handler is. The loop may call the same function too."""
    values = [*frame.f_locals.values()]
    values += [item for value in values if type(value) is tuple for item in value]
    return frame.f_code is Preemption.deliver.__code__ or any(type(each) is FrameType for each in values)
