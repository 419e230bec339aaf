"""The only way from a stored name to a class, and the check of its fields against their annotations."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import numbers
import sys
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any

from hubdesc.errors import EncodeError, PaddleMissingError, UsageError
from hubdesc.values import paddle_types
from hubdesc.values.leaves import is_built_in
from hubdesc.values.object_spec import ObjectSpec, is_text

Fields = Mapping[str, Any]

ClassOf = Callable[[Any], type]

_WIDENED: dict[type, type] = {int: numbers.Integral, float: numbers.Real, complex: numbers.Complex}


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    cls: type | None  # None for Paddle's classes, which are not imported until one is built
    to_fields: Callable[[Any], Fields]
    from_fields: Callable[[dict[str, Any]], Any]
    hints: Fields | None  # the annotation of every allowed field; None allows all
    optional: Collection[str] = ()

    def problems(self, fields: Fields, class_of: ClassOf) -> list[str]:
        """What is wrong with the names and types of the fields."""
        if self.hints is None:
            return []
        found = [f"it has no field {name!r}" for name in fields if name not in self.hints]
        for name, hint in self.hints.items():
            if name not in fields:
                if name not in self.optional:
                    found.append(f"the field {name!r} is missing")
            elif not _matches(fields[name], hint, class_of):
                actual = class_of(fields[name]).__name__
                found.append(f"the field {name!r} must be {_spell(hint)}, not this {actual}")
        return found


_PADDLE_ENTRIES = {
    name: Entry(
        name,
        None,
        paddle_types.fields_of,
        functools.partial(paddle_types.construct, name),
        known.fields,
        known.defaults,
    )
    for name, known in paddle_types.PADDLE_TYPES.items()
}


class Registry:
    """The classes that may be stored and rebuilt. It starts with Paddle's regularizers and clips."""

    def __init__(self) -> None:
        self._by_name: dict[str, Entry] = dict(_PADDLE_ENTRIES)
        self._by_class: dict[type, Entry] = {}

    def register(
        self,
        cls: type,
        name: str,
        *,
        to_fields: Callable[[Any], Mapping[str, Any]] | None = None,
        from_fields: Callable[[dict[str, Any]], Any] | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        """Allow `cls` under `name`.

        A dataclass, Enum or namedtuple needs no more. Any other class needs `to_fields(obj)`, which
        gives a dict of storable values, and `from_fields(that_dict)`. `fields` maps their names to
        types, to have them checked before `from_fields` runs.
        """
        if not isinstance(cls, type) or not is_text(name) or not name:
            raise UsageError(f"register takes a class and then a name, not {cls!r} and {name!r}")
        if is_built_in(cls) or cls is ObjectSpec or paddle_types.name_of(cls):
            raise UsageError(f"{cls.__qualname__} is built in")
        known = self._by_class.get(cls)
        if known and known.name != name:
            raise UsageError(f"{cls.__qualname__} is already registered as {known.name!r}")
        if not known and (name in self._by_name or name in paddle_types.CURRENT_NAMES):
            raise UsageError(f"the name {name!r} is taken", hint="Prefix it with your project's name.")
        if callable(to_fields) and callable(from_fields):
            entry = Entry(name, cls, to_fields, from_fields, None if fields is None else dict(fields))
        elif to_fields is None and from_fields is None and fields is None:
            entry = _derive_entry(cls, name)
        else:
            raise UsageError("to_fields and from_fields must both be given, as functions")
        self._by_name[name] = self._by_class[cls] = entry

    def __contains__(self, name: object) -> bool:
        return name in self._by_name


_BUILT_IN = Registry()


def or_built_in(registry: Registry | None) -> Registry:
    if registry is None:
        return _BUILT_IN
    if not isinstance(registry, Registry):
        raise UsageError(f"registry must be a hubdesc.Registry, not {type(registry).__name__}")
    return registry


def entry_named(registry: Registry | None, name: str) -> Entry | None:
    return or_built_in(registry)._by_name.get(paddle_types.CURRENT_NAMES.get(name, name))


def entry_for(registry: Registry | None, cls: type) -> Entry | None:
    """The entry of exactly this class: a subclass may hold more than its base's fields."""
    return or_built_in(registry)._by_class.get(cls) or _PADDLE_ENTRIES.get(paddle_types.name_of(cls) or "")


def _derive_entry(cls: Any, name: str) -> Entry:
    if issubclass(cls, enum.Flag):  # a combination of flags has no name
        return Entry(name, cls, lambda x: {"value": x.value}, lambda f: cls(f["value"]), {"value": int})
    if issubclass(cls, enum.Enum):
        members = cls.__members__
        return Entry(name, cls, lambda x: {"name": x.name}, lambda f: members[f["name"]], {"name": str})
    if dataclasses.is_dataclass(cls):
        return _dataclass_entry(cls, name)
    if is_namedtuple(cls):
        return _namedtuple_entry(cls, name)
    raise UsageError(
        f"{cls.__qualname__} is no dataclass, Enum or namedtuple", hint="Give to_fields= and from_fields=."
    )


def is_namedtuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _hints(cls: type, names: Collection[str]) -> dict[str, Any]:
    annotations = _annotations_of(cls)
    return {name: annotations.get(name, Any) for name in names}


def _namedtuple_entry(cls: Any, name: str) -> Entry:
    def build(fields: dict[str, Any]) -> Any:
        return cls._make(map((cls._field_defaults | fields).__getitem__, cls._fields))

    return Entry(name, cls, cls._asdict, build, _hints(cls, cls._fields), cls._field_defaults)


def _dataclass_entry(cls: Any, name: str) -> Entry:
    declared = {field.name: field for field in dataclasses.fields(cls)}
    arguments = inspect.signature(cls).parameters
    required = {key for key, argument in arguments.items() if argument.default is argument.empty}
    if required - set(declared):
        raise UsageError(
            f"the constructor of {cls.__qualname__} needs {sorted(required - set(declared))}, "
            "which are not fields",
            hint="Give to_fields= and from_fields=.",
        )

    def build(fields: dict[str, Any]) -> Any:
        obj = cls(**{key: value for key, value in fields.items() if key in arguments})
        # The stored values have been through __post_init__ once already.
        for key, value in fields.items():
            object.__setattr__(obj, key, value)
        return obj

    def to_fields(obj: Any) -> Fields:
        return {key: getattr(obj, key) for key in declared if key in required or hasattr(obj, key)}

    return Entry(name, cls, to_fields, build, _hints(cls, declared), set(declared) - required)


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
    except PaddleMissingError:
        raise
    except Exception as error:
        raise EncodeError(f"the fields of {entry.name!r} cannot be read: {error!r}") from error

    def class_of(value: Any) -> type:
        known = entry_named(registry, value.name) if type(value) is ObjectSpec else None
        return known.cls if known and known.cls else type(value)

    problems = entry.problems(spec.fields, class_of)
    if problems:
        raise EncodeError(f"this {entry.name!r} could not be read back: {'; '.join(problems)}")
    return spec


def _annotations_of(cls: type) -> dict[str, Any]:
    """The class's own and inherited annotations. One that cannot be resolved allows any value."""
    hints: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        scope = getattr(sys.modules.get(base.__module__), "__dict__", {})
        for name, hint in inspect.get_annotations(base).items():
            holder = types.SimpleNamespace(__annotations__={name: hint})
            try:
                hints |= typing.get_type_hints(holder, scope, {base.__name__: base})
            except (NameError, TypeError, AttributeError):  # a name local to a function, or a ClassVar
                hints[name] = Any
    return hints


def _matches(value: Any, hint: Any, class_of: ClassOf) -> bool:
    """`class_of` gives a value's class, or for an inert object the class that it will have."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Union or origin is types.UnionType:
        return any(_matches(value, option, class_of) for option in arguments)
    if origin is typing.Literal:
        return any(_is_literal(value, option, class_of) for option in arguments)
    if isinstance(hint, typing.NewType):
        return _matches(value, hint.__supertype__, class_of)
    actual = class_of(value)
    if hint is paddle_types.Number:
        return actual is not bool and issubclass(actual, numbers.Real)
    expected = dict if typing.is_typeddict(hint) else type(None) if hint is None else origin or hint
    if expected is Any or not isinstance(expected, type) or getattr(expected, "_is_protocol", False):
        return True
    if not issubclass(actual, _WIDENED.get(expected, expected)):
        return False
    return not arguments or actual is not type(value) or _contents_match(value, origin, arguments, class_of)


def _is_literal(value: Any, option: Any, class_of: ClassOf) -> bool:
    actual = class_of(value)
    return actual is type(option) and (actual is not type(value) or bool(value == option))


def _contents_match(value: Any, origin: Any, arguments: tuple[Any, ...], class_of: ClassOf) -> bool:
    def all_match(values: Collection[Any], hint: Any) -> bool:
        return all(_matches(item, hint, class_of) for item in values)

    if origin is tuple and arguments[-1] is not ... and arguments != ((),):
        return len(value) == len(arguments) and all(map(_matches, value, arguments, [class_of] * len(value)))
    if isinstance(value, Mapping) and len(arguments) == 2:
        return all_match(value.keys(), arguments[0]) and all_match(value.values(), arguments[1])
    return type(value) not in (list, tuple, set, frozenset) or all_match(value, arguments[0])


def _spell(hint: Any) -> str:
    if hint is paddle_types.Number:
        return "a number"
    return hint.__name__ if isinstance(hint, type) and not typing.get_args(hint) else str(hint)
