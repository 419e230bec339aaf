"""Paths as Windows has them, and names that it cannot give a file."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pytest

import hubdesc
from hubdesc.descriptor import wire_form
from hubdesc.descriptor.manifest import FileEntry, Manifest
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.formats.native.layout import LAYOUT
from hubdesc.store import system
from hubdesc.store.locations import Place
from hubdesc.store.system import fault_on_windows
from tests.building import archive_with, files_in, version_of, write, write_version

ON_WINDOWS = sys.platform == "win32"
WINDOWS = pytest.mark.skipif(not ON_WINDOWS, reason="other systems allow these names")
WEIGHTS = {"w": np.ones(2, "float32")}
FAULTS = {
    "CON": "device",
    "aux.txt": "device",
    "a/Com1 .tar.gz": "device",
    "nul/a": "device",
    "notes.": "dot or a space",
    "notes /a": "dot or a space",
    "12:00.log": "no ':'",
    "what?": "no '\\?'",
}


def pack(path, **assets):
    desc = hubdesc.ModuleDesc(params={"w": hubdesc.ParamSpec(shape=(2,), dtype="float32")})
    hubdesc.pack(desc, WEIGHTS, path, assets=assets)
    return path


def test_names_that_only_resemble_a_devices():
    assert not any(map(fault_on_windows, ["config.json", "aux_head/a.con", "com10", ".hidden", "词 #1.txt"]))


@pytest.mark.parametrize(("name", "fault"), FAULTS.items())
def test_such_an_asset_is_refused_on_windows_and_warned_of_elsewhere(tmp_path, name, fault):
    with pytest.raises(hubdesc.UsageError, match=fault) if ON_WINDOWS else pytest.warns(match=fault):
        pack(tmp_path / "m", **{name: __file__})
    assert os.listdir(tmp_path) == [] if ON_WINDOWS else name in hubdesc.load(tmp_path / "m").assets


def test_an_asset_cannot_be_the_folder_of_another(tmp_path):
    with pytest.raises(hubdesc.UsageError, match="both a file and the folder"):
        pack(tmp_path / "m", **{"a/b": __file__, "A/B/c": __file__})


def test_an_archive_keeps_the_case_of_each_folder(tmp_path):
    write(tmp_path / "m.zip", WEIGHTS, assets={"Data/a": b"", "data/b": b""})
    Place.of(tmp_path / "m.zip").sign(LAYOUT, lambda index: b"by me")
    with zipfile.ZipFile(tmp_path / "m.zip") as packed:
        assert [name.partition("/")[2] for name in packed.namelist()] == ["", "", "Data/a", "data/b", ""]


def made_on_linux(tmp_path, name):
    """The files of a module with one asset, whose name is changed after writing."""
    files = files_in(write(tmp_path / "source", WEIGHTS, assets={"a": b"text"}))
    desc, manifest = wire_form.read(ModuleDesc, files["hubdesc.pb"], None, 2**20)
    (old,) = manifest.assets
    new = FileEntry(old.path[:-1] + name, old.size, old.digest)
    files[new.path] = files.pop(old.path)
    files["hubdesc.pb"] = wire_form.write(
        desc, Manifest(weights=manifest.weights, assets=(new,)), None, 2**20
    )
    return files


def stored(tmp_path, kind, files):
    if kind != "url":
        return archive_with(
            tmp_path / f"m.{kind}", [(name, content, False) for name, content in files.items()]
        )
    fsspec.filesystem("memory").pipe({f"/{tmp_path.name}/{name}": data for name, data in files.items()})
    return f"memory://{tmp_path.name}"


@WINDOWS
@pytest.mark.filterwarnings("ignore:.*is passed over")
@pytest.mark.parametrize("kind", ["zip", "tar", "url"])
@pytest.mark.parametrize("name", ["aux.txt", "notes.", "12:00.log"])
def test_a_module_that_needs_such_a_file_says_so(tmp_path, kind, name):
    with pytest.raises(hubdesc.UnsupportedError, match=f"{name}.*{FAULTS[name]}"):
        hubdesc.load(stored(tmp_path, kind, made_on_linux(tmp_path, name)))


@WINDOWS
@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize(("name", "fault"), [*FAULTS.items(), ("HubDesc.pb", "only in case")])
def test_a_stray_file_of_such_a_name_is_passed_over_and_never_lost(tmp_path, kind, name, fault):
    archive = stored(tmp_path, kind, {**files_in(write_version(tmp_path / "m", 1)), name: b"stray"})
    before = archive.read_bytes()
    with pytest.warns(hubdesc.HubDescWarning, match=f"passed over.*{fault}"):
        assert version_of(hubdesc.load(archive)) == 1
        with pytest.raises(hubdesc.UnsupportedError, match=fault):
            Place.of(archive).sign(LAYOUT, lambda index: b"by me")
    assert archive.read_bytes() == before


@WINDOWS
@pytest.mark.parametrize(
    ("path", "fault"),
    [("12:00/m", "no ':'"), ("v1:2.zip", "no ':'"), ("a\new", "no '.n'"), ("nul", "device")],
)
def test_a_destination_that_windows_cannot_have(tmp_path, monkeypatch, path, fault):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(hubdesc.UsageError, match=fault):
        pack(path)
    assert os.listdir() == []


@WINDOWS
def test_each_way_to_spell_a_path(tmp_path, monkeypatch):
    folder = write_version(tmp_path / "模型 1", 1)
    monkeypatch.chdir(tmp_path)
    for path in (
        folder.as_posix(),
        folder.as_posix().replace(":/", "://"),
        str(folder).upper(),
        f"{folder}\\HUBDESC.PB",
        ".\\模型 1\\",
        f"{folder.drive}模型 1",
        str(folder).removeprefix(folder.drive),
        f"\\\\?\\{folder}",
        folder.as_uri(),
        f"file://{folder}",
        f"file://localhost/{folder.as_posix()}",
    ):
        assert version_of(hubdesc.load(path)) == 1, path
    assert system.path_of_file_url("file://server/share/m").drive == "\\\\server\\share"


@pytest.mark.parametrize("name", ["m", "m.zip"])
def test_a_path_of_more_than_260_characters(tmp_path, name):
    deep = tmp_path.joinpath(*["a long name for a folder" * 2] * 6)
    write_version(deep / name, 1), write_version(deep / name, 2)
    assert version_of(hubdesc.load(deep / name)) == 2
    url = write_version(f"memory://{tmp_path.name}/{name}", 3)
    assert version_of(hubdesc.load(url, cache_dir=deep / "cache")) == 3
    # wine has no limit, so the form of the path is all that shows there.
    assert str(Place.of(deep).path).startswith("\\\\?\\") == ON_WINDOWS
    shutil.rmtree(system.absolute(deep))


@pytest.mark.parametrize("url", ["s3://bucket/m", "http://me:secret@127.0.0.1/m?token=secret"])
def test_a_url_in_a_path_object_is_refused(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for call in (hubdesc.load, pack):
        with pytest.raises(hubdesc.UsageError, match="cannot hold a URL") as caught:
            call(Path(url))
        assert "secret" not in str(caught.value) and os.listdir() == []
