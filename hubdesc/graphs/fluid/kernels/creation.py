"""Constants, ranges, sizes and random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import paddle
from paddle.nn import functional

from hubdesc.graphs.fluid.kernels.common import (
    KERNELS,
    Settings,
    Tensor,
    along,
    constant,
    dense,
    kernel,
    plain,
    size,
)
from hubdesc.live.tensors import dtype_name
from hubdesc.programs.fluid.graph import DTYPES
from hubdesc.ragged import Ragged


def listed_values(op: Settings) -> list[Any]:
    """Before Paddle 2.5 each type has its own attribute, and the others are empty."""
    return [value for name, values in vars(op).items() if name.endswith("values") for value in values]


@kernel("assign_value")
def assign_value(op: Settings) -> Tensor:
    dtype = DTYPES[op.dtype]
    wide = dtype if dtype not in ("float16", "bfloat16") else "float32"
    return constant(np.array(listed_values(op), wide).reshape(op.shape)).astype(dtype)


def fill_value(op: Settings) -> Any:
    value = Decimal(op.str_value) if op.str_value else op.value
    if not isinstance(value, Decimal | int | float):
        return value
    return int(value) if "int" in DTYPES[op.dtype] else float(value)


def _filled(shape: Sequence[Any], value: Any, dtype: str) -> Tensor:
    if not isinstance(value, int | float):
        return paddle.expand(value.astype(dtype).detach(), list(shape))
    if dtype == "int64" and abs(value) > 2**53:
        # paddle.full passes its value through a double.
        return paddle.zeros(list(shape), dtype) + constant(np.array(value, dtype))
    return paddle.full(list(shape), value, dtype)


@kernel("fill_constant")
def fill_constant(op: Settings) -> Tensor:
    return _filled(op.shape, fill_value(op), DTYPES[op.dtype])


@kernel("fill_constant_batch_size_like")
def fill_like(op: Settings, x: Tensor | Ragged) -> Tensor:
    shape = list(op.shape)
    if isinstance(x, Ragged) and op.input_dim_idx == 0:
        shape[op.output_dim_idx] = len(x.lengths)
    else:
        shape[op.output_dim_idx] = size(dense(x), op.input_dim_idx)
    return _filled(shape, fill_value(op), DTYPES[op.dtype])


@kernel("shape")
def shape_of(op: Settings, x: Tensor) -> Tensor:
    return paddle.shape(x).astype("int32") if -1 in x.shape else constant(np.array(x.shape, "int32"))


@kernel("fill_any_like")
def fill_any_like(op: Settings, x: Tensor) -> Tensor:
    dtype = DTYPES.get(op.dtype) or dtype_name(x.dtype)
    if isinstance(op.value, int | float):
        return paddle.full_like(x, op.value, dtype)
    return paddle.zeros_like(x, dtype) + op.value.astype(dtype).detach()


@kernel("range")
def arange(op: Settings, start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    return paddle.arange(start.detach(), end.detach(), step.detach(), start.dtype)


@kernel("linspace")
def linspace(op: Settings, start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    return paddle.linspace(start.detach(), stop.detach(), count, DTYPES[op.dtype])


@kernel("meshgrid")
def meshgrid(op: Settings, axes: list[Tensor]) -> list[Tensor]:
    # Paddle's own crashes in backward when one of the grids is not used.
    lines = list(map(paddle.flatten, axes))
    shape = [size(line, 0) for line in lines]
    return [paddle.expand(along(line, axis, len(lines)), shape) for axis, line in enumerate(lines)]


@kernel("one_hot_v2")
def one_hot(op: Settings, x: Tensor) -> Tensor:
    return functional.one_hot(x, op.depth).astype(DTYPES[op.dtype])


@kernel("sequence_mask")
def sequence_mask(op: Settings, lengths: Tensor) -> Tensor:
    longest = paddle.max(lengths) if isinstance(op.maxlen, int) and op.maxlen < 0 else op.maxlen
    places = paddle.arange(longest, dtype="int64")
    return (places < paddle.unsqueeze(lengths, -1).astype("int64")).astype(DTYPES[op.out_dtype])


@kernel("eye")
def eye(op: Settings) -> Tensor:
    is_square = isinstance(op.num_columns, int) and op.num_columns < 0
    return paddle.eye(op.num_rows, None if is_square else op.num_columns, DTYPES[op.dtype])


plain({"fill_zeros_like": paddle.zeros_like, "is_empty": paddle.is_empty, "size": paddle.numel})
KERNELS.update(
    empty=lambda op: paddle.zeros(list(op.shape), DTYPES[op.dtype]),
    gaussian_random=lambda op: paddle.randn(list(op.shape), DTYPES[op.dtype]) * op.std + op.mean,
    randint=lambda op: paddle.randint(op.low, op.high, list(op.shape), DTYPES[op.dtype]),
    uniform_random=lambda op: paddle.uniform(list(op.shape), DTYPES[op.dtype], op.min, op.max),
)
