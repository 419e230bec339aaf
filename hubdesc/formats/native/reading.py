"""A module in hubdesc's own format."""

from __future__ import annotations

import functools
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from blake3 import blake3

from hubdesc.descriptor import wire_form
from hubdesc.descriptor.consistency import check_ties
from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.manifest import FileEntry, Manifest
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import ChecksumError, DecodeError, UsageError, bullets
from hubdesc.formats import shards
from hubdesc.formats.contents import Contents, FileReport, ReadOptions, fingerprint
from hubdesc.formats.native import layout
from hubdesc.formats.weights import TensorLocation, Weights
from hubdesc.store import progress
from hubdesc.store.files import digest_of, files_under, naming, read_message, regular_file_status
from hubdesc.values import envelope

# A file's times move in ticks, so one that changed within the last tick could change again unseen.
_TICK_NS = 20_000_000


class NativeFolder(Contents):
    format = "hubdesc"

    def __init__(self, descriptor: Path, label: str, options: ReadOptions) -> None:
        super().__init__(descriptor.parent, label, options)
        self.descriptor_name = descriptor.name
        with naming(self.name_of(descriptor.name)):
            self.descriptor_bytes = read_message(descriptor, options.max_bytes)
            try:
                self.desc, manifest = wire_form.read(
                    self.descriptor_bytes, options.registry, options.max_bytes
                )
            except ChecksumError as error:
                error.changed = (descriptor.name,) if envelope.is_sealed(self.descriptor_bytes) else ()
                raise
            self.is_bare = manifest is None  # the output of `to_bytes`: no files belong to it
            self.manifest = manifest or Manifest()
            layout.check_manifest(self.manifest)
        self._entries = {entry.path: entry for entry in self.manifest.files}
        self._verified: dict[str, tuple[int, ...]] = {}

    @functools.cached_property
    def digest(self) -> str:
        return blake3(self.descriptor_bytes).hexdigest()

    @property
    def listed(self) -> Collection[str]:
        return self._entries.keys()

    @property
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

    def _index(self, entries: Sequence[FileEntry]) -> dict[str, TensorLocation]:
        self.require_intact([entry.path for entry in entries])
        index: dict[str, TensorLocation] = {}
        for entry in entries:
            with naming(self.name_of(entry.path)):
                shard = shards.read_index(self.root, entry.path)
                if not index.keys().isdisjoint(shard):
                    raise DecodeError("it holds a tensor that another shard holds too")
            index |= shard
        return index

    def graph(self) -> StoredGraph | None:
        parts = {entry.inner_name: self.read(entry.path) for entry in self.manifest.graph_parts}
        return StoredGraph(self.manifest.graph_format, parts) if self.manifest.graph_format else None

    def check(self, paths: Collection[str]) -> FileReport:
        report, unverified = FileReport(), {}
        for path in paths:
            with naming(self.name_of(path)):
                status, size = regular_file_status(self.root / path), self._entries[path].size
            if status is None:
                report.missing.append(path)
            elif status.st_size != size:
                fault = "is cut" if status.st_size < size else "has grown"
                report.changed[path] = f"the file {fault}: it has {status.st_size:,} bytes, not {size:,}"
            elif self.options.verify and self._verified.get(path) != fingerprint(status):
                unverified[path] = status
        if unverified:
            progress.begin("Verifying", sum(status.st_size for status in unverified.values()))
        for path, status in unverified.items():
            settled = abs(time.time_ns() - status.st_ctime_ns) > _TICK_NS
            with naming(self.name_of(path)):
                if digest_of(self.root / path) != self._entries[path].digest:
                    report.changed[path] = "the file has changed: its digest does not match"
                elif settled:
                    self._verified[path] = fingerprint(status)
        return report

    def extra_files(self) -> list[str]:
        known = {self.descriptor_name, *self.listed}
        return [] if self.is_bare else [path for path in files_under(self.root) if path not in known]
