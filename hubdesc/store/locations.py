"""Opening, writing and editing files wherever they are: a folder, an archive, a stream or a URL."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, BinaryIO

from hubdesc.errors import DecodeError, ExistsError, NotFoundError, StorageError, UsageError
from hubdesc.store import archives, system, urls, writes
from hubdesc.store.files import naming, open_replaceable
from hubdesc.store.folders import Folder
from hubdesc.store.layout import RESERVED, RUN_LOCK, Change, Layout, Stage
from hubdesc.store.stores import Store
from hubdesc.store.transactions import Transaction
from hubdesc.store.trees import FilledTree, Landing, Tree
from hubdesc.store.writes import CheckReplaced, Sign

if TYPE_CHECKING:
    from hubdesc.store.remote.trees import Visit

Location = str | os.PathLike[str]
Source = Location | BinaryIO
StorageOptions = Mapping[str, Any] | None

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:-]+://")
_FOLDED_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]")


@dataclass(frozen=True)
class Place:
    """A location, and how to reach it. What serves URLs is imported when one is met."""

    label: str  # as the user wrote it, without a password or a query
    path: Path | None = None
    url: str = field(default="", repr=False)
    stream: BinaryIO | None = None
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, location: Location, storage_options: StorageOptions = None) -> Place:
        """`storage_options` count only for a URL, so that one call can serve any location."""
        text = os.fspath(location) if isinstance(location, str | os.PathLike) else None
        if not isinstance(text, str) or not text or "\0" in text:
            raise UsageError(f"expected a path or a URL, not {label_of(repr(location)):.80}")
        if not isinstance(storage_options, Mapping | None):
            raise UsageError(f"storage_options must be a mapping, not a {type(storage_options).__name__}")
        if (
            isinstance(location, PurePath)
            and _FOLDED_URL.match(text)
            and not os.path.exists(location.parts[0])
        ):
            raise UsageError("a Path cannot hold a URL, because it folds the slashes", hint="Give a str.")
        is_file_url = text.lower().startswith("file://")
        if _URL.match(text) and not is_file_url:
            return cls(label_of(text), url=text, storage_options=storage_options or {})
        path = system.path_of_file_url(text) if is_file_url else system.with_home(text)
        try:
            return cls(text, path=system.absolute(path))
        except FileNotFoundError as error:
            problem = "the working directory has been deleted"
            raise NotFoundError(problem, file=text, hint="Give an absolute path.") from error

    @classmethod
    def to_read(cls, source: Source, storage_options: StorageOptions = None) -> Place:
        if isinstance(source, str | os.PathLike) or not hasattr(source, "read"):
            return cls.of(source, storage_options)  # type: ignore[arg-type]
        name = getattr(source, "name", None)
        return cls(label_of(name) if isinstance(name, str) else "<stream>", stream=source)

    def visit(self, limits: Mapping[str, int]) -> Visit:
        """Of a file with one of these names, little more than its limit is downloaded."""
        from hubdesc.store.remote.trees import Visit

        return Visit(self.url, self.storage_options, limits)

    def tree(self, *, lazily: bool) -> Tree:
        """The files of a location that is no URL. `lazily` unpacks only what is asked for."""
        if self.path is None:
            return self._copy_of_stream()
        if self.path.is_dir():
            return Tree(self.path, self.label)
        if self.path.is_file() and archives.kind_of_file(self.path):
            file = open_replaceable(self.path) if lazily else system.open_to_read(self.path)
            return archives.ArchiveTree(file, Landing(), self.label, lazily=lazily)
        siblings = self.path.parent.glob(glob.escape(self.path.name) + ".*")
        if not self.path.is_file() and (self.path.exists() or not any(siblings)):
            raise NotFoundError("there is no such folder or file")
        return Tree(self.path.parent, self.label, self.path.name)

    def _copy_of_stream(self) -> Tree:
        """The rest of the stream is copied, so that it may be closed."""
        assert self.stream is not None
        try:
            first = self.stream.read(1)
        except ValueError as error:
            raise UsageError(
                f"this stream cannot be read: {error}", hint='Open the file with "rb".'
            ) from error
        if not isinstance(first, bytes):
            raise UsageError("this stream gives text", hint='Open the file with "rb".')
        if not first:
            raise DecodeError(
                "the stream is empty, or at its end", hint="If you have just written it, seek(0)."
            )
        name = os.path.basename(self.label)  # a rank's file is known by its name
        tree = FilledTree(Landing(), self.label, name if re.fullmatch(r"\w[\w.-]{,99}\w", name) else "stream")
        with tree.fetch(tree.entry).open("xb") as file:
            file.write(first)
            shutil.copyfileobj(self.stream, file)
        if archives.kind_of_file(tree.fetch(tree.entry)):
            return archives.ArchiveTree(
                tree.fetch(tree.entry).open("rb"), Landing(), self.label, lazily=False
            )
        return tree

    def write(
        self,
        layout: Layout,
        stage: Stage,
        overwrite: bool,
        *,
        mending: bool = False,
        reuse: Place | None = None,
    ) -> None:
        """The stage may leave a signature beside the index, which is then stored with it.

        `mending` says that the folder is a module's, however damaged. `reuse` is a module in the same
        store, whose files the store may copy in place of an upload. A new module is as private as that one.
        """
        _check_flag(overwrite)
        with naming(self.label):
            if archives.has_archive_name(self.name()) and not self._is_folder():
                writes.write_archive(self._around(), self.name(), layout, stage, overwrite)
            elif self._is_file():
                raise ExistsError("a file that is not a module is here", hint="Choose another path.")
            else:
                store, other = self._store(), reuse._store() if reuse else None
                writes.write_folder(store, layout, stage, overwrite=overwrite, mending=mending, reuse=other)

    def write_file(self, fill: Callable[[Path], None], overwrite: bool) -> None:
        """Store the one file that `fill` makes at the path that it is given."""
        with self._replacing(overwrite) as transaction:
            fill(transaction.new)

    def write_files(
        self, stage: Callable[[Path], None], beside: Sequence[str], check: CheckReplaced, overwrite: bool
    ) -> None:
        """Store this file and the paths `beside` it, all or none, as `stage` leaves them in a folder."""
        with self._replacing(overwrite) as transaction:
            writes.write_files(transaction, beside, stage, check, overwrite)

    @contextlib.contextmanager
    def _replacing(self, overwrite: bool) -> Iterator[Transaction]:
        _check_flag(overwrite)
        with naming(self.label):
            if self._is_folder():
                raise ExistsError("a folder is here", hint="Give the name of a file.")
            with writes.replacing(self._around(), self.name(), overwrite) as transaction:
                yield transaction

    def sign(self, layout: Layout, make: Sign) -> None:
        """Store the signature that `make` gives for the index's bytes."""
        self.edit(layout, lambda index: index, sign=make)

    def edit(
        self, layout: Layout, change: Change, *, sign: Sign | None = None, supply: Path | None = None
    ) -> None:
        """Replace the index, with no other writer between reading it and writing it.

        `supply` is a folder in which `change` lays out the files that only the new index lists.
        """
        with naming(self.label):
            if not self._is_file():
                writes.edit_folder(self._store(), layout, change, sign, supply)
            elif self.name() == layout.index:
                writes.edit_folder(self._around(), layout, change, sign, supply)
            else:
                writes.edit_file(self._around(), self.name(), layout, change, sign, supply)

    def remove(self, layout: Layout) -> None:
        """Remove a folder's index, then the files that it listed, and the folder if that empties it."""
        with naming(self.label):
            writes.remove_folder(self._store(), layout)

    def child(self, name: str) -> Place:
        label = f"{self.label.rstrip('/' + os.sep)}/{name}"
        if self.path:
            return Place(label, path=self.path / name)
        return dataclasses.replace(self, label=label, url=urls.join(self.url, name))

    def parent(self) -> Place:
        if self.path:
            return Place(str(self.path.parent), path=self.path.parent)
        return Place.of(urls.split(self.url)[0], self.storage_options)

    def read(self, name: str) -> bytes | None:
        """A small file in it."""
        with naming(self.label):
            return self._store().read(name)

    def names(self) -> list[str]:
        """What lies directly in it, but for a writer's own files. A folder's name ends in "/"."""
        with naming(self.label):
            return [name for name in self._store().names() if not name.startswith(RESERVED)]

    def children(self) -> list[str]:
        """The names of the folders in it."""
        return [name[:-1] for name in self.names() if name.endswith("/")]

    def has(self, name: str) -> bool:
        """Whether a file of this name is in it."""
        with naming(self.label):
            return self._store().size_of(name) is not None

    @contextlib.contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        """Be the folder's only user, or raise ExistsError. Gives a check that it is still so."""
        with contextlib.ExitStack() as stack:
            with naming(self.label):
                lock = stack.enter_context(self._store().locked(RUN_LOCK, wait=False))

            def check() -> None:
                if not lock.is_held():
                    raise StorageError(
                        "another process has taken over while this one stalled", file=self.label
                    )

            yield check

    def name(self) -> str:
        return self.path.name if self.path else urls.split(self.url)[1]

    def _store(self) -> Store:
        if self.path:
            return Folder(system.absolute(system.resolved(self.path)), self.label)
        from hubdesc.store import remote

        return remote.store_for(self.url, self.storage_options)

    def _around(self) -> Store:
        """The folder that holds it. If it is a link to a file, that link is what a write replaces."""
        store = self.parent()._store()
        store.label = self.label
        return store

    def _is_file(self) -> bool:
        return self._store().size_of("") is not None

    def _is_folder(self) -> bool:
        return self.path.is_dir() if self.path else not self._is_file() and bool(self._store().names())


def label_of(location: str) -> str:
    """A location as a message may show it."""
    return urls.redacted(location) if "://" in location else location


def _check_flag(overwrite: bool) -> None:
    if type(overwrite) is not bool:
        raise UsageError(f"overwrite must be True or False, not {overwrite!r}")
