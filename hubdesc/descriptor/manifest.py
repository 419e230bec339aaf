"""What hubdesc.pb holds beside the descriptor: the list of a module's files, and what they are."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hubdesc.values.object_spec import is_text

_ESCAPES = re.compile(r"[\\\0]|(^|/)[A-Za-z]:")


@dataclass(frozen=True)
class Role:
    """What a group of files is for."""

    field: str  # of Manifest
    stem: str  # how their paths begin
    holds_tensors: bool  # shards, each named by its digest; otherwise named files in one folder


WEIGHTS = Role("weights", "weights", holds_tensors=True)
OPTIMIZER_STATE = Role("optimizer_state", "optimizer", holds_tensors=True)
STATE_TENSORS = Role("state_tensors", "state", holds_tensors=True)
ASSETS = Role("assets", "assets", holds_tensors=False)
GRAPH_PARTS = Role("graph_parts", "graph", holds_tensors=False)
ROLES = (WEIGHTS, OPTIMIZER_STATE, STATE_TENSORS, ASSETS, GRAPH_PARTS)
TENSOR_ROLES = tuple(role for role in ROLES if role.holds_tensors)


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
class Change:
    """How a tensor is made from another: one of `blocks` equal runs of its rows, perhaps transposed.

    The values then take the new tensor's shape and dtype.
    """

    block: int = 0
    blocks: int = 1
    transposed: bool = False

    def suits(self, shape: tuple[int, ...]) -> bool:
        if not 0 <= self.block < self.blocks or (self.transposed and len(shape) != 2):
            return False
        return self.blocks == 1 or (bool(shape) and shape[0] % self.blocks == 0)

    def __call__(self, array: Any) -> Any:
        if self.blocks > 1:
            rows = len(array) // self.blocks
            array = array[rows * self.block : rows * (self.block + 1)]
        return array.T if self.transposed else array


@dataclass(frozen=True)
class Base:
    """The module that holds the tensors which an adapter leaves out."""

    digest: str
    names: Mapping[str, str]  # from the adapter's name for a tensor to the base's
    borrowed: bytes = b""  # the digest of those tensors; version 2 did not record it
    changes: Mapping[str, Change] = field(default_factory=dict)  # for those that are not taken as they are


@dataclass(frozen=True)
class Cut:
    grid: tuple[int, ...]  # the number of blocks along each axis
    by_layer: bool  # by a tensor-parallel layer, and not as an auto-parallel tensor
    gathered: bool = False  # the layer joins its output again, so the order of its columns is the whole's


@dataclass(frozen=True)
class Division:
    """How a model was divided among the ranks that saved it. The stored tensors are whole."""

    ranks: int
    stages: int
    cuts: Mapping[str, Cut]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    weights: tuple[FileEntry, ...] = ()
    optimizer_state: tuple[FileEntry, ...] = ()
    state_tensors: tuple[FileEntry, ...] = ()
    assets: tuple[FileEntry, ...] = ()
    graph_parts: tuple[FileEntry, ...] = ()
    graph_format: str = ""
    graph_version: int = 1
    base: Base | None = None
    division: Division | None = None

    def of(self, role: Role) -> tuple[FileEntry, ...]:
        entries: tuple[FileEntry, ...] = getattr(self, role.field)
        return entries

    @property
    def files(self) -> tuple[FileEntry, ...]:
        return tuple(entry for role in ROLES for entry in self.of(role))


def is_inner_path(path: str) -> bool:
    """Whether a path with "/" stays inside its folder, on every system."""
    return is_text(path) and not _ESCAPES.search(path) and not {"", ".", ".."} & set(path.split("/"))


@dataclass(frozen=True)
class StoredGraph:
    """A module's graph as inert bytes."""

    format: str  # "fluid" or "pir"
    parts: Mapping[str, bytes]  # by file name
    version: int = 1  # the first format version whose readers run it correctly
