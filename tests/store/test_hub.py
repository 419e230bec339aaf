"""hf:// through huggingface_hub's own client, against a small hub on loopback."""

import base64
import fnmatch
import hashlib
import json
import pickle
import re
import time
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

import hubdesc
from hubdesc.formats.native.layout import LAYOUT
from hubdesc.store.locations import Place
from tests.building import files_in, version_of, write_version
from tests.store.servers import Handler, serving
from tests.store.shards import SHARD, values_of, write_shards

TOKEN = "hf_dummy_token"
CARD = {".gitattributes": b"", "README.md": b"A model card"}


class Hub(Handler):
    """One repository, org/name. `server.commits` is its history, each commit a mapping of files."""

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlsplit(self.path).path)
        route = re.fullmatch(r"(?:/api/models)?/org/name(?:/(\w+)/(main|[0-9a-f]{40})/?(.*))?", path)
        if self.headers.get("Authorization") != f"Bearer {TOKEN}" or not route:
            return self.reply(404, headers={"X-Error-Code": "RepoNotFound"})
        self.files = self.server.commits[-1 if route[2] in (None, "main") else int(route[2], 16) - 1]
        return getattr(self, route[1] or "revision")(route[3], body)

    do_GET = do_HEAD = do_POST = handle_request

    @property
    def sha(self):
        return f"{len(self.server.commits):040x}"

    def say(self, value):
        self.reply(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def revision(self, path, body):
        self.say({"id": "org/name", "sha": self.sha})

    def tree(self, path, body):
        top, entries = path and f"{path}/", {}
        for name, content in self.files.items():
            parts = name.removeprefix(top).split("/") if name.startswith(top) else []
            for depth in range(
                1, len(parts) + 1 if "recursive=true" in self.path.lower() else min(2, len(parts) + 1)
            ):
                kind = "file" if depth == len(parts) else "directory"
                facts = {"type": kind, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                entries[top + "/".join(parts[:depth])] = facts
        if not entries:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        return self.say([{"path": name, **facts} for name, facts in entries.items()])

    def resolve(self, path, body):
        self.reply_with_part(self.files[path])

    def preupload(self, path, body):
        request = json.loads(body)
        ignored = request.get("gitIgnore") or self.files.get(".gitignore", b"").decode()
        names = [file["path"] for file in request["files"]]
        modes = [
            {"path": n, "uploadMode": "regular", "shouldIgnore": fnmatch.fnmatch(n, ignored)} for n in names
        ]
        self.say({"files": modes})

    def commit(self, path, body):
        self.server.before_commit()
        header, *changes = map(json.loads, body.splitlines())
        if header["value"].get("parentCommit", self.sha) != self.sha:
            return self.reply(412)
        files = dict(self.server.commits[-1])
        for change in changes:
            if change["key"] == "deletedFile":
                del files[change["value"]["path"]]
            else:
                files[change["value"]["path"]] = base64.b64decode(change["value"]["content"])
        self.server.commits.append(files)
        self.server.received = len(body)
        if self.server.loses_replies:
            return self.reply(502)
        return self.say({"commitUrl": f"{self.server.url}/org/name/commit/{self.sha}", "commitOid": self.sha})


@pytest.fixture
def hub(monkeypatch):
    import fsspec
    from huggingface_hub import constants

    with serving(Hub, commits=[CARD], before_commit=lambda: None, loses_replies=False) as server:
        # As HF_ENDPOINT would, had it been set before the import.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 60)
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": server.url, "token": TOKEN})
        yield server


@pytest.mark.parametrize("place", ["", "@main", "/sub/m", "/m.zip"])
def test_each_save_is_one_commit(tmp_path, hub, place):
    url, inner = f"hf://org/name{place}", place.removeprefix("@main").strip("/")
    for version in (1, 2):
        module = hubdesc.load(write_version(tmp_path / inner, version))
        module.save(url, overwrite=True)
        assert hub.commits[version:] == [CARD | files_in(tmp_path)]
        assert (version_of(hubdesc.load(url)), hubdesc.load(url).digest) == (version, module.digest)
    with pytest.raises(FileExistsError):
        module.save(url)
    Place.of(url).sign(LAYOUT, lambda index: b"by me")
    assert len(hub.commits) == 4 and any(b"by me" in content for content in hub.commits[-1].values())


def test_only_what_changed_moves(hub):
    hubdesc.load(write_shards("hf://org/name", range(5)))
    write_shards("hf://org/name", [9, 1, 2, 3, 4])
    hub.sent = 0
    assert values_of(hubdesc.load("hf://org/name")) == [9, 1, 2, 3, 4]
    assert hub.received < 1.5 * SHARD and hub.sent < 1.5 * SHARD


def test_what_another_client_commits_is_seen_at_once(tmp_path, hub):
    for version in (1, 2):
        hub.commits.append(files_in(write_version(tmp_path, version)))
        assert version_of(hubdesc.load("hf://org/name")) == version


def test_a_gitignore_cannot_leave_the_weights_out(hub):
    hub.commits.append({".gitignore": b"*.safetensors"})
    assert version_of(hubdesc.load(write_version("hf://org/name", 1))) == 1


@pytest.mark.parametrize("is_rival", [True, False])
def test_a_commit_in_between_stops_a_save_only_if_it_touches_the_module(tmp_path, hub, is_rival):
    write_version("hf://org/name", 1)
    theirs = files_in(write_version(tmp_path, 3)) if is_rival else {**hub.commits[-1], "docs/a.md": b""}
    hub.before_commit = lambda: len(hub.commits) == 2 and hub.commits.append(theirs)
    if is_rival:
        with pytest.raises(hubdesc.StorageError, match="another writer"):
            write_version("hf://org/name", 2)
    else:
        write_version("hf://org/name", 2)
    assert version_of(hubdesc.load("hf://org/name")) == (3 if is_rival else 2)


def test_a_commit_whose_reply_is_lost_counts_once(hub):
    hub.loses_replies = True
    assert version_of(hubdesc.load(write_version("hf://org/name", 1))) == 1 and len(hub.commits) == 2


def test_a_repository_that_is_not_there(tmp_path, hub):
    module = hubdesc.load(write_version(tmp_path, 1))
    for url, options in [("hf://org/other", None), ("hf://org/name", {"token": "hf_wrong"})]:
        for call in (hubdesc.load, module.save):
            with pytest.raises(FileNotFoundError, match="repository not found") as caught:
                call(url, storage_options=options)
            assert "hf_" not in str(caught.value)


def test_a_run_cannot_hold_a_repository(hub):
    with pytest.raises(hubdesc.UnsupportedError, match="cannot be locked"), Place.of("hf://org/name").held():
        pass


def weights(value):
    return {"model.pdparams": pickle.dumps({"w": np.full(3 * 2**20, value, "float32")}, 4)}


@pytest.mark.parametrize("url", ["hf://org/name", "hf://org/name/model.pdparams"])
def test_a_download_stays_at_one_commit_and_takes_few_requests(hub, monkeypatch, url):
    hub.commits.append(weights(1))
    asked = []

    def push_and_cut(handler, path, body):
        asked.append(path)
        hub.commits.append(weights(2))
        handler.reply_with_part(handler.files[path], cut=7 * 2**20)

    monkeypatch.setattr(Hub, "resolve", push_and_cut)
    assert np.unique(hubdesc.load(url).weights["w"]).tolist() == [1] and len(asked) == 3


@pytest.mark.parametrize("route", ["revision", "resolve"])
def test_the_end_of_a_rate_limits_window_is_waited_for(hub, monkeypatch, route):
    hub.commits.append(weights(1))
    pauses, answer = [], getattr(Hub, route)

    def limit(handler, *arguments):
        if not pauses:
            return handler.reply(429, headers={"RateLimit": '"api";r=0;t=200'})
        return answer(handler, *arguments)

    monkeypatch.setattr(time, "sleep", pauses.append)
    monkeypatch.setattr(Hub, route, limit)
    with pytest.warns(hubdesc.HubDescWarning, match="waiting 201 seconds"):
        hubdesc.load("hf://org/name")
    assert pauses == [201]


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("name", ["", "/m.zip", "/m"])
def test_a_gated_repository_says_so(tmp_path, hub, monkeypatch, status, name):
    write_version(tmp_path / name.lstrip("/"), 1)
    hub.commits.append(files_in(tmp_path))
    headers = {"X-Error-Code": "GatedRepo", "X-Error-Message": "Ask for access first."}
    monkeypatch.setattr(Hub, "resolve", lambda handler, *_: handler.reply(status, headers=headers))
    with pytest.raises(hubdesc.StorageError, match="Ask for access first"):
        hubdesc.load(f"hf://org/name{name}")


def test_a_file_comes_from_another_server_that_sees_no_token(tmp_path, hub, web, monkeypatch):
    hub.commits.append(files_in(write_shards(tmp_path / "m", [1, 2])))

    def redirect(handler, path, body):
        handler.reply(302, headers={"Location": f"{web.url}/m/{path}"})

    monkeypatch.setattr(Hub, "resolve", redirect)
    assert values_of(hubdesc.load("hf://org/name")) == [1, 2]
    assert {request.headers["Authorization"] for request in web.requests} == {None}
