"""A series of modules, each of which takes over the unchanged shards of the one before."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3
from xxhash import xxh3_128

from hubdesc.descriptor.editing import is_frozen
from hubdesc.descriptor.manifest import TENSOR_ROLES, WEIGHTS, FileEntry, Role
from hubdesc.errors import HubDescError, StorageError
from hubdesc.formats import shards
from hubdesc.formats.contents import Contents
from hubdesc.formats.native.writing import Draft, put, stage_shard
from hubdesc.formats.weights import Array, TensorSource, Weights
from hubdesc.store.files import THREADS, digest_of
from hubdesc.store.locations import Place

Key = tuple[Role, str]

# A changed tensor takes its whole shard with it, so a module is cut into about this many.
_SHARDS = 32
_SMALLEST_SHARD = 2**18
_SAMPLES = 61
_PIECE = 8 * 2**20


@dataclass(frozen=True)
class _Mark:
    """A tensor's content. A sample that differs shows a change at no cost; only the digest rules one out."""

    sample: tuple[object, ...]
    digest: bytes

    @classmethod
    def of(cls, array: Array) -> _Mark:
        return cls(_sample(array), _content_hash(array))


def _content_hash(array: Array) -> bytes:
    """Training waits for this, and BLAKE3 is too slow. It is never stored, and guards against no attacker."""
    hasher = xxh3_128()
    hasher.update(array.reshape(-1).view(np.uint8).data)
    return hasher.digest()


def _sample(array: Array) -> tuple[object, ...]:
    return array.shape, array.dtype, array.reshape(-1)[:: array.size // _SAMPLES | 1].tobytes()


class Increments:
    """Call `snapshot`, then `write`, then `follow`, one module at a time."""

    def __init__(self) -> None:
        self._last: Contents | None = None
        self._last_marks: dict[Key, _Mark] = {}
        self._marks: dict[Key, _Mark] = {}
        # Kept from one snapshot to the next: new memory takes six times as long to fill.
        self._copies: dict[Key, Array] = {}
        self._still: set[Key] = set()

    def start_from(self, contents: Contents) -> None:
        """Take a module that was read, not written, as the last one."""
        self._last, self._last_marks = contents, {}
        for role in TENSOR_ROLES:
            tensors = _tensors_of(contents, role).sources(
                skipped=contents.desc.ties if role is WEIGHTS else ()
            )
            self._last_marks |= {(role, name): _Mark.of(tensor.read()) for name, tensor in tensors.items()}

    def snapshot(self, draft: Draft) -> Draft:
        """The draft as it is now, whatever becomes of the model. Only what has changed is copied."""
        live = {
            (role, name): tensor for role, table in draft.tensors.items() for name, tensor in table.items()
        }
        spare, self._copies = self._copies, {}
        with ThreadPoolExecutor(THREADS) as pool:
            for batch in shards.split(live, _SHARDS * _PIECE):  # reading a device's tensor copies it
                self._copy_changed({key: tensor.read() for key, tensor in batch.items()}, spare, pool)
        self._marks = {key: self._last_marks[key] for key in live if key not in self._copies}
        new = {name for name in draft.desc.params if (WEIGHTS, name) not in self._last_marks}
        self._still = {*self._marks, *((WEIGHTS, name) for name in new if is_frozen(draft.desc, name))}
        tensors: dict[Role, dict[str, TensorSource]] = {role: {} for role in draft.tensors}
        for key, tensor in live.items():
            read = functools.partial(self._values, key, tensor)
            tensors[key[0]][key[1]] = dataclasses.replace(tensor, read=read)
        return dataclasses.replace(draft, tensors=tensors)

    def _copy_changed(
        self, arrays: Mapping[Key, Array], spare: dict[Key, Array], pool: ThreadPoolExecutor
    ) -> None:
        last = self._last_marks
        alike = [key for key, array in arrays.items() if key in last and last[key].sample == _sample(array)]
        digests = pool.map(_content_hash, [arrays[key] for key in alike])
        unchanged = {key for key, digest in zip(alike, digests, strict=True) if digest == last[key].digest}
        pieces = []
        for key, array in arrays.items():
            copy = spare.pop(key, None)
            if key not in unchanged:
                if copy is None or (copy.shape, copy.dtype) != (array.shape, array.dtype):
                    copy = np.empty_like(array)
                self._copies[key] = copy
                target, source = (each.reshape(-1).view(np.uint8) for each in (copy, array))
                pieces += [
                    (target[at : at + _PIECE], source[at : at + _PIECE])
                    for at in range(0, len(source), _PIECE)
                ]
        list(pool.map(_copy_all, [pieces[first::THREADS] for first in range(THREADS)]))

    def _values(self, key: Key, live: TensorSource) -> Array:
        """An unchanged tensor has no copy. The last module has its values, and so may the model still."""
        if key in self._copies:
            return self._copies[key]
        role, name = key
        with contextlib.suppress(HubDescError):
            if _Mark.of(array := _tensors_of(self._last, role)[name]) == self._marks[key]:
                return array
        if _Mark.of(array := live.read().copy()) == self._marks[key]:
            return array
        raise StorageError(f"the last step's copy of {name!r} is damaged, and the tensor has changed since")

    def write(self, draft: Draft, place: Place, **options: Any) -> None:
        """`draft` is from `snapshot`. It replaces what is there. `options` are those of `Place.write`."""
        self._marks |= {key: _Mark.of(copy) for key, copy in self._copies.items() if key not in self._marks}
        limit = _shard_size(draft)

        def stage_shards(folder: Path, role: Role) -> list[FileEntry]:
            rest, entries = dict(draft.tensors.get(role, {})), []
            for entry, names in self._unchanged_shards(role).items():
                if self._take_over(entry, folder):
                    entries.append(entry)
                    for name in names:
                        del rest[name]
            for is_still in (True, False):  # apart, so that the still ones can be taken over next time
                group = {name: t for name, t in rest.items() if ((role, name) in self._still) == is_still}
                entries += [
                    stage_shard(folder, role, shard, _hash_lightly) for shard in shards.split(group, limit)
                ]
            return entries

        draft.write(place, True, stage_shards, **options)

    def follow(self, written: Contents) -> None:
        """Take the module that `write` wrote as the last one."""
        self._last, self._last_marks = written, self._marks
        self._copies = {key: copy for key, copy in self._copies.items() if key not in self._still}

    def _unchanged_shards(self, role: Role) -> dict[FileEntry, Collection[str]]:
        if self._last is None or self._last.manifest is None:
            return {}
        found: dict[FileEntry, Collection[str]] = {}
        for entry in self._last.manifest.of(role):
            with contextlib.suppress(HubDescError, OSError):  # it will be written anew
                self._last.tree.fetch(entry.path, entry)
                names = shards.read_index(self._last.tree.root, entry.path).keys()
                marks = [(self._marks.get((role, n)), self._last_marks.get((role, n))) for n in names]
                if all(now and now == then for now, then in marks):
                    found[entry] = names
        return found

    def _take_over(self, entry: FileEntry, folder: Path) -> bool:
        assert self._last is not None
        source, target = self._last.tree.fetch(entry.path, entry), folder / entry.path
        with contextlib.suppress(HubDescError, OSError):
            try:
                os.link(source, target)
            except OSError:  # another device, or a file system without links
                put(target, source)
            if _hash_lightly(target) == entry.digest:
                return True
        target.unlink(missing_ok=True)
        return False


def write_linked(draft: Draft, place: Place, last: Place | None, mending: bool) -> None:
    """Ranks keep no copies: each shard is written, and gives way to its twin in the last module."""
    limit, desc = _shard_size(draft), draft.desc
    frozen = {name for name in desc.params if is_frozen(desc, name)}

    def stage_shards(folder: Path, role: Role) -> Sequence[FileEntry]:
        assert draft.shard_writer
        tensors = draft.tensors.get(role, {}).items()
        groups = [{n: t for n, t in tensors if (n in frozen) == is_still} for is_still in (True, False)]
        split = [shard for group in groups for shard in shards.split(group, limit)]
        return draft.shard_writer(folder, role, split, last.path if last else None)

    draft.write(place, True, stage_shards, mending=mending, reuse=last)


def link_if_same(last: Path, folder: Path, entry: FileEntry) -> None:
    link = folder / "link"
    with contextlib.suppress(OSError):  # there is no such shard, or there are no links
        os.link(last / entry.path, link)
        if digest_of(link) == entry.digest:
            link.replace(folder / entry.path)
    link.unlink(missing_ok=True)


def _shard_size(draft: Draft) -> int:
    total = sum(tensor.size for table in draft.tensors.values() for tensor in table.values())
    return min(draft.max_shard_size, max(_SMALLEST_SHARD, total // _SHARDS))


def _tensors_of(contents: Contents | None, role: Role) -> Weights:
    tensors: Weights = getattr(contents, role.field)
    return tensors


def _hash_lightly(path: Path) -> bytes:
    """On one core and in little memory, as training goes on meanwhile."""
    hasher = blake3()
    with path.open("rb", buffering=0) as file:
        while piece := file.read(2**17):
            hasher.update(piece)
    return hasher.digest()


def _copy_all(pieces: list[tuple[Array, Array]]) -> None:
    for target, source in pieces:
        np.copyto(target, source)
