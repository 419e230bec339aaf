"""Check that the user's optimizers can take a stored state, and plan the step that gives it."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import paddle

from hubdesc.errors import MismatchError, UsageError, bullets, warn
from hubdesc.formats.contents import Contents
from hubdesc.model.fitting import Pairing
from hubdesc.model.internals import adopt, has_values, local_value
from hubdesc.model.parts import Part, state_part
from hubdesc.model.tensors import Array, dtype_name, overwrite, to_tensor
from hubdesc.optimizers.differences import differences, misfit, require_same_counters, require_same_names
from hubdesc.optimizers.stored import Stored, check_history, path_of, read_all
from hubdesc.train import counters, internals, schedules
from hubdesc.train.describing import describe_optimizer
from hubdesc.train.following import Source
from hubdesc.train.held import CLASSES, Names, by_name, each_optimizer
from hubdesc.train.inert import Writer, with_tensors
from hubdesc.train.schedules import Step
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.registry import Registry


def plan_optimizers(
    contents: Contents,
    model: Any,
    optimizer: Any,
    registry: Registry | None,
    pairing: Pairing,
    elsewhere: Mapping[str | None, Collection[str]],
) -> Callable[[], None]:
    """Check that the user's optimizers can take the stored state, and return the step that gives it.

    Each keeps its own settings, with a warning where they differ from the stored ones. `elsewhere` has,
    for each optimizer, the parameters whose state only other ranks hold.
    """
    if optimizer is None:
        return lambda: None
    own = by_name(optimizer)
    stored = stored_optimizers(contents) if own else read_all(contents.desc, contents.optimizer_state)
    if (None in own) != (None in stored):
        names = ", ".join(f"{name!r}: ..." for name in stored)
        raise MismatchError(
            "the module holds one optimizer, without a name"
            if None in stored
            else "the module's optimizers have names",
            hint="Pass it without a dict." if None in stored else f"Pass optimizer={{{names}}}.",
        )
    require_same_names("optimizer", stored, own)
    steps = []
    for name, each in own.items():
        here = {old: new for old, new in pairing.names.items() if new not in elsewhere.get(name, ())}
        source = Source(stored[name], contents, dataclasses.replace(pairing, names=here))
        fill, changed = plan_fill(source, model, each, registry)
        steps.append(fill)
        if changed:
            problem = "differs from the saved one, so training will not continue exactly"
            warn(f"the {path_of(name)} {problem}:{bullets(changed)}")

    def fill_all() -> None:
        for step in steps:
            step()

    return fill_all


def may_have_masters(contents: Contents, pairing: Pairing) -> bool:
    """Whether a restored parameter may have half precision, which is quicker to see than whether one has."""
    dtypes = {spec.dtype for spec in contents.desc.params.values()}
    return bool(pairing.cast or pairing.resized or dtypes & {"float16", "bfloat16"})


def refresh_master_weights(restored: Iterable[Any], optimizer: Any) -> None:
    """At its next step, an optimizer that was not restored would put the old weights back."""
    halves = {id(param) for param in restored if param.dtype in (paddle.float16, paddle.bfloat16)}
    for param, master in internals.master_weights_beside(each_optimizer(optimizer)) if halves else ():
        if id(param) in halves and master.shape == param.shape and not master.is_dist():
            new, rounded = param.detach().astype("float32"), master.astype(param.dtype).astype("float32")
            paddle.assign(paddle.where(rounded == new, master, new), master)


def stored_optimizers(contents: Contents) -> dict[str | None, Stored]:
    if contents.desc.optimizer is None and not contents.desc.optimizers:
        raise UsageError(
            "the module holds no optimizer",
            file=contents.label,
            hint=contents.caveats.no_optimizer_hint
            or "Save it with optimizer=, or start a new one with hubdesc.make_optimizer.",
        )
    return read_all(contents.desc, contents.optimizer_state)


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
    draft = _filled_draft(source, optimizer, filled, names.parts)
    history = _history(source, held) if CLASSES.nearest_kind(type(optimizer)).has_history else None
    counted: dict[str, Any] = {}
    if stored.is_bare:
        set_rate, changed = _plan_bare_rate(source, optimizer), list[str]()
        _warn_of_stateless(source, filled)
    else:
        set_rate, changed = _plan_rate(source, optimizer, registry)
        own = describe_optimizer(optimizer, names, Writer(registry))
        if stored.is_custom:
            base, saved = CLASSES.of(stored.kind), stored.spec.fields["attributes"]
            counted = counters.stored_counters(optimizer, base, saved, source.arrays, registry, stored.path)
            params = {old: held[new] for old, new in source.pairing.names.items() if new in held}
            counted = counters.with_own_keys(counted, params)
            attributes = own.fields["attributes"] | {name: saved[name] for name in counted}
            own = ObjectSpec(own.name, {**own.fields, "attributes": attributes})
            require_same_counters(type(optimizer), stored.spec, own, stored.path)
        changed += differences(stored, own, set(stored.held) - stored.frozen - skipped)
    exact = {
        name: source.exact_weight(name, dtype_name(held[name].dtype)) for name in source.unneeded_masters
    }
    source.warn_of_resizing()

    def fill() -> None:
        set_rate()
        counters.set_counters(optimizer, counted)
        for name, array in exact.items():
            _fill_part(held[name], array, names.parts.get(name))
        _reset_gradients(zeroed, filled)
        internals.adopt_state(optimizer, draft, [param for name, param in held.items() if name in skipped])
        if history is not None:
            optimizer.state = history

    return fill, changed


def _require_same_class(stored: Stored, optimizer: Any) -> None:
    cls = type(optimizer)
    own = cls.__name__, CLASSES.nearest_kind(cls), cls not in CLASSES
    if own != (stored.type_name, stored.kind, stored.is_custom):
        name = f"{cls.__module__}.{cls.__qualname__}" if cls.__name__ == stored.type_name else cls.__name__
        problem = f"the stored optimizer is a {stored.type_name}, not a {name}"
        raise misfit(problem, stored.path, hint="Build that class, or leave out optimizer= to start anew.")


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
            hint="Build it with the same parameters, or leave out optimizer= to start its state anew.",
        )


def _require_state_for(stored: Stored, optimizer: Any, filled: Mapping[str, Any]) -> None:
    """A .pdopt names no class, so its accumulators must tell. `_filled_draft` compares those that it has."""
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
    if has_history != CLASSES.nearest_kind(type(optimizer)).has_history:
        problem = f"the .pdopt is {'' if has_history else 'not '}that of an LBFGS, but this is a {name}"
        raise misfit(problem, stored.path)
    first = list(filled.values())[:1]
    is_at_start = (fields["schedule"] or {}).get("last_epoch") == 0
    if first and not stored.held and not is_at_start:
        needed = internals.state_of(internals.draft_with_new_state(optimizer, first), first[0])
        if needed:
            raise misfit(
                f"the .pdopt has no state for these parameters, but {name} needs {sorted(needed)}",
                stored.path,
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
    size = sum(math.prod(param.shape) for param in held.values())
    history = check_history(stored, source.arrays.locations, size)
    return defaultdict(dict, with_tensors(history, source.arrays))


def _plan_rate(source: Source, optimizer: Any, registry: Registry | None) -> tuple[Step, list[str]]:
    stored, path = source.stored, f"{source.stored.path}.learning_rate"
    rate, own = stored.spec.fields["learning_rate"], internals.learning_rate_of(optimizer)
    if not stored.kind.has_schedule:
        return lambda: None, []
    if (type(rate) is ObjectSpec) != schedules.is_schedule(own):
        raise schedules.other_schedule(rate, own, path)
    if type(rate) is ObjectSpec:
        return schedules.plan_schedule(rate, own, source.arrays, registry, path)
    # `set_lr` makes a constant rate part of the state, like a schedule's position.
    if rate != own:
        warn(f"the learning rate {own} becomes the saved {rate}; call set_lr afterwards to change it")
    return lambda: optimizer.set_lr(rate), []


def _plan_bare_rate(source: Source, optimizer: Any) -> Step:
    """A .pdopt has a schedule's counters, but no constant rate."""
    position, own = source.stored.spec.fields["schedule"], internals.learning_rate_of(optimizer)
    path = f"{source.stored.path}.learning_rate"
    if not schedules.is_schedule(own):
        if position is not None:
            warn("the .pdopt was saved with a schedule, but this optimizer keeps its constant learning rate")
        return lambda: None
    if position is None:
        raise misfit(
            f"the .pdopt has no schedule's step, so this {type(own).__name__} would start again",
            path,
            hint="Restore with a constant learning rate, and then call optimizer.set_lr_scheduler.",
        )
    return schedules.plan_counters(position, own, source.arrays, path)


def _filled_draft(
    source: Source, optimizer: Any, params: Mapping[str, Any], parts: Mapping[str, Part]
) -> Any:
    """A copy of the optimizer with the stored state of `params`, for `adopt_state`."""
    stored = source.stored
    stepped = {name: param for name, param in params.items() if name in stored.slots}
    _check_stacks(source, optimizer, stepped)
    try:
        draft = internals.draft_with_new_state(optimizer, list(stepped.values()))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise MismatchError(f"the optimizer cannot make its state: {error!r}", path=stored.path) from error
    problems = {}
    for name, param in stepped.items():
        blank = internals.state_of(draft, param)
        readers = source.readers(name, blank)
        if blank.keys() != readers.keys():
            problems[name] = (
                f"has {sorted(readers)} stored, but {type(optimizer).__name__} needs {sorted(blank)}"
            )
            continue
        for slot, tensor in blank.items():
            array = readers[slot](dtype_name(tensor.dtype))
            has = f"{array.dtype.name}{list(array.shape)}"
            part = state_part(parts.get(name), slot, tensor)
            needs = f"{dtype_name(tensor.dtype)}{list(part.shape if part else tensor.shape)}"
            if has != needs:
                problems[name] = f"has {slot} stored as {has}, but needs {needs}"
            elif part is None:
                adopt(tensor, to_tensor(array, tensor.place))
            else:
                _fill_part(tensor, array, part)
            del array  # before the next is read
    if problems:
        raise MismatchError(
            "the stored state does not fit the optimizer:" + bullets(problems),
            path=stored.path,
            mismatched=problems,
            hint="The class, shapes, dtypes and settings such as multi_precision must be as saved.",
        )
    return draft


def _fill_part(tensor: Any, whole: Array, part: Part | None) -> None:
    if part is None:
        overwrite(tensor, whole)
    elif part.block is not None:
        overwrite(local_value(tensor) if tensor.is_dist() else tensor, part.of(whole))


def _check_stacks(source: Source, optimizer: Any, stepped: Collection[str]) -> None:
    """A stacked slot is many times its parameter's size, so check that number before it is allocated."""
    kind = CLASSES.nearest_kind(type(optimizer))
    for setting in filter(None, (slot.stacked_by for slot in kind.slots.values())):
        count = internals.argument_of(optimizer, setting)
        for name in stepped:
            keys = source.stored.slots[name].values()
            if not any(source.arrays.locations[key].shape[:1] == (count,) for key in keys):
                problem = f"the stored state is not that of {kind.name} with {setting}={count}"
                raise MismatchError(problem, mismatched=[name])


def _reset_gradients(zeroed: Collection[str], params: Mapping[str, Any]) -> None:
    """Zeros where the saved parameter had a gradient, and none elsewhere."""
    for name, param in params.items():
        param.clear_gradient(False)
        is_here = not param.is_dist() or has_values(param)
        if name in zeroed and param.trainable and is_here:
            with paddle.no_grad():
                zeros = (
                    paddle.zeros_like(param) if param.is_dist() else paddle.zeros(param.shape, param.dtype)
                )
            internals.set_gradient(param, zeros)
            param.clear_gradient()
