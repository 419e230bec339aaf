"""Activations, arithmetic and reductions."""

from __future__ import annotations

import functools
import math
from typing import Any

from hubdesc.graph.building import Builder, Value, require
from hubdesc.graph.spellings.common import Spelling, as_, count_to, each, pick

_HUGE = 1e9  # beside the square of which 1 counts for nothing


def _asinh(g: Builder, s: Any) -> Any:
    size = g.abs(s.x)
    small = g.log1p(size + size * size / (g.sqrt(size * size + 1) + 1))
    return pick(size > _HUGE, g.log(size) + math.log(2), small) * g.sign(s.x)


def _acosh(g: Builder, s: Any) -> Any:
    return pick(s.x > _HUGE, g.log(s.x) + math.log(2), g.log1p(s.x - 1 + g.sqrt(s.x - 1) * g.sqrt(s.x + 1)))


def _atan2(g: Builder, s: Any) -> Any:
    y, x = (v if v.is_float else v.astype("float64") for v in (s.x, s.y))
    is_even = g.equal(g.abs(x), g.abs(y))  # two zeros and two infinities too
    angle = g.atan(pick(is_even, g.sign(g.abs(y)), g.abs(y / x)))
    return g.copysign(pick(_is_negative(g, x), angle * -1 + math.pi, angle), y)


def _is_negative(g: Builder, x: Value) -> Any:
    return g.logical_or(x < 0, g.reciprocal(x) < 0) if x.is_float else x < 0  # -0.0 is


def _logit(g: Builder, s: Any) -> Any:
    x = g.clip(s.x, s.eps, 1 - s.eps) if s.eps else s.x
    return g.log(x / (x * -1 + 1))


def _swiglu(g: Builder, s: Any) -> Any:
    x, y = (s.x, s.y) if s.y else g.parts(g.split_with_num(s.x, 2, s.x.rank - 1), 2)
    return g.silu(x) * y


def _maxout(g: Builder, s: Any) -> Any:
    x = g.moved(s.x, s.axis, -1)
    return g.moved(g.max(g.reshape(x, [0] * (x.rank - 1) + [-1, s.groups]), [-1], False), -1, s.axis)


def _without_nan(extreme: str) -> Spelling:
    return lambda g, s: g.call(extreme, pick(g.isnan(s.x), s.y, s.x), pick(g.isnan(s.y), s.x, s.y))


def _is_close(g: Builder, s: Any) -> Any:
    x, y = s.x.astype("float64"), s.y.astype("float64")
    limit = g.abs(y) * g.constant(s.rtol, "float64") + g.constant(s.atol, "float64")
    near = g.logical_or(g.equal(x, y), g.less_equal(g.abs(x - y), limit))
    return g.logical_or(near, g.logical_and(g.isnan(x), g.isnan(y))) if s.equal_nan else near


def _norm(g: Builder, x: Value, order: float, axes: Any, keep: bool) -> Any:
    if order == 0:
        return g.sum(x.astype("bool").astype(x.dtype), axes, None, keep)
    if math.isinf(order):
        return (g.max if order > 0 else g.min)(g.abs(x), axes, keep)
    if order == 2:
        return g.sqrt(g.sum(x * x, axes, None, keep))
    return g.pow(g.sum(g.pow(g.abs(x), order), axes, None, keep), 1 / order)


def _normalize(g: Builder, s: Any) -> Any:
    length = g.sqrt(g.sum(s.x * s.x, [s.axis], None, True) + s.epsilon)
    return s.x / length, length


def _variance(g: Builder, s: Any) -> Any:
    squares = g.sum(g.square(s.x - g.mean(s.x, s.axis, True)), s.axis, None, s.keepdim)
    freedom = g.floor_divide(g.numel(s.x), g.numel(squares)).astype(s.x.dtype) - s.correction
    return squares / pick(freedom < 0, math.inf, freedom)  # which gives 0, as Paddle's kernel does


def _logsumexp(g: Builder, s: Any) -> Any:
    axes = () if s.reduce_all else s.axis
    top, kept = (pick(g.isfinite(v), v, 0) for v in (g.max(s.x, axes, True), g.max(s.x, axes, s.keepdim)))
    return g.log(g.sum(g.exp(s.x - top), axes, None, s.keepdim)) + kept


def _with_index(extreme: str) -> Spelling:
    def spell(g: Builder, s: Any) -> Any:
        x, axis = (g.flatten(s.x, 0, -1), 0) if s.flatten else (s.x, s.dim)
        return g.call(extreme, x, [axis], s.keepdim), g.call(
            f"arg{extreme}", x, axis, s.keepdim, False, "int64"
        )

    return spell


def _kth_value(g: Builder, s: Any) -> Any:
    dropped = [] if s.keepdim else [s.axis % s.x.rank]
    ordered = g.argsort(s.x, s.axis, False, True)
    return tuple(g.slice(v, [s.axis % s.x.rank], [s.k - 1], [s.k], [1], dropped) for v in ordered)


def _search_sorted(g: Builder, s: Any) -> Any:
    edges = s.sorted_sequence if s.sorted_sequence.rank == 1 else g.unsqueeze(s.sorted_sequence, [-2])
    require(edges.dtype == s.values.dtype, "its operands have two dtypes")
    values = g.unsqueeze(s.values, [s.values.rank])
    is_later = g.logical_not((g.greater_than if s.right else g.greater_equal)(edges, values))
    return g.sum(is_later.astype("int64"), [-1], None, False).astype("int32" if s.out_int32 else "int64")


def _range(g: Builder, s: Any) -> Any:
    start, end, step = (g.reshape(v, ()).astype("float64") for v in (s.start, s.end, s.step))
    places = count_to(g, g.floor((end - start) / step) + 1).astype("float64")
    return (places * step + start).astype(s.dtype)


def _trunc_divide(g: Builder, s: Any) -> Any:
    if s.x.is_float:
        return g.trunc(s.x / s.y)
    return g.floor_divide(g.abs(s.x), g.abs(s.y)) * g.sign(s.x) * g.sign(s.y)


def _cross(g: Builder, s: Any) -> Any:
    axis = s.x.shape.index(3) if s.axis == 9 else s.axis  # 9 is Paddle's "the first of size 3"
    require(s.axis != 9 or -1 not in s.x.shape[:axis], "its axis depends on the sizes")
    x, y = ([g.roll(v, [shift], [axis]) for shift in (-1, 1)] for v in (s.x, s.y))
    return x[0] * y[1] - x[1] * y[0]


def _bilinear(g: Builder, s: Any) -> Any:
    product = g.transpose(g.sum(g.matmul(s.x, s.weight, False, False) * s.y, [2], None, False), [1, 0])
    return product + s.bias if s.bias else product


SPELLINGS: dict[str, Spelling] = {
    **{f"{name}_v1": as_(name) for name in ("leaky_relu", "max", "min", "maximum", "minimum", "reshape")},
    **each("addmm baddbmm", lambda g, s: g.matmul(s.x, s.y, False, False) * s.alpha + s.input * s.beta),
    **each("silu swish", lambda g, s: s.x * g.sigmoid(s.x)),
    "acosh": _acosh,
    "add_n": lambda g, s: functools.reduce(g.add, s.inputs),
    "allclose": lambda g, s: g.all(_is_close(g, s), (), False),
    "amax": as_("max"),
    "amin": as_("min"),
    "asinh": _asinh,
    "atan2": _atan2,
    "atanh": lambda g, s: (g.log1p(s.x) - g.log1p(s.x * -1)) * 0.5,
    "bilinear": _bilinear,
    "bmm": lambda g, s: g.matmul(s.x, s.y, False, False),
    "celu": lambda g, s: pick(s.x > 0, s.x, g.expm1(s.x / s.alpha) * s.alpha),
    "copysign": lambda g, s: g.abs(s.x) * (_is_negative(g, s.y).astype(s.x.dtype) * -2 + 1),
    "cosh": lambda g, s: (g.exp(s.x) + g.exp(s.x * -1)) * 0.5,
    "cross": _cross,
    "dist": lambda g, s: _norm(g, s.x - s.y, s.p, (), False),
    "dot": lambda g, s: g.sum(s.x * s.y, [-1], None, False).astype(s.x.dtype),
    "elu": lambda g, s: pick(s.x > 0, s.x, g.expm1(s.x) * s.alpha),
    "embedding_with_scaled_gradient": lambda g, s: g.embedding(s.x, s.weight, s.padding_idx, False),
    "fmax": _without_nan("maximum"),
    "fmin": _without_nan("minimum"),
    "frobenius_norm": lambda g, s: _norm(g, s.x, 2, () if s.reduce_all else s.axis, s.keep_dim),
    "hardshrink": lambda g, s: s.x * g.logical_not(g.abs(s.x) < s.threshold).astype(s.x.dtype),
    "hardsigmoid": lambda g, s: g.clip(s.x * s.slope + s.offset, 0, 1),
    "hardswish": lambda g, s: s.x * g.hardsigmoid(s.x, 1 / 6, 0.5),
    "hardtanh": lambda g, s: g.clip(s.x, s.t_min, s.t_max),
    "heaviside": lambda g, s: g.where(g.logical_not(s.x.astype("bool")), s.y, (s.x > 0).astype(s.x.dtype)),
    "increment": lambda g, s: s.x + s.value,
    "isclose": _is_close,
    "kthvalue": _kth_value,
    "l1_norm": lambda g, s: g.sum(g.abs(s.x), (), None, False),
    "leaky_relu": lambda g, s: pick(s.x < 0, s.x * s.negative_slope, s.x),
    "lerp": lambda g, s: s.x + s.weight * (s.y - s.x),
    "linear_v2": lambda g, s: g.matmul(s.input, s.weight, False, s.transpose_weight) + s.bias,
    "log10": lambda g, s: g.log(s.x) / math.log(10),
    "log2": lambda g, s: g.log(s.x) / math.log(2),
    "logit": _logit,
    "logsigmoid": lambda g, s: g.relu(s.x * -1) * -1 - g.log1p(g.exp(g.abs(s.x) * -1)),
    "logsumexp": _logsumexp,
    "masked_fill": lambda g, s: g.where(s.mask, s.value.astype(s.x.dtype), s.x),
    "max_with_index": _with_index("max"),
    "maxout": _maxout,
    "mean_all": lambda g, s: g.mean(s.x, (), False),
    "min_with_index": _with_index("min"),
    "mish": lambda g, s: s.x * g.tanh(g.softplus(s.x, 1, getattr(s, "lambda"))),
    "multi_dot": lambda g, s: functools.reduce(lambda x, y: g.matmul(x, y, False, False), s.x),
    "mv": lambda g, s: g.matmul(s.x, s.vec, False, False),
    "nansum": lambda g, s: g.sum(pick(g.isnan(s.x), 0, s.x), s.axis, s.dtype, s.keepdim),
    "norm": _normalize,
    "p_norm": lambda g, s: _norm(g, s.x, s.porder, () if s.asvector else [s.axis], s.keepdim),
    "range_v2": _range,
    "relu6": lambda g, s: g.clip(s.x, 0, 6),
    "rint": lambda g, s: g.round(s.x, 0),
    "rsqrt": lambda g, s: g.reciprocal(g.sqrt(s.x)),
    "searchsorted": _search_sorted,
    "selu": lambda g, s: g.elu(s.x, s.alpha) * s.scale,
    "sinh": lambda g, s: (g.expm1(s.x) - g.expm1(s.x * -1)) * 0.5,
    "softplus": lambda g, s: pick(s.x * s.beta > s.threshold, s.x, g.log1p(g.exp(s.x * s.beta)) / s.beta),
    "softshrink": lambda g, s: s.x - g.clip(s.x, -s.threshold, s.threshold),
    "softsign": lambda g, s: s.x / (g.abs(s.x) + 1),
    "square": lambda g, s: s.x * s.x,
    "squared_l2_norm": lambda g, s: g.reshape(g.sum(s.x * s.x, (), None, False), [1]),
    "stanh": lambda g, s: g.tanh(s.x * s.scale_a) * s.scale_b,
    "std": lambda g, s: g.sqrt(_variance(g, s)),
    "swiglu": _swiglu,
    "tan": lambda g, s: g.sin(s.x) / g.cos(s.x),
    "tanh_shrink": lambda g, s: s.x - g.tanh(s.x),
    "thresholded_relu": lambda g, s: pick(s.x > s.threshold, s.x, s.value),
    "trunc_divide": _trunc_divide,
    "var": _variance,
}
