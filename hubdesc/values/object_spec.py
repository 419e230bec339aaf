"""An object as inert data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hubdesc.errors import UsageError
from hubdesc.frozen import FrozenMap
from hubdesc.values.sameness import same


@dataclass(frozen=True, eq=False)
class ObjectSpec:
    """A registry name and fields. Nothing is imported or called until a registry builds it."""

    name: str
    fields: Mapping[str, Any] = field(default_factory=FrozenMap)

    def __post_init__(self) -> None:
        if not is_text(self.name):
            raise UsageError(f"an object's name must be text, not {self.name!r}")
        if not isinstance(self.fields, Mapping) or any(type(name) is not str for name in self.fields):
            raise UsageError(f"the fields of {self.name!r} must be a mapping from text to values")
        object.__setattr__(self, "fields", FrozenMap(self.fields))

    def __eq__(self, other: object) -> bool:
        return same(self, other) if isinstance(other, ObjectSpec) else NotImplemented

    def __hash__(self) -> int:
        # Specs stand in for dict keys and set members, whatever their fields hold.
        return hash((self.name, *map(_digest, self.fields.values())))


def _digest(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_digest, value))
    if type(value) is float:
        return value.hex()
    return value if type(value) in (bool, int, str, bytes, ObjectSpec) else None


def is_text(value: object) -> bool:
    """Whether a protobuf string can hold the value: it cannot hold a lone surrogate."""
    if type(value) is not str:
        return False
    try:
        return value.isascii() or bool(value.encode())
    except UnicodeEncodeError:
        return False
