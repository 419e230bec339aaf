"""Publishers that are killed, or that race."""

import itertools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import hubdesc
from hubdesc.catalog import adding, indexes
from tests.building import files_in
from tests.store.releases import KEY, listed, race, release, rivals_in, value_of
from tests.store.test_hub import CARD, hub  # noqa: F401
from tests.store.test_servers_with_files import Server, serve  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:waiting for another")

# A parent without threads forks each publisher, which ends without a word just before its Nth change.
KILLER = """
import itertools, os, sys
import hubdesc
source, store, warm_up = sys.argv[1:]
hubdesc.publish(source, warm_up)
for line in sys.stdin:
    if not (child := os.fork()):
        steps = itertools.count()

        def end(event, arguments):
            if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir"):
                is_idle = os.path.exists(arguments[0]) == (event == "os.mkdir")
                if not is_idle and next(steps) == int(line):
                    os._exit(9)

        sys.addaudithook(end)
        hubdesc.publish(source, store)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def everything_in(store):
    """Of the list of names only the names, since it may keep the digest of a publisher that was killed."""
    files = files_in(store)
    files[indexes.NAMES] = list(indexes.read_names(files[indexes.NAMES]))
    return files, sorted(path.relative_to(store) for path in store.rglob("*"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the publishers are forked")
def test_a_kill_at_any_step_loses_nothing_and_is_healed(tmp_path, start_python):
    start, store = tmp_path / "start", tmp_path / "store"
    old = hubdesc.publish(release(tmp_path / "old", "lac", "0.9", 9), start)
    sources = {1: release(tmp_path / "1", key=KEY), 2: release(tmp_path / "2", value=2)}
    for value, source in sources.items():
        hubdesc.publish(source, shutil.copytree(start, tmp_path / f"clean{value}"))
    killer, outcomes = start_python(KILLER, sources[1], store, tmp_path / "warm"), set()
    with ThreadPoolExecutor(1) as waiter:
        for step in itertools.count():
            shutil.copytree(start, store)
            print(step, file=killer.stdin, flush=True)
            status = int(waiter.submit(killer.stdout.readline).result(timeout=120))
            is_published = "lac==1.0" in listed(store)
            outcomes.add((status, is_published))
            assert value_of(str(old), store) == 9 and str(old) in listed(store)
            assert not is_published or value_of("lac", store, public_key=KEY.public_key()) == 1
            value = 1 if is_published or step % 2 == 0 else 2  # other bytes may still take the version
            hubdesc.publish(sources[value], store)
            assert everything_in(store) == everything_in(tmp_path / f"clean{value}"), step
            shutil.rmtree(store)
            if status == 0:
                break
    assert outcomes == {(9, False), (9, True), (0, True)}


@pytest.mark.parametrize("kind", ["folder", "server"])
def test_publishers_that_race(tmp_path, serve, kind):  # noqa: F811
    winner = race(tmp_path, f"{serve(Server)}/store" if kind == "server" else tmp_path / "store")
    assert rivals_in(files_in(tmp_path / "store"), winner) == []


def test_a_publisher_that_is_beaten_at_the_last_moment_takes_its_files_away(tmp_path, monkeypatch):
    commit, store, once = adding._commit, tmp_path / "store", threading.Lock()

    def beaten(*arguments):
        if once.acquire(blocking=False):
            hubdesc.publish(release(tmp_path / "2", value=2), store)
        return commit(*arguments)

    monkeypatch.setattr(adding, "_commit", beaten)
    with pytest.raises(FileExistsError, match="already published"):
        hubdesc.publish(release(tmp_path / "1"), store)
    assert value_of("lac", store) == 2
    assert rivals_in(files_in(store), *hubdesc.list_published(store)) == []


@pytest.mark.parametrize("commit", range(3))
def test_a_hub_has_no_locks_and_loses_no_entry(tmp_path, hub, commit):  # noqa: F811
    """Two other publishers' whole work arrives just before one of this one's three commits."""
    commits, url = itertools.count(), "hf://org/name"

    def overtake():
        if next(commits) == commit:
            hubdesc.publish(release(tmp_path / "2", "lac", "2.0", 2), url)
            hubdesc.publish(release(tmp_path / "3", "senta", "1.0", 3, key=KEY), url)

    hub.before_commit = overtake
    hubdesc.publish(release(tmp_path / "1"), url)
    assert listed(url) == ["lac==1.0", "lac==2.0", "senta==1.0"]
    assert (value_of("lac<2", url), value_of("senta", url, public_key=KEY.public_key())) == (1, 3)
    assert CARD.items() < hub.commits[-1].items()
