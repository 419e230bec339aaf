"""`StateOf`: a state dict for an object that has none."""

from __future__ import annotations

import copy
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from hubdesc.attribute_paths import rgetattr, rhasattr, rsetattr
from hubdesc.errors import MismatchError, UsageError
from hubdesc.values.python_types import entry_of
from hubdesc.values.sameness import same

GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
# What is filled where it is, and never replaced, is stored as a dict with one of these keys.
_GENERATOR, _STATE_DICT, _PARAMETER = _KINDS = "hubdesc.generator", "hubdesc.state_dict", "hubdesc.parameter"
# Any container but a list, a tuple and a dict is stored under this key, as its blank and its items.
_CONTAINER = "hubdesc.container"
_ALIASES = "hubdesc.aliases"
_FILLED = (dict, list, deque, set)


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
        if (stored := state.keys() - {_ALIASES}) != set(self._names):
            raise MismatchError(f"the attributes {sorted(stored)} are stored, not {sorted(self._names)}")
        filled: dict[int, Any] = {}
        parted = {name for name, other in _aliases(self) if (name, other) not in state.get(_ALIASES, ())}
        for name in self._names:
            present = rgetattr(self._owner, name) if rhasattr(self._owner, name) else _Absent
            if state[name] is not _Absent:
                if (value := _restored(name, present, state[name], filled, name in parted)) is not present:
                    rsetattr(self._owner, name, value)
            elif present is not _Absent:
                path, _, last = name.rpartition(".")
                delattr(rgetattr(self._owner, path) if path else self._owner, last)


def present_state(entry: StateOf) -> dict[str, Any]:
    """What undoes a restore, before which an attribute need not exist."""
    owner = entry._owner
    state = {n: _stored(n, rgetattr(owner, n)) if rhasattr(owner, n) else _Absent for n in entry._names}
    return state | ({_ALIASES: aliases} if (aliases := _aliases(entry)) else {})


def held_values(entry: StateOf) -> list[Any]:
    return [rgetattr(entry._owner, name, None) for name in entry._names]


def _aliases(entry: StateOf) -> list[tuple[str, str]]:
    """The attributes that are one container with an attribute that the entry leaves out."""
    owner, found = entry._owner, []
    for name in entry._names:
        if rhasattr(owner, name) and isinstance(value := rgetattr(owner, name), _FILLED):
            path, dot, _ = name.rpartition(".")
            own = getattr(rgetattr(owner, path) if path else owner, "__dict__", {})
            twins = [f"{path}{dot}{other}" for other, each in own.items() if each is value]
            found += [(name, twin) for twin in twins if twin not in entry._names]
    return found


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
    if type(value) is tuple:
        return tuple(_stored(name, item) for item in value)
    if isinstance(value, dict):
        items: Any = {key: _stored(name, item) for key, item in value.items()}
    elif isinstance(value, list | deque):
        items = [_stored(name, item) for item in value]
    else:
        return value
    return items if type(value) is type(items) else {_CONTAINER: (_blank(value), items)}


def _blank(container: Any) -> Any:
    """An empty one of its kind, or only the class's name if that cannot be stored."""
    cls = type(container)
    if cls is deque:
        return deque(maxlen=container.maxlen)
    if cls is defaultdict and (container.default_factory is None or entry_of(container.default_factory)):
        return defaultdict(container.default_factory)
    return cls() if cls in (dict, list, set, OrderedDict, Counter) else cls.__name__


def _restored(name: str, present: Any, stored: Any, filled: dict[int, Any], is_lent: bool) -> Any:
    """`present`, filled, or else what takes its place. `filled` has what each container has got, by id.

    A container that `is_lent` may be another's, as a record that was drawn into a list is. It is copied.
    """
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
    elif type(stored) in (dict, list, tuple, set):
        return _refilled(name, present, stored, filled, is_lent)
    else:
        if hasattr(stored, "stop_gradient") and getattr(present, "is_leaf", False):  # trained by hand
            stored.stop_gradient = present.stop_gradient
        return stored
    return present


def _refilled(name: str, present: Any, stored: Any, filled: dict[int, Any], is_lent: bool) -> Any:
    is_tagged = type(stored) is dict and _CONTAINER in stored
    blank, items = stored[_CONTAINER] if is_tagged else (type(stored)(), stored)
    if type(items) is dict:
        old = present if isinstance(present, dict) else {}
        items = {key: _restored(name, _item(old, key), item, filled, is_lent) for key, item in items.items()}
    elif type(items) is not set:
        old = dict(enumerate(present)) if isinstance(present, list | tuple | deque) else {}
        lent = is_lent or type(items) is list
        items = [_restored(name, old.get(at), item, filled, lent) for at, item in enumerate(items)]
    if type(blank) is tuple:
        return present if type(present) is tuple and _has_items(present, items) else tuple(items)
    if isinstance(present, _FILLED) and same(_blank(present), blank):
        if is_lent and _has_items(present, items):
            return present
        container = copy.copy(present) if is_lent else _unshared(present, stored, filled)
    elif type(blank) is str:
        raise MismatchError(
            f"a {blank} is stored for {name}, which has none to fill, and hubdesc cannot make one",
            hint="Make it before the restore, as in the constructor.",
        )
    else:
        container = copy.copy(blank)
    container.clear()
    if isinstance(container, dict):
        for key, item in items.items():
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)
    return container


def _has_items(container: Any, items: Any) -> bool:
    """Then it stays, since a loader knows the records of a dataset by their identity."""
    from hubdesc.train.entries import is_same_state

    return len(container) == len(items) and is_same_state(type(items)(container), items)


def _item(table: dict[Any, Any], key: Any) -> Any:
    """A defaultdict makes it, so that a deque there has its class and its maxlen."""
    return table[key] if isinstance(table, defaultdict) and table.default_factory else table.get(key)


def _unshared(container: Any, stored: Any, filled: dict[int, Any]) -> Any:
    """Two attributes may start as one list and part later. The second then gets a list of its own."""
    from hubdesc.train.entries import is_same_state

    first = filled.setdefault(id(container), (container, stored))[1]
    return container if first is stored or is_same_state(first, stored) else copy.copy(container)
