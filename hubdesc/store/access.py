"""Who may read and write a module's files, so that those which replace them are no more open."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO
_WRITING = stat.S_IWGRP | stat.S_IWOTH
_ACL = "system.posix_acl_access"


@dataclass(frozen=True)
class Access:
    denied: int  # the bits of the group and of others that a new file or folder must lack
    owner: int
    group: int
    acl: bytes | None

    @classmethod
    def of(cls, paths: Iterable[Path]) -> Access | None:
        """What all of these files and folders allow. None if all may read them, or none is there."""
        found = []
        for path in paths if sys.platform != "win32" else ():  # there a file has its folder's rights
            with contextlib.suppress(OSError):
                found.append((path, path.stat()))
        denied = 0
        for _, status in found:
            needed = 0o011 if stat.S_ISDIR(status.st_mode) else 0o044
            denied |= sum(bits for bits in (_GROUP, _OTHERS) if not status.st_mode & needed & bits)
        if not denied:
            return None
        for _, status in found:
            denied |= 0 if stat.S_ISDIR(status.st_mode) else ~status.st_mode & _WRITING
        path, status = min(found, key=lambda each: (each[0].is_dir(), each[1].st_mode & _OTHERS))
        return cls(denied, status.st_uid, status.st_gid, _acl_of(path))

    def impose(self, path: Path) -> None:
        if sys.platform != "win32":
            denied, mode = self.denied, stat.S_IMODE(path.stat().st_mode)
            if path.is_dir():  # those who share a module replace its files, and never write into them
                denied &= ~((~denied & 0o044) >> 1)
            try:
                os.chown(path, -1, self.group)
                if sys.platform == "linux" and self.acl and not denied & stat.S_IRGRP and path.is_file():
                    os.setxattr(path, _ACL, self.acl)  # with one, the group's bits only limit its entries
            except OSError:  # the bits would let other people in
                denied |= _GROUP
            with contextlib.suppress(OSError):  # a disk without modes
                path.chmod(mode & ~denied)
            with contextlib.suppress(OSError):  # only root can, and must not lock the owner out
                os.chown(path, self.owner, -1)


def _acl_of(path: Path) -> bytes | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return os.getxattr(path, _ACL)
    return None
