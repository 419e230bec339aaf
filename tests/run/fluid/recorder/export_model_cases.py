"""Paddle 2's layers, its detection and quantization operators, and control flow as `to_static` writes it."""

import paddle
import paddle.nn.functional as F
from case import Call, boxes, distinct, float32, int32, int64, normal, positive
from export_dense_cases import count, raw
from paddle import nn
from paddle.nn.quant import format as quant_format
from paddle.nn.quant import quant_layers
from paddle.vision import ops

ANY_SIZE = (0, 2, 3)


def convolutions():
    x, cube, last = normal(1, 2, 4, 5), normal(1, 2, 2, 3, 3), normal(1, 4, 3, 2)
    yield Call("conv_last", nn.Conv2D(2, 2, 3, 2, "SAME", data_format="NHWC"), last)
    yield Call("conv1d", nn.Conv1D(2, 2, 3, padding=2, dilation=2, groups=2), normal(1, 2, 5))
    yield Call("conv3d", nn.Conv3D(2, 1, 2, padding=[1, 0, 0]), cube)
    yield Call("transposed", nn.Conv2DTranspose(2, 1, 3, 2, 1, output_padding=1), x)
    yield Call("transposed_same", nn.Conv2DTranspose(2, 2, 3, 2, "SAME", groups=2), x[..., :2])
    yield Call("transposed_3d", nn.Conv3DTranspose(2, 1, 2, [1, 2, 1]), cube)
    yield Call(
        "transposed_to_size",
        lambda x, w: F.conv2d_transpose(x, w, stride=2, output_size=[count(x) + 8, 10]),
        x,
        normal(2, 1, 2, 2),
        grad=False,
    )
    offsets, weight = normal(1, 8, 3, 4), normal(2, 2, 2, 2)
    yield Call("deformable", lambda x, o, w: ops.deform_conv2d(x, o, w), x, offsets, weight)
    yield Call(
        "modulated",
        lambda x, o, w, m: ops.deform_conv2d(x, o, w, mask=m),
        x,
        offsets,
        weight,
        positive(1, 4, 3, 4),
    )


def pools():
    x, cube = distinct(1, 1, 5, 6), distinct(1, 1, 3, 4, 3)
    yield Call("max_ceil", lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), x, dynamic=ANY_SIZE)
    yield Call(
        "avg_ceil", lambda x: [F.avg_pool2d(x, 3, 2, 1, True, e) for e in (False, True)], x, dynamic=ANY_SIZE
    )
    yield Call("avg_same", lambda x: [F.avg_pool2d(x, 2, 2, "SAME"), F.avg_pool2d(x, 2, 1, [0, 1, 1, 0])], x)
    yield Call("pool_last", lambda x: F.max_pool2d(x, 2, data_format="NHWC"), distinct(1, 4, 4, 2))
    yield Call("pool1d", lambda x: [F.avg_pool1d(x, 2), F.adaptive_max_pool1d(x, 2)], x[0])
    yield Call(
        "pool3d", lambda x: [F.avg_pool3d(x, 2, 2, 0, True), F.adaptive_avg_pool3d(x, [1, 3, 2])], cube
    )
    yield Call(
        "adaptive", lambda x: [F.adaptive_avg_pool2d(x, [2, 4]), F.adaptive_avg_pool2d(x, [count(x), 2])], x
    )
    yield Call(
        "with_index", lambda x: [*F.max_pool2d(x, 3, 2, 1, True), *F.adaptive_max_pool2d(x, 2, True)], x
    )
    yield Call("with_index_3d", lambda x: F.max_pool3d(x, 2, return_mask=True), cube)
    yield Call(
        "unpool", lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2, output_size=[5, 6]), x
    )


def resized(mode, *options):
    return lambda x: [F.interpolate(x, mode=mode, **each) for each in options]


def resizing():
    x = normal(1, 1, 3, 10)
    sizes = [{"size": [4, 7]}, {"size": [1, 1]}, {"scale_factor": [1.5, 0.7]}, {"scale_factor": [3, 0.3]}]
    corners = [{"size": [4, 7], "align_corners": True}, {"scale_factor": [2, 0.5], "align_corners": True}]
    yield Call("nearest", resized("nearest", *sizes), x)
    yield Call("bilinear", resized("bilinear", *sizes, *corners, {"size": [5, 4], "align_mode": 1}), x)
    yield Call("bicubic", resized("bicubic", *sizes, *corners), x)
    yield Call("linear", resized("linear", {"size": [4], "data_format": "NCW"}), x[0])
    for mode in ("trilinear", "nearest"):
        yield Call(f"{mode}_3d", resized(mode, {"size": [2, 2, 3], "data_format": "NCDHW"}), x[None])
    yield Call(
        "resize_last", resized("bilinear", {"scale_factor": 2, "data_format": "NHWC"}), normal(1, 2, 2, 3)
    )
    yield Call(
        "resize_to_tensors",
        lambda x: [
            F.interpolate(x, paddle.shape(x)[2:] // 2),
            F.interpolate(x, [count(x) + 1, 3], mode="bilinear"),
        ],
        x,
        dynamic=ANY_SIZE,
    )
    yield Call(
        "resize_by_tensor", lambda x, s: F.interpolate(x, scale_factor=s), x, float32(2, 0.5), grad=False
    )
    yield Call(
        "affine_grid", lambda t: [F.affine_grid(t, [2, 1, 2, 3], a) for a in (True, False)], normal(2, 2, 3)
    )
    options = [("bilinear", "zeros", False), ("nearest", "border", True), ("bilinear", "reflection", True)]
    yield Call("grid_sample", lambda x, g: [F.grid_sample(x, g, *o) for o in options], x, normal(1, 2, 3, 2))


def rearranging():
    x = normal(1, 4, 2, 2)
    modes = ("reflect", "constant", "replicate", "circular")
    yield Call("pad3d", lambda x: [F.pad(x, [1, 0, 0, 1], mode, 2.0) for mode in modes], normal(1, 1, 2, 3))
    yield Call("pad_last", lambda x: F.pad(x, [1, 0, 0, 2], data_format="NHWC"), x)
    yield Call("pad_by_tensor", lambda x, sides: F.pad(x, sides), x, int32(0, 1, 2, 0), grad=False)
    yield Call(
        "shuffles", lambda x: [F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2)], x
    )
    yield Call(
        "shuffles_last",
        lambda x: [F.pixel_shuffle(x, 2, "NHWC"), F.pixel_unshuffle(x, 2, "NHWC")],
        normal(1, 2, 2, 8),
    )
    yield Call(
        "shuffle_channel", lambda x: raw("shuffle_channel", {"X": x}, group=2), normal(1, 6, 1, 2), grad=False
    )
    yield Call("temporal_shift", lambda x: F.temporal_shift(x, 2, data_format="NHWC"), normal(2, 1, 2, 4))
    yield Call("unfold", lambda x: F.unfold(x, 2, 1, [1, 0, 0, 1]), normal(1, 1, 2, 3))
    yield Call("fold", lambda x: F.fold(x, [3, 3], 2), normal(1, 4, 4), dynamic=())


def norms():
    x = normal(2, 4, 2, 2)
    for train in (False, True):
        yield Call("batch_norm", nn.BatchNorm2D(4), x, train=train)
    yield Call("batch_norm_rows", nn.BatchNorm1D(4), normal(3, 4), train=True)
    yield Call("batch_norm_last", nn.BatchNorm2D(2, data_format="NHWC"), x, train=True)
    yield Call("batch_norm_bare", nn.BatchNorm2D(4, weight_attr=False, bias_attr=False), x, grad=False)
    yield Call("group_norm_last", nn.GroupNorm(2, 4, data_format="NHWC"), normal(1, 2, 2, 4), grad=False)
    yield Call("instance_norm", nn.InstanceNorm2D(4), x)
    yield Call("instance_norm_bare", lambda x: F.instance_norm(x), x, grad=False)
    yield Call("layer_norm", nn.LayerNorm([2, 2]), x)
    yield Call("spectral_norm", nn.SpectralNorm([2, 3, 2], 1, 2), normal(2, 3, 2), dynamic=(), grad=False)


class Recurrent(nn.Layer):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths=None):
        output, state = self.layer(x, sequence_length=lengths)
        return [output, *state] if isinstance(state, tuple) else [output, state]


def sequences():
    x, lengths = normal(2, 3, 2), int64(3, 2)
    yield Call("lstm", Recurrent(nn.LSTM(2, 2, 2, "bidirect")), x, lengths, dynamic=(1,))
    yield Call("gru", Recurrent(nn.GRU(2, 3, 2)), x, lengths.astype("int32"), dynamic=())
    yield Call("simple_rnn", Recurrent(nn.SimpleRNN(2, 2, direction="bidirect", activation="relu")), x)
    yield Call(
        "viterbi",
        lambda *xs: paddle.text.viterbi_decode(*xs),
        normal(2, 3, 4),
        normal(4, 4),
        lengths,
        grad=False,
    )
    yield Call(
        "gather_tree",
        lambda a, b: F.gather_tree(a, b),
        int64([[2, 3]], [[4, 5]]),
        int64([[0, 0]], [[1, 0]]),
        dynamic=(),
    )


def nms3(boxes, scores, counts=None, threshold=0.3):
    helper = paddle.base.layer_helper.LayerHelper("multiclass_nms3")
    types = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    outputs = {slot: helper.create_variable_for_type_inference(dtype) for slot, dtype in types.items()}
    inputs = {"BBoxes": boxes, "Scores": scores, **({} if counts is None else {"RoisNum": counts})}
    limits = {"score_threshold": float(threshold), "nms_top_k": 5, "keep_top_k": 4, "nms_threshold": 0.2}
    helper.append_op(
        type="multiclass_nms3", inputs=inputs, outputs=outputs, attrs={**limits, "background_label": -1}
    )
    return list(outputs.values())


def distributed(regions, counts):
    levels, order, sizes = ops.distribute_fpn_proposals(regions, 2, 4, 3, 10, rois_num=counts)
    return [*levels, order, *sizes]


def detection():
    maps, regions, counts = normal(2, 1, 5, 5), boxes(3, side=8), int32(1, 2)
    found, scores = boxes(2, 6), distinct(2, 2, 6)
    yield Call("nms3", lambda b, s: nms3(b, s), found, scores, grad=False)
    yield Call("nms3_of_nothing", lambda b, s: nms3(b, s, threshold=2), found, scores, grad=False)
    yield Call("nms3_by_class", lambda *xs: nms3(*xs), boxes(5, 2), distinct(5, 2), int32(2, 3), grad=False)
    yield Call(
        "matrix_nms",
        lambda b, s: ops.matrix_nms(b, s, 0.1, 0.2, 5, 4, True, return_index=True),
        found,
        scores,
    )
    yield Call("nms", lambda b: ops.nms(b, 0.1), found[0])
    yield Call("roi_align", lambda x, r, n: ops.roi_align(x, r.detach(), n, 2, 0.5), maps, regions, counts)
    yield Call("roi_pool", lambda x, r, n: ops.roi_pool(x, r.detach(), n, 2, 0.5), maps, regions, counts)
    yield Call("distribute", lambda r, n: distributed(r, n), boxes(6), int32(2, 4), grad=False)
    yield Call(
        "proposals",
        lambda *xs: ops.generate_proposals(*xs, 6, 3, 0.4, 2.0, return_rois_num=True),
        *(distinct(2, 2, 2, 2), normal(2, 8, 2, 2, scale=0.3), float32([30, 35], [20, 40])),
        *(boxes(2, 2, 2), positive(2, 2, 2, 4)),
    )
    sizes = int32([60, 90])
    yield Call("yolo_box", lambda x, s: ops.yolo_box(x, s, [10, 13], 2, 0.3, 32), normal(1, 7, 2, 3), sizes)
    yield Call(
        "yolo_box_iou",
        lambda x, s: ops.yolo_box(
            x, s, [10, 13], 2, 0.3, 32, scale_x_y=1.1, iou_aware=True, iou_aware_factor=0.3
        ),
        normal(1, 8, 2, 2),
        sizes,
    )


class Linear(nn.Layer):
    def __init__(self, scales, axis):
        super().__init__()
        self.quantize = quant_format.LinearQuanter(scales, quant_axis=axis, bit_length=4)
        self.dequantize = quant_format.LinearDequanter(scales, quant_axis=axis, bit_length=4)

    def forward(self, x):
        levels = self.quantize(x)
        return self.dequantize(levels), levels


def quantization():
    x = float32([0.5, 1.5, 2.5, -9], [-0.5, 3.3, 9, -7.6])
    yield Call("quantize", Linear([7.0], -1), x, grad=False)
    yield Call("quantize_channels", Linear([7.0, 3.0, 5.0, 0.5], 1), x, grad=False)
    yield Call("fake_abs_max", quant_layers.FakeQuantAbsMax(quant_bits=4), x)
    yield Call(
        "fake_channels", quant_layers.FakeQuantChannelWiseAbsMax(None, 4, 4, 1, quant_on_weight=True), x
    )
    moving = quant_layers.FakeQuantMovingAverageAbsMax(quant_bits=4)
    moving._scale.set_value(float32(7))
    yield Call("fake_moving", moving, x)
    yield Call("observer", quant_layers.MovingAverageAbsMaxScale(), x, grad=False)


def branches(x):
    if x.sum() > 0:
        y, z = x * 2, x.mean()
    else:
        y, z = paddle.exp(x), x.max()
    return y, z


def collected(x):
    rows, total = [], x[0] * 0
    for at in range(paddle.shape(x)[0]):
        total = paddle.tanh(total + x[at])
        rows.append(total)
    return (
        paddle.stack(rows, 1),
        paddle.concat(rows),
        rows[-1],
        paddle.tensor.array_read(rows, paddle.full([1], 1, "int64")),
        paddle.concat(rows[1:]),
    )


def filled_until(x):
    result, at = paddle.zeros_like(x), paddle.zeros([], "int64")
    while at < paddle.shape(x)[0]:
        result[at] = x[at] * 3
        if (x[at] > 1).all():
            break
        at += 1
    return result, at


def control():
    for sign in (1, -1):
        yield Call("branches", branches, sign * positive(2, 3))
    yield Call("collected", collected, normal(3, 2))
    yield Call("filled_until", filled_until, float32([0, 2], [2, 3], [4, 5]))


def cases():
    for family in (
        convolutions,
        pools,
        resizing,
        rearranging,
        norms,
        sequences,
        detection,
        quantization,
        control,
    ):
        yield from family()
