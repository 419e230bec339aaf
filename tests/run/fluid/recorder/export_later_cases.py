"""Calls of the operators that Paddle 3 added, as it writes them into a .pdmodel."""

import numpy as np
import paddle
import paddle.nn.functional as F
from case import Call, distinct, float32, int32, int64, normal, positive
from export_rare_cases import FIXED, operator


def direct(kind, slots, *inputs, outputs=None, **attrs):
    """For an operator that no public function writes into a .pdmodel."""
    return Call(kind, operator(kind, slots, outputs or {"out": "float32"}, **attrs), *inputs, **FIXED)


def cases():
    x, y, odds, square = distinct(3, 4), normal(3, 4), positive(3, 4), normal(3, 3)
    image, volume = distinct(1, 2, 5, 6), distinct(1, 1, 4, 5, 4)
    yield Call(
        "baddbmm",
        lambda *xs: paddle.baddbmm(*xs, beta=0.5, alpha=2.0),
        square[None],
        x[None],
        y.T.copy()[None],
        **FIXED,
    )
    yield Call("binomial", lambda n, p: paddle.binomial(n, p), int64(3, 4), float32(1, 0), **FIXED)
    yield Call("copysign", lambda a, b: paddle.copysign(a, b), x, y)
    yield Call("gammaln", lambda a: paddle.gammaln(a), odds)
    yield direct("gammaincc", "x y", odds, odds * 2)
    yield Call("fractional_2d", lambda a: F.fractional_max_pool2d(a, 3, None, 0.3, True), image)
    yield Call("fractional_3d", lambda a: F.fractional_max_pool3d(a, 2, None, 0.6), volume)
    yield Call("lp_pool2d", lambda a: F.lp_pool2d(a, 2, 2), image)
    yield Call("nanmedian_min", lambda a: paddle.nanmedian(a, mode="min"), x, served=False, **FIXED)
    yield Call("standard_gamma", lambda a: paddle.standard_gamma(a + 5) > 0, odds, **FIXED)
    for side in ("left", "right"):
        shift = f"bitwise_{side}_shift"
        yield direct(shift, "x y", int32(-9, 9), int32(1, 2), outputs={"out": "int32"}, is_arithmetic=False)
    yield direct("embedding_with_scaled_gradient", "x weight", int64(2, 0, 2), x)
    yield direct("linear_v2", "input weight bias", square, x, y[0])
    yield direct("lu_solve", "b lu pivots", x, square, int32(2, 3, 3), trans="N")
    yield direct("masked_fill", "x mask value", x, y > 0, np.array(2, "float32"))
    yield direct("matrix_rank_atol_rtol", "x atol", x, float32(0.5), outputs={"out": "int64"})
    yield direct("median", "x", x, outputs={"out": "float32", "medians": "int64"}, axis=[1], mode="min")
    yield direct("nansum", "x", float32([1, np.nan], [2, 3]), axis=[1])
    yield direct(
        "range_v2", "Start End Step", float32(1), float32(4), float32(1.5), outputs={"Out": "float32"}
    )
    yield direct("reduce_as", "x target", x, y[0])
    yield direct("rint", "x", float32(0.5, 1.5, -2.6))
    yield direct("shape64", "input", x, outputs={"out": "int64"})
    yield direct("slogdet_v2", "x", square, outputs={"sign": "float32", "logdet": "float32"})
    yield direct("svdvals", "x", x, outputs={"s": "float32"})
    yield direct("swiglu", "x", x)
    yield direct("trunc_divide", "x y", x * 5, odds)
    for kind in ("std", "var"):
        yield direct(kind, "x", x, axis=[1])
