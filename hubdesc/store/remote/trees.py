"""Files at a URL, of which only those that a reader asks for are downloaded."""

from __future__ import annotations

import contextlib
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from blake3 import blake3

from hubdesc.descriptor.manifest import FileEntry, is_inner_path
from hubdesc.errors import NotFoundError, StorageError
from hubdesc.store import archives, progress, remote, system, urls
from hubdesc.store.files import digest_of, link_or_copy
from hubdesc.store.layout import is_clutter
from hubdesc.store.remote.transfers import BY_DATE, Forbidden, Glimpse, TooLong, UrlReader
from hubdesc.store.trees import ONLY_CASE, FilledTree, Landing, Tree, warn_of_passing_over

_MOST_EXCESS = 2**24  # so much of a file that has grown is fetched, for the check to say so
_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)
_ABSENT = "absent"


class Visit:
    """One look at a URL. It remembers each answer, so that a later visit can tell if anything has changed.

    A question names the URL's own folder or the one `around` it, what is asked, and a path.
    """

    def __init__(self, url: str, options: Mapping[str, Any], limits: Mapping[str, int]) -> None:
        around, self.name = urls.split(url)
        self._here = remote.reader_for(url, options)
        self._around = self._here.beside(around)
        self.limits = limits
        self.absence: StorageError | None = None
        self._answers: dict[tuple[bool, str, str], Any] = {}

    def trees(self, landing: Landing, lazily: bool) -> Iterator[Tree]:
        """A web server does not say whether a URL is a file or a folder, and may give a page for a folder."""
        label = self._here.label
        has_name = is_inner_path(self.name) and not self._here.is_top()
        is_file_first = has_name and "." in self.name and self._is_file()
        if not is_file_first:
            yield RemoteTree(self, landing, label)
        if has_name and (seen := self.glimpse(True, self.name)) and (kind := archives.kind_of(seen.head)):
            file = self._here.open_in_parts("", seen) if kind == "zip" else None
            if file and not (archives.may_be_torch_file(seen.head) and archives.is_torch_file(file)):
                yield archives.ArchiveTree(file, landing, label, lazily=True)
            else:
                tree = RemoteTree(self, landing, label, self.name)
                if archives.kind_of_file(path := tree.fetch(self.name)):
                    yield archives.ArchiveTree(path.open("rb"), landing, label, lazily=lazily)
                else:
                    yield tree
        elif has_name:
            yield RemoteTree(self, landing, label, self.name)
        if isinstance(self.absence, Forbidden) and not any(self._answers.values()):
            self.absence.file = label
            self.absence.hint = "Check the URL and the credentials: a bucket says this of a missing file too."
            raise self.absence

    def _is_file(self) -> bool:
        seen = self.glimpse(True, self.name)
        return seen is not None and not _PAGE.match(seen.head)

    def reach(self, around: bool, path: str) -> tuple[UrlReader, str]:
        """The URL's own file is asked for by the URL as it was typed, which a signature may cover."""
        if around and path == self.name:
            return self._here, ""
        return self._around if around else self._here, path

    @contextlib.contextmanager
    def unless_absent(self, around: bool, path: str) -> Iterator[None]:
        """A refusal may mean that there is no such file, but not if the store lists it."""
        try:
            yield
        except (NotFoundError, Forbidden) as error:
            folder, name = posixpath.split(path)
            if isinstance(error, Forbidden) and name and name in (self.ask(around, "names", folder) or ()):
                raise
            self.absence = self.absence if isinstance(self.absence, Forbidden) else error.with_traceback(None)

    def ask(self, around: bool, what: str, path: str) -> Any:
        if (around, what, path) not in self._answers:
            reader, inner = self.reach(around, path)
            question = {"glimpse": reader.glimpse, "names": reader.names, "paths": reader.paths}[what]
            answer = None
            with self.unless_absent(around, path):
                answer = question(inner)
            self._answers[around, what, path] = answer
        return self._answers[around, what, path]

    def glimpse(self, around: bool, path: str) -> Glimpse | None:
        seen: Glimpse | None = self.ask(around, "glimpse", path)
        return seen

    def marks(self) -> list[tuple[bool, str, str, str]] | None:
        """Each question with a mark of its answer. None if some file could change without showing it."""
        marks = [(*question, _mark(answer)) for question, answer in self._answers.items()]
        return marks if all(mark for *_, mark in marks) else None

    def confirms(self, marks: Any) -> bool:
        return all(_mark(self.ask(around, what, path)) == mark for around, what, path, mark in marks)


def _mark(answer: Glimpse | list[str] | None) -> str:
    if not isinstance(answer, Glimpse):
        return blake3(json.dumps(answer).encode()).hexdigest() if answer else _ABSENT
    tag = "" if (answer.version or "").startswith(BY_DATE) else answer.version
    return f"{tag} {answer.size} {blake3(answer.head).hexdigest()}" if tag or answer.is_whole else ""


class RemoteTree(FilledTree):
    def __init__(self, visit: Visit, landing: Landing, label: str, entry: str = "") -> None:
        super().__init__(landing, label, entry)
        self._visit, self._is_around = visit, bool(entry)
        self._fetched: set[str] = set()

    @property
    def not_found_note(self) -> str:
        absence = self._visit.absence
        said = absence.problem.removeprefix("not found").removeprefix(": ") if absence else ""
        return f" ({said})" if said else ""

    def _listing(self, what: str) -> list[str]:
        found = self._visit.ask(self._is_around, what, self._prefix.rstrip("/")) or []
        faults = {path: system.name_fault(path) for path in found if is_inner_path(path.removesuffix("/"))}
        for path, fault in faults.items():
            if fault:
                warn_of_passing_over(self.label, path, fault)
        return [path for path, fault in faults.items() if not fault]

    def names(self) -> list[str]:
        return [name for name in self._listing("names") if not is_clutter(name.rstrip("/"))]

    def _all_paths(self) -> list[str]:
        return self._listing("paths")

    def _glimpse(self, path: str) -> Glimpse | None:
        return self._visit.glimpse(self._is_around, self._prefix + path) if is_inner_path(path) else None

    def size(self, path: str) -> int | None:
        if self._prefix + path not in self._fetched:
            seen = self._glimpse(path)
            if seen is None or seen.size is not None:
                return seen.size if seen else None
        return super().size(path)

    def head(self, path: str, count: int) -> bytes:
        seen = self._glimpse(path)
        if seen and not seen.is_whole and count > len(seen.head):
            return super().head(path, count)
        return seen.head[:count] if seen else b""

    def fetch(self, path: str, expected: FileEntry | None = None) -> Path:
        target = super().fetch(path)
        if self._prefix + path not in self._fetched:
            if target.exists() and (self._prefix + path).lower() in map(str.lower, self._fetched):
                raise self._cannot_hold(path, ONLY_CASE)
            reader, inner = self._visit.reach(self._is_around, self._prefix + path)
            with (
                self._visit.unless_absent(self._is_around, self._prefix + path),
                contextlib.suppress(TooLong),  # the reader will say so
            ):
                if expected:
                    self._fetch_known(reader, inner, expected, target)
                elif (seen := self._glimpse(path)) and seen.is_whole:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(seen.head)
                elif seen:
                    reader.download(inner, target, self._visit.limits.get(posixpath.basename(path)))
            self._fetched.add(self._prefix + path)
        return target

    def _fetch_known(self, reader: UrlReader, path: str, entry: FileEntry, target: Path) -> None:
        if self._landing.supply(entry, target):
            return
        part = self._landing.begun(entry) or target
        was_begun = part.exists()
        if not was_begun or part.stat().st_size < entry.size:
            progress.begin("Downloading", entry.size)
            with contextlib.suppress(TooLong):
                reader.download(path, part, entry.size + _MOST_EXCESS, is_pinned=True)
        if was_begun and digest_of(part) != entry.digest:
            part.unlink()
            self._fetch_known(reader, path, entry, target)
        elif part != target:
            link_or_copy(part, target)
