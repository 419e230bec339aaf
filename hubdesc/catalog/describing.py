"""The entry of a module that is to be published: its name and version, and where its base is."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator

from hubdesc.catalog import indexes, names
from hubdesc.catalog.finding import Catalog, NoStoreError
from hubdesc.catalog.indexes import Entry, Release
from hubdesc.errors import IntegrityError, UsageError, warn
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native.adapters import attach_base


def require_name_and_version(contents: Contents) -> None:
    advice = "Set it" if contents.manifest else "Convert the model, and set it"
    for field, example, is_valid, rule in (
        ("name", "my-model", names.is_name, names.NAME_RULE),
        ("version", "1.0", names.is_version, names.VERSION_RULE),
    ):
        if not is_valid(value := contents.desc.info.get(field)):
            problem = f"its {field} is {value!r:.200}" if value else f"its info has no {field}"
            hint = f"{rule} {advice} with `hubdesc edit PATH --info {field}={example}`."
            raise UsageError(f"this cannot be published: {problem}", file=contents.label, hint=hint)


def entry_of(contents: Contents, catalog: Catalog, base: str | None, converted_from: str | None) -> Entry:
    """For a module in hubdesc's format."""
    assert contents.manifest and contents.descriptor_bytes
    info = contents.desc.info
    return Entry(
        name=info["name"],
        version=info["version"],
        digest=contents.digest,
        summary=info.get("summary", "")[: indexes.LONGEST_SUMMARY],
        size=len(contents.descriptor_bytes) + sum(file.size for file in contents.manifest.files),
        bases=_bases(contents, catalog, base),
        converted_from=converted_from,
    )


def _bases(adapter: Contents, catalog: Catalog, named: str | None) -> tuple[Release, ...]:
    if adapter.base is None:
        if named is not None:
            warn(f"{adapter.label!r} is a whole model, so base= was not used")
        return ()
    if named is not None:
        return _proven(adapter, catalog, catalog.find(named))
    digests = {adapter.base.digest} | ({adapter.base_contents.digest} if adapter.base_contents else set())
    for candidate in _with_digest(catalog, digests):
        with contextlib.suppress(IntegrityError):
            return _proven(adapter, catalog, candidate)
    warn(
        f"{adapter.label!r} is an adapter, and the store lacks its base, which has the digest "
        f"{adapter.base.digest}. Whoever loads it must give the base, until you publish that and then this "
        "adapter again. If the store has the base with other metadata, name it, as in base='llama==1.0'."
    )
    return ()


def _with_digest(catalog: Catalog, digests: set[str]) -> Iterator[Entry]:
    starts = {digest[: indexes.SHORT_DIGEST] for digest in digests}
    with contextlib.suppress(NoStoreError):
        for name, known in catalog.names().items():
            if starts.intersection(known):
                yield from (e for e in catalog.versions(name) if digests & {e.digest, e.converted_from})


def _proven(adapter: Contents, catalog: Catalog, base: Entry) -> tuple[Release, ...]:
    """Unless it is the very module that the adapter was saved against, its tensors must show it."""
    if adapter.base and base.digest != adapter.base.digest:
        options = ReadOptions(max_bytes=adapter.options.max_bytes)
        attach_base(copy.copy(adapter), catalog.open(base, options, base.bases))
    return Release(base.name, base.version, base.digest), *base.bases
