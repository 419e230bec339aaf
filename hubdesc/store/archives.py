"""Modules as .tar.gz and .zip files."""

from __future__ import annotations

import contextlib
import functools
import gzip
import io
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import IO, Any

from hubdesc.descriptor.manifest import FileEntry, is_inner_path
from hubdesc.errors import ChecksumError, DecodeError
from hubdesc.store import progress
from hubdesc.store.files import files_under, flush
from hubdesc.store.trees import Tree

SUFFIXES = (".tar.gz", ".tgz", ".zip")

# An archive may unpack to this many bytes, and this many times its size more.
_ALLOWANCE = 16 * 2**20
_MOST_EXPANSION = 100
_BYTES_PER_ENTRY = 4096
_BUFFER = 2**20
_UTF8_FLAG = 0x800
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, UnicodeError)

# A name, a size, and for a file the way to its bytes.
_Member = tuple[str, int, Callable[[], IO[bytes]] | None]


def has_archive_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_archive(path: Path) -> bool:
    return _magic(path) in (b"\x1f\x8b", b"PK")


def is_zip(path: Path) -> bool:
    return _magic(path) == b"PK"


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2)


class ArchiveTree(Tree):
    """Unpacks into an empty folder. A lone folder at the top stands for the archive."""

    is_archive = True

    def __init__(self, archive: Path, folder: Path, label: str, lazily: bool) -> None:
        super().__init__(folder, label)
        self._unpacking = _unpack(archive, folder)
        if not lazily or "/" in next(self._unpacking, ""):
            tops = self.names()
            if len(tops) == 1 and tops[0].endswith("/"):
                self.root = folder / tops[0]

    def names(self) -> list[str]:
        self._unpack_all()
        return super().names()

    def paths(self) -> list[str]:
        self._unpack_all()
        return super().paths()

    def fetch(self, path: str, expected: FileEntry | None = None) -> Path:
        while not (self.root / path).exists() and next(self._unpacking, None):
            pass
        return self.root / path

    def _unpack_all(self) -> None:
        for _ in self._unpacking:
            pass


def _unpack(archive: Path, folder: Path) -> Iterator[str]:
    """Gives each file's name once it is in the folder."""
    budget = _budget(archive)
    progress.begin("Unpacking", None)
    members = _zip_members(archive) if is_zip(archive) else _tar_members(archive, folder)
    try:
        with contextlib.closing(members):
            for stored_name, size, content in members:
                name = _checked_name(stored_name, content is None)
                budget -= size + _BYTES_PER_ENTRY * (1 + name.count("/"))
                if budget < 0:
                    raise _too_large()
                if content is not None:
                    _extract(content, folder, name)
                    yield name
    except _DAMAGE as error:
        raise ChecksumError(f"the archive is cut or damaged: {error}") from error
    except (ValueError, NotImplementedError, RuntimeError) as error:  # encrypted, or an unknown method
        raise DecodeError(f"the archive cannot be read: {error}") from error


def _budget(archive: Path) -> int:
    return _ALLOWANCE + _MOST_EXPANSION * archive.stat().st_size


def _too_large() -> DecodeError:
    return DecodeError(
        f"the archive unpacks to more than {_MOST_EXPANSION} times its size",
        hint="If you trust it, unpack it yourself and give the folder.",
    )


def _checked_name(stored: str, is_folder: bool) -> str:
    parts = stored.replace("\\", "/").split("/")
    name = "/".join(part for part in parts if part not in ("", "."))
    if (not parts[0] and len(parts) > 1) or not (is_inner_path(name) or (is_folder and not name)):
        raise DecodeError(f"the entry {stored!r} leads out of the archive")
    return name


def _extract(content: Callable[[], IO[bytes]], folder: Path, name: str) -> None:
    try:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as target, content() as source:
            while piece := source.read(_BUFFER):
                progress.advance(target.write(piece))
    except (FileExistsError, NotADirectoryError) as error:
        raise DecodeError(f"the archive holds {name!r} twice") from error


def _zip_members(archive: Path) -> Generator[_Member, None, None]:
    with zipfile.ZipFile(archive) as opened:
        for entry in opened.infolist():
            # macOS writes UTF-8 and does not say so.
            name = entry.filename if entry.flag_bits & _UTF8_FLAG else entry.filename.encode("cp437").decode()
            if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
                raise _not_a_file(name)
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others have no bound
                raise DecodeError(f"the entry {name!r} is compressed with another method than deflate")
            is_folder = name.endswith(("/", "\\"))
            yield name, entry.file_size, None if is_folder else functools.partial(opened.open, entry)


class _Bounded(gzip.GzipFile):
    """tarfile reads a header of any stated size into memory."""

    budget = 0

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0 or size > _ALLOWANCE or self.tell() > self.budget:
            raise _too_large()
        return super().read(size)


def _tar_members(archive: Path, folder: Path) -> Generator[_Member, None, None]:
    with _Bounded(archive) as stream:
        stream.budget = _budget(archive)
        with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as opened:
            for entry in opened:
                if not (entry.isfile() or entry.isdir()) or entry.size < 0:
                    raise _not_a_file(entry.name)
                if hasattr(tarfile, "data_filter"):  # since Python 3.10.12 and 3.11.4
                    _filter(entry, folder)
                content: Any = functools.partial(opened.extractfile, entry) if entry.isfile() else None
                yield entry.name, entry.size, content
        # gzip checks its checksum at the end, and tarfile takes a damaged header for the end.
        while rest := stream.read(_BUFFER):
            if rest.strip(b"\0"):
                raise tarfile.ReadError("data follows its last entry")


def _filter(entry: tarfile.TarInfo, folder: Path) -> None:
    try:
        tarfile.data_filter(entry, str(folder))
    except tarfile.FilterError as error:
        raise DecodeError(f"the entry {entry.name!r} leads out of the archive") from error


def _not_a_file(name: str) -> DecodeError:
    return DecodeError(f"the entry {name!r} is a link or a device, and a module holds only files")


def pack(folder: Path, archive: Path, *, first: str) -> None:
    """Write the same bytes for the same files, uncompressed.

    Weights hardly shrink, and a model of zeros would shrink so far that `unpack` refused it.
    """
    names = sorted(files_under(folder), key=lambda name: not name.endswith(first))
    progress.begin("Packing", sum((folder / name).stat().st_size for name in names))
    with archive.open("xb") as file:
        (_pack_zip if archive.name.lower().endswith(".zip") else _pack_tar)(folder, names, file)
    flush(archive)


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
                entry.file_size, entry.external_attr = source.size, (stat.S_IFREG | 0o644) << 16
                with packed.open(entry, "w") as target:
                    shutil.copyfileobj(source, target, _BUFFER)


def _pack_tar(folder: Path, names: list[str], file: IO[bytes]) -> None:
    with (
        gzip.GzipFile("", "wb", compresslevel=0, fileobj=file, mtime=0) as stream,
        tarfile.TarFile(fileobj=stream, mode="w", encoding="utf-8", copybufsize=_BUFFER) as packed,
    ):
        for name in names:
            with _Watched(folder / name) as source:
                entry = tarfile.TarInfo(name)
                entry.size = source.size
                packed.addfile(entry, source)
