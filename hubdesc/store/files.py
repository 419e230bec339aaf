"""Files on this machine: digests, temporary folders, reading in parts, and errors that name the file."""

from __future__ import annotations

import contextlib
import errno
import io
import mmap
import os
import re
import shutil
import stat
import tempfile
import weakref
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from blake3 import blake3

from hubdesc.errors import ChecksumError, DecodeError, HubDescError, NotFoundError, StorageError
from hubdesc.store import progress, system
from hubdesc.values.limits import RAISE_THE_LIMIT, too_large

THREADS = min(8, os.cpu_count() or 1)
# Mapped pages count as the process's memory, so a file is hashed a window at a time.
_WINDOW = 16 * 2**20
_SCRATCH = re.compile(r"hubdesc-scratch-(\w+-\d+)-\w+")


class naming:
    """Put the file's name on any error that lacks one, and make the system's errors hubdesc's.

    It is a class, as that is quicker than a generator, and reading a tensor enters it several times.
    """

    def __init__(self, file: str | os.PathLike[str]) -> None:
        self._file = file

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, HubDescError):
            error.file = error.file or os.fspath(self._file)
            if type(error) in (DecodeError, ChecksumError):
                error.hint = error.hint or "Fetch or save the file again, in case this copy is faulty."
        elif isinstance(error, OSError):
            cls = NotFoundError if isinstance(error, FileNotFoundError) else StorageError
            hint = system.IF_DENIED if isinstance(error, PermissionError) else None
            failure = cls(error.strerror or str(error) or type(error).__name__, file=self._file, hint=hint)
            failure.errno = error.errno
            raise failure from error


def regular_file_status(path: Path) -> os.stat_result | None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None  # reading a pipe would never end


def read_message(path: Path, limit: int) -> bytes:
    if path.stat().st_size > limit:
        raise DecodeError(too_large(limit), hint=RAISE_THE_LIMIT)
    with system.open_to_read(path) as file:
        return file.read()


def digest_of(path: Path) -> bytes:
    with system.open_to_read(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size < _WINDOW // 16:
            progress.advance(size)
            return blake3(file.read()).digest()
        # A number of threads, because the shared pool of AUTO hangs in a forked process.
        hasher = blake3(max_threads=THREADS)
        for start in range(0, size, _WINDOW):
            length = min(_WINDOW, size - start)
            with mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=start) as window:
                hasher.update(window)
            progress.advance(length)
        return hasher.digest()


def write_flushed(path: Path, content: bytes) -> None:
    path.write_bytes(content)
    system.flush(path)


def link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # another disk, or one without links
        shutil.copyfile(source, target)


def remove(path: Path) -> None:
    """Remove a file, a link or a tree, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        system.unlink(path)


def files_under(folder: Path, skipped: Collection[str] = ()) -> list[str]:
    """`skipped` names folders and files to leave out, at any depth."""
    paths = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in skipped]
        paths += [Path(parent, name).relative_to(folder).as_posix() for name in names if name not in skipped]
    return sorted(paths)


class Scratch:
    """An empty folder, until this object is dropped or its `with` block ends.

    After a kill, the next process that makes one removes it.
    """

    def __init__(self) -> None:
        _remove_abandoned(tempfile.gettempdir())
        prefix = f"hubdesc-scratch-{system.process_name()}-"
        self.path = system.absolute(Path(tempfile.mkdtemp(prefix=prefix)))
        self._remove = weakref.finalize(self, _remove_scratch, self.path, os.getpid())

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self._remove()


def _remove_scratch(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # not when a forked child drops its copy
        shutil.rmtree(path, ignore_errors=True)


def _remove_abandoned(parent: str) -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(parent):
            if (match := _SCRATCH.fullmatch(name)) and system.has_ended(match[1]):
                shutil.rmtree(os.path.join(parent, name), ignore_errors=True)


def open_replaceable(path: Path) -> io.BufferedReader:
    """Open a file for long, without standing in a writer's way."""
    if system.REPLACES_OPEN_FILES:
        return path.open("rb")

    def read(start: int, end: int) -> bytes:
        with system.open_to_read(path) as file:
            file.seek(start)
            return file.read(end - start)

    return in_parts(path.stat().st_size, read)


def in_parts(size: int, read: Callable[[int, int], bytes]) -> io.BufferedReader:
    """A file whose bytes come from `read(start, end)`, which may give fewer than that."""
    return io.BufferedReader(_Parts(size, read), 2**16)


class _Parts(io.RawIOBase):
    def __init__(self, size: int, read: Callable[[int, int], bytes]) -> None:
        self._size, self._read, self._at = size, read, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        at = offset + (0, self._at, self._size)[whence]
        if at < 0:
            raise OSError(errno.EINVAL, "this lies before the start of the file")
        self._at = at
        return at

    def readinto(self, memory: Any) -> int:
        end = min(self._at + len(memory), self._size)
        part = self._read(self._at, end) if self._at < end else b""
        memory[: len(part)] = part
        self._at += len(part)
        return len(part)

    def readall(self) -> bytes:
        """In one request, where the default would make one for every few kilobytes."""
        return b"".join(iter(lambda: self.read(max(0, self._size - self._at)), b""))
