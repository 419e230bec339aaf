"""Downloaded modules, kept by digest. One appears here only when it is whole and verified.

modules/DIGEST/    its files; those that several modules share are hard links
notes/DIGEST       where it came from; the note's time is that of its last use
nearby/DIGEST/URL/ the files around it there, which its digest does not cover
sources/URL        what the URL held last, under a hash of the URL
downloads/URL/     a download that is under way, or that can be resumed
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blake3 import blake3

from hubdesc.descriptor.manifest import FileEntry, is_inner_path
from hubdesc.errors import DecodeError, IntegrityError
from hubdesc.store import system
from hubdesc.store.files import digest_of, files_under, link_or_copy, naming, regular_file_status, remove
from hubdesc.store.folders import Folder
from hubdesc.store.layout import LOCK
from hubdesc.store.locks import Busy
from hubdesc.store.trees import Landing, Nearby, Tree

_WORTH_RESUMING = 2**20
_DIGEST = re.compile(r"[0-9a-f]{64}")
_URL_HASH = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class CachedModule:
    digest: str
    size: int
    last_used: float
    source: str | None  # None if its note is missing
    is_pinned: bool  # whether it was ever loaded by its digest
    is_superseded: bool  # whether each URL that gave it has given another since


class Cache:
    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        root = system.with_home(folder or os.environ.get("HUBDESC_CACHE") or _default_root())
        with naming(root):  # the working directory may be gone
            self.root = system.absolute(root)
        self._modules = self.root / "modules"

    def tree(self, digest: str, label: str) -> Tree:
        entry = self._read("notes", digest).get("entry")
        return Tree(self._modules / digest, label, entry if entry and is_inner_path(entry) else "")

    @contextlib.contextmanager
    def turn(self, url: str) -> Iterator[Landing]:
        """Those who load one URL take turns, so all but the first find it in the cache."""
        folder = Folder(self.root / "downloads" / _hash_of(url), str(self.root))
        begun = folder.root / "begun"
        try:
            with contextlib.ExitStack() as stack:
                with naming(self.root):
                    stack.enter_context(folder.locked(LOCK, is_quiet=True))
                    work = stack.enter_context(folder.workspace("work"))
                try:
                    yield _Download(work, begun, self._modules)
                except BaseException as error:
                    if isinstance(error, IntegrityError | DecodeError) or size_of(begun) < _WORTH_RESUMING:
                        shutil.rmtree(begun, ignore_errors=True)
                    raise
                shutil.rmtree(begun, ignore_errors=True)
        finally:
            folder.remove_if_empty()

    def keep(self, tree: Tree, digest: str, is_kept: Callable[[], bool]) -> None:
        """Move a download in, unless a sound copy has come from another URL, which may be in use."""
        with self._locked():
            if not is_kept():
                remove(self._modules / digest)
                self._write("notes", digest, {**self._read("notes", digest), "entry": tree.entry})
                system.replace(tree.root, self._modules / digest)

    def keep_beside(self, file: Path, digest: str) -> None:
        """Add a file that may come later than the module, and is no part of its digest."""
        if file.is_file() and (self._modules / digest).is_dir():
            copy = shutil.copyfile(file, file.with_name(os.urandom(8).hex()))
            system.replace(copy, self._modules / digest / file.name)

    def keep_nearby(self, nearby: Nearby, digest: str, url: str) -> None:
        """Each file is kept under its own digest, so that a new download harms no open module."""
        part = f"nearby/{digest}/{_hash_of(url)}"
        files = {name: digest_of(file).hex() for name, file in nearby.files.items()}
        self._write(part, "names", {"files": files, "others": list(nearby.others)})
        for name, file in nearby.files.items():
            copy = shutil.copyfile(file, self.root / part / f".{os.urandom(8).hex()}")
            system.replace(copy, self.root / part / files[name])

    def nearby(self, digest: str, url: str) -> Nearby | None:
        part = f"nearby/{digest}/{_hash_of(url)}"
        if not (note := self._read(part, "names")):
            return None
        return Nearby({name: self.root / part / file for name, file in note["files"].items()}, note["others"])

    def note_use(self, digest: str, label: str, is_pinned: bool) -> None:
        note = self._read("notes", digest)
        with contextlib.suppress(OSError):  # a cache that cannot be written still serves
            self._write("notes", digest, {**note, "source": label, "pinned": is_pinned or note.get("pinned")})

    def last_seen_at(self, url: str) -> dict[str, Any]:
        seen = self._read("sources", _hash_of(url))
        return seen if _DIGEST.fullmatch(str(seen.get("digest"))) else {}

    def note_seen_at(self, url: str, digest: str, **facts: Any) -> None:
        self._write("sources", _hash_of(url), {"digest": digest, **facts})

    def modules(self) -> list[CachedModule]:
        """The most recently used first."""
        latest = {self._read("sources", name).get("digest") for name in self._names("sources", _URL_HASH)}
        found = []
        for digest in self._names("modules", _DIGEST):
            note, path = self._read("notes", digest), self.root / "notes" / digest
            used = (path if note else self._modules / digest).stat().st_mtime
            source, size = note.get("source"), size_of(self._modules / digest)
            is_superseded = source is not None and digest not in latest
            found.append(CachedModule(digest, size, used, source, bool(note.get("pinned")), is_superseded))
        return sorted(found, key=lambda module: -module.last_used)

    def prune(self, is_unwanted: Callable[[CachedModule], bool]) -> list[CachedModule]:
        """Remove those modules, and every download that nobody is working on."""
        for name in self._names("downloads", _URL_HASH):
            folder = Folder(self.root / "downloads" / name, str(self.root))
            with contextlib.suppress(Busy), folder.locked(LOCK, wait=False):
                remove(folder.root / "begun")
                remove(folder.root / "work")
            folder.remove_if_empty()
        if not self._modules.is_dir():
            return []
        with self._locked():
            unwanted = list(filter(is_unwanted, self.modules()))
            for module in unwanted:
                # In one step, because half of a model without digests could pass for a whole one.
                remove(self._modules / "leaving")
                system.replace(self._modules / module.digest, self._modules / "leaving")
                remove(self.root / "notes" / module.digest)
                remove(self.root / "nearby" / module.digest)
            remove(self._modules / "leaving")
            for name in self._names("sources", _URL_HASH):
                if not (self._modules / str(self._read("sources", name).get("digest"))).is_dir():
                    remove(self.root / "sources" / name)
        return unwanted

    def size(self) -> int:
        return sum(size_of(self.root / part) for part in ("modules", "downloads", "nearby"))

    def _locked(self) -> contextlib.AbstractContextManager[object]:
        return Folder(self._modules, str(self.root)).locked(LOCK, is_quiet=True)

    def _names(self, part: str, pattern: re.Pattern[str]) -> list[str]:
        names = (name.rstrip("/") for name in Folder(self.root / part, "").names())
        return list(filter(pattern.fullmatch, names))

    def _read(self, part: str, name: str) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.root / part / name).read_bytes()))
        return {}

    def _write(self, part: str, name: str, facts: dict[str, Any]) -> None:
        draft = self.root / part / f".{os.urandom(8).hex()}"
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(json.dumps(facts).encode())
        system.replace(draft, draft.with_name(name))


class _Download(Landing):
    def __init__(self, work: Path, begun: Path, modules: Path) -> None:
        super().__init__(work)
        self._begun, self._modules = begun, modules

    def supply(self, entry: FileEntry, target: Path) -> bool:
        """A file has the same name in every module, but for the folder at the top of its path."""
        top, slash, rest = entry.path.partition("/")
        for folder in self._modules.glob("*/*/" if slash else "*/"):
            known = folder / (rest or top)
            with contextlib.suppress(OSError):  # it has just been pruned
                status = regular_file_status(known)
                if status and status.st_size == entry.size and digest_of(known) == entry.digest:
                    link_or_copy(known, target)
                    return True
        return False

    def begun(self, entry: FileEntry) -> Path:
        return self._begun / entry.digest.hex()


def size_of(folder: Path) -> int:
    """Files that are hard links of each other count once."""
    statuses = filter(None, (regular_file_status(folder / path) for path in files_under(folder)))
    return sum({(status.st_dev, status.st_ino): status.st_size for status in statuses}.values())


def _hash_of(url: str) -> str:
    return blake3(url.encode(errors="replace")).hexdigest(16)


def _default_root() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("hubdesc", appauthor=False)
