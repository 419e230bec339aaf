"""Who may read and write a module's files, so that those which replace them are no more open."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO
_WRITING = stat.S_IWGRP | stat.S_IWOTH
_ACL = "system.posix_acl_access"


@dataclass(frozen=True)
class Access:
    """A `disk` is `os`, or whatever has its `stat`, `chmod` and `chown` for a server's files."""

    denied: int  # the bits of the group and of others that a new file or folder must lack
    owner: int
    group: int
    acl: bytes | None

    @classmethod
    def of(cls, paths: Iterable[Path | str], disk: Any = os) -> Access | None:
        """What all of these files and folders allow. None if all may read them, or none is there."""
        if disk is os and sys.platform == "win32":  # there a file has its folder's rights
            return None
        found = {}
        for path in paths:
            # A lost connection must not pass for a missing file.
            with contextlib.suppress(OSError if disk is os else FileNotFoundError):
                found[path] = disk.stat(path)
        modes = [status.st_mode for status in found.values()]
        denied = 0
        for mode in modes:
            denied |= sum(bits for bits in (_GROUP, _OTHERS) if not _reading(mode) & bits)
        if not denied:
            return None
        for mode in modes:
            denied |= 0 if stat.S_ISDIR(mode) else ~mode & _WRITING
        path, status = min(
            found.items(), key=lambda it: (stat.S_ISDIR(it[1].st_mode), it[1].st_mode & _OTHERS)
        )
        return cls(denied, status.st_uid, status.st_gid, _acl_of(path) if disk is os else None)

    def impose(self, path: Path | str, disk: Any = os) -> bool:
        """False if it stays open to more people, on a disk that has no modes or will not change them."""
        denied, status = self.denied, disk.stat(path)
        if is_folder := stat.S_ISDIR(status.st_mode):
            denied &= ~((~denied & 0o044) >> 1)  # those who share a module replace its files
        group = status.st_gid
        try:
            disk.chown(path, status.st_uid, self.group)
            group = self.group
            if sys.platform == "linux" and self.acl and not denied & stat.S_IRGRP and not is_folder:
                os.setxattr(path, _ACL, self.acl)  # with one, the group's bits only limit its entries
        except OSError:  # the bits would let other people in
            denied |= _GROUP
        with contextlib.suppress(OSError):
            disk.chmod(path, stat.S_IMODE(status.st_mode) & ~denied)
        with contextlib.suppress(OSError):  # only root can, and must not lock the owner out
            disk.chown(path, self.owner, group)
        return not _reading(disk.stat(path).st_mode) & denied


def _reading(mode: int) -> int:
    """The bits that let the group and others at a file's bytes, or into a folder."""
    return mode & (0o011 if stat.S_ISDIR(mode) else 0o044)


def _acl_of(path: Path | str) -> bytes | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return os.getxattr(path, _ACL)
    return None
