"""From a location to the contents of the module that is there."""

from __future__ import annotations

import contextlib
import dataclasses

from hubdesc.errors import DecodeError, HubDescError, IntegrityError, NotFoundError
from hubdesc.formats import table
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.store.cache import Cache
from hubdesc.store.files import naming
from hubdesc.store.locations import Location, Place


def open_unchecked(place: Place, options: ReadOptions, *, lazily: bool = False) -> Contents:
    """The module as it is, damaged or not. A download does not go into the cache."""
    errors: list[HubDescError] = []
    with naming(place.label):
        for tree in place.trees(lazily=lazily):
            try:
                return table.read(tree, options)
            except table.Unrecognized as unrecognized:
                errors.append(unrecognized.error)
        raise errors[0]


def open_checked(
    place: Place, options: ReadOptions, digest: str | None, cache_dir: Location | None
) -> Contents:
    with naming(place.label):
        if place.url:
            return _open_cached(place, dataclasses.replace(options, verify=True), digest, Cache(cache_dir))
        return _open_whole(place, options, digest)


def _open_whole(place: Place, options: ReadOptions, digest: str | None) -> Contents:
    """A writer that commits meanwhile removes the old files. Then the new module is the one to open."""
    contents = open_unchecked(place, options)
    while True:
        try:
            return _checked(contents, digest)
        except (IntegrityError, NotFoundError):
            if place.stream is not None or not contents.has_digests:
                raise
            stale, contents = contents, open_unchecked(place, options)
            if contents.digest == stale.digest:
                raise


def _open_cached(place: Place, options: ReadOptions, digest: str | None, cache: Cache) -> Contents:
    def cached(wanted: str) -> Contents | None:
        with contextlib.suppress(IntegrityError, DecodeError, NotFoundError, table.Unrecognized):
            return _checked(table.read(cache.tree(wanted, place.label), options), wanted)
        return None

    if digest and (known := cached(digest)):
        return known
    with cache.turn(place.label):
        contents = open_unchecked(place, options)
        _check_pin(contents, digest)
        if contents.has_digests and (known := cached(contents.digest)):
            return known
        _checked(contents, digest)
        cache.keep(contents.tree, contents.digest)
        return contents


def _checked(contents: Contents, digest: str | None) -> Contents:
    contents.require_intact()
    contents.check_tensors()
    _check_pin(contents, digest)
    return contents


def _check_pin(contents: Contents, digest: str | None) -> None:
    if digest is not None and contents.digest != digest:
        raise IntegrityError(
            f"the module's digest is {contents.digest}, not the pinned {digest}",
            file=contents.label,
            hint="The module has been replaced or altered. Pin the new digest only if you expected that.",
        )
