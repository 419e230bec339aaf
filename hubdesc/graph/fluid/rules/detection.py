"""Anchors, boxes and the choice among them. The number of each image's boxes is a tensor, or their LoD."""

from __future__ import annotations

from typing import Any

from hubdesc.graph.building import Builder, Value, require
from hubdesc.graph.fluid.schema import (
    Rule,
    Settings,
    counterpart,
    flag,
    integer,
    integers,
    number,
    numbers,
    one_of,
    positive,
)
from hubdesc.graph.fluid.sequences import SequenceBuilder

_GIVES_NO_LOD = 2_006_000


def _counts(g: SequenceBuilder, regions: Value, counts: Value | None) -> Any:
    return counts or g.lengths_of(regions)


def _with_counts(g: Builder, op: Settings, rows: Value, counts: Value, slot: str) -> Any:
    """A graph that does not take the counts finds them in the rows' LoD, if its release gave one."""
    has_lod = op.release < _GIVES_NO_LOD or op.type == "multiclass_nms2"
    return rows if slot in op.filled_outputs or not has_lod else g.with_lengths(rows, counts)


def _box_coder(g: SequenceBuilder, op: Settings, targets: Value, priors: Value, spread: Value | None) -> Any:
    """Paddle's own has no gradient. A box is x1, y1, x2, y2; in pixels, both corners belong to it."""

    def halves(boxes: Value) -> tuple[Value, ...]:
        return g.parts(g.split_with_num(boxes, 2, boxes.rank - 1), 2)

    decoding = op.code_type == "decode_center_size"
    by_row, border = decoding and op.axis == 1, 0.0 if op.box_normalized else 1.0
    target, prior = g.dense(targets), g.dense(priors)
    require(prior.rank == 2 and target.rank == 2 + decoding, "the boxes have the wrong rank")
    spread = spread or g.assign_value([1, 4], "float64", op.variance or [1.0] * 4).astype(prior.dtype)
    (low, high), (shift_spread, side_spread) = (
        halves(g.unsqueeze(each, [int(by_row)])) for each in (prior, spread)
    )
    sides = high - low + border
    centres = low + sides * 0.5
    if decoding:
        shifts, growth = halves(target)
        middle, half = shift_spread * shifts * sides + centres, g.exp(side_spread * growth) * sides * 0.5
        coded = [middle - half, middle + half - border]
    else:
        low, high = halves(g.unsqueeze(target, [1]))
        growth = g.log(g.abs((high - low + border) / sides))
        coded = [((low + high) * 0.5 - centres) / sides / shift_spread, growth / side_spread]
    return g.like(g.concat(coded, -1), priors if by_row else targets)


def _distribute(g: SequenceBuilder, op: Settings, regions: Value, counts: Value | None) -> Any:
    parts, sizes, order = counterpart("distribute_fpn_proposals")(
        g, op, g.dense(regions), _counts(g, regions, counts)
    )
    parts, sizes = (g.parts(each, op.max_level - op.min_level + 1) for each in (parts, sizes))
    return parts if counts else list(map(g.with_lengths, parts, sizes)), order, sizes


def _propose(g: Builder, op: Settings, *inputs: Value) -> Any:
    limits = op.pre_nms_topN, op.post_nms_topN, op.nms_thresh, op.min_size, op.eta
    *lists, counts = g.generate_proposals(*inputs, *limits, op.pixel_offset)
    return *(_with_counts(g, op, rows, counts, "RpnRoisNum") for rows in lists), counts


def _matrix_nms(g: Builder, op: Settings, boxes: Value, scores: Value) -> Any:
    rows, indices, counts = counterpart("matrix_nms")(g, op, boxes, scores)
    return _with_counts(g, op, rows, counts, "RoisNum"), indices, counts


def _multiclass_nms(
    g: SequenceBuilder, op: Settings, boxes: Value, scores: Value, given: Value | None = None
) -> Any:
    given = None if scores.rank == 3 else _counts(g, boxes, given)
    rows, indices, counts = counterpart("multiclass_nms3")(g, op, g.dense(boxes), scores, given)
    if op.type == "multiclass_nms":
        return g.detections_v1(rows, counts)
    return _with_counts(g, op, rows, counts, "NmsRoisNum"), indices, counts


def _pool_regions(g: SequenceBuilder, op: Settings, x: Value, regions: Value, counts: Value | None) -> Any:
    return counterpart(op.type)(g, op, x, g.detach(g.dense(regions)), _counts(g, regions, counts))


def _yolo_box(g: Builder, op: Settings, x: Value, image_sizes: Value) -> Any:
    return counterpart("yolo_box" if op.paddle2 or op.iou_aware else "yolo_box_v1")(g, op, x, image_sizes)


_PROPOSING = {
    "pre_nms_topN": integer(),
    "post_nms_topN": integer(),
    "nms_thresh": number(where=positive),
    "min_size": number(),
    "eta": number(where=positive),
}
_CHOOSING = {
    "background_label": integer(0),
    "score_threshold": number(),
    "nms_top_k": integer(),
    "keep_top_k": integer(),
    "normalized": flag(True),
}
_SUPPRESSING = {**_CHOOSING, "nms_threshold": number(0.3), "nms_eta": number(1.0, positive)}
_POOLING = {
    "spatial_scale": number(1.0, positive),
    "pooled_height": integer(1, 1),
    "pooled_width": integer(1, 1),
}

DETECTION = {
    "anchor_generator": Rule(
        "Input",
        "Anchors Variances",
        passes_lod=False,
        anchor_sizes=numbers(where=positive),
        aspect_ratios=numbers(where=positive),
        variances=numbers(sizes=[4]),
        stride=numbers((16.0, 16.0), positive, [2]),
        offset=number(0.5),
    ),
    "bipartite_match": Rule(
        "DistMat~",
        "ColToRowMatchIndices ColToRowMatchDist",
        passes_lod=False,
        match_type=one_of("bipartite", "per_prediction"),
        dist_threshold=number(0.5),
    ),
    "box_clip": Rule("Input! ImInfo", "Output"),
    "box_coder": Rule(
        "TargetBox~ PriorBox~ PriorBoxVar?",
        "OutputBox",
        to=_box_coder,
        passes_lod=False,
        code_type=one_of("encode_center_size", "decode_center_size"),
        box_normalized=flag(True),
        axis=one_of(0, 1),
        variance=numbers((), sizes=[0, 4]),
    ),
    "collect_fpn_proposals": Rule(
        "MultiLevelRois*! MultiLevelScores*", "FpnRois", post_nms_topN=integer(least=0)
    ),
    "distribute_fpn_proposals": Rule(
        "FpnRois~ RoisNum?",
        "MultiFpnRois* RestoreIndex MultiLevelRoIsNum*?",
        to=_distribute,
        passes_lod=False,
        min_level=integer(least=0, most=64),
        max_level=integer(least=0, most=64),
        refer_level=integer(),
        refer_scale=integer(least=1),
        pixel_offset=flag(True),
    ),
    "generate_proposals": Rule(
        "Scores BboxDeltas ImInfo Anchors Variances",
        "RpnRois RpnRoiProbs",
        _PROPOSING,
        to="generate_proposals_v1",
    ),
    "generate_proposals_v2": Rule(
        "Scores BboxDeltas ImShape Anchors Variances",
        "RpnRois RpnRoiProbs RpnRoisNum?",
        _PROPOSING,
        to=_propose,
        pixel_offset=flag(True),
    ),
    "matrix_nms": Rule(
        "BBoxes Scores",
        "Out Index? RoisNum?",
        _CHOOSING,
        to=_matrix_nms,
        post_threshold=number(0.0),
        use_gaussian=flag(False),
        gaussian_sigma=number(2.0),
    ),
    "multiclass_nms": Rule("BBoxes~ Scores", "Out", _SUPPRESSING, to=_multiclass_nms),
    "multiclass_nms2": Rule(
        "BBoxes~ Scores", "Out Index?", _SUPPRESSING, to=lambda *given: _multiclass_nms(*given)[:2]
    ),
    "multiclass_nms3": Rule(
        "BBoxes Scores RoisNum?", "Out Index? NmsRoisNum?", _SUPPRESSING, to=_multiclass_nms
    ),
    "nms": Rule("Boxes", "KeepBoxesIdxs", to="nms iou_threshold", iou_threshold=number(1.0)),
    "prior_box": Rule(
        "Input Image",
        "Boxes Variances",
        passes_lod=False,
        conflict=lambda op: len(op.max_sizes) not in (0, len(op.min_sizes)) and "unpaired max_sizes",
        min_sizes=numbers(where=positive),
        max_sizes=numbers((), positive),
        aspect_ratios=numbers(where=positive),
        variances=numbers(sizes=[4]),
        flip=flag(True),
        clip=flag(True),
        step_w=number(0.0),
        step_h=number(0.0),
        offset=number(0.5),
        min_max_aspect_ratios_order=flag(False),
    ),
    "psroi_pool": Rule(
        "X ROIs~ RoisNum?", "Out", _POOLING, to=_pool_regions, passes_lod=False, output_channels=integer(1, 1)
    ),
    "roi_align": Rule(
        "X ROIs~ RoisNum?",
        "Out",
        _POOLING,
        to=_pool_regions,
        passes_lod=False,
        sampling_ratio=integer(-1),
        aligned=flag(False),
    ),
    "roi_pool": Rule("X ROIs~ RoisNum?", "Out", _POOLING, to=_pool_regions, passes_lod=False),
    "yolo_box": Rule(
        "X ImgSize",
        "Boxes Scores",
        to=_yolo_box,
        passes_lod=False,
        class_num=integer(least=1),
        anchors=integers(),
        downsample_ratio=integer(32, 1),
        conf_thresh=number(0.01),
        clip_bbox=flag(True),
        scale_x_y=number(1.0),
        iou_aware=flag(False),
        iou_aware_factor=number(0.5),
    ),
    "yolov3_loss": Rule(
        "X GTBox GTLabel GTScore?",
        "Loss",
        to="yolo_loss",
        passes_lod=False,
        anchors=integers(()),
        anchor_mask=integers((), 0),
        class_num=integer(1, 1),
        ignore_thresh=number(0.7),
        downsample_ratio=integer(32, 1),
        use_label_smooth=flag(True),
        scale_x_y=number(1.0),
    ),
}
