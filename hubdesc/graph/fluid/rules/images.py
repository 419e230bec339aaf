"""Convolution, pooling, padding and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from hubdesc.graph.building import Builder, Number, Value, require
from hubdesc.graph.fluid.schema import (
    IGNORED,
    LAYOUT,
    REQUIRED,
    Attribute,
    Rule,
    Settings,
    Spelling,
    channels_first,
    counterpart,
    each,
    flag,
    integer,
    integers,
    number,
    numbers,
    one_of,
)

_PAIR = integers(least=1, sizes=[2])
_PATCHES = {
    "kernel_sizes": _PAIR,
    "strides": _PAIR,
    "dilations": _PAIR,
    "paddings": integers(least=0, sizes=[4]),
}


def _window(rank: int) -> dict[str, Attribute]:
    return {
        "strides": integers((1,) * rank, 1, [rank]),
        "paddings": integers((0,) * rank, 0, [rank, 2 * rank]),
        "padding_algorithm": one_of("EXPLICIT", "SAME", "VALID"),
        "data_format": LAYOUT,
    }


def _filtering(rank: int) -> dict[str, Attribute]:
    return {**_window(rank), "groups": integer(1, 1), "dilations": integers((1,) * rank, 1, [rank])}


def _convolve(g: Builder, op: Settings, x: Value, weight: Value) -> Any:
    is_depthwise = op.groups > 1 and weight.shape[1] == 1
    return counterpart("depthwise_conv2d" if is_depthwise else "conv2d")(g, op, x, weight)


def _transposed(rank: int) -> Rule:
    return Rule(
        "Input Filter",
        "Output",
        _filtering(rank),
        to=channels_first(f"conv{rank}d_transpose"),
        passes_lod=False,
        conflict=lambda op: (
            not op.paddle2
            and op.padding_algorithm != "EXPLICIT"
            and f"padding_algorithm={op.padding_algorithm!r}"
        ),
        output_size=integers((), 1, [0, rank]).fed(),
        output_padding=integers((), 0, [0, rank]),
    )


def _deformable(inputs: str) -> Rule:
    def spell(
        g: Builder, op: Settings, x: Value, offsets: Value, weight: Value, mask: Value | None = None
    ) -> Any:
        window = op.strides, op.paddings, op.dilations
        return g.deformable_conv(x, offsets, weight, mask, *window, op.deformable_groups, op.groups, 1)

    return Rule(
        inputs,
        "Output",
        to=spell,
        strides=integers((1, 1), 1, [2]),
        paddings=integers((0, 0), 0, [2]),
        dilations=integers((1, 1), 1, [2]),
        groups=integer(1, 1),
        deformable_groups=integer(1, 1),
        im2col_step=IGNORED,
    )


def _pool_conflict(op: Settings) -> str | bool:
    if op.global_pooling:
        return bool(op.adaptive) and "both global_pooling and adaptive"
    if op.adaptive and op.pooling_type == "max":
        # Fluid's layers write max_pool2d_with_index for that, and its kernel here does not adapt.
        return "both adaptive and pooling_type='max'"
    return min(op.ksize) < 1 and f"ksize={op.ksize}"


def _pooled(g: Builder, op: Settings, x: Value) -> Any:
    rank = len(op.strides)
    require(x.rank == rank + 2, f"the input must have {rank + 2} axes")
    if op.global_pooling or op.adaptive:
        op.strides, op.paddings, op.padding_algorithm, op.ceil_mode = (
            [1] * rank,
            [0] * rank,
            "EXPLICIT",
            False,
        )
        op.ksize, op.exclusive = [1] * rank if op.global_pooling else op.ksize, True
        op.global_pooling, op.adaptive = op.pooling_type == "max", op.pooling_type == "avg"
    elif not op.paddle2 and op.padding_algorithm != "SAME":
        x = _padded_as_in_paddle_1(g, op, x)
    settings = "ksize strides paddings ceil_mode exclusive data_format pooling_type global_pooling adaptive"
    return counterpart(f"{op.type} {settings} padding_algorithm")(g, op, x)


def _padded_as_in_paddle_1(g: Builder, op: Settings, x: Value) -> Any:
    """There `ceil_mode` only adds padding, and an inclusive mean divides by the whole window."""
    sides = [side for side in op.paddings for _ in range(2 * len(op.strides) // len(op.paddings))]
    sides = [0] * len(sides) if op.padding_algorithm == "VALID" else sides
    for axis, stride in enumerate(op.strides if op.ceil_mode else ()):
        sides[2 * axis + 1] += stride - 1
    if op.pooling_type == "avg" and not op.exclusive:
        x, sides = g.pad(x, [0, 0, 0, 0, *sides], 0.0), [0] * len(sides)
    op.paddings, op.padding_algorithm, op.ceil_mode, op.exclusive = sides, "EXPLICIT", False, True
    return x


def _pool(rank: int) -> Rule:
    return Rule(
        "X",
        "Out",
        _window(rank),
        to=channels_first(_pooled),
        conflict=_pool_conflict,
        pooling_type=Attribute(REQUIRED, lambda value: value in ("max", "avg")),
        ksize=integers(sizes=[rank]).fed(),
        global_pooling=flag(False),
        exclusive=flag(True),
        adaptive=flag(False),
        ceil_mode=flag(False),
    )


def _pool_with_index(rank: int) -> Rule:
    return Rule(
        "X",
        "Out Mask?",
        to=f"max_pool{rank}d_with_index ksize strides paddings global_pooling adaptive ceil_mode",
        passes_lod=False,
        ksize=integers(least=1, sizes=[rank]),
        strides=integers((1,) * rank, 1, [rank]),
        paddings=integers((0,) * rank, 0, [rank]),
        adaptive=flag(False),
        global_pooling=one_of(False),
        ceil_mode=flag(False),
    )


def _pad2d(g: Builder, op: Settings, x: Value) -> Any:
    require(x.rank == 4, "the input must have 4 axes")
    top, bottom, left, right = sides = g.items(op.paddings, 4)
    if op.mode == "constant" and Value not in map(type, sides):
        return g.pad(x, [0, 0, 0, 0, *sides], op.pad_value)
    mode = "replicate" if op.mode == "edge" else op.mode
    padded = g.pad3d(g.unsqueeze(x, [2]), [left, right, top, bottom, 0, 0], mode, op.pad_value, "NCDHW")
    return g.flatten(padded, 1, 2)


def _pad3d(g: Builder, op: Settings, x: Value) -> Any:
    require(x.rank == 5 and op.paddings, "it needs an input with 5 axes, and 6 paddings")
    return g.pad3d(x, op.paddings, op.mode, op.value, "NCDHW")


def _interpolated(g: Builder, op: Settings, x: Value, sizes: Sequence[Any]) -> Any:
    known = [-1] * (3 - len(sizes)) + [-1 if isinstance(size, Value) else size for size in sizes]
    tensors = None
    if Value in map(type, sizes):
        tensors = [g.reshape(g.constant(size, "int32"), [1]) for size in sizes]
    settings = (), op.interp_method, op.align_corners, op.align_mode
    return g.call(f"{op.interp_method}_interp", x, None, tensors, None, "NCHW", *known, *settings)


def _scaled(g: Builder, x: Value, axis: int, scale: Number) -> Any:
    return (g.size(x, axis).astype("float32") * g.constant(scale, "float32")).astype("int32")


def _resized_rank(op: Settings, x: Value) -> int:
    ranks = {"linear": [1], "trilinear": [3], "nearest": [2, 3]}.get(op.interp_method, [2])
    require(x.rank - 2 in ranks, f"the input has the wrong number of axes for {op.interp_method} resizing")
    return x.rank - 2


def _given_sizes(g: Builder, op: Settings, rank: int) -> list[Any]:
    sizes = g.items(op.sizes or (op.out_d, op.out_h, op.out_w)[-rank:], rank)
    require(len(sizes) == rank, "it needs one size for each axis")
    require(all(size > 0 for size in sizes if type(size) is int), "the output size is not positive")
    return sizes


def _resize_v2(g: Builder, op: Settings, x: Value) -> Any:
    rank = _resized_rank(op, x)
    if not op.scale or (op.sizes and not isinstance(op.sizes, Value)):
        return _interpolated(g, op, x, _given_sizes(g, op, rank))
    factors, scales = None, []
    if isinstance(op.scale, Value):
        factors = g.expand(g.flatten(op.scale, 0, -1), [rank])
    else:
        scales = [float(scale) for scale in op.scale] * (rank if len(op.scale) == 1 else 1)
        require(len(scales) == rank and min(scales) > 0, "it needs one positive factor for each axis")
    size = op.sizes.astype("int32") if op.sizes else None  # the factors still decide where it samples
    settings = scales, op.interp_method, op.align_corners, op.align_mode
    return g.call(f"{op.interp_method}_interp", x, size, None, factors, "NCHW", -1, -1, -1, *settings)


def _resize_v1(g: Builder, op: Settings, x: Value) -> Any:
    rank = _resized_rank(op, x)
    if not op.sizes and (isinstance(op.scale, Value) or op.scale > 0):
        sizes = [_scaled(g, x, axis, op.scale) for axis in range(2, x.rank)]
    else:
        sizes = _given_sizes(g, op, rank)
    if op.interp_method == "bicubic":
        return _interpolated(g, op, x, sizes)
    # Paddle 3 treats a single pixel differently, and its predictor can fail on computed sizes.
    if op.interp_method == "bilinear" and all(type(size) is int and size > 1 for size in sizes):
        op.align_mode = 1 if op.align_corners else op.align_mode
        return _interpolated(g, op, x, sizes)
    for axis, wanted in enumerate(sizes, 2):
        x = _resize_axis(g, op, x, axis, g.reshape(g.constant(wanted, "float32"), ()))
    return x


def _resize_axis(g: Builder, op: Settings, x: Value, axis: int, count: Value) -> Any:
    """In float32, as in Fluid: exact arithmetic picks other pixels at some sizes."""
    length, ends = g.size(x, axis).astype("float32"), float(op.align_corners)
    zero, one = g.constant(0, "float32"), g.constant(1, "float32")
    ratio = (length - ends) / g.maximum(count - ends, one) * (count > 1).astype("float32")
    pixels = g.arange(zero, count, one, "float32")
    if op.interp_method == "nearest":
        return g.index_select(x, ((pixels * ratio).astype("float64") + ends / 2).astype("int64"), axis)
    half = 0.5 if op.align_mode == 0 and not op.align_corners else 0.0
    place = g.relu((pixels + half) * ratio - half)
    first = g.floor(place)
    low, high = (
        g.index_select(x, g.minimum(at, length - 1).astype("int64"), axis) for at in (first, first + 1)
    )
    return low + (high - low) * g.along((place - first).astype(x.dtype), axis, x.rank)


def _resize(to: Spelling, scale: Attribute, *methods: str) -> Rule:
    return Rule(
        to=channels_first(to),
        passes_lod=False,
        interp_method=one_of(*methods),
        sizes=integers((), 1).fed("SizeTensor* OutSize"),
        out_d=integer(0),
        out_h=integer(0),
        out_w=integer(0),
        scale=scale.fed("Scale"),
        align_corners=flag(True),
        align_mode=one_of(1, 0),
        data_layout=LAYOUT,
    )


_METHODS = ("bilinear", "bicubic", "linear", "nearest", "trilinear")

IMAGES = {
    **each(
        "conv2d depthwise_conv2d", Rule("Input Filter", "Output", _filtering(2), to=channels_first(_convolve))
    ),
    **each("conv2d_transpose depthwise_conv2d_transpose", _transposed(2)),
    **{f"{method}_interp": _resize(_resize_v1, number(0.0, math.isfinite), *_METHODS) for method in _METHODS},
    **{
        f"{method}_interp_v2": _resize(_resize_v2, numbers((), math.isfinite), *_METHODS)
        for method in _METHODS
    },
    "affine_grid": Rule(
        "Theta",
        "Output",
        output_shape=integers((), -1, [0, 4, 5]).fed("OutputShape"),
        align_corners=flag(True),
    ),
    "channel_shuffle": Rule(
        to=channels_first("channel_shuffle"), groups=integer(least=1), data_format=LAYOUT
    ),
    "conv3d": Rule("Input Filter", "Output", _filtering(3), to=channels_first("conv3d")),
    "conv3d_transpose": _transposed(3),
    "deformable_conv": _deformable("Input Offset Filter Mask"),
    "deformable_conv_v1": _deformable("Input Offset Filter"),
    "fold": Rule("X", "Y", _PATCHES, output_sizes=_PAIR),
    "grid_sampler": Rule(
        "X Grid",
        "Output",
        to="grid_sample",
        mode=one_of("bilinear", "nearest"),
        padding_mode=one_of("zeros", "border", "reflection"),
        align_corners=flag(True),
    ),
    "max_pool2d_with_index": _pool_with_index(2),
    "max_pool3d_with_index": _pool_with_index(3),
    "pad2d": Rule(
        to=channels_first(_pad2d),
        paddings=integers(least=0, sizes=[4]).fed("Paddings"),
        mode=one_of("constant", "reflect", "edge"),
        pad_value=number(0.0),
        data_format=LAYOUT,
    ),
    "pad3d": Rule(
        to=channels_first(_pad3d),
        paddings=integers((), sizes=[0, 6]).fed("Paddings"),
        mode=one_of("constant", "reflect", "replicate", "circular"),
        value=number(0.0),
        data_format=LAYOUT,
    ),
    "pixel_shuffle": Rule(
        to=channels_first("pixel_shuffle"), upscale_factor=integer(1, 1), data_format=LAYOUT
    ),
    "pixel_unshuffle": Rule(
        to=channels_first("pixel_unshuffle"), downscale_factor=integer(1, 1), data_format=LAYOUT
    ),
    "pool2d": _pool(2),
    "pool3d": _pool(3),
    "shuffle_channel": Rule(to=channels_first("channel_shuffle group data_format"), group=integer(1, 1)),
    "temporal_shift": Rule(
        to=channels_first("temporal_shift"),
        seg_num=integer(least=1),
        shift_ratio=number(0.25, lambda ratio: 0 < ratio < 0.5),
        data_format=LAYOUT,
    ),
    "unfold": Rule("X", "Y", _PATCHES),
    "unpool": Rule(
        "X Indices",
        to="unpool ksize strides paddings output_size data_format",
        ksize=_PAIR,
        strides=integers((1, 1), 1, [2]),
        paddings=integers((0, 0), 0, [2]),
        output_size=integers(least=1, sizes=[2]).fed(),
        unpooling_type=one_of("max"),
        data_format=one_of("NCHW"),
    ),
    "unpool3d": Rule(
        "X Indices",
        ksize=integers(least=1, sizes=[3]),
        strides=integers((1, 1, 1), 1, [3]),
        paddings=integers((0, 0, 0), 0, [3]),
        output_size=integers(least=1, sizes=[3]),
        unpooling_type=one_of("max"),
        data_format=one_of("NCDHW"),
    ),
}
