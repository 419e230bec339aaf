"""An attribute of a dataset as it was at one moment, with the containers inside it."""

from __future__ import annotations

import math
import weakref
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from hubdesc.errors import EncodeError
from hubdesc.train.orders import glance, has_rows
from hubdesc.values.codec import dumps
from hubdesc.values.shallow import CONTAINERS, ShallowCopy

MAX_BYTES = 2**22  # of a value that is stored, since every step holds it three times
_FEW, _DEEPEST = 128, 3  # the containers in a container are followed if there are few


class Seen:
    """A large array is neither copied nor kept alive."""

    def __init__(self, value: Any, depth: int = _DEEPEST) -> None:
        self._is_weak = is_large(value) and bool(type(value).__weakrefoffset__)
        self.value: Callable[[], Any] = weakref.ref(value) if self._is_weak else lambda: value
        is_copied = _is_container(value) or (type(value) is np.ndarray and not self._is_weak)
        self._copy = ShallowCopy(value) if is_copied else None
        self._rows = None if is_copied else glance(value)
        self._items: list[Any] = self._copy.members if self._copy and _is_container(value) else []
        few = self._items if depth and len(self._items) <= _FEW else ()
        self._inner = {id(item): Seen(item, depth - 1) for item in few if is_data(item)}

    def shows(self, value: Any) -> bool:
        return (
            value is self.value()
            and not (value is None and self._is_weak)
            and (self._copy.is_current() if self._copy else glance(value) == self._rows)
            and self._has_same_insides()
        )

    def _has_same_insides(self) -> bool:
        return all(inner.shows(inner.value()) for inner in self._inner.values())

    def edit_of(self, table: dict[Any, Any]) -> tuple[dict[Any, Any], list[Any]]:
        """The items that the dict has gained or changed since, and the keys that it has lost."""
        first = self._copy.entries() if self._copy else {}

        def is_same(key: Any, item: Any) -> bool:
            inner = self._inner.get(id(item))
            return key in first and first[key] is item and (inner is None or inner.shows(item))

        return {k: v for k, v in table.items() if not is_same(k, v)}, [k for k in first if k not in table]

    def places_of(self, value: Any) -> Any:
        """Where this list had the items of another, if it had them all."""
        if (
            not type(value) is type(self.value()) is list
            or len(value) > MAX_BYTES
            or not self._has_same_insides()
        ):
            return None
        known = {id(item): at for at, item in enumerate(self._items)}
        places = [known.get(id(item)) for item in value]
        return None if None in places else np.array(places, "uint32")

    def items_at(self, places: Any) -> list[Any]:
        return [self._items[at] for at in places.tolist()]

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
        rows = None if type(value) is np.ndarray and value.dtype.hasobject else glance(value)
        size = tuple(getattr(value, "shape", ())), len(self._items)
        items = b"".join(map(dumped, self.sample()))
        return zlib.crc32(repr((size, rows)).encode() + items).to_bytes(4, "big")

    def _undo(self) -> None:
        if self._copy:
            self._copy.put_back()
        for inner in self._inner.values():
            inner._undo()


def dumped(value: Any) -> bytes:
    """Empty if it cannot be stored."""
    try:
        return dumps(value, max_bytes=MAX_BYTES)
    except EncodeError:
        return b""


def is_data(value: Any) -> bool:
    return _is_container(value) or has_rows(value) or is_large(value)


def is_large(value: Any) -> bool:
    shape = getattr(value, "shape", None) if hasattr(type(value), "shape") else None
    return isinstance(shape, tuple | list) and math.prod(shape) > MAX_BYTES // 4


def _is_container(value: Any) -> bool:
    return type(value) in (tuple, *CONTAINERS) or issubclass(type(value), dict)
