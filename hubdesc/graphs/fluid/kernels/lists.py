"""Lists of tensors, which loops fill. A list is a tuple, with None where nothing was written."""

from __future__ import annotations

import numpy as np
import paddle

from hubdesc.graphs.fluid.kernels.common import (
    KERNELS,
    Settings,
    Tensor,
    constant,
    kernel,
    on_host,
    require,
)

_WIDEST_GAP = 2**20


def _place(index: Tensor) -> int:
    place = int(on_host(index).item())
    require(place >= 0, "the index is negative")
    return place


@kernel("write_to_array")
def write(op: Settings, x: Tensor, index: Tensor, items: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    place = _place(index)
    require(place - len(items) < _WIDEST_GAP, "the index lies far beyond the end of the list")
    return (*items[:place], *[None] * (place - len(items)), x, *items[place + 1 :])


@kernel("read_from_array")
def read(op: Settings, items: tuple[Tensor, ...], index: Tensor) -> Tensor:
    place = _place(index)
    require(place < len(items) and items[place] is not None, f"the list has no item {place}")
    return items[place]


@kernel("lod_array_length")
def length(op: Settings, items: tuple[Tensor, ...]) -> Tensor:
    return paddle.full([1], len(items), "int64")


@kernel("tensor_array_to_tensor")
def join(op: Settings, items: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
    require(len(items) and all(item is not None for item in items), "the list is empty, or has a gap")
    parts = [paddle.unsqueeze(item, op.axis) for item in items] if op.use_stack else list(items)
    return KERNELS["concat"](op, parts), constant(np.array([part.shape[op.axis] for part in parts], "int32"))
