"""Modules that leave out the tensors which another module, their base, holds.

If the base is a step of a run, a note in the run's folder says what was borrowed, and the run keeps it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
from collections.abc import Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from blake3 import blake3

from hubdesc.descriptor.manifest import WEIGHTS, Base
from hubdesc.errors import ExistsError, HubDescError, IntegrityError, StorageError, warn
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native import layout
from hubdesc.formats.native.drafting import is_in_place, place_to_change
from hubdesc.formats.native.increments import content_hash
from hubdesc.formats.native.likenesses import Likeness, find_likenesses
from hubdesc.formats.native.writing import Draft, Tensors
from hubdesc.formats.opening import open_checked, open_unchecked
from hubdesc.formats.shards import split, tensor_digest
from hubdesc.formats.weights import Array, TensorSource
from hubdesc.store import system
from hubdesc.store.files import THREADS, write_flushed
from hubdesc.store.locations import Location, Place

_NOTE = re.compile(r"adapter-[0-9a-f]{16}\.json")
_BATCH_BYTES = 2**26  # reading a device's tensor copies it
_Identity = tuple[tuple[int, ...], str, bytes]


class Loan(NamedTuple):
    """The tensors that an adapter borrows."""

    names: tuple[str, ...]  # in the base
    borrowed: bytes  # their digest

    @property
    def note(self) -> str:
        return f"adapter-{self.borrowed.hex()[:16]}.json"

    def is_met_by(self, tensors: Tensors) -> bool:
        names = set(self.names)
        return names <= tensors.keys() and _digest({n: _identity(tensors[n]) for n in names}) == self.borrowed


class Lender:
    """A base that drafts borrow from, one after another. Each of its tensors is hashed once."""

    def __init__(self, base: Contents | Place) -> None:
        self.base = _opened(base)
        self._theirs: dict[str, _Identity] = {}
        self._layouts: set[tuple[tuple[int, ...], str]] = set()  # those that `_theirs` covers
        self._mine: dict[str, tuple[bytes, bytes]] = {}  # a hash that is quick to take again, and the digest
        self._own: set[str] = set()  # not borrowed once, so being trained, and not hashed again
        self._likenesses: dict[str, Likeness | None] = {}  # for each tensor that was searched for
        self._sources: dict[str, _Identity] = {}  # of the base's tensors that those come from
        self._noted: Loan | None = None

    def adapter(self, draft: Draft, place: Place) -> Draft:
        """The draft less each tensor that the base has, as it is or converted, to be written at `place`."""
        _spare_the_base(self.base, place)
        own = draft.tensors[WEIGHTS]
        theirs = self._offered({(tensor.shape, tensor.dtype) for tensor in own.values()})
        held = {identity: name for name, identity in reversed(theirs.items())}
        layouts = {identity[:2] for identity in held}
        mine = self._identities(
            {n: t for n, t in own.items() if n not in self._own and (t.shape, t.dtype) in layouts}
        )
        # Its namesake first: another of the same values, such as zeros, may be trained while this is not.
        names = {n: n if theirs.get(n) == each else held[each] for n, each in mine.items() if each in held}
        converted = self._converted({n: t for n, t in own.items() if n not in names and n not in self._own})
        names |= {name: likeness.name for name, likeness in converted.items()}
        rest = {name: tensor for name, tensor in own.items() if name not in names}
        self._own.update(rest)
        borrowed = _digest({name: theirs.get(name) or self._sources[name] for name in names.values()})
        if names and (loan := Loan(tuple(sorted(set(names.values()))), borrowed)) != self._noted:
            _note_loan(self.base, loan, place.label)
            self._noted = loan
        base = Base(self.base.digest, names, borrowed, {n: each.change for n, each in converted.items()})
        return dataclasses.replace(draft, tensors={**draft.tensors, WEIGHTS: rest}, base=base)

    def _offered(self, layouts: Set[tuple[tuple[int, ...], str]]) -> dict[str, _Identity]:
        if not layouts <= self._layouts:
            self.base.insist_on_digests()
            tensors = self.base.weights.sources(skipped=self.base.desc.ties)
            self._theirs |= {
                name: _identity(tensor)
                for name, tensor in tensors.items()
                if name not in self._theirs and (tensor.shape, tensor.dtype) in layouts
            }
            self.base.forget_tensors()
            self._layouts.update(layouts)
        return self._theirs

    def _converted(self, tensors: Tensors) -> dict[str, Likeness]:
        """The base is searched once for a tensor. Afterwards, its hash tells whether it is still the same."""
        if new := {name: tensor for name, tensor in tensors.items() if name not in self._likenesses}:
            self.base.insist_on_digests()
            theirs = self.base.weights.sources(skipped=self.base.desc.ties)
            found = find_likenesses(new, theirs)
            self.base.forget_tensors()
            self._likenesses |= {name: found.get(name) for name in new}
            for each in found.values():
                self._sources[each.name] = (
                    theirs[each.name].shape,
                    theirs[each.name].dtype,
                    each.stored_digest,
                )
        alike = {name: likeness for name in tensors if (likeness := self._likenesses[name])}
        now = self._identities({name: tensors[name] for name in alike})
        return {name: each for name, each in alike.items() if now[name][1:] == (each.dtype, each.digest)}

    def _identities(self, tensors: Tensors) -> dict[str, _Identity]:
        with ThreadPoolExecutor(THREADS) as pool:
            for batch in split(tensors, _BATCH_BYTES):
                list(pool.map(self._identify, batch, [tensor.read() for tensor in batch.values()]))
        return {name: (t.shape, t.dtype, self._mine[name][1]) for name, t in tensors.items()}

    def _identify(self, name: str, array: Array) -> None:
        quick = content_hash(array)
        if name not in self._mine or self._mine[name][0] != quick:
            self._mine[name] = quick, tensor_digest(array)


def _opened(base: Contents | Place) -> Contents:
    if isinstance(base, Contents):
        return base
    contents = open_checked(base, ReadOptions(), None, None)
    contents.place = base if base.stream is None else None
    return contents


def _spare_the_base(base: Contents, place: Place) -> None:
    there, needed = None, [base]
    while needed[-1].base_contents:  # the base may be an adapter itself
        needed.append(needed[-1].base_contents)
    with contextlib.suppress(HubDescError):
        there = open_unchecked(place, ReadOptions(), lazily=True).digest
    if there and any(there == each.digest or (each.manifest and is_in_place(each, place)) for each in needed):
        raise ExistsError(
            "the base is here, and the adapter needs it", file=place.label, hint="Choose another path."
        )


def attach_base(adapter: Contents, base: Contents | Place, cache_dir: Location | None = None) -> None:
    """Give an adapter that was read the model that it borrows from."""
    if adapter.base is None:
        warn(f"{adapter.label!r} is a whole model, so base= was not used")
        return
    wanted = adapter.base
    need = f"the base that it was saved against, which had the digest {wanted.digest}"
    try:
        contents = _find_base(wanted, base, cache_dir)
    except HubDescError as error:
        error.hint = f"{adapter.label!r} is an adapter, and needs {need}."
        raise
    if contents is None:
        problem = f"this adapter needs {need}, or another model with the very tensors that it borrows"
        hint = None
        if not wanted.borrowed:
            problem = f"this adapter needs {need}"
            hint = "hubdesc 0.2 saved it, in format version 2. Give the base with all its files unchanged."
        raise IntegrityError(problem, file=adapter.label, hint=hint)
    if adapter.options.verify:
        contents.insist_on_digests()
    adapter.base_contents = contents


def _find_base(wanted: Base, base: Contents | Place, cache_dir: Location | None) -> Contents | None:
    """A base at a URL is pinned once it has served, so that the adapter loads offline."""
    if isinstance(base, Contents) or not base.url:
        return contents if _is_base(contents := _opened(base), wanted) else None
    from hubdesc.store.cache import Cache

    cache = Cache(cache_dir)
    for module in sorted(cache.modules(), key=lambda module: module.digest != wanted.digest):
        if module.digest == wanted.digest or (module.is_pinned and module.source == base.label):
            with contextlib.suppress(IntegrityError):
                if _is_base(contents := open_checked(base, ReadOptions(), module.digest, cache_dir), wanted):
                    return contents
    if not _is_base(contents := open_checked(base, ReadOptions(), None, cache_dir), wanted):
        return None
    cache.note_use(contents.digest, base.label, is_pinned=True)
    return contents


def _is_base(contents: Contents, wanted: Base) -> bool:
    if contents.has_digests and contents.digest == wanted.digest:
        return True
    if not wanted.borrowed:
        return contents.had_digest(wanted.digest)
    return lends(contents, Loan(tuple(wanted.names.values()), wanted.borrowed))


def lends(contents: Contents, loan: Loan) -> bool:
    tensors = contents.weights.sources()
    contents.forget_tensors()
    return loan.is_met_by(tensors)


def _identity(tensor: TensorSource) -> _Identity:
    return tensor.shape, tensor.dtype, tensor_digest(tensor.read())


def _digest(tensors: Mapping[str, _Identity]) -> bytes:
    rows = [[name, shape, dtype, digest.hex()] for name, (shape, dtype, digest) in sorted(tensors.items())]
    return blake3(json.dumps(rows, separators=(",", ":")).encode()).digest()


def _note_loan(base: Contents, loan: Loan, adapter: str) -> None:
    """Does nothing unless the base is a step of a run."""
    if not (base.place and base.manifest and "step" in base.desc.extra_info):
        return
    step = place_to_change(base.place, base)
    if step.path:
        step = Place(step.label, path=system.resolved(base.tree.root))  # it may be named by a link
    if not layout.STEP.fullmatch(step.name()):
        return
    note = {"adapter": adapter, "borrowed": loan.borrowed.hex(), "names": loan.names}
    with contextlib.suppress(HubDescError):  # it is noted already, or the run is another's and read only
        place = step.parent().child(loan.note)
        place.write_file(lambda file: write_flushed(file, json.dumps(note).encode()), False)
    if step.path and not step.has(layout.DESCRIPTOR):
        raise StorageError(
            "this step has just been pruned", file=step.label, hint="Give a later one as base=."
        )


def loans_in(run: Place) -> set[Loan]:
    loans = set()
    for name in filter(_NOTE.fullmatch, run.names()):
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):  # a user's own file
            note = json.loads(run.read(name) or b"")
            loans.add(Loan(tuple(map(str, note["names"])), bytes.fromhex(note["borrowed"])))
    return loans
