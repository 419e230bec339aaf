"""Paddle's tensor record: a header, then the raw values. A weight file has one, a .pdiparams many."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

from hubdesc.descriptor.dtypes import byte_size, is_array_shape
from hubdesc.errors import ChecksumError, DecodeError, UnsupportedError
from hubdesc.graph.fluid.source import STORED_DTYPES, FluidGraph, Variable, parse_graph
from hubdesc.values.envelope import parse
from hubdesc.wire.fluid_pb2 import TensorDesc

Record = tuple[int, tuple[int, ...], str]  # the offset, shape and dtype of the values

_MOST_LOD_LEVELS = 64
_LARGEST_TENSOR_DESC = 1024
_TENSOR_START = re.compile(rb"\0{4}.[\0-\x04]\0\0\x08", re.DOTALL)
# A graph ends in a number, and protobuf writes none that ends like this.
_ZEROED_END = re.compile(rb"[\0\x80-\xff]\0")


def whole_graph(data: bytes) -> FluidGraph:
    """The graph of a file without a digest. Its last fields may be zeros and still parse."""
    try:
        if _ZEROED_END.fullmatch(data[-2:]):
            raise DecodeError("the graph is cut or damaged: it ends in zeros")
        return parse_graph(data)
    except DecodeError as error:  # `verify` then reports it with the file, as it does a cut .json
        raise ChecksumError(error.problem, hint="Fetch or export the model again.") from error


def weight_variables(graph: FluidGraph) -> dict[str, Variable]:
    """The variables that have a record."""
    found: dict[str, Variable] = {}
    for block in graph.blocks:
        for name, variable in block.variables.items():
            if variable.persistable and variable.dtype is not None:
                found.setdefault(name, variable)
    return dict(sorted(found.items()))


def read_header(file: BinaryIO) -> Record:
    """The record of a file that has one."""
    if is_selected_rows(file):
        raise selected_rows()
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    record = _read_record(file, size)
    if file.tell() < size:
        raise ChecksumError(f"the weight file is too long: {size - file.tell():,} bytes follow its values")
    return record


def is_selected_rows(file: BinaryIO) -> bool:
    """Such a file has a count of rows, their numbers and a height where a tensor's has its LoD."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(12)
    at = 20 + 8 * int.from_bytes(start[4:], "little")
    if start[:4] != bytes(4) or at >= size:
        return False
    file.seek(at)
    return bool(_TENSOR_START.match(file.read(9))) and not _is_one_record(file, size)


def _is_one_record(file: BinaryIO, size: int) -> bool:
    file.seek(0)
    try:
        _read_record(file, size)
    except DecodeError:
        return False
    return file.tell() == size


def selected_rows() -> UnsupportedError:
    return UnsupportedError(
        "this file holds Paddle's SelectedRows, some rows of a sparse table, and no dense tensor",
        features=["SelectedRows"],
        hint="Read it with paddle.load, and store the dense table with hubdesc.pack.",
    )


def read_records(file: BinaryIO) -> Iterator[Record]:
    """The records of a file that has them end to end, without names and without a count."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    while file.tell() < size:
        yield _read_record(file, size)


def _read_record(file: BinaryIO, size: int) -> Record:
    """Leaves the file at the record's end."""

    def require(count: int) -> int:
        if count > size - file.tell():
            raise ChecksumError("the weight file is cut: it ends inside its header")
        return count

    def unpack(layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, file.read(require(struct.calcsize(layout))))

    version, levels = unpack("<IQ")
    if version != 0 or levels > _MOST_LOD_LEVELS:
        raise ChecksumError("this is no Fluid weight file, or its header is damaged")
    for _ in range(levels):
        file.seek(require(*unpack("<Q")), os.SEEK_CUR)
    version, length = unpack("<II")
    if version != 0 or length > _LARGEST_TENSOR_DESC:
        raise ChecksumError("the weight file's header is damaged")
    header, declared = file.read(require(length)), TensorDesc()
    try:
        is_sound = parse(declared, header).HasField("data_type")
    except DecodeError:
        is_sound = False
    if not is_sound:
        raise ChecksumError("the weight file's header is damaged")
    shape, dtype = tuple(declared.dims), STORED_DTYPES.get(declared.data_type)
    if dtype is None or not is_array_shape(shape):
        raise DecodeError(f"no tensor has the type number {declared.data_type} and the shape {list(shape)}")
    needed, present = byte_size(shape, dtype), size - file.tell()
    if present < needed:
        raise ChecksumError(f"the weight file is cut: it has {present:,} bytes of values, not {needed:,}")
    return file.seek(needed, os.SEEK_CUR) - needed, shape, dtype
