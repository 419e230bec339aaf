"""A store's two kinds of JSON file. They are a stranger's, and hold no path: each is computed here.

hubdesc-store.json                 every name, with the start of its modules' digests
modules/NAME/index.json            one name's versions. A version is published once it is in here
modules/NAME/VERSION/DIGEST/       a module
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from hubdesc.catalog import names
from hubdesc.errors import DecodeError, EncodeError, VersionError
from hubdesc.values.object_spec import is_text

STORE_FORMAT = 1
MOST_BYTES = 2**24  # of each file
LONGEST_SUMMARY = 1000
NAMES = "hubdesc-store.json"
SHORT_DIGEST = 16
_MOST_BASES = 32
_DIGEST = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class Release:
    """All that is needed to find a module in a store, and to know it."""

    name: str
    version: str
    digest: str

    @property
    def folder(self) -> str:
        version = names.version_folder(self.version)
        return f"modules/{names.name_folder(self.name)}/{version}/{self.digest[:SHORT_DIGEST]}"

    @property
    def identity(self) -> tuple[str, Version]:
        return names.canonical(self.name), Version(self.version)

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


@dataclass(frozen=True)
class Entry(Release):
    """One published version. `bases` are an adapter's base, the base of that, and so on."""

    summary: str
    size: int
    bases: tuple[Release, ...] = ()
    converted_from: str | None = None  # the digest that it had in another format


def index_of(name: str) -> str:
    return f"modules/{names.name_folder(name)}/index.json"


def read_names(content: bytes) -> dict[str, list[str]]:
    table = _parsed(content, "names", dict)
    for name, digests in table.items():
        is_list = isinstance(digests, list) and all(map(is_text, digests))
        if not (is_list and is_text(name) and len(name) <= names.LONGEST):
            raise DecodeError(f"this list of names is damaged at {name!r:.80}")
    return dict(table)


def write_names(table: Mapping[str, list[str]]) -> bytes:
    return _written("names", dict(sorted(table.items())))


def read_index(content: bytes, name: str) -> list[Entry]:
    """Versions ascending."""
    entries = sorted(map(read_entry, _parsed(content, "versions", list)), key=lambda entry: entry.identity)
    identities = {entry.identity for entry in entries}
    if others := {other for other, _ in identities} - {names.canonical(name)}:
        raise DecodeError(f"the index of {name!r} lists another name, {min(others)!r}")
    if len(identities) < len(entries):
        raise DecodeError("the index lists a version twice")
    return entries


def write_index(entries: Iterable[Entry]) -> bytes:
    rows = [dataclasses.asdict(entry) for entry in sorted(entries, key=lambda entry: entry.identity)]
    if any(len(row["bases"]) > _MOST_BASES for row in rows):
        raise EncodeError(f"an adapter may rest on {_MOST_BASES} others at most", hint="Convert it first.")
    return _written("versions", rows)


def read_entry(row: Any) -> Entry:
    release = _release(row)
    summary, size, bases, origin = map(row.get, ("summary", "size", "bases", "converted_from"))
    soundness = {
        "summary": is_text(summary) and len(summary) <= LONGEST_SUMMARY,
        "size": type(size) is int and 0 <= size < 2**63,
        "bases": isinstance(bases, list) and len(bases) <= _MOST_BASES,
        "converted_from": origin is None or _is_digest(origin),
    }
    _require(soundness, row)
    bases = tuple(map(_release, bases))
    return Entry(release.name, release.version, release.digest, summary, size, bases, origin)


def _release(row: Any) -> Release:
    if not isinstance(row, dict):
        raise DecodeError("an entry of the index is not a JSON object")
    tests = {"name": names.is_name, "version": names.is_version, "digest": _is_digest}
    _require({field: is_sound(row.get(field)) for field, is_sound in tests.items()}, row)
    return Release(row["name"], row["version"], row["digest"])


def _is_digest(value: object) -> bool:
    return isinstance(value, str) and bool(_DIGEST.fullmatch(value))


def _require(soundness: Mapping[str, bool], row: Mapping[str, Any]) -> None:
    for field, is_sound in soundness.items():
        if not is_sound:
            shown = "" if isinstance(row.get(field), list | dict) else f": {row.get(field)!r:.80}"
            raise DecodeError(f"an entry of the index has no valid {field!r}{shown}")


def _parsed(content: bytes, field: str, kind: type) -> Any:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        hint = "Check the store's URL, and that its server sends the files as they are."
        raise DecodeError(f"this index is not JSON: {error}", hint=hint) from error
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is int and version > STORE_FORMAT:
        problem = f"the store has format {version}, and this hubdesc knows format {STORE_FORMAT}"
        raise VersionError(problem, hint="Upgrade hubdesc.")
    if version != STORE_FORMAT or not isinstance(document.get(field), kind):
        raise DecodeError(f'this is no index of a store: it needs "format" and "{field}"')
    return document[field]


def _written(field: str, value: object) -> bytes:
    content = json.dumps({"format": STORE_FORMAT, field: value}, ensure_ascii=False).encode() + b"\n"
    if len(content) > MOST_BYTES:
        raise EncodeError(f"this index would pass {MOST_BYTES:,} bytes", hint="Start another store.")
    return content
