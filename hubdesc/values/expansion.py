"""How large a value is once its shared references are expanded, found without expanding them."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from hubdesc.errors import EncodeError
from hubdesc.frozen import FrozenMap
from hubdesc.values import arrays
from hubdesc.values.leaves import WRITERS, leaf_size
from hubdesc.values.limits import MAX_DEPTH
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.records import are_records
from hubdesc.values.registry import Registry, spec_of


def expanded_size(root: Any, registry: Registry) -> int:
    """At most the bytes of the value in the packed layout, and close to them."""
    known: dict[int, tuple[int, Any]] = {}  # holding each value keeps its id from being used again

    def size_of(value: Any, depth: int) -> int:
        cls = type(value)
        if cls is int:
            return (value.bit_length() + 7) // (7 if value.bit_length() < 63 and value > 0 else 8) or 1
        if cls is str:
            return 1 + len(value)
        if cls is float:
            return 8
        if cls is bool or value is None or depth > MAX_DEPTH:
            return 1
        if id(value) not in known:
            known[id(value)] = 0, value  # for a cycle
            try:
                known[id(value)] = measure(value, depth + 1), value
            except EncodeError:  # the encoder will say where
                return 0
        return known[id(value)][0]

    def measure(value: Any, depth: int) -> int:
        cls = type(value)
        if cls in WRITERS:
            return 2 + leaf_size(WRITERS[cls](value))
        if arrays.is_numpy_type(cls):
            return int(8 + value.nbytes)
        if cls is list and are_records(value, depth):  # the keys are stored once
            rows = {id(row): row for row in value}
            sizes = {key: sum(size_of(item, depth + 1) for item in row.values()) for key, row in rows.items()}
            return sum(sizes[id(row)] for row in value)
        if cls in (list, tuple, set, frozenset):
            return 2 + sum(size_of(item, depth) for item in value)
        if cls in (dict, OrderedDict, FrozenMap):
            return 2 + sum(size_of(key, depth) + size_of(item, depth) for key, item in value.items())
        spec = value if cls is ObjectSpec else spec_of(value, registry)
        return 6 + len(spec.name) + measure(spec.fields, depth)

    return size_of(root, 0)
