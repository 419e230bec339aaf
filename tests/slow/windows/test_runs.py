"""Training runs in processes of their own, which on Windows cannot be forked."""

import signal

import paddle
import pytest

import hubdesc
from tests.building import files_in
from tests.training_run import train

DYING = """
import sys
from tests.training_run import die_at_change, train
die_at_change(int(sys.argv[2]))
train(sys.argv[1], int(sys.argv[3]))
"""


def test_a_run_that_is_killed_twice_ends_where_it_would_have(tmp_path, start_python):
    for count, seed in ((70, 0), (57, 1)):
        process = start_python(DYING, tmp_path / "cut", count, seed)
        _, errors = process.communicate()
        assert process.returncode == 9, errors
        assert list(tmp_path.glob("cut/*/hubdesc.pb"))
    assert train(tmp_path / "cut", 2) == train(tmp_path / "whole", 0)
    assert files_in(tmp_path / "cut") == files_in(tmp_path / "whole")


def test_ctrl_c_lets_the_step_that_is_being_written_finish(tmp_path):
    model = paddle.nn.Linear(1000, 1000)
    with pytest.raises(KeyboardInterrupt), hubdesc.Checkpoints(tmp_path, model) as run:
        run.save(1)
        signal.raise_signal(signal.SIGINT)
    with hubdesc.Checkpoints(tmp_path, model) as run:
        assert run.resume() == 1


def test_a_step_that_another_program_reads_is_removed_later(tmp_path):
    model = paddle.nn.Linear(2, 2)
    with hubdesc.Checkpoints(tmp_path, model, keep=1) as run:
        run.save(1), run.wait()
        with next(tmp_path.glob("*/weights-*")).open("rb"):
            run.save(2), run.save(3), run.wait()
        assert run.steps == [3]
    with hubdesc.Checkpoints(tmp_path, model, keep=1) as run:
        assert run.resume() == 3
    assert {path.name for path in tmp_path.iterdir()} - {".hubdesc-parity"} == {"step-00000003"}
