"""What a model's calls can change, kept so that it can be compared and put back."""

from __future__ import annotations

import contextlib
import gc
import inspect
import operator
import random
import sys
from collections import deque
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import paddle

from hubdesc.model import internals
from hubdesc.model.tensors import to_array
from hubdesc.trace.patches.recording import LAYER_FLAGS, eager_method
from hubdesc.trace.refusals import is_users

Key = tuple[int, Any]  # the holder's id, and the key in it

_WAYS_TO_THE_CLASS = frozenset({"Tensor", "type", "__class__"})
_NUMBERS = (bool, int, float)
_PLAIN = (bool, int, float, complex, str, bytes, np.generic)
_CONTAINERS = (dict, list, deque, set)
_UNREADABLE = (Iterator, random.Random, np.random.Generator, np.random.RandomState)
_LARGEST_ARRAY = 2**20
_MOST_ITEMS = 10_000  # of a larger container, such as a vocabulary, only the length is watched


class Snapshot:
    """The containers, tensors and attributes within reach of a model, and the random generators."""

    def __init__(self, model: Any) -> None:
        self.layers: list[Any] = []
        self._containers: list[tuple[Any, Any]] = []
        self._tensors: dict[int, tuple[Any, bool, np.ndarray | None]] = {}
        self._collect(model)
        self._paddle_generator = paddle.get_rng_state()
        self._python_generators = random.getstate(), np.random.get_state()

    def restore(self) -> None:
        for container, content in self._containers:
            if not _holds(container, content):
                _refill(container, content)
        self.restore_values()

    def restore_values(self) -> None:
        """Only the tensors and the random generators."""
        for tensor, stop_gradient, values in self._tensors.values():
            if values is not None and self.changed(tensor, tensor):
                _write_back(tensor, values)
            if tensor.stop_gradient != stop_gradient:
                tensor.stop_gradient = stop_gradient
        paddle.set_rng_state(self._paddle_generator)
        random.setstate(self._python_generators[0])
        np.random.set_state(self._python_generators[1])

    def changed(self, original: Any, current: Any) -> bool:
        """Whether `current` has other values than `original` had."""
        before = self._tensors[id(original)][2] if id(original) in self._tensors else None
        if before is None or not _has_values(current):
            return False
        now = to_array(current)
        return before.shape != now.shape or not np.array_equal(_bits(before), _bits(now))

    def python_generators_moved(self) -> bool:
        before, now = self._python_generators[1], np.random.get_state()
        same_numpy = all(np.array_equal(old, new) for old, new in zip(before, now, strict=True))
        return not same_numpy or random.getstate() != self._python_generators[0]

    def has_new_state(self) -> bool:
        """Whether a container has grown or shrunk, or holds another number or another type of thing."""
        for container, content in self._containers:
            if len(container) != len(content):
                return True
            pairs = content.items() if isinstance(content, dict) else enumerate(content)
            now = container if isinstance(container, dict) else dict(enumerate(container))
            for key, old in pairs:
                new = now.get(key)
                if type(new) is not type(old) or (type(old) in _NUMBERS and new != old and key != "training"):
                    return True
        return False

    def _collect(self, model: Any) -> None:
        seen: set[int] = set()
        pending = [model]
        while pending:
            item = pending.pop()
            if isinstance(item, str | int | float) or id(item) in seen:
                continue
            seen.add(id(item))
            if isinstance(item, paddle.Tensor):
                values = item.numpy() if _has_values(item) else None
                self._tensors[id(item)] = item, item.stop_gradient, values
            elif isinstance(item, dict):
                self._containers.append((item, dict(item)))
                pending += item.values()
            elif isinstance(item, list | set | deque):
                self._containers.append((item, list(item)))
                pending += item
            elif isinstance(item, tuple):
                pending += item
            elif _is_part_of_model(item):
                self.layers += [item] if isinstance(item, paddle.nn.Layer) else []
                pending.append(vars(item))


class Place(NamedTuple):
    label: str
    holder: Any
    key: Any
    value: Any
    content: Any  # a copy, if the value can change in place
    mark: object  # equal as long as the value is the same

    def put(self, value: Any) -> None:
        if isinstance(self.holder, _CONTAINERS):
            self.holder[self.key] = value  # type: ignore[index]
        else:
            setter = type.__setattr__ if isinstance(self.holder, type) else object.__setattr__
            setter(self.holder, self.key, value)

    def drop(self) -> None:
        with contextlib.suppress(KeyError, AttributeError):
            if isinstance(self.holder, dict):
                del self.holder[self.key]
            elif not isinstance(self.holder, _CONTAINERS):
                delattr(self.holder, self.key)

    def put_back(self) -> None:
        self.put(self.value)
        if isinstance(self.content, np.ndarray) and self.value.flags.writeable:
            self.value[...] = self.content
        elif isinstance(self.value, _CONTAINERS):
            _refill(self.value, self.content)


class PythonState:
    """Attributes and what they contain, and the classes, globals and closures of the user's code.

    A graph keeps the buffers that the model had at first, so they are left out. `again` hands them on.
    """

    def __init__(self, model: Any, buffers: frozenset[Key] | None = None) -> None:
        self.model, self.places = model, dict[Key, Place]()
        self._given_buffers, self._found_buffers = buffers, set[Key]()
        self._pending: deque[tuple[str, Any]] = deque([("", model)])
        self.named_beside_tensor: set[str] = set()  # in the functions that can reach that class
        self._watched: list[tuple[Any, list[Any]]] = []
        seen: dict[int, Any] = {}
        while self._pending:
            label, item = self._pending.popleft()
            if id(item) not in seen:
                seen[id(item)] = item
                self._visit(label, item)

    def is_current(self) -> bool:
        """Whether all is the very same as it was, which is far quicker to see than what has changed."""
        arrays = (place for place in self.places.values() if isinstance(place.content, np.ndarray))
        return all(_are_same(_members(holder), members) for holder, members in self._watched) and all(
            _mark(place.value, place.value) == place.mark for place in arrays
        )

    def again(self) -> PythonState:
        if self.is_current():
            return self
        buffers = self._given_buffers
        return PythonState(self.model, frozenset(self._found_buffers) if buffers is None else buffers)

    def changed_since(self, before: PythonState) -> list[Key]:
        old, new = before.places, self.places
        return [k for k in old | new if k not in old or k not in new or old[k].mark != new[k].mark]

    def unreadable(self) -> list[Key]:
        """Iterators and generators, which do not show whether they have moved."""
        return [key for key, place in self.places.items() if isinstance(place.value, _UNREADABLE)]

    def put_back(self, containers: bool = True) -> None:
        now = self.again()
        holders = {id(place.value) for place in now.places.values()}
        for key in now.changed_since(self):
            if key not in self.places:
                if key[0] not in holders:  # else it goes with its container
                    now.places[key].drop()
            elif containers or not isinstance(self.places[key].content, _CONTAINERS):
                with contextlib.suppress(IndexError):
                    self.places[key].put_back()

    def _watch(self, *holders: Any) -> None:
        self._watched += ((holder, _members(holder)) for holder in holders)

    def _visit(self, label: str, item: Any) -> None:
        if isinstance(item, _CONTAINERS):
            self._watch(item)
        if isinstance(item, dict | list | deque):
            items = dict.items(item) if isinstance(item, dict) else enumerate(item)
            for key, value in list(items) if len(item) <= _MOST_ITEMS else ():
                self._add(label, item, key, value)
        elif isinstance(item, tuple):
            self._pending += ((label, part) for part in item)
        elif isinstance(item, partial):
            self._pending.append((label, (item.func, item.args, item.keywords)))
        elif isinstance(item, MethodType):
            self._pending.append((label, (item.__func__, item.__self__)))
        elif isinstance(item, FunctionType):
            self._visit_function(item)
        elif isinstance(item, type):
            self._watch(members := {} if _is_library_class(item) else vars(item))
            for key, value in list(members.items()):
                if not key.startswith("__") or isinstance(value, FunctionType):
                    self._add(f"{item.__name__}.{key}", item, key, value)
            self._pending.append((label, item.__bases__))
        elif isinstance(item, staticmethod | classmethod | property):
            self._pending.append((label, item.fget if isinstance(item, property) else item.__func__))
        elif method := eager_method(item):
            self._pending.append((label, method))
        elif _is_part_of_model(item) or not _is_library_class(type(item)):
            self._visit_object(item)

    def _visit_object(self, item: Any) -> None:
        name, attributes = type(item).__name__, inspect.getattr_static(item, "__dict__", None) and vars(item)
        skipped: tuple[Any, ...] = ()
        if isinstance(item, paddle.nn.Layer):
            skipped = _, buffers, _, sublayers = internals.slots(item)
            self._pending.append((name, tuple(sublayers.values())))
            for key, tensor in buffers.items():  # Paddle puts any tensor here that is assigned to the layer
                if self._given_buffers is None and tensor is not None:
                    self._found_buffers.add((id(buffers), key))
                elif (id(buffers), key) not in (self._given_buffers or ()):
                    self._add(f"{name}.{key}", buffers, key, tensor)
        self._watch(item, attributes, *skipped)
        for key, value in list((attributes or {}).items()):
            if not (skipped and key in LAYER_FLAGS) and not any(value is slot for slot in skipped):
                self._add(f"{name}.{key}", attributes, key, value)
        for key in getattr(type(item), "__slots__", ()):
            if not key.startswith("__") and hasattr(item, key):
                self._add(f"{name}.{key}", item, key, getattr(item, key))
        self._pending.append((name, type(item)))

    def _visit_function(self, function: FunctionType) -> None:
        self._pending.append(("", vars(function).get("__wrapped__")))
        if not is_users(Path(function.__code__.co_filename)):
            return
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if _is_filled(cell):
                self._add(name, cell, "cell_contents", cell.cell_contents)
        for name, value in list(vars(function).items()):
            self._add(f"{function.__name__}.{name}", vars(function), name, value)
        self._pending.append((f"a default of {function.__name__}", function.__defaults__))
        names = dict.fromkeys(_names_in(function.__code__))
        self.named_beside_tensor.update(() if _WAYS_TO_THE_CLASS.isdisjoint(names) else names)
        scopes = [function.__globals__]
        scopes += [vars(m) for name in names if _is_users_module(m := function.__globals__.get(name))]
        self._watch(function, vars(function), *scopes, *function.__closure__ or ())
        for scope in scopes:
            for name in filter(scope.__contains__, names):
                if not _is_foreign_code(scope[name], function):
                    self._add(name, scope, name, scope[name])

    def _add(self, label: str, holder: Any, key: Any, value: Any) -> None:
        content: Any = None
        if isinstance(value, _CONTAINERS):
            content = _content(value)
        elif isinstance(value, np.ndarray) and value.size <= _LARGEST_ARRAY:
            content = value.copy()
        self.places[id(holder), key] = Place(label, holder, key, value, content, _mark(value, content))
        if not isinstance(value, _PLAIN):
            self._pending.append((label, value))


def _mark(value: Any, content: Any = None) -> object:
    """The items of a list or a dict have places of their own."""
    if isinstance(value, _PLAIN):
        return type(value), value if value == value else None
    if isinstance(value, tuple):
        return tuple(map(_mark, value))
    if isinstance(content, np.ndarray):
        return id(value), content.tobytes()
    if isinstance(value, dict | set) and content is not None and len(content) <= _MOST_ITEMS:
        return id(value), tuple(map(_mark, content))
    return id(value), None if content is None else len(content)


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_users_module(value: object) -> bool:
    file = vars(value).get("__file__") if isinstance(value, ModuleType) else None
    return isinstance(file, str) and is_users(Path(file)) and "site-packages" not in file


def _is_foreign_code(value: object, caller: FunctionType) -> bool:
    """Following a function or a class into another installed module would walk whole libraries."""
    if not isinstance(value, FunctionType | type):
        return False
    module = getattr(value, "__module__", "")
    return module != caller.__module__ and not _is_users_module(sys.modules.get(module))


def _content(container: Any) -> Any:
    return dict(dict.items(container)) if isinstance(container, dict) else list(container)


def _refill(container: Any, content: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(content)


def _has_values(tensor: Any) -> bool:
    """An RNN, for one, keeps a tensor that has none."""
    return bool(tensor.is_dense()) and internals.has_values(tensor)


def _write_back(tensor: Any, values: np.ndarray) -> None:
    with paddle.no_grad():
        if tensor.is_contiguous() and tuple(tensor.shape) == values.shape:
            tensor.set_value(values)  # unlike assign, this lets a backward pass that is pending still run
        else:
            paddle.assign(paddle.to_tensor(values, place=tensor.place), tensor)


def _bits(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(f"u{min(array.itemsize, 8)}")


def _members(holder: Any) -> list[Any]:
    """What a container, a cell or an object with slots refers to directly."""
    if isinstance(holder, dict):
        return [*dict.keys(holder), *dict.values(holder)]
    return [*holder, *holder.values()] if isinstance(holder, MappingProxyType) else gc.get_referents(holder)


def _are_same(now: Collection[Any], before: Collection[Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _holds(container: Any, content: Any) -> bool:
    is_dict = isinstance(container, dict)
    return _are_same(container, content) and (not is_dict or _are_same(container.values(), content.values()))


def _is_part_of_model(item: object) -> bool:
    """Layers and the user's own helper objects, but not loggers, threads, classes and the like."""
    if isinstance(item, paddle.nn.Layer | SimpleNamespace):
        return True
    return not _is_library_class(type(item)) and isinstance(getattr(item, "__dict__", None), dict)


def _is_library_class(cls: type) -> bool:
    package = str(getattr(cls, "__module__", "builtins")).partition(".")[0]
    return package in ("paddle", "hubdesc", "numpy") or package in sys.stdlib_module_names
