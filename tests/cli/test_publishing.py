import re
import shutil

import pytest

import hubdesc
from tests.building import files_in, flip
from tests.store.releases import KEY, alter_index, release, write_keys
from tests.store.servers import serving_files


@pytest.fixture
def store(tmp_path):
    store = tmp_path / "store"
    hubdesc.publish(release(tmp_path / "old", "lac", "1.9", 1), store)
    hubdesc.publish(release(tmp_path / "new", "lac", "1.10", 2, key=KEY, summary="Cuts\x1b[2J\nwords"), store)
    hubdesc.publish(release(tmp_path / "chat", "对话", "1", 3, base=hubdesc.load(tmp_path / "new")), store)
    return store


def test_publish_says_what_it_did(run, tmp_path, store):
    assert run("publish", tmp_path / "old", "--store", store).lines == [f"Published lac==1.9 in {store}"]
    entry = run("publish", tmp_path / "chat", "--store", store, "--base", "lac", "--json").json
    assert (entry["digest"], entry["bases"][0]["version"]) == (
        hubdesc.verify(tmp_path / "chat").digest,
        "1.10",
    )
    other = release(tmp_path / "other", "lac", "1.9", 7)
    assert "already published" in run("publish", other, "--store", store, status=2).err
    assert "--store" in run("publish", other, status=2).err


def test_list_shows_a_line_for_each_version_and_no_control_characters(run, store):
    old, new, chat = (f"{e.digest[:12]}  {e.size} bytes" for e in hubdesc.list_published(store))
    assert run("list", "--store", store).lines == [
        f"lac==1.9   {old}",
        f"lac==1.10  {new}  Cuts\\x1b[2J\\nwords",
        f"对话==1    {chat}  (adapter of lac==1.10)",
    ]
    assert [row["version"] for row in run("list", "LAC", "--store", store, "--json").json] == ["1.9", "1.10"]
    assert "There are:\n  lac\n  对话" in run("list", "senta", "--store", store, status=2).err


def test_each_command_that_reads_takes_a_name(run, tmp_path, store):
    at, key = ("--store", store), write_keys(tmp_path)[1]
    assert run("inspect", "lac<1.10", *at, "--json").json["info"]["version"] == "1.9"
    assert run("verify", "lac", *at, "--key", key).lines[-1] == "OK"
    assert run("verify", "lac==1.9", *at, "--key", key, status=1).lines[-1] == "FAILED"
    assert "not checked" not in run("verify", "对话", *at, "--finite").out
    assert "1.10" in run("diff", "lac==1.9", "lac", *at, status=1).out
    assert run("diff", "lac", tmp_path / "new", *at).lines == ["No differences."]
    run("convert", "lac", tmp_path / "copy", *at)
    assert files_in(tmp_path / "copy") == files_in(tmp_path / "new")
    run("export", "对话", tmp_path / "chat.safetensors", *at)
    assert hubdesc.load(tmp_path / "chat.safetensors").weights["base.w"][0] == 2
    run("inspect", "对话", *at, "--stats")


def test_verify_reports_a_store_that_was_altered(run, store):
    old, new, _ = hubdesc.list_published(store)
    flip(next((store / new.folder).glob("*.safetensors")), -1)
    assert not hubdesc.verify("lac", store=store) and not hubdesc.verify("对话", store=store)
    shutil.copytree(store / old.folder, (store / new.folder).with_name(old.digest[:16]))
    alter_index(store, "lac", digest=old.digest)
    assert "version '1.9'" in run("verify", "lac", "--store", store, status=1).out
    assert "version '1.9'" in run("inspect", "lac", "--store", store, status=2).err


READERS = {
    "inspect": (),
    "verify": (),
    "diff": ("./old",),
    "convert": ("copy", "--overwrite"),
    "export": ("copy.safetensors", "--overwrite"),
}


@pytest.mark.parametrize("command", READERS)
def test_a_name_without_a_store_points_to_the_option(run, command):
    assert "as --store" in run(command, "lac>=1", *READERS[command], status=2).err


@pytest.mark.parametrize("command", READERS)
def test_each_command_refuses_a_replaced_version_and_shows_a_way_that_works(
    run, tmp_path, monkeypatch, store, command
):
    monkeypatch.chdir(tmp_path)
    with serving_files(store) as server:
        arguments = command, "lac==1.9", *READERS[command], "--store", server.url
        old = hubdesc.load("lac==1.9", store=server.url).digest
        shutil.rmtree(store)
        new = hubdesc.publish(release(tmp_path / "old", "lac", "1.9", 7), store).digest
        said = run(*arguments, status=2).err
        assert old in said and new in said and not list(tmp_path.glob("copy*"))
        run("inspect", re.match(r"error: (\S+): ", said)[1])
        if command in ("inspect", "diff"):
            run(*re.search("`hubdesc (.*)`", said)[1].split())
        else:
            run(*arguments, "--digest", new)
        run(*arguments)
        assert hubdesc.load("lac==1.9", store=server.url).digest == new
