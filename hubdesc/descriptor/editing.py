"""Changing the attributes in a descriptor."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from hubdesc.descriptor.consistency import check_clip_groups
from hubdesc.descriptor.specs import ModuleDesc, ParamSpec
from hubdesc.errors import UsageError, suggest

ATTRIBUTES = tuple(f.name for f in dataclasses.fields(ParamSpec) if f.name not in ("shape", "dtype"))
# What other frameworks, and Paddle elsewhere, call them.
_SYNONYMS = {
    "requires_grad": "trainable",
    "stop_gradient": "trainable",
    "frozen": "trainable",
    "lr": "learning_rate",
    "weight_decay": "regularizer",
    "grad_clip": "clip",
    "gradient_clip_attr": "clip",
}


def check_attribute_names(names: Iterable[object]) -> None:
    unknown = [name for name in names if name not in ATTRIBUTES]
    if unknown:
        near = [suggest(_SYNONYMS.get(str(name), name), ATTRIBUTES) for name in unknown]
        raise UsageError(
            f"a parameter has no attribute {' or '.join(map(repr, unknown))}",
            hint=" ".join([*filter(None, near), f"It has {', '.join(ATTRIBUTES)}."]),
        )


def check_multiplier(rate: float) -> float:
    if not math.isfinite(rate) or rate < 0:
        raise UsageError(f"learning_rate must be a finite number, 0 or more, not {rate}")
    return rate


def is_frozen(desc: ModuleDesc, name: str) -> bool:
    """A graph has two flags on a parameter, and either freezes it."""
    variable = desc.variables.get(name)
    return not desc.params[name].trainable or bool(variable and variable.stop_gradient)


def with_attributes(
    desc: ModuleDesc,
    first_names: Sequence[str],
    values: Mapping[str, Any],
    *,
    stay_frozen: Collection[str] = (),
) -> ModuleDesc:
    """The descriptor with these values on the named parameters, and on the names tied to them."""
    chosen = set(first_names)
    params, variables = dict(desc.params.items()), dict(desc.variables.items())
    but_for_flag = {name: value for name, value in values.items() if name != "trainable"}

    @functools.cache
    def changed(spec: ParamSpec, with_flag: bool) -> ParamSpec:
        return dataclasses.replace(spec, **(values if with_flag else but_for_flag))

    for name, spec in desc.params.items():
        first = desc.ties.get(name, name)
        if first in chosen:
            with_flag = "trainable" in values and first not in stay_frozen
            params[name] = changed(spec, with_flag)
            if with_flag and name in variables:
                variables[name] = dataclasses.replace(variables[name], stop_gradient=not values["trainable"])
    if "clip" in values:
        check_clip_groups({name: spec.clip for name, spec in params.items()})
    return dataclasses.replace(desc, params=params, variables=variables)
