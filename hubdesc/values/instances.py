"""The attributes that an object holds itself, in its __dict__ or in slots."""

from __future__ import annotations

import types
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

_GENERIC_ALIAS = "__orig_class__"  # typing leaves it on the result of Box[int]()
_HASH_CACHE = "_attrs_cached_hash"


def _slots_of(cls: type) -> dict[str, Any]:
    return {
        name: slot
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base) or base is defaultdict
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType
    }


def attributes_of(obj: Any) -> dict[str, Any]:
    cls = type(obj)
    if str(cls.__module__).startswith("hubdesc."):  # beside their fields, ours hold only caches
        return {}
    found = dict(vars(obj)) if cls.__dictoffset__ else {}
    found.pop(_GENERIC_ALIAS, None)
    for name, slot in _slots_of(cls).items():
        try:
            found[name] = None if name == _HASH_CACHE else slot.__get__(obj)
        except AttributeError:  # it was never set
            continue
    return found


def set_attributes(obj: Any, attributes: Mapping[str, Any], keeping: Collection[str] = ()) -> None:
    """Replace all but those in `keeping`. No setter runs, since a file chooses the names."""
    slots = _slots_of(type(obj))
    if clashes := [name for name in attributes if name in keeping]:
        raise ValueError(f"{clashes[0]!r} is a field, and is stored among the other attributes")
    for name in attributes_of(obj).keys() - {*attributes, *keeping, *slots}:
        del vars(obj)[name]
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(obj, value)
        else:
            vars(obj)[name] = value
