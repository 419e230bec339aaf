"""Arithmetic, comparisons and reductions."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from hubdesc.graph.building import Value, require
from hubdesc.graph.pdmodel.rules.plain import fits_an_attribute, plain
from hubdesc.graph.pdmodel.writer import CODES, Op, Rule, Writer
from hubdesc.graph.program import Type
from hubdesc.graph.spellings.common import rounded_to_even

# With the default passes, Paddle 2 fails in these on a float32 without axes.
_OF_ONEDNN = ("elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_div")
_MOST_FUSED = 6  # operators: a product, its bias, its activation, a residual sum and dropouts
_SPREAD = 2.0**127  # times this, no two float32 lie within the tolerance of Paddle 2's comparisons


def _alike(x: Value, y: Value) -> tuple[Value, Value]:
    """Of two dtypes, a float wins over an integer, and then the wider one."""
    if x.dtype == y.dtype:
        return x, y
    if x.is_float != y.is_float and "complex" not in x.dtype + y.dtype:
        dtype = x.dtype if x.is_float else y.dtype
    else:
        dtype = np.promote_types(*(v.dtype.replace("bfloat16", "float32") for v in (x, y))).name
    return x.astype(dtype), y.astype(dtype)


def _by_channel(g: Writer, x: Value, y: Value) -> Value | None:
    """The stored vector that `y` lays along the channels of `x`. The engines fuse only such a bias."""
    op = g.made_by.get(y.slot) or Op("", {}, {}, {})
    if op.type not in ("reshape2", "unsqueeze2") or len(op.reads) > 1 or x.rank < max(y.rank, 3):
        return None
    (vector,) = op.reads
    sizes = op.attrs.get("shape") or tuple(
        1 if at in op.attrs.get("axes", ()) else -1 for at in range(y.rank)
    )
    ones = (1,) * (x.rank - 2)
    is_laid = sizes[-len(ones) :] == ones and sizes[: -len(ones) - 1] in ((), (1,)) and y.rank > len(ones)
    return vector if is_laid and vector.slot in g.stored and vector.rank == 1 else None


def _with_an_axis(g: Writer, x: Value) -> Any:
    return x if x.rank else g.reshape(x, [1])


def _may_be_smaller(x: Value, y: Value) -> bool:
    """With the default passes, Paddle 2 divides the operand that has more items by the other."""
    pairs = set(itertools.zip_longest(x.shape[::-1], y.shape[::-1], fillvalue=1))
    is_normalizing = any(own > 1 and other == 1 for own, other in pairs)
    return any(other != 1 and (own == 1 or (own < 0 and not is_normalizing)) for own, other in pairs)


def _spread(g: Writer, x: Value, other: Value) -> Any:
    """The default passes fuse a sum with a matrix product, and then do not broadcast the product."""
    op, pairs = g.made_by.get(x.slot), itertools.zip_longest(x.shape[::-1], other.shape[::-1], fillvalue=1)
    is_smaller = x.rank < other.rank or any(own == 1 != size for own, size in pairs)
    return x * g.full_like(other, 1, None) if op and op.type == "matmul_v2" and is_smaller else x


def _elementwise(kind: str) -> Rule:
    def write(g: Writer, s: Any) -> Any:
        x, y = _alike(s.x, s.y)
        is_floored = kind == "elementwise_floordiv"  # OpenVINO gives it an axis, and does not round floats
        is_of_onednn = kind in _OF_ONEDNN and x.dtype == "float32"
        if (is_of_onednn and not (x.rank and y.rank)) or (is_floored and not (x.rank or y.rank)):
            result = g.call(s.operator, *(_with_an_axis(g, value) for value in (x, y)))
            return result if x.rank or y.rank else g.reshape(result, ())
        if kind == "elementwise_div" and x.dtype == "float32" and _may_be_smaller(x, y):
            x = x * g.full_like(y, 1, None)
        if kind == "elementwise_add":
            x, y = _spread(g, x, y), _spread(g, y, x)
        vector = _by_channel(g, x, y) if kind in ("elementwise_add", "elementwise_mul") else None
        result = g.old(kind, x, vector or y, axis=1 if vector else -1)
        shape = (-1,) * max(x.rank, y.rank) if is_floored else None
        g.types[result.slot] = Type(shape, x.dtype if kind.startswith("element") else "bool")
        return g.floor(result) if is_floored else result

    return write


def _equal(g: Writer, s: Any) -> Any:
    """Paddle 2 takes floats for equal within a tolerance."""
    if not (s.x.is_float or s.y.is_float):
        return _elementwise(s.operator)(g, s)
    is_equal = g.logical_and(g.less_equal(s.x, s.y), g.greater_equal(s.x, s.y))
    return is_equal if s.operator == "equal" else g.logical_not(is_equal)


def _equal_all(g: Writer, s: Any) -> Any:
    require("float64" not in (s.x.dtype, s.y.dtype), "of float64, which Paddle 2 compares within a tolerance")
    return g.old("equal_all", *(v.astype("float64") * _SPREAD if v.is_float else v for v in (s.x, s.y)))


def _trunc_divide(g: Writer, s: Any) -> Any:
    require(not s.x.is_float, "of floats")
    return _elementwise("elementwise_div")(g, s)


def may_be_fused_layer(g: Writer, x: Value, depth: int = _MOST_FUSED) -> bool:
    """The default passes merge a dense layer with its activation and a `scale`, and lose the factor."""
    op = g.made_by.get(x.slot)
    if not op or not depth or op.type == "transpose2":
        return False
    if op.type == "matmul_v2":
        return op.inputs["Y"][0].slot in g.fixed
    sources = [*op.inputs.get("X", ()), *op.inputs.get("Y", ())]
    return any(may_be_fused_layer(g, source, depth - 1) for source in sources)


def _scale(g: Writer, s: Any) -> Any:
    x = s.x
    if s.scale == 1 and not s.bias:
        return x
    if x.dtype == "float32" and not x.rank:
        return g.reshape(g.again(s, x=_with_an_axis(g, x)), ())
    is_lost = x.dtype == "float32" and not s.bias and may_be_fused_layer(g, x)
    if fits_an_attribute(x, s.scale, s.bias) and not is_lost:
        return plain("scale")(g, s)
    factor, bias = (g.reshape(g.constant(number, x.dtype), ()) for number in (s.scale, s.bias))
    product = (x if s.bias_after_scale or not s.bias else x + bias) * factor
    return product + bias if s.bias_after_scale and s.bias else product


def _clip(g: Writer, s: Any) -> Any:
    if s.x.is_float and fits_an_attribute(s.x, s.min, s.max):
        return g.old("clip", s.x, min=float(s.min), max=float(s.max))
    least, most = (g.reshape(g.constant(_in_range(n, s.x), s.x.dtype), ()) for n in (s.min, s.max))
    return g.minimum(g.maximum(s.x, least), most)


def _in_range(number: Any, x: Value) -> Any:
    if isinstance(number, Value) or x.is_float:
        return number
    return min(max(number, int(np.iinfo(x.dtype).min)), int(np.iinfo(x.dtype).max))


def _power(g: Writer, s: Any) -> Any:
    if fits_an_attribute(s.x, s.y):
        return g.old("pow", s.x, factor=s.y)
    return g.elementwise_pow(s.x, g.reshape(g.constant(s.y, s.x.dtype), ()))


def _round(g: Writer, s: Any) -> Any:
    require(s.x.is_float or s.decimals >= 0, "of integers, to fewer digits")
    return rounded_to_even(g, s.x, s.decimals) if s.x.is_float else s.x


def _of_floats(rule: Rule) -> Rule:
    """An operator that leaves integers as they are."""
    return lambda g, s: rule(g, s) if (x := next(iter(vars(s).values()))).is_float else x


def _leaky_relu(g: Writer, s: Any) -> Any:
    if s.negative_slope > 1:
        return g.minimum(s.x, s.x * s.negative_slope)
    return g.old("leaky_relu", s.x, alpha=s.negative_slope)


def _softplus(g: Writer, s: Any) -> Any:
    require(s.threshold >= 20, "with a threshold that the default passes would ignore")
    return plain("softplus")(g, s)


def _log_softmax(g: Writer, s: Any) -> Any:
    """Paddle's kernel takes no item for more than 64 below the largest, and oneDNN's does."""
    if s.x.dtype != "float32" or not s.x.rank:
        return plain("log_softmax")(g, s)
    shifted = g.clip(s.x - g.max(s.x, [s.axis], True), -64, 0)
    return shifted - g.log(g.sum(g.exp(shifted), [s.axis], None, True))


def _logical(kind: str) -> Rule:
    """OpenVINO has no bitwise operators, and its logical ones keep the dtype of their operands."""

    def write(g: Writer, s: Any) -> Any:
        *operands, operator = vars(s).values()
        if operator.startswith("bitwise") and s.x.dtype != "bool":
            return g.old(operator, *operands)
        return g.old(f"logical_{kind}", *(value.astype("bool") for value in operands))

    return write


def _norm(g: Writer, s: Any) -> Any:
    require(not s.asvector, "over all axes, which OpenVINO takes for one")
    return plain("p_norm")(g, s)


def _is_close(g: Writer, s: Any) -> Any:
    require(s.x.is_float and Value not in map(type, (s.rtol, s.atol)), "of integers, or with computed limits")
    return g.old(
        s.operator, s.x, s.y, rtol=repr(float(s.rtol)), atol=repr(float(s.atol)), equal_nan=s.equal_nan
    )


def _matmul(g: Writer, s: Any) -> Any:
    if s.x.rank == 1:  # oneDNN and OpenVINO get some products of vectors wrong
        return g.squeeze(g.again(s, x=g.unsqueeze(s.x, [0]), transpose_x=False), [max(s.y.rank - 2, 0)])
    if s.y.rank == 1:
        return g.squeeze(g.again(s, y=g.unsqueeze(s.y, [1]), transpose_y=False), [s.x.rank - 1])
    if s.x.shape[-1 - s.transpose_x] == s.y.shape[-2 + s.transpose_y] == 1:  # and Paddle 3 some outer ones
        x, y = (
            g.moved(v, -1, -2) if is_turned else v
            for v, is_turned in ((s.x, s.transpose_x), (s.y, s.transpose_y))
        )
        return x * y
    # oneDNN's product takes its factors to lie in the plain order, and a reshape puts them so.
    s.x, s.y = (g.reshape_v1(v, [0] * v.rank) if v.slot in g.convolved else v for v in (s.x, s.y))
    op, rank = g.made_by.get(s.y.slot), s.y.rank
    # It takes over a transposition. Paddle 2's pass for attention that has one needs AVX-512, or crashes.
    if op and op.type == "transpose2" and op.attrs["axis"] == (*range(rank - 2), rank - 1, rank - 2):
        return g.again(s, y=op.inputs["X"][0], transpose_y=not s.transpose_y)
    return plain("matmul_v2 trans_x trans_y")(g, s)


def _reduction(kind: str) -> Rule:
    def write(g: Writer, s: Any) -> Any:
        is_all = s.axis == () or vars(s).get("reduce_all", False) or not s.x.rank
        x, axes = s.x, ((0,) if s.x.rank else ()) if is_all else s.axis
        if kind in ("all", "any"):
            require(isinstance(axes, tuple) and Value not in map(type, axes), "with a tensor as its axis")
            x = x.astype("bool")
        elif kind == "sum":
            x = x.astype(s.dtype or ("int64" if x.dtype in ("bool", "int16", "int32") else x.dtype))
        dtypes = {"in_dtype": -1, "out_dtype": -1}
        if (kind, x.dtype) == ("sum", "int32"):  # or else it would be int64
            dtypes = dict.fromkeys(dtypes, CODES["int32"])
        return g.old(f"reduce_{kind}", x, dim=axes, keep_dim=s.keepdim, reduce_all=is_all, **dtypes)

    return write


def _logsumexp(g: Writer, s: Any) -> Any:
    require(s.x.rank <= 4, "of more than 4 axes")
    is_all = s.reduce_all or not s.axis
    return g.old("logsumexp", s.x, axis=(0,) if is_all else s.axis, keepdim=s.keepdim, reduce_all=is_all)


def _position(g: Writer, s: Any) -> Any:
    axis = s.axis % max(s.x.rank, 1) if type(s.axis) is int else s.axis  # for OpenVINO
    settings = {"axis": axis, "keepdims": s.keepdims, "flatten": s.flatten}
    return g.old(s.operator.replace("arg", "arg_"), s.x, dtype=CODES[s.dtype or "int64"], **settings)


def _histogram(g: Writer, s: Any) -> Any:
    require(s.min.is_integer() and s.max.is_integer(), "with bounds that are no integers")
    require(not (s.weight or s.density), "with weights or as a density")
    return g.old("histogram", s.input, bins=s.bins, min=int(s.min), max=int(s.max))


def _lu(g: Writer, s: Any) -> Any:
    """Of a single matrix, Paddle 2 gives the last result an axis."""
    factors, pivots, infos = plain("lu pivots")(g, s)
    g.types[infos.slot] = Type((-1,) * max(s.x.rank - 2, 1), "int32")
    return factors, pivots, infos if s.x.rank > 2 else g.reshape(infos, ())


def _nanmedian(g: Writer, s: Any) -> Any:
    require(s.mode == "avg", f"with mode={s.mode!r}")
    return g.old("nanmedian", s.x, axis=s.axis, keepdim=s.keepdim)


def _einsum(g: Writer, s: Any) -> Any:
    result = g.old("einsum", s.x, equation=s.equation)
    g.ops[-1].outputs |= {name: g.fresh(len(s.x)) for name in ("InnerCache", "XShape")}
    return result


_ELEMENTWISE = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "remainder": "mod",
    "floor_divide": "floordiv",
    "elementwise_pow": "pow",
    "maximum": "max",
    "minimum": "min",
}

RULES: dict[str, Rule] = {
    **{operator: _elementwise(f"elementwise_{kind}") for operator, kind in _ELEMENTWISE.items()},
    **{name: _elementwise(name) for name in ("less_than", "less_equal", "greater_than", "greater_equal")},
    **{name: _reduction(name) for name in ("all", "any", "max", "mean", "min", "prod", "sum")},
    **{name: _of_floats(plain(name)) for name in ("ceil", "floor")},
    **{
        f"{way}_{kind}": _logical(kind)
        for way in ("bitwise", "logical")
        for kind in ("and", "not", "or", "xor")
    },
    "add_n": plain("sum"),
    "allclose": _is_close,
    "argmax": _position,
    "argmin": _position,
    "clip": _clip,
    "einsum": _einsum,
    "equal": _equal,
    "equal_all": _equal_all,
    "fmax": plain("elementwise_fmax"),
    "fmin": plain("elementwise_fmin"),
    "histogram": _histogram,
    "isclose": _is_close,
    "isfinite": lambda g, s: g.abs(s.x) < math.inf if s.x.dtype == "float32" else g.old("isfinite_v2", s.x),
    "leaky_relu": _leaky_relu,
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "lu": _lu,
    "matmul": _matmul,
    "nanmedian": _nanmedian,
    "not_equal": _equal,
    "p_norm": _norm,
    "pow": _power,
    "reciprocal": lambda g, s: g.old("elementwise_div", g.full_like(s.x, 1, None), s.x, axis=-1),
    "round": _round,
    "scale": _scale,
    "softplus": _softplus,
    "trunc": _of_floats(lambda g, s: g.old("where", s.input < 0, g.ceil(s.input), g.floor(s.input))),
    "trunc_divide": _trunc_divide,
}
