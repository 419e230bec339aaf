"""What a dataset, a sampler or a collate function reaches: attributes, closures and globals."""

from __future__ import annotations

import itertools
import random
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import paddle

from hubdesc.train.state_of import GENERATORS
from hubdesc.values.instances import attributes_of, closure_of, names_in, wrapped_by

_LEAVES = (str, bytes, int, float, type(None), np.ndarray, np.generic, paddle.Tensor, paddle.io.DataLoader)
# Their code draws from the global generators only, and there is a lot of it.
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "paddle", "PIL", "pandas", "hubdesc"} - {"__main__", "test"}
_GLANCE = 100


def is_generator(value: Any) -> bool:
    cls = type(value)
    return issubclass(cls, (*GENERATORS, np.random.BitGenerator)) and cls is not random.SystemRandom


def held_generators(root: Any) -> dict[str, Any]:
    return {path: value for path, value in reached(root) if is_generator(value)}


def reached(root: Any) -> Iterator[tuple[str, Any]]:
    """Each value with the shortest path to it, which is the same in every process."""
    waiting, seen = deque([("", root)]), {}
    while waiting:
        path, value = waiting.popleft()
        if issubclass(type(value), _LEAVES):
            yield path, value
        elif id(value) not in seen:
            seen[id(value)] = value
            yield path, value
            waiting.extend((f"{path}.{name}", part) for name, part in _parts(value))


def items_of(value: Any) -> list[tuple[Any, Any]]:
    """The items of a container. Of a long one that holds samples, only the first."""
    cls = type(value)
    if issubclass(cls, dict):
        items: Iterator[tuple[Any, Any]] = iter(dict.items(value))
    elif base := next((base for base in (list, tuple, deque) if issubclass(cls, base)), None):
        items = enumerate(base.__iter__(value))
    else:
        return []
    first = list(itertools.islice(items, _GLANCE))
    if len(first) < _GLANCE:
        return first
    return [*first, *items] if any(_is_active(item) for _, item in first[:3]) else first[:3]


def _is_active(item: Any) -> bool:
    parts = [item, *attributes_of(item).values(), *(part for _, part in items_of(item))]
    return isinstance(item, paddle.io.Dataset) or any(is_generator(part) or callable(part) for part in parts)


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    cls = type(value)
    if is_generator(value) or issubclass(cls, ModuleType):
        return
    if cls is FunctionType:
        yield from _used_by(value)
    elif issubclass(cls, type):
        for base in value.__mro__:
            if _package(base.__module__) not in _LIBRARIES:
                yield from list(vars(base).items())
    elif cls.__module__ not in ("logging", "threading"):
        for at, (key, item) in enumerate(items_of(value)):
            yield key if type(key) in (str, int) else at, item
        yield from attributes_of(value).items()
        yield "__class__", cls
        yield from wrapped_by(value).items()


def _used_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    yield from ((name, value) for name, _, value in closure_of(function))
    yield "defaults", (function.__defaults__, function.__kwdefaults__, vars(function))
    package = _package(function.__module__)
    if package in _LIBRARIES:
        return
    names = dict.fromkeys(names_in(function.__code__))
    for name in names:
        value: Any = function.__globals__.get(name)
        if not issubclass(type(value), ModuleType):
            yield name, value
        elif _package(value.__name__) not in _LIBRARIES:
            yield from ((f"{name}.{each}", vars(value)[each]) for each in names if each in vars(value))


def _package(module: object) -> str:
    return str(module).partition(".")[0]
