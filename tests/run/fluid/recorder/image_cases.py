"""Convolution, pooling, normalization and resizing."""

from case import Case, distinct, float32, int32, normal, positive


def cases():
    for family in (convolutions, pools, normalizations, resizes):
        yield from family()


def convolutions():
    def conv(op, x, weight, **attrs):
        return Case(op, {"Input": normal(*x), "Filter": normal(*weight)}, "Output", "Input Filter", **attrs)

    yield conv("conv2d", (2, 2, 4, 5), (3, 2, 2, 3))
    yield conv(
        "conv2d", (1, 4, 5, 6), (2, 2, 3, 3), groups=2, strides=[2, 1], paddings=[1, 2], dilations=[1, 2]
    )
    yield conv("conv2d", (1, 1, 4, 5), (2, 1, 3, 3), paddings=[0, 1, 2, 1], data_format="AnyLayout")
    for padding in ("SAME", "VALID"):
        yield conv(
            "conv2d", (1, 1, 6, 5), (1, 1, 3, 3), strides=[2, 2], paddings=[2, 2], padding_algorithm=padding
        )
    yield conv("conv2d", (1, 1, 6, 5), (1, 1, 3, 3), dilations=[2, 2], padding_algorithm="SAME")
    yield conv("depthwise_conv2d", (1, 2, 5, 5), (4, 1, 3, 3), groups=2, strides=[2, 2], paddings=[1, 1])
    yield conv(
        "depthwise_conv2d", (1, 2, 4, 4), (2, 1, 3, 3), groups=2, dilations=[18, 18], paddings=[18, 18]
    )
    yield conv("conv3d", (1, 2, 3, 3, 4), (2, 2, 2, 1, 3))
    yield conv("conv3d", (1, 2, 3, 4, 3), (2, 1, 3, 2, 1), groups=2, strides=[1, 2, 1], paddings=[1, 0, 0])
    up = "conv2d_transpose"
    yield conv(up, (2, 2, 2, 3), (2, 1, 2, 3))
    yield conv(up, (1, 4, 2, 3), (4, 1, 3, 3), groups=2, strides=[2, 1], paddings=[1, 0], dilations=[1, 2])
    yield conv(up, (1, 1, 3, 3), (1, 2, 3, 3), strides=[2, 2], paddings=[1, 1], output_size=[6, 5])
    yield conv(up, (1, 1, 3, 3), (1, 1, 3, 3), strides=[2, 2], paddings=[1, 0, 0, 2])
    yield conv("depthwise_" + up, (1, 2, 2, 3), (2, 1, 4, 4), groups=2, strides=[2, 2], paddings=[1, 1])


def pools():
    for kind in ("max", "avg"):
        for attrs in (
            {"ksize": [2, 3]},
            {"ksize": [3, 3], "strides": [2, 2], "paddings": [1, 1]},
            {"ksize": [3, 3], "strides": [2, 2], "paddings": [1, 1], "exclusive": False},
            {"ksize": [2, 3], "strides": [2, 2], "ceil_mode": True},
            {"ksize": [2, 3], "strides": [2, 2], "paddings": [0, 1], "ceil_mode": True, "exclusive": False},
            {"ksize": [3, 3], "strides": [2, 2], "paddings": [0, 1, 2, 0]},
            {"ksize": [2, 3], "strides": [2, 2], "padding_algorithm": "SAME"},
            {"ksize": [2, 3], "strides": [2, 2], "paddings": [1, 1], "padding_algorithm": "VALID"},
            {"ksize": [-1, 0], "paddings": [1, 1], "global_pooling": True},
        ):
            yield Case("pool2d", {"X": distinct(2, 1, 5, 6) - 0.7}, grad="X", pooling_type=kind, **attrs)
        for attrs in (
            {"ksize": [2, 3, 2], "strides": [1, 2, 2], "paddings": [0, 1, 0], "ceil_mode": True},
            {"ksize": [2, 2, 2], "strides": [2, 2, 2], "paddings": [1, 0, 0], "exclusive": False},
            {"ksize": [1, 1, 1], "global_pooling": True},
        ):
            yield Case("pool3d", {"X": distinct(1, 2, 3, 4, 3) - 0.7}, grad="X", pooling_type=kind, **attrs)
    x, adaptive = distinct(2, 1, 5, 6), {"grad": "X", "adaptive": True}
    yield Case("pool2d", {"X": x}, pooling_type="avg", ksize=[3, 4], **adaptive)
    yield Case("pool2d", {"X": x}, pooling_type="avg", ksize=[3, 4], exclusive=False, **adaptive)
    yield Case("pool3d", {"X": distinct(1, 2, 3, 4, 3)}, pooling_type="avg", ksize=[2, 3, 2], **adaptive)
    yield Case("max_pool2d_with_index", {"X": x}, ksize=[3, 4], **adaptive)
    ties = float32([[[1, 1], [1, 1]]])
    yield Case("pool2d", {"X": ties}, grad="X", pooling_type="max", ksize=[2, 2])
    yield Case("pool2d", {"X": ties}, grad="X", pooling_type="max", ksize=[2, 2], global_pooling=True)
    # The last window of each axis lies wholly in the padding.
    overhang = {"ksize": [2, 2], "strides": [2, 2], "paddings": [1, 1], "ceil_mode": True}
    yield Case("pool2d", {"X": normal(1, 1, 3, 3)}, pooling_type="max", **overhang)


def normalizations():
    def affine(*shape, channels=3):
        return {"X": normal(*shape), "Scale": positive(channels), "Bias": normal(channels)}

    def batch_norm(*shape, grad="X Scale Bias", **attrs):
        return Case(
            "batch_norm", {**affine(*shape), "Mean": normal(3), "Variance": positive(3)}, "Y", grad, **attrs
        )

    for shape in ((4, 3), (2, 3, 2), (2, 3, 2, 2), (2, 3, 1, 2, 2)):
        yield batch_norm(*shape, grad="")
        yield batch_norm(*shape, train=True, epsilon=1e-3, momentum=0.99)
    yield batch_norm(1, 3, grad="", train=True)
    yield batch_norm(2, 3, 2, 2, train=True, use_global_stats=True)
    yield batch_norm(2, 2, 2, 3, train=True, data_layout="NHWC")
    yield batch_norm(2, 2, 2, 3, grad="", data_layout="NHWC")
    yield Case("affine_channel", affine(2, 3, 3, 3), grad="X Scale Bias", data_layout="NCHW")
    yield Case("affine_channel", affine(2, 3, 3, 3), grad="X Scale Bias")
    yield Case("affine_channel", affine(2, 3), grad="X Scale Bias", data_layout="NCHW")
    yield Case("layer_norm", affine(2, 2, 3, channels=6), "Y", "X Scale Bias")
    yield Case("layer_norm", affine(2, 2, 3), "Y", "X Scale Bias", begin_norm_axis=2, epsilon=1e-3)
    yield Case("layer_norm", {"X": normal(2, 2, 2, 3)}, "Y", "X", begin_norm_axis=2)
    yield Case("layer_norm", {"X": normal(2, 3), "Bias": normal(3)}, "Y", "X Bias")
    yield Case("group_norm", affine(2, 4, 2, 3, channels=4), "Y", "X Scale Bias", groups=2)
    yield Case("group_norm", {"X": normal(2, 4, 2, 3)}, "Y", groups=4, epsilon=1e-3)
    yield Case("instance_norm", affine(2, 3, 2, 3), "Y", "X Scale Bias")
    yield Case("instance_norm", affine(2, 3, 1, 1), "Y")
    yield Case("instance_norm", affine(2, 3, 5), "Y", "X Scale Bias", epsilon=1e-3)
    yield Case("norm", {"X": normal(2, 3, 2, 2)}, grad="X", axis=1)
    yield Case("norm", {"X": normal(2, 3, scale=0.1)}, "Out Norm", axis=-1, epsilon=0.01)
    yield Case("lrn", {"X": normal(1, 7, 2, 2, scale=20)}, grad="X")
    yield Case("lrn", {"X": normal(2, 4, 1, 2)}, grad="X", n=3, k=1.0, alpha=0.5, beta=0.6)
    yield Case("dropout", {"X": normal(2, 3)})
    yield Case("dropout", {"X": normal(2, 3)}, dropout_prob=0.2, fix_seed=True, seed=3)
    yield Case("dropout", {"X": normal(2, 3)}, dropout_prob=0.2, dropout_implementation="upscale_in_train")


def resizes():
    x = normal(2, 1, 3, 4)
    for method in ("bilinear", "nearest"):
        op = method + "_interp"
        modes = ({}, {"align_corners": False}, {"align_corners": False, "align_mode": 0}, {"align_mode": 0})
        for mode in modes:
            for height, width in ((7, 5), (2, 3), (1, 7)):
                yield Case(op, {"X": x}, grad="X", interp_method=method, out_h=height, out_w=width, **mode)
        yield Case(op, {"X": x}, interp_method=method, scale=1.7, out_h=2, out_w=2, align_corners=False)
        yield Case(op, {"X": x}, grad="X", interp_method=method, scale=2.0, align_corners=False)
        yield Case(op, {"X": x, "OutSize": int32(5, 2)}, interp_method=method, scale=2.0, out_h=-1, out_w=-1)
        yield Case(op, {"X": x, "SizeTensor": [int32(4), int32(6)]}, interp_method=method, out_h=-1, out_w=6)
    yield Case("nearest_interp", {"X": x}, out_h=4, out_w=5)
    for corners in (True, False):
        # Sizes at which float32 and exact arithmetic choose different pixels.
        long = {"X": normal(1, 1, 1, 26 + corners)}
        attrs = {"interp_method": "nearest", "align_corners": corners, "out_h": 1}
        yield Case("nearest_interp", long, out_w=22 + 23 * corners, **attrs)
    for mode in ("constant", "reflect", "edge"):
        yield Case("pad2d", {"X": x}, grad="X", paddings=[1, 2, 0, 3], mode=mode, pad_value=0.5)
    yield Case("pad2d", {"X": x}, paddings=[1, 0, 0, 1])
    yield Case("temporal_shift", {"X": normal(4, 4, 1, 2)}, grad="X", seg_num=2)
    yield Case("temporal_shift", {"X": normal(3, 10, 1, 1)}, grad="X", seg_num=3, shift_ratio=0.35)
