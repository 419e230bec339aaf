import itertools
import random
import sys

import numpy as np
import paddle
import pytest
from paddle import io, nn

import hubdesc
from hubdesc.errors import MismatchError, UsageError


class Numbers(io.Dataset):
    def __init__(self, size=10):
        self.size, self.loaded = size, []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.loaded.append(index)
        return np.array([index])


class Seeded(io.Sampler):
    def __init__(self, generator):
        self.generator = generator

    def __len__(self):
        return 10

    def __iter__(self):
        order = list(range(10))
        self.generator.shuffle(order)
        return iter(order)


class Rotating(io.Sampler):
    turns = 0

    def __len__(self):
        return 10

    def __iter__(self):
        self.turns += 1
        return ((index + self.turns) % 10 for index in range(10))


class Declared(Rotating):
    def state_dict(self):
        return {"turns": self.turns}

    def set_state_dict(self, state):
        self.turns = state["turns"]


def sampled(sampler):
    return {"batch_sampler": io.BatchSampler(sampler=sampler, batch_size=3)}


SHUFFLED = {"batch_size": 3, "shuffle": True}
OPTIONS = {
    "shuffled": lambda: SHUFFLED,
    "drop_last": lambda: {**SHUFFLED, "drop_last": True},
    "unbatched": lambda: {"batch_size": None},
    "distributed": lambda: {"batch_sampler": io.DistributedBatchSampler(Numbers(), 2, 2, 1, shuffle=True)},
    "weighted": lambda: sampled(io.WeightedRandomSampler(np.arange(1.0, 11), 10)),
    "python": lambda: sampled(Seeded(random)),
    "own python": lambda: sampled(Seeded(random.Random(random.random()))),
    "own numpy": lambda: sampled(Seeded(np.random.default_rng(np.random.randint(99)))),
    "counter": lambda: sampled(Rotating()),
    "state dict": lambda: sampled(Declared()),
}
if sys.platform == "linux":
    OPTIONS["workers"] = lambda: {**SHUFFLED, "num_workers": 2}
    OPTIONS["persistent"] = lambda: {**SHUFFLED, "num_workers": 1, "persistent_workers": True}


def loader(name="shuffled", seed=0, size=10):
    random.seed(seed)
    np.random.seed(seed)
    paddle.seed(seed)
    return io.DataLoader(Numbers(size), **OPTIONS[name]())


def stream(batches):
    """Batches without end, each with a draw from the generator that also shuffles."""
    while True:
        for batch in batches:
            yield batch.tolist(), np.random.random()


def take(batches, count):
    return list(itertools.islice(batches, count))


def carry(first, second, path):
    model = nn.Identity()
    hubdesc.save(model, path, state={"data": first}, overwrite=True)
    return lambda: hubdesc.load(path).restore(model, state={"data": second})


@pytest.mark.parametrize("name", OPTIONS)
def test_it_goes_on_with_the_same_batches(name, tmp_path):
    length = len(loader(name))
    for stop in (0, 1, length, length + 2)[1 if name in ("workers", "persistent") else 0 :]:
        second = hubdesc.ResumableLoader(loader(name, seed=1))
        first = hubdesc.ResumableLoader(loader(name))
        batches = stream(first)
        take(batches, stop)
        restore = carry(first, second, tmp_path / "m")
        expected = take(batches, length + 1)
        np.random.seed(7)
        restore()
        assert take(stream(second), length + 1) == expected, stop


def test_a_sampler_whose_length_fails_resumes(tmp_path):
    first, second = (
        hubdesc.ResumableLoader(
            io.DataLoader(list(np.eye(9)), **sampled(io.WeightedRandomSampler([1] * 9, 9)))
        )
        for _ in range(2)
    )
    take(batches := stream(first), 1)
    restore = carry(first, second, tmp_path / "m")
    expected = take(batches, 4)
    restore()
    assert take(stream(second), 4) == expected


@pytest.mark.parametrize("name", OPTIONS)
def test_it_gives_what_the_loader_gives_without_workers(name):
    def two_epochs(batches):
        return len(batches), [batch.tolist() for _ in range(2) for batch in batches]

    plain = "shuffled" if name in ("workers", "persistent") else name
    assert two_epochs(hubdesc.ResumableLoader(loader(name))) == two_epochs(loader(plain))


def test_skipped_batches_are_not_loaded_and_a_restored_loader_saves_the_same(tmp_path):
    inner = loader(seed=1)
    first, second = hubdesc.ResumableLoader(loader()), hubdesc.ResumableLoader(inner)
    take(first, 2)
    state = first.state_dict()
    second.set_state_dict(state)
    assert second.state_dict() == state
    rest = [index for batch in second for [index] in batch.tolist()]
    assert (len(rest), inner.dataset.loaded) == (4, rest)


@pytest.mark.parametrize("stop", range(1, 10))
def test_epochs_runs_the_code_after_each_loop_once(stop):
    def events(batches):
        for epoch in batches.epochs(2):
            yield from ((epoch, batch.tolist()) for batch in batches)
            yield epoch, "end"

    expected = list(events(hubdesc.ResumableLoader(loader())))
    second, first = hubdesc.ResumableLoader(loader(seed=1)), hubdesc.ResumableLoader(loader())
    running = events(first)
    before = take(running, stop)
    second.set_state_dict(first.state_dict())
    assert before + list(events(second)) == expected


def test_another_rank_gets_its_own_share():
    def of_rank(rank):
        sampler = io.DistributedBatchSampler(Numbers(), 2, 2, rank, shuffle=True)
        return hubdesc.ResumableLoader(io.DataLoader(Numbers(), batch_sampler=sampler))

    first, second = of_rank(0), of_rank(1)
    take(first, 1)
    state = first.state_dict()
    state["open"]["rank"] = 5  # this process is not the one that saved
    second.set_state_dict(state)
    assert [batch.tolist() for batch in second] == [batch.tolist() for batch in of_rank(1)][1:]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: loader(size=20), "had 4 batches, not 7"),
        (lambda: loader(size=11), "does not draw the saved epoch"),
        (lambda: loader("distributed"), "another kind of sampler"),
    ],
)
def test_another_loader_is_refused(build, message, tmp_path):
    first, second = hubdesc.ResumableLoader(loader()), hubdesc.ResumableLoader(build())
    take(first, 1)
    restore = carry(first, second, tmp_path / "m")
    np.random.seed(5)
    before = second.state_dict()
    with pytest.raises(MismatchError, match=message):
        restore()
    assert second.state_dict() == before


def test_only_a_data_loader_is_taken():
    for wrong in (Numbers(), hubdesc.ResumableLoader(loader())):
        with pytest.raises(UsageError, match=f"not {type(wrong).__name__}"):
            hubdesc.ResumableLoader(wrong)
