"""Small files that many read and several write, such as an index: reading within a limit, and changing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from hubdesc.errors import DecodeError
from hubdesc.store import remote
from hubdesc.store.files import naming
from hubdesc.store.locations import Place
from hubdesc.store.remote.transfers import TooLong
from hubdesc.store.stores import Overtaken
from hubdesc.store.trees import Tree

T = TypeVar("T")

_MOST_TURNS = 100


class SmallFiles:
    """The files below a folder or any URL. A hub's are all seen at one commit."""

    def __init__(self, place: Place, most_bytes: int, *, retries: bool = True) -> None:
        self._place, self._most_bytes = place, most_bytes
        self._reader = remote.reader_for(place.url, place.storage_options) if place.url else None
        if self._reader and not retries:
            self._reader.attempts = 1

    def read(self, path: str, parse: Callable[[bytes], T]) -> T | None:
        """None if there is no such file."""
        with naming(self._place.child(path).label):
            try:
                content = self._content(path)
            except FileNotFoundError:
                return None
            if content is None:
                raise DecodeError(f"the file has more than the {self._most_bytes:,} bytes that it may have")
            return parse(content)

    def _content(self, path: str) -> bytes | None:
        """None if it is too long."""
        if self._reader:
            with contextlib.suppress(TooLong):
                return self._reader.read_all(path, self._most_bytes)
            return None
        tree = Tree(self._place.path or Path(), self._place.label)
        if (size := tree.size(path)) is None:
            raise FileNotFoundError(path)
        return tree.head(path, self._most_bytes) if size <= self._most_bytes else None


def update(place: Place, change: Callable[[], bytes | None]) -> None:
    """Replace a file with what `change` gives, unless that is None. No write comes between the two."""

    def fill(file: Path) -> None:
        if (content := change()) is not None:
            file.write_bytes(content)

    until_not_overtaken(lambda: place.write_file(fill, overwrite=True))


def until_not_overtaken(write: Callable[[], None]) -> None:
    """For a write that may be repeated. Where there are no sure locks, a race's loser learns of it late."""
    for _ in range(_MOST_TURNS):
        with contextlib.suppress(Overtaken):
            return write()
    return write()
