"""Which of a model's tensors are a base's, once those are transposed, split, reshaped or cast.

The values alone tell, so it does not matter how or where the model was restored.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from hubdesc.descriptor.dtypes import Shape, is_floating, numpy_dtype
from hubdesc.descriptor.manifest import Change
from hubdesc.errors import DecodeError
from hubdesc.formats.shards import tensor_digest
from hubdesc.formats.weights import Array, TensorLocation, TensorSource

_BLOCKS = (1, 3)  # whole, or as query, key and value
_CHANGES = [
    Change(block, count, turned) for count in _BLOCKS for block in range(count) for turned in (False, True)
]
_SAMPLED = 64  # so many values are compared before a tensor is converted and hashed


class Likeness(NamedTuple):
    name: str  # in the base
    change: Change
    stored_digest: bytes  # of the base's tensor
    dtype: str  # of what the change makes of it
    digest: bytes


def find_likenesses(own: Mapping[str, TensorSource], base: Mapping[str, TensorSource]) -> dict[str, Likeness]:
    offered = {_count(tensor) / blocks for tensor in base.values() for blocks in _BLOCKS}
    wanted: dict[int, dict[tuple[str, bytes], list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, tensor in own.items():
        if (count := _count(tensor)) and count in offered:
            wanted[count][tensor.dtype, _sample(tensor.read()).tobytes()].append(name)
    found: dict[str, Likeness] = {}
    digests: dict[str, bytes] = {}
    for there, tensor in base.items():
        changes = [c for c in _CHANGES if c.suits(tensor.shape) and _count(tensor) // c.blocks in wanted]
        if not changes:
            continue
        stored = tensor.read()
        for change in changes:
            values = change(stored)
            for dtype, names in _alike(values, wanted[values.size]):
                if names := [name for name in names if name not in found]:
                    digests |= {n: tensor_digest(own[n].read()) for n in names if n not in digests}
                    digest = tensor_digest(_cast(values, dtype))
                    likeness = Likeness(there, change, tensor_digest(stored), dtype, digest)
                    found |= {name: likeness for name in names if digests[name] == digest}
    return found


def _alike(values: Array, wanted: Mapping[tuple[str, bytes], list[str]]) -> Iterator[tuple[str, list[str]]]:
    for dtype in sorted({dtype for dtype, _ in wanted}):
        if _may_cast(values.dtype.name, dtype):
            yield dtype, wanted.get((dtype, _cast(_sample(values), dtype).tobytes()), [])


def changed(at: TensorLocation, change: Change, shape: Shape, dtype: str) -> TensorLocation:
    """Where a borrowed tensor's values come from."""
    is_whole = change.suits(at.shape) and math.prod(at.shape) == math.prod(shape) * change.blocks
    if not is_whole or not _may_cast(at.dtype, dtype):
        raise DecodeError(f"the base's {at.dtype} {list(at.shape)} cannot become {dtype} {list(shape)}")
    return at.changed(change, shape, dtype)


def _may_cast(stored: str, dtype: str) -> bool:
    return stored == dtype or (is_floating(stored) and is_floating(dtype))


def _cast(values: Array, dtype: str) -> Array:
    with np.errstate(all="ignore"):
        return values.astype(numpy_dtype(dtype), order="C", copy=False)


def _count(tensor: TensorSource) -> int:
    return math.prod(tensor.shape)


def _sample(values: Array) -> Array:
    return values.flat[np.linspace(0, values.size - 1, _SAMPLED).astype(np.intp)]
