import base64
import gzip
import shutil
import time
import traceback
import zipfile

import pytest

import hubdesc
from hubdesc.formats.contents import ReadOptions
from hubdesc.formats.opening import open_unchecked
from hubdesc.store.locations import Place
from hubdesc.store.remote import web as web_files
from hubdesc.store.urls import redacted
from tests.building import version_of, write_version
from tests.store.servers import Handler, serving, serving_files
from tests.store.shards import SHARD, values_of, write_shards


def failing(times, answer, when="weights"):
    left = [times]

    def fault(handler):
        if when in handler.path and left[0]:
            left[0] -= 1
            answer(handler)
            return True

    return fault


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_a_passing_status_is_tried_again(tmp_path, web, status):
    write_version(tmp_path / "m", 1)
    web.fault = failing(3, lambda handler: handler.reply(status))
    assert version_of(hubdesc.load(f"{web.url}/m")) == 1


@pytest.mark.parametrize(("status", "requests"), [(503, 6), (400, 1), (401, 1)])
def test_a_lasting_fault_ends_with_its_status(web, status, requests):
    web.fault = lambda handler: handler.reply(status) or True
    with pytest.raises(hubdesc.StorageError, match=f"m/hubdesc.pb.*{status}"):
        hubdesc.load(f"{web.url}/m")
    assert len(web.requests) == requests


def test_retry_after_is_obeyed(tmp_path, web, monkeypatch):
    write_version(tmp_path / "m", 1)
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    web.fault = failing(1, lambda handler: handler.reply(429, headers={"Retry-After": 7}))
    hubdesc.load(f"{web.url}/m")
    assert pauses == [7]


@pytest.mark.parametrize("name", ["m", "m.zip", "m.tar.gz", "m.tar"])
def test_a_download_goes_on_where_it_was_cut_however_often(tmp_path, web, name):
    write_shards(tmp_path / name, [1, 2, 3])
    web.fault = lambda handler: handler.serve(cut=70_000) or True
    assert values_of(hubdesc.load(f"{web.url}/{name}")) == [1, 2, 3]
    assert len(web.requests) > 15 and web.sent < 1.3 * 3 * SHARD


@pytest.mark.parametrize("name", ["m", "m.zip", "m.tar"])
def test_a_server_without_ranges_starts_again(tmp_path, web, name):
    write_shards(tmp_path / name, [1, 2])
    web.has_ranges = False
    web.fault = failing(
        2, lambda handler: handler.serve(cut=100_000), when="weights" if name == "m" else name
    )
    assert values_of(hubdesc.load(f"{web.url}/{name}")) == [1, 2]


@pytest.mark.parametrize(("name", "has_tags"), [("m.tar", True), ("m.tar", False), ("m.zip", True)])
def test_two_versions_of_a_file_are_never_joined(tmp_path, web, name, has_tags):
    write_shards(tmp_path / name, [1, 2])
    web.has_tags = has_tags

    def replace_at_the_second_request(handler):
        if len(web.requests) == 2:
            handler.serve(cut=100)
            write_shards(tmp_path / name, [3, 4])
            return True

    web.fault = replace_at_the_second_request
    assert values_of(hubdesc.load(f"{web.url}/{name}")) == [3, 4]


def test_a_load_that_an_overwrite_overtakes_starts_again(tmp_path, web):
    write_shards(tmp_path / "m", [1, 2])
    web.fault = failing(1, lambda handler: (write_shards(tmp_path / "m", [3, 4]), handler.serve()))
    assert values_of(hubdesc.load(f"{web.url}/m")) == [3, 4]


def test_only_silence_ends_a_download(tmp_path, web, monkeypatch):
    monkeypatch.setattr(web_files, "SILENCE_SECONDS", 1.0)
    write_shards(tmp_path / "m", [1])

    def trickle(handler):
        content = handler.file.read_bytes()
        handler.reply(200, content, cut=0)
        for start in range(0, len(content), 40_000):
            time.sleep(0.15)
            handler.wfile.write(content[start : start + 40_000])

    answers = [trickle, lambda handler: time.sleep(3)]
    web.fault = failing(2, lambda handler: answers.pop()(handler))
    assert values_of(hubdesc.load(f"{web.url}/m")) == [1]
    assert sum("weights" in request.path for request in web.requests) == 2


@pytest.mark.parametrize("name", ["m", "m.zip", "m.tar.gz"])
def test_files_that_are_compressed_on_the_way(tmp_path, web, name):
    write_shards(tmp_path / name, [1, 2])

    def compressed(handler):
        if handler.file.is_file():
            content = handler.file.read_bytes()  # some servers say this of a .gz file as it is
            content = content if name.endswith(".gz") else gzip.compress(content)
            handler.reply_with_part(content, {"Content-Encoding": "gzip"})
            return True

    web.fault = compressed
    assert values_of(hubdesc.load(f"{web.url}/{name}")) == [1, 2]


def test_a_bucket_that_answers_403_for_what_it_lacks(tmp_path, web):
    web.missing = 403
    assert version_of(hubdesc.load(f"{web.url}/{write_version(tmp_path / 'v1.0', 1).name}")) == 1
    with pytest.raises(hubdesc.StorageError, match=r"(?s)refused: 403.*missing file too"):
        hubdesc.load(f"{web.url}/nothing")
    next((tmp_path / "v1.0").glob("weights*")).unlink()
    with pytest.raises(hubdesc.IntegrityError, match="missing"):
        hubdesc.load(f"{web.url}/v1.0", cache_dir=tmp_path / "other")


@pytest.mark.parametrize("place", ["m%7E%281%29", "m%7E%281%29.zip"])
def test_a_signed_url_is_sent_byte_for_byte_also_after_a_redirect(tmp_path, web, place):
    query = "X-Amz-Credential=a%2Fb%2f&sig=x%2By%3D%7E&empty=&a=b+c:d"
    write_version(tmp_path / "m~(1)", 1), write_version(tmp_path / "m~(1).zip", 1)

    def check(handler):
        path, _, sent = handler.path.removeprefix("/signed").partition("?")
        if sent != query or not path.startswith(f"/{place}"):
            handler.reply(400)
        elif not handler.path.startswith("/signed"):
            handler.reply(302, headers={"Location": f"/signed{handler.path}"})
        else:
            handler.path = path
            handler.serve()
        return True

    web.fault = check
    assert version_of(hubdesc.load(f"{web.url}/{place}?{query}")) == 1


def test_a_proxy_is_used_unless_the_host_is_exempt(tmp_path, web, monkeypatch):
    write_version(tmp_path / "m", 1)

    class Proxy(Handler):
        def do_GET(self):
            self.server.requests.append(self.path)
            self.reply(418)

    with serving(Proxy) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//user:hunter2@"))
        with pytest.raises(hubdesc.StorageError, match="418") as caught:
            hubdesc.load(f"{web.url}/m")
        assert proxy.requests == [f"{web.url}/m/hubdesc.pb"] and "hunter2" not in str(caught.value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert version_of(hubdesc.load(f"{web.url}/m")) == 1


@pytest.mark.parametrize(
    ("user", "options", "header"),
    [
        ("reader:p%40ss@", None, "Basic " + base64.b64encode(b"reader:p@ss").decode()),
        ("", {"headers": {"Authorization": "Bearer abc"}}, "Bearer abc"),
        ("", {"client_kwargs": {"headers": {"Authorization": "Bearer abc"}}}, "Bearer abc"),
    ],
)
def test_credentials_reach_the_server(tmp_path, web, user, options, header):
    write_version(tmp_path / "m", 1)
    hubdesc.load(web.url.replace("//", f"//{user}") + "/m", storage_options=options)
    assert {request.headers["Authorization"] for request in web.requests} == {header}


@pytest.mark.parametrize("fault", [401, 403, 404, 500, "redirect", "cut", "damaged", "none"])
def test_no_secret_is_shown_or_kept(tmp_path, web, fault):
    write_version(tmp_path / "m", 1)
    answers = {
        "redirect": lambda handler: handler.reply(302, headers={"Location": "/x?sig=third-secret"}),
        "cut": lambda handler: handler.reply(200, b"12345", cut=1),
        "damaged": lambda handler: handler.reply(200, b"12345"),
    }
    if fault != "none":
        web.fault = failing(1000, answers.get(fault, lambda handler: handler.reply(fault)), when="")
    url = web.url.replace("//", "//reader:first-secret@") + "/m?token=second-secret"
    try:
        shown = repr(hubdesc.load(url, cache_dir=tmp_path / "cache"))
        assert fault == "none"
    except hubdesc.HubDescError as error:
        shown, cause = "".join(traceback.format_exception(error)) + repr(vars(error)), error
        while cause := cause.__cause__ or cause.__context__:
            shown += repr(cause)
    kept = [file.read_bytes() for file in (tmp_path / "cache").rglob("*") if file.is_file()]
    assert "-secret" not in shown + repr(kept) and "127.0.0.1" in shown


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@host:8/a@b?x=1", "https://me:***@host:8/a@b"),
        ("ftp://me:pa/ss@host/a", "ftp://me:***@host/a"),
        ("sftp://me:1234@host:22/a", "sftp://me:***@host:22/a"),
        ("https://token@host/a", "https://***@host/a"),
        ("simplecache::https://me:pass@host/a?t=1", "simplecache::https://me:***@host/a"),
        ("http://host:80/a@b", "http://host:80/a@b"),
        ("http://[::1]:80/a@b", "http://[::1]:80/a@b"),
        ("hf://org/repo@main/a", "hf://org/repo@main/a"),
        ("abfs://container@account/a", "abfs://container@account/a"),
    ],
)
def test_what_is_hidden_of_a_url(url, shown):
    assert redacted(url) == shown


@pytest.mark.parametrize("endless", ["hubdesc.pb", "weights"])
def test_a_reply_without_end_is_stopped(tmp_path, web, endless):
    write_shards(tmp_path / "m", [1])

    def pour(handler):
        handler.reply(200, headers={"Content-Length": None})
        with pytest.raises(ConnectionError):
            while web.sent < 2**30:
                web.sent += handler.wfile.write(bytes(2**20))

    web.fault = failing(1000, pour, when=endless)
    with pytest.raises(hubdesc.DecodeError, match="has grown|max_bytes"):
        hubdesc.load(f"{web.url}/m", max_bytes=2**20)
    assert web.sent < 2**27


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_zips_descriptor_is_read_without_its_weights(tmp_path, web, is_ours):
    write_shards(tmp_path / ("m.zip" if is_ours else "m"), range(10), info={"version": "7"})
    if not is_ours:
        with zipfile.ZipFile(tmp_path / "m.zip", "w") as packed:
            for file in sorted((tmp_path / "m").iterdir(), reverse=True):
                packed.write(file, f"top/{file.name}")
    contents = open_unchecked(Place.of(f"{web.url}/m.zip"), ReadOptions(), lazily=True)
    assert contents.desc.info["version"] == "7" and web.sent < SHARD / 2


def test_a_folder_whose_server_gives_a_page_for_it(tmp_path, web):
    write_version(tmp_path / "v1.0", 1)
    web.fault = lambda handler: handler.file.is_dir() and not handler.reply(200, b"<!DOCTYPE HTML>")
    assert version_of(hubdesc.load(f"{web.url}/v1.0")) == 1


def test_an_archive_is_known_by_its_content(tmp_path, web):
    shutil.copy(write_version(tmp_path / "m.zip", 1), tmp_path / "download")
    assert version_of(hubdesc.load(f"{web.url}/download?id=3")) == 1


@pytest.mark.parametrize("in_client", [False, True])
def test_headers_follow_a_redirect_only_on_their_own_server(tmp_path, web, in_client):
    write_shards(tmp_path / "m.zip", [1, 2])
    options = {"headers": {"Authorization": "Bearer dummy", "PRIVATE-TOKEN": "dummy"}}
    with serving_files(tmp_path) as other:

        def redirect(handler):
            to = other.url + handler.path[2:] if handler.path.startswith("/2") else f"/2{handler.path}"
            return handler.reply(302, headers={"Location": to}) or True

        web.fault = redirect
        options = {"client_kwargs": options} if in_client else options
        assert values_of(hubdesc.load(f"{web.url}/m.zip", storage_options=options)) == [1, 2]
    assert {request.headers["PRIVATE-TOKEN"] for request in web.requests} == {"dummy"}
    assert all("Range" in each.headers and "dummy" not in str(each.headers) for each in other.requests)


@pytest.mark.parametrize("token", [None, "Bearer dummy"])
def test_a_netrc_counts_unless_a_token_is_given(tmp_path, web, monkeypatch, token):
    write_version(tmp_path / "m", 1)
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password dummy\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    hubdesc.load(f"{web.url}/m", storage_options=token and {"headers": {"Authorization": token}})
    expected = token or "Basic " + base64.b64encode(b"me:dummy").decode()
    assert {request.headers["Authorization"] for request in web.requests} == {expected}
