"""The files of a .pdmodel: their names and flags, and that all of them appear or none."""

import dataclasses
import os
import shutil
import tracemalloc

import fsspec
import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from hubdesc.store import system
from tests.examples import ROOT
from tests.formats.pdmodel import cases
from tests.formats.pdmodel.edges import Stored, drawn
from tests.run.fluid.recorded import as_tuple

DATA = ROOT / "tests" / "data"
FILES = ["inference.yml", "m.pdiparams", "m.pdiparams.info", "m.pdmodel"]
IMAGES = drawn(2, 3, 6, 6)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.Dropout(0.3))
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.register_buffer("offset", paddle.full([4], 0.5))

    def forward(self, x):
        features = self.stem(x).mean([2, 3]) + self.offset
        return {"scores": self.second(self.first(features)), "features": features}


def saved(folder, seed):
    paddle.seed(seed)
    net = Net()
    net.stem[0].weight.trainable = False
    (folder / "inference.yml").write_text(f"seed: {seed}")
    spec = [InputSpec([None, 3, None, None], name="image")]
    hubdesc.save(net, folder / "module", input_spec=spec, assets=[folder / "inference.yml"])
    return hubdesc.load(folder / "module")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("old"), 0)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("new"), 1)


def files_in(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def ends(module):
    signature = module.desc.signatures[module.desc.default_signature]
    return [
        (spec.alias or spec.name, spec.shape, spec.dtype) for spec in signature.inputs + signature.outputs
    ]


def test_it_is_read_back_with_its_names_and_flags_and_trains_and_goes_out_again(tmp_path, old):
    old.export(tmp_path / "a" / "m.pdmodel")
    assert list(files_in(tmp_path / "a")) == FILES
    back = hubdesc.load(tmp_path / "a")
    assert ends(back) == ends(old)
    flags = {name: spec.trainable for name, spec in old.desc.params.items() if name not in old.desc.ties}
    assert {name: spec.trainable for name, spec in back.desc.params.items()} == flags
    assert list(back.desc.variables) == ["offset"]
    assert back.desc.internal_names["stem.1.bias"] == "batch_norm2d_0.b_0"

    layer = back.to_layer()
    assert [dropout.p for dropout in layer.dropouts] == [0.3]
    layer.train()
    layer(IMAGES)[0].sum().backward()
    paddle.optimizer.SGD(0.1, parameters=layer.parameters()).step()
    hubdesc.export(layer, tmp_path / "b" / "m.pdmodel")
    layer.eval()
    served = cases.predictor_for(tmp_path / "b" / "m.pdmodel")({"image": IMAGES})
    np.testing.assert_allclose(served, [y.numpy() for y in layer(IMAGES)], rtol=1e-4, atol=1e-5)
    assert not np.allclose(served[0], old.to_layer()(IMAGES)[0].numpy())


@pytest.mark.filterwarnings("ignore::hubdesc.HubDescWarning")
@pytest.mark.parametrize("source", ["exports/2.6/classifier", "exports/3.3/classifier"])
def test_an_export_keeps_its_inputs_and_outputs(tmp_path, source):
    module = hubdesc.load(DATA / source)
    module.export(tmp_path / "m.pdmodel")
    assert ends(hubdesc.load(tmp_path)) == ends(module)
    (spec,) = module.desc.signatures["forward"].inputs
    x = drawn(*(size if size > 0 else 8 for size in spec.shape))
    served = cases.predictor_for(tmp_path / "m.pdmodel")({spec.name: x})
    np.testing.assert_allclose(served, [y.numpy() for y in as_tuple(module.to_layer()(x))], atol=1e-5)


def test_the_same_model_gives_the_same_bytes(tmp_path, old):
    old.export(tmp_path / "a" / "m.pdmodel")
    saved(tmp_path, 0).export(tmp_path / "b" / "m.pdmodel")
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")


def test_one_tensor_is_in_memory_at_a_time(tmp_path):
    weights = [Stored(np.ones(2**18, "float32"))] * 16
    case = cases.built("", lambda g, x, *weights: sum(weights, x), np.ones(1, "float32"), *weights)
    tracemalloc.start()
    try:
        case.write(tmp_path / "m.pdmodel")
        assert tracemalloc.get_traced_memory()[1] < 2 * 2**20
    finally:
        tracemalloc.stop()


def test_only_overwrite_replaces_files_and_others_stay(tmp_path, old, new):
    new.export(tmp_path / "wanted" / "m.pdmodel")
    old.export(path := tmp_path / "served" / "m.pdmodel")
    (path.parent / "notes.txt").write_text("mine")
    before = files_in(path.parent)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        new.export(path)
    path.rename(tmp_path / "aside")
    with pytest.raises(FileExistsError, match=r"(?s)m\.pdiparams.*inference\.yml"):
        new.export(path)
    old.export(path)  # the files that are there are its own
    assert files_in(path.parent) == before
    new.export(path, overwrite=True)
    assert files_in(path.parent) == {**files_in(tmp_path / "wanted"), "notes.txt": b"mine"}


@pytest.mark.parametrize("is_replacing", [False, True])
def test_no_moment_shows_a_mixture_and_a_failure_puts_all_back(tmp_path, monkeypatch, old, new, is_replacing):
    path, move = tmp_path / "served" / "m.pdmodel", system.move
    path.parent.mkdir()
    if is_replacing:
        old.export(path)
    before = files_in(path.parent)
    for failing in range(3):
        moves = []

        def failing_move(source, target, failing=failing, moves=moves):
            assert not path.exists()  # so a writer that is killed here leaves no model
            moves.append(target)
            if len(moves) == failing + 1:
                raise OSError(28, os.strerror(28))
            move(source, target)

        monkeypatch.setattr(system, "move", failing_move)
        with pytest.raises(hubdesc.StorageError):
            new.export(path, overwrite=True)
        assert files_in(path.parent) == before


def test_another_models_files_are_not_replaced(tmp_path, old, new):
    old.export(tmp_path / "a" / "first.pdmodel")
    old.export(tmp_path / "a" / "second.pdmodel")  # which has the same asset
    with pytest.raises(FileExistsError, match=r"(?s)first\.pd.*inference\.yml"):
        new.export(tmp_path / "a" / "second.pdmodel", overwrite=True)
    shutil.copytree(DATA / "exports/3.3/classifier", tmp_path / "b")
    before = files_in(tmp_path / "b")
    with pytest.raises(FileExistsError, match=r"(?s)model\.json.*model\.pdiparams"):
        old.export(tmp_path / "b" / "model.pdmodel", overwrite=True, assets={"inference.yml": None})
    assert files_in(tmp_path / "b") == before


def test_an_asset_may_not_take_the_name_of_an_own_file(tmp_path, old):
    with pytest.raises(hubdesc.UsageError, match=r"M\.pdiparams"):
        old.export(tmp_path / "m.pdmodel", assets={"M.pdiparams": __file__})
    assert not list(tmp_path.iterdir())


def test_only_the_models_own_kinds_of_file_go_along(tmp_path, old):
    old.export(tmp_path / "a" / "m.pdmodel")
    (tmp_path / "a" / "passwords.txt").write_text("secret")
    with pytest.warns(hubdesc.HubDescWarning, match=r"passwords\.txt"):
        hubdesc.load(tmp_path / "a").export(tmp_path / "b" / "m.pdmodel")
    assert list(files_in(tmp_path / "b")) == FILES


def test_a_url(tmp_path, old, new):
    url = f"memory://{tmp_path.name}/m.pdmodel"
    old.export(url)
    new.export(url, overwrite=True)
    new.export(tmp_path / "m.pdmodel")
    stored = fsspec.filesystem("memory").cat(f"/{tmp_path.name}", recursive=True, on_error="omit")
    assert {path.rpartition("/")[2]: data for path, data in stored.items()} == files_in(tmp_path)


def test_a_module_needs_a_graph_and_a_default_entry_point(tmp_path, old):
    hubdesc.save(Net(), tmp_path / "weights")
    with pytest.raises(hubdesc.UnsupportedError, match="no graph"):
        hubdesc.load(tmp_path / "weights").export(tmp_path / "m.pdmodel")
    several = hubdesc.load(DATA / "operator-set-2" / "module")
    several.save(tmp_path / "none", desc=dataclasses.replace(several.desc, default_signature=""))
    with pytest.raises(hubdesc.UsageError, match="default_signature=NAME"):
        hubdesc.load(tmp_path / "none").export(tmp_path / "m.pdmodel")
    several.save(tmp_path / "one", desc=dataclasses.replace(several.desc, default_signature="lu"))
    with pytest.warns(hubdesc.HubDescWarning, match="one entry point, 'lu'"):
        hubdesc.load(tmp_path / "one").export(tmp_path / "m.pdmodel")
