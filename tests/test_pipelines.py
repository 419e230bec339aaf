"""pack, Module.save and verify."""

import dataclasses
import sys

import ml_dtypes
import numpy as np
import pytest

import hubdesc
from hubdesc import ModuleDesc, ObjectSpec, ParamSpec, VarSpec
from hubdesc.formats.native import reading
from hubdesc.testing import assert_same
from tests.building import files_in, flip, sample, version_of, write, write_keys, write_version

DESC = ModuleDesc(
    params={"a.weight": ParamSpec(shape=(2, 3)), "a.bias": ParamSpec(shape=(), dtype="bfloat16")},
    variables={"count": VarSpec(persistable=True, shape=(2,), dtype="int64")},
    ties={"b.weight": "a.weight"},
)
WEIGHTS = {
    "a.weight": np.arange(6, dtype="float32").reshape(2, 3),
    "a.bias": np.array(1.5, ml_dtypes.bfloat16),
    "count": np.array([1, 2**40]),
}


def test_a_pipeline_needs_no_paddle(tmp_path, run_python):
    code = """
import sys
sys.modules["paddle"] = None
import numpy as np
from hubdesc import *
folder, private, public = sys.argv[1:]
pack(ModuleDesc(params={"a.bias": ParamSpec(shape=(2,))}), {"a.bias": np.ones(2, "float32")}, folder + "/a")
module = load(folder + "/a")
module.save(folder + "/b.zip", desc=module.desc.edit("*.bias", trainable=False))
sign(folder + "/b.zip", private)
testing.assert_round_trip(module)
print(verify(folder + "/b.zip", public_key=public).ok, end=" ")
print(load(folder + "/b.zip").desc.params["a.bias"].trainable)
"""
    assert run_python(code, tmp_path, *write_keys(tmp_path, "k")) == "True False\n"


def test_pack_stores_arrays_however_they_lie_in_memory(tmp_path):
    hubdesc.pack(DESC, WEIGHTS, tmp_path / "plain")
    module = hubdesc.load(tmp_path / "plain")
    assert_same(module.desc, DESC)
    assert_same({name: module.weights[name] for name in WEIGHTS}, WEIGHTS)
    odd = {
        "count": WEIGHTS["count"].astype(">i8"),
        "b.weight": WEIGHTS["a.weight"],
        "a.bias": WEIGHTS["a.bias"][()],
        "a.weight": np.asfortranarray(WEIGHTS["a.weight"]),
    }
    for index, weights in enumerate((odd, module.weights)):
        hubdesc.pack(DESC, weights, tmp_path / str(index))
        assert hubdesc.load(tmp_path / str(index)).digest == module.digest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"count": None}, "count: not given"),
        ({"more": np.ones(1)}, "more: not described"),
        ({"a.weight": np.ones((2, 3))}, "float64 .2, 3. given"),
        ({"a.weight": np.ones((3, 2), "float32")}, "described as float32 .2, 3."),
        ({"b.weight": np.ones((2, 3), "float32")}, "tied to a.weight"),
        ({"count": [1, 2]}, "NumPy array, not list"),
        ({"count": np.array(["a", "b"])}, "no dtype"),
    ],
)
def test_pack_refuses_weights_that_do_not_fit(tmp_path, change, message):
    weights = {name: array for name, array in (WEIGHTS | change).items() if array is not None}
    with pytest.raises(hubdesc.HubDescError, match=message):
        hubdesc.pack(DESC, weights, tmp_path / "m")
    assert not (tmp_path / "m").exists()


def test_assets_with_odd_names_and_unreadable_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~$book.xlsx").write_bytes(b"locked")
    hubdesc.pack(DESC, WEIGHTS, "m", assets=["~$book.xlsx"])
    assert hubdesc.load("m").assets["~$book.xlsx"].read_bytes() == b"locked"
    if sys.platform == "linux":  # opens, and fails when it is read
        with pytest.raises(hubdesc.StorageError) as caught:
            hubdesc.pack(DESC, WEIGHTS, "n", assets=["/proc/self/mem"])
        assert caught.value.file == "/proc/self/mem"


def test_an_asset_is_looked_up_without_the_others(tmp_path, monkeypatch):
    module = hubdesc.load(write(tmp_path / "m", {}, assets={str(n): b"%d" % n for n in range(50)}))
    seen, status = [], reading.regular_file_status
    monkeypatch.setattr(reading, "regular_file_status", lambda path: seen.append(path) or status(path))
    assert [module.assets[str(n)].read_text() for n in range(50)] == list(map(str, range(50)))
    assert len(seen) == 50


@pytest.mark.parametrize("in_place", [False, True])
def test_saving_with_another_descriptor_keeps_every_other_file(tmp_path, in_place):
    module = hubdesc.load(write_version(tmp_path / "a", 1))
    before, target = files_in(tmp_path / "a"), tmp_path / ("a" if in_place else "b")
    desc = module.desc.edit("a", learning_rate=0.5)
    module.save(target, desc=desc, overwrite=in_place)
    assert hubdesc.load(target).desc == desc
    assert [name for name, content in files_in(target).items() if content != before[name]] == ["hubdesc.pb"]


@pytest.mark.parametrize(
    "change",
    [
        {"params": {"a.weight": ParamSpec(shape=(100,))}},
        {"params": dict.fromkeys(("a.weight", "b.weight"), ParamSpec(shape=(99,)))},
        {"ties": {"b.weight": "a.weight"}},
        {"signatures": {"forward": hubdesc.Signature()}},
        {"optimizer": ObjectSpec("SGD", {})},
    ],
)
def test_a_descriptor_must_fit_the_files(tmp_path, change):
    module = hubdesc.load(write_version(tmp_path / "a", 1))
    with pytest.raises(hubdesc.MismatchError):
        module.save(tmp_path / "b", desc=dataclasses.replace(module.desc, **change))
    assert not (tmp_path / "b").exists()


def test_converting_says_what_it_leaves_behind(tmp_path):
    folder = write_version(tmp_path / "a", 1)
    (folder / "README.md").write_text("A model card")
    (folder / ".git").mkdir()
    (folder / ".git/HEAD").write_text("ref")
    assert hubdesc.verify(folder).extra == ["README.md"]
    with pytest.warns(hubdesc.HubDescWarning, match="left behind:\n  README.md$"):
        hubdesc.load(folder).save(tmp_path / "b")


def test_a_folder_with_the_name_of_a_file_is_pointed_out(tmp_path):
    with pytest.warns(hubdesc.HubDescWarning, match="is a folder.*export"):
        write_version(tmp_path / "model.pdparams", 1)
    assert version_of(hubdesc.load(tmp_path / "model.pdparams")) == 1


def test_verify_reports_and_does_not_raise(tmp_path):
    folder = write_version(tmp_path / "m", 1)
    assert hubdesc.verify(folder) == hubdesc.Verdict(format="hubdesc", digest=hubdesc.load(folder).digest)
    first, second = folder.glob("weights-*")
    flip(first, -1)
    second.unlink()
    verdict = hubdesc.verify(folder)
    assert (verdict.ok, bool(verdict), verdict.changed, verdict.missing) == (
        False,
        False,
        [first.name],
        [second.name],
    )
    with pytest.raises(FileNotFoundError):
        hubdesc.verify(tmp_path / "nothing")


def test_verify_says_what_it_could_not_check_and_finds_junk(tmp_path):
    assert "no digests" in hubdesc.verify(sample("word2vec", tmp_path)).notes[0]
    verdict = hubdesc.verify(write(tmp_path / "junk", WEIGHTS, optimizer=ObjectSpec("Adam", {"groups": 3})))
    assert not verdict.ok
    assert verdict.malformed


@pytest.mark.parametrize("name", ["hubdesc.pb", "weights-*", "assets-*/words.txt"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    folder = write(tmp_path / "m", WEIGHTS, assets={"words.txt": b"a\nb\n"})
    next(folder.glob(name)).write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    )
    with pytest.raises(hubdesc.IntegrityError, match="git lfs pull"):
        hubdesc.load(folder)


@pytest.mark.parametrize(("stored", "found"), [(b"a\nb\n", b"a\r\nb\r\n"), (b"a\r\nb\r\n", b"a\nb\n")])
def test_changed_line_ends_are_named(tmp_path, stored, found):
    folder = write(tmp_path / "m", WEIGHTS, assets={"words.txt": stored})
    next(folder.glob("assets-*/words.txt")).write_bytes(found)
    with pytest.raises(hubdesc.IntegrityError, match=r"line ends.*\* -text"):
        hubdesc.load(folder)
