"""Paddle's optimizers and schedules, one entry each. A stored name that is not here is never looked up."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from hubdesc.errors import UnsupportedError
from hubdesc.optimizers import fields
from hubdesc.optimizers.fields import (
    COUNT,
    FLAG,
    NUMBER,
    NUMBERS,
    OBJECT,
    PAIR,
    TEXT,
    Type,
    by_name,
    either,
    list_of,
    one_of,
    optional,
)

MASTER_WEIGHT = "master_weight"  # the slot that `multi_precision` adds


class Slot(NamedTuple):
    """A tensor that an optimizer keeps for each parameter. By default it has the parameter's shape."""

    is_single: bool = False  # of shape [1]
    dtype: str = "float"
    stacked_by: str | None = None  # the setting that says how many of that shape it holds
    only_with: str | None = None  # the setting that switches it on


@dataclass(frozen=True)
class Function(Type):
    """A setting that is a function of a parameter, or of its `.name`. Its result for each is stored."""

    result: type
    takes_name: bool


@dataclass(frozen=True)
class OptimizerKind:
    name: str  # in paddle.optimizer
    settings: Mapping[str, Type]  # constructor arguments, besides parameters, grad_clip and a schedule
    slots: Mapping[str, Slot] = field(default_factory=dict)  # by the name that `_add_accumulator` gets
    per_group: tuple[str, ...] = ()  # the settings that a parameter group may have for itself
    ignores: tuple[str, ...] = ()  # of "multiplier", "decay", "clip" and "groups", what its step never reads
    has_history: bool = False  # whether it keeps LBFGS's one `state` over all its parameters

    @property
    def has_schedule(self) -> bool:
        """Some read their learning rate once, as a plain setting."""
        return "learning_rate" not in self.settings

    @property
    def decouples_decay(self) -> bool:
        """Whether its `weight_decay` is a number of its own, and no regularizer."""
        return self.settings.get("weight_decay") is NUMBER


@dataclass(frozen=True)
class ScheduleKind:
    name: str  # in paddle.optimizer.lr
    arguments: Mapping[str, Type]  # besides the first rate; each is kept in the attribute of its name
    counters: Mapping[str, Type] = field(default_factory=dict)  # the attributes that its steps change
    is_recursive: bool = False  # whether each rate builds on the step before, so that it cannot jump
    at_start: Callable[[Any], Mapping[str, Any]] = lambda _: {}  # its counters before the first step

    @property
    def settings(self) -> dict[str, Type]:
        return {"base_lr": NUMBER, **self.arguments, "verbose": FLAG}

    @property
    def position(self) -> dict[str, Type]:
        return {"last_epoch": NUMBER, "last_lr": NUMBER, **self.counters}


Kind = TypeVar("Kind", OptimizerKind, ScheduleKind)


def _table(*kinds: Kind) -> dict[str, Kind]:
    return {kind.name: kind for kind in kinds}


def _numbers(*names: str) -> dict[str, Type]:
    return dict.fromkeys(names, NUMBER)


def _slots(*names: str) -> dict[str, Slot]:
    return dict.fromkeys(names, Slot())


def _function(result: type, *, takes_name: bool = False) -> Function:
    stored = optional(by_name(FLAG if result is bool else NUMBER))
    return Function(stored.wording, stored.admits, result, takes_name)


_BETAS = _numbers("beta1", "beta2", "epsilon")
_ADAM = {**_BETAS, "lazy_mode": FLAG, "amsgrad": FLAG}
_BASIC = {"weight_decay": optional(OBJECT), "name": optional(TEXT)}
_UNDECAYED = {"multi_precision": FLAG, "name": optional(TEXT)}
_COMMON = {"weight_decay": optional(OBJECT), **_UNDECAYED}
_SINGLE = Slot(is_single=True)
_MOMENTS = {**_slots("moment1", "moment2"), "beta1_pow_acc": _SINGLE, "beta2_pow_acc": _SINGLE}
_ADAM_SLOTS = {**_MOMENTS, "moment2_max": Slot(only_with="amsgrad")}

OPTIMIZERS = _table(
    OptimizerKind("SGD", _COMMON),
    OptimizerKind(
        "Momentum",
        {
            "momentum": NUMBER,
            "use_nesterov": FLAG,
            "rescale_grad": NUMBER,
            "use_multi_tensor": FLAG,
            **_COMMON,
        },
        _slots("velocity"),
        per_group=("momentum", "use_nesterov", "rescale_grad"),
    ),
    OptimizerKind(
        "Adam", {**_ADAM, "use_multi_tensor": FLAG, **_COMMON}, _ADAM_SLOTS, per_group=(*_BETAS, "lazy_mode")
    ),
    OptimizerKind(
        "AdamW",
        {
            **_ADAM,
            "weight_decay": NUMBER,
            "use_lowprecision_moment": FLAG,
            "apply_decay_param_fun": _function(bool, takes_name=True),
            "lr_ratio": _function(float),
            **_UNDECAYED,
        },
        _ADAM_SLOTS,
        per_group=(*_BETAS, "lazy_mode", "weight_decay"),
    ),
    OptimizerKind(
        "Lamb",
        {
            **_BETAS,
            "lamb_weight_decay": NUMBER,
            "exclude_from_weight_decay_fn": _function(bool),
            "always_adapt": FLAG,
            **_UNDECAYED,
        },
        _MOMENTS,
        per_group=(*_BETAS, "lamb_weight_decay", "exclude_from_weight_decay_fn"),
    ),
    OptimizerKind(
        "RMSProp",
        {**_numbers("rho", "epsilon", "momentum"), "centered": FLAG, **_COMMON},
        _slots("momentum", "mean_square", "mean_grad"),
        per_group=("rho", "epsilon", "momentum", "centered"),
    ),
    OptimizerKind(
        "Adagrad",
        {**_numbers("epsilon", "initial_accumulator_value"), **_COMMON},
        _slots("moment"),
        per_group=("epsilon", "initial_accumulator_value"),
    ),
    OptimizerKind(
        "Adadelta",
        {**_numbers("epsilon", "rho"), **_COMMON},
        _slots("_avg_squared_grad", "_avg_squared_update"),
        per_group=("epsilon", "rho"),
    ),
    OptimizerKind(
        "Adamax",
        {**_BETAS, **_COMMON},
        {**_slots("moment", "inf_norm"), "beta1_pow_acc": _SINGLE},
        per_group=(*_BETAS,),
    ),
    OptimizerKind(
        "RAdam",
        {**_BETAS, **_COMMON},
        _slots("moment1", "moment2", "beta1_pow", "beta2_pow", "rho"),
        per_group=(*_BETAS,),
    ),
    OptimizerKind(
        "NAdam",
        {**_BETAS, "momentum_decay": NUMBER, **_COMMON},
        _slots("moment1", "moment2", "momentum_decay_pow", "beta2_pow", "mu_product"),
        per_group=(*_BETAS, "momentum_decay"),
    ),
    OptimizerKind(
        "ASGD",
        {"batch_num": COUNT, **_COMMON},
        {"d": Slot(), "y": Slot(stacked_by="batch_num"), "m": Slot(is_single=True, dtype="int64")},
    ),
    OptimizerKind(
        "Rprop",
        {"learning_rate": NUMBER, "learning_rate_range": PAIR, "etas": PAIR, **_UNDECAYED},
        _slots("prevs", "learning_rates"),
        ignores=("multiplier",),
    ),
    OptimizerKind(
        "LBFGS",
        {
            "learning_rate": NUMBER,
            "max_iter": COUNT,
            **_numbers("max_eval", "tolerance_grad", "tolerance_change"),
            "history_size": COUNT,
            "line_search_fn": optional(one_of("strong_wolfe")),
            **_BASIC,
        },
        ignores=("multiplier", "decay", "clip", "groups"),
        has_history=True,
    ),
)

# ReduceOnPlateau keeps its best metric as it was given, and compares in that type's precision.
_METRIC = Type(
    "a number, an array or a tensor",
    lambda v: NUMBER.admits(v) or isinstance(v, np.ndarray) or fields.is_reference(v),
)

SCHEDULES = _table(
    ScheduleKind("NoamDecay", _numbers("d_model", "warmup_steps")),
    ScheduleKind("PiecewiseDecay", {"boundaries": NUMBERS, "values": NUMBERS}),
    ScheduleKind("NaturalExpDecay", _numbers("gamma")),
    ScheduleKind("InverseTimeDecay", _numbers("gamma")),
    ScheduleKind("ExponentialDecay", _numbers("gamma")),
    ScheduleKind("PolynomialDecay", {**_numbers("decay_steps", "end_lr", "power"), "cycle": FLAG}),
    ScheduleKind(
        "LinearWarmup",
        {"learning_rate": either(NUMBER, OBJECT), **_numbers("warmup_steps", "start_lr", "end_lr")},
    ),
    ScheduleKind("MultiStepDecay", {"milestones": NUMBERS, "gamma": NUMBER}),
    ScheduleKind("StepDecay", _numbers("step_size", "gamma")),
    ScheduleKind("LambdaDecay", {"lr_lambda": OBJECT}),
    ScheduleKind("MultiplicativeDecay", {"lr_lambda": OBJECT}),
    ScheduleKind("CosineAnnealingDecay", _numbers("T_max", "eta_min"), is_recursive=True),
    ScheduleKind("LinearLR", _numbers("total_steps", "start_factor", "end_factor"), is_recursive=True),
    # Paddle's own state_dict() leaves out these two counters.
    ScheduleKind(
        "CosineAnnealingWarmRestarts",
        _numbers("T_0", "T_mult", "eta_min"),
        _numbers("T_cur", "T_i"),
        is_recursive=True,
        at_start=lambda schedule: {"T_cur": -1, "T_i": schedule.T_0},
    ),
    ScheduleKind(
        "ReduceOnPlateau",
        {
            "mode": one_of("min", "max"),
            "threshold_mode": one_of("rel", "abs"),
            **_numbers("factor", "patience", "threshold", "cooldown", "min_lr", "epsilon"),
        },
        {"best": optional(_METRIC), **_numbers("cooldown_counter", "num_bad_epochs")},
    ),
    ScheduleKind(
        "OneCycleLR",
        {
            "total_steps": NUMBER,
            "anneal_strategy": one_of("cos", "linear"),
            **dict.fromkeys(("phase_ends", "phase_lengths", "phase_rates"), list_of(NUMBER)),
        },
    ),
    ScheduleKind(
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

# For a class that derives from none of those.
BASE_OPTIMIZER = OptimizerKind("Optimizer", _BASIC)
BASE_SCHEDULE = ScheduleKind("LRScheduler", {})

GROUP_DECAY = optional(either(NUMBER, OBJECT))
PER_PARAMETER = [
    name for kind in OPTIMIZERS.values() for name, t in kind.settings.items() if type(t) is Function
]
# The names that a stored optimizer may use besides the registry's.
KNOWN_NAMES = frozenset({*OPTIMIZERS, *SCHEDULES, *fields.OWN_NAMES})


class Classes(Generic[Kind]):
    """The classes for a table's kinds, as far as this Paddle's `namespace` has them."""

    def __init__(self, namespace: object, table: Mapping[str, Kind], base: Kind) -> None:
        self._namespace = namespace
        self._base: Kind = base
        self._kinds: dict[type, Kind] = {
            getattr(namespace, name): kind for name, kind in table.items() if hasattr(namespace, name)
        }

    def __contains__(self, cls: type) -> bool:
        """Whether it is exactly one of Paddle's."""
        return cls in self._kinds

    def nearest_kind(self, cls: type) -> Kind:
        return next((self._kinds[base] for base in cls.__mro__ if base in self._kinds), self._base)

    def of(self, kind: Kind) -> Any:
        if not hasattr(self._namespace, kind.name):
            raise UnsupportedError(f"this Paddle has no {kind.name}", hint="Upgrade Paddle.")
        return getattr(self._namespace, kind.name)
