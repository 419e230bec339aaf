"""`export` to .onnx, with the files run by the real onnxruntime."""

import shutil
import tracemalloc

import numpy as np
import onnx
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from hubdesc.formats import onnx_files
from tests.examples import PADDLEHUB
from tests.formats.exported.samples import EXPORTS, assert_close, each_net, each_release, recorded
from tests.formats.onnx.running import run
from tests.run.pir.helpers import Bare


def declared(ends):
    """The name, the dtype and the sizes of each, with -1 for a dynamic one."""
    return [
        (
            each.name,
            onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type).name,
            tuple(size.dim_value or -1 for size in each.type.tensor_type.shape.dim),
        )
        for each in ends
    ]


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def assert_serves(path, model, **fed):
    model.eval()
    expected = paddle.utils.flatten(model(*map(paddle.to_tensor, fed.values())))
    assert_close(run(path, fed), [each.numpy() for each in expected])


def numbers(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


@each_release
@each_net
def test_it_replaces_the_original(release, net, tmp_path):
    module, path = hubdesc.load(EXPORTS / release / net), tmp_path / "model.onnx"
    module.export(path)
    (signature,), graph = module.desc.signatures.values(), onnx.load(path).graph
    for ends, specs in ((graph.input, signature.inputs), (graph.output, signature.outputs)):
        assert declared(ends) == [(spec.alias or spec.name, spec.dtype, spec.shape) for spec in specs]
    for size in ("", "alt_"):
        expected = recorded(release, net, size + "out_").values()
        assert_close(run(path, recorded(release, net, size + "in_")), expected)


def test_another_process_writes_the_same_bytes_without_paddle(tmp_path, run_python):
    source = EXPORTS / "2.6" / "control"
    hubdesc.load(source).export(tmp_path / "a" / "model.onnx")
    code = """
import sys, hubdesc
sys.modules["paddle"] = None
hubdesc.load(sys.argv[1]).export(sys.argv[2])
"""
    run_python(code, source, tmp_path / "b" / "model.onnx", PYTHONHASHSEED="7")
    assert (tmp_path / "a" / "model.onnx").read_bytes() == (tmp_path / "b" / "model.onnx").read_bytes()


def test_the_missing_extra_is_named(tmp_path, run_python):
    code = """
import sys, hubdesc
sys.modules["onnx"] = sys.modules["onnx_ir"] = None
try:
    hubdesc.load(sys.argv[1]).export(sys.argv[2])
except hubdesc.UnsupportedError as error:
    print(error)
"""
    assert '"onnx" extra' in run_python(code, EXPORTS / "2.6" / "unet", tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


def test_all_that_is_refused_is_named_before_anything_is_written(tmp_path):
    model = Bare(
        lambda x: paddle.lgamma(x).flatten(1) + paddle.erf(paddle.digamma(x).astype("float64")).mean()
    )
    with pytest.raises(hubdesc.UnsupportedError) as caught:
        hubdesc.export(model, tmp_path / "out" / "model.onnx", input_spec=[InputSpec([None, 4])])
    assert caught.value.features == ("digamma", "erf: onnxruntime has no Erf for float64", "lgamma")
    assert list(tmp_path.iterdir()) == []


def test_sequences_with_lod_are_refused(tmp_path):
    with pytest.raises(hubdesc.UnsupportedError, match="an input with LoD"):
        hubdesc.load(PADDLEHUB / "senta_bow_mini").export(tmp_path / "model.onnx")


def test_large_weights_lie_beside_the_graph(tmp_path, monkeypatch):
    module, path = hubdesc.load(EXPORTS / "3.3" / "encoder"), tmp_path / "a" / "model.onnx"
    with monkeypatch.context() as patch:
        patch.setattr(onnx_files, "MOST_BYTES", 1000)
        module.export(path)
    moved = shutil.copytree(path.parent, tmp_path / "b")
    assert (moved / "model.onnx.data").stat().st_size > 1000
    expected = list(recorded("3.3", "encoder", "out_").values())
    assert_close(run(moved / "model.onnx", recorded("3.3", "encoder", "in_")), expected)
    module.export(path, overwrite=True)
    assert not (path.parent / "model.onnx.data").exists()


@pytest.mark.parametrize("limit", [1000, onnx_files.MOST_BYTES])
def test_the_weights_are_read_one_by_one(tmp_path, monkeypatch, limit):
    model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(12)))
    hubdesc.save(model, tmp_path / "module", input_spec=[InputSpec([None, 512])])
    module = hubdesc.load(tmp_path / "module")
    monkeypatch.setattr(onnx_files, "MOST_BYTES", limit)
    tracemalloc.start()
    try:
        module.export(tmp_path / "out" / "model.onnx")
        assert tracemalloc.get_traced_memory()[1] < 6 * 2**20
    finally:
        tracemalloc.stop()


def test_an_input_may_be_an_output_and_an_output_may_come_twice(tmp_path):
    model = Bare(lambda x: (x, (y := x * 2), y))
    hubdesc.export(model, tmp_path / "model.onnx", input_spec=[InputSpec([None, 4], name="x")])
    assert_serves(tmp_path / "model.onnx", model, x=numbers(3, 4))


def test_a_squeeze_drops_a_dynamic_axis_only_where_it_has_one_item(tmp_path):
    model = Bare(paddle.squeeze)
    paddle.jit.save(model, str(tmp_path / "saved" / "model"), [InputSpec([None, 1, 4], name="x")])
    hubdesc.load(tmp_path / "saved").export(tmp_path / "model.onnx")
    found = [run(tmp_path / "model.onnx", {"x": numbers(batch, 1, 4)})[0].shape for batch in (1, 3)]
    assert found == [(4,), (3, 4)]


class Scaled(nn.Layer):
    """As in PP-LCNetV3, with one weight that scales an image and one that shifts it."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.dropout = nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.Dropout(0.5)
        self.scale, self.bias = (self.create_parameter([1]) for _ in range(2))

    def forward(self, x):
        x = self.scale * self.dropout(self.norm(self.conv(x))) + self.bias
        return nn.functional.adaptive_avg_pool2d(x, 3)


def test_a_model_goes_out_in_eval_mode_for_any_size(tmp_path):
    model, path = Scaled(), tmp_path / "model.onnx"
    hubdesc.export(model, path, input_spec=[InputSpec([None, 3, None, None], name="x")])
    assert operators(path).count("BatchNormalization") == 2  # which onnxruntime folds into the convolution
    for shape in [(2, 3, 9, 7), (1, 3, 4, 13)]:
        assert_serves(path, model, x=numbers(*shape))


class Decoder(nn.Layer):
    """As SLANet's head, it fills a row in each turn, and stops once every sequence has its end."""

    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(9, 6), nn.Linear(6, 5)

    def forward(self, x):
        batch = paddle.shape(x)[0]
        hidden, found = paddle.zeros([batch, 6]), paddle.zeros([batch, 9, 5])
        last, ids = paddle.zeros([batch], "int64"), paddle.zeros([batch, 9], "int64")
        turn = paddle.to_tensor(0)
        for turn in range(paddle.to_tensor(9)):
            _, hidden = self.cell(paddle.concat([x, nn.functional.one_hot(last, 5)], 1), hidden)
            scores = self.head(hidden)
            last = scores.argmax(1)
            found[:, turn, :], ids[:, turn] = scores, last
            if turn > x.sum() and (ids >= 0).any(-1).all():
                break
        return nn.functional.softmax(found[:, : turn + 1])


def test_a_loop_runs_as_often_as_its_input_says(tmp_path):
    paddle.jit.save(Decoder(), str(tmp_path / "saved" / "model"), [InputSpec([None, 4], name="x")])
    module, path = hubdesc.load(tmp_path / "saved"), tmp_path / "out" / "model.onnx"
    module.export(path)
    assert "Loop" in operators(path)
    short, long = np.full((1, 4), 0.6, "float32"), numbers(3, 4) + 5
    assert run(path, {"x": short})[0].shape[1] < run(path, {"x": long})[0].shape[1]
    for x in (short, long):
        assert_serves(path, module.to_layer(), x=x)
