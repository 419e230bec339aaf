"""Reading zip and tar archives, the latter plain or in gzip."""

from __future__ import annotations

import contextlib
import functools
import gzip
import os
import re
import stat
import tarfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from hubdesc.descriptor.manifest import FileEntry, is_inner_path
from hubdesc.errors import ChecksumError, DecodeError
from hubdesc.store import progress, system
from hubdesc.store.files import naming
from hubdesc.store.layout import is_clutter
from hubdesc.store.packing import kind_named_by
from hubdesc.store.trees import ONLY_CASE, FilledTree, Landing, warn_of_passing_over

HEAD = tarfile.BLOCKSIZE  # as many bytes as tell an archive's kind

# An archive may unpack to this many bytes, and this many times its size more.
_ALLOWANCE = 16 * 2**20
_MOST_EXPANSION = 100
_BYTES_PER_ENTRY = 4096
_PIECE = 8 * 2**20  # at a URL each is a request
_UTF8_FLAG = 0x800
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error),
    *(EOFError, UnicodeError, OverflowError, IndexError),  # the last two from tarfile's parsing
)

# The names that PyTorch gives the parts of its file, and those that prove it beside a data.pkl.
_TORCH_PART = re.compile(rb"[^/]+/(|data\.pkl|version|byteorder|(data|code|constants|extra)\b.*|\..*)")
_TORCH_MARK = re.compile(r"(\.data/)?version|data/\d+")

# A name, a size, and for a file the way to its bytes, or for a hard link the name of its file.
_Member = tuple[str, int, Callable[[], IO[bytes]] | str | None]


def has_archive_name(name: str) -> bool:
    return bool(kind_named_by(name))


def kind_of(head: bytes) -> str:
    """The kind of archive that starts with these bytes, or ""."""
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return "zip"
    if head.startswith(b"\x1f\x8b\x08"):
        return "tar.gz"
    with contextlib.suppress(tarfile.HeaderError):
        tarfile.TarInfo.frombuf(head[:HEAD], "utf-8", "replace")  # it has a checksum
        return "tar"
    return ""


def kind_of_file(path: Path) -> str:
    with system.open_to_read(path) as file:
        kind = kind_of(file.read(HEAD))
        return "" if kind == "zip" and is_torch_file(file) else kind


def may_be_torch_file(head: bytes) -> bool:
    return head.startswith(b"PK\3\4") and bool(_TORCH_PART.fullmatch(_first_name(head)))


def is_torch_file(file: IO[bytes]) -> bool:
    """`torch.save` writes a zip archive, which is one file of weights, and is never unpacked."""
    file.seek(0)
    if not may_be_torch_file(head := file.read(HEAD)):
        return False
    entries = zip_directory(file)
    return _first_name(head).endswith(b"/data.pkl") if entries is None else bool(torch_folder(entries))


def _first_name(head: bytes) -> bytes:
    return head[30 : 30 + int.from_bytes(head[26:28], "little")]


def zip_directory(file: IO[bytes]) -> list[zipfile.ZipInfo] | None:
    """None if the archive is cut or damaged."""
    try:
        return zipfile.ZipFile(file).infolist()
    except (*_DAMAGE, ValueError, NotImplementedError):
        return None


def torch_folder(entries: Sequence[zipfile.ZipInfo]) -> str | None:
    top = entries[0].filename.partition("/")[0] + "/" if entries else ""
    names = {entry.filename.removeprefix(top) for entry in entries if entry.filename.startswith(top)}
    return top if "data.pkl" in names and any(map(_TORCH_MARK.fullmatch, names)) else None


class ArchiveTree(FilledTree):
    """Takes over the open file. A lone folder at the top stands for the archive."""

    is_archive = True

    def __init__(self, file: IO[bytes], landing: Landing, label: str, *, lazily: bool) -> None:
        super().__init__(landing, label)
        self._unpacker = _Unpacker(file, self.top, label)
        if not lazily:
            self._unpacker.unpack_all()
        first = next((name for name in self._unpacker.found_so_far() if not is_clutter(name)), "/")
        if "/" in first and len(tops := self.names()) == 1 and tops[0].endswith("/"):
            self.root, self._prefix = self.top / tops[0], tops[0]

    def names(self) -> list[str]:
        names = {"".join(path.partition("/")[:2]) for path in self._all_paths()}
        return sorted(name for name in names if not is_clutter(name.rstrip("/")))

    def _all_paths(self) -> list[str]:
        self._unpacker.find("")
        names = (name for name in self._unpacker.sizes if name.startswith(self._prefix))
        return sorted(name.removeprefix(self._prefix) for name in names)

    def members(self) -> list[str]:
        """Every file below `top`, as the archive spells it."""
        for name, fault in self._unpacker.passed_over.items():
            raise self._cannot_hold(name.removeprefix(self._prefix), fault)
        return list(self._unpacker.sizes)

    def files_but(self, is_unwanted: Callable[[str], bool]) -> dict[str, Path]:
        """Every other file, by its path. Call it last: a tar archive's unwanted files are passed for good."""
        self._unpacker.is_unwanted = lambda name: is_unwanted(name.removeprefix(self._prefix))
        paths = [path for path in self._all_paths() if not is_unwanted(path)]
        passed_over = [name.removeprefix(self._prefix) for name in self._unpacker.passed_over]
        return {path: self.fetch(path) for path in (*paths, *passed_over) if not is_unwanted(path)}

    def size(self, path: str) -> int | None:
        name = self._unpacker.find(self._prefix + path)
        return None if name is None else self._unpacker.sizes[name]

    def head(self, path: str, count: int) -> bytes:
        name = self._unpacker.find(self._prefix + path)
        return b"" if name is None else self._unpacker.head(name, count)

    def fetch(self, path: str, expected: FileEntry | None = None) -> Path:
        target = super().fetch(path)
        name = self._unpacker.find(self._prefix + path)
        if fault := self._unpacker.passed_over.get(self._prefix + path):
            raise self._cannot_hold(path, fault)
        if name is not None and name != self._prefix + path:
            self._unpacker.rename(name, self._prefix + path)
        if self._prefix + path in self._unpacker.packed:
            if expected and self._landing.supply(expected, target):
                del self._unpacker.packed[self._prefix + path]
            else:
                self._unpacker.unpack(self._prefix + path)
        return target


class _Unpacker:
    """A zip archive's files are unpacked on request. A tar archive's are, up to the one that is sought."""

    def __init__(self, file: IO[bytes], folder: Path, label: str) -> None:
        self._folder, self._label = folder, label
        self._close = weakref.finalize(self, file.close)
        self.sizes: dict[str, int] = {}
        self.packed: dict[str, Callable[[], IO[bytes]]] = {}
        self.passed_over: dict[str, str] = {}  # why this system cannot hold a file
        self.is_unwanted: Callable[[str], bool] = lambda name: False
        self._folded: set[str] = set()
        file.seek(0)
        kind = kind_of(file.read(HEAD))
        self._budget = _ALLOWANCE + _MOST_EXPANSION * file.seek(0, os.SEEK_END)
        file.seek(0)
        self._is_zip = kind == "zip"
        self._members = _zip_members(file) if self._is_zip else _tar_members(file, kind, self._budget)
        progress.begin("Unpacking", None)
        if self._is_zip:
            self.find("")

    def find(self, name: str) -> str | None:
        """The name under which the file is here. A GBK name may have passed for UTF-8."""
        while name not in self.sizes and self._advance():
            pass
        if name in self.sizes:
            return name
        with contextlib.suppress(UnicodeError):
            misread = _decoded(name.encode("gbk"))
            return misread if misread in self.sizes else None
        return None

    def found_so_far(self) -> list[str]:
        """At least one file's name, if the archive has any."""
        while not self.sizes and self._advance():
            pass
        return list(self.sizes)

    def _advance(self) -> bool:
        with self._errors():
            if (member := next(self._members, None)) is None:
                return False
            stored_name, size, content = member
            name = _checked_name(stored_name, content is None)
            if isinstance(content, str):
                if (target := _checked_name(content, False)) not in self.sizes:
                    raise DecodeError(f"the entry {name!r} is a link to {content!r}, which the archive lacks")
                size, content = self.sizes[target], self._opener(target)
            self._budget -= size + _BYTES_PER_ENTRY * (1 + name.count("/"))
            if self._budget < 0:
                raise _too_large()
            if content is not None:
                self._add(name, size, content)
        return True

    def _add(self, name: str, size: int, content: Callable[[], IO[bytes]]) -> None:
        if name in self.sizes:
            raise _twice(name)
        is_taken = system.IGNORES_CASE and name.lower() in self._folded
        if fault := ONLY_CASE if is_taken else system.name_fault(name):
            self.passed_over[name] = fault
            if not is_clutter(name):
                warn_of_passing_over(self._label, name, fault)
            return
        self._folded.add(name.lower())
        self.sizes[name], self.packed[name] = size, content
        if not self._is_zip and not self.is_unwanted(name):
            self.unpack(name)

    def rename(self, name: str, right_name: str) -> None:
        self.sizes[right_name] = self.sizes.pop(name)
        if name in self.packed:
            self.packed[right_name] = self.packed.pop(name)
        else:
            (self._folder / right_name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).rename(self._folder / right_name)

    def _opener(self, name: str) -> Callable[[], IO[bytes]]:
        return self.packed.get(name, lambda: (self._folder / name).open("rb"))

    def head(self, name: str, count: int) -> bytes:
        with self._errors(), self._opener(name)() as file:
            return file.read(count)

    def unpack(self, name: str) -> None:
        with self._errors():
            try:
                (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                target = (self._folder / name).open("xb")
            except (FileExistsError, NotADirectoryError) as error:
                raise _twice(name) from error
            with target, self.packed.pop(name)() as source:
                while piece := source.read(_PIECE):
                    progress.advance(target.write(piece))

    def unpack_all(self) -> None:
        try:
            self.find("")
            for name in list(self.packed):
                self.unpack(name)
        finally:
            self._close()

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        with naming(self._label):
            try:
                yield
            except _DAMAGE as error:
                raise ChecksumError(f"the archive is cut or damaged: {error}") from error
            except (ValueError, NotImplementedError, RuntimeError) as error:  # encrypted, or unknown
                raise DecodeError(f"the archive cannot be read: {error}") from error


def _too_large() -> DecodeError:
    return DecodeError(
        f"the archive unpacks to more than {_MOST_EXPANSION} times its size",
        hint="If you trust it, unpack it yourself and give the folder.",
    )


def _twice(name: str) -> DecodeError:
    return DecodeError(f"the archive holds {name!r} twice")


def _not_a_file(name: str) -> DecodeError:
    return DecodeError(f"the entry {name!r} is a link or a device, and a module holds only files")


def _checked_name(stored: str, is_folder: bool) -> str:
    parts = stored.replace("\\", "/").split("/")
    name = "/".join(part for part in parts if part not in ("", "."))
    if (not parts[0] and len(parts) > 1) or not (is_inner_path(name) or (is_folder and not name)):
        raise DecodeError(f"the entry {stored!r} leads out of the archive")
    return name


def _decoded(name: bytes) -> str:
    """A name in no stated encoding: macOS writes UTF-8, and Chinese Windows writes GBK."""

    def decoded_part(part: bytes) -> str:
        for encoding in ("utf-8", "gbk"):
            with contextlib.suppress(UnicodeError):
                return part.decode(encoding)
        return part.decode("cp437")

    return "/".join(map(decoded_part, name.split(b"/")))


def _zip_members(file: IO[bytes]) -> Iterator[_Member]:
    opened = zipfile.ZipFile(file)
    for entry in opened.infolist():
        is_utf8 = entry.flag_bits & _UTF8_FLAG
        name = entry.orig_filename if is_utf8 else _decoded(entry.orig_filename.encode("cp437"))
        if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise _not_a_file(name)
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others have no bound
            raise DecodeError(f"the entry {name!r} is compressed with another method than deflate")
        is_folder = name.endswith(("/", "\\"))
        yield name, entry.file_size, None if is_folder else functools.partial(opened.open, entry)


class _Bounded:
    """tarfile reads a header of any stated size into memory."""

    def __init__(self, stream: Any, budget: int) -> None:
        self._stream, self._budget = stream, budget
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _ALLOWANCE or self.tell() > self._budget:
            raise _too_large()
        return bytes(self._stream.read(size))


def _tar_members(file: IO[bytes], kind: str, budget: int) -> Iterator[_Member]:
    stream: Any = _Bounded(gzip.GzipFile(fileobj=file, mode="rb") if kind == "tar.gz" else file, budget)
    try:
        opened = tarfile.open(fileobj=stream, mode="r:", encoding="utf-8")  # noqa: SIM115
    except tarfile.ReadError as error:
        if kind != "tar.gz":
            raise
        hint = "If it is one gzipped file, gunzip it, or give load the stream gzip.open(path)."
        raise ChecksumError(f"the archive is cut or damaged, or holds no tar: {error}", hint=hint) from error
    with opened:
        for entry in opened:
            name = _decoded(entry.name.encode(errors="surrogateescape"))
            if entry.islnk():  # tar stores a file once, under the first of its names
                yield name, 0, _decoded(entry.linkname.encode(errors="surrogateescape"))
                continue
            if not (entry.isfile() or entry.isdir()) or entry.size < 0:
                raise _not_a_file(name)
            content: Any = functools.partial(opened.extractfile, entry) if entry.isfile() else None
            yield name, entry.size, content
        # tarfile takes a cut or a damaged header for the end, and gzip checks its checksum after that.
        if stream.tell() < opened.offset + tarfile.BLOCKSIZE:
            raise tarfile.ReadError("its end is missing")
    while rest := stream.read(_PIECE):
        if rest.strip(b"\0"):
            raise tarfile.ReadError("data follows its last entry")
