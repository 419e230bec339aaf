"""Reading a store: its names and versions, and the module that a requirement means."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from packaging.version import Version

from hubdesc.catalog import indexes, names
from hubdesc.catalog.indexes import Entry, Release
from hubdesc.catalog.names import Requirement
from hubdesc.errors import DecodeError, IntegrityError, NotFoundError, StorageError, bullets, suggest, warn
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native.adapters import attach_base
from hubdesc.formats.native.layout import DESCRIPTOR
from hubdesc.formats.opening import open_checked
from hubdesc.store.cache import Cache
from hubdesc.store.locations import Location, Place
from hubdesc.store.remote.transfers import Forbidden
from hubdesc.store.small_files import SmallFiles
from hubdesc.store.urls import is_web

_CONNECTIONS = 6  # as many as a browser opens to one server


class NoStoreError(NotFoundError):
    """The list of names is missing."""


class NotPublishedError(NotFoundError):
    """The store has answered, and lacks what was asked for."""


class Catalog:
    """One look at a store. After a write, make another."""

    def __init__(self, place: Place, cache_dir: Location | None = None, *, retries: bool = True) -> None:
        self.place, self._cache_dir = place, cache_dir
        self._files = SmallFiles(place, indexes.MOST_BYTES, retries=retries)

    def place_of(self, release: Release) -> Place:
        return self.place.child(release.folder)

    def names(self) -> dict[str, list[str]]:
        """A name may have no version yet."""
        if (table := self._files.read(indexes.NAMES, indexes.read_names)) is None:
            hint = "Check the store's path or URL. The first module that is published makes a store."
            raise NoStoreError(
                f"no store is here: {indexes.NAMES} is missing", file=self.place.label, hint=hint
            )
        return table

    def versions(self, name: str) -> list[Entry]:
        return self._files.read(indexes.index_of(name), lambda index: indexes.read_index(index, name)) or []

    def entries(self, wanted: Requirement | None) -> list[Entry]:
        """By name, and then by version."""
        try:
            if wanted:
                return [entry for entry in self._known_versions(wanted.name) if wanted.covers(entry.version)]
            every = sorted(set(map(names.canonical, self.names())))
        except NoStoreError:
            if not self._is_empty():
                raise
            warn(f"nothing has been published in {self.place.label!r}")
            return []
        if not self.place.url:
            return [entry for name in every for entry in self.versions(name)]
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            return [entry for entries in pool.map(self._listed_versions, every) for entry in entries]

    def _is_empty(self) -> bool:
        can_list = self.place.path.is_dir() if self.place.path else not is_web(self.place.url)
        return can_list and not self.place.names()

    def _listed_versions(self, name: str) -> list[Entry]:
        """A name whose publisher was killed has no index, and some servers then refuse the request."""
        try:
            return self.versions(name)
        except Forbidden:
            warn(f"{name!r} is left out, because {self.place.label!r} will not send its index")
            return []

    def _known_versions(self, name: str) -> list[Entry]:
        """If there are none, the list of names tells an unknown name from a wrong URL or password."""
        try:
            if entries := self.versions(name):
                return entries
        except Forbidden:
            if names.canonical(name) in self.names():
                raise
        else:
            self.names()
        return []

    def find(self, requirement: object, digest: str | None = None) -> Entry:
        """A store at a URL is always asked, unless a digest says what the answer must be."""
        wanted = Requirement.of(requirement)
        known = self._remembered(wanted, digest)
        if known and digest:
            return known
        try:
            entry = (Catalog(self.place, retries=False) if known else self)._highest(wanted)
        except StorageError as error:
            if known is None or isinstance(error, NotPublishedError):
                raise
            if isinstance(error, NotFoundError | Forbidden):
                warn(f"{known} is taken from the cache, because of this: {error}")
            return known
        if digest and entry.digest != digest:
            problem = f"{entry} has the digest {entry.digest}, not the pinned {digest}"
            raise IntegrityError(problem, file=self.place.label, hint="Name the version that you pinned.")
        return entry

    def _highest(self, wanted: Requirement) -> Entry:
        entries = self._known_versions(wanted.name)
        if not (fitting := [entry for entry in entries if wanted.accepts(entry.version)]):
            raise self.lack_of(wanted)
        # "==1.0" also fits 1.0+cpu, whose later arrival must not change what that loads.
        exact = wanted.exact and Version(wanted.exact)
        return next((entry for entry in fitting if Version(entry.version) == exact), fitting[-1])

    def lack_of(self, wanted: Requirement) -> NotPublishedError:
        """The error that says what there is."""
        if entries := self._known_versions(wanted.name):
            listed = bullets([entry.version for entry in reversed(entries)])
            problem = f"no published version fits {wanted}. There are:{listed}"
            early = [entry for entry in entries if wanted.covers(entry.version)]
            hint = f'A pre-release is taken only if you name one, as in "{early[-1]}".' if early else None
        else:
            name = names.canonical(wanted.name)
            others = sorted(self.names().keys() - {name})
            problem = f"no module is named {wanted.name!r}. There are:{bullets(others) or ' none'}"
            hint = suggest(name, others)
        return NotPublishedError(problem, file=self.place.label, hint=hint)

    def _key(self, name: str, version: str | None, digest: str | None) -> str:
        """A label has no password or token, which may change while the store stays the same."""
        mark = digest or names.version_folder(version or "")
        return self.place.child(f"{names.name_folder(name)}/{mark}").label

    def _note(self, name: str, version: str | None, digest: str | None) -> dict[str, Any]:
        """What the cache knows of a digest or else of a version. Only a store at a URL has notes."""
        return Cache(self._cache_dir).last_seen_at(self._key(name, version, digest)) if self.place.url else {}

    def _write_note(self, key: str, note: Mapping[str, Any]) -> None:
        with contextlib.suppress(OSError):  # a cache that cannot be written still serves
            Cache(self._cache_dir).note_seen_at(key, **note)

    def refuse_if_replaced(self, entry: Entry) -> None:
        note = self._note(entry.name, entry.version, None)
        if note and note["digest"] != entry.digest:
            self._write_note(self._key(entry.name, entry.version, None), {**note, "refused": entry.digest})
            raise IntegrityError(
                f"{entry} has been replaced: its digest is {entry.digest}, and used to be {note['digest']}",
                file=self.place_of(entry).label,
                hint="A published version never changes, so ask the store's owner. To accept the new module "
                "from now on, load it once with the new digest as digest=, or run "
                f"`hubdesc verify {entry} --store {self.place.label} --digest {entry.digest}`.",
            )

    def remember(self, entry: Entry) -> None:
        """An old pin, which the cache answers, does not bring its digest back unless the store has."""
        note = self._note(entry.name, entry.version, None)
        is_known = note and _entry_in(self._note(entry.name, None, entry.digest)) == entry
        if self.place.url and (not is_known or note.get("refused") == entry.digest):
            for key in self._key(entry.name, entry.version, None), self._key(entry.name, None, entry.digest):
                self._write_note(key, {"digest": entry.digest, "entry": dataclasses.asdict(entry)})

    def _remembered(self, wanted: Requirement, digest: str | None) -> Entry | None:
        entry = _entry_in(self._note(wanted.name, wanted.exact, digest)) if digest or wanted.exact else None
        return entry if entry and wanted.accepts(entry.version) else None

    def open(self, release: Release, options: ReadOptions, bases: Sequence[Release]) -> Contents:
        contents = open_checked(self.place_of(release), options, release.digest, self._cache_dir)
        self.confirm(contents, release, bases)
        return contents

    def confirm(self, contents: Contents, release: Release, bases: Sequence[Release]) -> None:
        """No signature covers an index, so the module itself must say that it is the one asked for."""
        name, version = (contents.desc.info.get(field, "") for field in ("name", "version"))
        found = Release(name, version, contents.digest)
        if found.digest != release.digest:
            problem = f"the module's digest is {found.digest}, but the store's index pins {release.digest}"
        elif not names.is_version(version) or found.identity != release.identity:
            problem = f"the store gives this as {release}, but the module is {name!r}, version {version!r}"
        else:
            if contents.base and bases:  # it needs no signature: the adapter's covers what is borrowed
                options = dataclasses.replace(contents.options, key=None, public_key=None)
                attach_base(contents, self.open(bases[0], options, bases[1:]))
            return
        hint = "The store has been altered. Tell its owner."
        raise IntegrityError(problem, file=contents.label, changed=[DESCRIPTOR], hint=hint)


def _entry_in(note: Mapping[str, Any]) -> Entry | None:
    with contextlib.suppress(DecodeError):
        return indexes.read_entry(note.get("entry"))
    return None
