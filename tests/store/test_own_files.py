"""What a writer may remove, and where it may write, in a folder and in a store."""

import contextlib
import json
import os
import sys

import fsspec
import pytest

import hubdesc
from hubdesc.descriptor import wire_form
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.formats.native.layout import LAYOUT
from hubdesc.store.folders import Folder
from hubdesc.store.locations import Place
from hubdesc.store.remote.files import RemoteFiles
from tests.building import files_in, flip, version_of, write_version
from tests.store.shards import stage_of

MINE = dict.fromkeys(
    [
        "weights-00001000.safetensors",
        "assets-20240101/notes.txt",
        "graph-deadbeef/x",
        "optimizer-00000000.safetensors",
    ],
    b"mine",
)


class Spot:
    """The same few operations on a folder and on a store."""

    def __init__(self, protocol, folder):
        self.store = fsspec.filesystem(protocol, **({"auto_mkdir": True} if protocol == "file" else {}))
        self.top = folder.as_posix() if protocol == "file" else f"/{folder.parent.name}/{folder.name}"
        self.location = folder if protocol == "file" else f"memory://{self.top}"
        self.place = Place.of(self.location)

    def add(self, files):
        self.store.pipe({f"{self.top}/{name}": content for name, content in files.items()})

    def files(self):
        return {path[len(self.top) + 1 :]: self.store.cat_file(path) for path in self.store.find(self.top)}


@pytest.fixture(params=["file", "memory"])
def spot(request, tmp_path):
    yield Spot(request.param, tmp_path / "m")
    fsspec.filesystem("memory").store.clear()


@pytest.fixture
def version(tmp_path_factory):
    return lambda number: files_in(write_version(tmp_path_factory.mktemp("version"), number))


def add_an_author(index):
    desc, manifest = wire_form.read(ModuleDesc, index, None, 2**20)
    return wire_form.write(
        hubdesc.ModuleDesc(params=desc.params, info={**desc.info, "author": "x"}), manifest, None, 2**20
    )


@contextlib.contextmanager
def killed_at(monkeypatch, step):
    """From that change to the store on, the writer can change nothing, as if it were dead."""
    steps = iter(range(step))
    with monkeypatch.context() as patch, contextlib.suppress(SystemExit):
        for kind in (Folder, RemoteFiles):
            for name in ("put", "remove"):
                real = getattr(kind, name)

                def change(self, *arguments, real=real, **details):
                    if arguments[-1] != ".hubdesc-lock" and next(steps, None) is None:
                        raise SystemExit
                    return real(self, *arguments, **details)

                patch.setattr(kind, name, change)
        yield


def test_files_that_only_look_like_a_modules_stay_through_every_write(spot, version):
    spot.add(MINE)
    write_version(spot.location, 1)
    inside = {next(name for name in version(1) if "/" in name).partition("/")[0] + "/mine.txt": b"mine"}
    spot.add(inside)
    write_version(spot.location, 2)
    assert spot.files() == version(2) | MINE | inside
    spot.place.edit(LAYOUT, add_an_author)
    assert spot.files().keys() == (version(2) | MINE | inside).keys()
    spot.place.remove(LAYOUT)
    assert spot.files() == MINE | inside


def test_a_users_file_under_the_very_name_is_not_written_over(spot, version):
    name = next(name for name in version(1) if name.startswith("weights"))
    spot.add({name: bytes(len(version(1)[name]))})
    before = spot.files()
    with pytest.raises(FileExistsError, match=f"{name} is in the way"):
        write_version(spot.location, 1)
    assert spot.files() == before
    spot.add({name: version(1)[name]})
    write_version(spot.location, 1)
    assert spot.files() == version(1)


@pytest.mark.parametrize("step", range(10))
@pytest.mark.parametrize("next_write", ["save", "edit"])
def test_the_next_write_removes_what_a_killed_one_left(spot, version, monkeypatch, step, next_write):
    write_version(spot.location, 1)
    spot.add(MINE)
    with killed_at(monkeypatch, step):
        write_version(spot.location, 2)
    found = version_of(hubdesc.load(spot.location))
    assert found == (2 if step > 4 else 1)
    if next_write == "save":
        write_version(spot.location, found := 3)
    else:
        spot.place.edit(LAYOUT, lambda index: index)
    assert spot.files() == version(found) | MINE


@pytest.mark.parametrize("step", range(7))
def test_a_removal_that_was_killed_is_finished_by_the_next(spot, monkeypatch, step):
    write_version(spot.location, 1)
    spot.place.sign(LAYOUT, lambda index: b"signed")
    with killed_at(monkeypatch, step):
        spot.place.remove(LAYOUT)
    assert not spot.place.has("hubdesc.pb") or version_of(hubdesc.load(spot.location)) == 1
    spot.place.remove(LAYOUT)
    assert not spot.store.exists(spot.top)


@pytest.mark.parametrize("index", [None, b"garbage"])
def test_mending_writes_over_a_module_however_damaged(spot, version, tmp_path, index):
    copy = stage_of(write_version(tmp_path / "source", 1))
    spot.add({name: b"damaged" for name in version(1) if name != "hubdesc.pb"} | MINE)
    spot.add({"hubdesc.pb": index} if index else {})
    spot.place.write(LAYOUT, copy, False, mending=True)
    assert spot.files() == version(1) | MINE


def test_a_record_cannot_name_other_files(spot, version):
    write_version(spot.location, 1)
    listed = ["README.md", "../outside", "assets-00000000/../README.md", "hubdesc.pb", 7, *version(1)]
    spot.add(
        {"README.md": b"mine", ".hubdesc-record-1": json.dumps(listed).encode(), ".hubdesc-record-2": b"["}
    )
    spot.place.edit(LAYOUT, lambda index: index)
    assert spot.files() == version(1) | {"README.md": b"mine"}


def test_saving_again_mends_a_damaged_file(spot, version):
    write_version(spot.location, 1)
    spot.add({name: content[:-1] + b"!" for name, content in version(1).items() if name != "hubdesc.pb"})
    write_version(spot.location, 1)
    assert spot.files() == version(1)


@pytest.mark.parametrize("names", [[".git/HEAD", "README.md", "train.py"], [".gitattributes"], ["README.md"]])
def test_a_repository_takes_a_module_on_request(spot, version, tmp_path, names):
    module = hubdesc.load(write_version(tmp_path / "source", 1))
    spot.add(theirs := dict.fromkeys(names, b"mine"))
    with pytest.raises(FileExistsError, match="overwrite=True"):
        module.save(spot.location)
    module.save(spot.location, overwrite=True)
    assert spot.files() == version(1) | theirs
    assert hubdesc.load(spot.location).digest == module.digest


@pytest.mark.parametrize("name", ["", "m.zip", "m.tar", "m.tar.gz"])
def test_a_signature_stays_exactly_as_long_as_the_descriptor(spot, name):
    place = spot.place.child(name) if name else spot.place

    def is_signed():
        return any(b"by me" in content for content in spot.files().values())

    for change in (lambda: place.edit(LAYOUT, add_an_author), lambda: write_version(place.label, 2)):
        write_version(place.label, 1)
        place.sign(LAYOUT, lambda index: b"by me")
        place.edit(LAYOUT, lambda index: index)
        assert is_signed()
        with pytest.warns(hubdesc.HubDescWarning, match="signature.*removed.*changed"):
            change()
        assert not is_signed()


def test_a_signature_travels_with_a_copy(spot, tmp_path):
    Place.of(write_version(tmp_path / "source", 1)).sign(LAYOUT, lambda index: b"by me")
    hubdesc.load(tmp_path / "source").save(spot.location)
    hubdesc.load(spot.location).save(tmp_path / "back")
    assert spot.files() == files_in(tmp_path / "back") == files_in(tmp_path / "source")


def test_the_folders_below_a_place(spot):
    assert spot.place.children() == []
    with spot.place.held() as check:
        for name in ("step-2", "step-1"):
            write_version(spot.place.child(name).label, 1)
        spot.add({"log.txt": b""})
        check()
        assert spot.place.children() == ["step-1", "step-2"]
        spot.place.child("step-1").remove(LAYOUT)
    assert spot.place.children() == ["step-2"] and not [name for name in spot.files() if ".hubdesc" in name]


def test_one_plain_file(spot):
    place = spot.place.child("w.bin")
    place.write_file(lambda path: path.write_bytes(b"1"), overwrite=False)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        place.write_file(lambda path: path.write_bytes(b"2"), overwrite=False)
    with pytest.raises(ZeroDivisionError):
        place.write_file(lambda path: path.write_bytes(b"2") / 0, overwrite=True)
    with pytest.raises(FileExistsError, match="folder"):
        spot.place.write_file(lambda path: path.write_bytes(b"2"), overwrite=True)
    assert spot.files() == {"w.bin": b"1"}


@pytest.fixture
def snapshot(tmp_path):
    """As a hub's cache lays a repository out."""
    source, repository = tmp_path / "source", tmp_path / "models--org--name"
    write_version(source, 1), write_version(source / "m.zip", 1)
    (repository / "blobs").mkdir(parents=True)
    for number, (name, content) in enumerate(files_in(source).items()):
        link, blob = repository / "snapshots/abc" / name, repository / f"blobs/{number}"
        blob.write_bytes(content)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    return repository / "snapshots/abc"


@pytest.mark.parametrize("name", ["", "hubdesc.pb", "m.zip"])
def test_a_snapshot_of_links_is_never_written_through(snapshot, name):
    blobs = files_in(snapshot.parent.parent / "blobs")
    assert version_of(hubdesc.load(snapshot / name)) == 1
    Place.of(snapshot / name).edit(LAYOUT, add_an_author)
    assert hubdesc.load(snapshot / name).desc.info["author"] == "x"
    for number in (1, 2):
        assert (
            version_of(hubdesc.load(write_version(snapshot / name.removesuffix("hubdesc.pb"), number)))
            == number
        )
    assert files_in(snapshot.parent.parent / "blobs") == blobs


def test_only_a_snapshots_blobs_count_as_inside_it(snapshot, tmp_path):
    (snapshot / "out").symlink_to(tmp_path / "source/hubdesc.pb")
    tree = Place.of(snapshot).tree(lazily=True)
    assert [path for path in tree.paths() if tree.leads_out(path)] == ["out"]


def test_a_linked_folder_is_not_written_through(tmp_path, version):
    folder, outside = write_version(tmp_path / "m", 1), tmp_path / "outside"
    for number in (1, 2):
        assets = next(folder.glob("assets-*"))
        moved = assets.rename(outside.with_name(f"outside{number}"))
        assets.symlink_to(moved, target_is_directory=True)
        flip(next(moved.rglob("*.txt")), 0)
        before = files_in(moved)
        write_version(folder, number)
        assert (files_in(moved), files_in(folder)) == (before, version(number))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps a folder that is in use")
def test_a_deleted_working_directory(tmp_path, monkeypatch):
    module = hubdesc.load(write_version(tmp_path / "m", 1))
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    for call in (hubdesc.load, module.save):
        with pytest.raises(hubdesc.StorageError, match="working directory has been deleted"):
            call("m")
    module.save(tmp_path / "copy.zip")
    assert version_of(hubdesc.load(tmp_path / "copy.zip")) == 1


def test_gits_own_files_are_not_listed(tmp_path):
    Spot("file", tmp_path).add({".git/HEAD": b"", "sub/.git": b"", "README.md": b""})
    assert Place.of(tmp_path).tree(lazily=True).paths() == ["README.md"]
