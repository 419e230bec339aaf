"""Learning-rate schedules as data: described, rebuilt and moved to a stored position."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from typing import Any

from paddle.optimizer import lr

from hubdesc.descriptor.optimizer_names import CUSTOM_SCHEDULE
from hubdesc.descriptor.optimizers.fields import ANYTHING, OBJECT, Type, check_fields
from hubdesc.descriptor.optimizers.schedules import BARE, KINDS, Kind, is_schedule_spec
from hubdesc.errors import DecodeError, MismatchError
from hubdesc.train import internals
from hubdesc.train.optimizers.inert import Arrays, Writer, with_leaves, with_tensors
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import build_objects
from hubdesc.values.registry import Registry

WARMED_UP = "LinearWarmup_LR"  # where a LinearWarmup's state dict has that of the schedule inside it
_CLASSES: dict[str, Any] = {name: getattr(lr, name) for name in KINDS}
_BY_CLASS = {cls: KINDS[name] for name, cls in _CLASSES.items()}


def is_schedule(value: object) -> bool:
    return isinstance(value, lr.LRScheduler)


def is_paddles_own(schedule: Any) -> bool:
    return type(schedule) in _BY_CLASS


def describe_schedule(schedule: Any, writer: Writer) -> ObjectSpec:
    kind = nearest_kind(schedule)
    reached = {name: getattr(schedule, name) for name in kind.position if hasattr(schedule, name)}
    position = writer.state(reached, "learning_rate")
    if is_paddles_own(schedule):
        settings = {
            name: _describe(_setting_of(schedule, name), writer, expected)
            for name, expected in kind.settings.items()
        }
        return ObjectSpec(kind.name, {**settings, "position": position})
    state = dict(schedule.state_dict())
    elsewhere = {*state, *position, *internals.SCHEDULE_SCRATCH}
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
    if spec.name == CUSTOM_SCHEDULE:
        schedule = build_objects(spec.fields["object"], registry, root=path)
        if not is_schedule(schedule):
            raise DecodeError(f"{type(schedule).__name__} is no learning-rate schedule", path=path)
        return schedule
    kind = KINDS[spec.name]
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
            setattr(schedule, internals.ONE_CYCLE_PHASES.get(name, name), copy.copy(value))
    return schedule


def move_schedule(
    spec: ObjectSpec, schedule: Any, arrays: Arrays, registry: Registry | None, path: str
) -> None:
    """Put a schedule, and those inside it, at the stored position. Try it on a `trial_copy` first."""
    kind = nearest_kind(schedule)
    is_custom = not is_paddles_own(schedule)
    stored_type = spec.fields["type"] if spec.name == CUSTOM_SCHEDULE else spec.name
    if stored_type != type(schedule).__name__ or is_custom != (spec.name == CUSTOM_SCHEDULE):
        raise mismatch(stored_type, type(schedule).__name__, path)
    if is_custom:
        state = with_tensors(
            spec.fields["state_dict"], arrays, lambda leaf: build_objects(leaf, registry, root=path)
        )
        set_state_dict(schedule, state, path)
    names = [name for name in kind.position if hasattr(schedule, name)]
    check_fields(spec.fields["position"], dict.fromkeys(names, ANYTHING), path)
    for name in names:
        setattr(schedule, name, with_tensors(spec.fields["position"][name], arrays))
    stored = _slots(spec.fields["attributes"] if is_custom else spec.fields)
    for name, inner in _slots(vars(schedule)).items():
        if is_schedule(inner) and is_schedule_spec(stored.get(name)):
            move_schedule(stored[name], inner, arrays, registry, f"{path}.{name}")
        elif name in stored and is_schedule(inner) != is_schedule_spec(stored[name]):
            raise mismatch(spell(stored[name]), type(inner).__name__, f"{path}.{name}")


def family(schedule: Any) -> list[Any]:
    """The schedules inside this one, innermost first, and then itself."""
    inner = filter(is_schedule, _slots(vars(schedule)).values())
    return [*(member for each in inner for member in family(each)), schedule]


def _slots(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Where one schedule may hold another: in an attribute, or in a list that is one."""
    slots = dict(attributes)
    for name, value in attributes.items():
        if type(value) in (list, tuple):
            slots |= {f"{name}[{at}]": item for at, item in enumerate(value)}
    return slots


def trial_copy(value: Any) -> Any:
    """A schedule that can be moved without moving the original. A deep copy could copy a whole trainer."""
    if not is_schedule(value):
        return value
    trial = copy.copy(value)
    for name, item in with_leaves(vars(value), trial_copy).items():
        setattr(trial, name, item)
    return trial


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


def nearest_kind(schedule: Any) -> Kind:
    return next((_BY_CLASS[base] for base in type(schedule).__mro__ if base in _BY_CLASS), BARE)


def _describe(value: Any, writer: Writer, expected: Type = ANYTHING) -> Any:
    if is_schedule(value):
        return describe_schedule(value, writer)
    if type(value) in (list, tuple) and any(map(is_schedule, value)):
        return [_describe(item, writer) for item in value]
    return writer.setting(value, expected)


def _setting_of(schedule: Any, name: str) -> Any:
    if name == "anneal_strategy":
        return internals.anneal_strategy_of(schedule)
    if name == "scale_fn":
        return internals.own_scale_fn(schedule)
    return getattr(schedule, internals.ONE_CYCLE_PHASES.get(name, name))


def _construct(kind: Kind, settings: Mapping[str, Any]) -> Any:
    """The two cyclic schedules keep only derived values, which replace these stand-in arguments."""
    cls = _CLASSES[kind.name]
    if cls is lr.OneCycleLR:
        ends, lengths, rates = (len(settings[name]) for name in internals.ONE_CYCLE_PHASES)
        if rates not in (3, 4) or (ends, lengths) != (rates + 1, rates):
            raise ValueError("the phases do not fit together")
        return cls(1.0, 100, anneal_strategy=settings["anneal_strategy"])
    if cls is lr.CyclicLR:
        return cls(0.0, 1.0, 1, **{name: settings[name] for name in ("mode", "scale_fn", "scale_mode")})
    arguments = {name: settings[name] for name in kind.arguments}
    if cls not in (lr.PiecewiseDecay, lr.LinearWarmup):
        arguments["learning_rate"] = settings["base_lr"]
    return cls(**arguments)


def set_state_dict(schedule: Any, state: dict[str, Any], path: str) -> None:
    stored_keys, own_keys = _keys(state), _keys(schedule.state_dict())
    # The schedule decides which keys there are, so that a file cannot name an attribute.
    if stored_keys != own_keys:
        raise MismatchError(
            f"the stored schedule's state has {stored_keys}, but this one's has {own_keys}",
            path=path,
            mismatched=[path],
        )
    try:
        with warnings.catch_warnings():
            # LinearWarmup says this of its own, complete state.
            warnings.filterwarnings("ignore", "There are some unused values")
            schedule.set_state_dict(state)
    except Exception as error:
        problem = f"{type(schedule).__name__} refuses its stored state: {error!r}"
        raise MismatchError(problem, path=path, mismatched=[path]) from error


def _keys(state: Mapping[str, Any]) -> list[str]:
    inner = state.get(WARMED_UP)
    inner_keys = [f"{WARMED_UP}.{key}" for key in _keys(inner)] if type(inner) is dict else []
    return sorted([*map(str, state), *inner_keys])
