"""Files in a store that has no conditional writes: SFTP, FTP, other object stores and the like.

A file is written into the staging folder and then moved to its place. Each writer first empties that
folder, so the move of one who has stalled and lost the lock fails.
"""

from __future__ import annotations

import contextlib
import io
import os
import posixpath
import re
import stat
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hubdesc.descriptor.manifest import FileEntry
from hubdesc.errors import UnsupportedError
from hubdesc.store import progress
from hubdesc.store.access import Access
from hubdesc.store.layout import SET_ASIDE, STAGING
from hubdesc.store.remote.clients import FsspecStore
from hubdesc.store.remote.transfers import BY_DATE, GLIMPSE, PIECE, Reply
from hubdesc.store.stores import Guard, Store

# What stores call a mark that changes with a file's bytes, and what else a new file changes.
_TAGS = ("ETag", "etag", "blob_id", "xet_hash")
_DATES = ("mtime", "modify", "modificationTime", "LastModified", "last_modified", "updated", "ino")
_ASIDE = re.compile(rf"(^|/){re.escape(SET_ASIDE)}")
# Most stores look and create in two steps, and this keeps at least one process's threads apart.
_SWAPPING = threading.RLock()


class RemoteFiles(FsspecStore):
    _staging = STAGING
    _access: Access | None = None

    def _reconnect(self) -> None:
        with contextlib.suppress(Exception):  # the next attempt reports it
            store, _ = self._open_store()
            if not store.async_impl:  # those mend their own connections
                store.clear_instance_cache()

    def _facts(self, store: Any, place: str) -> dict[str, Any]:
        """A file that was set aside counts until its successor has its name. "name" says where it is."""
        try:
            return {**store.info(place), "name": place}
        except FileNotFoundError:
            if store.async_impl or not store.exists(_aside(place)):
                raise
        return {**store.info(_aside(place)), "name": _aside(place)}

    def names(self, path: str = "") -> list[str]:
        return sorted({_ASIDE.sub(r"\1", name) for name in super().names(path)})

    def paths(self, path: str = "") -> list[str]:
        return sorted({_ASIDE.sub(r"\1", file) for file in super().paths(path)})

    @contextlib.contextmanager
    def _get(self, path: str, start: int, end: int | None, version: str | None) -> Iterator[Reply]:
        store, place = self._at(path)
        facts = self._facts(store, place)  # an open file may not know its size
        if facts["type"] == "directory":
            raise FileNotFoundError(place)
        size, found = facts.get("size"), _version(facts)
        piece = PIECE if end is None else min(PIECE, end - start)
        with store.open(facts["name"], "rb", **({} if end is None else {"block_size": piece})) as opened:
            # memory:// gives all its readers one file, with one position.
            file = io.BytesIO(opened.getvalue()) if isinstance(opened, io.BytesIO) else opened
            is_part = file.seekable() and start < (size or 0) and version in (None, found)
            if is_part and start:
                file.seek(start)
            yield Reply(iter(lambda: file.read(piece), b""), start * is_part, size, found, is_part=is_part)
        if size is None or min(size, end or size) > GLIMPSE:  # each block may have been a request of its own
            now = self._facts(*self._at(path))
            if (now.get("size"), _version(now)) != (size, found):
                raise ConnectionError("the file was replaced while it was being read")

    def holds(self, entry: FileEntry, index: str) -> bool:
        """A file that was written after the index is not the one that it vouches for."""

        def is_untouched() -> bool:
            store, place = self._at(entry.path)
            try:
                return bool(store.modified(place) <= store.modified(self._at(index)[1]))
            except (NotImplementedError, FileNotFoundError):
                return True

        return self.size_of(entry.path) == entry.size and self.attempt(entry.path, is_untouched)

    @contextlib.contextmanager
    def workspace(self, name: str) -> Iterator[Path]:
        self._staging = name
        for left in self.names(name):
            self.remove(f"{name}/{left}")
        try:
            with super().workspace(name) as work:
                yield work
        finally:
            self._remove_folder(name)

    def keep_private(self, work: Path, model: Store, names: Iterable[str]) -> None:
        assert isinstance(model, RemoteFiles)

        def has_modes() -> bool:
            store, base = self._at("")
            with contextlib.suppress(FileNotFoundError):
                return _Modes.of(store).stat(base).st_mode is not None
            return False

        if not self.attempt("", has_modes):
            return
        tops = list(names)
        inner = [top + path for top in tops if top.endswith("/") for path in model.paths(top[:-1])]

        def look() -> None:
            store, base = self._at("")
            places = [model._at(path.rstrip("/"))[1] for path in (*tops, *inner)]
            whole = [model._at("")[1]] * (model is not self)  # this folder keeps its own mode anyway
            self._access = Access.of([*places, _aside(places[0]), *whole], _Modes.of(store))
            _restrict(store, base, Access.of(whole, _Modes.of(store)))

        self.attempt("", look)

    def put(self, source: Path, path: str, *, digest: bytes = b"", guard: Guard | None = None) -> None:
        def upload() -> None:
            store, place = self._at(path)
            _make_folder(store, posixpath.dirname(place))
            if store.async_impl and not (guard or self._access):  # it shows a file only once it is whole
                _send(source, store, place)
                return
            staging = self._at(self._staging)[1]
            _make_folder(store, staging)
            name = re.sub(r"[^\w.-]", "_", path, flags=re.ASCII)  # `mv` takes patterns
            staged = f"{staging}/{os.urandom(4).hex()}-{name[-64:]}"
            try:
                _restrict(store, staging, self._access)
                _send(source, store, staged)
                for made in (staged, *(self._at(folder)[1] for folder in _folders_above(path))):
                    _restrict(store, made, self._access)
                self._check(path, guard)
                self._move(source, store, staged, place)
            except BaseException:
                with contextlib.suppress(Exception):
                    store.rm_file(staged)
                raise

        self.attempt(path, upload)

    def _move(self, source: Path, store: Any, staged: str, place: str) -> None:
        """Where a server renames over nothing, as those on Windows, the old file steps aside first."""
        try:
            store.mv(staged, place)
        except NotImplementedError:
            if store.exists(place):
                raise UnsupportedError(
                    "this store cannot rename, so a lost connection would destroy what is here",
                    hint="Save to a new path.",
                ) from None
            _send(source, store, place)
            store.rm_file(staged)
        except Exception as error:
            store.invalidate_cache()
            if self._passes(error) or store.async_impl or not (store.exists(staged) and store.isfile(place)):
                raise
            _remove_aside(store, place)
            store.mv(place, _aside(place))
            try:
                store.mv(staged, place)
            except BaseException:
                with contextlib.suppress(Exception):  # it is read where it lies, if this fails too
                    store.mv(_aside(place), place)
                raise
        _remove_aside(store, place)

    def swap(self, path: str, old: bytes | None, new: bytes) -> bool:
        def write() -> bool:
            store, place = self._at(path)
            with _SWAPPING, contextlib.suppress(FileExistsError):
                if self.read(path) == old:
                    if old is None:
                        _make_folder(store, posixpath.dirname(place))
                    store.pipe_file(place, new, mode="create" if old is None else "overwrite")
                    return True
            return False

        return self.attempt(path, write)

    def remove(self, path: str) -> None:
        def remove() -> None:
            store, place = self._at(path)
            _remove_aside(store, place)
            with contextlib.suppress(FileNotFoundError):
                store.rm_file(place)

        self.attempt(path, remove)
        for folder in _folders_above(path):
            self._remove_folder(folder)

    def remove_if_empty(self) -> None:
        if not self.is_top():
            self._remove_folder("")

    def _remove_folder(self, path: str) -> None:
        """If it is empty: on HDFS, rmdir takes a folder with all that is in it."""
        with contextlib.suppress(Exception):  # it is gone already, or the store has no folders
            store, place = self._at(path)
            if not store.async_impl and not self._listing(path):
                store.rmdir(place)


class _Modes:
    """A store's permission bits, behind the three functions of `os` that `Access` calls."""

    def __init__(self, store: Any) -> None:
        self._store = store

    @classmethod
    def of(cls, store: Any) -> Any:
        """fsspec shows none for SFTP, but paramiko's client has those very functions."""
        return store.ftp if hasattr(getattr(store, "ftp", None), "chown") else cls(store)

    def stat(self, place: str) -> SimpleNamespace:
        self._store.invalidate_cache()
        facts = self._store.info(place)
        if not isinstance(mode := facts.get("mode"), int):
            raise FileNotFoundError(place)
        mode |= stat.S_IFDIR * (facts["type"] == "directory")
        return SimpleNamespace(st_mode=mode, st_uid=facts.get("uid"), st_gid=facts.get("gid"))

    def chmod(self, place: str, mode: int) -> None:
        if hasattr(self._store, "chmod"):
            self._store.chmod(place, mode)

    def chown(self, place: str, owner: int, group: int) -> None:
        if self.stat(place).st_gid != group:
            raise PermissionError(place)


def _restrict(store: Any, place: str, access: Access | None) -> None:
    if access and not access.impose(place, _Modes.of(store)):
        raise UnsupportedError(
            "what is here is private, and the server would leave the new files open to others",
            hint="Allow chmod on the server, or save to a new path.",
        )


def _version(facts: dict[str, Any]) -> str | None:
    dates = [str(facts[name]) for name in _DATES if facts.get(name)]
    by_date = BY_DATE + " ".join([*dates, str(facts.get("size"))]) if dates else None
    return next(filter(None, map(facts.get, _TAGS)), by_date)


def _aside(place: str) -> str:
    folder, name = posixpath.split(place)
    return posixpath.join(folder, SET_ASIDE + name)


def _remove_aside(store: Any, place: str) -> None:
    if not store.async_impl and store.exists(_aside(place)):
        store.rm_file(_aside(place))


def _folders_above(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path


def _make_folder(store: Any, folder: str) -> None:
    """The first part of a path without a root is a bucket, and a typing error must not make one."""
    if folder.startswith("/") or store.exists(folder.partition("/")[0]):
        store.makedirs(folder, exist_ok=True)


def _send(source: Path, store: Any, place: str) -> None:
    if store.async_impl:
        store.put_file(str(source), place)
        progress.advance(source.stat().st_size)
        return
    with source.open("rb") as file, store.open(place, "wb") as remote:
        while piece := file.read(PIECE):
            remote.write(piece)
            progress.advance(len(piece))
