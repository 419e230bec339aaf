"""Each entry of the table against Paddle's own class, so that a slip in a new entry shows."""

import inspect
from pathlib import Path

import paddle
import pytest
from paddle.optimizer import lr

import hubdesc
from hubdesc.optimizers.fields import FLAG, UNDESCRIBED
from hubdesc.optimizers.kinds import OPTIMIZERS, SCHEDULES
from hubdesc.values.objects import find_specs
from tests.train.optimizers import scenarios
from tests.train.optimizers.scenarios import SCENARIOS, Net, train

PAGE = Path(__file__).parents[3] / "docs" / "optimizer-format.md"
EACH_OPTIMIZER = pytest.mark.parametrize("kind", OPTIMIZERS.values(), ids=list(OPTIMIZERS))
# A lambda cannot be rebuilt, so these two have no scenario.
MAKERS = scenarios.SCHEDULES | {
    "LambdaDecay": lambda: lr.LambdaDecay(0.1, lambda step: 0.9**step),
    "MultiplicativeDecay": lambda: lr.MultiplicativeDecay(0.1, lambda _: 0.9),
}


def arguments_of(kind):
    return inspect.signature(getattr(paddle.optimizer, kind.name)).parameters.keys()


@EACH_OPTIMIZER
def test_every_argument_of_the_constructor_is_a_setting(kind):
    assert arguments_of(kind) - kind.settings.keys() <= {"learning_rate", "parameters", "grad_clip"}


@EACH_OPTIMIZER
@pytest.mark.filterwarnings("ignore:When training")
def test_the_settings_are_found_and_the_slots_are_those_of_a_step(kind, tmp_path):
    model = Net()
    optimizer = SCENARIOS[kind.name](model)
    train(model, optimizer, [0])
    hubdesc.save(model, tmp_path / "m", optimizer=optimizer)
    stored = hubdesc.load(tmp_path / "m").desc.optimizer
    assert stored.name == kind.name
    assert [path for path, spec in find_specs(stored) if spec.name == UNDESCRIBED] == []
    verdict = hubdesc.verify(tmp_path / "m")
    assert verdict.ok, verdict.malformed


@EACH_OPTIMIZER
def test_each_flag_is_found_when_it_is_on(kind, tmp_path):
    """One that Paddle keeps under another name than `internals.argument_of` tries would be stored as off."""
    flags = {name: True for name in arguments_of(kind) if kind.settings.get(name) is FLAG}
    model = paddle.nn.Linear(1, 1)
    optimizer = getattr(paddle.optimizer, kind.name)(0.01, parameters=model.parameters(), **flags)
    hubdesc.save(model, tmp_path / "m", optimizer=optimizer)
    fields = hubdesc.load(tmp_path / "m").desc.optimizer.fields
    assert {name: fields[name] for name in flags} == flags


def weight_after_steps(kind, *, multiplier=1.0, decay=None, clip=None, groups=False):
    start = paddle.nn.initializer.Constant(0.5)
    attributes = paddle.ParamAttr(initializer=start, learning_rate=multiplier, regularizer=decay)
    model = paddle.nn.Linear(2, 1, weight_attr=attributes)
    held = [{"params": [param]} for param in model.parameters()] if groups else model.parameters()
    optimizer = getattr(paddle.optimizer, kind.name)(learning_rate=0.01, parameters=held, grad_clip=clip)

    def loss_with_gradients():
        optimizer.clear_grad()
        loss = (model(paddle.ones([1, 2])) - 3).square().sum()
        loss.backward()
        return loss

    for _ in range(2):
        loss_with_gradients()
        optimizer.step(*[loss_with_gradients] * kind.has_history)
    return model.weight.tolist()


@EACH_OPTIMIZER
def test_ignores_lists_what_has_no_effect_on_a_step(kind):
    plain = weight_after_steps(kind)
    # The decay and the clip turn the gradient round, because some optimizers read only its sign.
    changes = {
        "multiplier": 0.5,
        "decay": paddle.regularizer.L1Decay(100.0),
        "clip": paddle.nn.ClipGradByValue(max=2.0, min=1.0),
    }
    ignored = {name for name, value in changes.items() if weight_after_steps(kind, **{name: value}) == plain}
    if weight_after_steps(kind, groups=True) != plain:
        ignored.add("groups")
    assert ignored == set(kind.ignores)


def stepped(kind, count):
    schedule = MAKERS[kind.name]()
    for _ in range(count):
        schedule.step(*[1.0] * isinstance(schedule, lr.ReduceOnPlateau))
    return schedule


@pytest.mark.parametrize("kind", SCHEDULES.values(), ids=list(SCHEDULES))
def test_counters_lists_the_attributes_that_steps_change(kind):
    def numbers(count):
        return {item for item in vars(stepped(kind, count)).items() if isinstance(item[1], int | float)}

    changed = {name for count in range(1, 10) for name, _ in numbers(count) - numbers(0)}
    assert changed - {"last_epoch", "last_lr"} == kind.counters.keys()


@pytest.mark.parametrize("name", sorted(SCHEDULES.keys() - {"ReduceOnPlateau"}))
def test_a_schedule_that_cannot_jump_to_a_step_is_recursive(name):
    kind = SCHEDULES[name]
    jumped = stepped(kind, 0)
    jumped.step(5)
    assert kind.is_recursive or jumped() == stepped(kind, 5)(), "its entry needs is_recursive=True"


def test_the_manual_lists_every_entry():
    page = PAGE.read_text(encoding="utf-8")
    names = [name for kind in OPTIMIZERS.values() for name in (kind.name, *kind.settings, *kind.slots)]
    names += [name for kind in SCHEDULES.values() for name in (kind.name, *kind.settings, *kind.position)]
    assert [name for name in names if f"`{name}`" not in page] == []
