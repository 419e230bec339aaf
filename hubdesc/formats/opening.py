"""From a location to the contents of the module that is there."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from hubdesc.errors import DecodeError, HubDescError, IntegrityError, NotFoundError, UsageError
from hubdesc.formats import table
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native import layout
from hubdesc.store.files import digest_of, naming
from hubdesc.store.locations import Location, Place
from hubdesc.store.stores import Replaced
from hubdesc.store.trees import Landing, Tree

if TYPE_CHECKING:
    from hubdesc.store.remote.trees import Visit

_LONGEST_SIGNATURE = 4096
_MOST_REPLACEMENTS = 10


def open_unchecked(place: Place, options: ReadOptions, *, lazily: bool = False) -> Contents:
    """The module as it is, damaged or not. A download does not go into the cache."""
    with naming(place.label):
        trees = _visit(place, options).trees(Landing(), lazily) if place.url else [place.tree(lazily=lazily)]
        return _read_first(trees, options)


def open_checked(
    place: Place, options: ReadOptions, digest: str | None, cache_dir: Location | None
) -> Contents:
    with naming(place.label):
        if place.url:
            return _Download(place, dataclasses.replace(options, verify=True), digest, cache_dir).open()
        if place.stream is not None:
            return _checked(open_unchecked(place, options), digest)
        return _latest(lambda: open_unchecked(place, options), lambda found: _checked(found, digest))


def _visit(place: Place, options: ReadOptions) -> Visit:
    limits = dict.fromkeys((layout.DESCRIPTOR, layout.OLD_DESCRIPTOR), options.max_bytes)
    return place.visit({**limits, layout.SIGNATURE: _LONGEST_SIGNATURE})


def _read_first(trees: Iterable[Tree], options: ReadOptions) -> Contents:
    errors: list[tuple[bool, HubDescError]] = []
    for tree in trees:
        try:
            return table.read(tree, options)
        except table.Unrecognized as unrecognized:
            errors.append((tree.is_archive, unrecognized.error))
    raise max(errors, key=lambda error: error[0])[1]


def _latest(open_anew: Callable[[], Contents], complete: Callable[[Contents], Contents]) -> Contents:
    """A writer that commits meanwhile removes the old files. Then the new module is the one to open."""
    contents = open_anew()
    while True:
        try:
            return complete(contents)
        except (IntegrityError, FileNotFoundError):
            if not contents.has_digests:
                raise
            stale, contents = contents, open_anew()
            if contents.digest == stale.digest:
                raise


class _Download:
    """Opens a URL through the cache."""

    def __init__(
        self, place: Place, options: ReadOptions, pin: str | None, cache_dir: Location | None
    ) -> None:
        from hubdesc.store.cache import Cache

        self._place, self._options, self._pin, self._cache = place, options, pin, Cache(cache_dir)

    def open(self) -> Contents:
        contents = (self._pin and self._cached(self._pin)) or self._fetch()
        self._cache.note_use(contents.digest, self._place.label, self._pin is not None)
        if not contents.has_digests and (nearby := self._cache.nearby(contents.digest, self._place.url)):
            contents.nearby = nearby
        return contents

    def _cached(self, digest: str) -> Contents | None:
        # A key that chose one of several models has nothing to choose where only that one was kept.
        for options in {self._options.key: self._options, None: self._options.without_key()}.values():
            with contextlib.suppress(
                IntegrityError, DecodeError, FileNotFoundError, UsageError, table.Unrecognized
            ):
                return _checked(table.read(self._cache.tree(digest, self._place.label), options), digest)
        return None

    def _fetch(self) -> Contents:
        with self._cache.turn(self._place.url) as self._landing:
            for _ in range(_MOST_REPLACEMENTS):
                with contextlib.suppress(Replaced):
                    return self._unchanged() or _latest(self._open_anew, self._complete)
            return _latest(self._open_anew, self._complete)

    def _unchanged(self) -> Contents | None:
        """Files without digests need no second download while the store gives them the same tags."""
        seen = self._cache.last_seen_at(self._place.url)
        is_usable = seen.get("marks") and seen.get("key") == self._options.key and self._pin is None
        if is_usable and _visit(self._place, self._options).confirms(seen["marks"]):
            return self._cached(seen["digest"])
        return None

    def _open_anew(self) -> Contents:
        self._visit = _visit(self._place, self._options)
        return _read_first(self._visit.trees(self._landing, lazily=False), self._options)

    def _complete(self, found: Contents) -> Contents:
        if not found.has_digests:
            _checked(found, self._pin)
        check_pin(found, self._pin)
        digest = found.digest
        if found.has_digests:
            self._cache.keep_beside(found.tree.fetch(layout.SIGNATURE), digest)
        else:
            self._cache.keep_nearby(found.nearby, digest, self._place.url)
        for path in found.caveats.unhashed:  # a copy with this digest may lack it, or have an older one
            new, old = found.tree.fetch(path), self._cache.tree(digest, self._place.label).fetch(path)
            if not old.is_file() or digest_of(old) != digest_of(new):
                self._cache.keep_beside(new, digest)
        if (kept := self._cached(digest)) is None:
            _checked(found, self._pin)
            self._cache.keep(found.tree, digest, is_kept=lambda: self._cached(digest) is not None)
        marks = self._visit.marks() if found.tree.is_archive or not found.has_digests else None
        self._cache.note_seen_at(self._place.url, digest, key=self._options.key, marks=marks)
        if kept := kept or self._cached(digest):
            return kept
        raise NotFoundError("the download left the cache before it could be opened", hint="Load it again.")


def _checked(contents: Contents, digest: str | None) -> Contents:
    contents.require_intact()
    contents.check_tensors()
    check_pin(contents, digest)
    return contents


def checked_pin(digest: str | None) -> str | None:
    """A caller's `digest=`, as `Contents.digest` spells it."""
    if digest is None:
        return None
    if not isinstance(digest, str) or not re.fullmatch(r"[0-9a-fA-F]{64}", digest.strip()):
        raise UsageError(
            f"a digest is 64 hexadecimal digits, not {digest!r}",
            hint="`hubdesc verify PATH` prints a module's digest, and Module.digest holds it.",
        )
    return digest.strip().lower()


def check_pin(contents: Contents, digest: str | None) -> None:
    if digest is not None and contents.digest != digest:
        raise IntegrityError(
            f"the module's digest is {contents.digest}, not the pinned {digest}",
            file=contents.label,
            hint="The module has been replaced or altered. Pin the new digest only if you expected that.",
        )
