"""The fixed table of Paddle's optimizers and their settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from paddle import optimizer

from hubdesc.live.optimizers.fields import (
    COUNT,
    FLAG,
    NUMBER,
    OBJECT,
    PAIR,
    TEXT,
    Type,
    by_name,
    either,
    one_of,
    optional,
)


@dataclass(frozen=True)
class Kind:
    cls: Any
    settings: Mapping[str, Type]  # constructor arguments, besides parameters, grad_clip and a schedule
    per_group: tuple[str, ...] = ()  # the settings that a parameter group may have for itself

    @property
    def has_schedule(self) -> bool:
        """Rprop and LBFGS read their learning rate once, as a plain setting."""
        return "learning_rate" not in self.settings


# Functions of a parameter, which are stored as their result for each.
PER_PARAMETER = {"apply_decay_param_fun": bool, "lr_ratio": float, "exclude_from_weight_decay_fn": bool}
GROUP_DECAY = optional(either(NUMBER, OBJECT))

_BETAS = {"beta1": NUMBER, "beta2": NUMBER, "epsilon": NUMBER}
_ADAM = {**_BETAS, "lazy_mode": FLAG, "amsgrad": FLAG}
_NAMED = {"name": optional(TEXT)}
_UNDECAYED = {"multi_precision": FLAG, **_NAMED}
_COMMON = {"weight_decay": optional(OBJECT), **_UNDECAYED}

KINDS = {
    kind.cls.__name__: kind
    for kind in (
        Kind(optimizer.SGD, _COMMON),
        Kind(
            optimizer.Momentum,
            {
                "momentum": NUMBER,
                "use_nesterov": FLAG,
                "rescale_grad": NUMBER,
                "use_multi_tensor": FLAG,
                **_COMMON,
            },
            ("momentum", "use_nesterov", "rescale_grad"),
        ),
        Kind(
            optimizer.Adam,
            {**_ADAM, "use_multi_tensor": FLAG, **_COMMON},
            (*_BETAS, "lazy_mode"),
        ),
        Kind(
            optimizer.AdamW,
            {
                **_ADAM,
                "weight_decay": NUMBER,
                "use_lowprecision_moment": FLAG,
                "apply_decay_param_fun": optional(by_name(FLAG)),
                "lr_ratio": optional(by_name(NUMBER)),
                **_UNDECAYED,
            },
            (*_BETAS, "lazy_mode", "weight_decay"),
        ),
        Kind(
            optimizer.Lamb,
            {
                **_BETAS,
                "lamb_weight_decay": NUMBER,
                "exclude_from_weight_decay_fn": optional(by_name(FLAG)),
                "always_adapt": FLAG,
                **_UNDECAYED,
            },
            (*_BETAS, "lamb_weight_decay", "exclude_from_weight_decay_fn"),
        ),
        Kind(
            optimizer.RMSProp,
            {"rho": NUMBER, "epsilon": NUMBER, "momentum": NUMBER, "centered": FLAG, **_COMMON},
            ("rho", "epsilon", "momentum", "centered"),
        ),
        Kind(
            optimizer.Adagrad,
            {"epsilon": NUMBER, "initial_accumulator_value": NUMBER, **_COMMON},
            ("epsilon", "initial_accumulator_value"),
        ),
        Kind(optimizer.Adadelta, {"epsilon": NUMBER, "rho": NUMBER, **_COMMON}, ("epsilon", "rho")),
        Kind(optimizer.Adamax, {**_BETAS, **_COMMON}, (*_BETAS,)),
        Kind(optimizer.RAdam, {**_BETAS, **_COMMON}, (*_BETAS,)),
        Kind(optimizer.NAdam, {**_BETAS, "momentum_decay": NUMBER, **_COMMON}, (*_BETAS, "momentum_decay")),
        Kind(optimizer.ASGD, {"batch_num": COUNT, **_COMMON}),
        Kind(
            optimizer.Rprop,
            {"learning_rate": NUMBER, "learning_rate_range": PAIR, "etas": PAIR, **_UNDECAYED},
        ),
        Kind(
            optimizer.LBFGS,
            {
                "learning_rate": NUMBER,
                "max_iter": COUNT,
                "max_eval": NUMBER,
                "tolerance_grad": NUMBER,
                "tolerance_change": NUMBER,
                "history_size": COUNT,
                "line_search_fn": optional(one_of("strong_wolfe")),
                "weight_decay": optional(OBJECT),
                **_NAMED,
            },
        ),
    )
}
# For a class that derives from none of those.
BARE = Kind(optimizer.Optimizer, {"weight_decay": optional(OBJECT), **_NAMED})
_BY_CLASS = {kind.cls: kind for kind in KINDS.values()}


def nearest_kind(cls: type) -> Kind:
    return next((_BY_CLASS[base] for base in cls.__mro__ if base in _BY_CLASS), BARE)
