import gc
import io
import tempfile

import numpy as np
import paddle
import pytest
from paddle import nn

import hubdesc
from hubdesc.testing import assert_same
from tests.building import flip


@pytest.fixture
def plain():
    return nn.Sequential(("a", nn.Linear(64, 64)), ("b", nn.Linear(64, 64)))


@pytest.fixture
def tuned(plain):
    """The base's tensors under other names, one of them changed, and a new one that is tied."""
    model = nn.LayerDict(
        {"wrapped": nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)), "head": nn.Linear(64, 2)}
    )
    model["again"] = model["head"]
    for target, source in zip(model["wrapped"].parameters(), plain.parameters(), strict=True):
        target.set_value(source)
    model["wrapped"][1].bias.set_value(np.ones(64, "float32"))
    return model


@pytest.fixture
def paths(tmp_path, plain, tuned):
    hubdesc.save(plain, tmp_path / "base")
    hubdesc.save(tuned, tmp_path / "adapter", base=tmp_path / "base")
    return tmp_path / "base", tmp_path / "adapter"


@pytest.mark.parametrize("name", ["base", "base.zip", "base.pdparams", "base.safetensors"])
def test_an_adapter_holds_only_what_its_base_lacks(tmp_path, plain, tuned, name):
    hubdesc.save(plain, tmp_path / "whole")
    base, whole = tmp_path / name, hubdesc.load(tmp_path / "whole")
    (whole.export if name.endswith(("params", "tensors")) else whole.save)(base)
    hubdesc.save(tuned, tmp_path / "adapter", base=base)
    assert sum(file.stat().st_size for file in (tmp_path / "adapter").iterdir()) < 2500
    for given in (base, hubdesc.load(base), *([io.BytesIO(base.read_bytes())] if base.is_file() else [])):
        assert_same(hubdesc.load(tmp_path / "adapter", base=given), tuned)


def test_converting_with_the_base_gives_a_whole_module(tmp_path, paths, tuned):
    base, adapter = paths
    hubdesc.load(adapter, base=base).save(tmp_path / "merged")
    hubdesc.save(tuned, tmp_path / "direct")
    assert hubdesc.load(tmp_path / "merged").digest == hubdesc.load(tmp_path / "direct").digest


def test_a_wrong_or_absent_base_gives_the_digest_wanted(tmp_path, paths):
    base, adapter = paths
    hubdesc.save(nn.Linear(2, 2), tmp_path / "other")
    for wrong in (None, tmp_path / "other", hubdesc.load(tmp_path / "other"), tmp_path / "nothing"):
        with pytest.raises(hubdesc.HubDescError, match=hubdesc.load(base).digest):
            hubdesc.load(adapter, base=wrong)


def test_damage_in_the_base_is_found(tmp_path, paths, tuned):
    base, adapter = paths
    assert hubdesc.verify(adapter).ok
    assert "base was not checked" in hubdesc.verify(adapter).notes[0]
    assert hubdesc.verify(adapter, base=base).notes == []
    flip(next(base.glob("weights-*")), -300)
    unverified = hubdesc.load(base, verify=False)
    with pytest.raises(hubdesc.IntegrityError):
        hubdesc.load(adapter, base=unverified).restore(tuned)
    with pytest.raises(hubdesc.IntegrityError):
        hubdesc.save(tuned, tmp_path / "second", base=hubdesc.load(base, verify=False))


def test_verify_reports_a_wrong_or_damaged_base(tmp_path, paths):
    base, adapter = paths
    loaded = hubdesc.load(base)
    hubdesc.save(nn.Linear(2, 2), tmp_path / "other")
    flip(next(base.glob("weights-*")), -300)
    for given in (tmp_path / "other", base, loaded):
        verdict = hubdesc.verify(adapter, base=given)
        assert not verdict.ok and verdict.changed == ["the base"]
    assert loaded.digest in hubdesc.verify(adapter, base=tmp_path / "other").reasons["the base"]
    with pytest.raises(FileNotFoundError):
        hubdesc.verify(adapter, base=tmp_path / "nothing")


def test_an_adapter_never_replaces_its_base(paths, plain, tuned):
    base, _ = paths
    with pytest.raises(FileExistsError, match="the base is here"):
        hubdesc.save(tuned, base, base=hubdesc.load(base), overwrite=True)
    assert_same(hubdesc.load(base), plain)


def test_an_adapter_can_be_a_base_and_can_hold_no_tensor(tmp_path, paths, tuned):
    base, adapter = paths
    first = hubdesc.load(adapter, base=base)
    hubdesc.select(tuned, "head").freeze()
    hubdesc.save(tuned, tmp_path / "second", base=first)
    assert [file.name for file in (tmp_path / "second").iterdir()] == ["hubdesc.pb"]
    assert_same(hubdesc.load(tmp_path / "second", base=first), tuned)


def test_equal_bytes_of_another_shape_are_stored(tmp_path):
    zeros = paddle.ParamAttr(initializer=nn.initializer.Constant(0))
    hubdesc.save(nn.Linear(2, 3, zeros, False), tmp_path / "base")
    hubdesc.save(nn.Linear(3, 2, zeros, False), tmp_path / "adapter", base=tmp_path / "base")
    assert hubdesc.load(tmp_path / "adapter", base=tmp_path / "base").weights["weight"].shape == (3, 2)


def test_a_base_for_a_whole_module_is_reported(paths):
    with pytest.warns(hubdesc.HubDescWarning, match="base= was not used"):
        hubdesc.load(paths[0], base=paths[0])


def test_an_archive_that_was_verified_or_served_as_a_base_leaves_no_scratch(
    tmp_path, plain, tuned, monkeypatch
):
    base, adapter, scratch = tmp_path / "base.zip", tmp_path / "adapter.zip", tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    hubdesc.save(plain, base)
    gc.disable()
    try:
        for use in (
            lambda: hubdesc.save(tuned, adapter, base=base),
            lambda: hubdesc.load(adapter, base=base).restore(tuned),
            lambda: hubdesc.verify(adapter, base=base),
            lambda: hubdesc.verify(base),
        ):
            use()
            assert list(scratch.rglob("*.safetensors")) == []
    finally:
        gc.enable()
