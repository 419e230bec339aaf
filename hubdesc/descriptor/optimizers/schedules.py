"""The fixed table of Paddle's learning-rate schedules, and the check of a stored one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from hubdesc.descriptor.optimizer_names import CUSTOM_SCHEDULE
from hubdesc.descriptor.optimizers.fields import (
    ANYTHING,
    FLAG,
    NUMBER,
    OBJECT,
    TEXT,
    Type,
    by_name,
    check_fields,
    either,
    is_reference,
    list_of,
    one_of,
    optional,
)
from hubdesc.errors import UnknownTypeError
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import find_specs

# ReduceOnPlateau keeps its best metric as it was given, and compares in that type's precision.
_METRIC = Type(
    "a number, an array or a tensor",
    lambda v: NUMBER.admits(v) or isinstance(v, np.ndarray) or is_reference(v),
)
_NUMBERS = either(list_of(NUMBER), Type("an array", lambda v: isinstance(v, np.ndarray | range)))
_POSITION = {"last_epoch": NUMBER, "last_lr": NUMBER}
_TABLE = by_name(ANYTHING)
_CUSTOM = {"type": TEXT, "object": OBJECT, "attributes": _TABLE, "state_dict": _TABLE, "position": _TABLE}


@dataclass(frozen=True)
class Kind:
    name: str
    arguments: Mapping[str, Type]  # each is kept in the attribute of its name
    counters: Mapping[str, Type] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Type]:
        return {"base_lr": NUMBER, **self.arguments, "verbose": FLAG}

    @property
    def position(self) -> dict[str, Type]:
        return {**_POSITION, **self.counters}


def _numbers(*names: str) -> dict[str, Type]:
    return dict.fromkeys(names, NUMBER)


KINDS = {
    kind.name: kind
    for kind in (
        Kind("NoamDecay", _numbers("d_model", "warmup_steps")),
        Kind("PiecewiseDecay", {"boundaries": _NUMBERS, "values": _NUMBERS}),
        Kind("NaturalExpDecay", _numbers("gamma")),
        Kind("InverseTimeDecay", _numbers("gamma")),
        Kind("ExponentialDecay", _numbers("gamma")),
        Kind("PolynomialDecay", {**_numbers("decay_steps", "end_lr", "power"), "cycle": FLAG}),
        Kind(
            "LinearWarmup",
            {"learning_rate": either(NUMBER, OBJECT), **_numbers("warmup_steps", "start_lr", "end_lr")},
        ),
        Kind("MultiStepDecay", {"milestones": _NUMBERS, "gamma": NUMBER}),
        Kind("StepDecay", _numbers("step_size", "gamma")),
        Kind("LambdaDecay", {"lr_lambda": OBJECT}),
        Kind("MultiplicativeDecay", {"lr_lambda": OBJECT}),
        Kind("CosineAnnealingDecay", _numbers("T_max", "eta_min")),
        Kind("LinearLR", _numbers("total_steps", "start_factor", "end_factor")),
        # Paddle's own state_dict() leaves out these two counters.
        Kind("CosineAnnealingWarmRestarts", _numbers("T_0", "T_mult", "eta_min"), _numbers("T_cur", "T_i")),
        Kind(
            "ReduceOnPlateau",
            {
                "mode": one_of("min", "max"),
                "threshold_mode": one_of("rel", "abs"),
                **_numbers("factor", "patience", "threshold", "cooldown", "min_lr", "epsilon"),
            },
            {"best": optional(_METRIC), **_numbers("cooldown_counter", "num_bad_epochs")},
        ),
        Kind(
            "OneCycleLR",
            {
                "total_steps": NUMBER,
                "anneal_strategy": one_of("cos", "linear"),
                **dict.fromkeys(("phase_ends", "phase_lengths", "phase_rates"), list_of(NUMBER)),
            },
        ),
        Kind(
            "CyclicLR",
            {
                **_numbers("cycle_size", "step_up_pct", "max_lr", "amplitude", "gamma"),
                "mode": TEXT,
                "scale_fn": optional(OBJECT),
                # Paddle passes this text to eval, so it must never be anything else.
                "scale_mode": one_of("cycle", "iterations"),
            },
        ),
    )
}
BARE = Kind("LRScheduler", {})


def is_schedule_spec(value: object) -> bool:
    return type(value) is ObjectSpec and (value.name in KINDS or value.name == CUSTOM_SCHEDULE)


def check_schedule(spec: ObjectSpec, root: str) -> None:
    """Check a stored schedule, and those inside it."""
    _require_schedule(spec, root)
    for path, found in find_specs(spec, root):
        if found.name == CUSTOM_SCHEDULE:
            check_fields(found.fields, _CUSTOM, path)
        elif kind := KINDS.get(found.name):
            settings = dict(found.fields)
            position = settings.pop("position", None)
            check_fields({"position": position}, {"position": _TABLE}, path)
            # A setting may be undescribed, since the user's own schedule supplies it.
            check_fields(settings, kind.settings, path, may_be_undescribed=True)
            check_fields(position, kind.position, f"{path}.position")
            if type(inner := settings.get("learning_rate")) is ObjectSpec:
                _require_schedule(inner, f"{path}.learning_rate")


def _require_schedule(spec: ObjectSpec, path: str) -> None:
    if not is_schedule_spec(spec):
        raise UnknownTypeError(f"{spec.name!r} is no known schedule", names=[spec.name], path=path)
