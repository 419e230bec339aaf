import errno
import os
import threading
import time

import fsspec
import pytest

import hubdesc
from hubdesc.store import locks, system
from hubdesc.store.folders import Folder
from hubdesc.store.layout import LOCK
from hubdesc.store.locations import Place
from hubdesc.store.remote.files import RemoteFiles
from tests.building import files_in, version_of, write_version
from tests.store.shards import values_of, write_shards


@pytest.fixture(autouse=True)
def quick_hearts(monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.1)


@pytest.fixture(params=["folder", "folder without locks", "store"])
def location(request, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    if request.param == "folder without locks":
        monkeypatch.setattr("filelock.lock_descriptor", refuse)
    return f"memory://{tmp_path.name}" if request.param == "store" else str(tmp_path)


def in_a_thread(action):
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()


@pytest.mark.filterwarnings("ignore:waiting for another")
def test_writers_take_turns(location, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 1)  # on a busy machine, a shorter lease would run out

    def write(first):
        for version in range(first, first + 5):
            write_version(f"{location}/m", version)
            done.append(version)

    done, threads = [], [threading.Thread(target=write, args=(first,)) for first in (10, 20, 30)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert len(done) == 15 and version_of(hubdesc.load(f"{location}/m")) in (14, 24, 34)
    assert len(Place.of(f"{location}/m")._store().names()) == 4


@pytest.mark.parametrize("location", ["folder without locks"], indirect=True)
def test_another_writer_may_have_the_lock_file_open(location, tmp_path):
    """Windows removes no open file."""
    (tmp_path / "m").mkdir()
    with (tmp_path / "m" / LOCK).open("wb"):
        write_version(f"{location}/m", 1)
    assert version_of(hubdesc.load(f"{location}/m")) == 1


@pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")
def test_each_destination_has_its_own_lock(location):
    def fill(path):
        write_version(f"{location}/b.zip", 2)  # as a signal handler might
        with pytest.raises(hubdesc.StorageError, match="in the middle of another write"):
            write_version(f"{location}/a.zip", 3)
        path.write_bytes(b"a")

    Place.of(f"{location}/a.zip").write_file(fill, overwrite=False)
    assert Place.of(location)._store().names() == ["a.zip", "b.zip"]


def test_a_held_place_is_refused_and_then_free(location):
    with Place.of(location).held() as check:
        time.sleep(0.8)  # longer than a lease lasts without its heartbeat
        with pytest.raises(FileExistsError, match="in use"), Place.of(location).held():
            pass
        check()
    with Place.of(location).held() as check:
        check()


def test_a_store_that_stands_still_does_not_use_up_a_lease(tmp_path, monkeypatch):
    fsspec.filesystem("memory").pipe_file(f"/{tmp_path.name}/.hubdesc-run", b"another machine's")
    read, seen = RemoteFiles.read, []

    def stall_once(store, path):
        time.sleep(0.8 if len(seen) == 1 else 0)
        seen.append(read(store, path))
        return seen[-1]

    monkeypatch.setattr(RemoteFiles, "read", stall_once)
    with Place.of(f"memory://{tmp_path.name}").held():
        assert seen.count(b"another machine's") > 6


HOLDER = """
import errno, os, sys, time, filelock
from hubdesc.store import locks
from hubdesc.store.locations import Place
def refuse(*_, **__):
    raise OSError(errno.ENOSYS, "no locks")
if sys.argv[2] == "True":
    filelock.lock_descriptor, locks.HEARTBEAT_SECONDS = refuse, 0.05
with Place.of(sys.argv[1]).held():
    if hasattr(os, "fork") and os.fork():  # the child is a data loader's worker, which outlives the run
        time.sleep(600)
    print("held", flush=True)
    os.read(0, 1), os._exit(0)
"""


@pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")
@pytest.mark.parametrize("location", ["folder", "folder without locks"], indirect=True)
def test_a_killed_holder_blocks_nobody(location, start_python, monkeypatch, request):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 5)
    monkeypatch.setattr(locks, "_QUIET_SECONDS", 20)
    holder = start_python(HOLDER, location, "without" in request.node.name)
    assert holder.stdout.readline() == "held\n"
    with pytest.raises(FileExistsError, match="in use"), Place.of(location).held():
        pass
    holder.kill(), holder.wait()
    with Place.of(location).held() as check:
        check()
    holder.stdin.close()
    assert os.listdir(location) == []


def test_a_wait_is_announced(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_QUIET_SECONDS", 0.1)
    fsspec.filesystem("memory").pipe_file(f"/{tmp_path.name}/.hubdesc-lock", b"another machine's")
    with pytest.warns(hubdesc.HubDescWarning, match="waiting for another writer.*runs out"):
        write_version(f"memory://{tmp_path.name}", 1)


@pytest.mark.filterwarnings("ignore:waiting for another")
@pytest.mark.parametrize("location", ["folder without locks", "store"], indirect=True)
@pytest.mark.parametrize("step", range(8))
def test_a_writer_that_stalls_and_wakes_destroys_nothing(location, monkeypatch, step):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.005)
    monkeypatch.setattr(locks.Lease, "_beat", lambda *_: None)
    write_shards(location, [1, 2])
    steps, first, successors = iter(range(100)), threading.get_ident(), []
    for kind in (Folder, RemoteFiles):
        for name in ("put", "remove"):
            real = getattr(kind, name)

            def change(*arguments, real=real, **details):
                if threading.get_ident() == first and next(steps) == step:
                    in_a_thread(lambda: successors.append(write_shards(location, [3, 5])))
                return real(*arguments, **details)

            monkeypatch.setattr(kind, name, change)
    try:
        write_shards(location, [3, 4])
    except hubdesc.StorageError as error:
        assert step <= 3 and "another writer took over" in str(error)
    else:
        assert step > 3
    assert successors and values_of(hubdesc.load(location)) == [3, 5]
    write_shards(location, [6])
    assert len(Place.of(location)._store().names()) == 2


@pytest.mark.filterwarnings("ignore:waiting for another")
def test_a_late_removal_that_harms_a_newer_module_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.005)
    monkeypatch.setattr(locks.Lease, "_beat", lambda *_: None)
    url, remove = write_shards(f"memory://{tmp_path.name}", [1]), RemoteFiles.remove

    def stall(store, path):
        monkeypatch.setattr(RemoteFiles, "remove", remove)
        in_a_thread(lambda: write_shards(url, [1]))
        remove(store, path)

    monkeypatch.setattr(RemoteFiles, "remove", stall)
    with pytest.raises(hubdesc.IntegrityError, match="stalled.*newer module needs"):
        write_shards(url, [2])


def test_the_scratch_space_of_a_killed_process_goes_with_the_next(
    tmp_path, scratch, start_python, run_python
):
    code = (
        "import sys, hubdesc; module = hubdesc.load(sys.argv[1]); print('open', flush=True); sys.stdin.read()"
    )
    killed, living = (start_python(code, write_version(tmp_path / f"{name}.zip", 1)) for name in "ab")
    assert killed.stdout.readline() == living.stdout.readline() == "open\n"
    killed.kill(), killed.wait()
    assert len(list(scratch.iterdir())) == 2
    run_python(code, tmp_path / "a.zip")
    (left,) = scratch.iterdir()
    assert f"-{living.pid}-" in left.name and files_in(left)


def test_a_fingerprint_shows_a_change_that_keeps_the_size_and_the_time(tmp_path):
    (file := tmp_path / "file").write_bytes(b"a")
    time.sleep(0.05)
    before, status = system.fingerprint(file), file.stat()
    file.write_bytes(b"b")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    time.sleep(0.05)
    assert before is not None and system.fingerprint(file) not in (before, None)


def test_what_a_killed_writer_of_an_archive_left_goes_with_the_next_one_beside_it(tmp_path, start_python):
    code = """
import sys
from hubdesc.store.locations import Place
Place.of(sys.argv[1]).write_file(lambda path: (path.write_bytes(b"x"), print(flush=True), input()), False)
"""
    killed, living = (start_python(code, tmp_path / name) for name in ("a.zip", "b.zip"))
    assert killed.stdout.readline() == living.stdout.readline() == "\n"
    killed.kill(), killed.wait()
    write_version(tmp_path / "c.zip", 1)
    living.communicate("\n")
    assert sorted(os.listdir(tmp_path)) == ["b.zip", "c.zip"]
