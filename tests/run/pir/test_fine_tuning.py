"""What training code sees of a loaded layer: names, precision, modes, statistics and dropouts."""

import copy
import re
import warnings

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.amp.auto_cast import amp_initialize
from paddle.quantization import QAT, QuantConfig
from paddle.quantization.quanters import FakeQuanterWithAbsMaxObserver

import hubdesc
from hubdesc.errors import HubDescWarning, UsageError
from tests.examples import FORMAT_1, registry
from tests.run.fluid import samples
from tests.run.pir.helpers import ROWS, assert_close, random_tensor, reloaded

pytestmark = pytest.mark.filterwarnings("ignore:When training")

X = random_tensor(6, 4)


def build():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Dropout(0.3), nn.LayerNorm(4))


@pytest.fixture(scope="module", params=["traced", "export"])
def module(request, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("model"), build()
    model.eval()
    if request.param == "traced":
        hubdesc.save(model, folder / "m", input_spec=ROWS)
    else:
        paddle.jit.save(model, str(folder / "m" / "net"), input_spec=copy.deepcopy(ROWS))
    return hubdesc.load(folder / "m")


def kinds(model, wanted=lambda p: True):
    return sorted(re.sub(r"_\d+\.", ".", p.name) for p in model.parameters() if wanted(p))


def test_parameters_have_the_names_of_their_class_and_none_twice(module):
    first, second, model = module.to_layer(), module.to_layer(), build()
    assert kinds(first) == kinds(model)
    names = [p.name for each in (first, second, model) for p in each.parameters()]
    assert len(set(names)) == len(names)


def test_a_name_that_the_author_chose_keeps_its_end(tmp_path):
    model = nn.Linear(4, 4, bias_attr=paddle.ParamAttr(name="chosen_offset"))
    hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    name = hubdesc.load(tmp_path / "m").to_layer().state_dict()["bias"].name
    assert name.endswith("chosen_offset")
    assert name != model.bias.name


def test_the_bytes_do_not_depend_on_how_many_layers_were_made_before(tmp_path):
    for name in "ab":
        paddle.seed(0)
        hubdesc.save(nn.Sequential(build(), copy.deepcopy(build())), tmp_path / name, input_spec=ROWS)
    assert hubdesc.load(tmp_path / "a").digest == hubdesc.load(tmp_path / "b").digest


def test_a_graph_without_names_still_shows_its_norms_and_biases():
    state = hubdesc.load(FORMAT_1 / "pir", registry=registry()).to_layer().state_dict()
    assert ["norm" in state[name].name for name in ("norm.weight", "mix.weight")] == [True, False]
    assert [".b_" in state[name].name for name in ("mix.bias", "mix.weight")] == [True, False]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_mixed_precision_spares_what_it_spares_in_the_class(module, dtype):
    layer, model = amp_initialize([module.to_layer(), build()], dtype, None)  # what decorate() does on a GPU
    spared = kinds(layer, lambda p: p.dtype == paddle.float32)
    assert spared == kinds(model, lambda p: p.dtype == paddle.float32)
    assert 4 <= len(spared) < 8


def test_to_casts_everything(module):
    assert {p.dtype for p in module.to_layer().to(dtype="float64").parameters()} == {paddle.float64}


def test_a_backbone_left_in_eval_mode_warns_once(module):
    model = nn.Sequential(module.to_layer(), nn.Linear(4, 2))
    with pytest.warns(HubDescWarning, match="still in eval mode, inside a Sequential") as caught:
        model(X), model(X)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("switch", [nn.Layer.train, nn.Layer.eval, lambda model: model[0].eval()])
def test_a_mode_that_was_chosen_does_not_warn(module, switch):
    model = nn.Sequential(module.to_layer(), nn.Linear(4, 2))
    with warnings.catch_warnings():
        warnings.simplefilter("error", HubDescWarning)
        model[0](X)
        switch(model)
        model(X)


def test_a_paddlehub_backbone_warns_too():
    layer = samples.load("mlp_float").to_layer()
    inputs = samples.arrays("mlp_float", next(iter(layer.origin.signatures)), "in")
    with pytest.warns(HubDescWarning, match="still in eval mode"):
        nn.Sequential(layer)(*inputs)


def moved_by_a_training_call(layer):
    before = {name: tensor.numpy() for name, tensor in layer.state_dict().items()}
    layer.train()
    layer(X)
    return {name for name, tensor in layer.state_dict().items() if not np.array_equal(tensor, before[name])}


def test_freezing_holds_the_statistics_through_saving_until_unfreezing(module, tmp_path):
    layer = module.to_layer()
    statistics = moved_by_a_training_call(layer)
    assert len(statistics) == 2
    assert not any(layer.state_dict()[name].trainable for name in statistics)
    hubdesc.select(layer).freeze()
    assert not moved_by_a_training_call(layer)
    hubdesc.save(layer, tmp_path / "frozen")
    hubdesc.save(nn.Sequential(layer), tmp_path / "inside", input_spec=ROWS)
    for name in ("frozen", "inside"):
        again = hubdesc.load(tmp_path / name).to_layer()
        assert not moved_by_a_training_call(again)
        hubdesc.select(again).unfreeze()
        assert len(moved_by_a_training_call(again)) == 2


@pytest.mark.parametrize("module", ["export"], indirect=True)
def test_the_dropouts_of_an_export_can_be_changed_and_saved(module, tmp_path):
    layer = module.to_layer()
    assert [dropout.p for dropout in layer.dropouts] == [0.3]
    layer.train()
    assert not np.allclose(layer(X), layer(X))
    layer.dropouts[0].eval()
    steady = layer(X)
    layer.train()
    layer.dropouts[0].p = 0
    assert_close(layer(X), steady)
    hubdesc.save(layer, tmp_path / "m")
    assert hubdesc.load(tmp_path / "m").to_layer().dropouts[0].p == 0
    layer.dropouts[0] = nn.Dropout2D()
    with pytest.raises(UsageError, match="set its p to 0"):
        layer(X)


def quantized():
    quanter = FakeQuanterWithAbsMaxObserver()
    return QAT(QuantConfig(activation=quanter, weight=quanter)).quantize(nn.Sequential(nn.Linear(4, 4)))


@pytest.mark.parametrize("make", [quantized, lambda: nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 4)))])
def test_freezing_holds_other_running_values_too(tmp_path, make):
    layer = reloaded(make(), tmp_path / "m")
    moving = moved_by_a_training_call(layer)
    assert moving
    hubdesc.select(layer).freeze()
    assert not moved_by_a_training_call(layer)
    hubdesc.select(layer).unfreeze()
    assert moved_by_a_training_call(layer) >= {name for name in moving if "scale" not in name}
