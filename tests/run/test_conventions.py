"""A graph computes what the release that wrote it computed.

The .json results were recorded from Paddle 3.0.0, 3.1.0, 3.2.0 and 3.3.1, which write versions 1 to 4.
"""

import json

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import hubdesc
from benchmarks.fluid_graphs import GraphBuilder
from hubdesc.graph.fluid.exported import stored_export
from hubdesc.wire import fluid_pb2
from tests.run.pir.helpers import Bare

pytestmark = pytest.mark.skipif(not paddle.__version__.startswith("3.3."), reason="it writes version 4")


def at_halves(x):
    across = paddle.assign(np.float32([-0.5, 0.5, 1.5, 2.5, 3.5, 4.5, -1.5]) / 2 - 1)
    grid = paddle.stack([across, across * 0], -1).reshape([1, 1, 7, 2])
    return F.grid_sample(x.reshape([1, 1, 1, 5]), grid, "nearest")


def to_one_item(x):
    return F.interpolate(x.reshape([1, 1, 4]), [1], mode="linear", data_format="NCW")


CASES = {  # the function, its input, the first version of today's result, and the results before and since
    "round": (lambda x: x.round(), [0.5, 1.5, -2.5], 2, [1, 2, -3], [0, 2, -2]),
    "equal": (lambda x: x == paddle.zeros_like(x), [1e-9, 2e-8, np.nan], 2, [1, 0, 0], [0, 0, 0]),
    "grid": (at_halves, [10, 20, 30, 40, 50], 3, [0, 20, 30, 40, 50, 0, 0], [10, 10, 30, 30, 50, 50, 0]),
    "shrink": (lambda x: F.hardshrink(x, 0.5), [-0.5, 0.5, 0.4, 2], 3, [0, 0, 0, 2], [-0.5, 0.5, 0, 2]),
    "linear": (to_one_item, [1, 2, 3, 4], 4, [1], [2.5]),
}


def as_version(version, function, x, folder):
    paddle.jit.save(Bare(function), str(folder / "m"), [paddle.static.InputSpec(x.shape)])
    graph = json.loads((folder / "m.json").read_text())
    graph["base_code"]["version"] = version
    for op in graph["program"]["regions"][0]["blocks"][0]["ops"]:
        for attribute in op["A"] if op["#"].endswith("_interp") and version < 4 else ():
            for factor in attribute["AT"]["D"] if attribute["N"] == "scale" else ():
                factor.update({"#": "0.a_f32", "D": float(np.float32(factor["D"]))})
    (folder / "m.json").write_text(json.dumps(graph))
    return hubdesc.load(folder).to_layer()(x).numpy()


@pytest.mark.parametrize("name", CASES)
def test_each_side_of_a_change(tmp_path, name):
    function, x, version, before, since = CASES[name]
    assert as_version(version - 1, function, np.float32(x), tmp_path / "a").ravel().tolist() == before
    assert as_version(version, function, np.float32(x), tmp_path / "b").ravel().tolist() == since


@pytest.mark.parametrize("version", [1, 3, 4])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_scaled_size(tmp_path, version, layout):
    x = np.arange(300, dtype="float32").reshape((1, 1, 10, 30) if layout == "NCHW" else (1, 10, 30, 1))
    found = as_version(version, lambda x: F.interpolate(x, scale_factor=0.7, data_format=layout), x, tmp_path)
    assert (found.squeeze().shape, found.sum()) == ((7, 21), 19047)


def test_a_weighted_loss_of_paddle_2(tmp_path):
    """The numbers are those of Paddle 2.6.2. Paddle 3.3 gives 2.85 and 2.92 for the first two."""

    class Loss(paddle.nn.Layer):
        def forward(self, x, label, weight):
            return paddle._C_ops.sigmoid_cross_entropy_with_logits(x, label, None, False, -100), weight * 2

    specs = [paddle.static.InputSpec([5], name=name) for name in ("x", "label", "weight")]
    paddle.jit.save(Loss(), str(tmp_path / "new" / "m"), specs)
    hubdesc.load(tmp_path / "new").export(path := tmp_path / "m.pdmodel")
    program = fluid_pb2.ProgramDesc.FromString(path.read_bytes())
    (op,) = (op for op in program.blocks[0].ops if op.type == "sigmoid_cross_entropy_with_logits")
    op.inputs.add(parameter="pos_weight", arguments=["weight"])
    path.write_bytes(program.SerializeToString())
    inputs = np.float32([[-2, -0.5, 0.5, 2, -1], [0.3, 1, 0, 0.7, -100], [2, 3, 4, 5, 6]])
    found, _ = hubdesc.load(path).to_layer()(*inputs)
    np.testing.assert_allclose(found.numpy(), [0.8538561, 1.922231, 2.396308, 1.2346402, 0], rtol=1e-6)


class Written(GraphBuilder):
    def __init__(self, release):
        super().__init__()
        self.writer = fluid_pb2.Writer(version={"version": release})

    def graph(self):
        return stored_export(self.program.SerializeToString() + self.writer.SerializeToString(), {})


@pytest.mark.parametrize(
    ("kind", "attributes", "before", "since"),
    [
        ("hard_swish", {"threshold": 4.0, "scale": 5.0, "offset": 2.0}, [-0.2, 5.6], [-1 / 3, 7]),
        ("relu6", {"threshold": 4.0}, [0, 4], [0, 6]),
        ("swish", {"beta": 2.0}, [-0.11920292, 6.999994], [-0.26894143, 6.993623]),
    ],
)
def test_paddle_2_6_ignores_the_attributes_of_some_activations(kind, attributes, before, since):
    """The later numbers are those of Paddle 2.6.2, and the earlier ones follow the formulas."""
    for release, expected in ((2_000_000, before), (2_006_002, since)):
        graph = Written(release)
        layer = graph.layer(graph.op(kind, {"X": graph.input("x", [2])}, **attributes))
        np.testing.assert_allclose(layer(np.float32([-1, 7])).numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("nearest", [0, 0, 1, 1, 2, 2]),
        ("bilinear", [0, 0.25, 0.75, 1.25, 1.75, 2.25]),
        ("bicubic", [-0.10546875, 0.19140625, 0.66796875, 1.296875, 1.703125, 2.3320312]),
    ],
)
def test_a_resize_with_a_size_and_a_factor_samples_by_the_factor(method, expected):
    """The numbers are those of Paddle 2.6.2."""
    graph = Written(2_006_002)
    inputs = {"X": graph.input("x", [1, 1, 2, 4]), "OutSize": graph.input("size", [2], "int32")}
    settings = {"scale": [2.0, 2.0], "interp_method": method, "align_corners": False, "align_mode": 0}
    layer = graph.layer(graph.op(f"{method}_interp_v2", inputs, **settings))
    found = layer(np.float32([[[range(4)] * 2]]), np.int32([2, 6]))
    np.testing.assert_allclose(found.numpy()[0, 0, 0], expected, rtol=1e-6)
