"""The state of a sampler or a stream that has no state dict: its generators, and what has changed in it."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import paddle

from hubdesc.errors import EncodeError
from hubdesc.train import generators
from hubdesc.train.reach import held_generators, is_generator, items_of
from hubdesc.values.codec import dumps, loads
from hubdesc.values.instances import attributes_of
from hubdesc.values.python_types import entry_of

_CONTAINERS = (list, tuple, deque, np.ndarray)
_TABLES = (dict, OrderedDict, Counter, defaultdict)
_SCALARS = (int, float, bool, str, bytes, type(None))
_MAX_BYTES, _CONTAINER_BYTES = 64 * 2**20, 256


class _Copy(NamedTuple):
    """Plain data as it was, in a form that == compares."""

    kind: Any
    parts: Any
    setting: Any = None  # a deque's maxlen, or a defaultdict's factory


class Attributes:
    """Settings, such as a batch size, do not change as an object is used. So they stay the program's."""

    def __init__(self, root: Any, *, apart_from: Any = None) -> None:
        self._root, self._apart_from = root, apart_from
        self._first: dict[str, _Copy | None] = {}
        found = list(self._found())
        self._first = {path: copy for path, _, _, copy in found}
        # A constructor may have drawn these, and would draw others in the next process.
        self._drawn = {path for path, owner, name, copy in found if copy and _looks_drawn(name, owner)}
        self._encoded: dict[str, tuple[_Copy, bytes]] = {}

    def state(self) -> dict[str, Any]:
        changed = {}
        for path, _, _, copy in self._found():
            if copy is not None and (copy != self._first.get(path) or path in self._drawn):
                with suppress(EncodeError):  # if it matters, the check before a save finds out
                    if self._encoded.get(path, (None,))[0] != copy:
                        self._encoded[path] = copy, dumps(_thawed(copy))
                    changed[path] = self._encoded[path][1]
        return {"changed": changed, "generators": generators.states_of(held_generators(self._root))}

    def set_state(self, state: Mapping[str, Any], *, is_built_alike: bool = True) -> None:
        """In an object that is built otherwise, lists keep their items, and take only the saved order."""
        changed, found = state["changed"], list(self._found())
        # Two attributes may start as one list and part later. Filling that list would give both one value.
        wanted = defaultdict(set)
        for path, owner, name, _ in found:
            wanted[id(attributes_of(owner)[name])].add(changed.get(path))
        parted = {key for key, values in wanted.items() if len(values) > 1}
        for path, owner, name, copy in found:
            if path in changed or copy is None or copy == self._first.get(path):
                continue
            if path not in self._first:
                delattr(owner, name)
            elif first := self._first[path]:
                _assign(owner, name, _thawed(first), parted)
        owners = dict(self._owners())
        for path, encoded in changed.items():
            place, _, name = path.rpartition(".")
            if place not in owners or name.startswith("__"):
                continue
            value, present = loads(encoded), getattr(owners[place], name, None)
            if callable(present):
                continue
            if isinstance(value, (*_CONTAINERS, dict)):
                fits = (is_built_alike and path not in self._drawn) or _items(value) == _items(present)
            else:
                fits = is_built_alike or path not in self._drawn
            if fits:
                _assign(owners[place], name, value, parted)
        generators.set_states(held_generators(self._root), state["generators"])

    def generators(self) -> set[str]:
        """The attributes that are generators at this moment."""
        return {
            f"{path}.{name}"
            for path, owner in self._owners()
            for name, value in attributes_of(owner).items()
            if is_generator(value)
        }

    def _found(self) -> Iterator[tuple[str, Any, str, _Copy | None]]:
        for path, owner in self._owners():
            for name, value in attributes_of(owner).items():
                place = f"{path}.{name}"
                is_apart = value is not None and value is self._apart_from
                is_skipped = is_apart or self._first.get(place, ()) is None
                yield place, owner, name, None if is_skipped else _copy_of(value)

    def _owners(self) -> Iterator[tuple[str, Any]]:
        found = held_by(self._root, self._apart_from)
        return ((path, each) for path, each in found if not path or _has_state(each, self._root))


def held_by(root: Any, apart_from: Any = None) -> Iterator[tuple[str, Any]]:
    """A sampler or a stream, the objects in it, and those in its parts and containers, each by its path."""
    seen = {id(apart_from)}

    def walk(value: Any, path: str) -> Iterator[tuple[str, Any]]:
        if type(value) in _SCALARS or id(value) in seen or is_generator(value):
            return
        seen.add(id(value))
        yield path, value
        own = attributes_of(value) if _is_part(value, root) else {}
        for name, part in [*items_of(value), *own.items()]:
            if type(name) in (str, int):
                yield from walk(part, f"{path}.{name}")

    return walk(root, "")


def _has_state(value: Any, root: Any) -> bool:
    return _is_part(value, root) and bool(attributes_of(value))


def _is_part(value: Any, root: Any) -> bool:
    """A model, a trainer or a logger that it refers to has a life of its own."""
    if isinstance(value, paddle.io.Dataset):
        return isinstance(root, paddle.io.Dataset)
    if isinstance(value, paddle.Tensor | paddle.nn.Layer | paddle.io.DataLoader | type):
        return False
    return value is root or hasattr(type(value), "__iter__")


def _copy_of(value: Any) -> _Copy | None:
    """None for what is not plain data, or is so large that it will be the samples themselves."""
    room = _MAX_BYTES

    def spend(size: int) -> None:
        nonlocal room
        room -= size + _CONTAINER_BYTES
        if room < 0:
            raise OverflowError

    try:
        return _frozen(value, spend)
    except (TypeError, OverflowError, RecursionError):
        return None


def _frozen(value: Any, spend: Callable[[int], None]) -> _Copy:
    cls = type(value)
    if _is_scalar(cls):
        return _Copy(object, value)
    if cls is np.ndarray and not value.dtype.hasobject:
        spend(value.nbytes)
        return _Copy(cls, (value.tobytes(), value.dtype, value.shape))
    if cls in _TABLES:
        parts = tuple(value), _frozen([*value.values()], spend)
        factory = getattr(value, "default_factory", None)
        # A factory such as a lambda cannot be stored. The table that is filled in place keeps it.
        return _Copy(cls, parts, factory) if factory is None or entry_of(factory) else _Copy(dict, parts)
    if cls not in (list, tuple, deque, set):
        raise TypeError
    spend(8 * len(value))
    is_flat = all(map(_is_scalar, {*map(type, value)}))
    items = value if is_flat else (_frozen(item, spend) for item in value)
    return _Copy(cls, tuple(items), getattr(value, "maxlen", None))


def _is_scalar(cls: type) -> bool:
    return cls in _SCALARS or issubclass(cls, np.generic)


def _thawed(copy: Any) -> Any:
    if type(copy) is not _Copy:
        return copy
    kind, parts, setting = copy
    if kind is np.ndarray:
        return np.frombuffer(parts[0], parts[1]).reshape(parts[2]).copy()
    if kind in _TABLES:
        table = dict(zip(parts[0], _thawed(parts[1]), strict=True))
        return defaultdict(setting, table) if kind is defaultdict else kind(table)
    if kind is deque:
        return deque(map(_thawed, parts), setting)
    return parts if kind is object else kind(map(_thawed, parts))


def _assign(owner: Any, name: str, value: Any, parted: Collection[int]) -> None:
    """In place where it can be, since others may hold the same list. Not if its id is in `parted`."""
    present = attributes_of(owner).get(name)
    object.__setattr__(owner, name, value if id(present) in parted else refilled(present, value))


def refilled(present: Any, value: Any) -> Any:
    """`present` with the content of `value`, or else `value`."""
    if isinstance(present, list | deque) and _layout(present) == _layout(value):
        present.clear()
        present.extend(value)
    elif isinstance(present, dict | set) and isinstance(value, dict if isinstance(present, dict) else set):
        present.clear()
        present.update(value)
    elif isinstance(present, np.ndarray) and present.flags.writeable and _layout(present) == _layout(value):
        present[...] = value
    else:
        return value
    return present


def _layout(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype
    return type(value), getattr(value, "maxlen", None)


def _looks_drawn(name: str, owner: Any) -> bool:
    value = attributes_of(owner)[name]
    if isinstance(value, int | float | np.number):
        return "seed" in name.lower()
    items = value.tolist() if isinstance(value, np.ndarray) and value.ndim == 1 else value
    if type(items) is not list or not all(isinstance(item, int | np.integer) for item in items):
        return False
    return len(set(items)) == len(items) and items != sorted(items)


def _items(value: Any) -> str:
    """The same for every order of the same items."""
    if isinstance(value, dict):
        return repr(sorted((repr(key), _items(item)) for key, item in value.items()))
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return repr(sorted(map(_items, value))) if isinstance(value, _CONTAINERS) else repr(value)
