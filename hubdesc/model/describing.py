"""A live model's descriptor."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from hubdesc.descriptor.editing import is_frozen
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ParamSpec, VarSpec
from hubdesc.errors import EncodeError, UsageError, bullets, warn
from hubdesc.model import norms
from hubdesc.model.internals import Tensor
from hubdesc.model.models import ModelView, open_model
from hubdesc.model.plain_state import read_plain_state
from hubdesc.model.stored_layer import StoredLayer
from hubdesc.model.tensors import dtype_name
from hubdesc.values.objects import to_inert
from hubdesc.values.registry import Registry


def describe_view(view: ModelView, registry: Registry | None, *, with_objects: bool = True) -> ModuleDesc:
    """The objects are the regularizers and clips, whose classes may not be registered."""
    params = _ParamReader(registry, with_objects).read_all(view)
    if holds := norms.read_holds(view):
        with_hold = functools.cache(lambda spec, held: dataclasses.replace(spec, use_global_stats=held))
        params |= {
            n: with_hold(params[n], holds[id(p)]) for n, p in view.parameters.items() if id(p) in holds
        }
    variables = {name: view.variable_spec(name) for name in view.variables}
    for name, part in view.share.parts.items():
        table: dict[str, Any] = params if name in params else variables
        table[name] = dataclasses.replace(table[name], shape=part.shape)
    if isinstance(view.model, StoredLayer):
        return _with_origin(view.model, params, variables, view.ties)
    plain_state = read_plain_state(view, registry)
    return ModuleDesc(params=params, variables=variables, ties=view.ties, plain_state=plain_state)


class _ParamReader:
    """Makes each distinct spec once."""

    def __init__(self, registry: Registry | None, with_objects: bool) -> None:
        self._registry, self._with_objects = registry, with_objects
        self._inert: dict[int, Any] = {}

    def read_all(self, view: ModelView) -> dict[str, ParamSpec]:
        known: dict[tuple[Any, ...], ParamSpec] = {}
        specs = {}
        two_flags = view.is_program
        for name, param in view.parameters.items():
            settings = param.optimize_attr
            rate = settings.get("learning_rate") if settings and len(settings) == 1 else None
            if type(rate) is not float or not rate > 0:  # a key would merge 0.0 with -0.0
                specs[name] = self._read(name, param)
                continue
            key = (
                rate,
                dtype_name(param.dtype),
                param.trainable if two_flags else param.stop_gradient,
                id(param.regularizer),
                id(getattr(param, "gradient_clip_attr", None)),
                id(param.need_clip),
                id(param.do_model_average),
                *param.shape,
            )
            spec = known.get(key)
            if spec is None:
                spec = known[key] = self._read(name, param)
            specs[name] = spec
        return specs

    def _read(self, name: str, param: Tensor) -> ParamSpec:
        others = dict(param.optimize_attr or {})  # None in a cloned or loaded PIR Program
        try:
            return ParamSpec(
                shape=tuple(param.shape),
                dtype=dtype_name(param.dtype),
                trainable=param.trainable,
                learning_rate=others.pop("learning_rate", 1.0),
                regularizer=self._object(param.regularizer, "regularizer"),
                clip=self._object(getattr(param, "gradient_clip_attr", None), "clip"),
                need_clip=param.need_clip,
                do_model_average=param.do_model_average,
                optimize_attr=to_inert(others, self._registry, root="optimize_attr") if others else others,
            )
        except (UsageError, EncodeError) as error:
            path = f'params["{name}"]' + (f".{error.path}" if error.path else "")
            raise EncodeError(error.problem, path=path, hint=error.hint) from error

    def _object(self, value: object, root: str) -> Any:
        if self._with_objects and value is not None and id(value) not in self._inert:
            self._inert[id(value)] = to_inert(value, self._registry, root=root)
        return self._inert.get(id(value))


def _with_origin(
    layer: StoredLayer, params: dict[str, ParamSpec], buffers: dict[str, VarSpec], ties: dict[str, str]
) -> ModuleDesc:
    """A loaded layer also has the signatures, metadata and graph variables of its module."""
    origin = layer.origin
    variables = {}
    for name, stored in origin.variables.items():
        flag = layer.stop_gradients.get(name, stored.stop_gradient)
        if name in buffers:
            flag = buffers.pop(name).stop_gradient
        elif name in params and name in origin.params:
            if params[name].trainable == is_frozen(origin, name):
                flag = not params[name].trainable
            elif params[name].trainable != origin.params[name].trainable:  # frozen by this flag alone
                params[name] = dataclasses.replace(params[name], trainable=True)
        same_flag = flag == stored.stop_gradient
        variables[name] = stored if same_flag else dataclasses.replace(stored, stop_gradient=flag)
    for name, is_stopped in layer.stop_gradients.items():
        if is_stopped and name in layer.stoppable:
            variables.setdefault(name, VarSpec(stop_gradient=True))
    ties = {alias: first for alias, first in origin.ties.items() if ties.get(alias) == first} | ties
    return dataclasses.replace(
        origin,
        params=params,
        variables=variables | buffers,
        ties=ties,
        optimizer=None,
        optimizers={},
        state={},
    )


def warn_if_not_restored(desc: ModuleDesc, model: Any, registry: Registry | None) -> None:
    """Multipliers, regularizers and clips live on the parameters, even those that a group set."""
    live = describe_view(open_model(model, added=False), registry).params
    names = [name for name, spec in desc.params.items() if name in live and _differs(spec, live[name])]
    if names:
        message = (
            "these parameters' attributes are not the saved ones; to resume exactly, call restore first:"
        )
        warn(message + bullets(names))


def _differs(stored: ParamSpec, live: ParamSpec) -> bool:
    if stored == live:
        return False
    ignored = {*stored.unrecorded, *["use_global_stats"] * (stored.use_global_stats is None)}
    return (
        dataclasses.replace(stored, unrecorded=frozenset(), **{k: getattr(live, k) for k in ignored}) != live
    )
