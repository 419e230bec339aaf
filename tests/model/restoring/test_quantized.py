"""A quantizer's integer codes reach only a model that decodes them."""

import ml_dtypes
import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.quantization.quanters.abs_max import FakeQuanterWithAbsMaxObserverLayer
from paddle.static import InputSpec

import hubdesc
from hubdesc.wire import fluid_pb2
from tests.formats.exported.samples import EXPORTS
from tests.model.models import group, state
from tests.run.pir.helpers import assert_close, random_tensor
from tests.run.pir.test_detection_and_quantization import trained_with_quantization

OLD = EXPORTS.parent / "quantized-1.8"
SPEC = [InputSpec([5, 4])]


def convnet():
    return nn.Sequential(
        nn.Conv2D(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(4, 2)
    )


def perceptron():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))


@pytest.fixture
def quantized(monkeypatch):
    monkeypatch.setattr(FakeQuanterWithAbsMaxObserverLayer, "zero_points", lambda _: 0.0)  # convert needs one

    def build():
        qat, model = trained_with_quantization()
        model = qat.convert(model)
        model.eval()
        return model

    return build


def as_json(model, folder):
    paddle.jit.save(model, str(folder / "net"), input_spec=SPEC)
    return hubdesc.load(folder)


def as_pdmodel(folder, chain):
    """The float sample, with its last weight passed through a chain of operators."""
    program = fluid_pb2.ProgramDesc.FromString((OLD / "float" / "__model__").read_bytes())
    block = program.blocks[0]
    ops, name = list(block.ops), "4.weight"
    place = next(i for i, op in enumerate(ops) if op.type == "mul")
    for number, (kind, flags) in enumerate(chain):
        op = fluid_pb2.OpDesc(type=kind)
        op.inputs.add(parameter="X", arguments=[name])
        slots = ["Scale", "ZeroPoint"] if kind.endswith("linear") else ["Scale"] * kind.endswith("max_abs")
        op.inputs.extend(fluid_pb2.OpDesc.Slot(parameter=slot, arguments=["4.bias"]) for slot in slots)
        op.outputs.add(
            parameter="Y" if kind.endswith("linear") else "Out", arguments=[name := f"step_{number}"]
        )
        block.vars.add(name=name, type=next(each.type for each in block.vars if each.name == "4.weight"))
        op.attrs.extend([fluid_pb2.OpDesc.Attr(name="out_dtype", type=0, i=5)] * (kind == "cast"))
        op.attrs.extend(fluid_pb2.OpDesc.Attr(name=flag, type=6, b=True) for flag in flags)
        ops.insert(place + number, op)
    next(slot for slot in ops[place + len(chain)].inputs if slot.parameter == "Y").arguments[:] = [name]
    del block.ops[:]
    block.ops.extend(ops)
    folder.mkdir()
    (folder / "net.pdmodel").write_bytes(program.SerializeToString())
    records = [(OLD / "float" / name).read_bytes() for name in ("0.bias", "0.weight", "4.bias", "4.weight")]
    (folder / "net.pdiparams").write_bytes(b"".join(records))
    return hubdesc.load(folder)


def assert_kept_from(module, model, folder, names, **pairing):
    module.save(folder / "converted")
    before = state(model)
    for source in (module, hubdesc.load(folder / "converted")):
        for options in ({}, {"strict": False}, {"strict": False, "cast": True, "exclude": "*.bias"}):
            with pytest.raises(hubdesc.MismatchError, match=r"(?s)quantized.*to_layer") as caught:
                source.restore(model, **options, **pairing)
            assert sorted(caught.value.mismatched) == names
        with pytest.raises(hubdesc.MismatchError, match="quantized"):
            source.restore(group(body=model), rename={"": "body"}, strict=False, attributes=False)
        for file in (folder / "w.pdparams", folder / "w.safetensors"):
            with pytest.raises(hubdesc.UnsupportedError, match="quantized"):
                source.export(file)
            assert not file.exists()
    assert state(model) == before


@pytest.mark.parametrize("name", ["calibrated", "weights_only"])
def test_the_codes_of_paddle_1(tmp_path, name):
    assert_kept_from(hubdesc.load(OLD / name), convnet(), tmp_path, ["0.weight", "4.weight"])


@pytest.mark.parametrize("before", [[], [("cast", [])]])
def test_the_codes_of_a_pdmodel(tmp_path, before):
    module = as_pdmodel(tmp_path / "export", [*before, ("dequantize_linear", [])])
    assert_kept_from(module, convnet(), tmp_path, ["4.weight"])


def test_the_codes_of_a_json_export(tmp_path, quantized):
    module = as_json(quantized(), tmp_path / "export")
    assert_kept_from(module, perceptron(), tmp_path, ["0.weight", "2.weight"], match="internal")
    with pytest.raises(hubdesc.MismatchError, match="quantized"):  # it would quantize the codes again
        module.restore(trained_with_quantization()[1], strict=False)


def test_the_codes_of_a_saved_layer(tmp_path, quantized, saved):
    module = saved(as_json(quantized(), tmp_path / "export").to_layer())
    assert_kept_from(module, perceptron(), tmp_path, ["0.weight", "2.weight"], match="internal")


def test_the_codes_of_an_operator_that_hubdesc_does_not_run(tmp_path, quantized):
    as_json(quantized(), tmp_path / "export")
    file = tmp_path / "export" / "net.json"
    file.write_text(file.read_text().replace(".dequantize_linear", ".weight_dequantize"))
    module = hubdesc.load(file)
    assert_kept_from(module, perceptron(), tmp_path, ["0.weight", "2.weight"], match="internal")


def test_what_is_not_coded_can_be_taken():
    module, model = hubdesc.load(OLD / "calibrated"), convnet()
    report = module.restore(model, exclude=["*.weight", "*.scale", "channel_scale_0"])
    assert report.loaded == ("0.bias", "4.bias")


@pytest.mark.parametrize("kind", ["layer", "sublayer", "class"])
def test_a_model_that_decodes_them_takes_them(tmp_path, quantized, saved, kind):
    source, x = quantized(), random_tensor(5, 4)
    expected = source(x)
    module = saved(source, input_spec=SPEC) if kind == "class" else as_json(source, tmp_path / "export")
    model = quantized() if kind == "class" else module.to_layer()
    for tensor in model.parameters():
        tensor.set_value(paddle.zeros_like(tensor))
    if kind == "sublayer":
        module.restore(group(body=model), rename={"": "body"})
    else:
        module.restore(model)
    assert_close(model(x), expected)


@pytest.mark.parametrize(
    "chain",
    [
        [],
        [("quantize_linear", []), ("dequantize_linear", [])],
        [("fake_quantize_abs_max", []), ("fake_dequantize_max_abs", [])],
        [("fake_quantize_dequantize_abs_max", [])],
        [("dequantize_linear", ["only_observer"])],
    ],
)
def test_true_weights_under_simulated_quantization(tmp_path, chain):
    module, model, expected = as_pdmodel(tmp_path / "export", chain), convnet(), np.load(OLD / "expected.npz")
    with pytest.warns(hubdesc.HubDescWarning, match="weights alone"):
        module.export(tmp_path / "w.pdparams")
    module.restore(model)
    found = model(paddle.to_tensor(expected["images"])).numpy()
    np.testing.assert_allclose(found, expected["float"], atol=1e-5)


def test_an_export_of_quantization_aware_training(tmp_path):
    (_, source), model = trained_with_quantization(), perceptron()
    source.eval()
    as_json(source, tmp_path).restore(model, match="internal", exclude="quant_dequant")
    assert model[0].weight.equal_all(source[0].weight)


def coded_model(kind, quantized, folder):
    model = quantized()
    return model if kind == "class" else as_json(model, folder).to_layer()


@pytest.mark.parametrize("kind", ["layer", "class"])
@pytest.mark.parametrize("input_spec", [None, [InputSpec([5, 4])]])
def test_float_weights_do_not_take_the_place_of_codes(tmp_path, quantized, saved, kind, input_spec):
    model = coded_model(kind, quantized, tmp_path / "export")
    name = next(name for name, tensor in model.state_dict().items() if tensor.shape == [4, 4])
    module, before = saved(perceptron(), input_spec=input_spec), state(model)
    options = {"rename": {"0.weight": name, "0.bias": None, "2": None}, "strict": False}
    with pytest.raises(hubdesc.MismatchError, match=r"(?s)take for integer codes.*quantize that") as caught:
        module.restore(model, **options)
    assert caught.value.mismatched == (name,)
    assert state(model) == before


@pytest.mark.parametrize("kind", ["layer", "class"])
@pytest.mark.parametrize("is_whole", [True, False])
def test_codes_come_back_from_a_file_without_a_graph(tmp_path, quantized, kind, is_whole):
    model, x = coded_model(kind, quantized, tmp_path / "export"), random_tensor(5, 4)
    expected, weights = model(x), {n: t for n, t in model.state_dict().items() if is_whole or t.ndim == 2}
    paddle.save(weights, str(tmp_path / "codes.pdparams"))
    for tensor in weights.values():
        tensor.set_value(paddle.zeros_like(tensor))
    hubdesc.load(tmp_path / "codes.pdparams").restore(model, strict=is_whole)
    assert_close(model(x), expected)


def test_the_codes_of_a_layer_that_paddle_exports_again(tmp_path, quantized):
    layer, x = as_json(quantized(), tmp_path / "export").to_layer(), random_tensor(5, 4)
    module = as_json(layer, tmp_path / "again")
    assert_close(module.to_layer()(x), layer(x))
    assert_kept_from(module, perceptron(), tmp_path, ["0.weight", "2.weight"], match="internal")


@pytest.mark.parametrize(
    "options",
    [{}, {"strict": False}, {"exclude": "*_quanter"}, {"convert": lambda name, array: {name: array}}],
)
def test_codes_without_a_graph_show_by_their_scales(tmp_path, quantized, saved, options):
    source, model = quantized(), perceptron()
    paddle.save(source.state_dict(), str(tmp_path / "codes.pdparams"))
    for module in (saved(source), hubdesc.load(tmp_path / "codes.pdparams")):
        with pytest.raises(hubdesc.MismatchError, match="quantized") as caught:
            module.restore(model, **options)
        assert caught.value.mismatched == ("0.weight", "2.weight")
    saved(trained_with_quantization()[1]).restore(model, strict=False)  # true weights


def test_float8_codes_need_their_scale(values_only):
    codes = np.full((2, 2), 448, ml_dtypes.float8_e4m3fn)
    module = values_only({"weight": codes, "weight_scale": np.float32([1 / 448])})
    model = nn.Linear(2, 2, bias_attr=False)
    with pytest.raises(hubdesc.MismatchError, match=r"(?s)quantized.*convert="):
        module.restore(model, cast=True, strict=False)
    module.restore(
        model, convert=lambda name, a: {name: a.astype("float32") / 448} if name == "weight" else {}
    )
    assert model.weight.tolist() == [[1, 1], [1, 1]]
