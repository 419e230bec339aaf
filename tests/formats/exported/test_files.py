"""Finding and reading an export's files. None of it needs Paddle."""

import io
import os
import pickle
import shutil

import numpy as np
import pytest

import hubdesc
from hubdesc.formats.weight_files import read_records
from hubdesc.wire import fluid_pb2
from tests.building import files_in
from tests.formats.exported.samples import (
    EXPORTS,
    GRAPH,
    NETS,
    copy_export,
    each_net,
    each_release,
    source_names,
)
from tests.hosting import as_snapshot, serving

REFUSAL = b'{"code":"NoSuchKey","message":"The specified key does not exist."}'
PAGE = b"<!DOCTYPE html><html><body>404 Not Found</body></html>"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1946\n"


def content(module):
    assets = {name: path.read_bytes() for name, path in module.assets.items()}
    return module.desc, {name: array.tobytes() for name, array in module.weights.items()}, assets


def records_of(file):
    """Each tensor's bytes, with its header."""
    data, stream = file.read_bytes(), io.BytesIO(file.read_bytes())
    ends = [stream.tell() for _ in read_records(stream)]
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@pytest.fixture
def export(tmp_path, release):
    folder = copy_export(release, "classifier", tmp_path / "det_infer", "inference")
    (folder / "inference.yml").write_bytes(b"threshold: 0.3\n")
    return folder


@each_release
@each_net
def test_names_values_and_frozen_flags_are_the_source_class(release, net):
    module = hubdesc.load(EXPORTS / release / net)
    source = hubdesc.load(EXPORTS / release / net / "source.pdparams").weights
    internal_names, frozen = source_names(release, net)
    assert {module.desc.internal_names[name] for name in module.desc.params} == set(internal_names.values())
    for name, spec in module.desc.params.items():
        keys = [
            key for key, internal in internal_names.items() if internal == module.desc.internal_names[name]
        ]
        assert name in keys if release == "2.6" else name == internal_names[keys[0]]
        assert spec.trainable == (keys[0] not in frozen)
        assert "learning_rate" in spec.unrecorded
        np.testing.assert_array_equal(module.weights[name], source[keys[0]], strict=True)
    assert len(module.desc.variables) == (net == "encoder")


def test_without_an_info_file_only_statistics_and_buffers_are_known(tmp_path):
    for net in ("classifier", "encoder"):
        (copy_export("2.6", net, tmp_path / net) / "model.pdiparams.info").unlink()
    params = hubdesc.load(tmp_path / "classifier").desc.params
    frozen = [name for name, spec in params.items() if not spec.trainable]
    assert frozen == [f"batch_norm2d_{layer}.w_{number}" for layer in (0, 1) for number in (1, 2)]
    assert "trainable" in params["conv2d_0.w_0"].unrecorded
    assert list(hubdesc.load(tmp_path / "encoder").desc.variables) == ["generated_tensor_8"]


def test_a_structured_name_that_is_taken_is_not_used(tmp_path):
    file = copy_export("2.6", "control", tmp_path) / "model.pdiparams.info"
    names = {"linear_0.w_0": "x", "linear_0.b_0": "twice", "linear_1.b_0": "twice", "unused": "linear_1.w_0"}
    file.write_bytes(
        pickle.dumps({k: {"structured_name": v, "trainable": True} for k, v in names.items()}, 2)
    )
    params = hubdesc.load(tmp_path).desc.params
    assert sorted(params)[:3] == ["linear_0.w_0", "linear_1.b_0", "linear_1.w_0"]
    assert (len(params), "twice" in params) == (6, True)


@each_release
def test_each_way_to_name_an_export(tmp_path, export):
    wanted = hubdesc.load(export)
    assert content(wanted)[2] == {"inference.yml": b"threshold: 0.3\n"}
    names = ["det_infer", "det_infer/", "det_infer/inference"]
    names += [f"det_infer/{file.name}" for file in export.glob("inference.*") if file.suffix != ".yml"]
    for kind in ("tar", "gztar", "zip"):
        names.append(os.path.basename(shutil.make_archive(tmp_path / "det", kind, tmp_path, "det_infer")))
    with serving(tmp_path) as url:
        for source in [f"{root}/{name}" for root in (tmp_path, url) for name in names]:
            module = hubdesc.load(source)
            assert (content(module), module.digest) == (content(wanted), wanted.digest), source
    for name in names:
        assert content(hubdesc.load(f"{url}/{name}", digest=wanted.digest)) == content(wanted), name
    with (tmp_path / "det.tar").open("rb") as stream:
        assert content(hubdesc.load(stream)) == content(wanted)
    assert content(hubdesc.load(as_snapshot(export, tmp_path))) == content(wanted)


@each_release
def test_the_content_decides_what_the_graph_is(release, export):
    wanted = content(hubdesc.load(export))
    (export / GRAPH[release].replace("model", "inference", 1)).rename(export / "inference.graph")
    assert content(hubdesc.load(export)) == content(hubdesc.load(export / "inference.graph")) == wanted


@pytest.mark.parametrize(
    ("graph", "weights"), [("__model__", "__params__"), ("model", "params"), ("__model__", None)]
)
def test_the_layouts_of_paddle_1(tmp_path, graph, weights):
    folder = copy_export("2.6", "classifier", tmp_path / "old")
    (folder / "model.pdiparams.info").unlink()
    wanted = hubdesc.load(folder)
    names, expected = sorted(wanted.weights), content(wanted)
    (folder / "model.pdmodel").rename(folder / graph)
    combined = (folder / "model.pdiparams").rename(folder / (weights or "__params__"))
    if not weights:
        for name, record in zip(names, records_of(combined), strict=True):
            (folder / name).write_bytes(record)
        combined.unlink()
    with serving(tmp_path) as url:
        for source in (folder, folder / graph, folder / (weights or graph), f"{url}/old"):
            assert content(hubdesc.load(source)) == expected
    (folder / (weights or names[3])).unlink()
    with pytest.raises(hubdesc.IntegrityError, match="(__params__|w_2): the file is missing"):
        hubdesc.load(folder)


def test_a_1_x_export_whose_author_named_its_files(tmp_path):
    wanted = content(hubdesc.load(copy_export("2.6", "classifier", tmp_path)))
    (tmp_path / "model.pdmodel").rename(tmp_path / "net")
    (tmp_path / "model.pdiparams").rename(tmp_path / "weights")
    assert content(hubdesc.load(tmp_path)) == content(hubdesc.load(tmp_path / "net")) == wanted


@each_release
def test_what_is_no_asset(tmp_path, export):
    for name in ("best.pdparams", "best.pdopt", "det_infer.tar", ".env", "model.onnx"):
        shutil.copyfile(EXPORTS / "3.3/unet/source.pdparams", export / name)
    (tmp_path / "secret").write_text("key")
    (export / "labels.txt").symlink_to(tmp_path / "secret")
    with pytest.warns(hubdesc.HubDescWarning, match="labels.txt: it is a link"):
        assert list(hubdesc.load(export).assets) == ["inference.yml"]


def test_converting_drops_the_paths_of_the_writer(tmp_path):
    file = copy_export("2.6", "control", tmp_path / "export") / "model.pdmodel"
    program = fluid_pb2.ProgramDesc.FromString(file.read_bytes())
    for op in (op for block in program.blocks for op in block.ops):
        stack = next((attr for attr in op.attrs if attr.name == "op_callstack"), None) or op.attrs.add()
        stack.CopyFrom(type(stack)(name="op_callstack", type=5, strings=['File "/home/ada/train.py"']))
    file.write_bytes(program.SerializeToString())
    hubdesc.load(file).save(tmp_path / "converted")
    assert [name for name, data in files_in(tmp_path / "converted").items() if b"/home/ada" in data] == []


def test_several_models_are_listed_and_each_opens(tmp_path):
    copy_export("2.6", "unet", tmp_path / "ocr", "det")
    copy_export("3.3", "tagger", tmp_path / "ocr", "rec")
    archive = shutil.make_archive(tmp_path / "ocr", "zip", tmp_path / "ocr")
    for source in (tmp_path / "ocr", archive):
        with pytest.raises(hubdesc.UsageError, match="several models are here:\n  det\n  rec"):
            hubdesc.load(source)
    with serving(tmp_path) as url:
        chosen = [hubdesc.load(source, key="det") for source in (archive, f"{url}/ocr.zip", tmp_path / "ocr")]
    for module in (*chosen, hubdesc.load(tmp_path / "ocr" / "det")):
        assert "up.weight" in module.weights
        assert not module.assets


def test_both_graphs_under_one_prefix_are_listed_since_one_may_be_stale(tmp_path):
    for release in GRAPH:
        copy_export(release, "unet", tmp_path)
    with pytest.raises(hubdesc.UsageError, match="model.json\n  model.pdmodel"):
        hubdesc.load(tmp_path / "model")
    assert not hubdesc.load(tmp_path / "model.json").assets


@each_release
def test_weights_that_are_missing(export):
    (export / "inference.pdiparams").unlink()
    with pytest.raises(hubdesc.IntegrityError, match="inference.pdiparams: the file is missing"):
        hubdesc.load(export)
    assert hubdesc.verify(export).missing == ["inference.pdiparams"]


@each_release
def test_weights_without_their_graph(release, export):
    (export / GRAPH[release].replace("model", "inference", 1)).unlink()
    for source in (export, export / "inference", export / "inference.pdiparams"):
        with pytest.raises(hubdesc.IntegrityError, match="no names without its graph"):
            hubdesc.load(source)
    with pytest.raises(hubdesc.IntegrityError, match="no names without its graph"):
        hubdesc.load(io.BytesIO((export / "inference.pdiparams").read_bytes()))


@each_release
def test_weights_that_are_cut_anywhere(export):
    file = export / "inference.pdiparams"
    whole, first = file.read_bytes(), records_of(file)[0]
    for size in (1, 15, len(first), *range(20, len(whole), 97), len(whole) - 1):
        file.write_bytes(whole[:size])
        with pytest.raises(hubdesc.IntegrityError, match="inference.pdiparams: the weight file is cut"):
            hubdesc.load(export)
    assert list(hubdesc.verify(export).changed) == ["inference.pdiparams"]


@each_release
def test_weights_of_another_graph(release, export):
    file = export / "inference.pdiparams"
    file.write_bytes(file.read_bytes() + records_of(file)[0])
    with pytest.raises(hubdesc.IntegrityError, match="belongs to another graph"):
        hubdesc.load(export)
    shutil.copyfile(EXPORTS / release / "unet" / "model.pdiparams", file)
    with pytest.raises(hubdesc.IntegrityError, match=r"holds float32 \[4\], but the graph declares"):
        hubdesc.load(export)


def test_a_weight_that_a_quantizing_tool_stored_as_int8(tmp_path):
    file = copy_export("2.6", "control", tmp_path) / "model.pdiparams"
    first, *others = records_of(file)
    header = first[: -6 * 4].replace(b"\x08\x05", b"\x08\x15")  # the type numbers of float32 and int8
    file.write_bytes(b"".join([header, bytes(range(6)), *others]))
    module = hubdesc.load(tmp_path)
    assert not module.desc.params["positive.bias"].trainable
    np.testing.assert_array_equal(module.weights["positive.bias"], np.arange(6, dtype="int8"), strict=True)


@each_release
def test_a_graph_that_is_cut(release, tmp_path):
    file = copy_export(release, "control", tmp_path) / GRAPH[release]
    whole = file.read_bytes()
    for size in (3, 30, len(whole) // 2, len(whole) - 2):
        file.write_bytes(whole[:size])
        with pytest.raises(hubdesc.DecodeError, match=f"{file.name}: .*cut"):
            hubdesc.load(tmp_path)
        assert hubdesc.verify(tmp_path).changed == [file.name]


@each_release
@pytest.mark.parametrize(
    ("data", "cause"), [(PAGE, "HTML"), (POINTER, "Git LFS"), (b"", "empty"), (REFUSAL, "NoSuchKey")]
)
def test_a_failed_download_in_the_place_of_any_file(tmp_path, release, data, cause):
    for file in sorted(copy_export(release, "unet", tmp_path).iterdir()):
        copy_export(release, "unet", tmp_path)
        file.write_bytes(data)
        for source in (tmp_path, tmp_path / "model", file):
            with pytest.raises(hubdesc.DecodeError, match=f"(?s){file.name}: .*{cause}"):
                hubdesc.load(source)


def test_an_info_file_runs_no_code(tmp_path):
    folder = copy_export("2.6", "unet", tmp_path / "export")
    (folder / "model.pdiparams.info").write_bytes(b"\x80\x02cos\nmkdir\nX\x03\0\0\0ran\x85R.")
    with pytest.raises(hubdesc.DecodeError, match="os.mkdir"):
        hubdesc.load(folder)


@each_release
def test_weights_that_change_after_loading_are_not_read(export):
    module = hubdesc.load(export)
    shutil.copyfile(EXPORTS / "3.3/unet/model.pdiparams", export / "inference.pdiparams")
    with pytest.raises(hubdesc.IntegrityError, match="has changed"):
        next(iter(module.weights.values()))


WITHOUT_PADDLE = """
import contextlib, sys
sys.modules["paddle"] = None
from hubdesc.cli import main
target = sys.argv[1]
for number, source in enumerate(sys.argv[2:]):
    copy = f"{target}/{number}"
    for command in (["inspect", "--graph"], ["verify"], ["convert", copy], ["diff", copy]):
        sys.argv = ["hubdesc", command[0], source, *command[1:]]
        try:
            main()
        except SystemExit as stop:
            assert not stop.code, sys.argv
"""


def test_the_commands_need_no_paddle(tmp_path, run_python):
    sources = [copy_export(release, net, tmp_path / release / net) for release in GRAPH for net in NETS]
    printed = run_python(WITHOUT_PADDLE, tmp_path / "out", *sources)
    assert len(list((tmp_path / "out").iterdir())) == 10
    assert "softmax_0" in printed
