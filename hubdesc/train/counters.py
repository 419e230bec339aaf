"""What an optimizer or a schedule of the user's own class counts in its attributes, as it steps."""

from __future__ import annotations

import functools
import inspect
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hubdesc.errors import EncodeError, bullets
from hubdesc.optimizers.fields import is_undescribed
from hubdesc.optimizers.stored import is_schedule_spec
from hubdesc.train.inert import Arrays, Writer, with_tensors
from hubdesc.values.instances import assigned_by, edited_by
from hubdesc.values.objects import build_objects, find_specs
from hubdesc.values.registry import Registry

_PLAIN = "key"
# How a table may know a parameter. None of these is the same in another process.
_KEYS: Mapping[str, Callable[[Any], Any]] = {"name": lambda p: p.name, "id": id, "parameter": lambda p: p}


def counters_of(owner: Any, base: type) -> set[str]:
    """The class's own code decides which they are, so that a file cannot name an attribute."""
    cls: type = type(owner)
    assigned, edited = _changed_by(cls, base)
    own = vars(owner)
    containers = {
        name for name in edited if isinstance(own.get(name), dict | list | set | deque | np.ndarray)
    }
    return {name for name in assigned | containers if not callable(own.get(name))}


@functools.lru_cache(32)
def _changed_by(cls: type, base: type) -> tuple[set[str], set[str]]:
    classes = [each for each in cls.__mro__ if each not in base.__mro__]
    overridden = [name for name in dir(base) if not name.startswith("__")]
    edited = edited_by(classes, *overridden)
    arguments = inspect.signature(cls).parameters
    return assigned_by(classes, *overridden), {name for name in edited if name.lstrip("_") not in arguments}


def describe_counters(
    optimizer: Any, counted: Mapping[str, Any], params: Mapping[str, Any], writer: Writer
) -> dict[str, Any]:
    """A table's keys become pairs: how the table knows a parameter, and that one's structured name."""
    known = {_KEYS[kind](p): (kind, name) for kind in ("name", "id") for name, p in params.items()}

    def lasting(key: Any) -> tuple[str, Any]:
        return ("parameter", known[id(key)][1]) if id(key) in known else known.get(key, (_PLAIN, key))

    described = {}
    for name, value in counted.items():
        value = {lasting(key): item for key, item in value.items()} if isinstance(value, dict) else value
        described[name] = writer.setting(value)
    if lost := [name for name, value in described.items() if is_undescribed(value)]:
        raise EncodeError(
            f"{type(optimizer).__name__} counts in these, and they cannot be stored:{bullets(lost)}",
            hint="Keep plain values there, or register their class. Or save without optimizer=.",
        )
    return described


def stored_counters(
    owner: Any, base: type, stored: Mapping[str, Any], arrays: Arrays, registry: Registry | None, path: str
) -> dict[str, Any]:
    """The values of those among the `stored` attributes."""
    return {
        name: with_tensors(stored[name], arrays, lambda leaf: build_objects(leaf, registry, root=path))
        for name in counters_of(owner, base) & stored.keys()
        if not any(is_undescribed(spec) or is_schedule_spec(spec) for _, spec in find_specs(stored[name]))
    }


def with_own_keys(values: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `describe_counters`. `params` has the parameters under their stored names."""

    def has_pairs(table: Any) -> bool:
        return all(type(key) is tuple and len(key) == 2 and key[0] in (_PLAIN, *_KEYS) for key in table)

    def own(table: Any) -> dict[Any, Any]:
        kept = [(*key, item) for key, item in table.items() if key[0] == _PLAIN or key[1] in params]
        return {key if kind == _PLAIN else _KEYS[kind](params[key]): item for kind, key, item in kept}

    tables = {name: value for name, value in values.items() if isinstance(value, dict)}
    others = {name: value for name, value in values.items() if name not in tables}
    return others | {name: own(table) for name, table in tables.items() if has_pairs(table)}


def set_counters(optimizer: Any, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if isinstance(value, dict) and isinstance(table := vars(optimizer).get(name), dict):
            table.clear()  # it keeps its class, and its factory
            for key, item in value.items():
                table[key] = item
        else:
            vars(optimizer)[name] = value
