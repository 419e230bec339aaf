"""The two containers of `torch.save`: a zip archive, and before PyTorch 1.6 a row of pickles."""

from __future__ import annotations

import io
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

from hubdesc.errors import ChecksumError, DecodeError, UnsupportedError
from hubdesc.formats.pickled.arrays import StoredArray, with_arrays
from hubdesc.formats.pickled.opcodes import PERSISTENT_ID, Call, Machine, Span, damaged
from hubdesc.formats.pickled.torch_objects import (
    IN_THE_PICKLE,
    KNOWN_NAMES,
    Storage,
    TorchBuilder,
    as_state_dicts,
)
from hubdesc.formats.weights import TensorLocation, cut_short, stored_blocks
from hubdesc.store import archives
from hubdesc.values.limits import RAISE_THE_LIMIT, too_large

_MEMBER_HEADER = struct.Struct("<4s22xHH")  # a mark, and the lengths of the two fields that follow it
_COUNT = 8  # bytes, before each storage of the older format
_ENCRYPTED = 1
_AGAIN = "Fetch or save it again."


class Member(NamedTuple):
    """A file in the zip archive."""

    name: str
    location: TensorLocation
    crc: int  # 0 where `torch.save` was told to compute none

    def blocks(self, file: io.BufferedReader) -> Iterator[memoryview]:
        """Its bytes, which are checked after the last of them."""
        crc = 0
        for block in stored_blocks(file, self.location):
            crc = zlib.crc32(block.data, crc)
            yield block.data
        if self.crc not in (0, crc):
            problem = f"the file is damaged: its part {self.name!r} does not match its CRC-32"
            raise ChecksumError(problem, hint=_AGAIN)


def checksummed_members(path: str, file: io.BufferedReader) -> list[Member]:
    """Those that have a CRC-32, whether or not they hold weights. The older format has none."""
    if not _is_zip(file):
        return []
    members = _Members(path, file)
    return [members.find(name) for name, entry in members.entries.items() if entry.CRC]


def read_torch(path: str, file: io.BufferedReader, max_bytes: int) -> tuple[Any, set[str]]:
    """The file's value, and the classes and functions that `torch.load` would run for it."""
    value, names = (_read_zip if _is_zip(file) else _read_pickles)(path, file, max_bytes)
    return as_state_dicts(value), names - KNOWN_NAMES


def _is_zip(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(2) == b"PK"


def _read_zip(path: str, file: io.BufferedReader, max_bytes: int) -> tuple[Any, set[str]]:
    members = _Members(path, file)
    if "constants.pkl" in members.entries:
        raise UnsupportedError(
            "this is TorchScript, a program from torch.jit.save, and no file of weights",
            features=["TorchScript"],
            hint="If you trust it, save torch.jit.load(path).state_dict() with torch.save, and give that.",
        )
    order = members.read("byteorder", max_bytes) if "byteorder" in members.entries else b"little"
    if order not in (b"little", b"big"):
        raise DecodeError("the file names no known byte order")

    def locate(storage: Storage) -> TensorLocation:
        at = members.find(f"data/{storage.key}").location
        if at.size < storage.size:
            raise DecodeError(f"the storage {storage.key!r} has {at.size:,} bytes, not {storage.size:,}")
        return at._replace(shape=(storage.length,), dtype=storage.dtype, is_big_endian=order == b"big")

    pickle, home = io.BytesIO(members.read("data.pkl", max_bytes)), members.find("data.pkl").location
    machine = Machine(pickle, max_bytes, has_persistent_ids=True)
    root = machine.run()
    value, names = TorchBuilder(pickle, machine, locate).build(root)
    return with_arrays(value, _of_numpy(home)), names


def _of_numpy(pickle: TensorLocation) -> Callable[[StoredArray], StoredArray]:
    """NumPy's arrays lie inside the pickle, and their uint16 is no bfloat16 here."""

    def move(at: TensorLocation) -> TensorLocation:
        if at.path != IN_THE_PICKLE:
            return at
        return at._replace(path=pickle.path, offset=pickle.offset + at.offset, deflated_at=pickle.deflated_at)

    def placed(array: StoredArray) -> StoredArray:
        at = array.location.moved(move)
        return StoredArray(at._replace(dtype="uint16") if array.is_uint16 else at, array.name)

    return placed


class _Members:
    """The files of the archive, by their names below its one folder."""

    def __init__(self, path: str, file: io.BufferedReader) -> None:
        self._path, self._file, self._size = path, file, file.seek(0, os.SEEK_END)
        listed = archives.zip_directory(file)
        top = archives.torch_folder(listed or [])
        if listed is None or top is None:
            raise ChecksumError("the file is cut or damaged: it lacks the list of its parts", hint=_AGAIN)
        if min(entry.header_offset for entry in listed) > 0:  # the list is that of the last archive
            raise UnsupportedError(
                "the file holds several results of torch.save, as one of torch.distributed.checkpoint does",
                features=["torch.distributed.checkpoint"],
                hint="Join such a checkpoint with PyTorch's dcp_to_torch_save, and give the result.",
            )
        own = [entry for entry in listed if entry.filename.startswith(top)]
        self.entries = {entry.filename.removeprefix(top): entry for entry in own}
        if len(self.entries) < len(own):
            raise DecodeError("the file holds a part twice")

    def find(self, name: str) -> Member:
        if (entry := self.entries.get(name)) is None:
            raise ChecksumError(f"the file lacks its part {name!r}", hint=_AGAIN)
        is_stored = entry.compress_type == zipfile.ZIP_STORED
        if entry.flag_bits & _ENCRYPTED or not (is_stored or entry.compress_type == zipfile.ZIP_DEFLATED):
            raise DecodeError(
                f"the part {name!r} is encrypted, or compressed with another method than deflate"
            )
        mark, start = b"", entry.header_offset + _MEMBER_HEADER.size
        if _MEMBER_HEADER.size <= start <= self._size:
            self._file.seek(entry.header_offset)
            mark, *lengths = _MEMBER_HEADER.unpack(self._file.read(_MEMBER_HEADER.size))
            start += sum(lengths)
        is_whole = entry.file_size == entry.compress_size or not is_stored
        if mark != b"PK\3\4" or not is_whole or start + entry.compress_size > self._size:
            raise ChecksumError(f"the file is cut or damaged at its part {name!r}", hint=_AGAIN)
        at = TensorLocation(self._path, start, (entry.file_size,), "uint8")
        return Member(name, at if is_stored else at._replace(offset=0, deflated_at=start), entry.CRC)

    def read(self, name: str, max_bytes: int) -> bytes:
        member = self.find(name)
        if member.location.size > max_bytes:
            raise DecodeError(too_large(max_bytes), hint=RAISE_THE_LIMIT)
        return b"".join(member.blocks(self._file))


def _read_pickles(path: str, file: BinaryIO, max_bytes: int) -> tuple[Any, set[str]]:
    """A mark, a version, the writer's machine, the value, and the keys of the storages that follow."""
    machines: list[Machine] = []
    roots = []
    for _ in range(5):
        start = machines[-1].position if machines else 0
        machines.append(Machine(file, max_bytes, start=start, has_persistent_ids=True))
        roots.append(machines[-1].run())
    storages = [Storage.of(call) for call in machines[3].calls if call.function == PERSISTENT_ID]
    places = _places(file, machines[4], roots[4], {storage.key: storage for storage in reversed(storages)})

    def locate(storage: Storage) -> TensorLocation:
        offset, size = places.get(storage.key, (0, -1))
        if size < storage.size:
            raise damaged(f"the storage {storage.key!r} is missing, or too short")
        return TensorLocation(path, offset, (storage.length,), storage.dtype)

    value, names = TorchBuilder(file, machines[3], locate).build(roots[3])
    # `torch.load` runs what the other four name too.
    others = {name for index in (0, 1, 2, 4) for name in machines[index].names}
    return with_arrays(value, _of_numpy(TensorLocation(path, 0, (), "uint8"))), names | others


def _places(
    file: BinaryIO, machine: Machine, keys: Any, storages: Mapping[str, Storage]
) -> dict[str, tuple[int, int]]:
    """Each storage's offset and size. The values are little-endian, whatever machine wrote them."""
    if type(keys) is not Call or keys.function != "builtins.list":
        raise damaged("it lacks the list of its storages")
    places, position = {}, machine.position
    for key in keys.items:
        storage = storages.get((key.content or b"").decode("latin1")) if type(key) is Span else None
        if storage is None:
            raise damaged("it lists a storage that no tensor has")
        file.seek(position)
        places[storage.key] = position + _COUNT, storage.size
        position += _COUNT + storage.size
        if position > machine.size:
            raise cut_short(machine.size, position)
        if int.from_bytes(file.read(_COUNT), "little") != storage.length:
            raise ChecksumError(f"the file is damaged at the storage {storage.key!r}", hint=_AGAIN)
    return places
