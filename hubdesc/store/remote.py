"""A module at a URL: downloading it, and committing to it."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from hubdesc.descriptor.manifest import Manifest, is_inner_path
from hubdesc.errors import ChecksumError, ExistsError, NotFoundError
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native import layout
from hubdesc.formats.native.reading import NativeFolder
from hubdesc.formats.paddlehub.reading import INDEX_FILES, PaddleHubFolder
from hubdesc.store import archives, committing, local, progress
from hubdesc.store.committing import Change
from hubdesc.store.remote_files import RemoteFiles


def _as_folder(remote: RemoteFiles) -> RemoteFiles:
    return remote.parent() if remote.name in (layout.DESCRIPTOR, layout.OLD_DESCRIPTOR) else remote


def _is_one_file(remote: RemoteFiles) -> bool:
    return archives.has_archive_name(remote.name) or remote.name.endswith(".pb")


def download(
    url: str,
    work: Path,
    options: ReadOptions,
    *,
    descriptor_only: bool = False,
    is_wanted: Callable[[NativeFolder], bool] = lambda _: True,
) -> Contents:
    """Fetch what is there into an empty folder, unchecked. `is_wanted` sees the descriptor first."""
    remote = _as_folder(RemoteFiles(url))
    root = work / "module"
    root.mkdir()
    progress.begin("Downloading", None)
    if archives.has_archive_name(remote.name):
        remote.download("", work / "archive")
        root = archives.unpack(work / "archive", root, descriptor_only=descriptor_only)
        (work / "archive").unlink()
        return local.open_folder(root, remote.url, options)
    if _is_one_file(remote):
        remote.download("", root / layout.DESCRIPTOR, options.max_bytes)
        return local.open_folder(root, remote.url, options)
    if not remote.download_if_there(layout.DESCRIPTOR, root / layout.DESCRIPTOR, options.max_bytes):
        return _download_paddlehub(remote, root, options, descriptor_only)
    folder = NativeFolder(root / layout.DESCRIPTOR, remote.url, options)
    if not descriptor_only and is_wanted(folder):
        progress.begin("Downloading", sum(entry.size for entry in folder.manifest.files))
        for entry in folder.manifest.files:
            with contextlib.suppress(ChecksumError):  # too long; the check of the files will say so
                remote.download_if_there(entry.path, root / entry.path, entry.size + 2**24)
    return folder


def _download_paddlehub(
    remote: RemoteFiles, root: Path, options: ReadOptions, descriptor_only: bool
) -> Contents:
    for path in INDEX_FILES:
        found = remote.download_if_there(path, root / path, options.max_bytes)
        if not found and path == layout.OLD_DESCRIPTOR:
            raise NotFoundError(
                f"no module was found: neither {layout.DESCRIPTOR} nor {layout.OLD_DESCRIPTOR} is there"
                + " (404)" * remote.is_web,
                hint="The URL of an archive must end in .tar.gz or .zip.",
            )
    folder = PaddleHubFolder(root, remote.url, options)
    others = [
        path for path in remote.paths() if path.startswith(("assets/", "python/")) and is_inner_path(path)
    ]
    for path in dict.fromkeys([*folder.listed, *others]):
        if path not in INDEX_FILES and not (descriptor_only and path.startswith("model/")):
            remote.download_if_there(path, root / path)
    return folder


def extra_files(url: str, folder: Contents) -> list[str]:
    """What lies at the URL and was not downloaded."""
    remote = _as_folder(RemoteFiles(url))
    paths = [] if _is_one_file(remote) else remote.paths()
    return [path for path in paths if not is_inner_path(path) or not (folder.root / path).exists()]


@contextlib.contextmanager
def _writing(remote: RemoteFiles) -> Iterator[Path]:
    lock = (
        remote.parent().locked(layout.REMOTE_LOCK)
        if _is_one_file(remote)
        else remote.locked(layout.REMOTE_LOCK)
    )
    with lock, tempfile.TemporaryDirectory(prefix="hubdesc-") as work:
        yield Path(work)


def write_url(url: str, stage: Callable[[Path], Manifest], overwrite: bool) -> None:
    remote = RemoteFiles(url)
    if archives.has_archive_name(remote.name):
        with _writing(remote) as work:
            if remote.is_file():
                if overwrite:
                    remote.download("", work / "old-archive")
                local.check_replaceable_archive(work / "old-archive", work / "old", overwrite)
            archive = local.packed(
                stage, work, "new.zip" if remote.name.lower().endswith(".zip") else "new.tgz"
            )
            progress.begin("Uploading", archive.stat().st_size)
            remote.upload(archive, "")
        return
    if not remote.is_web and remote.is_file():
        raise ExistsError("a file that is not a module is here", hint="Choose another path.")
    with _writing(remote) as work:
        paths = [path for path in remote.paths() if path != layout.REMOTE_LOCK]
        found = remote.download_if_there(layout.DESCRIPTOR, work / "old")
        old = (work / "old").read_bytes() if found else None
        committing.check_replaceable(old, paths, overwrite)
        (work / "new").mkdir()
        manifest = stage(work / "new")
        committing.check_no_clash(old, manifest)
        progress.begin("Uploading", sum(entry.size for entry in manifest.files))
        for path in (*(entry.path for entry in manifest.files), layout.DESCRIPTOR):
            remote.upload(work / "new" / path, path)
        for path in committing.unlisted(paths, manifest):
            remote.remove(path)


def edit_url(url: str, change: Change) -> None:
    remote = _as_folder(RemoteFiles(url))
    with _writing(remote) as work:
        if archives.has_archive_name(remote.name):
            remote.download("", work / "archive")
            remote.upload(local.repacked(work / "archive", work, change), "")
            return
        path = "" if _is_one_file(remote) else layout.DESCRIPTOR
        remote.download(path, work / "descriptor")
        new = change((work / "descriptor").read_bytes())
        (work / "descriptor").write_bytes(new)
        remote.upload(work / "descriptor", path)
        manifest = committing.manifest_in(new)
        for stale in committing.unlisted(remote.paths(), manifest) if manifest and path else ():
            remote.remove(stale)
