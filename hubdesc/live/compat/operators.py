"""Private Paddle APIs that replaying a PIR graph needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import paddle
from paddle.base import core, framework


def operator_function(name: str) -> Callable[..., Any] | None:
    """Runs the operator, or adds it to the program being traced. `name` must come from a fixed table."""
    function: Callable[..., Any] | None = getattr(paddle._C_ops, name, None)
    return function


def operator_dtype(name: str | None) -> Any:
    """A dtype as operators take it. None leaves the choice to the operator."""
    return core.DataType.__members__["UNDEFINED" if name is None else name.upper()]


@contextmanager
def global_mode_kept() -> Iterator[None]:
    """Undo what `Layer.train()` and `Layer.eval()` do to the whole process."""
    tracer = framework._dygraph_tracer()
    training = tracer._train_mode
    try:
        yield
    finally:
        tracer._train_mode = training
