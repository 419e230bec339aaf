"""What a store must know of a format to write it safely."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hubdesc.descriptor.manifest import FileEntry

# Fills an empty folder with flushed files, the index included, and returns what the index lists.
Stage = Callable[[Path], Sequence[FileEntry]]
# From the bytes of an index to those that replace them.
Change = Callable[[bytes], bytes]

# The names of a writer's own files and folders.
RESERVED = ".hubdesc-"
STAGING = ".hubdesc-staging"
LOCK = ".hubdesc-lock"
RUN_LOCK = ".hubdesc-run"
RECORD = ".hubdesc-record-"
SET_ASIDE = ".hubdesc-old-"  # before the name of a file that is being replaced

DOWNLOAD_MARK = "Zone.Identifier"  # a stream of a file on Windows, which a copy to WSL makes a file
_CLUTTER = (".DS_Store", "Thumbs.db", "desktop.ini")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """One file, the index, lists all the others. Replacing it is the only commit."""

    index: str
    is_index: Callable[[bytes], bool]
    listed_in: Callable[[bytes], Sequence[FileEntry] | None]  # None: it stands alone. Raises DecodeError
    signature: str  # a file that vouches for the index's bytes
    protected: Mapping[str, str]  # a file that marks a folder as never to be changed, and why
    is_own_file: Callable[[str], bool]  # whether an index could list this path


def is_clutter(path: str) -> bool:
    """What macOS and Windows add to a folder or an archive."""
    parts = path.split("/")
    is_mark = parts[-1].startswith("._") or parts[-1].endswith(DOWNLOAD_MARK)
    return is_mark or "__MACOSX" in parts or parts[-1] in _CLUTTER
