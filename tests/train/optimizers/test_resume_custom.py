"""Optimizers with parts that are not Paddle's own."""

from collections import defaultdict, deque

import paddle
import pytest
from paddle import optimizer as optim

import hubdesc
from hubdesc.errors import HubDescWarning, MismatchError, UnsupportedError
from hubdesc.optimizers.kinds import KNOWN_NAMES
from hubdesc.values.objects import find_specs
from tests.train.optimizers.custom import UNDESCRIBED, Forgetful, HalfClip, Halving, Power, SignedAdam
from tests.train.optimizers.scenarios import Net, made, saved_midway, train, weights

pytestmark = pytest.mark.filterwarnings("error:(?s).*(saved one|becomes the saved)", "ignore:When training")


@pytest.mark.parametrize("name", UNDESCRIBED)
def test_what_cannot_be_described_is_said_and_filled(name, tmp_path):
    build, culprit = UNDESCRIBED[name]
    expected = saved_midway(build, tmp_path / "m")
    model, module = Net(seed=1), hubdesc.load(tmp_path / "m")
    stored_names = {spec.name for _, spec in find_specs(module.desc.optimizer)}
    assert all(name in KNOWN_NAMES or name in hubdesc.Registry() for name in stored_names)
    optimizer = build(model)
    module.restore(model, optimizer=optimizer)
    with pytest.raises(UnsupportedError, match=rf"(?s){culprit}.*restore\(model, optimizer="):
        module.restore_optimizer(model)
    train(model, optimizer, range(5, 10))
    assert weights(model) == expected


@pytest.mark.parametrize("name", ["schedule", "optimizer subclass", "clip subclass", "callable"])
def test_registered_classes_are_rebuilt(name, tmp_path):
    registry = hubdesc.Registry()
    registry.register(Power, "test.Power")
    for cls, to_fields in (
        (Halving, lambda schedule: {"rate": schedule.start}),
        (HalfClip, lambda clip: {"clip_norm": clip.clip_norm}),
        (SignedAdam, lambda optimizer: {"size": optimizer.size}),
    ):
        registry.register(
            cls, f"test.{cls.__name__}", to_fields=to_fields, from_fields=lambda f, c=cls: c(**f)
        )
    expected = saved_midway(UNDESCRIBED[name][0], tmp_path / "m", registry=registry)
    model, module = Net(seed=1), hubdesc.load(tmp_path / "m", registry=registry)
    module.restore(model)
    train(model, module.restore_optimizer(model), range(5, 10))
    assert weights(model) == expected
    with pytest.raises(hubdesc.UnknownTypeError, match=r"test\."):
        hubdesc.load(tmp_path / "m").restore_optimizer(model)


def test_a_subclass_is_not_its_base(tmp_path):
    saved_midway(made(SignedAdam), tmp_path / "m", steps=9)
    model = Net()
    with pytest.raises(MismatchError, match="SignedAdam, not a Adam"):
        hubdesc.load(tmp_path / "m").restore(model, optimizer=made(optim.Adam)(model))
    with pytest.warns(HubDescWarning, match="size: 1.0 stored, 2.0 here"):
        hubdesc.load(tmp_path / "m").restore(model, optimizer=made(SignedAdam, size=2.0)(model))


def test_a_schedules_counter_outside_its_state_dict_is_counted_again(tmp_path):
    build = made(optim.SGD, lambda: Forgetful(1.0))
    expected = saved_midway(build, tmp_path / "m")
    model, module = Net(), hubdesc.load(tmp_path / "m")
    optimizer = build(model)
    module.restore(model, optimizer=optimizer)
    train(model, optimizer, range(5, 10))
    assert weights(model) == expected
    module.restore(model, optimizer=optimizer)
    train(model, optimizer, range(5, 10))
    assert weights(model) == expected
    changed = made(optim.SGD, lambda: Forgetful(2.0))(model)
    train(model, changed, range(2))
    with pytest.raises(MismatchError, match="already counted steps"):
        module.restore(model, optimizer=changed)


class WarmingSGD(optim.SGD):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.taken, self.stepped = 0, []

    def step(self):
        self.taken, self.stepped = self.taken + 1, list(self._parameter_list)
        if self.taken > 3:
            super().step()


class Patient(optim.lr.LRScheduler):
    misses = 0

    def get_lr(self):
        return self.base_lr / (1 + self.misses)

    def step(self, loss=None):
        self.misses += 1
        super().step()


class Remembering(Patient):
    def __init__(self):
        self.recent, self.total = deque(maxlen=3), None
        super().__init__()

    def get_lr(self):
        return self.base_lr / (sum(self.recent) + float(self.total))

    def step(self, loss=None):
        self.recent.append(self.misses)
        self.total = paddle.ones([]) + (0 if self.total is None else self.total)
        super().step()


def counting_by(key):
    class Counting(optim.SGD):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.visits = defaultdict(lambda: 1)

        def _append_optimize_op(self, block, pair):
            self.visits[key(pair[0])] += 1
            return super()._append_optimize_op(block, (pair[0], pair[1] / self.visits[key(pair[0])]))

    return made(Counting)


@pytest.mark.parametrize(
    "build",
    [
        made(WarmingSGD),
        made(optim.SGD, Patient),
        made(optim.SGD, Remembering),
        *map(counting_by, [id, lambda param: param.name, lambda param: param, lambda param: param.ndim]),
    ],
)
def test_what_a_class_counts_as_it_steps_is_restored(build, tmp_path):
    expected = saved_midway(build, tmp_path / "m")
    model = Net(seed=1)
    hubdesc.load(tmp_path / "m").restore(model, optimizer=(optimizer := build(model)))
    train(model, optimizer, range(5, 10))
    assert weights(model) == expected


def test_a_number_that_the_loop_counts_is_refused_until_it_is_the_saved_one(tmp_path):
    model = Net()
    saved, optimizer = made(SignedAdam)(model), made(SignedAdam)(model)
    saved.epoch, optimizer.epoch = 5, 0
    hubdesc.save(model, tmp_path / "m", optimizer=saved)
    with pytest.raises(MismatchError, match="epoch: 5 stored"):
        hubdesc.load(tmp_path / "m").restore(model, optimizer=optimizer)
    optimizer.epoch = 5
    hubdesc.load(tmp_path / "m").restore(model, optimizer=optimizer)


@pytest.mark.parametrize("name", ["taken", "misses"])
def test_a_counter_that_cannot_be_stored_is_refused_at_the_save(name, tmp_path):
    model = Net()
    optimizer = made(WarmingSGD, Patient)(model)
    setattr(optimizer if name == "taken" else hubdesc.schedule_of(optimizer), name, iter(range(9)))
    with pytest.raises(hubdesc.EncodeError, match=name):
        hubdesc.save(model, tmp_path / "m", optimizer=optimizer)


def test_state_outside_the_accumulators_is_refused(tmp_path):
    model = Net()
    wrapper = paddle.incubate.LookAhead(optim.Adam(parameters=model.parameters()))
    with pytest.raises(hubdesc.EncodeError, match="inner_optimizer"):
        hubdesc.save(model, tmp_path / "m", optimizer=wrapper)
    own = SignedAdam(parameters=model.parameters())
    own.recent = deque([paddle.ones([1])], maxlen=3)
    with pytest.raises(hubdesc.EncodeError, match="recent"):
        hubdesc.save(model, tmp_path / "m", optimizer=own)
