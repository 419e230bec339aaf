import itertools
import random
import tracemalloc

import numpy as np
import pytest
from paddle import io

from hubdesc.errors import MismatchError, UsageError
from tests.train.loading import WORKERS, assert_resumes, needs_workers, started, stored


def share(items):
    """Of two workers, the first has less."""
    worker = io.get_worker_info()
    return items if worker is None else (items[:2], items[2:])[worker.id]


class Replayed(io.IterableDataset):
    def __init__(self, size=7):
        self.order, self.passes, self.generator = list(range(size)), 0, random.Random(0)

    def __iter__(self):
        self.passes += 1
        self.generator.shuffle(self.order)
        for number in share(self.order):
            yield np.array([number, self.passes, np.random.rand(), self.generator.random()])


class Stateful(io.IterableDataset):
    def __init__(self):
        self.at, self.loaded, self.generator = 0, [], np.random.default_rng()

    def __iter__(self):
        for number in share(range(7))[self.at :]:
            self.at += 1
            self.loaded.append(number)
            yield np.array([number, np.random.rand(), self.generator.random()])
        self.at = 0

    def state_dict(self):
        return {"at": self.at}

    def set_state_dict(self, state):
        self.at = state["at"]


class StartsWhereItIsTold(Stateful):
    start = 0

    def __iter__(self):
        self.at, self.start = self.start, 0
        while self.at < 7:
            self.at += 1
            yield np.array([self.at, np.random.rand()])

    def set_state_dict(self, state):
        self.at = self.start = state["at"]


def streaming(dataset, **options):
    return lambda: io.DataLoader(dataset(), **{"batch_size": 2, **options})


@pytest.mark.parametrize("dataset", [Replayed, Stateful, StartsWhereItIsTold])
@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"batch_size": None}, {"batch_size": 7}])
def test_a_stream_goes_on_from_every_batch(dataset, options):
    batches = assert_resumes(
        streaming(dataset, **options), range(1, 5) if options else range(1, 11), epochs=2
    )
    assert len(batches) == 2 * sum(1 for _ in streaming(dataset, **options)())


@needs_workers
@pytest.mark.parametrize("dataset", [Replayed, Stateful])
def test_workers_go_on_in_their_turns(dataset):
    make = streaming(dataset, num_workers=2)
    batches = assert_resumes(make, [1, 3], epochs=1)
    assert [[row[0] for row in batch] for batch in batches] == [batch[:, 0].tolist() for batch in make()]
    assert sorted(row[0] for batch in batches for row in batch) == list(range(7))


@needs_workers
def test_persistent_workers_remember_their_epochs():
    batches = assert_resumes(streaming(Replayed, num_workers=2, persistent_workers=True), [6], epochs=2)
    assert [batch[0][1] for batch in batches] == [1] * 4 + [2] * 4


def test_a_state_dict_spares_the_replay():
    first, second = started(streaming(Stateful)), started(streaming(Stateful))
    list(itertools.islice(first, 2))
    second.set_state_dict(stored(first))
    assert (len(list(second)), second.dataset.loaded) == (2, [4, 5, 6])


def test_a_stream_does_not_copy_its_samples():
    dataset = Replayed()
    dataset.samples = np.zeros(2**27, "uint8")
    batches = started(streaming(lambda: dataset))
    tracemalloc.start()
    next(iter(batches))
    batches.state_dict()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**24


def test_after_its_last_batch_the_next_epoch_comes():
    first, second = (started(streaming(lambda: Replayed(4))) for _ in range(2))
    list(itertools.islice(first, 2))
    second.set_state_dict(stored(first))
    assert [batch.tolist()[0][1] for batch in second] == [2, 2]


class Unseeded(io.IterableDataset):
    def __iter__(self):
        return iter(np.random.default_rng().random((4, 1)))


class Once(io.IterableDataset):
    def __init__(self):
        self.rows = iter(np.ones((4, 1)))

    def __iter__(self):
        return self.rows


def wrapped_once():
    return io.ChainDataset([Once()])


class Weighted(io.IterableDataset):
    def __init__(self):
        self.sources = [(iter(np.ones((4, 1))), 2.0)]

    def __iter__(self):
        return (row * weight for rows, weight in self.sources for row in rows)


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("dataset", [Unseeded, Once, wrapped_once, Weighted])
def test_a_stream_that_does_not_repeat_is_refused_at_the_save(dataset, workers):
    batches = started(streaming(dataset, num_workers=workers))
    assert len(list(batches)) == 2 * max(1, workers)
    with pytest.raises(UsageError, match="cannot be resumed by replaying"):
        batches.state_dict()


def test_another_stream_is_refused():
    first = started(streaming(Replayed))
    next(iter(first))
    state = stored(first)
    for make, message in [
        (streaming(Replayed, batch_size=3), "was read with"),
        (streaming(Stateful), "only one has a state dict"),
        (streaming(lambda: [1, 2]), "had an IterableDataset"),
    ]:
        with pytest.raises(MismatchError, match=message):
            started(make).set_state_dict(state)

    class Other(Replayed):
        def __iter__(self):
            return (-row for row in super().__iter__())

    second = started(streaming(Other))
    second.set_state_dict(state)
    with pytest.raises(MismatchError, match="does not give the saved epoch's samples"):
        list(second)
