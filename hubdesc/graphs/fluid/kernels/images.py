"""Convolution, pooling, resizing and padding of channel-first maps."""

from __future__ import annotations

import numpy as np
import paddle
from paddle.nn import functional

from hubdesc.graphs.fluid.kernels.common import (
    Settings,
    Tensor,
    constant,
    kernel,
    known_sizes,
    on_host,
    require,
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
    if each or whole is not None:
        given = paddle.concat(each) if each else whole
        if not paddle.in_dynamic_mode() and op.interp_method == "bilinear" and op.align_corners:
            return functional.interpolate(x, given, mode="bilinear", align_corners=True)
        sizes = on_host(given).tolist()
    elif op.scale > 0:
        sizes = [int(np.float32(n) * np.float32(op.scale)) for n in known_sizes(x.shape[2:])]
    else:
        sizes = [op.out_h, op.out_w]
    require(len(sizes) == 2 and min(sizes) > 0, f"the output size {sizes} is not two positive numbers")

    for axis, wanted in enumerate(sizes, 2):
        if wanted == 1:
            x = paddle.slice(x, [axis], [0], [1])
        elif op.interp_method == "nearest":
            x = _nearest(x, axis, wanted, op.align_corners)
    if op.interp_method == "nearest":
        return x
    mode = 1 if op.align_corners else op.align_mode
    return functional.interpolate(x, sizes, mode="bilinear", align_corners=op.align_corners, align_mode=mode)


def _nearest(x: Tensor, axis: int, wanted: int, align_corners: bool) -> Tensor:
    (length,) = known_sizes([x.shape[axis]])
    # In float32, as Fluid: exact arithmetic picks other pixels at some sizes.
    ratio = np.float32(length - align_corners) / np.float32(wanted - align_corners)
    source = (ratio * np.arange(wanted, dtype="float32")).astype("float64") + 0.5 * align_corners
    return paddle.index_select(x, constant(source.astype("int64")), axis)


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
