"""What happened to a file that has the wrong size. Git is the usual cause."""

from __future__ import annotations

from pathlib import Path

from blake3 import blake3

from hubdesc.descriptor.manifest import FileEntry

LFS_POINTER = "the file is a Git LFS pointer, not the content; run `git lfs pull` in its repository"
_LARGEST_TEXT = 2**28


def is_lfs_pointer(file: Path) -> bool:
    from hubdesc.formats import kinds

    with file.open("rb") as opened:
        return kinds.kind_of(opened.read(256)) == kinds.LFS_POINTER


def why_another_size(file: Path, entry: FileEntry) -> str:
    size = file.stat().st_size
    if is_lfs_pointer(file):
        return LFS_POINTER
    if size < _LARGEST_TEXT and not entry.path.endswith(".safetensors"):
        unix = file.read_bytes().replace(b"\r\n", b"\n")
        if entry.digest in (blake3(text).digest() for text in (unix, unix.replace(b"\n", b"\r\n"))):
            return (
                "the file's line ends were changed, as Git's core.autocrlf does; "
                "put `* -text` in .gitattributes, and commit and check out the module again"
            )
    fault = "is cut" if size < entry.size else "has grown"
    return f"the file {fault}: it has {size:,} bytes, not {entry.size:,}"
