"""Giving a live model the attributes of a descriptor: check everything, then change all or nothing."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.report import Report, mismatch
from hubdesc.descriptor.specs import ParamSpec
from hubdesc.errors import DecodeError, UsageError, bullets, warn
from hubdesc.model import internals, norms
from hubdesc.model.attributes import check_kind, set_attributes
from hubdesc.model.clips import watch_steps
from hubdesc.model.fitting import Fit
from hubdesc.model.interrupts import uninterrupted
from hubdesc.model.models import ModelView
from hubdesc.model.naming import Adaptation
from hubdesc.values.objects import build_objects, refuse_unknown
from hubdesc.values.registry import Registry


def apply_to_view(desc: ModuleDesc, view: ModelView, strict: bool, registry: Registry | None) -> Report:
    fit = Fit(desc, view, Adaptation())
    fit.require_same_ties()
    report = fit.report()
    if strict and report != Report():
        raise mismatch(report, "Pass strict=False to skip these and apply the rest.")
    set_all = plan_attributes(fit, registry)
    with uninterrupted():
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


def _is_stored_frozen(fit: Fit, name: str) -> bool:
    """A graph has two flags on a parameter, and either freezes a Layer's."""
    variable = fit.naming.variables.get(name)
    return not fit.params[name].trainable or (variable is not None and variable.stop_gradient)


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
                check_kind(kind, values[kind])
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
        message = "in PIR these train although trainable is False, because stop_gradient is not set:"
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
            set_attributes(param, values)
        else:
            internals.set_all_attributes(param, values)
        if name in flags and "trainable" in values:
            param.stop_gradient = (
                flags[name].stop_gradient if view.is_program else _is_stored_frozen(fit, name)
            )
        if spec.use_global_stats is not None:
            holds[id(param)] = spec.use_global_stats
    for name, variable in fit.variables.items():
        view.variables[name].stop_gradient = variable.stop_gradient
    if holds:
        norms.set_holds(view, holds)
    if flags and fit.adaptation.attributes:
        for prefix, layer in view.graph_layers():
            layer.take_flags(flags, prefix)
