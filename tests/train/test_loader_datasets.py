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


def bordered():
    """Images that differ in one pixel, and some that do not differ."""
    images = np.zeros((8, 30, 30), "uint8")
    images[:, 20, 7] = [1, 2, 3, 4, 5, 6, 0, 0]
    return images


def in_place(dataset):
    np.random.shuffle(dataset.rows)


def replaced(dataset):
    dataset.rows = dataset.rows[np.random.permutation(8)]


def from_the_first(dataset):
    dataset.rows = random.sample(dataset.first, 8)


def columns(dataset):
    order = np.random.permutation(8)
    dataset.rows = tuple(column[order] for column in dataset.rows)


class Rows(io.Dataset):
    def __init__(self, rows):
        self.first = self.rows = rows

    def __len__(self):
        return 8 if type(self.rows) is tuple else len(self.rows)

    def __getitem__(self, index):
        both = [rows[0] if type(rows) is tuple else rows for rows in (self.rows, self.first)]
        items = [rows[index]["n"] if type(rows[index]) is dict else rows[index] for rows in both]
        return np.array([np.asarray(item).astype("int64").sum() for item in items])


def assert_changes_resume(make, change, is_before, *, names=(), folder=None, **options):
    def begun(seed):
        batches = started(lambda: io.DataLoader(make(), batch_size=2, **options), seed)
        covered = {"rows": hubdesc.StateOf(batches.dataset, *names)} if names else {}
        return batches, {"data": batches, **covered}

    def run(batches, state, stops=()):
        seen = []
        for _ in batches.epochs(4):
            if is_before:
                change(batches.dataset)
            for batch in batches:
                seen.append((batch.tolist(), random.random()))
                if len(seen) in stops and names:
                    hubdesc.save(model, folder / str(len(seen)), state=state)
                elif len(seen) in stops:
                    states[len(seen)] = stored(batches)
            if not is_before:
                change(batches.dataset)
        return seen

    model, states = paddle.nn.Linear(1, 1), {}
    whole = run(*begun(0), stops=(2, 9))
    assert whole == run(*begun(0)) and whole[4][0] != whole[8][0]
    for stop in (2, 9):
        batches, state = begun(1)
        if names:
            hubdesc.load(folder / str(stop)).restore(model, state=state)
        else:
            batches.set_state_dict(states[stop])
        assert run(batches, state) == whole[stop:]


@pytest.mark.parametrize("is_before", [True, False])
@pytest.mark.parametrize(
    ("rows", "change"),
    [
        (lambda: np.array([str(11**n) for n in range(8)]), in_place),
        (lambda: np.array([str(n) for n in range(8)], object), replaced),
        (lambda: np.arange(8.0), replaced),
        (bordered, in_place),
        (bordered, replaced),
        (lambda: np.frombuffer(bytes(range(24)), "uint8").reshape(8, 3), replaced),
        (lambda: paddle.arange(16).reshape([8, 2]), replaced),
        (lambda: list(range(8)), from_the_first),
        (lambda: (bordered(), np.arange(8)), columns),
    ],
)
def test_shuffled_rows_of_any_kind_resume(rows, change, is_before):
    assert_changes_resume(lambda: Rows(rows()), change, is_before)


def test_a_shuffled_list_that_is_the_dataset_resumes():
    assert_changes_resume(lambda: list(np.arange(8)[:, None]), random.shuffle, False)


@needs_workers
def test_persistent_workers_see_images_that_were_shuffled_in_place():
    options = {"num_workers": 1, "persistent_workers": True}
    batches = started(lambda: io.DataLoader(Rows(bordered()), batch_size=8, **options))
    for _ in range(2):
        assert [batch[:, 0].tolist() for batch in batches] == [batches.dataset.rows[:, 20, 7].tolist()]
        in_place(batches.dataset)


def records():
    return Rows([{"n": n} for n in range(8)])


def resampled(dataset):
    dataset.rows = random.choices(dataset.first, k=random.choice([7, 8]))


def test_samples_that_are_drawn_before_the_inner_loop_are_drawn_again():
    assert_changes_resume(records, lambda d: setattr(d, "rows", random.choices(d.first, k=8)), True)


@pytest.mark.parametrize("is_before", [True, False])
@pytest.mark.parametrize("change", [in_place, from_the_first, resampled])
def test_records_that_a_state_of_covers_too_resume(tmp_path, change, is_before):
    assert_changes_resume(records, change, is_before, names=["rows"], folder=tmp_path)


def as_a_list(dataset):
    dataset.rows = np.random.permutation(8).tolist()


def grown(dataset):
    dataset.rows = [*dataset.rows, random.randrange(100)][::-1]


@pytest.mark.parametrize("is_before", [True, False])
@pytest.mark.parametrize("change", [as_a_list, grown])
def test_what_the_loop_assigns_to_the_dataset_resumes(change, is_before):
    def sample(dataset, index):
        return np.array([dataset.rows[index]])

    class Assigned(Rows):
        __getitem__ = sample

    assert_changes_resume(lambda: Assigned(np.arange(8)), change, is_before)


class Scale:
    factor = 1

    def __call__(self, index):
        return np.array([index * self.factor + self.offset])


def scaled(offset=0):
    made = loader(lambda dataset, index: dataset.transform(index))()
    made.dataset.transform = Scale()
    batches = started(lambda: made)
    made.dataset.transform.offset = offset
    return batches


def test_a_setting_that_one_epoch_makes_lasts_and_one_from_before_the_loop_is_the_programs():
    batches = scaled()
    for epoch in batches.epochs(3):
        if epoch == 1:
            batches.dataset.transform.factor = 10
        state = [stored(batches) for _ in batches][2]
    resumed = scaled(offset=5)
    resumed.set_state_dict(state)
    assert [batch.tolist() for _ in resumed.epochs(3) for batch in resumed] == [[[65], [75]]]
