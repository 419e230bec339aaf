"""Changing the attributes in a descriptor, and finding those that contradict one another."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from hubdesc.descriptor.patterns import Pattern, hint_for, match_names, matching, statistics
from hubdesc.descriptor.specs import Description, ParamSpec, VarSpec
from hubdesc.errors import MissingKeyError, UsageError, bullets, suggest, warn
from hubdesc.values import paddle_types
from hubdesc.values.object_spec import ObjectSpec

SETTINGS = tuple(
    f.name for f in dataclasses.fields(ParamSpec) if f.name not in ("shape", "dtype", "unrecorded")
)
D = TypeVar("D", bound=Description)

FREEZE = {"trainable": False, "use_global_stats": True}
UNFREEZE = {"trainable": True, "use_global_stats": False}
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
    unknown = [name for name in names if name not in SETTINGS]
    if unknown:
        near = [
            f"Did you mean {_SYNONYMS[n]!r}?" if n in _SYNONYMS else suggest(n, SETTINGS)
            for n in map(str, unknown)
        ]
        raise UsageError(
            f"a parameter has no attribute {' or '.join(map(repr, unknown))}",
            hint=" ".join(
                [*filter(None, near), f"It has {', '.join(SETTINGS)}.", "A variable has stop_gradient."]
            ),
        )


def check_multiplier(rate: float) -> float:
    if not math.isfinite(rate) or rate < 0:
        raise UsageError(f"learning_rate must be a finite number, 0 or more, not {rate}")
    return rate


def is_frozen(desc: Description, name: str) -> bool:
    """A graph has two flags on a parameter, and either freezes it."""
    variable = desc.variables.get(name)
    return not desc.params[name].trainable or bool(variable and variable.stop_gradient)


def edit(desc: D, /, *patterns: Pattern, exclude: Pattern | None = None, **settings: Any) -> D:
    """`ModuleDesc.edit`. Statistics, told by their names, alone take a hold and are never made trainable."""
    values = _checked(settings)
    chosen = set(match_names(desc.params, patterns, exclude=exclude, ties=desc.ties))
    moving = {desc.ties.get(name, name) for name in statistics(desc.params)}
    holding = moving | {name for name, spec in desc.params.items() if spec.use_global_stats is not None}
    if values.keys() == {"use_global_stats"} and holding.isdisjoint(chosen):
        raise UsageError("use_global_stats is set on a norm's statistics, and none is among these parameters")
    params, variables = dict(desc.params.items()), dict(desc.variables.items())

    @functools.cache
    def changed(spec: ParamSpec, names: frozenset[str]) -> ParamSpec:
        return dataclasses.replace(spec, **{n: values[n] for n in names}, unrecorded=spec.unrecorded - names)

    for name, spec in desc.params.items():
        if (first := desc.ties.get(name, name)) in chosen:
            names = frozenset(values)
            if first in moving and values.get("trainable"):
                names -= {"trainable"}
            if first not in holding:
                names -= {"use_global_stats"}
            params[name] = changed(spec, names)
            if "trainable" in names and name in variables:
                variables[name] = dataclasses.replace(variables[name], stop_gradient=not values["trainable"])
    if "clip" in values:
        check_clip_groups({name: spec.clip for name, spec in params.items()})
    return dataclasses.replace(desc, params=params, variables=variables)


def with_stop_gradient(
    desc: D, patterns: Iterable[str], exclude: Iterable[str], is_stopped: bool, of_the_graph: Iterable[str]
) -> D:
    """`of_the_graph` are its inputs and cut points, which get an entry among the variables once stopped."""
    unlisted = [name for name in of_the_graph if name not in desc.variables and name not in desc.params]
    names = [*desc.variables, *unlisted]
    chosen, left_out = (
        {desc.ties.get(name, name) for pattern in some for name in _variables(desc, names, pattern)}
        for some in (patterns, exclude)
    )
    chosen -= left_out
    params, variables = dict(desc.params.items()), dict(desc.variables.items())
    changed = [name for name in names if desc.ties.get(name, name) in chosen]
    for name in changed:
        if is_stopped or name in variables:
            variables[name] = dataclasses.replace(variables.get(name, VarSpec()), stop_gradient=is_stopped)
        if name in params:  # restoring passes over the flag of a parameter that says nothing of `trainable`
            params[name] = dataclasses.replace(
                params[name], unrecorded=params[name].unrecorded - {"trainable"}
            )
    if not is_stopped and (frozen := [n for n in changed if n in params and not params[n].trainable]):
        warn(
            "these parameters stay frozen until --select and --unfreeze make them trainable:"
            + bullets(frozen)
        )
    return dataclasses.replace(desc, params=params, variables=variables)


def _variables(desc: Description, names: list[str], pattern: str) -> set[str]:
    with contextlib.suppress(MissingKeyError):
        return matching(names, pattern)
    try:
        matching(desc.params, pattern)
        hint = "It matches parameters. To stop their gradients, use --select PATTERN --freeze."
    except MissingKeyError:
        hint = hint_for(pattern, names) if names else "The module has no buffers and no graph."
    raise MissingKeyError(f"no variable matches {pattern!r}", hint=hint)


def _checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    if not settings:
        raise UsageError("there is nothing to set", hint=f"Give any of {', '.join(SETTINGS)} by name.")
    check_attribute_names(settings)
    spec = ParamSpec(**settings)
    check_multiplier(spec.learning_rate)
    for name, others in (("regularizer", paddle_types.CLIPS), ("clip", paddle_types.REGULARIZERS)):
        value = getattr(spec, name)
        if value is not None and paddle_types.CURRENT_NAMES.get(value.name) in others:
            raise UsageError(f"{value.name} is no {name}")
    return {name: getattr(spec, name) for name in settings}


def check_clip_groups(clips: Mapping[str, ObjectSpec | None]) -> None:
    """Parameters that share a global-norm `group_name` are clipped as one, so by one setting."""
    users = [(name, clip) for name, clip in clips.items() if clip]
    first_users = {id(clip): (name, clip) for name, clip in reversed(users)}
    groups: dict[str, dict[str, str]] = {}
    for name, clip in reversed(first_users.values()):
        if paddle_types.CURRENT_NAMES.get(clip.name) == "ClipGradByGlobalNorm":
            fields = paddle_types.modernize(clip).fields
            norm = fields.get("clip_norm")
            norm = float(norm) if type(norm) is int and abs(norm) < 2**63 else norm
            setting = f"clip_norm={norm}, auto_skip_clip={fields['auto_skip_clip']}"
            groups.setdefault(repr(fields["group_name"]), {}).setdefault(setting, name)
    conflicts = [
        f"group {group}: {name} has {setting}"
        for group, settings in groups.items()
        if len(settings) > 1
        for setting, name in settings.items()
    ]
    if conflicts:
        raise UsageError(
            "global-norm clips with one group_name have different settings:" + bullets(conflicts),
            hint="Give them the same clip, or different group names.",
        )


def check_ties(desc: Description) -> None:
    """Tied names are one tensor, so they have one spec."""
    problems = {}
    for alias, first in desc.ties.items():
        table = desc.params if first in desc.params else desc.variables
        other = desc.variables if table is desc.params else desc.params
        if first not in table or first in desc.ties:
            problems[alias] = f"tied to {first!r}, which is absent or is itself tied to another"
        elif alias not in table and alias in other:
            problems[alias] = f"tied to {first!r}, but only one of them is a parameter"
        elif table.get(alias, table[first]) != table[first]:
            problems[alias] = f"tied to {first!r}, which has other attributes"
    if problems:
        raise UsageError("tied names contradict each other:" + bullets(problems))
