"""Paddle tensors as NumPy arrays and back, without a copy where there can be none."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import paddle

from hubdesc.descriptor.dtypes import Shape, byte_size, item_size, numpy_dtype
from hubdesc.model import internals
from hubdesc.model.internals import Tensor

Array = np.ndarray[Any, Any]

# Paddle has two dtype enums, and the older spells floats its own way.
_OLD_SPELLINGS = {
    "FP16": "float16",
    "FP32": "float32",
    "FP64": "float64",
    "BF16": "bfloat16",
    "FP8_E4M3FN": "float8_e4m3fn",
    "FP8_E5M2": "float8_e5m2",
}
_FLOAT32 = paddle.float32
_NAMES: dict[tuple[type, int], str] = {}


def dtype_name(dtype: Any) -> str:
    if dtype is _FLOAT32:  # turning the enum into anything takes five times as long
        return "float32"
    key = type(dtype), int(dtype)  # its own hash and name take longer still
    if key not in _NAMES:
        _NAMES[key] = _OLD_SPELLINGS.get(dtype.name) or dtype.name.lower()
    return _NAMES[key]


def layout_of(tensor: Tensor) -> tuple[Shape, str]:
    """The shape and dtype of the stored tensor that fits it as it is."""
    return tuple(tensor.shape), dtype_name(tensor.dtype)


def memory_of(tensor: Tensor, *, strided: bool = False) -> Array | None:
    """A writable view of the tensor's own memory, if that is on the CPU, and one block unless `strided`.

    Its `base` is a ctypes array of the bytes that it spans.
    """
    shape, dtype = tuple(tensor.shape), dtype_name(tensor.dtype)
    if 0 in shape or not internals.has_values(tensor) or not tensor.is_dense() or tensor.is_dist():
        return None
    if not tensor.place.is_cpu_place():
        return None
    strides, start, size = None, 0, byte_size(shape, dtype)
    if not tensor.is_contiguous():
        if not strided:
            return None
        strides = [stride * item_size(dtype) for stride in tensor.strides]
        reaches = [stride * (length - 1) for stride, length in zip(strides, shape, strict=True)]
        start = -sum(reach for reach in reaches if reach < 0)
        size = sum(map(abs, reaches)) + item_size(dtype)
    block: Any = (ctypes.c_byte * size).from_address(tensor.data_ptr() - start)
    # A detached tensor keeps the memory alive even if this one gets other memory. In static mode it crashes.
    block.owner = tensor.detach() if paddle.in_dynamic_mode() else tensor
    return np.ndarray(shape, numpy_dtype(dtype), block, start, strides)


def to_array(tensor: Tensor | Array) -> Array:
    """The tensor's values, C-ordered. The result may share its memory."""
    if isinstance(tensor, np.ndarray):
        return np.asarray(tensor, order="C")
    shared = memory_of(tensor, strided=True)
    if shared is not None:
        return np.asarray(shared, order="C")
    dtype = numpy_dtype(dtype_name(tensor.dtype))
    if 0 in tensor.shape:
        return np.empty(tuple(tensor.shape), dtype)
    if internals.has_values(tensor) and tensor.is_dense() and not tensor.is_dist():
        return to_array(internals.copy_to_host(tensor))  # numpy() would fetch all the buffer of a view
    return np.asarray(tensor.numpy(), order="C").view(dtype)


def scope_array(values: Any, dtype: str) -> Array:
    """A copy of a Program's values."""
    return np.array(values, order="C").view(numpy_dtype(dtype))


def in_runs(array: Array, order: Literal["C", "K"]) -> Iterator[Array]:
    """A few values at a time, so that a transposed array is never copied whole. "K" is the fastest order."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    return map(np.asarray, np.nditer(array, flags, order=order, buffersize=2**16))


def to_tensor(array: Array, place: Any = None) -> Tensor:
    """A tensor with its own copy of the values, bit for bit."""
    place = place or internals.current_place()
    dtype = array.dtype.name
    if dtype.startswith("float8"):
        return paddle.to_tensor(array.view("int8"), place=place).view(dtype)
    # Paddle takes uint16 for bfloat16.
    return paddle.to_tensor(array.view("uint16") if dtype == "bfloat16" else array, place=place)


def overwrite(tensor: Tensor, array: Array) -> None:
    """In the memory that the tensor has, which an auto-parallel tensor shares with its local piece."""
    if (memory := memory_of(tensor)) is not None:
        memory[...] = array
    elif array.size:
        tensor.set_value(to_tensor(np.asarray(array, order="C"), tensor.place))
