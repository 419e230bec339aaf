import os
import random

import numpy as np
import paddle
import pytest
from paddle import io

import hubdesc
from tests.train.loading import WORKERS, assert_resumes, events, needs_workers, started, stored


class Samples(io.Dataset):
    def __init__(self, sample):
        self.sample, self._calls = sample, 0
        self.files, self.records = [str(n) for n in range(8)], [{"n": n} for n in range(8)]
        self.order = np.arange(8)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self._calls += 1
        return self.sample(self, index)

    def shuffle(self):
        random.shuffle(self.files)
        self.records = random.sample(self.records, 8)
        np.random.shuffle(self.order)


def loader(sample, **options):
    return lambda: io.DataLoader(Samples(sample), batch_size=2, **options)


def saved_after_a_batch(make):
    batches = started(make)
    for _ in batches:
        return stored(batches)


@pytest.mark.parametrize("workers", WORKERS)
def test_a_generator_that_each_call_makes_without_a_seed_resumes(workers):
    def sample(_, index):
        return np.array([np.random.default_rng().random(), np.random.RandomState().rand()])

    drawn = assert_resumes(loader(sample, num_workers=workers), [3], epochs=2)
    assert len(np.unique(drawn)) == np.size(drawn)
    random.seed(0)
    first = np.random.default_rng().random()
    random.seed(0)
    assert np.random.default_rng().random() != first


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize(
    "sample",
    [
        lambda *_: np.frombuffer(os.urandom(8), "uint8").copy(),
        lambda *_: np.array([random.SystemRandom().random()]),
        lambda dataset, index: np.add(dataset.order, 1, out=dataset.order).copy(),
    ],
)
def test_a_dataset_that_does_not_repeat_is_refused_at_the_save(sample, workers):
    with pytest.raises(hubdesc.UsageError, match="Samples gives other samples when a batch is loaded again"):
        saved_after_a_batch(loader(sample, num_workers=workers))


def at_once(dataset, _):
    return np.array([dataset._calls])


def warming_up(dataset, _):
    return np.array([np.random.rand() * (dataset._calls > 20)])


@pytest.mark.parametrize("sample", [at_once, warming_up])
def test_a_count_of_the_calls_resumes_without_workers(sample):
    unsaved = [event[1] for event in events(started(loader(sample)), 4) if event[1] != "end"]
    assert assert_resumes(loader(sample), [1, 4, 7, 13], epochs=4) == unsaved


@needs_workers
@pytest.mark.parametrize("sample", [at_once, warming_up])
def test_a_count_in_each_worker_is_refused(sample):
    with pytest.raises(hubdesc.UsageError, match=r"depend on a count .* \(_calls\)"):
        saved_after_a_batch(loader(sample, num_workers=2))


@needs_workers
def test_a_count_that_is_only_reported_is_no_reason_to_refuse():
    def sample(dataset, index):
        return {"image": np.array([index]), "calls": dataset._calls}

    assert saved_after_a_batch(loader(sample, num_workers=2))["open"]["done"] == 1


def test_the_file_that_a_dataset_has_open_is_no_count():
    def sample(dataset, index):
        if dataset.shard != index // 3:
            dataset.shard, dataset.rows = index // 3, list(range(index // 3 * 3, 9))
        return np.array([dataset.rows[index % 3]])

    def make():
        made = loader(sample)()
        made.dataset.shard = -1
        return made

    assert np.ravel(assert_resumes(make, [2, 3], epochs=1)).tolist() == list(range(8))


@pytest.mark.parametrize("is_before", [True, False])
@pytest.mark.parametrize(
    "options", [{}, pytest.param({"num_workers": 1, "persistent_workers": True}, marks=needs_workers)]
)
def test_a_dataset_that_the_loop_shuffles_resumes(is_before, options):
    def sample(dataset, index):
        return np.array([int(dataset.files[index]), dataset.records[index]["n"], dataset.order[index]])

    def run(batches, states):
        for _ in batches.epochs(3):
            if is_before:
                batches.dataset.shuffle(), paddle.rand([1])
            for batch in batches:
                yield batch.tolist(), random.random(), paddle.rand([1]).item()
                states.append(stored(batches))
            if not is_before:
                batches.dataset.shuffle()

    states = []
    whole = list(run(started(loader(sample, **options)), states))
    assert whole[4][0] != whole[8][0]
    for stop in (4, 6):
        resumed = started(loader(sample, **options), seed=1)
        resumed.set_state_dict(states[stop - 1])
        assert list(run(resumed, [])) == whole[stop:]


class Keyed(io.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return np.array([self.read(self.key)])


@needs_workers
@pytest.mark.parametrize(
    ("make", "read"),
    [
        (np.int64, int),
        (np.str_, int),
        (lambda number: b"%d" % number, int),
        (lambda number: np.array([0] * 200 + [number]), np.sum),
    ],
)
def test_persistent_workers_see_a_new_value_of_any_type(make, read):
    dataset = Keyed()
    dataset.read = read
    batches = hubdesc.ResumableLoader(io.DataLoader(dataset, num_workers=1, persistent_workers=True))
    for number in range(2):
        dataset.key = make(number)
        assert [batch.item() for batch in batches] == [number]
