"""Learning-rate schedules as data: described, rebuilt and moved to a stored position."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from paddle.optimizer import lr

from hubdesc.descriptor.optimizer_names import CUSTOM_SCHEDULE, TENSOR
from hubdesc.errors import DecodeError, HubDescError, MismatchError, UnknownTypeError
from hubdesc.live import compat
from hubdesc.live.optimizers.fields import (
    ANYTHING,
    FLAG,
    NUMBER,
    OBJECT,
    TEXT,
    Arrays,
    Type,
    Writer,
    by_name,
    check_fields,
    either,
    list_of,
    one_of,
    optional,
    with_tensors,
)
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import build_objects
from hubdesc.values.registry import Registry

# ReduceOnPlateau keeps its best metric as it was given, and compares in that type's precision.
_METRIC = Type(
    "a number, an array or a tensor",
    lambda v: NUMBER.admits(v) or isinstance(v, np.ndarray) or (OBJECT.admits(v) and v.name == TENSOR),
)
_NUMBERS = either(list_of(NUMBER), Type("an array", lambda v: isinstance(v, np.ndarray | range)))
_POSITION = {"last_epoch": NUMBER, "last_lr": NUMBER}
_CUSTOM = {"type": TEXT, "object": OBJECT, "attributes": by_name(ANYTHING), "state_dict": by_name(ANYTHING)}


@dataclass(frozen=True)
class _Kind:
    cls: Any
    arguments: Mapping[str, Type]  # each is kept in the attribute of its name
    counters: Mapping[str, Type] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Type]:
        return {"base_lr": NUMBER, **self.arguments, "verbose": FLAG}

    @property
    def position(self) -> dict[str, Type]:
        return {**_POSITION, **self.counters}


def _numbers(*names: str) -> dict[str, Type]:
    return dict.fromkeys(names, NUMBER)


_KINDS = {
    kind.cls.__name__: kind
    for kind in (
        _Kind(lr.NoamDecay, _numbers("d_model", "warmup_steps")),
        _Kind(lr.PiecewiseDecay, {"boundaries": _NUMBERS, "values": _NUMBERS}),
        _Kind(lr.NaturalExpDecay, _numbers("gamma")),
        _Kind(lr.InverseTimeDecay, _numbers("gamma")),
        _Kind(lr.ExponentialDecay, _numbers("gamma")),
        _Kind(lr.PolynomialDecay, {**_numbers("decay_steps", "end_lr", "power"), "cycle": FLAG}),
        _Kind(
            lr.LinearWarmup,
            {"learning_rate": either(NUMBER, OBJECT), **_numbers("warmup_steps", "start_lr", "end_lr")},
        ),
        _Kind(lr.MultiStepDecay, {"milestones": _NUMBERS, "gamma": NUMBER}),
        _Kind(lr.StepDecay, _numbers("step_size", "gamma")),
        _Kind(lr.LambdaDecay, {"lr_lambda": OBJECT}),
        _Kind(lr.MultiplicativeDecay, {"lr_lambda": OBJECT}),
        _Kind(lr.CosineAnnealingDecay, _numbers("T_max", "eta_min")),
        _Kind(lr.LinearLR, _numbers("total_steps", "start_factor", "end_factor")),
        # Paddle's own state_dict() leaves out these two counters.
        _Kind(lr.CosineAnnealingWarmRestarts, _numbers("T_0", "T_mult", "eta_min"), _numbers("T_cur", "T_i")),
        _Kind(
            lr.ReduceOnPlateau,
            {
                "mode": one_of("min", "max"),
                "threshold_mode": one_of("rel", "abs"),
                **_numbers("factor", "patience", "threshold", "cooldown", "min_lr", "epsilon"),
            },
            {"best": optional(_METRIC), **_numbers("cooldown_counter", "num_bad_epochs")},
        ),
        _Kind(
            lr.OneCycleLR,
            {
                "total_steps": NUMBER,
                "anneal_strategy": one_of("cos", "linear"),
                **dict.fromkeys(compat.ONE_CYCLE_PHASES, list_of(NUMBER)),
            },
        ),
        _Kind(
            lr.CyclicLR,
            {
                **_numbers("cycle_size", "step_up_pct", "max_lr", "amplitude", "gamma"),
                "mode": TEXT,
                "scale_fn": optional(OBJECT),
                # Paddle passes this text to eval, so it must never be anything else.
                "scale_mode": one_of("cycle", "iterations"),
            },
        ),
    )
}
_BARE = _Kind(lr.LRScheduler, {})
_BY_CLASS = {kind.cls: kind for kind in _KINDS.values()}


def is_schedule(value: object) -> bool:
    return isinstance(value, lr.LRScheduler)


def describe_schedule(schedule: Any, writer: Writer) -> ObjectSpec:
    kind = _nearest_kind(schedule)
    reached = {name: getattr(schedule, name) for name in kind.position if hasattr(schedule, name)}
    position = writer.state(reached, "learning_rate")
    if type(schedule) is kind.cls and kind is not _BARE:
        settings = {
            name: _describe(_setting_of(schedule, name), writer, expected)
            for name, expected in kind.settings.items()
        }
        return ObjectSpec(kind.cls.__name__, {**settings, "position": position})
    state = dict(schedule.state_dict())
    elsewhere = {*state, *position, *compat.SCHEDULE_SCRATCH}
    fields = {
        "type": type(schedule).__name__,
        "object": writer.setting(schedule, OBJECT),
        "attributes": {k: _describe(v, writer) for k, v in vars(schedule).items() if k not in elsewhere},
        "state_dict": writer.state(state, "learning_rate.state_dict()"),
        "position": position,
    }
    return ObjectSpec(CUSTOM_SCHEDULE, fields)


def build_schedule(spec: ObjectSpec, registry: Registry | None, path: str) -> Any:
    """A new schedule with the stored settings, at its start."""
    _check(spec, path, may_be_undescribed=False)
    if spec.name == CUSTOM_SCHEDULE:
        schedule = build_objects(spec.fields["object"], registry, root=path)
        if not is_schedule(schedule):
            raise DecodeError(f"{type(schedule).__name__} is no learning-rate schedule", path=path)
        return schedule
    kind = _KINDS[spec.name]
    settings = {name: spec.fields[name] for name in kind.settings}
    for name, value in settings.items():
        if type(value) is ObjectSpec:
            inner = f"{path}.{name}"
            is_inner = name == "learning_rate"
            built = build_schedule(value, registry, inner) if is_inner else build_objects(value, registry)
            settings[name] = built
    try:
        schedule = _construct(kind, settings)
    except Exception as error:
        raise DecodeError(f"{spec.name} refuses its stored settings: {error!r}", path=path) from error
    for name, value in settings.items():
        # A constructor may convert an argument, or derive the attribute from others.
        if name not in ("anneal_strategy", "scale_fn"):
            setattr(schedule, compat.ONE_CYCLE_PHASES.get(name, name), copy.copy(value))
    return schedule


def move_schedule(
    spec: ObjectSpec, schedule: Any, arrays: Arrays, registry: Registry | None, path: str
) -> None:
    """Put a schedule, and those inside it, at the stored position. Try it on a `trial_copy` first."""
    _check(spec, path, may_be_undescribed=True)
    kind = _nearest_kind(schedule)
    is_custom = type(schedule) is not kind.cls or kind is _BARE
    stored_type = spec.fields["type"] if spec.name == CUSTOM_SCHEDULE else spec.name
    if stored_type != type(schedule).__name__ or is_custom != (spec.name == CUSTOM_SCHEDULE):
        raise mismatch(stored_type, type(schedule).__name__, path)
    if is_custom:
        _set_state_dict(schedule, with_tensors(spec.fields["state_dict"], arrays, path), registry, path)
    types = {name: expected for name, expected in kind.position.items() if hasattr(schedule, name)}
    check_fields(spec.fields["position"], dict.fromkeys(types, ANYTHING) if is_custom else types, path)
    for name in types:
        setattr(schedule, name, with_tensors(spec.fields["position"][name], arrays, path))
    stored = spec.fields["attributes"] if is_custom else spec.fields
    for name, inner in vars(schedule).items():
        if is_schedule(inner) and _is_schedule_spec(stored.get(name)):
            move_schedule(stored[name], inner, arrays, registry, f"{path}.{name}")
        elif name in stored and is_schedule(inner) != _is_schedule_spec(stored[name]):
            raise mismatch(spell(stored[name]), type(inner).__name__, f"{path}.{name}")


def trial_copy(value: Any) -> Any:
    """A schedule that can be moved without moving the original. A deep copy could copy a whole trainer."""
    if is_schedule(value):
        trial = copy.copy(value)
        vars(trial).update(trial_copy(vars(value)))
        return trial
    if type(value) is dict:
        return {key: trial_copy(item) for key, item in value.items()}
    return type(value)(map(trial_copy, value)) if type(value) in (list, tuple) else value


def mismatch(stored: str, own: str, path: str) -> MismatchError:
    return MismatchError(
        f"the stored learning rate is a {stored}, but this optimizer's is a {own}",
        path=path,
        mismatched=[path],
        hint="Build the optimizer with the same kind of schedule as the one that was saved.",
    )


def spell(stored: Any) -> str:
    return (
        str(stored.fields.get("type", stored.name)) if type(stored) is ObjectSpec else type(stored).__name__
    )


def _nearest_kind(schedule: Any) -> _Kind:
    return next((_BY_CLASS[base] for base in type(schedule).__mro__ if base in _BY_CLASS), _BARE)


def _is_schedule_spec(value: object) -> bool:
    return type(value) is ObjectSpec and (value.name in _KINDS or value.name == CUSTOM_SCHEDULE)


def _check(spec: ObjectSpec, path: str, *, may_be_undescribed: bool) -> None:
    if not _is_schedule_spec(spec):
        raise UnknownTypeError(f"{spec.name!r} is no known schedule", names=[spec.name], path=path)
    types = _CUSTOM if spec.name == CUSTOM_SCHEDULE else _KINDS[spec.name].settings
    # Only settings that the user's own schedule supplies may be undescribed.
    lenient = may_be_undescribed and spec.name != CUSTOM_SCHEDULE
    fields = dict(spec.fields)
    check_fields({"position": fields.pop("position", None)}, {"position": by_name(ANYTHING)}, path)
    check_fields(fields, types, path, may_be_undescribed=lenient)


def _describe(value: Any, writer: Writer, expected: Type = ANYTHING) -> Any:
    if is_schedule(value):
        return describe_schedule(value, writer)
    if type(value) in (list, tuple) and any(map(is_schedule, value)):
        return [_describe(item, writer) for item in value]
    return writer.setting(value, expected)


def _setting_of(schedule: Any, name: str) -> Any:
    if name == "anneal_strategy":
        return compat.anneal_strategy_of(schedule)
    if name == "scale_fn":
        return compat.own_scale_fn(schedule)
    return getattr(schedule, compat.ONE_CYCLE_PHASES.get(name, name))


def _construct(kind: _Kind, settings: Mapping[str, Any]) -> Any:
    """The two cyclic schedules keep only derived values, which replace these stand-in arguments."""
    if kind.cls is lr.OneCycleLR:
        ends, lengths, rates = (len(settings[name]) for name in compat.ONE_CYCLE_PHASES)
        if rates not in (3, 4) or (ends, lengths) != (rates + 1, rates):
            raise ValueError("the phases do not fit together")
        return kind.cls(1.0, 100, anneal_strategy=settings["anneal_strategy"])
    if kind.cls is lr.CyclicLR:
        return kind.cls(0.0, 1.0, 1, **{name: settings[name] for name in ("mode", "scale_fn", "scale_mode")})
    arguments = {name: settings[name] for name in kind.arguments}
    if kind.cls not in (lr.PiecewiseDecay, lr.LinearWarmup):
        arguments["learning_rate"] = settings["base_lr"]
    return kind.cls(**arguments)


def _set_state_dict(schedule: Any, state: dict[str, Any], registry: Registry | None, path: str) -> None:
    own_keys = set(schedule.state_dict())
    # The schedule decides which keys there are, so that a file cannot name an attribute.
    if set(state) != own_keys:
        raise MismatchError(
            f"the stored schedule's state has {sorted(state)}, but this one's has {sorted(own_keys)}",
            path=path,
            mismatched=[path],
        )
    try:
        with warnings.catch_warnings():
            # LinearWarmup says this of its own, complete state.
            warnings.filterwarnings("ignore", "There are some unused values")
            schedule.set_state_dict(build_objects(state, registry, root=path))
    except HubDescError:
        raise
    except Exception as error:
        problem = f"{type(schedule).__name__} refuses its stored state: {error!r}"
        raise MismatchError(problem, path=path, mismatched=[path]) from error
