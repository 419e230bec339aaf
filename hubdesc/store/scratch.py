"""Temporary folders, which go when they are dropped, at exit, or after a kill with the next process."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
import weakref
from pathlib import Path

from hubdesc.store import system

_NAME = re.compile(r"hubdesc-scratch-(\w+-\d+)-\w+")


class Scratch:
    """An empty folder, for as long as this object lives or until the end of its `with` block."""

    def __init__(self) -> None:
        _remove_abandoned(tempfile.gettempdir())
        prefix = f"hubdesc-scratch-{system.process_name()}-"
        self.path = system.absolute(Path(tempfile.mkdtemp(prefix=prefix)))
        self._remove = weakref.finalize(self, _remove, self.path, os.getpid())

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self._remove()


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # not when a forked child drops its copy
        shutil.rmtree(path, ignore_errors=True)


def _remove_abandoned(parent: str) -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(parent):
            if (match := _NAME.fullmatch(name)) and system.has_ended(match[1]):
                shutil.rmtree(os.path.join(parent, name), ignore_errors=True)
