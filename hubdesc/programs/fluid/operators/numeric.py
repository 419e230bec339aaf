"""Activations, arithmetic, reductions and quantization."""

from __future__ import annotations

from types import SimpleNamespace

from hubdesc.programs.fluid.schema import (
    IGNORED,
    REQUIRED,
    Attribute,
    Schema,
    dtype,
    each,
    flag,
    integer,
    integers,
    number,
    one_of,
    positive,
)


def _reduction(has_gradient: bool = True, out_dtype: Attribute | None = None) -> Schema:
    return Schema(
        has_gradient=has_gradient,
        dim=integers((0,), sizes=range(10)).fed("AxisTensorList* AxisTensor"),
        keep_dim=flag(False),
        reduce_all=flag(False),
        in_dtype=IGNORED,
        out_dtype=out_dtype or one_of(-1),
    )


def _limits_conflict(op: SimpleNamespace) -> str | bool:
    most = 2 ** (op.bit_length - 1) - 1
    return (op.qmin, op.qmax) not in (
        (None, None),
        (-most - 1, most),
    ) and f"qmin={op.qmin} and qmax={op.qmax}"


ACTIVATIONS = {
    **each(
        "abs ceil exp expm1 floor log log10 log1p log2 reciprocal rsqrt sign sqrt square trunc",
        Schema(),
    ),
    **each("acos acosh asin asinh atan atanh cos cosh erf sin sinh tan tanh", Schema()),
    **each("logsigmoid relu sigmoid silu softsign tanh_shrink", Schema()),
    **each("isfinite_v2 isinf_v2 isnan_v2", Schema(has_gradient=False)),
    "brelu": Schema(t_min=number(0.0), t_max=number(24.0)),
    "celu": Schema(alpha=number(1.0, positive)),
    "clip": Schema(
        min=number().fed("Min"),
        max=number().fed("Max"),
        conflict=lambda op: op.min > op.max and "min above max",
    ),
    "elu": Schema(alpha=number(1.0, lambda alpha: alpha >= 0)),
    "gelu": Schema(approximate=flag(False)),
    "hard_sigmoid": Schema(slope=number(0.2), offset=number(0.5)),
    "hard_swish": Schema(threshold=number(6.0, positive), scale=number(6.0, positive), offset=number(3.0)),
    "leaky_relu": Schema(alpha=number(0.02, lambda alpha: alpha <= 1)),
    "hard_shrink": Schema(threshold=number(0.5)),
    "log_softmax": Schema(axis=integer(-1)),
    "logit": Schema(eps=number(1e-6)),
    "maxout": Schema(groups=integer(least=1), axis=one_of(1, 3, -1)),
    "mish": Schema(threshold=number(20.0, lambda threshold: threshold >= 20)),
    "pow": Schema(factor=number(1.0).fed("FactorTensor")),
    "prelu": Schema("X Alpha", mode=one_of("all", "channel", "element"), data_format=one_of("NCHW", "NHWC")),
    "relu6": Schema(threshold=number(6.0, positive)),
    "round": Schema(decimals=one_of(0)),
    "selu": Schema(scale=number(1.0507009873554805), alpha=number(1.6732632423543772)),
    "softmax": Schema(axis=integer(-1), data_format=IGNORED),
    "softplus": Schema(beta=number(1.0), threshold=number(20.0)),
    "softshrink": Schema("X", "Out", {"lambda": number(0.5)}),
    "stanh": Schema(scale_a=number(0.67), scale_b=number(1.7159)),
    "swish": Schema(beta=number(1.0)),
    "thresholded_relu": Schema(threshold=number(1.0), value=one_of(0.0)),
}

_ELEMENTWISE = ("add", "sub", "mul", "div", "floordiv", "mod", "pow", "max", "min", "fmax", "fmin")

ARITHMETIC = {
    **{f"elementwise_{name}": Schema("X Y", axis=integer(-1, -1)) for name in _ELEMENTWISE},
    **each(
        "less_than less_equal greater_than greater_equal equal not_equal", Schema("X Y", axis=integer(-1, -1))
    ),
    **each("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor", Schema("X Y")),
    **each("logical_not bitwise_not", Schema()),
    **each("bmm cos_sim dot equal_all", Schema("X Y")),
    "addmm": Schema("Input X Y", Alpha=number(1.0), Beta=number(1.0)),
    "atan2": Schema("X1 X2"),
    "einsum": Schema(
        "Operands*", passes_lod=False, equation=Attribute(REQUIRED, lambda text: type(text) is str)
    ),
    "increment": Schema(step=number(1.0)),
    "inverse": Schema("Input", "Output"),
    "lerp": Schema("X Y Weight"),
    "matmul": Schema(
        "X Y", transpose_X=flag(False), transpose_Y=flag(False), alpha=number(1.0), head_number=one_of(1)
    ),
    "mul": Schema("X Y", x_num_col_dims=integer(1, 1), y_num_col_dims=integer(1, 1)),
    "matmul_v2": Schema("X Y", trans_x=flag(False), trans_y=flag(False)),
    "mv": Schema("X Vec"),
    "scale": Schema(scale=number(1.0).fed("ScaleTensor"), bias=number(0.0), bias_after_scale=flag(True)),
    "sum": Schema("X*"),
}

REDUCTIONS = {
    **each(
        "reduce_amax reduce_amin reduce_max reduce_mean reduce_min reduce_prod frobenius_norm", _reduction()
    ),
    **each("reduce_all reduce_any", _reduction(has_gradient=False)),
    "reduce_sum": _reduction(out_dtype=dtype(-1)),
    **each(
        "arg_max arg_min",
        Schema(
            passes_lod=False,
            has_gradient=False,
            axis=integer().fed(),
            keepdims=flag(False),
            flatten=flag(False),
            dtype=one_of(-1, 2, 3),
        ),
    ),
    "argsort": Schema("X", "Out Indices", axis=integer(-1), descending=flag(False), stable=flag(False)),
    "cumprod": Schema(dim=integer(), exclusive=one_of(False), reverse=one_of(False)),
    "cumsum": Schema(axis=integer(-1).fed(), flatten=flag(False), exclusive=flag(False), reverse=flag(False)),
    "logsumexp": Schema(axis=integers((0,)), keepdim=flag(False), reduce_all=flag(False)),
    "mean": Schema(passes_lod=False),
    "p_norm": Schema(
        porder=number(2.0), axis=integer(-1), keepdim=flag(False), asvector=flag(False), epsilon=IGNORED
    ),
    "searchsorted": Schema(
        "SortedSequence Values", passes_lod=False, out_int32=flag(False), right=flag(False)
    ),
    "top_k": Schema("X", "Out Indices", k=integer(1, 1).fed("K")),
    "top_k_v2": Schema(
        "X", "Out Indices", k=integer(1, 0).fed("K"), axis=integer(-1), largest=flag(True), sorted=IGNORED
    ),
    "unique": Schema(
        "X",
        "Out Indices? Index? Counts?",
        dict.fromkeys(("return_index", "return_inverse", "return_counts"), IGNORED),
        passes_lod=False,
        conflict=lambda op: not op.is_sorted and "is_sorted=False",
        axis=integers((), sizes=[0, 1]),
        dtype=one_of(3, 2),
        is_sorted=flag(False),
    ),
}

# The stored scales hold in both modes, so whatever steers their moving average has no effect.
_ROUNDING = {"bit_length": integer(8, 1, 16), "round_type": one_of(1, 0), "moving_rate": IGNORED}

QUANTIZATION = {
    **each(
        "quantize_linear dequantize_linear",
        Schema(
            "X Scale ZeroPoint InAccum? InState?",
            "Y",
            _ROUNDING,
            conflict=_limits_conflict,
            round_type=one_of(0, 1),
            quant_axis=integer(0, -1),
            only_observer=flag(False),
            qmin=integer(None),
            qmax=integer(None),
        ),
    ),
    "fake_channel_wise_quantize_dequantize_abs_max": Schema("X", "Out", _ROUNDING, quant_axis=one_of(0, 1)),
    "fake_quantize_dequantize_abs_max": Schema("X", "Out", _ROUNDING),
    "fake_quantize_dequantize_moving_average_abs_max": Schema(
        "X InScale InAccum? InState?", "Out", _ROUNDING
    ),
    "moving_average_abs_max_scale": Schema("X InAccum? InState?", "Out?", moving_rate=IGNORED),
}
