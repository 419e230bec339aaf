"""ModuleDesc: a model's description, with the ways to edit it, write it and read it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hubdesc.descriptor import editing, wire_form
from hubdesc.descriptor.patterns import Pattern
from hubdesc.descriptor.specs import ATTRIBUTES, Description
from hubdesc.values.limits import MAX_BYTES
from hubdesc.values.registry import Registry


@dataclass(frozen=True, eq=False, kw_only=True, init=False)
class ModuleDesc(Description):
    """All that hubdesc knows of a model but its values. `==` compares types, float bits and order."""

    @property
    def has_attributes(self) -> bool:
        """False for a file that holds values alone, such as a .pdparams."""
        return not self.params or any(spec.unrecorded != ATTRIBUTES for spec in self.params.values())

    def edit(self, *patterns: Pattern, exclude: Pattern | None = None, **settings: Any) -> ModuleDesc:
        """A copy with these attributes on the parameters that match any pattern; with no pattern, on all.

        It takes the patterns and attributes of `select(...).set`, and needs no Paddle.
        """
        return editing.edit(self, *patterns, exclude=exclude, **settings)

    def to_bytes(self, *, registry: Registry | None = None, max_bytes: int = MAX_BYTES) -> bytes:
        """The descriptor's bytes, with a checksum. The same descriptor always gives the same bytes."""
        return wire_form.write(self, None, registry, max_bytes)

    @classmethod
    def from_bytes(
        cls, data: bytes, *, registry: Registry | None = None, max_bytes: int = MAX_BYTES
    ) -> ModuleDesc:
        """Read the output of `to_bytes`, or a module's hubdesc.pb."""
        return wire_form.read(cls, data, registry, max_bytes)[0]
