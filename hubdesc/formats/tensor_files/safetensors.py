"""A safetensors file that another program wrote."""

from __future__ import annotations

import os

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from hubdesc.errors import ChecksumError, DecodeError, UnsupportedError
from hubdesc.formats import shards
from hubdesc.formats.foreign import ForeignContents
from hubdesc.formats.pickled.arrays import StoredArray
from hubdesc.formats.tensor_files.parts import read_json
from hubdesc.values.limits import too_large

FORMAT = "format"  # the key in the metadata that names the writer's framework
TORCH, NUMPY = "pt", "np"
_PADDLES = (NUMPY, "pd", "paddle")  # PaddleNLP goes through NumPy, where bfloat16 is uint16


def read_safetensors(contents: ForeignContents, path: str) -> tuple[dict[str, StoredArray], dict[str, str]]:
    """The tensors and the metadata. The library checks the file, but would not say that it is cut."""
    with contents.parsing(path) as file:
        length, size = int.from_bytes(file.read(8), "little"), os.fstat(file.fileno()).st_size
        _require(8 + length, size)
        if length > contents.options.max_bytes:
            raise DecodeError(too_large(contents.options.max_bytes))
        header = read_json(file.read(length), "the header")
        metadata = header.pop("__metadata__", None) or {}
        for name, entry in header.items():
            match entry:
                case {"dtype": str(code)} if code not in SAFETENSORS_CODES.values():
                    problem = f"hubdesc reads no tensors of dtype {code[:20]}"
                    raise UnsupportedError(problem, path=name, features=[code])
                case {"data_offsets": [_, int(end)]}:
                    _require(8 + length + end, size)
        index = shards.read_index(contents.tree.root, path)
    if metadata.get(FORMAT) in _PADDLES:
        index |= {n: at._replace(dtype="bfloat16") for n, at in index.items() if at.dtype == "uint16"}
    return {name: StoredArray(location) for name, location in index.items()}, metadata


def _require(needed: int, size: int) -> None:
    if size < needed:
        raise ChecksumError(
            f"the file is cut: it has {size:,} bytes, and needs at least {needed:,}",
            hint="Fetch or save it again.",
        )
