"""Tensors in safetensors files."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import safetensors
from blake3 import blake3

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES, byte_size, is_array_shape, item_size
from hubdesc.errors import DecodeError
from hubdesc.formats.weights import Array, TensorLocation, TensorSource, bytes_of
from hubdesc.store import progress, system
from hubdesc.store.files import THREADS, digest_of

K = TypeVar("K")

MAX_SHARD_SIZE = 2_000_000_000

_DTYPE_NAMES = {code: name for name, code in SAFETENSORS_CODES.items()}
# safetensors reserves `__metadata__`, so that name, and each like it, gets one more underscore.
_RESERVED = re.compile(r"_*__metadata__")
_PIECE = 16 * 2**20
_CACHE_LINE = 64  # data that starts on one is read a tenth faster


def tensor_digest(array: Array) -> bytes:
    """Of a C-ordered array's bytes. Starting threads pays only for a large one."""
    memory = bytes_of(array)
    return blake3(memory, max_threads=THREADS if len(memory) > _PIECE else 1).digest()


def split(tensors: Mapping[K, TensorSource], max_shard_size: int) -> list[dict[K, TensorSource]]:
    """Fill shards in order. A tensor larger than the limit gets one of its own."""
    shards: list[dict[K, TensorSource]] = []
    filled = 0
    for name, tensor in tensors.items():
        size = tensor.size
        if not shards or filled + size > max_shard_size:
            shards.append({})
            filled = 0
        shards[-1][name] = tensor
        filled += size
    return shards


def in_file_order(tensors: Mapping[str, TensorSource]) -> list[str]:
    """Widest first, so that every tensor is aligned."""
    return sorted(tensors, key=lambda name: -item_size(tensors[name].dtype))


def write_shard(
    path: Path,
    tensors: Mapping[str, TensorSource],
    metadata: Mapping[str, str] | None = None,
    hash_file: Callable[[Path], bytes] = digest_of,
) -> bytes:
    """Write and flush the file, and return its digest.

    safetensors' own writer needs all of a file's tensors in memory at once. This one needs one, and
    has the disk at work while it is still writing.
    """
    ordered = [(name, tensors[name]) for name in in_file_order(tensors)]
    with path.open("xb") as file, ThreadPoolExecutor(1) as disk:
        file.write(_header(ordered, metadata))
        flushes: list[Future[None]] = []
        unflushed = 0

        def after_block(written: int) -> None:
            nonlocal unflushed
            progress.advance(written)
            unflushed += written
            if unflushed >= _PIECE and (not flushes or flushes[-1].done()):
                flushes.append(disk.submit(system.flush_descriptor, file.fileno()))
                unflushed = 0

        for _, tensor in ordered:
            tensor.write_to(file, after_block)
        file.flush()
        flushes.append(disk.submit(system.flush_descriptor, file.fileno()))
        digest = hash_file(path)
        for done in flushes:
            done.result()
    return digest


def _header(tensors: list[tuple[str, TensorSource]], metadata: Mapping[str, str] | None) -> bytes:
    entries: dict[str, object] = {"__metadata__": dict(metadata)} if metadata else {}
    offset = 0
    for name, tensor in tensors:
        end = offset + tensor.size
        key = f"_{name}" if _RESERVED.fullmatch(name) else name
        entries[key] = {
            "dtype": SAFETENSORS_CODES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": (offset, end),
        }
        offset = end
    text = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-(8 + len(text)) % _CACHE_LINE)
    return len(text).to_bytes(8, "little") + text


def read_index(root: Path, path: str) -> dict[str, TensorLocation]:
    """Where each of the file's tensors lies. safetensors checks that they fill it without gaps."""
    layouts = {}
    try:
        with safetensors.safe_open(root / path, "numpy", backend="pread") as file:
            for key in file.offset_keys():
                tensor = file.get_slice(key)
                layouts[key] = tuple(tensor.get_shape()), _DTYPE_NAMES.get(tensor.get_dtype(), "")
    except safetensors.SafetensorError as error:
        raise DecodeError(f"this is no sound safetensors file: {error}") from error
    distinct = set(layouts.values())
    if not all(dtype and is_array_shape(shape) for shape, dtype in distinct):
        raise DecodeError("a tensor has a dtype or a shape that hubdesc does not read")
    sizes = {layout: byte_size(*layout) for layout in distinct}
    offset = (root / path).stat().st_size - sum(map(sizes.__getitem__, layouts.values()))
    index = {}
    for key, layout in layouts.items():
        index[key[1:] if _RESERVED.fullmatch(key) else key] = TensorLocation(path, offset, *layout)
        offset += sizes[layout]
    return index
