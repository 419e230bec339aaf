"""The one way in which anything is written: under a lock, staged, and committed by replacing one file.

That file is an archive, an export, or the index of a module that is a folder. For such a module, a writer
first writes a record of the files that it will add or free. What a record or the old index lists and the
new index does not is removed after the commit, and nothing else ever is.
"""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from hubdesc.descriptor.manifest import FileEntry, is_inner_path
from hubdesc.errors import DecodeError, ExistsError, IntegrityError, StorageError, warn
from hubdesc.store import progress, system
from hubdesc.store.files import digest_of, files_under, link_or_copy, write_flushed
from hubdesc.store.folders import Folder
from hubdesc.store.layout import LOCK, RECORD, RESERVED, STAGING, Layout, is_clutter
from hubdesc.store.stores import Guard, Lock, Overtaken, Store


@contextlib.contextmanager
def on_file(store: Store, name: str) -> Iterator[Transaction]:
    """If the block makes the transaction's `new` file, that replaces the one of this name."""
    mark = f"-{zlib.crc32(os.fsencode(name.casefold())):08x}"  # writers of other files need not wait
    if isinstance(store, Folder):
        store.clear_abandoned()
    with store.locked(LOCK + mark) as lock, store.workspace(STAGING + mark) as work:
        transaction = Transaction(store, name, lock, work / "new")
        store.keep_private(work, store, [name])
        yield transaction
        if transaction.new.exists():
            progress.begin("Storing", transaction.new.stat().st_size)
            system.flush(transaction.new)
            transaction.replace()
            store.flush()


@contextlib.contextmanager
def on_folder(store: Store, layout: Layout, before: Store | None = None) -> Iterator[FolderTransaction]:
    """The new files are as private as the old module's or, if there is none, as those of `before`."""
    with store.locked(LOCK) as lock, store.workspace(STAGING) as work:
        transaction = FolderTransaction(store, layout, lock, work)
        model = before if not transaction.exists and isinstance(before, type(store)) else store
        store.keep_private(work, model, _names_of_module(model, layout))
        yield transaction


def _names_of_module(store: Store, layout: Layout) -> Iterator[str]:
    """Lazily, so that a store without modes is not listed for them."""
    yield layout.index
    yield from filter(layout.is_own_file, store.names())


def warn_of_lost_signature(label: str, layout: Layout) -> None:
    warn(f"the signature of {label!r}, {layout.signature}, was removed, because the module has changed")


class Transaction:
    """`new` is where the file's successor is made, in the workspace `work`."""

    def __init__(self, store: Store, name: str, lock: Lock, new: Path) -> None:
        self.store, self.name, self._lock, self.new, self.work = store, name, lock, new, new.parent
        store.discard_unfinished([name])
        self._guard = Guard(lock, store.version(name))
        self.exists = self._guard.version is not None

    def replace(self) -> None:
        with self._unless_sent_twice():
            self.store.put(self.new, self.name, guard=self._guard)

    def holds(self, path: str, file: Path) -> bool:
        """Whether the store has these bytes at the path, or like `file` nothing."""
        if not file.exists():
            return self.store.size_of(path) is None
        return self._has(path, file.stat().st_size, digest_of(file))

    def replace_together(self, folder: Path, paths: Sequence[str]) -> None:
        """Make these paths what they are in the folder. Their names are fixed, so no index can list them.

        The transaction's own file goes first and comes last, so that nobody finds it with a mixture of old
        and new files, even after a kill. Any other failure puts the old ones back.
        """
        if self.store.commits_at_once:
            made = {path: folder / path for path in paths if (folder / path).exists()}
            if paths:
                self.store.commit(made, set(paths) - set(made))
            return
        if len(paths) > 1:
            paths = [*(path for path in paths if path != self.name), self.name]
        old = self.work / "old"
        for path in paths:
            if (folder / path).exists():
                system.flush(folder / path)
            if self.store.size_of(path) is not None:
                link_or_copy(self.store.local_copy(path, self.work), old / path)
        self.store.keep_private(self.work, self.store, paths)
        progress.begin("Storing", sum((folder / path).stat().st_size for path in files_under(folder)))
        try:
            self._put_in_order(folder, paths)
        except BaseException:
            with contextlib.suppress(OSError):
                self._put_in_order(old, paths)
            raise

    def _put_in_order(self, folder: Path, paths: Sequence[str]) -> None:
        self._lock.confirm()
        if len(paths) > 1:
            self.store.remove(self.name)
        for path in paths:
            if path == self.name:
                self.store.flush()
            self._lock.confirm()
            if (folder / path).exists():
                self.store.put(folder / path, path)
            else:
                self.store.remove(path)
        self.store.flush()

    @contextlib.contextmanager
    def _unless_sent_twice(self) -> Iterator[None]:
        """A commit whose reply was lost is sent again, and is then refused for what it did itself."""
        try:
            yield
        except Overtaken:
            if not (self.new.exists() and self.holds(self.name, self.new)):
                raise

    def _has(self, path: str, size: int, digest: bytes) -> bool:
        return (
            self.store.size_of(path) == size and digest_of(self.store.local_copy(path, self.work)) == digest
        )


class FolderTransaction(Transaction):
    """`old` is the index as this writer found it."""

    def __init__(self, store: Store, layout: Layout, lock: Lock, work: Path) -> None:
        super().__init__(store, layout.index, lock, work / layout.index)
        self._layout, self._names = layout, set(store.names())
        self._records = [name for name in self._names if name.startswith(RECORD)]
        self._left = {path for record in self._records for path in self._recorded_in(record)}
        store.discard_unfinished(self._left)
        self.old = store.read(layout.index)

    def foreign_names(self) -> list[str]:
        """Files that are named as a module's are in nobody's way: they stay, whoever wrote them."""
        return [
            name
            for name in self._names - self._left
            if not (name.startswith(RESERVED) or is_clutter(name.rstrip("/")))
            and not self._layout.is_own_file(name)
        ]

    def _recorded_in(self, record: str) -> list[str]:
        """A record may have come with a cloned repository, so it is trusted no further than an index."""
        try:
            paths = [path for path in json.loads(self.store.read(record) or b"") if is_inner_path(path)]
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
        layout, new = self._layout, self.new.read_bytes()
        listed = self._listed_in(self.old)
        lacking = [entry for entry in staged if mending or not self._is_in_place(entry, listed)]
        signs = (self.work / layout.signature).exists()
        freed = (self._left | set(listed or ())) - {entry.path for entry in kept} - {layout.signature}
        unsigns = self._is_signed() and not signs and new != self.old
        freed |= {layout.signature} if unsigns else set()
        if self.store.commits_at_once:
            puts = [entry.path for entry in lacking] + [layout.index] + [layout.signature] * signs
            with contextlib.nullcontext() if new == self.old else self._unless_sent_twice():
                self.store.commit({path: self.work / path for path in puts}, freed)
        else:
            added = {entry.path for entry in lacking} - set(listed or ())
            self._add(lacking, added, freed, reuse)
            self._replace_index(new, added)
            if self._is_still_ours(new) if self._lock.is_held() else self._is_ours_after_a_stall(new, kept):
                if signs:
                    self.store.put(self.work / layout.signature, layout.signature)
                    self.store.flush()
                self._sweep(freed)
        if unsigns and self.old is not None:
            warn_of_lost_signature(self.store.label, layout)

    def remove(self) -> None:
        freed = self._left | set(self._listed_in(self.old) or ())
        freed |= {self._layout.signature} if self._is_signed() else set()
        if self.store.commits_at_once:
            self.store.commit({}, {self._layout.index, *freed})
            return
        self._record(freed)
        self._lock.confirm()
        self.store.remove(self._layout.index)
        self.store.flush()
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
            return self.store.holds(entry, self._layout.index)
        top = entry.path.partition("/")[0]
        if not {top, f"{top}/"} & self._names or self.store.size_of(entry.path) is None:
            return False
        if not self._has(entry.path, entry.size, entry.digest):
            raise ExistsError(f"{entry.path} is in the way, and belongs to no module", hint="Move it away.")
        self._names.add(entry.path)
        return False

    def _record(self, paths: Collection[str]) -> None:
        if paths:
            name = f"{RECORD}{os.urandom(8).hex()}"
            write_flushed(self.work / "record", json.dumps(sorted(paths)).encode())
            self._records.append(name)
            self.store.put(self.work / "record", name)

    def _add(
        self, lacking: Sequence[FileEntry], added: set[str], freed: set[str], reuse: Store | None
    ) -> None:
        try:
            self._record({*(entry.path for entry in lacking), *freed})
            progress.begin("Storing", sum(entry.size for entry in lacking))
            for entry in lacking:
                self._lock.confirm()
                if not (reuse and self.store.copy_from(reuse, entry)):
                    self.store.put(self.work / entry.path, entry.path, digest=entry.digest)
            self.store.flush()
            self._lock.confirm()
        except BaseException:
            self._take_back(added)
            raise

    def _replace_index(self, new: bytes, added: set[str]) -> None:
        """Unless it was refused, a request that failed may still arrive, so its files stay on record."""
        try:
            if new != self.old:
                self.replace()
        except Overtaken:
            self._take_back(added)
            raise
        self.store.flush()

    def _take_back(self, added: set[str]) -> None:
        with contextlib.suppress(OSError):
            if not self._lock.is_held():  # its successor may use them, and the one after removes them
                self._record(added - self._names)
            elif (listed := self._listed_in(self.store.read(self._layout.index))) is not None:
                self._records = [name for name in self._records if name not in self._names]
                self._sweep(added - self._names - self._left - set(listed))

    def _is_still_ours(self, new: bytes) -> bool:
        """A store may not have let this writer end the commit of the one who left files behind."""
        return not self._left or self.store.read(self._layout.index) == new

    def _is_ours_after_a_stall(self, new: bytes, kept: Sequence[FileEntry]) -> bool:
        """If the successor could not end this commit, it may have arrived after its files were removed."""
        self._lock.regain()
        if self.store.read(self._layout.index) != new:
            return False
        for entry in kept:
            if self.store.size_of(entry.path) != entry.size:
                if not (self.work / entry.path).exists():
                    raise IntegrityError(
                        "this writer stalled, and then replaced the descriptor of a newer module",
                        missing=[entry.path],
                        hint="Save that module again, and let writers list and abort uploads.",
                    )
                self.store.put(self.work / entry.path, entry.path, digest=entry.digest)
        return True

    def _sweep(self, freed: Collection[str]) -> None:
        """What cannot be removed now stays on record, and goes with the next write."""
        if not self._lock.is_held():
            return
        is_done = True
        for path in sorted(freed):
            try:
                self.store.remove(path)
            except OSError:
                is_done = False
            if not self._lock.is_held():
                self._check_unneeded(path)
                return
        with contextlib.suppress(OSError):
            for record in self._records if is_done else ():
                self.store.remove(record)

    def _check_unneeded(self, removed: str) -> None:
        """No store removes a file on a condition of another, so this can be told and not prevented."""
        needed = self._listed_in(self.store.read(self._layout.index)) or {}
        if removed in needed and self.store.size_of(removed) is None:
            raise IntegrityError(
                f"this writer stalled, and then removed {removed}, which a newer module needs",
                missing=[removed],
                hint="Save that module again.",
            )
