"""Stores without conditional writes, simulated on the disk: their renames, modes and blocks."""

import errno
import os
import pickle
import shutil
import sys
import threading

import fsspec
import numpy as np
import pytest
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

import hubdesc
from hubdesc.formats.native.layout import LAYOUT
from hubdesc.store import locks
from hubdesc.store.locations import Place
from hubdesc.store.remote.files import RemoteFiles
from tests.building import files_in, version_of, write_version
from tests.store.shards import stage_of
from tests.store.test_overwriting import modes, open_to_others, restrict, usual_umask  # noqa: F401
from tests.store.test_own_files import add_an_author

PLACES = pytest.mark.parametrize("name", ["m", "m.zip"])
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs modes")


class Server(LocalFileSystem):
    cachable = False

    @classmethod
    def _strip_protocol(cls, path):
        return os.fspath(path).replace(os.sep, "/").rpartition("://")[2].rstrip("/")


@pytest.fixture
def serve(tmp_path):
    def serve(kind):
        fsspec.register_implementation("server", kind, clobber=True)
        return f"server://{tmp_path.as_posix()}"

    return serve


@PLACES
@pytest.mark.parametrize("refusal", [FileExistsError(errno.EEXIST, "exists"), RuntimeError("550")])
@pytest.mark.parametrize("renames", range(6))
def test_a_server_that_renames_over_nothing_loses_no_module(
    tmp_path, tmp_path_factory, serve, name, refusal, renames
):
    left = [renames]

    class Picky(Server):
        def mv(self, source, target, **_):
            if os.path.exists(target):
                raise refusal
            if left[0] == 0:
                raise ConnectionError("lost")
            left[0] -= 1
            os.rename(source, target)

    url = f"{serve(Picky)}/{name}"
    write_version(tmp_path / name, 1)
    try:
        expected = write_version(url, 2) and 2
    except hubdesc.StorageError:
        expected = 1
    assert version_of(hubdesc.load(url)) == expected
    left[0] = -1
    with pytest.raises(FileExistsError):
        hubdesc.load(url).save(url)
    write_version(url, 3)
    assert files_in(tmp_path) == files_in(write_version(tmp_path_factory.mktemp("clean") / name, 3).parent)


@PLACES
def test_a_server_that_cannot_rename_takes_only_new_modules(serve, name):
    class Fixed(Server):
        def mv(self, *_, **__):
            raise NotImplementedError

    url = write_version(f"{serve(Fixed)}/{name}", 1)
    with pytest.raises(hubdesc.UnsupportedError, match="cannot rename"):
        write_version(url, 2)
    assert version_of(hubdesc.load(url)) == 1


class Objects(AsyncFileSystemWrapper):
    """As the clients of object stores, it is asynchronous, and moves a file by copying it."""

    cachable = False
    _strip_protocol = Server._strip_protocol

    def __init__(self):
        super().__init__(Server(auto_mkdir=True), asynchronous=False)

    def mv(self, source, target):
        shutil.copyfile(source, target)
        os.remove(source)


@pytest.mark.filterwarnings("ignore:waiting for another")
# `Objects` hops between threads at each call, and under wine asyncio then misses a wake-up and hangs.
@pytest.mark.parametrize("kind", [Server] if sys.platform == "win32" else [Server, Objects])
@pytest.mark.parametrize("is_edit", [False, True])
@PLACES
def test_a_late_commit_does_not_replace_a_newer_module(serve, monkeypatch, kind, name, is_edit):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.005)
    monkeypatch.setattr(locks.Lease, "_beat", lambda *_: None)
    url, check = write_version(f"{serve(kind)}/{name}", 1), RemoteFiles._check

    def stall_after_the_last_check(store, path, guard):
        check(store, path, guard)
        if guard:
            monkeypatch.setattr(RemoteFiles, "_check", check)
            (successor := threading.Thread(target=write_version, args=(url, 3))).start()
            successor.join()

    monkeypatch.setattr(RemoteFiles, "_check", stall_after_the_last_check)
    with pytest.raises(hubdesc.StorageError, match="another writer took over"):
        Place.of(url).edit(LAYOUT, add_an_author) if is_edit else write_version(url, 2)
    assert version_of(hubdesc.load(url)) == 3


def test_a_file_that_is_replaced_between_two_blocks_is_not_mixed(tmp_path, serve):
    file, blocks = tmp_path / "model.pdparams", []

    def publish(value):
        (tmp_path / "next").write_bytes(pickle.dumps({"w": np.full(3 * 2**20, value, "float32")}, 4))
        os.utime(tmp_path / "next", (value, value))
        os.replace(tmp_path / "next", file)

    class Blocks(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            if start > 2**20 and not blocks:
                blocks.append(publish(2))
            return file.read_bytes()[start:end]

    class InBlocks(Server):
        def _open(self, path, **_):
            return Blocks(self, path, block_size=2**20)

    publish(1)
    assert np.unique(hubdesc.load(f"{serve(InBlocks)}/{file.name}").weights["w"]).tolist() == [2] and blocks


class Sftp(Server):
    """fsspec's SFTP shows no modes. Its `ftp`, paramiko's client, has functions like those of `os`."""

    chmod = None

    class ftp:
        stat, chmod, chown = os.stat, os.chmod, getattr(os, "chown", None)

    def info(self, path, **_):
        return {name: fact for name, fact in super().info(path).items() if name != "mode"}


@posix
@PLACES
@pytest.mark.parametrize("kind", [Server, Sftp])
@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_a_module_keeps_its_readers_at_every_moment(tmp_path, serve, monkeypatch, name, kind, mode):
    path, exposed = restrict(write_version(tmp_path / name, 1), mode), []

    def look(*_):
        exposed.extend(file for file in open_to_others(tmp_path) if ".hubdesc-lock" not in file.name)

    monkeypatch.setattr("hubdesc.store.progress.advance", look)
    url = write_version(f"{serve(kind)}/{name}", 2)
    Place.of(url).edit(LAYOUT, add_an_author)
    Place.of(url).sign(LAYOUT, lambda index: b"by me")
    assert modes(path) == {mode} and bool(exposed) == (mode == 0o644)


@posix
def test_the_next_step_on_a_server_is_as_private_as_the_last(tmp_path, serve):
    restrict(write_version(tmp_path / "1", 1))
    run = Place.of(serve(Server))
    run.child("2").write(LAYOUT, stage_of(write_version(tmp_path / "new", 2)), False, reuse=run.child("1"))
    assert modes(tmp_path / "2") == {0o600}


@posix
@PLACES
def test_a_private_module_is_not_replaced_where_it_could_not_stay_so(tmp_path, serve, name):
    class NoChmod(Server):
        def chmod(self, path, mode):
            raise PermissionError

    restrict(write_version(tmp_path / name, 1))
    before = files_in(tmp_path)
    with pytest.raises(hubdesc.UnsupportedError, match="is private"):
        write_version(f"{serve(NoChmod)}/{name}", 2)
    assert files_in(tmp_path) == before
