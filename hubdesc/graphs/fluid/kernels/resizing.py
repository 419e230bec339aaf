"""Resizing and resampling of maps."""

from __future__ import annotations

import numpy as np
import paddle
from paddle.nn import functional

from hubdesc.errors import UnsupportedError
from hubdesc.graphs.fluid.kernels.common import (
    Settings,
    Tensor,
    along,
    channels_first,
    constant,
    kernel,
    packed,
    quotient,
    require,
    size,
)
from hubdesc.live.compat import fluid as native

_SCALES_IN_DOUBLE = 3_003_000  # the first release that works out a scaled size in double precision


@kernel("bilinear_interp", "nearest_interp")
@channels_first
def resize(op: Settings, x: Tensor) -> Tensor:
    require(x.ndim == 4, "the input must have 4 axes")
    sizes = _resized(op, x)
    require(
        len(sizes) == 2 and all(n > 0 for n in sizes if type(n) is int), "the output size is not positive"
    )
    # Paddle's own resize treats a single pixel differently, and its predictor can fail on it.
    if op.interp_method == "bilinear" and paddle.in_dynamic_mode() and 1 not in sizes:
        mode = 1 if op.align_corners else op.align_mode
        return functional.interpolate(
            x, sizes, mode="bilinear", align_corners=op.align_corners, align_mode=mode
        )
    for axis, wanted in enumerate(sizes, 2):
        x = _resize_axis(op, x, axis, wanted)
    return x


def _resized(op: Settings, x: Tensor) -> list[int | Tensor]:
    if op.sizes or (isinstance(op.scale, int | float) and op.scale <= 0):
        return list(op.sizes or (op.out_h, op.out_w))
    return [_scaled(size(x, axis), op.scale) for axis in (2, 3)]


def _scaled(length: int | Tensor, scale: float | Tensor) -> int | Tensor:
    if isinstance(length, int) and isinstance(scale, int | float):
        return int(np.float32(length) * np.float32(scale))
    return (_float32(length) * scale).astype("int32")


def _float32(n: int | Tensor) -> Tensor:
    return paddle.full([], n, "float32") if isinstance(n, int) else n.astype("float32")


def _resize_axis(op: Settings, x: Tensor, axis: int, wanted: int | Tensor) -> Tensor:
    """In float32, as in Fluid: exact arithmetic picks other pixels at some sizes."""
    length, ends = _float32(size(x, axis)), float(op.align_corners)
    count = _float32(wanted)
    ratio = quotient(length - ends, paddle.clip(count - ends, min=1.0)) * (count > 1).astype("float32")
    pixels = (constant(np.arange(wanted)) if isinstance(wanted, int) else paddle.arange(wanted)).astype(
        "float32"
    )
    if op.interp_method == "nearest":
        return paddle.index_select(x, ((pixels * ratio).astype("float64") + ends / 2).astype("int64"), axis)
    half = 0.5 if op.align_mode == 0 and not op.align_corners else 0.0
    source = functional.relu((pixels + half) * ratio - half)
    first = paddle.floor(source)
    low, high = (
        paddle.index_select(x, paddle.minimum(index, length - 1).astype("int64"), axis)
        for index in (first, first + 1)
    )
    return low + (high - low) * along((source - first).astype(x.dtype), axis, 4)


@kernel(
    "bicubic_interp_v2", "bilinear_interp_v2", "linear_interp_v2", "nearest_interp_v2", "trilinear_interp_v2"
)
@channels_first
def resize_v2(op: Settings, x: Tensor) -> Tensor:
    rank = x.ndim - 2
    ranks = {"linear": [1], "trilinear": [3], "nearest": [2, 3]}.get(op.interp_method, [2])
    require(rank in ranks, f"the input has the wrong number of axes for {op.interp_method} resizing")
    sizes, scales = op.sizes or (op.out_d, op.out_h, op.out_w)[-rank:], []
    if op.scale and not op.sizes:
        if not all(isinstance(scale, int | float) for scale in op.scale):
            raise UnsupportedError("it cannot be exported with a factor that the graph computes")
        given = zip(x.shape[2:], op.scale * rank if len(op.scale) == 1 else op.scale, strict=True)
        sizes, scales = (), [_equal_in_double(op, length, scale) for length, scale in given]
    require(all(n > 0 for n in (*sizes, *scales) if isinstance(n, int | float)), "a size is not positive")
    require(len(sizes or scales) == rank, "it needs one size for each axis")
    return native.resize(x, op.interp_method, sizes, scales, op.align_corners, op.align_mode)


def _equal_in_double(op: Settings, length: int, scale: float) -> float:
    """A scale that gives the writer's size: 10 times 0.7 is 7 in float32, and less in double precision."""
    wanted = _scaled(length, scale)
    if length < 0 or op.release >= _SCALES_IN_DOUBLE or wanted == int(length * scale):
        return float(scale)
    return float(wanted / length * (1 + 1e-12))


@kernel("affine_grid")
def affine_grid(op: Settings, theta: Tensor) -> Tensor:
    require(len(op.output_shape) == theta.shape[1] + 2, "the output's shape does not fit Theta")
    return functional.affine_grid(theta, packed(op.output_shape), op.align_corners)


@kernel("grid_sampler")
def grid_sampler(op: Settings, x: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(x, grid, op.mode, op.padding_mode, op.align_corners)
