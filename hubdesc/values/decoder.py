"""FlexibleData, packed or keyed, to inert Python values: every object is an ObjectSpec."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable, Sequence, Sized
from typing import Any, TypeVar

from hubdesc import module_desc_pb2 as pb
from hubdesc.errors import DecodeError, HubDescError
from hubdesc.values import arrays, envelope, paddle_types, splicing
from hubdesc.values.leaves import READERS, from_lines
from hubdesc.values.limits import CROWDED, MAX_DEPTH, TOO_DEEP, are_crowded, key_step, locate
from hubdesc.values.object_spec import ObjectSpec

C = TypeVar("C", bound=Sized)

_CONSTANTS = {"N": None, "T": True, "F": False}
_BOOLS = {"True": True, "False": False}
_KEY_PARSERS: dict[int, Callable[[str], Any]] = {
    pb.INT: int,
    pb.FLOAT: float,
    pb.BOOLEAN: _BOOLS.__getitem__,
    pb.STRING: str,
}


class Decoder:
    """Also reads PaddleHub's other value messages, which have the keyed layout's field names."""

    lifted: dict[int, memoryview] | None = None  # large arrays' values, by ticket
    met_objects = False

    def decode(self, message: Any, root: str = "value") -> Any:
        try:
            return self._value(message, 0)
        except HubDescError as error:
            locate(error, root)
            raise

    def part(self, data: bytes, start: int, end: int, depth: int) -> Any:
        """For the compiled codec: the value of one message within the data."""
        if end - start < splicing.LARGE:
            message, self.lifted = data[start:end], None
        else:
            message, self.lifted = splicing.lift_from_value(memoryview(data)[start:end])
        return self._value(envelope.parse(pb.FlexibleData(), message), depth)

    def _value(self, message: Any, depth: int) -> Any:
        kind = message.type
        try:
            if kind in _CONTAINERS:
                if depth >= MAX_DEPTH:
                    raise DecodeError(TOO_DEEP)
                return _CONTAINERS[kind](self, message, depth + 1)
            if kind in READERS:
                return READERS[kind](message)
            if kind in (pb.ARRAY, pb.NUMPY_SCALAR):
                return self._numpy(message, depth)
        except HubDescError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise DecodeError(f"a {pb.DataType.Name(kind)} is malformed: {error}") from error
        raise DecodeError(f"the type number {kind} is unknown", hint="A newer hubdesc may read it.")

    def _numpy(self, message: Any, depth: int) -> Any:
        dtype = message.name
        if not dtype:
            (layout,) = message.items
            if layout.type != pb.TUPLE:
                raise ValueError("it has no dtype")
            dtype = self._value(layout, depth)
        if message.type == pb.ARRAY:
            raw = message.raw or (self.lifted or {}).pop(message.i, b"")
            return arrays.read_array(dtype, message.ints[:], raw)
        return arrays.read_scalar(dtype, message.raw)

    def _run(self, message: Any, depth: int, keys: Sequence[Any] = ()) -> list[Any]:
        order, nested = message.order, message.items[:]
        strings = message.strings[:] or from_lines(message.string_lines)
        ints, floats = message.ints[:], message.floats[:]
        if not order and not nested:
            uniform: list[Any] = strings or ints or floats
            if len(uniform) == len(strings) + len(ints) + len(floats):
                return uniform
        inner_keys = message.inner_keys[:] if "{" in order else []
        for pool in (nested, strings, ints, floats):  # so that each value is taken with a pop
            pool.reverse()
        values: list[Any] = []
        outer: list[list[Any]] = []
        used_keys = 0
        for letter in order or "*" * len(nested):
            if letter == "s":
                values.append(strings.pop())
            elif letter == "i":
                values.append(ints.pop())
            elif letter == "f":
                values.append(floats.pop())
            elif letter in "[({":
                if depth + len(outer) >= MAX_DEPTH:
                    raise DecodeError(TOO_DEEP)
                outer.append(values)
                values = []
            elif letter == "}":
                start, used_keys = used_keys, used_keys + len(values)
                entries = dict(zip(inner_keys[start:used_keys], values))  # noqa: B905  # checked next
                if len(entries) != len(values):
                    raise ValueError("a key is missing or stored twice")
                values = outer.pop()
                values.append(entries)
            elif letter in "])":
                inner = values if letter == "]" else tuple(values)
                values = outer.pop()
                values.append(inner)
            elif letter == "*":
                try:
                    values.append(self._value(nested.pop(), depth + len(outer)))
                except HubDescError as error:
                    place = len(outer[0] if outer else values)
                    locate(
                        error, key_step(keys[place] if place < len(keys) else place) + "[...]" * len(outer)
                    )
                    raise
            else:
                values.append(_CONSTANTS[letter])
        if outer or nested or strings or ints or floats or used_keys != len(inner_keys):
            raise ValueError("its order does not fit its values")
        return values

    def _dict(self, message: Any, depth: int) -> dict[Any, Any]:
        keys = message.keys[:] or from_lines(message.key_lines) or message.int_keys[:]
        keys = keys or _uncrowded([self._value(key, depth) for key in message.key_items])
        return _distinct(dict(zip(keys, self._run(message, depth, keys), strict=True)), keys)

    def _set(self, message: Any, depth: int) -> set[Any]:
        return _set_of(self._run(message, depth))

    def _records(self, message: Any, depth: int) -> list[dict[str, Any]]:
        keys = message.keys[:]
        if depth >= MAX_DEPTH:
            raise DecodeError(TOO_DEEP)
        if not keys or len(_distinct(set(keys), keys)) != len(message.items):
            raise ValueError("it needs one column per key")
        columns = [self._run(column, depth + 1) for column in message.items]
        rows = zip(*columns, strict=True)
        return list(map(dict, map(zip, itertools.repeat(keys), rows)))

    def _object(self, message: Any, depth: int) -> ObjectSpec:
        return self._spec(message.name, self._dict(message, depth))

    def _spec(self, name: str, fields: dict[Any, Any]) -> ObjectSpec:
        if any(type(key) is not str for key in fields):
            raise ValueError("its field names are not text")
        self.met_objects = True
        return ObjectSpec(name, fields)

    def _keyed_entry(self, message: Any, key: Any, depth: int) -> Any:
        try:
            return self._value(message, depth)
        except HubDescError as error:
            locate(error, key_step(key))
            raise

    def _keyed_list(self, entries: Any, depth: int) -> list[Any]:
        data = dict(entries.data.items())  # indexing the protobuf map would insert a missing key
        if not all(str(index) in data for index in range(len(data))):
            raise ValueError("its indexes are not 0, 1, 2 and so on")
        return [self._keyed_entry(data[str(index)], index, depth) for index in range(len(data))]

    def _keyed_set(self, message: Any, depth: int) -> set[Any]:
        return _set_of([_as_member(member) for member in self._keyed_list(message.set, depth)])

    def _keyed_dict(self, entries: Any, depth: int) -> dict[Any, Any]:
        key_types = dict(entries.keyType.items())
        pairs = []
        # Sorted, because a protobuf map has another order in every process.
        for text, item in sorted(entries.data.items(), key=lambda pair: pair[0]):
            key = _KEY_PARSERS[key_types.get(text, pb.STRING)](text)
            pairs.append((key, self._keyed_entry(item, key, depth)))
        _uncrowded([key for key, _ in pairs])
        return _distinct(dict(pairs), pairs)

    def _keyed_object(self, message: Any, depth: int) -> ObjectSpec:
        return paddle_types.modernize(self._spec(message.name, self._keyed_dict(message.object, depth)))


_CONTAINERS: dict[int, Callable[[Decoder, Any, int], Any]] = {
    pb.PACKED_LIST: Decoder._run,
    pb.TUPLE: lambda self, message, depth: tuple(self._run(message, depth)),
    pb.PACKED_SET: Decoder._set,
    pb.FROZENSET: lambda self, message, depth: frozenset(self._set(message, depth)),
    pb.DICT: Decoder._dict,
    pb.ORDERED_DICT: lambda self, message, depth: OrderedDict(self._dict(message, depth)),
    pb.RECORDS: Decoder._records,
    pb.PACKED_OBJECT: Decoder._object,
    pb.LIST: lambda self, message, depth: self._keyed_list(message.list, depth),
    pb.SET: Decoder._keyed_set,
    pb.MAP: lambda self, message, depth: self._keyed_dict(message.map, depth),
    pb.OBJECT: Decoder._keyed_object,
}


def _set_of(members: list[Any]) -> set[Any]:
    return _distinct(set(_uncrowded(members)), members)


def _uncrowded(keys: list[Any]) -> list[Any]:
    if are_crowded(keys):
        raise DecodeError(CROWDED)
    return keys


def _distinct(collection: C, stored: Sequence[Any]) -> C:
    if len(collection) != len(stored):
        raise ValueError("a key or member is stored twice")
    return collection


def _as_member(value: Any) -> Any:
    """PaddleHub writes a tuple as a list, even in a set."""
    return tuple(map(_as_member, value)) if type(value) is list else value
