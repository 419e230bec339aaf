"""What a writer needs of a folder or a store. Paths are relative, with "/"."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

from hubdesc.descriptor.manifest import FileEntry
from hubdesc.errors import StorageError


class Overtaken(StorageError):
    """Another writer has taken the lock, or has replaced the file."""

    def __init__(self, problem: str = "another writer took over, so this write did not take place") -> None:
        super().__init__(problem, hint="Look at what is there, and write again if you mean to replace it.")


class Replaced(StorageError):
    """The parts that were read so far belong to another file."""


class Lock:
    """One that the system holds for the process, and that nobody can take away."""

    def is_held(self) -> bool:
        return True

    def confirm(self) -> None:
        if not self.is_held():
            raise Overtaken

    def regain(self) -> None:
        """Wait for whoever has taken it, and hold it again."""


@dataclass(frozen=True)
class Guard:
    """A file may be replaced only by the lock's holder, and only while it has this version."""

    lock: Lock
    version: str | None


class Store(abc.ABC):
    label: str  # for messages: it holds no secret
    commits_at_once = False

    @abc.abstractmethod
    def names(self) -> list[str]:
        """What lies directly in it. A folder's name ends in "/"."""

    @abc.abstractmethod
    def size_of(self, path: str) -> int | None:
        """None unless it is a file."""

    def version(self, path: str) -> str | None:
        """As much as the store can tell of which file this is. None if there is none."""
        return None if self.size_of(path) is None else ""

    @abc.abstractmethod
    def read(self, path: str) -> bytes | None: ...

    @abc.abstractmethod
    def local_copy(self, path: str, work: Path) -> Path:
        """The file on this machine, to be read only. A download goes into `work`."""

    def opened(self, path: str, work: Path) -> BufferedReader:
        """The file, of which little may have to be read."""
        return self.local_copy(path, work).open("rb")

    @abc.abstractmethod
    def holds(self, entry: FileEntry, index: str) -> bool:
        """Whether a file that the index or a writer's record lists can be left as it is."""

    @abc.abstractmethod
    def put(self, source: Path, path: str, *, digest: bytes = b"", guard: Guard | None = None) -> None:
        """Have the file appear whole or not at all. The source is flushed, and may be moved."""

    def copy_from(self, other: Store, entry: FileEntry) -> bool:
        """Have the store copy the file by itself, if it can tell that the other folder's is the same."""
        return False

    def swap(self, path: str, old: bytes | None, new: bytes) -> bool:
        """Write a lease's few bytes if the file holds `old`, or for None, if it is not there."""
        raise NotImplementedError

    @abc.abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file, if it is there, and the folders that this leaves empty."""

    def remove_if_empty(self) -> None:  # noqa: B027
        """Remove the folder itself."""

    def flush(self) -> None:  # noqa: B027
        """Have all that was put so far survive a power cut."""

    def discard_unfinished(self, paths: Collection[str]) -> None:  # noqa: B027
        """End the uploads that a writer began to these paths. If it has only stalled, it then fails."""

    @abc.abstractmethod
    def locked(self, name: str, *, wait: bool = True) -> contextlib.AbstractContextManager[Lock]: ...

    @abc.abstractmethod
    def workspace(self, name: str) -> contextlib.AbstractContextManager[Path]:
        """An empty folder on this machine, for the holder of a lock, from which files can be put.

        What an earlier holder staged goes first, so that one who has only stalled can commit nothing.
        """

    def keep_private(self, work: Path, model: Store, names: Iterable[str]) -> None:  # noqa: B027
        """Open all that is staged and put to no more people than these entries of `model` are."""

    def commit(self, files: Mapping[str, Path], removed: Collection[str]) -> None:
        """Put and remove files in one step, in a store that `commits_at_once`."""
        raise NotImplementedError
