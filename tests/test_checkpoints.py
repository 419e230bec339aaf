import errno
import gc
import os
import shutil
import threading

import fsspec
import numpy as np
import paddle
import pytest
from paddle import nn

import hubdesc
from hubdesc.formats import shards
from hubdesc.store.stores import Store
from hubdesc.testing import assert_same
from tests.building import files_in, flip


def make_model(width=4):
    model = nn.Sequential(("body", nn.Linear(width, width)), ("head", nn.Linear(width, 2)))
    hubdesc.select(model, "body").freeze()
    return model


def fill(tensor, value):
    tensor.set_value(np.full(tensor.shape, value, "float32"))


def save_steps(path, model, metrics, **options):
    with hubdesc.Checkpoints(path, model, **options) as run:
        for step, metric in enumerate(metrics, run.resume() + 1):
            fill(model.head.bias, step)
            run.save(step, metric=metric)
    return run


def resumed(path):
    model = make_model()
    with hubdesc.Checkpoints(path, model) as run:
        return run.resume(), model.head.bias.numpy()[0]


def disk_use(folder):
    return sum({(s := file.stat()).st_ino: s.st_size for file in folder.rglob("*.safetensors")}.values())


def own_shard(step_folder):
    return next(file for file in step_folder.glob("weights-*") if file.stat().st_nlink == 1)


@pytest.fixture(params=["folder", "url"])
def place(request, tmp_path):
    return tmp_path / "run" if request.param == "folder" else f"memory://{tmp_path}/run"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the runs are forked, to import Paddle once")
def test_a_run_that_is_killed_again_and_again_ends_where_it_would_have(tmp_path, run_python):
    code = """
import os, sys
from tests.training_run import die_at_change, train

def attempt(name, seed, count):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    die_at_change(count)
    print(train(os.path.join(sys.argv[1], name), seed), flush=True)
    os._exit(0)

attempt("whole", 0, 0)
kills = 0
while True:
    is_new = not os.path.exists(sys.argv[1] + "/cut") or not any(
        os.path.exists(f"{sys.argv[1]}/cut/{step}/hubdesc.pb") for step in os.listdir(sys.argv[1] + "/cut"))
    if (status := attempt("cut", 0 if is_new else kills, 3 + 2 * kills)) != 9:
        break
    kills += 1
print(status, kills)
"""
    whole, cut, ending = run_python(code, tmp_path).splitlines()
    status, kills = map(int, ending.split())
    assert (status, cut) == (0, whole)
    assert kills > 10
    assert files_in(tmp_path / "cut") == files_in(tmp_path / "whole")


@pytest.mark.parametrize(
    ("options", "steps", "best"),
    [
        ({}, [1, 2, 3, 4, 5], None),
        ({"keep": 2}, [4, 5], None),
        ({"keep": 2, "best": "min"}, [2, 4, 5], 2),
        ({"keep": 1, "best": "max"}, [3, 5], 3),
    ],
)
def test_the_last_steps_and_the_best_are_kept_across_runs(place, options, steps, best):
    model = make_model()
    save_steps(place, model, [float("nan"), paddle.to_tensor(0.5), np.float32(2)], **options)
    run = save_steps(place, model, [0.5, None], **options)
    assert (run.steps, run.best_step) == (steps, best)
    for step in range(1, 6):
        if step in steps:
            module = hubdesc.load(f"{place}/step-{step:08d}")
            assert (module.weights["head.bias"][0], module.desc.extra_info["step"]) == (step, step)
            assert run.load(step).digest == module.digest
        else:
            with pytest.raises(hubdesc.StorageError):
                hubdesc.load(f"{place}/step-{step:08d}")
            with pytest.raises(FileNotFoundError, match=f"no step {step}"):
                run.load(step)


def test_a_step_is_the_moment_of_the_call(tmp_path, monkeypatch):
    model, go, write_shard = make_model(), threading.Event(), shards.write_shard
    monkeypatch.setattr(shards, "write_shard", lambda *a, **k: go.wait(60) and write_shard(*a, **k))
    with hubdesc.Checkpoints(tmp_path, model) as run:
        for step in (1, 2, 3):
            go.clear()
            if step != 2:
                fill(model.body.bias, step)
            fill(model.head.bias, step)
            wanted = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
            run.save(step)
            for tensor in model.parameters():
                fill(tensor, -1)
            go.set()
            assert_same(dict(run.load(step).weights), wanted)
            model.set_state_dict(wanted)


@pytest.mark.parametrize("is_flagged", [True, False])
def test_what_has_not_changed_is_stored_once(tmp_path, is_flagged):
    model = make_model(600)
    if not is_flagged:
        hubdesc.select(model).unfreeze()
    save_steps(tmp_path, model, [None])
    one = disk_use(tmp_path)
    save_steps(tmp_path, model, [None] * 4)
    assert disk_use(tmp_path) < 1.1 * one
    for step in (1, 2, 3, 4):
        shutil.rmtree(tmp_path / f"step-{step:08d}")
    assert_same(hubdesc.load(tmp_path / "step-00000005"), model)


def test_one_changed_value_of_a_frozen_tensor_is_seen(tmp_path):
    model = make_model(600)
    with hubdesc.Checkpoints(tmp_path, model) as run:
        run.save(1)
        values = model.body.weight.numpy()
        values[0, 1] += 1
        model.body.weight.set_value(values)
        run.save(2)
        assert_same(run.load(2), model)
        assert run.load(1).weights["body.weight"][0, 1] != values[0, 1]


@pytest.mark.parametrize("harm", ["flip", "remove", "no links"])
def test_a_shard_that_cannot_be_linked_is_written(tmp_path, monkeypatch, harm):
    def link(*_):
        raise OSError(errno.EPERM, "no links here")

    model = make_model()
    with hubdesc.Checkpoints(tmp_path, model) as run:
        run.save(1)
        run.wait()
        for file in tmp_path.glob("*/weights-*"):
            if harm == "no links":
                monkeypatch.setattr(os, "link", link)
            else:
                flip(file, -1) if harm == "flip" else file.unlink()
        run.save(2)
        assert_same(run.load(2), model)


@pytest.mark.parametrize("damage", ["shard", "descriptor", "garbage", "no descriptor"])
def test_resume_goes_back_from_a_damaged_step_and_never_to_the_start(tmp_path, damage):
    def harm(step):
        folder = tmp_path / f"step-{step:08d}"
        if damage == "garbage":
            (folder / "hubdesc.pb").write_bytes(b"\0" * 100)
        elif damage == "no descriptor":
            (folder / "hubdesc.pb").unlink()
        else:
            flip(own_shard(folder) if damage == "shard" else folder / "hubdesc.pb", -1)

    model = make_model()
    save_steps(tmp_path, model, [None] * 2)
    harm(2)
    with pytest.warns(hubdesc.HubDescWarning, match="(?s)back to step 1.*step 2") as caught:
        assert resumed(tmp_path) == (1, 1)
    assert caught[0].filename == __file__
    with pytest.warns(hubdesc.HubDescWarning):
        save_steps(tmp_path, model, [None])
    assert resumed(tmp_path) == (2, 2)
    harm(1), harm(2)
    for _ in range(2):
        with pytest.raises(hubdesc.IntegrityError, match="every step is damaged"):
            resumed(tmp_path)


@pytest.mark.parametrize("when", ["save", "wait", "exit"])
def test_a_failed_write_raises_and_costs_no_step(tmp_path, monkeypatch, when):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    model = make_model()
    save_steps(tmp_path, model, [None])
    monkeypatch.setattr(shards, "write_shard", full)
    with (
        pytest.raises(hubdesc.StorageError, match="No space"),
        hubdesc.Checkpoints(tmp_path, model, keep=1) as run,
    ):
        run.resume()
        fill(model.head.bias, 2)
        run.save(2)
        if when != "exit":
            run.save(3) if when == "save" else run.wait()
            pytest.fail("nothing was raised")
    assert resumed(tmp_path) == (1, 1)


def test_a_run_goes_on_after_a_failed_write(tmp_path, monkeypatch):
    model = make_model()
    with hubdesc.Checkpoints(tmp_path, model) as run:
        run.save(1)
        run.wait()
        fill(model.body.bias, 7)
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(shards, "write_shard", lambda *_, **__: 1 / 0)
            run.save(2)
            run.wait()
        run.save(3)
        assert run.steps == [1, 3]
        assert_same(run.load(3), model)


def test_nothing_else_in_the_folder_is_touched(tmp_path):
    mine = {"log.txt": b"a", "step-00000009/notes.txt": b"b", "step-1/weights-00000000.safetensors": b"c"}
    save_steps(tmp_path, make_model(), [None])
    mine["step-00000001/plot.png"] = b"d"
    for name, content in mine.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert save_steps(tmp_path, make_model(), [None] * 2, keep=1).steps == [3]
    assert {n: content for n, content in files_in(tmp_path).items() if "00000003" not in n} == mine


def test_a_step_that_is_saved_again_keeps_its_metric(tmp_path):
    with hubdesc.Checkpoints(tmp_path, make_model(), keep=1, best="min") as run:
        run.save(1, metric=0.1)
        run.save(1)
        run.save(2, metric=0.2)
        assert (run.steps, run.load(1).desc.extra_info["metric"]) == ([1, 2], 0.1)


def test_a_step_that_was_deleted_does_not_count_as_kept(tmp_path):
    with hubdesc.Checkpoints(tmp_path, make_model(), keep=2) as run:
        for step in (1, 2):
            run.save(step)
        run.wait()
        shutil.rmtree(tmp_path / "step-00000002")
        run.save(3)
        assert run.steps == [1, 3]


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_a_step_that_was_moved_and_linked_is_never_removed(tmp_path):
    model, link = make_model(), tmp_path / "run" / "step-00000001"
    save_steps(tmp_path / "run", model, [None])
    link.rename(tmp_path / "moved")
    link.symlink_to(tmp_path / "moved")
    assert save_steps(tmp_path / "run", model, [None], keep=1).steps == [2]
    assert not link.is_symlink() and hubdesc.verify(tmp_path / "moved").ok


def test_a_store_is_asked_to_copy_shards_from_the_step_before(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        Store, "copy_from", lambda store, other, entry: asked.append((store.label, other.label))
    )
    save_steps(f"memory://{tmp_path}/run", make_model(), [None] * 2)
    assert {(new[-1], old[-1]) for new, old in asked} == {("2", "1")}


def test_a_damaged_step_at_a_url_is_written_over(tmp_path):
    model, url = make_model(), f"memory://{tmp_path}/run"
    save_steps(url, model, [None] * 2)
    fsspec.filesystem("memory").pipe(f"{url}/step-00000002/hubdesc.pb", b"garbage")
    with pytest.warns(hubdesc.HubDescWarning, match="back to step 1"):
        save_steps(url, model, [None])
    assert resumed(url) == (2, 2)


def test_a_second_run_is_refused(tmp_path):
    first = hubdesc.Checkpoints(tmp_path, make_model())
    with pytest.raises(FileExistsError):
        hubdesc.Checkpoints(tmp_path, make_model())
    first.save(5)
    del first
    gc.collect()
    with hubdesc.Checkpoints(tmp_path, make_model()) as second:
        with pytest.raises(FileExistsError, match="resume"):
            second.save(6)
        assert second.resume() == 5
        with pytest.raises(hubdesc.UsageError, match="before step 5"):
            second.save(4)
        second.save(5, metric=1)
    assert second.load(5).desc.extra_info == {"step": 5, "metric": 1.0}
    with pytest.raises(hubdesc.UsageError, match="has ended"):
        second.save(6)


def test_a_program_that_ends_without_waiting_keeps_its_last_step(tmp_path, run_python):
    code = """
import sys, paddle, hubdesc
run = hubdesc.Checkpoints(sys.argv[1], paddle.nn.Linear(2, 2))
run.save(3)
"""
    run_python(code, tmp_path)
    assert hubdesc.verify(tmp_path / "step-00000003").ok


@pytest.mark.parametrize(
    "options",
    [{"keep": 0}, {"keep": 1.5}, {"best": "least"}, {"state": [1]}, {"state": {"random": nn.ReLU()}}],
)
def test_bad_settings(tmp_path, options):
    with pytest.raises(hubdesc.UsageError):
        hubdesc.Checkpoints(tmp_path / "run", make_model(), **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("step", "metric"), [(-1, None), (1.0, None), (True, None), (1, "0.5"), (1, np.ones(2))]
)
def test_bad_steps(tmp_path, step, metric):
    with hubdesc.Checkpoints(tmp_path, make_model()) as run, pytest.raises(hubdesc.UsageError):
        run.save(step, metric=metric)
