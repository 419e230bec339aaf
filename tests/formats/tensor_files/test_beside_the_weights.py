"""Objects, arrays and damage beside a checkpoint's weights."""

import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import json
import os
import pickle
import shutil
from pathlib import PurePosixPath

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from typer.testing import CliRunner

import hubdesc
from hubdesc import ObjectSpec
from hubdesc.cli import app
from hubdesc.values.objects import find_specs
from hubdesc.values.sameness import same
from tests.formats.tensor_files.helpers import SAMPLES, TABLE, assert_holds, dump, ones, write_index

MODEL = {"w": ("linear_0.w_0", ones(2, 3))}


@dataclasses.dataclass
class Settings:
    mean: object = None


class Config(dict):
    pass


class Steps(list):
    pass


class Mode(enum.Enum):
    FAST = 1


class Named:
    def __getnewargs_ex__(self):
        return (), {"size": 3}


class Slotted:
    __slots__ = ("size",)

    def __init__(self):
        self.size = 3


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def with_parent():
    root = Settings()
    root.mean = {"child": Settings(root)}
    return root


def converted(module, path):
    module.save(path)
    return hubdesc.load(path)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    "value",
    [
        Settings(np.arange(500.0)),
        Settings,
        Config(a=Config(b=ones(3))),
        Steps([1, 2]),
        {Mode.FAST: 1},
        {PurePosixPath("a"), PurePosixPath("b")},
        Named(),
        Slotted(),
        with_parent(),
        collections.defaultdict(list, a=[1]),
        collections.deque([1], 5),
        functools.partial(int, base=2),
        datetime.datetime(2024, 1, 1, tzinfo=datetime.timezone.utc),
        np.random.default_rng(0),
        np.dtype("float32"),
        np.array([{"a": 1}, None]),
        np.zeros(2, [("a", "f4")]),
        np.datetime64("2024-01-01"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_object_is_inert_named_by_verify_and_kept(tmp_path, value, protocol):
    path = dump(tmp_path / "run" / "last.pd", {"model": MODEL, "other": value}, protocol)
    module = hubdesc.load(path.parent)
    assert_holds(module, {"w": ones(2, 3)})
    names = {spec.name for _, spec in find_specs(module.desc.extra_info)}
    verdict = hubdesc.verify(path)
    assert names and set(verdict.unknown_types) == names and not verdict.ok
    assert hubdesc.verify(path, allow_types=names).ok
    assert converted(module, tmp_path / "m").desc == module.desc


@pytest.mark.parametrize(
    ("value", "fields"),
    [
        (argparse.Namespace(rate=0.1), {"rate": 0.1}),
        (Settings(ones(2)), {"mean": ones(2)}),
        (PurePosixPath("out"), {"arguments": ["out"]}),
        (Config(a=1), {"items": {"a": 1}}),
        (Steps([1]), {"items": [1]}),
        (Named(), {"keywords": {"size": 3}}),
        (Settings, {"is_called": False}),
    ],
)
def test_an_objects_fields(tmp_path, value, fields):
    spec = hubdesc.load(dump(tmp_path / "last.pd", {"model": MODEL, "x": value})).desc.extra_info["x"]
    assert spec == ObjectSpec(spec.name, fields)


@pytest.mark.parametrize("place", ["m.pdparams", "m.pdopt", "m.pdstates", "shard"])
def test_a_call_is_not_made_and_is_named_in_whichever_file(tmp_path, place):
    run, extra = tmp_path / "run", {"x": MakesAFolder(tmp_path / "made")}
    weights = dump(run / "m.pdparams", {**MODEL, **(extra if place in ("m.pdparams", "shard") else {})})
    if place == "shard":
        write_index(run / "m.pdparams.index.json", {weights.name: ["w"]})
    elif place != "m.pdparams":
        dump(run / place, extra)
    assert hubdesc.verify(run).unknown_types == [f"{os.mkdir.__module__}.mkdir"]
    assert_holds(converted(hubdesc.load(run), tmp_path / "m"), {"w": ones(2, 3)})
    assert not (tmp_path / "made").exists()


QUEUE = np.arange(5_000_000, dtype="float32")


@pytest.mark.parametrize(
    ("stored", "kept"),
    [
        (QUEUE, QUEUE),
        (("generated_tensor_0", QUEUE), QUEUE),
        ([QUEUE[:9], QUEUE], [QUEUE[:9], QUEUE]),
        ({"mean": QUEUE, "std": QUEUE[:9]}, {"mean": QUEUE, "std": QUEUE[:9]}),
    ],
    ids=["array", "tensor", "list", "dict"],
)
def test_a_large_array_is_kept(tmp_path, stored, kept):
    module = hubdesc.load(dump(tmp_path / "last.pd", {"model": MODEL, "queue": stored}), key="model")
    for each in (module, converted(module, tmp_path / "m")):
        assert same(dict(each.desc.extra_info), {"queue": kept})


def test_an_array_above_the_limit_is_read_and_not_dropped_by_converting(tmp_path):
    module = hubdesc.load(dump(tmp_path / "last.pd", {"model": MODEL, "queue": QUEUE}), max_bytes=10**6)
    assert same(module.desc.extra_info["queue"], QUEUE)
    with pytest.raises(hubdesc.EncodeError, match="max_bytes"):
        module.save(tmp_path / "m")
    assert not (tmp_path / "m").exists()


DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "zeros at the end": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
    "only zeros": lambda data: bytes(len(data)),
    "zeros after the end": lambda data: data + bytes(100),
    "two pickles": lambda data: data * 2,
}


@pytest.fixture
def run(tmp_path):
    dump(tmp_path / "run" / "adamw.pdstates", {"epoch": 3, "metric": 0.5})
    for name in ("adamw.pdparams", "adamw.pdopt"):
        shutil.copyfile(SAMPLES / "3.3" / name, tmp_path / "run" / name)
    return tmp_path / "run"


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["adamw.pdopt", "adamw.pdstates"])
@pytest.mark.parametrize("form", ["file", "folder", "zip"])
def test_a_damaged_file_beside_the_weights_fails_verify_and_convert(run, tmp_path, damage, name, form):
    (run / name).write_bytes(DAMAGE[damage]((run / name).read_bytes()))
    path = {"file": run / "adamw.pdparams", "folder": run}.get(form) or shutil.make_archive(run, "zip", run)
    verdict = hubdesc.verify(path)
    assert not verdict.ok and verdict.changed == [name]
    with pytest.warns(hubdesc.HubDescWarning, match=name):
        module = hubdesc.load(path)
    assert_holds(module, np.load(SAMPLES / "3.3" / "adamw.pdparams.npz"))
    with pytest.raises(hubdesc.IntegrityError, match=name):
        module.save(tmp_path / "m")
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_weights_fail_verify(run, damage):
    path = run / "adamw.pdparams"
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert CliRunner().invoke(app, ["verify", str(path)]).exit_code != 0
    if "end" in damage:
        assert hubdesc.verify(path).changed == [path.name]


def test_the_file_with_the_epoch_does_not_change_the_digest(run):
    module = hubdesc.load(run)
    assert module.desc.extra_info == {"epoch": 3, "metric": 0.5} and not hubdesc.verify(run).extra
    digest = module.digest
    (run / "adamw.pdstates").unlink()
    assert hubdesc.load(run).digest == digest


def test_suffixes_in_upper_case(run):
    lower = hubdesc.load(run).desc
    dump(run / "scheduler.pdparams", {"last_epoch": 3})
    for path in list(run.iterdir()):
        path.rename(path.with_suffix(path.suffix.upper()))
    for path in (run, run / "adamw", run / "adamw.PDPARAMS"):
        assert hubdesc.load(path).desc == lower
    os.truncate(run / "adamw.PDPARAMS", 100)
    with pytest.raises(hubdesc.IntegrityError, match="is cut"):
        hubdesc.load(run)


def test_inspect_compares_namesakes_whole(tmp_path):
    second = ones(1000, 64)
    second[333] = 2
    path = dump(tmp_path / "m.pdparams", {"a": ones(1000, 64), "b": second, TABLE: {"a": "w_0", "b": "w_0"}})
    assert not json.loads(CliRunner().invoke(app, ["inspect", str(path), "--json"]).stdout)["ties"]


@pytest.mark.parametrize("dtype", ["e4m3fn", "e5m2", "e8m0fnu", "e4m3fnuz", "e5m2fnuz"])
def test_float8_in_safetensors(tmp_path, dtype):
    arrays = {"scale": np.array([0.25, 4], getattr(ml_dtypes, f"float8_{dtype}"))}
    save_file(arrays, tmp_path / "m.safetensors")
    module = converted(hubdesc.load(tmp_path / "m.safetensors"), tmp_path / "m")
    assert_holds(module, arrays)
    module.export(tmp_path / "out.safetensors")
    assert_holds(hubdesc.load(tmp_path / "out.safetensors"), arrays)
    with pytest.raises(hubdesc.UnsupportedError, match=dtype):
        module.export(tmp_path / "out.pdparams")


def write_weights(path):
    path.parent.mkdir(exist_ok=True)
    if path.suffix.lower() == ".safetensors":
        save_file({"w": ones(2)}, path)
    else:
        path.write_bytes(pickle.dumps({"w": ones(2)}))


@pytest.mark.parametrize(
    ("name", "index"),
    [
        ("model_state.tp00.pdparams", None),
        ("model_state.tp01_pp12.pdparams", None),
        ("model_state.pp11_moe_sharding03.pdparams", None),
        ("MODEL.SHARD00.PDPARAMS", None),
        ("model_moe00.pdparams", None),
        ("model.moe00.safetensors", None),
        ("tp00.safetensors", None),
        ("model_state_mp_00.pdparams", None),
        ("mp_01/model_state.pdparams", None),
        ("mp_00_sharding_00_pp_01/model.pdparams", None),
        ("model-00001-of-00002.safetensors", None),
        ("model-00001-of-00001.tp00.safetensors", "model.safetensors.index.json"),
        ("model-00001-of-00001.safetensors", "model.safetensors.index.tp00.json"),
    ],
)
def test_a_part_of_a_model_is_not_written_as_a_whole(tmp_path, name, index):
    write_weights(tmp_path / name)
    if index:
        write_index(tmp_path / index, {name: ["w"]})
    with pytest.warns(hubdesc.HubDescWarning, match="one (rank's part|shard) of a model"):
        module = hubdesc.load(tmp_path / (index or name))
    assert_holds(module, {"w": ones(2)})
    for write, target in ((module.save, "m"), (module.export, "m.safetensors")):
        with pytest.raises(hubdesc.UsageError, match="(?s)of a model.*merge"):
            write(tmp_path / target)
        assert not (tmp_path / target).exists()


@pytest.mark.parametrize(
    "stem", ["ernie_moe16", "app00", "model.pp1", "yolo_pp05x", "temp_01", "mp_00/model"]
)
def test_a_name_that_only_resembles_a_ranks(tmp_path, stem):
    write_weights(path := tmp_path / f"{stem}.pdparams")
    assert_holds(converted(hubdesc.load(path), tmp_path / "m"), {"w": ones(2)})


def test_the_first_ranks_folder_is_a_part_only_beside_other_slices(tmp_path, monkeypatch):
    for name in ("mp_00_sharding_00", "mp_00_sharding_01"):
        write_weights(tmp_path / name / "model.pdparams")
    monkeypatch.chdir(tmp_path / "mp_00_sharding_00")
    assert_holds(converted(hubdesc.load("."), tmp_path / "whole"), {"w": ones(2)})
    write_weights(tmp_path / "mp_01_sharding_00" / "model.pdparams")
    with pytest.warns(hubdesc.HubDescWarning), pytest.raises(hubdesc.UsageError, match="mp_00_sharding_00"):
        hubdesc.load(".").save(tmp_path / "m")


def test_an_index_of_all_the_stages_is_a_whole_model(tmp_path):
    shards = {f"model.pp0{stage}.pdparams": [name] for stage, name in enumerate("ab")}
    for shard, (name,) in shards.items():
        dump(tmp_path / "run" / shard, {name: ones(2)})
    write_index(tmp_path / "run" / "model.pdparams.index.json", shards)
    assert list(converted(hubdesc.load(tmp_path / "run"), tmp_path / "m").weights) == ["a", "b"]
