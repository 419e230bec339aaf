"""safetensors, shards, 1.x folders, and what lies beside a model."""

import bz2
import functools
import http.server
import io
import json
import lzma
import os
import pickle
import shutil
import tarfile
import threading

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save, save_file

import hubdesc
from tests.formats.tensor_files.helpers import SAMPLES, assert_holds, dump, ones, write_index

pytestmark = pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")

ARRAYS = {"a.w": ones(2, 3), "b.w": np.arange(4), "c": np.array(1.5, ml_dtypes.bfloat16), "d": ones(0, 2)}
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12\n"


def sharded(folder, suffix):
    folder.mkdir(exist_ok=True)
    stem = "model" if suffix == "safetensors" else "model_state"
    shards = {
        f"{stem}-0000{n}-of-00002.{suffix}": names for n, names in enumerate([["c", "a.w"], ["b.w", "d"]], 1)
    }
    for shard, names in shards.items():
        arrays = {name: ARRAYS[name] for name in names}
        (folder / shard).write_bytes(save(arrays) if suffix == "safetensors" else pickle.dumps(arrays))
    write_index(folder / f"{stem}.{suffix}.index.json", shards)
    return [folder / f"{stem}.{suffix}.index.json", *(folder / shard for shard in shards)]


def test_one_safetensors_file(tmp_path):
    data = save(ARRAYS, {"author": "甲", "format": "np"})
    module = hubdesc.load(io.BytesIO(data))
    assert_holds(module, ARRAYS)
    assert (module.desc.extra_info, module.desc.layout) == ({"author": "甲"}, "paddle")
    assert not module.desc.has_attributes
    for end in (20, len(data) - 1):
        with pytest.raises(hubdesc.IntegrityError, match="is cut"):
            hubdesc.load(io.BytesIO(data[:end]))


def test_a_header_whose_length_looks_like_a_pickle():
    data = save({"w": ones(2)}, {"pad": ""})
    data = save({"w": ones(2)}, {"pad": "x" * (0x280 - int.from_bytes(data[:8], "little"))})
    assert data.startswith(b"\x80\x02")
    assert_holds(hubdesc.load(io.BytesIO(data)), {"w": ones(2)})


@pytest.mark.parametrize(
    ("name", "metadata", "layout"),
    [("w", {"format": "pt"}, "torch"), ("bn.running_var", None, "torch"), ("bn._variance", None, "paddle")],
)
def test_pytorchs_weights_are_known(name, metadata, layout):
    assert hubdesc.load(io.BytesIO(save({name: ones(2)}, metadata))).desc.layout == layout


@pytest.mark.parametrize(("metadata", "dtype"), [({"format": "np"}, "bfloat16"), (None, "uint16")])
def test_paddlenlp_stores_bfloat16_as_uint16(metadata, dtype):
    assert (
        hubdesc.load(io.BytesIO(save({"w": np.ones(2, "uint16")}, metadata))).weights["w"].dtype.name == dtype
    )


def test_an_unknown_dtype_is_named():
    header = json.dumps({"w": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}).encode()
    with pytest.raises(hubdesc.UnsupportedError, match="w: .* dtype F4"):
        hubdesc.load(io.BytesIO(len(header).to_bytes(8, "little") + header + b"\0"))


@pytest.mark.parametrize("suffix", ["safetensors", "pdparams"])
def test_shards(tmp_path, suffix):
    index, first, second = sharded(tmp_path, suffix)
    assert_holds(hubdesc.load(tmp_path), ARRAYS)
    assert_holds(hubdesc.load(index), ARRAYS)
    assert not hubdesc.load(tmp_path).assets
    with pytest.warns(hubdesc.HubDescWarning, match="one shard of a model"):
        assert sorted(hubdesc.load(first).weights) == ["a.w", "c"]

    second.write_bytes(first.read_bytes())
    with pytest.raises(hubdesc.DecodeError, match="(?s)shards do not hold.*b.w"):
        hubdesc.load(tmp_path)
    second.write_bytes(POINTER)
    with pytest.raises(hubdesc.IntegrityError, match="00002-of-00002.*Git LFS pointer"):
        hubdesc.load(tmp_path)
    first.unlink(), second.unlink()
    with pytest.raises(hubdesc.IntegrityError, match="missing") as caught:
        hubdesc.load(tmp_path)
    assert caught.value.missing == (first.name, second.name)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"metadata": {', "the index is cut"),
        (b"", "empty"),
        (b"<html>", "HTML"),
        (None, "index.json, which"),
    ],
)
def test_a_bad_index_is_reported_and_its_shards_are_no_models(tmp_path, content, cause):
    index, *_ = sharded(tmp_path, "safetensors")
    index.unlink() if content is None else index.write_bytes(content)
    with pytest.raises(hubdesc.HubDescError, match=cause):
        hubdesc.load(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_that_windows_saved(tmp_path, encoding):
    index, *_ = sharded(tmp_path, "safetensors")
    (tmp_path / "index.json").write_text(index.read_text(), encoding, newline="\r\n")
    index.unlink()
    assert_holds(hubdesc.load(tmp_path), ARRAYS)


def test_the_optimizer_of_a_unified_checkpoint_is_no_second_model(tmp_path):
    sharded(tmp_path, "safetensors")
    for stem in ("optimizer", "master_weights"):
        save_file({"a.w/moment1_0": ones(2, 3)}, shard := tmp_path / f"{stem}-00001-of-00001.safetensors")
        write_index(tmp_path / f"{stem}.safetensors.index.json", {shard.name: ["a.w/moment1_0"]})
    assert_holds(hubdesc.load(tmp_path), ARRAYS)


@pytest.mark.parametrize("name", ["lora_model_state.pdparams", "model_state-00001-of-00001.pdparams"])
def test_a_trainers_optimizer_is_found_beside_an_adapter_or_shards(tmp_path, name):
    shutil.copy(SAMPLES / "3.3" / "adamw.pdparams", tmp_path / name)
    shutil.copy(SAMPLES / "3.3" / "adamw.pdopt", tmp_path / "optimizer.pdopt")
    alone = hubdesc.load(SAMPLES / "3.3" / "adamw.pdparams").desc
    if "-of-" in name:
        write_index(tmp_path / "model_state.pdparams.index.json", {name: list(alone.params)})
    assert alone.optimizer and hubdesc.load(tmp_path).desc.optimizer == alone.optimizer


def test_an_archive_may_hold_its_models_whole_path(tmp_path):
    sharded(tmp_path / "m", "safetensors")
    with tarfile.open(tmp_path / "m.tar", "w") as archive:
        archive.add(tmp_path / "m", "home/me/project/output/rec/best")
    assert_holds(hubdesc.load(tmp_path / "m.tar"), ARRAYS)


def test_files_that_open_only_by_their_path_are_pointed_to(tmp_path):
    dump(tmp_path / "m" / "last.pd", {"w": ones(1), "args": functools.partial(int)})
    (tmp_path / "m" / "README.md").write_text("<!-- no failed download -->")
    shutil.make_archive(tmp_path / "m" / "inner", "gztar", SAMPLES / "sharded")
    with pytest.raises(hubdesc.HubDescError, match="Give the path of .*: inner.tar.gz, last.pd$"):
        hubdesc.load(tmp_path / "m")
    with pytest.raises(hubdesc.HubDescError, match="Unpack this archive"):
        hubdesc.load(shutil.make_archive(tmp_path / "outer", "zip", tmp_path / "m"))


@pytest.mark.parametrize("shard", ["../outside.safetensors", "{}/outside.safetensors"])
def test_an_index_cannot_lead_out_of_its_folder(tmp_path, shard):
    save_file({"w": ones(2)}, tmp_path / "outside.safetensors")
    (tmp_path / "m").mkdir()
    write_index(tmp_path / "m" / "model.safetensors.index.json", {shard.format(tmp_path): ["w"]})
    with pytest.raises(hubdesc.DecodeError, match="leads out"):
        hubdesc.load(tmp_path / "m")


def test_a_trainers_folder_is_one_model_with_assets(tmp_path):
    folder = tmp_path / "checkpoint-100"
    dump(folder / "scheduler.pdparams", {"last_epoch": 3})
    dump(folder / "training_args.bin", functools.partial(int))
    dump(folder / "rng_state.pth", {"numpy": np.random.get_state()})
    shutil.copy(SAMPLES / "3.3" / "adamw.pdparams", folder / "model_state.pdparams")
    shutil.copy(SAMPLES / "3.3" / "adamw.pdopt", folder / "optimizer.pdopt")
    for name in ("config.json", "vocab.txt", ".gitattributes", "model.onnx"):
        (folder / name).write_text("{}")
    module = hubdesc.load(folder)
    assert list(module.assets) == ["config.json", "vocab.txt"] and module.desc.optimizer
    with pytest.warns(hubdesc.HubDescWarning, match="(?s)left behind.*model.onnx"):
        module.save(tmp_path / "m")
    assert hubdesc.load(tmp_path / "m").assets["vocab.txt"].read_text() == "{}"
    assert not hubdesc.load(folder / "model_state.pdparams").assets


def test_several_models_in_a_folder_are_listed_even_if_one_is_cut(tmp_path):
    dump(tmp_path / "best.pdparams", {"w": ones(2)})
    (tmp_path / "latest.pdparams").write_bytes((tmp_path / "best.pdparams").read_bytes()[:-9])
    save_file({"w": ones(2)}, tmp_path / "model.safetensors")
    with pytest.raises(hubdesc.UsageError, match="(?s)several.*best.pdparams.*latest.pdparams.*model.safe"):
        hubdesc.load(tmp_path)


def test_a_snapshot_of_links_loads_but_a_stray_link_is_no_asset(tmp_path):
    sharded(tmp_path / "blobs", "safetensors")
    (tmp_path / "blobs" / "config.json").write_text("{}")
    write_index(tmp_path / "blobs" / "pytorch_model.bin.index.json", {"pytorch_model-1.bin": ["w"]})
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name in os.listdir(tmp_path / "blobs"):
        (snapshot / name).symlink_to(f"../../blobs/{name}")
    (tmp_path / "private").write_text("not the model's")
    (snapshot / "notes.txt").symlink_to(tmp_path / "private")
    with pytest.warns(hubdesc.HubDescWarning, match="notes.txt: it is a link that leads out"):
        module = hubdesc.load(snapshot)
    assert_holds(module, ARRAYS)
    assert list(module.assets) == ["config.json"]


@pytest.mark.parametrize("kept", [0, 10, 25, -1])
def test_a_cut_weight_file_of_a_1x_folder_is_an_error(tmp_path, kept):
    folder = shutil.copytree(SAMPLES / "1.8" / "params", tmp_path / "params")
    (folder / "word.dic").write_text("a")
    assert list(hubdesc.load(folder).assets) == ["word.dic"]
    (folder / "fc_0.w_0").write_bytes((folder / "fc_0.w_0").read_bytes()[:kept])
    with pytest.raises(hubdesc.IntegrityError, match="fc_0.w_0: .*(cut|empty)"):
        hubdesc.load(folder)


def test_the_digest_of_a_1x_folder_covers_the_names(tmp_path):
    folder = shutil.copytree(SAMPLES / "1.8" / "params", tmp_path / "params")
    before = hubdesc.load(folder).digest
    (folder / "fc_0.w_0").rename(folder / "fc_1.w_0")
    assert hubdesc.load(folder).digest != before


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize(
    ("cause", "content"),
    [
        ("Git LFS pointer", POINTER),
        ("HTML", b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>Sign in</html>"),
        ("XML", b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>'),
        ("ONNX", b"\x08\x08\x12\x07pytorch\x1a\x032.1:\x00"),
        ("xz", lzma.compress(b"a")),
        ("bzip2", bz2.compress(b"a")),
        ("HDF5", b"\x89HDF\r\n\x1a\n"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_file_of_another_kind_is_named(tmp_path, cause, content, in_folder):
    (tmp_path / "model.pdparams").write_bytes(content)
    with pytest.raises(hubdesc.HubDescError) as caught:
        hubdesc.load(tmp_path if in_folder else tmp_path / "model.pdparams")
    assert cause in caught.value.problem


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xff" * 99, "damaged\nFetch or save the file again.*$"),
        (b'{"code":"NoSuchKey"}\n', "(?s)text.*NoSuchKey.*download"),
    ],
)
def test_what_a_failed_download_left_in_a_models_place(tmp_path, content, cause, in_folder):
    (tmp_path / "model.safetensors").write_bytes(content)
    (tmp_path / "empty.txt").touch()
    with pytest.raises(hubdesc.IntegrityError, match=cause) as caught:
        hubdesc.load(tmp_path if in_folder else tmp_path / "model.safetensors")
    assert caught.value.file.endswith("model.safetensors")


@pytest.fixture(params=[404, 403])  # a bucket may give either for a missing file
def served(tmp_path, request):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def list_directory(self, _):
            self.send_error(404)

        def send_error(self, *_):
            super().send_error(request.param)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_on_a_web_server(tmp_path, served):
    sharded(tmp_path / "sharded", "safetensors")
    shutil.copytree(SAMPLES / "3.3", tmp_path / "run")
    shutil.copytree(SAMPLES / "distributed" / "plain", tmp_path / "ranks")
    assert_holds(hubdesc.load(f"{served}/sharded"), ARRAYS)
    with pytest.raises(hubdesc.HubDescError, match=r"A web server lists no files|access was refused"):
        hubdesc.load(f"{served}/run")
    assert_holds(hubdesc.load(f"{served}/ranks/"), np.load(SAMPLES / "distributed" / "expected.npz"))
    for name in ("adamw.pdparams", "fp32.pdparams", "adamw"):
        assert hubdesc.load(f"{served}/run/{name}").desc == hubdesc.load(tmp_path / "run" / name).desc
