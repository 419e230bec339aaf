"""Store a model's optimizers beside it, and continue from there."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

from hubdesc.descriptor.optimizers.stored import Stored, key_prefix, path_of, read_all
from hubdesc.descriptor.pairing import Pairing
from hubdesc.errors import MismatchError, UnsupportedError, UsageError, bullets, warn
from hubdesc.formats.contents import Contents
from hubdesc.model import clips
from hubdesc.model.clips.internals import inner_optimizer
from hubdesc.train import internals
from hubdesc.train.optimizers import filling
from hubdesc.train.optimizers.construction import Names, require_optimizer
from hubdesc.train.optimizers.describe import describe_optimizer, describe_rate
from hubdesc.train.optimizers.following import Source
from hubdesc.train.optimizers.inert import Writer
from hubdesc.train.optimizers.rebuild import FILL_YOUR_OWN, rebuild
from hubdesc.train.optimizers.schedules import is_schedule
from hubdesc.train.optimizers.state import collect_state, describe_history, with_gradient
from hubdesc.values.object_spec import ObjectSpec, is_text
from hubdesc.values.registry import Registry


def capture_optimizers(
    model: Any, optimizer: Any, registry: Registry | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields for a ModuleDesc, and the tensors by key. The tensors are the live ones, not copies."""
    specs = {}
    tensors: dict[str, Any] = {}
    first_users: dict[int, str | None] = {}
    for name, each in by_name(optimizer).items():
        rate = internals.learning_rate_of(each)
        first = first_users.setdefault(id(rate), name) if is_schedule(rate) else name
        sharing = {} if first == name else {"schedule_of": first}
        specs[name], own = _capture(model, each, registry, key_prefix(name), sharing)
        tensors |= own
    return ({"optimizer": specs[None]} if None in specs else {"optimizers": specs}), tensors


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
    stored = _stored(contents) if own else read_all(contents.desc, contents.optimizer_state)
    if (None in own) != (None in stored):
        names = ", ".join(f"{name!r}: ..." for name in stored)
        raise MismatchError(
            "the module holds one optimizer, without a name"
            if None in stored
            else "the module's optimizers have names",
            hint="Pass it alone." if None in stored else f"Pass optimizer={{{names}}}.",
        )
    require_same_names("optimizer", stored, own)
    steps = []
    for name, each in own.items():
        here = {old: new for old, new in pairing.names.items() if new not in elsewhere.get(name, ())}
        source = Source(stored[name], contents, dataclasses.replace(pairing, names=here))
        fill, changed = filling.plan_fill(source, model, each, registry)
        steps.append(fill)
        if changed:
            message = (
                f"the {path_of(name)} differs from the saved one, so training will not continue exactly:"
            )
            warn(message + bullets(changed))

    def fill_all() -> None:
        for step in steps:
            step()

    return fill_all


def build_optimizers(contents: Contents, model: Any, registry: Registry | None) -> Any:
    """The stored optimizer, or a dict of them if they were saved from a mapping."""
    built, steps = {}, []
    found = _stored(contents)
    for name, stored in found.items():
        listed = stored.frozen.union(stored.held)
        built[name] = rebuild(stored, Names(model, listed), registry)
        source = Source(stored, contents, Pairing(names={param: param for param in listed}))
        fill, changed = filling.plan_fill(source, model, built[name], registry)
        if changed:
            problem = f"the {stored.path} cannot be rebuilt as it was saved:" + bullets(changed)
            raise UnsupportedError(problem, hint=FILL_YOUR_OWN)
        steps.append(fill)
    for step in steps:
        step()
    for name, stored in found.items():
        if stored.schedule_of is not None:
            built[name].set_lr_scheduler(internals.learning_rate_of(built[stored.schedule_of]))
    return built.get(None, built)


def each_optimizer(optimizer: Any) -> list[Any]:
    return list(by_name(optimizer).values())


def require_same_names(argument: str, stored: Collection[Any], given: Collection[Any]) -> None:
    lacking = [name for name in stored if name not in given]
    added = [name for name in given if name not in stored]
    if lacking or added:
        lines = {repr(name): "stored, but not passed" for name in lacking}
        lines |= {repr(name): "passed, but not stored" for name in added}
        problem = f"{argument}= has other names than the module:" + bullets(lines)
        raise MismatchError(problem, missing=added, unexpected=lacking)


def by_name(optimizer: Any) -> dict[str | None, Any]:
    """The optimizers in an `optimizer=` argument, out of the wrappers that make them work across ranks."""
    if isinstance(optimizer, list | tuple):
        raise UsageError('several optimizers need names, as in optimizer={"g": g, "d": d}')
    if not isinstance(optimizer, Mapping):
        named: dict[str | None, Any] = {} if optimizer is None else {None: optimizer}
    elif all(map(is_text, optimizer)):
        named = dict(optimizer)
    else:
        raise UsageError(f"the names in optimizer= must be text, not {list(optimizer)}")
    named = {name: inner_optimizer(each) for name, each in named.items()}
    for each in named.values():
        require_optimizer(each)
    return named


def _stored(contents: Contents) -> dict[str | None, Stored]:
    if contents.desc.optimizer is None and not contents.desc.optimizers:
        raise UsageError(
            "the module holds no optimizer",
            file=contents.label,
            hint=contents.caveats.no_optimizer_hint
            or "Save it with optimizer=, or start a new one with hubdesc.make_optimizer.",
        )
    return read_all(contents.desc, contents.optimizer_state)


def _capture(
    model: Any, optimizer: Any, registry: Registry | None, prefix: str, sharing: Mapping[str, Any]
) -> tuple[ObjectSpec, dict[str, Any]]:
    names = Names(model)
    held = names.held_by(optimizer)
    if not held:
        raise UsageError("the optimizer holds no parameters")
    clips.check_clips(optimizer, names.by_id)
    writer = Writer(registry, prefix)
    rate = describe_rate(optimizer, writer)
    spec = describe_optimizer(optimizer, names, writer)
    history = describe_history(optimizer, writer)
    tensors = {
        prefix + key: tensor for key, tensor in collect_state(optimizer, held).items()
    } | writer.tensors
    state = {
        "tensors": len(tensors),
        "frozen": [name for name, param in names.parameters.items() if not param.trainable],
        "with_gradient": with_gradient(held),
        "history": history,
        **sharing,
    }
    return ObjectSpec(spec.name, {**rate, **spec.fields, "state": state}), tensors
