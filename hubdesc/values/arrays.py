"""NumPy arrays and scalars in the packed layout."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from hubdesc.errors import DecodeError, EncodeError

# Types that NumPy's own type strings cannot tell from another.
EXTENDED = (
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e8m0fnu",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
)
_NAMED = (*EXTENDED, "longlong", "ulonglong")
# No long double: its bytes mean another number on another processor. The digits keep sizes within
# a C int, and a time unit from being zero, by which NumPy would divide.
_TYPE_STRING = re.compile(
    r"[<>|](b1|[iu][1248]|f[248]|c8|c16|[SV][0-9]{1,9}|U[0-9]{1,8}|[mM]8(\[([1-9][0-9]{0,8})?[A-Za-z]+\])?)"
)
_MAX_AXES = 64
_NO_TEXT = "an array of text holds a number that is no character"

_NUMPY_TYPES = frozenset({np.ndarray, np.longlong, np.ulonglong, *np.sctypeDict.values()})


def is_numpy_type(cls: type) -> bool:
    return cls in _NUMPY_TYPES or (cls.__module__ == "ml_dtypes" and issubclass(cls, np.generic))


def named_dtype(name: str) -> np.dtype[Any]:
    if name in EXTENDED:
        import ml_dtypes  # noqa: F401  # teaches NumPy these names; it can take seconds to import
    return np.dtype(name)


def describe_dtype(dtype: np.dtype[Any]) -> str | tuple[Any, ...]:
    """A name, or for a structured dtype its size and fields."""
    if dtype.metadata is None and not dtype.hasobject:
        if dtype.type.__name__ in _NAMED and dtype.isnative:
            return str(dtype.type.__name__)
        if dtype.fields is not None and dtype.type is np.void:
            fields: list[Any] = [(name, *dtype.fields[name], None)[:4] for name in dtype.names or ()]
            titled_with_text = all(title is None or type(title) is str for *_, title in fields)
            if titled_with_text and _fit([(at, of.itemsize) for _, of, at, _ in fields], dtype.itemsize):
                parts = [
                    (name, title, at, describe_dtype(of.base), of.shape) for name, of, at, title in fields
                ]
                return dtype.itemsize, dtype.isalignedstruct, *parts
        if _TYPE_STRING.fullmatch(dtype.str) and np.dtype(dtype.str) == dtype and dtype.fields is None:
            return dtype.str
    raise EncodeError(f"NumPy's dtype {dtype} cannot be stored", hint="Convert it with astype() or tolist().")


def raw_values(value: Any) -> bytes:
    if not _has_valid_text(np.asarray(value)):
        raise EncodeError(_NO_TEXT)
    if not value.dtype.names:
        return bytes(value.tobytes()[: value.nbytes])  # an empty np.str_ gives one character
    # Padding between fields holds whatever was in memory.
    clean = np.zeros(value.shape, value.dtype)
    _copy_fields(value, clean)
    return clean.tobytes()


def lent_values(array: np.ndarray[Any, Any]) -> bytes | memoryview:
    """As `raw_values`, but without a copy where the array's own memory will do."""
    if array.dtype.names or array.dtype.kind == "U":
        return raw_values(array)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _copy_fields(source: Any, target: Any) -> None:
    for name in source.dtype.names:
        if target[name].dtype.names:
            _copy_fields(source[name], target[name])
        elif target[name].nbytes:  # NumPy would visit each of billions of empty items
            target[name] = source[name]


def _has_valid_text(array: Any) -> bool:
    """NumPy hands a code point past Unicode's last to Python unchecked."""
    if array.dtype.names:
        return all(_has_valid_text(array[name]) for name in array.dtype.names)
    if array.dtype.kind != "U" or not array.nbytes:
        return True
    return bool(np.frombuffer(array.tobytes(), array.dtype.byteorder + "u4").max(initial=0) <= sys.maxunicode)


def read_dtype(description: Any) -> Any:
    if type(description) is tuple:
        return _read_structured_dtype(*description)
    if type(description) is str and (description in _NAMED or _TYPE_STRING.fullmatch(description)):
        return named_dtype(description)
    raise DecodeError(f"an array has the unknown dtype {description!r}")


def _read_structured_dtype(size: Any, aligned: Any, *fields: Any) -> Any:
    """NumPy's own checks overflow, and it reads any other `shape` as a dtype, even one of pointers."""
    layout: Any = {"names": [], "titles": [], "offsets": [], "formats": []}
    if not _is_count(size) or type(aligned) is not bool:
        raise DecodeError("an array's dtype has no valid size")
    extents = []
    for name, title, offset, inner, shape in fields:
        if type(name) is not str or not (title is None or type(title) is str):
            raise DecodeError("an array's field has a name that is not text")
        if type(shape) is not tuple or len(shape) > _MAX_AXES or not all(map(_is_count, (offset, *shape))):
            raise DecodeError("an array's field has no valid offset and shape")
        base = read_dtype(inner)
        extents.append((offset, base.itemsize * math.prod(shape)))
        for key, part in zip(layout, (name, title, offset, (base, shape) if shape else base), strict=True):
            layout[key].append(part)
    if not _fit(extents, size):
        raise DecodeError("an array's fields do not fit in its items")
    layout |= {"itemsize": size, "aligned": aligned}
    return np.dtype(layout)


def _fit(extents: list[tuple[int, int]], size: int) -> bool:
    """Fields that share bytes do not: they would multiply the work on every item."""
    end = 0
    for offset, length in sorted(extents):
        if length and offset < end:
            return False
        end = max(end, offset + length)
    return end <= size


def _is_count(number: Any) -> bool:
    return type(number) is int and 0 <= number < 2**31


def read_array(description: Any, shape: Sequence[int], raw: bytes | memoryview) -> np.ndarray[Any, Any]:
    dtype = read_dtype(description)
    if len(shape) > _MAX_AXES or min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(raw):
        raise DecodeError(f"{len(raw)} bytes are no {dtype} array of shape {list(shape[:_MAX_AXES])}")
    # NumPy's own allocator asks for huge pages, which fill five times as fast.
    own = np.frombuffer(raw, np.uint8).copy() if isinstance(raw, memoryview) else bytearray(raw)
    array: np.ndarray[Any, Any] = np.ndarray(shape, dtype, own)
    if not _has_valid_text(array):
        raise DecodeError(_NO_TEXT)
    return array


def read_scalar(description: Any, raw: bytes) -> Any:
    array = read_array(description, (), raw)
    # Indexing would drop trailing NULs.
    if array.dtype.kind == "U":
        return np.str_(raw.decode("utf-32-be" if description[0] == ">" else "utf-32-le", "surrogatepass"))
    return np.bytes_(raw) if array.dtype.kind == "S" else array[()]
