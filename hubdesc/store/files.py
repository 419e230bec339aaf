"""Files on a local disk: digests, flushing, locks, and errors that name the file."""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from blake3 import blake3

from hubdesc.errors import DecodeError, HubDescError, NotFoundError, StorageError
from hubdesc.store import progress
from hubdesc.store.system import flush as flush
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
        failure = cls(error.strerror or str(error) or type(error).__name__, file=file)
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
    return path.read_bytes()


def digest_of(path: Path) -> bytes:
    with path.open("rb") as file:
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


def remove(path: Path) -> None:
    """Remove a file, a link or a tree, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def files_under(folder: Path) -> list[str]:
    return sorted(
        (Path(parent) / name).relative_to(folder).as_posix()
        for parent, _, names in os.walk(folder)
        for name in names
    )


@contextlib.contextmanager
def scratch(path: Path) -> Iterator[Path]:
    """An empty folder under a fixed name, for the holder of a lock: what a killed one left goes now."""
    remove(path)
    path.mkdir()
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and be its only writer. The lock ends with the process."""
    while True:
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(folder, os.O_RDONLY)
        except FileNotFoundError:
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # A writer that fails removes the folder that it made.
            if not folder.exists() or not os.path.samestat(os.fstat(descriptor), folder.stat()):
                continue
            try:
                yield
            except BaseException:
                with contextlib.suppress(OSError):
                    for path in made:
                        path.rmdir()
                raise
            for path in made:
                flush(path.parent)
            return
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough once a child has forked
            os.close(descriptor)
