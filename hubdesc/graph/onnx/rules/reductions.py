"""Sums, products, means and extremes along some axes."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from hubdesc.graph.onnx.rules.common import Rule, fixed, with_an_axis
from hubdesc.graph.onnx.writer import Wire, Writer

_DIGIT = 2**22  # three such digits hold an int64, and float64 adds 2**31 of them exactly
_MOST_SIZES = 9  # in a shape


def _axes(s: Any) -> Any:
    """None for all of them."""
    if getattr(s, "reduce_all", False) or s.axis == []:
        return None
    is_fixed = isinstance(s.axis, list) and not any(isinstance(axis, Wire) for axis in s.axis)
    # onnxruntime misreads a negative axis of an empty tensor.
    if is_fixed and s.x.declared:
        return [axis % s.x.rank for axis in s.axis]
    return s.x.w.Mod(s.x.w.vector(s.axis), s.x.rank) if s.x.declared else s.x.w.vector(s.axis)


def _reduced(w: Writer, kind: str, x: Wire, s: Any) -> Any:
    return getattr(w, kind)(x, _axes(s), keepdims=int(s.keepdim))


def _sum(w: Writer, s: Any) -> Any:
    """onnxruntime adds integers in float64, so those of 64 bits are added digit by digit."""
    x = s.x.astype(s.dtype or s.out.dtype or s.x.dtype)
    if x.dtype != "int64" or s.x.dtype == "bool":
        return _reduced(w, "ReduceSum", x, s)
    upper = x / _DIGIT
    top = upper / _DIGIT
    digits = top, upper - top * _DIGIT, x - upper * _DIGIT
    high, middle, low = (_reduced(w, "ReduceSum", digit, s) for digit in digits)
    return (high * _DIGIT + middle) * _DIGIT + low


def _product_along(w: Writer, x: Wire, axis: int, count: int) -> Any:
    if 0 < count <= _MOST_SIZES:  # an engine can work out a product of sizes beforehand, but not a loop
        return functools.reduce(operator.mul, (w.Gather(x, [at], axis=axis) for at in range(count)))
    ones = w.ReduceSum(x * 0, [axis]) + 1
    return w.loop(
        w.size(x, axis), True, [ones], lambda at, found: [True, found * w.Gather(x, w.vector(at), axis=axis)]
    )[0]


def _product(w: Writer, s: Any) -> Any:
    """onnxruntime multiplies integers in float64."""
    if s.x.dtype != "int64":
        return _reduced(w, "ReduceProd", s.x, s)
    x, axes = s.x, fixed(_axes(s), "axis") or list(range(s.x.rank))
    for axis in axes:
        x = _product_along(w, x, axis, s.x.shape[axis])
    return x if s.keepdim else w.Squeeze(x, axes)


def _mean(w: Writer, s: Any) -> Any:
    """That of no items is NaN, and onnxruntime gives 0."""
    found, axes, sizes = _reduced(w, "ReduceMean", s.x, s), _axes(s), s.x.declared or (-1,)
    least = min(sizes[axis] for axis in axes) if isinstance(axes, list) else min(sizes)
    return found if least > 0 else found * w.Where(w.Size(s.x) > 0, w.constant(1, s.x.dtype), math.nan)


def _extreme(w: Writer, s: Any) -> Any:
    found = _reduced(w, f"Reduce{s.operator.title()}", s.x, s)
    return found + _reduced(w, "ReduceSum", w.Where(w.IsNaN(s.x), s.x, 0), s) if s.x.is_float else found


def _any(w: Writer, s: Any) -> Any:
    x = s.x.astype("bool")
    found = _reduced(w, "ReduceSum", (x if s.operator == "any" else ~x).astype("float32"), s) > 0
    return found if s.operator == "any" else ~found


RULES: dict[str, Rule] = {
    "all any": with_an_axis(_any),
    "max min": with_an_axis(_extreme),
    "mean": with_an_axis(_mean),
    "prod": with_an_axis(_product),
    "sum": with_an_axis(_sum),
}
