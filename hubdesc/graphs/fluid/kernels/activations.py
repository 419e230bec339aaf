"""Functions of each element, and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable

import paddle
from paddle.nn import functional

from hubdesc.graphs.fluid.kernels.common import Settings, Tensor, along, is_float, kernel, require


def _plain(function: Callable[[Tensor], Tensor]) -> Callable[[Settings, Tensor], Tensor]:
    return lambda op, x: function(x)


for _name, _function in {
    "abs": paddle.abs,
    "exp": paddle.exp,
    "log": paddle.log,
    "relu": functional.relu,
    "sigmoid": functional.sigmoid,
    "softsign": functional.softsign,
    "sqrt": paddle.sqrt,
    "square": paddle.square,
    "tanh": paddle.tanh,
}.items():
    kernel(_name)(_plain(_function))


@kernel("clip")
def clip(op: Settings, x: Tensor) -> Tensor:
    # Unlike paddle.clip, this has no gradient at the bounds, as in Fluid.
    return functional.hardtanh(x, op.min, op.max)


@kernel("elu")
def elu(op: Settings, x: Tensor) -> Tensor:
    return functional.elu(x, op.alpha)


@kernel("gelu")
def gelu(op: Settings, x: Tensor) -> Tensor:
    return functional.gelu(x, approximate=op.approximate)


@kernel("hard_sigmoid")
def hard_sigmoid(op: Settings, x: Tensor) -> Tensor:
    return functional.hardsigmoid(x, op.slope, op.offset)


@kernel("hard_swish")
def hard_swish(op: Settings, x: Tensor) -> Tensor:
    if (op.threshold, op.scale, op.offset) == (6, 6, 3):
        return functional.hardswish(x)
    return functional.hardtanh(x + op.offset, 0.0, op.threshold) * x / op.scale


@kernel("leaky_relu")
def leaky_relu(op: Settings, x: Tensor) -> Tensor:
    # The two differ only in the gradient at 0, which is alpha in Fluid.
    return functional.leaky_relu(x, op.alpha) if x.stop_gradient else paddle.where(x > 0, x, x * op.alpha)


@kernel("pow")
def power(op: Settings, x: Tensor) -> Tensor:
    require(is_float(x) or 0 <= op.factor < 64, "an integer's power must lie between 0 and 63")
    return paddle.pow(x, op.factor if is_float(x) else int(op.factor))


@kernel("prelu")
def prelu(op: Settings, x: Tensor, alpha: Tensor) -> Tensor:
    shape = {"all": [1], "channel": x.shape[1:2], "element": x.shape[1:]}[op.mode]
    require(-1 in shape or math.prod(alpha.shape) == math.prod(shape), f"Alpha does not fit mode {op.mode!r}")
    slopes = paddle.reshape(alpha, shape) if op.mode == "element" else along(alpha, 1, x.ndim)
    return paddle.where(x > 0, x, x * slopes)


@kernel("relu6")
def relu6(op: Settings, x: Tensor) -> Tensor:
    return functional.relu6(x) if op.threshold == 6 else functional.hardtanh(x, 0.0, op.threshold)


@kernel("softmax")
def softmax(op: Settings, x: Tensor) -> Tensor:
    return functional.softmax(x, op.axis)


@kernel("swish")
def swish(op: Settings, x: Tensor) -> Tensor:
    return functional.silu(x) if op.beta == 1 else x * functional.sigmoid(x * op.beta)
