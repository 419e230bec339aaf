"""How stored values get into a model's tensors."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle

from hubdesc.descriptor.dtypes import Shape, numpy_dtype
from hubdesc.formats.weights import Reader
from hubdesc.model import internals
from hubdesc.model.internals import Tensor
from hubdesc.model.parts import Part
from hubdesc.model.tensors import Array, dtype_name, memory_of, scope_array, to_array, to_tensor


class Conversion(NamedTuple):
    """What happens to stored values on their way. The shape and dtype are the model's, where they differ."""

    transposed: bool = False
    shape: Shape | None = None
    dtype: str | None = None
    part: Part | None = None  # of the whole, which is all that this rank takes


AS_STORED = Conversion()


class Target(NamedTuple):
    name: str
    tensor: Tensor
    source: str
    conversion: Conversion


def read_block(target: Target, reader: Reader) -> Array:
    """The stored values that the target takes, turned its way but not yet cast."""
    values = reader.read(target.source)
    if target.conversion.transposed:
        values = values.T
    if target.conversion.part:
        return target.conversion.part.of(values)
    return values if target.conversion.shape is None else values[_corner(target.conversion.shape)]


def _corner(shape: Sequence[int]) -> tuple[Any, ...]:
    return (*map(slice, shape), ...)


def fill_tensors(targets: Sequence[Target], reader: Reader) -> list[str]:
    """Fill each tensor in its own memory, so that its views follow it.

    Returns the names that had to get other memory, because theirs is shared and the values disagree.
    """
    memory = {t.name: block for t in targets if (block := memory_of(t.tensor, strided=True)) is not None}
    shared = _overlapping(memory)
    direct = {
        target.source: target
        for target in targets
        if target.conversion == AS_STORED and target.name in memory and target.name not in shared
        if memory[target.name].flags.c_contiguous
    }
    reader.read_into({source: memory[target.name] for source, target in direct.items()})
    others = [target for target in targets if direct.get(target.source) is not target]
    for target in reversed(others):  # so that parameters, which come first, prevail over their views
        if target.name in memory:
            _write(read_block(target, reader), memory[target.name])
        else:
            _fill_elsewhere(target, reader)
    return [t.name for t in others if t.name in shared and _parts_if_overwritten(t, memory[t.name], reader)]


def _write(block: Array, destination: Array) -> None:
    with np.errstate(all="ignore"):
        np.copyto(destination[_corner(block.shape)], block, casting="unsafe")


def _whole(target: Target, reader: Reader, present: Array | None) -> Array:
    """All the values that the target is to have. `present` is what it has, if it is resized."""
    block = read_block(target, reader)
    if target.conversion == AS_STORED:
        return block
    dtype = block.dtype if target.conversion.dtype is None else numpy_dtype(target.conversion.dtype)
    values = np.empty(block.shape, dtype) if present is None else present
    _write(block, values)
    return values


def _fill_elsewhere(target: Target, reader: Reader) -> None:
    """For a tensor that is on a device, or has no memory yet, or is auto-parallel."""
    tensor, part, present = target.tensor, target.conversion.part, None
    if tensor.is_dist():
        # A LazyGuard's initializer takes the pieces of an uneven cut for equal, and spoils the whole shape.
        is_filled_here = part and part.block is not None and target.conversion.shape is None
        if is_filled_here and not internals.has_values(tensor):
            whole = paddle.empty(tensor.shape, tensor.dtype)
            internals.adopt(
                tensor, paddle.distributed.shard_tensor(whole, tensor.process_mesh, tensor.placements)
            )
        internals.initialize(tensor)
        if internals.has_values(tensor):  # or this rank is not on its mesh
            fill_tensors([target._replace(tensor=internals.local_value(tensor))], reader)
        return
    if target.conversion.shape is not None:
        internals.initialize(tensor)
        present = to_array(tensor)
    values = _whole(target, reader, present)
    if not internals.has_values(tensor) or 0 in tensor.shape:
        internals.adopt(tensor, to_tensor(values))
    elif tensor.place.is_cpu_place():
        internals.adopt(tensor, to_tensor(values, tensor.place))
    elif tensor.is_contiguous():
        tensor.set_value(to_tensor(values, tensor.place))  # in place: cuDNN's RNN weights are views
    else:
        tensor.detach()[...] = to_tensor(values, tensor.place)


def _parts_if_overwritten(target: Target, memory: Array, reader: Reader) -> bool:
    values = _whole(target, reader, None if target.conversion.shape is None else memory.copy())
    bits = f"u{values.itemsize}"
    if np.array_equal(values.view(bits), memory.view(bits)):
        return False
    internals.adopt(target.tensor, to_tensor(values, target.tensor.place))
    return True


def _overlapping(memory: dict[str, Array]) -> set[str]:
    """The arrays whose extent meets another's, or that may repeat an element."""
    shared = {name for name, array in memory.items() if not array.flags.c_contiguous}
    blocks: dict[str, Any] = {name: array.base for name, array in memory.items()}
    starts = {name: ctypes.addressof(block) for name, block in blocks.items()}
    reach, reaching = 0, ""
    for name in sorted(starts, key=starts.__getitem__):
        if starts[name] < reach:
            shared |= {name, reaching}
        if (end := starts[name] + len(blocks[name])) > reach:
            reach, reaching = end, name
    return shared


def fill_scope(targets: Sequence[Target], reader: Reader) -> None:
    for target in targets:
        present = None
        if target.conversion.shape is not None:
            present = scope_array(internals.scope_values(target.name), dtype_name(target.tensor.dtype))
        with internals.dynamic_mode():
            values = to_tensor(_whole(target, reader, present))
        internals.adopt(paddle.static.global_scope().var(target.name), values)
