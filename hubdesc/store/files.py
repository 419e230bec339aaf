"""Files on a local disk: digests, flushing, locks, and errors that name the file."""

from __future__ import annotations

import contextlib
import mmap
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from blake3 import blake3

from hubdesc.errors import DecodeError, HubDescError, NotFoundError, StorageError
from hubdesc.store import progress, system
from hubdesc.values.limits import RAISE_THE_LIMIT, too_large

THREADS = min(8, os.cpu_count() or 1)
# Mapped pages count as the process's memory, so a file is hashed a window at a time.
_WINDOW = 16 * 2**20


@contextlib.contextmanager
def naming(file: str | os.PathLike[str]) -> Iterator[None]:
    """Put the file's name on any error that lacks one, and make the system's errors hubdesc's."""
    try:
        yield
    except HubDescError as error:
        error.file = error.file or os.fspath(file)
        raise
    except OSError as error:
        cls = NotFoundError if isinstance(error, FileNotFoundError) else StorageError
        hint = system.IF_DENIED if isinstance(error, PermissionError) else None
        failure = cls(error.strerror or str(error) or type(error).__name__, file=file, hint=hint)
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
