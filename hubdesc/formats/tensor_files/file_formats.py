"""The kinds of file that hold weights and no graph, each with its reader.

A reader only says where each array lies. Finding the file, shards with an index, choosing an entry, ties,
the digest and reading the values are the same for all.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Mapping
from io import BufferedReader
from typing import Any, NamedTuple

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from hubdesc.errors import DecodeError, UnsupportedError
from hubdesc.formats import kinds, shards, weight_files
from hubdesc.formats.pickled.arrays import StoredArray
from hubdesc.formats.pickled.objects import parse
from hubdesc.formats.tensor_files.torch_files import read_torch
from hubdesc.formats.weights import TensorLocation, cut_short
from hubdesc.frozen import FrozenMap
from hubdesc.store.trees import Tree
from hubdesc.values.limits import too_large

FORMAT = "format"  # the key in safetensors' metadata that names the writer's framework
TORCH, NUMPY = "pt", "np"
_PADDLES = (NUMPY, "pd", "paddle")  # PaddleNLP goes through NumPy, where bfloat16 is uint16


class Parsed(NamedTuple):
    value: Any  # each tensor's `StoredArray` by name, or in a nested format any plain value that holds some
    metadata: Mapping[str, Any] = FrozenMap()  # for `extra_info`
    is_torch: bool = False  # whether the file says that its weights are in PyTorch's layout
    pickled_names: Collection[str] = ()  # the classes and functions that its own library would run
    damage: str | None = None  # what is wrong with the file, though its tensors can be read


class FileFormat(NamedTuple):
    name: str  # as `inspect` shows it. It goes into the digest
    read: Callable[[Tree, str, BufferedReader, int], Parsed]  # the last argument is `max_bytes`
    is_nested: bool = False  # it may hold several models, optimizers and plain values, or no model at all
    # In a folder it counts only if no other model is found, so that a new format makes no folder ambiguous.
    is_last_resort: bool = False


def _read_pickle(tree: Tree, path: str, file: BufferedReader, max_bytes: int) -> Parsed:
    names: set[str] = set()
    value = parse(file, path, max_bytes, unknown=names)
    end = file.tell()
    unread = file.seek(0, os.SEEK_END) - end
    damage = f"{unread:,} more bytes follow the pickle's {end:,}, and are not read" if unread else None
    return Parsed(value, pickled_names=names, damage=damage)


def _read_record(tree: Tree, path: str, file: BufferedReader, max_bytes: int) -> Parsed:
    return Parsed({path: StoredArray(TensorLocation(path, *weight_files.read_header(file)), path)})


def _read_safetensors(tree: Tree, path: str, file: BufferedReader, max_bytes: int) -> Parsed:
    """The library checks the file, but would not say that it is cut."""
    length, size = int.from_bytes(file.read(8), "little"), os.fstat(file.fileno()).st_size
    if size < 8 + length:
        raise cut_short(size, 8 + length)
    if length > max_bytes:
        raise DecodeError(too_large(max_bytes))
    header = read_json(file.read(length), "the header")
    metadata = header.pop("__metadata__", None) or {}
    for name, entry in header.items():
        match entry:
            case {"dtype": str(code)} if code not in SAFETENSORS_CODES.values():
                problem = f"hubdesc reads no tensors of dtype {code[:20]}"
                raise UnsupportedError(problem, path=name, features=[code])
            case {"data_offsets": [_, int(end)]} if size < 8 + length + end:
                raise cut_short(size, 8 + length + end)
    index = shards.read_index(tree.root, path)
    writer = metadata.pop(FORMAT, None)
    if writer in _PADDLES:
        index |= {n: at._replace(dtype="bfloat16") for n, at in index.items() if at.dtype == "uint16"}
    return Parsed({name: StoredArray(at) for name, at in index.items()}, metadata, is_torch=writer == TORCH)


def _read_torch(tree: Tree, path: str, file: BufferedReader, max_bytes: int) -> Parsed:
    value, names = read_torch(path, file, max_bytes)
    return Parsed(value, is_torch=True, pickled_names=names)


# By what `kinds.kind_of_file` makes of a file.
FORMATS = {
    kinds.PICKLE: FileFormat("pdparams", _read_pickle, is_nested=True),
    kinds.SAFETENSORS: FileFormat("safetensors", _read_safetensors),
    kinds.RECORD: FileFormat("weight files", _read_record),
    kinds.PYTORCH: FileFormat("pytorch", _read_torch, is_nested=True, is_last_resort=True),
}


def read_json(data: bytes, what: str) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DecodeError(f"{what} is cut or damaged: {error}") from error
    if not isinstance(value, dict):
        raise DecodeError(f"{what} is no JSON object")
    return value
