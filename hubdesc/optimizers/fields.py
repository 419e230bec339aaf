"""The types of the values inside a stored optimizer, and the names of hubdesc's own objects there."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubdesc.errors import DecodeError, VersionError, bullets
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import find_specs

# A class that is not exactly one of Paddle's.
CUSTOM_OPTIMIZER = "hubdesc.CustomOptimizer"
CUSTOM_SCHEDULE = "hubdesc.CustomSchedule"
# Stands where a value could not be stored, such as a lambda, and gives its `type`.
UNDESCRIBED = "hubdesc.Undescribed"
# Stand for a tensor and a NumPy array, by its `key` in a safetensors file.
TENSOR = "hubdesc.Tensor"
ARRAY = "hubdesc.Array"
# The state in a .pdopt, which names no class and holds no settings.
BARE_STATE = "hubdesc.OptimizerState"
OWN_NAMES = (CUSTOM_OPTIMIZER, CUSTOM_SCHEDULE, UNDESCRIBED, TENSOR, ARRAY, BARE_STATE)


@dataclass(frozen=True)
class Type:
    wording: str
    admits: Callable[[Any], bool]


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def optional(inner: Type) -> Type:
    return Type(f"{inner.wording} or None", lambda value: value is None or inner.admits(value))


def either(first: Type, second: Type) -> Type:
    return Type(f"{first.wording} or {second.wording}", lambda v: first.admits(v) or second.admits(v))


def one_of(*choices: str) -> Type:
    return Type(" or ".join(map(repr, choices)), lambda value: type(value) is str and value in choices)


def list_of(inner: Type) -> Type:
    return Type(
        f"a list, each item {inner.wording}",
        lambda value: type(value) in (list, tuple) and all(map(inner.admits, value)),
    )


def by_name(inner: Type) -> Type:
    return Type(
        f"a dict from names to {inner.wording}",
        lambda value: (
            type(value) is dict and all(type(k) is str and inner.admits(v) for k, v in value.items())
        ),
    )


ANYTHING = Type("a value", lambda _: True)
NUMBER = Type("a number", _is_number)
COUNT = Type("an integer", lambda value: _is_number(value) and isinstance(value, numbers.Integral))
FLAG = Type("a bool", lambda value: isinstance(value, int | np.bool_) and value in (0, 1))
TEXT = Type("a str", lambda value: type(value) is str)
OBJECT = Type("an object", lambda value: type(value) is ObjectSpec)
PAIR = Type("two numbers", lambda value: list_of(NUMBER).admits(value) and len(value) == 2)
NUMBERS = either(list_of(NUMBER), Type("an array", lambda v: isinstance(v, np.ndarray | range)))
TABLE = by_name(ANYTHING)


def check_fields(
    fields: Mapping[str, Any], types: Mapping[str, Type], path: str, *, may_be_undescribed: bool = False
) -> None:
    """Raise unless the stored fields are exactly those of `types`."""
    problems = {}
    for name, expected in types.items():
        if name not in fields:
            problems[name] = "missing"
        elif not expected.admits(fields[name]) and not (may_be_undescribed and is_undescribed(fields[name])):
            problems[name] = f"must be {expected.wording}"
    unknown = {str(name): "no such field" for name in fields if name not in types}
    if problems:
        raise DecodeError("the stored fields are malformed:" + bullets(unknown | problems), path=path)
    if unknown:
        problem = "these fields come from a newer hubdesc:" + bullets([*unknown])
        raise VersionError(problem, path=path, hint="Upgrade hubdesc.")


def is_undescribed(value: object) -> bool:
    return type(value) is ObjectSpec and value.name == UNDESCRIBED


def is_reference(value: object) -> bool:
    """Whether the value stands for a tensor or an array that is stored in a file."""
    return type(value) is ObjectSpec and value.name in (TENSOR, ARRAY)


def referenced_keys(value: Any, stored: Collection[str], root: str) -> list[str]:
    """The keys of the tensors that a value refers to, all of which must be among the `stored`."""
    keys = []
    for path, spec in find_specs(value, root):
        if is_reference(spec):
            check_fields(spec.fields, {"key": TEXT}, path)
            if spec.fields["key"] not in stored:
                raise DecodeError(f"the tensor {spec.fields['key']!r} is not stored", path=path)
            keys.append(spec.fields["key"])
    return keys
