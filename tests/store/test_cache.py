import os
import shutil
import time
from pathlib import Path

import fsspec
import pytest

import hubdesc
from hubdesc.formats.native.layout import LAYOUT
from hubdesc.store.cache import Cache
from hubdesc.store.locations import Place
from tests.building import files_in, flip, sample, version_of, write_version
from tests.cli.conftest import run  # noqa: F401
from tests.store.shards import SHARD, values_of, write_shards


@pytest.mark.parametrize("name", ["m", "m.zip"])
def test_only_the_files_that_the_cache_lacks_come_down(tmp_path, web, name):
    table = {"table.bin": bytes(SHARD)}
    write_shards(tmp_path / name, range(10), assets=table)
    first = hubdesc.load(f"{web.url}/{name}")
    for values, assets, most in [
        ([77, *range(1, 10)], table, 1.7 * SHARD),
        (range(10), {**table, "note.txt": b"new"}, 0.7 * SHARD),
    ]:
        write_shards(tmp_path / name, values, assets=assets)
        web.sent = 0
        assert values_of(hubdesc.load(f"{web.url}/{name}")) == list(values) and web.sent < most
    assert Cache().size() < 12.1 * SHARD and values_of(first) == list(range(10))


def test_a_damaged_file_in_the_cache_is_not_passed_on(tmp_path, web):
    write_shards(tmp_path / "m", [1, 2])
    for file in hubdesc.load(f"{web.url}/m")._contents.tree.root.glob("weights*"):
        flip(file, -1)
    write_shards(tmp_path / "m", [1, 3])
    assert values_of(hubdesc.load(f"{web.url}/m")) == [1, 3]


def test_a_cache_on_a_disk_without_links(tmp_path, web, monkeypatch):
    def link(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", link)
    for values in ([1, 2], [1, 3]):
        write_shards(tmp_path / "m", values)
        assert values_of(hubdesc.load(f"{web.url}/m")) == values


@pytest.mark.parametrize("is_spoilt", [False, True])
def test_the_next_load_goes_on_with_a_download_that_failed(tmp_path, web, is_spoilt):
    write_shards(tmp_path / "m", range(6))
    web.fault = lambda h: (h.reply(503) if web.sent > 4 * SHARD else h.serve(cut=150_000)) or True
    with pytest.raises(hubdesc.StorageError, match="503"):
        hubdesc.load(f"{web.url}/m")
    assert Cache().modules() == []
    for part in Cache().root.glob("downloads/*/begun/*") if is_spoilt else ():
        part.write_bytes(b"!" * part.stat().st_size)
    web.fault, web.sent = lambda _: False, 0
    assert values_of(hubdesc.load(f"{web.url}/m")) == list(range(6))
    assert (web.sent < 2.1 * SHARD) != is_spoilt and not list(Cache().root.glob("downloads/*"))


def test_the_cache_of_release_1_serves_offline_and_as_a_source_of_files(tmp_path, web):
    for folder in (write_shards(tmp_path / "m", [1, 2]), sample("word2vec", tmp_path)):
        digest = hubdesc.load(folder).digest
        shutil.copytree(folder, Cache().root / "modules" / digest)
        assert hubdesc.load(f"{web.url}/gone", digest=digest).digest == digest
    assert web.requests == []
    write_shards(tmp_path / "m", [1, 3])
    assert values_of(hubdesc.load(f"{web.url}/m")) == [1, 3] and web.sent < 1.1 * SHARD


@pytest.mark.parametrize("has_tags", [True, False])
def test_a_tar_archive_comes_down_again_only_if_it_may_have_changed(tmp_path, web, has_tags):
    web.has_tags = has_tags
    write_shards(tmp_path / "m.tar", [1, 2])
    hubdesc.load(f"{web.url}/m.tar")
    web.sent = 0
    assert values_of(hubdesc.load(f"{web.url}/m.tar")) == [1, 2] and (web.sent < SHARD) == has_tags
    write_shards(tmp_path / "m.tar", [1, 3])
    assert values_of(hubdesc.load(f"{web.url}/m.tar")) == [1, 3]


def test_a_second_load_does_not_disturb_a_module_without_digests(tmp_path):
    folder = sample("word2vec", tmp_path)
    fsspec.filesystem("memory").pipe({f"/{tmp_path.name}/{k}": data for k, data in files_in(folder).items()})
    first, second = (hubdesc.load(f"memory://{tmp_path.name}") for _ in range(2))
    assert first.weights["hidden.w_0"].tolist() == second.weights["hidden.w_0"].tolist()


def test_a_signature_that_comes_later_reaches_the_cached_copy(tmp_path, web):
    write_version(tmp_path / "m", 1)
    hubdesc.load(f"{web.url}/m")
    Place.of(tmp_path / "m").sign(LAYOUT, lambda index: b"signed")
    assert (hubdesc.load(f"{web.url}/m")._contents.tree.root / "hubdesc.sig").read_bytes() == b"signed"


def test_list_and_prune(tmp_path, web, run):  # noqa: F811
    assert run("cache", "list").out.startswith("0 modules") and "Removed 0" in run("cache", "prune").out
    url, digests = f"{web.url}/m?token=abc123", []
    for version in (1, 2, 3):
        digests.append(hubdesc.load(write_version(tmp_path / "m", version)).digest)
        hubdesc.load(url, digest=digests[0] if version == 1 else None)
    (Cache().root / "notes.txt").write_text("mine")
    (abandoned := Cache().root / "downloads" / ("0" * 32) / "begun").mkdir(parents=True)
    (abandoned / "part").write_bytes(b"x")
    listed = run("cache", "list").out
    assert all(digest in listed for digest in digests) and f"{web.url}/m" in listed and "abc123" not in listed

    def left():
        return {module["digest"] for module in run("cache", "list", "--json").json["modules"]}

    assert "Removed 1 module," in run("cache", "prune").out
    assert left() == {digests[0], digests[2]} and not abandoned.parent.exists()
    assert version_of(hubdesc.load(url, digest=digests[0])) == 1
    os.utime(Cache().root / "notes" / digests[0], (time.time() - 31 * 86_400,) * 2)
    run("cache", "prune", "--older-than", 30)
    assert left() == {digests[2]}
    run("cache", "prune", "--all")
    assert files_in(Path(os.environ["HUBDESC_CACHE"])) == {"notes.txt": b"mine"}


def test_pruning_leaves_a_running_download_alone(tmp_path, web):
    write_shards(tmp_path / "m", [1, 2])
    web.fault = lambda _: Cache().prune(lambda module: True) and False
    assert values_of(hubdesc.load(f"{web.url}/m")) == [1, 2]
