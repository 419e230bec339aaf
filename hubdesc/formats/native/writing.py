"""Lays out a module's files in an empty folder, flushed, ready to be committed, packed or uploaded."""

from __future__ import annotations

import dataclasses
import functools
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
from hubdesc.errors import UsageError, warn
from hubdesc.formats import shards
from hubdesc.formats.native import layout
from hubdesc.formats.native.assets import check_asset_names
from hubdesc.formats.shards import MAX_SHARD_SIZE
from hubdesc.formats.weights import TensorSource
from hubdesc.store import archives, progress, system
from hubdesc.store.files import digest_of, naming
from hubdesc.store.layout import Stage
from hubdesc.store.locations import Place
from hubdesc.values.limits import MAX_BYTES
from hubdesc.values.registry import Registry

Tensors = Mapping[str, TensorSource]
# Puts the shards of one role into the folder.
StageShards = Callable[[Path, Role], Sequence[FileEntry]]
# Writes these shards into the folder. It may link one that the module in the last folder has too.
ShardWriter = Callable[[Path, Role, Sequence[Tensors], Path | None], Sequence[FileEntry]]

_PIECE = 2**20
_FILE_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".pdparams", ".safetensors", ".onnx")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Draft:
    """A module that is yet to be written: inert data, and the way to each tensor's values."""

    desc: ModuleDesc
    tensors: Mapping[Role, Tensors]
    assets: Mapping[str, Path | bytes] = dataclasses.field(default_factory=dict)
    graph: StoredGraph | None = None
    base: Base | None = None
    division: Division | None = None
    shard_writer: ShardWriter | None = None  # of several ranks
    signature: tuple[str, bytes] | None = None  # of the source: the digest that it holds for, and its bytes
    registry: Registry | None = None
    max_shard_size: int = MAX_SHARD_SIZE
    max_bytes: int = MAX_BYTES

    def __post_init__(self) -> None:
        if type(self.max_shard_size) is not int or self.max_shard_size < 1:
            raise UsageError(f"max_shard_size must be a number of bytes, not {self.max_shard_size!r}")
        # Find what cannot be stored before gigabytes are written.
        check_asset_names(list(self.assets))
        heads = dataclasses.replace(self.desc, params={}, variables={})
        wire_form.write(heads, None, self.registry, self.max_bytes)

    def write(
        self, place: Place, overwrite: bool, stage_shards: StageShards | None = None, **options: Any
    ) -> None:
        """`options` are those of `Place.write`."""
        stage = functools.partial(self._stage, stage_shards or self._stage_shards)
        write_module(place, stage, overwrite, **options)

    def _stage(self, stage_shards: StageShards, folder: Path) -> Sequence[FileEntry]:
        graph = self.graph or StoredGraph("", {})
        files: dict[str, Any] = {role.field: tuple(stage_shards(folder, role)) for role in TENSOR_ROLES}
        manifest = Manifest(
            **files,
            assets=stage_group(folder, ASSETS, self.assets),
            graph_parts=stage_group(folder, GRAPH_PARTS, graph.parts),
            graph_format=graph.format,
            graph_version=graph.version,
            base=self.base,
            division=self.division,
        )
        descriptor = wire_form.write(self.desc, manifest, self.registry, self.max_bytes)
        put(folder / layout.DESCRIPTOR, descriptor)
        if self.signature and self.signature[0] == blake3(descriptor).hexdigest():
            put(folder / layout.SIGNATURE, self.signature[1])
        elif self.signature:
            warn("the copy differs from the signed module, so it has no signature; sign it again")
        return manifest.files

    def _stage_shards(self, folder: Path, role: Role) -> Sequence[FileEntry]:
        tensors = self.tensors.get(role, {})
        if self.shard_writer:
            return self.shard_writer(folder, role, shards.split(tensors, self.max_shard_size), None)
        if tensors:  # each byte is written and then hashed
            progress.begin(f"Writing {role.stem}", 2 * sum(tensor.size for tensor in tensors.values()))
        return [stage_shard(folder, role, shard) for shard in shards.split(tensors, self.max_shard_size)]


def write_module(place: Place, stage: Stage, overwrite: bool, **options: Any) -> None:
    place.write(layout.LAYOUT, stage, overwrite, **options)
    if place.label.lower().endswith(_FILE_SUFFIXES) and not archives.has_archive_name(place.label):
        warn(
            f"{place.label!r} is a folder in hubdesc's format, whatever its name suggests: "
            "an archive's name ends in .tar.gz or .zip, and export writes .pdparams and .safetensors"
        )


def stage_shard(
    folder: Path, role: Role, tensors: Tensors, hash_file: Callable[[Path], bytes] = digest_of
) -> FileEntry:
    unnamed = folder / role.stem
    digest = shards.write_shard(unnamed, tensors, hash_file=hash_file)
    return name_shard(
        unnamed, folder, FileEntry(layout.path_for(role, digest), unnamed.stat().st_size, digest)
    )


def name_shard(file: Path, folder: Path, entry: FileEntry) -> FileEntry:
    if (folder / entry.path).exists():
        raise UsageError("two shards would have one name", hint="Choose another max_shard_size.")
    system.replace(file, folder / entry.path)
    return entry


def stage_group(folder: Path, role: Role, files: Mapping[str, Path | bytes]) -> tuple[FileEntry, ...]:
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
