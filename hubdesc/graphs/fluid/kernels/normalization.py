"""Normalizing by batch, layer, group or neighbourhood."""

from __future__ import annotations

import math

import paddle
from paddle.nn import functional

from hubdesc.graphs.fluid.kernels.common import (
    Settings,
    Tensor,
    along,
    channels_first,
    kernel,
    known_sizes,
    quotient,
    require,
    size,
)


def _require_one_each(count: int, *vectors: Tensor | None) -> None:
    for vector in vectors:
        if vector is not None and count != -1 and vector.shape != [count]:
            raise ValueError(f"a parameter has shape {vector.shape}, but there are {count} values to scale")


@kernel("affine_channel")
def affine_channel(op: Settings, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    axis = 1 if op.data_layout == "NCHW" else x.ndim - 1
    _require_one_each(x.shape[axis], scale, bias)
    return x * along(scale, axis, x.ndim) + along(bias, axis, x.ndim)


@kernel("batch_norm", "sync_batch_norm")
@channels_first  # a traced channel-last norm can leave the process's later predictors in that layout
def batch_norm(
    op: Settings,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    held: bool | None,
) -> Tensor:
    _require_one_each(x.shape[1], mean, variance)
    learning = not (op.use_global_stats if held is None else held) and (training or op.trainable_statistics)
    if learning and not training:
        mean, variance = mean.clone(), variance.clone()  # only train mode moves them
    return functional.batch_norm(x, mean, variance, scale, bias, learning, op.momentum, op.epsilon)


@kernel("layer_norm")
def layer_norm(op: Settings, x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    axis = op.begin_norm_axis
    require(axis < x.ndim, "begin_norm_axis is out of range")
    # A traced input may have lost a size that the parameters still tell.
    sizes = (
        list(scale.shape)
        if scale is not None and list(x.shape[axis:]) == [-1]
        else known_sizes(x.shape[axis:])
    )
    _require_one_each(math.prod(sizes), scale, bias)
    if len(sizes) == 1:
        return functional.layer_norm(x, sizes, scale, bias, op.epsilon)
    flat = functional.layer_norm(paddle.flatten(x, axis), [math.prod(sizes)], scale, bias, op.epsilon)
    return paddle.reshape(flat, [0] * axis + sizes)


@kernel("group_norm")
@channels_first
def group_norm(op: Settings, x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    (channels,) = known_sizes(x.shape[1:2])
    require(channels % op.groups == 0, "the channels do not divide into the groups")
    _require_one_each(channels, scale, bias)
    scale = paddle.ones([channels], x.dtype) if scale is None else scale
    bias = paddle.zeros([channels], x.dtype) if bias is None else bias
    return functional.group_norm(x, op.groups, op.epsilon, scale, bias)


@kernel("instance_norm")
def instance_norm(op: Settings, x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    _require_one_each(x.shape[1], scale, bias)
    if not (x.stop_gradient and paddle.in_dynamic_mode() and paddle.is_grad_enabled()):
        return functional.instance_norm(x, weight=scale, bias=bias, eps=op.epsilon)
    # Paddle's gradient fails where only the parameters take one.
    x = functional.instance_norm(x, eps=op.epsilon)
    x = x if scale is None else x * along(scale, 1, x.ndim)
    return x if bias is None else x + along(bias, 1, x.ndim)


@kernel("spectral_norm")
def spectral_norm(op: Settings, weight: Tensor, left: Tensor, right: Tensor) -> Tensor:
    def unit(vector: Tensor) -> Tensor:
        return quotient(vector, paddle.sqrt(paddle.sum(vector * vector)) + op.eps)

    matrix = paddle.flatten(paddle.moveaxis(weight, op.dim, 0), 1)
    for _ in range(op.power_iters):
        right = unit(paddle.matmul(left, matrix))
        left = unit(paddle.matmul(matrix, right))
    return quotient(weight, paddle.sum(left.detach() * paddle.matmul(matrix, right.detach())))


@kernel("norm")
def norm(op: Settings, x: Tensor) -> tuple[Tensor, Tensor]:
    length = paddle.sqrt(paddle.sum(x * x, op.axis, keepdim=True) + op.epsilon)
    return quotient(x, length), length


@kernel("lrn")
@channels_first
def local_response_norm(op: Settings, x: Tensor) -> Tensor:
    require(x.ndim == 4, "the input must have 4 axes")
    squares = paddle.unsqueeze(paddle.flatten(x * x, 2), 1)
    means = functional.avg_pool2d(squares, [op.n, 1], 1, [op.n // 2, 0], exclusive=False)
    sums = paddle.reshape(means, [size(x, axis) for axis in range(4)]) * float(op.n)
    return x * paddle.pow(sums * op.alpha + op.k, -op.beta)
