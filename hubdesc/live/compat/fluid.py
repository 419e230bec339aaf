"""Private Paddle APIs that Fluid's operators need."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import paddle


def whole_gru(
    x: Any,
    lengths: Sequence[int],
    weight: Any,
    bias: Any,
    activation: str,
    gate_activation: str,
    reverse: bool,
    origin_mode: bool,
) -> Any:
    """Fluid's own GRU kernel, which Paddle 3 still has. For the CPU, with no gradient.

    It checks little, and crashes without rows.
    """
    rows = x.clone()  # the LoD is set in place
    rows.get_tensor().set_lod([list(accumulate(lengths, initial=0))])
    hidden = paddle._C_ops.gru(
        rows, None, weight, bias, activation, gate_activation, reverse, origin_mode, True
    )
    hidden.get_tensor().set_lod([])
    return hidden


def recurrent_layer(
    x: Any, states: list[Any], weights: list[Any], lengths: Any, mode: str, width: int, is_test: bool
) -> tuple[Any, list[Any]]:
    """One layer of an RNN, in one direction or both. With `is_test` it keeps nothing for a gradient."""
    unused = paddle.zeros([1], "uint8")
    both_ways = len(weights) == 8
    output, _, last = paddle._C_ops.rnn(
        x, states, weights, lengths, unused, 0.0, both_ways, weights[0].shape[1], width, 1, mode, 0, is_test
    )
    return output, list(last)


def resize(
    x: Any, method: str, sizes: Sequence[Any], scales: Sequence[float], align_corners: bool, align_mode: int
) -> Any:
    """Resize a channel-first map. `interpolate` refuses some of these options, and overrides others."""
    known = [size if isinstance(size, int) else -1 for size in sizes]
    tensors = None
    if -1 in known:
        tensors = [
            paddle.full([1], size, "int32") if isinstance(size, int) else size.astype("int32").reshape([1])
            for size in sizes
        ]
    depth, height, width = [-1] * (3 - len(known)) + known
    return getattr(paddle._C_ops, f"{method}_interp")(
        x, None, tensors, None, "NCHW", depth, height, width, list(scales), method, align_corners, align_mode
    )


def set_value(x: Any, value: Any, bounds: Sequence[list[Any]], axes: Sequence[list[int]]) -> Any:
    """A copy of `x` with a part replaced: starts, ends and steps; the axes cut, dropped and added."""
    if not paddle.in_dynamic_mode():
        bounds = [paddle.utils.get_int_tensor_list(each) if _has_tensor(each) else each for each in bounds]
    return paddle._C_ops.set_value_with_tensor(x, value, *bounds, *axes)


def _has_tensor(items: Sequence[Any]) -> bool:
    return not all(isinstance(item, int) for item in items)


def take_along_axis(x: Any, index: Any, axis: int) -> Any:
    """Without the public function's broadcasting, which a graph has done already."""
    return paddle._C_ops.take_along_axis(x, index, axis)


def put_along_axis(x: Any, index: Any, values: Any, axis: int, reduce: str) -> Any:
    return paddle._C_ops.put_along_axis(x, index, values, axis, reduce, True)


def multiclass_nms(boxes: Any, scores: Any, counts: Any, *settings: float) -> tuple[Any, Any, Any]:
    """The rows, their indices, and their number for each image."""
    rows, indices, found = paddle._C_ops.multiclass_nms3(boxes, scores, counts, *settings)
    return rows, indices, found


def as_traced(tensor: Any) -> Any:
    """A stored tensor as a value of the trace. Its own methods would compute at once, or crash the trace."""
    return paddle.pir.core._convert_into_value(tensor)


def conv2d(
    x: Any, weight: Any, strides: Any, paddings: Any, algorithm: str, dilations: Any, groups: int
) -> Any:
    """For checked arguments. On small maps, the checks of the public function take much of the time."""
    if groups > 1 and groups == x.shape[1]:
        return paddle._C_ops.depthwise_conv2d(
            x, weight, strides, paddings, algorithm, groups, dilations, "NCHW"
        )
    return paddle._C_ops.conv2d(x, weight, strides, paddings, algorithm, dilations, groups, "NCHW")
