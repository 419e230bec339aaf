"""What users stored in format version 2 opens whole."""

import dataclasses

import numpy as np
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from tests.project.format_2 import EXPORTS, FORMAT_2, ROWS, Pair, make_run, train

EXPECTED = dict(np.load(FORMAT_2 / "expected.npz"))


def version_of(descriptor):
    return descriptor[8]


@pytest.mark.parametrize("name", ["run", "adapter", "export-2.6", "export-3.3", "torch"])
def test_each_sample_is_whole_and_of_version_2(name):
    assert version_of((FORMAT_2 / name / "hubdesc.pb").read_bytes()) == 2
    assert hubdesc.verify(FORMAT_2 / name).ok


def test_a_signed_run_goes_on():
    model, parts = make_run(7)
    hubdesc.load(FORMAT_2 / "run", public_key=FORMAT_2 / "run.pub").restore(model, **parts)
    train(model, parts, 2)
    for name, tensor in model.state_dict().items():
        np.testing.assert_allclose(tensor, EXPECTED[name], atol=1e-5)


def test_an_adapter_with_a_graph_of_nested_inputs():
    layer = hubdesc.load(FORMAT_2 / "adapter", base=FORMAT_2 / "run").to_layer(structured=True)
    np.testing.assert_allclose(layer({"rows": ROWS}, 0.5)["score"], EXPECTED["score"], atol=1e-5)


@pytest.mark.parametrize("release", ["2.6", "3.3"])
def test_a_converted_export(release):
    module, recorded = (
        hubdesc.load(FORMAT_2 / f"export-{release}"),
        np.load(EXPORTS / release / "classifier/expected.npz"),
    )
    assert module.desc == hubdesc.load(EXPORTS / release / "classifier").desc
    np.testing.assert_allclose(module.to_layer()(recorded["in_image"])[0], recorded["out_0"], atol=1e-5)


def test_converted_weights_without_attributes():
    module, model = hubdesc.load(FORMAT_2 / "torch"), nn.Linear(4, 12, bias_attr=False)
    model.weight.stop_gradient = True
    module.restore(model, layout="torch")
    assert (module.desc.layout, module.desc.has_attributes, model.weight.trainable) == ("torch", False, False)
    assert model.weight.tolist() == ROWS.T.tolist()


def test_every_module_is_written_in_the_current_version(tmp_path):
    model, parts = make_run(0)
    hubdesc.select(model, "body").set(trainable=False)
    hubdesc.save(model, tmp_path / "a", optimizer=parts["optimizer"]["g"], state={})
    hubdesc.save(Pair().body, tmp_path / "b", input_spec=[InputSpec([None, 4])])
    assert [version_of((tmp_path / name / "hubdesc.pb").read_bytes()) for name in "ab"] == [3, 3]


@pytest.mark.parametrize(
    "change",
    [
        {"params": {"w": hubdesc.ParamSpec(use_global_stats=False)}},
        {"params": {"w": hubdesc.ParamSpec(unrecorded={"clip"})}},
        {"internal_names": {"w": "linear_0.w_0"}},
        {"layout": "torch"},
        {"optimizers": {"g": hubdesc.ObjectSpec("SGD", {})}},
        {"state": {"step": 1}},
        {"plain_state": {"updates": 7}},
    ],
)
def test_each_new_field_round_trips(change):
    desc = hubdesc.ModuleDesc(**change)
    assert version_of(desc.to_bytes()) == 3
    assert hubdesc.ModuleDesc.from_bytes(desc.to_bytes()) == desc != hubdesc.ModuleDesc()


def test_an_attribute_that_is_given_a_value_is_recorded():
    spec = hubdesc.ParamSpec(unrecorded={"trainable", "clip"})
    assert dataclasses.replace(spec, trainable=False).unrecorded == {"clip"}
    with pytest.raises(hubdesc.UsageError, match="unrecorded"):
        hubdesc.ParamSpec(unrecorded={"shape"})
