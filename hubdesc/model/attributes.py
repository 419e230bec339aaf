"""Setting a live model's training attributes, on a selection or from a descriptor: all, or none."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import paddle
from paddle.nn.clip import ClipGradBase, ErrorClipByValue
from paddle.regularizer import WeightDecayRegularizer

from hubdesc.descriptor.editing import check_attribute_names, check_multiplier
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.report import Report, mismatch
from hubdesc.descriptor.specs import ParamSpec
from hubdesc.errors import DecodeError, UsageError, bullets, warn
from hubdesc.model import internals, norms
from hubdesc.model.clips import note_new_clip, watch_steps
from hubdesc.model.fitting import Fit
from hubdesc.model.internals import Tensor
from hubdesc.model.interrupts import uninterrupted
from hubdesc.model.live_classes import CLASSES as CLASSES
from hubdesc.model.models import ModelView
from hubdesc.model.naming import Adaptation
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import build_objects, refuse_unknown
from hubdesc.values.registry import Registry

_OBJECT_KINDS = {
    "regularizer": (WeightDecayRegularizer, "a regularizer such as L2Decay(1e-4)"),
    "clip": ((ClipGradBase, ErrorClipByValue), "a clip such as ClipGradByNorm(1.0)"),
}


def _check_attributes(values: Mapping[str, object]) -> dict[str, Any]:
    """The values as a parameter holds them. Paddle itself accepts any name and most any value."""
    check_attribute_names(values)
    checked: dict[str, Any] = dict(values)
    plain = ParamSpec(**{name: value for name, value in checked.items() if name not in _OBJECT_KINDS})
    if checked.get("use_global_stats", True) is None:
        raise UsageError("use_global_stats must be True or False, not None")
    if "learning_rate" in checked:
        checked["learning_rate"] = check_multiplier(plain.learning_rate)
    for name in _OBJECT_KINDS.keys() & checked.keys():
        if isinstance(checked[name], ObjectSpec):
            checked[name] = build_objects(checked[name], root=name)
        _check_kind(name, checked[name])
    return checked


def _check_kind(name: str, value: object) -> None:
    classes, example = _OBJECT_KINDS[name]
    if value is not None and not isinstance(value, classes):
        raise UsageError(f"{name} must be None or {example}, not this {type(value).__name__}")


def _set_attributes(param: Tensor, values: Mapping[str, Any]) -> None:
    """Set checked values on a parameter of a Layer or of a Program."""
    if "trainable" in values:
        param.trainable = values["trainable"]
        param.stop_gradient = not values["trainable"]  # in a Program these are two flags
    if "learning_rate" in values or "optimize_attr" in values:
        # A new dict: parameters may share one.
        current = param.optimize_attr or {}
        rate = values.get("learning_rate", current.get("learning_rate", 1.0))
        param.optimize_attr = {**values.get("optimize_attr", current), "learning_rate": rate}
    for name in ("regularizer", "need_clip", "do_model_average"):
        if name in values:
            setattr(param, name, values[name])
    if "clip" in values and not (values["clip"] is None and isinstance(param, paddle.pir.Value)):
        if values["clip"] is not None:
            watch_steps()
        note_new_clip(param)
        param.gradient_clip_attr = values["clip"]


@contextlib.contextmanager
def recompiling(view: ModelView) -> Iterator[None]:
    """A compiled `forward` keeps the tensors, what was frozen, and which norms held, at its first call."""

    def built_in() -> object:
        tensors = (*view.parameters.values(), *view.variables.values())
        stops = [dict(layer.stop_gradients) for _, layer in view.graph_layers()]
        return [(id(tensor), tensor.stop_gradient) for tensor in tensors], stops, norms.read_holds(view)

    forwards = internals.compiled_forwards(view.layers)
    before = built_in() if forwards else None
    yield
    if forwards and built_in() != before:
        for forward in forwards:
            internals.compile_anew(forward)


def set_selected(view: ModelView, params: Sequence[Tensor], attributes: Mapping[str, object]) -> None:
    values = _check_attributes(attributes)
    if values.get("clip") is not None and not view.holds_clips:
        raise UsageError(
            "a parameter of a PIR Program cannot hold a clip", hint="Give the optimizer grad_clip=."
        )
    held = values.pop("use_global_stats", None)
    chosen = set(map(id, params))
    if held and view.is_program and chosen & norms.statistics(view):
        raise UsageError(
            "a Program's batch norms cannot be made to hold their statistics once it is built",
            hint="Build them with use_global_stats=True, and call set(trainable=False).",
        )
    spared = norms.statistics(view) if values.get("trainable") else frozenset()
    if held is None and chosen and chosen <= spared:
        warn("only batch-norm statistics are selected, and these are never made trainable")
    for_statistics = {name: value for name, value in values.items() if name != "trainable"}
    with uninterrupted(), recompiling(view):
        for param in params:
            _set_attributes(param, for_statistics if id(param) in spared else values)
        if held is not None:
            norms.set_holds(view, dict.fromkeys(chosen, held), selected=True)


def zero_gradients(view: ModelView, params: Iterable[Tensor]) -> None:
    if view.is_program:
        raise UsageError("a Program keeps no gradients between runs, so there are none to zero")
    clear = paddle.Tensor.clear_gradient  # looking it up on each tensor takes five times as long
    for param in params:
        clear(param)


def apply_to_view(desc: ModuleDesc, view: ModelView, strict: bool, registry: Registry | None) -> Report:
    fit = Fit(desc, view, Adaptation())
    fit.require_same_ties()
    report = fit.report()
    if strict and report != Report():
        raise mismatch(report, "Pass strict=False to skip these and apply the rest.")
    set_all = plan_attributes(fit, registry)
    with uninterrupted(), recompiling(view):
        set_all()
    return report


def plan_attributes(fit: Fit, registry: Registry | None, *, may_unfreeze: bool = True) -> Callable[[], None]:
    """Build the objects that the attributes need, and return the step that sets them."""
    live_values = _live_values(fit.params, registry)
    _warn_of_half_frozen(fit)
    freeze_again = None if may_unfreeze else _plan_freezing_again(fit.view)

    def set_all() -> None:
        _set_all(fit, live_values)
        if freeze_again:
            freeze_again()

    return set_all


def _plan_freezing_again(view: ModelView) -> Callable[[], None]:
    """By name, as a restore that ties two parameters replaces one."""
    holds = norms.read_holds(view)
    held = [name for name, param in view.parameters.items() if holds.get(id(param))]
    untrainable = [name for name, param in view.parameters.items() if not param.trainable]
    stopped = [name for name in view.names_with_values() if view.tensor(name).stop_gradient]

    def freeze_again() -> None:
        for name in untrainable:
            view.parameters[name].trainable = False
        for name in stopped:
            view.tensor(name).stop_gradient = True
        if held:
            norms.set_holds(view, {id(view.parameters[name]): True for name in held})

    return freeze_again


def _live_values(params: Mapping[str, ParamSpec], registry: Registry | None) -> dict[int, dict[str, Any]]:
    """The recorded attributes of each distinct spec, by its id."""
    users = dict(zip(map(id, params.values()), params, strict=True))
    refuse_unknown({name: _objects_of(params[name]) for name in users.values()}, registry, "params")
    built: dict[Any, Any] = {None: None}  # equal clips are one object, as a global-norm group must be
    live_values = {}
    for key, name in users.items():
        spec, root = params[name], f'params["{name}"]'
        values = {
            "trainable": spec.trainable,
            "learning_rate": spec.learning_rate,
            "need_clip": spec.need_clip,
            "do_model_average": spec.do_model_average,
            "optimize_attr": build_objects(dict(spec.optimize_attr), registry, root=root),
        }
        for kind, stored in (("regularizer", spec.regularizer), ("clip", spec.clip)):
            if stored not in built:
                built[stored] = build_objects(stored, registry, root=f"{root}.{kind}")
            values[kind] = built[stored]
            try:
                _check_kind(kind, values[kind])
            except UsageError as error:
                raise DecodeError(error.problem, path=root) from error
        live_values[key] = {kind: value for kind, value in values.items() if kind not in spec.unrecorded}
    return live_values


def _objects_of(spec: ParamSpec) -> dict[str, Any]:
    return {"regularizer": spec.regularizer, "clip": spec.clip, "optimize_attr": spec.optimize_attr}


def _warn_of_half_frozen(fit: Fit) -> None:
    if fit.view.holds_clips:
        return
    flags = ((name, fit.naming.variables.get(name)) for name, s in fit.params.items() if not s.trainable)
    names = [name for name, variable in flags if variable and not variable.stop_gradient]
    if names:
        message = "in PIR these train although trainable is False; set their stop_gradient to freeze them:"
        warn(message + bullets(names))


def _set_all(fit: Fit, live_values: Mapping[int, dict[str, Any]]) -> None:
    if any(values.get("clip") is not None for values in live_values.values()):
        watch_steps()
    view, flags = fit.view, fit.naming.variables
    holds = {}
    for name, spec in fit.params.items():
        param, values = view.parameters[name], live_values[id(spec)]
        if values.get("optimize_attr"):
            values = {**values, "optimize_attr": copy.deepcopy(values["optimize_attr"])}
        if view.is_program or spec.unrecorded:
            _set_attributes(param, values)
        else:
            internals.set_all_attributes(param, values)
        if name in flags and "trainable" in values:
            # A graph has two flags on a parameter, and either freezes a Layer's.
            param.stop_gradient = flags[name].stop_gradient or not (view.is_program or spec.trainable)
        if spec.use_global_stats is not None:
            holds[id(param)] = spec.use_global_stats
    for name, variable in fit.variables.items():
        view.variables[name].stop_gradient = variable.stop_gradient
    if holds:
        norms.set_holds(view, holds)
    if flags and fit.adaptation.attributes:
        for prefix, layer in view.graph_layers():
            layer.take_flags(flags, prefix)
