"""A writer in another process is frozen or killed while one of its requests is on the way."""

import contextlib
import itertools
import signal
import threading

import pytest

import hubdesc
from hubdesc.store import locks
from hubdesc.store.locations import Place
from hubdesc.store.remote.s3 import S3Files
from tests.store.shards import values_of, write_shards

pytestmark = pytest.mark.filterwarnings("ignore:waiting for another")

WRITER = """
import signal, sys, fsspec, numpy as np, hubdesc
from hubdesc.formats.native.layout import LAYOUT
from hubdesc.store.remote import s3
from hubdesc.store.locations import Place
from tests.building import write
from tests.store.shards import write_shards
from tests.store.test_own_files import add_an_author
fsspec.config.conf["s3"]["key"], fsspec.config.conf["s3"]["secret"] = "first-writer", "dummy"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
s3.PART_BYTES = 5 * 2**20
for line in sys.stdin:
    action, url = line.split()
    try:
        if action == "save":
            write_shards(url, [3, 4])
        elif action == "large":
            write(url, {"w": np.ones(3 * 2**20, "float32")})
        elif action == "edit":
            Place.of(url).edit(LAYOUT, add_an_author)
        else:
            with Place.of(url).held():
                print("held", flush=True), input()
        print("done", flush=True)
    except (hubdesc.HubDescError, KeyboardInterrupt) as error:
        print(type(error).__name__, flush=True)
"""


class Writer:
    def __init__(self, process, gate):
        self.process, self.gate = process, gate

    def start(self, action, url):
        print(action, url, file=self.process.stdin, flush=True)

    def outcome(self):
        return self.process.stdout.readline().strip()

    @contextlib.contextmanager
    def held_at(self, is_wanted, action, url):
        """The request reaches the server after the block."""
        reached, released = threading.Event(), threading.Event()

        def hold(handler):
            if (
                "first-writer" in handler.headers["Authorization"]
                and not reached.is_set()
                and is_wanted(handler)
            ):
                reached.set()
                released.wait()

        self.gate.before = hold
        self.start(action, url)
        try:
            assert reached.wait(120)
            yield
        finally:
            released.set()

    @contextlib.contextmanager
    def frozen_at(self, is_wanted, action, url):
        with self.held_at(is_wanted, action, url):
            self.process.send_signal(signal.SIGSTOP)
            try:
                yield
            finally:
                self.process.send_signal(signal.SIGCONT)


@pytest.fixture
def writer(s3, start_python, tmp_path):
    (tmp_path / "scratch").mkdir()
    return Writer(start_python(WRITER, TMPDIR=str(tmp_path / "scratch")), s3.gate)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(locks, "_BEATS", 0.02)


def change_number(number):
    changes = itertools.count()
    return lambda handler: handler.command in ("PUT", "POST", "DELETE") and next(changes) == number


def is_the_commit(handler):
    path, _, query = handler.path.partition("?")
    return handler.command == "POST" and path.endswith(("hubdesc.pb", ".zip")) and "uploadId" in query


def hide_uploads(monkeypatch):
    """As for a writer without the right to list them, who cannot end another's commit."""
    monkeypatch.setattr(S3Files, "discard_unfinished", lambda *_: None)


@pytest.mark.parametrize("ignores_conditions", [False, True])
def test_a_writer_that_stalls_at_any_change_destroys_nothing(s3, writer, impatient, ignores_conditions):
    s3.gate.ignores_conditions = ignores_conditions
    # The lock, the record, two shards, three for the commit, two old shards, the record and the lock.
    for step in range(11):
        url = write_shards(f"{s3.url}/{step}", [1, 2])
        with writer.frozen_at(change_number(step), "save", url):
            write_shards(url, [3, 5])
        assert writer.outcome() == ("done" if step == 0 or step > 6 else "Overtaken"), step
        assert values_of(hubdesc.load(url)) == ([3, 4] if step == 0 else [3, 5]), step
        write_shards(url, [6])
        assert len([key for key in s3.objects() if key.startswith(f"{step}/")]) == 2, step
    assert s3.uploads() == []


def test_a_late_commit_fails_though_its_condition_holds(s3, writer, impatient):
    write_shards(s3.url, [1, 2])
    with writer.frozen_at(is_the_commit, "save", s3.url):
        write_shards(s3.url, [1, 2])
    assert writer.outcome() == "Overtaken" and values_of(hubdesc.load(s3.url)) == [1, 2]


def test_a_late_commit_puts_back_what_was_swept_meanwhile(s3, writer, impatient, monkeypatch):
    hide_uploads(monkeypatch)
    write_shards(s3.url, [1, 2])
    with writer.frozen_at(is_the_commit, "save", s3.url):
        write_shards(s3.url, [1, 2])  # the descriptor keeps its tag, so the condition holds
    assert writer.outcome() == "done" and values_of(hubdesc.load(s3.url)) == [3, 4] and len(s3.objects()) == 3


def test_a_killed_writers_commit_that_is_still_on_its_way_keeps_its_files(s3, writer, monkeypatch):
    hide_uploads(monkeypatch)
    write_shards(s3.url, [1, 2])
    late = []

    def remember(handler):
        return is_the_commit(handler) and not late.append(handler)

    def let_it_arrive(handler):
        if handler.command == "HEAD" and "weights" in handler.path and late:
            late.pop().forward()

    with writer.held_at(remember, "save", s3.url):
        writer.process.kill(), writer.process.wait()
        s3.gate.before = let_it_arrive
        write_shards(s3.url, [1, 2])
    assert values_of(hubdesc.load(s3.url)) == [3, 4]


@pytest.mark.parametrize("ignores_conditions", [False, True])
@pytest.mark.parametrize(("action", "name"), [("edit", "m"), ("edit", "m.zip"), ("save", "m.zip")])
def test_a_stalled_edit_or_archive_does_not_undo_a_newer_save(
    s3, writer, impatient, action, name, ignores_conditions
):
    s3.gate.ignores_conditions = ignores_conditions
    url = write_shards(f"{s3.url}/{name}", [1, 2])
    with writer.frozen_at(is_the_commit, action, url):
        write_shards(url, [5])
    assert writer.outcome() == "Overtaken" and values_of(hubdesc.load(url)) == [5]


def test_a_stalled_edit_that_nothing_stops_says_what_it_has_done(s3, writer, impatient, monkeypatch):
    hide_uploads(monkeypatch)
    s3.gate.ignores_conditions = True
    with writer.frozen_at(is_the_commit, "edit", write_shards(s3.url, [1, 2])):
        write_shards(s3.url, [5])
    assert writer.outcome() == "IntegrityError"


@pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")
@pytest.mark.parametrize("name", ["m", "m.zip"])
@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_upload_that_is_ended_leaves_nothing_for_long(s3, writer, run_python, tmp_path, name, end):
    url = write_shards(f"{s3.url}/{name}", [1])
    clean = s3.objects()
    with writer.held_at(lambda handler: "partNumber=2" in handler.path, "large", url):
        assert len(s3.uploads()) == 1
        writer.process.send_signal(end)
        if end == signal.SIGINT:
            assert writer.outcome() == "KeyboardInterrupt"
        else:
            writer.process.wait()
    assert values_of(hubdesc.load(url)) == [1]
    if end != signal.SIGINT:
        code = "import sys; from tests.store.shards import write_shards; write_shards(sys.argv[1], [1])"
        run_python(code, url, TMPDIR=str(tmp_path / "scratch"), PYTHONWARNINGS="error:waiting")
    assert (s3.objects(), s3.uploads(), list((tmp_path / "scratch").iterdir())) == (clean, [], [])


def test_a_second_run_is_refused_and_a_killed_one_is_not_waited_for(s3, writer, monkeypatch):
    writer.start("hold", s3.url)
    assert writer.outcome() == "held"
    with pytest.raises(FileExistsError, match="in use"), Place.of(s3.url).held():
        pass
    writer.process.kill(), writer.process.wait()
    monkeypatch.setattr(locks._Wait, "pause", lambda *_: pytest.fail("it waited"))
    with Place.of(s3.url).held() as check:
        check()
    assert s3.objects() == []
