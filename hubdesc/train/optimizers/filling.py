"""Check that one of the user's optimizers can take a stored state, and plan the step that gives it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import paddle

from hubdesc.descriptor.optimizers.stored import Stored
from hubdesc.errors import MismatchError, bullets, warn
from hubdesc.model.tensors import dtype_name
from hubdesc.train import internals
from hubdesc.train.optimizers import rates, schedules
from hubdesc.train.optimizers.construction import Names, is_paddles_own, nearest_kind
from hubdesc.train.optimizers.describe import describe_optimizer
from hubdesc.train.optimizers.differences import differences, require_same_counters
from hubdesc.train.optimizers.following import Source
from hubdesc.train.optimizers.inert import Writer
from hubdesc.train.optimizers.rates import Step
from hubdesc.train.optimizers.state import fill_part, filled_draft, read_history, reset_gradients
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.registry import Registry


def plan_fill(
    source: Source, model: Any, optimizer: Any, registry: Registry | None
) -> tuple[Step, list[str]]:
    """The step, and a line for each of the optimizer's settings that differs from the stored one."""
    stored, skipped = source.stored, source.pairing.skipped
    names = Names(model, stored.frozen.union(stored.held))
    held = names.held_by(optimizer)
    filled = {name: param for name, param in held.items() if name not in skipped}
    if stored.is_bare:
        _require_state_for(stored, optimizer, filled)
        # A sparse gradient is never kept, and zeros in its place would make the next one dense.
        zeroed = stored.with_gradient - {names.by_id.get(id(p)) for p in internals.sparse_weights(model)}
    else:
        _require_same_class(stored, optimizer)
        _require_same_parameters(stored, filled)
        zeroed = stored.with_gradient
    draft = filled_draft(source, optimizer, filled, names.parts)
    history = _history(source, held) if isinstance(optimizer, paddle.optimizer.LBFGS) else None
    if stored.is_bare:
        set_rate, changed = _plan_bare_rate(source, optimizer), list[str]()
        _warn_of_stateless(source, filled)
    else:
        set_rate, changed = _plan_rate(source, optimizer, registry)
        own = describe_optimizer(optimizer, names, Writer(registry))
        if stored.is_custom:
            require_same_counters(type(optimizer), stored.spec, own, stored.path)
        changed += differences(stored, own, set(stored.held) - stored.frozen - skipped)
    exact = {
        name: source.exact_weight(name, dtype_name(held[name].dtype)) for name in source.unneeded_masters
    }
    source.warn_of_resizing()

    def fill() -> None:
        set_rate()
        for name, array in exact.items():
            fill_part(held[name], array, names.parts.get(name))
        reset_gradients(zeroed, filled)
        internals.adopt_state(optimizer, draft, [param for name, param in held.items() if name in skipped])
        if history is not None:
            optimizer.state = history

    return fill, changed


def _require_same_class(stored: Stored, optimizer: Any) -> None:
    cls = type(optimizer)
    own = cls.__name__, nearest_kind(cls), not is_paddles_own(cls)
    if own != (stored.type_name, stored.kind, stored.is_custom):
        name = f"{cls.__module__}.{cls.__qualname__}" if cls.__name__ == stored.type_name else cls.__name__
        problem = f"the stored optimizer is a {stored.type_name}, not a {name}"
        raise MismatchError(problem, path=stored.path, mismatched=[stored.path])


def _require_same_parameters(stored: Stored, filled: Mapping[str, Any]) -> None:
    indifferent = stored.frozen - stored.slots.keys()
    known = set(filled if stored.is_bare else ()).union(stored.held)  # a .pdopt lists only those with state
    lacking = [name for name in stored.held if name not in filled and name not in indifferent]
    added = [name for name in filled if name not in known and name not in indifferent]
    if lacking or added:
        lines = dict.fromkeys(lacking, "only in the stored one") | dict.fromkeys(added, "only in this one")
        raise MismatchError(
            "the optimizer holds other parameters than the stored one:" + bullets(lines),
            path=stored.path,
            missing=added,
            unexpected=lacking,
        )


def _require_state_for(stored: Stored, optimizer: Any, filled: Mapping[str, Any]) -> None:
    """A .pdopt names no class, so its accumulators must tell. `filled_draft` compares those that it has."""
    fields, name = stored.spec.fields, type(optimizer).__name__
    if fields["unmatched"]:
        raise MismatchError(
            "the .pdopt has state for parameters that the weight file lacks:" + bullets(fields["unmatched"]),
            path=stored.path,
            unexpected=fields["unmatched"],
            hint="The two files must come from one process, and the weights from model.state_dict().",
        )
    _require_same_parameters(stored, filled)
    has_history = type(fields["other"].get("state")) is dict
    if has_history != isinstance(optimizer, paddle.optimizer.LBFGS):
        problem = f"the .pdopt is {'' if has_history else 'not '}that of an LBFGS, but this is a {name}"
        raise MismatchError(problem, path=stored.path, mismatched=[stored.path])
    first = list(filled.values())[:1]
    is_at_start = (fields["schedule"] or {}).get("last_epoch") == 0
    if first and not stored.held and not is_at_start:
        needed = internals.state_of(internals.draft_with_new_state(optimizer, first), first[0])
        if needed:
            raise MismatchError(
                f"the .pdopt has no state for these parameters, but {name} needs {sorted(needed)}",
                path=stored.path,
                mismatched=[stored.path],
                hint="SGD writes such a file, and so does any optimizer before its first step.",
            )


def _warn_of_stateless(source: Source, filled: Mapping[str, Any]) -> None:
    known = set(source.stored.held)
    stateless = [name for name, param in filled.items() if param.trainable and name not in known]
    if known and stateless:
        warn(
            "the .pdopt has no state for these trainable parameters, which were frozen or unused:"
            + bullets(stateless)
        )


def _history(source: Source, held: Mapping[str, Any]) -> dict[str, Any]:
    stored, pairing = source.stored, source.pairing
    altered = pairing.skipped | pairing.resized | pairing.transposed | pairing.cast
    if not source.is_whole or not altered.isdisjoint(held) or not (stored.is_bare or [*held] == stored.held):
        raise MismatchError(
            "the history of LBFGS needs all the saved parameters, unchanged and in the saved order",
            path=stored.path,
        )
    return read_history(stored, source.arrays, list(held.values()))


def _plan_rate(source: Source, optimizer: Any, registry: Registry | None) -> tuple[Step, list[str]]:
    stored, path = source.stored, f"{source.stored.path}.learning_rate"
    rate, own = stored.spec.fields["learning_rate"], internals.learning_rate_of(optimizer)
    if not stored.kind.has_schedule:
        return lambda: None, []
    if (type(rate) is ObjectSpec) != schedules.is_schedule(own):
        raise schedules.mismatch(schedules.spell(rate), type(own).__name__, path)
    if type(rate) is ObjectSpec:
        return rates.plan_schedule(rate, own, source.arrays, registry, path)
    # `set_lr` makes a constant rate part of the state, like a schedule's position.
    if rate != own:
        warn(f"the learning rate {own} becomes the saved {rate}; call set_lr afterwards to change it")
    return lambda: optimizer.set_lr(rate), []


def _plan_bare_rate(source: Source, optimizer: Any) -> Step:
    """A .pdopt has a schedule's counters, but no constant rate."""
    counters, own = source.stored.spec.fields["schedule"], internals.learning_rate_of(optimizer)
    path = f"{source.stored.path}.learning_rate"
    if not schedules.is_schedule(own):
        if counters is not None:
            warn("the .pdopt was saved with a schedule, but this optimizer keeps its constant learning rate")
        return lambda: None
    if counters is None:
        raise MismatchError(
            f"the .pdopt has no schedule's step, so this {type(own).__name__} would start again",
            path=path,
            mismatched=[path],
            hint="Restore with a constant learning rate, and then call optimizer.set_lr_scheduler.",
        )
    return rates.plan_counters(counters, own, source.arrays, path)
