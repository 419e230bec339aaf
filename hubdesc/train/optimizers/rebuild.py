"""A new optimizer with the stored class, settings, groups, clip and schedule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import paddle

from hubdesc.descriptor.optimizer_names import CUSTOM_OPTIMIZER, CUSTOM_SCHEDULE, KNOWN_NAMES, UNDESCRIBED
from hubdesc.descriptor.optimizers.kinds import PER_PARAMETER
from hubdesc.descriptor.optimizers.stored import ROOT, Stored
from hubdesc.errors import (
    DecodeError,
    HubDescError,
    MismatchError,
    MissingKeyError,
    UnknownTypeError,
    UnsupportedError,
    bullets,
)
from hubdesc.model import clips
from hubdesc.model.clips import clip_to_build_in
from hubdesc.model.clips.internals import CLIP_BASE
from hubdesc.train import internals
from hubdesc.train.optimizers import schedules
from hubdesc.train.optimizers.construction import CLASSES, Names, attributes_kept
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import build_objects, check_objects, find_specs
from hubdesc.values.registry import Registry, entry_named

FILL_YOUR_OWN = "Build the optimizer yourself, and let module.restore(model, optimizer=...) fill it."
_BUILT_FIELDS: Mapping[str, Iterable[str]] = {
    CUSTOM_OPTIMIZER: ("object", "learning_rate", "grad_clip", "parameters"),
    CUSTOM_SCHEDULE: ("object",),
}


class _StoredResults:
    """Stands in for a function of a parameter, or of its `.name`, by repeating its answers."""

    def __init__(self, setting: str, results: Mapping[str, Any], names: Names) -> None:
        self._setting = setting
        known = names.parameters
        self._results = {known[name].name: result for name, result in results.items() if name in known}

    def __call__(self, param: Any) -> Any:
        name = param if isinstance(param, str) else param.name
        if name not in self._results:
            raise MissingKeyError(f"the saved {self._setting} had no result for {name}", hint=FILL_YOUR_OWN)
        return self._results[name]


def rebuild(stored: Stored, names: Names, registry: Registry | None) -> Any:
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
        rate = schedules.build_schedule(rate, registry, f"{stored.path}.learning_rate")
    clip = _arguments({"grad_clip": fields["grad_clip"]}, names, registry)["grad_clip"]
    if fields["parameter_clips"]:
        clip = clip_to_build_in(clip, bool(stored.groups))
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
        with attributes_kept(held):
            optimizer = construct(arguments)
    except HubDescError:
        raise
    except NotImplementedError as error:
        raise UnsupportedError(f"Paddle cannot build the stored {stored.type_name} here: {error}") from error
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
            hint=FILL_YOUR_OWN,
        )
    found = list(_specs_to_build(stored.spec, stored.path))
    if gaps := {path: f"a {spec.fields.get('type')}" for path, spec in found if spec.name == UNDESCRIBED}:
        raise UnsupportedError(
            "the optimizer cannot be rebuilt, because these could not be described:" + bullets(gaps),
            features=gaps,
            hint=FILL_YOUR_OWN,
        )
    foreign = {spec.name: None for _, spec in found if spec.name not in KNOWN_NAMES}
    if unknown := [name for name in foreign if entry_named(registry, name) is None]:
        raise UnknownTypeError(
            "the optimizer has types that are not registered:" + bullets(unknown),
            names=unknown,
            hint="Register them in a Registry and pass registry=.",
        )


def _specs_to_build(spec: ObjectSpec, path: str) -> Iterator[tuple[str, ObjectSpec]]:
    """A registered class restores its own attributes: they are stored only to be compared."""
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


def _constructor(stored: Stored, names: Names, registry: Registry | None) -> Callable[[dict[str, Any]], Any]:
    fields = stored.spec.fields
    settings = _arguments({name: fields[name] for name in stored.kind.settings}, names, registry)
    settings.pop("multi_precision", None)
    # Paddle 3.0 has no such argument.
    if not settings.get("use_lowprecision_moment"):
        settings.pop("use_lowprecision_moment", None)
    return lambda arguments: CLASSES[stored.kind.name](**settings | arguments)


def _custom_constructor(stored: Stored, registry: Registry | None) -> Callable[[dict[str, Any]], Any]:
    spec, path = stored.spec.fields["object"], f"{stored.path}.object"
    entry = entry_named(registry, spec.name)
    if entry is None or entry.cls is None or not issubclass(entry.cls, paddle.optimizer.Optimizer):
        raise DecodeError(f"{spec.name!r} is not registered as an optimizer", path=path)
    check_objects(spec, registry, path)
    settings = build_objects(dict(spec.fields), registry, root=path)
    return lambda arguments: entry.from_fields(settings | arguments)
