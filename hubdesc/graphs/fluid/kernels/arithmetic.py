"""Broadcast arithmetic, comparisons, products and reductions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import paddle

from hubdesc.graphs.fluid.kernels.common import (
    Settings,
    Tensor,
    at_least_1d,
    is_float,
    kernel,
    quotient,
    require,
)

_LEAST_SQUARED_LENGTH = 1e-8


def _aligned(short: Tensor, rank: int, axis: int) -> Tensor:
    """Fluid lines the operand of lower rank up from `axis`, and Paddle 3 from the last axis."""
    spare = rank - axis - short.ndim
    if axis == -1 or spare == 0:
        return short
    if spare > 0:
        return paddle.unsqueeze(short, list(range(short.ndim, short.ndim + spare)))
    # Older releases dropped trailing axes of size 1.
    require(axis < rank and set(short.shape[spare:]) == {1}, f"the operands do not line up from axis {axis}")
    return paddle.squeeze(short, list(range(spare, 0)))


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def run(op: Settings, x: Tensor, y: Tensor) -> Tensor:
        if x.ndim >= y.ndim:
            return function(x, _aligned(y, x.ndim, op.axis))
        return function(_aligned(x, y.ndim, op.axis), y)

    return run


def _divide(x: Tensor, y: Tensor) -> Tensor:
    if is_float(x):
        return quotient(x, y)
    # Integers round towards zero.
    return paddle.floor_divide(paddle.abs(x), paddle.abs(y)) * paddle.sign(x) * paddle.sign(y)


def _maximum(x: Tensor, y: Tensor) -> Tensor:
    # On a tie, Fluid sends the whole gradient to Y.
    return paddle.where(x > y, x, y)


def _minimum(x: Tensor, y: Tensor) -> Tensor:
    return paddle.where(x < y, x, y)


def _logical(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda op, *operands: function(*operands)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(op: Settings, x: Tensor) -> Tensor:
        axes = list(range(x.ndim) if op.reduce_all else op.dim)
        return at_least_1d(function(x, axes, keepdim=op.keep_dim))

    return run


def _sum(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    total = paddle.sum(x, axes, keepdim=keepdim)
    return total if is_float(x) else total.astype(x.dtype)


def _mean(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    if is_float(x):
        return paddle.mean(x, axes, keepdim=keepdim)
    return _divide(_sum(x, axes, keepdim), _sum(paddle.ones_like(x), axes, keepdim))


def _extreme(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
        best = function(x.detach(), axes, keepdim=True)
        if is_float(x) and not x.stop_gradient:
            # Adds zero, but gives each of several winners the whole gradient, as Fluid does.
            winners = paddle.logical_and(x == best, paddle.isfinite(x))
            best = best + paddle.sum(
                paddle.where(winners, x - best, paddle.zeros_like(x)), axes, keepdim=True
            )
        return best if keepdim else paddle.squeeze(best, axes)

    return run


_TABLE: dict[str, Callable[..., Any]] = {
    "elementwise_add": _binary(paddle.add),
    "elementwise_sub": _binary(paddle.subtract),
    "elementwise_mul": _binary(paddle.multiply),
    "elementwise_div": _binary(_divide),
    "elementwise_max": _binary(_maximum),
    "elementwise_min": _binary(_minimum),
    "less_than": _binary(paddle.less_than),
    "less_equal": _binary(paddle.less_equal),
    "greater_than": _binary(paddle.greater_than),
    "greater_equal": _binary(paddle.greater_equal),
    "equal": _binary(paddle.equal),
    "not_equal": _binary(paddle.not_equal),
    "logical_and": _logical(paddle.logical_and),
    "logical_or": _logical(paddle.logical_or),
    "logical_xor": _logical(paddle.logical_xor),
    "logical_not": _logical(paddle.logical_not),
    "reduce_sum": _reduction(_sum),
    "reduce_mean": _reduction(_mean),
    "reduce_max": _reduction(_extreme(paddle.max)),
    "reduce_min": _reduction(_extreme(paddle.min)),
}
for _name, _function in _TABLE.items():
    kernel(_name)(_function)


def _affine(x: Tensor, factor: float, bias: float, bias_last: bool) -> Tensor:
    if is_float(x) and factor == 1:
        # paddle.jit.save drops a final scale by 1 together with its bias.
        return x + paddle.full([], bias, x.dtype) if bias else x
    if is_float(x):
        return paddle.scale(x, factor, bias, bias_last)
    times, plus = (paddle.full([], int(value), x.dtype) for value in (factor, bias))
    return x * times + plus if bias_last else (x + plus) * times


@kernel("scale")
def scale(op: Settings, x: Tensor) -> Tensor:
    return _affine(x, op.scale, op.bias, op.bias_after_scale)


@kernel("increment")
def increment(op: Settings, x: Tensor) -> Tensor:
    return _affine(x, 1.0, op.step, True)


@kernel("sum")
def add_all(op: Settings, terms: list[Tensor]) -> Tensor:
    shapes = {tuple(term.shape) for term in terms if -1 not in term.shape}
    require(len(shapes) <= 1, "the terms have different shapes")
    return functools.reduce(paddle.add, terms)


def _product(x: Tensor, y: Tensor, turn_x: bool = False, turn_y: bool = False) -> Tensor:
    if min(x.ndim, y.ndim) > 1 and x.shape[-1 - turn_x] == y.shape[-2 + turn_y] == 1:
        # Paddle's predictor returns uninitialized memory for a matmul whose inner size is 1.
        return (paddle.moveaxis(x, -1, -2) if turn_x else x) * (paddle.moveaxis(y, -1, -2) if turn_y else y)
    return paddle.matmul(x, y, turn_x, turn_y)


@kernel("mul")
def mul(op: Settings, x: Tensor, y: Tensor) -> Tensor:
    rows, inner = op.x_num_col_dims, op.y_num_col_dims
    require(rows < x.ndim and inner < y.ndim, "an operand has too few axes")
    left = x if x.ndim == rows + 1 else paddle.flatten(x, rows)
    if y.ndim == 2:
        return _product(left, y)
    product = _product(left, paddle.flatten(paddle.flatten(y, inner), 0, inner - 1))
    return paddle.reshape(product, [0] * rows + list(y.shape[inner:]))


@kernel("matmul")
def matmul(op: Settings, x: Tensor, y: Tensor) -> Tensor:
    require(
        not (op.transpose_X and x.ndim == 1) and not (op.transpose_Y and y.ndim == 1),
        "it transposes a vector",
    )
    product = at_least_1d(_product(x, y, op.transpose_X, op.transpose_Y))
    return _affine(product, op.alpha, 0.0, True)


@kernel("cos_sim")
def cos_sim(op: Settings, x: Tensor, y: Tensor) -> Tensor:
    def dot(a: Tensor, b: Tensor) -> Tensor:
        return paddle.sum(a * b, 1, keepdim=True)

    require(x.shape[1:] == y.shape[1:], "the vectors have different sizes")
    x, y = paddle.flatten(x, 1), paddle.flatten(y, 1)
    x_length, y_length = (paddle.sqrt(paddle.clip(dot(a, a), min=_LEAST_SQUARED_LENGTH)) for a in (x, y))
    return quotient(dot(x, y), x_length * y_length)


@kernel("arg_max")
def arg_max(op: Settings, x: Tensor) -> Tensor:
    return at_least_1d(paddle.argmax(x, op.axis, keepdim=op.keepdims))


@kernel("top_k")
def top_k(op: Settings, x: Tensor) -> tuple[Tensor, Tensor]:
    values, indices = paddle.topk(x, op.k)
    return values, indices
