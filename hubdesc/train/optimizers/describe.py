"""A live optimizer's class, settings, groups, clip and schedule as an ObjectSpec."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import paddle

from hubdesc.descriptor.optimizer_names import CUSTOM_OPTIMIZER
from hubdesc.descriptor.optimizers.fields import ANYTHING, FLAG, OBJECT, PAIR, is_undescribed
from hubdesc.descriptor.optimizers.kinds import GROUP_DECAY, PER_PARAMETER, Kind
from hubdesc.errors import EncodeError, bullets
from hubdesc.model import clips
from hubdesc.model.clips.internals import clip_of, groups_of, parameters_of
from hubdesc.model.tensors import dtype_name
from hubdesc.train import internals
from hubdesc.train.optimizers import schedules
from hubdesc.train.optimizers.construction import CLASSES, Names, is_paddles_own, nearest_kind
from hubdesc.train.optimizers.inert import Writer, undescribed
from hubdesc.values.object_spec import ObjectSpec


def describe_rate(optimizer: Any, writer: Writer) -> dict[str, Any]:
    """The field of the rate or the schedule, unless the rate is one of the settings."""
    if not nearest_kind(type(optimizer)).has_schedule:
        return {}
    rate = internals.learning_rate_of(optimizer)
    is_schedule = schedules.is_schedule(rate)
    return {"learning_rate": schedules.describe_schedule(rate, writer) if is_schedule else float(rate)}


def describe_optimizer(optimizer: Any, names: Names, writer: Writer) -> ObjectSpec:
    """Everything but the rate and the state."""
    kind = nearest_kind(type(optimizer))
    held = parameters_of(optimizer)
    held_names = names.of(held)
    fields: dict[str, Any] = {}
    for name in kind.settings:
        fields[name] = _setting(kind, name, internals.argument_of(optimizer, name), held, names, writer)
    is_built_in = clips.has_parameter_clips(optimizer)
    clip = clip_of(optimizer).default if is_built_in else clip_of(optimizer)
    fields["grad_clip"] = writer.setting(clip)
    fields["parameter_clips"] = is_built_in
    groups = [_group(optimizer, group, clip, names, writer) for group in groups_of(optimizer)]
    fields["parameters"] = groups or held_names
    if is_paddles_own(type(optimizer)):
        return ObjectSpec(kind.name, fields)
    custom = {
        "type": type(optimizer).__name__,
        "base": kind.name,
        "object": writer.setting(optimizer, OBJECT),
        "attributes": _own_attributes(optimizer, kind, writer),
    }
    return ObjectSpec(CUSTOM_OPTIMIZER, {**custom, **fields})


def _setting(kind: Kind, name: str, value: Any, params: Sequence[Any], names: Names, writer: Writer) -> Any:
    expected = kind.settings[name]
    if name in PER_PARAMETER and value is not None:
        return _results(name, value, params, names)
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
    name: str, function: Callable[[Any], Any], params: Sequence[Any], names: Names
) -> dict[str, Any]:
    results = {}
    for param in params:
        try:
            result = function(param.name if name == "apply_decay_param_fun" else param)
            results[names.by_id[id(param)]] = PER_PARAMETER[name](result)
        except Exception as error:
            # Paddle never asks about a frozen parameter, so the function need not know it.
            if param.trainable:
                raise EncodeError(f"{name} fails: {error!r}", path=names.by_id[id(param)]) from error
    return results


def _group(
    optimizer: Any, group: Mapping[str, Any], shared_clip: Any, names: Names, writer: Writer
) -> dict[str, Any]:
    kind = nearest_kind(type(optimizer))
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
            if not is_undescribed(inert) or key == "weight_decay" or not is_paddles_own(type(optimizer)):
                stored[key] = inert
    return stored


def _own_attributes(optimizer: Any, kind: Kind, writer: Writer) -> dict[str, Any]:
    """What a subclass keeps beside its base's attributes, so that a restore can tell if it differs."""
    inherited = {*vars(CLASSES[kind.name](learning_rate=1.0, parameters=[paddle.zeros([1])]))}
    inherited.update(internals.MULTI_TENSOR_CACHES)
    own = {name: value for name, value in vars(optimizer).items() if name not in inherited}
    held = {id(param) for param in parameters_of(optimizer)}
    if stateful := [name for name, value in own.items() if _holds_state(value, held)]:
        raise EncodeError(
            f"{type(optimizer).__name__} keeps state that would be lost, in:{bullets(stateful)}",
            hint="Only Paddle's accumulators are stored. Save without optimizer=, or pass an inner one.",
        )
    return {name: writer.setting(value) for name, value in own.items()}


def _holds_state(value: Any, parameters: set[int], depth: int = 4) -> bool:
    if isinstance(value, paddle.Tensor | paddle.optimizer.Optimizer):
        return id(value) not in parameters
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return depth > 0 and any(_holds_state(item, parameters, depth - 1) for item in items)
