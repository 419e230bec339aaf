"""Files to read, wherever they are. Each comes to this machine when it is first asked for."""

from __future__ import annotations

import copy
import functools
import os
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from hubdesc.descriptor.manifest import FileEntry
from hubdesc.errors import UnsupportedError, warn
from hubdesc.store import system
from hubdesc.store.files import Scratch, digest_of, files_under, naming, regular_file_status
from hubdesc.store.layout import is_clutter

ONLY_CASE = "another file's name differs from it only in case"

_GIT = ".git"


@functools.lru_cache(64)
def _joined(root: Path, path: str) -> Path:
    """A file is asked for several times in a row, and making its path takes as long as opening it."""
    return root / path


class Tree:
    """A local folder; subclasses fill one on demand. Paths are relative, with "/".

    `label` is the location as the user wrote it. If that is a file, or the start of files' names,
    the tree is the folder around it and `entry` is its name there.
    """

    is_archive = False  # its folders cannot be named in a location

    def __init__(self, root: Path, label: str, entry: str = "") -> None:
        self.root = root
        self.label = label
        self.entry = entry

    @property
    def not_found_note(self) -> str:
        """What the store said of the files that it lacks, to follow "not found"."""
        return ""

    def names(self) -> list[str]:
        """What lies at the top, sorted; a folder's name ends in "/". A web server lists nothing."""
        with naming(self.label), os.scandir(self.root) as entries:
            return sorted(
                entry.name + "/" * entry.is_dir() for entry in entries if not is_clutter(entry.name)
            )

    def paths(self) -> list[str]:
        """Every file, at any depth, but Git's own."""
        return files_under(self.root, skipped=[_GIT])

    def fetch(self, path: str, expected: FileEntry | None = None) -> Path:
        """Where the file is on this machine. Nothing is there if the tree lacks it."""
        if fault := system.name_fault(path):
            raise self._cannot_hold(path, fault)
        return _joined(self.root, path)

    def _cannot_hold(self, path: str, fault: str) -> UnsupportedError:
        hint = "Give the file another name, on the system where it was made."
        return UnsupportedError(
            f"this system cannot hold the file: {fault}", file=self.name_of(path), hint=hint
        )

    def size(self, path: str) -> int | None:
        """None unless a regular file, or a link to one, is there."""
        with naming(self.name_of(path)):
            status = regular_file_status(self.fetch(path))
        return status and status.st_size

    def head(self, path: str, count: int) -> bytes:
        """The file's first bytes, or none if it is not there."""
        if self.size(path) is None:
            return b""
        with naming(self.name_of(path)), system.open_to_read(self.fetch(path)) as file:
            return file.read(count)

    def leads_out(self, path: str) -> bool:
        """Whether a link takes the path out of the tree, to anything but the blobs of a hub's snapshot."""
        root, target = system.resolved(self.root), system.resolved(self.root / path)
        repositories = [folder.parent for folder in root.parents if folder.name == "snapshots"]
        # A repository keeps its blobs itself, or with the other repositories of its cache.
        homes = [home / "blobs" for repository in repositories for home in (repository, repository.parent)]
        return not any(map(target.is_relative_to, (root, *homes)))

    def lasting(self, paths: Collection[str]) -> Path:
        """A folder in which these files stay when the tree is dropped."""
        return self.root

    def below(self, folder: str) -> Tree:
        tree = copy.copy(self)
        tree.root, tree.label, tree.entry = self.root / folder, self.name_of(folder), ""
        return tree

    def name_of(self, path: str) -> str:
        """The file as the user would name it."""
        if not self.entry:
            return f"{self.label.rstrip('/' + os.sep)}/{path}"
        if path == self.entry:
            return self.label
        return self.label.removesuffix(self.entry) + "/" * (not self.label.endswith(self.entry)) + path


class Nearby(NamedTuple):
    """What lies around a model and is not among its assets."""

    files: Mapping[str, Path]  # those that belong to it, by name
    others: Sequence[str]


class Landing:
    """Where fetched files come to lie: in a folder, or in scratch space that goes with the last tree."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    @functools.cached_property
    def _scratch(self) -> Scratch:
        return Scratch()

    def new_folder(self) -> Path:
        folder = Path(self._folder or self._scratch.path, os.urandom(4).hex())
        folder.mkdir(parents=True)
        return folder

    def supply(self, entry: FileEntry, target: Path) -> bool:
        """Put the file there, if this machine has it already."""
        return False

    def begun(self, entry: FileEntry) -> Path | None:
        """Where a download of the file can wait for a later load, if this one does not finish it."""
        return None


class FilledTree(Tree):
    """A folder in a landing. `top` is all of it, also for a tree `below` it."""

    def __init__(self, landing: Landing, label: str, entry: str = "") -> None:
        super().__init__(landing.new_folder(), label, entry)
        self.top, self._landing, self._prefix = self.root, landing, ""
        self._lasting: dict[tuple[str, ...], Path] = {}

    def _all_paths(self) -> list[str]:
        return files_under(self.root)

    def paths(self) -> list[str]:
        return [path for path in self._all_paths() if _GIT not in path.split("/")]

    def lasting(self, paths: Collection[str]) -> Path:
        """Copies that stay until the process ends. Loading the same files again adds none."""
        key = self._prefix, *sorted(paths)
        if paths and key not in self._lasting:
            marks = [(path, digest_of(self.fetch(path))) for path in sorted(paths)]
            folder = _lasting_space(os.getpid(), tempfile.gettempdir()).path
            folder /= blake3(repr(marks).encode()).hexdigest(8)
            for path, digest in marks:
                if not (folder / path).is_file() or digest_of(folder / path) != digest:
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    draft = shutil.copyfile(self.fetch(path), folder / os.urandom(8).hex())
                    system.replace(draft, folder / path)
            self._lasting[key] = folder
        return self._lasting.get(key, self.root)

    def below(self, folder: str) -> Tree:
        tree = super().below(folder)
        assert isinstance(tree, FilledTree)
        tree._prefix = f"{self._prefix}{folder}/"
        return tree


def warn_of_passing_over(label: str, path: str, fault: str) -> None:
    warn(f"{path!r} in {label!r} is passed over: {fault}")


@functools.cache
def _lasting_space(process: int, parent: str) -> Scratch:
    return Scratch()
