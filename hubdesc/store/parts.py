"""A file to read, made of a function that gives parts of it."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable
from typing import Any


def in_parts(size: int, read: Callable[[int, int], bytes]) -> io.BufferedReader:
    """`read(start, end)` may give fewer bytes than that."""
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
