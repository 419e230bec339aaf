"""Downloaded modules, kept by digest. One appears here only when it is whole and verified."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from pathlib import Path

from blake3 import blake3

from hubdesc.errors import DecodeError, IntegrityError, NotFoundError
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.store import local, remote
from hubdesc.store.files import locked, remove, scratch


def default_root() -> Path:
    if os.environ.get("HUBDESC_CACHE"):
        return Path(os.environ["HUBDESC_CACHE"]).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hubdesc")


def check_pin(folder: Contents, digest: str | None) -> None:
    if digest is not None and folder.digest != digest:
        raise IntegrityError(
            f"the module's digest is {folder.digest}, not the pinned {digest}",
            file=folder.label,
            hint="The module has been replaced or altered. Pin the new digest only if you expected that.",
        )


def fetch(url: str, root: Path, options: ReadOptions, digest: str | None) -> Contents:
    options = dataclasses.replace(options, verify=True)

    def cached(wanted: str) -> Contents | None:
        with contextlib.suppress(IntegrityError, DecodeError, NotFoundError):
            folder = local.open_folder(root / "modules" / wanted, url, options)
            folder.require_intact()
            check_pin(folder, wanted)
            return folder
        return None

    if digest and (folder := cached(digest)):
        return folder

    found: list[Contents] = []

    def is_wanted(candidate: Contents) -> bool:
        check_pin(candidate, digest)
        found.extend(filter(None, [cached(candidate.digest)]))
        return not found

    # Those who load one URL take turns, so all but the first find it in the cache.
    turn = root / "downloads" / blake3(url.encode(errors="replace")).hexdigest(16)
    with locked(turn), scratch(turn / "work") as work:
        download = remote.download(url, work, options, is_wanted=is_wanted)
        if found:
            return found[0]
        download.require_intact()
        check_pin(download, digest)
        entry = root / "modules" / download.digest
        with locked(entry.parent):
            if folder := cached(download.digest):
                return folder
            remove(entry)
            download.root.rename(entry)
        download.root = entry
        return download
