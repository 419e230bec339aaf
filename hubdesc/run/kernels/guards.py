"""What stands between a step and Paddle's eager kernel, where that would read out of bounds, crash or fail.

Each takes the kernel, and then the step's arguments.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import paddle

from hubdesc.ragged import Ragged
from hubdesc.run.kernels.common import Kernel, Tensor, constant, on_host, require

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def _require_inside(index: Tensor, length: Any) -> bool:
    """Returns whether some index counts from the end."""
    places = on_host(index)
    require(((places >= -length) & (places < length)).all(), "an index is out of range")
    return bool((places < 0).any())


def _gather(run: Kernel, x: Tensor, index: Tensor, axis: int) -> Tensor:
    if index.ndim != 1:
        _require_inside(index, x.shape[axis])
        return run(x, index, axis)
    # In Paddle 3.0 the gradient of a gather along another axis is wrong.
    return _index_select(paddle.index_select if axis % x.ndim else run, x, index, axis)


def _index_select(run: Kernel, x: Tensor, index: Tensor, axis: int) -> Tensor:
    if _require_inside(index, x.shape[axis]):
        index = paddle.where(index < 0, index + x.shape[axis], index)
    if not index.size and paddle.__version__.startswith("3.0."):
        return paddle.zeros([0 if at == axis % x.ndim else n for at, n in enumerate(x.shape)], x.dtype)
    return run(x, index, axis % x.ndim)


def _by_points(run: Kernel, x: Tensor, index: Tensor, *updates: Tensor) -> Tensor:
    require(index.ndim and index.shape[-1] <= x.ndim, "an index has more numbers than the input has axes")
    _require_inside(index, np.array(x.shape[: index.shape[-1]], "int64"))
    if 0 in index.shape[:-1] and not updates:
        return paddle.zeros([*index.shape[:-1], *x.shape[index.shape[-1] :]], x.dtype)
    return run(x, index, *updates)


def _scatter(run: Kernel, x: Tensor, index: Tensor, *rest: Any) -> Tensor:
    _require_inside(index, x.shape[0])
    return run(x, index, *rest)


def _index_add(run: Kernel, x: Tensor, index: Tensor, values: Tensor, axis: int) -> Tensor:
    _require_inside(index, x.shape[axis])
    return run(x, index, values, axis)


def _along_an_axis(run: Kernel, x: Tensor, index: Tensor, *rest: Any) -> Tensor:
    axis = rest[0] if len(rest) == 1 else rest[1]  # after the values, if it puts some
    require(x.ndim == index.ndim, "the index must have as many axes as the input")
    others = (pair for at, pair in enumerate(zip(x.shape, index.shape, strict=True)) if at != axis % x.ndim)
    require(all(count <= length for length, count in others), "the index is larger than the input")
    _require_inside(index, x.shape[axis])
    return run(x, index, *rest)


def _index_put(run: Kernel, x: Tensor, indices: list[Tensor], *rest: Any) -> Tensor:
    axis = 0
    for index in indices:
        if index.dtype != paddle.bool:
            _require_inside(index, x.shape[axis])
        axis += index.ndim if index.dtype == paddle.bool else 1
    return run(x, indices, *rest)


def _unpool(run: Kernel, x: Tensor, places: Tensor, *rest: Any) -> Tensor:
    require(on_host(places).min(initial=0) >= 0, "an index is negative")
    return run(x, places, *rest)


def where(run: Kernel, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Only the public function broadcasts."""
    return (run if condition.shape == x.shape == y.shape else paddle.where)(condition, x, y)


def concat(run: Kernel, parts: list[Tensor], axis: Any) -> Tensor:
    """An empty part counts for nothing, whatever its other sizes."""
    filled = [part for part in parts if 0 not in part.shape]
    if filled or not paddle.in_dynamic_mode():
        return run(filled or parts, axis)
    return constant(np.concatenate(list(map(on_host, parts)), axis), parts[0])  # which Paddle 3.0 refuses


def _slice(run: Kernel, x: Tensor, axes: list[int], starts: list[int], ends: list[int], *rest: Any) -> Tensor:
    """An index i is written as i:i+1. Where that is -1:0, the eager kernel takes the first item."""
    if -1 in starts:
        bounds = zip(axes, starts, ends, strict=True)
        ends = [
            x.shape[axis] if (start, end) == (-1, 0) and axis in rest[1] else end
            for axis, start, end in bounds
        ]
    return run(x, axes, starts, ends, *rest)


def _split(run: Kernel, x: Tensor, parts: int | list[int], axis: int) -> Any:
    fits = not isinstance(parts, int) or parts <= max(x.shape[axis], 2**10)
    require(fits, "it has more parts than the axis has room for")
    return run(x, parts, axis + x.ndim if axis < 0 else axis)


def einsum(run: Kernel, operands: list[Tensor], equation: str) -> Any:
    """Only the public function spells an ellipsis out."""
    return (paddle.einsum(equation, *operands), None, None) if "..." in equation else run(operands, equation)


def _temporal_shift(run: Kernel, x: Tensor, segments: int, *rest: Any) -> Tensor:
    require(x.shape[0] % segments == 0, "the batch is no multiple of seg_num")
    return run(x, segments, *rest)


def _deformable_conv(
    run: Kernel, x: Tensor, offsets: Tensor, weight: Tensor, mask: Tensor, *rest: Any
) -> Tensor:
    batches = {each.shape[0] for each in (x, offsets, mask) if each is not None}
    require(len(batches) == 1, "the offsets or the mask are for a batch of another size")
    return run(x, offsets, weight, mask, *rest)


def _batch_norm(run: Kernel, x: Tensor, mean: Tensor, variance: Tensor, *rest: Any) -> Any:
    channels = x.shape[1 if rest[5].startswith("NC") else -1]
    require(mean.size == variance.size == channels, "its statistics do not fit the channels")
    return run(x, mean, variance, *rest)


def _affine_channel(run: Kernel, x: Tensor, scale: Tensor, bias: Tensor, layout: str) -> Tensor:
    return run(x, scale, bias, layout) if x.size else x * scale.sum() + bias.sum()


def _group_norm(
    run: Kernel, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float, groups: int, layout: str
) -> Tensor:
    channels = x.shape[1 if layout.startswith("NC") else -1]
    require(channels % groups == 0, "the channels do not divide into the groups")
    scale = paddle.ones([channels], x.dtype) if scale is None else scale
    bias = paddle.zeros([channels], x.dtype) if bias is None else bias
    return run(x, scale, bias, epsilon, groups, layout)


def _rnn(
    run: Kernel, x: Tensor, states: list[Tensor], weights: list[Tensor], lengths: Tensor, *rest: Any
) -> Any:
    scratch, rate, both_ways, input_size, width, layers, mode, seed, is_test = rest
    require(x.ndim == 3 and 0 not in x.shape, "the input needs steps, a batch and features")
    (steps, batch, features), ways, rows = x.shape, 1 + both_ways, _GATES[mode] * width
    require(len(weights) == 4 * ways * layers, "the number of weights does not fit the layers")
    require(len(states) == 1 + (mode == "LSTM"), "the number of states does not fit the mode")
    fans = [features] * ways + [ways * width] * (ways * (layers - 1))
    shapes = [[rows, n] for fan in fans for n in (fan, width)] + [[rows]] * (2 * len(fans))
    require([list(weight.shape) for weight in weights] == shapes, "the weights do not fit the input")
    require(all(list(s.shape) == [len(fans), batch, width] for s in states), "a state does not fit the input")
    if lengths is not None:
        counts = on_host(lengths)
        require(counts.shape == (batch,), "it needs one length for each sequence")
        require(((counts >= 0) & (counts <= steps)).all(), "a length is negative, or beyond the input's")
    if is_test and paddle.is_grad_enabled():  # under is_test it keeps nothing for a gradient
        rate, is_test = 0.0, False
    return run(
        x, states, weights, lengths, scratch, rate, both_ways, input_size, width, layers, mode, seed, is_test
    )


def _eigvalsh(run: Kernel, x: Tensor, triangle: str, is_test: bool) -> Any:
    return run(x, triangle, is_test and x.stop_gradient)  # under is_test it keeps nothing for a gradient


def _qr(run: Kernel, x: Tensor, mode: str) -> Any:
    return run(x, "reduced" if mode == "r" else mode)  # which has the same R, and a gradient


def _viterbi_decode(
    run: Kernel, scores: Tensor, transitions: Tensor, lengths: Tensor, with_ends: bool
) -> Any:
    (batch, steps, tags), counts = scores.shape, on_host(lengths)
    require(list(transitions.shape) == [tags, tags] and counts.shape == (batch,), "the shapes disagree")
    require(counts.min() >= 0 and 0 < counts.max() <= steps, "a length does not fit the input")
    return run(scores, transitions, lengths, with_ends)


def _by_image(boxes: Tensor, counts: Tensor | None) -> int:
    """The number of images."""
    return 1 if counts is None else len(Ragged(boxes, on_host(counts).ravel()).lengths)


def _pool_regions(
    run: Kernel, x: Tensor, boxes: Tensor, counts: Tensor, height: int, width: int, *rest: Any
) -> Tensor:
    require(np.isfinite(on_host(boxes)).all(), "a region is not finite")
    require(_by_image(boxes, counts) == x.shape[0], "the regions need one count for each image")
    if not boxes.shape[0]:
        return paddle.zeros([0, x.shape[1], height, width], x.dtype)
    return run(x, boxes, counts, height, width, *rest)


def _match(run: Kernel, distances: Tensor | Ragged, *rest: Any) -> Any:
    """Each sequence of rows is matched alone."""
    if not isinstance(distances, Ragged):
        return run(distances, *rest)
    matches = (run(rows, *rest) for rows in paddle.split(distances.data, list(distances.lengths)))
    return tuple(map(paddle.concat, zip(*matches, strict=True)))


def _distribute(run: Kernel, boxes: Tensor, counts: Tensor, *rest: Any) -> Any:
    require(boxes.shape[1:] == [4] and _by_image(boxes, counts), "a box must have 4 numbers")
    return run(boxes, counts, *rest)


def _suppress(run: Kernel, boxes: Tensor, scores: Tensor, *rest: Any) -> Any:
    fitting = [scores.shape[0], scores.shape[-1]] if scores.ndim == 3 else list(scores.shape)
    require(list(boxes.shape[:-1]) == fitting and boxes.shape[-1] >= 4, "the boxes do not fit the scores")
    if scores.ndim != 3:
        _by_image(boxes, rest[0])
    return run(boxes, scores, *rest)


def _propose(
    run: Kernel, scores: Tensor, deltas: Tensor, sizes: Tensor, anchors: Tensor, spreads: Tensor, *rest: Any
) -> Any:
    batch, kinds, height, width = scores.shape
    fitting = list(deltas.shape) == [batch, 4 * kinds, height, width] and list(sizes.shape) == [batch, 2]
    counts = {math.prod(anchors.shape), math.prod(spreads.shape), 4 * kinds * height * width}
    require(fitting and len(counts) == 1, "the inputs' shapes disagree")
    return run(scores, deltas, sizes, anchors, spreads, *rest)


GUARDS: Mapping[str, Kernel] = {
    **dict.fromkeys(("gather_nd", "scatter_nd_add"), _by_points),
    **dict.fromkeys(("matrix_nms", "multiclass_nms3"), _suppress),
    **dict.fromkeys(("put_along_axis", "take_along_axis"), _along_an_axis),
    **dict.fromkeys(("roi_align", "roi_pool"), _pool_regions),
    **dict.fromkeys(("split", "split_with_num"), _split),
    "affine_channel": _affine_channel,
    "batch_norm": _batch_norm,
    "bipartite_match": _match,
    "concat": concat,
    "deformable_conv": _deformable_conv,
    "distribute_fpn_proposals": _distribute,
    "eigvalsh": _eigvalsh,
    "einsum": einsum,
    "gather": _gather,
    "generate_proposals": _propose,
    "group_norm": _group_norm,
    "index_add": _index_add,
    "index_put": _index_put,
    "index_select": _index_select,
    "qr": _qr,
    "rnn": _rnn,
    "scatter": _scatter,
    "slice": _slice,
    "temporal_shift": _temporal_shift,
    "unpool": _unpool,
    "viterbi_decode": _viterbi_decode,
    "where": where,
}
