"""Python state that a call changes is refused if it can change a result, and saved if it cannot."""

import argparse
import functools
import itertools
import logging
import sys
from collections import deque
from dataclasses import dataclass

import numpy as np
import paddle
import pytest
from paddle import nn

import hubdesc
from tests.run.pir.helpers import ROWS, SEQUENCES, assert_close, random_tensor, reloaded

pytestmark = pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")
STEPS = 0


@dataclass(slots=True)
class Tally:
    count: int = 0


class Stateful(nn.Layer):
    calls = 0

    def __init__(self, function):
        super().__init__()
        self.linear, self.norm, self.drop = nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Dropout(0.5)
        self.function = function
        self.kept, self.flag = None, False
        self.counts, self.history, self.window = {"calls": 0}, [], deque(maxlen=50)
        self.array, self.tally = np.zeros(1), Tally()

    def forward(self, x):
        return self.function(self, self.drop(self.norm(self.linear(x))))


def warms_up(self, x):
    self.calls += self.training
    return x * (0.0 if self.training and self.calls < 100 else 1.0)


def acts_once(self, x):
    self.calls += 1
    return -x if self.calls == 777 else x


def acts_in_a_window(self, x):
    self.calls += 1
    if self.calls > 100 and self.calls < 200:
        return -x
    return x


def counts_in_training_and_acts_in_eval(self, x):
    if self.training:
        self.calls += 1
        return x
    return x * 2 if self.calls > 100 else x


def drifts_slowly(self, x):
    self.calls += 1
    return x * (1 + self.calls * 1e-9)


def stops_the_gradient_later(self, x):
    self.calls += 1
    return x.detach() if self.calls > 100 else x


def holds_its_norm_later(self, x):
    self.calls += 1
    if self.calls > 100:
        self.norm.eval()
    return self.norm(x)


def sets_a_flag_later(self, x):
    result = -x if self.flag else x
    self.calls += 1
    if self.calls > 100:
        self.flag = True
    return result


def notes_training(self, x):
    self.flag = self.flag or self.training
    return -x if self.flag and not self.training else x


def keeps_its_first_input(self, x):
    if self.training:
        return x
    if self.kept is None:
        self.kept = [x.mean().detach()]
    return x - self.kept[0]


def counts_in_a_dict(self, x):
    self.counts["calls"] += 1
    return -x if self.counts["calls"] > 100 else x


def counts_by_a_list(self, x):
    self.history.append(1)
    return -x if len(self.history) > 100 else x


def counts_in_an_array(self, x):
    self.array += 1
    return -x if self.array[0] > 100 else x


def counts_in_slots(self, x):
    self.tally.count += 1
    return -x if self.tally.count > 100 else x


def counts_in_its_class(self, x):
    type(self).calls += 1
    return -x if self.calls > 100 else x


def counts_in_a_global(self, x):
    global STEPS
    STEPS += 1
    return -x if STEPS > 100 else x


def with_a_closure():
    calls = 0

    def counts_in_a_closure(self, x):
        nonlocal calls
        calls += 1
        return -x if calls > 100 else x

    return counts_in_a_closure


def with_an_iterator():
    counter = itertools.count()

    def counts_by_an_iterator(self, x):
        return -x if next(counter) > 100 else x

    return counts_by_an_iterator


def assert_untouched(model):
    assert (model.calls, STEPS, model.array[0], model.tally.count) == (0, 0, 0, 0)
    assert (model.kept, model.flag, model.counts, model.history) == (None, False, {"calls": 0}, [])
    assert model.norm.training and not model.norm._mean.any()


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (warms_up, "Stateful.calls"),
        (acts_once, "Stateful.calls"),
        (acts_in_a_window, "Stateful.calls"),
        (counts_in_training_and_acts_in_eval, "Stateful.calls"),
        (drifts_slowly, "Stateful.calls"),
        (stops_the_gradient_later, "Stateful.calls"),
        (holds_its_norm_later, "Stateful.calls"),
        (sets_a_flag_later, "Stateful.flag"),
        (notes_training, "Stateful.flag"),
        (keeps_its_first_input, "Stateful.kept"),
        (counts_in_a_dict, "Stateful.counts"),
        (counts_by_a_list, "Stateful.history"),
        (counts_in_an_array, "Stateful.array"),
        (counts_in_slots, "Tally.count"),
        (counts_in_its_class, "Stateful.calls"),
        (counts_in_a_global, "STEPS"),
        (with_a_closure(), "calls"),
        (with_an_iterator(), "counter"),
    ],
)
def test_state_that_changes_a_result_is_refused(tmp_path, function, name):
    model = Stateful(function)
    with pytest.raises(hubdesc.EncodeError, match=f"(?s)changes .*{name}.*buffer"):
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    assert not (tmp_path / "m").exists()
    assert_untouched(model)


class InheritedTally(Tally):
    __slots__ = ()


class PrivateTally:
    __slots__ = ("__count",)

    def __init__(self):
        self.__count = 0

    def tick(self):
        self.__count += 1
        return self.__count


class CountingList(list):
    count = 0


def by_attribute(holder):
    holder.count += 1
    return holder.count


def by_length(pair):
    pair[0].append(1)
    return len(pair[0])


def by_array(pair):
    pair[0][0] += 1
    return pair[0][0]


def by_default(_, calls=[]):  # noqa: B006
    calls.append(1)
    return len(calls)


def by_keyword_default(_, *, calls=[0]):  # noqa: B006
    calls[0] += 1
    return calls[0]


def by_argument(calls, _):
    calls.append(1)
    return len(calls)


@pytest.mark.parametrize(
    ("holder", "tick"),
    [
        (InheritedTally(), by_attribute),
        (PrivateTally(), PrivateTally.tick),
        (CountingList(), by_attribute),
        (argparse.Namespace(count=0), by_attribute),
        (([],), by_length),
        ((np.zeros(1),), by_array),
        (None, by_keyword_default),
    ],
)
def test_a_counter_is_found_and_put_back_wherever_it_lies(tmp_path, holder, tick):
    model = Stateful(lambda self, x: -x if tick(self.kept) > 100 else x)
    model.kept = holder
    with pytest.raises(hubdesc.EncodeError, match="changes .* in a later call"):
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    assert tick(holder) == 1


@pytest.mark.parametrize("tick", [by_default, functools.partial(by_argument, [])])
def test_a_list_that_grows_inside_a_function(tmp_path, tick):
    model = Stateful(lambda self, x: -x if tick(None) > 100 else x)
    with pytest.raises(hubdesc.EncodeError, match="changes .* in a later call"):
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)


def hooks_that_fill(seen):
    def from_a_closure(layer, inputs, result):
        seen.append(1)

    def from_a_default(layer, inputs, result, kept=seen):
        kept.append(1)

    def from_a_keyword(layer, inputs, result, kept):
        kept.append(1)

    return from_a_closure, from_a_default, functools.partial(from_a_keyword, kept=seen)


@pytest.mark.parametrize("which", range(3))
def test_a_hook_that_only_collects_is_saved(tmp_path, which):
    model, seen = Stateful(lambda self, x: x), []
    model.linear.register_forward_post_hook(hooks_that_fill(seen)[which])
    hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    collected = len(seen)
    model(random_tensor(5, 4))
    assert len(seen) == collected + 1


def test_an_iterator_behind_its_method(tmp_path):
    model = Stateful(lambda self, x: -x if self.kept() > 100 else x)
    model.kept = itertools.count().__next__
    with pytest.raises(hubdesc.EncodeError, match=r"changes Stateful\.kept"):
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)


def test_a_tensor_in_a_slot_is_put_back(tmp_path):
    def counts_in_a_tensor(self, x):
        self.tally.count.add_(paddle.ones([1]))
        return x

    model = Stateful(counts_in_a_tensor)
    model.tally.count = paddle.zeros([1])
    hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    assert model.tally.count.item() == 0


SCALING = """
SCALE = 2.0


class Scaler:
    def scale(self):
        return SCALE * self.factor


SHARED = Scaler()
SHARED.factor = 3.0
"""


def test_what_a_call_brings_within_reach_stays_whole(tmp_path, monkeypatch):
    def imports_a_helper(self, x):
        if self.kept is None:
            from scaling import SHARED

            self.kept = SHARED
        return x * self.kept.scale()

    (tmp_path / "scaling.py").write_text(SCALING)
    monkeypatch.syspath_prepend(tmp_path)
    hubdesc.save(model := Stateful(imports_a_helper), tmp_path / "m", input_spec=ROWS)
    assert model.kept is None
    assert sys.modules.pop("scaling").SHARED.scale() == 6.0


def only_counts(self, x):
    self.calls += 1
    self.counts["calls"] = min(self.counts["calls"] + 1, 1000)
    self.array += 1
    return x


def reports_progress(self, x):
    self.calls += 1
    if self.calls % 100 == 0:
        print(f"step {self.calls:6d}")
        logging.getLogger(__name__).warning("step %d", self.calls)
    return x


def keeps_what_it_saw(self, x):
    self.attention = x.detach()
    self.rows = x.shape[0]
    self.window.append(self.calls)
    return x


def caches_a_constant(self, x):
    if not self.flag:
        self.kept, self.flag = 4**-0.5, True
    return x * self.kept


def collects_within_a_call(self, x):
    self.history.clear()
    self.history.extend([x, x * 2])
    return self.history[0] + self.history[1]


@pytest.mark.parametrize(
    "function", [only_counts, reports_progress, keeps_what_it_saw, caches_a_constant, collects_within_a_call]
)
def test_state_that_changes_no_result_is_saved(tmp_path, function):
    model, x = Stateful(function), random_tensor(5, 4)
    layer = reloaded(model, tmp_path / "m")
    assert_untouched(model)
    model.eval()
    for _ in range(101):
        expected = model(x)
    assert_close(layer(x), expected)


def test_a_counter_in_each_of_many_blocks(tmp_path):
    model, x = nn.Sequential(*(Stateful(reports_progress) for _ in range(8))), random_tensor(5, 4)
    model.eval()
    assert_close(reloaded(model, tmp_path / "m")(x), model(x))


def test_a_counter_beside_layers_that_keep_state_of_their_own(tmp_path):
    class Reader(nn.Layer):
        def __init__(self):
            super().__init__()
            self.lstm, self.calls = nn.LSTM(4, 4, num_layers=2, dropout=0.5), 0
            self.first = nn.utils.weight_norm(nn.Linear(4, 4))
            self.last = nn.utils.spectral_norm(nn.Linear(4, 4))
            self.inner = reloaded(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4)), tmp_path / "inner")
            self.words = {str(number): number for number in range(50_000)}

        def forward(self, x):
            self.calls += 1
            return self.inner(self.last(self.lstm(self.first(x))[0][:, -1]))

    model, x = Reader(), random_tensor(2, 3, 4)
    model.eval()
    assert_close(reloaded(model, tmp_path / "m", SEQUENCES)(x), model(x))


class TwoMethods(nn.Linear):
    calls = 0

    def tick(self, x):
        self.calls += 1
        return x + 1

    def forward(self, x):
        return super().forward(x) * (2 if self.calls > 100 else 1)


def test_one_signature_counts_and_another_reads(tmp_path):
    with pytest.raises(hubdesc.EncodeError, match=r"TwoMethods\.forward .* changes TwoMethods\.calls"):
        hubdesc.save(TwoMethods(4, 4), tmp_path / "m", input_spec={"forward": ROWS, "tick": ROWS})


class CountsInABuffer(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("calls", paddle.zeros([]))
        self.logged = 0

    def forward(self, x):
        self.logged += 1
        self.calls = self.calls + 1
        return super().forward(x) * (self.calls >= 100).astype("float32")


def test_a_buffer_is_the_way_forward(tmp_path):
    model, x = CountsInABuffer(), random_tensor(2, 4)
    layer = reloaded(model, tmp_path / "m")
    for _ in range(101):
        assert_close(layer(x), expected := model(x))
    assert expected.abs().sum() > 0
