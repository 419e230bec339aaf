"""Functions of each element, and softmax."""

from __future__ import annotations

import math

import numpy as np
import paddle
from paddle.nn import functional

from hubdesc.graphs.fluid.kernels.common import (
    KERNELS,
    Settings,
    Tensor,
    along,
    channels_first,
    constant,
    is_float,
    kernel,
    plain,
    require,
)
from hubdesc.live.tensors import dtype_name

_ROUNDS_TO_EVEN = 3_001_000  # the first release whose `round` does

plain({name: getattr(paddle, name) for name in ("abs", "ceil", "exp", "expm1", "floor", "sign", "trunc")})
plain({name: getattr(paddle, name) for name in ("log", "log10", "log1p", "log2", "erf")})
plain({name: getattr(paddle, name) for name in ("reciprocal", "rsqrt", "sqrt", "square")})
plain({name: getattr(paddle, name) for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")})
plain({name: getattr(paddle, name) for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh")})
plain({name: getattr(functional, name) for name in ("relu", "sigmoid", "silu", "softsign")})
plain({"logsigmoid": functional.log_sigmoid, "tanh_shrink": functional.tanhshrink})
plain({"isfinite_v2": paddle.isfinite, "isinf_v2": paddle.isinf, "isnan_v2": paddle.isnan})

KERNELS.update(
    brelu=lambda op, x: functional.hardtanh(x, op.t_min, op.t_max),
    celu=lambda op, x: functional.celu(x, op.alpha),
    elu=lambda op, x: functional.elu(x, op.alpha),
    gelu=lambda op, x: functional.gelu(x, approximate=op.approximate),
    hard_shrink=lambda op, x: functional.hardshrink(x, op.threshold),
    hard_sigmoid=lambda op, x: functional.hardsigmoid(x, op.slope, op.offset),
    log_softmax=lambda op, x: functional.log_softmax(x, op.axis),
    logit=lambda op, x: paddle.logit(x, op.eps),
    maxout=lambda op, x: functional.maxout(x, op.groups, op.axis),
    mish=lambda op, x: functional.mish(x),
    selu=lambda op, x: functional.selu(x, op.scale, op.alpha),
    softmax=lambda op, x: functional.softmax(x, op.axis),
    softplus=lambda op, x: functional.softplus(x, op.beta, op.threshold),
    softshrink=lambda op, x: functional.softshrink(x, vars(op)["lambda"]),
    stanh=lambda op, x: paddle.stanh(x, op.scale_a, op.scale_b),
    thresholded_relu=lambda op, x: functional.thresholded_relu(x, op.threshold),
)


def rounded(x: Tensor, to_even: bool) -> Tensor:
    """Halves go away from zero, or to the even number. What `paddle.round` does depends on its release."""
    whole = paddle.trunc(x)
    rest = paddle.where(paddle.isfinite(x), x - whole, paddle.zeros_like(x))
    away = whole + paddle.trunc(rest * 2)
    return paddle.where(paddle.abs(rest) == 0.5, paddle.trunc(away * 0.5) * 2, away) if to_even else away


@kernel("round")
def round_to_whole(op: Settings, x: Tensor) -> Tensor:
    return rounded(x, op.release >= _ROUNDS_TO_EVEN) if is_float(x) else x


@kernel("clip")
def clip(op: Settings, x: Tensor) -> Tensor:
    if not isinstance(op.min, int | float) or not isinstance(op.max, int | float):
        return paddle.clip(x, op.min, op.max)
    if not is_float(x):
        limits = np.iinfo(dtype_name(x.dtype))
        least, most = (
            constant(np.array(int(min(max(n, limits.min), limits.max))), x) for n in (op.min, op.max)
        )
        return paddle.minimum(paddle.maximum(x, least), most)
    # Unlike paddle.clip, this has no gradient at the bounds, as in Fluid.
    return functional.hardtanh(x, op.min, op.max)


@kernel("hard_swish")
def hard_swish(op: Settings, x: Tensor) -> Tensor:
    if (op.threshold, op.scale, op.offset) == (6, 6, 3):
        return functional.hardswish(x)
    return functional.hardtanh(x + op.offset, 0.0, op.threshold) * x / op.scale


@kernel("leaky_relu")
def leaky_relu(op: Settings, x: Tensor) -> Tensor:
    # The two differ only in the gradient at 0, which is alpha in Fluid.
    if op.paddle2 or x.stop_gradient:
        return functional.leaky_relu(x, op.alpha)
    return paddle.where(x > 0, x, x * op.alpha)


@kernel("pow")
def power(op: Settings, x: Tensor) -> Tensor:
    require(is_float(x) or 0 <= op.factor < 64, "an integer's power must lie between 0 and 63")
    return paddle.pow(x, op.factor if is_float(x) else int(op.factor))


@kernel("prelu")
@channels_first
def prelu(op: Settings, x: Tensor, alpha: Tensor) -> Tensor:
    shape = {"all": [1], "channel": x.shape[1:2], "element": x.shape[1:]}[op.mode]
    require(-1 in shape or math.prod(alpha.shape) == math.prod(shape), f"Alpha does not fit mode {op.mode!r}")
    if op.paddle2 and op.mode != "element":
        return functional.prelu(x, paddle.flatten(alpha))
    require(op.data_format == "NCHW" or op.mode != "element", "mode 'element' needs channels first")
    slopes = paddle.reshape(alpha, shape) if op.mode == "element" else along(alpha, 1, x.ndim)
    return paddle.where(x > 0, x, x * slopes)


@kernel("relu6")
def relu6(op: Settings, x: Tensor) -> Tensor:
    return functional.relu6(x) if op.threshold == 6 else functional.hardtanh(x, 0.0, op.threshold)


@kernel("swish")
def swish(op: Settings, x: Tensor) -> Tensor:
    return functional.silu(x) if op.beta == 1 else x * functional.sigmoid(x * op.beta)
