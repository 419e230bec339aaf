import errno
import itertools
import os
import random
import signal
import sys
import threading
import time

import pytest

import hubdesc
from hubdesc.store import system
from tests.building import files_in, sample, version_of, write_version

PLACES = pytest.mark.parametrize("name", ["module", "module.zip"])


@pytest.fixture
def module(tmp_path_factory):
    return hubdesc.load(write_version(tmp_path_factory.mktemp("source"), 2))


@pytest.mark.parametrize("name", ["module", "module.tar.gz"])
def test_a_module_is_overwritten_only_on_request(tmp_path, module, name):
    write_version(tmp_path / name, 1)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        module.save(tmp_path / name)
    assert version_of(hubdesc.load(tmp_path / name)) == 1
    module.save(tmp_path / name, overwrite=True)
    assert version_of(hubdesc.load(tmp_path / name)) == 2


def test_nothing_but_a_module_is_overwritten(tmp_path, module):
    for name in ("notes/a.txt", "file", "file.zip", "foreign/hubdesc.pb"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    sample("word2vec", tmp_path)
    before = files_in(tmp_path)
    for name in ("notes", "file", "file.zip", "foreign", "word2vec", "."):
        with pytest.raises(hubdesc.StorageError, match="not a (hubdesc )?module|never changed in place"):
            module.save(tmp_path / name, overwrite=True)
    assert files_in(tmp_path) == before


def test_everything_is_flushed_before_the_commit(tmp_path, monkeypatch):
    flushed, fsync, replace, at_commit = [], os.fsync, os.replace, []

    def watch_replace(source, target):
        if target.name == "hubdesc.pb":
            at_commit.extend(flushed)
            flushed.clear()
        replace(source, target)

    monkeypatch.setattr(os, "fsync", lambda fd: (flushed.append(os.fstat(fd).st_ino), fsync(fd)))
    monkeypatch.setattr(os, "replace", watch_replace)
    folder = write_version(tmp_path / "module", 1)
    assert {(folder / name).stat().st_ino for name in files_in(folder)} <= set(at_commit)
    if sys.platform != "win32":  # which cannot flush a folder
        assert {path.stat().st_ino for path in (folder, *folder.rglob("*"))} <= set(at_commit)
        assert {folder.stat().st_ino, tmp_path.stat().st_ino} <= set(flushed)


@PLACES
def test_a_full_disk_at_any_flush_leaves_a_whole_module(tmp_path, monkeypatch, name):
    path, fsync = write_version(tmp_path / name, 1), os.fsync
    clean = files_in(tmp_path)
    for failing in itertools.count():
        calls = itertools.count()

        def full(fd, failing=failing, calls=calls):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(fd)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            try:
                write_version(path, 2)
                break
            except hubdesc.StorageError as error:
                assert (error.errno, error.file) == (errno.ENOSPC, str(path))
        assert version_of(hubdesc.load(path)) in (1, 2)
        write_version(path, 1)
        assert files_in(tmp_path) == clean
    assert failing >= 5


@PLACES
def test_a_write_that_the_system_refuses_changes_nothing(tmp_path, name):
    resource = pytest.importorskip("resource", reason="Windows has no limit on a file's size")
    path = write_version(tmp_path / name, 1)
    before, limit = files_in(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limit[1]))
    try:
        with pytest.raises(hubdesc.StorageError, match="too large"):
            write_version(path, 2, size=3 * 10**6)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert files_in(tmp_path) == before


# A parent without threads forks each writer, so that a kill costs no new interpreter.
KILLER = """
import os, signal, sys, time
from hubdesc.cli.changing import edit
from tests.building import write_version
path = write_version(sys.argv[1], 1)  # which imports all that a write needs
for line in sys.stdin:
    action, delay = line.split()
    child = os.fork()
    if not child:
        sys.stdout = open(os.devnull, "w")
        for turn in range(1000):
            if action == "save":
                write_version(path, 1 + turn % 2, size=20_000)
            else:
                edit(path, set_=[f"learning_rate={turn + 2}"], info=[f"author={turn + 2}"])
        os._exit(0)
    time.sleep(float(delay))
    os.kill(child, signal.SIGKILL)
    print(os.WTERMSIG(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the writers are forked")
@pytest.mark.parametrize(("name", "kills"), [("module", 200), ("module.zip", 40)])
def test_kills_at_random_moments_leave_a_whole_module(tmp_path, start_python, name, kills):
    path, rng = write_version(tmp_path / name, 1), random.Random(0)
    clean, killer, seen = files_in(tmp_path), start_python(KILLER, path), set()
    for kill in range(kills):
        killer.stdin.write(f"{('save', 'edit')[kill % 2]} {rng.uniform(0, 0.08)}\n")
        killer.stdin.flush()
        assert int(killer.stdout.readline()) == signal.SIGKILL
        module = hubdesc.load(path)
        rates = {spec.learning_rate for spec in module.desc.params.values()}
        assert rates == {float(module.desc.info.get("author", 1))}
        seen.add((version_of(module), *rates))
        if kill % 10 == 0:
            write_version(path, 1)
            assert files_in(tmp_path) == clean
    assert len(seen) > 1


def test_a_load_that_an_overwrite_overtakes_between_two_looks_at_a_file(tmp_path, monkeypatch):
    fingerprint = system.fingerprint

    def overwrite_first(path):
        monkeypatch.undo()
        write_version(tmp_path, 2)
        return fingerprint(path)

    write_version(tmp_path, 1)
    monkeypatch.setattr(system, "fingerprint", overwrite_first)
    assert version_of(hubdesc.load(tmp_path)) == 2


WRITER = """
import sys
from tests.building import write_version
for turn in range(25):
    write_version(sys.argv[1], int(sys.argv[2]) + turn, size=5_000)
"""


@PLACES
def test_two_writers_and_a_reader_at_once(tmp_path, start_python, name):
    path = write_version(tmp_path / "shared" / name, 1)
    writers = [start_python(WRITER, path, first) for first in (100, 200)]
    while any(writer.poll() is None for writer in writers):
        assert len(hubdesc.load(path).weights) == 2
        time.sleep(0.005)
    assert [writer.returncode for writer in writers] == [0, 0]
    last = version_of(hubdesc.load(path))
    assert last in (124, 224)
    write_version(tmp_path / "alone" / name, last, size=5_000)
    assert files_in(tmp_path / "shared") == files_in(tmp_path / "alone")


@pytest.mark.parametrize("place", ["{}/module", "{}/module.zip", "memory://{}/module"])
def test_of_several_who_save_to_a_new_path_one_wins(tmp_path, module, place):
    outcomes = []

    def save():
        try:
            outcomes.append(module.save(place.format(tmp_path)))
        except FileExistsError:
            outcomes.append("refused")

    threads = [threading.Thread(target=save) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert sorted(outcomes, key=str) == [None, "refused", "refused", "refused"]
    assert hubdesc.load(place.format(tmp_path)).digest == module.digest
