"""Operators of set 2 as Paddle's public API emits them, traced and exported."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn.quant.format import LinearDequanter, LinearQuanter
from paddle.quantization import QAT, QuantConfig
from paddle.quantization.quanters import FakeQuanterWithAbsMaxObserver
from paddle.quantization.quanters.abs_max import FakeQuanterWithAbsMaxObserverLayer
from paddle.static import InputSpec
from paddle.vision import ops

import hubdesc
from tests.run.pir.helpers import assert_behaves_alike, assert_close, random_tensor, reloaded


class Detector(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(4, 14, 1)

    def forward(self, image):
        head, size = self.conv(image), paddle.full([1, 2], 32, "int32")
        boxes, scores = ops.yolo_box(head, size, [4, 6, 9, 5], 2, 0.1, 8)
        kept, count, _ = ops.matrix_nms(
            boxes, scores.transpose([0, 2, 1]), 0.1, 0.1, 20, 6, background_label=-1
        )
        priors, variances = ops.prior_box(head, image, [2.0])
        rois, _, roi_count = ops.generate_proposals(
            head[:, :1],
            head[:, 1:5] * 0.1,
            size.astype("float32"),
            priors * 32,
            variances,
            return_rois_num=True,
        )
        levels, order, _ = ops.distribute_fpn_proposals(rois, 2, 3, 3, 8, rois_num=roi_count)
        pooled = ops.roi_align(head, rois, roi_count, 2), ops.psroi_pool(head[:, :8], rois, roi_count, 2)
        return kept, count, levels[0], levels[1], order, *pooled


def exported(model, folder, specs):
    model.eval()
    paddle.jit.save(model, str(folder / "net"), input_spec=specs)
    return hubdesc.load(folder).to_layer()


@pytest.mark.parametrize("store", [reloaded, exported])
def test_a_detector(tmp_path, store):
    paddle.seed(0)
    model, image = Detector(), random_tensor(1, 4, 4, 4)
    expected = model(image)
    layer = store(model, tmp_path / "m", [InputSpec([1, 4, 4, 4])])
    assert_close(layer(image), expected)


def trained_with_quantization():
    paddle.seed(0)
    qat = QAT(QuantConfig(activation=FakeQuanterWithAbsMaxObserver(), weight=FakeQuanterWithAbsMaxObserver()))
    model = qat.quantize(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)))
    model(random_tensor(8, 4, seed=1))
    return qat, model


def test_quantization_aware_training_goes_on(tmp_path):
    _, model = trained_with_quantization()
    assert_behaves_alike(reloaded(model, tmp_path / "m"), model, random_tensor(5, 4))


@pytest.mark.parametrize("converted", [False, True])
def test_a_quantized_export_predicts_and_has_gradients(tmp_path, converted, monkeypatch):
    qat, model = trained_with_quantization()
    x = random_tensor(5, 4)
    if converted:
        monkeypatch.setattr(
            FakeQuanterWithAbsMaxObserverLayer, "zero_points", lambda _: 0.0
        )  # convert needs one
        model = qat.convert(model)
    model.eval()
    expected = model(x)
    layer = exported(
        model, tmp_path, [InputSpec([5, 4])]
    )  # Paddle exports a converted model at one size only
    assert_close(layer(x), expected)
    layer.train()
    hubdesc.select(layer, "linear*").set(trainable=True)  # converting freezes the weights
    layer(x).sum().backward()
    weights = [p for p in layer.parameters() if p.ndim == 2]
    assert [p.grad is not None and bool(p.grad.abs().sum() > 0) for p in weights] == [True, True]


@pytest.mark.parametrize(("scales", "axis"), [([1.27], -1), ([1.27, 0.5, 2.54, 4], 1)])
@pytest.mark.parametrize("store", [reloaded, exported])
def test_linear_quantization_is_paddles(tmp_path, store, scales, axis):
    model = nn.Sequential(*(kind(scales, 0.0, axis) for kind in (LinearQuanter, LinearDequanter)))
    x = paddle.to_tensor(
        np.arange(-300, 300, dtype="float32").reshape(-1, 4) / 200
    )  # with ties, and too large
    expected = model(x)
    assert_close(store(model, tmp_path / "m", [InputSpec(x.shape)])(x), expected)
