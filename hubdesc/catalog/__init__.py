"""Stores of named, versioned modules: what a name means (names), the files (indexes), reading (finding)."""

from __future__ import annotations

import re

from hubdesc.errors import NotFoundError, UsageError
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.opening import open_checked, open_unchecked
from hubdesc.store.locations import Location, Place, Source, StorageOptions


def open_source(
    source: Source,
    store: Location | None,
    options: ReadOptions,
    *,
    to_use: bool = False,
    digest: str | None = None,
    cache_dir: Location | None = None,
    lazily: bool = False,
    with_base: bool = False,
    storage_options: StorageOptions = None,
) -> Contents:
    """The module at a location or, with a store, the one that a requirement means.

    A module `to_use` is checked, also against `digest`, and a download goes into the cache. Any other comes
    as it is now, for the caller to judge. `with_base` gives an adapter the base that the store names.
    """

    def open_at(place: Place, pin: str | None) -> Contents:
        if to_use:
            return open_checked(place, options, pin, cache_dir)
        return open_unchecked(place, options, lazily=lazily)

    if store is None:
        try:
            contents = open_at(place := Place.to_read(source, storage_options), digest)
        except (NotFoundError, UsageError) as error:  # to Windows, a name with ">" is no path at all
            if isinstance(source, str) and re.match(r"[\w.-]+ *([<>]|[=~!]=)", source):
                error.hint = "To load a published module by name, pass the store's folder or URL as store=."
            raise
        if to_use and (place.path or (place.url and digest is None)):  # a pinned one may be used offline
            contents.place = place
        return contents
    from hubdesc.catalog.finding import Catalog

    catalog = Catalog(Place.of(store, storage_options), cache_dir)
    entry = catalog.find(source, digest if to_use else None)
    if digest is None:
        catalog.refuse_if_replaced(entry)
    contents = open_at(catalog.place_of(entry), entry.digest)
    catalog.confirm(contents, entry, entry.bases if with_base else ())
    if digest in (None, entry.digest):
        catalog.remember(entry)
    return contents
