"""A store as poor as FTP: no transactions, writes in place, remembered listings, files without a size."""

import io
import shutil

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import hubdesc
from tests.building import files_in, version_of, write_version
from tests.store.shards import SHARD, values_of, write_shards


class Plain(fsspec.AbstractFileSystem):
    protocol = "plain"
    root_marker = "/"
    fault = staticmethod(lambda path, mode, position: None)
    bytes_read = 0

    def ls(self, path, detail=True, **_):
        if path not in self.dircache:
            self.dircache[path] = LocalFileSystem().ls(path, detail=True)
        return self.dircache[path]

    def invalidate_cache(self, path=None):
        self.dircache.clear()

    def _open(self, path, mode="rb", autocommit=True, **_):
        class File(io.FileIO):
            def read(self, count=-1):
                Plain.fault(path, mode, self.tell())
                piece = super().read(min(count, 100_000))
                Plain.bytes_read += len(piece)
                return piece

            def write(self, piece):
                super().write(piece[:10])
                Plain.fault(path, mode, self.tell())
                return 10 + super().write(piece[10:])

        assert autocommit
        return File(path, mode)

    makedirs, rm_file, mv = LocalFileSystem().makedirs, LocalFileSystem().rm_file, LocalFileSystem().mv
    rmdir = staticmethod(shutil.rmtree)  # as on HDFS

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("plain://").rstrip("/")


@pytest.fixture
def url(tmp_path):
    fsspec.register_implementation("plain", Plain, clobber=True)
    return f"plain://{tmp_path.as_posix()}"


def fail(monkeypatch, error, when):
    def fault(*arguments):
        if when(*arguments):
            raise error

    monkeypatch.setattr(Plain, "fault", fault)


@pytest.mark.parametrize("name", ["m", "m.zip"])
def test_saving_loading_and_seeing_what_others_write(tmp_path, tmp_path_factory, url, name):
    assert version_of(hubdesc.load(write_version(f"{url}/{name}", 1))) == 1
    write_version(tmp_path / name, 2)
    assert version_of(hubdesc.load(f"{url}/{name}")) == 2
    write_version(f"{url}/{name}", 3)
    clean = write_version(tmp_path_factory.mktemp("clean") / name, 3).parent
    assert [path.relative_to(tmp_path) for path in sorted(tmp_path.rglob("*"))] == [
        path.relative_to(clean) for path in sorted(clean.rglob("*"))
    ]


@pytest.mark.parametrize(("name", "file"), [("m", "hubdesc.pb"), ("m", "weights-"), ("m.zip", "m.zip")])
def test_a_write_that_breaks_off_leaves_the_old_module(tmp_path, url, monkeypatch, name, file):
    before = files_in(write_version(tmp_path / name, 1).parent)
    fail(monkeypatch, ConnectionResetError("lost"), lambda path, mode, _: mode == "wb" and file in path)
    with pytest.raises(hubdesc.StorageError, match="lost"):
        write_version(f"{url}/{name}", 2)
    assert version_of(hubdesc.load(tmp_path / name)) == 1
    monkeypatch.undo()
    write_version(f"{url}/{name}", 1)
    assert files_in(tmp_path) == before


def test_a_folder_goes_only_when_it_is_empty(tmp_path, url):
    (mine := next(write_version(tmp_path, 1).glob("assets-*")) / "mine.txt").write_text("mine")
    write_version(url, 2)
    assert list(mine.parent.iterdir()) == [mine]


def test_a_download_goes_on_after_a_lost_connection(tmp_path, url, monkeypatch):
    write_shards(tmp_path, [1])
    faults = [True]
    fail(
        monkeypatch, EOFError(), lambda path, mode, position: position > SHARD / 2 and faults and faults.pop()
    )
    Plain.bytes_read = 0
    assert values_of(hubdesc.load(url)) == [1] and not faults and Plain.bytes_read < 1.1 * SHARD


def test_the_size_cap_needs_no_size(tmp_path, url):
    with next(write_shards(tmp_path, [1]).glob("weights*")).open("ab") as file:
        file.truncate(2**28)
    Plain.bytes_read = 0
    with pytest.raises(hubdesc.IntegrityError, match="has grown"):
        hubdesc.load(url)
    assert Plain.bytes_read < 2**25
