import functools
import multiprocessing
import os
import random
import signal
import threading

import numpy as np
import paddle
import pytest
from paddle import io

import hubdesc
from tests.train.loading import WORKERS, assert_resumes, events, needs_workers, started

OF_THE_MODULE = np.random.default_rng()


class Slotted:
    __slots__ = ("generator",)

    def __init__(self):
        self.generator = np.random.RandomState()

    def __call__(self):
        return self.generator.normal()


class Noise(io.Dataset):
    """A number from each source. None of its generators has a seed."""

    of_the_class = random.Random()

    def __init__(self):
        closed = np.random.Generator(np.random.Philox())
        self.lazy = None
        self.transforms = {
            "nested": [Slotted(), lambda: closed.random(), random.Random().random],
            "bound": [np.random.default_rng().random, np.random.RandomState(np.random.PCG64()).rand],
            "partial": [functools.partial(np.random.Generator.random, np.random.default_rng())],
            "global": [random.random, np.random.rand, lambda: paddle.rand([1], "float64").item()],
        }

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.lazy = self.lazy or np.random.default_rng()
        drawn = [draw() for group in self.transforms.values() for draw in group]
        return np.array([*drawn, self.of_the_class.random(), OF_THE_MODULE.random(), self.lazy.random()])


class Collate:
    def __init__(self):
        self.generator = random.Random()

    def __call__(self, samples):
        return np.array([[*sample, self.generator.random(), np.random.rand()] for sample in samples])


def noisy(**options):
    dataset = io.ConcatDataset([io.Subset(Noise(), [0, 1]), Noise()])
    return io.DataLoader(dataset, batch_size=2, collate_fn=Collate(), **options)


def all_differ(batches):
    return len(np.unique(batches)) == np.size(batches)


def test_every_source_resumes_and_no_number_comes_twice():
    assert all_differ(assert_resumes(noisy, [1, 3, 4, 6]))


@needs_workers
@pytest.mark.parametrize(
    ("before", "after"),
    [({}, {"num_workers": 2}), ({"num_workers": 2, "persistent_workers": True}, {"num_workers": 1})],
)
def test_the_workers_make_no_difference(before, after):
    first, second = (functools.partial(noisy, shuffle=True, **options) for options in (before, after))
    assert all_differ(assert_resumes(first, [2], remake=second, epochs=2))


def test_another_seed_gives_other_numbers():
    assert all_differ([next(iter(started(noisy, seed))).tolist() for seed in (0, 1)])


def test_ranks_and_passes_get_different_numbers():
    def of_rank(rank):
        sampler = io.DistributedBatchSampler(Noise(), 1, 2, rank)
        batches = started(lambda: io.DataLoader(Noise(), batch_sampler=sampler))
        return [batch.tolist() for _ in batches.epochs(2) for _ in range(2) for batch in batches]

    assert all_differ([of_rank(0), of_rank(1)])


@pytest.mark.parametrize("workers", WORKERS)
def test_the_loops_generators_are_left_alone(workers):
    def drawn(dataset):
        batches = started(lambda: io.DataLoader(dataset, batch_size=2, num_workers=workers))
        return [event[2:] for event in events(batches, 1)]

    quiet = drawn([np.zeros(1)] * 4)
    assert drawn(Noise()) == quiet
    assert quiet[0][1] == np.random.RandomState(0).rand()


def test_a_generator_is_found_in_each_of_many_datasets():
    class Part(Process):
        def __init__(self):
            self.generator = np.random.default_rng()

        def __getitem__(self, index):
            return self.generator.random(1)

    def make():
        return io.DataLoader(io.Subset(io.ConcatDataset([Part() for _ in range(120)]), [0, 479]))

    assert all_differ(assert_resumes(make, [1], epochs=1))


class Process(io.Dataset):
    epoch = offset = 0

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return np.array([os.getpid(), self.epoch, self.offset])


@needs_workers
def test_persistent_workers_stay_until_the_dataset_changes():
    def start(worker):
        io.get_worker_info().dataset.offset = 7

    loader = io.DataLoader(Process(), num_workers=1, persistent_workers=True, worker_init_fn=start)
    batches = hubdesc.ResumableLoader(loader)
    first, second = ([batch.tolist()[0] for batch in batches] for _ in range(2))
    batches.dataset.epoch = 1
    third = [batch.tolist()[0] for batch in batches]
    assert first == second
    assert (first[0][1:], third[0][1:]) == ([0, 7], [1, 7])


@needs_workers
def test_workers_outlive_signals_and_end_with_the_loop():
    class Signalled(Process):
        def __getitem__(self, index):
            os.kill(os.getpid(), signal.SIGTERM)
            os.kill(os.getpid(), signal.SIGINT)
            return super().__getitem__(index)

    batches = hubdesc.ResumableLoader(io.DataLoader(Signalled(), num_workers=1, persistent_workers=True))
    worker = next(iter(batches)).tolist()[0][0]
    assert worker not in [child.pid for child in multiprocessing.active_children()]
    assert len(list(batches)) == 4


@pytest.mark.parametrize("batch_size", [2, None])
def test_batches_have_the_form_that_paddle_gives(batch_size):
    def spelled(value):
        if isinstance(value, paddle.Tensor):
            return value.dtype, value.shape, value.tolist(), value.stop_gradient, str(value.place)
        if isinstance(value, dict):
            return {key: spelled(item) for key, item in value.items()}
        return (type(value), [*map(spelled, value)]) if isinstance(value, list | tuple) else value

    arrays = [np.ones((2, 3), dtype).T for dtype in ("float64", "float16", "uint8", "int32", "bool")]
    rows = [({"arrays": arrays, "name": "a"}, 1, 0.5, paddle.ones([2]))] * 3
    loader = io.DataLoader(rows, batch_size=batch_size)
    assert spelled(list(hubdesc.ResumableLoader(loader))) == spelled(list(loader))


def test_without_workers_an_error_of_the_dataset_reaches_the_loop():
    class Broken(Process):
        def __getitem__(self, index):
            raise OSError(threading.current_thread().name)

    with pytest.raises(OSError, match="MainThread"):
        list(hubdesc.ResumableLoader(io.DataLoader(Broken())))
