"""`StateOf`: a state dict for an object that has none."""

from __future__ import annotations

import copy
import random
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from hubdesc.attribute_paths import rgetattr, rhasattr, rsetattr
from hubdesc.errors import MismatchError, UsageError

GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
# What is filled where it is, and never replaced, is stored as a dict with one of these keys.
_GENERATOR, _STATE_DICT, _PARAMETER = _KINDS = "hubdesc.generator", "hubdesc.state_dict", "hubdesc.parameter"


class _Absent:
    """Stands for an attribute that the object has yet to make."""


class StateOf:
    """An entry for `state=` that holds the attributes `names` of any object `owner`.

    A name may have dots. An attribute is a tensor, an array, a plain value, a random generator, an object
    with a state dict, or a container of those. A generator of Python or NumPy may also be the `owner`,
    without names.
    """

    def __init__(self, owner: object, /, *names: str) -> None:
        if not names and isinstance(owner, GENERATORS):
            self._generator = owner
            owner, names = self, ("_generator",)
        if not names or not all(isinstance(name, str) for name in names):
            raise UsageError('StateOf takes an object and names of attributes, as in StateOf(ema, "step")')
        self._owner, self._names = owner, names

    def state_dict(self) -> dict[str, Any]:
        """Return the attributes as they are at this moment. Each attribute must exist by now."""
        state = present_state(self)
        if absent := [name for name, value in state.items() if value is _Absent]:
            hint = "Correct the name in StateOf, or give the attribute a first value, such as None."
            raise UsageError(f"this {type(self._owner).__name__} has no attribute {absent[0]!r}", hint=hint)
        return state

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Set the attributes. A generator, a Layer, a parameter or a container is filled in place."""
        if set(state) != set(self._names):
            raise MismatchError(f"the attributes {sorted(state)} are stored, not {sorted(self._names)}")
        filled: dict[int, Any] = {}
        for name in self._names:
            present = rgetattr(self._owner, name) if rhasattr(self._owner, name) else _Absent
            if state[name] is not _Absent:
                if (value := _restored(name, present, state[name], filled)) is not present:
                    rsetattr(self._owner, name, value)
            elif present is not _Absent:
                path, _, last = name.rpartition(".")
                delattr(rgetattr(self._owner, path) if path else self._owner, last)


def present_state(entry: StateOf) -> dict[str, Any]:
    """What undoes a restore, before which an attribute need not exist."""
    owner = entry._owner
    return {n: _stored(n, rgetattr(owner, n)) if rhasattr(owner, n) else _Absent for n in entry._names}


def _kind(value: Any) -> str | None:
    import paddle

    if isinstance(value, GENERATORS):
        return _GENERATOR
    if isinstance(value, paddle.Tensor):
        return _PARAMETER if hasattr(value, "trainable") else None
    return _STATE_DICT if callable(getattr(value, "state_dict", None)) else None


def _stored(name: str, value: Any) -> Any:
    from hubdesc.train import entries, generators, schedules

    if isinstance(value, int | float | str):
        return value
    kind = _kind(value)
    if kind == _GENERATOR:
        return {kind: generators.plain_state(value)}
    if kind == _PARAMETER:
        return {kind: value}
    if kind == _STATE_DICT:
        if schedules.is_schedule(value):
            raise UsageError(f"{name} is a schedule", hint="Pass it as an entry of its own, or leave it out.")
        return {kind: entries.state_of(entries.checked({name: value})[name], name)}
    if isinstance(value, dict):
        return {key: _stored(name, item) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(_stored(name, item) for item in value)
    return [_stored(name, item) for item in value] if isinstance(value, list | deque) else value


def _restored(name: str, present: Any, stored: Any, filled: dict[int, Any]) -> Any:
    """`present`, filled, or else what takes its place. `filled` has what each container has got, by id."""
    from hubdesc.train import entries, generators

    kind = next((key for key in _KINDS if key in stored), None) if type(stored) is dict else None
    if kind and kind != _kind(present):
        wanted = kind.removeprefix("hubdesc.").replace("_", " ")
        raise MismatchError(f"a {wanted} is stored for {name}, which has none to fill")
    if kind == _GENERATOR:
        generators.set_plain_state(present, stored[kind])
    elif kind == _STATE_DICT:
        entries.setter_of(present)(stored[kind])
    elif kind == _PARAMETER:
        present.set_value(stored[kind])
    elif type(stored) is dict:
        present = _unshared(present, stored, filled) if isinstance(present, dict) else {}
        table = {key: _restored(name, _item(present, key), item, filled) for key, item in stored.items()}
        present.clear()
        for key, item in table.items():
            present[key] = item
    elif type(stored) in (list, tuple):
        old = dict(enumerate(present)) if isinstance(present, list | tuple | deque) else {}
        items = type(stored)(_restored(name, old.get(at), item, filled) for at, item in enumerate(stored))
        if type(items) is tuple or not isinstance(present, list | deque):
            return items
        present = _unshared(present, stored, filled)
        present.clear()
        present.extend(items)
    else:
        return stored
    return present


def _item(table: dict[Any, Any], key: Any) -> Any:
    """A defaultdict makes it, so that a deque there has its class and its maxlen."""
    return table[key] if isinstance(table, defaultdict) and table.default_factory else table.get(key)


def _unshared(container: Any, stored: Any, filled: dict[int, Any]) -> Any:
    """Two attributes may start as one list and part later. The second then gets a list of its own."""
    from hubdesc.train.entries import is_same_state

    first = filled.setdefault(id(container), (container, stored))[1]
    return container if first is stored or is_same_state(first, stored) else copy.copy(container)
