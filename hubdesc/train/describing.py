"""A live optimizer as data: its class, settings, groups, clip, schedule and tensors."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import paddle

from hubdesc.errors import EncodeError, UsageError, bullets
from hubdesc.model import clips
from hubdesc.model.clips.internals import clip_of, gradient_of, groups_of, parameters_of
from hubdesc.model.tensors import dtype_name
from hubdesc.optimizers.fields import ANYTHING, CUSTOM_OPTIMIZER, FLAG, OBJECT, PAIR, is_undescribed
from hubdesc.optimizers.kinds import GROUP_DECAY, MASTER_WEIGHT, Function, OptimizerKind
from hubdesc.optimizers.stored import key_prefix, state_key
from hubdesc.train import counters, internals
from hubdesc.train.held import CLASSES, Names, by_name
from hubdesc.train.inert import Writer, undescribed
from hubdesc.train.schedules import describe_schedule, is_schedule
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.registry import Registry


def capture_optimizers(
    model: Any, optimizer: Any, registry: Registry | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields for a ModuleDesc, and the tensors by key. The tensors are the live ones, not copies."""
    specs = {}
    tensors: dict[str, Any] = {}
    first_users: dict[int, str | None] = {}
    for name, each in by_name(optimizer).items():
        names, writer = Names(model), Writer(registry, key_prefix(name))
        held = names.held_by(each)
        if not held:
            raise UsageError("the optimizer holds no parameters")
        clips.check_clips(each, names.by_id)
        kind, rate = CLASSES.nearest_kind(type(each)), internals.learning_rate_of(each)
        fields: dict[str, Any] = {}
        if kind.has_schedule:
            fields["learning_rate"] = describe_schedule(rate, writer) if is_schedule(rate) else float(rate)
        spec = describe_optimizer(each, names, writer)
        # "al" is scratch space, which a step makes anew.
        history = {key: value for key, value in each.state.items() if key != "al"} if kind.has_history else {}
        history = writer.state(history, "state")
        own = {key_prefix(name) + key: t for key, t in _accumulators(each, held).items()} | writer.tensors
        state: dict[str, Any] = {
            "tensors": len(own),
            "frozen": [frozen for frozen, param in names.parameters.items() if not param.trainable],
            "with_gradient": _with_gradient(held),
            "history": history,
        }
        if is_schedule(rate) and (first := first_users.setdefault(id(rate), name)) != name:
            state["schedule_of"] = first
        specs[name] = ObjectSpec(spec.name, {**fields, **spec.fields, "state": state})
        tensors |= own
    return ({"optimizer": specs[None]} if None in specs else {"optimizers": specs}), tensors


def describe_optimizer(optimizer: Any, names: Names, writer: Writer) -> ObjectSpec:
    """Everything but the rate and the state."""
    kind = CLASSES.nearest_kind(type(optimizer))
    held = parameters_of(optimizer)
    fields = {
        name: _setting(kind, name, internals.argument_of(optimizer, name), held, names, writer)
        for name in kind.settings
    }
    is_built_in = clips.has_parameter_clips(optimizer)
    clip = clip_of(optimizer).default if is_built_in else clip_of(optimizer)
    fields["grad_clip"] = writer.setting(clip)
    fields["parameter_clips"] = is_built_in
    groups = [_group(optimizer, group, clip, names, writer) for group in groups_of(optimizer)]
    fields["parameters"] = groups or names.of(held)
    if type(optimizer) in CLASSES:
        return ObjectSpec(kind.name, fields)
    custom = {
        "type": type(optimizer).__name__,
        "base": kind.name,
        "object": writer.setting(optimizer, OBJECT),
        "attributes": _own_attributes(optimizer, kind, names, writer),
    }
    return ObjectSpec(CUSTOM_OPTIMIZER, {**custom, **fields})


def _setting(
    kind: OptimizerKind, name: str, value: Any, params: Sequence[Any], names: Names, writer: Writer
) -> Any:
    expected = kind.settings[name]
    if isinstance(expected, Function) and value is not None:
        return _results(name, expected, value, params, names)
    if expected is PAIR:
        value = _pair(value, params[0])
    elif expected is FLAG and value is None:
        value = False
    return writer.setting(value, expected)


def _pair(value: Any, first: Any) -> Any:
    """Rprop's first step rounds its pairs to the parameters' dtype. Read the same before and after."""
    pair = value.astype("float64").tolist() if isinstance(value, paddle.Tensor) else list(value)
    return (
        [float(str(np.float32(number))) for number in pair] if dtype_name(first.dtype) == "float32" else pair
    )


def _results(
    name: str, setting: Function, function: Any, params: Sequence[Any], names: Names
) -> dict[str, Any]:
    results = {}
    for param in params:
        try:
            result = function(param.name if setting.takes_name else param)
            results[names.by_id[id(param)]] = setting.result(result)
        except Exception as error:
            # Paddle never asks about a frozen parameter, so the function need not know it.
            if param.trainable:
                raise EncodeError(f"{name} fails: {error!r}", path=names.by_id[id(param)]) from error
    return results


def _group(
    optimizer: Any, group: Mapping[str, Any], shared_clip: Any, names: Names, writer: Writer
) -> dict[str, Any]:
    kind = CLASSES.nearest_kind(type(optimizer))
    stored: dict[str, Any] = {"params": names.of(group["params"])}
    for key, value in internals.group_arguments(optimizer, group).items():
        if key == "grad_clip":
            # A clip of another kind than the optimizer's cannot be rebuilt, and stays undescribed.
            is_joined = clips.has_parameter_clips(optimizer) and isinstance(value, clips.GroupClips)
            clip = value.default if is_joined else value
            if is_joined != clips.has_parameter_clips(optimizer):
                stored[key] = undescribed(value)
            elif clip is not shared_clip:
                stored[key] = writer.setting(clip)
        elif key in kind.per_group:
            stored[key] = _setting(kind, key, value, group["params"], names, writer)
        elif key != "params" and type(key) is str:
            inert = writer.setting(value, GROUP_DECAY if key == "weight_decay" else ANYTHING)
            # Paddle's own classes read no other key, so a note that cannot be stored is no loss.
            if not is_undescribed(inert) or key == "weight_decay" or type(optimizer) not in CLASSES:
                stored[key] = inert
    return stored


def _own_attributes(optimizer: Any, kind: OptimizerKind, names: Names, writer: Writer) -> dict[str, Any]:
    """What a subclass keeps beside its base's attributes. All but its counters are only compared."""
    inherited = {*vars(CLASSES.of(kind)(learning_rate=1.0, parameters=[paddle.zeros([1])]))}
    inherited.update(internals.MULTI_TENSOR_CACHES)
    own = {name: value for name, value in vars(optimizer).items() if name not in inherited}
    held = {id(param) for param in parameters_of(optimizer)}
    if stateful := [name for name, value in own.items() if _holds_state(value, held)]:
        raise EncodeError(
            f"{type(optimizer).__name__} keeps state that would be lost, in:{bullets(stateful)}",
            hint="Only Paddle's accumulators are stored. Save without optimizer=, or pass an inner one.",
        )
    changing = counters.counters_of(optimizer, CLASSES.of(kind))
    # Any tensors that are left are parameters, and a list of those is a cache.
    counted = {n: value for n, value in own.items() if n in changing and not _holds_state(value, set())}
    counted = counters.describe_counters(optimizer, counted, names.parameters, writer)
    return {name: counted[name] if name in counted else writer.setting(value) for name, value in own.items()}


def _holds_state(value: Any, parameters: set[int], depth: int = 4) -> bool:
    if isinstance(value, paddle.Tensor | paddle.optimizer.Optimizer):
        return id(value) not in parameters
    items = list(value.values()) if isinstance(value, Mapping) else value
    if not isinstance(items, list | tuple | deque | set):
        return False
    return depth > 0 and any(_holds_state(item, parameters, depth - 1) for item in items)


def _accumulators(optimizer: Any, held: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors of the `held` parameters, by key."""
    slots = {name: internals.state_of(optimizer, param) for name, param in held.items()}
    if waiting := internals.waiting_state(optimizer):
        _add_waiting(optimizer, held, slots, waiting)
    return {state_key(name, slot): own[slot] for name, own in slots.items() for slot in sorted(own)}


def _add_waiting(
    optimizer: Any, held: Mapping[str, Any], slots: dict[str, dict[str, Any]], waiting: dict[str, Any]
) -> None:
    """Paddle's `set_state_dict` only sets its tensors aside until a parameter's next step."""
    unstepped = {name: param for name, param in held.items() if slots[name].keys() <= {MASTER_WEIGHT}}
    draft = internals.draft_with_new_state(optimizer, list(unstepped.values()))
    for name, param in unstepped.items():
        blank = internals.state_of(draft, param)
        blank.pop(MASTER_WEIGHT, None)
        if all(tensor.name in waiting for tensor in blank.values()):
            slots[name] |= {slot: waiting.pop(t.name) for slot, t in blank.items()}
    if waiting:
        raise EncodeError(
            "set_state_dict gave the optimizer state that fits none of its parameters:" + bullets([*waiting]),
            hint="Paddle's internal names may differ between runs. Use Module.restore(optimizer=) instead.",
        )


def _with_gradient(held: Mapping[str, Any]) -> list[str]:
    """`clear_grad` leaves zeros. A step updates an unused parameter with those, but not without."""
    gradients = {name: gradient_of(param) for name, param in held.items() if param.trainable}
    return [name for name, found in gradients.items() if found is not None and not found.is_selected_rows()]
