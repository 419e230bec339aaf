"""Norms, dropouts, losses and quantizers."""

from __future__ import annotations

import math
from typing import Any

from hubdesc.graph.building import Builder, Value, require
from hubdesc.graph.spellings.common import Spelling, affine, channels_first, count_to, each, pick


def uses_running_statistics(s: Any) -> bool:
    return bool(s.use_global_stats or (s.is_test and not s.trainable_statistics))


def _standardized(g: Builder, x: Value, axes: list[int], epsilon: float) -> Any:
    wide = x if x.dtype == "float64" else x.astype("float32")
    centred = wide - g.mean(wide, axes, True)
    return (centred / g.sqrt(g.mean(centred * centred, axes, True) + epsilon)).astype(x.dtype)


def _batch_norm(g: Builder, s: Any) -> Any:
    x, axis = s.x.astype(s.mean.dtype), s.x.rank - 1 if s.data_format.endswith("C") else 1
    if uses_running_statistics(s):
        x = (x - g.along(s.mean, axis, x.rank)) / g.along(g.sqrt(s.variance + s.epsilon), axis, x.rank)
    else:
        x = _standardized(g, x, [at for at in range(x.rank) if at != axis], s.epsilon)
    return affine(x, s.scale, s.bias, axis).astype(s.x.dtype)


def _instance_norm(g: Builder, s: Any) -> Any:
    x = _standardized(g, g.reshape(s.x, [0, 0, -1]), [2], s.epsilon)
    return g.reshape(affine(x, s.scale, s.bias, 1), g.shape64(s.x))


def _group_norm(g: Builder, s: Any) -> Any:
    groups = g.instance_norm(g.reshape(s.x, [0, s.groups, -1]), None, None, s.epsilon)
    return affine(g.reshape(groups, g.shape64(s.x)), s.scale, s.bias, 1)


def _rms_norm(g: Builder, s: Any) -> Any:
    wide, axes = s.x if s.x.dtype == "float64" else s.x.astype("float32"), range(-len(s.normalized_shape), 0)
    normed = (wide / g.sqrt(g.mean(wide * wide, list(axes), True) + s.epsilon)).astype(s.x.dtype)
    return normed * s.scale if s.scale else normed


def _spectral_norm(g: Builder, s: Any) -> Any:
    matrix, u, v = (
        g.reshape(g.moved(s.weight, s.dim, 0), [0, -1]),
        g.flatten(s.u, 0, -1),
        g.flatten(s.v, 0, -1),
    )

    def unit(x: Value) -> Any:
        return x / (g.sqrt(g.sum(x * x, (), None, False)) + s.eps)

    for _ in range(s.power_iters):
        v = unit(g.matmul(matrix, u, True, False))
        u = unit(g.matmul(matrix, v, False, False))
    return s.weight / g.sum(u * g.matmul(matrix, v, False, False), (), None, False)


def _prelu(g: Builder, s: Any) -> Any:
    alpha = g.reshape(s.alpha, ()) if s.mode == "all" else s.alpha
    if s.mode == "channel":
        alpha = g.along(alpha, s.x.rank - 1 if s.data_format.endswith("C") else 1, s.x.rank)
    return pick(s.x > 0, s.x, s.x * alpha)


def _chance(g: Builder, x: Value) -> Any:
    return g.uniform(g.shape64(x), "float64" if x.dtype == "float64" else "float32", 0.0, 1.0, 0)


def _dropout(g: Builder, s: Any) -> Any:
    kept = g.reshape(s.p, ()).astype(s.x.dtype) * -1 + 1 if isinstance(s.p, Value) else 1 - s.p
    if s.is_test:
        return g.alias(s.x) if s.mode == "upscale_in_train" else s.x * kept
    return pick(_chance(g, s.x) < kept, s.x / kept if s.mode == "upscale_in_train" else s.x, 0)


def _rrelu(g: Builder, s: Any) -> Any:
    share = 0.5 if s.is_test else _chance(g, s.x).astype(s.x.dtype)
    return pick(s.x < 0, s.x * (share * (s.upper - s.lower) + s.lower), s.x)


def _multinomial(g: Builder, s: Any) -> Any:
    """Each class waits for a time that is drawn at its rate, and the earliest are taken."""
    x = s.x
    if s.replacement:
        x = g.tile(g.unsqueeze(x, [-2]), [*g.items([s.num_samples]), 1])
    waits = pick(x > 0, g.log(_chance(g, x) * -1 + 1).astype(x.dtype) / x * -1, math.inf)
    if s.replacement:
        return g.argmin(waits, -1, False, False, "int64")
    return g.topk(waits, s.num_samples, -1, False, True)[1]


def _cross_entropy(g: Builder, s: Any) -> Any:
    x, axis = s.input, s.axis % s.input.rank
    chances, logs = (g.softmax(x, axis), g.log_softmax(x, axis)) if s.use_softmax else (x, g.log(x))
    if s.soft_label:
        return chances, g.sum(logs * s.label, [axis], None, True) * -1
    labels = s.label.astype("int64")
    labels = labels if labels.rank == x.rank else g.unsqueeze(labels, [axis])
    is_ignored = g.equal(labels, g.constant(s.ignore_index, "int64"))
    return chances, pick(is_ignored, 0, g.take_along_axis(logs, pick(is_ignored, 0, labels), axis) * -1)


def _logit_loss(g: Builder, s: Any) -> Any:
    counts = g.not_equal(s.label, g.constant(s.ignore_index, s.label.dtype))
    loss = pick(counts, s.x * (s.label * -1 + 1) - g.logsigmoid(s.x) * (s.pos_weight or 1), 0)
    return (
        loss / g.clip(g.sum(counts.astype(s.x.dtype), (), None, False), 1e-5, math.inf)
        if s.normalize
        else loss
    )


def _affine_grid(g: Builder, s: Any) -> Any:
    require(s.input.shape[1:] in ((2, 3), (3, 4)), "the size of its matrices is not known")
    sizes, lines = g.items(s.output_shape, s.input.shape[1] + 2)[2:], []
    for size in sizes:
        places, count = count_to(g, size).astype(s.input.dtype), g.constant(size, s.input.dtype)
        if s.align_corners:
            lines.append(places * 2 / g.clip(count - 1, 1, math.inf) - 1)
        else:
            lines.append((places * 2 + 1) / count - 1)
    grids = g.parts(g.meshgrid(lines), len(lines))[::-1]
    points = g.flatten(g.stack([*grids, g.full_like(grids[0], 1, s.input.dtype)], -1), 0, -2)
    return g.reshape(g.matmul(points, s.input, False, True), [0, *sizes, len(sizes)])


def _depthwise_with_bias(g: Builder, s: Any) -> Any:
    settings = s.strides, s.paddings, s.padding_algorithm, s.groups, s.dilations, s.data_format
    return affine(
        g.depthwise_conv2d(s.input, s.filter, *settings), None, s.bias, 3 if s.data_format == "NHWC" else 1
    )


def _levels(g: Builder, x: Value, scale: Value, top: int, rounding: int) -> Any:
    """Halves go to the even level, or else away from zero."""
    require(rounding in (0, 1) and top not in (448, 57344), "its levels are no integers")
    levels = g.reciprocal(pick(scale > 1e-30, scale, scale + 1e-6)) * top * x
    if rounding == 0:
        return g.clip(g.round(levels, 0), -top - 1, top)
    levels = g.clip(levels, -top, top)
    whole = g.trunc(levels)
    return whole + g.trunc((levels - whole) * 2)


def _laid(g: Builder, scale: Value, x: Value, axis: int) -> Any:
    return g.reshape(scale, ()) if axis < 0 else g.along(scale, axis, x.rank)


def _linear_quantizer(g: Builder, s: Any) -> Any:
    require(s.is_test, "its scale is not fixed")
    if s.only_observer:
        return g.alias(s.x if s.operator == "quantize_linear" else s.x.astype(s.scale.dtype))
    scale = _laid(g, s.scale, s.x, s.quant_axis)
    if s.operator == "quantize_linear":
        return _levels(g, s.x, scale, s.qmax, s.round_type)
    return s.x.astype(scale.dtype) * scale / s.qmax


def _fake_quantizer(g: Builder, s: Any) -> Any:
    top, axis = 2 ** (s.bit_length - 1) - 1, getattr(s, "quant_axis", -1)
    if "moving_average" in s.operator:
        require(s.is_test, "its scale is not fixed")
        scale = s.in_scale
    else:
        others = [at for at in range(s.x.rank) if at != axis]
        scale = g.reshape(g.max(g.abs(s.x), others, False) if others else g.abs(s.x), [-1])
    levels = _levels(g, s.x, _laid(g, scale, s.x, axis), top, s.round_type)
    return levels * _laid(g, scale, s.x, axis) / top if "dequantize" in s.operator else levels, scale


def _dequantize_by_channel(g: Builder, s: Any) -> Any:
    top = math.prod(2 ** (bits - 1) - 1 for bits in s.quant_bits[: len(s.scales)])
    if len(s.scales) == 1:
        return s.x * _laid(g, s.scales[0], s.x, s.quant_axis) / top
    return s.x * (_laid(g, s.scales[0], s.x, s.x_num_col_dims) * g.reshape(s.scales[1], ())) / top


SPELLINGS: dict[str, Spelling] = {
    **each("dequantize_linear quantize_linear", _linear_quantizer),
    **each(
        """fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max
        fake_quantize_abs_max fake_quantize_dequantize_abs_max fake_quantize_moving_average_abs_max
        fake_quantize_dequantize_moving_average_abs_max""",
        _fake_quantizer,
    ),
    "affine_channel": lambda g, s: affine(
        s.x, s.scale, s.bias, s.x.rank - 1 if s.data_layout == "NHWC" else 1
    ),
    "affine_grid": _affine_grid,
    "batch_norm": _batch_norm,
    "bernoulli": lambda g, s: (_chance(g, s.x) < s.x).astype(s.x.dtype),
    "cross_entropy_with_softmax": _cross_entropy,
    "depthwise_conv2d_bias": _depthwise_with_bias,
    "dropout": _dropout,
    "fake_channel_wise_dequantize_max_abs": _dequantize_by_channel,
    "fake_dequantize_max_abs": lambda g, s: s.x.astype(s.scale.dtype) * g.reshape(s.scale, ()) / s.max_range,
    "fused_softmax_mask_upper_triangle": lambda g, s: g.softmax(
        s.X + g.triu(g.full_like(s.X, -math.inf, s.X.dtype), 1), -1
    ),
    "group_norm": channels_first(_group_norm),
    "instance_norm": _instance_norm,
    "multinomial": _multinomial,
    "prelu": _prelu,
    "randint": lambda g, s: (
        g.floor(g.uniform(s.shape, "float64", 0.0, 1.0, 0) * (s.high - s.low)) + s.low
    ).astype(s.dtype),
    "randperm": lambda g, s: g.argsort(g.uniform([s.n], "float64", 0.0, 1.0, 0), 0, False, True)[1].astype(
        s.dtype
    ),
    "rms_norm": _rms_norm,
    "rrelu": _rrelu,
    "sigmoid_cross_entropy_with_logits": _logit_loss,
    "spectral_norm": _spectral_norm,
}
