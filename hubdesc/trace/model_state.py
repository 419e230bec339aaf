"""What a model's calls can change, kept so that it can be compared and put back."""

from __future__ import annotations

import argparse
import contextlib
import random
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import paddle

from hubdesc.model import internals
from hubdesc.model.tensors import to_array
from hubdesc.trace.patches.recording import LAYER_FLAGS, eager_method
from hubdesc.trace.refusals import is_users
from hubdesc.values.instances import closure_of, in_slots, names_in, table_of, wrapped_by
from hubdesc.values.shallow import CONTAINERS, ShallowCopy

Key = tuple[int, Any]  # the holder's id, and the key in it

_WAYS_TO_THE_CLASS = frozenset({"Tensor", "type", "__class__"})
_NUMBERS = (bool, int, float)
_PLAIN = (bool, int, float, complex, str, bytes, np.generic)
_PARTS = (paddle.nn.Layer, SimpleNamespace, argparse.Namespace)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_LARGEST_ARRAY = 2**20
_MOST_ITEMS = 10_000  # of a larger container, such as a vocabulary, only the length is watched


class Snapshot:
    """The containers, tensors and attributes within reach of a model, and the random generators."""

    def __init__(self, model: Any) -> None:
        self.layers: list[Any] = []
        self._containers: list[ShallowCopy] = []
        self._tensors: dict[int, tuple[Any, bool, np.ndarray | None]] = {}
        self._collect(model)
        self._paddle_generator = paddle.get_rng_state()
        self._python_generators = random.getstate(), np.random.get_state()

    def restore(self) -> None:
        for copy in self._containers:
            copy.put_back()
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
        for copy in self._containers:
            if copy.is_current():
                continue
            before, now = copy.entries(), copy.again().entries()
            if len(now) != len(before):
                return True
            for key, old in before.items():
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
                continue
            if isinstance(item, CONTAINERS):
                self._containers.append(ShallowCopy(item))
                pending += dict.values(item) if isinstance(item, dict) else item
            elif isinstance(item, tuple):
                pending += item
            if _is_part_of_model(item):
                self.layers += [item] if isinstance(item, paddle.nn.Layer) else []
                pending += table_of(item), *in_slots(item).values()


class Place(NamedTuple):
    label: str
    holder: Any
    key: Any
    value: Any
    mark: object  # equal as long as the value is the same

    def put(self, value: Any) -> None:
        if isinstance(self.holder, CONTAINERS):
            self.holder[self.key] = value  # type: ignore[index]
        elif isinstance(self.holder, FunctionType):  # the key is the position of a default
            defaults = self.holder.__defaults__ or ()
            self.holder.__defaults__ = (*defaults[: self.key], value, *defaults[self.key + 1 :])
        else:
            setter = type.__setattr__ if isinstance(self.holder, type) else object.__setattr__
            setter(self.holder, self.key, value)

    def drop(self) -> None:
        with contextlib.suppress(KeyError, AttributeError):
            if isinstance(self.holder, dict):
                del self.holder[self.key]
            else:
                delattr(self.holder, self.key)


class PythonState:
    """Attributes and what they contain, and the classes, globals and closures of the user's code.

    A graph keeps the buffers that the model had at first, so they are left out. `again` hands them on.
    """

    def __init__(self, model: Any, buffers: frozenset[Key] | None = None) -> None:
        self.model, self.places = model, dict[Key, Place]()
        self._given_buffers, self._found_buffers = buffers, set[Key]()
        self._pending: deque[tuple[str, Any]] = deque([("", model)])
        self.named_beside_tensor: set[str] = set()  # in the functions that can reach that class
        self._containers: list[ShallowCopy] = []
        self._arrays: list[ShallowCopy] = []
        self._scopes: dict[int, ShallowCopy] = {}  # what holds attributes or variables, by its id
        seen: dict[int, Any] = {}
        while self._pending:
            label, item = self._pending.popleft()
            if id(item) not in seen:
                seen[id(item)] = item
                self._visit(label, item)

    def is_current(self) -> bool:
        """Whether all is the very same as it was, which is far quicker to see than what has changed."""
        return all(map(ShallowCopy.is_current, (*self._scopes.values(), *self._containers, *self._arrays)))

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
        return [
            key
            for key, place in self.places.items()
            if isinstance(place.value, _GENERATORS) or _has_an_iterator(place.value)
        ]

    def put_back(self, containers: bool = True) -> None:
        if (now := self.again()) is self:
            return
        for key in now.changed_since(self):
            if key not in self.places:
                if self._lacked(*key):
                    now.places[key].drop()
            elif containers or not isinstance(self.places[key].value, CONTAINERS):
                with contextlib.suppress(IndexError):
                    self.places[key].put(self.places[key].value)
        for copy in self._arrays + (self._containers if containers else []):
            copy.put_back()

    def _lacked(self, holder: int, name: Any) -> bool:
        """Whether an attribute or a variable is new, and has not merely come within reach."""
        return holder in self._scopes and name not in self._scopes[holder].entries()

    def _watch(self, *scopes: Any) -> None:
        self._scopes |= {id(scope): ShallowCopy(scope) for scope in scopes if id(scope) not in self._scopes}

    def _visit(self, label: str, item: Any) -> None:
        if isinstance(item, CONTAINERS):
            self._containers.append(ShallowCopy(item))
        if isinstance(item, dict | list | deque):
            items = dict.items(item) if isinstance(item, dict) else enumerate(item)
            for key, value in list(items) if len(item) <= _MOST_ITEMS else ():
                self._add(label, item, key, value)
        elif isinstance(item, tuple):
            self._pending += ((label, part) for part in item)
        elif _is_small_array(item):
            self._arrays.append(ShallowCopy(item))
        elif isinstance(item, FunctionType):
            self._visit_function(item)
        elif isinstance(item, type):
            self._visit_class(item)
        elif parts := wrapped_by(item):
            self._pending.append((label, tuple(parts.values())))
        elif method := eager_method(item):
            self._pending.append((label, method))
        if _is_part_of_model(item):  # a container or a tuple of the user's class may have attributes too
            self._visit_object(item)

    def _visit_class(self, cls: type) -> None:
        self._pending.append(("", cls.__bases__))
        if _is_library_class(cls):
            return
        self._watch(cls)
        for key, value in list(vars(cls).items()):
            if not key.startswith("__") or isinstance(value, FunctionType):
                self._add(f"{cls.__name__}.{key}", cls, key, value)

    def _visit_object(self, item: Any) -> None:
        name, attributes = type(item).__name__, table_of(item)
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
        for key, value in list(attributes.items()):
            is_paddles = skipped and (key in LAYER_FLAGS or any(value is slot for slot in skipped))
            is_an_item = isinstance(item, dict) and dict.__contains__(item, key)
            if not is_paddles and not is_an_item:
                self._add(f"{name}.{key}", attributes, key, value)
        for key, value in in_slots(item).items():
            self._add(f"{name}.{key}", item, key, value)
        self._pending.append((name, type(item)))

    def _visit_function(self, function: FunctionType) -> None:
        self._pending.append(("", vars(function).get("__wrapped__")))
        if not is_users(Path(function.__code__.co_filename)):
            return
        for name, cell, value in closure_of(function):
            self._add(name, cell, "cell_contents", value)
        for name, value in list(vars(function).items()):
            self._add(f"{function.__name__}.{name}", vars(function), name, value)
        label = f"a default of {function.__name__}"
        for position, value in enumerate(function.__defaults__ or ()):
            self._add(label, function, position, value)
        self._pending.append((label, function.__kwdefaults__))
        names = dict.fromkeys(names_in(function.__code__))
        self.named_beside_tensor.update(() if _WAYS_TO_THE_CLASS.isdisjoint(names) else names)
        scopes = [function.__globals__]
        scopes += [vars(m) for name in names if _is_users_module(m := function.__globals__.get(name))]
        self._watch(function, vars(function), *scopes, *function.__closure__ or ())
        for scope in scopes:
            for name in filter(scope.__contains__, names):
                if not _is_foreign_code(scope[name], function):
                    self._add(name, scope, name, scope[name])

    def _add(self, label: str, holder: Any, key: Any, value: Any) -> None:
        self.places[id(holder), key] = Place(label, holder, key, value, _mark(value))
        if not isinstance(value, _PLAIN):
            self._pending.append((label, value))


def _mark(value: Any) -> object:
    """The items of a list or a dict have places of their own. The parts of a tuple or a method do not."""
    if isinstance(value, _PLAIN):
        return type(value), value if value == value else None
    if isinstance(value, tuple):
        return tuple(map(_mark, value))
    if _is_small_array(value):
        return id(value), value.tobytes()
    if isinstance(value, dict | set) and len(value) <= _MOST_ITEMS:
        return id(value), tuple(map(_mark, dict.keys(value) if isinstance(value, dict) else value))
    if isinstance(value, CONTAINERS):
        return id(value), len(value)
    return id(value), *map(_mark, wrapped_by(value).values())


def _is_small_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.size <= _LARGEST_ARRAY


def _has_an_iterator(value: object) -> bool:
    parts = value if isinstance(value, tuple) else wrapped_by(value).values()
    return isinstance(value, Iterator) or any(map(_has_an_iterator, parts))


def _is_users_module(value: object) -> bool:
    file = vars(value).get("__file__") if isinstance(value, ModuleType) else None
    return isinstance(file, str) and is_users(Path(file)) and "site-packages" not in file


def _is_foreign_code(value: object, caller: FunctionType) -> bool:
    """Following a function or a class into another installed module would walk whole libraries."""
    if not isinstance(value, FunctionType | type):
        return False
    module = getattr(value, "__module__", "")
    return module != caller.__module__ and not _is_users_module(sys.modules.get(module))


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


def _is_part_of_model(item: object) -> bool:
    """Layers and the user's own helper objects, but not loggers, threads, classes and the like."""
    return isinstance(item, _PARTS) or not (_is_library_class(type(item)) or isinstance(item, type))


def _is_library_class(cls: type) -> bool:
    package = str(getattr(cls, "__module__", "builtins")).partition(".")[0]
    return package in ("paddle", "hubdesc", "numpy") or package in sys.stdlib_module_names
