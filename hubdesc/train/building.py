"""New optimizers: one from the user's arguments, or the stored ones as they were."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import paddle

from hubdesc.descriptor.patterns import match_names
from hubdesc.errors import (
    DecodeError,
    HubDescError,
    MismatchError,
    MissingKeyError,
    UnknownTypeError,
    UnsupportedError,
    UsageError,
    bullets,
    suggest,
)
from hubdesc.formats.contents import Contents
from hubdesc.model import clips
from hubdesc.model.clips.internals import CLIP_BASE, clip_of
from hubdesc.model.fitting import Pairing
from hubdesc.optimizers.fields import CUSTOM_OPTIMIZER, CUSTOM_SCHEDULE, NUMBER, UNDESCRIBED
from hubdesc.optimizers.kinds import KNOWN_NAMES, PER_PARAMETER
from hubdesc.optimizers.stored import ROOT, Stored
from hubdesc.train import internals
from hubdesc.train.entries import Seat
from hubdesc.train.filling import plan_fill, stored_optimizers
from hubdesc.train.following import Source
from hubdesc.train.gradients import plan_gradients
from hubdesc.train.held import CLASSES, Names
from hubdesc.train.schedules import build_schedule
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import build_objects, check_objects, find_specs
from hubdesc.values.registry import Registry, entry_named

_FILL_YOUR_OWN = "Build the optimizer yourself, and let module.restore(model, optimizer=...) fill it."
_BUILT_FIELDS: Mapping[str, Iterable[str]] = {
    CUSTOM_OPTIMIZER: ("object", "learning_rate", "grad_clip", "parameters"),
    CUSTOM_SCHEDULE: ("object",),
}
_GROUP_KEYS = ("params", "learning_rate", "weight_decay", "grad_clip", "name")


def make(cls: Any, model: Any, parameters: Any, grad_clip: Any, settings: Mapping[str, Any]) -> Any:
    """`make_optimizer`: one of Paddle's optimizers, built so that every attribute takes effect."""
    if not isinstance(cls, type) or not issubclass(cls, paddle.optimizer.Optimizer):
        raise UsageError(f"make_optimizer takes an optimizer class and then a model, not {cls!r}")
    names = Names(model)
    _check_clip(grad_clip, "grad_clip")
    given = list(names.parameters.values()) if parameters is None else _as_list(parameters)
    groups = []
    if any(isinstance(item, dict) and "params" in item for item in given):
        groups = [_group(cls, group, names, f"parameters[{at}]") for at, group in enumerate(given)]
    held = [param for group in groups for param in group["params"]] or _resolve(given, names, "parameters")
    names.of(held)
    arguments = {**settings, "grad_clip": clips.clip_to_build_in(grad_clip, bool(groups))}
    try:
        with _attributes_kept(held):
            # Copies, because Momentum rewrites the dicts that it is given.
            optimizer = cls(parameters=[dict(group) for group in groups] or held, **arguments)
    except HubDescError:
        raise
    except (AssertionError, NotImplementedError, TypeError, ValueError) as error:
        raise UsageError(f"{cls.__name__} refuses these settings: {error}") from error
    if clip_of(optimizer) is not arguments["grad_clip"]:
        raise UsageError(
            f"{cls.__name__} does not pass grad_clip on, so no clip would act",
            hint="Have its __init__ take grad_clip, and give that to the base class.",
        )
    clips.join_groups(optimizer)
    if any(map(clips.has_clip, held)):
        clips.watch_steps()
    clips.check_clips(optimizer, names.by_id)
    _refuse_ignored_attributes(cls, groups or [{"params": held}], {**settings, "grad_clip": grad_clip}, names)
    for group in groups:
        _impose(cls, group)
    return optimizer


def _is_selection(value: Any) -> bool:
    """A selection maps names to parameters, and a group is a dict."""
    return isinstance(value, Mapping) and not isinstance(value, dict)


def _as_list(value: Any) -> list[Any]:
    if _is_selection(value):
        return list(value.values())
    # A set has no order, and the order decides the last bits of a global norm.
    is_single = isinstance(value, str | Mapping | set | frozenset | paddle.Tensor)
    return [value] if is_single or not isinstance(value, Iterable) else list(value)


def _resolve(given: Any, names: Names, path: str) -> list[Any]:
    """Parameters, each once, from a mixture of parameters, selections and patterns."""
    found: dict[int, Any] = {}
    # Neighbouring patterns are matched in one pass over the names.
    for are_patterns, items in itertools.groupby(_as_list(given), lambda x: isinstance(x, str | re.Pattern)):
        if are_patterns:
            matched = match_names([*names.parameters, *names.ties], list(items), ties=names.ties)
            items = (names.parameters[name] for name in matched)
        for item in items:
            if not _is_selection(item) and not isinstance(item, paddle.Tensor):
                raise UsageError(f"{type(item).__name__} is no parameter, selection or pattern", path=path)
            found.update((id(param), param) for param in _as_list(item))
    if not found:
        raise UsageError("there are no parameters to optimize", path=path)
    return list(found.values())


def _group(cls: Any, given: Any, names: Names, path: str) -> dict[str, Any]:
    if not isinstance(given, dict) or "params" not in given:
        raise UsageError('a parameter group is a dict with the key "params"', path=path)
    kind = CLASSES.nearest_kind(cls)
    known = (*_GROUP_KEYS, *kind.per_group)
    # A subclass may read keys of its own.
    if cls in CLASSES and (unknown := [key for key in given if key not in known]):
        hint = suggest(unknown[0], known) or f"It reads {', '.join(dict.fromkeys(known))}."
        raise UsageError(f"{cls.__name__} would ignore {unknown} in a group", path=path, hint=hint)
    group = {**given, "params": _resolve(given["params"], names, path)}
    _check_clip(group.get("grad_clip"), f"{path}['grad_clip']")
    if "learning_rate" in group:
        rate = group["learning_rate"]
        if not NUMBER.admits(rate) or not 0 <= rate < math.inf:
            raise UsageError("a group's learning_rate is a multiplier: a finite number, 0 or more", path=path)
        group["learning_rate"] = float(rate)
    if "weight_decay" in group:
        # Paddle would take None to mean the optimizer's decay, and fails on an int.
        decay = 0.0 if group["weight_decay"] is None else group["weight_decay"]
        if NUMBER.admits(decay):
            group["weight_decay"] = float(decay)
        elif kind.decouples_decay or not isinstance(decay, internals.REGULARIZER_BASE):
            raise UsageError(f"{cls.__name__} takes no {type(decay).__name__} as weight_decay", path=path)
    return group


def _check_clip(clip: Any, path: str) -> None:
    if clip is not None and not isinstance(clip, CLIP_BASE):
        raise UsageError(f"{type(clip).__name__} is not a gradient clip", path=path)


def _impose(cls: Any, group: Mapping[str, Any]) -> None:
    """Put what a group sets for itself on its parameters, which is where Paddle reads it."""
    decay = None if CLASSES.nearest_kind(cls).decouples_decay else group.get("weight_decay")
    regularizer = paddle.regularizer.L2Decay(decay) if isinstance(decay, float) else decay
    for param in group["params"]:
        if "learning_rate" in group:
            param.optimize_attr = {**(param.optimize_attr or {}), "learning_rate": group["learning_rate"]}
        if regularizer is not None:
            param.regularizer = regularizer


def _refuse_ignored_attributes(
    cls: Any, groups: Sequence[Mapping[str, Any]], arguments: Mapping[str, Any], names: Names
) -> None:
    ignores = CLASSES.nearest_kind(cls).ignores
    if "groups" in ignores and len(groups) > 1:
        raise UsageError(
            f"{cls.__name__} would train only the last of several groups",
            hint="Give it one flat list of parameters, or use another optimizer.",
        )
    ignored = []
    for group in groups if ignores else ():
        for param in filter(lambda param: param.trainable, group["params"]):
            multiplier = group.get("learning_rate", (param.optimize_attr or {}).get("learning_rate", 1.0))
            decay = group.get("weight_decay") or param.regularizer or arguments.get("weight_decay")
            clip = clips.acting_clip(param, group.get("grad_clip", arguments["grad_clip"]))
            found = {"multiplier": multiplier != 1, "decay": decay, "clip": clip}
            ignored += [f"the {what} of {names.by_id[id(param)]}" for what in ignores if found.get(what)]
    if ignored:
        raise UsageError(
            f"{cls.__name__} would ignore:{bullets(ignored)}", hint="Remove them, or use another optimizer."
        )


def build_optimizers(contents: Contents, model: Any, registry: Registry | None) -> Any:
    """The stored optimizer, or a dict of them if they were saved from a mapping."""
    built, steps = {}, []
    found = stored_optimizers(contents)
    for name, stored in found.items():
        listed = stored.frozen.union(stored.held)
        built[name] = _rebuild(stored, Names(model, listed), registry)
        source = Source(stored, contents, Pairing(names={param: param for param in listed}))
        fill, changed = plan_fill(source, model, built[name], registry)
        if changed:
            problem = f"the {stored.path} cannot be rebuilt as it was saved:" + bullets(changed)
            raise UnsupportedError(problem, hint=_FILL_YOUR_OWN)
        steps.append(fill)
    seat = Seat(paddle.distributed.get_rank(), paddle.distributed.get_world_size())
    steps.append(plan_gradients(contents, model, Pairing(names={n: n for n in contents.desc.params}), seat))
    for step in steps:
        step()
    for name, stored in found.items():
        if stored.schedule_of is not None:
            built[name].set_lr_scheduler(internals.learning_rate_of(built[stored.schedule_of]))
    return built.get(None, built)


def _rebuild(stored: Stored, names: Names, registry: Registry | None) -> Any:
    """The optimizer as it was constructed: without state, and with its schedule at the start."""
    _refuse_unbuildable(stored, registry)
    if absent := [name for name in stored.held if name not in names.parameters]:
        raise MismatchError(
            "the stored optimizer holds parameters that the model lacks:" + bullets(absent),
            unexpected=absent,
            hint="For a changed model, fill your own: restore(model, optimizer=..., strict=False).",
        )
    fields = stored.spec.fields
    held = [names.parameters[name] for name in stored.held]
    names.of(held)
    rate = fields["learning_rate"]
    if type(rate) is ObjectSpec:
        rate = build_schedule(rate, registry, f"{stored.path}.learning_rate")
    clip = _arguments({"grad_clip": fields["grad_clip"]}, names, registry)["grad_clip"]
    if fields["parameter_clips"]:
        clip = clips.clip_to_build_in(clip, bool(stored.groups))
    arguments = {
        "learning_rate": rate,
        "grad_clip": clip,
        "parameters": [_arguments(group, names, registry) for group in stored.groups] or held,
    }
    construct = (
        _custom_constructor(stored, registry) if stored.is_custom else _constructor(stored, names, registry)
    )
    try:
        # The multipliers and regularizers that the groups once set were saved with the parameters.
        with _attributes_kept(held):
            optimizer = construct(arguments)
    except HubDescError:
        raise
    except NotImplementedError as error:
        raise UnsupportedError(
            f"Paddle cannot build the stored {stored.type_name} here: {error}", hint=_FILL_YOUR_OWN
        ) from error
    except Exception as error:
        raise DecodeError(
            f"{stored.type_name} refuses its stored settings: {error!r}", path=stored.path
        ) from error
    if not isinstance(optimizer, paddle.optimizer.Optimizer):
        raise DecodeError(f"from_fields gave {type(optimizer).__name__}, not an optimizer", path=stored.path)
    if fields.get("multi_precision"):
        internals.set_multi_precision(optimizer, True)
    if clips.has_parameter_clips(optimizer):
        clips.join_groups(optimizer)
        clips.check_clips(optimizer, names.by_id)
    return optimizer


def _refuse_unbuildable(stored: Stored, registry: Registry | None) -> None:
    if stored.is_bare:
        raise UnsupportedError(
            "the optimizer cannot be rebuilt: a .pdopt holds its state, but no class and no settings",
            hint=_FILL_YOUR_OWN,
        )
    found = list(_specs_to_build(stored.spec, stored.path))
    if gaps := {path: f"a {spec.fields.get('type')}" for path, spec in found if spec.name == UNDESCRIBED}:
        raise UnsupportedError(
            "the optimizer cannot be rebuilt, because these could not be described:" + bullets(gaps),
            features=gaps,
            hint=_FILL_YOUR_OWN,
        )
    foreign = {spec.name: None for _, spec in found if spec.name not in KNOWN_NAMES}
    if unknown := [name for name in foreign if entry_named(registry, name) is None]:
        raise UnknownTypeError(
            "the optimizer has types that are not registered:" + bullets(unknown),
            names=unknown,
            hint="Register them in a Registry and pass registry=.",
        )


def _specs_to_build(spec: ObjectSpec, path: str) -> Iterator[tuple[str, ObjectSpec]]:
    """A registered class builds its own attributes."""
    yield path, spec
    for name in _BUILT_FIELDS.get(spec.name, spec.fields):
        value: Any = spec.fields.get(name)
        yield from (_specs_to_build if type(value) is ObjectSpec else find_specs)(value, f"{path}.{name}")


def _arguments(stored: Mapping[str, Any], names: Names, registry: Registry | None) -> dict[str, Any]:
    """Live constructor arguments from the stored settings of an optimizer or a group."""
    arguments: dict[str, Any] = {}
    for key, value in stored.items():
        if key == "params":
            arguments[key] = [names.parameters[name] for name in value]
        elif key in PER_PARAMETER and type(value) is dict:
            arguments[key] = _StoredResults(key, value, names)
        else:
            built = arguments[key] = build_objects(value, registry, root=f"{ROOT}.{key}")
            base = {"grad_clip": CLIP_BASE, "weight_decay": internals.REGULARIZER_BASE}.get(key)
            if base and type(value) is ObjectSpec and not isinstance(built, base):
                raise DecodeError(f"{value.name!r} cannot be a {key}", path=ROOT)
    return arguments


class _StoredResults:
    """Stands in for a function of a parameter, or of its `.name`, by repeating its answers."""

    def __init__(self, setting: str, results: Mapping[str, Any], names: Names) -> None:
        self._setting = setting
        known = names.parameters
        self._results = {known[name].name: result for name, result in results.items() if name in known}

    def __call__(self, param: Any) -> Any:
        name = param if isinstance(param, str) else param.name
        if name not in self._results:
            raise MissingKeyError(f"the saved {self._setting} had no result for {name}", hint=_FILL_YOUR_OWN)
        return self._results[name]


def _constructor(stored: Stored, names: Names, registry: Registry | None) -> Callable[[dict[str, Any]], Any]:
    fields = stored.spec.fields
    settings = _arguments({name: fields[name] for name in stored.kind.settings}, names, registry)
    settings.pop("multi_precision", None)
    cls = CLASSES.of(stored.kind)
    accepted = inspect.signature(cls).parameters
    # An older Paddle lacks some flags, which is no loss where they are off.
    settings = {name: value for name, value in settings.items() if name in accepted or value}
    return lambda arguments: cls(**settings | arguments)


def _custom_constructor(stored: Stored, registry: Registry | None) -> Callable[[dict[str, Any]], Any]:
    spec, path = stored.spec.fields["object"], f"{stored.path}.object"
    entry = entry_named(registry, spec.name)
    if entry is None or entry.cls is None or not issubclass(entry.cls, paddle.optimizer.Optimizer):
        raise DecodeError(f"{spec.name!r} is not registered as an optimizer", path=path)
    check_objects(spec, registry, path)
    settings = build_objects(dict(spec.fields), registry, root=path)
    return lambda arguments: entry.from_fields(settings | arguments)


@contextlib.contextmanager
def _attributes_kept(params: Iterable[Any]) -> Iterator[None]:
    """Undo what a constructor that is given groups does to multipliers and regularizers."""
    before = [(param, param.regularizer, param.optimize_attr) for param in params]
    for param, _, attributes in before:
        param.optimize_attr = dict(attributes or {})
    try:
        yield
    finally:
        for param, regularizer, attributes in before:
            param.regularizer, param.optimize_attr = regularizer, attributes
