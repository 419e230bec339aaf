"""Changing a local module. Replacing hubdesc.pb is the only commit."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection
from pathlib import Path

from hubdesc.descriptor import wire_form
from hubdesc.descriptor.manifest import Manifest
from hubdesc.errors import DecodeError, ExistsError, StorageError
from hubdesc.formats.native import layout
from hubdesc.formats.native.writing import Stage, put
from hubdesc.store.files import flush, locked, remove, scratch
from hubdesc.values import envelope
from hubdesc.values.limits import PROTOBUF_MAX_BYTES

# From the bytes of a descriptor to those that replace them.
Change = Callable[[bytes], bytes]

NOT_IN_PLACE = "this is a PaddleHub module, which is never changed in place"


def check_replaceable(descriptor: bytes | None, paths: Collection[str], overwrite: bool) -> None:
    """Refuse unless the place is empty but for a killed writer's files, or may be overwritten."""
    if descriptor is not None and envelope.is_sealed(descriptor):
        if not overwrite:
            raise ExistsError("a module is already here", hint="Pass overwrite=True to replace it.")
    elif layout.OLD_DESCRIPTOR in paths:
        raise ExistsError(NOT_IN_PLACE, hint="Convert it to another path.")
    elif any(not layout.is_own_file(path) and not layout.is_clutter(path) for path in paths):
        raise ExistsError("something that is not a hubdesc module is here", hint="Choose another path.")


def manifest_in(descriptor: bytes) -> Manifest | None:
    return wire_form.read(descriptor, None, PROTOBUF_MAX_BYTES)[1]


def check_no_clash(old_descriptor: bytes | None, new: Manifest) -> None:
    """Part of a digest can match by chance, and replacing that file would break the old module."""
    old = None
    with contextlib.suppress(DecodeError):  # a damaged module has nothing to protect
        old = manifest_in(old_descriptor) if old_descriptor else None
    digests = {entry.path: entry.digest for entry in old.files} if old else {}
    for entry in new.files:
        if digests.get(entry.path, entry.digest) != entry.digest:
            raise StorageError(f"the old module has another {entry.path}", hint="Save to a new path.")


def unlisted(paths: Collection[str], manifest: Manifest) -> list[str]:
    listed = {entry.path for entry in manifest.files}
    return [path for path in paths if layout.is_own_file(path) and path not in listed]


def write_folder(folder: Path, stage: Stage, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise ExistsError("a file that is not a module is here", hint="Choose another path.")
    with locked(folder):
        descriptor = folder / layout.DESCRIPTOR
        old = descriptor.read_bytes() if descriptor.is_file() else None
        # A folder stands for what is in it, so that a large tree is not walked only to be refused.
        names = [path.name + "/" * path.is_dir() for path in folder.iterdir()]
        check_replaceable(old, names, overwrite)
        with scratch(folder / layout.STAGING) as staging:
            manifest = stage(staging)
            check_no_clash(old, manifest)
            _move_in(staging, folder, manifest)
            os.replace(staging / layout.DESCRIPTOR, descriptor)
            flush(folder)
        _sweep(folder, manifest)


def _move_in(staging: Path, folder: Path, manifest: Manifest) -> None:
    touched = {folder}
    for entry in manifest.files:
        for parent in reversed(Path(entry.path).parents[:-1]):
            if folder / parent not in touched:
                if (folder / parent).is_symlink() or (folder / parent).is_file():
                    remove(folder / parent)
                (folder / parent).mkdir(exist_ok=True)
                touched.add(folder / parent)
        os.replace(staging / entry.path, folder / entry.path)
    for path in touched:
        flush(path)


def _sweep(folder: Path, manifest: Manifest) -> None:
    """The module is whole already. What cannot be removed now goes with the next write."""
    in_use = {entry.path.partition("/")[0] for entry in manifest.files}
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if path.name not in in_use and layout.is_own_file(path.name + "/" * path.is_dir()):
                remove(path)


def edit_descriptor(descriptor: Path, change: Change) -> None:
    folder = descriptor.parent
    with locked(folder):
        old = descriptor.read_bytes()
        new = change(old)
        with scratch(folder / layout.STAGING) as staging:
            if new != old:
                put(staging / descriptor.name, new)
                replace_file(staging / descriptor.name, descriptor)
        manifest = manifest_in(new)
        if manifest and descriptor.name == layout.DESCRIPTOR:
            _sweep(folder, manifest)


def replace_file(flushed: Path, target: Path) -> None:
    if target.exists():
        flushed.chmod(target.stat().st_mode)
    os.replace(flushed, target)
    flush(target.parent)
