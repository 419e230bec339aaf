import ast
import hashlib
import shutil
import warnings

import numpy as np
import pytest

import hubdesc
from hubdesc.wire import fluid_pb2, paddlehub_pb2
from tests.building import sample
from tests.run.fluid.samples import EXPECTED, load

TODAYS_NAMES = {
    "L1DecayRegularizer": "L1Decay",
    "L2DecayRegularizer": "L2Decay",
    "GradientClipByValue": "ClipGradByValue",
    "GradientClipByNorm": "ClipGradByNorm",
    "GradientClipByGlobalNorm": "ClipGradByGlobalNorm",
    "ErrorClipByValue": "ErrorClipByValue",
}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def as_stored(value):
    if isinstance(value, dict):
        return {key: as_stored(item) for key, item in value.items()}
    return [as_stored(item) for item in value] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("name", EXPECTED)
def test_each_sample_matches_its_expected_values(tmp_path, name, converted):
    module, expected = load(name), EXPECTED[name]
    if converted:
        module.save(tmp_path)
        assert hubdesc.load(tmp_path).desc == module.desc
        module = hubdesc.load(tmp_path)
    desc = module.desc

    def number(value):
        rounded = expected["generation"] == "flexible_float" and type(value) is float
        return float(np.float32(value)) if rounded else value

    survivors = {key: param for key, param in expected["parameters"].items() if param["survived"]}
    assert set(desc.params) == set(module.weights) == set(survivors)
    for key, param in survivors.items():
        spec, decay, clip = desc.params[key], param["regularizer"], param["clip"]
        assert (list(spec.shape), spec.dtype, spec.trainable) == (
            param["shape"],
            param["dtype"],
            param["trainable"],
        )
        assert spec.learning_rate == number(param["learning_rate"])
        assert spec.do_model_average is param["do_model_average"]
        assert spec.regularizer == (
            decay and hubdesc.ObjectSpec(TODAYS_NAMES[decay["type"]], {"coeff": number(decay["coeff"])})
        )
        assert (spec.clip and spec.clip.name) == (clip and TODAYS_NAMES[clip["type"]])
        for field, value in clip["args"].items() if clip else ():
            assert spec.clip.fields[field] == number(value)
        assert sha256(module.weights[key].tobytes()) == param["sha256"]

    flags = {key: (v["stop_gradient"], v["block_id"]) for key, v in expected["variables"].items()}
    found = {key: (spec.stop_gradient, spec.block_id) for key, spec in desc.variables.items()}
    assert found == (flags if expected["has_var_infos"] else {})
    assert expected["signatures"] == {
        key: {
            side: [
                {"var": t.name, "alias": t.alias, "shape": list(t.shape), "dtype": t.dtype} for t in tensors
            ]
            for side, tensors in (("inputs", signature.inputs), ("outputs", signature.outputs))
        }
        for key, signature in desc.signatures.items()
    }
    assert desc.default_signature == expected["default_signature"]
    if expected["module_info"]:
        assert desc.info == expected["module_info"]
    assert desc.extra_info == as_stored(ast.literal_eval(expected["extra_info"] or "{}"))
    assert {key: sha256(file.read_bytes()) for key, file in module.assets.items()} == expected["assets"]


def test_a_processor_is_mentioned_once_and_never_run(tmp_path):
    folder = sample("senta_bow_mini", tmp_path)
    next(folder.glob("python/*.py")).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        hubdesc.load(folder).save(tmp_path / "new")
    assert ["processor" in str(warning.message) for warning in caught] == [True]
    assert not (tmp_path / "ran").exists()


def edit_message(file, schema, change):
    message = schema.FromString(file.read_bytes())
    change(message)
    file.write_bytes(message.SerializeToString())


def test_what_is_ordinary(tmp_path):
    folder, digest = sample("rich_meta", tmp_path), load("rich_meta").digest

    def from_windows(listed):
        for file in listed.file_infos:
            file.file_name = file.file_name.replace("/", "\\")

    edit_message(folder / "check_info.pb", paddlehub_pb2.CheckInfo, from_windows)
    (folder / "md5.txt").write_text("x")
    shutil.rmtree(folder / "assets", ignore_errors=True)
    assert hubdesc.load(folder).digest == digest
    (folder / "check_info.pb").unlink()
    assert hubdesc.load(folder).digest == digest


def test_a_weight_file_cut_anywhere(tmp_path):
    folder = sample("mlp_float", tmp_path)
    file = folder / "model" / "@HUB@fc2.b_0"
    whole = file.read_bytes()
    for size in range(0, len(whole), 3):
        file.write_bytes(whole[:size])
        with pytest.raises(hubdesc.IntegrityError, match=r"fc2.b_0: the (weight file is cut|file is empty)"):
            hubdesc.load(folder)


def test_a_weight_file_of_another_shape(tmp_path):
    folder = sample("mlp_float", tmp_path)
    shutil.copy(folder / "model" / "@HUB@fc1.b_0", folder / "model" / "@HUB@fc2.b_0")
    with pytest.raises(hubdesc.IntegrityError, match=r"holds float32 \[16\], but the graph declares"):
        hubdesc.load(folder)


@pytest.mark.parametrize("path", ["assets/tag.dic", "model/__model__", "model/@HUB_lac_mini@crfw"])
def test_a_required_file_that_is_missing(tmp_path, path):
    folder = sample("lac_mini", tmp_path)
    (folder / path).unlink()
    with pytest.raises(hubdesc.IntegrityError, match=f"{path}: the file is missing"):
        hubdesc.load(folder)


def escape_by_list(folder):
    def change(listed):
        listed.file_infos.add(file_name="..\\secret", is_need=True)

    edit_message(folder / "check_info.pb", paddlehub_pb2.CheckInfo, change)


def escape_by_weight(folder):
    def change(program):
        next(v for v in program.blocks[0].vars if v.name.endswith("crfw")).name = "../../secret"

    edit_message(folder / "model" / "__model__", fluid_pb2.ProgramDesc, change)


def escape_by_link(folder):
    (folder / "assets" / "link").symlink_to(folder.parent / "secret")


@pytest.mark.parametrize("escape", [escape_by_list, escape_by_weight, escape_by_link])
def test_a_name_that_leads_out_of_the_folder(tmp_path, escape):
    folder = sample("lac_mini", tmp_path)
    shutil.copy(folder / "model" / "@HUB_lac_mini@crfw", tmp_path / "secret")
    escape(folder)
    with pytest.raises(hubdesc.DecodeError, match="leads out of"):
        hubdesc.load(folder)


def test_a_code_based_module(tmp_path):
    (tmp_path / "module.py").write_text("raise SystemExit")
    with pytest.raises(hubdesc.UnsupportedError, match="code-based"):
        hubdesc.load(tmp_path)


def test_the_registry_guards_old_files_too(tmp_path):
    def change(message):
        attributes = message.attr.map.data["param_attrs"].map.data["joint.w_0"].map
        attributes.data["regularizer"].name = "os.system"

    folder = sample("rich_meta", tmp_path)
    edit_message(folder / "module_desc.pb", paddlehub_pb2.AttrDesc, change)
    module = hubdesc.load(folder)
    assert module.desc.params["joint.w_0"].regularizer.name == "os.system"
    with pytest.raises(hubdesc.UnknownTypeError, match="os.system"):
        module.to_layer()


@pytest.mark.parametrize("name", ["mlp_float", "senta_cnn_mini", "rich_meta"])
def test_a_cut_descriptor(tmp_path, name):
    file = sample(name, tmp_path) / "module_desc.pb"
    whole = file.read_bytes()
    for size in (0, 40, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:size])
        with pytest.raises(hubdesc.DecodeError, match="module_desc.pb"):
            hubdesc.load(file.parent)


@pytest.mark.parametrize("path", ["module_desc.pb", "check_info.pb", "model/__model__", "model/*.b_0"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\nsize 12\n", "Git LFS pointer"),
        (b"<html></html>", "HTML"),
    ],
)
def test_a_failed_download_in_the_place_of_any_file(tmp_path, path, content, cause):
    folder = sample("rich_meta", tmp_path)
    (file := next(folder.glob(path))).write_bytes(content)
    with pytest.raises(hubdesc.DecodeError, match=f"{file.name}: .*{cause}"):
        hubdesc.load(folder)
