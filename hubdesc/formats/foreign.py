"""What the formats without digests have in common."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Collection, Iterator, Mapping
from io import BufferedReader

from blake3 import blake3

from hubdesc.descriptor.manifest import is_inner_path
from hubdesc.errors import DecodeError, IntegrityError
from hubdesc.formats.contents import Contents, FileReport, ReadOptions
from hubdesc.store import progress
from hubdesc.store.files import digest_of, naming, regular_file_status
from hubdesc.store.trees import Tree


def stamp(status: os.stat_result) -> tuple[int, ...]:
    """Changes when the file is rewritten or replaced, but not when it is linked or moved."""
    return status.st_size, status.st_mtime_ns


class ForeignContents(Contents):
    """A reader opens each of the model's files through `parsing`, and may fill `asset_paths`."""

    unchecked = (
        "these files hold no digests: their structure was checked, but a changed value would not show",
    )

    def __init__(self, tree: Tree, options: ReadOptions) -> None:
        super().__init__(tree, options)
        self.asset_paths: dict[str, str] = {}
        self._parsed: dict[str, tuple[int, ...]] = {}

    @contextlib.contextmanager
    def parsing(self, path: str) -> Iterator[BufferedReader]:
        """What is learnt from a file holds only while it stays the same, which `check` watches."""
        if not is_inner_path(path):
            raise DecodeError(f"the name {path!r} leads out of the model's folder", file=self.label)
        with naming(self.name_of(path)):
            if self.tree.size(path) is None:
                raise IntegrityError("the file is missing, and the model needs it", missing=[path])
            with self.tree.fetch(path).open("rb") as file:
                self._parsed[path] = stamp(os.fstat(file.fileno()))
                yield file

    @property
    def assets(self) -> Mapping[str, str]:
        return self.asset_paths

    @property
    def listed(self) -> Collection[str]:
        return dict.fromkeys([*self._parsed, *self.assets.values()])

    @functools.cached_property
    def digest(self) -> str:
        """Of the files' bytes in the order of parsing, whatever their names; the key; and the assets."""
        self.require_intact()
        named = [*(("", path) for path in self._parsed), *sorted(self.assets.items())]
        hasher = blake3(repr((self.format, self.options.key)).encode())
        progress.begin("Hashing", sum(self.tree.size(path) or 0 for _, path in named))
        for name, path in named:
            with naming(self.name_of(path)):
                hasher.update(name.encode() + b"\0" + digest_of(self.tree.fetch(path)))
        return hasher.hexdigest()

    def check(self, paths: Collection[str]) -> FileReport:
        report = FileReport()
        for path in paths:
            with naming(self.name_of(path)):
                status = regular_file_status(self.tree.fetch(path))
            if status is None:
                report.missing.append(path)
            elif path in self._parsed and self._parsed[path] != stamp(status):
                report.changed[path] = "the file has changed since it was loaded"
        return report
