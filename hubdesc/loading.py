"""load"""

from __future__ import annotations

import contextlib
import re
from typing import TYPE_CHECKING

from hubdesc.descriptor.manifest import Base
from hubdesc.errors import HubDescError, IntegrityError, UsageError, warn
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.opening import open_checked
from hubdesc.module import Module
from hubdesc.store.locations import Location, Place, Source, StorageOptions
from hubdesc.values.limits import MAX_BYTES
from hubdesc.values.registry import Registry

if TYPE_CHECKING:
    from hubdesc.formats.native.signatures import PublicKey


def load(
    path: Source,
    *,
    verify: bool = True,
    registry: Registry | None = None,
    digest: str | None = None,
    cache_dir: Location | None = None,
    max_bytes: int = MAX_BYTES,
    key: str | None = None,
    base: Source | Module | None = None,
    public_key: PublicKey | None = None,
    storage_options: StorageOptions = None,
) -> Module:
    """Open a model of any format: a file, a folder, an archive, a URL or a binary stream. Needs no Paddle.

    `key` chooses one entry of a nested checkpoint, or one of several models. `base` is the
    model that holds the tensors which an adapter borrows. `digest` pins the module, which then loads
    offline once it is cached, and `public_key` demands its signature; either makes `verify` true.
    `storage_options` go to the URL's fsspec file system.
    """
    if digest is not None:
        if not isinstance(digest, str) or not re.fullmatch(r"[0-9a-fA-F]{64}", digest.strip()):
            raise UsageError(f"digest must be a Module.digest, 64 hexadecimal digits, not {digest!r}")
        digest = digest.strip().lower()
    verify = verify or digest is not None or public_key is not None
    options = ReadOptions.checked(registry, max_bytes, verify, key, public_key)
    contents = _open(Place.to_read(path, storage_options), options, digest, cache_dir)
    if base is not None:
        attach_base(contents, base, cache_dir, storage_options)
    for notice in contents.caveats.notices:
        warn(notice)
    return Module(contents)


def attach_base(
    adapter: Contents, base: Source | Module, cache_dir: Location | None, storage_options: StorageOptions
) -> None:
    if adapter.base is None:
        warn(f"{adapter.label!r} is a whole model, so base= was not used")
        return
    wanted = adapter.base
    need = f"the base that it was saved against, which had the digest {wanted.digest}"
    try:
        contents = _find_base(wanted, base, cache_dir, storage_options)
    except HubDescError as error:
        error.hint = f"{adapter.label!r} is an adapter, and needs {need}."
        raise
    if contents is None:
        problem = f"this adapter needs {need}, or another model with the very tensors that it borrows"
        hint = None
        if not wanted.borrowed:
            problem = f"this adapter needs {need}"
            hint = "It is in format version 2, which knows a base by all its files. Give it as it was."
        raise IntegrityError(problem, file=adapter.label, hint=hint)
    if adapter.options.verify:
        contents.insist_on_digests()
    adapter.base_contents = contents


def _find_base(
    wanted: Base, base: Source | Module, cache_dir: Location | None, storage_options: StorageOptions
) -> Contents | None:
    """A base at a URL is pinned once it has served, so that the adapter loads offline."""
    from hubdesc.formats.native.adapters import is_base

    if isinstance(base, Module) or not (place := Place.to_read(base, storage_options)).url:
        return contents if is_base(contents := open_base(base, storage_options), wanted) else None
    from hubdesc.store.cache import Cache

    cache = Cache(cache_dir)
    for module in sorted(cache.modules(), key=lambda module: module.digest != wanted.digest):
        if module.digest == wanted.digest or (module.is_pinned and module.source == place.label):
            with contextlib.suppress(IntegrityError):
                if is_base(contents := open_checked(place, ReadOptions(), module.digest, cache_dir), wanted):
                    return contents
    if not is_base(contents := open_checked(place, ReadOptions(), None, cache_dir), wanted):
        return None
    cache.note_use(contents.digest, place.label, is_pinned=True)
    return contents


def open_base(base: Source | Module, storage_options: StorageOptions) -> Contents:
    if isinstance(base, Module):
        return base._contents
    return _open(Place.to_read(base, storage_options), ReadOptions(), None, None)


def _open(place: Place, options: ReadOptions, digest: str | None, cache_dir: Location | None) -> Contents:
    contents = open_checked(place, options, digest, cache_dir)
    if place.path or (place.url and digest is None):  # a pinned one may be used offline
        contents.place = place
    return contents
