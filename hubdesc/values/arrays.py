"""NumPy arrays and scalars in the packed layout."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from hubdesc.errors import DecodeError, EncodeError

# Types that NumPy's own type strings cannot tell from another.
EXTENDED = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
_NAMED = (*EXTENDED, "longlong", "ulonglong")
# No long double: its bytes mean another number on another processor.
_TYPE_STRING = re.compile(
    r"[<>|](b1|[iu][1248]|f[248]|c8|c16|[SUV][0-9]{1,9}|[mM]8(\[[0-9]{0,9}[A-Za-z]+\])?)"
)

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
            if all(title is None or type(title) is str for *_, title in fields):
                parts = [
                    (name, title, at, describe_dtype(of.base), of.shape) for name, of, at, title in fields
                ]
                return dtype.itemsize, dtype.isalignedstruct, *parts
        if _TYPE_STRING.fullmatch(dtype.str) and np.dtype(dtype.str) == dtype and dtype.fields is None:
            return dtype.str
    raise EncodeError(f"NumPy's dtype {dtype} cannot be stored", hint="Convert it with astype() or tolist().")


def raw_values(value: Any) -> bytes:
    if not value.dtype.names:
        return bytes(value.tobytes()[: value.nbytes])  # an empty np.str_ gives one character
    # Padding between fields holds whatever was in memory.
    clean = np.zeros(value.shape, value.dtype)
    _copy_fields(value, clean)
    return clean.tobytes()


def _copy_fields(source: Any, target: Any) -> None:
    for name in source.dtype.names:
        if target[name].dtype.names:
            _copy_fields(source[name], target[name])
        else:
            target[name] = source[name]


def _read_dtype(description: Any) -> Any:
    if type(description) is tuple:
        size, aligned, *fields = description
        layout: Any = {"names": [], "titles": [], "offsets": [], "formats": []}
        for name, title, offset, inner, shape in fields:
            if type(name) is not str or not (title is None or type(title) is str):
                raise DecodeError("an array's field has a name that is not text")
            for key, part in zip(layout, (name, title, offset, (_read_dtype(inner), shape)), strict=True):
                layout[key].append(part)
        layout |= {"itemsize": size, "aligned": aligned}
        dtype = np.dtype(layout)
    elif description in _NAMED or _TYPE_STRING.fullmatch(description):
        dtype = named_dtype(description)
    else:
        raise DecodeError(f"an array has the unknown dtype {description!r}")
    return dtype


def read_array(description: Any, shape: Sequence[int], raw: bytes) -> np.ndarray[Any, Any]:
    dtype = _read_dtype(description)
    if len(shape) > 64 or min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(raw):
        raise DecodeError(f"{len(raw)} bytes are no {dtype} array of shape {list(shape[:64])}")
    return np.ndarray(shape, dtype, bytearray(raw))


def read_scalar(description: Any, raw: bytes) -> Any:
    array = read_array(description, (), raw)
    # Indexing would drop trailing NULs.
    if array.dtype.kind == "U":
        return np.str_(raw.decode("utf-32-be" if description[0] == ">" else "utf-32-le", "surrogatepass"))
    return np.bytes_(raw) if array.dtype.kind == "S" else array[()]
