import itertools
import json
import random
import shutil
from collections import Counter, defaultdict, deque

import numpy as np
import pytest
from paddle import io

import hubdesc
from hubdesc.errors import UnsupportedError, UsageError
from tests.examples import ROOT
from tests.train.loading import assert_resumes, events, started, stored
from tests.train.release_2_loader import KINDS, ROWS, rest_of_run


class OwnList(io.Sampler):
    def __init__(self, size=4):
        self.size, self.order = size, list(range(12))

    def __len__(self):
        return 12 // self.size

    def __iter__(self):
        self.shuffle()
        return (self.order[at : at + self.size] for at in range(0, 12, self.size))

    def shuffle(self):
        random.shuffle(self.order)


class OwnArray(OwnList):
    def __init__(self):
        super().__init__()
        self.order = np.arange(12)

    def shuffle(self):
        np.random.shuffle(self.order)


class ByLabel(OwnList):
    def __init__(self):
        super().__init__()
        self.groups = defaultdict(list, {np.int64(label): [*range(label, 12, 3)] for label in range(3)})
        self.helpers = [{"generator": np.random.default_rng()}]

    def __iter__(self):
        for group in self.groups.values():
            self.helpers[0]["generator"].shuffle(group)
            yield group


class DrawnAtFirst(OwnList):
    def __init__(self):
        super().__init__()
        self.seed = random.randrange(10**9)
        random.shuffle(self.order)

    def __iter__(self):
        return iter(np.random.RandomState(self.seed).permutation(self.order).reshape(3, 4))


class OwnBatches(OwnList):
    def __init__(self, size=4):
        super().__init__(size)
        self.batches = [self.order[at : at + size] for at in range(0, 12, size)]

    def __iter__(self):
        random.shuffle(self.batches)
        return iter(self.batches)


class Wrapping(OwnList):
    def __init__(self):
        self.size, self.inner = 4, OwnList()

    def __iter__(self):
        return iter(self.inner)


class Queues(OwnList):
    def __init__(self):
        super().__init__()
        self.by_label = {label: deque(range(label, 12, 3)) for label in range(3)}
        self.history = {"recent": deque(maxlen=2), "seen": Counter(), "by_turn": defaultdict(list)}

    def __iter__(self):
        for turn, queue in self.by_label.items():
            queue.rotate()
            self.history["recent"].append(queue[0])
            self.history["seen"][queue[0]] += 1
            self.history["by_turn"][turn].append(queue[0])
            yield [*self.history["recent"], *self.history["by_turn"][turn], len(self.history["seen"])]


class Remaining(OwnList):
    def __init__(self):
        super().__init__()
        self.left = self.order

    def __iter__(self):
        for _ in range(3):
            left = self.left or self.order
            batch, self.left = left[:3], left[3:]
            yield batch


class Unseeded(OwnList):
    def shuffle(self):
        random.Random().shuffle(self.order)


class Cycling(OwnList):
    def __init__(self):
        super().__init__()
        self.turns = itertools.count()

    def shuffle(self):
        random.Random(next(self.turns)).shuffle(self.order)


class Lazy(OwnList):
    generator = None

    def shuffle(self):
        self.generator = self.generator or random.Random(0)
        self.generator.shuffle(self.order)


def sampled(sampler, *arguments):
    return lambda: io.DataLoader(ROWS, batch_sampler=sampler(*arguments))


def plain():
    return io.DataLoader(ROWS, batch_size=4, shuffle=True)


@pytest.mark.parametrize(
    "sampler", [OwnList, OwnArray, ByLabel, DrawnAtFirst, OwnBatches, Wrapping, Queues, Remaining]
)
def test_a_sampler_with_a_memory_goes_on(sampler):
    batches = assert_resumes(sampled(sampler), [1, 3, 4, 6, 8])
    assert len(batches) == 9


def test_a_save_does_not_change_the_run():
    unsaved = [event[1] for event in events(started(sampled(OwnList))) if event[1] != "end"]
    assert assert_resumes(sampled(OwnList), [1, 6]) == unsaved


@pytest.mark.parametrize("sampler", [Unseeded, Cycling, Lazy])
@pytest.mark.parametrize("count", [1, None])
def test_a_sampler_that_cannot_be_resumed_is_refused_at_the_save(sampler, count):
    batches = started(sampled(sampler))
    list(itertools.islice(batches, count))
    with pytest.raises(UsageError, match=f"(?s){sampler.__name__} .*state dict"):
        batches.state_dict()


@pytest.mark.parametrize("sampler", [OwnList, OwnBatches])
@pytest.mark.parametrize("stop", [3, 4])
def test_the_batch_size_may_change_at_an_epochs_end(sampler, stop):
    first, second = started(sampled(sampler, 4)), started(sampled(sampler, 6))
    running = events(first)
    list(itertools.islice(running, stop))
    second.set_state_dict(stored(first))
    second.set_state_dict(stored(second))
    sizes = [(event[0], len(event[1])) for event in events(second, 2) if event[1] != "end"]
    assert sizes == [(1, 6), (1, 6)]


def position_after_restoring(state):
    batches = started(plain)
    batches.set_state_dict(state)
    return batches.position


def test_the_position():
    batches = started(plain)
    assert batches.position == (0, 0)
    positions = [(batches.position, position_after_restoring(stored(batches))) for _ in events(batches, 2)]
    expected = [(0, 1), (0, 2), (0, 3), (1, 0), (1, 1), (1, 2), (1, 3), (2, 0)]
    assert positions == [(each, each) for each in expected]


def test_break_ends_the_epoch_unless_the_run_stops_with_it():
    batches = started(plain)
    for _ in batches.epochs(2):
        for _ in batches:
            break
        assert position_after_restoring(stored(batches)) == (1, 0)
        break
    assert position_after_restoring(stored(batches)) == (0, 1)


def test_an_exception_does_not_end_the_epoch():
    batches = started(plain)
    for epoch in batches.epochs(2):
        try:
            for _ in batches:
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            assert position_after_restoring(stored(batches)) == (epoch, 1)


def test_a_loop_that_counts_its_epochs_from_zero_again_is_refused():
    first, second = (started(sampled(io.DistributedBatchSampler, ROWS, 4, 1, 0, True)) for _ in range(2))
    first.batch_sampler.set_epoch(5)
    next(iter(first))
    second.set_state_dict(stored(first))
    second.batch_sampler.set_epoch(0)
    with pytest.raises(hubdesc.MismatchError, match=r"set_epoch\(5\)"):
        list(second)


def test_it_stands_in_for_the_loader():
    loader = plain()
    batches = hubdesc.ResumableLoader(loader)
    assert isinstance(batches, io.DataLoader)
    assert isinstance(batches, hubdesc.ResumableLoader)
    assert (batches.dataset, batches.batch_sampler, batches.num_workers) == (ROWS, loader.batch_sampler, 0)
    batches.collate_fn, batches.batch_sampler = len, OwnList(6)
    assert list(batches()) == [6, 6]


def test_a_subclass_keeps_its_own_iteration():
    class Counting(io.DataLoader):
        def __iter__(self):
            return (len(batch) for batch in super().__iter__())

    class Apart(io.DataLoader):
        def __iter__(self):
            return iter(ROWS)

    assert list(hubdesc.ResumableLoader(Counting(ROWS, batch_size=5))) == [5, 5, 2]
    with pytest.raises(UnsupportedError, match="Apart"):
        list(hubdesc.ResumableLoader(Apart(ROWS)))


@pytest.mark.filterwarnings("ignore:DataLoader with multi-process")
@pytest.mark.parametrize(("kind", "options"), [*((kind, kind) for kind in KINDS), ("workers", "shuffled")])
def test_a_series_of_release_2_goes_on(kind, options, tmp_path):
    root = ROOT / "tests/data/loader-release-2"
    expected = json.loads((root / "rests.json").read_text())[kind]
    folder = shutil.copytree(root / kind, tmp_path / kind)
    rest = rest_of_run(folder, KINDS[options](), save_at=None)
    compared = 2 if kind == "workers" else len(expected)  # workers took their seed from the order's generator
    assert (rest[:compared], len(rest)) == (expected[:compared], len(expected))
    assert rest_of_run(folder, KINDS[options](), save_at=7) == rest[1:]
    assert rest_of_run(folder, KINDS[options]()) == rest[1:]


def shuffled():
    return io.DataLoader(list(np.arange(6)[:, None]), batch_size=2, shuffle=True)


def test_an_epoch_may_go_over_the_data_twice():
    def run(batches):
        for epoch in batches.epochs(3):
            size = np.random.rand()
            for lap in range(2):
                for batch in batches:
                    yield epoch, lap, batches.position, size, batch.tolist(), np.random.rand()
            yield epoch, "end"

    batches = started(shuffled)
    whole, states = zip(*[(event, stored(batches)) for event in run(batches)], strict=True)
    for stop, state in enumerate(states, 1):
        resumed = started(shuffled, seed=1)
        resumed.set_state_dict(state)
        assert tuple(run(resumed)) == whole[stop:], stop


def test_a_look_at_one_batch_is_no_epoch():
    def run(batches):
        next(iter(batches))
        yield from events(batches)

    batches = started(shuffled)
    whole, states = zip(*[(event, stored(batches)) for event in run(batches)], strict=True)
    assert [event[0] for event in whole if event[1] == "end"] == [0, 1, 2]
    for stop, state in enumerate(states, 1):
        resumed = started(shuffled, seed=1)
        resumed.set_state_dict(state)
        assert tuple(run(resumed)) == whole[stop:], stop


def test_a_save_before_the_inner_loop_of_a_resumed_epoch_is_exact():
    batches = started(shuffled)
    whole, states = zip(*[(event, stored(batches)) for event in events(batches)], strict=True)
    resumed, again = started(shuffled, seed=1), started(shuffled, seed=2)
    resumed.set_state_dict(states[5])
    for _ in resumed.epochs(2):
        state, generators = stored(resumed), hubdesc.RandomState().state_dict()
    again.set_state_dict(state)
    hubdesc.RandomState().set_state_dict(generators)
    assert tuple(events(again)) == whole[6:]


@pytest.mark.parametrize("count", [4, 6, 8])
def test_a_second_loader_that_is_zipped_with_the_first_resumes(count):
    def both(seed):
        rows = list(np.arange(count)[:, None])
        return started(shuffled, seed), started(lambda: io.DataLoader(rows, batch_size=2, shuffle=True), seed)

    def run(first, second):
        for epoch in first.epochs(3):
            for one, other in zip(first, second, strict=False):
                yield epoch, one.tolist(), other.tolist(), np.random.rand()

    loaders = both(0)
    whole, states = zip(*[(event, [*map(stored, loaders)]) for event in run(*loaders)], strict=True)
    for stop, pair in enumerate(states, 1):
        for each, state in zip(loaders := both(1), pair, strict=True):
            each.set_state_dict(state)
        assert tuple(run(*loaders)) == whole[stop:], stop


@pytest.mark.parametrize("taken", [1, 5])
def test_a_cycle_over_the_loader_is_refused_at_the_save_and_the_hinted_loop_resumes(taken):
    def make():
        return hubdesc.ResumableLoader(io.DataLoader(ROWS, batch_size=4, shuffle=True))

    def take(endless, count):
        return [str(batch) for batch in itertools.islice(endless, count)]

    take(itertools.cycle(cycled := make()), taken)
    with pytest.raises(UsageError, match=r"itertools\.cycle"):
        cycled.state_dict()

    first, second = make(), make()
    next(iter(first))  # in a function that names cycle, but not through it
    take(endless := (batch for _ in itertools.count() for batch in first), taken)
    state, expected = first.state_dict(), take(endless, 7)
    second.set_state_dict(state)
    assert take((batch for _ in itertools.count() for batch in second), 7) == expected
