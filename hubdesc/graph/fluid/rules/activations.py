"""Functions of each element, softmax and quantizers."""

from __future__ import annotations

from typing import Any

import numpy as np

from hubdesc.graph.building import Builder, Value, require
from hubdesc.graph.fluid.schema import (
    IGNORED,
    Attribute,
    Rule,
    Settings,
    channels_first,
    each,
    flag,
    integer,
    integers,
    is_whole,
    number,
    one_of,
    positive,
)
from hubdesc.graph.fluid.source import Computed, Operator


def _clip(g: Builder, op: Settings, x: Value) -> Any:
    if isinstance(op.min, Value) or isinstance(op.max, Value):
        return g.clip(x, op.min, op.max)
    if x.is_float:
        return g.hardtanh(x, op.min, op.max)  # which has no gradient at the bounds, as in Fluid
    limits = np.iinfo(x.dtype)
    least, most = (g.constant(int(min(max(n, limits.min), limits.max)), x.dtype) for n in (op.min, op.max))
    return g.minimum(g.maximum(x, least), most)


def _is_fixed(op: Settings) -> bool:
    """From 2.6 on, hard_swish, relu6 and swish ignore their attributes."""
    return bool(op.release >= 2_006_000)


def _hard_swish(g: Builder, op: Settings, x: Value) -> Any:
    if _is_fixed(op) or (op.threshold, op.scale, op.offset) == (6, 6, 3):
        return g.hardswish(x)
    return g.hardtanh(x + op.offset, 0, op.threshold) * x / op.scale


def _power(g: Builder, op: Settings, x: Value) -> Any:
    if isinstance(op.factor, Value):
        return g.elementwise_pow(x, g.reshape(g.detach(op.factor), ()).astype(x.dtype))
    require(not is_whole(x) or 0 <= op.factor < 64, "an integer's power must lie between 0 and 63")
    return g.pow(x, int(op.factor) if is_whole(x) else op.factor)


def _prelu(g: Builder, op: Settings, x: Value, alpha: Value) -> Any:
    if op.paddle2 and op.mode != "element":
        return g.prelu(x, g.flatten(alpha, 0, -1), "NCHW", op.mode)
    if op.mode != "element":
        alpha = g.along(alpha, 1, x.rank)
    elif alpha.rank < x.rank - 1:
        alpha = g.reshape(alpha, [g.size(x, axis) for axis in range(1, x.rank)])
    return g.where(x > 0, x, x * alpha)


ACTIVATIONS = {
    **each("abs ceil exp expm1 floor log log10 log1p log2 reciprocal rsqrt sign sqrt square trunc", Rule()),
    **each("acos acosh asin asinh atan atanh cos cosh erf sin sinh tan tanh", Rule()),
    **each("logsigmoid relu sigmoid silu softsign tanh_shrink", Rule()),
    **{f"{name}_v2": Rule(to=name) for name in ("isfinite", "isinf", "isnan")},
    "brelu": Rule(to="hardtanh", t_min=number(0.0), t_max=number(24.0)),
    "celu": Rule(alpha=number(1.0, positive)),
    "clip": Rule(
        to=_clip,
        min=number().fed("Min"),
        max=number().fed("Max"),
        conflict=lambda op: op.min > op.max and "min above max",
    ),
    "elu": Rule(alpha=number(1.0, lambda alpha: alpha >= 0)),
    "fused_softmax_mask_upper_triangle": Rule(),
    "gelu": Rule(approximate=flag(False)),
    "hard_shrink": Rule(to="hardshrink", threshold=number(0.5)),
    "hard_sigmoid": Rule(to="hardsigmoid", slope=number(0.2), offset=number(0.5)),
    "hard_swish": Rule(
        to=_hard_swish, threshold=number(6.0, positive), scale=number(6.0, positive), offset=number(3.0)
    ),
    "leaky_relu": Rule(
        to=lambda g, op, x: (g.leaky_relu if op.paddle2 else g.leaky_relu_v1)(x, op.alpha),
        conflict=lambda op: op.alpha > 1 and not op.paddle2 and f"alpha={op.alpha}",
        alpha=number(0.02),
    ),
    "log_softmax": Rule(axis=integer(-1)),
    "logit": Rule(eps=number(1e-6)),
    "maxout": Rule(groups=integer(least=1), axis=one_of(1, 3, -1)),
    "mish": Rule(to="mish threshold", threshold=number(20.0, lambda threshold: threshold >= 20)),
    "pow": Rule(to=_power, factor=number(1.0).fed("FactorTensor")),
    "prelu": Rule(
        "X Alpha",
        to=channels_first(_prelu),
        conflict=lambda op: (op.mode, op.data_format) == ("element", "NHWC") and "mode='element' in NHWC",
        mode=one_of("all", "channel", "element"),
        data_format=one_of("NCHW", "NHWC"),
    ),
    "relu6": Rule(
        to=lambda g, op, x: (
            g.relu6(x) if _is_fixed(op) or op.threshold == 6 else g.hardtanh(x, 0, op.threshold)
        ),
        threshold=number(6.0, positive),
    ),
    "round": Rule(
        to=lambda g, op, x: g.round(x, op.decimals) if x.is_float else x, decimals=integer(0, -30, 30)
    ),
    "rrelu": Rule(
        to=lambda g, op, x: g.rrelu(x, op.lower, op.upper, True), lower=number(1 / 8), upper=number(1 / 3)
    ),
    "selu": Rule(scale=number(1.0507009873554805), alpha=number(1.6732632423543772)),
    "softmax": Rule(axis=integer(-1), data_format=IGNORED),
    "softplus": Rule(beta=number(1.0), threshold=number(20.0)),
    "softshrink": Rule("X", "Out", {"lambda": number(0.5)}, to="softshrink lambda"),
    "stanh": Rule(scale_a=number(0.67), scale_b=number(1.7159)),
    "swish": Rule(
        to=lambda g, op, x: g.silu(x) if _is_fixed(op) or op.beta == 1 else x * g.sigmoid(x * op.beta),
        beta=number(1.0),
    ),
    "thresholded_relu": Rule(threshold=number(1.0), value=one_of(0.0)),
}


def _most(op: Settings) -> int:
    return int(2 ** (op.bit_length - 1) - 1)


def _limits_conflict(op: Settings) -> str | bool:
    is_usual = (op.qmin, op.qmax) in ((None, None), (-_most(op) - 1, _most(op)))
    return not is_usual and f"qmin={op.qmin} and qmax={op.qmax}"


def _by_scale(
    g: Builder, operator: str, op: Settings, x: Value, scale: Value, axis: int, zero: Value | None = None
) -> Any:
    """`quantize_linear` or `dequantize_linear`, with a scale that never moves."""
    levels = op.bit_length, -_most(op) - 1, _most(op)
    return g.call(operator, x, scale, zero, None, None, axis, *levels, op.round_type, True, False)


def _linear(g: Builder, op: Settings, x: Value, scale: Value, zero_point: Value, *_: Value) -> Any:
    scale = g.flatten(scale, 0, -1) if scale.rank > 1 else scale  # a calibration may store it as one row
    return x if op.only_observer else _by_scale(g, op.type, op, x, scale, op.quant_axis, zero_point)


def _there_and_back(g: Builder, op: Settings, x: Value, scale: Value, *_: Value) -> Any:
    codes = _by_scale(g, "quantize_linear", op, x, scale, -1)
    return _by_scale(g, "dequantize_linear", op, codes, scale, -1)


def _to_codes(g: Builder, op: Settings, x: Value, scale: Value, *_: Value) -> Value:
    settings = 0.9, op.bit_length, True, op.round_type
    return g.one("fake_quantize_moving_average_abs_max", x, scale, None, None, *settings)


class _StoredScales(Attribute):
    """Under `is_test`, Paddle finds the scales in the operator's output."""

    def of(self, op: Operator, name: str) -> Any:
        return Computed(op.outputs.get("OutScale", ())) if op.attrs.get("is_test") else None


def _by_channel(g: Builder, op: Settings, x: Value) -> Any:
    if not op.scales:
        return g.call(op.type, x, op.bit_length, op.round_type, op.quant_axis, False)
    return _by_scale(g, "quantize_linear", op, x, op.scales, op.quant_axis), op.scales


# The stored scales hold in both modes, so whatever steers their moving average has no effect.
_ROUNDING = {"bit_length": integer(8, 1, 16), "round_type": one_of(1, 0), "moving_rate": IGNORED}

QUANTIZATION = {
    **each(
        "quantize_linear dequantize_linear",
        Rule(
            "X Scale ZeroPoint InAccum? InState?",
            "Y",
            _ROUNDING,
            to=_linear,
            conflict=_limits_conflict,
            round_type=one_of(0, 1),
            quant_axis=integer(0, -1),
            only_observer=flag(False),
            qmin=integer(None),
            qmax=integer(None),
        ),
    ),
    **each(
        "fake_quantize_moving_average_abs_max fake_quantize_range_abs_max",
        Rule("X InScale InAccum? InState? Iter?", "Out", _ROUNDING, to=_to_codes, window_size=IGNORED),
    ),
    "fake_channel_wise_dequantize_max_abs": Rule(
        "X Scales*",
        quant_bits=integers((8,), 1, [1, 2]),
        quant_axis=one_of(0, 1),
        x_num_col_dims=integer(1, 1),
    ),
    "fake_channel_wise_quantize_abs_max": Rule(
        "X",
        "Out OutScale",
        _ROUNDING,
        to=_by_channel,
        quant_axis=one_of(0, 1),
        scales=_StoredScales(None, lambda _: False).fed(),
    ),
    "fake_dequantize_max_abs": Rule("X Scale", max_range=number(where=positive)),
    "fake_quantize_abs_max": Rule("X", "Out OutScale?", _ROUNDING),
    "fake_channel_wise_quantize_dequantize_abs_max": Rule("X", "Out", _ROUNDING, quant_axis=one_of(0, 1)),
    "fake_quantize_dequantize_abs_max": Rule("X", "Out", _ROUNDING),
    "fake_quantize_dequantize_moving_average_abs_max": Rule(
        "X InScale InAccum? InState?", "Out", _ROUNDING, to=_there_and_back
    ),
    "moving_average_abs_max_scale": Rule(
        "X InAccum? InState?", "Out?", to=lambda g, op, x, *_: x, moving_rate=IGNORED
    ),
}
