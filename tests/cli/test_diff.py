"""`diff` calls two modules the same only if their values are."""

import shutil

import numpy as np
import paddle
import pytest

import hubdesc
from tests.building import flip, write, write_version
from tests.formats.exported.samples import copy_export


def arrays(last):
    return {"a": np.float32([1, 2]), "b": np.float32([3, last])}


@pytest.mark.parametrize("name", ["m", "m.zip", "m.tar.gz", "m.pdparams", "m.safetensors"])
def test_one_changed_value_shows_in_text_json_and_status(run, tmp_path, name):
    def store(prefix, last):
        is_file = name.endswith((".pdparams", ".safetensors"))
        module = write(tmp_path / (prefix + ("" if is_file else name)), arrays(last))
        if is_file:
            run("export", module, tmp_path / (prefix + name))
        return tmp_path / (prefix + name)

    old, same, new = store("old", 4), store("same", 4), store("new", 5)
    assert run("diff", old, same).lines == ["No differences."]
    assert run("diff", old, new, status=1).lines == [
        "weights b: 1 of 2 values differ, by up to 1, relative 0.2"
    ]
    data = run("diff", old, new, "--json", status=1).json
    assert (data["same"], [change["name"] for change in data["weights"]]) == (False, ["b"])


def test_two_exports(run, tmp_path):
    old, new = (copy_export("3.3", "unet", tmp_path / name) for name in "ab")
    run("diff", old, new)
    flip(new / "model.pdiparams", -1)
    assert "1 of" in run("diff", old, new, status=1).out


def test_other_shards_of_the_same_values_are_no_difference(run, tmp_path):
    run("diff", write(tmp_path / "a", arrays(4)), write(tmp_path / "b", arrays(4), max_shard_size=8))


def test_equal_digests_settle_it_without_the_files(run, tmp_path):
    old = write_version(tmp_path / "a", 1)
    new = shutil.copytree(old, tmp_path / "b", ignore=shutil.ignore_patterns("weights-*"))
    assert run("diff", old, new, "--json").json["weights"] == []
    assert "missing" in run("diff", old, new, "--weights", status=2).err


def test_a_bare_descriptor_says_that_it_has_no_weights(run, tmp_path):
    module, bare = write(tmp_path / "m", arrays(4)), tmp_path / "bare.pb"
    bare.write_bytes(hubdesc.load(module).desc.to_bytes())
    assert "not compared: a bare descriptor has none" in run("diff", bare, module).out
    assert run("diff", module, bare, "--json").json["weights"] is None


@pytest.mark.parametrize(
    ("values", "said"),
    [(np.float32([0, 1]), "1 of 2 values"), (np.zeros(3, "float32"), "shape"), (np.zeros(2), "dtype")],
)
def test_the_state_of_a_run(run, tmp_path, values, said):
    class Average:
        def __init__(self, values):
            self.values = paddle.to_tensor(values)

        def state_dict(self):
            return {"shadow": self.values}

        def set_state_dict(self, state):
            self.values = state["shadow"]

    model = paddle.nn.Linear(2, 2)
    hubdesc.save(model, tmp_path / "a", state={"ema": Average(np.float32([0, 0]))})
    hubdesc.save(model, tmp_path / "b", state={"ema": Average(values)})
    assert said in run("diff", tmp_path / "a", tmp_path / "b", status=1).out


def test_complex_values(run, tmp_path):
    for name, value in (("a", 1j), ("b", 2j)):
        paddle.save({"w": paddle.to_tensor(np.complex64([1, value]))}, str(tmp_path / f"{name}.pdparams"))
    assert "1 of 2 values" in run("diff", tmp_path / "a.pdparams", tmp_path / "b.pdparams", status=1).out


def test_adapters(run, tmp_path):
    base, first, second, whole = (tmp_path / name for name in ("base", "first", "second", "whole"))
    model = paddle.nn.Linear(2, 2)
    hubdesc.save(model, base)
    for value, path in enumerate((first, second), 1):
        model.bias.set_value(np.full(2, value, "float32"))
        hubdesc.save(model, path, base=base)
    hubdesc.save(model, whole)
    for pair in ((first, second), (base, first), (first, base)):
        assert run("diff", *pair, status=1).out.startswith("weights bias: 2 of 2 values differ")
    run("diff", second, whole, "--base", base)

    model.weight.set_value(model.weight + 1)
    hubdesc.save(model, whole, overwrite=True)
    assert "--base" in run("diff", second, whole, status=2).err
    run("edit", whole, "--info", "name=other")
    assert "not compared: give the adapter's base" in run("diff", second, whole, status=1).out


def test_a_file_that_cannot_be_read_is_not_called_the_same(run, tmp_path):
    old, new, other = (tmp_path / f"{name}.pdparams" for name in ("old", "new", "other"))
    for path, last in ((old, 4), (new, 4), (other, 5)):
        paddle.save(arrays(last), str(path))
    paddle.save({"a_moment1_0": np.float32([1, 2])}, str(state := tmp_path / "new.pdopt"))
    state.write_bytes(state.read_bytes()[:-9])
    assert "new.pdopt" in run("diff", old, new, status=2).err
    assert "new.pdopt" in run("diff", other, new, status=1).err
    assert "new.pdopt" in run("inspect", new).err
    assert "one rank's part" in run("inspect", old.rename(tmp_path / "m.tp00.pdparams")).err


def test_a_mask_or_a_nan_on_both_sides_hides_no_figure(run, tmp_path):
    old = write(tmp_path / "old", {"a": np.float32([np.nan, -np.inf, 4])})
    new = write(tmp_path / "new", {"a": np.float64([np.nan, -np.inf, 5])})
    assert (
        "weights a: 1 of 3 values differ, by up to 1, relative 0.25" in run("diff", old, new, status=1).lines
    )
