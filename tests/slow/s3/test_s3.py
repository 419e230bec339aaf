import traceback

import numpy as np
import pytest

import hubdesc
from hubdesc.formats.contents import ReadOptions
from hubdesc.formats.native.layout import LAYOUT
from hubdesc.formats.opening import open_unchecked
from hubdesc.store.locations import Place
from hubdesc.store.remote import s3 as s3_files
from tests.building import files_in, version_of, write, write_version
from tests.store.shards import SHARD, stage_of, values_of, write_shards


@pytest.mark.parametrize("name", ["", "模型 a+b", "deep/er/m/", "m.zip", "m.tar.gz"])
def test_saving_loading_and_replacing(s3, tmp_path, name):
    url = f"{s3.url}/{name}"
    for version in (1, 2):
        module = hubdesc.load(write_version(tmp_path / "local" / name, version))
        module.save(url, overwrite=version == 2)
        assert (version_of(hubdesc.load(url)), hubdesc.load(url).digest) == (version, module.digest)
    with pytest.raises(FileExistsError):
        module.save(url)
    assert sorted(s3.objects()) == sorted(files_in(tmp_path / "local"))


def test_no_bucket_is_created(s3):
    before = s3.buckets()
    for name in ("m", "m.zip"):
        for call in (hubdesc.load, lambda url: write_version(url, 1)):
            with pytest.raises(FileNotFoundError, match="no bucket 'mistyped'"):
                call(f"s3://mistyped/{name}")
    assert s3.buckets() == before


def test_only_what_changed_moves(s3):
    hubdesc.load(write_shards(s3.url, range(20)))
    for values, shards in [([77, *range(1, 20)], 1), ([77, *range(1, 20)], 0)]:
        s3.gate.received = 0
        write_shards(s3.url, values)
        s3.gate.sent = 0
        assert values_of(hubdesc.load(s3.url)) == values
        assert max(s3.gate.received, s3.gate.sent) < (shards + 0.1) * SHARD


def test_saving_again_mends_a_file_that_something_else_wrote(s3):
    write_shards(s3.url, [1])
    s3.put(s3.objects()[-1], bytes(open_unchecked(Place.of(s3.url), ReadOptions()).manifest.files[0].size))
    assert values_of(hubdesc.load(write_shards(s3.url, [1]))) == [1]


def test_a_zips_descriptor_comes_without_its_weights(s3):
    url = write_shards(f"{s3.url}/m.zip", range(10))
    s3.gate.sent = 0
    assert len(open_unchecked(Place.of(url), ReadOptions(), lazily=True).desc.params) == 10
    write_shards(url, [1])
    assert s3.gate.sent < SHARD


@pytest.mark.parametrize("name", ["m", "m.tar"])
def test_a_large_file_goes_in_parts_and_a_cut_download_goes_on(s3, monkeypatch, name):
    monkeypatch.setattr(s3_files, "PART_BYTES", 5 * 2**20)
    values = np.arange(3 * 2**20, dtype="int32")
    for sign in (1, -1):
        url = write(f"{s3.url}/{name}", {"w": sign * values})

    def cut(handler):
        handler.reply(*handler.forward(), cut=5 * 2**20)
        handler.close_connection = True
        return True

    s3.gate.before, s3.gate.sent = cut, 0
    assert np.array_equal(hubdesc.load(url).weights["w"], -values)
    assert s3.gate.sent < 1.5 * values.nbytes and s3.uploads() == []


@pytest.mark.parametrize("name", ["m", "m.zip"])
def test_a_commit_whose_reply_is_lost(s3, name):
    lost = set()

    def lose(handler):
        if handler.command in ("PUT", "POST") and (handler.path, handler.body) not in lost:
            lost.add((handler.path, handler.body))
            return handler.forward() and handler.refuse(500, "InternalError")

    s3.gate.before = lose
    for version in (1, 2):
        assert version_of(hubdesc.load(write_version(f"{s3.url}/{name}", version))) == version


def test_a_server_that_refuses_conditions(s3):
    def refuse(handler):
        is_conditional = "If-Match" in handler.headers or "If-None-Match" in handler.headers
        return handler.command != "GET" and is_conditional and handler.refuse(501, "NotImplemented")

    s3.gate.before = refuse
    for version in (1, 2):
        assert version_of(hubdesc.load(write_version(s3.url, version))) == version


def test_a_reader_that_may_not_list_the_bucket(s3):
    write_version(f"{s3.url}/v1.0", 1), write_version(f"{s3.url}/m.zip", 1)

    def deny(handler):
        is_listing = "list-type" in handler.path
        return (is_listing or handler.forward()[0] == 404) and handler.refuse(403, "AccessDenied")

    s3.gate.before = deny
    assert [version_of(hubdesc.load(f"{s3.url}/{name}")) for name in ("v1.0", "m.zip")] == [1, 1]
    with pytest.raises(hubdesc.StorageError, match="refused"):
        hubdesc.load(f"{s3.url}/nothing")


def test_storage_options_reach_the_client_and_no_message(s3, tmp_path):
    options = {"endpoint_url": s3.gate.url, "key": "my-key-id", "secret": "my-secret", "token": "my-token"}
    module = hubdesc.load(write_version(tmp_path / "m", 1))
    s3.gate.before = lambda h: "my-key-id" not in h.headers["Authorization"] and h.refuse(403, "AccessDenied")
    module.save(s3.url, storage_options=options)
    assert version_of(hubdesc.load(s3.url, storage_options=options)) == 1
    s3.gate.before = lambda h: h.refuse(400, "InvalidToken", f"bad {h.headers['X-Amz-Security-Token']}")
    with pytest.raises(hubdesc.StorageError, match="bad") as caught:
        hubdesc.load(s3.url, storage_options=options)
    assert "my-token" not in "".join(traceback.format_exception(caught.value))


def test_a_runs_steps(s3):
    run = Place.of(f"{s3.url}/run")
    with run.held() as check:
        for name in ("1", "10"):
            write_version(run.child(name).url, 1)
        run.child("1").remove(LAYOUT)
        check()
        assert run.children() == ["10"]
    assert len(s3.objects()) == 4


def test_the_store_copies_what_another_module_has(s3, tmp_path):
    first = Place.of(write_shards(f"{s3.url}/1", [1, 2, 3]))
    copy = stage_of(write_shards(tmp_path / "m", [1, 2, 4]))
    s3.gate.received = 0
    Place.of(f"{s3.url}/2").write(LAYOUT, copy, False, reuse=first)
    first.remove(LAYOUT)
    assert s3.gate.received < 1.1 * SHARD and values_of(hubdesc.load(f"{s3.url}/2")) == [1, 2, 4]


def test_a_server_that_takes_no_upload_in_parts(s3):
    s3.gate.before = lambda handler: "?uploads" in handler.path and handler.refuse(501, "NotImplemented")
    for version in (1, 2):
        assert version_of(hubdesc.load(write_version(s3.url, version))) == version


def test_each_commit_is_conditional_and_each_request_says_who_pays(s3, tmp_path):
    sent, options = [], {"requester_pays": True}
    s3.gate.before = lambda handler: sent.append((handler.command, handler.path, handler.headers))
    for version in (1, 2):
        module = hubdesc.load(write_version(tmp_path / "m", version))
        module.save(f"{s3.url}/m", storage_options=options, overwrite=True)
    hubdesc.load(f"{s3.url}/m", storage_options=options)
    first, second = (headers for method, path, headers in sent if method == "POST" and "uploadId" in path)
    assert "If-None-Match" in first and "If-Match" in second
    assert [(method, path) for method, path, headers in sent if "x-amz-request-payer" not in headers] == []


def test_a_botocore_that_would_drop_conditions_may_only_read(s3, monkeypatch):
    write_version(s3.url, 1)
    monkeypatch.setattr("botocore.__version__", "1.35.68")
    with pytest.raises(hubdesc.UnsupportedError, match="botocore 1.35.68.*condition.*1.35.69"):
        write_version(s3.url, 2)
    assert version_of(hubdesc.load(s3.url)) == 1


@pytest.mark.parametrize("code", ["AccessDenied", "InvalidObjectState"])
@pytest.mark.parametrize(("name", "refused"), [("m", "weights-"), ("m", "hubdesc.pb"), ("m.zip", "m.zip")])
def test_a_file_that_is_listed_but_refused_is_not_called_missing(s3, name, refused, code):
    url = write_version(f"{s3.url}/{name}", 1)
    s3.gate.before = lambda handler: refused in handler.path.partition("?")[0] and handler.refuse(403, code)
    with pytest.raises(hubdesc.StorageError, match=f"{refused}.*refused: {code}") as caught:
        hubdesc.load(url)
    assert "missing" not in str(caught.value)
