"""A location on this machine: a folder, an archive or a file."""

from __future__ import annotations

import glob
import shutil
from pathlib import Path
from typing import BinaryIO

from hubdesc.errors import DecodeError, ExistsError, NotFoundError, UsageError
from hubdesc.store import archives, committing
from hubdesc.store.archives import ArchiveTree
from hubdesc.store.files import locked, scratch
from hubdesc.store.layout import STAGING, Change, Layout, Stage
from hubdesc.store.trees import Tree, temporary_folder


def open_path(path: Path, label: str, lazily: bool) -> Tree:
    if path.is_dir():
        return Tree(path, label)
    if path.is_file() and archives.is_archive(path):
        return ArchiveTree(path, temporary_folder(), label, lazily)
    if not path.is_file() and (path.exists() or not any(path.parent.glob(glob.escape(path.name) + ".*"))):
        raise NotFoundError("there is no such folder or file")
    return Tree(path.parent, label, path.name)


def open_stream(stream: BinaryIO, label: str, lazily: bool) -> Tree:
    """The rest of the stream is copied, so that it may be closed."""
    if not isinstance(stream.read(0), bytes):
        raise UsageError("this stream gives text", hint='Open the file with "rb".')
    path = temporary_folder() / "stream"
    with path.open("xb") as file:
        shutil.copyfileobj(stream, file)
    return open_path(path, label, lazily)


def write_path(path: Path, layout: Layout, stage: Stage, overwrite: bool) -> None:
    if path.is_dir() or not archives.has_archive_name(path.name):
        committing.write_folder(path, layout, stage, overwrite)
        return
    with locked(path.parent), scratch(path.parent / STAGING) as work:
        if path.exists():
            check_replaceable_archive(path, work / "old", layout, overwrite)
        committing.replace_file(packed(layout, stage, work, path.name), path)


def check_replaceable_archive(archive: Path, work: Path, layout: Layout, overwrite: bool) -> None:
    if not overwrite:
        raise ExistsError("a file is already here", hint="Pass overwrite=True to replace a module.")
    work.mkdir()
    try:
        tree = ArchiveTree(archive, work, archive.name, lazily=True)
        index = tree.fetch(layout.index)
    except DecodeError as error:
        raise ExistsError(f"a file that is not a module is here ({error.problem})") from error
    # An archive with nothing of hubdesc's in it is still somebody's file.
    names = [archive.name, *(path.name for path in tree.root.iterdir())]
    committing.check_replaceable(layout, index.read_bytes() if index.is_file() else None, names, True)


def packed(layout: Layout, stage: Stage, work: Path, name: str) -> Path:
    (work / "module").mkdir()
    stage(work / "module")
    archives.pack(work / "module", work / name, first=layout.index)
    return work / name


def edit_path(path: Path, layout: Layout, change: Change) -> None:
    if path.is_dir() or not archives.is_archive(path):
        committing.edit_index(path / layout.index if path.is_dir() else path, layout, change)
        return
    with locked(path.parent), scratch(path.parent / STAGING) as work:
        committing.replace_file(repacked(path, work, layout, change), path)


def repacked(archive: Path, work: Path, layout: Layout, change: Change) -> Path:
    """The archive with another index, and with its top folder and other files as they were."""
    (work / "module").mkdir()
    index = ArchiveTree(archive, work / "module", archive.name, lazily=False).fetch(layout.index)
    index.write_bytes(change(index.read_bytes()))
    result = work / ("edited.zip" if archives.is_zip(archive) else "edited.tar.gz")
    archives.pack(work / "module", result, first=layout.index)
    return result
