"""What differs between two modules' files."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hubdesc.descriptor.differences import Difference, diff_tables
from hubdesc.descriptor.manifest import WEIGHTS, Role
from hubdesc.descriptor.specs import VarSpec
from hubdesc.formats.contents import Contents
from hubdesc.formats.weights import Array, Weights
from hubdesc.store import progress

_PIECE = 2**20


@dataclass(frozen=True)
class TensorChange:
    name: str
    size: int
    differing: int  # values whose bits differ, or across dtypes whose numbers do
    max_abs: float
    relative: float  # the norm of the change over the norm of the old values


def diff_parts(a: Contents, b: Contents) -> Iterator[Difference]:
    """Assets and graph parts. A bare descriptor says nothing of them."""
    old, new = a.part_digests(), b.part_digests()
    for section in old if old and new else ():
        before, after = ({n: d.hex()[:16] for n, d in sorted(x[section].items())} for x in (old, new) if x)
        yield from diff_tables(section, before, after)


def undecided(a: Contents, b: Contents, role: Role) -> tuple[Weights, Weights] | None:
    """What to compare, or None if digests show it equal. What two adapters borrow alike needs no base."""
    if a.manifest and b.manifest and (role is not WEIGHTS or a.base == b.base):
        if {entry.digest for entry in a.manifest.of(role)} == {entry.digest for entry in b.manifest.of(role)}:
            return None
        if role is WEIGHTS:
            return a.own_weights, b.own_weights
    return getattr(a, role.field), getattr(b, role.field)


def diff_layouts(role: Role, a: Weights, b: Weights) -> Iterator[Difference]:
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


def diff_tensors(a: Weights, b: Weights) -> Iterator[TensorChange]:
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
            bits = f"u{x.itemsize}"
            differs = x.view(bits) != y.view(bits) if x.dtype == y.dtype else x.astype(wide) != y.astype(wide)
            # Python's ints, because two large int64 values can be one float.
            exact = object if x.dtype.kind in "iu" and y.dtype.kind in "iu" else wide
            delta = np.abs(y[differs].astype(exact) - x[differs].astype(exact)).astype(np.float64)
            differing += len(delta)
            largest = float(np.max(delta, initial=largest))
            change += float(np.square(delta).sum())
            norm += float(np.square(np.abs(x.astype(wide))).sum())
        progress.advance(len(x))
    relative = math.sqrt(change / norm) if norm else math.inf if change else 0.0
    return TensorChange(name, len(old), differing, largest, relative)
