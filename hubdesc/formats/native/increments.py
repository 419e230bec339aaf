"""A series of modules, each of which takes over the unchanged shards of the one before."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from blake3 import blake3
from xxhash import xxh3_128

from hubdesc.descriptor.editing import is_frozen
from hubdesc.descriptor.manifest import TENSOR_ROLES, WEIGHTS, Role
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import HubDescError, StorageError
from hubdesc.formats import shards
from hubdesc.formats.contents import Contents
from hubdesc.formats.native.writing import Draft, NewShard, ReusedShard, Shard, Tensors
from hubdesc.formats.weights import Array, TensorSource, Weights, bytes_of
from hubdesc.store.files import THREADS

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
    is_finite: bool

    @classmethod
    def of(cls, array: Array) -> _Mark:
        return cls(_sample(array), content_hash(array), is_finite(array))


def content_hash(array: Array) -> bytes:
    """Training waits for this, and BLAKE3 is too slow. It is never stored, and guards against no attacker."""
    hasher = xxh3_128()
    hasher.update(bytes_of(array))
    return hasher.digest()


def is_finite(array: Array) -> bool:
    """In pieces, which take little memory."""
    flat, piece = array.reshape(-1), 2**17
    return all(np.isfinite(flat[at : at + piece]).all() for at in range(0, flat.size, piece))


def _sample(array: Array) -> tuple[object, ...]:
    return array.shape, array.dtype, array.reshape(-1)[:: array.size // _SAMPLES | 1].tobytes()


class Increments:
    """Call `snapshot`, then write what `planned` gives, then call `follow`, one module at a time."""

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
            tensors = _tensors_of(contents, role)
            names = [name for name in tensors if role is not WEIGHTS or name not in contents.desc.ties]
            with tensors.reader(names) as reader:
                self._last_marks |= {(role, name): _Mark.of(reader.read(name)) for name in names}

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
        self._still = {*self._marks, *frozen_in(draft.desc, self._last_marks)}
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
        digests = pool.map(content_hash, [arrays[key] for key in alike])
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

    def count_not_finite(self) -> int:
        """How many of the snapshot's weights hold a NaN or an infinity."""
        self._mark_copies()
        return sum(role is WEIGHTS and not mark.is_finite for (role, _), mark in self._marks.items())

    def _mark_copies(self) -> None:
        self._marks |= {key: _Mark.of(copy) for key, copy in self._copies.items() if key not in self._marks}

    def planned(self, snapshot: Draft) -> Draft:
        """With its shards: those of the last module whose tensors are all unchanged, and new ones."""
        self._mark_copies()
        reused = [shard for role, table in snapshot.tensors.items() for shard in self._unchanged(role, table)]
        return cut_for_reuse(snapshot, self._still, reused)

    def follow(self, written: Contents) -> None:
        """Take the module that was written from the snapshot as the last one."""
        self._last, self._last_marks = written, self._marks
        self._copies = {key: copy for key, copy in self._copies.items() if key not in self._still}

    def _unchanged(self, role: Role, tensors: Tensors) -> Iterator[ReusedShard]:
        last = self._last
        if last is None or last.manifest is None:
            return
        for entry in last.manifest.of(role):
            try:
                last.tree.fetch(entry.path, entry)
                names = shards.read_index(last.tree.root, entry.path)
            except (HubDescError, OSError):  # it will be written anew
                continue
            if all(n in tensors and self._marks[role, n] == self._last_marks.get((role, n)) for n in names):
                anew = NewShard(role, {name: tensors[name] for name in names}, _hash_lightly)
                yield ReusedShard(role, last, entry, anew)


def frozen_in(desc: ModuleDesc, known: Container[Key] = ()) -> set[Key]:
    """The weights that are expected not to change, but for those of which more is `known`."""
    return {(WEIGHTS, name) for name in desc.params if (WEIGHTS, name) not in known and is_frozen(desc, name)}


def cut_for_reuse(draft: Draft, still: Container[Key], reused: Sequence[ReusedShard] = ()) -> Draft:
    """What is not `reused` goes into small shards, and the `still` tensors apart, to be reused next time."""
    limit = min(draft.max_shard_size, max(_SMALLEST_SHARD, draft.size // _SHARDS))
    taken = {(shard.role, name) for shard in reused if shard.otherwise for name in shard.otherwise.tensors}
    planned: list[Shard] = list(reused)
    for role, table in draft.tensors.items():
        rest = {name: tensor for name, tensor in table.items() if (role, name) not in taken}
        for is_still in (True, False):
            group = {name: t for name, t in rest.items() if ((role, name) in still) == is_still}
            planned += [NewShard(role, tensors, _hash_lightly) for tensors in shards.split(group, limit)]
    return dataclasses.replace(draft, shards=planned)


def _tensors_of(contents: Contents | None, role: Role) -> Weights:
    tensors: Weights = getattr(contents, "own_weights" if role is WEIGHTS else role.field)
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
