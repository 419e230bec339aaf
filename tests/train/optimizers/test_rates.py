"""A resumed run has the rate that the user's own schedule gives at the saved step."""

import warnings

import paddle
import pytest
from paddle import nn
from paddle.optimizer import lr

import hubdesc
from hubdesc.errors import HubDescWarning, MismatchError, UsageError


class Inverse(lr.LRScheduler):
    def get_lr(self):
        return self.base_lr / (1 + self.last_epoch)


class Shrinking(lr.LRScheduler):
    def get_lr(self):
        return max(1e-4, self.last_lr * 0.9)


class Phases(lr.LRScheduler):
    def __init__(self, phases, switch):
        self.phases, self.switch = phases, switch
        super().__init__(phases[0].base_lr)

    def get_lr(self):
        phase = self.phases[self.last_epoch >= self.switch]
        if self.last_epoch not in (0, self.switch):
            phase.step()
        return phase()


class Table(lr.LRScheduler):
    def __init__(self, first, second):
        self.phases = {"by start": [(0, first), (3, second)]}
        super().__init__(first.base_lr)

    def get_lr(self):
        start, phase = self.phases["by start"][self.last_epoch >= 3]
        if self.last_epoch != start:
            phase.step()
        return phase()


class Told(lr.LRScheduler):
    scale = 1.0

    def get_lr(self):
        return self.base_lr * self.scale

    def state_keys(self):
        self.keys = ["last_epoch", "last_lr", "scale"]


def with_hidden_peak(peak):
    class Closed(lr.LRScheduler):
        def get_lr(self):
            return peak / (1 + self.last_epoch)

    return Closed()


# Each takes a rate and a length.
PLAIN = {
    "Noam": lambda rate, n: lr.NoamDecay(16, n, rate),
    "Piecewise": lambda rate, n: lr.PiecewiseDecay([n], [rate, rate / 3]),
    "NaturalExp": lambda rate, n: lr.NaturalExpDecay(rate, 1 / n),
    "InverseTime": lambda rate, n: lr.InverseTimeDecay(rate, 1 / n),
    "Exponential": lambda rate, n: lr.ExponentialDecay(rate, 1 - 1 / n),
    "Polynomial": lambda rate, n: lr.PolynomialDecay(rate, n),
    "MultiStep": lambda rate, n: lr.MultiStepDecay(rate, [n]),
    "Step": lambda rate, n: lr.StepDecay(rate, n),
    "Lambda": lambda rate, n: lr.LambdaDecay(0.1, lambda step: rate + step / n),
    "Multiplicative": lambda rate, n: lr.MultiplicativeDecay(0.1, lambda _: 1 - rate / n),
    "Cosine": lambda rate, n: lr.CosineAnnealingDecay(rate, n),
    "Linear": lambda rate, n: lr.LinearLR(rate, n),
    "Restarts": lambda rate, n: lr.CosineAnnealingWarmRestarts(rate, n // 3, 3),
    "Restarts-even": lambda rate, n: lr.CosineAnnealingWarmRestarts(rate, n // 3),
    "OneCycle": lambda rate, n: lr.OneCycleLR(rate, 4 * n),
    "Cyclic": lambda rate, n: lr.CyclicLR(0.001, rate, n),
    "own": lambda rate, n: Inverse(rate / n),
    "own-recursive": lambda rate, n: Shrinking(rate / n),
    "own-closure": lambda rate, n: with_hidden_peak(rate / n),
    "own-nested": lambda rate, n: Phases([lr.LinearLR(rate, 3), lr.CosineAnnealingDecay(rate, n)], 3),
    "own-table": lambda rate, n: Table(lr.LinearLR(rate, 3), lr.CosineAnnealingDecay(rate, n)),
}
SCHEDULES = PLAIN | {
    f"warm-{name}": lambda rate, n, inner=inner: lr.LinearWarmup(inner(rate, n), n // 3, 0.0, rate)
    for name, inner in PLAIN.items()
}
SAVED_STEP = 10


def rates(schedule, count):
    found = []
    for _ in range(count):
        found.append(schedule())
        schedule.step()
    return found


def build(schedule):
    model = nn.Linear(1, 1)
    return model, paddle.optimizer.SGD(schedule, parameters=model.parameters())


def save(schedule, path):
    model, optimizer = build(schedule)
    hubdesc.save(model, path, optimizer=optimizer)
    return hubdesc.load(path)


def restore(module, schedule):
    model, optimizer = build(schedule)
    module.restore(model, optimizer=optimizer)
    return schedule


@pytest.mark.parametrize("name", SCHEDULES)
def test_the_rates_are_those_of_the_users_schedule(name, tmp_path):
    make = SCHEDULES[name]
    saved = make(0.1, 10)
    rates(saved, SAVED_STEP)
    module = save(saved, tmp_path / "m")
    with warnings.catch_warnings():
        warnings.simplefilter("error", HubDescWarning)
        assert rates(restore(module, make(0.1, 10)), 12) == rates(saved, 12)
    for settings, used in (((0.01, 10), 0), ((0.1, 40), 0), ((0.3, 7), 15)):
        own = make(*settings)
        rates(own, used)
        with pytest.warns(HubDescWarning):
            restore(module, own)
        expected = rates(make(*settings), SAVED_STEP + 12)[SAVED_STEP:]
        assert rates(own, 12) == pytest.approx(expected, rel=1e-9), settings


def test_a_schedule_that_ends_before_the_saved_step_is_refused(tmp_path):
    saved, own = lr.OneCycleLR(0.1, 50), lr.OneCycleLR(0.1, 8)
    rates(saved, SAVED_STEP)
    with pytest.raises(MismatchError, match="no rate at the saved step 10"):
        restore(save(saved, tmp_path / "m"), own)
    assert own.last_epoch == 0


def test_a_rate_that_depends_on_the_run_stays_the_saved_one(tmp_path):
    plateau = lr.ReduceOnPlateau(0.1, factor=0.5, patience=0)
    for loss in (1, 2, 3):
        plateau.step(loss)
    with pytest.warns(HubDescWarning, match="base_lr"):
        assert restore(save(plateau, tmp_path / "a"), lr.ReduceOnPlateau(0.7))() == 0.025
    told = Told(0.1)
    told.scale = 0.5
    own = Told(0.1)
    own.scale = 1.0
    assert rates(restore(save(told, tmp_path / "b"), own), 2) == [0.1, 0.05]


def test_the_schedule_of_a_rebuilt_optimizer(tmp_path):
    saved = lr.StepDecay(0.1, 2, 0.5)
    saved.step()
    module, model = save(saved, tmp_path / "m"), nn.Linear(1, 1)
    optimizer = module.restore_optimizer(model)
    hubdesc.schedule_of(optimizer).step()
    assert optimizer.get_lr() == 0.05
    with pytest.raises(UsageError, match="constant"):
        hubdesc.schedule_of(build(0.1)[1])
