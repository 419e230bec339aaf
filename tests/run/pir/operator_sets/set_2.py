"""A case for each operator that set 2 adds or widens: its arguments, in the set's order."""

# ruff: noqa: F403, F405
from .inputs import *
from .set_1 import EXPLICIT, F32, I64, NCDHW, NCHW

SIZE = whole(2)  # a size that is known only when the graph runs
ANCHORS = [4, 6, 9, 5]
HEAD = drawn(1, 14, 2, 2)
BOX_BATCH, SCORES = Result("unsqueeze", BOXES, [0]), drawn(1, 2, 3, low=0.1, high=1)
SPREAD_BOXES = given([[0, 0, 20, 20], [0, 0, 300, 400], [5, 5, 30, 30]])
GRID_ANCHORS = given([[[[0, 0, 4, 4]], [[3, 0, 7, 4]]], [[[0, 3, 4, 7]], [[3, 3, 7, 7]]]])
RPN = drawn(1, 1, 2, 2, low=0), drawn(1, 4, 2, 2, low=-0.3, high=0.3), given([[8, 8]])
SCALE, TOTAL, COUNT = given([1.5]), given([2.5]), given([1.9])
LEVELS = given([[-128, -3, 0], [5, 64, 127]])
FACTORED = "lu", SQUARE, True
POOLED = "max_pool3d_with_index", VOLUME, [2, 2, 2], [2, 2, 2], [0, 0, 0], False, False, False
SOURCES, TARGETS = whole([0, 1, 2, 0]), whole([1, 2, 1, 0])

CASES = {
    "fold": (drawn(1, 4, 2), [SIZE, 3], [2, 2], [1, 1], [0, 0, 0, 0], [1, 1]),
    "lp_pool2d": (IMAGE, [2, 2], [SIZE, 1], [0, 0], False, True, NCHW, "lp", False, False, EXPLICIT, 2.0),
    "max_pool2d_with_index": (IMAGE, [SIZE, 3], [SIZE, 1], [0, 0], False, False, False),
    "max_pool3d_with_index": (VOLUME, [SIZE, 2, 1], [1, SIZE, 1], [0, 0, 0], False, False, False),
    "pool2d": (IMAGE, [2, 2], [SIZE, 1], [0, 0], False, True, NCHW, "avg", False, False, EXPLICIT),
    "pool3d": (
        VOLUME,
        [SIZE, 2, 1],
        [1, SIZE, 1],
        [0] * 3,
        False,
        True,
        NCDHW,
        "avg",
        False,
        False,
        EXPLICIT,
    ),
    "affine_channel": (BATCH, PAIR, PAIR_2, NCHW),
    "bipartite_match": (UNIT, "per_prediction", 0.3),
    "distribute_fpn_proposals": (SPREAD_BOXES, BOX_COUNT, 3, 4, 4, 224, False),
    "generate_proposals": (*RPN, GRID_ANCHORS, given(np.ones((2, 2, 1, 4))), 4, 3, 0.5, 0.1, 1.0, False),
    "matrix_nms": (BOX_BATCH, SCORES, 0.05, 3, 4, 0.01, False, 2.0, -1, True),
    "multiclass_nms3": (BOX_BATCH, SCORES, None, 0.05, 3, 4, 0.5, True, 1.0, -1),
    "prior_box": (DEEP, IMAGE, [1.0], [2.0], [1.0], [0.1, 0.1, 0.2, 0.2], False, True, 0.0, 0.0, 0.5, False),
    "psroi_pool": (DEEP, BOXES, BOX_COUNT, 2, 1, 2, 0.6),
    "yolo_box": (HEAD, int32([[20, 16]]), ANCHORS, 2, 0.2, 8, True, 1.05, False, 0.5),
    "yolo_loss": (
        HEAD,
        given([[[0.4, 0.6, 0.3, 0.4]]]),
        int32([[1]]),
        None,
        ANCHORS,
        [0, 1],
        2,
        0.7,
        8,
        True,
        1.0,
    ),
    "quantize_linear": (X, POSITIVE, given([0, 0, 0]), None, None, 1, 8, -128, 127, 0, True, False),
    "dequantize_linear": (LEVELS, POSITIVE, given([0, 0, 0]), None, None, 1, 8, -128, 127, 0, True, False),
    "fake_channel_wise_dequantize_max_abs": (LEVELS, [POSITIVE], [8], 1, 1),
    "fake_channel_wise_quantize_abs_max": (X, 4, 1, 0, False),
    "fake_channel_wise_quantize_dequantize_abs_max": (X, 4, 1, 0),
    "fake_dequantize_max_abs": (LEVELS, SCALE, 127.0),
    "fake_quantize_abs_max fake_quantize_dequantize_abs_max": (X, 4, 1),
    "fake_quantize_dequantize_moving_average_abs_max": (X, SCALE, TOTAL, COUNT, 0.9, 4, False, 1),
    "fake_quantize_moving_average_abs_max": (X, SCALE, TOTAL, COUNT, 0.9, 4, False, 1),
    "assign_value": ([2], I64, [3, -4]),
    "dirichlet standard_gamma": (LARGE,),
    "edit_distance": (INTS, INTS_2, whole([3, 2]), whole([3, 3]), True),
    "eig eigvals slogdet_v2": (DEFINITE,),
    "i0e i1e svdvals": (X,),
    "eigvalsh": (DEFINITE, "L", True),
    "fractional_max_pool2d": (IMAGE, [3, 2], [0, 0], 0.3, True),
    "fractional_max_pool3d": (drawn(1, 1, 3, 4, 3), [2, 3, 2], [0, 0, 0], 0.3, True),
    "gammaincc nextafter": (LARGE, UNIT),
    "gaussian_inplace": (X, 1.0, 2.0, 0),
    "histogram": (X, None, 3, -2.0, 1.0, False),
    "hsigmoid_loss": (X, COLUMN, Y, drawn(2, 1), None, None, 3, False),
    "lstsq": (TALL, drawn(3, 1), 1e-7, "gelsd"),
    "lu": FACTORED[1:],
    "lu_solve": (X, Result(*FACTORED), Result(*FACTORED, index=1), "N"),
    "lu_unpack": (Result(*FACTORED), Result(*FACTORED, index=1), True, True),
    "matrix_rank": (DEFINITE, 3.0, False, False),
    "matrix_rank_atol_rtol": (DEFINITE, ZERO, given(0.9), False),
    "matrix_rank_tol": (DEFINITE, TWO, False, False),
    "multiplex": ([X, Y], int32([[1], [0]])),
    "polygamma": (LARGE, 2),
    "range_v2": (ZERO, TWO, HALF, F32),
    "reduce_as": (X, ROW),
    "segment_pool": (TALL, whole([0, 0, 1]), "MEAN"),
    "send_u_recv": (TALL, SOURCES, TARGETS, "MAX", [0]),
    "send_ue_recv": (TALL, drawn(4, 2), SOURCES, TARGETS, "MUL", "SUM", [0]),
    "send_uv": (TALL, drawn(3, 2), SOURCES, TARGETS, "ADD"),
    "shard_index": (COLUMN, 4, 2, 1, -1),
    "uniform_inplace": (X, -1.0, 3.0, 0, 0, 0, 1.0),
    "uniform_random_batch_size_like": (X, [1, -1], 0, 1, -1.0, 3.0, 0, 0, 0, 1.0, F32),
    "unpool3d": (Result(*POOLED), Result(*POOLED, index=1), [2] * 3, [2] * 3, [0] * 3, [2, 4, 2], NCDHW),
    "warprnnt": (drawn(1, 2, 2, 3), int32([[1]]), int32([2]), int32([1]), 0, 0.0),
}

RESULTS = {
    "max_pool2d_with_index max_pool3d_with_index bipartite_match prior_box yolo_box edit_distance eig": 2,
    "slogdet_v2 eigvalsh fractional_max_pool2d fractional_max_pool3d fake_quantize_abs_max": 2,
    "fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max": 2,
    "fake_quantize_dequantize_abs_max": 2,
    "distribute_fpn_proposals generate_proposals matrix_nms multiclass_nms3 hsigmoid_loss lu lu_unpack": 3,
    "fake_quantize_dequantize_moving_average_abs_max fake_quantize_moving_average_abs_max lstsq": 4,
}
RECORDED = {"eigvalsh": (0,), "hsigmoid_loss": (0,)}
LISTS = {"distribute_fpn_proposals": {0: 2, 1: 2}}
