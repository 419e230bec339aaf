"""What a value holds at one moment, to see whether it has been edited since, and to undo that."""

from __future__ import annotations

import gc
import operator
from collections import OrderedDict, deque
from typing import Any

import numpy as np

CONTAINERS = (dict, list, deque, set)
_BUILT_IN = frozenset({*CONTAINERS, OrderedDict})


class ShallowCopy:
    """What a container, an array, or any other holder of values has in it at one moment."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder
        self.members: Any = holder.copy() if isinstance(holder, np.ndarray) else _members(holder)
        self._is_empty = type(holder) in _BUILT_IN and not holder

    def is_current(self) -> bool:
        if self._is_empty:  # as most of a layer's are
            return not self._holder
        if isinstance(self._holder, np.ndarray):
            return bool(self._holder.tobytes() == self.members.tobytes())
        now = _members(self._holder)
        return len(now) == len(self.members) and all(map(operator.is_, now, self.members))

    def again(self) -> ShallowCopy:
        return ShallowCopy(self._holder)

    def entries(self) -> dict[Any, Any]:
        """By key, or else by position."""
        if not isinstance(self._holder, dict):
            return dict(enumerate(self.members))
        return dict(zip(self.members, self.members[len(self.members) // 2 :], strict=False))

    def put_back(self) -> None:
        """Only for a container or an array."""
        holder = self._holder
        if self.is_current():
            return
        if not isinstance(holder, np.ndarray):
            holder.clear()
            refill = holder.update if isinstance(holder, dict | set) else holder.extend
            refill(self.entries() if isinstance(holder, dict) else self.members)
        elif holder.flags.writeable:
            holder[...] = self.members


def _members(holder: Any) -> Any:
    """What it refers to directly. Of a dict or a class, the keys and then the values."""
    if isinstance(holder, dict):
        base: Any = OrderedDict if isinstance(holder, OrderedDict) else dict  # a subclass may load lazily
        return [*base.keys(holder), *base.values(holder)]
    if isinstance(holder, type):
        return [*vars(holder), *vars(holder).values()]
    return (
        list(holder) if isinstance(holder, CONTAINERS) or type(holder) is tuple else gc.get_referents(holder)
    )
