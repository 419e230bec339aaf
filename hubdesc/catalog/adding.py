"""Adding a version to a store: its name, then its files, and last its entry, which is the commit.

Each step is one transaction, and may be repeated. A module's folder is named for its digest, so those who
race for one version never write over each other, and once one has won, the others' folders are of no use.
"""

from __future__ import annotations

import contextlib
import dataclasses
import re

from hubdesc.catalog import indexes, names
from hubdesc.catalog.finding import Catalog, NoStoreError
from hubdesc.catalog.indexes import SHORT_DIGEST, Entry
from hubdesc.descriptor.manifest import ROLES
from hubdesc.errors import ExistsError, HubDescError, StorageError, bullets, warn
from hubdesc.formats.contents import Contents
from hubdesc.formats.native.layout import LAYOUT
from hubdesc.formats.native.writing import Draft, ReusedShard
from hubdesc.store.layout import is_clutter
from hubdesc.store.locations import Place
from hubdesc.store.small_files import until_not_overtaken, update

_MODULE_FOLDER = re.compile(f"[0-9a-f]{{{SHORT_DIGEST}}}")


def add(store: Place, entry: Entry, contents: Contents) -> Entry:
    """Gives the entry as the store has it."""
    published = _published(store, entry)
    if published is None or published.digest == entry.digest:
        try:
            update(store.child(indexes.NAMES), lambda: _names_with(store, entry))
            _copy(contents, store.child(entry.folder))
            if signature := contents.signature():
                _sign(store.child(entry.folder), entry, signature)
            published = _commit(store, entry)
        except StorageError:  # the winner of a race removes this folder
            published = _published(store, entry)
            if published is None or published.digest == entry.digest:
                raise
    _remove_rivals(store.child(published.folder))
    if published.digest != entry.digest:
        raise ExistsError(
            f"{published} is already published, with other contents: its digest is {published.digest}",
            hint="A published version never changes. Give this module a new version.",
        )
    return published


def _published(store: Place, entry: Entry) -> Entry | None:
    return next((e for e in Catalog(store).versions(entry.name) if e.identity == entry.identity), None)


def _names_with(store: Place, entry: Entry) -> bytes | None:
    try:
        table = Catalog(store).names()
    except NoStoreError:
        table = {}
    name = names.canonical(entry.name)
    old = set(table.get(name, ()))
    new = old | {digest[:SHORT_DIGEST] for digest in (entry.digest, entry.converted_from) if digest}
    return None if new == old else indexes.write_names({**table, name: sorted(new)})


def _copy(contents: Contents, place: Place) -> None:
    """Byte for byte, so an adapter stays one. A signature that is there stays too."""
    assert contents.manifest
    if left := [path for path in contents.extra_files() if not is_clutter(path)]:
        warn("these files are no assets of the module, so they are not published:" + bullets(left))
    files = [ReusedShard(role, contents, file) for role in ROLES for file in contents.manifest.of(role)]
    draft = Draft(desc=contents.desc, tensors={}, shards=files, descriptor=contents.descriptor_bytes)
    until_not_overtaken(lambda: draft.write(place, overwrite=True))


def _sign(place: Place, entry: Entry, signature: bytes) -> None:
    """The first signature stays, or a later publisher could lock out all who check it."""

    def first_signature(_: bytes) -> bytes:
        if (first := place.read(LAYOUT.signature) or signature) != signature:
            warn(
                f"{entry} keeps the signature that it was first published with. "
                f"To change its key, sign {place.label!r} itself."
            )
        return first

    until_not_overtaken(lambda: place.sign(LAYOUT, first_signature))


def _commit(store: Place, entry: Entry) -> Entry:
    """Gives the version's entry. One that is there can only gain the bases that the store lacked before."""
    published = entry

    def index_with_entry() -> bytes | None:
        nonlocal published
        entries = {each.identity: each for each in Catalog(store).versions(entry.name)}
        old = entries.get(entry.identity)
        published = old or entry
        if published.digest == entry.digest and entry.bases[: len(published.bases)] == published.bases:
            published = dataclasses.replace(published, bases=entry.bases)
        entries[entry.identity] = published
        return None if published == old else indexes.write_index(entries.values())

    update(store.child(indexes.index_of(entry.name)), index_with_entry)
    return published


def _remove_rivals(winner: Place) -> None:
    """What killed or beaten publishers of this version left. What stays now goes with the next try."""
    with contextlib.suppress(HubDescError):
        for name in filter(_MODULE_FOLDER.fullmatch, winner.parent().children()):
            rival = winner.parent().child(name)
            if name != winner.name() and not (rival.path and rival.path.is_symlink()):
                rival.remove(LAYOUT)
