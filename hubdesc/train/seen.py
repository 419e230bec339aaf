"""A value as it was at one moment, to tell later whether it has been replaced or edited."""

from __future__ import annotations

import itertools
import math
import operator
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from hubdesc.errors import EncodeError
from hubdesc.train.orders import glance, has_rows
from hubdesc.values.codec import dumps

MAX_BYTES = 2**22  # of a value that is stored, since every step holds it three times
_CONTAINERS = (list, tuple, set, deque)
_FEW, _DEEPEST = 128, 3  # the containers in a container are followed if there are few


class Seen:
    """Items are known by their identity. A large array is neither copied nor kept alive."""

    def __init__(self, value: Any, depth: int = _DEEPEST) -> None:
        self._is_weak = is_large(value) and bool(type(value).__weakrefoffset__)
        self.value: Callable[[], Any] = weakref.ref(value) if self._is_weak else lambda: value
        self._items, self._rows = list(_items(value)), glance(value)
        self._array = value.copy() if type(value) is np.ndarray and not self._is_weak else None
        few = self._items if depth and len(self._items) <= _FEW else ()
        self._inner = {id(item): Seen(item, depth - 1) for item in few if is_data(item)}

    def shows(self, value: Any) -> bool:
        if value is not self.value() or (value is None and self._is_weak):
            return False
        return not is_data(value) or (
            len(items := list(_items(value))) == len(self._items)
            and all(map(operator.is_, items, self._items))
            and glance(value) == self._rows
            and all(inner.shows(inner.value()) for inner in self._inner.values())
        )

    def edit_of(self, table: dict[Any, Any]) -> tuple[dict[Any, Any], list[Any]]:
        """The items that the dict has gained or changed since, and the keys that it has lost."""
        first = self._table()

        def is_same(key: Any, item: Any) -> bool:
            inner = self._inner.get(id(item))
            return key in first and first[key] is item and (inner is None or inner.shows(item))

        return {k: v for k, v in table.items() if not is_same(k, v)}, [k for k in first if k not in table]

    def put_back(self, own: dict[str, Any], name: str) -> None:
        if self.value() is not None or not self._is_weak:
            own[name] = self.value()
            self._undo()

    def sample(self) -> list[Any]:
        """Some of the items. Those of a set come in another order in each process."""
        return [] if type(self.value()) is set else self._items[:: len(self._items) // _FEW + 1]

    def checksum(self) -> bytes:
        """The same in every process."""
        value = self.value()
        rows = None if type(value) is np.ndarray and value.dtype.hasobject else self._rows
        size = tuple(getattr(value, "shape", ())), len(self._items)
        items = b"".join(map(dumped, self.sample()))
        return zlib.crc32(repr((size, rows)).encode() + items).to_bytes(4, "big")

    def _undo(self) -> None:
        if self.shows(value := self.value()):
            return
        if self._array is not None:
            value[...] = self._array
        elif isinstance(value, dict):
            value.clear()
            for key, item in self._table().items():
                value[key] = item
        elif isinstance(value, list | deque | set):
            value.clear()
            (value.update if isinstance(value, set) else value.extend)(self._items)
        for inner in self._inner.values():
            inner._undo()

    def _table(self) -> dict[Any, Any]:
        half = len(self._items) // 2
        return dict(zip(self._items[:half], self._items[half:], strict=True))


def dumped(value: Any) -> bytes:
    """Empty if it cannot be stored."""
    try:
        return dumps(value, max_bytes=MAX_BYTES)
    except EncodeError:
        return b""


def is_data(value: Any) -> bool:
    cls = type(value)
    return cls in _CONTAINERS or issubclass(cls, dict) or has_rows(value) or is_large(value)


def is_large(value: Any) -> bool:
    shape = getattr(value, "shape", None) if hasattr(type(value), "shape") else None
    return isinstance(shape, tuple | list) and math.prod(shape) > MAX_BYTES // 4


def _items(value: Any) -> Iterable[Any]:
    """Of a dict, the keys and then the values."""
    if issubclass(type(value), dict):
        return itertools.chain(dict.keys(value), dict.values(value))
    return value if type(value) in _CONTAINERS else ()
