"""Replacing one file atomically: an archive, a bare descriptor or an export."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from hubdesc.errors import ChecksumError, DecodeError, ExistsError, NotFoundError, UsageError
from hubdesc.store import archives, committing, packing, progress, system
from hubdesc.store.committing import Sign
from hubdesc.store.files import digest_of, link_or_copy, remove
from hubdesc.store.folders import Folder
from hubdesc.store.layout import LOCK, STAGING, Change, Layout, Stage, is_clutter
from hubdesc.store.locks import file_lock
from hubdesc.store.stores import Guard, Store
from hubdesc.store.trees import Landing


@contextlib.contextmanager
def _replacing(store: Store, name: str) -> Iterator[tuple[Path, bool]]:
    """Gives the path at which to make the new file, and whether there is an old one."""
    mark = f"{zlib.crc32(os.fsencode(name.casefold())):08x}"
    if isinstance(store, Folder):
        _clear_abandoned(store)
    with store.locked(f"{LOCK}-{mark}") as lock, store.workspace(f"{STAGING}-{mark}") as work:
        if lock.was_abandoned:
            store.discard_unfinished([name])
        if isinstance(store, Folder):
            store.keep_private(work, store, [name])
        guard, new = Guard(lock, store.version(name)), work / "new"
        yield new, guard.version is not None
        if not new.exists():
            return
        progress.begin("Storing", new.stat().st_size)
        if store.commits_at_once:
            store.commit({name: new}, ())
        else:
            system.flush(new)
            store.put(new, name, guard=guard)
            store.flush()


def _clear_abandoned(folder: Folder) -> None:
    """The file that a killed writer was making may never be written again."""
    with contextlib.suppress(OSError, system.NoLocks):
        for name in folder.names():
            if name.startswith(f"{STAGING}-"):
                lock = LOCK + name.removeprefix(STAGING).rstrip("/")
                with contextlib.suppress(OSError), file_lock(folder.root / lock, folder.label, wait=False):
                    remove(folder.root / name)


def write_file(store: Store, name: str, fill: Callable[[Path], None], overwrite: bool) -> None:
    with _replacing(store, name) as (new, exists):
        if exists and not overwrite:
            raise ExistsError("a file is already here", hint="Pass overwrite=True to replace it.")
        fill(new)


def write_archive(store: Store, name: str, layout: Layout, stage: Stage, overwrite: bool) -> None:
    with _replacing(store, name) as (new, exists):
        if exists and not overwrite:
            raise ExistsError("a file is already here", hint="Pass overwrite=True to replace a module.")
        old, added = _look_into(store, name, layout, new.parent) if exists else (None, {})
        signature = added.pop(layout.signature, None)
        (folder := new.with_name("module")).mkdir()
        paths = [layout.index, *(entry.path for entry in stage(folder))]
        is_signed = (folder / layout.signature).exists()
        if signature and not is_signed and old == (folder / layout.index).read_bytes():
            added[layout.signature], signature = signature, None  # it still fits
        paths += [layout.signature] * is_signed
        for path, file in added.items():
            if path not in paths:
                link_or_copy(file, folder / path)
                paths.append(path)
            elif digest_of(file) != digest_of(folder / path):
                raise ExistsError(f"{path} is in the way, and belongs to no module", hint="Move it away.")
        packing.pack(folder, paths, new, packing.kind_named_by(name), first=(layout.index, layout.signature))
    if signature and not is_signed:
        committing.warn_of_lost_signature(store.label, layout)


def _look_into(store: Store, name: str, layout: Layout, work: Path) -> tuple[bytes, dict[str, Path]]:
    """The index of an archive that may be replaced, and the files in it that the index does not list."""
    try:
        with store.opened(name, work) as file:
            if not archives.kind_of(file.peek(archives.HEAD)):
                raise DecodeError("it is no archive")
            tree = archives.ArchiveTree(file, Landing(work), store.label, lazily=True)
            index = tree.fetch(layout.index).read_bytes() if tree.size(layout.index) else b""
            if layout.is_index(index):
                return index, _unlisted(tree, layout, index)
            committing.check_unprotected(layout, tree.names())
    except DecodeError as error:
        raise ExistsError(f"a file that is not a module is here ({error.problem})") from error
    raise ExistsError("something that is not a hubdesc module is here", hint="Choose another path.")


def _unlisted(tree: archives.ArchiveTree, layout: Layout, index: bytes) -> dict[str, Path]:
    is_listed = layout.is_own_file  # for an index that is damaged, or comes from a newer writer
    with contextlib.suppress(DecodeError):
        is_listed = {entry.path for entry in layout.listed_in(index) or ()}.__contains__
    try:
        return tree.files_but(lambda path: path == layout.index or is_listed(path) or is_clutter(path))
    except (ChecksumError, DecodeError) as error:
        raise ExistsError(
            f"files that were added to this archive could be lost, because {error.problem}",
            hint="Take out what you need and delete it, or choose another path.",
        ) from error


def edit(
    store: Store, name: str, layout: Layout, change: Change, sign: Sign | None, supply: Path | None
) -> None:
    """An archive keeps its kind, its top folder and its other files."""
    with _replacing(store, name) as (new, exists):
        if not exists:
            raise NotFoundError("there is no such folder or file")
        old = store.local_copy(name, new.parent)
        if not (kind := archives.kind_of_file(old)):
            if sign:
                raise UsageError("a descriptor by itself cannot be signed", hint="Give the module.")
            new.write_bytes(change(old.read_bytes()))
            return
        tree = archives.ArchiveTree(old.open("rb"), Landing(new.parent), store.label, lazily=False)
        if tree.size(layout.index) is None:
            raise NotFoundError(f"this is no module: {layout.index} is missing")
        index, signature = tree.fetch(layout.index), tree.fetch(layout.signature)
        before = index.read_bytes()
        after = change(before)
        if after == before and not sign:
            return
        paths = {*tree.members()} - {signed := signature.relative_to(tree.top).as_posix()}
        index.write_bytes(after)
        listed = layout.listed_in(after) or ()
        freed = {*(layout.listed_in(before) or ())} - {*listed}
        top = signed.removesuffix(layout.signature)
        paths -= {top + entry.path for entry in freed}
        paths |= {top + entry.path for entry in committing.take_supplied(listed, supply, tree.root)}
        unsigns = signature.exists() and not sign
        if sign:
            signature.write_bytes(sign(after))
            paths.add(signed)
        packing.pack(tree.top, paths, new, kind, first=(layout.index, layout.signature))
    if unsigns:
        committing.warn_of_lost_signature(store.label, layout)
