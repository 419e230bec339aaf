"""Activations, arithmetic, reductions and shapes."""

import numpy as np
from case import RNG, Case, distinct, float32, int32, int64, normal, positive

INT32, INT64, FLOAT32, FLOAT64, BOOL = 2, 3, 5, 6, 0


def cases():
    for family in (activations, arithmetic, products, reductions, creation, shapes, selections):
        yield from family()


def unary(op, x, **attrs):
    return Case(op, {"X": x}, grad="X" if x.dtype == "float32" else "", **attrs)


def activations():
    wide = normal(3, 6, scale=4)
    plain = "abs exp relu relu6 sigmoid tanh softsign square gelu elu leaky_relu swish softmax"
    for op in (*plain.split(), "hard_sigmoid", "hard_swish", "pow", "scale", "assign"):
        yield unary(op, wide)
    kinks = float32(-80, -3, -2.5, 0, 1, 2.5, 3, 6, 80)
    for op in (
        "abs",
        "relu",
        "relu6",
        "leaky_relu",
        "elu",
        "hard_sigmoid",
        "hard_swish",
        "sigmoid",
        "softmax",
    ):
        yield unary(op, kinks)
    yield unary("relu6", kinks, threshold=2.5)
    yield unary("leaky_relu", kinks, alpha=0.0)
    yield unary("clip", kinks, min=0.0, max=3.0)
    yield Case("prelu", {"X": kinks.reshape(1, -1), "Alpha": normal(1)}, grad="X Alpha")
    yield unary("sqrt", positive(3, 4))
    yield unary("log", positive(3, 4))
    yield unary("relu6", wide, threshold=2.5)
    yield unary("gelu", wide, approximate=True)
    yield unary("elu", wide, alpha=0.3)
    for alpha in (0.0, 0.2):
        yield unary("leaky_relu", wide, alpha=alpha)
    yield unary("swish", wide, beta=1.7)
    yield unary("hard_sigmoid", wide, slope=0.1, offset=0.3)
    yield unary("hard_swish", wide, threshold=4.0, scale=4.0, offset=2.0)
    # Fluid's own gradient is wrong when the threshold is not the scale.
    yield Case("hard_swish", {"X": wide}, threshold=5.0, scale=4.0, offset=2.0)
    yield unary("pow", positive(3, 4), factor=-1.5)
    yield unary("pow", wide, factor=3.0)
    yield unary("pow", int64(2, -3, 4), factor=2.5)
    yield unary("abs", int64(2, -3))
    yield unary("square", int32(2, -3))
    yield unary("clip", wide, min=-1.0, max=2.5)
    for axis in (1, 2, -2):
        yield unary("softmax", normal(2, 3, 2, 2), axis=axis)
    yield unary("scale", wide, scale=2.5, bias=-1.0)
    yield unary("scale", wide, scale=1e4, bias=-1.0, bias_after_scale=False)
    yield unary("scale", int64(3, -4, 2**40 + 1), scale=2.5, bias=1.5)
    yield unary("scale", wide.astype("float64"), scale=0.1)
    yield Case("increment", {"X": float32(1.5)})
    yield Case("increment", {"X": int64(2**40 + 1)}, step=-2.0)
    x = normal(2, 3, 2, 2)
    yield Case("prelu", {"X": x, "Alpha": normal(1)}, grad="X Alpha")
    yield Case("prelu", {"X": x, "Alpha": normal(1, 3, 1, 1)}, grad="X Alpha", mode="channel")
    yield Case("prelu", {"X": x, "Alpha": normal(3)}, grad="X Alpha", mode="channel")
    yield Case("prelu", {"X": x, "Alpha": normal(1, 3, 2, 2)}, grad="X Alpha", mode="element")


def arithmetic():
    for name in ("add", "sub", "mul", "div", "max", "min"):
        op = "elementwise_" + name
        yield Case(op, {"X": positive(2, 3, 2), "Y": positive(2, 3, 2)}, grad="X Y")
        yield Case(op, {"X": positive(3, 3, 3), "Y": positive(3)}, grad="X Y", axis=1)
        yield Case(op, {"X": int64(7, -7, 7, -7, 2**40 + 1), "Y": int64(2, 2, -2, -2, 3)})
    for op in ("elementwise_max", "elementwise_min"):
        yield Case(op, {"X": float32(1, 2, 3), "Y": float32(2, 2, 2)}, grad="X Y")
    yield Case("elementwise_div", {"X": int32(9, -9), "Y": int32(4)})
    for shape, axis in (
        ([2, 2], 0),
        ([2], 2),
        ([2], -1),
        ([1], -1),
        ([2, 1], 0),
        ([2, 1, 2], 1),
        ([2, 1], -1),
    ):
        yield Case("elementwise_sub", {"X": normal(2, 2, 2, 2), "Y": normal(*shape)}, grad="X Y", axis=axis)
    yield Case("elementwise_sub", {"X": normal(3), "Y": normal(3, 3, 3)}, grad="X Y", axis=1)
    yield Case("elementwise_mul", {"X": normal(2, 1, 3), "Y": normal(2, 4, 1)}, grad="X Y")
    yield Case("sum", {"X": [normal(2, 3), normal(2, 3), normal(2, 3)]}, grad="X")
    yield Case("sum", {"X": [int64(1, 2)]})
    for op in ("less_than", "less_equal", "greater_than", "greater_equal", "equal", "not_equal"):
        yield Case(op, {"X": int64(1, 2, 3), "Y": int64(2)})
        yield Case(op, {"X": float32([1, 2], [3, 2]), "Y": float32(2, 3)}, axis=0)
    x, y = np.array([True, True, False, False]), np.array([True, False, True, False])
    for op in ("logical_and", "logical_or", "logical_xor"):
        yield Case(op, {"X": x, "Y": y})
    yield Case("logical_not", {"X": x})


def products():
    yield Case("mul", {"X": normal(2, 3), "Y": normal(3, 4)}, grad="X Y")
    yield Case("mul", {"X": normal(2, 3, 2, 1), "Y": normal(6, 4)}, grad="X Y")
    yield Case("mul", {"X": normal(2, 3, 4), "Y": normal(4, 2)}, grad="X Y", x_num_col_dims=2)
    yield Case("mul", {"X": normal(2, 6), "Y": normal(2, 3, 2, 2)}, grad="X Y", y_num_col_dims=2)
    for x, y in (([2, 3], [3, 2]), ([2, 2, 3], [3, 4]), ([3], [3]), ([2, 3], [3]), ([3], [2, 3, 2])):
        yield Case("matmul", {"X": normal(*x), "Y": normal(*y)}, grad="X Y")
    yield Case("mul", {"X": normal(2, 3, 1), "Y": normal(1, 4)}, grad="X Y", x_num_col_dims=2)
    yield Case("matmul", {"X": normal(2, 3, 1), "Y": normal(2, 4, 1)}, grad="X Y", transpose_Y=True)
    yield Case("matmul", {"X": normal(2, 1, 3), "Y": normal(1, 4)}, grad="X Y", transpose_X=True)
    pair = {"X": normal(2, 2, 3, 3), "Y": normal(2, 2, 3, 3)}
    yield Case("matmul", pair, grad="X Y", transpose_Y=True, alpha=0.25)
    yield Case("matmul", pair, grad="X Y", transpose_X=True)
    yield Case("cos_sim", {"X": normal(3, 4), "Y": normal(3, 4)}, grad="X Y")
    yield Case("cos_sim", {"X": normal(3, 2, 2), "Y": normal(1, 2, 2)}, grad="X Y")
    tiny = float32([0, 0], [3e-6, 1e-6], [3e-9, 1e-9], [2e-4, 1e-4], [1, 2])
    yield Case("cos_sim", {"X": tiny, "Y": tiny[::-1].copy() + 0})
    yield Case("cos_sim", {"X": tiny, "Y": normal(1, 2)})


def reductions():
    x = distinct(2, 3, 4)
    for op in ("reduce_sum", "reduce_mean", "reduce_max", "reduce_min"):
        yield unary(op, x)
        yield unary(op, x, dim=[1, -1], keep_dim=True)
        yield unary(op, x, reduce_all=True)
        yield unary(op, distinct(3), dim=[0])
        yield unary(op, int32([1, -8], [3, 4]), dim=[1])
    # Fluid's own gradient is wrong here.
    yield Case("reduce_sum", {"X": x}, reduce_all=True, keep_dim=True)
    yield unary("reduce_max", float32([1, 3, 3], [2, 2, 2]), dim=[1])
    yield unary("reduce_min", float32([1, 3, 3], [2, 2, 2]), dim=[1])
    yield Case("arg_max", {"X": x}, axis=1)
    yield Case("arg_max", {"X": x}, axis=-1, keepdims=True)
    yield Case("arg_max", {"X": float32([1, 3, 3], [2, 2, 2])}, axis=1, dtype=INT64)
    yield Case("top_k", {"X": x}, "Out Indices", "X")
    yield Case("top_k", {"X": distinct(3, 6)}, "Out Indices", "X", k=3)


def creation():
    yield Case("fill_constant", {}, shape=[2, 3], value=1.5)
    yield Case("fill_constant", {}, shape=[1], dtype=INT32, value=-2.7)
    yield Case("fill_constant", {}, shape=[1], dtype=INT64, value=0.0, str_value=str(2**60 + 1))
    yield Case("fill_constant", {}, shape=[1], dtype=FLOAT64, value=0.1, str_value="0.1")
    yield Case("fill_constant", {}, shape=[2], dtype=BOOL, value=1.0, str_value="1.0")
    yield Case("fill_constant", {"ShapeTensor": int32(2, 1)}, value=3.0)
    yield Case("fill_constant", {"ShapeTensorList": [int32(2), int32(3)]}, shape=[-1, 3], value=3.0)
    like = "fill_constant_batch_size_like"
    yield Case(like, {"Input": normal(3, 2)}, shape=[-1, 4], value=1.0)
    yield Case(like, {"Input": normal(3, 2)}, shape=[5, 1], dtype=INT64, value=7.0, input_dim_idx=1)
    yield Case(like, {"Input": normal(3, 2)}, shape=[2, 1], value=7.0, output_dim_idx=1)
    yield Case("assign_value", {}, shape=[2, 2], dtype=FLOAT32, fp32_values=[1.0, 2.5, -3.0, 4.0])
    yield Case("assign_value", {}, shape=[2], dtype=INT32, int32_values=[4, -5])
    yield Case("assign_value", {}, shape=[2], dtype=INT64, int64_values=[2**40, -5])
    yield Case("shape", {"Input": normal(2, 3, 1)})
    yield Case("cast", {"X": float32(1.7, -1.7, 0)}, in_dtype=FLOAT32, out_dtype=INT32)
    yield Case("cast", {"X": float32(0.5, -1.7, 0)}, in_dtype=FLOAT32, out_dtype=BOOL)
    yield Case("cast", {"X": int64(3, -1)}, in_dtype=INT64, out_dtype=FLOAT32)


def shapes():
    x = normal(2, 3, 4)
    for suffix in ("", "2"):
        yield unary("reshape" + suffix, x, shape=[0, -1, 2])
        yield unary("transpose" + suffix, x, axis=[0, 2, 1])
        yield unary("flatten" + suffix, x)
        yield unary("squeeze" + suffix, normal(2, 1, 3, 1), axes=[-1])
        yield unary("unsqueeze" + suffix, x, axes=[1, -1])
    yield unary("reshape2", x, shape=[-1, 4])
    yield Case("reshape2", {"X": x, "Shape": int32(2, 4, 3)}, grad="X", shape=[-1, 6, 2])
    yield Case("reshape2", {"X": x, "ShapeTensor": [int32(4), int32(-1), int32(2)]}, shape=[-1, -1, 2])
    yield unary("transpose2", x, axis=[2, 0, 1])
    for axis in (0, 2, 3):
        yield unary("flatten2", x, axis=axis)
    yield unary("squeeze2", normal(2, 1, 3, 1))
    yield unary("squeeze2", normal(1, 1, 3), axes=[0, 1])
    yield unary("unsqueeze2", x, axes=[3, 0])
    yield unary("expand", x, expand_times=[1, 2, 1])
    yield unary("expand", normal(2, 1), expand_times=[2, 3])
    yield Case("expand", {"X": normal(2, 1), "ExpandTimes": int32(2, 3)})
    yield Case(
        "expand", {"X": normal(2, 1), "expand_times_tensor": [int32(1), int32(2)]}, expand_times=[1, -1]
    )
    pair = [normal(2, 3), normal(2, 3)]
    for attrs in ({}, {"axis": 1}, {"axis": -1}):
        yield Case("concat", {"X": pair}, grad="X", **attrs)
        yield Case("stack", {"X": pair}, "Y", "X", **attrs)
    yield Case("split", {"X": x}, parts=2, num=2)
    yield Case("split", {"X": x}, parts=2, num=2, axis=2)
    yield Case("split", {"X": x}, parts=3, sections=[1, -1, 1], axis=2)
    yield Case("split", {"X": x}, parts=2, sections=[2, 1], axis=1)


def selections():
    x = normal(3, 4, 5)
    for attrs in (
        {"axes": [1], "starts": [1], "ends": [3]},
        {"axes": [0, 2], "starts": [-2, -100], "ends": [10000000, -1]},
        {"axes": [1, 2], "starts": [0, 2], "ends": [1, 3], "decrease_axis": [1]},
        {"axes": [0], "starts": [-1], "ends": [10000000], "decrease_axis": [0], "infer_flags": [1]},
    ):
        yield Case("slice", {"Input": x}, grad="Input", **attrs)
    yield Case("slice", {"Input": int32(4, 5, 6)}, axes=[0], starts=[1], ends=[2], decrease_axis=[0])
    bounds = {"StartsTensor": int32(1, 0), "EndsTensorList": [int32(3), int32(-1)]}
    yield Case("slice", {"Input": x, **bounds}, axes=[1, 2], ends=[-1, -1], infer_flags=[-1, -1])
    bounds = {"StartsTensorList": [int32(2)], "EndsTensor": int32(4)}
    yield Case("slice", {"Input": x, **bounds}, axes=[1], starts=[-1], infer_flags=[-1])
    yield unary("crop", x, shape=[-1, 2, 3], offsets=[0, 1, 2])
    yield Case("crop", {"X": x, "Y": normal(3, 2, 2)}, grad="X", offsets=[0, 0, 1])
    yield Case("crop", {"X": x, "Offsets": int32(1, 1, 0)}, grad="X", shape=[2, 2, 3])
    yield unary("pad", normal(2, 3), paddings=[0, 1, 2, 0], pad_value=0.5)
    yield unary("pad", normal(2, 1, 2, 2), paddings=[0, 0, 1, 0, 0, 2, 1, 1])
    yield Case("gather", {"X": normal(4, 2), "Index": int32(3, 0, 3)}, grad="X", overwrite=False)
    yield Case("gather", {"X": normal(3, 2), "Index": int64([2], [0], [1])}, grad="X")
    table = normal(6, 3)
    for op, shape in (("lookup_table", (2, 4, 1)), ("lookup_table_v2", (2, 4)), ("lookup_table_v2", (5, 1))):
        ids = RNG.randint(0, 6, shape).astype("int64")
        ids.flat[0] = 2
        yield Case(op, {"Ids": ids, "W": table}, grad="W")
        yield Case(op, {"Ids": ids, "W": table}, grad="W", padding_idx=2)
    yield Case("lookup_table", {"Ids": int64([1], [0]), "W": table}, is_sparse=True, remote_prefetch=True)
