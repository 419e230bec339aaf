"""Lays out a module's files in an empty folder, flushed, ready to be committed, packed or uploaded."""

from __future__ import annotations

import dataclasses
import os
import shutil
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from blake3 import blake3

from hubdesc.descriptor import wire_form
from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.manifest import FileEntry, Manifest, is_inner_path
from hubdesc.descriptor.specs import ModuleDesc
from hubdesc.errors import ChecksumError, NotFoundError, UsageError, bullets
from hubdesc.formats import shards
from hubdesc.formats.native import layout
from hubdesc.formats.native.reading import NativeFolder
from hubdesc.formats.weights import TensorSource
from hubdesc.store import progress
from hubdesc.store.files import digest_of, flush, naming
from hubdesc.values.registry import Registry

# Fills the folder, hubdesc.pb included.
Stage = Callable[[Path], Manifest]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Draft:
    """A module that is yet to be written."""

    desc: ModuleDesc
    weights: Mapping[str, TensorSource]
    optimizer_state: Mapping[str, TensorSource]
    assets: Mapping[str, Path | bytes]
    graph: StoredGraph | None
    registry: Registry | None
    max_shard_size: int
    max_bytes: int

    def __post_init__(self) -> None:
        if type(self.max_shard_size) is not int or self.max_shard_size < 1:
            raise UsageError(f"max_shard_size must be a number of bytes, not {self.max_shard_size!r}")
        # Find what cannot be stored before gigabytes are written.
        heads = dataclasses.replace(self.desc, params={}, variables={})
        wire_form.write(heads, None, self.registry, self.max_bytes)

    def stage(self, folder: Path) -> Manifest:
        manifest = Manifest(
            weights=self._stage_shards(folder, "weights", self.weights),
            optimizer_state=self._stage_shards(folder, "optimizer", self.optimizer_state),
            assets=_stage_group(folder, "assets", self.assets),
            graph_parts=_stage_group(folder, "graph", self.graph.parts if self.graph else {}),
            graph_format=self.graph.format if self.graph else "",
        )
        put(folder / layout.DESCRIPTOR, wire_form.write(self.desc, manifest, self.registry, self.max_bytes))
        return manifest

    def _stage_shards(
        self, folder: Path, kind: str, tensors: Mapping[str, TensorSource]
    ) -> tuple[FileEntry, ...]:
        entries = []
        if tensors:  # each byte is written and then hashed
            progress.begin(f"Writing {kind}", 2 * sum(tensor.size for tensor in tensors.values()))
        for shard in shards.split(tensors, self.max_shard_size):
            unnamed = folder / kind
            digest = shards.write_shard(unnamed, shard)
            entry = FileEntry(f"{layout.stem(kind, digest)}.safetensors", unnamed.stat().st_size, digest)
            if (folder / entry.path).exists():
                raise UsageError("two shards would have one name", hint="Choose another max_shard_size.")
            unnamed.rename(folder / entry.path)
            entries.append(entry)
        return tuple(entries)


def _stage_group(folder: Path, kind: str, files: Mapping[str, Path | bytes]) -> tuple[FileEntry, ...]:
    """Files that keep their names, under a folder that is named for them all."""
    found, hasher = [], blake3()
    for name in sorted(files):
        path = folder / kind / name
        put(path, files[name])
        found.append((name, path.stat().st_size, digest_of(path)))
        hasher.update(name.encode() + b"\0" + found[-1][2])
    top = layout.stem(kind, hasher.digest())
    if found:
        (folder / kind).rename(folder / top)
    return tuple(FileEntry(f"{top}/{name}", size, digest) for name, size, digest in found)


def put(path: Path, content: Path | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        shutil.copyfile(content, path)
    flush(path)


def stage_copy(source: NativeFolder, folder: Path) -> Manifest:
    """The same bytes, and so the same digest."""
    progress.begin("Copying", sum(entry.size for entry in source.manifest.files))
    for entry in source.manifest.files:
        put(folder / entry.path, source.root / entry.path)
        if digest_of(folder / entry.path) != entry.digest:
            raise ChecksumError(
                "the file has changed: its digest does not match",
                file=source.name_of(entry.path),
                changed=[entry.path],
            )
    put(folder / layout.DESCRIPTOR, source.descriptor_bytes)
    return source.manifest


def collect_assets(assets: Any) -> dict[str, Path]:
    """`assets=`, a list of files or a mapping from name to file, as a checked mapping."""
    if isinstance(assets, str | os.PathLike):
        assets = [assets]
    try:
        if isinstance(assets, Mapping):
            pairs = [(os.fspath(name), Path(file).expanduser()) for name, file in assets.items()]
        else:
            pairs = [(Path(file).name, Path(file).expanduser()) for file in assets]
    except TypeError as error:
        raise UsageError(f"assets must be a list of files or a mapping from name to file: {error}") from error
    check_asset_names([name for name, _ in pairs])
    for _, file in pairs:
        with naming(file):
            if file.is_dir():
                raise UsageError("an asset must be a file, not a folder", hint="List the files in it.")
            if not file.is_file():
                raise NotFoundError("this asset does not exist")
    return dict(pairs)


def check_asset_names(names: list[str]) -> None:
    problems = []
    seen: dict[str, str] = {}
    for name in names:
        if not is_inner_path(name):
            problems.append(f'{name!r} is not a relative path with "/" that stays inside the module')
            continue
        folded = unicodedata.normalize("NFC", name).casefold()  # as macOS and Windows compare
        if folded in seen:
            problems.append(f"{name!r} and {seen[folded]!r} would be one file")
        seen[folded] = name
    problems += [
        f"{seen[str(parent)]!r} is both a file and the folder of {name!r}"
        for folded, name in seen.items()
        for parent in Path(folded).parents
        if str(parent) in seen
    ]
    if problems:
        hint = "Pass a mapping from name to file to choose the names."
        raise UsageError("these asset names cannot be stored:" + bullets(problems), hint=hint)
