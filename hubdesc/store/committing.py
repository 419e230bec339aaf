"""Changing a local module. Replacing its index is the only commit."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from hubdesc.descriptor.manifest import FileEntry
from hubdesc.errors import DecodeError, ExistsError, StorageError
from hubdesc.store.files import flush, locked, remove, scratch
from hubdesc.store.layout import STAGING, Change, Layout, Stage, is_clutter


def check_replaceable(layout: Layout, index: bytes | None, paths: Collection[str], overwrite: bool) -> None:
    """Refuse unless the place is empty but for a killed writer's files, or may be overwritten."""
    if index is not None and layout.is_index(index):
        if not overwrite:
            raise ExistsError("a module is already here", hint="Pass overwrite=True to replace it.")
        return
    for marker, reason in layout.protected.items():
        if marker in paths:
            raise ExistsError(reason, hint="Convert it to another path.")
    if any(not layout.is_own_file(path) and not is_clutter(path) for path in paths):
        raise ExistsError("something that is not a hubdesc module is here", hint="Choose another path.")


def check_no_clash(layout: Layout, old_index: bytes | None, new: Sequence[FileEntry]) -> None:
    """Part of a digest can match by chance, and replacing that file would break the old module."""
    old = None
    with contextlib.suppress(DecodeError):  # a damaged module has nothing to protect
        old = layout.listed_in(old_index) if old_index else None
    digests = {entry.path: entry.digest for entry in old or ()}
    for entry in new:
        if digests.get(entry.path, entry.digest) != entry.digest:
            raise StorageError(f"the old module has another {entry.path}", hint="Save to a new path.")


def unlisted(layout: Layout, paths: Collection[str], files: Sequence[FileEntry]) -> list[str]:
    listed = {entry.path for entry in files}
    return [path for path in paths if layout.is_own_file(path) and path not in listed]


def write_folder(folder: Path, layout: Layout, stage: Stage, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise ExistsError("a file that is not a module is here", hint="Choose another path.")
    with locked(folder):
        index = folder / layout.index
        old = index.read_bytes() if index.is_file() else None
        # A folder stands for what is in it, so that a large tree is not walked only to be refused.
        names = [path.name + "/" * path.is_dir() for path in folder.iterdir()]
        check_replaceable(layout, old, names, overwrite)
        with scratch(folder / STAGING) as staging:
            files = stage(staging)
            check_no_clash(layout, old, files)
            _move_in(staging, folder, files)
            os.replace(staging / layout.index, index)
            flush(folder)
        _sweep(folder, layout, files)


def _move_in(staging: Path, folder: Path, files: Sequence[FileEntry]) -> None:
    touched = {folder}
    for entry in files:
        for parent in reversed(Path(entry.path).parents[:-1]):
            if folder / parent not in touched:
                if (folder / parent).is_symlink() or (folder / parent).is_file():
                    remove(folder / parent)
                (folder / parent).mkdir(exist_ok=True)
                touched.add(folder / parent)
        os.replace(staging / entry.path, folder / entry.path)
    for path in touched:
        flush(path)


def _sweep(folder: Path, layout: Layout, files: Sequence[FileEntry]) -> None:
    """The module is whole already. What cannot be removed now goes with the next write."""
    in_use = {entry.path.partition("/")[0] for entry in files}
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if path.name not in in_use and layout.is_own_file(path.name + "/" * path.is_dir()):
                remove(path)


def edit_index(index: Path, layout: Layout, change: Change) -> None:
    folder = index.parent
    with locked(folder):
        old = index.read_bytes()
        new = change(old)
        with scratch(folder / STAGING) as staging:
            if new != old:
                (staging / index.name).write_bytes(new)
                flush(staging / index.name)
                replace_file(staging / index.name, index)
        files = layout.listed_in(new)
        if files is not None and index.name == layout.index:
            _sweep(folder, layout, files)


def replace_file(flushed: Path, target: Path) -> None:
    if target.exists():
        flushed.chmod(target.stat().st_mode)
    os.replace(flushed, target)
    flush(target.parent)
