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
    """A descriptor: all that hubdesc knows of a model, except the values of its tensors.

    `params` and `variables` describe the tensors, and `ties` maps each further name of a tensor to the first.
    `signatures` has the graph's entry points, and `default_signature` names the usual one. `info` and
    `extra_info` are the metadata. `optimizer`, `optimizers` and `state` describe the training state.
    `internal_names` has Paddle's own names, `layout` is "paddle" or "torch", and `plain_state` has the
    entries of `state_dict()` that are not tensors. `==` compares types, the bits of floats and order too.
    """

    @property
    def has_attributes(self) -> bool:
        """Whether training attributes are recorded. A file of values alone, such as a .pdparams, has none."""
        return not self.params or any(spec.unrecorded != ATTRIBUTES for spec in self.params.values())

    def edit(self, *patterns: Pattern, exclude: Pattern | None = None, **settings: Any) -> ModuleDesc:
        """Return a copy in which the chosen parameters have the attributes in `settings`.

        `patterns` and `exclude` are as in `select`, and `settings` as in `Selection.set`. No Paddle is
        needed.
        """
        return editing.edit(self, *patterns, exclude=exclude, **settings)

    def to_bytes(self, *, registry: Registry | None = None, max_bytes: int = MAX_BYTES) -> bytes:
        """Return the descriptor as bytes with a checksum. The same descriptor always gives the same bytes."""
        return wire_form.write(self, None, registry, max_bytes)

    @classmethod
    def from_bytes(
        cls, data: bytes, *, registry: Registry | None = None, max_bytes: int = MAX_BYTES
    ) -> ModuleDesc:
        """Return the descriptor in `data`, which is the output of `to_bytes` or a module's hubdesc.pb."""
        return wire_form.read(cls, data, registry, max_bytes)[0]
