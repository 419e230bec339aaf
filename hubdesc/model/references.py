"""Puts one tensor in the place of another, wherever a model's layers refer to it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Mapping
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import paddle

from hubdesc.model.internals import Layer, Tensor

_DEEPEST = 8  # steps from a layer, which may refer to the whole program
# An optimizer would update the one tensor twice.
_PASSED = (str, int, float, type, ModuleType, paddle.Tensor, paddle.optimizer.Optimizer)


def replace_tensors(layers: Iterable[Layer], replacements: Mapping[int, Tensor]) -> None:
    """`replacements` goes by the id of the tensor that is replaced."""
    owners = list(layers)
    seen: dict[int, tuple[Any, Any]] = {id(layer): (layer, layer) for layer in owners}  # before and after

    def replaced(value: Any, depth: int) -> Any:
        if id(value) in replacements:
            return replacements[id(value)]
        if id(value) not in seen:
            if depth > _DEEPEST or issubclass(type(value), _PASSED):
                return value
            seen[id(value)] = value, value
            seen[id(value)] = value, _with_parts(value, functools.partial(replaced, depth=depth + 1))
        return seen[id(value)][1]

    for layer in owners:
        replaced(vars(layer), 0)


def _with_parts(value: Any, replaced: Any) -> Any:
    """Only a tuple cannot be changed in place."""
    if isinstance(value, dict | list):
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if (new := replaced(item)) is not item:
                value[key] = new
    elif isinstance(value, tuple):
        items = [replaced(item) for item in value]
        if any(new is not item for new, item in zip(items, value, strict=True)):
            return tuple.__new__(type(value), items)
    elif isinstance(value, CellType):
        with contextlib.suppress(ValueError):  # it is empty
            value.cell_contents = replaced(value.cell_contents)
    elif isinstance(value, FunctionType):
        replaced((*(value.__closure__ or ()), value.__kwdefaults__))
        value.__defaults__ = replaced(value.__defaults__)
    elif isinstance(value, functools.partial):
        state = replaced((value.func, value.args, value.keywords))
        value.__setstate__((*state, vars(value)))  # type: ignore[attr-defined]
    elif isinstance(value, MethodType):
        replaced((value.__self__, value.__func__))
    elif type(value).__dictoffset__:
        replaced(vars(value))
    return value
