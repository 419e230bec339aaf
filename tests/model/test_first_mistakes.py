"""Habits from Paddle's own calls end in an error that names the way forward."""

import paddle
import pytest

import hubdesc


def test_saving_a_state_dict_asks_for_the_model(tmp_path):
    with pytest.raises(hubdesc.UsageError, match="the model itself"):
        hubdesc.save(paddle.nn.Linear(2, 2).state_dict(), tmp_path / "saved")


def test_exporting_a_saved_model_points_to_the_module(tmp_path):
    path = tmp_path / "saved"
    hubdesc.save(paddle.nn.Linear(2, 2), path)
    for saved in (path, str(path), hubdesc.load(path)):
        with pytest.raises(hubdesc.UsageError, match="methods of the Module"):
            hubdesc.export(saved, tmp_path / "model.pdmodel")


def test_a_plain_loader_in_state_points_to_the_wrapper(tmp_path):
    loader = paddle.io.DataLoader([1.0, 2.0])
    with pytest.raises(hubdesc.UsageError, match=r"hubdesc\.ResumableLoader"):
        hubdesc.save(paddle.nn.Linear(2, 2), tmp_path / "saved", state={"data": loader})
