"""Reading from a URL: passing faults are tried again, and a download goes on where it was cut."""

from __future__ import annotations

import abc
import contextlib
import errno
import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from hubdesc.errors import ChecksumError, HubDescError, NotFoundError, StorageError, UnsupportedError
from hubdesc.store import progress
from hubdesc.store.files import in_parts
from hubdesc.store.remote.redaction import redacted, scrubbed
from hubdesc.store.stores import Replaced

T = TypeVar("T")

PIECE = 4 * 2**20
# The pauses double. A transfer that gets further starts a new count.
FIRST_PAUSE_SECONDS = 0.2
_ATTEMPTS = 6
_GLIMPSE = 2**16
_LONGEST_PAUSE_SECONDS = 60.0
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)
_PASSING_ERRNOS = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH)


class Forbidden(StorageError):
    """A bucket that may not be listed says this of a file that is not there, too."""


class TooLong(ChecksumError):
    """The download was stopped."""


@dataclass(frozen=True)
class Reply:
    pieces: Iterator[bytes]
    start: int  # 0 where the store would not go on from the place that was asked for
    size: int | None = None  # of the whole file
    version: str | None = None  # an entity tag, or from a web server that gives none, a date
    is_part: bool = False  # whether the store sends parts of files


@dataclass(frozen=True)
class Glimpse:
    """What one short request tells of a file."""

    head: bytes
    is_whole: bool
    size: int | None
    version: str | None
    comes_in_parts: bool


class UrlReader(abc.ABC):
    """The file at a URL, which has the path "", and the files below it."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url, self.options, self.label = url, options, redacted(url)

    @abc.abstractmethod
    def _get(
        self, path: str, start: int, end: int | None, version: str | None
    ) -> contextlib.AbstractContextManager[Reply]:
        """The bytes from `start` on, if the file still has that version, and else all of them."""

    @abc.abstractmethod
    def is_top(self) -> bool:
        """Whether the URL is a server, a bucket or a repository, which no folder holds."""

    def names(self, path: str = "") -> list[str]:
        """What lies directly in a folder; a folder's name ends in "/". A web server does not say."""
        return []

    def paths(self, path: str = "") -> list[str]:
        """Every file below a folder."""
        return []

    def _passes(self, error: BaseException) -> bool:
        return (
            isinstance(error, ConnectionError | TimeoutError | EOFError)
            or getattr(error, "errno", None) in _PASSING_ERRNOS
            or _status(error) in _PASSING_STATUSES
        )

    def _reconnect(self) -> None:  # noqa: B027
        """Drop a connection that a fault may have ended."""

    def name_of(self, path: str) -> str:
        return f"{redacted(self.url).rstrip('/')}/{path}" if path else redacted(self.url)

    def attempt(self, path: str, action: Callable[[], T]) -> T:
        """Do something with the store, again after a passing fault, and make its errors hubdesc's."""
        try:
            import tenacity

            return tenacity.Retrying(
                retry=tenacity.retry_if_exception(
                    lambda error: not isinstance(error, HubDescError) and self._passes(error)
                ),
                stop=tenacity.stop_after_attempt(_ATTEMPTS),
                wait=_pause,
                before_sleep=lambda _: self._reconnect(),
                reraise=True,
            )(action)
        except HubDescError as error:
            error.file = error.file or self.name_of(path)
            raise
        except Exception as error:
            failure = self._translated(error)
        # Out here the client's own error, which may spell out a secret, is not chained to it.
        failure.file = self.name_of(path)
        raise failure

    def _translated(self, error: Exception) -> HubDescError:
        said = scrubbed(str(error), self.url, self.options)
        if isinstance(error, ImportError):
            return self._unsupported(said)
        if isinstance(error, FileNotFoundError):
            explains = " " in said and not said.startswith("[Errno")  # most only repeat the path
            return NotFoundError(f"not found: {said}" if explains else "not found")
        if isinstance(error, PermissionError) or _status(error) == 403:
            return Forbidden(f"access was refused: {said}", hint="Check the URL and the credentials.")
        failure = StorageError(f"the transfer failed: {type(error).__name__}: {said}")
        failure.errno = getattr(error, "errno", None)
        return failure

    def _unsupported(self, said: str) -> UnsupportedError:
        return UnsupportedError(
            f"this URL cannot be opened here: {said}",
            features=[self.url.partition("://")[0]],
            hint='URLs need the "remote" extra, and a store such as S3 needs its fsspec package.',
        )

    def download(
        self, path: str, target: Path, most_bytes: int | None = None, *, is_pinned: bool = False
    ) -> None:
        """`is_pinned` says that a digest will be checked, so that any bytes at `target` are worth keeping."""
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with target.open("ab" if is_pinned else "wb") as file:
                _Download(self, path, file, most_bytes, is_pinned).run()
        except (NotFoundError, Forbidden):
            target.unlink()
            raise

    def read_all(self, path: str, most_bytes: int | None = None) -> bytes:
        content = io.BytesIO()
        with progress.watched_by(None):
            _Download(self, path, content, most_bytes, is_pinned=False).run()
        return content.getvalue()

    def glimpse(self, path: str) -> Glimpse:
        def look() -> Glimpse:
            with self._get(path, 0, _GLIMPSE, None) as reply:
                head = _take(reply.pieces, _GLIMPSE)
            size = reply.size if reply.size is not None and reply.size >= len(head) else None
            if size is None:
                is_whole = len(head) < _GLIMPSE
            elif len(head) < min(size, _GLIMPSE):
                raise ConnectionError(f"only {len(head):,} of {size:,} bytes came")
            else:
                is_whole = len(head) == size
            return Glimpse(head, is_whole, len(head) if is_whole else size, reply.version, reply.is_part)

        return self.attempt(path, look)

    def open_in_parts(self, path: str, seen: Glimpse) -> io.BufferedReader | None:
        """A file of which only what is read is downloaded. None where the store sends only whole files."""

        def fetch(start: int, end: int) -> bytes:
            """As much of the part as comes before a fault."""
            part = bytearray()
            with self._get(path, start, end, seen.version) as reply:
                if (reply.start, reply.size, reply.version) != (start, seen.size, seen.version):
                    raise Replaced("the file was replaced while it was being read", hint="Try again.")
                try:
                    for piece in reply.pieces:
                        part += piece
                        if len(part) >= end - start:
                            break
                except Exception as error:
                    if not part or not self._passes(error):
                        raise
            if not part:
                raise ConnectionError("the reply was empty")
            return bytes(part[: end - start])

        def read(start: int, end: int) -> bytes:
            return seen.head[start:end] or self.attempt(path, lambda: fetch(start, end))

        is_possible = seen.is_whole or seen.comes_in_parts
        return in_parts(seen.size, read) if is_possible and seen.size is not None else None


def _take(pieces: Iterator[bytes], count: int) -> bytes:
    taken = b""
    while len(taken) < count and (piece := next(pieces, b"")):
        taken += piece
    return taken[:count]


def _status(error: BaseException) -> object:
    """An HTTP status, under each client's name for it."""
    response = getattr(error, "response", None)
    return getattr(error, "status", None) or getattr(response, "status_code", None)


def _pause(state: Any) -> float:
    error = state.outcome.exception()
    headers = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", {})
    asked = headers.get("Retry-After", "")
    own: float = FIRST_PAUSE_SECONDS * 2 ** (state.attempt_number - 1)
    return min(max(own, float(asked) if asked.isdecimal() else 0), _LONGEST_PAUSE_SECONDS)


class _Download:
    def __init__(
        self, source: UrlReader, path: str, file: io.BufferedIOBase, most_bytes: int | None, is_pinned: bool
    ) -> None:
        self._source, self._path, self._file = source, path, file
        self._most_bytes, self._is_pinned = most_bytes, is_pinned
        self._version: str | None = None
        self._furthest = file.tell()

    def run(self) -> None:
        progress.advance(self._furthest)
        while not self._source.attempt(self._path, self._go_on):
            self._source._reconnect()

    def _go_on(self) -> bool:
        """False if a passing fault ended it after it had got further than before."""
        furthest = self._furthest
        try:
            self._receive()
        except Exception as error:
            if (
                isinstance(error, HubDescError)
                or self._furthest == furthest
                or not self._source._passes(error)
            ):
                raise
            return False
        return True

    def _receive(self) -> None:
        # With neither a version nor a digest, the rest could be that of another file.
        start = self._file.tell() if self._version or self._is_pinned else 0
        with self._source._get(self._path, start, None, self._version) as reply:
            self._version = reply.version
            self._file.seek(reply.start)
            self._file.truncate()
            if not self._furthest and not self._is_pinned:
                progress.begin("Downloading", reply.size)
            for piece in reply.pieces:
                self._file.write(piece)
                progress.advance(max(0, self._file.tell() - self._furthest))
                self._furthest = max(self._furthest, self._file.tell())
                if self._most_bytes is not None and self._furthest > self._most_bytes:
                    raise TooLong(f"the file has more than the {self._most_bytes:,} bytes that it may have")
            if reply.size is not None and self._file.tell() < reply.size:
                raise ConnectionError(f"only {self._file.tell():,} of {reply.size:,} bytes came")
