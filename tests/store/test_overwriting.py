"""What an overwrite must keep: the files that a user added, and who may read the module."""

import functools
import os
import shutil
import stat
import struct
import sys
import tarfile
import zipfile

import numpy as np
import pytest

import hubdesc
from hubdesc.store import system
from tests.building import files_in, version_of, write_version

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs modes")
KINDS = {"zip": "m.zip", "tar": "m.tar", "gztar": "m.tar.gz"}
ADDED = {
    "NOTES.md": b"the only copy",
    "docs/a.txt": b"a",
    ".git/HEAD": b"ref",
    "weights-00000000.safetensors": b"w",
}


@pytest.mark.parametrize("top", ["", "top"])
@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_keeps_the_files_that_a_user_added(tmp_path, kind, top):
    folder = write_version(tmp_path / "packed" / top, 1)
    for name, content in ADDED.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    path = shutil.make_archive(tmp_path / "m", kind, tmp_path / "packed")
    write_version(path, 2)
    hubdesc.load(path).save(path, overwrite=True)
    assert version_of(hubdesc.load(path)) == 2
    shutil.unpack_archive(path, tmp_path / "now", **({} if kind == "zip" else {"filter": "data"}))
    assert files_in(tmp_path / "now") == files_in(write_version(tmp_path / "plain", 2)) | ADDED


def test_an_archive_at_a_url_keeps_them_too(tmp_path):
    store, url = pytest.importorskip("fsspec").filesystem("memory"), f"memory://{tmp_path.name}/m.zip"
    with zipfile.ZipFile(write_version(tmp_path / "m.zip", 1), "a") as archive:
        archive.writestr("NOTES.md", "mine")
    store.put_file(tmp_path / "m.zip", url)
    write_version(url, 2)
    with store.open(url) as file:
        assert zipfile.ZipFile(file).read("NOTES.md") == b"mine"


def test_an_archive_whose_added_files_cannot_be_read_stays(tmp_path):
    with zipfile.ZipFile(path := write_version(tmp_path / "m.zip", 1), "a") as archive:
        archive.writestr("NOTES.md", "the only copy")
    path.write_bytes(before := path.read_bytes().replace(b"only copy", b"only c0py"))
    with pytest.raises(FileExistsError, match="could be lost"):
        write_version(path, 2)
    assert path.read_bytes() == before


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_hard_links_in_a_tar_open(tmp_path, mode):
    for name in ("first", "second"):
        write_version(tmp_path / "run" / name, 1)
    for file in (tmp_path / "run/second").glob("weights-*"):
        file.unlink()
        os.link(tmp_path / "run/first" / file.name, file)
    with tarfile.open(tmp_path / "run.tar", mode) as archive:
        archive.add(tmp_path / "run", "./run")
        assert sum(entry.islnk() for entry in archive.getmembers()) == 2
    assert version_of(hubdesc.load(tmp_path / "run.tar", key="second")) == 1


@pytest.mark.parametrize(
    ("target", "count", "cause"),
    [
        ("../outside", 1, "leads out"),
        ("absent", 1, "lacks"),
        ("link-0", 1, "lacks"),
        ("big", 400, "100 times"),
    ],
)
def test_a_hard_link_reaches_only_the_archives_files_and_counts_as_a_copy(tmp_path, target, count, cause):
    (tmp_path / "big").write_bytes(bytes(2**17))
    with tarfile.open(tmp_path / "m.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "big", "big")
        for number in range(count):
            entry = tarfile.TarInfo(f"link-{number}")
            entry.type, entry.linkname = tarfile.LNKTYPE, target
            archive.addfile(entry)
    with pytest.raises(hubdesc.DecodeError, match=cause):
        hubdesc.load(tmp_path / "m.tar.gz")


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def files_at(path):
    return [file for file in (path, *path.rglob("*")) if file.is_file()]


def modes(path):
    return {stat.S_IMODE(file.stat().st_mode) for file in files_at(path)}


def restrict(path, mode=0o600):
    for file in files_at(path):
        file.chmod(mode)
    return path


def open_to_others(top):
    def is_open(file):
        folders = [folder for folder in file.parents if top in folder.parents]
        return file.stat().st_mode & 0o044 and all(folder.stat().st_mode & 0o011 for folder in folders)

    return [file for file in files_at(top) if file.stat().st_size and is_open(file)]


@pytest.fixture
def exposed(tmp_path, monkeypatch):
    """What others could read under work/, whenever a file was flushed or moved."""
    seen = []

    def look_after(real, *arguments):
        real(*arguments)
        seen.extend(open_to_others(tmp_path / "work"))

    for name in ("flush", "move"):
        monkeypatch.setattr(system, name, functools.partial(look_after, getattr(system, name)))
    return seen


@posix
@pytest.mark.parametrize("name", ["m", *KINDS.values()])
def test_a_private_module_is_private_at_every_moment(tmp_path, exposed, name):
    from cryptography.hazmat.primitives.asymmetric import ec

    from hubdesc.cli.changing import edit

    path = restrict(write_version(tmp_path / "work" / name, 1))
    exposed.clear()
    write_version(path, 2)
    edit(str(path), info=["version=3"], asset=[__file__])
    hubdesc.sign(path, ec.generate_private_key(ec.SECP256R1()))
    assert exposed == [] and modes(path) == {0o600}


@posix
@pytest.mark.filterwarnings("ignore::hubdesc.HubDescWarning")
@pytest.mark.parametrize("is_link", [False, True])
def test_a_private_export_is_private_at_every_moment(tmp_path, exposed, is_link):
    module, path = hubdesc.load(write_version(tmp_path / "m", 1)), tmp_path / "work/m.safetensors"
    module.export(path)
    restrict(path)
    if is_link:
        path.symlink_to(path.rename(tmp_path / "blob"))
    exposed.clear()
    module.export(path, overwrite=True)
    assert exposed == [] and modes(path) == {0o600}


@posix
@pytest.mark.parametrize("pattern", ["weights-*", "assets-*"])
def test_what_alone_was_private_is_not_opened(tmp_path, pattern):
    path = write_version(tmp_path / "m", 1)
    for part in path.glob(pattern):
        part.chmod(0o700)
    write_version(path, 2)
    assert {mode for part in path.glob(pattern) for mode in modes(part)} == {0o600}
    assert modes(path / "hubdesc.pb") == {0o644}


@posix
def test_a_public_module_stays_public_beside_a_private_file(tmp_path):
    path = write_version(tmp_path / "m", 1)
    (path / "release.key").touch(0o600)
    write_version(path, 2)
    (path / "release.key").unlink()
    assert modes(path) == {0o644}


@posix
def test_a_groups_module_stays_that_groups(tmp_path):
    groups = [4321] if os.geteuid() == 0 else [each for each in os.getgroups() if each != os.getegid()]
    if not groups:
        pytest.skip("the user is in one group only")
    path = restrict(write_version(tmp_path / "m", 1), 0o640)
    for file in files_at(path):
        os.chown(file, -1, groups[0])
    write_version(path, 2)
    assert modes(path) == {0o640} and {file.stat().st_gid for file in files_at(path)} == {groups[0]}


@posix
def test_another_group_gets_nothing_if_the_group_cannot_be_kept(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    path = restrict(write_version(tmp_path / "m", 1), 0o640)
    monkeypatch.setattr(os, "chown", refuse)
    write_version(path, 2)
    assert modes(path) == {0o600}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's access control lists")
def test_a_module_that_is_shared_with_one_user_stays_so(tmp_path):
    entries = [
        (1, 6, -1),
        (2, 4, 4321),
        (4, 0, -1),
        (16, 4, -1),
        (32, 0, -1),
    ]  # owner, user, group, mask, others
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    path = write_version(tmp_path / "m", 1)
    try:
        for file in files_at(path):
            os.setxattr(file, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("the disk has no access control lists")
    write_version(path, 2)
    assert {os.getxattr(file, "system.posix_acl_access") for file in files_at(path)} == {acl}


@posix
@pytest.mark.parametrize("by_folder", [False, True])
def test_the_next_step_is_as_private_as_the_last(tmp_path, exposed, by_folder):
    import paddle

    model, first = paddle.nn.Linear(2, 2), tmp_path / "work/step-00000001"
    with hubdesc.Checkpoints(tmp_path / "work", model, keep=1) as run:
        run.save(1)
    first.chmod(0o700) if by_folder else restrict(first)
    exposed.clear()
    with hubdesc.Checkpoints(tmp_path / "work", model, keep=1) as run:
        run.resume()
        for step in (2, 3):
            model.bias.set_value(np.full(2, step, "float32"))
            run.save(step)
    assert run.steps == [3] and exposed == [] and modes(tmp_path / "work") == {0o600}
