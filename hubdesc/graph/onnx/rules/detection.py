"""Choosing boxes, and pooling the regions that they mark."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hubdesc.graph.building import require
from hubdesc.graph.onnx.rules.arithmetic import best_first
from hubdesc.graph.onnx.rules.common import Rule
from hubdesc.graph.onnx.writer import Wire, Writer

_NO_LIMIT = 2**31 - 1


def _corners(w: Writer, boxes: Wire) -> list[Wire]:
    return w.node("Split", [boxes, [2, 2]], 2, axis=-1)


def _area(w: Writer, low: Wire, high: Wire, extra: float) -> Any:
    return w.pick(high - low + extra, 0, -1) * w.pick(high - low + extra, 1, -1)


def _is_negative(w: Writer, low: Wire, high: Wire) -> Any:
    """Without a reduction, which gets a wrong shape for no boxes in onnxruntime 1.23."""
    return (w.pick(high - low, 0, -1) < 0) | (w.pick(high - low, 1, -1) < 0)


def _overlaps(w: Writer, first: Wire, second: Wire, extra: float) -> Any:
    """The intersection over the union, as Paddle has it for empty and inverted boxes too."""
    (a, b), (c, d) = _corners(w, first), _corners(w, second)
    shared = _area(w, w.Max(a, c), w.Min(b, d), extra)
    own, other = (w.Where(_is_negative(w, *box), 0, _area(w, *box, extra)) for box in ((a, b), (c, d)))
    return w.Where(_is_negative(w, c, b) | _is_negative(w, a, d), 0, shared / (own + other - shared))


def _where(w: Writer, mask: Wire) -> Any:
    return w.Reshape(w.NonZero(mask), [-1])


def _none(w: Writer, dtype: str, *sizes: int) -> Any:
    """No rows yet. OpenVINO cannot carry an empty constant through a loop."""
    return w.Gather(w.constant(np.zeros((1, *sizes)), dtype), _where(w, w.constant([False], "bool")))


def _greedy(w: Writer, boxes: Wire, waiting: Wire, most: int, limit: float, eta: float, extra: float) -> Any:
    """Of the boxes that are `waiting`, best first, those that no better survivor overlaps too much."""

    def turn(_: Wire, kept: Wire, waiting: Wire, worst: Wire, limit: Wire) -> list[Any]:
        best, waiting = w.Slice(waiting, [0], [1]), w.Slice(waiting, [1], [_NO_LIMIT])
        limit = w.Where(limit > 0.5, limit * eta, limit) if eta < 1 else limit
        overlaps = _overlaps(w, w.Gather(boxes, best), w.Gather(boxes, waiting), extra)
        worst = w.Max(w.Slice(worst, [1], [_NO_LIMIT]), overlaps)
        stay = _where(w, (worst <= limit) & (overlaps <= limit))
        return [
            w.Size(stay) > 0,
            w.Concat(kept, best, axis=0),
            w.Gather(waiting, stay),
            w.Gather(worst, stay),
            limit,
        ]

    worst = w.Expand(w.constant(-math.inf, boxes.dtype), w.Shape(waiting))
    carried = [_none(w, "int64"), waiting, worst, w.constant(limit, boxes.dtype)]
    return w.loop(most, w.Size(waiting) > 0, carried, turn)[0]


def _at_most(w: Writer, most: int, size: Wire) -> Any:
    return size if most < 0 else w.Min(size, most)


def _candidates(w: Writer, s: Any) -> tuple[Any, Any]:
    """The best scores of each image and class, where -inf fills a row up, and the index of each one's box."""
    require(s.scores.rank == 3, "each class has boxes of its own")
    require(s.bboxes.shape[-1] in (4, -1), "its boxes are polygons")
    is_class = ~w.Equal(w.Unsqueeze(w.count_to(w.size(s.scores, 1)), [1]), s.background_label)
    counts = (s.scores > s.score_threshold) & is_class
    scores = w.Where(counts, s.scores, -math.inf)
    longest = w.ReduceMax(w.ReduceSum(counts.astype("int32"), [2]), keepdims=0).astype("int64")
    order = best_first(w, scores, _at_most(w, s.nms_top_k, w.Min(w.Max(longest, 1), w.size(scores, 2))), 2)
    return w.GatherElements(scores, order, axis=2), order


def _detections(w: Writer, s: Any, chosen: Wire, scores: Wire, is_by_score: bool) -> Any:
    """From rows of an image, a class and a box, the best `keep_top_k` of each image."""
    images = w.Unsqueeze(w.count_to(w.size(s.scores, 0)), [1])
    table = w.Where(w.Equal(w.pick(chosen, 0, 1), images), scores, -math.inf)
    table = w.Pad(table, [0, 0, 0, 1], -math.inf)  # so that it is never empty
    best = best_first(w, table, _at_most(w, s.keep_top_k, w.size(table, 1)), 1)
    is_found = w.GatherElements(table, best, axis=1) > -math.inf
    kept = w.Gather(w.Reshape(best, [-1]), _where(w, w.Reshape(is_found, [-1])))
    kept = kept if is_by_score else w.Unique(kept)
    image, label, box = w.node("Split", [w.Gather(chosen, kept), [1, 1, 1]], 3, axis=1)
    places = image * w.size(s.scores, 2) + box
    boxes = w.Gather(w.Reshape(s.bboxes, [-1, 4]), w.Reshape(places, [-1]))
    rows = w.Concat(label.astype(boxes.dtype), w.Unsqueeze(w.Gather(scores, kept), [1]), boxes, axis=1)
    return rows, places.astype("int32"), w.ReduceSum(is_found.astype("int32"), [1], keepdims=0)


def _multiclass_nms(w: Writer, s: Any) -> Any:
    scores, order = _candidates(w, s)
    extra, most = float(not s.normalized), s.keep_top_k if s.keep_top_k > 0 else _NO_LIMIT
    classes, is_candidate = w.pick(w.Shape(scores), 1), scores > -math.inf
    low, high = _corners(w, s.bboxes)

    def turn(number: Wire, chosen: Wire) -> list[Any]:
        group = w.vector([number / classes, w.Mod(number, classes)])
        waiting = w.Gather(w.GatherND(order, group), _where(w, w.GatherND(is_candidate, group)))
        kept = _greedy(
            w, w.pick(s.bboxes, number / classes), waiting, most, s.nms_threshold, s.nms_eta, extra
        )
        rows = w.Concat(w.Expand(group, [w.Size(kept), 2]), w.Unsqueeze(kept, [1]), axis=1)
        return [True, w.Concat(chosen, rows, axis=0)]

    def by_a_loop() -> list[Wire]:
        return w.loop(w.pick(w.Shape(scores), 0) * classes, True, [_none(w, "int64", 3)], turn)

    def natively() -> list[Wire]:
        table = w.ScatterElements(
            w.Expand(w.constant(-math.inf, "float32"), w.Shape(s.scores)), order, scores, axis=2
        )
        limits = (np.array([number], "float32") for number in (s.nms_threshold, s.score_threshold))
        return [w.NonMaxSuppression(w.Concat(low, high + extra, axis=2), table, [most], *limits)]

    if s.nms_eta < 1 or s.bboxes.dtype != "float32" or not 0 < s.nms_threshold <= 1:
        (chosen,) = by_a_loop()
    else:  # ONNX's own agrees with Paddle's unless a candidate is thinner than this
        thinnest = extra * (1 / s.nms_threshold - 1) / 2
        is_thin = w.Unsqueeze(~(w.ReduceMin(high - low, [2], keepdims=0) > thinnest), [1])
        is_odd = w.GatherElements(w.Expand(is_thin, w.Shape(s.scores)), order, axis=2) & is_candidate
        (chosen,) = w.branch(w.Size(w.NonZero(is_odd)) > 0, by_a_loop, natively)
    chosen = w.Reshape(chosen, [-1, 3])
    return _detections(w, s, chosen, w.GatherND(s.scores, chosen), is_by_score=False)


def _matrix_nms(w: Writer, s: Any) -> Any:
    """Class by class, because the overlaps of all would not fit in memory."""
    scores, order = _candidates(w, s)
    classes = w.pick(w.Shape(scores), 1)

    def turn(number: Wire, chosen: Wire, decayed: Wire) -> list[Any]:
        group = w.vector([number / classes, w.Mod(number, classes)])
        own = w.GatherND(scores, group)
        count = w.vector(w.Max(w.Size(_where(w, own > -math.inf)), 1))
        own, places = w.Slice(own, [0], count), w.Slice(w.GatherND(order, group), [0], count)
        boxes = w.Gather(w.pick(s.bboxes, number / classes), places)
        is_better = w.count_to(count) < w.Unsqueeze(w.count_to(count), [1])
        overlaps = w.Where(
            is_better, _overlaps(w, w.Unsqueeze(boxes, [1]), boxes, float(not s.normalized)), 0
        )
        worst = w.ReduceMax(overlaps, [1], keepdims=0)
        if s.use_gaussian:
            decay = w.Exp((worst * worst - overlaps * overlaps) * s.gaussian_sigma)
        else:
            decay = (-overlaps + 1) / (-worst + 1)
        own = own * w.ReduceMin(w.Where(is_better & (decay < 1), decay, 1), [1], keepdims=0)
        kept = _where(w, own > s.post_threshold)
        rows = w.Concat(w.Expand(group, [w.Size(kept), 2]), w.Unsqueeze(w.Gather(places, kept), [1]), axis=1)
        return [True, w.Concat(chosen, rows, axis=0), w.Concat(decayed, w.Gather(own, kept), axis=0)]

    nothing = [_none(w, "int64", 3), _none(w, scores.dtype)]
    chosen, decayed = w.loop(w.pick(w.Shape(scores), 0) * classes, True, nothing, turn)
    return _detections(w, s, chosen, decayed, is_by_score=True)


def _roi_align(w: Writer, s: Any) -> Any:
    regions = w.count_to(w.size(s.boxes, 0))
    images = regions * 0
    if s.boxes_num:
        ends = w.CumSum(w.vector(s.boxes_num), np.int64(0))
        images = w.ReduceSum((w.Unsqueeze(regions, [1]) >= ends).astype("int64"), [1], keepdims=0)
    return w.RoiAlign(
        s.x,
        s.boxes,
        images,
        coordinate_transformation_mode="half_pixel" if s.aligned else "output_half_pixel",
        output_height=s.pooled_height,
        output_width=s.pooled_width,
        sampling_ratio=max(s.sampling_ratio, 0),
        spatial_scale=s.spatial_scale,
    )


RULES: dict[str, Rule] = {
    "matrix_nms": _matrix_nms,
    "multiclass_nms3": _multiclass_nms,
    "nms": lambda w, s: _greedy(w, s.x, w.count_to(w.size(s.x, 0)), _NO_LIMIT, s.threshold, 1, 0),
    "roi_align": _roi_align,
}
