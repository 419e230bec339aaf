"""`Checkpoints.callback`, in `paddle.Model.fit`."""

import contextlib
import signal
import warnings

import numpy as np
import paddle
import pytest
from paddle import callbacks, io, nn

import hubdesc
from hubdesc.errors import UsageError
from tests.train.optimizers.scenarios import weights

pytestmark = pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")
BATCHES, EPOCHS = 5, 3


class Points(io.Dataset):
    def __len__(self):
        return 2 * BATCHES

    def __getitem__(self, index):
        return np.sin(np.arange(3, dtype="float32") + index), np.array([index % 2])


class CrashError(Exception):
    pass


class Watcher(callbacks.Callback):
    def __init__(self, crash_at=None):
        self.crash_at, self.batches, self.ended, self.evaluations = crash_at, 0, [], 0

    def on_train_batch_begin(self, step, logs=None):
        if self.batches == self.crash_at:
            raise CrashError
        self.batches += 1

    def on_epoch_end(self, epoch, logs=None):
        self.ended.append(epoch)

    def on_eval_end(self, logs=None):
        self.evaluations += 1


def build(seed, **options):
    paddle.seed(seed)
    np.random.seed(seed)
    model = paddle.Model(nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5), nn.Linear(8, 2)))
    schedule = paddle.optimizer.lr.ExponentialDecay(0.1, 0.9)
    optimizer = paddle.optimizer.Adam(schedule, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy(), **options)
    return model, optimizer


def fit(model, others, shuffled=False, by_epoch=False, **options):
    data = io.DataLoader(Points(), batch_size=2, shuffle=True) if shuffled else Points()
    others = [*others, callbacks.LRScheduler(not by_epoch, by_epoch)]
    model.fit(data, batch_size=2, epochs=EPOCHS, callbacks=others, **{"verbose": 0, **options})
    return weights(model.network)


def fit_in(folder, seed, watcher, every=2, **options):
    model, optimizer = build(seed)
    with hubdesc.Checkpoints(folder, model.network, optimizer=optimizer) as run:
        return fit(model, [watcher, run.callback(every=every)], **options), run.steps


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffled": True, "verbose": 2},
        {"by_epoch": True, "eval_data": Points(), "eval_freq": 2},
        {"accumulate_grad_batches": 2},
        {"num_iters": 18, "eval_data": Points()},
    ],
    ids=lambda options: ",".join(options),
)
def test_a_run_that_crashes_again_and_again_ends_as_one_without_checkpoints(options, tmp_path):
    expected = fit(build(0)[0], [], **options)
    for seed, batches in enumerate([3, 3, 4]):
        with pytest.raises(CrashError):
            fit_in(tmp_path, seed, Watcher(batches), **options)
    assert fit_in(tmp_path, 5, Watcher(), **options)[0] == expected
    finished = Watcher()
    assert fit_in(tmp_path, 6, finished, **options)[0] == expected
    assert (finished.batches, finished.ended, finished.evaluations) == (0, [], 0)


def test_what_a_callback_does_as_an_epoch_begins_is_done_once(tmp_path):
    class Decay(callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.steps = np.random.randint(1, 9)
            optimizer.set_lr(optimizer.get_lr() / 2)

        def on_epoch_end(self, epoch, logs=None):
            optimizer.set_lr(optimizer.get_lr() / self.steps)

    rates = {}
    for folder, crash_at in (("whole", None), ("cut", 8), ("cut", None)):
        model, _ = build(0)
        model.prepare(optimizer := paddle.optimizer.SGD(0.1, model.parameters()), nn.CrossEntropyLoss())
        with (
            hubdesc.Checkpoints(tmp_path / folder, model.network, optimizer=optimizer) as run,
            contextlib.suppress(CrashError),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "the learning rate")
            fit(model, [Decay(), Watcher(crash_at), run.callback(every=1)])
        rates[folder] = optimizer.get_lr()
    assert rates["cut"] == rates["whole"]


def test_other_callbacks_see_the_epochs_that_are_left(tmp_path):
    with pytest.raises(CrashError):
        fit_in(tmp_path, 0, Watcher(9), every=4, eval_data=Points())
    watcher = Watcher()
    _, steps = fit_in(tmp_path, 1, watcher, every=4, eval_data=Points())
    assert (watcher.batches, watcher.ended, watcher.evaluations) == (7, [1, 2], 2)
    assert steps == [4, 5, 8, 10, 12, 15]


def test_the_best_epoch_and_mixed_precision(tmp_path):
    model, optimizer = build(0, amp_configs="O1")
    with hubdesc.Checkpoints(tmp_path, model.network, optimizer=optimizer, best="max") as run:
        fit(model, [run.callback(monitor="acc")], eval_data=Points())
    metrics = {step: run.load(step).desc.extra_info["metric"] for step in run.steps}
    assert (list(metrics), run.best_step) == ([5, 10, 15], max(metrics, key=metrics.get))
    assert metrics[15] == model.evaluate(Points(), verbose=0)["acc"]


def test_mistakes(tmp_path):
    model, optimizer = build(0)
    with (
        hubdesc.Checkpoints(tmp_path / "a", model.network) as run,
        pytest.raises(UsageError, match="optimizer="),
    ):
        fit(model, [run.callback()])
    with hubdesc.Checkpoints(tmp_path / "b", model.network, optimizer=optimizer) as run:
        with pytest.raises(UsageError, match="every"):
            run.callback(every=0)
        with pytest.raises(UsageError, match=r"monitor='f1'.*acc"):
            fit(model, [run.callback(monitor="f1")], eval_data=Points())
    assert "acc" in model.evaluate(Points(), verbose=0)


def climb(folder, targets, others=(), start=None, **options):
    """One weight that climbs from 0 by 1 in each epoch, so that every loss is known."""
    network = nn.Linear(1, 1, weight_attr=nn.initializer.Constant(0), bias_attr=False)
    model, optimizer = paddle.Model(network), paddle.optimizer.SGD(1.0, parameters=network.parameters())
    model.prepare(optimizer, nn.L1Loss())
    train, evaluation = (
        io.DataLoader([(np.float32([1]), np.float32([y])) for y in ys], batch_size=3)
        for ys in ([99], targets)
    )
    with hubdesc.Checkpoints(folder, network, optimizer=optimizer, **options) as run:
        if start:
            run.resume(start=start)
        model.fit(train, evaluation, epochs=8, verbose=0, callbacks=[*others, run.callback()])
    return run, network.weight.item()


def test_the_best_step_goes_by_the_whole_evaluation_and_can_start_another_fit(tmp_path):
    run, _ = climb(tmp_path / "a", [2] * 9 + [7], keep=1, best="min")
    assert (run.steps, run.load(2).desc.extra_info["metric"]) == ([2, 8], 0.5)
    for _ in range(2):
        later, weight = climb(tmp_path / "b", [2], start=run.load(2))
        assert (later.steps, weight) == ([3, 4, 5, 6, 7, 8], 8)
    network = nn.Linear(1, 1)
    with hubdesc.Checkpoints(tmp_path / "c", network) as own, pytest.raises(UsageError, match=r"Model\.fit"):
        own.after_step(own.resume(start=run.load(2)) + 1)


def test_early_stopping_goes_on_where_it_was_and_stays_stopped(tmp_path):
    def stopping(patience=3):
        return callbacks.EarlyStopping("loss", "min", patience=patience, verbose=0)

    with pytest.raises(CrashError):
        climb(tmp_path, [2], [stopping(), Watcher(4)])
    assert [climb(tmp_path, [2], [stopping(patience)])[1] for patience in (3, 3, 4)] == [5, 5, 6]


def test_a_plateaus_count_and_rate_go_on(tmp_path):
    whole, first, resumed = (callbacks.ReduceLROnPlateau("loss", 0.5, 4, verbose=0) for _ in range(3))
    with pytest.warns(hubdesc.HubDescWarning, match="learning rate"):
        with pytest.raises(CrashError):
            climb(tmp_path / "cut", [2], [first, Watcher(7)])
        weight = climb(tmp_path / "cut", [2], [resumed])[1]
    assert weight == climb(tmp_path / "whole", [2], [whole])[1]
    assert (resumed.best, resumed.wait) == (whole.best, whole.wait) == (0, 2)


def test_a_fit_that_num_iters_ended_goes_on_inside_its_epoch(tmp_path):
    fit_in(tmp_path, 0, Watcher(), num_iters=3)
    assert fit_in(tmp_path, 1, Watcher(), num_iters=8)[0] == fit(build(0)[0], [], num_iters=8)


class Stream(io.IterableDataset):
    def __iter__(self):
        return map(Points().__getitem__, range(8))


@pytest.mark.parametrize("crash_at", [3, 5])
def test_a_fit_on_a_stream(tmp_path, crash_at):
    def train(name, seed, crash_at=None):
        model, optimizer = build(seed)
        with hubdesc.Checkpoints(tmp_path / name, model.network, optimizer=optimizer) as run:
            others = [Watcher(crash_at), run.callback(every=2)]
            model.fit(io.DataLoader(Stream(), batch_size=2), epochs=2, verbose=0, callbacks=others)
        return weights(model.network), run.steps

    with pytest.raises(CrashError):
        train("cut", 0, crash_at)
    assert train("cut", 1) == train("whole", 0)


@pytest.mark.parametrize("batch", [2, 5])
def test_ctrl_c_saves_the_batch_that_it_falls_in(tmp_path, batch):
    class Impatient(Watcher):
        def on_train_batch_end(self, step, logs=None):
            if self.batches == batch:
                signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        fit_in(tmp_path, 0, Impatient(), every=None)
    signal.signal(signal.SIGINT, before)
    assert fit_in(tmp_path, 1, Watcher(), every=None) == (fit(build(0)[0], []), sorted({batch, 5, 10, 15}))
