"""A folder on this machine, as a place to write to."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from hubdesc.descriptor.manifest import FileEntry
from hubdesc.errors import ExistsError
from hubdesc.store import system
from hubdesc.store.access import Access
from hubdesc.store.files import digest_of, files_under, regular_file_status, remove
from hubdesc.store.layout import LOCK, STAGING
from hubdesc.store.locks import Lease, file_lock
from hubdesc.store.stores import Guard, Lock, Store

_TRIES = 100


class Folder(Store):
    """A link in it is replaced or removed, and never written through: others may share its target."""

    def __init__(self, root: Path, label: str) -> None:
        self.root, self.label = root, label
        self._unflushed: set[Path] = set()
        self._access: Access | None = None

    def names(self) -> list[str]:
        try:
            with os.scandir(self.root) as entries:
                return sorted(entry.name + "/" * entry.is_dir() for entry in entries)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def size_of(self, path: str) -> int | None:
        status = regular_file_status(self.root / path)
        return status.st_size if status else None

    def read(self, path: str) -> bytes | None:
        if self.size_of(path) is not None:
            with contextlib.suppress(FileNotFoundError), system.open_to_read(self.root / path) as file:
                return file.read()
        return None

    def local_copy(self, path: str, work: Path) -> Path:
        return self.root / path

    def holds(self, entry: FileEntry, index: str) -> bool:
        """Renaming over a file costs less than checking it, unless a reader could be in the way."""
        if system.REPLACES_OPEN_FILES or self._link_above(entry.path):
            return False
        return self.size_of(entry.path) == entry.size and digest_of(self.root / entry.path) == entry.digest

    def put(self, source: Path, path: str, *, digest: bytes = b"", guard: Guard | None = None) -> None:
        target = self.root / path
        if link := self._link_above(path):
            link.unlink()
        target.parent.mkdir(parents=True, exist_ok=True)
        self._unflushed.update(self.root / parent for parent in Path(path).parents)
        access = self._access
        if guard and target.is_file() and not target.is_symlink():
            shutil.copymode(target, source)
            access = Access.of([target])
        if access:
            for made in (source, *(self.root / parent for parent in Path(path).parents[:-1])):
                access.impose(made)
        if guard:
            guard.lock.confirm()
        system.move(source, target)

    def keep_private(self, work: Path, model: Store, names: Iterable[str]) -> None:
        assert isinstance(model, Folder)
        tops = [model.root / name for name in names]
        inner = [top / path for top in tops for path in files_under(top)]
        whole = [model.root] * (model.root != self.root)  # this folder keeps its own mode anyway
        self._access = Access.of([*tops, *inner, *whole])
        if access := self._access:
            (dataclasses.replace(access, denied=0o077) if access.acl else access).impose(work)
        if of_the_folder := Access.of(whole):
            of_the_folder.impose(self.root)

    def swap(self, path: str, old: bytes | None, new: bytes) -> bool:
        with contextlib.suppress(FileExistsError):
            if self.read(path) == old:
                if (self.root / path).is_symlink():
                    (self.root / path).unlink()
                with system.patiently(lambda: (self.root / path).open("xb" if old is None else "wb")) as file:
                    return bool(file.write(new))
        return False

    def remove(self, path: str) -> None:
        target = self._link_above(path) or self.root / path
        if target.is_symlink() or target.is_file():
            system.unlink(target)
        with contextlib.suppress(OSError):
            for parent in target.relative_to(self.root).parents[:-1]:
                with contextlib.suppress(FileNotFoundError):  # a writer was killed before it made this one
                    (self.root / parent).rmdir()

    def remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            self.root.rmdir()

    def _link_above(self, path: str) -> Path | None:
        folders = (self.root / parent for parent in reversed(Path(path).parents[:-1]))
        return next((folder for folder in folders if folder.is_symlink()), None)

    def flush(self) -> None:
        for folder in self._unflushed | {self.root}:
            system.flush(folder)
        self._unflushed.clear()

    @contextlib.contextmanager
    def locked(self, name: str, *, wait: bool = True, is_quiet: bool = False) -> Iterator[Lock]:
        """Make the folder if need be, and take it away again if a failure leaves it empty."""
        made: list[Path] = []
        try:
            with contextlib.ExitStack() as stack:
                for tries_left in reversed(range(_TRIES)):
                    made = self._make() or made
                    try:
                        lock = self._take(stack, name, wait, is_quiet)
                        break
                    except FileNotFoundError:  # the writer before has taken its folder away
                        if not tries_left:
                            raise
                yield lock
        except BaseException:
            with contextlib.suppress(OSError):
                for folder in made:
                    folder.rmdir()
            raise
        for folder in made:
            system.flush(folder.parent)

    def _make(self) -> list[Path]:
        made = [folder for folder in (self.root, *self.root.parents) if not folder.exists()]
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except FileExistsError as error:
            raise ExistsError("a file that is not a module is here", hint="Choose another path.") from error
        return made

    def _take(self, stack: contextlib.ExitStack, name: str, wait: bool, is_quiet: bool) -> Lock:
        try:
            return stack.enter_context(file_lock(self.root / name, self.label, wait=wait, is_quiet=is_quiet))
        except system.NoLocks:
            with contextlib.suppress(PermissionError):  # on Windows, the writer that has it open removes it
                (self.root / name).unlink(missing_ok=True)
        return stack.enter_context(Lease(self, f"{name}-lease").held(wait=wait, is_quiet=is_quiet))

    def clear_abandoned(self) -> None:
        """Remove what killed writers staged for single files, which may never be written again."""
        with contextlib.suppress(OSError, system.NoLocks):
            for name in self.names():
                if name.startswith(f"{STAGING}-"):
                    lock = LOCK + name.removeprefix(STAGING).rstrip("/")
                    with contextlib.suppress(OSError), file_lock(self.root / lock, self.label, wait=False):
                        remove(self.root / name)

    @contextlib.contextmanager
    def workspace(self, name: str) -> Iterator[Path]:
        try:
            remove(self.root / name)
        except PermissionError:
            if system.REPLACES_OPEN_FILES:
                raise
            shutil.rmtree(self.root / name, ignore_errors=True)  # all but links to a file that is open
        work = self.root / name / os.urandom(4).hex()
        work.mkdir(parents=True)
        try:
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)
            with contextlib.suppress(OSError):
                work.parent.rmdir()
