"""When two values are the same: types, float bits and dict order match."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import struct
import types
import uuid
from collections import deque
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from hubdesc.frozen import FrozenMap
from hubdesc.values.instances import stored_attributes

_PLAIN = frozenset({type(None), bool, int, str, bytes, bytearray})
_BARE = frozenset({list, tuple, dict, set, frozenset, FrozenMap})
_NAMED = (type, enum.Enum, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_WHOLE = (*_NAMED, datetime.date, datetime.timedelta, uuid.UUID, np.dtype)
_PROTOCOL = 4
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
    if type(a) in (float, complex):
        return struct.pack("2d", a.real, a.imag) == struct.pack("2d", b.real, b.imag)
    if isinstance(a, list | tuple | deque):
        return len(a) == len(b) and all(map(same, a, b)) and _same_beside(a, b)
    if isinstance(a, Mapping):
        values = type(a).values  # an AttrDict may have an item of that name
        is_alike = len(a) == len(b) and all(map(same, a, b)) and all(map(same, values(a), values(b)))
        return is_alike and _same_beside(a, b)
    if isinstance(a, set | frozenset):
        return _same_sets(a, b) and _same_beside(a, b)
    if isinstance(a, datetime.datetime | range | PurePath):  # their == overlooks zone, bounds and case
        return repr(a) == repr(b)
    if isinstance(a, decimal.Decimal):
        return bool(a.as_tuple() == b.as_tuple())
    if type(a).__module__.startswith("paddle.") and type(a).__name__.endswith("Place"):
        return repr(a) == repr(b)  # in Paddle 3.0 they have no ==
    mine, theirs = ingredients(a), ingredients(b)
    return bool(a == b) if mine is None or theirs is None else _same_parts(mine, theirs)


def beside_items(container: Any) -> dict[str, Any]:
    """What a container holds apart from its items."""
    return stored_attributes(container) | (
        {"maxlen": container.maxlen} if isinstance(container, deque) else {}
    )


def ingredients(value: Any) -> dict[str, Any] | None:
    """All that a copy is made of, by name, or None where only `==` can tell.

    An object's own `==` is not asked otherwise: it takes 1 for 1.0, and a NaN for no other.
    """
    if isinstance(value, _WHOLE) or type(value) is object:
        return None
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: getattr(value, name) for name in names if hasattr(value, name)} | stored_attributes(
            value
        )
    try:
        recipe = value.__reduce_ex__(_PROTOCOL)
    except Exception:  # it cannot be copied, which for attrs means only that a field is not set
        return stored_attributes(value) if hasattr(type(value), "__attrs_attrs__") else None
    if isinstance(recipe, str):  # the name of a global
        return None
    arguments, state = [*recipe, None][1:3]
    tables = state if isinstance(state, tuple) else (state,)
    if hasattr(type(value), "__attrs_attrs__") or hasattr(type(value), "__pydantic_fields_set__"):
        attributes = stored_attributes(value)  # these have names, where their state has none
    elif all(isinstance(table, dict | None) for table in tables):
        attributes = {name: item for table in tables for name, item in (table or {}).items()}
    else:
        attributes = {"__getstate__()": state}
    items = {"__reduce__()[3:]": [list(part) for part in recipe[3:5] if part is not None]}
    return attributes | {"__reduce__()[1]": arguments} | items


def _same_beside(a: Any, b: Any) -> bool:
    return type(a) in _BARE or _same_parts(beside_items(a), beside_items(b))


def _same_parts(mine: dict[str, Any], theirs: dict[str, Any]) -> bool:
    return mine.keys() == theirs.keys() and all(same(part, theirs[name]) for name, part in mine.items())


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
