"""Each entry of the table against Paddle's own class, so that a slip in a new entry shows."""

import inspect
from pathlib import Path

import paddle
import pytest

import hubdesc
from hubdesc.optimizers.fields import FLAG, UNDESCRIBED
from hubdesc.optimizers.kinds import OPTIMIZERS, SCHEDULES
from hubdesc.values.objects import find_specs
from tests.train.optimizers.scenarios import SCENARIOS, Net, train

PAGE = Path(__file__).parents[3] / "docs" / "optimizer-format.md"
EACH_OPTIMIZER = pytest.mark.parametrize("kind", OPTIMIZERS.values(), ids=list(OPTIMIZERS))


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
    assert hubdesc.verify(tmp_path / "m").ok


@EACH_OPTIMIZER
def test_each_flag_is_found_when_it_is_on(kind, tmp_path):
    """One that Paddle keeps under another name than `internals.argument_of` tries would be stored as off."""
    flags = {name: True for name in arguments_of(kind) if kind.settings.get(name) is FLAG}
    model = paddle.nn.Linear(1, 1)
    optimizer = getattr(paddle.optimizer, kind.name)(0.01, parameters=model.parameters(), **flags)
    hubdesc.save(model, tmp_path / "m", optimizer=optimizer)
    fields = hubdesc.load(tmp_path / "m").desc.optimizer.fields
    assert {name: fields[name] for name in flags} == flags


def test_the_manual_lists_every_entry():
    page = PAGE.read_text(encoding="utf-8")
    names = [name for kind in OPTIMIZERS.values() for name in (kind.name, *kind.settings, *kind.slots)]
    names += [name for kind in SCHEDULES.values() for name in (kind.name, *kind.settings, *kind.position)]
    assert [name for name in names if f"`{name}`" not in page] == []
