"""Private Paddle APIs of Fleet and of auto-parallel tensors."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from typing import Any

import paddle
from paddle import distributed
from paddle.base import core
from paddle.distributed import fleet
from paddle.distributed.auto_parallel.api import _ShardOptimizer
from paddle.distributed.communication.group import _get_global_group
from paddle.distributed.fleet import meta_parallel
from paddle.distributed.fleet.meta_optimizers.dygraph_optimizer import dygraph_sharding_optimizer as stage_1
from paddle.distributed.fleet.meta_optimizers.dygraph_optimizer import hybrid_parallel_optimizer as hybrid
from paddle.distributed.fleet.meta_parallel import PipelineLayer, SharedLayerDesc, get_rng_state_tracker
from paddle.distributed.fleet.meta_parallel.meta_parallel_base import MetaParallelBase
from paddle.distributed.fleet.meta_parallel.parallel_layers.pp_layers import PipelineLayerChunk
from paddle.distributed.fleet.meta_parallel.sharding import (
    group_sharded_optimizer_stage2,
    group_sharded_stage2,
    group_sharded_stage3,
)
from paddle.distributed.fleet.utils import sequence_parallel_utils
from paddle.distributed.fleet.utils.mix_precision_utils import MixPrecisionLayer, MixPrecisionOptimizer

Tensor = Any
Layer = Any

MODEL_WRAPPERS = (paddle.DataParallel, MetaParallelBase, MixPrecisionLayer)
_OPTIMIZER_WRAPPERS = (
    hybrid.HybridParallelOptimizer,
    stage_1.DygraphShardingOptimizer,
    stage_1.DygraphShardingOptimizerV2,
    MixPrecisionOptimizer,
    _ShardOptimizer,
)
_SLICED = {
    meta_parallel.VocabParallelEmbedding: {"weight": 0},
    meta_parallel.ColumnParallelLinear: {"weight": 1, "bias": 0},
    meta_parallel.RowParallelLinear: {"weight": 0},
    sequence_parallel_utils.ColumnSequenceParallelLinear: {"weight": 1, "bias": 0},
    sequence_parallel_utils.RowSequenceParallelLinear: {"weight": 0},
}
_STAGES = {
    group_sharded_optimizer_stage2.GroupShardedOptimizerStage2: 2,
    group_sharded_stage2.GroupShardedStage2: 2,
    group_sharded_stage3.GroupShardedStage3: 3,
}
_SHARDERS = frozenset({stage_1.DygraphShardingOptimizer, stage_1.DygraphShardingOptimizerV2, *_STAGES})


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


def _chain(optimizer: Any) -> Iterator[Any]:
    yield optimizer
    while isinstance(optimizer, _OPTIMIZER_WRAPPERS):
        yield (optimizer := optimizer._inner_opt)


def is_fleets(optimizer: Any) -> bool:
    return any(isinstance(each, hybrid.HybridParallelOptimizer) for each in _chain(optimizer))


def inner_optimizer(optimizer: Any) -> Any:
    return [*_chain(optimizer)][-1]


def inner_clip(clip: Any) -> Any:
    """Fleet wraps a clip by the global norm, to sum that norm over the ranks."""
    while isinstance(clip, hybrid.HybridParallelClipGrad):
        clip = clip._clip
    return clip


def sharders_of(optimizer: Any) -> list[Any]:
    """The wrappers that divide its state. An optimizer has no reference to them, so they are looked for."""
    found = [each for each in _chain(optimizer) if type(each) in _SHARDERS or sharding_stage(each)]
    if found or distributed.get_world_size() < 2:
        return found
    inner = inner_optimizer(optimizer)
    return [
        each
        for each in gc.get_objects()
        if type(each) in _SHARDERS
        and inner_optimizer(vars(each).get("_optim", vars(each).get("_inner_opt"))) is inner
    ]


def sharding_stage(thing: Any) -> int | None:
    """2 or 3 for a wrapper that `group_sharded_parallel` makes, or a parameter that it has flattened."""
    if isinstance(thing, paddle.Tensor):
        return 3 if hasattr(thing, "fw_storage") else None
    return next((stage for cls, stage in _STAGES.items() if isinstance(thing, cls)), None)


def flattening_option(optimizer: Any, sharders: list[Any]) -> str | None:
    """The setting of stage 1 under which the state belongs to buffers and not to parameters."""
    if any(isinstance(each, stage_1.DygraphShardingOptimizerV2) for each in sharders):
        return "split_param"
    settings = [vars(each) for each in sharders]
    options = [name for name in ("tensor_fusion", "comm_overlap") if any(s.get(name) for s in settings)]
    is_fused = getattr(inner_optimizer(optimizer), "enable_tensor_fusion", False)
    return options[0] if options else "enable_tensor_fusion" if is_fused else None


def sharding_degree() -> int:
    groups = getattr(fleet.fleet, "_hcg", None)
    return int(groups.get_sharding_parallel_world_size()) if groups else 1


def spread_new_state(draft: Any) -> None:
    """Have an optimizer cut each accumulator of an auto-parallel parameter as soon as it has made it.

    Paddle makes them whole, and cuts them in the first step.
    """
    shard, own = getattr(draft, "_shard_fn", None), type(draft)._add_accumulator
    is_staged = isinstance(
        shard, distributed.ShardingStage1 | distributed.ShardingStage2 | distributed.ShardingStage3
    )

    def add_accumulator(name: str, param: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        whole = own(draft, name, param, *arguments, **keywords)
        if not param.is_dist() or whole.is_dist() or whole.shape != param.shape or whole.size == 1:
            return whole
        if shard and is_staged and param.shape[0] != 1:
            cut = shard(name, param, whole)
        else:
            placements = [distributed.Replicate() if p.is_partial() else p for p in param.placements]
            cut = distributed.shard_tensor(whole, param.process_mesh, placements)
        cut.name = whole.name
        draft._accumulators[name if draft._name is None else f"{draft._name}_{name}"][param.name] = cut
        return cut

    draft._add_accumulator = add_accumulator


def tracked_states() -> dict[str, list[Any]]:
    """The generators of Fleet's tracker, which gives each rank its own dropout inside sliced layers."""
    tracker = get_rng_state_tracker()
    return dict(tracker.get_states_tracker()) if tracker.states_ else {}


def set_tracked_states(states: dict[str, list[Any]]) -> None:
    get_rng_state_tracker().set_states_tracker(states)
