"""A module in hubdesc's own format."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from blake3 import blake3

from hubdesc.descriptor import wire_form
from hubdesc.descriptor.consistency import check_ties
from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.manifest import FileEntry, Manifest
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import ChecksumError, DecodeError, IntegrityError, NotFoundError, UsageError, bullets
from hubdesc.formats import shards
from hubdesc.formats.contents import Contents, FileReport, ReadOptions
from hubdesc.formats.native import layout
from hubdesc.formats.native.writing import put
from hubdesc.formats.weights import TensorLocation, Weights
from hubdesc.store import progress, system
from hubdesc.store.files import digest_of, naming, read_message, regular_file_status
from hubdesc.store.layout import Stage
from hubdesc.store.trees import Tree
from hubdesc.values import envelope

_CHANGED = "the file has changed: its digest does not match"


def find(tree: Tree) -> list[str]:
    if tree.entry:
        return (
            [""] if tree.entry == layout.DESCRIPTOR or envelope.is_sealed(tree.head(tree.entry, 16)) else []
        )
    # Shards without their descriptor must not pass for a model in another format.
    is_here = tree.size(layout.DESCRIPTOR) is not None or any(map(layout.looks_like_a_part, tree.names()))
    return [""] if is_here else []


def read(tree: Tree, found: str, options: ReadOptions) -> Contents:
    return NativeContents(tree, options)


class NoDescriptorError(NotFoundError, IntegrityError):
    """A module's other files may be there, but its descriptor is not."""


class NativeContents(Contents):
    format = "hubdesc"
    has_digests = True
    descriptor_bytes: bytes

    def __init__(self, tree: Tree, options: ReadOptions) -> None:
        super().__init__(tree, options)
        name = self.descriptor_name = tree.entry or layout.DESCRIPTOR
        if tree.size(name) is None:
            raise NoDescriptorError(
                f"this is no module{tree.not_found_note}: {name} is missing", missing=[name]
            )
        with naming(self.name_of(name)):
            self.descriptor_bytes = read_message(tree.fetch(name), options.max_bytes)
            try:
                self.desc, manifest = wire_form.read(
                    self.descriptor_bytes, options.registry, options.max_bytes
                )
            except ChecksumError as error:
                error.changed = (name,) if envelope.is_sealed(self.descriptor_bytes) else ()
                raise
            self.is_bare = manifest is None  # the output of `to_bytes`: no files belong to it
            self.manifest = manifest or Manifest()
            layout.check_manifest(self.manifest)
        self.base = self.manifest.base
        self._entries = {entry.path: entry for entry in self.manifest.files}
        self._verified: dict[str, object] = {}

    @functools.cached_property
    def digest(self) -> str:
        return blake3(self.descriptor_bytes).hexdigest()

    @property
    def listed(self) -> Collection[str]:
        return self._entries.keys()

    @functools.cached_property
    def assets(self) -> Mapping[str, str]:
        return {entry.inner_name: entry.path for entry in self.manifest.assets}

    def asset_sizes(self) -> dict[str, int]:
        return {entry.inner_name: entry.size for entry in self.manifest.assets}

    def part_digests(self) -> dict[str, dict[str, bytes]] | None:
        groups = {"assets": self.manifest.assets, "graph": self.manifest.graph_parts}
        return None if self.is_bare else {k: {e.inner_name: e.digest for e in v} for k, v in groups.items()}

    @functools.cached_property
    def weights(self) -> Weights:
        desc, index = self.desc, self._index(self.manifest.weights)
        with naming(self.name_of(self.descriptor_name)):
            if self.is_bare:
                raise UsageError("this is a bare descriptor, which has no weights", hint="Give a module.")
            try:
                check_ties(desc)
            except UsageError as error:
                raise DecodeError(error.problem) from error
            wanted = {name: spec for name, spec in stored_tensors(desc).items() if name not in desc.ties}
            found = {name: (at.shape, at.dtype) for name, at in index.items()}
            if found != wanted:
                names = [name for name in wanted | found if wanted.get(name) != found.get(name)]
                raise DecodeError("the descriptor and the weight files disagree on:" + bullets(names))
        names = [*stored_tensors(desc), *(alias for alias, first in desc.ties.items() if first in index)]
        return Weights({name: index[desc.ties.get(name, name)] for name in names}, self.opened)

    @functools.cached_property
    def optimizer_state(self) -> Weights:
        return Weights(self._index(self.manifest.optimizer_state), self.opened)

    @functools.cached_property
    def state_tensors(self) -> Weights:
        return Weights(self._index(self.manifest.state_tensors), self.opened)

    def _index(self, entries: Sequence[FileEntry]) -> dict[str, TensorLocation]:
        self.require_intact([entry.path for entry in entries])
        index: dict[str, TensorLocation] = {}
        for entry in entries:
            with naming(self.name_of(entry.path)):
                shard = shards.read_index(self.tree.root, entry.path)
                if not index.keys().isdisjoint(shard):
                    raise DecodeError("it holds a tensor that another shard holds too")
            index |= shard
        return index

    def graph(self) -> StoredGraph | None:
        kind = self.manifest.graph_format
        parts = {entry.inner_name: self.read(entry.path) for entry in self.manifest.graph_parts}
        return StoredGraph(kind, parts, self.manifest.graph_version) if kind else None

    def check(self, paths: Collection[str]) -> FileReport:
        report, unverified = FileReport(), {}
        for path in paths:
            with naming(self.name_of(path)):
                entry = self._entries[path]
                status, size = regular_file_status(self.tree.fetch(path, entry)), entry.size
            if status is None:
                report.missing.append(path)
            elif status.st_size != size:
                fault = "is cut" if status.st_size < size else "has grown"
                report.changed[path] = f"the file {fault}: it has {status.st_size:,} bytes, not {size:,}"
            elif self.options.verify:
                mark = system.fingerprint(self.tree.fetch(path))
                if mark is None or mark != self._verified.get(path):
                    unverified[path] = mark
        if unverified:
            progress.begin("Verifying", sum(self._entries[path].size for path in unverified))
        for path, mark in unverified.items():
            with naming(self.name_of(path)):
                if digest_of(self.tree.fetch(path)) == self._entries[path].digest:
                    self._verified[path] = mark
                else:
                    report.changed[path] = _CHANGED
        return report

    def exact_copy(self) -> Stage:
        return self._stage_copy

    def _stage_copy(self, folder: Path) -> Sequence[FileEntry]:
        progress.begin("Copying", sum(entry.size for entry in self.manifest.files))
        for entry in self.manifest.files:
            put(folder / entry.path, self.tree.fetch(entry.path, entry))
            if digest_of(folder / entry.path) != entry.digest:
                raise ChecksumError(_CHANGED, file=self.name_of(entry.path), changed=[entry.path])
        put(folder / layout.DESCRIPTOR, self.descriptor_bytes)
        return self.manifest.files

    def extra_files(self) -> list[str]:
        known = {self.descriptor_name, *self.listed}
        return [] if self.is_bare else [path for path in self.tree.paths() if path not in known]
