"""What the loop changes in a dataset is resumed, or refused, and never goes missing."""

import functools
import gc
import multiprocessing
from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle import io

import hubdesc
from tests.train.loading import WORKERS, needs_workers, started, stored

pytestmark = pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")


def double(value):
    return 2 * value


class Shift:
    def __call__(self, value):
        return value + 100


class Data(io.Dataset):
    def __init__(self, size=1):
        self.labels, self.weights, self.hard = list(range(6)), np.zeros(6), set()
        self.config = {"offset": 0, "size": size, "nested": {"scale": [1]}, "logger": print, "old": 0}
        self.columns = np.zeros(6), np.zeros(6)
        self.corpus, self.files = np.zeros(2**21, "int8"), [Path("0")]
        self.transforms, self.last = [double, Shift()], None

    def __len__(self):
        return 6

    def __getitem__(self, index):
        config = self.config
        value = self.labels[index] + self.weights[index] + (index in self.hard) + self.columns[1][index]
        value = value * config["nested"]["scale"][0] + config["offset"] + len(config) + int(self.corpus[0])
        for transform in filter(None, [*self.transforms, self.last]):
            value = transform(value)
        return np.array([value + len(self.files), config["size"]])


def begun(make=Data, seed=0, **options):
    return started(lambda: io.DataLoader(make(), batch_size=2, **options), seed)


def train(batches, change, when, on_batch=lambda count: None):
    seen = []
    for epoch in batches.epochs(4):
        if when == "each" or (when, epoch) == ("before", 1):
            change(batches.dataset, epoch)
        for batch in batches:
            seen.append(batch.tolist())
            if when == "inside" and epoch < 3:
                change(batches.dataset, sum(batches.position))
            on_batch(len(seen))
        if (when, epoch) == ("after", 0):
            change(batches.dataset, 1)
    return seen


def states_of(change, when, **options):
    batches, states = begun(**options), {}
    whole = train(batches, change, when, lambda count: states.update({count: stored(batches)}))
    assert whole[:3] != whole[-3:]
    return whole, states


def resumed(state, change, when, **options):
    batches = begun(seed=1, **options)
    batches.set_state_dict(state)
    return train(batches, change, when)


EDITS = {
    "list": lambda data, n: data.labels.__setitem__(5, data.labels[5] + n),
    "array": lambda data, n: data.weights.__iadd__(n),
    "set": lambda data, n: data.hard.add(n),
    "key": lambda data, n: data.config.update(offset=data.config["offset"] + n),
    "lost key": lambda data, n: data.config.pop("old", None) if n else None,
    "nested": lambda data, n: data.config["nested"]["scale"].insert(0, n + 1),
    "column": lambda data, n: data.columns[1].__iadd__(n),
    "a transform less": lambda data, n: data.transforms.__delitem__(slice(1, 2 if n else 0)),
    "chosen transforms": lambda data, n: setattr(data, "transforms", data.transforms[: 1 if n else 2]),
}


@pytest.mark.parametrize("when", ["before", "after", "each", "inside"])
@pytest.mark.parametrize("edit", EDITS)
def test_a_container_that_the_loop_edits_resumes(edit, when):
    whole, states = states_of(EDITS[edit], when)
    for stop in (2, 3, 4, 8):
        assert resumed(states[stop], EDITS[edit], when) == whole[stop:]


@needs_workers
@pytest.mark.parametrize("persistent", [False, True])
def test_resumed_workers_have_the_dataset_as_it_was_when_the_epoch_began(persistent):
    options = {"num_workers": 1, "persistent_workers": persistent}
    whole, states = states_of(EDITS["list"], "inside", **options)
    assert resumed(states[5], EDITS["list"], "inside", **options) == whole[5:]


def test_going_back_in_one_process_undoes_the_edits():
    def every_edit(data, n):
        for edit in EDITS.values():
            edit(data, n)

    batches, states = begun(), {}
    whole = train(batches, every_edit, "after", lambda count: states.update({count: stored(batches)}))
    batches.set_state_dict(states[1])
    assert train(batches, every_edit, "after") == whole[1:]


def test_the_keys_that_the_loop_has_left_alone_stay_the_programs():
    _, states = states_of(EDITS["key"], "after")
    batches = begun(functools.partial(Data, size=7))
    batches.set_state_dict(states[8])
    assert (batches.dataset.config["offset"], batches.dataset.config["size"]) == (1, 7)


PARTS = {
    "replaced": lambda data, n: setattr(data, "transforms", [Shift()] if n else data.transforms),
    "added": lambda data, n: setattr(data, "last", double if n else None),
}


@pytest.mark.parametrize("part", PARTS)
def test_a_run_goes_on_only_with_the_transforms_that_it_had(part):
    whole, states = states_of(PARTS[part], "before")
    assert resumed(states[8], PARTS[part], "each") == whole[8:]
    batches = begun(seed=1)
    batches.set_state_dict(states[8])
    with pytest.raises(hubdesc.MismatchError, match="had changed.*\n.*(transforms|last)"):
        train(batches, PARTS[part], "before")
    batches = begun(seed=1)
    batches.set_state_dict(states[8])
    PARTS[part](batches.dataset, 1)
    assert train(batches, None, "never") == whole[8:]


def test_a_choice_of_items_needs_the_list_that_it_was_made_from():
    def make():
        data = Data()
        data.transforms.insert(0, Shift())
        return data

    with pytest.raises(hubdesc.MismatchError, match="other items.*transforms"):
        resumed(states_of(EDITS["a transform less"], "before")[1][8], None, "never", make=make)


def test_an_edit_inside_a_record_with_objects_is_refused():
    def make():
        data = Data()
        data.files = [{"image": object(), "label": 0}]
        return data

    with pytest.raises(hubdesc.UsageError, match="files"):
        states_of(lambda data, n: data.files[0].update(label=n), "after", make=make)


def test_a_new_generator_is_no_change():
    def make():
        data = Data()
        data.noise = np.random.default_rng()
        return data

    def change(data, n):
        data.noise, data.labels = np.random.default_rng(n), [n] * 6

    whole, states = states_of(change, "after", make=make)
    assert resumed(states[8], change, "after", make=make) == whole[8:]


def test_transforms_that_pile_up_must_all_be_there():
    def add(data, n):
        data.transforms.append(Shift())

    with pytest.raises(hubdesc.MismatchError, match="transforms"):
        resumed(states_of(add, "each")[1][8], add, "each")


def test_a_transform_that_was_turned_off_stays_off():
    def make():
        data = Data()
        data.last = double
        return data

    def off(data, n):
        data.last = None

    whole, states = states_of(off, "before", make=make)
    assert resumed(states[8], off, "before", make=make) == whole[8:]


DATA = {
    "corpus": lambda data, n: setattr(data, "corpus", np.full(2**21, n, "int8")),
    "files": lambda data, n: setattr(data, "files", [Path("0"), *[object()] * n]),
}


@pytest.mark.parametrize("name", DATA)
def test_data_that_a_step_cannot_hold_resumes_if_each_epoch_makes_it(name):
    whole, states = states_of(DATA[name], "each")
    for stop in (3, 8):
        batches = begun(seed=1)
        batches.set_state_dict(states[stop])
        assert train(batches, DATA[name], "each", lambda _, again=batches: stored(again)) == whole[stop:]
    with pytest.raises(hubdesc.MismatchError, match=name):
        resumed(states[8], lambda data, n: DATA[name](data, n + 1), "each")


@pytest.mark.parametrize("when", ["before", "after", "inside"])
@pytest.mark.parametrize(("name", "change"), [*DATA.items(), ("corpus", lambda data, n: data.corpus.fill(n))])
def test_else_the_save_refuses(name, change, when):
    with pytest.raises(hubdesc.UsageError, match=rf'StateOf\(dataset, "{name}"\)'):
        states_of(change, when)


def test_a_loop_that_counts_its_own_epochs_is_treated_alike():
    batches = begun()
    for epoch in range(3):
        DATA["corpus"](batches.dataset, epoch)
        assert len([stored(batches) for _ in batches]) == 3
    with pytest.raises(hubdesc.UsageError, match="corpus"):
        [stored(batches) for _ in batches]


@pytest.mark.parametrize("when", ["before", "after", "each"])
def test_a_state_of_holds_what_the_loader_cannot(tmp_path, when):
    def with_state(seed):
        batches = begun(seed=seed)
        return batches, {"data": batches, "corpus": hubdesc.StateOf(batches.dataset, "corpus")}

    model, (batches, state) = paddle.nn.Linear(1, 1), with_state(0)
    whole = train(
        batches, DATA["corpus"], when, lambda n: n == 8 and hubdesc.save(model, tmp_path / "m", state=state)
    )
    batches, state = with_state(1)
    hubdesc.load(tmp_path / "m").restore(model, state=state)
    assert train(batches, DATA["corpus"], when) == whole[8:]


class Caching(io.Dataset):
    def __init__(self):
        self.cache, self.others, self.log = {}, [None] * 6, []

    def __len__(self):
        return 6

    @functools.cached_property
    def table(self):
        return np.zeros(2**21, "int8")

    def __getitem__(self, index):
        self.log.append(index)
        return np.array([len(self.read(index)) + self.table[0].item()])

    def read(self, index):
        others = self.others
        others[index] = object()
        return self.cache.setdefault(index, [object()] * index)


@pytest.mark.parametrize("workers", WORKERS)
def test_what_loading_fills_is_no_change(workers):
    batches = begun(Caching, num_workers=workers)
    states = [stored(batches) for _ in batches.epochs(2) for _ in batches]
    again = begun(Caching)
    again.set_state_dict(states[4])
    assert ([batch.tolist() for batch in again], again.dataset.log) == ([[[4], [5]]], [4, 5])


@needs_workers
def test_persistent_workers_end_with_their_loader():
    before = set(multiprocessing.active_children())
    batches = begun(num_workers=1, persistent_workers=True)
    assert len(list(batches)) == 3
    (worker,) = set(multiprocessing.active_children()) - before
    del batches
    gc.collect()
    assert not worker.is_alive()
