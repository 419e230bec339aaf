"""The values inside a stored optimizer: their types, and their way to data and back."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import paddle

from hubdesc.descriptor.optimizer_names import TENSOR, UNDESCRIBED
from hubdesc.errors import DecodeError, EncodeError, bullets
from hubdesc.live.tensors import Array, to_tensor
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import to_inert
from hubdesc.values.registry import Registry

Arrays = Mapping[str, Array]


class Type(NamedTuple):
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


def check_fields(
    fields: Mapping[str, Any], types: Mapping[str, Type], path: str, *, may_be_undescribed: bool = False
) -> None:
    """Raise unless the stored fields are exactly those of `types`."""
    problems = {str(name): "no such field" for name in fields if name not in types}
    for name, expected in types.items():
        if name not in fields:
            problems[name] = "missing"
        elif not expected.admits(fields[name]) and not (may_be_undescribed and is_undescribed(fields[name])):
            problems[name] = f"must be {expected.wording}"
    if problems:
        raise DecodeError("the stored optimizer is malformed:" + bullets(problems), path=path)


def undescribed(value: object) -> ObjectSpec:
    return ObjectSpec(UNDESCRIBED, {"type": type(value).__name__})


def is_undescribed(value: object) -> bool:
    return type(value) is ObjectSpec and value.name == UNDESCRIBED


class Writer:
    """Turns settings and state into data, and collects the tensors that the data refers to."""

    def __init__(self, registry: Registry | None) -> None:
        self.registry = registry
        self.tensors: dict[str, Any] = {}

    def setting(self, value: Any, expected: Type = ANYTHING) -> Any:
        """A setting that cannot be stored leaves a mark: the user's own optimizer will still have it."""
        try:
            inert = to_inert(value, self.registry)
        except EncodeError:
            return undescribed(value)
        return inert if expected.admits(inert) else undescribed(value)

    def state(self, value: Any, path: str) -> Any:
        """State has no other source, so what cannot be stored is an error."""
        if isinstance(value, paddle.Tensor):
            # No slash, which every key of a parameter's state has.
            key = f"extra.{len(self.tensors)}"
            self.tensors[key] = value
            return ObjectSpec(TENSOR, {"key": key})
        if type(value) in (list, tuple):
            return type(value)(self.state(item, f"{path}[{at}]") for at, item in enumerate(value))
        if type(value) is dict:
            return {key: self.state(item, f"{path}[{key!r}]") for key, item in value.items()}
        return to_inert(value, self.registry, root=path)


def with_tensors(value: Any, arrays: Arrays, path: str) -> Any:
    """Stored state with a new tensor for each reference to one."""
    if type(value) is ObjectSpec and value.name == TENSOR:
        check_fields(value.fields, {"key": TEXT}, path)
        if value.fields["key"] not in arrays:
            raise DecodeError(f"the tensor {value.fields['key']!r} is not stored", path=path)
        return to_tensor(arrays[value.fields["key"]])
    if type(value) in (list, tuple):
        return type(value)(with_tensors(item, arrays, path) for item in value)
    if type(value) is dict:
        return {key: with_tensors(item, arrays, path) for key, item in value.items()}
    return value
