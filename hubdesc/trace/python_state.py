"""The Python values that a model's code can reach and change, and a stand-in for one that may be anything."""

from __future__ import annotations

import contextlib
import inspect
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import paddle

from hubdesc.model import internals
from hubdesc.trace.patches.tracing import LAYER_FLAGS, eager_method
from hubdesc.trace.refusals import is_users
from hubdesc.trace.snapshot import is_library_class, is_part_of_model

Key = tuple[int, Any]  # the holder's id, and the key in it

_PLAIN = (bool, int, float, complex, str, bytes, np.generic)
_CONTAINERS = (dict, list, deque, set)
_UNREADABLE = (Iterator, random.Random, np.random.Generator, np.random.RandomState)
_LARGEST_ARRAY = 2**20
_MOST_ITEMS = 10_000  # of a larger container, such as a vocabulary, only the length is watched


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
            self.value.clear()
            (self.value.update if isinstance(self.value, dict | set) else self.value.extend)(self.content)


class PythonState:
    """Attributes and what they contain, and the classes, globals and closures of the user's code.

    A graph keeps the buffers that the model had at first, so they are left out. `again` hands them on.
    """

    def __init__(self, model: Any, buffers: frozenset[Key] | None = None) -> None:
        self.model, self.places = model, dict[Key, Place]()
        self._given_buffers, self._found_buffers = buffers, set[Key]()
        self._pending: deque[tuple[str, Any]] = deque([("", model)])
        seen: dict[int, Any] = {}
        while self._pending:
            label, item = self._pending.popleft()
            if id(item) not in seen:
                seen[id(item)] = item
                self._visit(label, item)

    def again(self) -> PythonState:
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

    def _visit(self, label: str, item: Any) -> None:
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
            for key, value in () if is_library_class(item) else list(vars(item).items()):
                if not key.startswith("__") or isinstance(value, FunctionType):
                    self._add(f"{item.__name__}.{key}", item, key, value)
            self._pending.append((label, item.__bases__))
        elif isinstance(item, staticmethod | classmethod | property):
            self._pending.append((label, item.fget if isinstance(item, property) else item.__func__))
        elif method := eager_method(item):
            self._pending.append((label, method))
        elif is_part_of_model(item) or not is_library_class(type(item)):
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
        scopes = [function.__globals__]
        scopes += [vars(m) for name in names if _is_users_module(m := function.__globals__.get(name))]
        for scope in scopes:
            for name in filter(scope.__contains__, names):
                if not _is_foreign_code(scope[name], function):
                    self._add(name, scope, name, scope[name])

    def _add(self, label: str, holder: Any, key: Any, value: Any) -> None:
        content: Any = None
        if isinstance(value, _CONTAINERS):
            content = dict(dict.items(value)) if isinstance(value, dict) else list(value)
        elif isinstance(value, np.ndarray) and value.size <= _LARGEST_ARRAY:
            content = value.copy()
        self.places[id(holder), key] = Place(label, holder, key, value, content, _mark(value, content))
        if not isinstance(value, (*_PLAIN, Unknown)):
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


class Unknown:
    """Whatever is computed from it is unknown too. It can be printed, but never gives a number or a length.

    `decide` answers for it in a condition, and gets the stack of calls that asks.
    """

    _decide: Callable[[object], bool]

    def __init__(self, decide: Callable[[object], bool]) -> None:
        vars(self)["_decide"] = decide

    def __bool__(self) -> bool:
        frame, stack = sys._getframe().f_back, []
        while frame:
            stack.append((frame.f_code, frame.f_lasti))
            frame = frame.f_back
        return self._decide(tuple(stack))

    def __getattr__(self, name: str) -> Unknown:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __format__(self, form: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return "?"

    def _absorb(self, *arguments: Any, **named: Any) -> Unknown:
        return self

    def _refuse(self, *arguments: Any, **named: Any) -> Any:
        raise TypeError("the value of Python state is needed")


def _define(names: Iterable[str], method: Callable[..., Any]) -> None:
    for name in names:
        setattr(Unknown, f"__{name}__", method)


_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_define([*_BINARY, *(f"r{name}" for name in _BINARY)], Unknown._absorb)
_define(("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", "round", "contains"), Unknown._absorb)
_define(("call", "next", "getitem", "setitem", "delitem"), Unknown._absorb)
_define(("index", "int", "float", "len", "iter", "hash", "array"), Unknown._refuse)
