"""Reading from a URL: passing faults are tried again, and a download goes on where it was cut."""

from __future__ import annotations

import abc
import contextlib
import copy
import errno
import io
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from hubdesc.errors import ChecksumError, HubDescError, NotFoundError, StorageError, UnsupportedError, warn
from hubdesc.store import progress
from hubdesc.store.files import in_parts
from hubdesc.store.stores import Replaced
from hubdesc.store.urls import redacted, scrubbed

T = TypeVar("T")

PIECE = 4 * 2**20
BY_DATE = "date "  # starts a version that does not show a change within its second
# The pauses double. A transfer that gets further starts a new count.
FIRST_PAUSE_SECONDS = 0.2
_ATTEMPTS = 6
GLIMPSE = 2**16
_LONGEST_SILENT_PAUSE_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 301.0  # a hub counts requests in windows of five minutes
_USED_UP = re.compile(r"\br=0;\s*t=(\d+)")  # in a RateLimit header, with the seconds to the window's end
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
    version: str | None = None  # an entity tag, or from a store that gives none, a date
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

    attempts = _ATTEMPTS

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url, self.options, self.label = url, options, redacted(url)

    def beside(self, url: str) -> UrlReader:
        """Another URL of the same store, which is seen at the same moment if the store has a history."""
        other = copy.copy(self)
        other.url, other.label = url, redacted(url)
        return other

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
                stop=tenacity.stop_after_attempt(self.attempts),
                wait=self._pause,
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

    def _pause(self, state: Any) -> float:
        error = state.outcome.exception()
        headers = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", {})
        seconds: float = FIRST_PAUSE_SECONDS * 2 ** (state.attempt_number - 1)
        if window := _USED_UP.search(headers.get("RateLimit", "")):
            seconds = max(seconds, float(window[1]) + 1)
        if (asked := headers.get("Retry-After", "")).isdecimal():
            seconds = max(seconds, float(asked))
        seconds = min(seconds, _LONGEST_PAUSE_SECONDS)
        if seconds > _LONGEST_SILENT_PAUSE_SECONDS and state.attempt_number < self.attempts:
            warn(f"waiting {seconds:g} seconds, as the server of {self.label!r} asks")
        return seconds

    def _translated(self, error: Exception) -> HubDescError:
        said = scrubbed(str(error), self.url, self.options)
        if isinstance(error, ImportError):
            return unsupported(self.url, said)
        if isinstance(error, FileNotFoundError):
            explains = " " in said and not said.startswith("[Errno")  # most only repeat the path
            return NotFoundError(f"not found: {said}" if explains else "not found")
        if isinstance(error, PermissionError) or _status(error) == 403:
            return Forbidden(f"access was refused: {said}", hint="Check the URL and the credentials.")
        hint = "Check the URL and the connection, and try again."
        failure = StorageError(f"the transfer failed: {type(error).__name__}: {said}", hint=hint)
        failure.errno = getattr(error, "errno", None)
        return failure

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
            with self._get(path, 0, GLIMPSE, None) as reply:
                head = _take(reply.pieces, GLIMPSE)
            size = reply.size if reply.size is not None and reply.size >= len(head) else None
            if size is None:
                is_whole = len(head) < GLIMPSE
            elif len(head) < min(size, GLIMPSE):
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


def range_header(start: int, end: int | None) -> dict[str, str]:
    return {"Range": f"bytes={start}-{'' if end is None else end - 1}"} if start or end else {}


def require(package: Any, lowest: tuple[int, ...], flaw: str) -> None:
    """An extra's bounds do not hold for a package that was installed by itself."""
    if tuple(map(int, re.findall(r"\d+", package.__version__))) < lowest:
        needed = ".".join(map(str, lowest))
        raise ImportError(f"{package.__name__} {package.__version__} {flaw}, so {needed} or later is needed")


def unsupported(url: str, cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"this URL cannot be opened here: {cause}",
        features=[url.partition("://")[0]],
        hint='URLs need the "remote" extra, S3 the "s3" extra, a hub the "hub" extra, '
        "and any other store its fsspec package.",
    )


def _take(pieces: Iterator[bytes], count: int) -> bytes:
    taken = b""
    while len(taken) < count and (piece := next(pieces, b"")):
        taken += piece
    return taken[:count]


def _status(error: BaseException) -> object:
    """An HTTP status, under each client's name for it."""
    response = getattr(error, "response", None)
    return getattr(error, "status", None) or getattr(response, "status_code", None)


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
