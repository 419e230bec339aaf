"""Reshaping, repeating, joining and splitting tensors."""

from __future__ import annotations

import functools

import numpy as np
import paddle
from paddle.nn import functional

from hubdesc.graphs.fluid.kernels.common import (
    KERNELS,
    Settings,
    Tensor,
    constant,
    dense,
    kernel,
    known_sizes,
    on_host,
    packed,
    plain,
    require,
    size,
    without_axes,
)
from hubdesc.programs.fluid.graph import DTYPES
from hubdesc.ragged import Ragged

plain({"assign": lambda x: x, "memcpy": lambda x: x, "share_data": lambda x: x.detach()})
KERNELS.update(
    cast=lambda op, x: paddle.cast(x, DTYPES[op.out_dtype]),
    diag_v2=lambda op, x: paddle.diag(x, op.offset, op.padding_value),
    diagonal=lambda op, x: paddle.diagonal(x, op.offset, op.axis1, op.axis2),
    expand_v2=lambda op, x: paddle.expand(x, list(op.shape)),
    flatten_contiguous_range=lambda op, x: paddle.flatten(x, op.start_axis, op.stop_axis),
    roll=lambda op, x: paddle.roll(x, packed(op.shifts), list(op.axis) or None),
    stack=lambda op, parts: paddle.stack(parts, op.axis),
    tile=lambda op, x: paddle.tile(x, list(op.repeat_times)),
    tril_triu=lambda op, x: (paddle.tril if op.lower else paddle.triu)(x, op.diagonal),
)


@kernel("reshape", "reshape2")
def reshape(op: Settings, x: Tensor) -> Tensor:
    shape = list(op.shape)
    if paddle.in_dynamic_mode():
        # Paddle 3 takes a 0 literally when the tensor is empty.
        shape[: x.ndim] = [wanted or present for wanted, present in zip(shape, x.shape, strict=False)]
    return paddle.reshape(x, shape)


@kernel("flatten", "flatten2")
def flatten(op: Settings, x: Tensor) -> Tensor:
    require(op.axis <= x.ndim, "the axis is out of range")
    if op.axis in (0, x.ndim):
        return paddle.reshape(x, [-1, 1] if op.axis else [1, -1])
    return paddle.flatten(paddle.flatten(x, op.axis), 0, op.axis - 1)


@kernel("squeeze", "squeeze2")
def squeeze(op: Settings, x: Tensor) -> Tensor:
    if op.axes and x.ndim:
        return without_axes(x, [axis % x.ndim for axis in op.axes if x.shape[axis] in (1, -1)])
    return without_axes(x, [axis for axis, n in enumerate(known_sizes(x.shape)) if n == 1])


@kernel("unsqueeze", "unsqueeze2")
def unsqueeze(op: Settings, x: Tensor) -> Tensor:
    return paddle.unsqueeze(x, list(op.axes)) if op.axes else x


@kernel("transpose", "transpose2")
def transpose(op: Settings, x: Tensor) -> Tensor:
    order = [axis + x.ndim if axis < 0 else axis for axis in op.axis]
    require(sorted(order) == list(range(x.ndim)), "axis is no permutation of the input's axes")
    return paddle.transpose(x, order)


@kernel("flip", "reverse")
def flip(op: Settings, x: Tensor) -> Tensor:
    require(all(-x.ndim <= axis < x.ndim for axis in op.axis), "an axis is out of range")
    return paddle.flip(x, list(op.axis))


@kernel("expand")
def expand(op: Settings, x: Tensor) -> Tensor:
    require(len(op.expand_times) == x.ndim, "it needs one count for each axis")
    return paddle.tile(x, list(op.expand_times))


@kernel("expand_as_v2")
def expand_as(op: Settings, x: Tensor, like: Tensor | None) -> Tensor:
    shape = op.target_shape if like is None else [size(like, axis) for axis in range(like.ndim)]
    return paddle.expand(x, list(shape))


@kernel("broadcast_tensors")
def broadcast(op: Settings, parts: list[Tensor]) -> list[Tensor]:
    # Paddle's own crashes in backward when one of the results is not used.
    like = functools.reduce(paddle.logical_or, (paddle.zeros_like(part, "bool") for part in parts))
    return [expand_as(op, part, like) for part in parts]


@kernel("repeat_interleave")
def repeat_interleave(op: Settings, x: Tensor, counts: Tensor | None) -> Tensor:
    return paddle.repeat_interleave(x, op.Repeats if counts is None else counts, op.dim)


@kernel("concat")
def concat(op: Settings, parts: list[Tensor | Ragged]) -> Tensor | Ragged:
    tensors = list(map(dense, parts))
    if op.paddle2 and any(0 not in tensor.shape for tensor in tensors):
        tensors = [tensor for tensor in tensors if 0 not in tensor.shape]  # whatever their other sizes
    if all(0 in tensor.shape for tensor in tensors):  # which Paddle 3.0 refuses
        joined = constant(np.concatenate(list(map(on_host, tensors)), op.axis))
    else:
        joined = paddle.concat(tensors, op.axis)
    if all(isinstance(part, Ragged) for part in parts) and op.axis % joined.ndim == 0:
        return Ragged(joined, [length for part in parts for length in part.lengths])
    return joined


@kernel("split")
def split(op: Settings, x: Tensor) -> list[Tensor]:
    require(
        op.num <= x.shape[op.axis] or x.shape[op.axis] == -1, "it has more parts than the axis has room for"
    )
    sections = list(op.sections)
    for place, length in enumerate(op.sections):
        if type(length) is int and length == -1:
            # Paddle's predictor cuts in the wrong places when it is left to work this out.
            sections[place] = size(x, op.axis) - sum(sections[:place] + sections[place + 1 :])
    return list(paddle.split(x, op.num or sections, op.axis))


@kernel("unbind", "unstack")
def unbind(op: Settings, x: Tensor) -> list[Tensor]:
    known_sizes([x.shape[op.axis]])
    return list(paddle.unbind(x, op.axis))


@kernel("pad")
def pad(op: Settings, x: Tensor) -> Tensor:
    require(len(op.paddings) == 2 * x.ndim, "it needs two paddings for each axis")
    return functional.pad(x, list(op.paddings), value=op.pad_value)
