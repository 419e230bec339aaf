"""Simulated quantization. The stored scales hold, and a gradient passes straight through rounding."""

from __future__ import annotations

import paddle

from hubdesc.graphs.fluid.kernels.activations import rounded
from hubdesc.graphs.fluid.kernels.common import (
    Settings,
    Tensor,
    along,
    kernel,
    plain,
    quotient,
)

_TINY_SCALE = 1e-30


def _most(op: Settings) -> float:
    return float(2 ** (op.bit_length - 1) - 1)


def _levels(op: Settings, x: Tensor, scale: Tensor) -> Tensor:
    """`x` as whole numbers, of which `scale` is the largest. The order of operations decides the halves."""
    most = _most(op)
    factor = paddle.reciprocal(paddle.where(scale <= _TINY_SCALE, scale + 1e-6, scale)) * most
    if op.round_type == 0:
        whole = paddle.clip(rounded(x.detach() * factor, to_even=True), -most - 1, most)
    else:
        whole = rounded(paddle.maximum(paddle.minimum(x.detach(), scale), -scale) * factor, to_even=False)
    return whole if x.stop_gradient else whole + (x - x.detach()) * factor


def _values(op: Settings, levels: Tensor, scale: Tensor) -> Tensor:
    return quotient(levels.astype(scale.dtype) * scale, paddle.full([], _most(op), scale.dtype))


def _by_channel(op: Settings, x: Tensor, scale: Tensor) -> Tensor:
    if op.quant_axis < 0:
        return paddle.reshape(scale.detach(), [])
    return along(scale.detach(), op.quant_axis, x.ndim)


@kernel("quantize_linear")
def quantize(op: Settings, x: Tensor, scale: Tensor, *unused: Tensor) -> Tensor:
    return x if op.only_observer else _levels(op, x, _by_channel(op, x, scale))


@kernel("dequantize_linear")
def dequantize(op: Settings, x: Tensor, scale: Tensor, *unused: Tensor) -> Tensor:
    return x if op.only_observer else _values(op, x, _by_channel(op, x, scale))


@kernel("fake_quantize_dequantize_moving_average_abs_max")
def with_scale(op: Settings, x: Tensor, scale: Tensor, *unused: Tensor) -> Tensor:
    return _values(op, _levels(op, x, scale.detach()), scale.detach())


@kernel("fake_quantize_dequantize_abs_max")
def with_own_scale(op: Settings, x: Tensor) -> Tensor:
    return with_scale(op, x, paddle.max(paddle.abs(x)))


@kernel("fake_channel_wise_quantize_dequantize_abs_max")
def with_own_scales(op: Settings, x: Tensor) -> Tensor:
    others = [axis for axis in range(x.ndim) if axis != op.quant_axis]
    return with_scale(op, x, paddle.max(paddle.abs(x), others, keepdim=True) if others else paddle.abs(x))


plain({"moving_average_abs_max_scale": lambda x, *unused: x})
