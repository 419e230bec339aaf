import subprocess
import sys

import numpy as np
import paddle
import pytest

import hubdesc
from tests.building import flip, write, write_keys, write_version
from tests.examples import PADDLEHUB


def test_sign_verify_and_edit(run, tmp_path):
    folder, (private, public) = write_version(tmp_path / "m", 1), write_keys(tmp_path, "k")
    assert "missing: hubdesc.sig" in run("verify", folder, "--key", public, status=1).lines
    assert run("sign", folder, "--key", private).lines == [f"Signed {folder}"]
    assert "no key was given" in run("verify", folder).out
    assert run("verify", folder, "--key", public, "--json").json["extra"] == []
    assert "does not fit" in run("verify", folder, "--key", write_keys(tmp_path, "x")[1], status=1).out
    assert "no public key" in run("verify", folder, "--key", private, status=2).err
    assert "hubdesc.sig" in run("edit", folder, "--info", "version=2").err
    assert not (folder / "hubdesc.sig").exists()


def test_an_adapter_with_and_without_its_base(run, tmp_path):
    base, adapter, whole = (tmp_path / name for name in ("base", "adapter", "whole"))
    model = paddle.nn.Linear(2, 2)
    hubdesc.save(model, base)
    model.bias.set_value(np.ones(2, "float32"))
    hubdesc.save(model, adapter, base=base)
    digest = hubdesc.load(base).digest
    assert digest in run("inspect", adapter).out
    assert run("inspect", adapter, "--json").json["base"] == digest
    refusal = run("convert", adapter, whole, status=2).err
    assert digest in refusal and "as --base." in refusal
    run("edit", adapter, "--info", "name=tuned")
    run("convert", adapter, whole, "--base", base)
    run("diff", adapter, whole, "--weights", "--base", base)
    run("export", adapter, tmp_path / "w.safetensors", "--base", base)
    assert hubdesc.load(tmp_path / "w.safetensors").weights["bias"].tolist() == [1, 1]
    flip(next(base.glob("weights-*")), -1)
    assert digest in run("verify", adapter, "--base", base, status=1).out


def test_an_entry_of_a_nested_checkpoint(run, tmp_path):
    file, models = tmp_path / "gan.pd", {name: paddle.nn.Linear(2, 3) for name in "gd"}
    paddle.save({name: model.state_dict() for name, model in models.items()}, str(file))
    assert "--entry" in run("inspect", file, status=2).err
    shown = run("inspect", file, "--entry", "g").out
    assert "none recorded" in shown and "trainable" not in shown
    run("convert", file, tmp_path / "g", "--entry", "g")
    assert run("inspect", tmp_path / "g", "--json").json["has_attributes"] is False
    run("diff", file, tmp_path / "g", "--entry", "g", "--weights")
    run("diff", file, tmp_path / "g", "--entry", "d", "--weights", status=1)
    assert "chooses nothing" in run("inspect", tmp_path / "g", "--entry", "g", status=2).err


@pytest.mark.filterwarnings("ignore:.*processor")
def test_inspect_lists_the_cut_points(run, tmp_path):
    folder = PADDLEHUB / "resnet_mini/module"
    names = list(hubdesc.load(folder).cut_points)
    lines = run("inspect", folder, "--graph").lines
    assert len(names) > 10
    assert [line.split()[0] for line in lines[-len(names) :]] == names
    assert list(run("inspect", folder, "--graph", "--json").json["cut_points"]) == names
    assert "no graph" in run("inspect", write_version(tmp_path, 1), "--graph", status=2).err


def test_a_narrow_terminal_breaks_no_name(run, tmp_path, monkeypatch):
    name, asset = "a_backbone_with_a_long_name.weight", "a-long-file-name-for-the-words.txt"
    write(tmp_path, {name: np.ones(2)}, assets={asset: b""})
    monkeypatch.setenv("COLUMNS", "24")
    assert {name, asset} <= set(run("inspect", tmp_path).out.split())


@pytest.mark.parametrize(("command", "status"), [("inspect", 0), ("verify", 1)])
def test_a_reader_that_leaves_changes_no_exit_status(tmp_path, command, status):
    write(tmp_path, {f"w{n}": np.ones(1) for n in range(500)})
    next(tmp_path.glob("weights-*")).unlink()
    line = [sys.executable, "-m", "hubdesc", command, tmp_path, "--json"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", status)
