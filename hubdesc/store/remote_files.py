"""Files at a URL, through fsspec."""

from __future__ import annotations

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit, urlunsplit

from hubdesc.errors import ChecksumError, HubDescError, NotFoundError, StorageError, UnsupportedError
from hubdesc.store import progress

# A lock's holder rewrites it this often, and one that stays the same for six beats was left by a kill.
HEARTBEAT_SECONDS = 5.0
_POLL_SECONDS = 0.05


class RemoteFiles:
    """The file at a URL, which has the path "", and the files below it."""

    def __init__(self, url: str) -> None:
        self.url = url
        try:
            import fsspec

            self._fs, self._base = fsspec.core.url_to_fs(url)
        except (ImportError, ValueError) as error:
            raise UnsupportedError(
                f"this URL cannot be opened here: {error}",
                features=[url.partition("://")[0]],
                hint='URLs need the "remote" extra, and a store such as S3 needs its fsspec package.',
            ) from error
        self.is_web = url.lower().startswith(("http://", "https://"))
        self.name = (urlsplit(url).path if self.is_web else url).rstrip("/").rpartition("/")[2]

    def parent(self) -> RemoteFiles:
        if not self.is_web:
            return RemoteFiles(self.url.rstrip("/").removesuffix(self.name))
        parts = urlsplit(self.url)
        return RemoteFiles(urlunsplit(parts._replace(path=parts.path.rstrip("/").removesuffix(self.name))))

    def _at(self, path: str) -> str:
        if not path:
            return str(self._base)
        if not self.is_web:
            return f"{self._base.rstrip('/')}/{path}"
        parts = urlsplit(self.url)
        return urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{quote(path)}"))

    @contextlib.contextmanager
    def _errors(self, path: str) -> Iterator[None]:
        """Each store has exceptions of its own."""
        name = f"{self.url.rstrip('/')}/{path}" if path else self.url
        try:
            yield
        except HubDescError as error:
            error.file = error.file or name
            raise
        except FileNotFoundError as error:
            raise NotFoundError("not found" + " (404)" * self.is_web, file=name) from error
        except Exception as error:
            raise StorageError(f"the transfer failed: {type(error).__name__}: {error}", file=name) from error

    def download(self, path: str, target: Path, most_bytes: int | None = None) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with self._errors(path):
            self._fs.get_file(self._at(path), str(target), callback=_watcher(most_bytes))

    def download_if_there(self, path: str, target: Path, most_bytes: int | None = None) -> bool:
        try:
            self.download(path, target, most_bytes)
        except NotFoundError:
            return False
        return True

    def upload(self, source: Path, path: str) -> None:
        with self._errors(path):
            self._fs.makedirs(self._at(path).rpartition("/")[0], exist_ok=True)
            # In a transaction, a store that writes in place shows the file only once it is whole.
            with source.open("rb") as file:
                remote = self._fs.open(self._at(path), "wb", autocommit=False)
                with remote:
                    while piece := file.read(2**22):
                        remote.write(piece)
                        progress.advance(len(piece))
                remote.commit()

    def remove(self, path: str) -> None:
        with self._errors(path), contextlib.suppress(FileNotFoundError):
            self._fs.rm_file(self._at(path))

    def is_file(self) -> bool:
        with self._errors(""):
            self._fs.invalidate_cache()
            return bool(self._fs.isfile(self._base))

    def paths(self) -> list[str]:
        """What is below the URL. A web server does not say."""
        if self.is_web:
            return []
        top = f"{self._base.rstrip('/')}/"
        with self._errors(""):
            self._fs.invalidate_cache()
            return sorted(
                path.removeprefix(top) for path in self._fs.find(self._base) if path.startswith(top)
            )

    @contextlib.contextmanager
    def locked(self, path: str) -> Iterator[None]:
        """Be the only writer, by a file that can be created only if it is not there."""
        if self.is_web:
            raise UnsupportedError("a web server cannot be written to", hint="Save to the store behind it.")
        lock, released = self._at(path), threading.Event()

        def beat() -> None:
            while not released.wait(HEARTBEAT_SECONDS):
                with contextlib.suppress(Exception):  # the next beat may get through
                    self._fs.pipe_file(lock, uuid.uuid4().bytes)

        with self._errors(path):
            self._fs.makedirs(lock.rpartition("/")[0], exist_ok=True)
            self._acquire(lock)
        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        finally:
            released.set()
            heart.join()
            self.remove(path)

    def _acquire(self, lock: str) -> None:
        seen, since = None, time.monotonic()
        while True:
            with contextlib.suppress(FileExistsError), _CREATING:
                self._fs.pipe_file(lock, uuid.uuid4().bytes, mode="create")
                return
            time.sleep(_POLL_SECONDS)
            with contextlib.suppress(FileNotFoundError):
                content = self._fs.cat_file(lock)
                if content != seen:
                    seen, since = content, time.monotonic()
                elif time.monotonic() - since > 6 * HEARTBEAT_SECONDS:
                    self._fs.rm_file(lock)


# memory:// looks and creates in two steps.
_CREATING = threading.Lock()


def _watcher(most_bytes: int | None) -> Any:
    from fsspec.callbacks import Callback

    class Watcher(Callback):  # type: ignore[misc]
        def relative_update(self, inc: int = 1) -> None:
            super().relative_update(inc)
            progress.advance(inc)
            if most_bytes is not None and self.value > most_bytes:
                raise ChecksumError(f"the file has more than the {most_bytes:,} bytes that it may have")

    return Watcher()
