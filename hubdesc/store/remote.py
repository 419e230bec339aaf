"""A module at a URL: downloading it, and committing to it."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hubdesc.descriptor.manifest import FileEntry, is_inner_path
from hubdesc.errors import ChecksumError, ExistsError
from hubdesc.store import archives, committing, local, progress
from hubdesc.store.layout import REMOTE_LOCK, Change, Layout, Stage
from hubdesc.store.remote_files import RemoteFiles
from hubdesc.store.trees import Tree, temporary_folder


class RemoteTree(Tree):
    def __init__(self, remote: RemoteFiles, label: str, entry: str = "") -> None:
        super().__init__(temporary_folder(), label, entry)
        self.not_found_note = " (404)" * remote.is_web
        self._remote = remote
        self._prefix = ""
        self._asked: set[str] = set()

    def names(self) -> list[str]:
        return sorted({"".join(path.partition("/")[:2]) for path in self.paths()})

    def paths(self) -> list[str]:
        paths = (path.removeprefix(self._prefix) for path in self._listing if path.startswith(self._prefix))
        return [path for path in paths if is_inner_path(path)]

    @functools.cached_property
    def _listing(self) -> list[str]:
        return self._remote.paths()

    def fetch(self, path: str, expected: FileEntry | None = None) -> Path:
        if self._prefix + path not in self._asked:
            most_bytes = expected.size + 2**24 if expected else None
            with contextlib.suppress(ChecksumError):  # too long; the check of the files will say so
                self._remote.download_if_there(self._prefix + path, self.root / path, most_bytes)
            self._asked.add(self._prefix + path)
        return self.root / path

    def below(self, folder: str) -> Tree:
        tree: Any = super().below(folder)
        tree._prefix = f"{self._prefix}{folder}/"
        return tree  # type: ignore[no-any-return]


def trees(url: str, lazily: bool) -> Iterator[Tree]:
    """A web server does not say whether a URL is a file or a folder, and may give a page for a folder."""
    remote = RemoteFiles(url)
    progress.begin("Downloading", None)
    name = unquote(remote.name) if remote.is_web else remote.name
    file = RemoteTree(remote.parent(), url, name) if is_inner_path(name) else None
    if file and (remote.is_web or remote.is_file()) and file.size(name) is not None:
        if archives.is_archive(file.fetch(name)):
            yield local.open_path(file.fetch(name), url, lazily)
            return
        yield file
        file = None
    yield RemoteTree(remote, url)
    if file:
        yield file


def _is_one_file(remote: RemoteFiles) -> bool:
    return archives.has_archive_name(remote.name) or remote.name.endswith(".pb")


@contextlib.contextmanager
def _writing(remote: RemoteFiles) -> Iterator[Path]:
    holder = remote.parent() if _is_one_file(remote) else remote
    with holder.locked(REMOTE_LOCK), tempfile.TemporaryDirectory(prefix="hubdesc-") as work:
        yield Path(work)


def write_url(url: str, layout: Layout, stage: Stage, overwrite: bool) -> None:
    remote = RemoteFiles(url)
    if archives.has_archive_name(remote.name):
        with _writing(remote) as work:
            if remote.is_file():
                if overwrite:
                    remote.download("", work / "old-archive")
                local.check_replaceable_archive(work / "old-archive", work / "old", layout, overwrite)
            archive = local.packed(
                layout, stage, work, "new.zip" if remote.name.lower().endswith(".zip") else "new.tgz"
            )
            progress.begin("Uploading", archive.stat().st_size)
            remote.upload(archive, "")
        return
    if not remote.is_web and remote.is_file():
        raise ExistsError("a file that is not a module is here", hint="Choose another path.")
    with _writing(remote) as work:
        paths = [path for path in remote.paths() if path != REMOTE_LOCK]
        found = remote.download_if_there(layout.index, work / "old")
        old = (work / "old").read_bytes() if found else None
        committing.check_replaceable(layout, old, paths, overwrite)
        (work / "new").mkdir()
        files = stage(work / "new")
        committing.check_no_clash(layout, old, files)
        progress.begin("Uploading", sum(entry.size for entry in files))
        for path in (*(entry.path for entry in files), layout.index):
            remote.upload(work / "new" / path, path)
        for path in committing.unlisted(layout, paths, files):
            remote.remove(path)


def edit_url(url: str, layout: Layout, change: Change) -> None:
    remote = RemoteFiles(url)
    remote = remote.parent() if remote.name == layout.index else remote
    with _writing(remote) as work:
        if archives.has_archive_name(remote.name):
            remote.download("", work / "archive")
            remote.upload(local.repacked(work / "archive", work, layout, change), "")
            return
        path = "" if _is_one_file(remote) else layout.index
        remote.download(path, work / "descriptor")
        new = change((work / "descriptor").read_bytes())
        (work / "descriptor").write_bytes(new)
        remote.upload(work / "descriptor", path)
        files = layout.listed_in(new)
        for stale in committing.unlisted(layout, remote.paths(), files) if files is not None and path else ():
            remote.remove(stale)
