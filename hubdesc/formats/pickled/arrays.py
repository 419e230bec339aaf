"""NumPy's pickled forms: a dtype, and an array by its place in the file."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubdesc.descriptor.dtypes import is_array_shape
from hubdesc.errors import UnsupportedError
from hubdesc.formats.pickled.opcodes import Span, damaged
from hubdesc.formats.weights import Piece, TensorLocation
from hubdesc.values.arrays import EXTENDED
from hubdesc.values.object_spec import ObjectSpec

NAME_TABLE = "StructuredToParameterName@@"
_SPLIT_TABLE = "UnpackBigParamInfor@@"

EXTENDED_TYPES = {f"ml_dtypes.{name}": name for name in EXTENDED}
_NUMBERS = {
    code: np.dtype(code).name
    for code in ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
}
_TEXT = re.compile(r"[SU][0-9]{1,8}")


@dataclass
class StoredArray:
    """An array of numbers that has not been read. One of Paddle's tensors has its internal `name`."""

    location: TensorLocation
    name: str | None = None
    is_uint16: bool = False  # it reads as bfloat16, which is what Paddle makes of every uint16 tensor


@dataclass(frozen=True)
class Dtype:
    code: str  # as in "f4", or the name of one of ml_dtypes' types
    order: str

    @classmethod
    def of(cls, code: Any, state: Any) -> Dtype:
        if type(code) is not str or not (code in _NUMBERS or code in EXTENDED or _TEXT.fullmatch(code)):
            shown = f"dtype {code[:20]!r}" if type(code) is str else "a dtype"
            raise UnsupportedError(f"an array has {shown}, whose items are neither numbers nor text")
        if (
            type(state) is not tuple
            or len(state) < 2
            or type(state[1]) is not str
            or state[1] not in ("<", ">", "|")
        ):
            raise damaged("a dtype has no byte order")
        return cls(code, state[1])

    @property
    def is_text(self) -> bool:
        return self.code[0] in "SU"

    @property
    def description(self) -> str:
        """As `values.arrays` takes it."""
        return self.code if self.code in EXTENDED else self.order + self.code


def checked_shape(shape: Any) -> tuple[int, ...]:
    is_sizes = type(shape) in (tuple, list) and all(type(size) is int for size in shape)
    if not is_sizes or not is_array_shape(shape):
        raise damaged("an array has no valid shape")
    return tuple(shape)


def checked_axes(axes: Any, count: int) -> tuple[int, ...]:
    if sorted(checked_shape(axes)) != list(range(count)):
        raise damaged("an array has no valid order of its axes")
    return tuple(axes)


def located(
    path: str, data: Span, shape: tuple[int, ...], dtype: Dtype, axes: tuple[int, ...]
) -> StoredArray:
    """The array is the stored one of this `shape`, transposed by `axes`."""
    name = "bfloat16" if dtype.code == "u2" else _NUMBERS.get(dtype.code, dtype.code)
    is_text = data.encoding == "utf-8"  # each byte is then a character, of one or two bytes
    location = TensorLocation(
        path,
        data.offset,
        tuple(shape[axis] for axis in axes),
        name,
        axes=() if list(axes) == sorted(axes) else axes,
        is_big_endian=dtype.order == ">",
        text_size=data.size if is_text else None,
    )
    if not location.size <= data.size <= location.size * (2 if is_text else 1):
        raise damaged(f"{data.size:,} bytes are no {name} array of shape {list(shape)}")
    return StoredArray(location, is_uint16=dtype.code == "u2")


def named(name: str, array: StoredArray) -> StoredArray:
    return StoredArray(array.location, name)


def with_arrays(value: Any, change: Callable[[StoredArray], Any]) -> Any:
    """A copy of a pickle's value, with each array changed."""
    cls = type(value)
    if cls is ObjectSpec:
        return ObjectSpec(value.name, with_arrays(dict(value.fields), change))
    if cls is dict:
        return {with_arrays(key, change): with_arrays(item, change) for key, item in value.items()}
    if cls in (list, tuple, set, frozenset):
        return cls(with_arrays(item, change) for item in value)
    return change(value) if cls is StoredArray else value


def undo_layout(entries: dict[Any, Any]) -> None:
    """Join the arrays that Paddle split, and give each tensor the name that its table has for it."""
    splits, names = entries.pop(_SPLIT_TABLE, {}), entries.pop(NAME_TABLE, {})
    if not isinstance(splits, dict) or not isinstance(names, dict):
        raise damaged("one of Paddle's tables is no dict")
    for key, split in splits.items():
        keys = split.get("slices") if isinstance(split, dict) else None
        if type(keys) is not list or any(type(each) is not str for each in keys):
            raise damaged("a split array lists no parts")
        entries[key] = _joined([entries.pop(each, None) for each in keys], split.get("OriginShape"))
    for key, name in names.items():
        if type(name) is str and type(entries.get(key)) is StoredArray:
            entries[key] = named(name, entries[key])


def _joined(parts: Sequence[Any], shape: Any) -> StoredArray:
    if not parts or any(type(part) is not StoredArray or len(part.location.shape) != 1 for part in parts):
        raise damaged("a part of a split array is missing")
    if any(part.location.pieces for part in parts):
        raise damaged("a part of a split array is split again")
    shape, pieces, start = checked_shape(shape), [], 0
    for part in parts:
        pieces.append(Piece(part.location, (0,) * len(shape), shape, start))
        start += part.location.shape[0]
    return StoredArray(TensorLocation.joined(shape, pieces))
