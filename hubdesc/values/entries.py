"""How one class is stored, and the check of its fields against their annotations."""

from __future__ import annotations

import dataclasses
import numbers
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any

from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.sameness import same

Fields = Mapping[str, Any]
ClassOf = Callable[[Any], type]

# The field that lists those to which the class's own code gave another type than their annotation's.
CONVERTED = "__converted__"

_WIDENED: dict[type, type] = {int: numbers.Integral, float: numbers.Real, complex: numbers.Complex}


class Number:
    """The annotation of a real number that is no bool."""


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    cls: type | None  # None for Paddle's classes, which are not imported until one is built
    to_fields: Callable[[Any], Fields]
    from_fields: Callable[[dict[str, Any]], Any]
    hints: Fields | None  # the annotation of every allowed field; None allows all
    optional: Collection[str] = ()
    defaults: Mapping[str, Callable[[], Any]] = dataclasses.field(default_factory=dict)

    @property
    def converts(self) -> bool:
        """Whether the annotations may describe only what the constructor takes."""
        return self.hints is not None and CONVERTED in self.hints

    def misfits(self, fields: Fields, class_of: ClassOf) -> list[str]:
        """The fields that hold neither what their annotation allows nor their own default."""
        return [
            name
            for name, hint in (self.hints or {}).items()
            if name in fields
            and not _matches(fields[name], hint, class_of)
            and not (name in self.defaults and _is_default(fields[name], self.defaults[name](), class_of))
        ]

    def problems(self, fields: Fields, class_of: ClassOf) -> list[str]:
        """What is wrong with the names and types of the fields."""
        if self.hints is None:
            return []
        found = [f"it has no field {name!r}" for name in fields if name not in self.hints]
        absent = [name for name in self.hints if name not in fields and name not in self.optional]
        found += [f"the field {name!r} is missing" for name in absent]
        misfits = self.misfits(fields, class_of)
        excused = fields.get(CONVERTED, ()) if self.converts and CONVERTED not in misfits else ()
        for name in misfits:
            if name not in excused or name.startswith("__"):
                actual = class_of(fields[name]).__name__
                found.append(f"the field {name!r} must be {_spell(self.hints[name])}, not this {actual}")
        return found


def _is_default(value: Any, default: Any, class_of: ClassOf) -> bool:
    """An object in the default is matched by its class, as a reader has not built it yet."""
    cls = type(value)
    if cls is ObjectSpec:
        return isinstance(default, class_of(value))
    if cls is not type(default):
        return False
    if isinstance(value, dict):
        return _is_default(list(cls.items(value)), list(cls.items(default)), class_of)
    if cls in (list, tuple):
        pairs = zip(value, default, strict=False)
        return len(value) == len(default) and all(_is_default(*pair, class_of) for pair in pairs)
    if cls in (set, frozenset):
        found = (any(_is_default(member, other, class_of) for other in default) for member in value)
        return len(value) == len(default) and all(found)
    return same(value, default)


def _matches(value: Any, hint: Any, class_of: ClassOf) -> bool:
    """`class_of` gives a value's class, or for an inert object the class that it will have."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Union or origin is types.UnionType:
        return any(_matches(value, option, class_of) for option in arguments)
    if origin is typing.Literal:
        return any(_is_literal(value, option, class_of) for option in arguments)
    if isinstance(hint, typing.NewType):
        return _matches(value, hint.__supertype__, class_of)
    if hint is Number:
        return class_of(value) is not bool and issubclass(class_of(value), numbers.Real)
    expected = dict if typing.is_typeddict(hint) else type(None) if hint is None else origin or hint
    if expected is Any or not isinstance(expected, type) or getattr(expected, "_is_protocol", False):
        return True
    actual = class_of(value)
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
        # Through the class, as an AttrDict may have an item of that name.
        return all_match(value, arguments[0]) and all_match(type(value).values(value), arguments[1])
    return type(value) not in (list, tuple, set, frozenset) or all_match(value, arguments[0])


def _spell(hint: Any) -> str:
    if hint is Number:
        return "a number"
    return hint.__name__ if isinstance(hint, type) and not typing.get_args(hint) else str(hint)
