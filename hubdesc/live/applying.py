"""Giving a live model the attributes of a descriptor: check everything, then change all or nothing."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from hubdesc.descriptor.consistency import check_ties
from hubdesc.descriptor.report import Report, raise_if_any
from hubdesc.descriptor.specs import ModuleDesc, ParamSpec, VarSpec
from hubdesc.errors import DecodeError, UsageError, bullets, warn
from hubdesc.live.attributes import check_kind, set_attributes
from hubdesc.live.compat import Tensor
from hubdesc.live.models import GraphFlags, ModelView, open_model
from hubdesc.live.tensors import dtype_name
from hubdesc.values.objects import build_objects, refuse_unknown
from hubdesc.values.registry import Registry


def apply(desc: ModuleDesc, model: Any, *, strict: bool = True, registry: Registry | None = None) -> Report:
    """Set the descriptor's attributes on the model. With `strict=False`, skip what does not fit."""
    if not isinstance(desc, ModuleDesc):
        raise UsageError(f"apply takes a ModuleDesc and then a model, not {type(desc).__name__} first")
    plan = Plan(desc, open_model(model))
    plan.require_same_ties()
    report = plan.settle(strict, registry)
    plan.carry_out()
    return report


class Plan:
    """Which of a descriptor's entries fit a model."""

    def __init__(self, desc: ModuleDesc, view: ModelView) -> None:
        check_ties(desc)
        self.desc, self.view = desc, view
        self.params: dict[str, ParamSpec] = {}
        self.variables: dict[str, VarSpec] = {}
        self._missing: list[str] = []
        self._unexpected: list[str] = []
        self._mismatched: dict[str, str] = {}
        self._live_values: dict[int, dict[str, Any]] = {}
        self._match_params(_with_aliases(desc.params, desc.ties))
        self._match_variables(_with_aliases(desc.variables, desc.ties))

    def _match_params(self, stored: dict[str, ParamSpec]) -> None:
        view = self.view
        for name, param in view.parameters.items():
            spec = stored.get(name)
            if spec is None:
                if name in self.desc.variables:
                    self.reject([name], "a parameter in the model, but not in the descriptor")
                else:
                    self._missing.append(name)
            elif tuple(param.shape) != spec.shape or dtype_name(param.dtype) != spec.dtype:
                self._reject_layout(name, param, spec)
            elif spec.clip is not None and not view.holds_clips:
                self.reject([name], "it has a clip, which a PIR value cannot hold")
            else:
                self.params[name] = spec
        if len(self.params) < len(stored):
            for name in stored:
                if name in view.variables and name not in view.parameters:
                    self.reject([name], "a parameter in the descriptor, but not in the model")
                elif name not in view.parameters:
                    self._unexpected.append(name)

    def _match_variables(self, stored: dict[str, VarSpec]) -> None:
        """On a Layer, what has no stored values need not be on both sides: `forward` may add it."""
        view = self.view
        for name, variable in view.variables.items():
            spec = stored.get(name)
            if name in view.parameters or name in self._mismatched:
                continue  # a parameter's variable goes with the parameter
            if spec is None:
                if view.is_program or name in view.stored:
                    self._missing.append(name)
                continue
            live = view.variable_spec(name)
            if live.persistable != spec.persistable and (name in view.stored or spec.shape is not None):
                self.reject(
                    [name], f"persistable in the {'model' if live.persistable else 'descriptor'} only"
                )
            elif spec.shape is not None and live.shape is not None and not _same_layout(live, spec):
                self._reject_layout(name, variable, spec)
            elif view.is_program and live.block_id != spec.block_id:
                self.reject([name], f"in block {live.block_id} of the model, stored as in {spec.block_id}")
            else:
                self.variables[name] = spec
        for name, spec in stored.items():
            known = name in view.variables or name in view.parameters or name in self.desc.params
            if not known and (view.is_program or (spec.persistable and spec.shape is not None)):
                self._unexpected.append(name)

    def _reject_layout(self, name: str, tensor: Tensor, spec: ParamSpec | VarSpec) -> None:
        live = f"{dtype_name(tensor.dtype)} {list(tensor.shape)}"
        self.reject([name], f"{live} in the model, stored as {spec.dtype} {list(spec.shape or ())}")

    def reject(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            self._mismatched.setdefault(name, reason)
            self.params.pop(name, None)
            self.variables.pop(name, None)

    def tied_groups(self, ties: Mapping[str, str]) -> list[list[str]]:
        """The groups of two or more fitting names that `ties` joins."""
        groups: dict[str, list[str]] = {}
        for alias, first in ties.items():
            groups.setdefault(first, [first]).append(alias)
        fitting = ([n for n in group if n in self.params or n in self.variables] for group in groups.values())
        return [group for group in fitting if len(group) > 1]

    def require_same_ties(self) -> None:
        sides = (self.desc.ties, self.view.ties, "descriptor"), (self.view.ties, self.desc.ties, "model")
        broken = [
            (group, f"{' and '.join(group)} are tied in the {side} only")
            for ties, others, side in sides
            for group in self.tied_groups(ties)
            if len({others.get(name, name) for name in group}) > 1 and self.has_values(group[0])
        ]
        for group, reason in broken:
            self.reject(group, reason)

    def has_values(self, name: str) -> bool:
        return name in self.params or name in self.view.stored

    def settle(self, strict: bool, registry: Registry | None) -> Report:
        """Raise if the plan may not go ahead, and build its objects."""
        report = Report(
            tuple(self._missing), tuple(self._unexpected), tuple(self._mismatched), reasons=self._mismatched
        )
        if strict:
            raise_if_any(report)
        self._build(registry)
        return report

    def _build(self, registry: Registry | None) -> None:
        users = dict(zip(map(id, self.params.values()), self.params, strict=True))
        inert = {name: _objects_of(self.params[name]) for name in users.values()}
        refuse_unknown(inert, registry, "params")
        built: dict[Any, Any] = {None: None}  # equal clips are one object, as a global-norm group must be
        for key, name in users.items():
            spec, root = self.params[name], f'params["{name}"]'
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
            self._live_values[key] = values
        self._warn_of_half_frozen()

    def _warn_of_half_frozen(self) -> None:
        if self.view.holds_clips:
            return
        flags = ((name, self.desc.variables.get(name)) for name, s in self.params.items() if not s.trainable)
        names = [name for name, variable in flags if variable and not variable.stop_gradient]
        if names:
            message = "in PIR these train although trainable is False, because stop_gradient is not set:"
            warn(message + bullets(names))

    def carry_out(self) -> None:
        view, flags = self.view, self.desc.variables
        for name, spec in self.params.items():
            param, values = view.parameters[name], self._live_values[id(spec)]
            if values["optimize_attr"]:
                values = {**values, "optimize_attr": copy.deepcopy(values["optimize_attr"])}
            if view.is_program:
                set_attributes(param, values)
                if name in flags:
                    param.stop_gradient = flags[name].stop_gradient
            else:
                _set_on_layer(param, values, name in flags and flags[name].stop_gradient)
        for name, variable in self.variables.items():
            view.variables[name].stop_gradient = variable.stop_gradient
        if isinstance(view.model, GraphFlags):
            view.model.take_flags(flags)


def _set_on_layer(param: Tensor, values: dict[str, Any], stopped: bool) -> None:
    """As `set_attributes`, around Tensor.__setattr__, which costs more than all the rest of `apply`."""
    frozen = stopped or not values["trainable"]
    if param.stop_gradient != frozen:
        param.stop_gradient = frozen
    state = param.__dict__
    state["optimize_attr"] = {"learning_rate": values["learning_rate"], **values["optimize_attr"]}
    state["regularizer"] = values["regularizer"]
    state["gradient_clip_attr"] = values["clip"]
    state["need_clip"] = values["need_clip"]
    state["do_model_average"] = values["do_model_average"]


def _objects_of(spec: ParamSpec) -> dict[str, Any]:
    return {"regularizer": spec.regularizer, "clip": spec.clip, "optimize_attr": spec.optimize_attr}


def _same_layout(a: VarSpec, b: VarSpec) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype)


def _with_aliases(specs: Mapping[str, Any], ties: Mapping[str, str]) -> dict[str, Any]:
    return dict(specs.items()) | {alias: specs[first] for alias, first in ties.items() if first in specs}
