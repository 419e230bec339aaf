"""An object as inert data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from hubdesc.errors import UsageError
from hubdesc.frozen import FrozenMap
from hubdesc.values.sameness import same


@dataclass(frozen=True, eq=False)
class ObjectSpec:
    """An object as plain data: a `name` in a registry, and `fields`. Reading one runs no code."""

    name: str
    fields: Mapping[str, Any] = field(default_factory=FrozenMap)

    def __post_init__(self) -> None:
        if not is_text(self.name):
            raise UsageError(f"an object's name must be text, not {self.name!r}")
        if not isinstance(self.fields, Mapping) or any(type(name) is not str for name in self.fields):
            raise UsageError(f"the fields of {self.name!r} must be a mapping from text to values")
        object.__setattr__(self, "fields", FrozenMap(self.fields))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ObjectSpec):
            return NotImplemented
        return self.name == other.name and same(self.fields, other.fields)

    def __hash__(self) -> int:
        # Specs stand in for dict keys and set members, whatever their fields hold.
        return hash((self.name, *map(_digest, self.fields.values())))


def _digest(value: Any) -> Any:
    """Equal for values that are the same, and seldom for others."""
    cls = type(value)
    if cls is range:
        return _digest((value.start, value.stop, value.step))
    if isinstance(value, Mapping | list | tuple):
        return tuple(map(_digest, value.items() if isinstance(value, Mapping) else value))
    if cls in (set, frozenset):
        return frozenset(map(_digest, value))
    if cls in (int, float, bytearray):
        return hex(value) if cls is int else value.hex()
    if isinstance(value, np.ndarray | np.generic):
        return None if value.dtype.names else value.tobytes()
    if cls in (bool, str, bytes, ObjectSpec):
        return value
    return str(value) if isinstance(value, complex | date | timedelta | Decimal | PurePath | UUID) else None


def is_text(value: object) -> bool:
    """Whether a protobuf string can hold the value: it cannot hold a lone surrogate."""
    if type(value) is not str:
        return False
    try:
        return value.isascii() or bool(value.encode())
    except UnicodeEncodeError:
        return False
