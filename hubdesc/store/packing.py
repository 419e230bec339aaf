"""Writing archives: the same bytes for the same files on every system, and uncompressed.

Weights hardly shrink, and a model of zeros would shrink so far that unpacking refused it.
"""

from __future__ import annotations

import io
import os
import posixpath
import shutil
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

from hubdesc.store import progress

_KINDS = {".zip": "zip", ".tar.gz": "tar.gz", ".tgz": "tar.gz", ".tar": "tar"}
_BUFFER = 2**20
_UNIX = 3
_LARGEST_BLOCK = 65_535


def kind_named_by(name: str) -> str:
    """The kind of archive that a file of this name is to be, or ""."""
    return next((kind for suffix, kind in _KINDS.items() if name.lower().endswith(suffix)), "")


def pack(folder: Path, paths: Iterable[str], archive: Path, kind: str, *, first: Sequence[str]) -> None:
    """The files that are named in `first` lead, so that a reader can stop after them.

    The paths are given, because a disk that ignores case may spell a folder otherwise.
    """
    ranks = {name: rank for rank, name in enumerate(first)}
    names = sorted(paths, key=lambda name: (ranks.get(posixpath.basename(name), len(first)), name))
    progress.begin("Packing", sum((folder / name).stat().st_size for name in names))
    with archive.open("xb") as file:
        if kind == "zip":
            _pack_zip(folder, names, file)
        elif kind == "tar":
            _pack_tar(folder, names, file)
        else:
            stream = _StoredGzip(file)
            _pack_tar(folder, names, stream)
            stream.finish()


class _Watched(io.FileIO):
    def read(self, size: int | None = -1) -> bytes:
        piece = super().read(size)
        progress.advance(len(piece))
        return piece

    @property
    def size(self) -> int:
        return os.fstat(self.fileno()).st_size


def _pack_zip(folder: Path, names: list[str], file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w") as packed:
        for name in names:
            with _Watched(folder / name) as source:
                entry = zipfile.ZipInfo(name)
                entry.create_system, entry.external_attr = _UNIX, (stat.S_IFREG | 0o644) << 16
                entry.file_size = source.size
                with packed.open(entry, "w") as target:
                    shutil.copyfileobj(source, target, _BUFFER)


def _pack_tar(folder: Path, names: list[str], file: Any) -> None:
    with tarfile.TarFile(fileobj=file, mode="w", encoding="utf-8", copybufsize=_BUFFER) as packed:
        for name in names:
            with _Watched(folder / name) as source:
                entry = tarfile.TarInfo(name)
                entry.size = source.size
                packed.addfile(entry, source)


class _StoredGzip:
    """gzip without compression. Where zlib ends such a block depends on its build and on Python's buffers."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._pending = file, b""
        self._size = self._checksum = 0
        file.write(b"\x1f\x8b\x08\0\0\0\0\0\0\xff")  # deflate, with no name, time or system

    def tell(self) -> int:
        return self._size

    def write(self, piece: bytes) -> None:
        self._size, self._checksum = self._size + len(piece), zlib.crc32(piece, self._checksum)
        rest = memoryview(self._pending + piece)
        while len(rest) > _LARGEST_BLOCK:
            self._write_block(rest[:_LARGEST_BLOCK], is_last=False)
            rest = rest[_LARGEST_BLOCK:]
        self._pending = bytes(rest)

    def finish(self) -> None:
        self._write_block(memoryview(self._pending), is_last=True)
        self._file.write(struct.pack("<II", self._checksum, self._size % 2**32))

    def _write_block(self, block: memoryview, is_last: bool) -> None:
        self._file.write(struct.pack("<?HH", is_last, len(block), len(block) ^ 0xFFFF))
        self._file.write(block)
