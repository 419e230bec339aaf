"""The process's random generators as a `state=` entry."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class RandomState:
    """The global generators of Python, NumPy and Paddle, on the CPU and on the current kind of device.

    It holds nothing itself, so any instance serves.
    """

    def state_dict(self) -> dict[str, Any]:
        """The generators as they are at this moment."""
        from hubdesc.train import generators

        return generators.global_state()

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Put the generators back. Warns if the state comes from other devices."""
        from hubdesc.train import generators

        generators.set_global_state(state)
