"""Convolution, pooling, resizing and normalization."""

from __future__ import annotations

import math
from types import SimpleNamespace

from hubdesc.programs.fluid.schema import (
    IGNORED,
    REQUIRED,
    Attribute,
    Schema,
    each,
    flag,
    integer,
    integers,
    number,
    numbers,
    one_of,
)

_LAYOUT = one_of("NCHW", "NCDHW", "AnyLayout", "NHWC", "NDHWC")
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
        "data_format": _LAYOUT,
    }


def _filtering(rank: int) -> dict[str, Attribute]:
    return {**_window(rank), "groups": integer(1, 1), "dilations": integers((1,) * rank, 1, [rank])}


def _transposed(rank: int) -> Schema:
    return Schema(
        "Input Filter",
        "Output",
        _filtering(rank),
        passes_lod=False,
        conflict=lambda op: (
            not op.paddle2
            and op.padding_algorithm != "EXPLICIT"
            and f"padding_algorithm={op.padding_algorithm!r}"
        ),
        output_size=integers((), 1, [0, rank]).fed(),
        output_padding=integers((), 0, [0, rank]),
    )


def _deformable(inputs: str) -> Schema:
    return Schema(
        inputs,
        "Output",
        strides=integers((1, 1), 1, [2]),
        paddings=integers((0, 0), 0, [2]),
        dilations=integers((1, 1), 1, [2]),
        groups=integer(1, 1),
        deformable_groups=integer(1, 1),
        im2col_step=IGNORED,
    )


def _pool_conflict(op: SimpleNamespace) -> str | bool:
    if op.global_pooling:
        return bool(op.adaptive) and "both global_pooling and adaptive"
    if op.adaptive and op.pooling_type == "max":
        # Fluid's layers write max_pool2d_with_index for that, and its kernel here does not adapt.
        return "both adaptive and pooling_type='max'"
    return min(op.ksize) < 1 and f"ksize={op.ksize}"


def _pool(rank: int) -> Schema:
    return Schema(
        "X",
        "Out",
        _window(rank),
        conflict=_pool_conflict,
        pooling_type=Attribute(REQUIRED, lambda value: value in ("max", "avg")),
        ksize=integers(sizes=[rank]).fed(),
        global_pooling=flag(False),
        exclusive=flag(True),
        adaptive=flag(False),
        ceil_mode=flag(False),
    )


def _pool_with_index(rank: int) -> Schema:
    return Schema(
        "X",
        "Out Mask?",
        passes_lod=False,
        ksize=integers(least=1, sizes=[rank]),
        strides=integers((1,) * rank, 1, [rank]),
        paddings=integers((0,) * rank, 0, [rank]),
        adaptive=flag(False),
        global_pooling=one_of(False),
        ceil_mode=one_of(False),
    )


def _resize(scale: Attribute, *methods: str) -> Schema:
    return Schema(
        passes_lod=False,
        interp_method=one_of(*methods),
        sizes=integers((), 1).fed("SizeTensor* OutSize"),
        out_d=integer(0),
        out_h=integer(0),
        out_w=integer(0),
        scale=scale.fed("Scale"),
        align_corners=flag(True),
        align_mode=one_of(1, 0),
        data_layout=_LAYOUT,
    )


_METHODS = ("bilinear", "bicubic", "linear", "nearest", "trilinear")

IMAGES = {
    **each("conv2d depthwise_conv2d", Schema("Input Filter", "Output", _filtering(2))),
    **each("conv2d_transpose depthwise_conv2d_transpose", _transposed(2)),
    **each("bilinear_interp nearest_interp", _resize(number(0.0, math.isfinite), "bilinear", "nearest")),
    **{f"{method}_interp_v2": _resize(numbers((), math.isfinite), *_METHODS) for method in _METHODS},
    "affine_grid": Schema(
        "Theta", "Output", output_shape=integers((), -1).fed("OutputShape"), align_corners=flag(True)
    ),
    "channel_shuffle": Schema(groups=integer(least=1), data_format=_LAYOUT),
    "conv3d": Schema("Input Filter", "Output", _filtering(3)),
    "conv3d_transpose": _transposed(3),
    "deformable_conv": _deformable("Input Offset Filter Mask"),
    "deformable_conv_v1": _deformable("Input Offset Filter"),
    "fold": Schema("X", "Y", _PATCHES, output_sizes=_PAIR),
    "grid_sampler": Schema(
        "X Grid",
        "Output",
        mode=one_of("bilinear", "nearest"),
        padding_mode=one_of("zeros", "border", "reflection"),
        align_corners=flag(True),
    ),
    "max_pool2d_with_index": _pool_with_index(2),
    "max_pool3d_with_index": _pool_with_index(3),
    "pad2d": Schema(
        paddings=integers(least=0, sizes=[4]).fed("Paddings"),
        mode=one_of("constant", "reflect", "edge"),
        pad_value=number(0.0),
        data_format=_LAYOUT,
    ),
    "pad3d": Schema(
        paddings=integers((), sizes=[0, 6]).fed("Paddings"),
        mode=one_of("constant", "reflect", "replicate", "circular"),
        value=number(0.0),
        data_format=_LAYOUT,
    ),
    "pixel_shuffle": Schema(upscale_factor=integer(1, 1), data_format=_LAYOUT),
    "pixel_unshuffle": Schema(downscale_factor=integer(1, 1), data_format=_LAYOUT),
    "pool2d": _pool(2),
    "pool3d": _pool(3),
    "shuffle_channel": Schema(group=integer(1, 1)),
    "temporal_shift": Schema(
        seg_num=integer(least=1), shift_ratio=number(0.25, lambda ratio: 0 < ratio < 0.5), data_format=_LAYOUT
    ),
    "unfold": Schema("X", "Y", _PATCHES),
    "unpool": Schema(
        "X Indices",
        ksize=_PAIR,
        strides=integers((1, 1), 1, [2]),
        paddings=integers((0, 0), 0, [2]),
        output_size=integers(least=1, sizes=[2]).fed(),
        unpooling_type=one_of("max"),
        data_format=one_of("NCHW"),
    ),
}

NORMALIZATIONS = {
    **each(
        "batch_norm sync_batch_norm",
        Schema(
            "X Scale? Bias? Mean Variance",
            "Y",
            momentum=number(0.9),
            epsilon=number(1e-5),
            data_layout=one_of("NCHW", "NHWC"),
            use_global_stats=flag(False),
            trainable_statistics=flag(False),
        ),
    ),
    "affine_channel": Schema("X Scale Bias", data_layout=one_of("AnyLayout", "NCHW", "NHWC")),
    "dropout": Schema(
        dropout_prob=number(0.5, lambda rate: 0 <= rate <= 1),
        dropout_implementation=one_of("downgrade_in_infer", "upscale_in_train"),
        fix_seed=IGNORED,
        seed=IGNORED,
    ),
    "group_norm": Schema(
        "X Scale? Bias?", "Y", groups=integer(least=1), epsilon=number(1e-5), data_layout=_LAYOUT
    ),
    "instance_norm": Schema("X Scale? Bias?", "Y", epsilon=number(1e-5)),
    "layer_norm": Schema("X Scale? Bias?", "Y", begin_norm_axis=integer(1, 0), epsilon=number(1e-5)),
    "lrn": Schema(
        conflict=lambda op: op.n % 2 == 0 and "an even n",
        n=integer(5, 1),
        k=number(2.0),
        alpha=number(1e-4),
        beta=number(0.75),
        data_format=_LAYOUT,
    ),
    "norm": Schema("X", "Out Norm?", passes_lod=False, axis=integer(), epsilon=number(1e-10)),
    "spectral_norm": Schema(
        "Weight U V", dim=one_of(0, 1), power_iters=integer(1, 0, 1000), eps=number(1e-12)
    ),
}
