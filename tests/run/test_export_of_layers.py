"""`hubdesc.export` of a graph: which graph goes out, under which names, and with which files."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from tests.building import files_in
from tests.formats.exported.samples import copy_export
from tests.formats.onnx.running import run
from tests.run.pir.helpers import ROWS, assert_close, random_tensor, reloaded

pytestmark = pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")
IMAGES = random_tensor(2, 3, 16, 16)


@pytest.fixture
def module(tmp_path):
    folder = copy_export("3.3", "classifier", tmp_path / "original")
    (folder / "inference.yml").write_text("labels: [a, b]")
    return hubdesc.load(folder)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "model.pdmodel"


def ends(module):
    signature = module.desc.signatures["forward"]
    return [[(s.name, s.shape, s.dtype) for s in side] for side in (signature.inputs, signature.outputs)]


def frozen(module):
    return {name for name, spec in module.desc.params.items() if not spec.trainable}


def assert_serves(path, model, *inputs):
    model.eval()
    assert_close(hubdesc.load(path).to_layer()(*inputs), model(*inputs), atol=1e-5)


def test_a_tuned_export_takes_the_place_of_its_original(module, out):
    layer = module.to_layer()
    first = next(iter(module.desc.params))
    hubdesc.select(layer, first).freeze()
    layer.train()
    layer(IMAGES)[0][:, 0].sum().backward()
    hubdesc.make_optimizer(paddle.optimizer.SGD, layer, learning_rate=0.5).step()
    hubdesc.export(layer, out)
    assert layer.training
    written = hubdesc.load(out)
    assert ends(written) == ends(module)
    assert frozen(written) == {first} | frozen(module)
    assert (out.parent / "inference.yml").read_text() == "labels: [a, b]"
    assert_serves(out, layer, IMAGES)


@pytest.mark.parametrize("name", ["model.pdmodel", "model.onnx"])
@pytest.mark.parametrize("repeats_the_spec", [False, True])
def test_an_unchanged_layer_gives_the_graph_of_its_module(module, tmp_path, name, repeats_the_spec):
    spec = [InputSpec(shape) for _, shape, _ in ends(module)[0]] if repeats_the_spec else None
    module.export(tmp_path / "a" / name)
    hubdesc.export(module.to_layer(), tmp_path / "b" / name, input_spec=spec)
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")


def test_other_sizes_keep_the_names(module, out):
    layer = module.to_layer()
    hubdesc.export(layer, out, input_spec=[InputSpec([2, 3, 16, 16])])
    fixed = [[(name, (2, *shape[1:]), dtype) for name, shape, dtype in side] for side in ends(module)]
    assert ends(hubdesc.load(out)) == fixed
    assert_serves(out, layer, IMAGES)


def test_a_hook_goes_along(module, out):
    layer = module.to_layer()
    layer.register_forward_post_hook(lambda _, inputs, results: tuple(each * 100 for each in results))
    hubdesc.export(layer, out)
    assert ends(hubdesc.load(out)) == ends(module)
    assert_serves(out, layer, IMAGES)


def test_a_new_head_keeps_the_input_and_leaves_the_old_labels(module, out):
    model = nn.Sequential(module.to_layer(outputs="flatten_0"), nn.Linear(8, 2))
    hubdesc.export(model, out)
    assert ends(hubdesc.load(out)) == [ends(module)[0], [("output_0", (-1, 2), "float32")]]
    assert not (out.parent / "inference.yml").exists()
    assert_serves(out, model, IMAGES)
    hubdesc.export(model, out, assets=module.assets, overwrite=True)
    assert (out.parent / "inference.yml").exists()


def test_an_asset_can_be_left_out(module, out):
    hubdesc.export(module.to_layer(), out, assets={"inference.yml": None, "notes.py": __file__})
    assert {file.name for file in out.parent.iterdir()} & {"inference.yml", "notes.py"} == {"notes.py"}


class Detector(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Dropout())

    def forward(self, rows, labels=None):
        features = self.body(rows)
        if self.training:
            return (features - labels).mean()
        return {"scores": features, "best": features.argmax(1)}


def test_a_class_goes_out_in_eval_mode_and_stays_as_it_was(out):
    model, rows = Detector(), random_tensor(3, 4)
    model.body[2].eval()
    state, generator = {n: t.numpy() for n, t in model.state_dict().items()}, paddle.get_rng_state()
    for path in (out, out.with_suffix(".onnx")):
        hubdesc.export(model, path, input_spec=[InputSpec([None, 4], name="features")])
    assert [layer.training for layer in (model, *model.body)] == [True, True, True, False]
    np.testing.assert_equal({name: tensor.numpy() for name, tensor in model.state_dict().items()}, state)
    drawn = paddle.rand([3])
    paddle.set_rng_state(generator)
    assert_close(paddle.rand([3]), drawn)

    assert ends(hubdesc.load(out)) == [
        [("features", (-1, 4), "float32")],
        [("scores", (-1, 4), "float32"), ("best", (-1,), "int64")],
    ]
    model.eval()
    found = run(out.with_suffix(".onnx"), {"features": rows.numpy()})
    assert_close(list(map(paddle.to_tensor, found)), list(model(rows).values()))


def test_a_graph_that_cannot_be_traced_again_goes_out(tmp_path):
    class Rows(nn.Layer):
        def forward(self, x):
            rows = []
            for i in range(x.shape[0]):
                rows.append(x[i] * 2)
            return paddle.stack(rows)

    hubdesc.export(reloaded(Rows(), tmp_path / "module"), tmp_path / "model.onnx")
    rows = random_tensor(3, 4).numpy()
    np.testing.assert_array_equal(run(tmp_path / "model.onnx", {"x": rows})[0], rows * 2)


class Merging(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.lora_A, self.lora_B = self.create_parameter([4, 1]), self.create_parameter([1, 4])
        self.merged, self.merge_weights = False, True

    def eval(self):
        super().eval()
        if not self.merged:
            self.weight.set_value(self.weight + self.lora_A @ self.lora_B)
            self.merged = True

    def forward(self, x):
        return super().forward(x) + (0 if self.merged else x @ self.lora_A @ self.lora_B)


def test_a_lora_layer_that_merges_in_eval_mode_must_be_in_it(out):
    model = Merging()
    with pytest.raises(hubdesc.EncodeError, match=r"call the model's eval\(\)"):
        hubdesc.export(model, out, input_spec=ROWS)
    model.eval()
    hubdesc.export(model, out, input_spec=ROWS)
    assert_serves(out, model, random_tensor(3, 4))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs input_spec"),
        ({"input_spec": {"forward": ROWS, "body": ROWS}}, "an exported graph has one"),
        ({"input_spec": ROWS, "layout": "torch"}, "layout= can only be given for a .pdparams"),
        ({"input_spec": ROWS, "select": "*", "rename": {}}, "select= and rename= can only"),
        ({"input_spec": ROWS, "convert": print}, "convert= can only"),
    ],
)
def test_misuse_is_refused_before_anything_is_written(out, arguments, message):
    with pytest.raises(hubdesc.UsageError, match=message):
        hubdesc.export(Detector(), out, **arguments)
    assert not out.parent.exists()
