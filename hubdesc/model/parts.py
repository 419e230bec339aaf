"""Which part of a model, and of each of its tensors, this rank holds. Nothing here talks to another rank."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import paddle

from hubdesc.descriptor.dtypes import Shape
from hubdesc.descriptor.manifest import Cut
from hubdesc.errors import UnsupportedError, bullets
from hubdesc.model import internals
from hubdesc.model.internals import Layer, Tensor
from hubdesc.model.tensors import Array

_GATHER_SHARDED = (
    "Gather it with paddle.distributed.sharding.save_group_sharded_model, whose file hubdesc.load opens. "
    "Restore before you call group_sharded_parallel."
)
_GATHER_SLICES = (
    "Gather them with paddle.distributed.all_gather into a plain model, and save that. A slice over Fleet's "
    "tensor-parallel group is understood if you set its `split_axis`."
)
# Paddle's accumulators that are one number for a whole parameter.
_SCALAR_SLOTS = ("beta1_pow_acc", "beta2_pow_acc", "m")


@dataclass(frozen=True)
class Part:
    """One block of a tensor that is cut into a grid. Ranks with the same block and term are replicas."""

    shape: Shape  # of the whole
    grid: Shape  # the number of blocks along each axis
    block: Shape | None  # this rank's place in the grid, if it has one
    term: Shape = ()  # the whole is the sum of the blocks with different terms
    by_layer: bool = False  # a layer computes on the slice, and Paddle does not know of the whole
    gathered: bool = False  # that layer joins its output again

    @classmethod
    def whole(cls, shape: Shape) -> Part:
        return cls(shape, (1,) * len(shape), (0,) * len(shape))

    @property
    def cut(self) -> Cut:
        return Cut(self.grid, self.by_layer, self.gathered)

    @property
    def index(self) -> tuple[Any, ...]:
        """As in Paddle, the last blocks of an uneven cut are the short ones."""
        cuts = zip(self.shape, self.grid, self.block or (), strict=True)
        steps = [(size, -(-size // count), at) for size, count, at in cuts]
        return (*(slice(min(at * step, size), min((at + 1) * step, size)) for size, step, at in steps), ...)

    @property
    def own_shape(self) -> Shape:
        return tuple(run.stop - run.start for run in self.index[:-1])

    def of(self, whole: Array) -> Array:
        """The first term of a sum takes it all."""
        if self.block is None:
            return np.empty(0, whole.dtype)
        own: Array = whole[self.index]
        return np.zeros_like(own) if any(self.term) else own


@dataclass
class Share:
    """How this rank's model differs from the plain one."""

    parts: dict[str, Part] = field(default_factory=dict)
    stages: int = 1
    # The prefixes of a pipeline's sublayers in the plain order, and those that only other stages have.
    pipelined: tuple[str, ...] = ()
    elsewhere: tuple[str, ...] = ()
    unknown: dict[str, str] = field(default_factory=dict)  # slices that cannot be placed, and why
    sharding_stage: int | None = None

    @property
    def is_partial(self) -> bool:
        return bool(self.parts) or self.stages > 1

    def refuse_sharded(self) -> None:
        refuse_stage(self.sharding_stage)

    def refuse_unknown(self) -> None:
        if self.unknown:
            raise UnsupportedError(
                "this rank has only a part of these tensors, and hubdesc cannot tell which:"
                + bullets(self.unknown),
                features=self.unknown,
                hint=_GATHER_SLICES,
            )


def refuse_stage(stage: int | None) -> None:
    if stage:
        feature = f"sharding stage {stage}"
        problem = f"{feature} (group_sharded_parallel) is not supported: each rank has only a part"
        raise UnsupportedError(problem, features=[feature], hint=_GATHER_SHARDED)


def find_share(layers: Sequence[tuple[str, Layer]], tensors: Mapping[str, Tensor]) -> Share:
    share, slicings = Share(), dict[int, tuple[Any, int, bool]]()
    prefixes = {prefix for prefix, _ in layers}
    for prefix, layer in layers:
        share.sharding_stage = share.sharding_stage or internals.sharding_stage(layer)
        if (stages := internals.stage_count(layer)) > 1:
            share.stages = stages
            share.pipelined += tuple(f"{prefix}{key}." for key in internals.pipeline_keys(layer))
        parameters, buffers, *_ = internals.slots(layer)
        for key, tensor in (parameters | buffers).items():
            if tensor is not None and (slicing := internals.slicing(layer, key, tensor)):
                slicings.setdefault(id(tensor), (*slicing, vars(layer).get("gather_output") is True))
    share.elsewhere = tuple(prefix for prefix in share.pipelined if prefix not in prefixes)
    for name, tensor in tensors.items():
        share.sharding_stage = share.sharding_stage or internals.sharding_stage(tensor)
        try:
            part = placed_part(tensor) if _is_placed(tensor) else _slice(tensor, slicings.get(id(tensor)))
            if part:
                share.parts[name] = part
        except UnsupportedError as error:
            share.unknown[name] = error.problem
    return share


def _is_placed(tensor: Tensor) -> bool:
    return isinstance(tensor, paddle.Tensor) and tensor.is_dist()


def _slice(tensor: Tensor, slicing: tuple[Any, int, bool] | None) -> Part | None:
    if getattr(tensor, "no_sync", False):
        raise UnsupportedError("it is marked no_sync, so each rank has other values, as experts do")
    if slicing is None:
        if getattr(tensor, "is_distributed", False):
            raise UnsupportedError("it is marked is_distributed, but its axis or its group is not known")
        return None
    (group, axis, gathered), axes = slicing, range(tensor.ndim)
    if group.nranks < 2:
        return None
    grid = tuple(group.nranks if each == axes[axis] else 1 for each in axes)
    block = tuple(group.rank if each == axes[axis] else 0 for each in axes)
    shape = tuple(map(math.prod, zip(tensor.shape, grid, strict=True)))
    return Part(shape, grid, block, by_layer=True, gathered=gathered)


def placed_part(tensor: Tensor) -> Part:
    """Of an auto-parallel tensor."""
    mesh, rank = tensor.process_mesh, paddle.distributed.get_rank()
    is_here = rank in mesh.process_ids
    place = np.unravel_index(mesh.process_ids.index(rank) if is_here else 0, mesh.shape)
    grid, block, term = [1] * tensor.ndim, [0] * tensor.ndim, []
    for placement, count, at in zip(tensor.placements, mesh.shape, map(int, place), strict=False):
        if count > 1 and placement.is_shard() and grid[placement.get_dim()] == 1:
            grid[placement.get_dim()], block[placement.get_dim()] = count, at
            is_known = internals.is_plain_shard(placement)
        elif count > 1 and placement.is_partial():
            term.append(at)
            is_known = internals.is_sum(placement)
        else:
            is_known = count == 1 or placement.is_replicated()
        if not is_known:
            raise UnsupportedError(f"it is placed as {tensor.placements}; use paddle.distributed.reshard")
    part = Part(tuple(tensor.shape), tuple(grid), tuple(block) if is_here else None, tuple(term))
    local = internals.local_value(tensor) if is_here and internals.has_values(tensor) else None
    if local is not None and tuple(local.shape) != part.own_shape:
        raise UnsupportedError(f"its piece has the shape {list(local.shape)}, not {list(part.own_shape)}")
    return part


def state_part(param: Part | None, slot: str, tensor: Tensor) -> Part | None:
    """An optimizer's state is cut as its parameter is, unless it is auto-parallel and says so itself."""
    if _is_placed(tensor):
        return placed_part(tensor)
    if param is None or not param.by_layer or slot in _SCALAR_SLOTS:
        return None
    shape, own = tuple(tensor.shape), param.own_shape
    if shape[-len(own) :] == own:
        stack = Part.whole(shape[: -len(own)])  # ASGD keeps several gradients
        block = (*(stack.block or ()), *(param.block or ()))
        return dataclasses.replace(
            param, shape=stack.shape + param.shape, grid=stack.grid + param.grid, block=block
        )
    if math.prod(shape) == 1:
        return None
    raise UnsupportedError(
        f"the optimizer's {slot} has the shape {list(shape)}, so it is not cut as its parameter is",
        features=[slot],
        hint="Leave out optimizer=.",
    )
