"""What users stored in format version 1 opens whole, in every later release."""

import numpy as np
import pytest

import hubdesc
from hubdesc import ObjectSpec, ParamSpec
from hubdesc.values.sameness import same
from tests import examples
from tests.examples import FORMAT_1
from tests.project.format_1 import INFO, WORDS, Tagger, train
from tests.run.fluid import samples

EXPECTED = dict(np.load(FORMAT_1 / "expected.npz"))


@pytest.fixture
def module():
    return hubdesc.load(FORMAT_1 / "pir", registry=examples.registry())


def test_a_value_and_a_descriptor():
    value = examples.every_kind_of_value()
    data = (FORMAT_1 / "value.bin").read_bytes()
    assert hubdesc.dumps(value, registry=examples.registry()) == data
    inert = hubdesc.loads(data, build=False)
    assert inert.pop("objects")[1] == ObjectSpec("test.Point", {"x": 1, "y": 2.0})
    del value["objects"]
    assert same(inert, value)
    assert (
        hubdesc.ModuleDesc.from_bytes((FORMAT_1 / "descriptor.pb").read_bytes()) == examples.full_descriptor()
    )


def test_metadata_attributes_and_weights(module):
    desc = module.desc
    assert (desc.info, desc.ties) == (INFO, {"out.weight": "embed.weight"})
    assert same(dict(desc.extra_info), examples.every_kind_of_value())
    assert module.assets["data/词表.txt"].read_text() == "a\nb\n"
    assert desc.params["mix.bias"] == ParamSpec(
        shape=(4,), trainable=False, do_model_average=False, optimize_attr={"note": 1}
    )
    assert desc.params["mix.weight"].regularizer == ObjectSpec("L1Decay", {"coeff": 1e-7})
    assert desc.params["out.weight"].clip.fields == {
        "clip_norm": 0.1,
        "group_name": "词",
        "auto_skip_clip": False,
    }
    assert (desc.params["embed.weight"].learning_rate, desc.params["norm.bias"].need_clip) == (0.25, False)
    assert {name: array.tobytes() for name, array in module.weights.items() if name != "scale"} == {
        name.removeprefix("saved."): array.tobytes() for name, array in EXPECTED.items() if "saved." in name
    }


@pytest.mark.parametrize("signature", ["forward", "encode"])
def test_the_graph_runs(module, signature):
    np.testing.assert_allclose(
        module.to_layer()(words=WORDS, signature=signature), EXPECTED[signature], atol=1e-6
    )


@pytest.mark.filterwarnings("ignore:.*make_optimizer")
@pytest.mark.parametrize("own_class", [True, False])
def test_training_resumes(module, own_class):
    model = Tagger() if own_class else module.to_layer()
    module.restore(model)
    train(model, module.restore_optimizer(model), 2)
    for name, param in model.named_parameters():
        np.testing.assert_allclose(param, EXPECTED[f"resumed.{name}"], atol=1e-5)


def test_a_converted_paddlehub_module():
    module = hubdesc.load(FORMAT_1 / "fluid")
    assert module.desc == samples.load("senta_cnn_mini").desc
    signature = next(iter(module.desc.signatures))
    output = module.to_layer()(*samples.arrays("senta_cnn_mini", signature, "in"), signature=signature)
    first = output[0] if isinstance(output, tuple) else output
    np.testing.assert_allclose(first, samples.arrays("senta_cnn_mini", signature, "out")[0], atol=1e-5)
