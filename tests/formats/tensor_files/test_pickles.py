"""What paddle.save wrote, and checkpoints as people nest them."""

import io
import os
import shutil

import numpy as np
import pytest

import hubdesc
from hubdesc.values.sameness import same
from tests.formats.tensor_files.helpers import SAMPLES, TABLE, assert_holds, dump, ones

pytestmark = pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")
RELEASES = pytest.mark.parametrize("release", ["2.6", "3.3"])


def expected(path, prefix=""):
    values = np.load(f"{path}.npz")
    return {name.removeprefix(prefix): values[name] for name in values if name.startswith(prefix)}


def state(*names, value=1):
    """A state dict in the layout of pairs."""
    return {name: (f"{name}_{value}.w_0", ones(2, 3, value=value)) for name in names}


@RELEASES
@pytest.mark.parametrize("name", ["fp32", "fp32_protocol2", "fp16", "bf16", "tied", "adamw"])
def test_a_state_dict(release, name, tmp_path):
    path = SAMPLES / release / f"{name}.pdparams"
    module = hubdesc.load(path)
    assert_holds(module, expected(path))
    assert list(module.weights) == list(expected(path))
    assert not module.desc.has_attributes and not module.desc.extra_info and not module.assets
    assert module.desc.ties == ({"second.weight": "first.weight"} if name == "tied" else {})
    assert (module.desc.optimizer is not None) == (name == "adamw")
    dtype = {"fp16": "float16", "bf16": "bfloat16"}.get(name, "float32")
    assert {spec.dtype for spec in module.desc.params.values()} == {dtype}

    module.save(tmp_path / "m")
    assert hubdesc.load(tmp_path / "m").desc == module.desc
    assert_holds(hubdesc.load(tmp_path / "m"), expected(path))


@RELEASES
@pytest.mark.parametrize("name", ["checkpoint", "checkpoint_protocol2"])
@pytest.mark.parametrize("key", [None, "model"])
def test_a_checkpoint_is_a_model_with_its_optimizer_and_plain_values(release, name, key):
    path = SAMPLES / release / f"{name}.pdparams"
    module = hubdesc.load(path, key=key)
    assert_holds(module, expected(path, "model/"))
    assert module.desc.internal_names["head.weight"] == "linear_0.w_0"
    assert module.desc.optimizer is not None
    best = {"accuracy": np.float64(0.75), "loss": np.float32(0.5), "per_class": np.arange(5) / 8}
    plain = {"epoch": 3, "best": best, "history": [1.5, 1.0, 0.5], "size": (16, 16), "note": "模型"}
    assert same(dict(module.desc.extra_info), plain | {"scaler": None})


@RELEASES
def test_an_optimizers_tensors_open_by_themselves(release):
    folder = SAMPLES / release
    assert_holds(hubdesc.load(folder / "adamw.pdopt"), expected(folder / "adamw.pdopt"))
    nested = hubdesc.load(folder / "checkpoint.pdparams", key="optimizer")
    assert_holds(nested, expected(folder / "checkpoint.pdparams", "optimizer/"))


@RELEASES
def test_one_tensor_has_its_internal_name(release):
    path = SAMPLES / release / "tensor.pdtensor"
    assert_holds(hubdesc.load(path), {"linear_0.w_0": expected(path)["tensor"]})


@pytest.mark.parametrize("release", ["1.8", "1.8-python2"])
def test_what_paddle_1_wrote(release):
    folder = SAMPLES / release
    dynamic = hubdesc.load(folder / "dynamic.pdparams")
    assert_holds(dynamic, np.load(folder / "dynamic.npz"))
    assert dynamic.desc.internal_names["0.weight"] == "linear_0.w_0" and dynamic.desc.optimizer
    for path in ("static.pdparams", "static", "params"):
        assert_holds(hubdesc.load(folder / path), np.load(folder / "static.npz"))


def test_a_stream_and_an_archive_and_any_suffix(tmp_path):
    path = SAMPLES / "3.3" / "fp32.pdparams"
    (tmp_path / "run").mkdir()
    shutil.copy(path, tmp_path / "run" / "权重.dat")
    archive = shutil.make_archive(tmp_path / "a", "gztar", tmp_path, "run")
    modules = [hubdesc.load(source) for source in (io.BytesIO(path.read_bytes()), archive, tmp_path / "run")]
    for module in modules:
        assert_holds(module, expected(path))
    assert {module.digest for module in modules} == {hubdesc.load(path).digest}


def test_several_models_are_listed_and_a_key_chooses(tmp_path):
    nets = {"student": state("w", value=1), "teacher": state("w", "b", value=2)}
    path = dump(tmp_path / "c.pd", {"nets": nets, "ema": [state("w", value=3)], "epoch": 4})
    with pytest.raises(hubdesc.UsageError, match="(?s)nets/student.*nets/teacher': 2 tensors.*ema/0.*key="):
        hubdesc.load(path)
    for key, value in {"nets/student": 1, "nets.teacher": 2, "ema": 3, "ema/0": 3}.items():
        module = hubdesc.load(path, key=key)
        assert set(module.weights["w"].flat) == {value} and module.desc.extra_info == {"epoch": 4}
    with pytest.raises(hubdesc.UsageError, match="several"):
        hubdesc.load(path, key="nets")
    for key in ("nets/studnet", "epoch"):
        with pytest.raises(hubdesc.HubDescError, match="(?s)no tensors under the key.*nets/student"):
            hubdesc.load(path, key=key)
    assert hubdesc.load(path, key="ema").digest != hubdesc.load(path, key="nets/student").digest


LOSS = ("tmp_0", np.array(0.5, "float32"))


@pytest.mark.parametrize(
    ("value", "names", "extra"),
    [
        ({**state("w"), "b": ones(3), "epoch": 3}, ["w", "b"], {"epoch": 3}),
        ({"model": state("w"), "loss": LOSS}, ["w"], {"loss": LOSS[1]}),
        ({"model": state("w"), "losses": [LOSS]}, ["w"], {"losses": [LOSS[1]]}),
        (
            {"model": {"w": ones(2)}, "ids": np.arange(3, dtype="u2")},
            ["w"],
            {"ids": np.arange(3, dtype="u2")},
        ),
        ({"model": {**state("w"), "step": 2}}, ["w"], {"model": {"step": 2}}),
        (
            {"model": state("w"), "LR_Scheduler": {"last_epoch": 1}},
            ["w"],
            {"LR_Scheduler": {"last_epoch": 1}},
        ),
        ({"model": state("w"), "optimizer": {}, "options": {}}, ["w"], {"options": {}}),
        ({"w": ones(2), "epoch": 1}, ["w"], {"epoch": 1}),
        ({"scale": LOSS}, ["scale"], {}),
        ({0: ones(2), 1: ones(2)}, ["0", "1"], {}),
        (list(state("a", "b").values()), ["a_1.w_0", "b_1.w_0"], {}),
        ([ones(2), ones(3)], ["0", "1"], {}),
        ((state("w"), 7), ["w"], {1: 7}),
        (ones(2), ["c.pd"], {}),
    ],
)
def test_which_part_is_the_model(tmp_path, value, names, extra):
    module = hubdesc.load(dump(tmp_path / "c.pd", value))
    assert list(module.weights) == names and same(dict(module.desc.extra_info), extra)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("other", [None, "last value", "shape"])
def test_namesakes_are_tied_unless_some_differ(tmp_path, protocol, other):
    second, shared = ones(160_000) if other == "shape" else ones(400, 400), ones(2)
    second.flat[-1] = 4 if other == "last value" else 1
    arrays = {"a.w": ones(400, 400), "a.b": ones(4), "b.w": second, "b.b": ones(4)}
    arrays |= dict.fromkeys("efg", shared)
    table = {"a.w": "w_0", "b.w": "w_0", "a.b": "b_0", "b.b": "b_0", "e": "e_0", "f": "f_0", "g": "e_0"}
    module = hubdesc.load(dump(tmp_path / "m.pdparams", {**arrays, TABLE: table}, protocol))
    assert module.desc.ties == ({} if other else {"b.w": "a.w", "b.b": "a.b"}) | {"g": "e"}
    assert_holds(module, arrays)


def test_arrays_beside_a_dict_of_arrays_are_a_second_candidate(tmp_path):
    path = dump(tmp_path / "m.pdparams", {"w": ones(2, 2), "b": ones(2), "config": {"mean": ones(3)}})
    with pytest.raises(hubdesc.UsageError, match="several sets"):
        hubdesc.load(path)
    assert list(hubdesc.load(path, key="").weights) == ["w", "b"]


def test_tensors_far_larger_than_their_file_are_refused_unread(tmp_path, monkeypatch):
    parts = dict.fromkeys([f"{key}{n}" for key in "ab" for n in range(1000)], ones(2**18))
    parts["b999"] = ones(2**18)
    splits = {key: {"OriginShape": (1000, 2**18), "slices": [k for k in parts if key in k]} for key in "ab"}
    path = dump(
        tmp_path / "m.pdparams", {**parts, "UnpackBigParamInfor@@": splits, TABLE: {"a": "n", "b": "n"}}
    )
    monkeypatch.delattr("hubdesc.formats.weights.read_at")
    with pytest.raises(hubdesc.DecodeError, match="stand for 2,097,152,000 bytes"):
        hubdesc.load(path)


def test_a_split_array_is_no_part_of_another(tmp_path):
    chain = {str(n + 1): {"OriginShape": (2,), "slices": [str(n)]} for n in range(2000)}
    with pytest.raises(hubdesc.DecodeError, match="split again"):
        hubdesc.load(dump(tmp_path / "m.pdparams", {"0": ones(2), "UnpackBigParamInfor@@": chain}))


@pytest.mark.parametrize("protocol", [2, 3])
def test_split_arrays_are_joined(tmp_path, protocol):
    whole = np.arange(24, dtype="float32").reshape(2, 3, 4)
    parts = {f"{key}@@.{n}": whole.reshape(-1)[n * 10 : n * 10 + 10] for key in "wv" for n in range(3)}
    splits = {key: {"OriginShape": whole.shape, "slices": [f"{key}@@.{n}" for n in range(3)]} for key in "wv"}
    value = {TABLE: {"w": "emb_0.w_0", "v": "emb_0.w_0"}, **parts, "UnpackBigParamInfor@@": splits}
    module = hubdesc.load(dump(tmp_path / "m.pdparams", value, protocol))
    assert_holds(module, {"w": whole, "v": whole})
    assert module.desc.ties == {"v": "w"} and not module.desc.extra_info
    del splits["w"]["slices"][-1]
    with pytest.raises(hubdesc.DecodeError, match="leave a gap"):
        hubdesc.load(dump(tmp_path / "m.pdparams", value, protocol))


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({"epoch": 3}, "holds no tensors"),
        (np.array(["a", "b"]), "holds no tensors"),
        ({"w": np.ones(2, "complex128")}, "w: .* dtype complex128"),
        ({1: ones(2), "1": ones(2)}, "keys that read the same"),
        (dict.fromkeys(map(str, range(1000)), ones(2**16)), "bytes of files stand for"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_refusals(tmp_path, value, problem):
    with pytest.raises(hubdesc.HubDescError, match=problem):
        hubdesc.load(dump(tmp_path / "m.pdparams", value))


def test_a_damaged_pdopt_leaves_the_weights_usable(tmp_path):
    shutil.copy(SAMPLES / "3.3" / "adamw.pdparams", tmp_path)
    (tmp_path / "adamw.pdopt").write_bytes((SAMPLES / "3.3" / "adamw.pdopt").read_bytes()[:-9])
    with pytest.warns(hubdesc.HubDescWarning, match="adamw.pdopt: .*cannot be read: the file is cut"):
        module = hubdesc.load(tmp_path / "adamw.pdparams")
    assert module.desc.optimizer is None and len(module.weights) == 13


def test_a_file_that_changes_after_loading_is_not_read(tmp_path):
    module = hubdesc.load(dump(tmp_path / "m.pdparams", {"a": ones(2), "b": ones(2, value=2)}))
    os.utime(dump(tmp_path / "m.pdparams", {"b": ones(2, value=2), "a": ones(2)}), ns=(1, 1))
    with pytest.raises(hubdesc.IntegrityError, match="changed since it was loaded"):
        module.weights["a"]


def test_nothing_imports_paddle_or_runs_an_unpickler(run_python):
    code = """
import sys, hubdesc
seen = []
sys.addaudithook(lambda event, _: event.startswith("pickle.") and seen.append(event))
module = hubdesc.load(sys.argv[1])
print(len(dict(module.weights)), "paddle" in sys.modules, seen)
"""
    assert run_python(code, SAMPLES / "2.6" / "checkpoint.pdparams") == "13 False []\n"
