"""Convolution, pooling, padding and rearranging of maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle
from paddle.nn import functional

from hubdesc.graphs.fluid.kernels.common import (
    KERNELS,
    Settings,
    Tensor,
    channels_first,
    kernel,
    known_sizes,
    on_host,
    packed,
    require,
)
from hubdesc.live.compat import fluid as native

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


def _padding(op: Settings) -> Any:
    return list(op.paddings) if op.padding_algorithm == "EXPLICIT" else op.padding_algorithm


@kernel("conv2d", "depthwise_conv2d", "conv3d")
@channels_first
def convolve(op: Settings, x: Tensor, weight: Tensor) -> Tensor:
    if len(op.strides) == 2:
        return native.conv2d(
            x, weight, op.strides, op.paddings, op.padding_algorithm, op.dilations, op.groups
        )
    return functional.conv3d(x, weight, None, list(op.strides), _padding(op), list(op.dilations), op.groups)


@kernel("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose")
@channels_first
def convolve_transposed(op: Settings, x: Tensor, weight: Tensor) -> Tensor:
    function = functional.conv2d_transpose if len(op.strides) == 2 else functional.conv3d_transpose
    return function(
        x,
        weight,
        stride=list(op.strides),
        padding=_padding(op),
        output_padding=list(op.output_padding) if any(op.output_padding) else 0,
        dilation=list(op.dilations),
        groups=op.groups,
        output_size=packed(op.output_size) if op.output_size else None,
    )


@kernel("deformable_conv", "deformable_conv_v1")
def deformable_conv(op: Settings, x: Tensor, offsets: Tensor, weight: Tensor, mask: Tensor = None) -> Tensor:
    batches = {each.shape[0] for each in (x, offsets, mask) if each is not None} - {-1}
    require(len(batches) <= 1, "the offsets or the mask are for a batch of another size")
    window = list(op.strides), list(op.paddings), list(op.dilations)
    return paddle.vision.ops.deform_conv2d(
        x, offsets, weight, None, *window, op.deformable_groups, op.groups, mask
    )


def _vectors(sizes: Sequence[Any]) -> list[Any]:
    """Paddle's pooling joins traced sizes with constants of shape [1]."""
    return [n if type(n) is int else paddle.reshape(n.astype("int64"), [1]) for n in sizes]


@kernel("pool2d", "pool3d")
@channels_first
def pool(op: Settings, x: Tensor) -> Tensor:
    rank = len(op.ksize)
    require(x.ndim == rank + 2, f"the input must have {rank + 2} axes")
    if op.global_pooling or op.adaptive:
        return _ADAPTIVE_POOLS[op.pooling_type, rank](x, _vectors(op.ksize) if op.adaptive else 1)
    if op.paddle2:
        more = {"exclusive": op.exclusive} if op.pooling_type == "avg" else {}
        window = list(op.ksize), list(op.strides), _padding(op)
        return _POOLS[op.pooling_type, rank](x, *window, ceil_mode=op.ceil_mode, **more)
    sides = _pool_padding(op, x)
    if op.pooling_type == "avg" and not op.exclusive:
        # The divisor is the whole window, even where that overhangs the padding.
        x, sides = functional.pad(x, [0, 0, 0, 0, *sides]), [0] * len(sides)
    return _POOLS[op.pooling_type, rank](x, list(op.ksize), list(op.strides), sides)


@kernel("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(op: Settings, x: Tensor) -> tuple[Tensor, Tensor]:
    kind, window = ("max", len(op.ksize)), list(op.ksize)
    if op.adaptive:
        values, places = _ADAPTIVE_POOLS[kind](x, window, return_mask=True)
    else:
        values, places = _POOLS[kind](x, window, list(op.strides), list(op.paddings), return_mask=True)
    return values, places


@kernel("unpool")
def unpool(op: Settings, x: Tensor, places: Tensor) -> Tensor:
    require(not paddle.in_dynamic_mode() or on_host(places).min() >= 0, "an index is negative")
    window = list(op.ksize), list(op.strides), list(op.paddings)
    return functional.max_unpool2d(x, places, *window, output_size=list(op.output_size))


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


@kernel("pad2d")
@channels_first
def pad2d(op: Settings, x: Tensor) -> Tensor:
    top, bottom, left, right = op.paddings
    require(x.ndim == 4, "the input must have 4 axes")
    if op.mode == "constant":
        return functional.pad(x, [0, 0, 0, 0, *op.paddings], value=op.pad_value)
    return functional.pad(x, [left, right, top, bottom], "replicate" if op.mode == "edge" else "reflect")


@kernel("pad3d")
@channels_first
def pad3d(op: Settings, x: Tensor) -> Tensor:
    require(x.ndim == 5 and len(op.paddings) == 6, "it needs an input with 5 axes, and 6 paddings")
    return functional.pad(x, packed(op.paddings), op.mode, op.value, "NCDHW")


@kernel("temporal_shift")
@channels_first
def temporal_shift(op: Settings, x: Tensor) -> Tensor:
    require(x.shape[0] == -1 or x.shape[0] % op.seg_num == 0, "the batch is no multiple of seg_num")
    return functional.temporal_shift(x, op.seg_num, op.shift_ratio)


def _patches(op: Settings) -> list[list[int]]:
    return [list(op.kernel_sizes), list(op.strides), list(op.paddings), list(op.dilations)]


KERNELS.update(
    channel_shuffle=channels_first(lambda op, x: functional.channel_shuffle(x, op.groups)),
    fold=lambda op, x: functional.fold(x, list(op.output_sizes), *_patches(op)),
    pixel_shuffle=channels_first(lambda op, x: functional.pixel_shuffle(x, op.upscale_factor)),
    pixel_unshuffle=channels_first(lambda op, x: functional.pixel_unshuffle(x, op.downscale_factor)),
    shuffle_channel=lambda op, x: functional.channel_shuffle(x, op.group),
    unfold=lambda op, x: functional.unfold(x, *_patches(op)),
)
