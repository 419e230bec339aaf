"""Python values to the packed layout."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hubdesc import module_desc_pb2 as pb
from hubdesc.errors import EncodeError
from hubdesc.frozen import FrozenMap
from hubdesc.values import arrays
from hubdesc.values.leaves import INT_MAX, INT_MIN, NUMPY_TYPES, WRITERS, Node
from hubdesc.values.limits import MAX_DEPTH, RAISE_THE_LIMIT, TOO_DEEP, key_step, locate, too_large
from hubdesc.values.object_spec import ObjectSpec, is_text
from hubdesc.values.registry import Registry, entry_for, entry_named, or_built_in

# From this length on, one pass that finds a uniform run costs less than a loop over its values.
_LONG_RUN = 12
_FEWEST_RECORDS = 4
# No part of a message is more than this many times the size that is counted for it.
_COUNT_SLACK = 12
_NESTED_FIELDS = ("items", "key_items")


class Encoder:
    """Turns values into nodes, within one byte limit.

    A container that is referred to twice becomes one shared node, so a value that would expand past
    the limit is refused before it takes the time or the memory.
    """

    def __init__(self, registry: Registry | None, limit: int) -> None:
        self._registry = or_built_in(registry)
        self._limit = limit
        self._counted = 0  # a lower bound of the bytes so far
        self._done: dict[int, tuple[Node, int, int, Any]] = {}
        self._shared = False
        self._objects = 0
        self._failed_in: list[tuple[Any, str]] = []

    def encode(self, value: Any, root: str = "value") -> Node:
        try:
            node = self._node(value, 0)
            self._check_size(node)
        except EncodeError as error:
            self._name_cycle(error)
            locate(error, root)
            raise
        return node

    def _count(self, size: int) -> None:
        self._counted += size
        if self._counted > self._limit:
            raise EncodeError(too_large(self._limit), hint=RAISE_THE_LIMIT)

    def _check_size(self, node: Node) -> None:
        self._count(0)
        near = self._shared and self._counted * _COUNT_SLACK > self._limit
        if near and _wire_size(node, {}) > self._limit:
            raise EncodeError(too_large(self._limit), hint=RAISE_THE_LIMIT)

    def _name_cycle(self, error: EncodeError) -> None:
        """A cycle shows as too much depth, with one container twice on the way down."""
        if error.problem != TOO_DEEP:
            return
        seen = set()
        for container, rest in reversed(self._failed_in):
            if id(container) in seen:
                error.problem = "the value contains itself"
                error.path = (error.path or "").removesuffix(rest)
                return
            seen.add(id(container))

    def _node(self, value: Any, depth: int) -> Node:
        cls = type(value)
        if cls in WRITERS:
            node = WRITERS[cls](value)
            self._count(_leaf_size(node))
            return node
        done = self._done.get(id(value))
        if done is not None and depth <= done[1]:
            self._shared = True
            self._count(done[2])
            return done[0]
        before = self._counted
        try:
            if cls in NUMPY_TYPES:
                node = self._numpy(value, depth)
            elif depth >= MAX_DEPTH:
                raise EncodeError(TOO_DEEP)
            elif cls is dict:
                node = self._mapping({"type": pb.DICT}, value, depth + 1)
            elif cls is list:
                node = self._list(value, depth + 1)
            else:
                node = self._other(value, depth + 1)
        except EncodeError as error:
            self._failed_in.append((value, error.path or ""))
            raise
        # Holding the value keeps its id from being used again.
        self._done[id(value)] = node, depth, self._counted - before, value
        return node

    def _other(self, value: Any, depth: int) -> Node:
        cls = type(value)
        if cls is tuple:
            return self._run({"type": pb.TUPLE}, value, depth)
        if cls is set or cls is frozenset:
            return self._set({"type": pb.PACKED_SET if cls is set else pb.FROZENSET}, value, depth)
        if cls is OrderedDict or cls is FrozenMap:
            return self._mapping({"type": pb.ORDERED_DICT if cls is OrderedDict else pb.DICT}, value, depth)
        spec = value if cls is ObjectSpec else spec_of(value, self._registry)
        self._objects += 1
        self._count(len(spec.name))
        return self._mapping({"type": pb.PACKED_OBJECT, "name": spec.name}, spec.fields, depth)

    def _numpy(self, value: Any, depth: int) -> Node:
        dtype = arrays.describe_dtype(value.dtype)
        self._count(value.nbytes + value.ndim + 4)
        node: Node = {"type": pb.ARRAY if type(value) is np.ndarray else pb.NUMPY_SCALAR}
        node |= {"name": dtype} if isinstance(dtype, str) else {"items": [self._node(dtype, depth)]}
        return node | {"ints": value.shape, "raw": arrays.raw_values(value)}

    def _run(self, node: Node, values: Sequence[Any], depth: int, keys: Sequence[Any] | None = None) -> Node:
        if len(values) >= _LONG_RUN:
            self._count(len(values))
            uniform = self._uniform(values)
            if uniform:
                node[uniform] = values
                return node
            self._counted -= len(values)
        items: list[Node] = []
        strings: list[str] = []
        ints: list[int] = []
        floats: list[float] = []
        order = ""
        size = len(values)
        try:
            for value in values:
                cls = type(value)
                if cls is str and (value.isascii() or self._is_text(value, size)):
                    strings.append(value)
                    size += len(value)
                    order += "s"
                elif cls is int and INT_MIN <= value <= INT_MAX:
                    ints.append(value)
                    order += "i"
                elif cls is float:
                    floats.append(value)
                    order += "f"
                elif cls is bool:
                    order += "T" if value else "F"
                elif value is None:
                    order += "N"
                else:
                    items.append(self._node(value, depth))
                    size += 3
                    order += "*"
        except EncodeError as error:
            locate(error, key_step(len(order) if keys is None else keys[len(order)]))
            raise
        self._count(size)
        if items:
            node["items"] = items
        if strings:
            node["strings"] = strings
        if ints:
            node["ints"] = ints
        if floats:
            node["floats"] = floats
        if len(order) not in (len(items), len(strings), len(ints), len(floats)):
            node["order"] = order
        return node

    def _is_text(self, value: str, pending: int) -> bool:
        if self._counted + pending > self._limit:  # or one long string, many times over, would take hours
            self._count(pending)
        return is_text(value)

    def _uniform(self, values: Sequence[Any]) -> str | None:
        """The one field that can hold all the values, if there is one."""
        cls = type(values[0])
        if cls not in (str, int, float) or len(set(map(type, values))) > 1:
            return None
        if cls is float:
            self._count(7 * len(values))
            return "floats"
        if cls is int:
            return "ints" if min(values) >= INT_MIN and max(values) <= INT_MAX else None
        size = sum(map(len, values))
        self._count(size)
        if is_text("".join(values)):
            return "strings"
        self._counted -= size
        return None

    def _mapping(self, node: Node, mapping: Mapping[Any, Any], depth: int) -> Node:
        keys = list(mapping)
        if keys:
            uniform = self._uniform(keys) if type(keys[0]) is not float else None
            if uniform:
                node["keys" if uniform == "strings" else "int_keys"] = keys
            else:
                node["key_items"] = self._members(keys, depth)
        return self._run(node, list(mapping.values()), depth, keys)

    def _members(self, members: Sequence[Any], depth: int) -> list[Node]:
        """The nodes of dict keys or set members, which must stay apart when they are read."""
        objects = self._objects
        self._count(2 * len(members))
        nodes = [self._node(member, depth) for member in members]
        if (self._objects > objects or self._shared) and len(nodes) > 1:
            with_objects = [node for node in nodes if _holds_object(node, {})]
            if len(set(self._serialized(with_objects))) < len(with_objects):
                raise EncodeError("two keys or set members are objects with the same fields")
        return nodes

    def _serialized(self, nodes: list[Node]) -> list[bytes]:
        self._check_size({"items": nodes})
        return [pb.FlexibleData(**node).SerializeToString() for node in nodes]

    def _set(self, node: Node, members: set[Any] | frozenset[Any], depth: int) -> Node:
        unsorted = list(members)
        if set(map(type, unsorted)) in ({int}, {str}):
            return self._run(node, sorted(unsorted), depth)
        nodes = self._members(unsorted, depth)
        ranks = self._serialized(nodes)
        node["items"] = [nodes[i] for i in sorted(range(len(nodes)), key=ranks.__getitem__)]
        return node

    def _list(self, values: list[Any], depth: int) -> Node:
        if len(values) < _FEWEST_RECORDS or type(values[0]) is not dict or not _are_records(values, depth):
            return self._run({"type": pb.PACKED_LIST}, values, depth)
        keys = list(values[0])
        self._count(sum(map(len, keys)))
        columns = []
        for key in keys:
            try:
                columns.append(self._run({"type": pb.PACKED_LIST}, [row[key] for row in values], depth + 1))
            except EncodeError as error:
                row, bracket, rest = (error.path or "").partition("]")
                error.path = row + bracket + key_step(key) + rest
                raise
        return {"type": pb.RECORDS, "keys": keys, "items": columns}


def _leaf_size(node: Node) -> int:
    size = sum(len(node.get(name, "")) for name in ("raw", "s", "ints"))
    return size + sum(map(len, node.get("strings", ()))) + sum(map(_leaf_size, node.get("items", ())))


def _are_records(rows: list[Any], depth: int) -> bool:
    keys = list(rows[0])
    if not keys or depth >= MAX_DEPTH or not all(map(is_text, keys)) or set(map(type, rows)) != {dict}:
        return False
    # A row that stands many times over is compared once.
    distinct = dict(zip(map(id, rows), rows, strict=True)).values()
    if set(map(len, distinct)) != {len(keys)}:
        return False
    all_keys = [key for row in distinct for key in row]
    return set(map(type, all_keys)) == {str} and all_keys == keys * len(distinct)


def _holds_object(node: Node, known: dict[int, bool]) -> bool:
    if id(node) not in known:
        known[id(node)] = node.get("type") == pb.PACKED_OBJECT or any(
            _holds_object(child, known) for child in node.get("items", ())
        )
    return known[id(node)]


def _wire_size(node: Node, known: dict[int, int]) -> int:
    """The bytes of a node, to within a few per container, without expanding shared ones."""
    if id(node) not in known:
        own = pb.FlexibleData(**{name: value for name, value in node.items() if name not in _NESTED_FIELDS})
        children = [child for name in _NESTED_FIELDS for child in node.get(name, ())]
        known[id(node)] = own.ByteSize() + sum(2 + _wire_size(child, known) for child in children)
    return known[id(node)]


def spec_of(obj: Any, registry: Registry | None) -> ObjectSpec:
    """A registered object's name and fields, checked as a reader will check them."""
    cls = type(obj)
    entry = entry_for(registry, cls)
    if entry is None:
        raise EncodeError(
            f"{cls.__module__}.{cls.__qualname__} is not a built-in or registered type",
            hint="Convert it to a built-in value, or register its class in a Registry and pass registry=.",
        )
    try:
        spec = ObjectSpec(entry.name, entry.to_fields(obj))
    except Exception as error:
        raise EncodeError(f"the fields of {entry.name!r} cannot be read: {error!r}") from error

    def class_of(value: Any) -> type:
        known = entry_named(registry, value.name) if type(value) is ObjectSpec else None
        return known.cls if known and known.cls else type(value)

    problems = entry.problems(spec.fields, class_of)
    if problems:
        raise EncodeError(f"this {entry.name!r} could not be read back: {'; '.join(problems)}")
    return spec
