import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle import optimizer as optim
from paddle.optimizer import lr

import hubdesc
from hubdesc.errors import HubDescWarning, MismatchError, UnsupportedError, UsageError
from hubdesc.optimizers import kinds
from tests.train.optimizers import scenarios
from tests.train.optimizers.scenarios import (
    OPTIMIZERS,
    SCENARIOS,
    Net,
    half_precision,
    made,
    saved_midway,
    train,
    tuned_net,
    weights,
)

pytestmark = pytest.mark.filterwarnings("error:(?s).*(saved one|becomes the saved)", "ignore:When training")


def rebuilt(path):
    model, module = Net(seed=1), hubdesc.load(path)
    module.restore(model)
    return model, module.restore_optimizer(model)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    expected = {}
    for name, build in SCENARIOS.items():
        (root / name).mkdir()
        expected[name] = saved_midway(build, root / name / "module")
    search = [str(Path(hubdesc.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(search)}
    done = subprocess.run([sys.executable, scenarios.__file__, root], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return root, expected


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_new_process_continues_bit_for_bit(runs, name):
    root, expected = runs
    with np.load(root / name / "resumed.npz") as resumed:
        assert all(np.isfinite(array).all() for array in resumed.values())
        assert {key: array.tobytes() for key, array in resumed.items()} == expected[name]


def test_saving_does_not_disturb_training(runs):
    model = tuned_net()
    train(model, SCENARIOS["AdamW"](model), range(10))
    assert weights(model) == runs[1]["AdamW"]


def test_the_weights_alone_would_not_continue(runs):
    model = Net()
    hubdesc.load(runs[0] / "Adam" / "module").restore(model)
    train(model, SCENARIOS["Adam"](model), range(5, 10))
    assert weights(model) != runs[1]["Adam"]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_filling_an_optimizer_that_has_already_stepped(runs, name):
    root, expected = runs
    model = Net(seed=1)
    optimizer = SCENARIOS[name](model)
    train(model, optimizer, [20])
    hubdesc.load(root / name / "module").restore(model, optimizer=optimizer)
    train(model, optimizer, range(5, 10))
    assert weights(model) == expected[name]


@pytest.mark.parametrize("name", SCENARIOS)
def test_saving_again_without_a_step_gives_the_same_module(runs, name, tmp_path):
    path = runs[0] / name / "module"
    model, optimizer = rebuilt(path)
    hubdesc.save(model, tmp_path / "again", optimizer=optimizer)
    assert hubdesc.load(tmp_path / "again").digest == hubdesc.load(path).digest


@pytest.mark.parametrize("name", ["AdamW", "groups-Momentum", "multi-tensor-Adam", "Rprop", "LBFGS"])
def test_saving_before_the_first_step(runs, name, tmp_path):
    saved_midway(SCENARIOS[name], tmp_path / "m", steps=0)
    model, optimizer = rebuilt(tmp_path / "m")
    train(model, optimizer, range(10))
    assert weights(model) == runs[1][name]


def test_the_tables_cover_paddle():
    assert set(kinds.OPTIMIZERS) == set(optim.__all__) - {"Optimizer"}
    assert set(kinds.SCHEDULES) == set(lr.__all__) - {"LRScheduler"}
    assert SCENARIOS.keys() >= kinds.OPTIMIZERS.keys()
    assert kinds.SCHEDULES.keys() - SCENARIOS.keys() == {"LambdaDecay", "MultiplicativeDecay"}


def test_functions_are_stored_as_their_results(runs):
    fields = hubdesc.load(runs[0] / "AdamW" / "module").desc.optimizer.fields
    assert fields["apply_decay_param_fun"]["head.weight"] is True
    assert fields["apply_decay_param_fun"]["head.bias"] is False
    assert "linear_" not in repr(fields)


def test_lr_ratio(tmp_path, monkeypatch):
    def build(model):
        ratios = {param.name: 0.5**depth for depth, param in enumerate(model.parameters())}
        return made(optim.AdamW, weight_decay=0.5, lr_ratio=lambda param: ratios[param.name])(model)

    # Paddle's constructor takes lr_ratio only in a GPU build. The CPU kernel applies it to the decay.
    with monkeypatch.context() as patch:
        patch.setattr(paddle.device, "get_all_custom_device_type", lambda: ["cpu"])
        expected = saved_midway(build, tmp_path / "m")
        model, optimizer = rebuilt(tmp_path / "m")
    assert hubdesc.load(tmp_path / "m").desc.optimizer.fields["lr_ratio"]["stem.bias"] == 0.5
    train(model, optimizer, range(5, 10))
    assert weights(model) == expected
    if not paddle.is_compiled_with_cuda():
        with pytest.raises(UnsupportedError, match="lr_ratio"):
            rebuilt(tmp_path / "m")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_master_weights(dtype, tmp_path):
    """No CPU kernel updates a master weight, so the state itself is compared."""

    def state(model, optimizer):
        tensors = dict(optimizer.state_dict())
        tensors |= tensors.pop("master_weights")
        stem = model.weight.name.partition(".")[0]
        return {name.removeprefix(stem): tensor.numpy().tobytes() for name, tensor in tensors.items()}

    model, optimizer = half_precision(dtype)
    optimizer._create_accumulators(paddle.base.default_main_program().global_block(), model.parameters())
    tensors = dict(optimizer.state_dict())
    for tensor in [*tensors.pop("master_weights").values(), *tensors.values()]:
        tensor.set_value(paddle.rand(tensor.shape))
    hubdesc.save(model, tmp_path / "m", optimizer=optimizer)
    module, (other, own) = hubdesc.load(tmp_path / "m"), half_precision(dtype)
    module.restore(other, optimizer=own)
    assert state(other, own) == state(other, module.restore_optimizer(other)) == state(model, optimizer)
    with pytest.raises(MismatchError, match="master_weight"):
        module.restore(other, optimizer=optim.Adam(0.1, parameters=other.parameters()))


def test_state_that_set_state_dict_has_only_set_aside(runs, tmp_path):
    with paddle.utils.unique_name.guard():
        model = tuned_net()
        first = SCENARIOS["Adam"](model)
        train(model, first, range(5))
    second = SCENARIOS["Adam"](model)
    second.set_state_dict(first.state_dict())
    hubdesc.save(model, tmp_path / "m", optimizer=second)
    assert hubdesc.load(tmp_path / "m").digest == hubdesc.load(runs[0] / "Adam" / "module").digest
    second.set_state_dict({**first.state_dict(), "elsewhere_moment1_0": paddle.ones([1])})
    with pytest.raises(hubdesc.EncodeError, match="elsewhere_moment1_0"):
        hubdesc.save(model, tmp_path / "other", optimizer=second)


def test_a_rate_from_set_lr_is_state(tmp_path):
    def build(model):
        optimizer = made(optim.Adam, lambda: 0.1)(model)
        train(model, optimizer, [20])
        optimizer.set_lr(0.003)
        return optimizer

    expected = saved_midway(build, tmp_path / "m")
    model = Net()
    optimizer = made(optim.Adam, lambda: 0.1)(model)
    with pytest.warns(HubDescWarning, match="0.1 becomes the saved 0.003"):
        hubdesc.load(tmp_path / "m").restore(model, optimizer=optimizer)
    train(model, optimizer, range(5, 10))
    assert weights(model) == expected


def test_other_settings_are_kept_and_reported(runs):
    model = Net()
    schedule = lr.LinearWarmup(lr.CosineAnnealingDecay(0.05, T_max=99), 3, 0.001, 0.05)
    optimizer = optim.Adadelta(schedule, rho=0.5, parameters=model.parameters())
    with pytest.warns(HubDescWarning, match="saved one") as caught:
        hubdesc.load(runs[0] / "Adadelta" / "module").restore(model, optimizer=optimizer)
    text = "".join(str(warning.message) for warning in caught)
    for expected in ("rho: 0.8 stored, 0.5 here", "T_max: 12 stored, 99 here", "grad_clip"):
        assert expected in text
    assert (schedule.last_epoch, schedule.learning_rate.T_max) == (5, 99)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (made(optim.AdamW), "is a Adam, not a AdamW"),
        (made(optim.Adam), "moment2_max"),
        (made(optim.Adam, lambda: 0.1, amsgrad=True), "LinearWarmup"),
        (made(optim.Adam, lambda: lr.LinearWarmup(0.1, 3, 0, 1), amsgrad=True), "CosineAnnealingDecay"),
        (made(optim.Adam, amsgrad=True, parameters="head"), "norm.weight: only in the stored one"),
    ],
)
def test_a_misfit_changes_nothing(runs, build, message):
    model = Net(seed=1)
    optimizer = build(model)
    before = weights(model), optimizer.get_lr()
    with pytest.raises(MismatchError, match=message):
        hubdesc.load(runs[0] / "Adam" / "module").restore(model, optimizer=optimizer)
    assert (weights(model), optimizer.get_lr()) == before
    assert optimizer.state_dict().keys() <= {"LR_Scheduler"}


def test_frozen_parameters_may_be_left_out(runs):
    model = tuned_net()
    trainable = [param for param in model.parameters() if param.trainable]
    optimizer = made(optim.Adadelta, rho=0.8, parameters=trainable)(model)
    hubdesc.load(runs[0] / "Adadelta" / "module").restore(model, optimizer=optimizer)
    train(model, optimizer, range(5, 10))
    assert weights(model) == runs[1]["Adadelta"]


def test_tied_names_may_come_in_another_order(runs):
    model = Net()
    first = model.body._sub_layers.pop("0")
    model.body._sub_layers["0"] = first
    assert hubdesc.describe(model).ties == {"body.0.weight": "body.1.weight"}
    module = hubdesc.load(runs[0] / "Adam" / "module")
    module.restore(model)
    train(model, module.restore_optimizer(model), range(5, 10))
    assert weights(model) == runs[1]["Adam"]


def test_a_new_head_keeps_its_own_state(runs):
    def moment(optimizer, param):
        return optimizer._accumulators["moment"][param.name].tolist()

    module, model = hubdesc.load(runs[0] / "Adagrad" / "module"), Net()
    model.head = nn.Linear(4, 1)
    optimizer = SCENARIOS["Adagrad"](model)
    train(model, optimizer, [20])
    head = moment(optimizer, model.head.bias)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?!the optimizer)")
        module.restore(model, optimizer=optimizer, strict=False)
    original, original_optimizer = rebuilt(runs[0] / "Adagrad" / "module")
    assert moment(optimizer, model.head.bias) == head
    assert moment(optimizer, model.stem.bias) == moment(original_optimizer, original.stem.bias)
    train(model, optimizer, [5])
    with pytest.raises(MismatchError, match="head"):
        module.restore_optimizer(model)


def test_what_cannot_be_saved(tmp_path):
    model = Net()
    foreign = optim.SGD(parameters=[*model.parameters(), *nn.Linear(1, 1).parameters()])
    twice = optim.SGD(parameters=[model.head.bias] * 2)
    for optimizer, message in ((foreign, "not the model's"), (twice, "listed twice"), ("SGD", "not str")):
        with pytest.raises(UsageError, match=message):
            hubdesc.save(model, tmp_path / "m", optimizer=optimizer)
    optimizer = made(optim.SGD)(model)
    hubdesc.select(model, "head").set(clip=nn.ClipGradByGlobalNorm(2.0))
    with pytest.raises(UsageError, match="default_group"):
        hubdesc.save(model, tmp_path / "m", optimizer=optimizer)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_master_weights_of_an_optimizer_that_is_not_passed_follow_a_restore(dtype, tmp_path):
    """Where a weight has not changed, its master keeps the further digits."""
    model, optimizer = half_precision(dtype)
    model.bias.set_value(paddle.to_tensor([1.0, 2.0]).astype(dtype))
    hubdesc.save(model, tmp_path / "m")
    optimizer._create_accumulators(paddle.base.default_main_program().global_block(), model.parameters())
    master = optimizer.state_dict()["master_weights"][model.bias.name]
    master.set_value(np.float32([1.0001, 5]))
    hubdesc.load(tmp_path / "m").restore(model)
    assert master.tolist() == np.float32([1.0001, 2]).tolist()
