"""Stores of named, versioned modules: what a name means (names), the files (indexes), reading (finding)."""

from __future__ import annotations

from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.opening import open_unchecked
from hubdesc.store.locations import Location, Place, Source, StorageOptions


def open_source(
    source: Source,
    store: Location | None,
    options: ReadOptions,
    *,
    lazily: bool = False,
    with_base: bool = False,
    storage_options: StorageOptions = None,
) -> Contents:
    """`open_unchecked` for a location or, with a store, for a requirement.

    `with_base` gives an adapter the base that the store names.
    """
    if store is None:
        return open_unchecked(Place.to_read(source, storage_options), options, lazily=lazily)
    from hubdesc.catalog.finding import Catalog

    catalog = Catalog(Place.of(store, storage_options))
    entry = catalog.find(source)
    contents = open_unchecked(catalog.place_of(entry), options, lazily=lazily)
    return catalog.confirmed(contents, entry, entry.bases if with_base else ())
