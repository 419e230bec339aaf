"""Files to read, wherever they are. Each comes to this machine when it is first asked for."""

from __future__ import annotations

import atexit
import copy
import functools
import os
import shutil
import tempfile
from pathlib import Path

from hubdesc.descriptor.manifest import FileEntry
from hubdesc.store.files import files_under, naming, regular_file_status
from hubdesc.store.layout import is_clutter


class Tree:
    """A local folder; subclasses fill one on demand. Paths are relative, with "/".

    `label` is the location as the user wrote it. If that is a file, or the start of files' names,
    the tree is the folder around it and `entry` is its name there.
    """

    is_archive = False  # its folders cannot be named in a location
    not_found_note = ""

    def __init__(self, root: Path, label: str, entry: str = "") -> None:
        self.root = root
        self.label = label
        self.entry = entry

    def names(self) -> list[str]:
        """What lies at the top, sorted; a folder's name ends in "/". A web server lists nothing."""
        with naming(self.label), os.scandir(self.root) as entries:
            return sorted(
                entry.name + "/" * entry.is_dir() for entry in entries if not is_clutter(entry.name)
            )

    def paths(self) -> list[str]:
        """Every file, at any depth."""
        return files_under(self.root)

    def fetch(self, path: str, expected: FileEntry | None = None) -> Path:
        """Where the file is on this machine. Nothing is there if the tree lacks it."""
        return self.root / path

    def size(self, path: str) -> int | None:
        """None unless a regular file, or a link to one, is there."""
        with naming(self.name_of(path)):
            status = regular_file_status(self.fetch(path))
        return status and status.st_size

    def head(self, path: str, count: int) -> bytes:
        """The file's first bytes, or none if it is not there."""
        if self.size(path) is None:
            return b""
        with naming(self.name_of(path)), self.fetch(path).open("rb") as file:
            return file.read(count)

    def below(self, folder: str) -> Tree:
        tree = copy.copy(self)
        tree.root, tree.label, tree.entry = self.root / folder, self.name_of(folder), ""
        return tree

    def name_of(self, path: str) -> str:
        """The file as the user would name it."""
        if not self.entry:
            return f"{self.label.rstrip('/')}/{path}"
        return self.label if path == self.entry else self.label.removesuffix(self.entry) + path


def temporary_folder() -> Path:
    """It lasts as long as the process, as a module's asset paths must."""
    return Path(tempfile.mkdtemp(dir=_temporary_root(os.getpid())))


@functools.cache
def _temporary_root(owner: int) -> str:
    root = tempfile.mkdtemp(prefix="hubdesc-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not when a forked child exits
            shutil.rmtree(root, ignore_errors=True)

    return root
