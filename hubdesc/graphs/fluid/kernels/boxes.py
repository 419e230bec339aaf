"""Anchors and box arithmetic. A box is x1, y1, x2, y2; in pixels, both corners belong to it."""

from __future__ import annotations

import numpy as np
import paddle
from paddle.nn import functional

from hubdesc.graphs.fluid.kernels.common import (
    Array,
    Settings,
    Tensor,
    constant,
    dense,
    kernel,
    known_sizes,
    layout,
    on_host,
    require,
)
from hubdesc.ragged import Ragged


def _round(x: Array) -> Array:
    """Halves round up, as in C, not to the even number."""
    return np.asarray(np.floor(x.astype("float64") + 0.5))


def _grid(x: Tensor) -> Array:
    """The column and row of each cell of a map: [height, width, 2]."""
    _, _, height, width = x.shape
    return np.stack(np.meshgrid(*map(np.arange, known_sizes([width, height]))), -1)


def _around(centres: Array, half_sides: Array) -> Array:
    return np.concatenate([centres[:, :, None] - half_sides, centres[:, :, None] + half_sides], -1)


def _with_variances(op: Settings, boxes: Array, like: Tensor) -> tuple[Tensor, Tensor]:
    return constant(boxes, like), constant(np.broadcast_to(op.variances, boxes.shape), like)


@kernel("prior_box")
def prior_box(op: Settings, x: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
    ratios = [1.0]
    for ratio in op.aspect_ratios:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if op.flip else [ratio]
    sides = []
    for index, least in enumerate(op.min_sizes):
        shaped = [(least * ratio**0.5, least / ratio**0.5) for ratio in ratios]
        large = [((least * most) ** 0.5,) * 2 for most in op.max_sizes[index : index + 1]]
        sides += shaped[:1] + large + shaped[1:] if op.min_max_aspect_ratios_order else shaped + large
    grid, extent = _grid(x), np.array(known_sizes(image.shape[2:]))[::-1]
    step = (op.step_w, op.step_h) if op.step_w and op.step_h else extent / grid.shape[1::-1]
    boxes = _around((grid + op.offset) * step, np.array(sides) / 2) / np.tile(extent, 2)
    return _with_variances(op, boxes.clip(0, 1) if op.clip else boxes, x)


@kernel("anchor_generator")
def anchor_generator(op: Settings, x: Tensor) -> tuple[Tensor, Tensor]:
    stride, ratios = np.array(op.stride, "float32"), np.array(op.aspect_ratios, "float32")
    widths = _round(np.sqrt(stride.prod() / ratios)).astype("float32")
    units = np.stack([widths, _round(widths * ratios)], -1) / stride
    sides = (units[:, None] * np.array(op.anchor_sizes)[:, None]).reshape(-1, 2)
    return _with_variances(op, _around(_grid(x) * stride + op.offset * (stride - 1), (sides - 1) / 2), x)


@kernel("box_coder")
def box_coder(
    op: Settings, targets: Tensor | Ragged, priors: Tensor | Ragged, spread: Tensor | None
) -> Tensor:
    decoding = op.code_type == "decode_center_size"
    by_row = decoding and op.axis == 1
    target, prior = dense(targets), dense(priors)
    require(prior.ndim == 2 and target.ndim == 2 + decoding, "the boxes have the wrong rank")
    counts = {prior.shape[0], target.shape[0 if by_row else 1]} - {-1}
    require(not decoding or len(counts) <= 1, "the numbers of priors and of targets differ")
    spread = constant([op.variance or (1.0,) * 4], prior) if spread is None else spread

    border = 0.0 if op.box_normalized else 1.0
    low, high = paddle.split(paddle.unsqueeze(prior, int(by_row)), 2, -1)
    shift_spread, side_spread = paddle.split(paddle.unsqueeze(spread, int(by_row)), 2, -1)
    sides = high - low + border
    centres = low + sides / 2
    if decoding:
        shifts, growth = paddle.split(target, 2, -1)
        middle, half = shift_spread * shifts * sides + centres, paddle.exp(side_spread * growth) * sides / 2
        halves = [middle - half, middle + half - border]
    else:
        low, high = paddle.split(paddle.unsqueeze(target, 1), 2, -1)
        growth = paddle.log(paddle.abs((high - low + border) / sides))
        halves = [((low + high) / 2 - centres) / sides / shift_spread, growth / side_spread]
    coded, rows = paddle.concat(halves, -1), priors if by_row else targets
    return Ragged(coded, rows.lengths) if isinstance(rows, Ragged) else coded


@kernel("box_clip")
def box_clip(op: Settings, boxes: Ragged, image_info: Tensor) -> Tensor:
    info = on_host(image_info)
    require(info.shape == (len(boxes.lengths), 3), "ImInfo needs a height, width and scale for each image")
    require(boxes.data.shape[-1] == 4, "a box must have 4 numbers")
    corner = np.tile(_round(info[:, 1::-1] / info[:, 2:]) - 1, 2)[layout(boxes.lengths)[1]]
    corner = corner.reshape(len(corner), *[1] * (boxes.data.ndim - 2), 4)
    return functional.relu(paddle.minimum(boxes.data, constant(corner, boxes.data)))


@kernel("yolo_box")
def yolo_box(op: Settings, x: Tensor, image_sizes: Tensor) -> tuple[Tensor, Tensor]:
    if op.paddle2 or op.iou_aware:
        found = paddle.vision.ops.yolo_box(
            x,
            image_sizes,
            list(op.anchors),
            op.class_num,
            op.conf_thresh,
            op.downsample_ratio,
            op.clip_bbox,
            scale_x_y=op.scale_x_y,
            iou_aware=op.iou_aware,
            iou_aware_factor=op.iou_aware_factor,
        )
        return found[0], found[1]
    anchors, grid = np.reshape(op.anchors, (-1, 1, 1, 2)), _grid(x)
    height, width, _ = grid.shape
    require(
        x.shape[1] == len(anchors) * (5 + op.class_num), "the channels do not fit the anchors and classes"
    )
    require(list(image_sizes.shape) == [x.shape[0], 2], "ImgSize needs a height and width for each image")
    cells = paddle.reshape(x, [0, len(anchors), 5 + op.class_num, height, width]).transpose([0, 1, 3, 4, 2])
    shifts, growth, objectness, classes = paddle.split(cells, [2, 2, 1, op.class_num], -1)
    extent = paddle.reshape(paddle.flip(image_sizes.astype(x.dtype), 1), [0, 1, 1, 1, 2])

    # Fluid divides both axes by the grid's height.
    shifts = functional.sigmoid(shifts) * op.scale_x_y - (op.scale_x_y - 1) / 2
    centres = (constant(grid, x) + shifts) * extent / height
    half = paddle.exp(growth) * constant(anchors, x) * extent / (2 * op.downsample_ratio * height)
    low, high = centres - half, centres + half
    if op.clip_bbox:
        low, high = functional.relu(low), paddle.minimum(high, extent - 1)
    confidence = functional.sigmoid(objectness)
    boxes, scores = (
        paddle.flatten(paddle.where(confidence < op.conf_thresh, paddle.zeros_like(found), found), 1, 3)
        for found in (paddle.concat([low, high], -1), confidence * functional.sigmoid(classes))
    )
    return boxes, scores
