"""A module in hubdesc's own format."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from pathlib import Path

from blake3 import blake3

from hubdesc.descriptor import wire_form
from hubdesc.descriptor.editing import check_ties
from hubdesc.descriptor.manifest import Base, FileEntry, Manifest, StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import ChecksumError, DecodeError, IntegrityError, NotFoundError, UsageError, bullets
from hubdesc.formats import shards
from hubdesc.formats.contents import Contents, FileReport, ReadOptions
from hubdesc.formats.native import layout
from hubdesc.formats.native.likenesses import changed
from hubdesc.formats.weights import TensorLocation, Weights
from hubdesc.store import progress, system
from hubdesc.store.files import digest_of, naming, read_message, regular_file_status
from hubdesc.store.trees import Tree
from hubdesc.values import envelope

_MOST_SIGNATURE_BYTES = 1024
_LARGEST_TEXT = 2**28
_LFS_POINTER = "the file is a Git LFS pointer, not the content; run `git lfs pull` in its repository"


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
    manifest: Manifest

    def __init__(self, tree: Tree, options: ReadOptions) -> None:
        super().__init__(tree, options)
        name = self.descriptor_name = tree.entry or layout.DESCRIPTOR
        if options.public_key and (tree.size(name) is None or not envelope.is_sealed(tree.head(name, 16))):
            problem = "only a module in hubdesc's format can be signed, and none is here"
            raise IntegrityError(problem, missing=[layout.SIGNATURE])
        if tree.size(name) is None:
            raise NoDescriptorError(
                f"this is no module{tree.not_found_note}: {name} is missing", missing=[name]
            )
        with naming(self.name_of(name)):
            self.descriptor_bytes = read_message(tree.fetch(name), options.max_bytes)
            if options.public_key:
                self._check_signature(options.public_key)
            try:
                self.desc, manifest = wire_form.read(
                    ModuleDesc, self.descriptor_bytes, options.registry, options.max_bytes
                )
            except ChecksumError as error:
                if _is_lfs_pointer(tree.fetch(name)):
                    raise ChecksumError(_LFS_POINTER, changed=[name]) from error
                error.changed = (name,) if envelope.is_sealed(self.descriptor_bytes) else ()
                raise
            self.is_bare = manifest is None  # the output of `to_bytes`: no files belong to it
            self.manifest = manifest or Manifest()
            layout.check_manifest(self.manifest)
        self._entries = {entry.path: entry for entry in self.manifest.files}
        self._verified: dict[str, object] = {}

    def _check_signature(self, fits: Callable[[bytes, bytes], bool]) -> None:
        signature, file = self.signature(), self.name_of(layout.SIGNATURE)
        if signature is None:
            raise IntegrityError(
                "the module has no signature",
                file=file,
                missing=[layout.SIGNATURE],
                hint="Ask its author to sign it.",
            )
        if not fits(signature, self.descriptor_bytes):
            problem = "the signature does not fit: the module has changed, or was signed with another key"
            hint = "Check that the public key is its author's, and fetch the module again."
            raise IntegrityError(problem, file=file, changed=[layout.SIGNATURE], hint=hint)

    def signature(self) -> bytes | None:
        return self.tree.head(layout.SIGNATURE, _MOST_SIGNATURE_BYTES) or None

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

    def check_tensors(self) -> None:
        self._own_weights  # noqa: B018
        self.signature()  # a copy of a download must have it

    @functools.cached_property
    def _own_weights(self) -> dict[str, TensorLocation]:
        index = self._index(self.manifest.weights)
        with naming(self.name_of(self.descriptor_name)):
            if self.is_bare:
                raise UsageError("this is a bare descriptor, which has no weights", hint="Give a module.")
            try:
                check_ties(self.desc)
            except UsageError as error:
                raise DecodeError(error.problem) from error
            left_out = self.base.names.keys() if self.base else set()
            self._require_described(
                index, stored_tensors(self.desc).keys() - self.desc.ties.keys() - left_out
            )
        return index

    @property
    def own_weights(self) -> Weights:
        return Weights(self._own_weights, self.opened)

    def _require_described(self, found: Mapping[str, TensorLocation], wanted: Set[str]) -> None:
        layouts = stored_tensors(self.desc)
        names = wanted ^ found.keys() | {
            n for n, at in found.items() if layouts.get(n) != (at.shape, at.dtype)
        }
        if names:
            raise DecodeError("the descriptor and the weight files disagree on:" + bullets(sorted(names)))

    @functools.cached_property
    def weights(self) -> Weights:
        own, ties = self._own_weights, self.desc.ties
        layouts = stored_tensors(self.desc)
        firsts = {
            n: ties.get(n, n) for n in (*layouts, *(a for a, first in ties.items() if first in layouts))
        }
        if not self.base or not self.base.names:
            return Weights({name: own[first] for name, first in firsts.items()}, self.opened)
        mine, theirs = Weights(own, self.opened), self._base_weights(self.base)
        return Weights.joined({n: (mine if first in own else theirs, first) for n, first in firsts.items()})

    def _base_weights(self, base: Base) -> Weights:
        """Those that are borrowed, by the adapter's names."""
        if self.base_contents is None:
            problem = f"this is an adapter, which needs its base, the model with the digest {base.digest}"
            raise IntegrityError(problem, file=self.label, hint="Give its location as base=.")
        weights = self.base_contents.weights
        found = {name: weights.locations[there] for name, there in base.names.items() if there in weights}
        layouts = stored_tensors(self.desc)
        with naming(self.name_of(self.descriptor_name)):
            for name in base.changes.keys() & found.keys() & layouts.keys():
                found[name] = changed(found[name], base.changes[name], *layouts[name])
            self._require_described(found, base.names.keys())
        return weights.relocated(found)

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
                file = self.tree.fetch(path, entry)
                status = regular_file_status(file)
            if status is None:
                report.missing.append(path)
            elif status.st_size != entry.size:
                report.changed[path] = _why_another_size(file, entry)
            elif self.options.verify:
                mark = system.fingerprint(file)
                if mark is None or mark != self._verified.get(path):
                    unverified[path] = mark
        if unverified:
            progress.begin("Verifying", sum(self._entries[path].size for path in unverified))
        for path, mark in unverified.items():
            with naming(self.name_of(path)):
                if digest_of(self.tree.fetch(path)) == self._entries[path].digest:
                    self._verified[path] = mark
                else:
                    report.changed[path] = layout.CHANGED
        return report

    def extra_files(self) -> list[str]:
        known = {self.descriptor_name, layout.SIGNATURE, *self.listed}
        return [] if self.is_bare else [path for path in self.tree.paths() if path not in known]


def _is_lfs_pointer(file: Path) -> bool:
    from hubdesc.formats import kinds

    with file.open("rb") as opened:
        return kinds.kind_of(opened.read(256)) == kinds.LFS_POINTER


def _why_another_size(file: Path, entry: FileEntry) -> str:
    """Git is the usual cause."""
    size = file.stat().st_size
    if _is_lfs_pointer(file):
        return _LFS_POINTER
    if size < _LARGEST_TEXT and not entry.path.endswith(".safetensors"):
        unix = file.read_bytes().replace(b"\r\n", b"\n")
        if entry.digest in (blake3(text).digest() for text in (unix, unix.replace(b"\n", b"\r\n"))):
            return (
                "the file's line ends were changed, as Git's core.autocrlf does; "
                "put `* -text` in .gitattributes, and commit and check out the module again"
            )
    fault = "is cut" if size < entry.size else "has grown"
    return f"the file {fault}: it has {size:,} bytes, not {entry.size:,}"
