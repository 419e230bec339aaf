"""Exported weights, as Paddle and safetensors read them."""

import warnings

import ml_dtypes
import numpy as np
import paddle
import pytest
import safetensors
from paddle import nn

import hubdesc
from tests import building
from tests.formats.tensor_files.helpers import SAMPLES, assert_holds, bits

SUFFIXES = pytest.mark.parametrize("suffix", [".pdparams", ".safetensors"])
DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex64"]
ARRAYS = {
    np.dtype(dtype).name: np.arange(6).reshape(2, 3).astype(dtype) for dtype in [*DTYPES, ml_dtypes.bfloat16]
}
ARRAYS |= {"标量": np.array(2.5, "float32"), "empty": np.ones((0, 3), "float32")}


def tied_net():
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Linear(4, 4))
    net[2].weight = net[0].weight
    return net


def by_paddle(path):
    if path.suffix == ".safetensors" and paddle.__version__.startswith(("3.0.", "3.1.", "3.2.")):
        pytest.skip("paddle.load reads safetensors from 3.3 on")
    return paddle.load(str(path), **({"safetensors": True} if path.suffix == ".safetensors" else {}))


@pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")
@SUFFIXES
def test_every_dtype_comes_back(tmp_path, suffix):
    path = tmp_path / "new" / f"w{suffix}"
    hubdesc.load(building.write(tmp_path / "m", ARRAYS)).export(path)
    assert_holds(hubdesc.load(path), ARRAYS)
    assert [each.name for each in path.parent.iterdir()] == [path.name]
    if suffix == ".pdparams":
        for name, tensor in by_paddle(path).items():
            assert str(tensor.dtype) == f"paddle.{ARRAYS[name].dtype}"
            np.testing.assert_array_equal(tensor.numpy(), bits(ARRAYS[name]), strict=True)
    else:
        with safetensors.safe_open(path, "numpy") as file:
            assert file.metadata() == {"format": "np"}
            for name, array in ARRAYS.items():
                np.testing.assert_array_equal(file.get_tensor(name), array, strict=True)


@SUFFIXES
def test_paddle_fills_a_model_and_the_warning_lists_what_is_lost(tmp_path, suffix):
    net, other, path = tied_net(), tied_net(), tmp_path / f"w{suffix}"
    net[0].bias.trainable = False
    hubdesc.save(
        net, tmp_path / "m", optimizer=paddle.optimizer.SGD(parameters=net.parameters()), info={"name": "a"}
    )
    with pytest.warns(hubdesc.HubDescWarning, match="(?s)training attributes.*optimizer.*info") as caught:
        hubdesc.load(tmp_path / "m").export(path)
    assert ("ties" in str(caught[0].message)) == (suffix == ".safetensors")
    assert hubdesc.load(path).desc.ties == ({"2.weight": "0.weight"} if suffix == ".pdparams" else {})
    assert other.set_state_dict(by_paddle(path)) == ([], [])
    for name, tensor in net.state_dict().items():
        np.testing.assert_array_equal(other.state_dict()[name].numpy(), tensor.numpy())


def test_a_pdparams_keeps_its_descriptor(tmp_path):
    module = hubdesc.load(SAMPLES / "2.6" / "tied.pdparams")
    module.export(tmp_path / "w.pdparams")
    assert hubdesc.load(tmp_path / "w.pdparams").desc == module.desc


@pytest.mark.parametrize("dtype", ["uint16", ml_dtypes.float8_e4m3fn])
def test_a_dtype_that_pdparams_would_change_is_refused(tmp_path, dtype):
    arrays = {"w": np.ones(2, dtype)}
    module = hubdesc.load(building.write(tmp_path / "m", arrays))
    with pytest.raises(hubdesc.UnsupportedError, match=f"w: {np.dtype(dtype).name}"):
        module.export(tmp_path / "w.pdparams")
    module.export(tmp_path / "w.safetensors")
    assert hubdesc.load(tmp_path / "w.safetensors").weights["w"].dtype == dtype


def test_pytorchs_layout_stays_marked_or_is_refused(tmp_path):
    module = hubdesc.load(building.write(tmp_path / "m", ARRAYS, layout="torch"))
    module.export(tmp_path / "w.safetensors")
    assert hubdesc.load(tmp_path / "w.safetensors").desc.layout == "torch"
    for source in (module, hubdesc.load(tmp_path / "w.safetensors")):
        with pytest.raises(hubdesc.UnsupportedError, match=r"""(?s)PyTorch's layout.*layout="torch\""""):
            source.export(tmp_path / "w.pdparams")
    assert not (tmp_path / "w.pdparams").exists()


def test_another_descriptor_does_not_drop_pytorchs_layout(tmp_path):
    module = hubdesc.load(building.write(tmp_path / "m", ARRAYS, layout="torch"))
    with pytest.raises(hubdesc.MismatchError, match="PyTorch's layout"):
        module.save(tmp_path / "copy", desc=hubdesc.ModuleDesc(params=module.desc.params))


@SUFFIXES
def test_what_is_there_stays_unless_a_whole_file_replaces_it(tmp_path, suffix):
    path = tmp_path / "out" / f"w{suffix}"
    source = building.write_version(tmp_path / "m", 1)
    warnings.simplefilter("ignore", hubdesc.HubDescWarning)
    hubdesc.load(source).export(path)
    before = building.files_in(path.parent)
    with pytest.raises(FileExistsError):
        hubdesc.load(source).export(path)
    building.flip(next(source.glob("weights-*")), -1)
    with pytest.raises(hubdesc.IntegrityError):
        hubdesc.load(source, verify=False).export(path, overwrite=True)
    hubdesc.load(path).export(path, overwrite=True)
    assert building.files_in(path.parent) == before


def test_another_suffix_is_refused(tmp_path):
    with pytest.raises(
        hubdesc.UsageError, match="must end in .pdmodel or .onnx or .pdparams or .safetensors"
    ):
        hubdesc.load(SAMPLES / "2.6" / "tied.pdparams").export(tmp_path / "w.tflite")


def test_the_command(tmp_path, run_python):
    code = (
        "import sys, atexit; atexit.register(lambda: print('paddle' in sys.modules)); import hubdesc.__main__"
    )
    source, path = SAMPLES / "3.3" / "checkpoint.pdparams", tmp_path / "w.safetensors"
    assert run_python(code, "export", source, path, "--entry", "model").endswith("False\n")
    assert_holds(hubdesc.load(path), hubdesc.load(source).weights)
