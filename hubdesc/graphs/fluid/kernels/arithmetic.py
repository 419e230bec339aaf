"""Broadcast arithmetic, comparisons and products."""

from __future__ import annotations

import functools
from collections.abc import Callable

import paddle

from hubdesc.graphs.fluid.kernels.common import (
    KERNELS,
    Settings,
    Tensor,
    is_float,
    kernel,
    plain,
    quotient,
    require,
)

_LEAST_SQUARED_LENGTH = 1e-8
_DIVIDES_DOWNWARDS = 2_006_000  # the first release whose floor division does not round towards zero


def _aligned(short: Tensor, rank: int, axis: int) -> Tensor:
    """Fluid lines the operand of lower rank up from `axis`, and Paddle 3 from the last axis."""
    spare = rank - axis - short.ndim
    if spare == 0:
        return short
    if spare > 0:
        return paddle.unsqueeze(short, list(range(short.ndim, short.ndim + spare)))
    # Older releases dropped trailing axes of size 1.
    require(axis < rank and set(short.shape[spare:]) == {1}, f"the operands do not line up from axis {axis}")
    return paddle.squeeze(short, list(range(spare, 0)))


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def run(op: Settings, x: Tensor, y: Tensor) -> Tensor:
        if op.axis == -1:
            return function(x, y)
        if x.ndim >= y.ndim:
            return function(x, _aligned(y, x.ndim, op.axis))
        return function(_aligned(x, y.ndim, op.axis), y)

    return run


def _is_number(y: Tensor, x: Tensor) -> bool:
    """Whether `y` may be read as a number. On the CPU, scaling is five times as fast as broadcasting."""
    return bool(
        set(y.shape) <= {1}
        and y.ndim <= x.ndim
        and paddle.in_dynamic_mode()
        and (y.stop_gradient or not paddle.is_grad_enabled())
        and x.dtype == y.dtype == paddle.float32
        and y.place.is_cpu_place()
    )


def _trimmed(y: Tensor, x: Tensor) -> Tensor:
    """Without a batch axis of size 1, which sends a bias down the slowest path of Paddle's CPU kernels."""
    is_bias = x.ndim == y.ndim > 1 and y.shape[0] == 1 < x.shape[0]
    return paddle.squeeze(y, 0) if is_bias else y


def _add(x: Tensor, y: Tensor) -> Tensor:
    return paddle.scale(x, 1.0, y.item()) if _is_number(y, x) else paddle.add(x, _trimmed(y, x))


def _multiply(x: Tensor, y: Tensor) -> Tensor:
    for tensor, factor in ((x, y), (y, x)):
        if _is_number(factor, tensor):
            return paddle.scale(tensor, factor.item(), -0.0)  # adding -0.0 leaves a zero's sign alone
    return paddle.multiply(x, _trimmed(y, x))


def divide(x: Tensor, y: Tensor) -> Tensor:
    if is_float(x):
        return quotient(x, y)
    # Integers round towards zero.
    return paddle.floor_divide(paddle.abs(x), paddle.abs(y)) * paddle.sign(x) * paddle.sign(y)


_BROADCASTING = {
    "elementwise_add": _add,
    "elementwise_sub": paddle.subtract,
    "elementwise_mul": _multiply,
    "elementwise_div": divide,
    "elementwise_mod": paddle.remainder,
    "elementwise_pow": paddle.pow,
    # On a tie, the whole gradient goes to Y, which Paddle 3's own functions would share.
    "elementwise_max": lambda x, y: paddle.where(x > y, x, y),
    "elementwise_min": lambda x, y: paddle.where(x < y, x, y),
    "elementwise_fmax": paddle.fmax,
    "elementwise_fmin": paddle.fmin,
    "less_than": paddle.less_than,
    "less_equal": paddle.less_equal,
    "greater_than": paddle.greater_than,
    "greater_equal": paddle.greater_equal,
    "equal": paddle.equal,
    "not_equal": paddle.not_equal,
}
KERNELS.update({name: _binary(function) for name, function in _BROADCASTING.items()})
plain({name: getattr(paddle, name) for name in ("logical_and", "logical_or", "logical_xor", "logical_not")})
plain({name: getattr(paddle, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")})
plain({name: getattr(paddle, name) for name in ("atan2", "bmm", "dot", "equal_all", "inverse", "lerp", "mv")})


@kernel("elementwise_floordiv")
def floor_divide(op: Settings, x: Tensor, y: Tensor) -> Tensor:
    rounds_down = op.release >= _DIVIDES_DOWNWARDS or is_float(x)
    return _binary(paddle.floor_divide if rounds_down else divide)(op, x, y)


def _affine(x: Tensor, factor: float, bias: float, bias_last: bool) -> Tensor:
    if factor == 1 and not bias:
        return x
    if is_float(x) and factor == 1:
        # paddle.jit.save drops a final scale by 1 together with its bias.
        return x + paddle.full([], bias, x.dtype)
    if is_float(x):
        return paddle.scale(x, factor, bias, bias_last)
    times, plus = (paddle.full([], int(value), "int64") for value in (factor, bias))
    wide = x.astype("int64")  # Paddle cannot multiply the narrowest integers
    return (wide * times + plus if bias_last else (wide + plus) * times).astype(x.dtype)


@kernel("scale")
def scale(op: Settings, x: Tensor) -> Tensor:
    if not isinstance(op.scale, int | float):
        factor = op.scale.astype(x.dtype)
        return (
            _affine(x * factor, 1, op.bias, True)
            if op.bias_after_scale
            else _affine(x, 1, op.bias, True) * factor
        )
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
    product = _product(x, y, op.transpose_X, op.transpose_Y)
    return _affine(product, op.alpha, 0.0, True)


@kernel("cos_sim")
def cos_sim(op: Settings, x: Tensor, y: Tensor) -> Tensor:
    def dot(a: Tensor, b: Tensor) -> Tensor:
        return paddle.sum(a * b, 1, keepdim=True)

    require(x.shape[1:] == y.shape[1:], "the vectors have different sizes")
    x, y = paddle.flatten(x, 1), paddle.flatten(y, 1)
    x_length, y_length = (paddle.sqrt(paddle.clip(dot(a, a), min=_LEAST_SQUARED_LENGTH)) for a in (x, y))
    return quotient(dot(x, y), x_length * y_length)


@kernel("matmul_v2")
def matmul_v2(op: Settings, x: Tensor, y: Tensor) -> Tensor:
    return _product(x, y, op.trans_x, op.trans_y)


@kernel("addmm")
def addmm(op: Settings, addend: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return addend * op.Beta + _product(x, y) * op.Alpha


@kernel("einsum")
def einsum(op: Settings, operands: list[Tensor]) -> Tensor:
    return paddle.einsum(op.equation, *operands)
