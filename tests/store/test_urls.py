import functools
import http.server
import os
import shutil
import threading
from pathlib import Path

import fsspec
import pytest

import hubdesc
from hubdesc.store import locks
from hubdesc.store.remote.files import RemoteFiles
from tests.building import files_in, flip, sample, version_of, write_version


class Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, target):
        self.server.sent.append(self.path)
        cut = self.server.cut and self.server.cut in self.path
        target.write(source.read(30) if cut else source.read())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path):
    served = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path))
    served.url, served.sent, served.cut = f"http://127.0.0.1:{served.server_port}", [], None
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    yield served
    served.shutdown()
    served.server_close()


def cached_files():
    return files_in(Path(os.environ["HUBDESC_CACHE"]))


@pytest.mark.parametrize("name", ["模型 a", "m.zip", "m.tar.gz"])
def test_saving_to_and_loading_from_a_store(tmp_path, name):
    top = f"/{tmp_path.name}/"
    url, store = f"memory://{top}{name}", fsspec.filesystem("memory")
    write_version(url, 1)
    assert version_of(hubdesc.load(url)) == 1
    second = hubdesc.load(write_version(tmp_path / name, 2))
    with pytest.raises(FileExistsError):
        second.save(url)
    second.save(url, overwrite=True)
    assert hubdesc.load(url).digest == second.digest
    stored = {path.removeprefix(top): store.cat_file(path) for path in store.find(top)}
    assert stored == files_in(tmp_path)


def test_in_a_store_only_a_module_is_overwritten(tmp_path):
    store = fsspec.filesystem("memory")
    store.pipe(
        {f"{tmp_path}/notes/a.txt": b"mine", f"{tmp_path}/a.zip": b"mine", f"{tmp_path}/file": b"mine"}
    )
    for name in ("notes", "a.zip", "file"):
        with pytest.raises(FileExistsError, match="not a"):
            write_version(f"memory://{tmp_path}/{name}", 1)
    assert list(store.cat(store.find(str(tmp_path))).values()) == [b"mine"] * 3


def test_an_upload_that_fails_leaves_the_old_module(tmp_path, monkeypatch):
    url, upload = write_version(f"memory://{tmp_path}", 1), RemoteFiles.put

    def fail_at_the_asset(self, source, path, **details):
        if path.startswith("assets-"):
            raise ConnectionError("lost")
        upload(self, source, path, **details)

    with monkeypatch.context() as patch, pytest.raises(hubdesc.StorageError, match="lost"):
        patch.setattr(RemoteFiles, "put", fail_at_the_asset)
        write_version(url, 2)
    assert version_of(hubdesc.load(url)) == 1
    write_version(url, 3)
    assert len(fsspec.filesystem("memory").find(str(tmp_path))) == 4


def test_a_killed_writers_lock_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.02)
    fsspec.filesystem("memory").pipe_file(f"{tmp_path}/.hubdesc-lock", b"stale")
    assert version_of(hubdesc.load(write_version(f"memory://{tmp_path}", 1))) == 1


@pytest.mark.parametrize("place", ["m", "m/", "m/hubdesc.pb", "m?token=1", "m.zip", "m.tar.gz?token=1"])
def test_loading_over_http(tmp_path, server, place):
    for name in ("m", "m.zip", "m.tar.gz"):
        write_version(tmp_path / name, 1)
    module = hubdesc.load(f"{server.url}/{place}")
    assert (version_of(module), module.digest) == (1, hubdesc.load(tmp_path / "m").digest)


def test_paddlehub_modules_at_urls(tmp_path, server):
    folder = sample("lac_mini", tmp_path)
    shutil.make_archive(folder, "gztar", tmp_path, folder.name)
    fsspec.filesystem("memory").pipe({f"{folder}/{name}": data for name, data in files_in(folder).items()})
    for index, url in enumerate(
        [f"{server.url}/lac_mini", f"{server.url}/lac_mini.tar.gz", f"memory://{folder}"]
    ):
        module = hubdesc.load(url, cache_dir=tmp_path / f"cache{index}")
        assert module.digest == hubdesc.load(folder).digest
        assert module.assets["tag.dic"].read_bytes() == (folder / "assets/tag.dic").read_bytes()


@pytest.mark.parametrize("name", ["nothing", "nothing.zip"])
def test_a_404(server, name):
    with pytest.raises(FileNotFoundError, match=f"{name}.*404") as caught:
        hubdesc.load(f"{server.url}/{name}")
    assert isinstance(caught.value, hubdesc.HubDescError)


@pytest.mark.parametrize(("name", "cut"), [("m", "weights-"), ("m", "hubdesc.pb"), ("m.zip", "m.zip")])
def test_a_cut_off_reply_leaves_nothing_in_the_cache(tmp_path, server, name, cut):
    write_version(tmp_path / name, 1)
    server.cut = cut
    with pytest.raises(hubdesc.StorageError, match=cut):
        hubdesc.load(f"{server.url}/{name}")
    assert cached_files() == {}
    server.cut = None
    assert version_of(hubdesc.load(f"{server.url}/{name}")) == 1


def test_a_damaged_file_on_the_server_is_named_and_not_cached(tmp_path, server):
    file = next(write_version(tmp_path / "m", 1).glob("weights-*"))
    flip(file, -1)
    with pytest.raises(hubdesc.IntegrityError, match=f"{server.url}/m/{file.name}"):
        hubdesc.load(f"{server.url}/m", verify=False)
    assert cached_files() == {}


@pytest.mark.parametrize("name", ["m", "m.zip"])
def test_a_pinned_and_cached_module_needs_no_server(tmp_path, server, name):
    url, digest = f"{server.url}/{name}", hubdesc.load(write_version(tmp_path / name, 1)).digest
    with pytest.raises(hubdesc.IntegrityError, match="pinned"):
        hubdesc.load(url, digest="0" * 64)
    assert cached_files() == {}
    hubdesc.load(url, digest=digest)
    write_version(tmp_path / name, 2)
    assert version_of(hubdesc.load(url)) == 2
    server.shutdown()
    server.server_close()
    assert version_of(hubdesc.load(url, digest=digest)) == 1
    with pytest.raises(hubdesc.StorageError, match="transfer failed"):
        hubdesc.load(url)


def test_a_damaged_cache_is_mended(tmp_path, server):
    write_version(tmp_path / "m", 1)
    module = hubdesc.load(f"{server.url}/m")
    flip(next(iter(module.assets.values())), 0)
    assert version_of(hubdesc.load(f"{server.url}/m", digest=module.digest)) == 1


def test_several_processes_download_the_weights_once(tmp_path, server, start_python):
    write_version(tmp_path / "m", 7, size=500_000)
    code = """
import sys, hubdesc
from tests.building import version_of
print("ready", flush=True)
input()
print(version_of(hubdesc.load(sys.argv[1])))
"""
    readers = [start_python(code, f"{server.url}/m") for _ in range(3)]
    assert [reader.stdout.readline() for reader in readers] == ["ready\n"] * 3
    for reader in readers:
        reader.stdin.write("go\n")
        reader.stdin.flush()
    assert [reader.communicate(timeout=120)[0] for reader in readers] == ["7\n"] * 3
    assert sum("weights-" in path for path in server.sent) == 2


def test_urls_that_cannot_be_used(server):
    with pytest.raises(hubdesc.UnsupportedError, match="cannot be opened"):
        hubdesc.load("no-such-store://a/b")
    with pytest.raises(hubdesc.UnsupportedError, match="cannot be written"):
        write_version(f"{server.url}/m", 1)


def test_a_file_url_is_a_path(tmp_path):
    assert version_of(hubdesc.load(write_version(tmp_path / "a 词", 1).as_uri())) == 1
