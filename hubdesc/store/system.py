"""All that differs between Linux, macOS and Windows."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import TypeVar

from hubdesc.errors import UsageError

T = TypeVar("T")

REPLACES_OPEN_FILES = sys.platform != "win32"
IGNORES_CASE = sys.platform == "win32"  # on macOS it depends on the disk
IF_DENIED = None if REPLACES_OPEN_FILES else "Another program may have a file open, or it may be read-only."

# A file's times move in ticks, so one that changed within the last tick could change again unseen.
_TICK_NS = 20_000_000
_SECONDS_TO_REPLACE = 10.0
_SECONDS_TO_OPEN = 1.0
# Windows ends a plain path at 260 characters. A folder's may take this many, and leave the rest to its files.
_LONGEST_PLAIN_PATH = 120
_NOT_OFFERED = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY)
_BAD_CHARACTER = re.compile(r'[\0-\x1f<>:"|?*]')
_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³])(?= *(\.|$))", re.IGNORECASE)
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
    flags = os.O_RDONLY
    if sys.platform == "win32":
        if is_folder:  # it cannot be opened, and NTFS journals its entries
            return
        flags = os.O_RDWR | os.O_BINARY  # in text mode, opening would cut a last byte of 0x1A off
    descriptor = os.open(path, flags)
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
    patiently(lambda: os.replace(source, target), _SECONDS_TO_REPLACE)


def move(source: Path, target: Path) -> None:
    """As `replace`, but the source may stay: Windows renames no file that is open under another name."""
    if not REPLACES_OPEN_FILES and source.stat().st_nlink > 1 and not os.path.lexists(target):
        os.link(source, target)
    else:
        replace(source, target)


def unlink(path: Path) -> None:
    patiently(lambda: path.unlink(missing_ok=True))


def open_to_read(path: Path) -> BufferedReader:
    """Open a file that a writer may be replacing."""
    return patiently(lambda: path.open("rb"))


def patiently(action: Callable[[], T], seconds: float | None = None) -> T:
    """Windows denies access while a reader, a writer or a virus scanner is at the file."""
    deadline = time.monotonic() + (0 if REPLACES_OPEN_FILES else seconds or _SECONDS_TO_OPEN)
    while True:
        try:
            return action()
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.01)


def fingerprint(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the file does. None for a file that has only just changed: it vouches for nothing."""
    status = path.stat()
    changed = status.st_ctime_ns
    if sys.platform == "win32":
        changed = _change_time_on_windows(path)
    if abs(time.time_ns() - changed) <= _TICK_NS:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, changed


def _bad_character(path: str) -> str | None:
    found = _BAD_CHARACTER.search(path)
    return found and f"Windows allows no {found[0]!r} in a name"


def fault_on_windows(path: str) -> str | None:
    """Why some version of Windows would refuse a relative path, use another, or write to a device."""
    for name in path.split("/"):
        if device := _DEVICE.match(name):
            return f"Windows keeps the name {device[0].upper()} for a device"
        if name.endswith((".", " ")) and name not in (".", ".."):
            return "Windows drops a dot or a space from the end of a name"
    return _bad_character(path)


def name_fault(path: str) -> str | None:
    """Why no file on this system can have that relative path."""
    return fault_on_windows(path) if sys.platform == "win32" else None


def with_home(path: str | os.PathLike[str]) -> Path:
    """Expand a leading "~". On Windows Python would take any "~name", as "~$book.xlsx", for a user's."""
    is_plain = sys.platform == "win32" and os.fspath(path)[1:2] not in ("", "/", "\\")
    return Path(path if is_plain else os.path.expanduser(path))


def absolute(path: Path) -> Path:
    """On Windows it is spelled as on the disk, and if it is long, in the form that has no limit."""
    if sys.platform != "win32":
        return path.absolute()
    full = os.path.abspath(path)
    fault = fault_on_windows(path.name) if full.startswith("\\\\.\\") else None  # a device
    if fault := fault or _bad_character(os.path.splitdrive(full)[1]):
        raise UsageError(f"{str(path)!r} is no path: {fault}")
    if len(full) > _LONGEST_PLAIN_PATH and not full.startswith("\\\\?\\"):
        full = "\\\\?\\" + ("UNC" + full[1:] if full.startswith("\\\\") else full)
    real = resolved(Path(full))
    return real if real == Path(full) else Path(full)  # equal paths may differ in case


def resolved(path: Path) -> Path:
    """Without links, if the system can tell: some of Windows' drivers cannot."""
    try:
        return Path(os.path.realpath(path))
    except OSError:
        return path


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
        descriptor = patiently(lambda: os.open(path, flags | os.O_RDONLY, 0o666))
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
        with open_to_read(path) as file:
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
