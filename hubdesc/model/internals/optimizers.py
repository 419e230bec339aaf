"""Private Paddle APIs of optimizers, schedules and clips."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import paddle
from paddle.base.framework import default_main_program
from paddle.base.layer_helper import LayerHelper
from paddle.nn.clip import ClipGradBase, ErrorClipByValue, merge_selected_rows
from paddle.regularizer import WeightDecayRegularizer

from hubdesc.descriptor.optimizers.kinds import MASTER_WEIGHT
from hubdesc.model.internals import ranks

CLIP_BASE: Any = ClipGradBase
ERROR_CLIP: Any = ErrorClipByValue
REGULARIZER_BASE: Any = WeightDecayRegularizer

# With `use_multi_tensor`, lists of tensors that the first step collects and later steps reuse.
MULTI_TENSOR_CACHES = (
    *("_param_dict", "_velocity_dict", "_moment1_dict", "_moment2_dict", "_moment2_max_dict"),
    *("_beta1_pow_acc_dict", "_beta2_pow_acc_dict", "_master_weight_dict"),
    *("_regularization_method_dict", "_regularization_coeff_dict"),
)
# OneCycleLR keeps no constructor argument, only what it derives from them.
ONE_CYCLE_PHASES = {"phase_ends": "_step_config", "phase_lengths": "_steps_size", "phase_rates": "_lr_config"}
SCHEDULE_SCRATCH = frozenset({"_var_name", "keys"})


def gradient_of(param: Any) -> Any:
    return param._grad_ivar()


def set_gradient(param: Any, gradient: Any) -> None:
    param._copy_gradient_from(gradient)


def sparse_weights(model: Any) -> list[Any]:
    """The parameters whose gradients are sparse."""
    layers = model.sublayers(include_self=True)
    return [layer.weight for layer in layers if isinstance(layer, paddle.nn.Embedding) and layer._sparse]


def clip_sparse_by_value(gradient: Any, low: float, high: float) -> Any:
    """Paddle's own `clip` fails on a sparse gradient, and can abort the process."""
    merged = merge_selected_rows(gradient)
    rows = merged._get_tensor_from_selected_rows()
    paddle.assign(paddle.clip(rows, low, high), rows)
    return merged


def groups_of(optimizer: Any) -> list[dict[str, Any]]:
    """The optimizer's own group dicts, not copies. Empty if it was given a flat list."""
    groups = optimizer._param_groups
    return list(groups) if groups and isinstance(groups[0], dict) else []


def parameters_of(optimizer: Any) -> list[Any]:
    groups = groups_of(optimizer)
    return [param for group in groups for param in group["params"]] or list(optimizer._param_groups or ())


def clip_of(optimizer: Any) -> Any:
    return ranks.inner_clip(optimizer._grad_clip)


def learning_rate_of(optimizer: Any) -> Any:
    return optimizer._learning_rate


def argument_of(optimizer: Any, name: str) -> Any:
    """The current value of a constructor argument, or None if this Paddle lacks it."""
    state = vars(optimizer)
    if name == "weight_decay":
        return _weight_decay_of(optimizer, {})
    if name in ("learning_rate_range", "etas"):  # a list of one pair, and a tensor after the first step
        return state[f"_{name}"][0]
    if name == "learning_rate":
        return state.get("_initial_learning_rate", state.get(name))
    # A step leaves the last group's settings on the optimizer itself.
    if groups_of(optimizer) and name in optimizer._default_dict:
        return optimizer._default_dict[name]
    return state.get("_n" if name == "batch_num" else f"_{name}", state.get(name))


def group_arguments(optimizer: Any, group: Mapping[str, Any]) -> dict[str, Any]:
    """A group as the constructor takes it: Momentum rewrites the groups that it is given."""
    arguments = {key: ranks.inner_clip(value) for key, value in group.items()}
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
        ranks.spread_new_state(draft)
    # The guard gives the tensors the names that a first step would, which `state_dict()` shows.
    with paddle.no_grad(), paddle.utils.unique_name.guard():
        draft._create_accumulators(default_main_program().global_block(), list(params))
    return draft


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


def anneal_strategy_of(schedule: Any) -> Any:
    """OneCycleLR's `anneal_strategy`, or the function that was put in its place."""
    cls = paddle.optimizer.lr.OneCycleLR
    names = {cls._cos_annealing: "cos", cls._linear_annealing: "linear"}
    return names.get(getattr(schedule.anneal_func, "__func__", None), schedule.anneal_func)


def own_scale_fn(schedule: Any) -> Any:
    """The `scale_fn` that a CyclicLR was given, or None if it follows from `mode`."""
    cls = paddle.optimizer.lr.CyclicLR
    built_in = (cls._triangular_scale_fn, cls._triangular2_scale_fn, cls._exp_range_scale_fn)
    return None if getattr(schedule.scale_fn, "__func__", None) in built_in else schedule.scale_fn
