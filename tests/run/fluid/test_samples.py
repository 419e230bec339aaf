"""Whole modules, against what Paddle 1.8.5 computed for them."""

import copy

import numpy as np
import paddle
import pytest

import hubdesc
from examples import finetune_paddlehub
from hubdesc.run.kernels.common import dense
from tests.run.fluid.recorded import as_tuple, lengths_of
from tests.run.fluid.samples import EXPECTED, FOLDER, arrays, load

TRAINABLE = [name for name, expected in EXPECTED.items() if expected["step"]]


def assert_runs_as_recorded(layer, name):
    for signature in EXPECTED[name]["signatures"]:
        outputs = as_tuple(layer(*arrays(name, signature, "in"), signature=signature))
        for found, expected in zip(outputs, arrays(name, signature, "out"), strict=True):
            assert lengths_of(found) == lengths_of(expected)
            values, wanted = dense(found).numpy(), dense(expected)
            assert (values.shape, values.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(values, wanted, rtol=0, atol=1e-5)


def take_step(layer, name):
    step = EXPECTED[name]["step"]
    layer.train()
    for dropout in layer.dropouts:
        dropout.p = 0.0
    outputs = as_tuple(layer(*arrays(name, step["signature"], "in"), signature=step["signature"]))
    dense(outputs[step["output_index"]]).mean().backward()
    paddle.optimizer.SGD(step["lr"], layer.parameters()).step()
    layer.eval()


@pytest.mark.parametrize("name", EXPECTED)
def test_outputs_match_before_and_after_conversion(name, tmp_path):
    module = load(name)
    assert_runs_as_recorded(module.to_layer(), name)
    module.save(tmp_path / "converted")
    assert_runs_as_recorded(hubdesc.load(tmp_path / "converted").to_layer(), name)


@pytest.mark.parametrize("name", TRAINABLE)
def test_an_sgd_step_matches(name):
    layer = load(name).to_layer()
    hubdesc.select(layer).set(clip=None)  # as in the recording; the step with clips has a test of its own
    take_step(layer, name)
    with_gradient = {key for key, p in layer.named_parameters() if p.grad is not None}
    assert with_gradient == set(EXPECTED[name]["step"]["updated"])
    with np.load(FOLDER / name / "step.npz") as step:
        after = {key.removeprefix("after."): step[key] for key in step if key.startswith("after.")}
    assert after.keys() == layer.state_dict().keys()
    for key, tensor in layer.state_dict().items():
        np.testing.assert_allclose(tensor.numpy(), after[key], rtol=0, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("name", ["mobilenet_mini", "lac_mini", "ernie_mini"])
def test_saving_after_fine_tuning_keeps_graph_signatures_and_assets(name, tmp_path):
    module = load(name)
    layer = module.to_layer()
    take_step(layer, name)
    hubdesc.save(layer, tmp_path / "tuned")

    tuned = hubdesc.load(tmp_path / "tuned")
    assert tuned.desc == module.desc
    assert {n: p.read_bytes() for n, p in tuned.assets.items()} == {
        n: p.read_bytes() for n, p in module.assets.items()
    }
    signature = EXPECTED[name]["step"]["signature"]
    now, again, before = (
        dense(as_tuple(model(*arrays(name, signature, "in"), signature=signature))[0]).numpy()
        for model in (layer, tuned.to_layer(), module.to_layer())
    )
    assert np.array_equal(again, now)
    assert not np.allclose(again, before)


@pytest.mark.parametrize("name", ["mobilenet_mini", "senta_bilstm_mini"])
def test_a_deep_copy_is_independent(name):
    layer = load(name).to_layer()
    assert_runs_as_recorded(layer, name)
    twin = copy.deepcopy(layer)
    take_step(layer, name)
    assert_runs_as_recorded(twin, name)
    take_step(twin, name)
    for key, tensor in layer.state_dict().items():
        assert np.array_equal(twin.state_dict()[key].numpy(), tensor.numpy())


def test_the_example_learns_a_new_task_and_spares_what_is_frozen(tmp_path):
    model, losses = finetune_paddlehub.fine_tune(FOLDER / "resnet_mini" / "module", tmp_path / "tuned")
    assert losses[-1] < losses[0] / 4
    original, tuned = load("resnet_mini"), hubdesc.load(tmp_path / "tuned")
    moved = {n for n, w in original.weights.items() if not np.array_equal(tuned.weights[f"backbone.{n}"], w)}
    frozen = {n for n, spec in original.desc.params.items() if not spec.trainable}
    assert moved - model.backbone.statistic_names
    assert moved & frozen <= model.backbone.statistic_names


def test_other_sizes_than_the_declared_ones_run_with_a_warning_or_fail_clearly():
    layer, image = load("resnet_mini").to_layer(), np.ones((1, 3, 32, 32), "float32")
    with pytest.warns(hubdesc.HubDescWarning, match=r"declared as \[-1, 3, 16, 16\]"):
        assert layer(image, signature="feature_map").shape == [1, 16, 1, 1]
    with pytest.warns(hubdesc.HubDescWarning), pytest.raises(hubdesc.UsageError, match="conv2d"):
        layer(image[:, :2])
