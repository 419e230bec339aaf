"""Choosing among boxes. These have no gradient, and run in NumPy."""

from __future__ import annotations

import math

import numpy as np

from hubdesc.graphs.fluid.kernels.common import (
    Array,
    Settings,
    Tensor,
    constant,
    dense,
    kernel,
    layout,
    on_host,
    require,
)
from hubdesc.graphs.fluid.kernels.regions import lengths_by_image
from hubdesc.ragged import Ragged

_MOST_GROWTH = math.log(1000 / 16)


def _best_first(scores: Array, most: int) -> Array:
    """Ties keep their order, and a negative `most` is no limit."""
    return np.argsort(-scores, kind="stable")[: most if most >= 0 else None]


def _areas(boxes: Array, border: int) -> Array:
    sides = boxes[:, 2:] - boxes[:, :2]
    return np.where((sides < 0).any(1), 0, (sides + border).prod(1))


def _suppress(boxes: Array, threshold: float, eta: float, border: int, most: int) -> Array:
    """Greedy suppression of boxes that are sorted best first; the indices of at most `most` survivors."""
    limit, areas = np.float32(threshold), _areas(boxes, border)
    waiting, worst = np.arange(len(boxes)), np.zeros(len(boxes), boxes.dtype)
    kept: list[int] = []
    while len(waiting) and len(kept) != most:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        if eta < 1 and limit > 0.5:
            limit *= np.float32(eta)
        box, others = boxes[best], boxes[waiting]
        apart = ((others[:, :2] > box[2:]) | (others[:, 2:] < box[:2])).any(1)
        shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]) + border).prod(1)
        with np.errstate(all="ignore"):
            worst = np.maximum(
                worst[1:], np.where(apart, 0, shared / (areas[best] + areas[waiting] - shared))
            )
        waiting, worst = waiting[worst <= limit], worst[worst <= limit]
    return np.array(kept, "int64")


def _by_image(parts: list[Array]) -> Ragged:
    return Ragged(constant(np.concatenate(parts)), map(len, parts))


@kernel("multiclass_nms")
def multiclass_nms(op: Settings, given_boxes: Tensor | Ragged, given_scores: Tensor) -> Ragged:
    boxes, scores = on_host(dense(given_boxes)), on_host(given_scores)
    if scores.ndim == 3:
        require(boxes.shape == (len(scores), scores.shape[2], 4), "the boxes do not fit the scores")
        images = [
            _detections(op, np.broadcast_to(b[:, None], (*s.T.shape, 4)), s.T, by_score=True)
            for b, s in zip(boxes, scores, strict=True)
        ]
    else:
        require(isinstance(given_boxes, Ragged), "boxes that differ by class need LoD")
        require(boxes.shape == (*scores.shape, 4), "the boxes do not fit the scores")
        cuts = np.cumsum(given_boxes.lengths)[:-1]
        pairs = zip(np.split(boxes, cuts), np.split(scores, cuts), strict=True)
        images = [_detections(op, b, s, by_score=False) for b, s in pairs]
    # This is how Fluid says that it found nothing in the whole batch.
    return _by_image(images if any(map(len, images)) else [np.full((1, 1), -1, scores.dtype)])


def _detections(op: Settings, boxes: Array, scores: Array, by_score: bool) -> Array:
    """One image's rows of label, score and box, from boxes [count, class, 4] and scores [count, class]."""
    found = [np.zeros((0, 2), "int64")]
    eligible = scores > scores.dtype.type(op.score_threshold)
    for label in np.flatnonzero(eligible.any(0)):
        if label != op.background_label:
            rows = np.flatnonzero(eligible[:, label])
            rows = rows[_best_first(scores[rows, label], op.nms_top_k)]
            border = int(not op.normalized)
            rows = rows[_suppress(boxes[rows, label], op.nms_threshold, op.nms_eta, border, op.keep_top_k)]
            found.append(np.stack([rows if by_score else np.sort(rows), np.full(len(rows), label)], 1))
    pairs = np.concatenate(found)
    rows, labels = pairs[np.sort(_best_first(scores[pairs[:, 0], pairs[:, 1]], op.keep_top_k))].T
    return np.column_stack([labels.astype(scores.dtype), scores[rows, labels], boxes[rows, labels]])


@kernel("generate_proposals")
def generate_proposals(op: Settings, *inputs: Tensor) -> tuple[Ragged, Ragged]:
    all_scores, all_deltas, infos, anchors, spreads = map(on_host, inputs)
    batch, kinds, height, width = all_scores.shape
    fitting = all_deltas.shape == (batch, 4 * kinds, height, width) and infos.shape == (batch, 3)
    require(
        fitting and anchors.size == spreads.size == 4 * kinds * height * width, "the inputs' shapes disagree"
    )
    anchors, spreads = anchors.reshape(-1, 4), spreads.reshape(-1, 4)
    regions, probabilities = [], []
    for score_map, delta_map, info in zip(all_scores, all_deltas, infos, strict=True):
        scores, deltas = score_map.transpose(1, 2, 0).ravel(), delta_map.transpose(1, 2, 0).reshape(-1, 4)
        best = _best_first(scores, op.pre_nms_topN or -1)
        boxes = _moved(anchors[best], deltas[best] * spreads[best])
        boxes = np.maximum(np.minimum(boxes, np.tile(info[1::-1], 2) - 1), 0)
        large = ((boxes[:, 2:] - boxes[:, :2]) / info[2] + 1 >= max(op.min_size, 1)).all(1)
        boxes, scores = boxes[large], scores[best][large]
        kept = _suppress(boxes, op.nms_thresh, op.eta, 1, op.post_nms_topN or -1)
        regions.append(boxes[kept])
        probabilities.append(scores[kept, None])
    return _by_image(regions), _by_image(probabilities)


def _moved(anchors: Array, deltas: Array) -> Array:
    sides = anchors[:, 2:] - anchors[:, :2] + 1
    centres = deltas[:, :2] * sides + (anchors[:, :2] + sides / 2)
    half = np.exp(np.minimum(deltas[:, 2:], _MOST_GROWTH)) * sides / 2
    return np.concatenate([centres - half, centres + half - 1], 1)


@kernel("distribute_fpn_proposals")
def distribute_fpn_proposals(
    op: Settings, regions: Tensor | Ragged, counts: Tensor | None
) -> tuple[list[Tensor | Ragged], Tensor, list[Tensor]]:
    lengths = lengths_by_image(regions, counts)
    boxes, (_, images, _) = on_host(dense(regions)), layout(lengths)
    require(boxes.shape[1:] == (4,), "a box must have 4 numbers")
    scales = np.sqrt(_areas(boxes, int(op.pixel_offset))) / boxes.dtype.type(
        op.refer_scale
    ) + boxes.dtype.type(1e-6)
    levels = np.floor(np.log2(scales) + op.refer_level).clip(op.min_level, op.max_level)
    parts = [
        Ragged(
            constant(boxes[levels == level]),
            np.bincount(images[levels == level], minlength=len(lengths)),
        )
        for level in range(op.min_level, op.max_level + 1)
    ]
    order = constant(np.argsort(np.argsort(levels, kind="stable")).astype("int32")[:, None])
    sizes = [constant(np.array(part.lengths, "int32")) for part in parts]
    return [part if counts is None else part.data for part in parts], order, sizes


@kernel("collect_fpn_proposals")
def collect_fpn_proposals(op: Settings, levels: list[Ragged], level_scores: list[Tensor]) -> Ragged:
    boxes = np.concatenate([on_host(level.data) for level in levels])
    images = np.concatenate([layout(level.lengths)[1] for level in levels])
    scores = np.concatenate([on_host(level).ravel() for level in level_scores])
    require(len(scores) == len(boxes), "the numbers of boxes and of scores differ")
    best = _best_first(scores, op.post_nms_topN)
    # An image left without boxes keeps its place. Fluid dropped it, and so shifted the later ones.
    lengths = np.bincount(images[best], minlength=len(levels[0].lengths))
    return Ragged(constant(boxes[best[np.argsort(images[best], kind="stable")]]), lengths)
