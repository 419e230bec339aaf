"""What Paddle's default CPU predictor would get wrong, through `to_layer` and `paddle.jit.save`."""

import json

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn import functional
from paddle.static import InputSpec

import hubdesc
from benchmarks.predictor import predictor_for
from tests.formats.exported.samples import EXPORTS
from tests.run.pir.helpers import assert_close, random_tensor, reloaded

IMAGES = [InputSpec([None, 4, 4, 4], name="x")]


class Patterns(nn.Layer):
    """Each pattern gets a result of oneDNN that is its own."""

    def __init__(self, patterns):
        super().__init__()
        self.patterns = patterns
        self.convolutions = nn.LayerList(nn.Conv2D(4, 4, 1, bias_attr=False) for _ in patterns)

    def forward(self, x):
        return [pattern(conv(x), x) for pattern, conv in zip(self.patterns, self.convolutions)]  # noqa: B905


def whole(x):
    return (x * 4).astype("int64")


def negated(mask):
    return paddle.stack([~mask, mask])


READ_AGAIN = [
    lambda h, x: h / (x.abs() + 1) + h,
    lambda h, x: functional.silu(h) + h,
    lambda h, x: paddle.where(h > 0, h, x) + h,
    lambda h, x: h.unsqueeze(0).sin() + h,
    lambda h, x: h.astype("float64").sin() + h.astype("float64").cos(),
    lambda h, x: negated(functional.relu(h).astype("bool")),
    lambda h, x: x,
]
FUSED = [
    lambda h, x: functional.leaky_relu(h),
    lambda h, x: h + x[0, 0, 0],
    lambda h, x: h[0, 0] @ h[0, 1] + x,
    lambda h, x: paddle.concat([h.transpose([0, 2, 3, 1]).reshape([-1, 4]), x[0, 0]]),
    lambda h, x: paddle.concat([h[:1, 0].squeeze(0).transpose([1, 0]), x[0, 0]]),
    lambda h, x: (whole(x) * whole(x + 1)).unsqueeze(0),
    lambda h, x: paddle.scale(whole(x) * whole(x + 2), 2),
    lambda h, x: (h.astype("float64") + x.astype("float64")).abs(),
]
ALONE = [
    lambda h, x: functional.interpolate(h, scale_factor=2),
    lambda h, x: functional.interpolate(h, [5, 7], mode="bilinear", align_corners=True),
    lambda h, x: functional.softplus(h, 2.0, 1.0),
    lambda h, x: functional.avg_pool2d(h, 3, 2, ceil_mode=True, exclusive=False),
    lambda h, x: functional.layer_norm(h, [4, 4]),
    lambda h, x: functional.layer_norm(h, [4], x[0, 0, 0]),
    lambda h, x: functional.batch_norm(h, paddle.zeros([4]), paddle.full([4], 2.0)),
    lambda h, x: functional.pad(h, [0, 0, 0, 0, 1, 2, 0, 1]),
    lambda h, x: functional.pad(h, [-1, 2, 0, 1]),
    lambda h, x: paddle.split(h, [1, -1, 1], 1)[2],
    lambda h, x: h[0, 0, 0, 0],
    lambda h, x: h.sum(1, dtype="float64"),
    lambda h, x: h[:, -6:],
    lambda h, x: functional.log_softmax(x * 100),
    lambda h, x: h @ x,
    lambda h, x: paddle.matmul(x[0, 0, 0], x[0, 0, 1], transpose_y=True),
    lambda h, x: x @ paddle.concat([functional.relu(h), h], 1).chunk(2, 1)[0],
]
CHANNELS_LAST = [
    lambda h, x: functional.max_pool2d(h, 2, data_format="NHWC"),
    lambda h, x: functional.interpolate(h, [3, 5], data_format="NHWC"),
    lambda h, x: functional.pixel_shuffle(h, 2, "NHWC"),
    lambda h, x: functional.prelu(h, x[0, 0, 0], "NHWC"),
]


@pytest.mark.parametrize(
    "patterns",
    [READ_AGAIN, FUSED, ALONE, CHANNELS_LAST],
    ids=["read again", "fused", "alone", "channels last"],
)
def test_the_predictor_agrees_with_the_model(tmp_path, patterns):
    model, x = Patterns(patterns), random_tensor(2, 4, 4, 4)
    layer = reloaded(model, tmp_path / "module", IMAGES)
    paddle.jit.save(layer, str(tmp_path / "served"), IMAGES)
    found = predictor_for(tmp_path / "served.json", optimized=True, onednn=True)({"x": x.numpy()})
    assert_close(list(map(paddle.to_tensor, found)), model(x), atol=1e-5)


def test_a_saved_graph_has_none_of_the_detours(tmp_path):
    layer = reloaded(Patterns([READ_AGAIN[1], ALONE[0]]), tmp_path / "first", IMAGES)
    hubdesc.save(nn.Sequential(layer), tmp_path / "second", input_spec=IMAGES)
    (file,) = (tmp_path / "second").rglob("graph.json")
    steps = json.loads(file.read_text())["programs"][0]["body"]["steps"]
    assert {step["op"] for step in steps} - {"assign"} == {"add", "conv2d", "nearest_interp", "silu"}


def test_codes_are_still_known_as_codes(tmp_path):
    module = hubdesc.load(EXPORTS.parent / "quantized-1.8" / "calibrated")
    (spec,) = module.desc.signatures["forward"].inputs
    layer, images = module.to_layer(), np.load(EXPORTS.parent / "quantized-1.8" / "expected.npz")["images"]
    paddle.jit.save(layer, str(tmp_path / "served"), [InputSpec(spec.shape, name="x")])
    again = hubdesc.load(tmp_path / "served.json")
    assert_close(again.to_layer()(images), layer(images))
    with pytest.raises(hubdesc.UnsupportedError, match="quantized"):
        again.export(tmp_path / "weights.pdparams")


def test_a_dense_layer_keeps_each_of_its_factors(tmp_path):
    def dropped(h):
        return functional.dropout(h, 0.25, training=False, mode="downscale_in_infer")

    class Scaled(nn.Layer):
        def __init__(self):
            super().__init__()
            self.dense = nn.LayerList(nn.Linear(4, 4) for _ in range(6))

        def forward(self, x):
            a, b, c, d, e, f = (dense(x) for dense in self.dense)
            kept = functional.dropout(f * 3, training=False)
            return [a * 3, b * 3 * 2, functional.relu(c) * 3 * 2, dropped(d) * 3, dropped(e * 3), kept * 2]

    model, x, rows = Scaled(), random_tensor(5, 4), [InputSpec([None, 4], name="x")]
    paddle.jit.save(reloaded(model, tmp_path / "module", rows), str(tmp_path / "served"), rows)
    found = predictor_for(tmp_path / "served.json", optimized=True, onednn=True)({"x": x.numpy()})
    assert_close(list(map(paddle.to_tensor, found)), model(x), atol=1e-5)
