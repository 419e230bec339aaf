"""Convolution, pooling, resizing and padding of channel-first maps."""

from __future__ import annotations

import numpy as np
import paddle
from paddle.nn import functional

from hubdesc.graphs.fluid.kernels.common import (
    Settings,
    Tensor,
    along,
    constant,
    kernel,
    known_sizes,
    on_host,
    quotient,
    require,
    size,
)

_POOLS = {
    ("max", 2): functional.max_pool2d,
    ("max", 3): functional.max_pool3d,
    ("avg", 2): functional.avg_pool2d,
    ("avg", 3): functional.avg_pool3d,
}
_ADAPTIVE_POOLS = {
    ("max", 2): functional.adaptive_max_pool2d,
    ("max", 3): functional.adaptive_max_pool3d,
    ("avg", 2): functional.adaptive_avg_pool2d,
    ("avg", 3): functional.adaptive_avg_pool3d,
}


@kernel("conv2d", "depthwise_conv2d", "conv3d")
def convolve(op: Settings, x: Tensor, weight: Tensor) -> Tensor:
    function = functional.conv2d if len(op.strides) == 2 else functional.conv3d
    padding = list(op.paddings) if op.padding_algorithm == "EXPLICIT" else op.padding_algorithm
    return function(x, weight, None, list(op.strides), padding, list(op.dilations), op.groups)


@kernel("conv2d_transpose", "depthwise_conv2d_transpose")
def convolve_transposed(op: Settings, x: Tensor, weight: Tensor) -> Tensor:
    return functional.conv2d_transpose(
        x,
        weight,
        stride=list(op.strides),
        padding=list(op.paddings),
        dilation=list(op.dilations),
        groups=op.groups,
        output_size=list(op.output_size) or None,
    )


@kernel("pool2d", "pool3d")
def pool(op: Settings, x: Tensor) -> Tensor:
    rank = len(op.ksize)
    require(x.ndim == rank + 2, f"the input must have {rank + 2} axes")
    if op.global_pooling or op.adaptive:
        return _ADAPTIVE_POOLS[op.pooling_type, rank](x, list(op.ksize) if op.adaptive else 1)
    sides = _pool_padding(op, x)
    if op.pooling_type == "avg" and not op.exclusive:
        # The divisor is the whole window, even where that overhangs the padding.
        x, sides = functional.pad(x, [0, 0, 0, 0, *sides]), [0] * len(sides)
    return _POOLS[op.pooling_type, rank](x, list(op.ksize), list(op.strides), sides)


@kernel("max_pool2d_with_index")
def adaptive_max_pool(op: Settings, x: Tensor) -> Tensor:
    return functional.adaptive_max_pool2d(x, list(op.ksize))


def _pool_padding(op: Settings, x: Tensor) -> list[int]:
    """The padding before and after each axis in turn, with what `ceil_mode` adds."""
    sides = []
    for axis, (window, stride) in enumerate(zip(op.ksize, op.strides, strict=True)):
        if op.padding_algorithm == "VALID":
            before = after = 0
        elif op.padding_algorithm == "SAME":
            (length,) = known_sizes([x.shape[2 + axis]])
            total = max((length - 1) // stride * stride + window - length, 0)
            before, after = total // 2, total - total // 2
        elif len(op.paddings) == len(op.ksize):
            before = after = op.paddings[axis]
        else:
            before, after = op.paddings[2 * axis : 2 * axis + 2]
        sides += [before, after + (stride - 1 if op.ceil_mode else 0)]
    return sides


@kernel("bilinear_interp", "nearest_interp")
def resize(op: Settings, x: Tensor, whole: Tensor | None, each: list[Tensor]) -> Tensor:
    require(x.ndim == 4, "the input must have 4 axes")
    sizes = _resized(op, x, paddle.concat(each) if each else whole)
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


def _resized(op: Settings, x: Tensor, given: Tensor | None) -> list[int | Tensor]:
    if given is not None:
        return on_host(given).tolist() if paddle.in_dynamic_mode() else [given[0], given[1]]
    if op.scale <= 0:
        return [op.out_h, op.out_w]
    return [
        int(np.float32(n) * np.float32(op.scale))
        if type(n) is int
        else (_float32(n) * op.scale).astype("int32")
        for n in (size(x, 2), size(x, 3))
    ]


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


@kernel("pad2d")
def pad2d(op: Settings, x: Tensor) -> Tensor:
    top, bottom, left, right = op.paddings
    require(x.ndim == 4, "the input must have 4 axes")
    if op.mode == "constant":
        return functional.pad(x, [0, 0, 0, 0, *op.paddings], value=op.pad_value)
    return functional.pad(x, [left, right, top, bottom], "replicate" if op.mode == "edge" else "reflect")


@kernel("temporal_shift")
def temporal_shift(op: Settings, x: Tensor) -> Tensor:
    require(x.shape[0] == -1 or x.shape[0] % op.seg_num == 0, "the batch is no multiple of seg_num")
    return functional.temporal_shift(x, op.seg_num, op.shift_ratio)
