"""A module on this machine: a folder, an archive or a descriptor file."""

from __future__ import annotations

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

from hubdesc.errors import (
    DecodeError,
    ExistsError,
    IntegrityError,
    NotFoundError,
    UnsupportedError,
)
from hubdesc.formats.contents import Contents, ReadOptions, fingerprint
from hubdesc.formats.native import layout
from hubdesc.formats.native.reading import NativeFolder
from hubdesc.formats.native.writing import Stage
from hubdesc.formats.paddlehub.reading import PaddleHubFolder
from hubdesc.store import archives, committing
from hubdesc.store.committing import Change
from hubdesc.store.files import locked, scratch

_UNPACKED: dict[tuple[object, ...], Path] = {}


class _NothingHere(NotFoundError, IntegrityError):
    """A module's other files are there, but its descriptor is not."""


def open_folder(root: Path, label: str, options: ReadOptions) -> Contents:
    if (root / layout.DESCRIPTOR).is_file():
        return NativeFolder(root / layout.DESCRIPTOR, label, options)
    if (root / layout.OLD_DESCRIPTOR).is_file():
        return PaddleHubFolder(root, label, options)
    if (root / "module.py").exists():
        raise UnsupportedError(
            "this is a code-based PaddleHub module: its module.py is a program, which hubdesc never runs",
            features=["module.py"],
            hint="Build its model with PaddleHub, if you trust it, and store that with hubdesc.save.",
        )
    raise _NothingHere(
        f"this is no module: {layout.DESCRIPTOR} is missing, as is PaddleHub's {layout.OLD_DESCRIPTOR}",
        missing=[layout.DESCRIPTOR],
    )


def open_path(path: Path, label: str, options: ReadOptions, descriptor_only: bool) -> Contents:
    if path.is_dir():
        return open_folder(path, label, options)
    if not path.is_file():
        raise NotFoundError("there is no such folder or file")
    if archives.is_archive(path):
        return open_folder(_unpacked(path, descriptor_only), label, options)
    parent = os.path.dirname(label) or "."
    if path.name == layout.OLD_DESCRIPTOR:  # the shapes are in the graph beside it
        return PaddleHubFolder(path.parent, parent, options)
    if archives.has_archive_name(path.name):
        raise DecodeError("this is no gzip or zip archive, or its first bytes are cut or damaged")
    return NativeFolder(path, parent, options)


def temporary_folder() -> Path:
    """It lasts as long as the process, as a module's asset paths must."""
    return Path(tempfile.mkdtemp(dir=_temporary_root(os.getpid())))


@functools.cache
def _temporary_root(owner: int) -> str:
    root = tempfile.mkdtemp(prefix="hubdesc-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not when a forked child exits
            shutil.rmtree(root, ignore_errors=True)

    return root


def _unpacked(archive: Path, descriptor_only: bool) -> Path:
    with archive.open("rb") as file:
        status = os.fstat(file.fileno())
        file.seek(max(0, status.st_size - 4096))  # both formats end in checksums
        key = archive, descriptor_only, fingerprint(status), file.read()
    if key not in _UNPACKED or not _UNPACKED[key].exists():
        folder = temporary_folder()
        try:
            _UNPACKED[key] = archives.unpack(archive, folder, descriptor_only=descriptor_only)
        except BaseException:
            shutil.rmtree(folder)
            raise
    return _UNPACKED[key]


def write_path(path: Path, stage: Stage, overwrite: bool) -> None:
    if path.is_dir() or not archives.has_archive_name(path.name):
        committing.write_folder(path, stage, overwrite)
        return
    with locked(path.parent), scratch(path.parent / layout.STAGING) as work:
        if path.exists():
            check_replaceable_archive(path, work / "old", overwrite)
        committing.replace_file(packed(stage, work, path.name), path)


def check_replaceable_archive(archive: Path, work: Path, overwrite: bool) -> None:
    if not overwrite:
        raise ExistsError("a file is already here", hint="Pass overwrite=True to replace a module.")
    work.mkdir()
    try:
        root = archives.unpack(archive, work, descriptor_only=True)
    except DecodeError as error:
        raise ExistsError(f"a file that is not a module is here ({error.problem})") from error
    descriptor = root / layout.DESCRIPTOR
    # An archive with nothing of hubdesc's in it is still somebody's file.
    names = [archive.name, *(path.name for path in root.iterdir())]
    committing.check_replaceable(descriptor.read_bytes() if descriptor.is_file() else None, names, True)


def packed(stage: Stage, work: Path, name: str) -> Path:
    (work / "module").mkdir()
    stage(work / "module")
    archives.pack(work / "module", work / name)
    return work / name


def edit_path(path: Path, change: Change) -> None:
    if path.is_dir() or not archives.is_archive(path):
        committing.edit_descriptor(_descriptor_at(path), change)
        return
    with locked(path.parent), scratch(path.parent / layout.STAGING) as work:
        committing.replace_file(repacked(path, work, change), path)


def repacked(archive: Path, work: Path, change: Change) -> Path:
    """The archive with another descriptor, and with its top folder and other files as they were."""
    (work / "module").mkdir()
    descriptor = _descriptor_at(archives.unpack(archive, work / "module"))
    descriptor.write_bytes(change(descriptor.read_bytes()))
    result = work / ("edited.zip" if archives.is_zip(archive) else "edited.tar.gz")
    archives.pack(work / "module", result)
    return result


def _descriptor_at(path: Path) -> Path:
    return path / layout.DESCRIPTOR if path.is_dir() else path
