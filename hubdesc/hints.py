"""Paddle's types, for annotations. Import this under TYPE_CHECKING only."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

from paddle.nn import Layer
from paddle.optimizer import Optimizer
from paddle.static import Program

__all__ = ["Layer", "Model", "Optimizer", "Optimizers", "State"]


class Stateful(Protocol):
    """It also has `set_state_dict` or `load_state_dict`."""

    def state_dict(self) -> Any: ...


Model: TypeAlias = Layer | Program
Optimizers: TypeAlias = Optimizer | Mapping[str, Optimizer]
State: TypeAlias = Mapping[str, Stateful]
