"""Opening, writing and editing a module wherever it is: a folder, an archive or a URL."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import unquote

from hubdesc.errors import IntegrityError, NotFoundError, UsageError
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native.reading import NativeFolder
from hubdesc.formats.native.writing import Stage
from hubdesc.store import cache, local, remote
from hubdesc.store.committing import Change
from hubdesc.store.files import naming

Location = str | os.PathLike[str]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:-]+://")


def _resolve(location: Location) -> tuple[str, Path | None]:
    """The location as the user wrote it, and its path unless it is a URL."""
    label = os.fspath(location) if isinstance(location, str | os.PathLike) else None
    if not isinstance(label, str) or not label or "\0" in label:
        raise UsageError(f"expected a path or a URL, not {location!r:.80}")
    if label.startswith("file://"):
        return label, Path(unquote(label.removeprefix("file://"))).absolute()
    return label, None if _URL.match(label) else Path(os.path.expanduser(label)).absolute()


def open_unchecked(location: Location, options: ReadOptions, *, descriptor_only: bool = False) -> Contents:
    """The module as it is, damaged or not. A download does not go into the cache."""
    label, path = _resolve(location)
    with naming(label):
        if path:
            return local.open_path(path, label, options, descriptor_only)
        return remote.download(label, local.temporary_folder(), options, descriptor_only=descriptor_only)


def open_checked(
    location: Location, options: ReadOptions, digest: str | None, cache_dir: Location | None
) -> Contents:
    label, path = _resolve(location)
    with naming(label):
        if path is None:
            root = Path(cache_dir).expanduser() if cache_dir else cache.default_root()
            return cache.fetch(label, root.absolute(), options, digest)
        folder = _open_whole(path, label, options)
        cache.check_pin(folder, digest)
        return folder


def _open_whole(path: Path, label: str, options: ReadOptions) -> Contents:
    """A writer that commits meanwhile removes the old files. Then the new module is the one to open."""
    folder = local.open_path(path, label, options, descriptor_only=False)
    while True:
        try:
            folder.require_intact()
            folder.weights  # noqa: B018  # reads the files' headers, and checks them
            return folder
        except (IntegrityError, NotFoundError):
            stale, folder = folder, local.open_path(path, label, options, descriptor_only=False)
            if not isinstance(folder, NativeFolder) or folder.digest == stale.digest:
                raise


def extra_files(location: Location, folder: Contents) -> list[str]:
    label, path = _resolve(location)
    with naming(label):
        return sorted(folder.extra_files() + ([] if path else remote.extra_files(label, folder)))


def write(location: Location, stage: Stage, overwrite: bool) -> None:
    label, path = _resolve(location)
    if type(overwrite) is not bool:
        raise UsageError(f"overwrite must be True or False, not {overwrite!r}")
    with naming(label):
        if path:
            local.write_path(Path(os.path.realpath(path)), stage, overwrite)
        else:
            remote.write_url(label, stage, overwrite)


def edit(location: Location, change: Change) -> None:
    """Replace the descriptor, with no other writer between reading it and writing it."""
    label, path = _resolve(location)
    with naming(label):
        if path:
            local.edit_path(Path(os.path.realpath(path)), change)
        else:
            remote.edit_url(label, change)
