"""`convert=`, and what of `layout="torch"` needs no PyTorch to check. tests/slow/torch has the rest."""

import tracemalloc

import numpy as np
import paddle
import pytest
from paddle import nn
from safetensors.numpy import load_file

import hubdesc
from hubdesc import MismatchError, Report, UsageError
from tests.examples import ROOT

FUSED = np.arange(12, dtype="float32").reshape(2, 6)


def three(size=2):
    return nn.LayerDict({name: nn.Linear(size, size, bias_attr=False) for name in "qkv"})


def split(name, array):
    return dict(zip(("q.weight", "k.weight", "v.weight"), np.split(array, 3, axis=1), strict=True))


def values_of(model):
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


def test_one_tensor_becomes_several_or_none(values_only):
    module, model = values_only({"qkv": FUSED, "junk": FUSED}), three()
    report = module.restore(model, convert=lambda name, array: split(name, array) if name == "qkv" else {})
    assert report == Report() and len(report.loaded) == 3
    assert model.k.weight.tolist() == FUSED[:, 2:4].tolist()


def test_each_tensor_is_converted_once_so_a_function_may_keep_state(saved):
    source, seen, model = three(), [], nn.Linear(2, 6, bias_attr=False)

    def join(name, array):
        seen.append(array)
        return {"weight": np.concatenate(seen, axis=1)} if len(seen) == 3 else {}

    saved(source).restore(model, convert=join)
    assert len(seen) == 3 and model.weight[:, 2:4].tolist() == source.k.weight.tolist()


def test_results_pass_rename_and_layout_by(values_only):
    square, model = FUSED[:, :2].copy(), three()
    module = values_only(dict.fromkeys(("old.q.weight", "old.k.weight", "extra"), square), layout="torch")

    def convert(name, array):
        array *= 2  # which must not reach the tensors that it leaves
        return {"v.weight": array} if name == "extra" else None

    with pytest.raises(MismatchError, match='layout="torch"'):
        module.restore(model, convert=convert, rename={"old": ""})
    module.restore(model, convert=convert, rename={"old": "", "extra": "lost"}, layout="torch")
    assert (model.q.weight.tolist(), model.v.weight.tolist()) == (square.T.tolist(), (2 * square).tolist())


def test_results_are_excluded_resized_and_cast_like_any_others(values_only):
    module, model = values_only({"qkv": FUSED.astype("float16")}), three(3)
    before = model.q.weight.tolist()
    module.restore(model, convert=split, exclude="q", resize="qkv", cast=True)
    assert (model.q.weight.tolist(), model.v.weight[:2, :2].tolist()) == (before, FUSED[:, 4:].tolist())


@pytest.mark.parametrize(
    ("last", "error", "cause"),
    [
        (lambda array: 1 / 0, ZeroDivisionError, "zero"),
        (lambda array: array, UsageError, "None or a mapping"),
        (lambda array: {"v.weight": array.tolist()}, UsageError, "NumPy arrays"),
        (lambda array: {"v.weight": array.astype(str)}, UsageError, "of numbers"),
        (lambda array: {"q.weight": array}, UsageError, "for both"),
        (lambda array: {"k.weight": array}, UsageError, "land on one"),
        (lambda array: {"v.weight": array[:1]}, MismatchError, r"stored as float32 \[1, 2\]"),
        (lambda array: {"v.weight": array.astype("float64")}, MismatchError, "cast=True"),
        (lambda array: {"v.weight": array, "x.weight": array}, MismatchError, "x.weight: unexpected"),
        (lambda array: {}, MismatchError, "v.weight: missing"),
    ],
)
def test_a_bad_result_changes_nothing(saved, last, error, cause):
    model, rules = three(), {"q.weight": lambda a: {"q.weight": a + 1}, "k.weight": lambda a: None}
    before = values_of(model)
    with pytest.raises(error, match=cause):
        saved(three()).restore(model, convert=lambda name, array: rules.get(name, last)(array))
    assert values_of(model) == before


@pytest.mark.parametrize("factor", [1, 2])
def test_attributes_and_ties_follow(saved, factor):
    source, model = three(), three()
    source.k.weight, source.v.weight.trainable = source.q.weight, False
    saved(source).restore(model, convert=lambda name, array: {name: (array * factor).astype(">f4")})
    assert model.k.weight is model.q.weight and not model.v.weight.trainable
    assert model.k.weight.tolist() == (source.q.weight * factor).tolist()


def test_the_optimizer_state_of_a_changed_tensor_starts_anew(saved):
    source, model = three(), three()
    first, second = (paddle.optimizer.Adam(parameters=each.parameters()) for each in (source, model))
    sum(param.sum() for param in source.parameters()).backward()
    first.step()
    with pytest.warns(hubdesc.HubDescWarning, match="(?s)starts anew.*q.weight"):
        saved(source, optimizer=first).restore(
            model, optimizer=second, convert=lambda name, a: {name: a[::-1] if name == "q.weight" else a}
        )
    moments = [second.state_dict().get(f"{model[name].weight.name}_moment1_0") for name in "qk"]
    assert (moments[0] is None or not moments[0].any()) and moments[1].all()


def test_one_tensor_is_in_memory_at_a_time(saved):
    module, model = saved(three(1024)), three(1024)
    tracemalloc.start()
    module.restore(model, convert=lambda name, array: {name: array.T})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * 4 * 2**20
    assert np.array_equal(model.v.weight.numpy(), module.weights["v.weight"].T)


def test_a_pytorch_file_is_never_taken_silently_as_it_is():
    module = hubdesc.load(ROOT / "tests/data/pytorch/lightning.ckpt")
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1D(3))
    with pytest.raises(MismatchError, match='layout="torch"'):
        module.restore(model, strict=False)
    with pytest.raises(UsageError, match="PyTorch's optimizers"):
        module.restore(model, layout="torch", optimizer=paddle.optimizer.Adam(parameters=model.parameters()))
    module.restore(model, layout="torch")
    assert model[0].weight.tolist() == np.arange(9).reshape(3, 3).T.tolist()


def exported(model, path, **options):
    hubdesc.export(model, path / "out.safetensors", overwrite=True, **options)
    return load_file(path / "out.safetensors")


def test_attention_goes_out_fused_and_comes_back(tmp_path):
    source, model = (nn.TransformerDecoderLayer(4, 2, 4) for _ in range(2))
    fused = exported(source, tmp_path, layout="torch", rename={"": "net"})[
        "net.multihead_attn.in_proj_weight"
    ]
    assert fused[4:8].tolist() == source.cross_attn.k_proj.weight.T.tolist()
    hubdesc.load(tmp_path / "out.safetensors").restore(model, layout="torch", rename={"net": ""})
    assert values_of(model) == values_of(source)


def test_attention_goes_out_apart_under_other_names(tmp_path):
    layer, names = nn.MultiHeadAttention(4, 2), {f"{each}_proj": each for each in "qkv"}
    assert (
        exported(layer, tmp_path, layout="torch", rename=names)["k.weight"].tolist()
        == layer.k_proj.weight.T.tolist()
    )
    with pytest.raises(UsageError, match="in_proj_weight"):
        exported(layer, tmp_path, layout="torch", select="q_proj")


def test_export_selects_and_converts_and_leaves_the_model(tmp_path):
    model = three()
    before = values_of(model)

    def convert(name, array):
        array += 1
        return {"other": array.T} if name == "q.weight" else None

    arrays = exported(model, tmp_path, select=["q", "k"], convert=convert, rename=str.upper)
    expected = {"K.WEIGHT": before["k.weight"], "other": (model.q.weight.T + 1).tolist()}
    assert {name: array.tolist() for name, array in arrays.items()} == expected and values_of(model) == before
    with pytest.raises(UsageError, match="land on one"):
        exported(model, tmp_path, rename={"q": "k"})
    with pytest.raises(hubdesc.UnsupportedError, match="PyTorch's layout"):
        hubdesc.export(model, tmp_path / "out.pdparams", layout="torch")


def test_a_pdparams_keeps_the_ties_of_renamed_tensors(tmp_path):
    model = three()
    model.k.weight = model.q.weight
    hubdesc.export(model, tmp_path / "out.pdparams", rename={"": "net"})
    assert hubdesc.load(tmp_path / "out.pdparams").desc.ties == {"net.k.weight": "net.q.weight"}


def test_a_merged_layer_goes_out_only_in_part(tmp_path):
    class LoraLinear(nn.Linear):
        merged = True

    layer = LoraLinear(2, 2)
    layer.lora_A = layer.create_parameter([2, 1])
    assert list(exported(layer, tmp_path, layout="torch", select="lora_A")) == ["lora_A"]
    with pytest.raises(hubdesc.UnsupportedError, match="merged"):
        exported(layer, tmp_path, layout="torch")


def test_a_linear_that_computes_its_own_norm_is_transposed(values_only):
    layer, square = nn.Linear(2, 2, bias_attr=False), FUSED[:, :2].copy()
    layer.weight_v = layer.create_parameter([2, 2])
    values_only({"weight": square, "weight_v": square}).restore(layer, layout="torch")
    assert layer.weight_v.tolist() == square.T.tolist()
