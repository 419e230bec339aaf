"""The learning rate of a resumed run: that of the user's own schedule at the saved step."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

from paddle.optimizer import lr

from hubdesc.descriptor.optimizer_names import CUSTOM_SCHEDULE, UNDESCRIBED
from hubdesc.descriptor.optimizers.fields import NUMBER, referenced_keys
from hubdesc.errors import MismatchError, warn
from hubdesc.train.optimizers import schedules
from hubdesc.train.optimizers.differences import compare, require_same_counters
from hubdesc.train.optimizers.inert import Arrays, Writer, with_tensors
from hubdesc.train.optimizers.schedules import family, is_paddles_own, trial_copy
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import find_specs
from hubdesc.values.registry import Registry

Step = Callable[[], None]

# Each of their rates builds on the step before, so they cannot jump.
_RECURSIVE = (lr.CosineAnnealingDecay, lr.LinearLR, lr.CosineAnnealingWarmRestarts)
_MOST_STEPS = 10**7  # a file must not keep a process counting for ever
_POSITION_KEYS = frozenset({"last_epoch", "last_lr", schedules.WARMED_UP})


def plan_schedule(
    spec: ObjectSpec, schedule: Any, arrays: Arrays, registry: Registry | None, path: str
) -> tuple[Step, list[str]]:
    """The step that takes a schedule to the stored one's position, and the settings that differ."""
    fetched = {key: arrays[key] for key in referenced_keys(spec, arrays, path)}
    moved = trial_copy(schedule)
    schedules.move_schedule(spec, moved, fetched, registry, path)

    def differences() -> list[str]:
        return list(compare(spec, schedules.describe_schedule(moved, Writer(registry)), "learning_rate"))

    changed = differences()
    if changed and spec.name == CUSTOM_SCHEDULE and not _is_function_of_step(schedule):
        require_same_counters(type(moved), spec, schedules.describe_schedule(moved, Writer(registry)), path)
    has_code = any(found.name in (CUSTOM_SCHEDULE, UNDESCRIBED) for _, found in find_specs(spec))
    is_as_saved = not changed and not (has_code and _gives_another_rate(moved))
    correct = None if is_as_saved else _plan_own_rate(schedule, moved, path)
    if correct:
        correct(moved)
        changed = [line for line in differences() if line in changed]

    def step() -> None:
        schedules.move_schedule(spec, schedule, fetched, registry, path)
        if correct:
            correct(schedule)

    return step, changed


def plan_counters(stored: Mapping[str, Any], schedule: Any, arrays: Arrays, path: str) -> Step:
    """The same for the counters in a .pdopt, which say nothing of the schedule's class or settings."""
    state = with_tensors(stored, arrays)
    if list(state) == ["last_epoch"] and _is_function_of_step(schedule):  # all that Paddle 1.x kept
        step = state["last_epoch"]
        state = {**schedule.state_dict(), "last_epoch": _as_number(step), "last_lr": math.nan}
    if not _has_numbers(state):
        raise MismatchError("the stored schedule's step and rate are not numbers", path=path)
    moved = trial_copy(schedule)
    schedules.set_state_dict(moved, state, path)
    correct = _plan_own_rate(schedule, moved, path)

    def move() -> None:
        schedules.set_state_dict(schedule, state, path)
        correct(schedule)

    return move


def _has_numbers(state: Mapping[str, Any]) -> bool:
    """For its step and rate, and those of a schedule inside it. An int may be too large for a float."""
    inner, values = state.get(schedules.WARMED_UP), [state.get(key, 0) for key in ("last_epoch", "last_lr")]
    are_numbers = all(NUMBER.admits(value) and not abs(value) > sys.float_info.max for value in values)
    return are_numbers and (type(inner) is not dict or _has_numbers(inner))


def _as_number(step: Any) -> Any:
    return step.item() if getattr(step, "size", None) == 1 else step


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
        raise MismatchError(problem, path=path, mismatched=[path]) from error
    counters = [_counters(*pair) for pair in zip(family(schedule), family(arrived), strict=False)]
    if not _is_close(rate, saved) and not math.isnan(saved):
        if any(counters) and schedule.last_epoch != 0:
            raise MismatchError(
                f"this {type(schedule).__name__} has already counted steps outside its state_dict()",
                path=path,
                mismatched=[path],
                hint="Restore into a schedule that has not been stepped.",
            )
        warn(f"the learning rate becomes {rate}, which your schedule gives at step {step}; {saved} was saved")

    def correct(target: Any) -> None:
        for member, model, own in zip(family(target), family(arrived), counters, strict=False):
            for name in (*schedules.nearest_kind(member).position, *own):
                # The saved rate has the rounding of the run that is continued.
                if name != "last_lr" or not _is_close(member.last_lr, model.last_lr):
                    setattr(member, name, getattr(model, name))

    return correct


def _counters(schedule: Any, arrived: Any) -> list[str]:
    """The numbers beside its position that a schedule changes as it steps."""
    known = {*schedules.nearest_kind(schedule).position, "verbose"}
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
    trial = trial_copy(moved)
    try:
        trial.last_lr = trial.get_lr()
        is_settled = trial.get_lr() == trial.last_lr
        return bool(is_settled) and not _is_close(trial.last_lr, moved.last_lr)
    except Exception:  # a class with a step() of its own need not have a get_lr()
        return False


def _run_to(schedule: Any, step: Any) -> Any:
    """A copy of the schedule, as it is after running from its start to this step."""
    trial = trial_copy(schedule)
    members = family(trial)
    for member in members:
        member.verbose = False
    if all(is_paddles_own(member) and not isinstance(member, _RECURSIVE) for member in members):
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
    if isinstance(schedule, lr.CosineAnnealingWarmRestarts):
        schedule.T_cur, schedule.T_i = -1, schedule.T_0
    schedule.step()
