"""Private Paddle APIs of optimizers, schedules, random generators and `paddle.Model`."""

from __future__ import annotations

import copy
import ctypes
import functools
import gc
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import paddle
from paddle import distributed
from paddle.base import core
from paddle.base.framework import default_main_program
from paddle.base.layer_helper import LayerHelper
from paddle.distributed.fleet.meta_optimizers.dygraph_optimizer import dygraph_sharding_optimizer as stage_1
from paddle.distributed.fleet.meta_optimizers.dygraph_optimizer import hybrid_parallel_optimizer as hybrid
from paddle.distributed.fleet.meta_parallel import get_rng_state_tracker
from paddle.optimizer import lr
from paddle.regularizer import WeightDecayRegularizer

from hubdesc.errors import UnsupportedError
from hubdesc.model.clips.internals import groups_of, inner_clip, inner_optimizer, parameters_of, wrappers_of
from hubdesc.model.internals import SHARDING_STAGES, sharding_stage
from hubdesc.optimizers.kinds import MASTER_WEIGHT

Callback: Any = paddle.callbacks.Callback
REGULARIZER_BASE: Any = WeightDecayRegularizer

_SHARDERS = frozenset(
    {stage_1.DygraphShardingOptimizer, stage_1.DygraphShardingOptimizerV2, *SHARDING_STAGES}
)
# With `use_multi_tensor`, lists of tensors that the first step collects and later steps reuse.
MULTI_TENSOR_CACHES = (
    *("_param_dict", "_velocity_dict", "_moment1_dict", "_moment2_dict", "_moment2_max_dict"),
    *("_beta1_pow_acc_dict", "_beta2_pow_acc_dict", "_master_weight_dict"),
    *("_regularization_method_dict", "_regularization_coeff_dict"),
)
# The optimizers' settings whose attribute is neither `name` nor `_name`.
_ATTRIBUTES = {"batch_num": "_n", "learning_rate": "_initial_learning_rate"}
# OneCycleLR keeps no constructor argument, only what it derives from them.
_ONE_CYCLE_PHASES = {
    "phase_ends": "_step_config",
    "phase_lengths": "_steps_size",
    "phase_rates": "_lr_config",
}
SCHEDULE_SCRATCH = frozenset({"_var_name", "keys"})

# Paddle for Windows can print the state of the CPU's generator, but not set it.
_ENGINES_ARE_HIDDEN = sys.platform == "win32" and not hasattr(core.GeneratorState, "__setstate__")
_ROUND = 312  # the words that an engine makes at a time


def set_gradient(param: Any, gradient: Any) -> None:
    param._copy_gradient_from(gradient)


def sparse_weights(model: Any) -> list[Any]:
    """The parameters whose gradients are sparse."""
    layers = model.sublayers(include_self=True)
    return [layer.weight for layer in layers if isinstance(layer, paddle.nn.Embedding) and layer._sparse]


def learning_rate_of(optimizer: Any) -> Any:
    return optimizer._learning_rate


def argument_of(optimizer: Any, name: str) -> Any:
    """The current value of a constructor argument, or None if this Paddle lacks it."""
    state = vars(optimizer)
    if name == "weight_decay":
        return _weight_decay_of(optimizer, {})
    if name in ("learning_rate_range", "etas"):  # a list of one pair, and a tensor after the first step
        return state[f"_{name}"][0]
    # A step leaves the last group's settings on the optimizer itself.
    if groups_of(optimizer) and name in optimizer._default_dict:
        return optimizer._default_dict[name]
    return state.get(_ATTRIBUTES.get(name, f"_{name}"), state.get(name))


def group_arguments(optimizer: Any, group: Mapping[str, Any]) -> dict[str, Any]:
    """A group as the constructor takes it: Momentum rewrites the groups that it is given."""
    arguments = {key: inner_clip(value) for key, value in group.items()}
    if isinstance(optimizer, paddle.optimizer.Momentum):
        arguments["weight_decay"] = _weight_decay_of(optimizer, group)
        arguments.pop("regularization_method", None)
        arguments.pop("regularization_coeff", None)
    return arguments


def _weight_decay_of(optimizer: Any, group: Mapping[str, Any]) -> Any:
    grouped = bool(groups_of(optimizer))
    if isinstance(optimizer, paddle.optimizer.AdamW):
        return optimizer._default_dict["weight_decay"] if grouped else optimizer._weight_decay
    if not isinstance(optimizer, paddle.optimizer.Momentum):
        return optimizer.regularization
    method, coeff = optimizer._regularization_method, optimizer._regularization_coeff
    if grouped:
        fused = {**optimizer._default_dict, **group}
        method, coeff = fused["regularization_method"], fused["regularization_coeff"]
    return (
        paddle.regularizer.L2Decay(coeff) if method else group.get("weight_decay", optimizer.regularization)
    )


def set_multi_precision(optimizer: Any, enabled: bool) -> None:
    """As `paddle.amp.decorate` does, also for optimizers whose constructor has no such argument."""
    optimizer._multi_precision = enabled


def state_of(optimizer: Any, param: Any) -> dict[str, Any]:
    """A parameter's accumulators and master weight by slot. Empty until its first step."""
    master = optimizer._master_weights.get(param.name)
    owners = [param.name] if master is None else [param.name, master.name]
    prefix = "" if optimizer._name is None else f"{optimizer._name}_"
    slots = {
        slot.removeprefix(prefix): tensors[owner]
        for slot, tensors in optimizer._accumulators.items()
        for owner in owners
        if owner in tensors
    }
    return slots if master is None else {**slots, MASTER_WEIGHT: master}


def waiting_state(optimizer: Any) -> dict[str, Any]:
    """What `set_state_dict` was given and no step has taken up yet, by tensor name."""
    taken = {tensor.name for tensors in optimizer._accumulators.values() for tensor in tensors.values()}
    return {name: value for name, value in optimizer._accumulators_holder.items() if name not in taken}


def draft_with_new_state(optimizer: Any, params: Sequence[Any]) -> Any:
    """A copy of the optimizer with initial state for `params`, and for no others."""
    draft = copy.copy(optimizer)
    draft._accumulators = defaultdict(dict)
    draft._master_weights, draft._accumulators_holder = {}, {}
    draft._already_create_accumulator, draft._opti_name_list = set(), []
    draft.helper = LayerHelper(type(optimizer).__name__)
    if any(param.is_dist() for param in params):
        _spread_new_state(draft)
    # The guard gives the tensors the names that a first step would, which `state_dict()` shows.
    with paddle.no_grad(), paddle.utils.unique_name.guard():
        draft._create_accumulators(default_main_program().global_block(), list(params))
    return draft


def _spread_new_state(draft: Any) -> None:
    """Have an optimizer cut each accumulator of an auto-parallel parameter as soon as it has made it.

    Paddle makes them whole, and cuts them in the first step.
    """
    shard, own = getattr(draft, "_shard_fn", None), type(draft)._add_accumulator
    is_staged = isinstance(
        shard, distributed.ShardingStage1 | distributed.ShardingStage2 | distributed.ShardingStage3
    )

    def add_accumulator(name: str, param: Any, *arguments: Any, **keywords: Any) -> Any:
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


def adopt_state(optimizer: Any, draft: Any, kept: Sequence[Any]) -> None:
    """Replace the optimizer's state by the draft's, except that of the `kept` parameters."""
    for param in kept:
        owners = [param.name]
        if param.name in optimizer._master_weights:
            master = draft._master_weights[param.name] = optimizer._master_weights[param.name]
            owners.append(master.name)
        if param.name in optimizer._already_create_accumulator:
            draft._already_create_accumulator.add(param.name)
        for slot, tensors in optimizer._accumulators.items():
            draft._accumulators[slot].update({owner: tensors[owner] for owner in owners if owner in tensors})
    optimizer._accumulators = draft._accumulators
    optimizer._master_weights = draft._master_weights
    optimizer._already_create_accumulator = draft._already_create_accumulator
    optimizer._accumulators_holder = {}
    optimizer._opti_name_list = [t.name for tensors in draft._accumulators.values() for t in tensors.values()]
    optimizer.need_refuse()  # as adding an accumulator does; without it, Paddle 3.0's AdamW fails
    for name in MULTI_TENSOR_CACHES:
        cache = vars(optimizer).get(name) or {}
        cache.update({dtype: [[] for _ in groups] for dtype, groups in cache.items() if groups is not None})


def is_fleets(optimizer: Any) -> bool:
    return any(isinstance(each, hybrid.HybridParallelOptimizer) for each in wrappers_of(optimizer))


def sharders_of(optimizer: Any) -> list[Any]:
    """The wrappers that divide its state. An optimizer has no reference to them, so they are looked for."""
    found = [each for each in wrappers_of(optimizer) if type(each) in _SHARDERS or sharding_stage(each)]
    if found or distributed.get_world_size() < 2:
        return found
    inner = inner_optimizer(optimizer)
    return [
        each
        for each in gc.get_objects()
        if type(each) in _SHARDERS
        and inner_optimizer(vars(each).get("_optim", vars(each).get("_inner_opt"))) is inner
    ]


def master_weights_beside(optimizers: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Each parameter with its master weight, in every other optimizer of the process."""
    classes = [paddle.optimizer.Optimizer]
    for cls in classes:
        classes += cls.__subclasses__()
    found = [each for each in gc.get_referrers(*classes) if issubclass(type(each), classes[0])]
    spared = {id(each._master_weights) for each in optimizers}  # which their drafts share
    return [
        (param, masters[param.name])
        for each in found
        if (masters := vars(each).get("_master_weights")) and id(masters) not in spared
        for param in (parameters_of(each) if each._parameter_list else ())
        if param.name in masters
    ]


def setting_of(schedule: Any, name: str) -> Any:
    """A function that the user put in place of one of Paddle's comes back as it is."""
    if name == "anneal_strategy":
        names = {lr.OneCycleLR._cos_annealing: "cos", lr.OneCycleLR._linear_annealing: "linear"}
        return names.get(getattr(schedule.anneal_func, "__func__", None), schedule.anneal_func)
    if name == "scale_fn":  # None if it follows from `mode`
        cls = lr.CyclicLR
        built_in = (cls._triangular_scale_fn, cls._triangular2_scale_fn, cls._exp_range_scale_fn)
        return None if getattr(schedule.scale_fn, "__func__", None) in built_in else schedule.scale_fn
    return getattr(schedule, _ONE_CYCLE_PHASES.get(name, name))


def new_schedule(cls: Any, settings: Mapping[str, Any]) -> Any:
    """The two cyclic schedules keep only derived values, which replace their stand-in arguments."""
    if cls is lr.OneCycleLR:
        ends, lengths, rates = (len(settings[name]) for name in _ONE_CYCLE_PHASES)
        if rates not in (3, 4) or (ends, lengths) != (rates + 1, rates):
            raise ValueError("the phases do not fit together")
        schedule = cls(1.0, 100, anneal_strategy=settings["anneal_strategy"])
    elif cls is lr.CyclicLR:
        schedule = cls(0.0, 1.0, 1, **{name: settings[name] for name in ("mode", "scale_fn", "scale_mode")})
    else:
        accepted = inspect.signature(cls).parameters
        arguments = {"learning_rate": settings["base_lr"], **settings, "verbose": False}
        schedule = cls(**{name: arguments[name] for name in arguments.keys() & accepted})
    for name, value in settings.items():
        # A constructor may convert an argument, or derive the attribute from others.
        if name not in ("anneal_strategy", "scale_fn"):
            setattr(schedule, _ONE_CYCLE_PHASES.get(name, name), copy.copy(value))
    return schedule


def current_device() -> tuple[str, int]:
    """The kind of device that this process computes on, and which card of that kind."""
    kind, _, card = paddle.get_device().partition(":")
    return kind, int(card or 0)


def rng_states() -> dict[str, list[Any]]:
    """The states of the CPU's generator and of those of all devices of the current kind."""
    return {"cpu": [core.default_cpu_generator().get_state()], current_device()[0]: paddle.get_rng_state()}


def set_rng_states(kind: str, states: Sequence[Any]) -> None:
    # On Paddle 3.0, `set_rng_state` fails if it is told a device.
    if kind == "cpu":
        core.default_cpu_generator().set_state(states[0])
    else:
        paddle.set_rng_state(states)


def tracked_states() -> dict[str, list[Any]]:
    """The generators of Fleet's tracker, which gives each rank its own dropout inside sliced layers."""
    tracker = get_rng_state_tracker()
    return dict(tracker.get_states_tracker()) if tracker.states_ else {}


def set_tracked_states(states: dict[str, list[Any]]) -> None:
    get_rng_state_tracker().set_states_tracker(states)


def generator_fields(state: Any) -> tuple[int, int, int, bytes]:
    """A generator's device, seed, offset and engine. The engine is the text that C++ prints for it."""
    if _ENGINES_ARE_HIDDEN:
        return _hidden_fields(state)
    device, seed, offset, engine = state.__getstate__()
    return device, seed, offset, bytes(engine)


def generator_state(device: int, seed: int, offset: int, engine: bytes) -> Any:
    if _ENGINES_ARE_HIDDEN:
        return _hidden_state(seed, engine)
    cls: Any = core.GeneratorState
    state = cls.__new__(cls)
    state.__setstate__((device, seed, offset, list(engine)))
    return state


class _Engine(ctypes.Structure):
    """Microsoft's `std::mt19937_64`, whose address is in what a hidden state prints.

    The layout is fixed, and checked against the printed words before each use. The text of an engine is
    that of Linux: one round of words, and how many of them have been drawn.
    """

    _fields_ = (("next", ctypes.c_uint32), ("words", ctypes.c_uint64 * (2 * _ROUND)))  # a ring


def _hidden_fields(state: Any) -> tuple[int, int, int, bytes]:
    device, seed, offset = map(int, str(state).split()[:3])
    engine = _engine_of(state)
    start = _ROUND if engine.next > _ROUND else 0
    numbers = *engine.words[start : start + _ROUND], engine.next - start
    return device, seed, offset, " ".join(map(str, numbers)).encode()


def _hidden_state(seed: int, text: bytes) -> Any:
    numbers = [*map(int, text.split()), _ROUND]  # Paddle for GPUs on Windows gives no count
    if len(numbers) - _ROUND not in (1, 2) or not 0 <= numbers[_ROUND] <= _ROUND:
        raise ValueError("this is no state of Paddle's random generator")
    state = core.Generator().manual_seed(seed).get_state()
    engine = _engine_of(state)
    engine.words[:_ROUND], engine.next = numbers[:_ROUND], numbers[_ROUND]
    return state


def _engine_of(state: Any) -> _Engine:
    """Valid while the state lives."""
    address, *printed = str(state).split()[3:]
    engine = _Engine.from_address(int(address, 16))
    last_round = [engine.words[(engine.next - _ROUND + at) % (2 * _ROUND)] for at in range(_ROUND)]
    if printed != list(map(str, last_round)):
        raise UnsupportedError("this build of Paddle gives no access to its random generator")
    return engine


def optimizer_of(model: Any) -> Any:
    return model._optimizer


def accumulation_of(model: Any) -> int:
    """`fit`'s `accumulate_grad_batches`."""
    return int(model._accumulate)


def scaler_of(model: Any) -> Any:
    """A Model's GradScaler, made as its first batch would make it. None without mixed precision."""
    if model._adapter._amp_level == "O0":
        return None
    if model._scaler is None:
        model._scaler = paddle.amp.GradScaler(**model._adapter._amp_configs)
    return model._scaler


def intercept_epochs(model: Any, callback: Any, handler: Callable[..., Any]) -> None:
    """Have `handler(run_epoch, loader, callbacks, mode)` run each epoch of a `fit` that has this callback.

    No public hook gives a callback the loader.
    """

    def run_one_epoch(loader: Any, callbacks: Any, mode: str) -> Any:
        run_epoch = functools.partial(type(model)._run_one_epoch, model, callbacks=callbacks, mode=mode)
        # An exception leaves this in place, where a later `evaluate` meets it.
        return handler(run_epoch, loader, callbacks, mode) if callback in callbacks else run_epoch(loader)

    model._run_one_epoch = run_one_epoch


def release_epochs(model: Any) -> None:
    del model._run_one_epoch
