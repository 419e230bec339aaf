"""Checks a field's value against its annotation."""

from __future__ import annotations

import inspect
import numbers
import sys
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any

ClassOf = Callable[[Any], type]

_WIDENED: dict[type, type] = {int: numbers.Integral, float: numbers.Real, complex: numbers.Complex}


class Number:
    """The annotation of a real number that is no bool."""


def annotations_of(cls: type) -> dict[str, Any]:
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


def matches(value: Any, hint: Any, class_of: ClassOf) -> bool:
    """`class_of` gives a value's class, or for an inert object the class that it will have."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Union or origin is types.UnionType:
        return any(matches(value, option, class_of) for option in arguments)
    if origin is typing.Literal:
        return any(_is_literal(value, option, class_of) for option in arguments)
    if isinstance(hint, typing.NewType):
        return matches(value, hint.__supertype__, class_of)
    actual = class_of(value)
    if hint is Number:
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
        return all(matches(item, hint, class_of) for item in values)

    if origin is tuple and arguments[-1] is not ... and arguments != ((),):
        return len(value) == len(arguments) and all(map(matches, value, arguments, [class_of] * len(value)))
    if isinstance(value, Mapping) and len(arguments) == 2:
        return all_match(value.keys(), arguments[0]) and all_match(value.values(), arguments[1])
    return type(value) not in (list, tuple, set, frozenset) or all_match(value, arguments[0])


def spell(hint: Any) -> str:
    if hint is Number:
        return "a number"
    return hint.__name__ if isinstance(hint, type) and not typing.get_args(hint) else str(hint)
