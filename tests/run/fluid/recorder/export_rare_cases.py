"""Calls of Paddle 2's operators that few exports have, and of the first versions of its resizing."""

import itertools

import numpy as np
import paddle
import paddle.nn.functional as F
from case import Call, distinct, float32, int32, int64, normal, positive
from export_dense_cases import raw
from paddle import linalg
from paddle.vision import ops

FIXED = {"grad": False, "dynamic": ()}


def operator(kind, inputs, outputs, **attrs):
    """`inputs` names a slot for each argument, and `outputs` gives each result's dtype or its variable."""

    def call(*values):
        helper = paddle.base.layer_helper.LayerHelper(kind)
        results = {
            slot: helper.create_variable_for_type_inference(each) if isinstance(each, str) else each
            for slot, each in outputs.items()
        }
        fed = {slot: values[at] for at, slot in enumerate(inputs.split())}
        helper.append_op(type=kind, inputs=fed, outputs=results, attrs=attrs)
        return list(results.values())

    return lambda *values: call(*values)


class QuantizedByChannel(paddle.nn.Layer):
    def __init__(self, **attrs):
        super().__init__()
        self._scale = self.create_parameter([3], default_initializer=paddle.nn.initializer.Uniform(0.5, 2))
        self.attrs = attrs

    @paddle.jit.not_to_static
    def forward(self, x):
        outputs = {"Out": "float32", "OutScale": paddle.base.dygraph.base._convert_into_variable(self._scale)}
        codes, scales = operator("fake_channel_wise_quantize_abs_max", "X", outputs, **self.attrs)(x)
        return codes, scales * 2


def numbers():
    x, holes = distinct(3, 4), float32([1, np.nan, 4, 2], [np.nan, 3, np.nan, 8])
    low = (normal(4, 2) @ normal(2, 4)).astype("float32")
    yield Call(
        "matrix_rank", lambda a: (linalg.matrix_rank(a, 1e-3), linalg.matrix_rank(a[:2])), low, **FIXED
    )
    yield Call("matrix_rank_tol", lambda a, t: linalg.matrix_rank(a, t), low, float32(1e-3), **FIXED)
    yield Call(
        "nanmedian",
        lambda a: (paddle.nanmedian(a, 1), paddle.nanmedian(a, keepdim=True)),
        holes,
        grad=False,
        served=False,
    )
    yield Call("rrelu", lambda a: F.rrelu(a, 0.1, 0.4, training=False), x, grad=False, served=False)
    yield Call(
        "any_nan", lambda a: [raw(kind, {"X": a}, "bool") for kind in ("isinf", "isnan")], holes, **FIXED
    )
    yield Call("fill_any", lambda a: raw("fill_any", {"X": a}, value=2.5), x, grad=False)
    judge = operator(
        "accuracy", "Out Indices Label", {"Accuracy": "float32", "Correct": "int32", "Total": "int32"}
    )
    yield Call(
        "accuracy",
        lambda *xs: judge(*xs)[0],
        x[:, :2].copy(),
        int64([0, 1], [2, 3], [1, 2]),
        int64([0], [3], [0]),
        grad=False,
    )
    yield Call("hsigmoid", paddle.nn.HSigmoidLoss(4, 5), x, int64([0], [3], [1]), dynamic=())
    for axis in (0, 1):
        layer = QuantizedByChannel(quant_axis=axis, bit_length=8 - 4 * axis)
        yield Call("quantize_by_channel", layer, normal(3, 3, 2), **FIXED)


def draws():
    """Each shows only its range."""

    def within(kind, slots, low, high, **attrs):
        draw = operator(kind, slots[0], {slots[1]: "float32"}, **attrs)
        return Call(
            kind, lambda x: (lambda y: (y >= low) & (y <= high) & (x == 0))(draw(x)[0]), zeros, grad=False
        )

    zeros = np.zeros((3, 50), "float32")
    yield within("exponential", ("X", "Out"), 1e-20, 0.1, **{"lambda": 1000.0})
    yield within("gaussian_inplace", ("x", "out"), 4, 6, mean=5.0, std=0.1)
    yield within("truncated_gaussian_random", ("", "Out"), 4, 16, mean=10.0, std=3.0, shape=[3, 50])
    yield within("uniform_random_inplace", ("X", "Out"), 4, 6, min=4.0, max=6.0)
    yield within("uniform_random_batch_size_like", ("Input", "Out"), 4, 6, min=4.0, max=6.0, shape=[-1, 50])


def resizing():
    inputs = {"linear": normal(1, 2, 5), "bicubic": normal(1, 2, 4, 5), "trilinear": normal(1, 1, 3, 4, 5)}
    targets = {"scale": 1.7}, {"out_d": 2, "out_h": 7, "out_w": 3}, {"out_d": 3, "out_h": 1, "out_w": 1}
    ways = {}, {"align_corners": False}, {"align_corners": False, "align_mode": 0}
    for (method, x), target in itertools.product(inputs.items(), targets):
        calls = [
            operator(f"{method}_interp", "X", {"Out": "float32"}, interp_method=method, **target, **way)
            for way in ways
        ]
        yield Call(
            f"{method}_v1", (lambda each: lambda x: [call(x)[0] for call in each])(calls), x, grad=False
        )


def detection():
    boxes, counts = float32([0, 0, 3, 3], [1, 2, 5, 5], [2, 0, 4, 4]), int32(2, 1)
    sizes = {"pooled_height": 2, "pooled_width": 2, "output_channels": 2, "spatial_scale": 0.8}
    pool = operator("psroi_pool", "X ROIs RoisNum", {"Out": "float32"}, **sizes)
    yield Call("psroi_pool", pool, normal(2, 8, 5, 5), boxes, counts, grad=False)
    truth = positive(2, 3, 4, low=0.2, high=0.7), int32([0, 1, 1], [1, 0, 0])
    settings = [10, 13, 16, 30, 33, 23], [0, 2], 2, 0.7, 8
    yield Call("yolo_loss", lambda *xs: ops.yolo_loss(*xs, *settings), normal(2, 14, 3, 3), *truth)
    matches = {"ColToRowMatchIndices": "int32", "ColToRowMatchDist": "float32"}
    for kind in ("bipartite", "per_prediction"):
        match = operator("bipartite_match", "DistMat", matches, match_type=kind)
        yield Call("bipartite_match", match, positive(3, 5, low=0.1, high=0.9), grad=False)
    limits = {"score_threshold": 0.1, "nms_top_k": 10, "keep_top_k": 10, "background_label": -1}
    kept, scores = {"Out": "float32", "Index": "int32"}, float32([[0.9, 0.8, 0.7], [0.2, 0.6, 0.05]])
    suppress = operator("multiclass_nms2", "BBoxes Scores", kept, nms_threshold=0.2, **limits)
    yield Call(
        "multiclass_nms2", lambda *xs: paddle.unbind(suppress(*xs)[0], 1), boxes[None], scores, **FIXED
    )
    # Three slanted bars. The first two overlap; the third crosses them, within the same upright box.
    bars = float32([[0, 1, 1, 0, 9, 8, 8, 9], [0, 1.2, 1, 0.2, 9, 8.2, 8, 9.2], [8, 0, 9, 1, 1, 9, 0, 8]])
    rotated = operator("multiclass_nms3", "BBoxes Scores", {**kept, "NmsRoisNum": "int32"}, **limits)
    yield Call("rotated_nms", rotated, bars, scores, **FIXED)


def edges():
    x, line = distinct(3, 4), distinct(5)

    def spectrum(a):
        z = paddle.fft.rfft(a)
        return paddle.as_real(z * 0.5 / (z + 2.5))

    def logarithm(a):
        return paddle.scale(paddle.divide(paddle.log(a), paddle.log2(a + 1)), 0.5, 0.5)

    def backwards(a, *bounds):
        start, end, step = bounds
        part = slice(start[0], end[0], step[0])
        return paddle.strided_slice(a, [0], *bounds), paddle.static.setitem(paddle.assign(a), part, 7.0)

    for function in (spectrum, logarithm, backwards):
        paddle.jit.not_to_static(function)
    yield Call("complex_arithmetic", spectrum, x, **FIXED)
    yield Call("logarithm_of_integers", logarithm, int64(2, 3, 9), **FIXED)
    yield Call("before_the_first", lambda a: (a[3:-9:-1], a[-9:-1:-1]), line, **FIXED)
    for bounds in ((3, -1, -1), (-9, -1, -2), (4, -6, -1), (1, -1, 2)):
        yield Call("computed_direction", backwards, line, *map(int32, bounds), **FIXED)
    places = int64([0, 1, 1, 2], [0, 1, 2, 2])
    for way in ("mean", "amax", "amin", "add"):
        put = (lambda how: lambda *xs: paddle.put_along_axis(*xs, 0, how, False, False))(way)
        yield Call(f"put_{way}", put, x, places, normal(2, 4), **FIXED)
    yield Call("fed_statistics", lambda *xs: F.batch_norm(*xs), x, *positive(4, 4), **FIXED)
    yield Call(
        "fed_rate", lambda a, p: F.dropout(a, p, None, False, "downscale_in_infer"), x, float32(0.2), **FIXED
    )
    yield Call("steep_leak", lambda a: F.leaky_relu(a - 0.5, 2.0), x)
    yield Call("only_r", lambda a: linalg.qr(a, "r"), x, **FIXED)
    yield Call("printed", lambda a: paddle.static.Print(a, summarize=1) * 2, x, **FIXED)
    boxes, scores = float32([[0, 0, 4, 4], [0, 1, 4, 5], [5, 5, 7, 8]]), distinct(1, 2, 3)
    suppress = {"background_label": -1, "return_rois_num": False}
    yield Call(
        "uncounted_nms",
        lambda *xs: ops.matrix_nms(*xs, 0.2, 0.1, -1, -1, **suppress)[0],
        boxes,
        scores,
        **FIXED,
    )


def cases():
    for family in (numbers, draws, resizing, detection, edges):
        yield from family()
