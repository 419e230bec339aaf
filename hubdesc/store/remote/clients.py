"""What is the same in every store that fsspec reaches."""

from __future__ import annotations

import contextlib
import io
import posixpath
import tempfile
from pathlib import Path
from typing import Any

from hubdesc.errors import NotFoundError
from hubdesc.store.files import Scratch
from hubdesc.store.locks import Lease
from hubdesc.store.remote.transfers import UrlReader
from hubdesc.store.stores import Guard, Lock, Overtaken, Store


class FsspecStore(UrlReader, Store):
    def _open_store(self) -> tuple[Any, str]:
        """The client, which fsspec keeps for each thread, with no listing remembered, and the URL's path."""
        import fsspec

        store, base = fsspec.core.url_to_fs(self.url, **self.options)
        store.invalidate_cache()
        return store, base

    def _at(self, path: str) -> tuple[Any, str]:
        store, base = self._open_store()
        return store, f"{base.rstrip('/')}/{path}" if path else base

    def is_top(self) -> bool:
        return "/" not in self.attempt("", self._open_store)[1].rstrip("/")

    def _facts(self, store: Any, place: str) -> dict[str, Any]:
        return dict(store.info(place))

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
                facts = self._facts(store, place)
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

    def _check(self, path: str, guard: Guard | None) -> None:
        if guard:
            if self.version(path) != guard.version:
                raise Overtaken
            guard.lock.confirm()

    def locked(self, name: str, *, wait: bool = True) -> contextlib.AbstractContextManager[Lock]:
        return Lease(self, name).held(wait=wait)

    def workspace(self, name: str) -> contextlib.AbstractContextManager[Path]:
        return Scratch()
