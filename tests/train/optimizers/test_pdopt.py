"""A .pdopt beside a .pdparams fills the user's optimizer."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle import optimizer as optim
from paddle.optimizer import lr

import hubdesc
from hubdesc.errors import HubDescWarning, MismatchError, UnsupportedError
from hubdesc.train import internals
from tests.examples import ROOT
from tests.train.optimizers.custom import UNDESCRIBED
from tests.train.optimizers.scenarios import SCENARIOS, half_precision, train, tuned_net, weights

pytestmark = pytest.mark.filterwarnings(
    "error::hubdesc.HubDescWarning",
    "ignore:When training",
    "ignore:(?s).*frozen or unused",
    "ignore:To copy construct",
)
BUILDS = SCENARIOS | {name: build for name, (build, _) in UNDESCRIBED.items()}


def write(folder, model, state):
    paddle.save(model.state_dict(), str(folder / "m.pdparams"))
    paddle.save(state, str(folder / "m.pdopt"))
    return hubdesc.load(folder / "m.pdparams")


def trained(folder, build, change=lambda state: state):
    model = tuned_net()
    optimizer = build(model)
    train(model, optimizer, range(3))
    module = write(folder, model, change(optimizer.state_dict()))
    train(model, optimizer, range(3, 6))
    return module, weights(model)


def resumed(module, build):
    """Paddle numbers these layers after the saved ones."""
    model = tuned_net()
    model.head.bias.set_value(paddle.ones([2]))
    optimizer = build(model)
    module.restore(model, optimizer=optimizer)
    return model, optimizer


def goes_on(module, build):
    model, optimizer = resumed(module, build)
    train(model, optimizer, range(3, 6))
    return weights(model)


def adam(rate=lambda: lr.CosineAnnealingDecay(0.1, 9), cls=optim.Adam, **settings):
    return lambda model: cls(rate(), parameters=model.parameters(), **settings)


@pytest.mark.parametrize("name", BUILDS)
def test_training_goes_on_bit_for_bit(name, tmp_path):
    module, expected = trained(tmp_path, BUILDS[name])
    model, optimizer = resumed(module, BUILDS[name])
    if isinstance(optimizer, optim.SGD):  # its file cannot tell which parameters had a gradient
        for param in model.early.parameters():
            internals.set_gradient(param, paddle.zeros_like(param))
    train(model, optimizer, range(3, 6))
    assert weights(model) == expected


def test_converting_keeps_the_state_and_says_why_none_can_be_built(tmp_path):
    module, expected = trained(tmp_path, adam(name="ours"), lambda state: {**state, "last_epoch": 7})
    module.save(tmp_path / "converted")
    converted = hubdesc.load(tmp_path / "converted")
    assert hubdesc.verify(tmp_path / "converted").ok
    assert converted.desc.optimizer.fields["other"] == {"last_epoch": 7}
    assert goes_on(converted, adam()) == expected
    with pytest.raises(UnsupportedError, match=r"(?s)no class.*restore\(model, optimizer="):
        converted.restore_optimizer(tuned_net())


def test_a_list_of_one_state_dict(tmp_path):
    module, expected = trained(tmp_path, adam(), lambda state: [state])
    assert goes_on(module, adam()) == expected


@pytest.mark.parametrize("step", [{"global_step": np.array([3], "int32")}, {"LR_Scheduler": {"step_num": 3}}])
def test_paddle_1_keeps_the_step_alone(step, tmp_path):
    build = adam(lambda: lr.LinearWarmup(lr.LinearLR(0.1, 9), 2, 0, 0.1))
    module, expected = trained(
        tmp_path, build, lambda state: {k: v for k, v in state.items() if k != "LR_Scheduler"} | step
    )
    assert goes_on(module, build) == expected


def test_a_run_of_paddle_1_8_goes_on():
    """Paddle 1.8.5 took six of these steps, with `ExponentialDecay(0.1, 1, 0.5)`, and saved after three."""
    folder, x = ROOT / "tests/data/pdopt-1.8", paddle.arange(12, dtype="float32").sin().reshape([4, 3])
    model, schedule = nn.Linear(3, 2), lr.ExponentialDecay(0.1, 0.5)
    optimizer = optim.Adam(schedule, parameters=model.parameters())
    hubdesc.load(folder / "adam.pdparams").restore(model, optimizer=optimizer)
    for _ in range(3):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
    np.testing.assert_allclose(model.weight, np.load(folder / "weight-after-6-steps.npy"), atol=1e-6)


def test_the_rate_is_that_of_the_users_schedule(tmp_path):
    module, _ = trained(tmp_path, adam())
    with pytest.warns(HubDescWarning, match="at step 3"):
        _, optimizer = resumed(module, adam(lambda: lr.CosineAnnealingDecay(0.5, 6)))
    assert optimizer.get_lr() == pytest.approx(0.25)
    with pytest.warns(HubDescWarning, match="constant"):
        assert resumed(module, adam(lambda: 0.3))[1].get_lr() == 0.3


def test_a_plateau_keeps_its_counters(tmp_path):
    model, schedule = nn.Linear(1, 1), lr.ReduceOnPlateau(0.1, factor=0.5, patience=1)
    for loss in (1.0, 2.0, 3.0, 4.0):
        schedule.step(loss)
    module = write(tmp_path, model, optim.SGD(schedule, model.parameters()).state_dict())
    own = lr.ReduceOnPlateau(0.1, factor=0.5, patience=1)
    module.restore(model, optimizer=optim.SGD(own, model.parameters()))
    assert (own(), own.best, own.num_bad_epochs) == (0.05, 1.0, 1)


@pytest.mark.parametrize(
    ("saved", "own", "message"),
    [
        (adam(), adam(cls=optim.Momentum), r"Momentum needs \['velocity'\]"),
        (adam(), adam(cls=optim.SGD), r"SGD needs \[\]"),
        (adam(), adam(amsgrad=True), "moment2_max"),
        (adam(cls=optim.SGD), adam(), "SGD writes such a file"),
        (adam(cls=optim.Adagrad), adam(cls=optim.Adamax), "Adamax needs"),
        (adam(), adam(cls=optim.ASGD), "ASGD"),
        (adam(), adam(lambda: 1.0, optim.LBFGS), "not that of an LBFGS"),
        (adam(lambda: 0.1), adam(), "would start again"),
        (adam(), adam(lambda: lr.LinearWarmup(lr.StepDecay(0.1, 2), 2, 0, 1)), "LinearWarmup_LR"),
        (adam(), lambda model: optim.Adam(parameters=model.head.parameters()), "only in the stored one"),
    ],
)
def test_another_optimizer_is_refused(saved, own, message, tmp_path):
    module, _ = trained(tmp_path, saved)
    model = tuned_net()
    before = weights(model)
    with pytest.raises(MismatchError, match=message):
        module.restore(model, optimizer=own(model))
    assert weights(model) == before


def test_the_file_of_another_model_stops_only_the_optimizer(tmp_path):
    other = tuned_net()
    stranger = adam()(other)
    train(other, stranger, [0])
    model = tuned_net()
    module = write(tmp_path, model, stranger.state_dict())
    assert module.restore(model) == hubdesc.Report()
    with pytest.raises(MismatchError, match=f"(?s)weight file lacks.*{other.head.weight.name}"):
        module.restore(model, optimizer=adam()(model))


def test_a_name_that_begins_another_and_a_sparse_gradient(tmp_path):
    def build(names):
        words, out = (paddle.ParamAttr(name) for name in names)
        with paddle.utils.unique_name.guard():
            model = nn.Sequential(nn.Embedding(4, 2, sparse=True, weight_attr=words), nn.Linear(2, 1, out))
        return model, optim.Adam(0.1, parameters=model.parameters(), lazy_mode=True)

    def step(model, optimizer, word):
        model(paddle.to_tensor([word])).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        return weights(model)

    saved, first = build(["w", "w_1"])
    step(saved, first, 0)
    model, own = build(["w_1", "w"])
    write(tmp_path, saved, first.state_dict()).restore(model, optimizer=own)
    assert step(model, own, 1) == step(saved, first, 1)


@pytest.mark.filterwarnings("ignore:Accumulating")
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_master_weights(dtype, tmp_path):
    """No CPU kernel updates a master weight, so the state itself is compared."""

    saved, first = half_precision(dtype)
    first._create_accumulators(paddle.base.default_main_program().global_block(), saved.parameters())
    for tensor in internals.state_of(first, saved.weight).values():
        tensor.set_value(paddle.rand(tensor.shape))
    model, own = half_precision(dtype)
    write(tmp_path, saved, first.state_dict()).restore(model, optimizer=own)
    found, expected = (
        {slot: tensor.tolist() for slot, tensor in internals.state_of(optimizer, each.weight).items()}
        for optimizer, each in ((own, model), (first, saved))
    )
    assert found == expected
    assert "master_weight" in found


@pytest.mark.parametrize("rate", ["fast", None, 10**400], ids=["text", "none", "huge"])
def test_a_rate_inside_a_warm_up_that_is_no_number_changes_nothing(tmp_path, rate):
    def build(model):
        return optim.SGD(lr.LinearWarmup(lr.StepDecay(0.1, 2), 2, 0.0, 0.1), parameters=model.parameters())

    model = nn.Linear(2, 2)
    state = build(model).state_dict()
    state["LR_Scheduler"]["LinearWarmup_LR"]["last_lr"] = rate
    before = model.weight.numpy()
    with pytest.raises(MismatchError, match="are not numbers"):
        write(tmp_path, nn.Linear(2, 2), state).restore(model, optimizer=build(model))
    assert np.array_equal(model.weight.numpy(), before)
