"""`optimizer=` as a mapping."""

import dataclasses

import paddle
import pytest
from paddle import nn
from paddle import optimizer as optim

import hubdesc
from hubdesc.errors import MismatchError, UsageError
from hubdesc.optimizers.stored import read_all
from tests.train.optimizers.scenarios import weights


def build(seed, names=("g", "g/d")):
    paddle.seed(seed)
    model = nn.LayerDict({"g": nn.Linear(2, 2), "d": nn.Linear(2, 1)})
    g = optim.Adam(optim.lr.ExponentialDecay(0.1, 0.9), parameters=model["g"].parameters())
    d = optim.RMSProp(0.01, parameters=model["d"].parameters())
    return model, dict(zip(names, (g, d), strict=True))


def train(model, optimizers, steps):
    g, d = optimizers.values()
    for step in steps:
        for optimizer, sign in ((d, 1), (g, -1)):
            optimizer.clear_grad()
            (sign * model["d"](model["g"](paddle.full([3, 2], step + 1.0))).tanh().mean()).backward()
            optimizer.step()
        hubdesc.schedule_of(g).step()
    return weights(model)


@pytest.fixture
def saved(tmp_path):
    model, optimizers = build(0)
    train(model, optimizers, range(3))
    hubdesc.save(model, tmp_path / "m", optimizer=optimizers)
    return hubdesc.load(tmp_path / "m"), train(model, optimizers, range(3, 6))


def test_filled_and_rebuilt(saved, tmp_path):
    module, expected = saved
    model, optimizers = build(1)
    module.restore(model, optimizer=dict(reversed(optimizers.items())))
    assert train(model, optimizers, range(3, 6)) == expected
    module.restore(model)
    rebuilt = module.restore_optimizer(model)
    assert list(rebuilt) == ["g", "g/d"]
    assert train(model, rebuilt, range(3, 6)) == expected
    assert hubdesc.verify(tmp_path / "m").ok


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda g, d: {"g": g}, "'g/d': stored, but not passed"),
        (lambda g, d: {"g": g, "g/d": d, "e": d}, "'e': passed, but not stored"),
        (lambda g, d: g, r"optimizer=\{'g': ..., 'g/d': ...\}"),
        (lambda g, d: {"g": g, "g/d": g}, r"optimizer\['g/d'\].*RMSProp, not a Adam"),
    ],
)
def test_a_misfit_changes_nothing(saved, choose, message):
    model, optimizers = build(1)
    before = weights(model)
    with pytest.raises(MismatchError, match=message):
        saved[0].restore(model, optimizer=choose(*optimizers.values()))
    assert weights(model) == before
    assert optimizers["g"].state_dict() == {"LR_Scheduler": {"last_epoch": 0, "last_lr": 0.1}}


def test_wrong_arguments(tmp_path):
    model, optimizers = build(0)
    for wrong, message in (([*optimizers.values()], "need names"), ({1: optimizers["g"]}, "must be text")):
        with pytest.raises(UsageError, match=message):
            hubdesc.save(model, tmp_path / "m", optimizer=wrong)
    hubdesc.save(model, tmp_path / "m", optimizer=optimizers["g"])
    with pytest.raises(MismatchError, match="without a name"):
        hubdesc.load(tmp_path / "m").restore(model, optimizer={"g": optimizers["g"]})


def test_a_shared_schedule_is_rebuilt_as_one(tmp_path):
    model, optimizers = build(0, ("z", "a"))
    optimizers["a"].set_lr_scheduler(hubdesc.schedule_of(optimizers["z"]))
    train(model, optimizers, range(3))
    hubdesc.save(model, tmp_path / "m", optimizer=optimizers)
    expected = train(model, optimizers, range(3, 6))
    module = hubdesc.load(tmp_path / "m")
    module.restore(model)
    rebuilt = module.restore_optimizer(model)
    assert train(model, {name: rebuilt[name] for name in "za"}, range(3, 6)) == expected
    assert hubdesc.verify(tmp_path / "m").ok


@pytest.mark.parametrize(("name", "first"), [("g", "g"), ("g", "absent"), ("g", "g/d"), ("g/d", "g")])
def test_only_another_optimizers_schedule_can_be_shared(saved, name, first):
    desc = saved[0].desc
    spec = desc.optimizers[name]
    state = {**spec.fields["state"], "tensors": 0, "schedule_of": first}
    specs = {
        key: hubdesc.ObjectSpec(it.name, {**it.fields, "state": {**it.fields["state"], "tensors": 0}})
        for key, it in desc.optimizers.items()
    }
    specs[name] = hubdesc.ObjectSpec(spec.name, {**spec.fields, "state": state})
    with pytest.raises(hubdesc.DecodeError, match="cannot share the schedule"):
        read_all(dataclasses.replace(desc, optimizers=specs), [])
