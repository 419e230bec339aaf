"""The detection operators that only Paddle 1 has. A box is x1, y1, x2, y2, and both corners belong to it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import paddle
from paddle.nn import functional

from hubdesc.ragged import Ragged
from hubdesc.run.kernels.common import (
    Array,
    Kernel,
    Tensor,
    constant,
    known_sizes,
    layout,
    on_host,
    require,
    sequences,
)

_MOST_GROWTH = math.log(1000 / 16)


def _round(x: Array) -> Array:
    """Halves round up, as in C, not to the even number."""
    return np.asarray(np.floor(x.astype("float64") + 0.5))


def _grid(x: Tensor) -> Array:
    """The column and row of each cell of a map: [height, width, 2]."""
    _, _, height, width = x.shape
    return np.stack(np.meshgrid(*map(np.arange, known_sizes([width, height]))), -1)


def anchor_generator(
    x: Tensor,
    sizes: list[float],
    aspects: list[float],
    variances: list[float],
    strides: list[float],
    offset: float,
) -> tuple[Tensor, Tensor]:
    stride, ratios = np.array(strides, "float32"), np.array(aspects, "float32")
    widths = _round(np.sqrt(stride.prod() / ratios)).astype("float32")
    units = np.stack([widths, _round(widths * ratios)], -1) / stride
    halves = ((units[:, None] * np.array(sizes)[:, None]).reshape(-1, 2) - 1) / 2
    centres = (_grid(x) * stride + offset * (stride - 1))[:, :, None]
    boxes = np.concatenate([centres - halves, centres + halves], -1)
    return constant(boxes, x), constant(np.broadcast_to(variances, boxes.shape), x)


def box_clip(boxes: Ragged, image_info: Tensor) -> Tensor:
    info = on_host(image_info)
    require(
        info.shape == (len(sequences(boxes).lengths), 3),
        "ImInfo needs a height, width and scale for each image",
    )
    require(boxes.data.shape[-1] == 4, "a box must have 4 numbers")
    corner = np.tile(_round(info[:, 1::-1] / info[:, 2:]) - 1, 2)[layout(boxes.lengths)[1]]
    corner = corner.reshape(len(corner), *[1] * (boxes.data.ndim - 2), 4)
    return functional.relu(paddle.minimum(boxes.data, constant(corner, boxes.data)))


def yolo_box(
    x: Tensor,
    image_sizes: Tensor,
    sides: list[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
) -> tuple[Tensor, Tensor]:
    anchors, grid = np.reshape(sides, (-1, 1, 1, 2)), _grid(x)
    height, width, _ = grid.shape
    require(x.shape[1] == len(anchors) * (5 + class_num), "the channels do not fit the anchors and classes")
    require(list(image_sizes.shape) == [x.shape[0], 2], "ImgSize needs a height and width for each image")
    cells = paddle.reshape(x, [0, len(anchors), 5 + class_num, height, width]).transpose([0, 1, 3, 4, 2])
    shifts, growth, objectness, classes = paddle.split(cells, [2, 2, 1, class_num], -1)
    extent = paddle.reshape(paddle.flip(image_sizes.astype(x.dtype), 1), [0, 1, 1, 1, 2])

    # Fluid divides both axes by the grid's height.
    shifts = functional.sigmoid(shifts) * scale_x_y - (scale_x_y - 1) / 2
    centres = (constant(grid, x) + shifts) * extent / height
    half = paddle.exp(growth) * constant(anchors, x) * extent / (2 * downsample_ratio * height)
    low, high = centres - half, centres + half
    if clip_bbox:
        low, high = functional.relu(low), paddle.minimum(high, extent - 1)
    confidence = functional.sigmoid(objectness)
    boxes, scores = (
        paddle.flatten(paddle.where(confidence < conf_thresh, paddle.zeros_like(found), found), 1, 3)
        for found in (paddle.concat([low, high], -1), confidence * functional.sigmoid(classes))
    )
    return boxes, scores


def _best_first(scores: Array, most: int) -> Array:
    """Ties keep their order, and a negative `most` is no limit."""
    return np.argsort(-scores, kind="stable")[: most if most >= 0 else None]


def _suppress(boxes: Array, threshold: float, eta: float, most: int) -> Array:
    """Greedy suppression of boxes that are sorted best first; the indices of at most `most` survivors."""
    limit, sides = np.float32(threshold), boxes[:, 2:] - boxes[:, :2]
    areas = np.where((sides < 0).any(1), 0, (sides + 1).prod(1))
    waiting, worst = np.arange(len(boxes)), np.zeros(len(boxes), boxes.dtype)
    kept: list[int] = []
    while len(waiting) and len(kept) != most:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        if eta < 1 and limit > 0.5:
            limit *= np.float32(eta)
        box, others = boxes[best], boxes[waiting]
        apart = ((others[:, :2] > box[2:]) | (others[:, 2:] < box[:2])).any(1)
        shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]) + 1).prod(1)
        with np.errstate(all="ignore"):
            worst = np.maximum(
                worst[1:], np.where(apart, 0, shared / (areas[best] + areas[waiting] - shared))
            )
        waiting, worst = waiting[worst <= limit], worst[worst <= limit]
    return np.array(kept, "int64")


def _by_image(parts: list[Array]) -> Ragged:
    return Ragged(constant(np.concatenate(parts)), map(len, parts))


def _detections(rows: Tensor, counts: Tensor) -> Ragged:
    """A single -1 is how Fluid says that it found nothing in the whole batch."""
    lengths = on_host(counts)
    return Ragged(rows, lengths) if lengths.any() else Ragged(paddle.full([1, 1], -1, rows.dtype), [1])


def generate_proposals(*arguments: Any) -> tuple[Ragged, Ragged]:
    all_scores, all_deltas, infos, anchors, spreads = map(on_host, arguments[:5])
    most_before, most_after, threshold, min_size, eta = arguments[5:]
    batch, kinds, height, width = all_scores.shape
    fitting = all_deltas.shape == (batch, 4 * kinds, height, width) and infos.shape == (batch, 3)
    require(
        fitting and anchors.size == spreads.size == 4 * kinds * height * width, "the inputs' shapes disagree"
    )
    anchors, spreads = anchors.reshape(-1, 4), spreads.reshape(-1, 4)
    regions, probabilities = [], []
    for score_map, delta_map, info in zip(all_scores, all_deltas, infos, strict=True):
        scores, deltas = score_map.transpose(1, 2, 0).ravel(), delta_map.transpose(1, 2, 0).reshape(-1, 4)
        best = _best_first(scores, most_before or -1)
        boxes = _moved(anchors[best], deltas[best] * spreads[best])
        boxes = np.maximum(np.minimum(boxes, np.tile(info[1::-1], 2) - 1), 0)
        large = ((boxes[:, 2:] - boxes[:, :2]) / info[2] + 1 >= max(min_size, 1)).all(1)
        boxes, scores = boxes[large], scores[best][large]
        kept = _suppress(boxes, threshold, eta, most_after or -1)
        regions.append(boxes[kept])
        probabilities.append(scores[kept, None])
    return _by_image(regions), _by_image(probabilities)


def _moved(anchors: Array, deltas: Array) -> Array:
    sides = anchors[:, 2:] - anchors[:, :2] + 1
    centres = deltas[:, :2] * sides + (anchors[:, :2] + sides / 2)
    half = np.exp(np.minimum(deltas[:, 2:], _MOST_GROWTH)) * sides / 2
    return np.concatenate([centres - half, centres + half - 1], 1)


def collect_fpn_proposals(levels: list[Ragged], level_scores: list[Tensor], most: int) -> Ragged:
    boxes = np.concatenate([on_host(sequences(level).data) for level in levels])
    images = np.concatenate([layout(level.lengths)[1] for level in levels])
    scores = np.concatenate([on_host(level).ravel() for level in level_scores])
    require(len(scores) == len(boxes), "the numbers of boxes and of scores differ")
    best = _best_first(scores, most)
    # An image left without boxes keeps its place. Fluid dropped it, and so shifted the later ones.
    lengths = np.bincount(images[best], minlength=len(levels[0].lengths))
    return Ragged(constant(boxes[best[np.argsort(images[best], kind="stable")]]), lengths)


KERNELS: Mapping[str, Kernel] = {
    "anchor_generator": anchor_generator,
    "box_clip": box_clip,
    "collect_fpn_proposals": collect_fpn_proposals,
    "detections_v1": _detections,
    "generate_proposals_v1": generate_proposals,
    "yolo_box_v1": yolo_box,
}
