"""Changing a module that is a folder, on this machine or in a store. Replacing its index is the commit.

A writer first writes a record of the files that it will add or free. What a record or the old index
lists and the new index does not is removed after the commit, and nothing else ever is.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from hubdesc.descriptor.manifest import FileEntry, is_inner_path
from hubdesc.errors import DecodeError, ExistsError, IntegrityError, NotFoundError, StorageError, warn
from hubdesc.store import progress, system
from hubdesc.store.files import digest_of, write_flushed
from hubdesc.store.folders import Folder
from hubdesc.store.layout import (
    LOCK,
    RECORD,
    RESERVED,
    STAGING,
    UNFINISHED,
    Change,
    Layout,
    Stage,
    is_clutter,
)
from hubdesc.store.stores import Guard, Lock, Overtaken, Store

Sign = Callable[[bytes], bytes]

_REPOSITORY_MARKS = {".git", ".git/", ".gitattributes"}


def write(
    store: Store, layout: Layout, stage: Stage, *, overwrite: bool, mending: bool, reuse: Store | None
) -> None:
    with _writing(store, layout, reuse) as writer:
        if not mending:
            _check_replaceable(layout, writer.old, writer.foreign_names(), overwrite, store.commits_at_once)
        staged = stage(writer.work)
        writer.commit(staged, kept=staged, mending=mending, reuse=reuse)


def edit(store: Store, layout: Layout, change: Change, sign: Sign | None, supply: Path | None) -> None:
    with _writing(store, layout) as writer:
        if writer.old is None:
            raise NotFoundError(f"this is no module: {layout.index} is missing")
        new = change(writer.old)
        write_flushed(writer.work / layout.index, new)
        if sign:
            write_flushed(writer.work / layout.signature, sign(new))
        kept = layout.listed_in(new) or ()
        writer.commit(take_supplied(kept, supply, writer.work), kept=kept)


def take_supplied(listed: Sequence[FileEntry], supply: Path | None, folder: Path) -> list[FileEntry]:
    """Bring those files of a changed index that the change has made into the folder."""
    if supply is None:
        return []
    entries = [entry for entry in listed if (supply / entry.path).exists()]
    for entry in entries:
        (folder / entry.path).parent.mkdir(parents=True, exist_ok=True)
        system.flush(shutil.copyfile(supply / entry.path, folder / entry.path))
    return entries


def remove(store: Store, layout: Layout) -> None:
    if store.names():
        with _writing(store, layout) as writer:
            writer.remove()
    store.remove_if_empty()


def warn_of_lost_signature(label: str, layout: Layout) -> None:
    warn(f"the signature of {label!r}, {layout.signature}, was removed, because the module has changed")


def _check_replaceable(
    layout: Layout, index: bytes | None, names: Collection[str], overwrite: bool, is_repository: bool
) -> None:
    if index is not None and layout.is_index(index):
        if not overwrite:
            raise ExistsError("a module is already here", hint="Pass overwrite=True to replace it.")
        return
    check_unprotected(layout, names)
    if not names:
        return
    is_card = all(name.upper().startswith(("README", "LICENSE")) for name in names)
    if index is not None or not (is_repository or is_card or _REPOSITORY_MARKS.intersection(names)):
        raise ExistsError("something that is not a hubdesc module is here", hint="Choose another path.")
    if not overwrite:
        raise ExistsError(
            "a repository's files are here, and no module",
            hint="Pass overwrite=True to save beside them. They stay as they are.",
        )


def check_unprotected(layout: Layout, names: Collection[str]) -> None:
    for marker, reason in layout.protected.items():
        if marker in names:
            raise ExistsError(reason, hint="Convert it to another path.")


@contextlib.contextmanager
def _writing(store: Store, layout: Layout, before: Store | None = None) -> Iterator[_Writer]:
    """The new files are as private as the old module's or, if there is none, as those of `before`."""
    with store.locked(LOCK) as lock, store.workspace(STAGING) as work:
        writer = _Writer(store, layout, lock, work)
        if isinstance(store, Folder):
            model = before if writer.old is None and isinstance(before, Folder) else store
            store.keep_private(work, model, [layout.index, *filter(layout.is_own_file, model.names())])
        yield writer


class _Writer:
    def __init__(self, store: Store, layout: Layout, lock: Lock, work: Path) -> None:
        self._store, self._layout, self._lock, self.work = store, layout, lock, work
        self._names = set(store.names())
        self._records = [name for name in self._names if name.startswith(RECORD)]
        self._left = {path for record in self._records for path in self._recorded_in(record)}
        if self._records or lock.was_abandoned:
            store.discard_unfinished({*self._left, layout.index, layout.signature})
        self._version = store.version(layout.index)
        self.old = store.read(layout.index)

    def foreign_names(self) -> list[str]:
        """Files that are named as a module's are in nobody's way: they stay, whoever wrote them."""
        return [
            name
            for name in self._names - self._left
            if not (name.startswith(RESERVED) or UNFINISHED in name or is_clutter(name.rstrip("/")))
            and not self._layout.is_own_file(name)
        ]

    def _recorded_in(self, record: str) -> list[str]:
        """A record may have come with a cloned repository, so it is trusted no further than an index."""
        try:
            paths = [path for path in json.loads(self._store.read(record) or b"") if is_inner_path(path)]
        except (ValueError, TypeError, RecursionError):
            return []
        return [path for path in paths if self._layout.is_own_file(path) or path == self._layout.signature]

    def _listed_in(self, index: bytes | None) -> dict[str, FileEntry] | None:
        """None if the index is damaged, or comes from a newer writer."""
        with contextlib.suppress(DecodeError):
            return {entry.path: entry for entry in (self._layout.listed_in(index) if index else ()) or ()}
        return None

    def commit(
        self,
        staged: Sequence[FileEntry],
        *,
        kept: Sequence[FileEntry],
        mending: bool = False,
        reuse: Store | None = None,
    ) -> None:
        """The new index, and a signature if there is one, lie in the workspace with the staged files."""
        layout, new = self._layout, (self.work / self._layout.index).read_bytes()
        listed = self._listed_in(self.old)
        lacking = [entry for entry in staged if mending or not self._is_in_place(entry, listed)]
        signs = (self.work / layout.signature).exists()
        freed = (self._left | set(listed or ())) - {entry.path for entry in kept} - {layout.signature}
        unsigns = self._is_signed() and not signs and new != self.old
        freed |= {layout.signature} if unsigns else set()
        if self._store.commits_at_once:
            puts = [entry.path for entry in lacking] + [layout.index] + [layout.signature] * signs
            with self._unless_sent_twice(new):
                self._store.commit({path: self.work / path for path in puts}, freed)
        else:
            added = {entry.path for entry in lacking} - set(listed or ())
            self._add(lacking, added, freed, reuse)
            self._replace_index(new, added)
            if self._is_still_ours(new) if self._lock.is_held() else self._is_ours_after_a_stall(new, kept):
                if signs:
                    self._store.put(self.work / layout.signature, layout.signature)
                    self._store.flush()
                self._sweep(freed)
        if unsigns and self.old is not None:
            warn_of_lost_signature(self._store.label, layout)

    def remove(self) -> None:
        freed = self._left | set(self._listed_in(self.old) or ())
        freed |= {self._layout.signature} if self._is_signed() else set()
        if self._store.commits_at_once:
            self._store.commit({}, {self._layout.index, *freed})
            return
        self._record(freed)
        self._lock.confirm()
        self._store.remove(self._layout.index)
        self._store.flush()
        self._sweep(freed)

    def _is_signed(self) -> bool:
        name = self._layout.signature
        return name in self._names and (self.old is not None or name in self._left)

    def _is_in_place(self, entry: FileEntry, listed: dict[str, FileEntry] | None) -> bool:
        """Refuses to write over a file that is another's, or that the old module needs."""
        if listed is None:
            return False
        if listed.get(entry.path, entry) != entry:  # part of a digest can match by chance
            raise StorageError(f"the old module has another {entry.path}", hint="Save to a new path.")
        if entry.path in listed or entry.path in self._left:
            return self._store.holds(entry, self._layout.index)
        top = entry.path.partition("/")[0]
        if not {top, f"{top}/"} & self._names or (size := self._store.size_of(entry.path)) is None:
            return False
        if size != entry.size or digest_of(self._store.local_copy(entry.path, self.work)) != entry.digest:
            raise ExistsError(f"{entry.path} is in the way, and belongs to no module", hint="Move it away.")
        self._names.add(entry.path)
        return False

    def _record(self, paths: Collection[str]) -> None:
        if paths:
            name = f"{RECORD}{os.urandom(8).hex()}"
            write_flushed(self.work / "record", json.dumps(sorted(paths)).encode())
            self._records.append(name)
            self._store.put(self.work / "record", name)

    def _add(
        self, lacking: Sequence[FileEntry], added: set[str], freed: set[str], reuse: Store | None
    ) -> None:
        try:
            self._record({*(entry.path for entry in lacking), *freed})
            progress.begin("Storing", sum(entry.size for entry in lacking))
            for entry in lacking:
                self._lock.confirm()
                if not (reuse and self._store.copy_from(reuse, entry)):
                    self._store.put(self.work / entry.path, entry.path, digest=entry.digest)
            self._store.flush()
            self._lock.confirm()
        except BaseException:
            self._take_back(added)
            raise

    def _replace_index(self, new: bytes, added: set[str]) -> None:
        """Unless it was refused, a request that failed may still arrive, so its files stay on record."""
        index = self._layout.index
        try:
            with self._unless_sent_twice(new):
                if new != self.old:
                    self._store.put(self.work / index, index, guard=Guard(self._lock, self._version))
        except Overtaken:
            self._take_back(added)
            raise
        self._store.flush()

    @contextlib.contextmanager
    def _unless_sent_twice(self, new: bytes) -> Iterator[None]:
        """A commit whose reply was lost is sent again, and is then refused for what it did itself."""
        try:
            yield
        except Overtaken:
            if new == self.old or self._store.read(self._layout.index) != new:
                raise

    def _take_back(self, added: set[str]) -> None:
        with contextlib.suppress(OSError):
            if not self._lock.is_held():  # its successor may use them, and the one after removes them
                self._record(added - self._names)
            elif (listed := self._listed_in(self._store.read(self._layout.index))) is not None:
                self._records = [name for name in self._records if name not in self._names]
                self._sweep(added - self._names - self._left - set(listed))

    def _is_still_ours(self, new: bytes) -> bool:
        """The commit of the writer whose lock this one took may have been on its way."""
        return not self._lock.was_abandoned or self._store.read(self._layout.index) == new

    def _is_ours_after_a_stall(self, new: bytes, kept: Sequence[FileEntry]) -> bool:
        """The commit may have arrived after another writer had removed its files."""
        self._lock.regain()
        if self._store.read(self._layout.index) != new:
            return False
        for entry in kept:
            if self._store.size_of(entry.path) != entry.size:
                if not (self.work / entry.path).exists():
                    raise IntegrityError(
                        "this writer stalled, and then replaced the descriptor of a newer module",
                        missing=[entry.path],
                        hint="The store has no conditional writes. Save that module again.",
                    )
                self._store.put(self.work / entry.path, entry.path, digest=entry.digest)
        return True

    def _sweep(self, freed: Collection[str]) -> None:
        """What cannot be removed now stays on record, and goes with the next write."""
        if not self._lock.is_held():
            return
        is_done = True
        for path in sorted(freed):
            try:
                self._store.remove(path)
            except OSError:
                is_done = False
            if not self._lock.is_held():
                self._check_unneeded(path)
                return
        with contextlib.suppress(OSError):
            for record in self._records if is_done else ():
                self._store.remove(record)

    def _check_unneeded(self, removed: str) -> None:
        """No store removes a file on a condition of another, so this can be told and not prevented."""
        needed = self._listed_in(self._store.read(self._layout.index)) or {}
        if removed in needed and self._store.size_of(removed) is None:
            raise IntegrityError(
                f"this writer stalled, and then removed {removed}, which a newer module needs",
                missing=[removed],
                hint="Save that module again.",
            )
