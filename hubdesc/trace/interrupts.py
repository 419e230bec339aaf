"""Delivers Ctrl-C safely during a trace.

Paddle's traced operators call back into Python, and an exception there becomes another or aborts the process.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import paddle

from hubdesc.model.interrupts import handlers_wrapped
from hubdesc.trace.refusals import is_users


class Interrupts:
    """Raises what a signal's handler raised once the model's own code runs, or at the end of the block."""

    def __init__(self) -> None:
        self._raised: BaseException | None = None
        self._postponing = False
        self._profiler = sys.getprofile()

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with handlers_wrapped(self._handle):
                yield
        finally:
            self.check()

    def check(self) -> None:
        if self._raised is not None:
            if sys.getprofile() == self._wait:
                sys.setprofile(self._profiler if callable(self._profiler) else None)
            raise self._raised from None

    def postpone(self) -> None:
        """What follows must finish: an interrupt waits for the end of the block."""
        self._postponing = True

    def _handle(self, handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            self._raised = error
            if self._postponing:
                return
            if paddle.in_dynamic_mode() or _is_models(frame):
                raise
            sys.setprofile(self._wait)

    def _wait(self, frame: FrameType, event: str, argument: object) -> None:
        if not self._postponing and _is_models(frame):
            self.check()


def _is_models(frame: FrameType | None) -> bool:
    return frame is not None and (
        frame.f_code.co_name == "forward" or is_users(Path(frame.f_code.co_filename))
    )
