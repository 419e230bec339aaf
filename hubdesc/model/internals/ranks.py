"""Private Paddle APIs of Fleet and of auto-parallel tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle
from paddle import distributed
from paddle.base import core
from paddle.distributed import fleet
from paddle.distributed.communication.group import _get_global_group
from paddle.distributed.fleet import meta_parallel
from paddle.distributed.fleet.meta_parallel import PipelineLayer, SharedLayerDesc
from paddle.distributed.fleet.meta_parallel.meta_parallel_base import MetaParallelBase
from paddle.distributed.fleet.meta_parallel.parallel_layers.pp_layers import PipelineLayerChunk
from paddle.distributed.fleet.meta_parallel.sharding import (
    group_sharded_optimizer_stage2,
    group_sharded_stage2,
    group_sharded_stage3,
)
from paddle.distributed.fleet.utils import sequence_parallel_utils
from paddle.distributed.fleet.utils.mix_precision_utils import MixPrecisionLayer

Tensor = Any
Layer = Any

MODEL_WRAPPERS = (paddle.DataParallel, MetaParallelBase, MixPrecisionLayer)
_SLICED = {
    meta_parallel.VocabParallelEmbedding: {"weight": 0},
    meta_parallel.ColumnParallelLinear: {"weight": 1, "bias": 0},
    meta_parallel.RowParallelLinear: {"weight": 0},
    sequence_parallel_utils.ColumnSequenceParallelLinear: {"weight": 1, "bias": 0},
    sequence_parallel_utils.RowSequenceParallelLinear: {"weight": 0},
}
SHARDING_STAGES = {
    group_sharded_optimizer_stage2.GroupShardedOptimizerStage2: 2,
    group_sharded_stage2.GroupShardedStage2: 2,
    group_sharded_stage3.GroupShardedStage3: 3,
}


def groups_around(model: Any) -> list[Any]:
    """The process group of each wrapper whose ranks act together. None is that of all ranks."""
    groups = []
    while isinstance(model, MODEL_WRAPPERS):
        if not isinstance(model, MixPrecisionLayer):
            groups.append(getattr(model, "group", None))
        model = model._layers
    return groups


def count_in_store(key: str, amount: int) -> int:
    """Add to a number in the store through which the ranks found each other."""
    return int(core.create_or_get_global_tcp_store().add(key, amount))


def bare_all_gather(tensor: Tensor, group: Any, count: int) -> Callable[[], object]:
    """A call that another thread can make, whatever mode Paddle is in by then. Its results are dropped."""
    process_group, results = (
        (group or _get_global_group()).process_group,
        [tensor.clone() for _ in range(count)],
    )
    return lambda: process_group.all_gather(results, tensor, True)


def local_value(tensor: Tensor) -> Tensor:
    """This rank's piece of an auto-parallel tensor, in the same memory."""
    return tensor._local_value()


def is_sum(placement: Any) -> bool:
    return bool(placement.reduce_type() == distributed.ReduceType.kRedSum)


def is_plain_shard(placement: Any) -> bool:
    return not hasattr(placement, "get_split_factor") or placement.get_split_factor() == 1


def slicing(layer: Layer, key: str, tensor: Tensor) -> tuple[Any, int] | None:
    """The group and the axis over which a tensor-parallel layer has cut its tensor `key`."""
    group = getattr(layer, "model_parallel_group", None)
    if getattr(tensor, "is_distributed", False) and hasattr(tensor, "split_axis"):
        groups = getattr(fleet.fleet, "_hcg", None)
        if group is None and groups and groups.get_model_parallel_world_size() > 1:
            group = groups.get_model_parallel_group()
        return group and (group, tensor.split_axis)
    # A weight that was put in later has no marks.
    axes = next((axes for cls, axes in _SLICED.items() if isinstance(layer, cls)), {}) if group else {}
    return (group, axes[key]) if key in axes else None


def stage_count(layer: Layer) -> int:
    return int(layer._num_stages) if isinstance(layer, PipelineLayer) else 1


def pipeline_keys(layer: Layer) -> list[str]:
    """The sublayers of all stages, as they are called and ordered in a pipeline of one stage."""
    shared = (each.layer_name for each in layer._layers_desc if isinstance(each, SharedLayerDesc))
    return [*dict.fromkeys(f"shared_layers.{key}" for key in shared), *map(str, range(layer._num_layers))]


def without_chunks(layer: Layer) -> dict[str, Layer]:
    """A pipeline's sublayers. Interleaving numbers them anew in each chunk, and lists shared ones again."""
    shared = {id(each) for each in layer.shared_layers.values()}
    found: dict[str, Layer] = {}
    for key, sublayer in layer._sub_layers.items():
        if isinstance(sublayer, PipelineLayerChunk):
            inner = sublayer._sub_layers.items()
            found |= {str(int(key) + int(at)): each for at, each in inner if id(each) not in shared}
        else:
            found[key] = sublayer
    return found


def sharding_stage(thing: Any) -> int | None:
    """2 or 3 for a wrapper that `group_sharded_parallel` makes, or a parameter that it has flattened."""
    if isinstance(thing, paddle.Tensor):
        return 3 if hasattr(thing, "fw_storage") else None
    return next((stage for cls, stage in SHARDING_STAGES.items() if isinstance(thing, cls)), None)
