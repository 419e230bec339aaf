"""Paddle's tensor record: a header, then the raw values. A weight file has one, a .pdiparams many."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

from hubdesc.descriptor.dtypes import byte_size, is_array_shape
from hubdesc.errors import ChecksumError, DecodeError
from hubdesc.programs.fluid.graph import DTYPES, FluidGraph, Variable
from hubdesc.values.envelope import parse
from hubdesc.wire.fluid_pb2 import TensorDesc

Record = tuple[int, tuple[int, ...], str]  # the offset, shape and dtype of the values

_MOST_LOD_LEVELS = 64
_LARGEST_TENSOR_DESC = 1024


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
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    record = _read_record(file, size)
    if file.tell() < size:
        raise ChecksumError(f"the weight file is too long: {size - file.tell():,} bytes follow its values")
    return record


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
    declared = parse(TensorDesc(), file.read(require(length)))
    shape, dtype = tuple(declared.dims), DTYPES.get(declared.data_type)
    if dtype is None or not is_array_shape(shape):
        raise DecodeError(f"no tensor has the type number {declared.data_type} and the shape {list(shape)}")
    needed, present = byte_size(shape, dtype), size - file.tell()
    if present < needed:
        raise ChecksumError(f"the weight file is cut: it has {present:,} bytes of values, not {needed:,}")
    return file.seek(needed, os.SEEK_CUR) - needed, shape, dtype
