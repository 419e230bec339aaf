"""Pooling regions, and Paddle 2's choices among boxes. The number of each image's boxes may be a tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle

from hubdesc.graphs.fluid.kernels.common import (
    Settings,
    Tensor,
    constant,
    dense,
    kernel,
    on_host,
    require,
)
from hubdesc.live.compat import fluid as native
from hubdesc.ragged import Ragged


def lengths_by_image(regions: Tensor | Ragged, counts: Tensor | None) -> Sequence[int]:
    if counts is not None:
        return Ragged(dense(regions), on_host(counts).ravel()).lengths
    require(isinstance(regions, Ragged), "the regions need LoD, or their number for each image")
    return regions.lengths


def _with_lengths(rows: Tensor, counts: Tensor, is_wanted: bool) -> Tensor | Ragged:
    """A graph that does not take the counts finds them in the rows' LoD."""
    return rows if is_wanted else Ragged(rows, on_host(counts))


def _pooled(
    op: Settings, x: Tensor, regions: Tensor | Ragged, counts: Tensor | None, pool: Callable[..., Tensor]
) -> Tensor:
    boxes, sizes = dense(regions).detach(), (op.pooled_height, op.pooled_width)
    if paddle.in_dynamic_mode() or counts is None:
        require(np.isfinite(on_host(boxes)).all(), "a region is not finite")
        lengths = lengths_by_image(regions, counts)
        require(len(lengths) == x.shape[0], "the regions need one sequence for each image")
        if not boxes.shape[0]:
            return paddle.zeros([0, x.shape[1], *sizes], x.dtype)
        counts = constant(np.array(lengths, "int32"))
    return pool(x, boxes, counts, sizes, op.spatial_scale)


@kernel("roi_align")
def roi_align(op: Settings, x: Tensor, regions: Tensor | Ragged, counts: Tensor | None) -> Tensor:
    pool = functools.partial(
        paddle.vision.ops.roi_align, sampling_ratio=op.sampling_ratio, aligned=op.aligned
    )
    return _pooled(op, x, regions, counts, pool)


@kernel("roi_pool")
def roi_pool(op: Settings, x: Tensor, regions: Tensor | Ragged, counts: Tensor | None) -> Tensor:
    return _pooled(op, x, regions, counts, paddle.vision.ops.roi_pool)


def _require_scores(boxes: Tensor, scores: Tensor) -> None:
    """Paddle's kernels read out of bounds where these disagree."""
    fitting = [scores.shape[0], scores.shape[-1], 4] if scores.ndim == 3 else [*scores.shape, 4]
    require(not paddle.in_dynamic_mode() or list(boxes.shape) == fitting, "the boxes do not fit the scores")


@kernel("multiclass_nms3")
def multiclass_nms(op: Settings, boxes: Tensor, scores: Tensor, counts: Tensor | None) -> tuple[Any, ...]:
    _require_scores(boxes, scores)
    if scores.ndim != 3 and paddle.in_dynamic_mode():
        lengths_by_image(boxes, counts)
    limits = op.score_threshold, op.nms_top_k, op.keep_top_k, op.nms_threshold
    rows, indices, found = native.multiclass_nms(
        boxes,
        scores,
        None if scores.ndim == 3 else counts,
        *limits,
        op.normalized,
        op.nms_eta,
        op.background_label,
    )
    return _with_lengths(rows, found, "NmsRoisNum" in op.filled_outputs), indices, found


@kernel("matrix_nms")
def matrix_nms(op: Settings, boxes: Tensor, scores: Tensor) -> tuple[Any, ...]:
    _require_scores(boxes, scores)
    limits = op.score_threshold, op.post_threshold, op.nms_top_k, op.keep_top_k
    rows, found, indices = paddle.vision.ops.matrix_nms(
        boxes, scores, *limits, op.use_gaussian, op.gaussian_sigma, op.background_label, op.normalized, True
    )
    return _with_lengths(rows, found, "RoisNum" in op.filled_outputs), indices, found


@kernel("nms")
def nms(op: Settings, boxes: Tensor) -> Tensor:
    return paddle.vision.ops.nms(boxes, op.iou_threshold)


@kernel("generate_proposals_v2")
def generate_proposals(op: Settings, *inputs: Tensor) -> tuple[Any, ...]:
    scores, deltas, image_sizes, anchors, spreads = inputs
    if paddle.in_dynamic_mode():
        batch, kinds, height, width = scores.shape
        fitting = list(deltas.shape) == [batch, 4 * kinds, height, width] and list(image_sizes.shape) == [
            batch,
            2,
        ]
        counts = {math.prod(anchors.shape), math.prod(spreads.shape), 4 * kinds * height * width}
        require(fitting and len(counts) == 1, "the inputs' shapes disagree")
    limits = op.pre_nms_topN, op.post_nms_topN, op.nms_thresh, op.min_size, op.eta
    *lists, found = paddle.vision.ops.generate_proposals(*inputs, *limits, op.pixel_offset, True)
    return *(_with_lengths(rows, found, "RpnRoisNum" in op.filled_outputs) for rows in lists), found
