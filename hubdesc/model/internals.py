"""Every private Paddle API of layers, Programs and tensors. A new Paddle release is checked here."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from operator import attrgetter
from typing import Any

import paddle
from paddle.base import core, framework
from paddle.base.framework import EagerParamBase
from paddle.distributed import fleet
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
from paddle.jit.dy2static.program_translator import ProgramCache, StaticFunction
from paddle.jit.pir_translated_layer import PirTranslatedLayer
from paddle.nn.utils.spectral_norm_hook import SpectralNorm
from paddle.nn.utils.weight_norm_hook import WeightNorm

from hubdesc.values import paddle_types

Tensor = Any
Layer = Any

MODEL_WRAPPERS = (paddle.DataParallel, MetaParallelBase, MixPrecisionLayer)


@functools.lru_cache(maxsize=1024)
def _is_wrapper(cls: type) -> bool:
    """By class, as this is asked of every sublayer."""
    return issubclass(cls, MODEL_WRAPPERS)


def unwrapped(layer: Layer) -> Layer:
    while _is_wrapper(type(layer)):  # type: ignore[arg-type]
        layer = layer._layers
    return layer


def slots(layer: Layer) -> tuple[dict[str, Tensor], dict[str, Tensor], set[str], dict[str, Layer]]:
    """A layer's own parameters, buffers, names of non-persistable buffers, and sublayers."""
    return layer._parameters, layer._buffers, layer._non_persistable_buffer_names_set, layer._sub_layers


def have_state_dict_hooks(layers: Iterable[Layer]) -> bool:
    return any(map(attrgetter("_state_dict_hooks"), layers))


def overriding(layers: Collection[Layer], method: str) -> list[Layer]:
    """Those whose class, or which themselves, have another method of this name than Paddle's Layer."""
    usual = getattr(paddle.nn.Layer, method)
    classes = {cls for cls in set(map(type, layers)) if getattr(cls, method) is not usual}
    return [layer for layer in layers if method in layer.__dict__ or type(layer) in classes]


def deriving_hooks(layer: Layer) -> list[Any]:
    """The hooks of `weight_norm`, `spectral_norm` and their like, which compute the attribute `.name`."""
    hooks = layer._forward_pre_hooks
    return [h for h in hooks.values() if hasattr(h, "compute_weight") and hasattr(h, "name")] if hooks else []


def is_spectral(hook: Any) -> bool:
    return isinstance(hook, SpectralNorm)


def is_weight_norm(hook: Any) -> bool:
    return isinstance(hook, WeightNorm)


def normalized_shape(layer: Layer) -> tuple[int, ...]:
    return tuple(layer._normalized_shape)


def derive_again(layer: Layer, hook: Any) -> None:
    stale = getattr(layer, hook.name)
    # Without a power iteration, which would move the stored vectors.
    fresh = hook.compute_weight(layer, False) if is_spectral(hook) else hook.compute_weight(layer)
    fresh.stop_gradient = stale.stop_gradient
    setattr(layer, hook.name, fresh)


def set_all_attributes(param: Tensor, values: Mapping[str, Any]) -> None:
    """For a Layer's parameter, around Tensor.__setattr__, which costs more than all the rest of `apply`."""
    if param.stop_gradient == values["trainable"]:
        param.stop_gradient = not values["trainable"]
    state = param.__dict__
    state["optimize_attr"] = {"learning_rate": values["learning_rate"], **values["optimize_attr"]}
    state["regularizer"] = values["regularizer"]
    state["gradient_clip_attr"] = values["clip"]
    state["need_clip"] = values["need_clip"]
    state["do_model_average"] = values["do_model_average"]


def initializer_attribute(field: str) -> str:
    return "_std_dev" if field == "std" else f"_{field}"


def as_general_place(place: Any) -> Any:
    """As a tensor's `place` is, whatever its device."""
    general = core.Place()
    general.set_place(place)
    return general


PRELU_SLOT = "_weight"
REGULARIZER_ATTRIBUTES = {"coeff": "_coeff"}
PLACES: dict[str, Any] = {name: getattr(core, name) for name in paddle_types.PLACES if hasattr(core, name)}
DataType: Any = core.DataType
VarType: Any = core.VarDesc.VarType

OldProgram: Any = framework.Program
OldParameter: Any = framework.Parameter
OLD_DENSE_TENSOR: Any = core.VarDesc.VarType.DENSE_TENSOR


def dynamic_mode() -> Any:
    """A context in which tensors can be made while the process is in static mode."""
    return nullcontext() if paddle.in_dynamic_mode() else paddle.base.dygraph.guard()


@contextmanager
def global_mode_kept() -> Iterator[None]:
    """Undo what `Layer.train()` and `Layer.eval()` do to the whole process."""
    tracer = framework._dygraph_tracer()
    training = tracer._train_mode
    try:
        yield
    finally:
        tracer._train_mode = training


def parameter_from(tensor: Tensor) -> Tensor:
    return EagerParamBase.from_tensor(tensor)


def has_values(tensor: Tensor) -> bool:
    return bool(tensor._is_initialized()) or 0 in tensor.shape


def copy_to_host(tensor: Tensor) -> Tensor:
    """Only its own elements. `contiguous()` would part a view from its base, even through `detach()`."""
    with dynamic_mode():  # in static mode Paddle crashes
        return tensor._copy_to(paddle.CPUPlace(), True)


def adopt(tensor: Tensor, source: Tensor) -> None:
    """Give `tensor` the memory of `source`, and call off a LazyGuard's initializer."""
    tensor.get_tensor()._share_data_with(source.get_tensor())
    if getattr(tensor, "_init_func", None) is not None:
        tensor._init_func = None


def follow(tensor: Tensor, leader: Tensor) -> None:
    """From now on `tensor` has the values of `leader`, even if that gets other memory."""
    if has_values(leader):
        leader._share_underline_tensor_to(tensor)
        tensor._init_func = None


def initialize(tensor: Tensor) -> None:
    """Run the initializer that a LazyGuard put off. The user's own `initialize()` still works after it."""
    initializer = getattr(tensor, "_init_func", None)
    if initializer is not None and not has_values(tensor):
        initializer(tensor, None)


def scope_values(name: str) -> Any:
    """A Program's values live in the global scope. None until its startup program has run."""
    variable = paddle.static.global_scope().find_var(name)
    return variable.get_tensor() if variable and variable.get_tensor()._is_initialized() else None


def scope_dtype(scope_tensor: Any) -> Any:
    return scope_tensor._dtype()


def current_place() -> Any:
    return paddle.framework._current_expected_place()


def compiled_forwards(layers: Collection[Layer]) -> list[Any]:
    """The `forward` methods of which `to_static` has made programs."""
    classes = {
        cls
        for cls in set(map(type, layers))
        if isinstance(inspect.getattr_static(cls, "forward"), StaticFunction)
    }
    forwards = [layer.forward for layer in layers if "forward" in layer.__dict__ or type(layer) in classes]
    return [each for each in forwards if isinstance(each, StaticFunction) and len(each._program_cache)]


def compile_anew(forward: Any) -> None:
    # A pending backward pass needs the old programs, and Paddle finds executors by a program's id.
    vars(forward).setdefault("_retired_caches", []).append(forward._program_cache)
    forward._program_cache = ProgramCache()


FROM_JIT_LOAD = (PirTranslatedLayer, paddle.jit.TranslatedLayer)


def is_from_jit_load(layer: Layer) -> bool:
    return isinstance(layer, PirTranslatedLayer)


# Layers whose forward pass moves some of their tensors.

# By slots and not by class, which covers a user's own batch norm too. The second is a quantizer's range.
STATISTIC_SLOTS = (("_mean", "_variance"), ("_scale", "_state", "_accum"))

_FLAG = "_use_global_stats"
_FREE_FLAG = "_use_global_stats_when_free"
# SyncBatchNorm has the flag too, and ignores it.
_OBEYING_THE_FLAG = (paddle.nn.BatchNorm.forward, paddle.nn.BatchNorm2D.forward)


def with_flag(layers: Iterable[Layer]) -> list[Layer]:
    """Only these can hold their statistics."""
    return [layer for layer in layers if _FLAG in layer.__dict__]


def holds_statistics(layer: Layer) -> bool | None:
    """None for a layer that neither holds them nor was ever released."""
    state = layer.__dict__
    if state.get(_FLAG):
        return True
    return False if _FREE_FLAG in state else None


def hold_statistics(layer: Layer, held: bool) -> None:
    state = layer.__dict__
    # To BatchNorm2D and its kin, False means the batch's statistics even in eval mode.
    usual = False if isinstance(layer, paddle.nn.BatchNorm) else None
    free = state.setdefault(_FREE_FLAG, usual if state.get(_FLAG) else state.get(_FLAG))
    state[_FLAG] = True if held else free
    for hooks in (layer._forward_pre_hooks, layer._forward_post_hooks):
        for key in [k for k, hook in hooks.items() if isinstance(getattr(hook, "__self__", None), _EvalMode)]:
            del hooks[key]
    if held and type(layer).forward not in _OBEYING_THE_FLAG:
        mode = _EvalMode()
        first = layer.register_forward_pre_hook(mode.enter)._hook_id
        layer._forward_pre_hooks.move_to_end(first, last=False)  # ahead of spectral_norm's
        layer.register_forward_post_hook(mode.leave)


class _EvalMode:
    """Hooks that run one layer in eval mode. `train()` sets a sublayer's mode without asking it."""

    was_training = False

    def enter(self, layer: Layer, inputs: Any) -> None:
        self.was_training, layer.training = layer.training, False

    def leave(self, layer: Layer, inputs: Any, outputs: Any) -> None:
        layer.training = self.was_training


# Fleet, and auto-parallel tensors.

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


def local_value(tensor: Tensor) -> Tensor:
    """This rank's piece of an auto-parallel tensor, in the same memory."""
    return tensor._local_value()


def is_sum(placement: Any) -> bool:
    return bool(placement.reduce_type() == paddle.distributed.ReduceType.kRedSum)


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
