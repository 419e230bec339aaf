"""Each sublayer's result is a cut point."""

import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from hubdesc.errors import HubDescWarning, UsageError
from tests.run.pir.helpers import ROWS, Bare, assert_close, random_tensor


class Parts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        self.act = nn.Sigmoid()
        self.pair = Bare(lambda x: (x + 1, {"low": x - 1, "note": "text"}))
        self.rarely = nn.Linear(4, 4)
        self.unused = nn.Linear(4, 4)

    def forward(self, x):
        hidden = self.act(self.body(x))
        hidden[:, 0] = 7.0
        high, _ = self.pair(self.act(hidden))
        if high.sum() > 100:
            high = self.rarely(high)
        return high


def test_names_order_and_values(tmp_path):
    model, x = Parts(), random_tensor(3, 4)
    hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    module = hubdesc.load(tmp_path / "m")
    assert list(module.cut_points) == ["body.0", "body.1", "body", "act", "act@2", "pair:0", "pair:1.low"]
    assert {(spec.shape, spec.dtype) for spec in module.cut_points.values()} == {((-1, 4), "float32")}
    first, second, low = module.to_layer(outputs=["act", "act@2", "pair:1.low"])(x)
    assert_close(first, model.act(model.body(x)))  # as it was returned, before the write
    assert_close(second[:, 0], model.act(paddle.full([3], 7.0)))
    assert_close(low, second - 1)


class Detector(nn.Layer):
    """Needs labels in train mode."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5))
        self.head = nn.Linear(4, 2)

    def forward(self, batch):
        boxes = self.head(self.backbone(batch["image"]))
        return (boxes - batch["boxes"]).abs().mean() if self.training else boxes


def test_a_model_that_needs_labels_in_train_mode(tmp_path):
    model, batch = Detector(), {"image": random_tensor(3, 4)}
    with pytest.warns(HubDescWarning, match="does not run in train mode.*'boxes'"):
        hubdesc.save(model, tmp_path / "m", input_spec=[{"image": InputSpec([None, 4])}])
    module = hubdesc.load(tmp_path / "m")
    whole, backbone = module.to_layer(), module.to_layer(outputs="backbone")
    model.eval()
    assert_close(whole(batch), model(batch))
    for layer in (model, whole, backbone):
        layer.train()
    with pytest.raises(UsageError, match="train mode"):
        whole(batch)
    paddle.seed(0)
    features = backbone(batch)
    paddle.seed(0)
    assert_close(features, model.backbone(batch["image"]))
