"""load"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from hubdesc.api.module import Module
from hubdesc.errors import HubDescError, IntegrityError, UsageError, warn
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.opening import open_checked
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

    `key` chooses one entry of a nested checkpoint, or one of an archive's models. `base` is the
    module that an adapter was saved against. `digest` pins the module, which then loads offline
    once it is cached, and `public_key` demands its signature; either makes `verify` true.
    `storage_options` go to the URL's fsspec file system.
    """
    if digest is not None:
        if not isinstance(digest, str) or not re.fullmatch(r"[0-9a-fA-F]{64}", digest.strip()):
            raise UsageError(f"digest must be a Module.digest, 64 hexadecimal digits, not {digest!r}")
        digest = digest.strip().lower()
    verify = verify or digest is not None or public_key is not None
    options = ReadOptions.checked(registry, max_bytes, verify, key, public_key)
    contents = open_checked(Place.to_read(path, storage_options), options, digest, cache_dir)
    if base is not None:
        attach_base(contents, base, cache_dir, storage_options)
    for notice in contents.notices:
        warn(notice)
    return Module(contents)


def attach_base(
    adapter: Contents, base: Source | Module, cache_dir: Location | None, storage_options: StorageOptions
) -> None:
    if adapter.base is None:
        warn(f"{adapter.label!r} is a whole model, so base= was not used")
        return
    wanted = adapter.base.digest
    try:
        contents = open_base(base, wanted, cache_dir, storage_options)
    except HubDescError as error:
        error.hint = f"{adapter.label!r} is an adapter, and needs the base with the digest {wanted}."
        raise
    if contents.digest != wanted:
        problem = f"this adapter needs the base with the digest {wanted}, not {contents.digest}"
        raise IntegrityError(problem, file=adapter.label)
    if adapter.options.verify:
        contents.insist_on_digests()
    adapter.base_contents = contents


def open_base(
    base: Source | Module, digest: str | None, cache_dir: Location | None, storage_options: StorageOptions
) -> Contents:
    if isinstance(base, Module):
        return base._contents
    return open_checked(Place.to_read(base, storage_options), ReadOptions(), digest, cache_dir)
