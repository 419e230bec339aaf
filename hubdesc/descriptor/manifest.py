"""The list of a module's files, which hubdesc.pb holds beside the descriptor."""

from __future__ import annotations

from dataclasses import dataclass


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
