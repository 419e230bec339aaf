"""The corners in which ONNX's operators and Paddle's disagree. A case is an operator, or a function
that writes several, and its arguments.

An array is an input whose sizes are all dynamic, and a tuple holds the values to try for one argument.
"""

import functools
import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import Signature, TensorSpec
from hubdesc.graph.building import Builder
from hubdesc.graph.program import Block, Graph, Program, Type
from hubdesc.run.layer import GraphLayer
from tests.formats.onnx.running import assert_same, run, translated

_random = np.random.default_rng(0)
INF, NAN, END = np.inf, np.nan, 2**31 - 1
BOTH, LAYOUTS, F32, I64 = (False, True), ("NCHW", "NHWC"), "float32", "int64"


class Sized(NamedTuple):
    """An input whose sizes are declared."""

    array: np.ndarray


def drawn(*shape, low=-2.0, high=2.0):
    return _random.uniform(low, high, shape).astype(F32)


def f32(values):
    return np.array(values, F32)


def i32(values):
    return np.array(values, "int32")


def i64(values):
    return np.array(values, I64)


def boxes(*shape, least):
    low = drawn(*shape, 2, low=0, high=12)
    return np.concatenate([low, low + drawn(*shape, 2, low=least, high=9)], -1)


ODD = f32([0, -0.0, 0.5, -0.5, 1.5, -2.5, 1, -1, 1e-6, -1e-6, 30, -30, 200, -200, INF, -INF, NAN])
TAME = ODD[:12]
WIDE = i64([0, 1, -1, 7, -7, 2**31 + 5, -(2**31) - 5, 2**32 + 3, 2**53 + 1, -(2**62)])
FACTORS = i64([[2**31 + 1, -3], [2**29 + 3, 5], [-1, 7]])
SMALL = i32([0, 1, -1, 7, -7, 12])
X, CUBE, SCALAR, EMPTY = drawn(3, 4), drawn(2, 3, 4), f32(1.5), drawn(0, 3)
TIES = f32([[1, 3, 3, 0, 1], [2, 2, 2, 2, 2]])
IMAGE, VOLUME = drawn(2, 4, 7, 4), drawn(1, 2, 4, 5, 2)
FILTER, DOT = Sized(drawn(4, 4, 3, 2)), Sized(drawn(4, 4, 1, 1))
FLAT = f32([[[0, 0, 0, 3], [0, 1, 0, 2], [5, 5, 2, 2], [1, 1, 6, 6], [0, 0, 0, 0], [4, 1, 2, 6]]])
NONE = [None] * 3
PADDINGS = ("EXPLICIT", "SAME", "VALID")
DOUBLE = ODD.astype("float64")
SCORES = np.round(drawn(2, 3, 30, low=0, high=1), 1)


def rnn(mode, gates, ways):
    fans = [3] * ways + [2 * ways] * ways
    weights = [drawn(2 * gates, n) for fan in fans for n in (fan, 2)] + [drawn(2 * gates) for _ in 2 * fans]
    states = [drawn(2 * ways, 3, 2) for _ in range(1 + (mode == "LSTM"))]
    settings = [0.0, ways == 2, 3, 2, 2, mode, 0, True]
    return "rnn", drawn(4, 3, 3), states, weights, (None, i32([4, 0, 2])), "scratch", *settings


def constant(g, array):
    return g.assign_value(array.shape, array.dtype.name, array.ravel().tolist())


def padded_then_pooled(g, x, kind, pads):
    padded = g.pad(x, [0, 0, 0, 0, 1, 2, 1, 0], 0.0)
    return g.pool2d(padded, [2, 2], [1, 1], pads, False, True, "NCHW", kind, False, False, "EXPLICIT")


def cast_and_back(g, x, dtype):
    return g.cast(g.cast(x, dtype), F32) + 1


def scaled_by_a_product(g, x, is_first):
    scaled = g.transpose(x, [1, 0]) * 3
    vector = constant(g, X[0, :3] if is_first else X[0])
    return g.matmul(*((scaled, vector) if is_first else (vector, scaled)), False, False)


def quantized_layer(g, x, has_float_weights):
    """Its bias is no multiple of a level."""

    def requantized(value, scale):
        settings = constant(g, f32([scale])), None, None, None, -1, 8, -128, 127, 0, True, False
        return g.dequantize_linear(g.quantize_linear(value, *settings), *settings)

    weight = constant(g, X.T) if has_float_weights else requantized(constant(g, X.T), 40)
    return requantized(g.matmul(requantized(x, 50), weight, False, False) + constant(g, X[0, :3]), 9)


CASES = [
    # What onnxruntime merges.
    (padded_then_pooled, IMAGE, ("max", "avg"), ([0, 0], [1, 1])),
    (cast_and_back, X * 9, ("int32", "bool", "float16", "float64")),
    (scaled_by_a_product, X, BOTH),
    (quantized_layer, drawn(30, 4), BOTH),
    ("abs ceil cos exp expm1 floor log log1p log2 log10 reciprocal relu6", (ODD, DOUBLE)),
    ("rint rsqrt sigmoid sign silu sinh cosh softsign square tanh tanh_shrink trunc", (ODD, DOUBLE)),
    ("acosh asinh atanh hardswish isfinite isinf isnan", (ODD, DOUBLE)),
    ("logsigmoid relu sqrt", (ODD[:-2], DOUBLE[:-2])),
    ("acos asin atan erf tan", TAME),
    ("abs sign isfinite isnan bitwise_not logical_not square floor", (WIDE[:5], SMALL)),
    ("abs sign", WIDE),
    ("celu elu hardshrink leaky_relu", (ODD, DOUBLE), 0.5),
    ("softshrink", TAME, 0.5),
    ("thresholded_relu", TAME, 1.0, 1.25),
    ("mish", (ODD, DOUBLE), 20.0),
    ("softplus selu stanh", (ODD, DOUBLE), (1.0, 1.5), 1.25),
    ("hardsigmoid hardtanh", (ODD, DOUBLE), 0.25, 0.5),
    ("gelu", TAME, BOTH),
    ("logit", f32([-1, 0, 0.1, 0.5, 1, 2]), (0.0, 0.25)),
    ("round", ODD, (0, 1, -1)),
    ("maximum minimum fmax fmin copysign heaviside equal not_equal less_equal", ODD[:, None], ODD),
    (
        "floor_divide remainder trunc_divide",
        f32([[0], [1], [-1], [5.5], [-5.5], [6]]),
        f32([0.1, -0.1, 2, -3]),
    ),
    ("floor_divide remainder trunc_divide maximum minimum less_than", WIDE[:, None], WIDE[1:]),
    ("floor_divide remainder divide bitwise_xor logical_and", SMALL[:, None], SMALL[1:]),
    ("add equal", *[(SMALL * 20).astype("uint8")] * 2),
    ("atan2", ODD.repeat(17), np.tile(ODD, 17)),
    ("multiply equal greater_than bitwise_or", SMALL[:, None] > 0, SMALL < 0),
    ("elementwise_pow", i64([[0], [1], [-1], [3], [-7]]), i64([0, 1, 2, 13])),
    ("elementwise_pow", TAME[:, None], f32([0, 2, -1, 0.5, 3])),
    ("pow", (TAME, SMALL), (2.0, 3.0, 0.0)),
    ("scale", (ODD, SMALL, WIDE[:9]), (2.5, 1.0), (0.0, -1.5), BOTH),
    ("clip", (ODD, SMALL, WIDE), (-2.0, i32(0)), 1.5),
    ("cast", (TAME[[0, 2, 4, 10]], WIDE, SMALL > 0), ("bool", "int32", "uint8", "float16", "float64")),
    ("isclose", ODD[:, None].repeat(17, 1), ODD[None].repeat(17, 0), 0.5, 0.25, BOTH),
    ("equal_all", X, (X, X.T, X[:2], X + 1)),
    ("max min mean", (CUBE, SCALAR, ODD, ODD[:-1]), ([], [-1]), BOTH),
    ("max min", (WIDE, SMALL, WIDE[:7].repeat(9)), [0], False),
    ("sum", (CUBE, SCALAR, EMPTY, SMALL, SMALL > 0, WIDE[:8]), ([], [-1], [0], i64([0])), (None, I64), BOTH),
    ("all any", EMPTY, [0], False),
    ("all any", (CUBE > 0, SCALAR > 0), ([], [-1]), BOTH),
    ("sum", (WIDE, Sized(WIDE.reshape(2, 5))), ([], [0]), None, BOTH),
    ("prod", (FACTORS, Sized(FACTORS), FACTORS[:0]), [0], BOTH, BOTH),
    ("mean", EMPTY, ([], [0], [1]), BOTH),
    ("prod", (CUBE, SMALL[1:], EMPTY), [0], BOTH, BOTH),
    ("logsumexp", (CUBE, ODD[:14]), [-1], BOTH, False),
    ("p_norm", CUBE, (0.0, 1.0, 2.0, 2.5, INF, -INF), -2, 1e-12, BOTH, False),
    ("argmax argmin", (TIES, WIDE, ODD), -1, BOTH, BOTH, "int32"),
    ("argsort", (TIES, SCALAR, WIDE, ODD[1:]), -1, BOTH, True),
    ("topk", (X, ODD[1:]), (2, i32([3])), (0, -1), BOTH, True),
    ("cumsum", (CUBE, WIDE), (0, -1), BOTH, BOTH, BOTH),
    ("cumprod", (drawn(5, 2), SMALL[1:]), (0, -1), BOTH, BOTH),
    ("softmax log_softmax", (CUBE, SCALAR, f32([0, -INF, -100, 3])), (0, -1)),
    ("unique", (TIES, WIDE, SMALL), True, True, True, ([], [0]), "int32"),
    ("matmul", (drawn(3), drawn(3, 3), drawn(2, 3, 3)), (drawn(3), drawn(3, 3), drawn(2, 3, 3)), BOTH, BOTH),
    ("inverse", (f32([[0, 1, 2], [3, 0, 1], [1, 5, 0]]), drawn(2, 2, 2))),
    ("einsum", [CUBE, X], ("bij,kj->bik", "...j,kj->...k", "bij,ij->")),
    ("arange", f32(0.1), f32(0.8), (f32(0.1), f32(0.3)), (F32, "float64")),
    ("arange", i64(7), (i64(-2), i64(7)), i64(-3), (I64, "int32")),
    ("linspace", f32(-3.5), f32(7), (i32(1), i32(2), i32(8)), (F32, I64)),
    ("eye", i64(3), (2, i32(4)), (F32, "int32")),
    ("full", ([], [2, i32(3)], i64([0, 2])), (2.5, -INF), F32),
    ("reshape", CUBE, ([0, -1], [i64(4), -1], i32([0, 12]), [i32([2]), 0, 4])),
    ("reshape", EMPTY, ([i64(3), i64(0)], i64([1, 0, 3]), [-1, 3])),
    ("flatten", (CUBE, drawn(2, 0, 3)), (0, 1), (1, -1)),
    ("flatten", SCALAR, 0, -1),
    ("squeeze", Sized(drawn(1, 3, 1)), ([], [0], [-1, 1], [1])),
    ("unsqueeze", X, ([0, 0], [2, 0], [-1, 1], [-1, -1], Sized(i64([1, 0])))),
    ("expand", drawn(3, 1), ([2, -1, 4], [i32(-1), i64(2)], Sized(i32([1, 3, 0])))),
    ("tile", (X, X > 0), ([2], [2, 1, 2], Sized(i32([2])), [i32(2), 1])),
    ("concat", ([X, X], [X, drawn(0, 4)]), (0, -2)),
    ("split", CUBE, ([1, -1], [i64(3), i64(-1)]), 2),
    ("roll", CUBE, ([5], [-1], [0], Sized(i64([2]))), ([], [-1], [1])),
    ("flip", CUBE, ([0, -1], [])),
    ("slice", CUBE, [2], ([-9], [-1], [1], [9], i64([2])), ([END], [-1], [-9], [i32(3)]), [1], []),
    ("slice", CUBE, [0, 2], [1, i64(-2)], [2, i64(-1)], [1, 1], ([2], [0, 2])),
    (
        "strided_slice",
        CUBE,
        [2],
        ([-9], [-1], [1], [9]),
        ([END], [-END], [-1], [0], [-5]),
        ([2], [-1], i64([-2])),
    ),
    ("set_value_with_tensor", CUBE, (SCALAR, drawn(1, 4)), [-1], ([-END], [0]), [-1], [1], [], []),
    (
        "set_value_with_tensor",
        CUBE,
        (drawn(2, 4), drawn(4), drawn(1, 2, 4)),
        [i64(1)],
        [i64(2)],
        [1],
        [1],
        [1],
        [],
    ),
    ("set_value_with_tensor", CUBE, drawn(2, 1, 4), [1], [2], [1], [1], [1], [1]),
    ("set_value", (CUBE, CUBE > 0), [0, 1], [END, 1], [1, 2], [0, 2], [], [], [1], [1.0]),
    ("gather", CUBE, (i64([1, 0, 1]), i32([[1], [0]]), i64(1), i64([])), (0, 2)),
    ("gather_nd", CUBE, (Sized(i32([[1, 2]])), Sized(i64([1, -1, 3])))),
    ("scatter", X, (i64([2, 0, 2]), i32([[1], [1], [1]])), drawn(3, 4), BOTH),
    ("scatter_nd_add", X, Sized(i64([[2], [-1], [0]])), drawn(3, 4)),
    (
        "put_along_axis",
        X,
        i64([[0, 0], [3, 1], [2, 2]]),
        drawn(3, 2),
        1,
        ("assign", "add", "mul", "amax"),
        BOTH,
    ),
    ("index_put", CUBE, ([i64([1, 0]), i64([-1, 1])], [CUBE[..., 0] > 0]), (drawn(4), SCALAR), BOTH),
    ("embedding", i32([[0, 2], [1, 2]]), X, (-1, 2), False),
    ("one_hot", (i64([[0], [2]]), i32(1)), (3, i64(4))),
    ("masked_select", CUBE, (CUBE > 0, CUBE > 9)),
    ("nonzero", (TIES, SMALL > 0, EMPTY)),
    ("where", X > 0, *[X > 1] * 2),
    ("tril triu", (CUBE, CUBE > 0, CUBE.astype("int32")), (-1, 2)),
    ("diag", (X, X[0]), (-1, 0, 2), 0.5),
    ("diag_embed diagonal", CUBE, (-1, 1), (0, -1), 1),
    ("repeat_interleave_with_tensor_index", X, i32([2, 0, 3]), 0, -1),
    (
        "pad3d",
        VOLUME,
        ([1, 0, 1, 1, 1, 0], i32([0, 1, 0, 1, 1, 1])),
        ("constant", "reflect", "replicate", "circular"),
        0.5,
        ("NCDHW", "NDHWC"),
    ),
    ("pixel_shuffle channel_shuffle", IMAGE, 2, LAYOUTS),
    ("pixel_unshuffle", drawn(1, 4, 6, 2), 2, LAYOUTS),
    ("temporal_shift", drawn(6, 7, 2, 5), 3, (0.2, 0.3), LAYOUTS),
    ("unfold", IMAGE, [3, 2], [2, 1], [1, 0, 2, 1], [1, 2]),
    ("frame", (drawn(9), drawn(9, 9)), 4, 2, (0, -1)),
    ("conv2d", IMAGE, (FILTER, DOT), ([1, 1], [3, 2]), [1, 0, 2, 1], PADDINGS, ([1, 1], [2, 1]), 1, "NCHW"),
    ("conv2d", IMAGE, FILTER, [2, 2], [1, 0], PADDINGS, [1, 1], 1, "NHWC"),
    (
        "conv2d_transpose",
        IMAGE,
        (FILTER, DOT),
        ([1, 1], [3, 2]),
        [1, 0, 0, 1],
        [],
        [],
        PADDINGS,
        (1, 2),
        [2, 1],
        "NCHW",
    ),
    ("conv2d_transpose", IMAGE, FILTER, [3, 2], [1, 1], [2, 1], [], "EXPLICIT", 1, [1, 1], LAYOUTS),
    (
        "conv2d_transpose",
        IMAGE,
        FILTER,
        [3, 2],
        [1, 1],
        [],
        ([21, 6], i32([20, 7])),
        "EXPLICIT",
        1,
        [1, 1],
        "NCHW",
    ),
    (
        "pool2d",
        IMAGE,
        [3, 2],
        ([1, 1], [2, 2], [4, 3]),
        ([1, 1], [0, 2, 1, 0], [3, 2]),
        BOTH,
        BOTH,
        "NCHW",
        ("max", "avg"),
        False,
        False,
        ("EXPLICIT", "SAME"),
    ),
    (
        "pool2d",
        IMAGE,
        ([1, 1], [3, 3], [9, 2]),
        [1, 1],
        [0, 0],
        False,
        True,
        LAYOUTS,
        "avg",
        False,
        True,
        "EXPLICIT",
    ),
    (
        "pool3d",
        VOLUME,
        [2, 3, 2],
        [3, 2, 1],
        [1, 1, 0],
        BOTH,
        BOTH,
        "NCDHW",
        ("max", "avg"),
        BOTH,
        False,
        "EXPLICIT",
    ),
    ("max_pool2d_with_index", IMAGE, [3, 2], [2, 1], ([0, 0], [1, 1]), False, False, BOTH),
    *(
        (f"{method}_interp", image, *NONE, "NCHW", *sizes, method, BOTH, (0, 1))
        for method, image in {
            "nearest": IMAGE,
            "bilinear": IMAGE,
            "bicubic": IMAGE,
            "trilinear": VOLUME,
            "linear": CUBE,
        }.items()
        for sizes in [(3, 21, 3, []), (1, 1, 1, []), (3, 1, 6, [])]
        + [
            (-1, -1, -1, by[: image.ndim - 2])
            for by in ([2.0, 4.0, 1.0], [0.7, 1.7, 1.5], [1.1, 1.1, 1.1], [1.1, 3.0, 1.0], [0.27, 0.3, 0.5])
        ]
    ),
    *(
        (
            f"{method}_interp",
            (IMAGE, IMAGE.astype("float64")),
            *sizes,
            LAYOUTS,
            -1,
            -1,
            -1,
            scale,
            method,
            BOTH,
            0,
        )
        for method in ("nearest", "bilinear", "bicubic")
        for *sizes, scale in [
            (i32([5, 5]), None, None, [1.3, 1.3]),
            (None, [i32([1]), i32([9])], None, []),
            (None, None, f32([1.7, 2]), []),
        ]
    ),
    (
        "grid_sample",
        IMAGE,
        drawn(2, 5, 5, 2, low=-3.2, high=3.2),
        ("bilinear", "nearest"),
        ("zeros", "border", "reflection"),
        BOTH,
    ),
    ("grid_sample", IMAGE[:1], f32(np.mgrid[-1:1:9j, -1:1:9j].T[None]), "nearest", "zeros", BOTH),
    ("affine_grid", Sized(drawn(2, 2, 3)), ([2, 1, 3, 4], i32([2, 1, 2, 2])), BOTH),
    (
        "batch_norm",
        (IMAGE, X),
        drawn(4),
        drawn(4, low=0.5),
        (None, drawn(4)),
        drawn(4),
        BOTH,
        0.9,
        1e-3,
        LAYOUTS,
        False,
        False,
    ),
    ("layer_norm", (CUBE, CUBE + 100), (None, drawn(12)), (None, drawn(12)), 1e-3, 1),
    ("instance_norm", (IMAGE, X), (None, drawn(4)), drawn(4), 1e-3),
    ("group_norm", (IMAGE, X), (None, drawn(4)), drawn(4), 1e-3, 2, LAYOUTS),
    ("prelu", IMAGE, drawn(4), LAYOUTS, "channel"),
    ("cross_entropy_with_softmax", (X, X * 50), i64([[1], [2], [3]]), False, True, True, 2, -1),
    ("dropout", X, None, 0.25, True, ("upscale_in_train", "downgrade_in_infer"), 0, False),
    ("fake_quantize_dequantize_abs_max", (f32([0.5, 1.5, 2.5, -0.5, -2.5, 127]), X * 0), 8, (0, 1)),
    *(
        rnn(mode, gates, ways)
        for mode, gates in {"LSTM": 4, "GRU": 3, "RNN_RELU": 1}.items()
        for ways in (1, 2)
    ),
    (
        "roi_align",
        IMAGE,
        f32([[0, 0, 3, 6], [1, 1, 1.2, 1.1], [-3, 2, 9, 12]]),
        i32([1, 2]),
        2,
        3,
        0.8,
        (-1, 2),
        BOTH,
    ),
    (
        "multiclass_nms3",
        (boxes(2, 30, least=2), boxes(2, 30, least=-2)),
        SCORES,
        None,
        0.2,
        (-1, 9),
        (-1, 7),
        0.3,
        BOTH,
        1.0,
        1,
    ),
    ("multiclass_nms3", boxes(2, 30, least=5), SCORES, None, (0.0, 2.0), 20, 50, 0.7, True, (1.0, 0.8), -1),
    ("multiclass_nms3", FLAT, drawn(1, 2, 6, low=0), None, 0.0, -1, -1, 0.1, BOTH, 1.0, -1),
    (
        "matrix_nms",
        boxes(2, 30, least=2),
        drawn(2, 3, 30, low=0),
        (0.3, 5.0),
        (-1, 9),
        7,
        0.2,
        BOTH,
        2.0,
        0,
        BOTH,
    ),
    ("nms", boxes(30, least=2), 0.2),
    (
        "yolo_box",
        drawn(2, 14, 3, 4),
        i32([[90, 120], [50, 60]]),
        [10, 13, 30, 16],
        2,
        0.3,
        32,
        BOTH,
        1.1,
        False,
        0.5,
    ),
    ("yolo_box", drawn(1, 16, 3, 4), i32([[90, 120]]), [10, 13, 30, 16], 2, 0.3, 32, True, 1.0, True, 0.4),
    (
        "box_coder",
        boxes(3, least=1),
        (None, drawn(3, 4)),
        drawn(3, 3, 4),
        "decode_center_size",
        BOTH,
        (0, 1),
        [],
    ),
    (
        "prior_box",
        IMAGE,
        drawn(1, 1, 30, 20),
        [2.0, 4.0],
        [5.0, 9.0],
        [2.0, 1.0],
        [0.1] * 4,
        BOTH,
        True,
        0.0,
        0.0,
        0.5,
        BOTH,
    ),
]


def variants(operators, *arguments):
    choices = [each if type(each) is tuple else (each,) for each in arguments]
    return itertools.product([operators] if callable(operators) else operators.split(), *choices)


def case_name(case):
    return case[0].__name__ if callable(case[0]) else case[0].split()[0]


def shown(argument):
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(shown, argument))}]"
    is_large = isinstance(argument, np.ndarray) and argument.size > 3
    return f"{argument.dtype}{list(argument.shape)}" if is_large else str(argument)


def as_graph(operator, *arguments):
    """The graph of one step, its descriptor and its inputs."""
    g, inputs = Builder(), {}

    def given(item):
        if isinstance(item, list):
            return list(map(given, item))
        if not isinstance(item, Sized | np.ndarray | np.generic):
            return g.rnn_scratch() if item == "scratch" else item
        array = np.asarray(item.array if isinstance(item, Sized) else item)
        value = g.value(
            Type(array.shape if isinstance(item, Sized) else (-1,) * array.ndim, array.dtype.name)
        )
        inputs[value] = array
        return value

    write = functools.partial(operator, g) if callable(operator) else getattr(g, operator)
    results = write(*map(given, arguments))
    if operator == "rnn":
        results = results[0], *g.parts(results[2], len(arguments[1]))
    elif operator == "split":
        results = g.parts(results, 2)
    elif operator in ("batch_norm", "einsum") or not isinstance(results, tuple):
        results = results[:1] if isinstance(results, tuple) else [results]
    body = Block(tuple(value.slot for value in inputs), tuple(g.steps), tuple(each.slot for each in results))
    program = Program(body, {}, {}, types=g.types)
    specs = [TensorSpec(f"x{value.slot}", "", value.shape, value.dtype) for value in inputs]
    outputs = [TensorSpec(f"y{each.slot}") for each in results]
    desc = ModuleDesc(signatures={"default": Signature(inputs=specs, outputs=outputs)})
    fed = {spec.name: array for spec, array in zip(specs, inputs.values(), strict=True)}
    return Graph({"default": {"eval": program, "train": program}}), desc, fed


def assert_agrees(*case):
    graph, desc, fed = as_graph(*case)
    expected = GraphLayer(desc, {}, graph)(**fed)
    expected = [each.numpy() for each in (expected if isinstance(expected, tuple) else [expected])]
    outputs = [TensorSpec(f"y{at}", "", (-1,) * each.ndim) for at, each in enumerate(expected)]
    desc = replace(desc, signatures={"default": replace(desc.signatures["default"], outputs=outputs)})
    assert_same(run(translated(graph, desc, "default"), fed), expected, tolerance=5e-5, name=shown(case))
