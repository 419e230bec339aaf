"""The one way to write a module.

Every kind of save makes a `Draft`. Its shards, each of them new or reused, are laid out in an empty folder
with its other files, and one transaction of the store commits, packs or uploads that folder.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from blake3 import blake3

from hubdesc.descriptor import wire_form
from hubdesc.descriptor.manifest import (
    ASSETS,
    GRAPH_PARTS,
    TENSOR_ROLES,
    Base,
    Division,
    FileEntry,
    Manifest,
    Role,
    StoredGraph,
)
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import ChecksumError, HubDescError, UsageError, warn
from hubdesc.formats import shards
from hubdesc.formats.contents import Contents
from hubdesc.formats.native import layout
from hubdesc.formats.shards import MAX_SHARD_SIZE
from hubdesc.formats.weights import TensorSource
from hubdesc.store import archives, progress, system
from hubdesc.store.files import digest_of, naming
from hubdesc.store.locations import Place
from hubdesc.values.limits import MAX_BYTES
from hubdesc.values.registry import Registry

Tensors = Mapping[str, TensorSource]

_PIECE = 2**20
_FILE_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".pdparams", ".safetensors", ".onnx")


@dataclasses.dataclass(frozen=True)
class NewShard:
    """A file that is written from tensors."""

    role: Role
    tensors: Tensors
    hash_file: Callable[[Path], bytes] = digest_of

    @property
    def work(self) -> int:
        """In bytes, each of which is written and then hashed."""
        return 2 * sum(tensor.size for tensor in self.tensors.values())

    def put(self, folder: Path) -> FileEntry:
        unnamed = folder / self.role.stem
        digest = shards.write_shard(unnamed, self.tensors, hash_file=self.hash_file)
        entry = FileEntry(layout.path_for(self.role, digest), unnamed.stat().st_size, digest)
        return name_shard(unnamed, folder, entry)


@dataclasses.dataclass(frozen=True)
class ReusedShard:
    """A file that another module has. It is checked against its digest once it is in the folder."""

    role: Role
    owner: Contents
    entry: FileEntry
    # Steps of a run have this. They share the file by a link, and a damaged one is written anew.
    otherwise: NewShard | None = None

    @property
    def work(self) -> int:
        return self.entry.size

    def put(self, folder: Path) -> FileEntry:
        path = self.entry.path
        source, target = self.owner.tree.fetch(path, self.entry), folder / path
        if self.otherwise is None:
            put(target, source)
            if digest_of(target) != self.entry.digest:
                raise ChecksumError(layout.CHANGED, file=self.owner.name_of(path), changed=[path])
            return self.entry
        with contextlib.suppress(HubDescError, OSError):
            try:
                os.link(source, target)
            except OSError:  # another device, or a file system without links
                put(target, source)
            if self.otherwise.hash_file(target) == self.entry.digest:
                return self.entry
        target.unlink(missing_ok=True)
        return self.otherwise.put(folder)


Shard = NewShard | ReusedShard


@dataclasses.dataclass(frozen=True, kw_only=True)
class Draft:
    """A module that is yet to be written: inert data, and the way to each tensor's values."""

    desc: ModuleDesc
    tensors: Mapping[Role, Tensors]
    assets: Mapping[str, Path | bytes] = dataclasses.field(default_factory=dict)
    graph: StoredGraph | None = None
    base: Base | None = None
    division: Division | None = None
    shards: Sequence[Shard] | None = None  # None fills new ones with the tensors, in order
    descriptor: bytes | None = None  # of a module that is only copied, whose `shards` are all its files
    signature: tuple[str, bytes] | None = None  # of the source: the digest that it holds for, and its bytes
    registry: Registry | None = None
    max_shard_size: int = MAX_SHARD_SIZE
    max_bytes: int = MAX_BYTES

    @property
    def size(self) -> int:
        return sum(tensor.size for table in self.tensors.values() for tensor in table.values())

    def checked(self) -> Draft:
        """Find what cannot be stored before gigabytes are written."""
        if type(self.max_shard_size) is not int or self.max_shard_size < 1:
            raise UsageError(f"max_shard_size must be a number of bytes, not {self.max_shard_size!r}")
        heads = dataclasses.replace(self.desc, params={}, variables={})
        wire_form.write(heads, None, self.registry, self.max_bytes)
        return self

    def write(
        self, place: Place, overwrite: bool, *, mending: bool = False, last: Place | None = None
    ) -> None:
        """`mending` replaces a module however damaged it is. `last` is the step before, in a run."""
        stage = functools.partial(self._stage, last)
        place.write(layout.LAYOUT, stage, overwrite, mending=mending, reuse=last)
        if place.label.lower().endswith(_FILE_SUFFIXES) and not archives.has_archive_name(place.label):
            warn(
                f"{place.label!r} is a folder in hubdesc's format, whatever its name suggests: "
                "an archive's name ends in .tar.gz or .zip, and export writes the files of other tools"
            )

    def put_shards(self, planned: Sequence[Shard], folder: Path, last: Place | None) -> Sequence[FileEntry]:
        """One after another. The draft of several ranks has them all write at once."""
        progress.begin("Writing", sum(shard.work for shard in planned))
        return [shard.put(folder) for shard in planned]

    def _stage(self, last: Place | None, folder: Path) -> Sequence[FileEntry]:
        planned = self._new_shards() if self.shards is None else self.shards
        files = self.put_shards(planned, folder, last)
        if (descriptor := self.descriptor) is None:
            manifest = self._manifest([*zip(planned, files, strict=True)], folder)
            descriptor = wire_form.write(self.desc, manifest, self.registry, self.max_bytes)
            files = manifest.files
        put(folder / layout.DESCRIPTOR, descriptor)
        if self.signature and self.signature[0] == blake3(descriptor).hexdigest():
            put(folder / layout.SIGNATURE, self.signature[1])
        elif self.signature:
            warn("the copy differs from the signed module, so it has no signature; sign it again")
        return files

    def _new_shards(self) -> list[NewShard]:
        return [
            NewShard(role, tensors)
            for role, table in self.tensors.items()
            for tensors in shards.split(table, self.max_shard_size)
        ]

    def _manifest(self, written: Sequence[tuple[Shard, FileEntry]], folder: Path) -> Manifest:
        """The assets and the graph are put into the folder for it."""
        graph = self.graph or StoredGraph("", {})
        files: dict[str, Any] = {
            role.field: tuple(entry for shard, entry in written if shard.role is role)
            for role in TENSOR_ROLES
        }
        return Manifest(
            **files,
            assets=put_group(folder, ASSETS, self.assets),
            graph_parts=put_group(folder, GRAPH_PARTS, graph.parts),
            graph_format=graph.format,
            graph_version=graph.version,
            base=self.base,
            division=self.division,
        )


def name_shard(file: Path, folder: Path, entry: FileEntry) -> FileEntry:
    if (folder / entry.path).exists():
        raise UsageError("two shards would have one name", hint="Choose another max_shard_size.")
    system.replace(file, folder / entry.path)
    return entry


def put_group(folder: Path, role: Role, files: Mapping[str, Path | bytes]) -> tuple[FileEntry, ...]:
    """Files that keep their names, under a folder that is named for them all."""
    found, hasher = [], blake3()
    for name in sorted(files):
        path = folder / role.stem / name
        put(path, files[name])
        found.append((name, path.stat().st_size, digest_of(path)))
        hasher.update(name.encode() + b"\0" + found[-1][2])
    top = layout.path_for(role, hasher.digest())
    if found:
        system.replace(folder / role.stem, folder / top)
    return tuple(FileEntry(f"{top}/{name}", size, digest) for name, size, digest in found)


def put(path: Path, content: Path | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.writelines([content] if isinstance(content, bytes) else _pieces(content))
    system.flush(path)


def _pieces(path: Path) -> Iterator[bytes]:
    """An error in reading names this file, and one in writing does not."""
    with naming(path), path.open("rb") as file:
        while piece := file.read(_PIECE):
            yield piece
