"""Live learning-rate schedules: described, rebuilt, and moved to a stored position."""

from __future__ import annotations

import copy
import inspect
import math
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from paddle.optimizer import lr

from hubdesc.errors import DecodeError, MismatchError, warn
from hubdesc.optimizers.differences import compare, misfit, require_same_counters, type_name
from hubdesc.optimizers.fields import (
    ANYTHING,
    CUSTOM_SCHEDULE,
    NUMBER,
    OBJECT,
    UNDESCRIBED,
    Type,
    check_fields,
    is_undescribed,
    referenced_keys,
)
from hubdesc.optimizers.kinds import BASE_SCHEDULE, SCHEDULES, Classes, ScheduleKind
from hubdesc.optimizers.stored import is_schedule_spec
from hubdesc.train import counters, internals
from hubdesc.train.inert import Arrays, Writer, with_leaves, with_tensors
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import build_objects, find_specs
from hubdesc.values.registry import Registry

_WARMED_UP = "LinearWarmup_LR"  # where a LinearWarmup's state dict has that of the schedule inside it
_CLASSES = Classes(lr, SCHEDULES, BASE_SCHEDULE)
_MOST_STEPS = 10**7  # a file must not keep a process counting for ever
_DEEPEST = 4  # the lists and dicts through which one schedule may hold another
_POSITION_KEYS = frozenset({"last_epoch", "last_lr", _WARMED_UP})

Step = Callable[[], None]


def is_schedule(value: object) -> bool:
    return isinstance(value, lr.LRScheduler)


def _kind_of(schedule: Any) -> ScheduleKind:
    return _CLASSES.nearest_kind(type(schedule))


def describe_schedule(schedule: Any, writer: Writer) -> ObjectSpec:
    kind = _kind_of(schedule)
    reached = {name: getattr(schedule, name) for name in kind.position if hasattr(schedule, name)}
    position = writer.state(reached, "learning_rate")
    if type(schedule) in _CLASSES:
        settings = {
            name: _describe(internals.setting_of(schedule, name), writer, expected)
            for name, expected in kind.settings.items()
        }
        return ObjectSpec(kind.name, {**settings, "position": position})
    state = dict(schedule.state_dict())
    elsewhere = {*state, *position, *internals.SCHEDULE_SCRATCH}
    attributes = {k: _describe(v, writer) for k, v in vars(schedule).items() if k not in elsewhere}
    for name in counters.counters_of(schedule, _CLASSES.of(kind)):
        if is_undescribed(attributes.get(name)) and not _is_function_of_step(schedule):  # a loss, perhaps
            attributes[name] = writer.state(getattr(schedule, name), f"learning_rate.{name}")
    fields = {
        "type": type(schedule).__name__,
        "object": writer.setting(schedule, OBJECT),
        "attributes": attributes,
        "state_dict": writer.state(state, "learning_rate.state_dict()"),
        "position": position,
    }
    return ObjectSpec(CUSTOM_SCHEDULE, fields)


def _describe(value: Any, writer: Writer, expected: Type = ANYTHING) -> Any:
    if is_schedule(value):
        return describe_schedule(value, writer)
    if _holds_schedule(value):
        described = {key: _describe(item, writer) for key, item in _items(value)}
        return described if isinstance(value, dict) else list(described.values())
    return writer.setting(value, expected)


def build_schedule(spec: ObjectSpec, registry: Registry | None, path: str) -> Any:
    """A new schedule with the stored settings, at its start."""
    if spec.name == CUSTOM_SCHEDULE:
        schedule = build_objects(spec.fields["object"], registry, root=path)
        if not is_schedule(schedule):
            raise DecodeError(f"{type(schedule).__name__} is no learning-rate schedule", path=path)
        return schedule
    kind = SCHEDULES[spec.name]
    settings = {name: spec.fields[name] for name in kind.settings}
    for name, value in settings.items():
        if type(value) is ObjectSpec:
            inner = f"{path}.{name}"
            is_inner = name == "learning_rate"
            built = build_schedule(value, registry, inner) if is_inner else build_objects(value, registry)
            settings[name] = built
    cls = _CLASSES.of(kind)
    try:
        return internals.new_schedule(cls, settings)
    except Exception as error:
        raise DecodeError(f"{spec.name} refuses its stored settings: {error!r}", path=path) from error


def plan_schedule(
    spec: ObjectSpec, schedule: Any, arrays: Arrays, registry: Registry | None, path: str
) -> tuple[Step, list[str]]:
    """The step that takes a schedule to the stored one's position, and the settings that differ.

    The rate becomes the one that the user's own schedule gives at the saved step.
    """
    fetched = {key: arrays[key] for key in referenced_keys(spec, arrays, path)}
    moved = _trial_copy(schedule)
    _move_schedule(spec, moved, fetched, registry, path)

    own = describe_schedule(moved, Writer(registry))
    changed = list(compare(spec, own, "learning_rate"))
    if changed and spec.name == CUSTOM_SCHEDULE and not _is_function_of_step(schedule):
        require_same_counters(type(moved), spec, own, path)
    has_code = any(found.name in (CUSTOM_SCHEDULE, UNDESCRIBED) for _, found in find_specs(spec))
    is_as_saved = not changed and not (has_code and _gives_another_rate(moved))
    correct = None if is_as_saved else _plan_own_rate(schedule, moved, path)
    if correct:
        correct(moved)
        left = compare(spec, describe_schedule(moved, Writer(registry)), "learning_rate")
        changed = [line for line in left if line in changed]

    def step() -> None:
        _move_schedule(spec, schedule, fetched, registry, path)
        if correct:
            correct(schedule)

    return step, changed


def plan_counters(stored: Mapping[str, Any], schedule: Any, arrays: Arrays, path: str) -> Step:
    """The same for the counters in a .pdopt, which say nothing of the schedule's class or settings."""
    state = with_tensors(stored, arrays)
    if list(state) == ["last_epoch"] and _is_function_of_step(schedule):  # all that Paddle 1.x kept
        step = state["last_epoch"]
        step = step.item() if getattr(step, "size", None) == 1 else step
        state = {**schedule.state_dict(), "last_epoch": step, "last_lr": math.nan}
    if not _has_numbers(state):
        raise MismatchError("the stored schedule's step and rate are not numbers", path=path)
    moved = _trial_copy(schedule)
    _set_state_dict(moved, state, path)
    correct = _plan_own_rate(schedule, moved, path)

    def move() -> None:
        _set_state_dict(schedule, state, path)
        correct(schedule)

    return move


def _move_schedule(
    spec: ObjectSpec, schedule: Any, arrays: Arrays, registry: Registry | None, path: str
) -> None:
    """Put a schedule, and those inside it, at the stored position. Try it on a `_trial_copy` first."""
    kind = _kind_of(schedule)
    is_custom = type(schedule) not in _CLASSES
    if type_name(spec) != type_name(schedule) or is_custom != (spec.name == CUSTOM_SCHEDULE):
        raise other_schedule(spec, schedule, path)
    if is_custom:
        state = with_tensors(
            spec.fields["state_dict"], arrays, lambda leaf: build_objects(leaf, registry, root=path)
        )
        _set_state_dict(schedule, state, path)
        base, saved = _CLASSES.of(kind), spec.fields["attributes"]
        for name, value in counters.stored_counters(schedule, base, saved, arrays, registry, path).items():
            setattr(schedule, name, value)
    names = [name for name in kind.position if hasattr(schedule, name)]
    check_fields(spec.fields["position"], dict.fromkeys(names, ANYTHING), path)
    for name in names:
        setattr(schedule, name, with_tensors(spec.fields["position"][name], arrays))
    stored = _slots(spec.fields["attributes"] if is_custom else spec.fields)
    for name, inner in _slots(vars(schedule)).items():
        if is_schedule(inner) and is_schedule_spec(stored.get(name)):
            _move_schedule(stored[name], inner, arrays, registry, f"{path}.{name}")
        elif name in stored and is_schedule(inner) != is_schedule_spec(stored[name]):
            raise other_schedule(stored[name], inner, f"{path}.{name}")


def _set_state_dict(schedule: Any, state: dict[str, Any], path: str) -> None:
    stored_keys, own_keys = _keys(state), _keys(schedule.state_dict())
    # The schedule decides which keys there are, so that a file cannot name an attribute.
    if stored_keys != own_keys:
        raise misfit(f"the stored schedule's state has {stored_keys}, but this one's has {own_keys}", path)
    try:
        with warnings.catch_warnings():
            # LinearWarmup says this of its own, complete state.
            warnings.filterwarnings("ignore", "There are some unused values")
            schedule.set_state_dict(state)
    except Exception as error:
        problem = f"{type(schedule).__name__} refuses its stored state: {error!r}"
        raise misfit(problem, path) from error


def _keys(state: Mapping[str, Any]) -> list[str]:
    inner = state.get(_WARMED_UP)
    inner_keys = [f"{_WARMED_UP}.{key}" for key in _keys(inner)] if type(inner) is dict else []
    return sorted([*map(str, state), *inner_keys])


def other_schedule(stored: Any, own: Any, path: str) -> MismatchError:
    problem = f"the stored learning rate is a {type_name(stored)}, but this optimizer's is a {type_name(own)}"
    return misfit(
        problem, path, "Build the optimizer with the same kind of schedule as the one that was saved."
    )


def _has_numbers(state: Mapping[str, Any]) -> bool:
    """For its step and rate, and those of a schedule inside it. An int may be too large for a float."""
    inner, values = state.get(_WARMED_UP), [state.get(key, 0) for key in ("last_epoch", "last_lr")]
    are_numbers = all(NUMBER.admits(value) and not abs(value) > sys.float_info.max for value in values)
    return are_numbers and (type(inner) is not dict or _has_numbers(inner))


def _plan_own_rate(schedule: Any, moved: Any, path: str) -> Callable[[Any], None]:
    """The step that puts right whatever a schedule took over from one with other settings."""
    step, saved = moved.last_epoch, moved.last_lr
    if not _is_function_of_step(schedule):
        return lambda _: None
    try:
        arrived = _run_to(schedule, step)
        rate = float(arrived.last_lr)
    except Exception as error:
        problem = f"this {type(schedule).__name__} has no rate at the saved step {step}: {error!r}"
        raise misfit(problem, path) from error
    counted = [_counters(*pair) for pair in zip(family(schedule), family(arrived), strict=False)]
    if not _is_close(rate, saved) and not math.isnan(saved):
        if any(counted) and schedule.last_epoch != 0:
            raise misfit(
                f"this {type(schedule).__name__} has already counted steps outside its state_dict()",
                path,
                hint="Restore into a schedule that has not been stepped.",
            )
        warn(f"the learning rate becomes {rate}, which your schedule gives at step {step}; {saved} was saved")

    def correct(target: Any) -> None:
        for member, model, own in zip(family(target), family(arrived), counted, strict=False):
            kind = _kind_of(member)
            for name in {
                *kind.position,
                *own,
                *counters.counters_of(model, _CLASSES.of(kind)) & {*vars(model)},
            }:
                # The saved rate has the rounding of the run that is continued.
                if name != "last_lr" or not _is_close(member.last_lr, model.last_lr):
                    setattr(member, name, getattr(model, name))

    return correct


def _counters(schedule: Any, arrived: Any) -> list[str]:
    """The numbers beside its position that a schedule changes as it steps."""
    known = {*_kind_of(schedule).position, "verbose"}
    return [
        name
        for name, value in vars(arrived).items()
        if name not in known and isinstance(value, int | float) and value != vars(schedule).get(name)
    ]


def _is_close(first: Any, second: Any) -> bool:
    return math.isclose(first, second, rel_tol=1e-9)


def _is_function_of_step(schedule: Any) -> bool:
    """Not if it is told a metric, or declares more state than its position."""
    return all(
        all("epoch" in name or "step" in name for name in inspect.signature(member.step).parameters)
        and member.state_dict().keys() <= _POSITION_KEYS
        for member in family(schedule)
    )


def _gives_another_rate(moved: Any) -> bool:
    """Whether code that could not be stored, such as a lambda, has plainly changed since."""
    trial = _trial_copy(moved)
    try:
        trial.last_lr = trial.get_lr()
        is_settled = trial.get_lr() == trial.last_lr
        return bool(is_settled) and not _is_close(trial.last_lr, moved.last_lr)
    except Exception:  # a class with a step() of its own need not have a get_lr()
        return False


def _run_to(schedule: Any, step: Any) -> Any:
    """A copy of the schedule, as it is after running from its start to this step."""
    trial = _trial_copy(schedule)
    members = family(trial)
    for member in members:
        member.verbose = False
    if all(type(member) in _CLASSES and not _kind_of(member).is_recursive for member in members):
        trial.step(step)
        return trial
    if trial.last_epoch != 0:
        for member in members:
            _rewind(member)
    for _ in range(min(int(step), _MOST_STEPS)):
        trial.step()
    if trial.last_epoch != step:
        trial.step(step)
    return trial


def _rewind(schedule: Any) -> None:
    """What the constructor does."""
    schedule.last_epoch, schedule.last_lr = -1, schedule.base_lr
    for name, value in _kind_of(schedule).at_start(schedule).items():
        setattr(schedule, name, value)
    schedule.step()


def family(schedule: Any) -> list[Any]:
    """The schedules inside this one, innermost first, and then itself."""
    inner = filter(is_schedule, _slots(vars(schedule)).values())
    return [*(member for each in inner for member in family(each)), schedule]


def _slots(attributes: Mapping[str, Any], depth: int = _DEEPEST) -> dict[str, Any]:
    """Where one schedule may hold another: in an attribute, or in the lists and dicts that are in one."""
    if not attributes or not depth:
        return dict(attributes)
    inner = {f"{name}[{key!r}]": item for name, value in attributes.items() for key, item in _items(value)}
    return {**attributes, **_slots(inner, depth - 1)}


def _holds_schedule(value: Any, depth: int = _DEEPEST) -> bool:
    if not depth or (type(value) in (list, tuple) and {*map(type, value)} <= {int, float}):
        return False  # a table of rates may be long
    return any(is_schedule(item) or _holds_schedule(item, depth - 1) for _, item in _items(value))


def _items(value: Any) -> Iterable[tuple[Any, Any]]:
    """Of the containers that `_trial_copy` copies."""
    if type(value) in (dict, OrderedDict):
        return [(key, item) for key, item in value.items() if type(key) in (str, int, float)]
    return enumerate(value) if type(value) in (list, tuple) else ()


def _trial_copy(value: Any) -> Any:
    """A schedule that can be moved without moving the original. A deep copy could copy a whole trainer."""
    if not is_schedule(value):
        return value
    trial = copy.copy(value)
    for name, item in with_leaves(vars(value), _trial_copy).items():
        setattr(trial, name, item)
    return trial
