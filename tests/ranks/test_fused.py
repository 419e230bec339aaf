"""A fused weight keeps its tensor-parallel degree, and any other moves."""

import sys

import pytest

import hubdesc
from hubdesc.descriptor.fused import fused_names
from hubdesc.descriptor.manifest import Cut
from tests.model.models import values
from tests.ranks.fused import FUSED, ORDINARY, build
from tests.ranks.launching import Launch

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Paddle for Windows has no gloo")

SCENARIOS = ["ranks.fused:save_and_restore", "ranks.fused:cut_a_plain_model"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fused")
    for kind in FUSED | ORDINARY:
        hubdesc.save(build(kind), folder / f"plain-{kind}")
    return folder


@pytest.fixture(scope="module")
def two(folder):
    return Launch(2, folder, SCENARIOS)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_two_ranks(two, scenario):
    two.check(scenario)


@pytest.mark.parametrize("kind", FUSED)
def test_one_process_refuses_it_after_converting_too(folder, two, tmp_path, kind):
    hubdesc.load(folder / kind).save(tmp_path / "copy.zip", max_shard_size=100)
    module, model, name = hubdesc.load(tmp_path / "copy.zip"), build(kind), FUSED[kind][0]
    before = values(model)
    with pytest.raises(hubdesc.MismatchError, match="2 when saved, 1 here") as caught:
        module.restore(model, strict=False)
    assert (set(caught.value.mismatched), values(model)) == ({f"{name}.weight", f"{name}.bias"}, before)
    assert module.restore(model, exclude=name).loaded == ("out.weight", "out.bias")
    module.restore(model, layout="paddle")
    assert model[name].weight.tolist() == module.weights[f"{name}.weight"].tolist()


@pytest.mark.parametrize("kind", FUSED)
def test_it_is_exported_only_once_it_is_packed(folder, two, tmp_path, kind):
    module = hubdesc.load(folder / kind)
    with pytest.raises(hubdesc.UnsupportedError, match=r"(?s)fused.*hubdesc\.pack"):
        module.export(tmp_path / "m.safetensors")
    hubdesc.pack(module.desc, module.weights, tmp_path / "packed")
    hubdesc.load(tmp_path / "packed").export(tmp_path / "m.safetensors")
    assert hubdesc.load(tmp_path / "m.safetensors").weights.keys() == module.weights.keys()


@pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")
@pytest.mark.parametrize("kind", ORDINARY)
def test_any_other_weight_moves_and_is_exported(folder, two, tmp_path, kind):
    module, model = hubdesc.load(folder / kind), build(kind)
    module.export(tmp_path / "m.pdparams")
    for each in (module, hubdesc.load(tmp_path / "m.pdparams")):
        each.restore(model)
        assert values(model) == {name: array.tobytes() for name, array in module.weights.items()}


def test_an_entry_of_state_with_each_ranks_slices_is_refused(folder, two):
    model = build("narrower")
    with pytest.raises(hubdesc.MismatchError, match=r"(?s)average.*another layout.*without state="):
        hubdesc.load(folder / "with-average").restore(model, state={"average": model.out})


def test_which_weights_of_a_decoder_count_as_fused():
    columns, rows = (1, 2), (2, 1)
    layers = {
        "embed": (100, 8, rows),
        "0.attention.q_proj": (8, 8, columns),
        "0.attention.k_proj": (8, 2, columns),
        "0.attention.o_proj": (8, 8, rows),
        "0.mlp.dense_h_to_4h": (8, 64, columns),
        "0.mlp.dense_4h_to_h": (32, 8, rows),
        "1.attention.self.joint": (8, 12, columns),
        "1.attention.output.dense": (8, 8, rows),
        "1.mlp.lin_proj": (8, 32, columns),
        "1.mlp.down_proj": (32, 8, rows),
        "1.mlp.gate_up_fused_proj": (8, 64, columns),
        "lm_head": (8, 100, columns),
    }
    cuts = {f"{name}.weight": Cut(grid, by_layer=True) for name, (*_, grid) in layers.items()}
    shapes = {f"{name}.weight": (height, width) for name, (height, width, _) in layers.items()}
    fused = ["0.mlp.dense_h_to_4h", "1.attention.self.joint", "1.mlp.gate_up_fused_proj"]
    assert fused_names(cuts, shapes) == [f"{name}.weight" for name in fused]
