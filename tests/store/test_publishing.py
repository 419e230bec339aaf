import dataclasses
import json
import re
import shutil
import unicodedata
import uuid

import numpy as np
import pytest
from safetensors.numpy import save_file

import hubdesc
from hubdesc.catalog import indexes
from hubdesc.store.system import fault_on_windows
from tests.building import files_in, flip, sample
from tests.store.releases import KEY, OTHER_KEY, adapter_of_all, alter_index, listed, release, value_of
from tests.store.servers import serving_files

pytestmark = pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def publish(tmp_path, store):
    def publish(*arguments, into=store, **options):
        return hubdesc.publish(release(tmp_path / uuid.uuid4().hex[:8], *arguments, **options), into)

    return publish


@pytest.fixture(params=["folder", "web"])
def reached(request, store):
    """The store as a reader names it."""
    return store if request.param == "folder" else f"{request.getfixturevalue('web').url}/store"


def test_a_requirement_gives_the_highest_version_that_fits(publish, reached):
    versions = ["0.9", "1.9", "1.10", "1.10+cpu", "2.0rc1", "2.0", "3.0.dev1"]
    for version in reversed(versions):
        publish("lac", version, versions.index(version))
    for requirement, version in {
        "lac": "2.0",
        "lac>=1,<1.10.1,!=1.10+cpu": "1.10",
        " LAC >= 1 , < 1.10 ": "1.9",
        "lac＞＝１，＜1.10": "1.9",
        "lac==1.10.0": "1.10",
        "lac==1.*": "1.10+cpu",
        "lac~=0.1": "0.9",
        "lac==2.0rc1": "2.0rc1",
        "lac>=2.0rc1": "3.0.dev1",
    }.items():
        assert versions[value_of(requirement, reached)] == version, requirement
    assert listed(reached) == listed(reached, "Lac") == [f"lac=={version}" for version in versions]
    assert listed(reached, "lac>=2") == ["lac==2.0", "lac==3.0.dev1"]
    with pytest.raises(FileNotFoundError, match=r'(?s)fits lac>2.*\n  1.10\n  1.9\n.*"lac==3.0.dev1"'):
        hubdesc.load("lac>2", store=reached)


def test_an_entry_describes_its_module(tmp_path, store):
    source = release(tmp_path / "m", summary="Cuts 中文 into words")
    entry = hubdesc.publish(source, store)
    assert hubdesc.list_published(store) == [entry]
    assert (entry.name, entry.version, entry.summary) == ("lac", "1.0", "Cuts 中文 into words")
    assert (entry.digest, entry.size) == (
        hubdesc.load(source).digest,
        sum(map(len, files_in(source).values())),
    )
    assert files_in(store / entry.folder) == files_in(source)


def test_the_layout_is_the_documented_one(publish, store):
    entry = publish("My_Model", "1.10.0")
    assert json.loads((store / "hubdesc-store.json").read_bytes()) == {
        "format": 1,
        "names": {"my-model": [entry.digest[:16]]},
    }
    home = store / "modules" / "my-model-914fdf71b545db56"
    row = {"name": "My_Model", "version": "1.10.0", "digest": entry.digest, "summary": "", "size": entry.size}
    assert json.loads((home / "index.json").read_bytes()) == {
        "format": 1,
        "versions": [{**row, "bases": [], "converted_from": None}],
    }
    assert hubdesc.load(home / "1-10-c863cd9a294a37ba" / entry.digest[:16]).digest == entry.digest


def test_a_published_version_never_changes(publish, store):
    entry = publish("My_Model", "1.0")
    before = files_in(store)
    assert publish("My_Model", "1.0") == entry
    for name, version, value in (("My_Model", "1.0", 2), ("my-model", "1.0", 1), ("MY.model", "v1.0.0", 1)):
        with pytest.raises(FileExistsError, match=f"My_Model==1.0 is already published.*{entry.digest}"):
            publish(name, version, value)
    assert files_in(store) == before


def test_publishing_again_mends_a_damaged_file(publish, store):
    flip(next((store / publish().folder).glob("*.safetensors")), -1)
    with pytest.raises(hubdesc.IntegrityError):
        hubdesc.load("lac", store=store)
    publish()
    assert value_of("lac", store) == 1


def test_equal_names_are_one_and_no_name_is_a_path(publish, store, reached):
    names = [
        "词法分析",
        "句法分析",
        "CON",
        "nul.txt",
        "Café",
        "Straße",
        "हिन्दी",
        "x" * 128,
        "x" * 127,
        "modules",
    ]
    for value, name in enumerate(names):
        publish(name, "1!2.0+a.b", value)
    for value, name in enumerate(names):
        assert value_of(unicodedata.normalize("NFD", name.upper()), reached) == value
    assert sorted(entry.name for entry in hubdesc.list_published(reached)) == sorted(names)
    folders = {path.partition("/hubdesc.pb")[0] for path in files_in(store) if path.endswith("hubdesc.pb")}
    assert all(re.fullmatch(r"[a-z0-9/-]{,110}", path) and not fault_on_windows(path) for path in folders)


@pytest.mark.parametrize(
    ("name", "version"),
    [
        *((name, "1") for name in ("", "../x", "a/b", "a\\b", "a b", "-a", "a.", "a\x1b", "a>1", "x" * 129)),
        *(("a", version) for version in ("", "../1", "latest", "1" * 129)),
    ],
)
def test_a_bad_name_or_version_is_refused_before_anything_is_written(publish, store, name, version):
    with pytest.raises(hubdesc.UsageError, match=r"(?s)cannot be published.*hubdesc edit PATH --info"):
        publish(name, version)
    assert not store.exists()


@pytest.mark.parametrize("text", ["", "lac=1", "lac 1.0", "lac@1", "./lac", "lac>", "==1", "lac[x]", None])
def test_a_bad_requirement_is_told_how_to_write_one(store, text):
    with pytest.raises(hubdesc.UsageError, match="as for pip"):
        hubdesc.load(text, store=store)


def test_a_module_of_another_format_is_converted_if_it_has_a_name(tmp_path, store):
    foreign = hubdesc.load(sample("rich_meta", tmp_path))
    entry = hubdesc.publish(foreign, store)
    assert hubdesc.publish(tmp_path / "rich_meta", store) == entry
    assert hubdesc.load(entry.name, store=store).desc == foreign.desc
    assert entry.converted_from == foreign.digest
    save_file({"w": np.ones(2)}, str(tmp_path / "plain.safetensors"))
    with pytest.raises(hubdesc.UsageError, match=r"(?s)has no name.*Convert the model"):
        hubdesc.publish(tmp_path / "plain.safetensors", store)


def test_swapped_arguments_and_stray_files_are_noticed(tmp_path, publish, store):
    publish()
    before = files_in(source := release(tmp_path / "m"))
    with pytest.raises(hubdesc.UsageError, match="not a store"):
        hubdesc.publish(store, source)
    assert files_in(source) == before
    (source / "LICENSE").write_text("Mine")
    with pytest.warns(hubdesc.HubDescWarning, match="not published:\n  LICENSE"):
        hubdesc.publish(source, store)


def test_an_unknown_name_lists_what_there_is(publish, reached):
    publish("senta"), publish("lac")
    with pytest.raises(FileNotFoundError, match="There are:\n  lac\n  senta\nDid you mean 'senta'"):
        hubdesc.load("sentra", store=reached)
    assert listed(reached, "sentra") == []
    for read in (lambda url: hubdesc.load("lac", store=url), hubdesc.list_published):
        with pytest.raises(FileNotFoundError, match="no store is here"):
            read(f"{reached}-typo")


def test_an_empty_folder_is_an_empty_store(tmp_path):
    with pytest.warns(hubdesc.HubDescWarning, match="nothing has been published"):
        assert listed(tmp_path) == []


def test_a_server_that_refuses_what_it_lacks(publish, store, web):
    web.missing, url = 403, f"{web.url}/store"
    publish("lac"), publish("senta")
    (store / indexes.index_of("senta")).unlink()
    assert value_of("lac", url) == 1
    with pytest.raises(FileNotFoundError, match="no module is named 'x'"):
        hubdesc.load("x", store=url)
    with pytest.warns(hubdesc.HubDescWarning, match="'senta' is left out"):
        assert listed(url) == ["lac==1.0"]
    with pytest.raises(hubdesc.StorageError, match="access was refused"):
        hubdesc.load("lac", store=f"{url}-private")


def test_finding_a_name_reads_only_its_own_folder(publish, web):
    publish("senta")
    home = publish("lac").folder.rsplit("/", 2)[0]
    assert value_of("lac", f"{web.url}/store") == 1
    assert [request.path for request in web.requests if not request.path.startswith(f"/store/{home}/")] == []


def test_a_pin_refuses_any_other_module(publish, reached):
    old, new = publish("lac", "1.0", 1), publish("lac", "2.0", 2)
    for requirement, digest in (("lac", old.digest), ("lac==1.0", new.digest)):
        with pytest.raises(hubdesc.IntegrityError, match="not the pinned"):
            hubdesc.load(requirement, store=reached, digest=digest)
    assert value_of("lac", reached, digest=new.digest.upper()) == 2
    for requirement in ("lac==1.0", "senta"):  # now that it is cached
        with pytest.raises((hubdesc.IntegrityError, FileNotFoundError)):
            hubdesc.load(requirement, store=reached, digest=new.digest)


def test_a_signature_may_come_later_and_then_stays(publish, reached):
    publish()
    assert value_of("lac", reached) == 1
    with pytest.raises(hubdesc.IntegrityError, match="no signature"):
        hubdesc.load("lac", store=reached, public_key=KEY.public_key())
    publish(key=KEY)
    publish()
    with pytest.warns(hubdesc.HubDescWarning, match="keeps the signature"):
        publish(key=OTHER_KEY)
    assert value_of("lac", reached, public_key=KEY.public_key()) == 1
    with pytest.raises(hubdesc.IntegrityError, match="another key"):
        hubdesc.load("lac", store=reached, public_key=OTHER_KEY.public_key())


@pytest.mark.parametrize(("name", "version"), [("senta", "2.0"), ("lac", "1.0")])
def test_a_signed_module_cannot_be_handed_out_as_another(publish, store, reached, name, version):
    other, wanted = publish(name, version, key=KEY), publish("lac", "2.0", key=KEY)
    shutil.copytree(store / other.folder, store / dataclasses.replace(wanted, digest=other.digest).folder)
    alter_index(store, "lac", digest=other.digest)
    with pytest.raises(hubdesc.IntegrityError, match=f"as lac==2.0, but the module is '{name}'"):
        hubdesc.load("lac", store=reached, public_key=KEY.public_key())


def test_the_index_pins_each_module(tmp_path, publish, store, reached):
    release(store / publish().folder, value=2)
    with pytest.raises(hubdesc.IntegrityError, match="digest"):
        hubdesc.load("lac", store=reached, verify=False)


@pytest.mark.parametrize(
    "fields",
    [
        {"digest": "../" * 21 + "x"},
        {"version": "../../x"},
        {"name": "../x"},
        {"name": "senta"},
        {"name": "\x1b[2J"},
        {"size": True},
        {"summary": None},
        {"bases": [{"name": "/etc", "version": "1", "digest": "0" * 64}]},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_damaged_entry_is_refused(publish, store, fields):
    publish()
    alter_index(store, "lac", **fields)
    with pytest.raises(hubdesc.DecodeError, match=r"index\.json") as refusal:
        hubdesc.load("lac", store=store)
    assert "\x1b" not in str(refusal.value)


def test_an_index_that_cannot_be_read_is_never_written_over(publish, store):
    publish()
    for file in (indexes.NAMES, indexes.index_of("lac")):
        sound = (store / file).read_bytes()
        for content, error in (
            (b"<html>", "not JSON"),
            (b"[" * 10**5, "not JSON"),
            (b'{"format": 2}', "Upgrade"),
        ):
            (store / file).write_bytes(content)
            before = files_in(store)
            with pytest.raises(hubdesc.DecodeError, match=error):
                publish("lac", "2.0")
            assert files_in(store) == before
        (store / file).write_bytes(sound)


def test_an_index_has_a_size_limit(publish, store, reached, monkeypatch):
    publish()
    monkeypatch.setattr(indexes, "MOST_BYTES", (store / indexes.index_of("lac")).stat().st_size)
    with pytest.raises(hubdesc.EncodeError, match="would pass"):
        publish("lac", "2.0")
    assert value_of("lac", reached) == 1
    monkeypatch.setattr(indexes, "MOST_BYTES", indexes.MOST_BYTES - 1)
    with pytest.raises(hubdesc.DecodeError, match="bytes that it may have"):
        hubdesc.load("lac", store=reached)


def test_only_an_exact_version_or_a_pin_loads_offline(tmp_path, publish, store):
    publish("lac", "1.0", 1, key=KEY)
    with serving_files(store) as server:
        assert value_of("lac", server.url) == 1
        new = publish("lac", "1.1", 2)
        assert value_of("lac", server.url) == 2
        server.requests.clear()
        assert value_of("lac>=1", server.url, digest=new.digest) == 2
        assert server.requests == []
        server.fault = lambda handler: handler.reply(503) or True
        assert value_of("lac==1.1", server.url) == 2
        assert len(server.requests) == 1
        for requirement in ("lac", "lac==1.*", "lac==1.2"):
            with pytest.raises(hubdesc.StorageError, match="503"):
                hubdesc.load(requirement, store=server.url)
    assert value_of("Lac==1", server.url, public_key=KEY.public_key()) == 1


def test_the_cache_does_not_outvote_a_store_that_answers(publish, store, web):
    url = f"{web.url}/store"
    publish()
    assert value_of("lac==1.0", url) == 1
    shutil.rmtree(store)
    with pytest.warns(hubdesc.HubDescWarning, match="taken from the cache"):
        assert value_of("lac==1.0", url) == 1
    publish("senta")
    with pytest.raises(FileNotFoundError, match="no module is named 'lac'"):
        hubdesc.load("lac==1.0", store=url)
    publish(value=2)
    with pytest.raises(hubdesc.IntegrityError, match="has been replaced"):
        hubdesc.load("lac==1.0", store=url)


def test_a_replaced_version_is_refused_until_its_digest_is_given(publish, store, web):
    url, old = f"{web.url}/store", publish()
    assert value_of("lac", url) == 1
    shutil.rmtree(store)
    new = publish("LAC", "1.0.0", 2)
    assert not hubdesc.verify("lac", store=url, digest=old.digest)
    assert not hubdesc.verify("lac", store=url, digest="0" * 64)
    for requirement in ("lac", "lac==1.0", "lac>=1"):
        with pytest.raises(hubdesc.IntegrityError, match=f"(?s){new.digest}.*{old.digest}.*digest="):
            hubdesc.load(requirement, store=url)
        assert value_of(requirement, url, digest=old.digest) == 1
    assert value_of("lac", url, digest=new.digest) == 2
    assert value_of("lac", url, digest=old.digest) == 1  # another program's pin takes nothing back
    assert value_of("lac", url) == value_of("lac==1.0", url) == 2


def test_a_version_that_is_put_back_is_refused_and_accepted_in_the_same_way(publish, store, web):
    url = f"{web.url}/store"
    publish()
    assert value_of("lac", url) == 1
    for value in (2, 1, 2):
        shutil.rmtree(store)
        entry = publish(value=value)
        with pytest.raises(hubdesc.IntegrityError, match="has been replaced"):
            hubdesc.load("lac", store=url)
        assert value_of("lac", url, digest=entry.digest) == value
        assert value_of("lac", url) == value


def test_a_module_that_did_not_load_is_not_remembered(publish, store, web):
    url = f"{web.url}/store"
    publish(key=OTHER_KEY)
    with pytest.raises(hubdesc.IntegrityError, match="another key"):
        hubdesc.load("lac", store=url, public_key=KEY.public_key())
    shutil.rmtree(store)
    publish(value=2, key=KEY)
    assert value_of("lac", url, public_key=KEY.public_key()) == 2


def test_secrets_reach_no_file_and_no_message(tmp_path, publish, store, web):
    publish()
    url, cache = f"{web.url}/store?token=SECRET1".replace("//", "//me:SECRET2@"), tmp_path / "cache"
    options = {"cache_dir": cache, "storage_options": {"headers": {"X-Key": "SECRET3"}}}
    said = [repr(hubdesc.load("lac", store=url, **options))]
    assert all("SECRET1" in r.path and r.headers["X-Key"] == "SECRET3" for r in web.requests)
    web.fault = lambda handler: handler.reply(500) or True
    assert value_of("lac==1.0", url.replace("SECRET", "ANOTHER"), **options) == 1
    for fault in (web.fault, lambda _: False):
        web.fault = fault
        with pytest.raises(hubdesc.StorageError) as refusal:
            hubdesc.load("senta", store=url, **options)
        said.append(str(refusal.value))
    assert "SECRET" not in repr([said, files_in(cache), files_in(store)])


def test_an_adapter_finds_its_bases_in_a_copy_of_the_store(tmp_path, publish, store):
    publish("llama", "1.0", 1)
    publish("chat", "1.0", 2, base=hubdesc.load("llama", store=store))
    publish("llama", "2.0", 9)
    source = release(tmp_path / "m", "law", "1.0", 3, base=hubdesc.load("chat", store=store), key=KEY)
    entry = hubdesc.publish(source, store)
    assert list(map(str, entry.bases)) == ["chat==1.0", "llama==1.0"]
    assert files_in(store / entry.folder) == files_in(source)
    moved = shutil.move(store, tmp_path / "moved")
    assert value_of("law", moved, "base.base.w") == 1
    with serving_files(moved) as server:
        assert value_of("law", server.url, "base.w", public_key=KEY.public_key()) == 2
    assert value_of("law==1.0", server.url, "base.base.w") == 1


def test_an_adapter_whose_base_comes_later(tmp_path, publish, store):
    base = hubdesc.load(release(tmp_path / "base", "llama"))
    with pytest.warns(hubdesc.HubDescWarning, match=f"lacks its base.*{base.digest}"):
        publish("chat", value=2, base=base)
    with pytest.raises(hubdesc.IntegrityError, match="needs its base"):
        value_of("chat", store)
    assert value_of("chat", store, "base.w", base=base) == 1
    hubdesc.publish(base, store)
    publish("chat", value=2, base=base)
    assert value_of("chat", store, "base.w") == 1


def test_a_base_with_other_metadata_is_named_and_proven(tmp_path, publish, store):
    adapter = release(tmp_path / "m", "chat", value=2, base=hubdesc.load(release(tmp_path / "base", "draft")))
    publish("llama", "1.0", 1), publish("llama", "2.0", 9)
    with pytest.raises(hubdesc.IntegrityError, match="very tensors"):
        hubdesc.publish(adapter, store, base="llama")
    entry = hubdesc.publish(adapter, store, base="llama<2")
    assert value_of("chat", store, "base.w") == 1
    loaded = hubdesc.load(adapter, base=hubdesc.load("llama==1.0", store=store))
    hubdesc.publish(hubdesc.load("llama==1.0", store=store), tmp_path / "mirror")
    assert hubdesc.publish(loaded, tmp_path / "mirror") == entry
    other = hubdesc.list_published(store, "llama==2.0")[0]
    alter_index(store, "chat", bases=[dataclasses.asdict(other)])
    with pytest.raises(hubdesc.IntegrityError, match="very tensors"):
        hubdesc.load("chat", store=store)


def test_a_base_is_known_by_the_digest_that_it_had_before_it_was_converted(tmp_path, store):
    foreign = hubdesc.load(sample("rich_meta", tmp_path))
    base = hubdesc.publish(foreign, store)
    entry = hubdesc.publish(adapter_of_all(foreign, tmp_path / "m"), store)
    assert [each.digest for each in entry.bases] == [base.digest]
    hubdesc.testing.assert_same(hubdesc.load("chat", store=store).weights, foreign.weights)


def test_publishing_imports_no_paddle(tmp_path, store, run_python):
    code = """
import sys, hubdesc
hubdesc.publish(*sys.argv[1:])
hubdesc.load(str(hubdesc.list_published(sys.argv[2])[0]), store=sys.argv[2])
print("paddle" in sys.modules)
"""
    assert run_python(code, sample("rich_meta", tmp_path), store).split() == ["False"]
