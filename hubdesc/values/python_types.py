"""The entries of Python's and NumPy's classes that have no wire type of their own."""

from __future__ import annotations

import argparse
import functools
from collections import Counter, OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import Any

import numpy as np

from hubdesc.values import arrays
from hubdesc.values.entries import Entry, Fields

_PLAIN = (bool, int, float, complex, str, bytes, bytearray, list, tuple, set, frozenset, dict)
_SCALARS = (
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bool_", "float16", "float32", "float64", "complex64", "complex128", "str_", "bytes_"),
)
# The only classes that are values: what a defaultdict makes, or what a config gives as a dtype.
_TYPES: dict[str, type] = {cls.__name__: cls for cls in (*_PLAIN, OrderedDict, Counter, deque)}
_TYPES |= {f"numpy.{name}": getattr(np, name) for name in _SCALARS}
_TYPE_NAMES = {cls: name for name, cls in _TYPES.items()}


def _namespace(cls: type, fields: Fields) -> Any:
    obj = cls()
    vars(obj).update(fields)  # not by setattr, which would take `__class__` as an order
    return obj


def _deque(fields: Fields) -> deque[Any]:
    built = deque(fields["items"], fields["maxlen"])
    if len(built) < len(fields["items"]):
        raise ValueError("it has more items than its maxlen")
    return built


def _counter_fields(counter: Counter[Any]) -> Fields:
    if vars(counter):
        raise ValueError(f"it has attributes of its own: {list(vars(counter))}")
    return {"items": dict(counter)}


def _defaultdict_fields(table: defaultdict[Any, Any]) -> Fields:
    factory = table.default_factory
    if factory is not None and entry_of(factory) is not _TYPE:
        raise ValueError(f"its factory must be a built-in type such as list, not {factory!r}")
    return {"default_factory": factory, "items": dict(table)}


def _dtype_fields(dtype: np.dtype[Any]) -> Fields:
    base = "object" if dtype.base.kind == "O" and not dtype.metadata else arrays.describe_dtype(dtype.base)
    return {"dtype": base, "shape": dtype.shape} if dtype.shape else {"dtype": base}


def _dtype(fields: Fields) -> np.dtype[Any]:
    base = np.dtype(object) if fields["dtype"] == "object" else arrays.read_dtype(fields["dtype"])
    return np.dtype((base, fields["shape"])) if fields.get("shape") else base


_TYPE = Entry(
    "python:type", type, lambda cls: {"name": _TYPE_NAMES[cls]}, lambda f: _TYPES[f["name"]], {"name": str}
)
_DTYPE = Entry(
    "numpy:dtype",
    np.dtype,
    _dtype_fields,
    _dtype,
    {"dtype": str | tuple, "shape": tuple[int, ...]},
    ["shape"],
)
_BY_CLASS = {
    entry.cls: entry
    for entry in (
        *(
            Entry(f"python:{cls.__name__}", cls, vars, functools.partial(_namespace, cls), None)
            for cls in (argparse.Namespace, SimpleNamespace)
        ),
        Entry(
            "python:deque",
            deque,
            lambda queue: {"items": list(queue), "maxlen": queue.maxlen},
            _deque,
            {"items": list, "maxlen": int | None},
        ),
        Entry("python:Counter", Counter, _counter_fields, lambda f: Counter(f["items"]), {"items": dict}),
        Entry(
            "python:defaultdict",
            defaultdict,
            _defaultdict_fields,
            lambda fields: defaultdict(fields["default_factory"], fields["items"]),
            {"default_factory": type | None, "items": dict},
        ),
        Entry(
            "python:slice",
            slice,
            lambda part: {"start": part.start, "stop": part.stop, "step": part.step},
            lambda fields: slice(fields["start"], fields["stop"], fields["step"]),
            {"start": Any, "stop": Any, "step": Any},
        ),
    )
}
# The colon keeps these names apart from the class names that pickles and PaddleHub's modules hold.
ENTRIES = {entry.name: entry for entry in (*_BY_CLASS.values(), _TYPE, _DTYPE)}


def entry_of(value: Any) -> Entry | None:
    if type(value) is type:
        return _TYPE if value in _TYPE_NAMES else None
    return _DTYPE if isinstance(value, np.dtype) else _BY_CLASS.get(type(value))
