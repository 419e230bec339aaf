"""The only way from a stored name to a class."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from hubdesc.errors import EncodeError, PaddleMissingError, UsageError
from hubdesc.values import paddle_types, python_types
from hubdesc.values.derived import derive_entry, without_remade
from hubdesc.values.entries import CONVERTED, Entry
from hubdesc.values.leaves import is_built_in
from hubdesc.values.object_spec import ObjectSpec, is_text

_PADDLE_ENTRIES = {
    name: Entry(
        name,
        None,
        functools.partial(paddle_types.fields_of, name),
        functools.partial(paddle_types.construct, name),
        known.fields,
        known.defaults,
    )
    for name, known in (paddle_types.PADDLE_TYPES | paddle_types.CONFIG_TYPES).items()
}
BUILT_IN_NAMES = frozenset({*_PADDLE_ENTRIES, *python_types.ENTRIES, *paddle_types.CURRENT_NAMES})


class Registry:
    """The classes that may be stored and rebuilt. A new registry has the built-in classes."""

    def __init__(self) -> None:
        self._by_name: dict[str, Entry] = _PADDLE_ENTRIES | python_types.ENTRIES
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
        """Allow objects of the class `cls` to be stored and rebuilt, under `name`.

        A dataclass, an Enum, a namedtuple, an attrs class, a pydantic model, or a subclass of dict or list
        needs no other argument. Any other class needs `to_fields(obj)`, which returns a dict of storable
        values, and `from_fields(that_dict)`, which builds the object. `fields` maps the keys of that dict to
        types, which are checked before `from_fields` runs.
        """
        if not isinstance(cls, type) or not is_text(name) or not name:
            raise UsageError(f"register takes a class and then a name, not {cls!r} and {name!r}")
        if is_built_in(cls) or cls is ObjectSpec or paddle_types.name_of(cls) in paddle_types.PADDLE_TYPES:
            raise UsageError(f"{cls.__qualname__} is built in", hint="It needs no registration.")
        known = self._by_class.get(cls)
        if known and known.name != name:
            raise UsageError(f"{cls.__qualname__} is already registered as {known.name!r}")
        if not known and (name in self._by_name or name in BUILT_IN_NAMES):
            raise UsageError(f"the name {name!r} is taken", hint="Prefix it with your project's name.")
        if callable(to_fields) and callable(from_fields):
            entry = Entry(name, cls, to_fields, from_fields, None if fields is None else dict(fields))
        elif to_fields is None and from_fields is None and fields is None:
            if paddle_types.name_of(cls) or any(cls is own.cls for own in python_types.ENTRIES.values()):
                raise UsageError(f"{cls.__qualname__} is built in", hint="It needs no registration.")
            entry = derive_entry(cls, name)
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


def entry_for(registry: Registry | None, obj: Any) -> Entry | None:
    """The entry of exactly the object's class: a subclass may hold more than its base's fields."""
    return (
        or_built_in(registry)._by_class.get(type(obj))
        or _PADDLE_ENTRIES.get(paddle_types.name_of(type(obj)) or "")
        or python_types.entry_of(obj)
    )


def spec_of(obj: Any, registry: Registry | None, checks_remade: bool = True) -> ObjectSpec:
    """A registered object's name and fields, checked as a reader will check them."""
    cls = type(obj)
    entry = entry_for(registry, obj)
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

    def is_storable(value: Any, depth: int = 2) -> bool:
        """As far as a look at its first levels shows."""
        if depth and type(value) in (list, tuple, dict):
            return all(
                is_storable(item, depth - 1) for item in (value.values() if type(value) is dict else value)
            )
        return is_built_in(type(value)) or type(value) is ObjectSpec or bool(entry_for(registry, value))

    def read_back(fields: Mapping[str, Any]) -> Any:
        """From a copy, so that the constructor cannot change what the object holds."""
        from hubdesc.values import objects  # which needs the encoder, and so this module

        return objects.read_back(ObjectSpec(entry.name, fields), registry)

    if entry.converts and (misfits := entry.misfits(spec.fields, class_of)):
        spec = ObjectSpec(entry.name, {**spec.fields, CONVERTED: misfits})
    fields = without_remade(entry, spec.fields, is_storable, read_back if checks_remade else None)
    if fields is not spec.fields:
        spec = ObjectSpec(entry.name, fields)
    problems = entry.problems(spec.fields, class_of)
    if problems:
        raise EncodeError(f"this {entry.name!r} could not be read back: {'; '.join(problems)}")
    return spec
