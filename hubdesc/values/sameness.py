"""When two values are the same: types, float bits and dict order match."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import struct
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

_PLAIN = frozenset({type(None), bool, int, str, bytes, bytearray})
_TWINS: dict[type, type] = {np.intc: np.int32, np.uintc: np.uint32}  # two classes only on Windows


def class_of(value: Any) -> type:
    return _TWINS.get(type(value), type(value))


def same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b) and class_of(a) is not class_of(b):
        return False
    if type(a) in _PLAIN:
        return bool(a == b)
    if isinstance(a, np.ndarray | np.generic):
        return _same_arrays(a, b)
    if isinstance(a, float | complex):
        return struct.pack("2d", a.real, a.imag) == struct.pack("2d", b.real, b.imag)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, Mapping):
        return len(a) == len(b) and all(map(same, a, b)) and all(map(same, a.values(), b.values()))
    if isinstance(a, set | frozenset):
        return _same_sets(a, b)
    if isinstance(a, datetime.datetime | range | PurePath):  # their == overlooks zone, bounds and case
        return repr(a) == repr(b)
    if isinstance(a, decimal.Decimal):
        return bool(a.as_tuple() == b.as_tuple())
    if dataclasses.is_dataclass(a):
        return all(same(getattr(a, f.name), getattr(b, f.name)) for f in dataclasses.fields(a))
    compares_by_identity = not any("__eq__" in vars(base) for base in type(a).__mro__[:-1])
    if compares_by_identity and hasattr(a, "__dict__") and not isinstance(a, enum.Enum):
        return same(vars(a), vars(b))
    return bool(a == b)


def _same_arrays(a: Any, b: Any) -> bool:
    if a.dtype != b.dtype or a.shape != b.shape:
        return False
    if a.dtype.names:  # padding between fields is no part of the value
        return all(_same_arrays(a[name], b[name]) for name in a.dtype.names)
    return not a.nbytes or bool(a.tobytes() == b.tobytes())


def _same_sets(a: Any, b: Any) -> bool:
    unmatched = {member: member for member in b}
    # A member that holds a NaN is not found by ==.
    strays = [member for member in a if not _take(member, unmatched)]
    rest = list(unmatched)
    for member in strays:
        twin = next((i for i, other in enumerate(rest) if same(member, other)), None)
        if twin is None:
            return False
        del rest[twin]
    return not rest


def _take(member: Any, unmatched: dict[Any, Any]) -> bool:
    found = member in unmatched and same(member, unmatched[member])
    if found:
        del unmatched[member]
    return found
