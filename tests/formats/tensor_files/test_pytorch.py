"""Files that real PyTorch wrote, by tests/data/pytorch/record.py."""

import pickle
import shutil
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import hubdesc
from hubdesc.formats.native.adapters import Lender
from hubdesc.formats.native.drafting import draft_of_arrays
from hubdesc.formats.weights import Reader
from hubdesc.store.locations import Place
from tests.examples import ROOT

DATA = ROOT / "tests/data/pytorch"
GRID = np.arange(24, dtype="float32").reshape(4, 6)
VIEWS = {
    "grid": GRID,
    "tied": GRID,
    "turned": GRID.T,
    "rows": GRID[1:3],
    "columns": GRID[:, 1::2],
    "item": GRID[2, 3],
    "expanded": GRID[[3, 3]],
    "windows": np.stack([GRID[0, :3], GRID[0, 2:5]]),
    "empty": GRID[4:],
    "parameter": GRID + 1,
    "bfloat16": GRID.astype(ml_dtypes.bfloat16)[1:, 1:],
    "float16": GRID.astype("float16"),
    "int64": GRID.astype("int64")[2],
    "bool": GRID > 9,
    "conjugate": (GRID[0] - 1j * GRID[1]).astype("complex64"),
    "negative": -GRID[1],
    "uint16": np.array([3, 4, 5], "uint16"),
    "float8": np.arange(4).astype(ml_dtypes.float8_e4m3fn),
}
NETWORK = [
    "0.weight",
    "0.bias",
    "1.weight",
    "1.bias",
    "1.running_mean",
    "1.running_var",
    "1.num_batches_tracked",
]


def assert_has_views(module, count=None):
    assert list(module.weights) == list(VIEWS)[:count]
    for name, array in module.weights.items():
        assert (array.dtype, array.tolist()) == (VIEWS[name].dtype, VIEWS[name].tolist()), name
        assert array.shape == module.desc.params[name].shape == VIEWS[name].shape and array.flags.c_contiguous
    assert (module.desc.layout, module.desc.ties) == ("torch", {"tied": "grid"})


def repacked(source, target, change=lambda name, data: data, **options):
    """With entries for folders and in another order, as a zip program writes it."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", **options) as new:
        new.writestr(old.namelist()[0].partition("/")[0] + "/", b"")
        for name in sorted(old.namelist(), reverse=True):
            if (data := change(name.partition("/")[2], old.read(name))) is not None:
                with new.open(name, "w", force_zip64=True) as member:
                    member.write(data)
    return target


@pytest.mark.parametrize(
    ("name", "count"), [("", 18), ("_old", 16), ("_gpu", 16), ("_no_crc", 16), ("_big_endian", 15)]
)
def test_views_and_dtypes(name, count, tmp_path):
    assert_has_views(module := hubdesc.load(DATA / f"views{name}.pt"), count)
    assert hubdesc.verify(DATA / f"views{name}.pt")
    module.save(tmp_path / "m")
    assert_has_views(hubdesc.load(tmp_path / "m"), count)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_repacked_file(tmp_path, compression, monkeypatch):
    monkeypatch.setattr("hubdesc.formats.weights._SMALL_BLOCK", 16)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    assert_has_views(hubdesc.load(repacked(DATA / "views.pt", tmp_path / "a.zip", compression=compression)))


def test_damage_in_a_compressed_storage_is_found_by_load(tmp_path):
    path = repacked(DATA / "views.pt", tmp_path / "a.pt", compression=zipfile.ZIP_DEFLATED)
    data, start = bytearray(path.read_bytes()), hubdesc.load(path).weights.locations["grid"].deflated_at
    data[start] = 0xFF
    path.write_bytes(data)
    with pytest.raises(hubdesc.IntegrityError, match="damaged"):
        hubdesc.load(path)
    assert hubdesc.verify(path).changed == ["a.pt"]


def flip_a_bit(path, part):
    """In the first byte of a part that is not compressed."""
    data = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        (entry,) = (entry for entry in archive.infolist() if entry.filename.endswith(f"/{part}"))
        data[data.index(archive.read(entry), entry.header_offset + 30 + len(entry.filename))] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("options", [{}, {"compression": zipfile.ZIP_DEFLATED, "compresslevel": 0}])
def test_a_flipped_bit_is_found_by_verify_and_is_never_written_out(tmp_path, options):
    path = repacked(DATA / "views.pt", tmp_path / "a.pt", **options)
    assert (verdict := hubdesc.verify(path)) and "CRC-32" in verdict.notes[0]
    flip_a_bit(path, "data/0")
    verdict = hubdesc.verify(path, finite=True)
    assert verdict.changed == ["a.pt"] and "'data/0' does not match its CRC-32" in verdict.reasons["a.pt"]
    module = hubdesc.load(path)  # which reads no tensor
    assert module.weights["grid"][0, 0] != 0
    for write, name in ((module.save, "m"), (module.export, "m.safetensors")):
        with pytest.raises(hubdesc.IntegrityError, match=r"a\.pt.*CRC-32"):
            write(tmp_path / name)
    assert list(tmp_path.iterdir()) == [path]


def test_every_part_of_every_shard_is_checked(tmp_path):
    shards = sorted(shutil.copytree(DATA / "shards", tmp_path / "m").glob("pytorch_model-*"))
    flip_a_bit(shards[0], "version")
    flip_a_bit(shards[1], "data/0")
    assert sorted(hubdesc.verify(tmp_path / "m").changed) == [shard.name for shard in shards]


def test_a_changed_pickle_is_found_by_load(tmp_path):
    (path := tmp_path / "a.pt").write_bytes((DATA / "views.pt").read_bytes().replace(b"rows", b"rowr"))
    with pytest.raises(hubdesc.IntegrityError, match=r"'data\.pkl' does not match"):
        hubdesc.load(path)
    assert hubdesc.verify(path).changed == ["a.pt"]


def test_a_flipped_bit_in_an_adapters_base_is_found(tmp_path):
    base = shutil.copy(DATA / "views.pt", tmp_path / "a.pt")
    flip_a_bit(base, "data/0")
    weights, place = {"w": hubdesc.load(base).weights["float16"]}, Place.of(tmp_path / "adapter")
    desc = hubdesc.ModuleDesc(params={"w": hubdesc.ParamSpec(shape=(4, 6), dtype="float16")})
    Lender(Place.of(base)).adapter(draft_of_arrays(desc, weights, None, None, 99), place).write(place, False)
    assert "CRC-32" in hubdesc.verify(tmp_path / "adapter", base=base).reasons["the base"]
    with pytest.raises(hubdesc.IntegrityError, match="CRC-32"):
        hubdesc.load(tmp_path / "adapter", base=base).save(tmp_path / "merged")


@pytest.mark.parametrize("name", ["views_no_crc.pt", "views_old.pt"])
def test_a_file_without_checksums_is_sound(name):
    assert (verdict := hubdesc.verify(DATA / name)) and "would not show" in verdict.notes[0]


def test_checking_unpacks_no_more_than_loading_would(tmp_path):
    def padded(name, data):
        return bytes(2**22) if name == "version" else data

    path = repacked(DATA / "views.pt", tmp_path / "a.pt", padded, compression=zipfile.ZIP_DEFLATED)
    assert hubdesc.verify(path)
    with pytest.raises(hubdesc.DecodeError, match="max_bytes"):
        hubdesc.verify(path, max_bytes=2**20)


@pytest.mark.parametrize("name", ["views.pt", "views_old.pt", "lightning.ckpt", "shards"])
def test_loading_reads_none_of_the_models_tensors(name, monkeypatch):
    read, fill = [], Reader._fill
    monkeypatch.setattr(Reader, "_fill", lambda self, at, array: read.append(at) or fill(self, at, array))
    assert set(hubdesc.load(DATA / name).weights.locations.values()).isdisjoint(read)
    assert sum(at.size for at in read if at.dtype != "uint8") <= 16  # the pickle itself is read as bytes


@pytest.mark.parametrize("name", ["lightning.ckpt", "whole.pt", "whole_old.pt", "shards"])
def test_the_network_is_found(name):
    module = hubdesc.load(DATA / name)
    assert list(module.weights) == NETWORK and module.desc.layout == "torch" and not module.assets
    assert module.weights["0.weight"].tolist() == np.arange(9).reshape(3, 3).tolist()


@pytest.mark.parametrize("name", ["tuple", "subclass", "namespace", "compiled", "traced"])
def test_the_network_is_found_in_other_containers_than_a_dict(name):
    weights = hubdesc.load(DATA / f"containers/{name}.pt").weights
    prefix = "_orig_mod." * (name == "compiled")
    assert list(weights) == [prefix + each for each in NETWORK]
    assert weights[f"{prefix}0.weight"].tolist() == np.arange(9).reshape(3, 3).tolist()


def test_a_part_of_another_format_does_not_pass_for_the_model(tmp_path):
    (joined := tmp_path / "__0_0.distcp").write_bytes((DATA / "views.pt").read_bytes() * 2)
    with zipfile.ZipFile(program := tmp_path / "model.pt2", "w") as archive:
        archive.writestr("model/archive_format", "pt2")
        archive.writestr("model/models/model.json", "{}")
        archive.write(DATA / "views.pt", "model/data/sample_inputs/model.pt")
    for path, cause in ((joined, "torch.distributed.checkpoint"), (program, "torch.export")):
        with pytest.raises(hubdesc.UnsupportedError, match=cause):
            hubdesc.load(path)


def test_what_lies_beside_the_network():
    assert hubdesc.load(DATA / "containers/tuple.pt").desc.extra_info == {1: None, 2: 3}
    extra = hubdesc.load(DATA / "lightning.ckpt").desc.extra_info
    assert list(extra) == ["epoch", "pytorch-lightning_version", "callbacks", "hyper_parameters"]
    assert extra["callbacks"]["ModelCheckpoint"]["best_model_score"] == 0.5
    assert extra["hyper_parameters"]["class_weights"].tolist() == [1, 1, 1]
    assert extra["hyper_parameters"]["args"] == hubdesc.ObjectSpec("argparse.Namespace", {"rate": 0.1})
    assert hubdesc.verify(DATA / "lightning.ckpt").unknown_types == ["argparse.Namespace"]
    assert list(hubdesc.load(DATA / "whole.pt").desc.extra_info) == ["rng", "epoch"]
    assert "torch.nn.modules.linear.Linear" in hubdesc.verify(DATA / "whole.pt").unknown_types
    assert list(hubdesc.load(DATA / "lightning.ckpt", key="hyper_parameters").weights) == ["class_weights"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("refused/sparse.pt", "w: this tensor is sparse"),
        ("refused/quantized.pt", "w: this tensor is quantized"),
        ("refused/quantized_whole.pt", "this tensor is quantized"),
        ("refused/packed.pt", "2: this layer pickles its tensors in a way of its own"),
        ("refused/meta.pt", "w: this tensor is on the meta device"),
        ("refused/huge.pt", "stand for 4,398,046,511,104 bytes"),
        ("refused/script.pt", "TorchScript"),
        ("shards/optimizer.pt", "optimizer"),
        ("shards/training_args.bin", "no tensors"),
    ],
)
def test_what_is_not_read_is_named(name, cause):
    with pytest.raises(hubdesc.HubDescError) as caught:
        hubdesc.load(DATA / name)
    assert cause in str(caught.value).replace(str(DATA / name), "")


@pytest.mark.parametrize("name", ["views.pt", "views_old.pt"])
@pytest.mark.parametrize("kept", [0.05, 0.5, 0.99])
def test_a_cut_file(tmp_path, name, kept):
    data = (DATA / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(len(data) * kept)])
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(hubdesc.IntegrityError, match="cut"):
            hubdesc.load(path)
    assert hubdesc.verify(tmp_path / name).changed == [name]


def with_view(offset, shape, strides):
    numbers = b"".join(pickle.dumps(each, 2)[2:-1] for each in (offset, shape, strides))
    storage = b"(X\x07\0\0\0storagectorch\nFloatStorage\nX\x01\0\0\x000NK\x18tQ"
    data = b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n(" + storage + numbers + b"\x89}tR."
    return lambda name, old: data if name == "data.pkl" else old


def test_a_view_may_end_with_its_storage(tmp_path):
    module = hubdesc.load(repacked(DATA / "views.pt", tmp_path / "a.pt", with_view(3, (2, 1), (20, 2**70))))
    assert module.weights["a.pt"].tolist() == [[3], [23]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_view(4, (2,), (20,)), "beyond its storage"),
        (with_view(24, (), ()), "beyond its storage"),
        (with_view(0, (2, 2), (2**63, 2**63)), "beyond its storage"),
        (with_view(-1, (2,), (1,)), "negative"),
        (with_view(5, (2,), (-1,)), "negative"),
        (with_view(0, (-2,), (1,)), "shape"),
        (with_view(0, (2, 2), (1,)), "stride"),
        (lambda name, data: data[:-1] if name == "data/0" else data, "95 bytes, not 96"),
        (lambda name, data: None if name == "data/0" else data, "lacks its part 'data/0'"),
    ],
)
def test_every_view_is_checked_against_its_storage(tmp_path, change, cause):
    with pytest.raises(hubdesc.HubDescError, match=cause):
        hubdesc.load(repacked(DATA / "views.pt", tmp_path / "a.pt", change))


def test_nothing_is_run(tmp_path):
    data = b"\x80\x02cos\nmkdir\n" + pickle.dumps((str(tmp_path / "ran"),), 2)[2:-1] + b"R0"
    path = repacked(
        DATA / "views.pt", tmp_path / "a.pt", lambda n, old: data + old[2:] if "pkl" in n else old
    )
    assert_has_views(hubdesc.load(path))
    assert hubdesc.verify(path).unknown_types == ["os.mkdir"] and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("home", ["", "below"])
def test_another_model_in_the_folder_comes_first(tmp_path, home):
    (tmp_path / home).mkdir(exist_ok=True)
    save_file({"w": GRID}, tmp_path / home / "model.safetensors")
    digest = hubdesc.load(tmp_path).digest
    shutil.copytree(DATA / "shards", tmp_path, dirs_exist_ok=True)
    shutil.copy(DATA / "views_old.pt", tmp_path / "old.bin")
    assert hubdesc.load(tmp_path).digest == digest
    assert list(hubdesc.load(tmp_path, key="pytorch_model.bin.index.json").weights) == NETWORK
    assert_has_views(hubdesc.load(tmp_path, key="old.bin"), 16)


def test_a_repositorys_own_model_comes_before_a_checkpoint_below_it(tmp_path):
    shutil.copytree(DATA / "shards", tmp_path, dirs_exist_ok=True)
    digest = hubdesc.load(tmp_path).digest
    (tmp_path / "checkpoint-500").mkdir()
    save_file({"w": GRID}, tmp_path / "checkpoint-500/model.safetensors", {"format": "pt"})
    assert hubdesc.load(tmp_path).digest == digest
    assert list(hubdesc.load(tmp_path, key="checkpoint-500").weights) == ["w"]


def test_several_of_pytorchs_files_are_listed():
    with pytest.raises(hubdesc.UsageError, match="(?s)several.*lightning.ckpt.*views.pt"):
        hubdesc.load(DATA)


def test_an_unpacked_file_is_explained(tmp_path):
    shutil.unpack_archive(DATA / "views.pt", tmp_path, "zip")
    with pytest.raises(hubdesc.UnsupportedError, match="PyTorch file that was unpacked"):
        hubdesc.load(tmp_path / "views")
