"""Python values to the packed layout."""

from __future__ import annotations

import array
import copy
import operator
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hubdesc import module_desc_pb2 as pb
from hubdesc.errors import EncodeError
from hubdesc.frozen import FrozenMap
from hubdesc.values import arrays
from hubdesc.values.decoder import Decoder
from hubdesc.values.leaves import (
    INT_MAX,
    INT_MIN,
    LONG,
    WRITERS,
    Node,
    are_records,
    as_lines,
    leaf_size,
)
from hubdesc.values.limits import (
    CROWDED,
    MAX_DEPTH,
    RAISE_THE_LIMIT,
    TOO_DEEP,
    are_crowded,
    key_step,
    locate,
    too_large,
)
from hubdesc.values.object_spec import ObjectSpec, is_text
from hubdesc.values.registry import Registry, or_built_in, spec_of
from hubdesc.values.splicing import LARGE, Piece, serialize

# After this many bytes, a value with shared references is measured before it is expanded further.
_UNMEASURED_BYTES = 50_000
_POOLS = ("items", "strings", "ints", "floats", "inner_keys")
_VALUE_FIELDS: dict[object, str] = {str: "strings", "lines": "string_lines", int: "ints", float: "floats"}
_KEY_FIELDS: dict[object, str] = {str: "keys", "lines": "key_lines", int: "int_keys"}


class Encoder:
    """Turns values into nodes, within one byte limit."""

    has_lent = False
    checks_remade = True
    _counted = 0  # a lower bound of the bytes so far
    _scanned = 0
    _objects = 0
    _is_started = False

    def __init__(self, registry: Registry | None, limit: int, lends_arrays: bool = False) -> None:
        """With `lends_arrays` a large array's node has a view of it, and only `splicing` can write that."""
        self._lends_arrays = lends_arrays
        self._registry = or_built_in(registry)
        self._limit = limit
        # By the object's id. Holding the object keeps that from being used again.
        self._specs: dict[int, tuple[Any, ObjectSpec | EncodeError]] = {}

    def afresh(self) -> Encoder:
        """An encoder that has counted nothing, and asks no object for its fields a second time."""
        encoder = Encoder(self._registry, self._limit, self._lends_arrays)
        encoder._specs = self._specs
        return encoder

    def encode(self, value: Any, root: str = "value") -> Node:
        self._start(value)
        try:
            return self._node(value, 0)
        except EncodeError as error:
            self._name_cycle(error)
            locate(error, root)
            raise

    def part(self, whole: Any, value: Any, depth: int) -> list[Piece]:
        """For the compiled codec: the message of one value within the whole."""
        if not self._is_started:
            self._start(whole)
        met = len(self._met)
        node = self._node(value, depth)
        if len(self._met) == met:  # a leaf, perhaps of a shared container that this encoder never meets
            self._met.append(id(value))
        return serialize(node) if self.has_lent else [_serialized(node)]

    def measure(self, whole: Any) -> None:
        """For the compiled codec: refuse a value whose shared references expand past the limit."""
        if _expanded_size(whole, self._spec_of) > self._limit:
            raise EncodeError(too_large(self._limit), hint=RAISE_THE_LIMIT)

    def _start(self, value: Any) -> None:
        self._value, self._is_started = value, True
        self._next_check = min(self._limit, self._counted + _UNMEASURED_BYTES)
        self._met: list[int] = []  # the id of each container, each time
        self._failed_in: list[tuple[Any, str]] = []

    def _spec_of(self, value: Any) -> ObjectSpec:
        if type(value) is ObjectSpec:
            return value
        if id(value) not in self._specs:
            try:
                self._specs[id(value)] = value, spec_of(value, self._registry, self.checks_remade)
            except EncodeError as error:
                self._specs[id(value)] = value, error
        _, spec = self._specs[id(value)]
        if isinstance(spec, EncodeError):
            raise copy.copy(spec) from spec.__cause__  # a copy, because it is given a path on its way up
        return spec

    def _count(self, size: int) -> None:
        self._counted += size
        if self._counted <= self._next_check:
            return
        self._next_check = min(self._limit, 2 * self._counted)
        size = self._counted
        if size <= self._limit and len(set(self._met)) < len(self._met):
            size, self._next_check = _expanded_size(self._value, self._spec_of), self._limit
        if size > self._limit:
            raise EncodeError(too_large(self._limit), hint=RAISE_THE_LIMIT)

    def _name_cycle(self, error: EncodeError) -> None:
        """A cycle shows as too much depth, with one container twice on the way down."""
        if error.problem != TOO_DEEP:
            return
        seen = {id(self._value)}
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
            self._count(leaf_size(node))
            return node
        if arrays.is_numpy_type(cls):
            return self._numpy(value, depth)
        if depth >= MAX_DEPTH:
            raise EncodeError(TOO_DEEP)
        self._met.append(id(value))
        depth += 1
        if cls is dict or cls is FrozenMap or cls is OrderedDict:
            return self._mapping({"type": pb.ORDERED_DICT if cls is OrderedDict else pb.DICT}, value, depth)
        if cls is list and are_records(value, depth):
            return self._records(value, depth)
        if cls is list or cls is tuple:
            return self._run({"type": pb.PACKED_LIST if cls is list else pb.TUPLE}, value, depth)
        if cls is set or cls is frozenset:
            return self._set({"type": pb.PACKED_SET if cls is set else pb.FROZENSET}, value, depth)
        spec = self._spec_of(value)
        self._objects += 1
        self._count(len(spec.name))
        return self._mapping({"type": pb.PACKED_OBJECT, "name": spec.name}, spec.fields, depth)

    def _numpy(self, value: Any, depth: int) -> Node:
        dtype = arrays.describe_dtype(value.dtype)
        self._count(value.nbytes + value.ndim + 4)
        node: Node = {"type": pb.ARRAY if type(value) is np.ndarray else pb.NUMPY_SCALAR}
        node |= {"name": dtype} if isinstance(dtype, str) else {"items": [self._node(dtype, depth)]}
        lends = self._lends_arrays and value.nbytes >= LARGE and type(value) is np.ndarray
        self.has_lent |= lends
        return node | {
            "ints": value.shape,
            "raw": (arrays.lent_values if lends else arrays.raw_values)(value),
        }

    def _run(self, node: Node, values: Sequence[Any], depth: int, keys: Sequence[Any] | None = None) -> Node:
        if len(values) >= LONG and (uniform := self._uniform(values, _VALUE_FIELDS)):
            return node | uniform
        order: list[str] = []
        pools: tuple[list[Any], ...] = [], [], [], [], []
        self._spread(values, keys, depth, order, *pools)
        # One byte of each value has been counted.
        self._count(sum(map(len, pools[1])) + sum(map(len, pools[4])) + 7 * len(pools[3]))
        for name, pool in zip(_POOLS, pools, strict=True):
            if pool:
                node[name] = pool
        value_pools = pools[:4]  # the last holds keys
        if len(order) not in map(len, value_pools):  # if one pool holds every value, it gives the order
            node["order"] = "".join(order)
        return node

    def _spread(
        self,
        values: Collection[Any],
        keys: Collection[Any] | None,
        depth: int,
        order: list[str],
        items: list[Node],
        strings: list[str],
        ints: list[int],
        floats: list[float],
        inner_keys: list[str],
    ) -> None:
        """The hot loop: put each value in its type's field, and short containers in line."""
        self._counted += len(values)
        if self._counted > self._next_check:
            self._count(0)
        try:
            for value in values:
                cls = type(value)
                if cls is str and (value.isascii() or self._is_text(value)):
                    strings.append(value)
                    order.append("s")
                elif cls is int and INT_MIN <= value <= INT_MAX:
                    ints.append(value)
                    order.append("i")
                elif cls is float:
                    floats.append(value)
                    order.append("f")
                elif cls is dict and len(value) < LONG and depth < MAX_DEPTH and self._are_text(value):
                    self._met.append(id(value))
                    order.append("{")
                    self._spread(
                        value.values(), value, depth + 1, order, items, strings, ints, floats, inner_keys
                    )
                    inner_keys += value
                    order.append("}")
                elif (cls is list or cls is tuple) and len(value) < LONG and depth < MAX_DEPTH:
                    self._met.append(id(value))
                    order.append("[" if cls is list else "(")
                    self._spread(value, None, depth + 1, order, items, strings, ints, floats, inner_keys)
                    order.append("]" if cls is list else ")")
                elif cls is bool:
                    order.append("T" if value else "F")
                elif value is None:
                    order.append("N")
                else:
                    items.append(self._node(value, depth))
                    order.append("*")
        except EncodeError as error:
            self._failed_in.append((value, error.path or ""))
            place = next(index for index, item in enumerate(values) if item is value)
            locate(error, key_step(place if keys is None else list(keys)[place]))
            raise

    def _is_text(self, value: str) -> bool:
        # One long string, many times over, must not be scanned for hours.
        self._scanned += len(value)
        if self._scanned > self._limit:
            raise EncodeError(too_large(self._limit), hint=RAISE_THE_LIMIT)
        return is_text(value)

    def _are_text(self, keys: Collection[Any]) -> bool:
        for key in keys:  # noqa: SIM110  # twice as fast as all()
            if type(key) is not str or not (key.isascii() or self._is_text(key)):
                return False
        return True

    def _uniform(self, values: Sequence[Any], fields: Mapping[object, str]) -> Node | None:
        """The values in one field, if they are all of a type that has one."""
        cls = type(values[0])
        if cls not in fields or operator.countOf(map(type, values), cls) < len(values):
            return None
        if cls is str:
            size = sum(map(len, values)) + len(values)
            if size > self._limit:  # before one long string, many times over, is joined
                self._count(size)
            lines = as_lines(values) if len(values) >= LONG else None
            if not is_text(lines or "".join(values)):
                return None
            self._count(size)
            return {fields["lines"]: lines} if lines else {fields[str]: values}
        if cls is int and not _fit_64_bits(values):
            return None
        self._count(len(values) * (1 if cls is int else 8))
        return {fields[cls]: values}

    def _mapping(self, node: Node, mapping: Mapping[Any, Any], depth: int) -> Node:
        keys = list(mapping)
        if keys:
            node |= self._uniform(keys, _KEY_FIELDS) or {"key_items": self._members(keys, depth)}
        return self._run(node, list(mapping.values()), depth, keys)

    def _members(self, members: Sequence[Any], depth: int) -> list[Node]:
        """The nodes of dict keys or set members, which must stay apart when read as inert data."""
        nodes, inert = [], []
        lends_arrays, self._lends_arrays = self._lends_arrays, False
        for member in members:
            objects = self._objects
            nodes.append(self._node(member, depth))
            inert.append(
                Decoder().decode(pb.FlexibleData(**nodes[-1])) if self._objects > objects else member
            )
        self._lends_arrays = lends_arrays
        if are_crowded(inert):
            raise EncodeError(CROWDED)
        if len(set(inert)) < len(inert):
            raise EncodeError("two keys or set members are objects with the same fields")
        return nodes

    def _set(self, node: Node, members: set[Any] | frozenset[Any], depth: int) -> Node:
        if set(map(type, members)) in ({int}, {str}) and not are_crowded(members):
            return self._run(node, sorted(members), depth)
        node["items"] = sorted(self._members(list(members), depth), key=_serialized)
        return node

    def _records(self, rows: list[dict[str, Any]], depth: int) -> Node:
        keys = list(rows[0])
        self._count(sum(map(len, keys)))
        self._met += map(id, rows)
        columns = []
        for key in keys:
            try:
                columns.append(self._run({"type": pb.PACKED_LIST}, [row[key] for row in rows], depth + 1))
            except EncodeError as error:
                row, bracket, rest = (error.path or "").partition("]")
                error.path = row + bracket + key_step(key) + rest
                raise
        return {"type": pb.RECORDS, "keys": keys, "items": columns}


def _fit_64_bits(values: Sequence[int]) -> bool:
    try:
        array.array("q", values)  # quicker than min and max
    except OverflowError:
        return False
    return True


def _serialized(node: Node) -> bytes:
    return pb.FlexibleData(**node).SerializeToString()


def _expanded_size(root: Any, spec_for: Callable[[Any], ObjectSpec]) -> int:
    """At most the value's bytes, and close to them. Shared references count in full, but are not expanded."""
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
        spec = spec_for(value)
        return 2 + len(spec.name) + measure(spec.fields, depth)

    return size_of(root, 0)
