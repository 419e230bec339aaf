"""Anchors, box arithmetic, proposals and suppression."""

import numpy as np
from case import Case, Lod, boxes, distinct, float32, int32, normal, positive

VARIANCES = [0.1, 0.1, 0.2, 0.2]


def cases():
    for family in (anchors, box_arithmetic, suppression, proposals):
        yield from family()


def anchors():
    maps = {"Input": normal(1, 1, 2, 3), "Image": normal(1, 1, 10, 12)}
    for attrs in (
        {"min_sizes": [4.0], "aspect_ratios": [1.0]},
        {"min_sizes": [3.0, 5.0], "max_sizes": [6.0, 9.0], "aspect_ratios": [2.0, 1.0, 0.5], "clip": False},
        {"min_sizes": [3.0], "max_sizes": [6.0], "aspect_ratios": [3.0], "min_max_aspect_ratios_order": True},
        {
            "min_sizes": [3.0],
            "aspect_ratios": [2.0],
            "flip": False,
            "step_w": 3.0,
            "step_h": 4.0,
            "offset": 0.25,
        },
        {"min_sizes": [3.0], "aspect_ratios": [2.0], "step_w": 3.0},
    ):
        yield Case("prior_box", maps, "Boxes Variances", variances=VARIANCES, **attrs)
    for attrs in (
        {"anchor_sizes": [32.0, 64.0], "aspect_ratios": [0.5, 1.0, 2.0]},
        {"anchor_sizes": [20.0], "aspect_ratios": [0.5, 1.5], "stride": [4.0, 6.0], "offset": 0.2},
    ):
        yield Case(
            "anchor_generator", {"Input": maps["Input"]}, "Anchors Variances", variances=VARIANCES, **attrs
        )


def box_arithmetic():
    decode = {"code_type": "decode_center_size"}
    priors = {"PriorBox": boxes(3, side=1), "PriorBoxVar": positive(3, 4)}
    yield Case("box_coder", {"TargetBox": normal(2, 3, 4), **priors}, "OutputBox", **decode)
    yield Case("box_coder", {"TargetBox": normal(2, 3, 4), "PriorBox": boxes(3)}, "OutputBox", **decode)
    yield Case("box_coder", {"TargetBox": normal(3, 2, 4), **priors}, "OutputBox", axis=1, **decode)
    pixels = {"box_normalized": False, "variance": VARIANCES}
    rois = {"TargetBox": normal(3, 2, 4), "PriorBox": Lod(boxes(3), [2, 1])}
    yield Case("box_coder", rois, "OutputBox", axis=1, **pixels, **decode)
    yield Case("box_coder", {"TargetBox": boxes(2, side=1), **priors}, "OutputBox")
    yield Case("box_coder", {"TargetBox": boxes(2), "PriorBox": boxes(3)}, "OutputBox", **pixels)
    info = float32([41, 30, 2], [20, 25, 0.8])
    yield Case("box_clip", {"Input": Lod(boxes(5, 2) * 2 - 10, [3, 2]), "ImInfo": info}, "Output")
    yield Case("box_clip", {"Input": Lod(boxes(3) * 2 - 10, [1, 2]), "ImInfo": info}, "Output")
    for grid, attrs in (
        ((2, 2), {}),
        ((2, 3), {"conf_thresh": 0.4, "downsample_ratio": 8}),
        ((3, 2), {"clip_bbox": False, "scale_x_y": 1.2}),
    ):
        inputs = {"X": normal(2, 14, *grid), "ImgSize": int32([60, 80], [50, 40])}
        yield Case("yolo_box", inputs, "Boxes Scores", class_num=2, anchors=[10, 13, 33, 23], **attrs)
    features = normal(2, 2, 5, 6)
    for lengths, attrs in (
        ([1, 2], {}),
        ([2, 1], {"pooled_height": 2, "pooled_width": 3, "sampling_ratio": 2}),
        ([0, 3], {"pooled_height": 2, "pooled_width": 2, "sampling_ratio": 0}),
    ):
        regions = np.concatenate([boxes(2, side=30) - 3, float32([4, 4, 4.5, 5])])
        inputs = {"X": features, "ROIs": Lod(regions, lengths)}
        yield Case("roi_align", inputs, grad="X", spatial_scale=0.25, **attrs)


def suppression():
    usual = {"score_threshold": 0.2, "nms_top_k": -1, "keep_top_k": -1}
    for attrs in (
        {},
        {"background_label": -1, "nms_top_k": 5, "normalized": False, "nms_threshold": 0.45},
        {"keep_top_k": 4},
        {"nms_threshold": 0.7, "nms_eta": 0.8},
        {"score_threshold": 0.98},
        {"score_threshold": 1.0},
    ):
        dense = {"BBoxes": boxes(2, 12, side=6), "Scores": distinct(2, 3, 12)}
        yield Case("multiclass_nms", dense, **{**usual, **attrs})
        ragged = {"BBoxes": Lod(boxes(14, 3, side=6), [8, 6]), "Scores": Lod(distinct(14, 3), [8, 6])}
        yield Case("multiclass_nms", ragged, **{**usual, **attrs})
    tied = {"BBoxes": boxes(1, 8), "Scores": np.round(distinct(1, 3, 8) * 2) / 2}
    yield Case("multiclass_nms", tied, **{**usual, "keep_top_k": 5})
    degenerate = float32(
        [[1, 1, 1, 1], [1, 1, 1, 1], [3, 3, 2, 2], [0, 0, 4, 4], [4.2, 0, 8, 4], [4, 4, 5, 5]]
    )
    for normalized in (True, False):
        inputs = {"BBoxes": degenerate, "Scores": distinct(1, 2, 6)}
        attrs = {
            "score_threshold": 0.0,
            "nms_threshold": 0.01,
            "background_label": -1,
            "normalized": normalized,
        }
        yield Case("multiclass_nms", inputs, **{**usual, **attrs})


def proposals():
    usual = {"pre_nms_topN": 100, "post_nms_topN": 100, "nms_thresh": 0.5, "min_size": 0.0, "eta": 1.0}
    for attrs in (
        {},
        {"pre_nms_topN": 9, "post_nms_topN": 4},
        {"min_size": 9.0},
        {"nms_thresh": 0.7, "eta": 0.8},
    ):
        inputs = {
            "Scores": distinct(2, 2, 3, 4),
            "BboxDeltas": normal(2, 8, 3, 4, scale=0.5),
            "ImInfo": float32([30, 36, 1.5], [32, 28, 0.8]),
            "Anchors": boxes(3, 4, 2),
            "Variances": positive(3, 4, 2, 4, high=1.0),
        }
        inputs["BboxDeltas"][0, 2] = 30
        yield Case("generate_proposals", inputs, "RpnRois RpnRoiProbs", **{**usual, **attrs})
    # No box is large enough in the second image.
    inputs = {**inputs, "ImInfo": float32([30, 36, 1], [32, 28, 40])}
    yield Case("generate_proposals", inputs, "RpnRois RpnRoiProbs", **{**usual, "min_size": 5.0})
    levels = {"min_level": 2, "max_level": 4, "refer_level": 3, "refer_scale": 16}
    regions = np.concatenate([boxes(2, side=side) for side in (10, 200, 60, 20)] + [float32([0, 0, 15, 15])])
    outputs = "MultiFpnRois RestoreIndex"
    yield Case("distribute_fpn_proposals", {"FpnRois": Lod(regions, [4, 5])}, outputs, parts=3, **levels)
    yield Case("distribute_fpn_proposals", {"FpnRois": Lod(regions[:2], [1, 1])}, outputs, parts=3, **levels)
    scores = distinct(12, 1)
    for top in (9, 100):
        inputs = {
            "MultiLevelRois": [Lod(boxes(7), [3, 4]), Lod(boxes(5), [3, 2])],
            "MultiLevelScores": [Lod(scores[:7], [3, 4]), Lod(scores[7:], [3, 2])],
        }
        yield Case("collect_fpn_proposals", inputs, "FpnRois", post_nms_topN=top)
