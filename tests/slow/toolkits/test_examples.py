"""The examples on the real toolkits. Each trains for 3 epochs of 4 steps, and saves every third step."""

import contextlib
import os
import shutil
import signal
import subprocess

import numpy as np
import paddle
import pytest

from tests.examples import ROOT

WEIGHTS = {
    "paddledetection": ["ppyolo_tiny/model_final.pdparams", "ppyolo_tiny/model_final.pdema"],
    "paddleformers": ["model.pdparams"],
    "paddleseg": ["model.pdparams", "ema_model.pdparams"],
}
OFFLINE = ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK")


def train(toolkit, folder, *, seed, options=(), ends_with=0):
    """Runs the example in a new process, and returns the steps that it took."""
    folder.mkdir(exist_ok=True)
    environment = {
        **os.environ,
        **dict.fromkeys(OFFLINE, "1"),
        "HOME": str(folder.parent),  # the toolkits make folders there
        "OMP_NUM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # compiling the toolkits takes longer than training
        "PYTHONPATH": str(ROOT),
    }
    example = ROOT / f"examples/toolkits/train_{toolkit}.py"
    command = [os.environ["TOOLKITS_PYTHON"], "-m", "tests.slow.toolkits.launch", example, folder]
    log, hosts, steps = (folder / f"{name}.txt" for name in ("log", "hosts", "steps"))
    steps.write_text("")
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, f"--seed={seed}", *options],
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        process.wait(timeout=600)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert not hosts.exists(), hosts.read_text()
    assert process.returncode == ends_with, log.read_text(errors="replace")[-4000:]
    return [int(step) for step in steps.read_text().split()]


def stop(toolkit, folder, *, seed, after, by):
    options = [f"--stop-after={after}", f"--signal={by.name}"]
    return train(toolkit, folder, seed=seed, options=options, ends_with=-by)


def distance(path, other):
    """The greatest difference between two files' weights, which is NaN if a run has diverged."""
    ours, theirs = (paddle.load(str(each), return_numpy=True) for each in (path, other))
    assert ours.keys() == theirs.keys()
    return np.max([np.abs(ours[name] - theirs[name]).max() for name in ours])


@pytest.mark.parametrize("toolkit", WEIGHTS)
def test_a_run_that_is_stopped_twice_ends_where_an_unbroken_one_does(toolkit, tmp_path):
    whole, broken, careless = (tmp_path / name for name in ("whole", "broken", "careless"))
    assert train(toolkit, whole, seed=0) == list(range(1, 13))

    # Killed in the second epoch, and then preempted in that epoch's last step.
    assert stop(toolkit, broken, seed=0, after=7, by=signal.SIGKILL) == [1, 2, 3, 4, 5, 6, 7]
    shutil.copytree(broken, careless)
    assert stop(toolkit, broken, seed=1, after=7, by=signal.SIGTERM) == [7, 8]
    assert train(toolkit, broken, seed=2) == [9, 10, 11, 12]
    for name in WEIGHTS[toolkit]:
        assert distance(whole / name, broken / name) == 0

    # The check can fail: it notices when the same samples come with other random numbers.
    assert train(toolkit, careless, seed=1, options=["--other-augmentation"]) == [7, 8, 9, 10, 11, 12]
    for name in WEIGHTS[toolkit]:
        assert distance(whole / name, careless / name) > 0
