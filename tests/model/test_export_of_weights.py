"""`hubdesc.export` to the formats that hold weights alone."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from tests.formats.exported.samples import EXPORTS

pytestmark = pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")


def network():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Linear(4, 4))
    model.register_buffer("scratch", paddle.ones([2]), persistable=False)
    hubdesc.select(model, "0").freeze()
    return model


def assert_holds(weights, model):
    assert set(weights) == set(model.state_dict())
    for name, tensor in model.state_dict().items():
        np.testing.assert_array_equal(weights[name], tensor.numpy(), strict=True)


@pytest.mark.parametrize("suffix", ["pdparams", "safetensors"])
@pytest.mark.parametrize("build", [network, lambda: hubdesc.load(EXPORTS / "3.3" / "classifier").to_layer()])
def test_the_file_holds_the_state_dict(tmp_path, build, suffix):
    model = build()
    model.train()
    hubdesc.export(model, tmp_path / f"w.{suffix}")
    assert [file.name for file in tmp_path.iterdir()] == [f"w.{suffix}"]
    assert_holds(hubdesc.load(tmp_path / f"w.{suffix}").weights, model)
    assert model.training


def test_paddle_reads_a_tied_weight_under_each_name(tmp_path):
    model = network()
    model[2].weight = model[0].weight
    hubdesc.export(model, tmp_path / "w.pdparams")
    assert_holds(paddle.load(str(tmp_path / "w.pdparams"), return_numpy=True), model)


def test_a_setting_that_cannot_be_stored_is_no_obstacle(tmp_path):
    model = network()
    model[2].weight.regularizer = lambda parameter: parameter
    hubdesc.export(model, tmp_path / "w.pdparams")
    assert_holds(hubdesc.load(tmp_path / "w.pdparams").weights, model)


def test_a_file_is_replaced_only_when_asked(tmp_path):
    first, second, path = network(), network(), tmp_path / "w.safetensors"
    hubdesc.export(first, path)
    with pytest.raises(hubdesc.StorageError, match="overwrite"):
        hubdesc.export(second, path)
    assert_holds(hubdesc.load(path).weights, first)
    hubdesc.export(second, path, overwrite=True)
    assert_holds(hubdesc.load(path).weights, second)


@pytest.mark.parametrize("arguments", [{"input_spec": [InputSpec([None, 4])]}, {"assets": [__file__]}])
def test_an_argument_for_graphs_is_refused(tmp_path, arguments):
    with pytest.raises(
        hubdesc.UsageError, match=f"{next(iter(arguments))}= can only be given for a .pdmodel"
    ):
        hubdesc.export(network(), tmp_path / "w.pdparams", **arguments)
    assert not list(tmp_path.iterdir())


def test_another_suffix_is_refused(tmp_path):
    with pytest.raises(hubdesc.UsageError, match="must end in"):
        hubdesc.export(network(), tmp_path / "model.json")


@pytest.mark.parametrize("wrap", [lambda layer: layer, nn.Sequential])
def test_a_quantizers_codes_are_refused(tmp_path, wrap):
    model = wrap(hubdesc.load(EXPORTS.parent / "quantized-1.8" / "calibrated").to_layer())
    with pytest.raises(hubdesc.UnsupportedError, match=r"(?s)quantized.*4\.weight"):
        hubdesc.export(model, tmp_path / "w.pdparams")


def test_the_file_has_the_names_that_an_override_of_state_dict_gives(tmp_path):
    class Pipeline(nn.Sequential):
        def state_dict(self):
            return {name.replace("0.", "embed."): tensor for name, tensor in super().state_dict().items()}

    model = Pipeline(nn.Linear(2, 2), nn.Linear(2, 2))
    hubdesc.export(model, tmp_path / "model.pdparams")
    assert_holds(paddle.load(str(tmp_path / "model.pdparams"), return_numpy=True), model)


def test_a_layer_from_jit_load_has_no_types_to_go_by(tmp_path):
    paddle.jit.save(nn.Linear(4, 4), str(tmp_path / "model"), [InputSpec([None, 4])])
    with pytest.raises(hubdesc.UsageError, match="layer types"):
        hubdesc.export(paddle.jit.load(str(tmp_path / "model")), tmp_path / "m.safetensors", layout="torch")
