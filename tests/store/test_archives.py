import copy
import gc
import hashlib
import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

import hubdesc
from hubdesc.store import archives, packing
from tests.building import archive_with, files_in, flip, sample, version_of, write, write_version
from tests.examples import PADDLEHUB

KINDS = pytest.mark.parametrize(("kind", "suffix"), [("gztar", ".tar.gz"), ("zip", ".zip"), ("tar", ".tar")])


@KINDS
def test_a_folder_keeps_its_digest_through_an_archive(tmp_path, kind, suffix):
    folder = write_version(tmp_path / "a", 1)
    hubdesc.load(folder).save(tmp_path / f"模型 1{suffix}")
    packed = hubdesc.load(tmp_path / f"模型 1{suffix}")
    assert (version_of(packed), packed.digest) == (1, hubdesc.load(folder).digest)
    packed.save(tmp_path / "b")
    shutil.unpack_archive(tmp_path / f"模型 1{suffix}", tmp_path / "c", kind)
    assert files_in(tmp_path / "b") == files_in(tmp_path / "c") == files_in(folder)
    assert (
        write_version(tmp_path / f"again{suffix}", 1).read_bytes()
        == (tmp_path / f"模型 1{suffix}").read_bytes()
    )


@KINDS
@pytest.mark.parametrize("top", [True, False])
def test_archives_of_other_tools_with_or_without_a_top_folder(tmp_path, kind, suffix, top):
    for folder in (write_version(tmp_path / "new", 1), sample("word2vec", tmp_path)):
        where = (tmp_path, folder.name) if top else (folder,)
        assert (
            hubdesc.load(shutil.make_archive(f"{folder}-packed", kind, *where)).digest
            == hubdesc.load(folder).digest
        )


def test_paddlehubs_own_archive():
    (archive,) = PADDLEHUB.glob("*/*.tar.gz")
    assert hubdesc.load(archive).digest == hubdesc.load(archive.parent / "module").digest


def test_a_macos_zip(tmp_path):
    class Unflagged(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(), self.flag_bits

    with zipfile.ZipFile(tmp_path / "mac.zip", "w") as packed:
        for name, content in files_in(write_version(tmp_path / "a", 1)).items():
            packed.writestr(Unflagged(f"模型/{name}"), content)
        for name in ("__MACOSX/模型/._hubdesc.pb", "模型/.DS_Store", ".DS_Store"):
            packed.writestr(Unflagged(name), b"x")
    assert version_of(hubdesc.load(tmp_path / "mac.zip")) == 1


@KINDS
@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "size", "is_link", "message"),
    [
        ("../escaped", 1, False, "leads out"),
        ("a/../../escaped", 1, False, "leads out"),
        ("..\\escaped", 1, False, "leads out"),
        ("{}/escaped", 1, False, "leads out"),
        ("link", 1, True, "link"),
        ("hubdesc.pb", 1, False, "twice"),
        ("zeros", 40_000_000, False, "100 times its size"),
    ],
)
def test_dangerous_entries_are_refused(tmp_path, kind, suffix, name, size, is_link, message):
    if name == "zeros" and kind == "tar":
        pytest.skip("a plain tar archive is as large as its files")
    entries = [(name, content, False) for name, content in files_in(write_version(tmp_path / "a", 1)).items()]
    archive = archive_with(
        tmp_path / f"bad{suffix}", [*entries, (name.format(tmp_path), b"0" * size, is_link)]
    )
    with pytest.raises(hubdesc.DecodeError, match=message) as caught:
        hubdesc.load(archive)
    assert caught.value.file == str(archive)
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(
    "records",
    [
        b"9" * 30 + b" path=x\n",
        b"39 size=" + b"9" * 30 + b"\n",
        b"50 GNU.sparse.size=" + b"9" * 30 + b"\n",
        b"51 GNU.sparse.map=" + b"9" * 29 + b",1\n",
    ],
)
def test_a_number_that_no_file_could_have_in_a_tar_header(tmp_path, records):
    extended, entry = tarfile.TarInfo("header"), tarfile.TarInfo("m/a")
    extended.type, extended.size = tarfile.XHDTYPE, len(records)
    with tarfile.open(tmp_path / "bad.tar", "w", format=tarfile.USTAR_FORMAT) as packed:
        packed.addfile(extended, io.BytesIO(records))
        packed.addfile(entry)
    with pytest.raises(hubdesc.HubDescError) as caught:
        hubdesc.load(tmp_path / "bad.tar")
    assert caught.value.file == str(tmp_path / "bad.tar")


@pytest.mark.parametrize("kept", [0, 5, 12, 24, 504])
def test_a_tar_that_is_cut_in_the_map_of_a_sparse_file(tmp_path, kept):
    entry = tarfile.TarInfo("m/a")
    entry.type = tarfile.GNUTYPE_SPARSE
    header = bytearray(entry.tobuf(tarfile.GNU_FORMAT))
    header[482] = 1  # the map goes on in the next block
    header[148:156] = b"%06o\0 " % (int(header[148:154], 8) + 1)
    (tmp_path / "cut.tar").write_bytes(header + bytes(kept))
    with pytest.raises(hubdesc.IntegrityError, match="cut or damaged"):
        hubdesc.load(tmp_path / "cut.tar")


def test_a_huge_tar_header_is_not_read_into_memory(tmp_path):
    with pytest.raises(hubdesc.DecodeError, match="100 times its size"):
        hubdesc.load(archive_with(tmp_path / "bad.tar.gz", [("n" * 20_000_000, b"", False)]))


@KINDS
def test_a_model_of_zeros_is_no_bomb(tmp_path, kind, suffix):
    archive = write(tmp_path / f"zeros{suffix}", {"w": np.zeros(5_000_000)})
    assert hubdesc.load(archive).weights["w"].shape == (5_000_000,)


@pytest.mark.parametrize(("kind", "suffix"), [("gztar", ".tar.gz"), ("zip", ".zip")])
def test_a_damaged_archive_is_found_even_where_the_module_has_no_digests(tmp_path, kind, suffix):
    archive = tmp_path / f"old{suffix}"
    shutil.make_archive(tmp_path / "old", kind, sample("word2vec", tmp_path))
    whole, digest = archive.read_bytes(), hubdesc.load(archive).digest
    refused = 0
    for at in range(5, len(whole), len(whole) // 40):
        archive.write_bytes(whole[:at])
        with pytest.raises(hubdesc.IntegrityError, match=archive.name):
            hubdesc.load(archive)
        archive.write_bytes(whole)
        flip(archive, at)
        try:
            assert hubdesc.load(archive).digest == digest  # the bit was in a time stamp or the like
        except hubdesc.HubDescError:
            refused += 1
    assert refused > 30


def test_a_plain_tar_that_is_cut_anywhere_is_refused(tmp_path):
    whole = write_version(tmp_path / "m.tar", 1).read_bytes()
    for end in range(512, len(whole.rstrip(b"\0")) + 512, 256):
        (tmp_path / "cut.tar").write_bytes(whole[:end])
        with pytest.raises(hubdesc.IntegrityError, match="cut or damaged"):
            hubdesc.load(tmp_path / "cut.tar")


def test_first_bytes_that_an_archive_has_by_chance():
    assert archives.kind_of((0x4B50).to_bytes(8, "little") + b"{") == ""
    assert archives.kind_of(b"x" * 257 + b"ustar\0" + b"x" * 249) == ""


# In GBK the first is no UTF-8, the second is other UTF-8, and the third ends in a backslash's byte.
@pytest.mark.parametrize("name", ["词表/标签.txt", "目录/目录", "運\u5c5e乗.txt"])
@pytest.mark.parametrize("suffix", [".zip", ".tar"])
def test_names_in_gbk(tmp_path, name, suffix):
    class InGbk(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode("gbk"), self.flag_bits

    folder = write(tmp_path / "m", {"w": np.zeros(1)}, assets={name: b"text"})
    if suffix == ".tar":
        with tarfile.open(tmp_path / "m.tar", "w", format=tarfile.GNU_FORMAT, encoding="gbk") as packed:
            packed.add(folder, "模型")
    else:
        with zipfile.ZipFile(tmp_path / "m.zip", "w") as packed:
            for path, content in files_in(folder).items():
                packed.writestr(InGbk(f"模型/{path}"), content)
    assert hubdesc.load(tmp_path / f"m{suffix}").assets[name].read_bytes() == b"text"


@pytest.mark.parametrize(
    ("kind", "digest"),
    [("zip", "ed52cfffad5723c0"), ("tar", "0887c284f2475ca5"), ("tar.gz", "9a717082dc8e0be1")],
)
def test_the_same_files_give_the_same_bytes_on_every_system(tmp_path, kind, digest):
    for name, content in {"B": bytes(range(256)) * 600, "a/词 1": b"line\n", "index": b""}.items():
        (tmp_path / "m" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "m" / name).write_bytes(content)
    packing.pack(tmp_path / "m", files_in(tmp_path / "m"), tmp_path / "packed", kind, first=["index"])
    assert hashlib.sha256((tmp_path / "packed").read_bytes()).hexdigest()[:16] == digest


@pytest.mark.parametrize("source", [lambda path: path, lambda path: io.BytesIO(path.read_bytes())])
def test_scratch_space_goes_with_the_module_and_what_was_taken_from_it(tmp_path, scratch, source):
    archive = write_version(tmp_path / "m.zip", 1)
    gc.disable()
    try:
        weights = hubdesc.load(source(archive)).weights
        assert weights["a.weight"][0] == 1
        del weights
        assert files_in(scratch) == {}
        assets = [str(*hubdesc.load(source(archive)).assets.values()) for _ in range(5)]
        assert list(files_in(scratch).values()) == [b"1"]
        assert {(tmp_path / path).read_bytes() for path in assets} == {b"1"}
    finally:
        gc.enable()


def test_an_object_that_holds_an_archives_module_can_be_copied(tmp_path):
    (module,) = copy.deepcopy([hubdesc.load(write_version(tmp_path / "m.zip", 1))])
    assert version_of(module) == 1
