"""Store an optimizer beside its model, and continue from there."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import paddle

from hubdesc.errors import (
    DecodeError,
    MismatchError,
    UnsupportedError,
    UsageError,
    bullets,
    warn,
)
from hubdesc.live import compat
from hubdesc.live.optimizers import clips, schedules
from hubdesc.live.optimizers.construction import Names
from hubdesc.live.optimizers.describe import describe_optimizer, require_optimizer
from hubdesc.live.optimizers.differences import differences
from hubdesc.live.optimizers.fields import Arrays, Writer
from hubdesc.live.optimizers.kinds import BARE, nearest_kind
from hubdesc.live.optimizers.rebuild import FILL_YOUR_OWN, rebuild
from hubdesc.live.optimizers.state import (
    collect_state,
    describe_history,
    filled_draft,
    read_history,
    reset_gradients,
    with_gradient,
)
from hubdesc.live.optimizers.stored import ROOT, Stored, read_stored
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.registry import Registry

_RATE = f"{ROOT}.learning_rate"


def capture_optimizer(
    model: Any, optimizer: Any, registry: Registry | None
) -> tuple[ObjectSpec, dict[str, Any]]:
    """The optimizer as data, and its tensors by key. The tensors are the live ones, not copies."""
    names = Names(model)
    held = _held(optimizer, names)
    if not held:
        raise UsageError("the optimizer holds no parameters")
    clips.check_clips(optimizer, names.by_id)
    writer = Writer(registry)
    spec = describe_optimizer(optimizer, names, writer, compat.learning_rate_of(optimizer))
    history = describe_history(optimizer, writer)
    tensors = collect_state(optimizer, held) | writer.tensors
    frozen = [name for name, param in names.parameters.items() if not param.trainable]
    state = {
        "tensors": len(tensors),
        "frozen": frozen,
        "with_gradient": with_gradient(held),
        "history": history,
    }
    return ObjectSpec(spec.name, {**spec.fields, "state": state}), tensors


def plan_fill(
    spec: ObjectSpec,
    state: Arrays,
    model: Any,
    optimizer: Any,
    registry: Registry | None,
    *,
    skipped: Collection[str],
) -> Callable[[], None]:
    """Check that the user's optimizer can take the stored state, and return the step that gives it.

    The optimizer keeps its own settings, with a warning where they differ from the stored ones.
    """
    stored, names = _open(spec, state, model)
    fill, changed = _plan(stored, names, optimizer, registry, frozenset(skipped))
    if changed:
        message = "the optimizer differs from the saved one, so training will not continue exactly:"
        warn(message + bullets(changed))
    return fill


def build_optimizer(spec: ObjectSpec, state: Arrays, model: Any, registry: Registry | None) -> Any:
    stored, names = _open(spec, state, model)
    optimizer = rebuild(stored, names, registry)
    fill, changed = _plan(stored, names, optimizer, registry, frozenset())
    if changed:
        problem = "the optimizer cannot be rebuilt as it was saved:" + bullets(changed)
        raise UnsupportedError(problem, hint=FILL_YOUR_OWN)
    fill()
    return optimizer


def _open(spec: ObjectSpec, state: Arrays, model: Any) -> tuple[Stored, Names]:
    stored = read_stored(spec, state)
    return stored, Names(model, stored.frozen.union(stored.held))


def _held(optimizer: Any, names: Names) -> dict[str, Any]:
    require_optimizer(optimizer)
    params = compat.parameters_of(optimizer)
    return dict(zip(names.of(params), params, strict=True))


def _plan(
    stored: Stored, names: Names, optimizer: Any, registry: Registry | None, skipped: frozenset[str]
) -> tuple[Callable[[], None], list[str]]:
    held = _held(optimizer, names)
    _require_same_class(stored, optimizer)
    _require_same_parameters(stored, held, skipped)
    set_rate, trial_rate = _plan_learning_rate(stored, optimizer, registry)
    own = describe_optimizer(optimizer, names, Writer(registry), trial_rate)
    changed = differences(stored.spec, own, set(stored.held) - stored.frozen - skipped)
    filled = {name: param for name, param in held.items() if name not in skipped}
    draft = filled_draft(stored, optimizer, filled)
    history = None
    if isinstance(optimizer, paddle.optimizer.LBFGS):
        if list(held) != stored.held or not skipped.isdisjoint(held):
            raise MismatchError("the history of LBFGS needs all the saved parameters, in the saved order")
        history = read_history(stored, list(held.values()))

    def fill() -> None:
        set_rate()
        reset_gradients(stored, filled)
        compat.adopt_state(optimizer, draft, [param for name, param in held.items() if name in skipped])
        if history is not None:
            optimizer.state = history

    return fill, changed


def _require_same_class(stored: Stored, optimizer: Any) -> None:
    cls = type(optimizer)
    kind = nearest_kind(cls)
    is_custom = cls is not kind.cls or kind is BARE
    if (cls.__name__, kind.cls, is_custom) != (stored.type_name, stored.kind.cls, stored.is_custom):
        own = f"{cls.__module__}.{cls.__qualname__}" if cls.__name__ == stored.type_name else cls.__name__
        raise MismatchError(f"the stored optimizer is a {stored.type_name}, not a {own}", mismatched=[ROOT])


def _require_same_parameters(stored: Stored, held: Mapping[str, Any], skipped: frozenset[str]) -> None:
    indifferent = skipped | (stored.frozen - stored.slots.keys())
    known = set(stored.held)
    lacking = [name for name in stored.held if name not in held and name not in indifferent]
    added = [name for name in held if name not in known and name not in indifferent]
    if lacking or added:
        lines = dict.fromkeys(lacking, "only in the stored one") | dict.fromkeys(added, "only in this one")
        raise MismatchError(
            "the optimizer holds other parameters than the stored one:" + bullets(lines),
            missing=added,
            unexpected=lacking,
        )


def _plan_learning_rate(
    stored: Stored, optimizer: Any, registry: Registry | None
) -> tuple[Callable[[], None], Any]:
    """The step that restores the rate, and the rate as it will be then."""
    rate, own = stored.spec.fields["learning_rate"], compat.learning_rate_of(optimizer)
    if not stored.kind.has_schedule:
        return lambda: None, own
    if (type(rate) is ObjectSpec) != schedules.is_schedule(own):
        raise schedules.mismatch(schedules.spell(rate), type(own).__name__, _RATE)
    if type(rate) is ObjectSpec:
        trial = schedules.trial_copy(own)
        schedules.move_schedule(rate, trial, stored.arrays, registry, _RATE)
        return lambda: schedules.move_schedule(rate, own, stored.arrays, registry, _RATE), trial
    if type(rate) is not float:
        raise DecodeError("a constant learning rate must be a float", path=_RATE)
    # `set_lr` makes a constant rate part of the state, like a schedule's position.
    if rate != own:
        message = f"the learning rate {own} becomes the saved {rate}; call set_lr afterwards to change it"
        warn(message)
    return lambda: optimizer.set_lr(rate), rate
