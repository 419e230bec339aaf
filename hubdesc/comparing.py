"""What differs between two modules' files."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hubdesc.catalog import open_source
from hubdesc.descriptor.differences import Difference, diff, diff_tables
from hubdesc.descriptor.manifest import TENSOR_ROLES, WEIGHTS, Role
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import VarSpec, stored_tensors
from hubdesc.errors import IntegrityError, UsageError
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native.adapters import attach_base
from hubdesc.formats.weights import Array, Weights
from hubdesc.store import progress
from hubdesc.store.locations import Place

_PIECE = 2**20


@dataclass(frozen=True)
class TensorChange:
    name: str
    size: int
    differing: int  # values whose bits differ, or across dtypes whose numbers do
    max_abs: float
    relative: float  # the norm of the change over that of the old values that are finite


class Comparison(NamedTuple):
    changes: list[Difference]
    tensors: dict[str, list[TensorChange]]  # by role
    names: dict[str, list[str]]  # all that either side has, for each section that lists tensors
    obstacle: str | None  # why the values were not compared


def compare(
    a: str, b: str, weights: bool, entry: str | None, base: str | None, store: str | None
) -> Comparison:
    """With `weights` every tensor is read, whatever the digests say."""
    old, new = (_open(path, weights, entry, base, store) for path in (a, b))
    changes = [*diff(old.desc, new.desc), *_diff_parts(old, new)]
    for adapter, other in ((old, new), (new, old)):
        if adapter.base and not adapter.base_contents and not other.base:
            with contextlib.suppress(IntegrityError, UsageError):  # it is not the adapter's base
                attach_base(adapter, other)
    obstacle = None if weights else _obstacle(old, new, are_different=bool(changes))
    tensors: dict[str, list[TensorChange]] = {role.field: [] for role in TENSOR_ROLES}
    names = names_in(old.desc, new.desc)
    for role in () if obstacle else TENSOR_ROLES:
        every = (getattr(side, role.field) for side in (old, new))
        if sides := tuple(every) if weights else _undecided(old, new, role):
            changes += _diff_layouts(role, *sides)
            tensors[role.field] += _diff_tensors(*sides)
            names[role.field] = list(dict.fromkeys([*sides[0], *sides[1]]))
    if WEIGHTS.field in names:  # two adapters compare only their own tensors
        names[WEIGHTS.field] = list(dict.fromkeys([*stored_tensors(old.desc), *names[WEIGHTS.field]]))
    for side in (old, new):
        if not changes and not any(tensors.values()):  # what could not be read is not known to be equal
            side.require_readable()
        side.warn_of_gaps()
    return Comparison(changes, tensors, names, obstacle)


def names_in(old: ModuleDesc, new: ModuleDesc) -> dict[str, list[str]]:
    sections = ("params", "variables", "ties", "internal_names")
    names = {section: [*getattr(old, section), *getattr(new, section)] for section in sections}
    # Against the tables of names alone, "*" would pass for all the tensors.
    names["ties"] = [*names["params"], *names["ties"]]
    names["internal_names"] = [*names["params"], *names["internal_names"]]
    return {section: list(dict.fromkeys(each)) for section, each in names.items()}


def _obstacle(old: Contents, new: Contents, are_different: bool) -> str | None:
    """Why the values cannot be compared, where the answer stands without them."""
    if any(side.manifest and side.part_digests() is None for side in (old, new)):
        return "a bare descriptor has none"
    lacks_base = any(side.base and not side.base_contents for side in (old, new))
    return (
        "give the adapter's base as --base" if are_different and lacks_base and old.base != new.base else None
    )


def _open(path: str, weights: bool, entry: str | None, base: str | None, store: str | None) -> Contents:
    """The options are for the side, or the sides, that can use them. No published name has a slash."""
    options = ReadOptions(key=entry, needs_key=False)
    store = None if "/" in path or os.sep in path else store
    contents = open_source(path, store, options, lazily=not weights, with_base=base is None)
    if contents.base and base:
        attach_base(contents, Place.of(base))
    return contents


def _diff_parts(a: Contents, b: Contents) -> Iterator[Difference]:
    """Assets and graph parts. A bare descriptor says nothing of them."""
    old, new = a.part_digests(), b.part_digests()
    for section in old if old and new else ():
        before, after = ({n: d.hex()[:16] for n, d in sorted(x[section].items())} for x in (old, new) if x)
        yield from diff_tables(section, before, after)


def _undecided(a: Contents, b: Contents, role: Role) -> tuple[Weights, Weights] | None:
    """What to compare, or None if digests show it equal. What two adapters borrow alike needs no base."""
    if a.manifest and b.manifest and (role is not WEIGHTS or a.base == b.base):
        if {entry.digest for entry in a.manifest.of(role)} == {entry.digest for entry in b.manifest.of(role)}:
            return None
        if role is WEIGHTS:
            return a.own_weights, b.own_weights
    return getattr(a, role.field), getattr(b, role.field)


def _diff_layouts(role: Role, a: Weights, b: Weights) -> Iterator[Difference]:
    """A descriptor has the shapes of the weights, but of other tensors only whether there are any."""
    if role is not WEIGHTS and a and b:
        old, new = (
            {
                name: VarSpec(persistable=True, shape=at.shape, dtype=at.dtype)
                for name, at in sorted(side.locations.items())
            }
            for side in (a, b)
        )
        yield from diff_tables(role.field, old, new)


def _diff_tensors(a: Weights, b: Weights) -> Iterator[TensorChange]:
    """Tensors that have one name and shape on both sides."""
    names = [name for name in a if name in b and a.locations[name].shape == b.locations[name].shape]
    with a.reader(names) as old, b.reader(names) as new:
        progress.begin("Comparing", sum(math.prod(a.locations[name].shape) for name in names))
        for name in names:
            change = _compare(name, old.read(name).reshape(-1), new.read(name).reshape(-1))
            if change.differing:
                yield change


def _are_same_bytes(old: Array, new: Array) -> bool:
    pieces = (slice(start, start + _PIECE) for start in range(0, len(old), _PIECE))
    return all(old[piece].tobytes() == new[piece].tobytes() for piece in pieces)


def _compare(name: str, old: Array, new: Array) -> TensorChange:
    differing, largest, change, norm = 0, 0.0, 0.0, 0.0
    if old.dtype == new.dtype and _are_same_bytes(old, new):
        progress.advance(len(old))
        return TensorChange(name, len(old), 0, 0.0, 0.0)
    for start in range(0, len(old), _PIECE):
        x, y = old[start : start + _PIECE], new[start : start + _PIECE]
        wide = np.complex128 if "c" in (x.dtype.kind, y.dtype.kind) else np.float64
        with np.errstate(all="ignore"):
            if x.dtype == y.dtype:
                bits = f"u{x.itemsize}" if x.itemsize <= 8 else f"V{x.itemsize}"
                differs = x.view(bits) != y.view(bits)
            else:
                differs = ~np.isclose(x.astype(wide), y.astype(wide), 0, 0, equal_nan=True)
            # Python's ints, because two large int64 values can be one float.
            exact = object if x.dtype.kind in "iu" and y.dtype.kind in "iu" else wide
            delta = np.abs(y[differs].astype(exact) - x[differs].astype(exact)).astype(np.float64)
            differing += len(delta)
            largest = float(np.max(delta, initial=largest))
            change += float(np.square(delta).sum())
            norm += float(np.square(np.abs(x.astype(wide))).sum(where=np.isfinite(x)))
        progress.advance(len(x))
    relative = math.sqrt(change / norm) if norm else math.inf if change else 0.0
    return TensorChange(name, len(old), differing, largest, relative)
