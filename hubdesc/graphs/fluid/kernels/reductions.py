"""Sums and extremes along axes, and sorting."""

from __future__ import annotations

from collections.abc import Callable

import paddle

from hubdesc.graphs.fluid.kernels.arithmetic import divide
from hubdesc.graphs.fluid.kernels.common import (
    KERNELS,
    Settings,
    Tensor,
    is_float,
    kernel,
    plain,
)
from hubdesc.live.compat import fluid as native
from hubdesc.programs.fluid.graph import DTYPES


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(op: Settings, x: Tensor) -> Tensor:
        return function(x, _axes(op, x), keepdim=op.keep_dim)

    return run


def _axes(op: Settings, x: Tensor) -> list[int]:
    return list(range(x.ndim) if op.reduce_all or not op.dim or not x.ndim else op.dim)


def _sum(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    total = paddle.sum(x, axes, keepdim=keepdim)
    return total if is_float(x) else total.astype(x.dtype)


def _mean(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    if is_float(x):
        return paddle.mean(x, axes, keepdim=keepdim)
    return divide(_sum(x, axes, keepdim), _sum(paddle.ones_like(x), axes, keepdim))


def _extreme(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
        if x.stop_gradient or not axes:
            return function(x, axes, keepdim=keepdim)
        best = function(x.detach(), axes, keepdim=True)
        if is_float(x):
            # Adds zero, but gives each of several winners the whole gradient, as Fluid does.
            winners = paddle.logical_and(x == best, paddle.isfinite(x))
            best = best + paddle.sum(
                paddle.where(winners, x - best, paddle.zeros_like(x)), axes, keepdim=True
            )
        return best if keepdim else paddle.squeeze(best, axes)

    return run


def _frobenius_norm(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    return paddle.sqrt(paddle.sum(x * x, axes, keepdim=keepdim))


_REDUCTIONS = {
    "frobenius_norm": _frobenius_norm,
    "reduce_all": paddle.all,
    "reduce_amax": paddle.amax,
    "reduce_amin": paddle.amin,
    "reduce_any": paddle.any,
    "reduce_max": _extreme(paddle.max),
    "reduce_mean": _mean,
    "reduce_min": _extreme(paddle.min),
    "reduce_prod": paddle.prod,
}
KERNELS.update({name: _reduction(function) for name, function in _REDUCTIONS.items()})
plain({"mean": paddle.mean})


@kernel("reduce_sum")
def reduce_sum(op: Settings, x: Tensor) -> Tensor:
    if op.out_dtype != -1:
        return _sum(x.astype(DTYPES[op.out_dtype]), _axes(op, x), op.keep_dim)
    # Paddle 2 widens int32 and bool.
    return (paddle.sum if op.paddle2 else _sum)(x, _axes(op, x), keepdim=op.keep_dim)


@kernel("logsumexp")
def logsumexp(op: Settings, x: Tensor) -> Tensor:
    return paddle.logsumexp(x, None if op.reduce_all else list(op.axis), op.keepdim)


@kernel("p_norm")
def p_norm(op: Settings, x: Tensor) -> Tensor:
    return paddle.linalg.vector_norm(x, op.porder, None if op.asvector else op.axis, op.keepdim)


@kernel("cumsum")
def cumsum(op: Settings, x: Tensor) -> Tensor:
    x, axis = (paddle.flatten(x), 0) if op.flatten else (x, op.axis)
    x = paddle.flip(x, axis) if op.reverse else x
    sums = paddle.cumsum(x, axis).astype(x.dtype)
    if op.exclusive:
        zero = paddle.zeros_like(paddle.slice(sums, [axis], [0], [1]))
        sums = paddle.slice(paddle.concat([zero, sums], axis), [axis], [0], [-1])
    return paddle.flip(sums, axis) if op.reverse else sums


@kernel("cumprod")
def cumprod(op: Settings, x: Tensor) -> Tensor:
    return paddle.cumprod(x, op.dim)


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(op: Settings, x: Tensor) -> Tensor:
        return function(x, None if op.flatten else op.axis, op.keepdims, DTYPES.get(op.dtype, "int64"))

    return run


KERNELS.update(arg_max=_position(paddle.argmax), arg_min=_position(paddle.argmin))


@kernel("argsort")
def argsort(op: Settings, x: Tensor) -> tuple[Tensor, Tensor]:
    order = paddle.argsort(x, op.axis, op.descending, op.stable)
    return native.take_along_axis(x, order, op.axis % x.ndim), order


@kernel("top_k")
def top_k(op: Settings, x: Tensor) -> tuple[Tensor, Tensor]:
    values, indices = paddle.topk(x, op.k)
    return values, indices


@kernel("top_k_v2")
def top_k_v2(op: Settings, x: Tensor) -> tuple[Tensor, Tensor]:
    values, indices = paddle.topk(x, op.k, op.axis, op.largest)
    return values, indices


@kernel("searchsorted")
def searchsorted(op: Settings, bounds: Tensor, values: Tensor) -> Tensor:
    return paddle.searchsorted(bounds, values, op.out_int32, op.right)


@kernel("unique")
def unique(op: Settings, x: Tensor) -> tuple[Tensor, ...]:
    return tuple(paddle.unique(x, True, True, True, op.axis[0] if op.axis else None, DTYPES[op.dtype]))
