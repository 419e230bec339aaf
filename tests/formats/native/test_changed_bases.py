"""An adapter needs the tensors that it borrows, and nothing else of its base."""

import dataclasses
import shutil

import numpy as np
import paddle
import pytest
from paddle import nn

import hubdesc
from hubdesc.cli.changing import edit
from hubdesc.descriptor import wire_form
from hubdesc.store.cache import Cache
from hubdesc.testing import assert_same


@pytest.fixture
def model():
    return nn.Sequential(("head", nn.Linear(4, 4)), ("body", nn.Linear(4, 4)))


def nudge(tensor):
    tensor.set_value(tensor + 1)


def save_adapter(model, path, base):
    """Returns the weights that it must give."""
    nudge(model.head.weight)
    hubdesc.save(model, path, base=base)
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


def forget_the_borrowed_digest(adapter):
    """Version 2 has only the base's own."""
    desc, manifest = wire_form.read(hubdesc.ModuleDesc, (adapter / "hubdesc.pb").read_bytes(), None, 10**8)
    manifest = dataclasses.replace(manifest, base=dataclasses.replace(manifest.base, borrowed=b""))
    (adapter / "hubdesc.pb").write_bytes(wire_form.write(desc, manifest, None, 10**8))


def save_optimizer(model, path):
    optimizer = paddle.optimizer.Adam(0.0, parameters=model.parameters())
    model(paddle.ones([1, 4])).sum().backward()
    optimizer.step()
    paddle.save(optimizer.state_dict(), str(path))


@pytest.fixture
def base(tmp_path, model):
    paddle.save(model.state_dict(), str(tmp_path / "base/best.pdparams"))
    (tmp_path / "base/train.log").write_text("epoch 1")
    return tmp_path / "base"


@pytest.mark.filterwarnings("ignore::hubdesc.HubDescWarning")
def test_the_base_may_change_in_all_but_the_borrowed_tensors(tmp_path, model, base):
    save_optimizer(model, base / "best.pdopt")
    wanted = save_adapter(model, tmp_path / "adapter", base)
    (base / "README.md").write_text("A card")
    (base / "train.log").write_text("done")
    (base / "best.pdopt").unlink()
    hubdesc.load(base).save(tmp_path / "converted.zip")
    edit(str(tmp_path / "converted.zip"), info=["version=2"], freeze=True)
    nudge(model.head.weight)
    hubdesc.save(model, tmp_path / "other head")
    for given in (base, base / "best.pdparams", tmp_path / "converted.zip", tmp_path / "other head"):
        assert_same(hubdesc.load(tmp_path / "adapter", base=given).weights, wanted)
        assert hubdesc.verify(tmp_path / "adapter", base=given).ok


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("fault", ["a value", "swapped", "missing", "dtype"])
def test_a_base_with_other_tensors_is_refused(tmp_path, model, base, fault, version):
    nudge(model.body.bias)
    paddle.save(state := {n: t.numpy() for n, t in model.state_dict().items()}, str(base / "best.pdparams"))
    save_adapter(model, tmp_path / "adapter", base)
    if version == 2:
        forget_the_borrowed_digest(tmp_path / "adapter")
    if fault == "a value":
        state["body.weight"][3, 3] = np.nextafter(state["body.weight"][3, 3], np.float32(9))
    elif fault == "swapped":
        state["body.bias"], state["head.bias"] = state["head.bias"], state["body.bias"]
    elif fault == "missing":
        del state["body.bias"]
    else:
        state["head.bias"] = state["head.bias"].view("int32")
    paddle.save(state, str(base / "best.pdparams"))
    with pytest.raises(hubdesc.IntegrityError, match="needs the base"):
        hubdesc.load(tmp_path / "adapter", base=base)


def test_an_adapter_of_version_2_survives_files_that_were_added(tmp_path, model, base):
    wanted = save_adapter(model, tmp_path / "adapter", base)
    forget_the_borrowed_digest(tmp_path / "adapter")
    for name in ("README.md", "LICENSE"):
        (base / name).write_text(name)
    save_optimizer(model, base / "best.pdopt")
    assert_same(hubdesc.load(tmp_path / "adapter", base=base).weights, wanted)
    (base / "train.log").write_text("its old bytes are gone, so nothing can be proven")
    with pytest.raises(hubdesc.IntegrityError, match="version 2"):
        hubdesc.load(tmp_path / "adapter", base=base)


def test_an_adapter_that_borrows_nothing_needs_no_base(tmp_path, model):
    hubdesc.save(nn.Linear(2, 2), tmp_path / "base")
    hubdesc.save(model, tmp_path / "adapter", base=tmp_path / "base")
    assert_same(hubdesc.load(tmp_path / "adapter"), model)


def test_an_adapter_does_not_replace_its_base_after_an_edit(tmp_path, model):
    hubdesc.save(model, tmp_path / "base")
    loaded = hubdesc.load(tmp_path / "base")
    edit(str(tmp_path / "base"), info=["version=2"])
    with pytest.raises(FileExistsError, match="the base is here"):
        hubdesc.save(model, tmp_path / "base", base=loaded, overwrite=True)


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_base_at_a_url_serves_offline_once_it_has_served(tmp_path, model, is_edited):
    store, url = pytest.importorskip("fsspec").filesystem("memory"), f"memory://{tmp_path.name}/base"
    hubdesc.save(model, url)
    wanted = save_adapter(model, tmp_path / "adapter", url)
    if is_edited:
        edit(url, info=["version=2"])
    options = {"base": url, "cache_dir": tmp_path / "cache"}
    assert_same(hubdesc.load(tmp_path / "adapter", **options).weights, wanted)
    assert [module.is_pinned for module in Cache(tmp_path / "cache").modules()] == [True]
    store.rm(url, recursive=True)
    assert_same(hubdesc.load(tmp_path / "adapter", **options).weights, wanted)


@pytest.mark.parametrize("way", ["module", "path", "url"])
def test_pruning_keeps_one_step_with_the_borrowed_tensors(tmp_path, model, way):
    place = f"memory://{tmp_path.name}/run" if way == "url" else tmp_path / "run"
    with hubdesc.Checkpoints(place, model, keep=1) as run:
        run.save(1)
        run.wait()
        nudge(model.head.bias)  # in step 1 it has the values of body.bias
        wanted = save_adapter(
            model, tmp_path / "adapter", place / "step-00000001" if way == "path" else run.load(1)
        )
        run.save(2)
        assert run.steps == [2]
        assert_same(hubdesc.load(tmp_path / "adapter", base=run.load(2)).weights, wanted)
    with hubdesc.Checkpoints(place, model, keep=1) as run:
        run.resume()
        for step in (3, 4):
            nudge(model.body.weight)
            run.save(step)
        assert run.steps == [2, 4]
        assert_same(hubdesc.load(tmp_path / "adapter", base=run.load(2)).weights, wanted)


def test_deleting_the_note_lets_the_step_go(tmp_path, model):
    with hubdesc.Checkpoints(tmp_path / "run", model, keep=1) as run:
        run.save(1)
        save_adapter(model, tmp_path / "adapter", run.load(1))
        nudge(model.body.weight)
        run.save(2)
        assert run.steps == [1, 2]
        (note,) = (tmp_path / "run").glob("adapter-*.json")
        note.unlink()
        run.save(3)
        assert run.steps == [3]


def test_a_step_that_was_copied_out_of_its_run_gets_no_note(tmp_path, model):
    with hubdesc.Checkpoints(tmp_path / "run", model) as run:
        run.save(1)
    save_adapter(
        model, tmp_path / "adapter", shutil.copytree(tmp_path / "run/step-00000001", tmp_path / "best")
    )
    assert list(tmp_path.rglob("adapter-*")) == []
