"""Between inert values and built ones. Every object is checked before any constructor runs."""

from __future__ import annotations

import contextlib
import enum
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from hubdesc import module_desc_pb2 as pb
from hubdesc.errors import DecodeError, EncodeError, HubDescError, UnknownTypeError, bullets
from hubdesc.frozen import FrozenMap
from hubdesc.values import paddle_types
from hubdesc.values.decoder import Decoder
from hubdesc.values.derived import reruns_constructor
from hubdesc.values.encoder import Encoder
from hubdesc.values.entries import Entry
from hubdesc.values.leaves import WRITERS
from hubdesc.values.limits import MAX_BYTES, MAX_DEPTH, PROTOBUF_MAX_BYTES, key_step
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.registry import Registry, entry_named, spec_of

_SEQUENCES = (list, tuple, set, frozenset)
_MAPPINGS = (dict, OrderedDict, FrozenMap)
_NESTING = frozenset({*_SEQUENCES, *_MAPPINGS, ObjectSpec})

# Which of the registry's entries to build. An object that is not built stays an ObjectSpec.
Choice = Callable[[Entry], bool]


def to_inert(value: Any, registry: Registry | None = None, *, root: str = "value") -> Any:
    """A copy of the value as it would be stored, with an ObjectSpec for each object."""
    return Decoder().decode(pb.FlexibleData(**Encoder(registry, MAX_BYTES).encode(value, root)), root)


def read_back(value: Any, registry: Registry | None) -> Any:
    return build_known(Decoder().decode(_message_of(value, registry)), registry)


def _message_of(value: Any, registry: Registry | None) -> pb.FlexibleData:
    encoder = Encoder(registry, PROTOBUF_MAX_BYTES)
    encoder.checks_remade = False  # the check would come back here, without end for a cycle
    return pb.FlexibleData(**encoder.encode(value))


def with_paddle_inert(value: Any, depth: int = 0, done: dict[int, Any] | None = None) -> Any:
    """The value with an ObjectSpec for each of Paddle's objects in its lists, tuples and dicts."""
    cls, done = type(value), {} if done is None else done
    if paddle_types.name_of(cls):
        spec = spec_of(value, None)
        return ObjectSpec(spec.name, with_paddle_inert(dict(spec.fields), depth + 1))
    if cls not in (list, tuple, *_MAPPINGS) or depth > MAX_DEPTH:  # writing reports the depth
        return value
    if id(value) not in done:
        done[id(value)] = value
        old = list(value.values() if cls in _MAPPINGS else value)
        if not set(map(type, old)) <= WRITERS.keys():
            new = [with_paddle_inert(item, depth + 1, done) for item in old]
            if any(map(operator.is_not, old, new)):
                done[id(value)] = cls(zip(value, new, strict=True) if cls in _MAPPINGS else new)
    return done[id(value)]


def find_specs(value: Any, path: str = "value") -> Iterator[tuple[str, ObjectSpec]]:
    """Each ObjectSpec in a value, with its path."""
    if type(value) is ObjectSpec:
        yield path, value
        value = value.fields
    if type(value) in _MAPPINGS:
        for key, item in value.items():
            if type(key) in _NESTING:
                yield from find_specs(key, path)
            if type(item) in _NESTING:
                yield from find_specs(item, path + key_step(key))
    elif type(value) in _SEQUENCES:
        for index, item in enumerate(value):
            if type(item) in _NESTING:
                yield from find_specs(item, f"{path}[{index}]")


def refuse_unknown(value: Any, registry: Registry | None, root: str = "value") -> None:
    unknown: dict[str, str] = {}
    for path, spec in find_specs(value, root):
        if entry_named(registry, spec.name) is None:
            unknown.setdefault(spec.name, path)
    if unknown:
        raise UnknownTypeError(
            "these types are not registered:" + bullets([f"{n!r} at {path}" for n, path in unknown.items()]),
            names=unknown,
            hint="Register them in a Registry and pass registry=, or read them as data with build=False.",
        )


def build_objects(value: Any, registry: Registry | None = None, *, root: str = "value") -> Any:
    """Build every object in the value, or raise."""
    refuse_unknown(value, registry, root)
    return build_known(value, registry, root=root)


def build_known(
    value: Any, registry: Registry | None, *, root: str = "value", choice: Choice = lambda _: True
) -> Any:
    """Build the chosen, registered objects. One that holds an unbuilt object stays inert too."""
    builder = _Builder(registry, choice)
    builder.check(value, root)
    return builder.build(value, root)


def check_objects(value: Any, registry: Registry | None, root: str = "value") -> None:
    """Raise what `build_objects` would raise before its first constructor. Needs no Paddle."""
    refuse_unknown(value, registry, root)
    check_known(value, registry, root)


def check_known(value: Any, registry: Registry | None, root: str) -> None:
    _Builder(registry, lambda _: True).check(value, root)


class _Builder:
    def __init__(self, registry: Registry | None, choice: Choice) -> None:
        self._registry = registry
        self._choice = choice

    def _entry(self, spec: ObjectSpec) -> Entry | None:
        entries = [entry_named(self._registry, inner.name) for _, inner in find_specs(spec)]
        return entries[0] if all(entry and self._choice(entry) for entry in entries) else None

    def _class_of(self, value: Any) -> type:
        entry = entry_named(self._registry, value.name) if type(value) is ObjectSpec else None
        if entry is None:
            return type(value)
        return entry.cls or paddle_types.class_named(entry.name)

    def check(self, value: Any, root: str) -> None:
        problems = []
        for path, spec in find_specs(value, root):
            entry = self._entry(spec)
            if entry:
                found = entry.problems(paddle_types.modernize(spec).fields, self._class_of)
                problems += [(path, f"{spec.name!r}: {problem}") for problem in found]
        hint = "If a class has changed, register it with a from_fields= that takes the stored fields."
        if len(problems) == 1:
            raise DecodeError(problems[0][1], path=problems[0][0], hint=hint)
        if problems:
            listed = bullets([f"{path}: {problem}" for path, problem in problems])
            raise DecodeError(
                f"stored objects do not fit their classes:{listed}", path=problems[0][0], hint=hint
            )

    def build(self, value: Any, path: str) -> Any:
        cls = type(value)
        if cls is ObjectSpec:
            return self._object(value, path)
        if cls not in _NESTING:
            return value
        if cls in _MAPPINGS:
            parts = [
                (
                    self.build(key, path),
                    self.build(item, path + key_step(key)) if type(item) in _NESTING else item,
                )
                for key, item in value.items()
            ]
        else:
            parts = [
                self.build(item, f"{path}[{index}]") if type(item) in _NESTING else item
                for index, item in enumerate(value)
            ]
        try:
            built = cls(parts)
        except TypeError as error:
            raise DecodeError(f"a key or set member cannot be one: {error}", path=path) from error
        if len(built) != len(value):
            raise DecodeError("two keys or set members are equal once built", path=path)
        return built

    def _object(self, spec: ObjectSpec, path: str) -> Any:
        entry = self._entry(spec)
        if entry is None:
            return spec
        fields = self.build(dict(paddle_types.modernize(spec).fields), path)
        # The objects are not copied for the constructor: it may set a part that their functions leave out.
        watched = spec.fields.items() if reruns_constructor(entry) else ()
        before = {
            key: self._stored(fields[key]) for key, item in watched if _holds_objects(key, item, fields[key])
        }
        try:
            built = entry.from_fields(fields)
        except HubDescError:
            raise
        except Exception as error:
            raise DecodeError(f"{spec.name!r} refuses its stored fields: {error!r}", path=path) from error
        for key, stored in before.items():
            if self._stored(fields[key]) != stored:  # changed a second time
                object.__setattr__(built, key, self.build(spec.fields[key], path + key_step(key)))
        return built

    def _stored(self, value: Any) -> bytes | None:
        with contextlib.suppress(EncodeError):
            return _message_of(value, self._registry).SerializeToString()
        return None


def _holds_objects(field: str, inert: Any, built: Any) -> bool:
    """Whether the field is an argument in which a constructor can change an object."""
    if type(inert) not in _NESTING or field.startswith("__") or isinstance(built, enum.Enum):
        return False
    return any(find_specs(inert))
