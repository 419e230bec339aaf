"""Files in any store that fsspec can reach."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import posixpath
import tempfile
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from hubdesc.descriptor.manifest import FileEntry
from hubdesc.errors import NotFoundError
from hubdesc.store import progress
from hubdesc.store.files import Scratch
from hubdesc.store.layout import UNFINISHED
from hubdesc.store.locks import Lease
from hubdesc.store.remote.transfers import PIECE, Reply, UrlReader
from hubdesc.store.stores import Guard, Lock, Overtaken, Store

_TAGS = ("ETag", "etag", "blob_id")  # what stores call a mark that changes with a file's bytes
# Most stores look and create in two steps, and this keeps at least one process's threads apart.
_SWAPPING = threading.RLock()


class RemoteFiles(UrlReader, Store):
    def client_package(self) -> str:
        """The package that serves the URL's protocol. This connects to nothing."""
        try:
            import fsspec

            return str(fsspec.get_filesystem_class(self.url.partition(":")[0]).__module__).partition(".")[0]
        except (ImportError, ValueError) as error:
            raise self._unsupported(str(error)) from error

    def _open_store(self) -> tuple[Any, str]:
        """The client, which fsspec keeps for each thread, with no listing remembered, and the URL's path."""
        import fsspec

        store, base = fsspec.core.url_to_fs(self.url, **self.options)
        self._forget_listings(store)
        return store, base

    def _forget_listings(self, store: Any) -> None:
        store.invalidate_cache()

    def _at(self, path: str) -> tuple[Any, str]:
        store, base = self._open_store()
        return store, f"{base.rstrip('/')}/{path}" if path else base

    def is_top(self) -> bool:
        return "/" not in self.attempt("", self._open_store)[1].rstrip("/")

    def _reconnect(self) -> None:
        with contextlib.suppress(Exception):  # the next attempt reports it
            store, _ = self._open_store()
            if not store.async_impl:  # those mend their own connections
                store.clear_instance_cache()

    @contextlib.contextmanager
    def _get(self, path: str, start: int, end: int | None, version: str | None) -> Iterator[Reply]:
        store, place = self._at(path)
        facts = store.info(place)  # an open file may not know its size
        if facts["type"] == "directory":
            raise FileNotFoundError(place)
        piece = PIECE if end is None else min(PIECE, end - start)
        with store.open(place, "rb", **({} if end is None else {"block_size": piece})) as opened:
            # memory:// gives all its readers one file, with one position.
            file = io.BytesIO(opened.getvalue()) if isinstance(opened, io.BytesIO) else opened
            size, tag = facts.get("size"), next(filter(None, map(facts.get, _TAGS)), None)
            is_part = file.seekable() and start < (size or 0) and version in (None, tag)
            if is_part and start:
                file.seek(start)
            yield Reply(iter(lambda: file.read(piece), b""), start * is_part, size, tag, is_part=is_part)

    def _listing(self, path: str) -> list[dict[str, Any]]:
        store, place = self._at(path)
        try:
            return [
                entry
                for entry in store.ls(place, detail=True)
                if entry["name"].strip("/") != place.strip("/")
            ]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def names(self, path: str = "") -> list[str]:
        return sorted(
            posixpath.basename(entry["name"].rstrip("/")) + "/" * (entry["type"] == "directory")
            for entry in self.attempt(path, lambda: self._listing(path))
        )

    def paths(self, path: str = "") -> list[str]:
        def find() -> list[str]:
            store, place = self._at(path)
            top = f"{place.rstrip('/')}/"
            found = (file.removeprefix(top) for file in store.find(place) if file.startswith(top))
            return sorted(file for file in found if file and not file.endswith("/"))

        return self.attempt(path, find)

    def size_of(self, path: str) -> int | None:
        def look() -> int | None:
            store, place = self._at(path)
            with contextlib.suppress(FileNotFoundError):
                facts = store.info(place)
                return None if facts["type"] == "directory" else facts.get("size") or 0
            return None

        return self.attempt(path, look)

    def read(self, path: str) -> bytes | None:
        try:
            return self.read_all(path)
        except NotFoundError:
            return None

    def local_copy(self, path: str, work: Path) -> Path:
        copy = Path(tempfile.mkdtemp(dir=work), "copy")
        self.download(path, copy)
        return copy

    def opened(self, path: str, work: Path) -> io.BufferedReader:
        return self.open_in_parts(path, self.glimpse(path)) or super().opened(path, work)

    def holds(self, entry: FileEntry, index: str) -> bool:
        """A file that was written after the index is not the one that it vouches for."""

        def is_untouched() -> bool:
            store, place = self._at(entry.path)
            try:
                return bool(store.modified(place) <= store.modified(self._at(index)[1]))
            except (NotImplementedError, FileNotFoundError):
                return True

        return self.size_of(entry.path) == entry.size and self.attempt(entry.path, is_untouched)

    def put(self, source: Path, path: str, *, digest: bytes = b"", guard: Guard | None = None) -> None:
        def upload() -> None:
            store, place = self._at(path)
            _make_folder(store, posixpath.dirname(place))
            if store.async_impl:  # an object store shows a file only once it is whole
                self._check(path, guard)
                store.put_file(str(source), place)
                progress.advance(source.stat().st_size)
            else:
                self._put_by_renaming(source, path, guard)

        self.attempt(path, upload)

    def _put_by_renaming(self, source: Path, path: str, guard: Guard | None) -> None:
        store, place = self._at(path)
        unfinished = f"{place}{UNFINISHED}{os.urandom(4).hex()}"
        try:
            _copy(source, store, unfinished)
            self._check(path, guard)
            try:
                store.mv(unfinished, place)
            except NotImplementedError:
                _copy(source, store, place)
                store.rm_file(unfinished)
            except OSError as error:
                if error.errno != errno.EEXIST:
                    raise
                store.rm_file(place)  # servers on Windows rename over nothing
                store.mv(unfinished, place)
        except BaseException:
            with contextlib.suppress(Exception):
                store.rm_file(unfinished)
            raise

    def _check(self, path: str, guard: Guard | None) -> None:
        if guard:
            if self.version(path) != guard.version:
                raise Overtaken
            guard.lock.confirm()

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
            with contextlib.suppress(FileNotFoundError):
                store.rm_file(place)

        self.attempt(path, remove)
        while path := posixpath.dirname(path):
            self._remove_folder(path)

    def remove_if_empty(self) -> None:
        if not self.is_top():
            self._remove_folder("")

    def _remove_folder(self, path: str) -> None:
        """If it is empty: on HDFS, rmdir takes a folder with all that is in it."""
        with contextlib.suppress(Exception):  # it is gone already, or the store has no folders
            store, place = self._at(path)
            if not store.async_impl and not self._listing(path):
                store.rmdir(place)

    def discard_unfinished(self, paths: Collection[str]) -> None:
        for folder in {posixpath.dirname(path) for path in paths}:
            for name in self.names(folder):
                path = posixpath.join(folder, name)
                if path.rpartition(UNFINISHED)[0] in paths:
                    self.remove(path)

    def locked(self, name: str, *, wait: bool = True) -> contextlib.AbstractContextManager[Lock]:
        return Lease(self, name).held(wait=wait)

    def workspace(self, name: str) -> contextlib.AbstractContextManager[Path]:
        return Scratch()


def _make_folder(store: Any, folder: str) -> None:
    """The first part of a path without a root is a bucket, and a typing error must not make one."""
    if folder.startswith("/") or store.exists(folder.partition("/")[0]):
        store.makedirs(folder, exist_ok=True)


def _copy(source: Path, store: Any, place: str) -> None:
    with source.open("rb") as file, store.open(place, "wb") as remote:
        while piece := file.read(PIECE):
            remote.write(piece)
            progress.advance(len(piece))
