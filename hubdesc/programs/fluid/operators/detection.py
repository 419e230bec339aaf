"""Anchors, boxes and the choice among them."""

from __future__ import annotations

from hubdesc.programs.fluid.schema import (
    Schema,
    flag,
    integer,
    integers,
    number,
    numbers,
    one_of,
    positive,
)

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
    "anchor_generator": Schema(
        "Input",
        "Anchors Variances",
        passes_lod=False,
        anchor_sizes=numbers(where=positive),
        aspect_ratios=numbers(where=positive),
        variances=numbers(sizes=[4]),
        stride=numbers((16.0, 16.0), positive, [2]),
        offset=number(0.5),
    ),
    "box_clip": Schema("Input! ImInfo", "Output"),
    "box_coder": Schema(
        "TargetBox~ PriorBox~ PriorBoxVar?",
        "OutputBox",
        passes_lod=False,
        code_type=one_of("encode_center_size", "decode_center_size"),
        box_normalized=flag(True),
        axis=one_of(0, 1),
        variance=numbers((), sizes=[0, 4]),
    ),
    "collect_fpn_proposals": Schema(
        "MultiLevelRois*! MultiLevelScores*", "FpnRois", post_nms_topN=integer(least=0)
    ),
    "distribute_fpn_proposals": Schema(
        "FpnRois~ RoisNum?",
        "MultiFpnRois* RestoreIndex MultiLevelRoIsNum*?",
        passes_lod=False,
        min_level=integer(least=0, most=64),
        max_level=integer(least=0, most=64),
        refer_level=integer(),
        refer_scale=integer(least=1),
        pixel_offset=flag(True),
    ),
    "generate_proposals": Schema(
        "Scores BboxDeltas ImInfo Anchors Variances", "RpnRois RpnRoiProbs", _PROPOSING, has_gradient=False
    ),
    "generate_proposals_v2": Schema(
        "Scores BboxDeltas ImShape Anchors Variances",
        "RpnRois RpnRoiProbs RpnRoisNum?",
        _PROPOSING,
        has_gradient=False,
        pixel_offset=flag(True),
    ),
    "matrix_nms": Schema(
        "BBoxes Scores",
        "Out Index? RoisNum?",
        _CHOOSING,
        has_gradient=False,
        post_threshold=number(0.0),
        use_gaussian=flag(False),
        gaussian_sigma=number(2.0),
    ),
    "multiclass_nms": Schema("BBoxes~ Scores", "Out", _SUPPRESSING, has_gradient=False),
    "multiclass_nms3": Schema(
        "BBoxes Scores RoisNum?", "Out Index? NmsRoisNum?", _SUPPRESSING, has_gradient=False
    ),
    "nms": Schema("Boxes", "KeepBoxesIdxs", has_gradient=False, iou_threshold=number(1.0)),
    "prior_box": Schema(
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
    "roi_align": Schema(
        "X ROIs~ RoisNum?", "Out", _POOLING, passes_lod=False, sampling_ratio=integer(-1), aligned=flag(False)
    ),
    "roi_pool": Schema("X ROIs~ RoisNum?", "Out", _POOLING, passes_lod=False),
    "yolo_box": Schema(
        "X ImgSize",
        "Boxes Scores",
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
}
