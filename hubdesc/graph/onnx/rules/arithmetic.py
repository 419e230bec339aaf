"""Elementwise operators, products, running totals and sorting."""

from __future__ import annotations

import math
import sys
from dataclasses import replace
from typing import Any

from hubdesc.graph.building import require
from hubdesc.graph.onnx.rules.common import Rule, fixed, from_codes, with_an_axis
from hubdesc.graph.onnx.writer import Wire, Writer

# They take one tensor, and have the graph's names but for the capitals.
_NAMESAKES = """Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Det Erf Exp HardSwish Log Reciprocal Sigmoid Sin
    Sinh Softsign Sqrt Tan Tanh"""


def _unary(operator: str, **attributes: str) -> Rule:
    """The keywords name the argument that each attribute comes from."""
    return lambda w, s: getattr(w, operator)(
        s.x.astype(s.out.dtype or s.x.dtype), **{name: getattr(s, of) for name, of in attributes.items()}
    )


def _pair(s: Any, dtype: str | None = None) -> tuple[Wire, Wire]:
    require(dtype or s.x.dtype == s.y.dtype, "its operands have two dtypes")
    return s.x.astype(dtype or s.x.dtype), s.y.astype(dtype or s.x.dtype)


def _binary(operator: str) -> Rule:
    return lambda w, s: getattr(w, operator)(*_pair(s, s.out.dtype))


def _is_one_weight(x: Wire) -> bool:
    return x.declared == (1,) and x.dtype == "float32" and x.value.producer() is None


def _multiply(w: Writer, s: Any) -> Any:
    product = _binary("Mul")(w, s)
    for x, factor in ((s.x, s.y), (s.y, s.x)):
        if _is_one_weight(factor) and len(x.declared or ()) == 4 and x.shape[1] > 1 and x.dtype == "float32":
            return replace(product, origin={"factors": (x, factor)})
    return product


def _add(w: Writer, s: Any) -> Any:
    """As a norm, an image's scale and shift merge with a convolution, or keep its fast layout."""
    if s.x.origin.get("is_quantized"):  # onnxruntime would round the bias of an Add to a code
        return w.Sum(*_pair(s))
    if "factors" not in s.x.origin or not _is_one_weight(s.y):
        return _binary("Add")(w, s)
    x, factor = s.x.origin["factors"]
    parts = (w.Expand(w.wire(part, x.dtype), x.shape[1:2]) for part in (factor, s.y, 0, 1))
    return w.BatchNormalization(x, *parts, epsilon=0.0)


def _comparing(operator: str) -> Rule:
    return lambda w, s: getattr(w, operator)(*_pair(s))


def _bitwise(operator: str) -> Rule:
    return lambda w, s: getattr(w, operator if s.x.dtype == "bool" else f"Bitwise{operator}")(*_pair(s))


def _rounding(operator: str) -> Rule:
    return lambda w, s: (getattr(w, operator)(s.x) if s.x.is_float else s.x).astype(s.out.dtype or s.x.dtype)


def _round(w: Writer, s: Any) -> Any:
    require(s.x.is_float or s.decimals >= 0, "it rounds integers")
    if not s.x.is_float or not s.decimals:
        return _rounding("Round")(w, s)
    unit = 10.0 ** abs(s.decimals)
    return w.Round(s.x * unit) / unit if s.decimals > 0 else w.Round(s.x / unit) * unit


def _trunc(w: Writer, s: Any) -> Any:
    x = s.input
    return w.Floor(w.Abs(x)) * w.Sign(x) if x.is_float else x


def _scale(w: Writer, s: Any) -> Any:
    x = s.x
    for operator, number, neutral in [("Mul", s.scale, 1), ("Add", s.bias, 0)][
        :: 1 if s.bias_after_scale else -1
    ]:
        x = x if number == neutral else getattr(w, operator)(x, w.scalar(number, x.dtype))
    return x


def _clip(w: Writer, s: Any) -> Any:
    low, high = w.scalar(s.min, s.x.dtype), w.scalar(s.max, s.x.dtype)
    if s.x.dtype == "int64":
        return _extreme(w, "Min", _extreme(w, "Max", s.x, low), high)
    return w.Clip(s.x, low, high)


def _extreme(w: Writer, operator: str, x: Wire, y: Wire) -> Any:
    if x.dtype == "int64":  # onnxruntime's own can misjudge numbers of more than 31 bits
        return w.Where(x > y if operator == "Max" else x < y, x, y)
    return getattr(w, operator)(x, y)


def _remainder(w: Writer, x: Wire, y: Wire) -> tuple[Any, Any]:
    """With the sign of x; and whether the floor of the quotient is less than its whole part."""
    rest = w.Mod(x, y, fmod=1)
    return rest, ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))


def _modulo(w: Writer, s: Any) -> Any:
    x, y = _pair(s, s.out.dtype)
    if not x.is_float:
        return w.Mod(x, y)
    rest, is_off = _remainder(w, x, y)
    return w.Where(is_off, rest + y, rest)


def _floor_divide(w: Writer, s: Any) -> Any:
    x, y = _pair(s, s.out.dtype)
    if not x.is_float:
        whole, rest = x / y, w.Mod(x, y)
        return whole - (~w.Equal(whole * y + rest, x)).astype(x.dtype)
    rest, is_off = _remainder(w, x, y)
    return w.Where(w.Equal(y, 0), x / y, w.Round((x - rest) / y) - is_off.astype(x.dtype))


def _power(w: Writer, x: Wire, y: Any) -> Any:
    if x.is_float:
        return w.Pow(x, y)

    def turn(_: Wire, product: Wire, base: Wire, left: Wire) -> list[Any]:
        half = left / 2
        return [
            w.ReduceMax(w.Sign(half), keepdims=0) > 0,
            w.Where(w.Mod(left, 2) > 0, product * base, product),
            base * base,
            half,
        ]

    # By squaring, because Pow goes through float64. Of a negative power, only the whole part is kept.
    product = w.loop(64, True, [w.Expand(w.constant(1, x.dtype), w.Shape(x + y)), x, w.Abs(y)], turn)[0]
    return w.Where((y < 0) & (w.Abs(x) > 1), 0, product)


def _log1p(w: Writer, s: Any) -> Any:
    """The quotient makes up for what adding 1 rounds away."""
    x = s.x.astype(s.out.dtype or s.x.dtype)
    more = x + 1
    return w.Where(w.Equal(more, 1), x, w.Log(more) * w.Where(x > 1, 1, x / (more - 1)))


def _expm1(w: Writer, s: Any) -> Any:
    x = s.x.astype(s.out.dtype or s.x.dtype)
    half = w.Tanh(x * 0.5)
    return w.Where(w.Abs(x) < 1, half * 2 / (-half + 1), w.Exp(x) - 1)


def _gelu(w: Writer, s: Any) -> Any:
    x = s.x
    if s.approximate:
        return x * (w.Tanh((x + w.Pow(x, 3) * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return x * (w.Erf(x / math.sqrt(2)) + 1) * 0.5


def _softplus(w: Writer, s: Any) -> Any:
    require(s.beta == 1, "it has a beta")
    return w.Where(s.x > s.threshold, s.x, w.Softplus(s.x))


def _log_softmax(w: Writer, s: Any) -> Any:
    """Paddle's kernel for the CPU takes no item for more than 64 below the largest."""
    return w.LogSoftmax(w.Max(s.x - w.ReduceMax(s.x, [s.axis % s.x.rank]), -64), axis=s.axis)


def _is(operator: str) -> Rule:
    return lambda w, s: getattr(w, operator)(s.x if s.x.is_float else s.x.astype("float32"))


def _equal_all(w: Writer, s: Any) -> Any:
    if s.x.rank != s.y.rank:
        return w.constant(False, "bool")
    count = w.vector(w.Min(w.Size(s.x), w.Size(s.y)))
    items = w.Equal(*(w.Slice(w.Reshape(v, [-1]), [0], count) for v in _pair(s)))
    return w.Equal(w.Size(w.NonZero(~w.Concat(w.Equal(w.Shape(s.x), w.Shape(s.y)), items, axis=0))), 0)


def _matmul(w: Writer, s: Any) -> Any:
    """A vector becomes a matrix, because onnxruntime fuses a transposition wrongly with one."""
    factors, added = [], list[int]()
    for x, is_turned, axis in zip(
        from_codes(*_pair(s)), (s.transpose_x, s.transpose_y), (-2, -1), strict=True
    ):
        if x.rank == 1:
            x, added = w.Unsqueeze(x, [axis]), [*added, axis]
        elif is_turned:
            x = w.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        factors.append(x)
    product = w.Squeeze(w.MatMul(*factors), added) if added else w.MatMul(*factors)
    return replace(product, origin={"is_quantized": "decoded" in s.y.origin})


def _inverse(w: Writer, s: Any) -> Any:
    """Gauss and Jordan's elimination, on the largest pivot of each column."""
    size = w.size(s.x, -1)
    lines = w.count_to(size)
    rows = w.Unsqueeze(lines, [1])

    def turn(column: Wire, both: Wire) -> list[Any]:
        heights = w.Where(lines < column, -1, w.Abs(w.pick(both, column, -1)))
        best = w.Unsqueeze(w.ArgMax(heights, axis=-1), [-1])
        order = w.Where(w.Equal(rows, column), best, w.Where(w.Equal(rows, best), column, rows))
        both = w.GatherElements(both, w.Expand(order, w.Shape(both)), axis=-2)
        pivot = w.Gather(both, w.vector(column), axis=-2)
        pivot = pivot / w.Gather(pivot, w.vector(column), axis=-1)
        return [
            True,
            w.Where(w.Equal(rows, column), pivot, both - w.Gather(both, w.vector(column), axis=-1) * pivot),
        ]

    unit = w.Expand(w.Equal(rows, lines).astype("float64"), w.Shape(s.x))
    (both,) = w.loop(size, True, [w.Concat(s.x.astype("float64"), unit, axis=-1)], turn)
    return w.Slice(both, size, size * 2, [-1]).astype(s.x.dtype)


def _arg_extreme(w: Writer, s: Any) -> Any:
    x, axis = (w.Reshape(s.x, [-1]), 0) if s.flatten else (s.x, fixed(s.axis, "axis") % s.x.rank)
    found = getattr(w, f"Arg{s.operator[3:].title()}")(x, axis=axis, keepdims=int(s.keepdims))
    return (w.Reshape(found, [1] * s.x.rank) if s.flatten and s.keepdims else found).astype(s.dtype)


def _cumsum(w: Writer, s: Any) -> Any:
    x, axis = (w.Reshape(s.x, [-1]), 0) if s.flatten else (s.x, s.axis)
    x = x.astype(s.out.dtype or x.dtype)
    return w.CumSum(x, w.scalar(axis, "int64"), exclusive=int(s.exclusive), reverse=int(s.reverse))


def _cumprod(w: Writer, s: Any) -> Any:
    """Each turn doubles the number of factors that an item has."""
    axis = s.dim % s.x.rank
    size, first = w.size(s.x, axis), w.constant([1], "int64")

    def shifted(x: Wire, by: Wire) -> Any:
        padded = w.Pad(x, [0, by] if s.reverse else [by, 0], 1, [axis])
        return w.Slice(padded, *((by, by + size) if s.reverse else ([0], size)), [axis])

    carried = [shifted(s.x, first) if s.exclusive else s.x, first]
    return w.loop(None, True, carried, lambda _, x, by: [by * 2 < size, x * shifted(x, by), by * 2])[0]


def best_first(w: Writer, x: Wire, count: Any, axis: int, is_descending: bool = True) -> Any:
    """The indices. Equal items keep their order."""
    _, places = w.node(
        "TopK", [x, w.Reshape(w.vector([count]), [1])], 2, axis=axis, largest=int(is_descending)
    )
    places.dtype = "int64"
    return places


def _sorted(w: Writer, s: Any) -> Any:
    keys, axis = s.x, s.axis % s.x.rank
    if s.x.is_float:  # NaN is the largest
        keys = w.Where(w.IsNaN(keys), math.inf, w.Min(keys.astype("float64"), sys.float_info.max))
    count, is_descending = (s.k, s.largest) if s.operator == "topk" else (w.size(s.x, axis), s.descending)
    places = best_first(w, keys, count, axis, is_descending)
    return w.GatherElements(s.x, places, axis=axis), places


def _unique(w: Writer, s: Any) -> Any:
    values, *places = w.node("Unique", [s.x], 4, axis=s.axis[0] if s.axis else None)
    return values, *(Wire(w, each.value, "int64").astype(s.dtype) for each in places)


RULES: dict[str, Rule] = {
    **{name.lower(): _unary(name) for name in _NAMESAKES.split()},
    **{f"bitwise_{name.lower()}": _bitwise(name) for name in ("And", "Or", "Xor")},
    "add": _add,
    "argmax argmin": with_an_axis(_arg_extreme),
    "argsort topk": with_an_axis(_sorted),
    "bitwise_not": lambda w, s: ~s.x if s.x.dtype == "bool" else w.BitwiseNot(s.x),
    "ceil": _rounding("Ceil"),
    "clip": _clip,
    "cumprod": with_an_axis(_cumprod),
    "cumsum": with_an_axis(_cumsum),
    "divide": _binary("Div"),
    "einsum": lambda w, s: w.Einsum(*s.x, equation=s.equation.replace(" ", "")),
    "elementwise_pow": lambda w, s: _power(w, *_pair(s, s.out.dtype)),
    "elu": _unary("Elu", alpha="alpha"),
    "equal": _comparing("Equal"),
    "equal_all": _equal_all,
    "expm1": _expm1,
    "floor": _rounding("Floor"),
    "floor_divide": _floor_divide,
    "gelu": _gelu,
    "greater_equal": _comparing("GreaterOrEqual"),
    "greater_than": _comparing("Greater"),
    "hardsigmoid": _unary("HardSigmoid", alpha="slope", beta="offset"),
    "inverse": _inverse,
    "isfinite": lambda w, s: ~(_is("IsInf")(w, s) | _is("IsNaN")(w, s)),
    "isinf": _is("IsInf"),
    "isnan": _is("IsNaN"),
    "leaky_relu": _unary("LeakyRelu", alpha="negative_slope"),
    "less_equal": _comparing("LessOrEqual"),
    "less_than": _comparing("Less"),
    "log1p": _log1p,
    "log_softmax": with_an_axis(_log_softmax),
    "logical_and": _binary("And"),
    "logical_not": _unary("Not"),
    "logical_or": _binary("Or"),
    "logical_xor": _binary("Xor"),
    "matmul": _matmul,
    "maximum minimum": lambda w, s: _extreme(w, s.operator[:3].title(), *_pair(s, s.out.dtype)),
    "multiply": _multiply,
    "not_equal": lambda w, s: ~w.Equal(*_pair(s)),
    "pow": lambda w, s: _power(w, s.x, w.scalar(s.y, s.x.dtype)),
    "relu": lambda w, s: w.Relu(s.x) if s.x.is_float else w.Where(s.x > 0, s.x, 0),
    "remainder": _modulo,
    "round": _round,
    "scale": _scale,
    "selu": _unary("Selu", alpha="alpha", gamma="scale"),
    "sign": lambda w, s: (
        w.Sign(s.x) if s.x.is_float else (s.x > 0).astype(s.x.dtype) - (s.x < 0).astype(s.x.dtype)
    ),
    "softmax": with_an_axis(_unary("Softmax", axis="axis")),
    "softplus": _softplus,
    "subtract": _binary("Sub"),
    "trunc": _trunc,
    "unique": _unique,
}
