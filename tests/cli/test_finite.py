"""`verify --finite`, and the pins of `verify`, `convert` and `export`."""

import ml_dtypes  # noqa: F401
import numpy as np
import paddle
import pytest

import hubdesc
from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from tests.building import flip, sample, write, write_keys, write_version
from tests.formats.exported.samples import copy_export

NAN = np.float32("nan").tobytes()


@pytest.mark.parametrize(
    "dtype", [name for name in SAFETENSORS_CODES if "float" in name or "complex" in name]
)
def test_every_dtype_that_has_a_nan(run, tmp_path, dtype):
    bad = np.ones(70_000, "float32")
    bad[[0, -1]] = np.nan
    arrays = {
        "ids": np.arange(3),
        "none": np.ones(0, dtype),
        "good": np.ones((), dtype),
        "bad": bad.astype(dtype),
    }
    run("verify", write(tmp_path, arrays))
    assert run("verify", tmp_path, "--finite", status=1).lines[0] == "not finite: bad: 2 NaN of 70,000 values"
    assert hubdesc.verify(tmp_path, finite=True).non_finite == {"bad": {"nan": 2, "inf": 0, "size": 70_000}}


@pytest.mark.parametrize("name", ["m.zip", "m.pdparams", "m.safetensors"])
def test_infinities_in_each_kind_of_file(run, tmp_path, name):
    arrays = {
        "half": np.array([np.inf, -np.inf, np.nan]).astype("bfloat16"),
        "complex": np.complex64([complex(1, np.inf), 3e38 + 3e38j]),
        "large": np.float64([1.7e308, 1.7e308]),
    }
    run("convert" if name == "m.zip" else "export", write(tmp_path / "m", arrays), tmp_path / name)
    assert run("verify", tmp_path / name, "--finite", "--json", status=1).json["non_finite"] == {
        "half": {"nan": 1, "inf": 2, "size": 3},
        "complex": {"nan": 0, "inf": 1, "size": 2},
    }


def test_an_export_and_a_paddlehub_module(run, tmp_path):
    export, hub = copy_export("2.6", "classifier", tmp_path / "e"), sample("lac_mini", tmp_path)
    for path, file in ((export, "model.pdiparams"), (hub, "model/@HUB_lac_mini@crfw")):
        run("verify", path, "--finite")
        (path / file).write_bytes((path / file).read_bytes()[:-4] + NAN)
        assert ": 1 NaN of" in run("verify", path, "--finite", status=1).out


def test_the_state_of_a_run(run, tmp_path):
    model, average = paddle.nn.Linear(2, 2), paddle.nn.Linear(1, 1)
    optimizer = paddle.optimizer.Adam(parameters=model.parameters())
    (
        model.bias * 1e30
    ).sum().backward()  # its square overflows the second moment, and the weights stay finite
    optimizer.step()
    average.bias.set_value(np.float32([np.nan]))
    hubdesc.save(model, tmp_path / "m", optimizer=optimizer, state={"ema": average})
    found = hubdesc.verify(tmp_path / "m", finite=True).non_finite
    assert [name.partition("/")[0] for name in found] == ["optimizer_state", "state_tensors"]
    paddle.save(model.state_dict(), str(tmp_path / "a.pdparams"))
    paddle.save(optimizer.state_dict(), str(tmp_path / "a.pdopt"))
    assert "optimizer_state/bias" in run("verify", tmp_path / "a.pdparams", "--finite", status=1).out


def test_an_adapter_says_what_it_could_not_read(run, tmp_path):
    base, adapter, model = tmp_path / "base", tmp_path / "adapter", paddle.nn.Linear(2, 2)
    model.weight.set_value(np.full((2, 2), np.inf, "float32"))
    hubdesc.save(model, base)
    model.bias.set_value(np.float32([np.nan, 1]))
    hubdesc.save(model, adapter, base=base)
    alone = hubdesc.verify(adapter, finite=True)
    assert list(alone.non_finite) == ["bias"] and "borrows were not searched" in alone.notes[-1]
    assert list(hubdesc.verify(adapter, finite=True, base=base).non_finite) == ["weight", "bias"]
    result = run("inspect", adapter, "--stats", "--json")
    assert list(result.json["stats"]) == ["bias"] and "--base" in result.err
    assert run("inspect", adapter, "--stats", "--json", "--base", base).json["stats"]["weight"]["inf"] == 4


def test_damage_is_still_reported_and_a_bare_descriptor_does_not_pass(run, tmp_path):
    (bare := tmp_path / "bare.pb").write_bytes(hubdesc.ModuleDesc().to_bytes())
    assert "no weights" in run("verify", bare, "--finite", status=2).err
    flip(next(write_version(tmp_path / "m", 1).glob("weights-*")), -1)
    assert "damage kept the weights" in run("verify", tmp_path / "m", "--finite", status=1).out


@pytest.mark.parametrize("name", ["m", "m.tar.gz", "m.safetensors"])
def test_a_digest(run, tmp_path, name):
    path, out = tmp_path / name, tmp_path / "out.safetensors"
    run("export" if name.endswith("tensors") else "convert", write_version(tmp_path / "first", 1), path)
    digest, other = run("verify", path, "--json").json["digest"], "0" * 64
    run("verify", path, "--digest", digest.upper() + "\r\n")
    assert f"is {digest}, not the pinned {other}" in run("verify", path, "--digest", other, status=1).out
    assert hubdesc.verify(path, digest=digest) and not hubdesc.verify(path, digest=other)
    for command in ("convert", "export"):
        for wrong in (other, "", digest[:16]):
            run(command, path, out, "--digest", wrong, status=2)
        assert not out.exists()
    assert "64 hexadecimal" in run("verify", path, "--digest", "", status=2).err
    run("convert", path, tmp_path / "out", "--digest", digest)


def test_a_pin_names_the_files_that_it_does_not_cover(run, tmp_path):
    export = copy_export("2.6", "classifier", tmp_path / "e")
    (export / "conf").mkdir()
    (export / "conf/word.dic").write_text("a")
    digest = hubdesc.load(export).digest
    assert "does not cover the file conf/word.dic" in run("verify", export, "--digest", digest).out
    assert "conf/word.dic" in run("convert", export, tmp_path / "out", "--digest", digest).err


def test_convert_demands_the_signature(run, tmp_path):
    path, out, (private, public) = (
        write_version(tmp_path / "m", 1),
        tmp_path / "out",
        write_keys(tmp_path, "k"),
    )
    assert "no signature" in run("convert", path, out, "--key", public, status=2).err
    run("export", path, foreign := tmp_path / "w.pdparams")
    assert "can be signed" in run("convert", foreign, out, "--key", public, status=2).err
    run("sign", path, "--key", private)
    for wrong in (write_keys(tmp_path, "other")[1], ""):
        run("convert", path, out, "--key", wrong, status=2)
    assert not out.exists()
    run("convert", path, out, "--key", public)
    run("verify", out, "--key", public)
    flip(next(path.glob("weights-*")), -1)
    run("convert", path, tmp_path / "damaged", "--key", public, status=2)
