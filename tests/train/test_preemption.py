"""`after_step`, signals, and handlers that save. Each signal goes to the test's own process or its child."""

import contextlib
import os
import signal
import sys
import threading
from datetime import timedelta

import numpy as np
import paddle
import pytest
from paddle import nn

import hubdesc
from hubdesc.formats import shards

pytestmark = pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")
posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs forks and process groups")


@pytest.fixture(autouse=True)
def handlers():
    before = signal.signal(signal.SIGINT, signal.default_int_handler), signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGINT, before[0])
    signal.signal(signal.SIGTERM, before[1])


def loader(count=6):
    rows = list(np.arange(count, dtype="float32").reshape(count, 1))
    return hubdesc.ResumableLoader(paddle.io.DataLoader(rows, batch_size=1))


def test_a_step_is_saved_when_it_is_due(tmp_path):
    with hubdesc.Checkpoints(tmp_path, nn.Linear(1, 1), best="min") as run:
        for step in (1, 2, 3, 3, 4, 7, np.int64(9)):
            run.after_step(step, every=3)
        run.after_step(9, every=3, metric=0.5)
        run.after_step(10, metric=0.1)
        run.after_step(11, every=timedelta(hours=1))
        run.after_step(12, every=timedelta(0))
        for every in (0, 1.5, "3", True):
            with pytest.raises(hubdesc.UsageError, match="every"):
                run.after_step(13, every=every)
    assert (run.steps, run.best_step) == ([3, 7, 9, 12], 9)
    with pytest.raises(hubdesc.UsageError, match="has ended"):
        run.after_step(13)
    with hubdesc.Checkpoints(tmp_path, nn.Linear(1, 1)) as run:
        with pytest.raises(FileExistsError, match="resume"):
            run.after_step(13, every=100)
        run.after_step(run.resume() + 1, every=3)
        assert run.steps[-1] == 12


def test_ctrl_c_waits_for_the_step_and_a_second_does_not(tmp_path):
    def train(presses):
        with hubdesc.Checkpoints(tmp_path, nn.Linear(1, 1)) as run:
            run.after_step(step := run.resume() + 1)
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
            run.after_step(step + 1)

    for presses in (1, 2):
        with pytest.raises(KeyboardInterrupt):
            train(presses)
        assert [path.name for path in tmp_path.glob("step-*")] == ["step-00000002"]
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_signal_after_the_last_step_is_not_lost(tmp_path):
    with pytest.raises(KeyboardInterrupt), hubdesc.Checkpoints(tmp_path, nn.Linear(1, 1)) as run:
        run.after_step(1, every=1)
        signal.raise_signal(signal.SIGINT)
    assert run.steps == [1]


def test_the_programs_own_handler_runs_once_the_step_is_durable(tmp_path):
    seen = []

    def handler(*_):
        seen.append(hubdesc.verify(tmp_path / f"step-{step:08d}").ok)
        run.save(step)

    signal.signal(signal.SIGTERM, handler)
    with hubdesc.Checkpoints(tmp_path, nn.Linear(1, 1)) as run:
        for step in range(1, 6):
            if step in (2, 4):
                signal.raise_signal(signal.SIGTERM)
            run.after_step(step)
    assert (seen, run.steps, signal.getsignal(signal.SIGTERM)) == ([True, True], [2, 4], handler)


def test_a_handler_that_exits_does_not_hide_a_failed_write(tmp_path, monkeypatch):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    monkeypatch.setattr(shards, "write_shard", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError), hubdesc.Checkpoints(tmp_path, nn.Linear(1, 1)) as run:
        run.after_step(1)
        signal.raise_signal(signal.SIGTERM)
        run.after_step(2)


@pytest.mark.parametrize("how", ["exception", "signal"])
@pytest.mark.parametrize("every", [1, 2])
def test_a_handler_never_makes_the_run_skip_a_batch(tmp_path, how, every):
    def train(stop=None):
        def save(number=None, frame=None):
            if number:
                signal.signal(number, signal.SIG_IGN)
            with contextlib.suppress(hubdesc.UsageError, hubdesc.HubDescWarning):
                run.save(step)

        signal.signal(signal.SIGTERM, save)
        batches, seen = loader(), []
        with hubdesc.Checkpoints(tmp_path, nn.Linear(1, 1), state={"data": batches}, keep=1) as run:
            step = run.resume()
            try:
                for batch in batches:
                    if step == stop and how == "signal":
                        return signal.raise_signal(signal.SIGTERM)
                    if step == stop:
                        raise KeyboardInterrupt
                    seen.append((step, int(batch.item())))
                    if (step := step + 1) % every == 0:
                        save()
            except KeyboardInterrupt:
                save()
        return seen

    train(stop=3)
    assert train() == [(step, step) for step in range(3 // every * every, 6)]


@pytest.mark.parametrize("earlier", [[], [1]])
def test_what_a_handler_saves_is_kept_beside_the_run_and_is_no_step_of_it(tmp_path, earlier):
    model, later = nn.Linear(1, 1), nn.Linear(1, 1)
    with hubdesc.Checkpoints(tmp_path / "a", model, keep=1) as run:
        for step in earlier:
            run.save(step)
        model.weight.set_value(model.weight + 1)
        signal.signal(signal.SIGTERM, lambda *_: run.save(2))
        with pytest.raises(hubdesc.UsageError, match=r"(?s)cannot save step 2.*interrupted.*after_step"):
            signal.raise_signal(signal.SIGTERM)
    with hubdesc.Checkpoints(tmp_path / "a", later, keep=1) as run:
        assert (run.resume(), run.steps) == (len(earlier), earlier)
    with hubdesc.Checkpoints(tmp_path / "b", later) as run:
        assert run.resume(start=hubdesc.load(tmp_path / "a" / "interrupted")) == 2
    assert later.weight.tolist() == model.weight.tolist()


def test_a_loop_that_counts_the_step_before_it_trains_skips_no_batch(tmp_path):
    def train(stop=None):
        batches, seen = loader(), []
        with hubdesc.Checkpoints(tmp_path, nn.Linear(1, 1), state={"data": batches}) as run:
            try:
                for step, batch in enumerate(batches, run.resume() + 1):
                    if step == stop:
                        raise KeyboardInterrupt
                    seen.append(int(batch.item()))
                    run.save(step)
            except KeyboardInterrupt:
                with contextlib.suppress(hubdesc.UsageError):
                    run.save(step)
        return seen

    assert train(stop=3) + train() == list(range(6))


def test_a_handler_that_saves_waits_for_the_save_that_it_interrupts(tmp_path, monkeypatch):
    def start_and_be_preempted(thread, start=threading.Thread.start):
        monkeypatch.undo()
        start(thread)
        signal.raise_signal(signal.SIGTERM)

    with hubdesc.Checkpoints(tmp_path, nn.Linear(1, 1)) as run:
        signal.signal(signal.SIGTERM, lambda *_: run.save(1))
        monkeypatch.setattr(threading.Thread, "start", start_and_be_preempted)
        with pytest.warns(hubdesc.HubDescWarning, match="step 1 stays"):
            run.save(1)
    assert run.load(1).desc.extra_info == {"step": 1, "metric": None}


_WHOLE_JOB = """
import os, signal, subprocess, sys
import numpy as np, paddle, hubdesc

def train(name, number=0):
    paddle.seed(0), np.random.seed(0)
    model = paddle.nn.Sequential(paddle.nn.Linear(1, 8), paddle.nn.Dropout())
    optimizer = paddle.optimizer.Adam(0.1, parameters=model.parameters())
    rows = list(np.arange(24, dtype="float32").reshape(24, 1))
    batches = hubdesc.ResumableLoader(paddle.io.DataLoader(rows, batch_size=1, shuffle=True, num_workers=1))
    path = os.path.join(sys.argv[1], name)
    with hubdesc.Checkpoints(path, model, optimizer=optimizer, state={"data": batches}) as run:
        first = step = run.resume()
        for batch in batches:
            model(batch).square().mean().backward()
            if number and step == first + 2:
                send = f"import os; os.killpg({os.getpid()}, {int(number)})"  # to this process and its worker
                subprocess.run([sys.executable, "-Sc", send], start_new_session=True)
            optimizer.step(), optimizer.clear_grad()
            step += 1
            if not first + 3 <= step < first + 9:  # so the worker must outlive it
                run.after_step(step)
    print(first, model[0].weight.tolist(), flush=True)

def attempt(*arguments):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        train(*arguments)
    except KeyboardInterrupt:
        os._exit(130)
    os._exit(0)

print(attempt("cut", signal.SIGTERM), attempt("cut", signal.SIGINT), attempt("cut"), attempt("whole"))
"""


@posix
def test_signals_to_the_whole_job_end_in_steps_from_which_the_run_is_exact(tmp_path, run_python):
    cut, whole, statuses = run_python(_WHOLE_JOB, tmp_path).splitlines()
    assert statuses == f"{-signal.SIGTERM} 130 0 0"
    assert cut == "18" + whole.removeprefix("0")


@posix
def test_a_failed_last_write_fails_the_program_after_its_exit_hooks(tmp_path, run_python):
    code = """
import atexit, os, resource, sys
atexit.register(print, "hook")
import paddle, hubdesc

for ending in ("kept", "dropped"):
    if not (child := os.fork()):
        sys.stderr = sys.stdout
        run = hubdesc.Checkpoints(os.path.join(sys.argv[1], ending), paddle.nn.Linear(512, 512))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        run.save(1)
        if ending == "dropped":
            del run
        break
    print("status", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
    printed = run_python(code, tmp_path)
    assert printed.count("hook\nstatus 1\n") == printed.count("hubdesc.errors.StorageError") == 2
