"""Broadcast arithmetic, comparisons, products, reductions and sorting."""

from __future__ import annotations

import functools
from typing import Any

from hubdesc.graph.building import Builder, Value, require
from hubdesc.graph.fluid.schema import (
    IGNORED,
    REQUIRED,
    Attribute,
    Rule,
    Settings,
    Spelling,
    dtype,
    each,
    flag,
    integer,
    integers,
    is_whole,
    number,
    one_of,
)
from hubdesc.graph.fluid.source import DTYPES

_LEAST_SQUARED_LENGTH = 1e-8
_DIVIDES_DOWNWARDS = 2_005_000  # the first release whose floor division does not round towards zero
_WIDENS_SUMS = 2_004_000  # from here on, a sum of int32 or bool is int64 whatever the graph declares


def _aligned(g: Builder, short: Value, rank: int, axis: int) -> Any:
    """Fluid lines the operand of lower rank up from `axis`, and Paddle 3 from the last axis."""
    spare = rank - axis - short.rank
    if spare >= 0:
        return g.unsqueeze(short, list(range(short.rank, short.rank + spare))) if spare else short
    # Older releases dropped trailing axes of size 1.
    require(axis < rank, f"the operands do not line up from axis {axis}")
    return g.reshape(short, [0] * (rank - axis))


def _broadcasting(operator: str | Spelling) -> Rule:
    """`operator` may be a function that chooses one by the settings and the first operand."""

    def spell(g: Builder, op: Settings, x: Value, y: Value) -> Any:
        if op.axis != -1 and x.rank >= y.rank:
            y = _aligned(g, y, x.rank, op.axis)
        elif op.axis != -1:
            x = _aligned(g, x, y.rank, op.axis)
        return g.call(operator if isinstance(operator, str) else operator(op, x), x, y)

    return Rule("X Y", to=spell, axis=integer(-1, -1))


def _scale(g: Builder, op: Settings, x: Value) -> Any:
    factor, bias = op.scale, int(op.bias) if is_whole(x) else op.bias
    if isinstance(factor, Value):
        factor = g.reshape(g.detach(factor), ()).astype(x.dtype)
        return x * factor + bias if op.bias_after_scale else (x + bias) * factor
    factor = int(factor) if is_whole(x) else factor
    return x if factor == 1 and not bias else g.scale(x, factor, bias, op.bias_after_scale)


def _mul(g: Builder, op: Settings, x: Value, y: Value) -> Any:
    rows, inner = op.x_num_col_dims, op.y_num_col_dims
    require(rows < x.rank and inner < y.rank, "an operand has too few axes")
    left = x if x.rank == rows + 1 else g.flatten(x, rows, -1)
    if y.rank == 2:
        return g.matmul(left, y, False, False)
    product = g.matmul(left, g.flatten(g.flatten(y, inner, -1), 0, inner - 1), False, False)
    return g.reshape(product, [0] * rows + [g.size(y, axis) for axis in range(inner, y.rank)])


def _matmul(g: Builder, op: Settings, x: Value, y: Value) -> Any:
    require(
        not (op.transpose_X and x.rank == 1) and not (op.transpose_Y and y.rank == 1),
        "it transposes a vector",
    )
    return g.matmul(x, y, op.transpose_X, op.transpose_Y) * op.alpha


def _cos_sim(g: Builder, op: Settings, x: Value, y: Value) -> Any:
    def dot(a: Value, b: Value) -> Any:
        return g.sum(a * b, [1], None, True)

    x, y = g.flatten(x, 1, -1), g.flatten(y, 1, -1)
    x_length, y_length = (
        g.sqrt(g.maximum(dot(a, a), g.constant(_LEAST_SQUARED_LENGTH, a.dtype))) for a in (x, y)
    )
    return dot(x, y) / (x_length * y_length)


_ELEMENTWISE: dict[str, str | Spelling] = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": lambda op, x: "trunc_divide" if is_whole(x) else "divide",
    "floordiv": lambda op, x: (
        "floor_divide" if op.release >= _DIVIDES_DOWNWARDS or x.is_float else "trunc_divide"
    ),
    "mod": "remainder",
    "pow": "elementwise_pow",
    "max": "maximum_v1",
    "min": "minimum_v1",
    "fmax": "fmax",
    "fmin": "fmin",
}
_COMPARISONS = ("less_than", "less_equal", "greater_than", "greater_equal", "equal", "not_equal")

ARITHMETIC = {
    **{f"elementwise_{name}": _broadcasting(operator) for name, operator in _ELEMENTWISE.items()},
    **{name: _broadcasting(name) for name in _COMPARISONS},
    **each("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor", Rule("X Y")),
    **each("logical_not bitwise_not", Rule()),
    **each("bmm dot equal_all", Rule("X Y")),
    "addmm": Rule(
        "Input X Y",
        to=lambda g, op, addend, x, y: addend * op.Beta + g.matmul(x, y, False, False) * op.Alpha,
        Alpha=number(1.0),
        Beta=number(1.0),
    ),
    "atan2": Rule("X1 X2"),
    "cos_sim": Rule("X Y", to=_cos_sim),
    "einsum": Rule(
        "Operands*", passes_lod=False, equation=Attribute(REQUIRED, lambda text: type(text) is str)
    ),
    "increment": Rule(to=lambda g, op, x: x + (op.step if x.is_float else int(op.step)), step=number(1.0)),
    "inverse": Rule("Input", "Output"),
    "lerp": Rule("X Y Weight"),
    "matmul": Rule(
        "X Y",
        to=_matmul,
        transpose_X=flag(False),
        transpose_Y=flag(False),
        alpha=number(1.0),
        head_number=one_of(1),
    ),
    "matmul_v2": Rule("X Y", to="matmul trans_x trans_y", trans_x=flag(False), trans_y=flag(False)),
    "mul": Rule("X Y", to=_mul, x_num_col_dims=integer(1, 1), y_num_col_dims=integer(1, 1)),
    "mv": Rule("X Vec"),
    "scale": Rule(
        to=_scale, scale=number(1.0).fed("ScaleTensor"), bias=number(0.0), bias_after_scale=flag(True)
    ),
    "sum": Rule("X*", to=lambda g, op, terms: functools.reduce(Value.__add__, terms)),
}


def _reduction(reduce: str | Spelling, out_dtype: Attribute | None = None) -> Rule:
    def spell(g: Builder, op: Settings, x: Value) -> Any:
        axes = () if op.reduce_all or x.type.shape == () else op.dim  # none is all
        return g.call(reduce, x, axes, op.keep_dim) if isinstance(reduce, str) else reduce(g, op, x, axes)

    return Rule(
        to=spell,
        dim=integers((0,), sizes=range(10)).fed("AxisTensorList* AxisTensor"),
        keep_dim=flag(False),
        reduce_all=flag(False),
        in_dtype=IGNORED,
        out_dtype=out_dtype or one_of(-1),
    )


def _sum(g: Builder, op: Settings, x: Value, axes: Any) -> Any:
    x = x if op.out_dtype == -1 else x.astype(DTYPES[op.out_dtype])
    total = g.sum(x, axes, None, op.keep_dim)
    is_widened = op.out_dtype == -1 and (op.release >= _WIDENS_SUMS or op.declared_dtype == "int64")
    return total if is_widened else total.astype(x.dtype)


def _mean(g: Builder, op: Settings, x: Value, axes: Any) -> Any:
    if not is_whole(x):
        return g.mean(x, axes, op.keep_dim)
    total, count = (g.sum(each, axes, None, op.keep_dim) for each in (x, g.full_like(x, 1, x.dtype)))
    return g.trunc_divide(total, count).astype(x.dtype)


def _position(g: Builder, op: Settings, x: Value) -> Any:
    axis = 0 if op.flatten else op.axis
    return g.call(op.type.replace("_", ""), x, axis, op.keepdims, op.flatten, DTYPES.get(op.dtype, "int64"))


REDUCTIONS = {
    **{f"reduce_{name}": _reduction(name) for name in ("all", "amax", "amin", "any")},
    **{f"reduce_{name}": _reduction(f"{name}_v1") for name in ("max", "min")},
    "reduce_mean": _reduction(_mean),
    "reduce_prod": _reduction(lambda g, op, x, axes: g.prod(x, axes, op.keep_dim, axes == ())),
    "reduce_sum": _reduction(_sum, dtype(-1)),
    "frobenius_norm": _reduction(lambda g, op, x, axes: g.sqrt(g.sum(x * x, axes, None, op.keep_dim))),
    **each(
        "arg_max arg_min",
        Rule(
            to=_position,
            passes_lod=False,
            axis=integer().fed(),
            keepdims=flag(False),
            flatten=flag(False),
            dtype=one_of(-1, 2, 3),
        ),
    ),
    "argsort": Rule("X", "Out Indices", axis=integer(-1), descending=flag(False), stable=flag(False)),
    "cumprod": Rule(dim=integer(), exclusive=one_of(False), reverse=one_of(False)),
    "cumsum": Rule(axis=integer(-1).fed(), flatten=flag(False), exclusive=flag(False), reverse=flag(False)),
    "logsumexp": Rule(
        to=lambda g, op, x: g.logsumexp(x, () if op.reduce_all else op.axis, op.keepdim, op.reduce_all),
        axis=integers((0,)),
        keepdim=flag(False),
        reduce_all=flag(False),
    ),
    "mean": Rule(to=lambda g, op, x: g.mean(x, (), False), passes_lod=False),
    "p_norm": Rule(
        to=lambda g, op, x: g.p_norm(x, op.porder, op.axis, 1e-12, op.keepdim, op.asvector),
        porder=number(2.0),
        axis=integer(-1),
        keepdim=flag(False),
        asvector=flag(False),
        epsilon=IGNORED,
    ),
    "searchsorted": Rule("SortedSequence Values", passes_lod=False, out_int32=flag(False), right=flag(False)),
    "top_k": Rule(
        "X", "Out Indices", to=lambda g, op, x: g.topk(x, op.k, -1, True, True), k=integer(1, 1).fed("K")
    ),
    "top_k_v2": Rule(
        "X",
        "Out Indices",
        to=lambda g, op, x: g.topk(x, op.k, op.axis, op.largest, op.sorted),
        k=integer(1, 0).fed("K"),
        axis=integer(-1),
        largest=flag(True),
        sorted=flag(True),
    ),
    "unique": Rule(
        "X",
        "Out Indices? Index? Counts?",
        dict.fromkeys(("return_index", "return_inverse", "return_counts"), IGNORED),
        to=lambda g, op, x: g.unique(x, True, True, True, op.axis, DTYPES[op.dtype]),
        passes_lod=False,
        conflict=lambda op: not op.is_sorted and "is_sorted=False",
        axis=integers((), sizes=[0, 1]),
        dtype=one_of(3, 2),
        is_sorted=flag(False),
    ),
}
