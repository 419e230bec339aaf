"""The list of a module's files, which hubdesc.pb holds beside the descriptor."""

from __future__ import annotations

import re
from dataclasses import dataclass

from hubdesc.values.object_spec import is_text

_ESCAPES = re.compile(r"[\\\0]|(^|/)[A-Za-z]:")


@dataclass(frozen=True)
class FileEntry:
    path: str  # relative, with "/"
    size: int
    digest: bytes

    @property
    def inner_name(self) -> str:
        """An asset's or a graph part's name: its path below the folder that holds it."""
        return self.path.partition("/")[2]


@dataclass(frozen=True)
class Manifest:
    weights: tuple[FileEntry, ...] = ()
    optimizer_state: tuple[FileEntry, ...] = ()
    assets: tuple[FileEntry, ...] = ()
    graph_parts: tuple[FileEntry, ...] = ()
    graph_format: str = ""

    @property
    def files(self) -> tuple[FileEntry, ...]:
        return self.weights + self.optimizer_state + self.assets + self.graph_parts


@dataclass(frozen=True)
class TensorLocation:
    """Where a tensor's little-endian, C-ordered values lie in a module."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: str


def is_inner_path(path: str) -> bool:
    """Whether a path with "/" stays inside its folder, on every system."""
    return is_text(path) and not _ESCAPES.search(path) and not {"", ".", ".."} & set(path.split("/"))
