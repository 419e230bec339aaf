"""The entries of the classes that are registered without functions."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import inspect
import sys
import threading
import types
import typing
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple

import numpy as np

from hubdesc.errors import UsageError
from hubdesc.values.entries import CONVERTED, Entry, Fields
from hubdesc.values.instances import (
    assigned_by,
    compiled_base,
    set_attributes,
    stored_attributes,
    written_code,
)
from hubdesc.values.sameness import same

_ATTRIBUTES = "__dict__"  # the field for the attributes that are no fields
_MIRROR = "__attributes__"  # the field that says how a dict shows its items as attributes
_UNSET = "__unset__"  # the field that lists those that an object does not hold itself
_REMADE = "__remade__"  # the field that lists the attributes that the constructor makes again
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_GIVE_FUNCTIONS = "Give to_fields= and from_fields=."


class _Field(NamedTuple):
    is_required: bool
    default: Callable[[], Any] | None = None
    default_from: Callable[[Any], Any] | None = None  # for one that is worked out from the object


def derive_entry(cls: Any, name: str) -> Entry:
    if issubclass(cls, enum.Flag):  # a combination of flags has no name
        return Entry(name, cls, lambda x: {"value": x.value}, lambda f: cls(f["value"]), {"value": int})
    if issubclass(cls, enum.Enum):
        members = cls.__members__
        return Entry(name, cls, _member_fields, lambda f: members[f["name"]], {"name": str})
    for kind in _KINDS:
        if kind.fits(cls):
            return kind(cls).entry(name)
    raise UsageError(
        f"{cls.__qualname__} is no dataclass, Enum, namedtuple, attrs class, pydantic 2 model, dict or list",
        hint=_GIVE_FUNCTIONS,
    )


def _member_fields(member: enum.Enum) -> Fields:
    if type(member).__members__.get(member.name) is not member:  # `_missing_` has made it up
        raise ValueError(f"{member!r} cannot be found by its name. {_GIVE_FUNCTIONS}")
    return {"name": member.name}


def reruns_constructor(entry: Entry) -> bool:
    return entry.converts and _REMADE in (entry.hints or ())


def without_remade(
    entry: Entry,
    fields: Fields,
    is_storable: Callable[[Any], bool],
    read_back: Callable[[Fields], Any] | None,
) -> Fields:
    """Less the attributes that cannot be stored, such as a lock, if `__post_init__` makes them again."""
    if not reruns_constructor(entry) or _ATTRIBUTES not in fields:
        return fields
    others = {key: value for key, value in fields[_ATTRIBUTES].items() if is_storable(value)}
    if not (remade := sorted(fields[_ATTRIBUTES].keys() - others.keys())):
        return fields
    rest = {key: value for key, value in fields.items() if key != _ATTRIBUTES}
    rest |= {_ATTRIBUTES: others, _REMADE: remade} if others else {}
    if read_back is None:
        return rest
    with contextlib.suppress(Exception):  # the encoder then names the attribute that it cannot store
        twin = stored_attributes(read_back(rest))
        pairs = ((fields[_ATTRIBUTES][key], twin[key]) for key in remade)
        if all(type(old) is type(new) and (type(old) in _LOCKS or same(old, new)) for old, new in pairs):
            return rest
    return fields


def is_namedtuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


class _Container:
    """An object as its declared fields, its items if it is a dict or list, and its other attributes."""

    converts = False

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self.declared = self.find_fields()
        # The base's own methods are used, since a subclass's may change what goes in or out.
        self.base: Any = next((base for base in (OrderedDict, dict, list) if issubclass(cls, base)), None)
        self.items = "__items__" if self.declared else "items"
        is_whole = self.base or is_namedtuple(cls) or issubclass(cls, BaseException)
        self.unstored_base = None if is_whole else compiled_base(cls)

    @staticmethod
    def fits(cls: Any) -> bool:
        return issubclass(cls, dict | list)

    def find_fields(self) -> dict[str, _Field]:
        return {}

    def own_hints(self) -> dict[str, Any]:
        """Of the stored fields that the class does not declare."""
        hints: dict[str, Any] = {_ATTRIBUTES: dict[str, Any]}
        if self.base:
            hints[self.items] = list if self.base is list else dict
        if issubclass(self.cls, dict):
            hints[_MIRROR] = Literal["shared", "copied"]
        if self.converts:
            hints[CONVERTED] = list[str]
        return hints

    def entry(self, name: str) -> Entry:
        hints = _annotations_of(self.cls, self.declared) | self.own_hints()
        optional = hints.keys() - {key for key, field in self.declared.items() if field.is_required}
        defaults = {key: field.default for key, field in self.declared.items() if field.default}
        return Entry(name, self.cls, self.to_fields, self.from_fields, hints, optional, defaults)

    def to_fields(self, obj: Any) -> Fields:
        if self.unstored_base:  # refused only here, so that what has been stored still opens
            raise ValueError(
                f"what it holds as a {self.unstored_base.__name__} would be lost. {_GIVE_FUNCTIONS}"
            )
        fields = {
            key: getattr(obj, key)
            for key, field in self.declared.items()
            if field.is_required or hasattr(obj, key)
        }
        others = {key: value for key, value in stored_attributes(obj).items() if key not in self.declared}
        if self.base is list and list.__len__(obj):
            fields[self.items] = list.copy(obj)
        elif issubclass(self.cls, dict):
            items = dict(self.base.items(obj))
            if items:
                fields[self.items] = items
            if mirror := _mirror_of(obj, items):
                fields[_MIRROR] = mirror
                others = {key: value for key, value in others.items() if key not in items}
        return fields | {_ATTRIBUTES: dict(sorted(others.items()))} if others else fields

    def from_fields(self, fields: dict[str, Any]) -> Any:
        obj = self.create({key: fields[key] for key in self.declared if key in fields}, fields)
        if _ATTRIBUTES in fields:
            set_attributes(obj, fields[_ATTRIBUTES], keeping={*self.declared, *fields.get(_REMADE, ())})
        if self.items in fields:
            self._fill(obj, fields[self.items])
        if fields.get(_MIRROR) == "shared":
            object.__setattr__(obj, "__dict__", obj)
        elif _MIRROR in fields:
            vars(obj).update(self.base.items(obj))
        return obj

    def create(self, values: dict[str, Any], stored: Fields) -> Any:
        """An object with these fields. They have been through the constructor once, so it does not run."""
        obj = (self.base or object).__new__(self.cls)
        _set_fields(obj, values)
        for key, field in self.declared.items():
            if key not in values and field.default:
                _set_fields(obj, {key: field.default()})
            elif key not in values and field.default_from:
                _set_fields(obj, {key: field.default_from(obj)})
        return obj

    def _fill(self, obj: Any, items: Any) -> None:
        self.base.clear(obj)
        if self.base is list:
            list.extend(obj, items)
        else:
            for key, item in items.items():
                self.base.__setitem__(obj, key, item)


class _Dataclass(_Container):
    @staticmethod
    def fits(cls: Any) -> bool:
        return dataclasses.is_dataclass(cls)

    def find_fields(self) -> dict[str, _Field]:
        self.converts = hasattr(self.cls, "__post_init__") or bool(written_code(self.cls.__init__))
        self.assigned = assigned_by(self.cls.__mro__, "__init__", "__post_init__")
        self.arguments = inspect.signature(self.cls).parameters
        self.takes_any = any(a.kind in (a.VAR_POSITIONAL, a.VAR_KEYWORD) for a in self.arguments.values())
        # What *args and **kwargs are to be cannot be known, so such a constructor is not called.
        needed = () if self.takes_any else self.arguments.items()
        required = {key for key, argument in needed if argument.default is argument.empty}
        fields = {}
        for field in dataclasses.fields(self.cls):
            factory = None if field.default_factory is dataclasses.MISSING else field.default_factory
            default = factory if field.default is dataclasses.MISSING else _always(field.default)
            is_required = field.init and not default if self.takes_any else field.name in required
            fields[field.name] = _Field(is_required, default)
        if strangers := sorted(required - set(fields)):
            raise UsageError(
                f"the constructor of {self.cls.__qualname__} needs {strangers}, which are not fields",
                hint=_GIVE_FUNCTIONS,
            )
        return fields

    def own_hints(self) -> dict[str, Any]:
        return super().own_hints() | {_UNSET: list[str], _REMADE: list[str]}

    def to_fields(self, obj: Any) -> Fields:
        fields = super().to_fields(obj)
        if self.base and self.converts and self.items not in fields:  # the second run may add some
            fields = {**fields, self.items: [] if self.base is list else {}}
        if _ATTRIBUTES not in fields:
            if self.assigned <= self.declared.keys():
                return fields
            fields = {**fields, _ATTRIBUTES: {}}  # or it would keep what the second run assigns
        unset = self.declared.keys() - stored_attributes(obj).keys()
        return {**fields, _UNSET: sorted(unset)} if unset else fields

    def from_fields(self, fields: dict[str, Any]) -> Any:
        obj = super().from_fields(fields)
        for key in stored_attributes(obj).keys() & fields.get(_UNSET, ()):
            # It stays if the class's default is no longer what was stored.
            if key not in fields or same(fields[key], getattr(self.cls, key, None)):
                object.__delattr__(obj, key)
        return obj

    def create(self, values: dict[str, Any], stored: Fields) -> Any:
        if self.takes_any or CONVERTED in stored:  # the latter holds what the annotations rule out
            return super().create(values, stored)
        arguments = {key: value for key, value in values.items() if key in self.arguments}
        obj = self.cls(**(_copied(arguments) if self.converts else arguments))
        _set_fields(obj, values)  # they have been through __post_init__ once already
        return obj


class _Namedtuple(_Container):
    fits = staticmethod(is_namedtuple)

    def find_fields(self) -> dict[str, _Field]:
        defaults = {key: _Field(False, _always(value)) for key, value in self.cls._field_defaults.items()}
        return {key: defaults.get(key, _Field(True)) for key in self.cls._fields}

    def create(self, values: dict[str, Any], stored: Fields) -> Any:
        return self.cls._make(map((self.cls._field_defaults | values).__getitem__, self.declared))


class _Attrs(_Container):
    @staticmethod
    def fits(cls: Any) -> bool:
        return hasattr(cls, "__attrs_attrs__")

    def find_fields(self) -> dict[str, _Field]:
        fields = self.cls.__attrs_attrs__
        self.converts = hasattr(self.cls, "__attrs_post_init__") or any(field.converter for field in fields)
        return {field.name: self._describe(field) for field in fields}

    @staticmethod
    def _describe(field: Any) -> _Field:
        attr = sys.modules["attr"]  # whoever made the class has imported it
        if field.default is attr.NOTHING:
            return _Field(field.init)
        if not isinstance(field.default, attr.Factory):
            default = _always(field.default)
        elif field.default.takes_self:
            return _Field(bool(field.converter), default_from=field.default.factory)
        else:
            default = field.default.factory
        if field.converter is None:
            return _Field(False, default)
        # An attrs.Converter wraps its function, and is not callable in every version.
        return (
            _Field(False, lambda: field.converter(default())) if callable(field.converter) else _Field(True)
        )


class _Pydantic(_Container):
    converts = True

    @staticmethod
    def fits(cls: Any) -> bool:
        return hasattr(cls, "__pydantic_fields_set__") and hasattr(cls, "model_construct")

    def find_fields(self) -> dict[str, _Field]:
        return {key: self._describe(field) for key, field in self.cls.model_fields.items()}

    @staticmethod
    def _describe(field: Any) -> _Field:
        if field.is_required():
            return _Field(True)
        if getattr(field, "default_factory_takes_validated_data", False):
            return _Field(False, default_from=lambda obj: field.default_factory(vars(obj)))
        return _Field(False, functools.partial(field.get_default, call_default_factory=True))

    def create(self, values: dict[str, Any], stored: Fields) -> Any:
        # What pydantic notes of a model, such as which fields were set, is among the attributes.
        return super().create(values, stored) if _ATTRIBUTES in stored else self.cls.model_construct(**values)


_KINDS = (_Dataclass, _Namedtuple, _Attrs, _Pydantic, _Container)


def _always(value: Any) -> Callable[[], Any]:
    return lambda: value


def _set_fields(obj: Any, values: Fields) -> None:
    for key, value in values.items():
        object.__setattr__(obj, key, value)


def _copied(value: Any) -> Any:
    """What a constructor can change in place without reaching the stored value. Objects stay uncopied."""
    cls = type(value)
    if cls in (list, tuple):
        return cls(map(_copied, value))
    if cls in (dict, OrderedDict):
        return cls(zip(value, map(_copied, value.values()), strict=True))
    return value.copy() if cls in (set, bytearray, np.ndarray) else value


def _mirror_of(obj: Any, items: dict[Any, Any]) -> str | None:
    """An item that is an attribute too must come back as one object, or a change would reach only one."""
    table = vars(obj) if type(obj).__dictoffset__ else {}
    if table is obj:
        return "shared"
    is_copy = all(key in table and table[key] is item for key, item in items.items())
    return "copied" if items and is_copy else None


def _annotations_of(cls: type, names: Collection[str]) -> dict[str, Any]:
    """The fields' own and inherited annotations. One that cannot be resolved allows any value."""
    hints: dict[str, Any] = dict.fromkeys(names, Any)
    for base in reversed(cls.__mro__):
        scope = getattr(sys.modules.get(base.__module__), "__dict__", {})
        for name, hint in inspect.get_annotations(base).items():
            if name in names:
                holder = types.SimpleNamespace(__annotations__={name: hint})
                try:
                    hints |= typing.get_type_hints(holder, scope, {base.__name__: base})
                except (NameError, TypeError, AttributeError, SyntaxError):  # as for a local class's name
                    hints[name] = Any
    return hints
