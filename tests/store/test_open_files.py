"""Windows can neither replace nor remove a file that is open."""

import contextlib
import random
import sys
import threading
import time

import pytest

import hubdesc
from hubdesc.store import system
from hubdesc.store.locations import Place
from tests.building import files_in, version_of, write_version

WINDOWS = pytest.mark.skipif(sys.platform != "win32", reason="other systems replace an open file")
PLACES = pytest.mark.parametrize("name", ["m", "m.zip"])


def index_of(path):
    return path / "hubdesc.pb" if path.is_dir() else path


@PLACES
def test_a_loaded_module_is_in_no_writers_way(tmp_path, name):
    module = hubdesc.load(path := write_version(tmp_path / name, 1))
    arrays = list(module.weights.values())
    module.save(path, overwrite=True, max_shard_size=10**6)
    write_version(path, 2)
    assert (version_of(hubdesc.load(path)), arrays[0][0]) == (2, 1)
    assert len(files_in(tmp_path)) == (4 if path.is_dir() else 1)


@PLACES
def test_a_writer_waits_for_a_program_that_has_the_file_open(tmp_path, name):
    path = write_version(tmp_path / name, 1)
    closing = threading.Timer(0.3, index_of(path).open("rb").close)
    closing.start()
    assert version_of(hubdesc.load(write_version(path, 2))) == 2
    closing.join()


@WINDOWS
@PLACES
def test_a_file_that_stays_open_leaves_the_old_module(tmp_path, monkeypatch, name):
    monkeypatch.setattr(system, "_SECONDS_TO_REPLACE", 0.05)
    path = write_version(tmp_path / name, 1)
    with index_of(path).open("rb"), pytest.raises(hubdesc.StorageError, match="Another program"):
        write_version(path, 2)
    assert version_of(hubdesc.load(path)) == 1


def test_old_files_that_are_open_go_with_the_next_write(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "_SECONDS_TO_OPEN", 0.05)
    path = write_version(tmp_path / "m", 1)
    with contextlib.ExitStack() as stack:
        for shard in path.glob("weights-*"):
            stack.enter_context(shard.open("rb"))
        for version in (1, 2):
            assert version_of(hubdesc.load(write_version(path, version))) == version
    assert files_in(write_version(path, 3)) == files_in(write_version(tmp_path / "clean", 3))


def test_a_file_that_ends_in_ctrl_z_is_stored_whole(tmp_path):
    Place.of(tmp_path / "w").write_file(lambda path: path.write_bytes(b"a\r\n\x1a"), overwrite=False)
    assert files_in(tmp_path) == {"w": b"a\r\n\x1a"}


WRITER = """
import itertools, sys
from tests.building import write_version
for turn in itertools.count():
    write_version(sys.argv[1], 1 + turn % 2, size=20_000)
    print(flush=True)
"""


@WINDOWS  # where test_atomic_writes.py cannot fork its writers
@PLACES
def test_kills_leave_a_whole_module(tmp_path, start_python, name):
    path, rng = write_version(tmp_path / name, 1), random.Random(0)
    clean = files_in(tmp_path)
    for _ in range(4):
        writer = start_python(WRITER, path)
        assert writer.stdout.readline() == "\n"
        time.sleep(rng.uniform(0, 0.2))
        writer.kill(), writer.wait()
        assert version_of(hubdesc.load(path)) in (1, 2)
    write_version(path, 1)
    assert files_in(tmp_path) == clean
