"""PaddleHub's four functions, which write the keyed layout that PaddleHub can read."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from hubdesc import module_desc_pb2 as pb
from hubdesc.errors import DecodeError, EncodeError, UsageError
from hubdesc.frozen import FrozenMap
from hubdesc.values import paddle_types
from hubdesc.values.codec import check_message, decode, dumps, encode
from hubdesc.values.derived import is_namedtuple
from hubdesc.values.encoder import Encoder
from hubdesc.values.instances import compiled_base, stored_attributes
from hubdesc.values.leaves import INT_MAX, INT_MIN, Node, is_leaf_type
from hubdesc.values.limits import MAX_BYTES, MAX_DEPTH, TOO_DEEP, key_step, locate, too_large
from hubdesc.values.object_spec import ObjectSpec, is_text
from hubdesc.values.objects import build_known, build_objects
from hubdesc.values.registry import Registry, entry_for, spec_of

# Protobuf parses 100 message levels, and this layout spends three on each of its own.
_MAX_KEYED_DEPTH = 32
_KEY_TYPES = {int: pb.INT, float: pb.FLOAT, str: pb.STRING, bool: pb.BOOLEAN}
_PARAM_DEFAULTS = {
    "trainable": True,
    "do_model_average": None,
    "optimize_attr": None,
    "regularizer": None,
    "gradient_clip_attr": None,
}


def from_pyobj_to_flexible_data(
    obj: Any,
    fd: pb.FlexibleData,
    obj_filter: Callable[[Any], bool] | None = None,
    registry: Registry | None = None,
) -> None:
    """Write `obj` into the message `fd`. Any part x for which `obj_filter(x)` is true is stored as None."""
    check_message(fd)
    simplifier = _Simplifier(obj_filter, registry)
    try:
        plain = simplifier.simplify(obj, 0)
    except EncodeError as error:
        locate(error, "value")
        raise
    keyed = simplifier.deepest <= _MAX_KEYED_DEPTH
    _require_size(_entry_bytes(plain, {}) if keyed else 0)
    message = encode(plain)  # for its checks, if nothing else
    if keyed:
        message = pb.FlexibleData()
        _write(plain, message, Encoder(None, MAX_BYTES))
        _require_size(message.ByteSize())
    fd.CopyFrom(message)


def _require_size(size: int) -> None:
    if size > MAX_BYTES:
        raise EncodeError(too_large(MAX_BYTES), hint="hubdesc.encode writes a smaller layout.")


def _entry_bytes(value: Any, known: dict[int, int]) -> int:
    """The least that the layout spends on keys and tags, found without expanding shared parts."""
    items = value.fields if type(value) is ObjectSpec else value
    if type(items) not in (list, set, dict, FrozenMap):
        return 0
    if id(value) not in known:
        is_mapping = isinstance(items, Mapping)
        inner = items.values() if is_mapping else items
        size = 2 + sum((13 if is_mapping else 7) + _entry_bytes(item, known) for item in inner)
        known[id(value)] = 0 if is_mapping and not _keys_survive(items) else size
    return known[id(value)]


def from_flexible_data_to_pyobj(fd: pb.FlexibleData, registry: Registry | None = None) -> Any:
    """Return the value in `fd`. An object whose name is not registered stays an `ObjectSpec`."""
    return build_known(decode(fd, build=False), registry)


def from_param_to_flexible_data(param: Any, fd: pb.FlexibleData, registry: Registry | None = None) -> None:
    """Write the training attributes of the parameter `param` into the message `fd`.

    The attributes are trainable, do_model_average, optimize_attr, regularizer and gradient_clip_attr.
    """
    if not hasattr(param, "trainable") or not hasattr(param, "optimize_attr"):
        raise UsageError(f"expected a Paddle parameter, not {type(param).__name__}")
    attributes = {name: getattr(param, name, None) for name in _PARAM_DEFAULTS}
    attributes["optimize_attr"] = attributes["optimize_attr"] or {"learning_rate": 1.0}
    # An unregistered regularizer or clip could be written by its __dict__, but never built again.
    Encoder(registry, MAX_BYTES).encode(attributes, "param")
    from_pyobj_to_flexible_data(attributes, fd, None, registry)


def from_flexible_data_to_param(fd: pb.FlexibleData, registry: Registry | None = None) -> dict[str, Any]:
    """Return the five attributes in `fd` as a dict, with the regularizer and the clip built."""
    stored = decode(fd, build=False)
    if type(stored) is not dict or type(stored.get("trainable")) is not bool:
        raise DecodeError("this is not a parameter: it has no `trainable` flag")
    attributes = {name: stored.get(name, default) for name, default in _PARAM_DEFAULTS.items()}
    attributes["optimize_attr"] = attributes["optimize_attr"] or {"learning_rate": 1.0}
    built: dict[str, Any] = build_objects(attributes, registry, root="param")
    return built


class _Simplifier:
    """Applies the filter, and turns tuples into lists and objects into ObjectSpecs."""

    def __init__(self, obj_filter: Callable[[Any], bool] | None, registry: Registry | None) -> None:
        self._filter = obj_filter
        self._registry = registry
        self._done: dict[tuple[int, int, bool], tuple[Any, Any]] = {}
        self.deepest = 0

    def simplify(self, value: Any, depth: int, hashed: bool = False) -> Any:
        if self._filter and self._filter(value):
            return None
        return self._unfiltered(value, depth, hashed)

    def _unfiltered(self, value: Any, depth: int, hashed: bool) -> Any:
        if is_leaf_type(type(value)):
            return value
        if depth >= MAX_DEPTH:
            raise EncodeError(f"{TOO_DEEP}, or the value contains itself")
        self.deepest = max(self.deepest, depth + 1)
        key = id(value), depth, hashed
        if key not in self._done:  # shared parts stay shared, for the size check
            self._done[key] = self._container(value, depth + 1, hashed), value
        return self._done[key][0]

    def _container(self, value: Any, depth: int, hashed: bool) -> Any:
        cls = type(value)
        registered = entry_for(self._registry, value)
        if cls in (list, tuple) or (is_namedtuple(cls) and not registered):
            items = self._items(enumerate(value), depth, hashed)
            return tuple(items) if hashed and cls is not list else items
        if cls in (set, frozenset):
            return cls(self._items(enumerate(value), depth, True))
        if cls in (dict, OrderedDict, FrozenMap):
            keys = [self._unfiltered(key, depth, True) for key in value]
            if len(set(keys)) < len(keys):
                raise EncodeError("two keys would be stored as the same one")
            pairs = zip(keys, self._items(value.items(), depth, hashed), strict=True)
            return OrderedDict(pairs) if cls is OrderedDict else dict(pairs)
        if registered:
            # Its class checks the types of its fields, so a tuple in them stays one.
            spec, hashed = paddle_types.as_paddle_1(spec_of(value, self._registry)), True
        else:
            spec = value if cls is ObjectSpec else ObjectSpec(cls.__name__, _state_of(value))
        items = self._items(spec.fields.items(), depth, hashed)
        if isinstance(value, OrderedDict):  # the keyed layout would lose the order of its items
            items = [OrderedDict(item) if type(item) is dict else item for item in items]
        fields = zip(spec.fields, items, strict=True)
        return ObjectSpec(spec.name, dict(fields))

    def _items(self, pairs: Iterable[tuple[Any, Any]], depth: int, hashed: bool) -> list[Any]:
        items = []
        for key, item in pairs:
            try:
                items.append(self.simplify(item, depth, hashed))
            except EncodeError as error:
                locate(error, key_step(key))
                raise
        return items


def _state_of(obj: Any) -> dict[str, Any]:
    cls = type(obj)
    if dataclasses.is_dataclass(cls) and not compiled_base(cls):
        fields = {field.name: getattr(obj, field.name) for field in dataclasses.fields(cls)}
        return stored_attributes(obj) | fields
    hides_state = compiled_base(cls) or any(vars(base).get("__slots__") for base in cls.__mro__)
    if hides_state or isinstance(obj, enum.Enum) or not hasattr(obj, "__dict__"):
        raise EncodeError(
            f"the state of this {cls.__qualname__} is not in its __dict__",
            hint="Convert it to a built-in value, register its class, or leave it out with obj_filter.",
        )
    return dict(vars(obj))


def _write(value: Any, message: pb.FlexibleData, packer: Encoder) -> None:
    cls = type(value)
    if cls is list:
        message.type = pb.LIST
        for index, item in enumerate(value):
            _write(item, message.list.data[str(index)], packer)
    elif cls is set:
        message.type = pb.SET
        for index, item in enumerate(sorted(value, key=dumps)):
            _write(item, message.set.data[str(index)], packer)
    elif cls is dict and _keys_survive(value):
        message.type = pb.MAP
        _write_entries(value.items(), message.map, packer)
    elif cls is ObjectSpec and _keys_survive(value.fields):
        message.type, message.name = pb.OBJECT, value.name
        _write_entries(value.fields.items(), message.object, packer)
    else:  # the plain scalars are the same in both layouts
        node: Node = packer.encode(value)
        message.MergeFrom(pb.FlexibleData(**node))


def _write_entries(pairs: Iterable[tuple[Any, Any]], entries: pb.KVData, packer: Encoder) -> None:
    for key, item in pairs:
        entries.keyType[str(key)] = _KEY_TYPES[type(key)]
        _write(item, entries.data[str(key)], packer)


def _keys_survive(keys: Any) -> bool:
    return all(map(_survives_as_text, keys)) and len(set(map(str, keys))) == len(keys)


def _survives_as_text(key: Any) -> bool:
    if type(key) is int:
        return INT_MIN <= key <= INT_MAX
    return not math.isnan(key) if type(key) is float else type(key) is bool or is_text(key)
