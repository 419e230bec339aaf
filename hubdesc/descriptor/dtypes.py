"""The dtypes that a stored tensor may have."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hubdesc.errors import UnsupportedError
from hubdesc.values.arrays import EXTENDED, named_dtype

Shape = tuple[int, ...]

# A descriptor's name for each, and safetensors'.
SAFETENSORS_CODES = {
    "bool": "BOOL",
    "uint8": "U8",
    "int8": "I8",
    "uint16": "U16",
    "int16": "I16",
    "uint32": "U32",
    "int32": "I32",
    "uint64": "U64",
    "int64": "I64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e8m0fnu": "F8_E8M0",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "bfloat16": "BF16",
    "float16": "F16",
    "float32": "F32",
    "float64": "F64",
    "complex64": "C64",
}


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name not in SAFETENSORS_CODES:
        raise UnsupportedError(
            f"tensors of dtype {name!r} cannot be stored", features=[name], hint="Cast them first."
        )
    return named_dtype(name)


def item_size(name: str) -> int:
    if name in EXTENDED:  # without importing ml_dtypes
        return 2 if name == "bfloat16" else 1
    return numpy_dtype(name).itemsize


def is_floating(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat"))


def byte_size(shape: Sequence[int], dtype: str) -> int:
    return math.prod(shape) * item_size(dtype)


def is_array_shape(shape: Sequence[int]) -> bool:
    """Whether NumPy can make it. An empty tensor's other sizes are backed by no bytes."""
    return len(shape) <= 32 and min(shape, default=0) >= 0 and math.prod(filter(None, shape)) < 2**56
