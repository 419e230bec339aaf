"""`publish` and `list_published`: modules under a name and a version, in a store of the user's own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hubdesc.errors import UsageError, warn
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native.layout import DESCRIPTOR
from hubdesc.formats.opening import open_checked
from hubdesc.module import Module
from hubdesc.store.files import Scratch, naming
from hubdesc.store.locations import Location, Place, Source, StorageOptions

if TYPE_CHECKING:
    from hubdesc.catalog.indexes import Entry


def publish(
    module: Source | Module,
    store: Location,
    *,
    base: str | None = None,
    storage_options: StorageOptions = None,
) -> Entry:
    """Put `module` into `store`, under the name and version in its `info`. This needs no Paddle.

    A published version never changes: publishing the same module again succeeds, and publishing another one
    is an error. A signature is published with the module. An adapter's base is looked up in the store by
    digest, unless `base` names one, as in "llama==1.0". The result is the module's entry, as in
    `list_published`.
    """
    from hubdesc.catalog import adding, describing, finding

    place = Place.of(store, storage_options)
    with naming(place.label), Scratch() as scratch:
        if place.has(DESCRIPTOR) or (place.path and place.path.is_file()):
            raise UsageError("this is a module or a file, not a store", hint="Give another folder.")
        contents = module._contents if isinstance(module, Module) else _opened(module, place)
        describing.require_name_and_version(contents)
        converted_from = None if contents.manifest else contents.digest
        if converted_from:
            Module(contents).save(scratch)
            contents = _opened(scratch, place)
        entry = describing.entry_of(contents, finding.Catalog(place), base, converted_from)
        return adding.add(place, entry, contents)


def _opened(source: Source, store: Place) -> Contents:
    """Unlike `load`, it takes an adapter without its base. The store's secrets go to no other kind of URL."""
    place = Place.to_read(source)
    if place.url and place.url.partition(":")[0] == store.url.partition(":")[0]:
        place = Place.of(place.url, store.storage_options)
    contents = open_checked(place, ReadOptions(), None, None)
    for notice in contents.caveats.notices:
        warn(notice)
    return contents


def list_published(
    store: Location, name: str | None = None, *, storage_options: StorageOptions = None
) -> list[Entry]:
    """Return the entries of `store`, by name and then by ascending version. This needs no Paddle.

    `name` chooses one module, and may limit the versions, as in "lac>=1". Pre-releases are listed too. Each
    entry has a `name`, a `version`, a `digest`, a `summary`, a `size` in bytes, and an adapter's `bases`.
    """
    from hubdesc.catalog.finding import Catalog
    from hubdesc.catalog.names import Requirement

    return Catalog(Place.of(store, storage_options)).entries(None if name is None else Requirement.of(name))
