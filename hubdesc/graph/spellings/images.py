"""Resizing, adaptive pooling and the decoding of boxes."""

from __future__ import annotations

import functools
import math
from typing import Any

from hubdesc.graph.building import Builder, Value, require
from hubdesc.graph.spellings.common import Spelling, channels_first, count_to, each, pick

INTERPOLATIONS = "bicubic_interp bilinear_interp linear_interp nearest_interp trilinear_interp"
_CUBIC = -0.75


def _sizes_and_factors(g: Builder, s: Any) -> tuple[list[Value], list[Value] | None]:
    """Factors that are given decide where the pixels lie, also if `out_size` decides how many there are."""
    count, factors = s.x.rank - 2, None
    if s.size_tensor:
        return g.items(s.size_tensor, count), None
    sizes = [g.constant(size, "int64") for size in (s.out_d, s.out_h, s.out_w)[-count:]]
    if s.scale_tensor or (len(s.scale) >= count and min(s.scale) > 0):
        given = s.scale_tensor or g.assign_value([count], "float64", s.scale[:count])
        factors = list(
            g.parts(g.unstack(g.expand(g.flatten(given, 0, -1).astype("float64"), [count]), 0, count), count)
        )
        sizes = [(g.size(s.x, at).astype("float64") * by).astype("int64") for at, by in enumerate(factors, 2)]
    return g.items(s.out_size, count) if s.out_size else sizes, factors


def _taps(g: Builder, s: Any, place: Value) -> list[tuple[Value, Value]]:
    """The pixels that each new one is mixed from, with their weights."""
    if s.interp_method != "bicubic":
        place = g.relu(place)
    first = g.floor(place)
    late, early = place - first, first - place + 1
    if s.interp_method != "bicubic":
        return [(first, early), (first + 1, late)]
    near = [(gap * (_CUBIC + 2) - (_CUBIC + 3)) * gap * gap + 1 for gap in (late, early)]
    far = [(((gap - 5) * gap + 8) * gap - 4) * _CUBIC for gap in (late + 1, early + 1)]
    return [(first - 1, far[0]), (first, near[0]), (first + 1, near[1]), (first + 2, far[1])]


def _resize(g: Builder, s: Any) -> Any:
    """Axis by axis, with the places worked out in the precision of Paddle's kernel."""
    require(s.data_format in ("NCHW", "NHWC"), f"its layout is {s.data_format}")
    (sizes, factors), x = _sizes_and_factors(g, s), s.x
    is_nearest = s.interp_method == "nearest"
    real = "float64" if x.dtype == "float64" and not is_nearest else "float32"
    is_same = functools.reduce(g.logical_and, (g.equal(n, g.size(x, at)) for at, n in enumerate(sizes, 2)))
    for axis in range(x.rank - 1, 1, -1):
        old, new = g.size(x, axis).astype(real), sizes[axis - 2].astype(real)
        if s.align_corners:
            ratio = (old - 1) / g.clip(new - 1, 1, math.inf)
        else:
            ratio = pick(is_same, 1, g.reciprocal(factors[axis - 2]).astype(real)) if factors else old / new
        if s.interp_method in ("bilinear", "bicubic"):  # an axis that shrinks to one pixel gives its first
            ratio = pick(new > 1, ratio, 0)
        places = count_to(g, sizes[axis - 2]).astype(real)
        if is_nearest:
            taps = [((places * ratio).astype("float64") + s.align_corners / 2, places)]
        else:
            half = 0.5 if not s.align_corners and (s.interp_method == "bicubic" or not s.align_mode) else 0
            taps = _taps(g, s, (places + half) * ratio - half)
        parts = []
        for at, weight in taps:
            part = g.index_select(x, g.minimum(g.relu(at), old.astype(at.dtype) - 1).astype("int64"), axis)
            parts.append(part if is_nearest else part * g.along(weight.astype(x.dtype), axis, x.rank))
        x = functools.reduce(g.add, parts)
    return x


def _adaptive_pool(g: Builder, s: Any) -> Any:
    """Axis by axis. A shorter window repeats its last item, which a mean leaves out."""
    x, is_max = s.x, s.operator.startswith("max")
    require(s.adaptive and (is_max or s.pooling_type == "avg"), "it is no adaptive mean")
    require(not s.global_pooling, "it is global")
    for axis, wanted in enumerate(g.items(s.kernel_size, x.rank - 2), 2):
        size, count = g.size(x, axis), g.constant(wanted, "int64")
        edges = g.unsqueeze(count_to(g, count), [1]) * size
        starts, ends = g.floor_divide(edges, count), g.floor_divide(edges + size + count - 1, count)
        places = starts + count_to(g, g.max(ends - starts, (), False))
        taken = g.index_select(
            g.moved(x, axis, -1), g.flatten(g.minimum(places, ends - 1), 0, -1), x.rank - 1
        )
        windows = g.reshape(taken, [*[0] * (x.rank - 1), count, -1])
        if is_max:
            pooled = g.max(windows, [-1], False)
        else:
            total = g.sum(pick(places < ends, windows, 0), [-1], None, False)
            pooled = total / g.flatten(ends - starts, 0, -1).astype(x.dtype)
        x = g.moved(pooled, -1, axis)
    return x


def _cells(g: Builder, x: Value) -> Any:
    """The column and the row of each cell of a map: [height, width, 2]."""
    lines = [count_to(g, g.size(x, axis)).astype(x.dtype) for axis in (2, 3)]
    return g.stack(g.parts(g.meshgrid(lines), 2)[::-1], -1)


def _extent(g: Builder, x: Value) -> Any:
    return g.stack([g.size(x, 3), g.size(x, 2)], 0)


def _yolo_box(g: Builder, s: Any) -> Any:
    x, count, dtype = s.x, len(s.anchors) // 2, s.x.dtype
    if has_overlaps := getattr(s, "iou_aware", False):
        overlaps, x = g.parts(g.split(x, [count, count * (5 + s.class_num)], 1), 2)
    cells = g.moved(g.reshape(x, [0, count, 5 + s.class_num, g.size(x, 2), g.size(x, 3)]), 2, -1)
    shifts, growth, objectness, classes = g.parts(g.split(cells, [2, 2, 1, s.class_num], 4), 4)
    image = g.reshape(g.flip(s.img_size.astype(dtype), [1]), [0, 1, 1, 1, 2])
    grid = (_extent(g, x) if s.operator == "yolo_box" else g.size(x, 2)).astype(dtype)
    centres = (_cells(g, x) + g.sigmoid(shifts) * s.scale_x_y - (s.scale_x_y - 1) / 2) * image / grid
    anchors = g.assign_value([count, 1, 1, 2], dtype, s.anchors)
    half = g.exp(growth) * anchors * image / (grid * (2 * s.downsample_ratio))
    low, high = centres - half, centres + half
    if s.clip_bbox:
        low, high = g.relu(low), g.minimum(high, image - 1)
    confidence = g.sigmoid(objectness)
    if has_overlaps:
        overlaps = g.pow(g.sigmoid(g.unsqueeze(overlaps, [4])), s.iou_aware_factor)
        confidence = g.pow(confidence, 1 - s.iou_aware_factor) * overlaps
    found = g.concat([low, high], 4), confidence * g.sigmoid(classes)
    return tuple(g.flatten(pick(confidence < s.conf_thresh, 0, part), 1, 3) for part in found)


def _prior_box(g: Builder, s: Any) -> Any:
    ratios, sides, dtype = [1.0], list[float](), s.input.dtype
    for ratio in s.aspect_ratios:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio][: 1 + s.flip]
    for at, least in enumerate(s.min_sizes):
        boxes = [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios]
        if s.max_sizes:
            side = math.sqrt(least * s.max_sizes[at])
            boxes.insert(1 if s.min_max_aspect_ratios_order else len(boxes), (side, side))
        sides += [side / 2 for box in boxes for side in box]
    image, half = _extent(g, s.image).astype(dtype), g.assign_value([len(sides) // 2, 2], dtype, sides)
    steps = image / _extent(g, s.input).astype(dtype)
    if s.step_w and s.step_h:
        steps = g.assign_value([2], dtype, [s.step_w, s.step_h])
    centres = g.unsqueeze((_cells(g, s.input) + s.offset) * steps, [2])
    corners = g.concat([(centres - half) / image, (centres + half) / image], 3)
    variances = g.expand(g.assign_value([4], dtype, s.variances), g.shape64(corners))
    return g.clip(corners, 0, 1) if s.clip else corners, variances


def _box_coder(g: Builder, s: Any) -> Any:
    def halves(boxes: Value) -> tuple[Value, ...]:
        return g.parts(g.split_with_num(boxes, 2, boxes.rank - 1), 2)

    is_encoding, extra = s.code_type == "encode_center_size", float(not s.box_normalized)
    priors, spread = (
        s.prior_box,
        s.prior_box_var or g.assign_value([1, 4], s.prior_box.dtype, s.variance or [1] * 4),
    )
    if s.axis and not is_encoding:
        priors, spread = g.unsqueeze(priors, [1]), g.unsqueeze(spread, [1])
    low, high = halves(priors)
    sides = high - low + extra
    centres = low + sides * 0.5
    if is_encoding:
        low, high = halves(g.unsqueeze(s.target_box, [1]))
        growth = g.log(g.abs((high - low + extra) / sides))
        return g.concat([((low + high) * 0.5 - centres) / sides, growth], 2) / spread
    shifts, growth = halves(s.target_box * spread)
    centres, half = shifts * sides + centres, g.exp(growth) * sides * 0.5
    return g.concat([centres - half, centres + half - extra], 2)


SPELLINGS: dict[str, Spelling] = {
    **each(INTERPOLATIONS, channels_first(_resize)),
    **each("max_pool2d_with_index max_pool3d_with_index", _adaptive_pool),
    **each("pool2d pool3d", channels_first(_adaptive_pool)),
    **each("yolo_box yolo_box_v1", _yolo_box),
    "box_coder": _box_coder,
    "prior_box": _prior_box,
}
