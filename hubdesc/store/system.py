"""All that differs between Linux, macOS and Windows."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path

from hubdesc.store.parts import in_parts

REPLACES_OPEN_FILES = sys.platform != "win32"

# A file's times move in ticks, so one that changed within the last tick could change again unseen.
_TICK_NS = 20_000_000
_SECONDS_FOR_OPEN_FILES = 10.0
_NOT_OFFERED = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY)
_SEEKING = threading.Lock()
_LOCK_DESCRIPTORS: set[int] = set()


class NoLocks(Exception):
    """The file system has no locks, as Lustre and some FUSE mounts."""


def flush_descriptor(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        with _unless_not_offered():  # there fsync stops at the drive's cache
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def flush(path: Path) -> None:
    """Have a file's bytes, or a folder's entries, on the disk."""
    is_folder = path.is_dir()
    if sys.platform == "win32" and is_folder:  # it cannot be opened, and NTFS journals its entries
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        with _unless_not_offered() if is_folder else contextlib.nullcontext():
            flush_descriptor(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _unless_not_offered() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NOT_OFFERED:
            raise


def read_at(file: BufferedReader, memory: memoryview, offset: int) -> int:
    """Fill the memory from a place in the file, and return the count. Threads may share the file."""
    if sys.platform == "win32":
        with _SEEKING:
            file.seek(offset)
            return file.readinto(memory)
    else:
        return os.preadv(file.fileno(), [memory], offset)


def replace(source: Path, target: Path) -> None:
    """Rename over a file. Windows refuses while a reader or a virus scanner has either open."""
    deadline = time.monotonic() + (0 if REPLACES_OPEN_FILES else _SECONDS_FOR_OPEN_FILES)
    while True:
        try:
            return os.replace(source, target)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.01)


def open_replaceable(path: Path) -> BufferedReader:
    """Open a file for long, without standing in a writer's way."""
    if REPLACES_OPEN_FILES:
        return path.open("rb")

    def read(start: int, end: int) -> bytes:
        with path.open("rb") as file:
            file.seek(start)
            return file.read(end - start)

    return in_parts(path.stat().st_size, read)


def fingerprint(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the file does. None for a file that has only just changed: it vouches for nothing."""
    status = path.stat()
    changed = status.st_ctime_ns
    if sys.platform == "win32":
        changed = _change_time_on_windows(path)
    if abs(time.time_ns() - changed) <= _TICK_NS:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, changed


def path_of_file_url(url: str) -> Path:
    from urllib.parse import unquote

    path = unquote(url[len("file://") :])
    if path.startswith("localhost/"):
        path = path.removeprefix("localhost")
    if sys.platform == "win32":
        if path[2:3] == ":":  # file:///C:/models
            path = path[1:]
        elif path[1:2] != ":" and not path.startswith("/"):  # file://server/share
            path = f"//{path}"
    return Path(path)


def try_lock(path: Path) -> int | None:
    """Lock a file, which is made if need be, until `unlock` or the process's end. None if it is taken."""
    import filelock

    flags = os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
    try:
        descriptor = os.open(path, flags | os.O_RDWR, 0o666)
    except PermissionError:  # another user's, or on Windows one that is being removed
        time.sleep(0.01)
        descriptor = os.open(path, flags | os.O_RDONLY, 0o666)
    _LOCK_DESCRIPTORS.add(descriptor)
    is_held = False
    try:
        # The holder before may have removed the file that was opened here.
        if filelock.lock_descriptor(descriptor, blocking=False):
            is_held = os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError as error:
        if error.errno in _NOT_OFFERED:
            raise NoLocks from error
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
    finally:
        if not is_held:
            _close_lock(descriptor)
    return descriptor if is_held else None


def unlock(path: Path, descriptor: int) -> None:
    """Release the lock and remove its file."""
    if descriptor not in _LOCK_DESCRIPTORS:  # in a forked child
        return
    if sys.platform == "win32":  # an open file cannot be removed there, so the next holder's is safe
        _close_lock(descriptor)
    with contextlib.suppress(OSError):
        path.unlink()
    if sys.platform != "win32":
        _close_lock(descriptor)


def _close_lock(descriptor: int) -> None:
    _LOCK_DESCRIPTORS.discard(descriptor)
    os.close(descriptor)


def process_name() -> str:
    """Names this process among all that may share a folder or a store."""
    return f"{_machine()}-{os.getpid()}"


def has_ended(process: str) -> bool:
    """Whether the process of that name is known to have ended. One on another machine is not."""
    machine, _, number = process.partition("-")
    if machine != _machine() or not number.isdecimal() or len(number) > 9:
        return False
    if sys.platform == "win32":
        return _has_ended_on_windows(int(number))
    else:
        try:
            os.kill(int(number), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False


@functools.cache
def _machine() -> str:
    """Stands for the processes that can see each other: containers may share a host's name."""
    import socket

    marks = socket.gethostname() + sys.platform
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            marks += os.readlink("/proc/self/ns/pid") + Path("/proc/sys/kernel/random/boot_id").read_text()
    return f"{zlib.crc32(marks.encode()):08x}"


if sys.platform == "win32":
    import ctypes
    import msvcrt

    _KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
    _KERNEL.OpenProcess.restype = ctypes.c_void_p
    _UNIX_EPOCH = 116_444_736_000_000_000  # in Windows' ticks of 100 ns
    _SYNCHRONIZE, _INVALID_PARAMETER = 0x100000, 87

    def _change_time_on_windows(path: Path) -> int:
        """`st_ctime` is the time of creation there."""
        basic_info = (ctypes.c_int64 * 5)()  # made, read, written, changed, and the attributes
        with path.open("rb") as file:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            if not _KERNEL.GetFileInformationByHandleEx(handle, 0, basic_info, ctypes.sizeof(basic_info)):
                raise ctypes.WinError(ctypes.get_last_error())
        return (int(basic_info[3]) - _UNIX_EPOCH) * 100

    def _has_ended_on_windows(number: int) -> bool:
        """`os.kill` would end the process there."""
        handle = ctypes.c_void_p(_KERNEL.OpenProcess(_SYNCHRONIZE, False, number))
        if not handle:
            return ctypes.get_last_error() == _INVALID_PARAMETER
        try:
            return bool(_KERNEL.WaitForSingleObject(handle, 0) == 0)
        finally:
            _KERNEL.CloseHandle(handle)

else:

    def _leave_locks_to_the_parent() -> None:
        """A data loader's worker may outlive a killed run, and must not keep its lock."""
        for descriptor in list(_LOCK_DESCRIPTORS):
            _close_lock(descriptor)

    os.register_at_fork(after_in_child=_leave_locks_to_the_parent)
