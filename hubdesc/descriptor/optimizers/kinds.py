"""The fixed table of Paddle's optimizers and their settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from hubdesc.descriptor.optimizers.fields import (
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
    name: str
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
    kind.name: kind
    for kind in (
        Kind("SGD", _COMMON),
        Kind(
            "Momentum",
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
            "Adam",
            {**_ADAM, "use_multi_tensor": FLAG, **_COMMON},
            (*_BETAS, "lazy_mode"),
        ),
        Kind(
            "AdamW",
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
            "Lamb",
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
            "RMSProp",
            {"rho": NUMBER, "epsilon": NUMBER, "momentum": NUMBER, "centered": FLAG, **_COMMON},
            ("rho", "epsilon", "momentum", "centered"),
        ),
        Kind(
            "Adagrad",
            {"epsilon": NUMBER, "initial_accumulator_value": NUMBER, **_COMMON},
            ("epsilon", "initial_accumulator_value"),
        ),
        Kind("Adadelta", {"epsilon": NUMBER, "rho": NUMBER, **_COMMON}, ("epsilon", "rho")),
        Kind("Adamax", {**_BETAS, **_COMMON}, (*_BETAS,)),
        Kind("RAdam", {**_BETAS, **_COMMON}, (*_BETAS,)),
        Kind("NAdam", {**_BETAS, "momentum_decay": NUMBER, **_COMMON}, (*_BETAS, "momentum_decay")),
        Kind("ASGD", {"batch_num": COUNT, **_COMMON}),
        Kind(
            "Rprop",
            {"learning_rate": NUMBER, "learning_rate_range": PAIR, "etas": PAIR, **_UNDECAYED},
        ),
        Kind(
            "LBFGS",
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
BARE = Kind("Optimizer", {"weight_decay": optional(OBJECT), **_NAMED})

MASTER_WEIGHT = "master_weight"
_MOMENTS = ("moment1", "moment2")
_POWERS = ("beta1_pow_acc", "beta2_pow_acc")
# The tensors that each optimizer keeps for a parameter. With `amsgrad` there is "moment2_max" too.
SLOTS: Mapping[str, tuple[str, ...]] = {
    "SGD": (),
    "Momentum": ("velocity",),
    **dict.fromkeys(("Adam", "AdamW", "Lamb"), (*_MOMENTS, *_POWERS)),
    "RMSProp": ("momentum", "mean_square", "mean_grad"),
    "Adagrad": ("moment",),
    "Adadelta": ("_avg_squared_grad", "_avg_squared_update"),
    "Adamax": ("moment", "inf_norm", "beta1_pow_acc"),
    "RAdam": (*_MOMENTS, "beta1_pow", "beta2_pow", "rho"),
    "NAdam": (*_MOMENTS, "momentum_decay_pow", "beta2_pow", "mu_product"),
    "ASGD": ("d", "y", "m"),
    "Rprop": ("prevs", "learning_rates"),
    "LBFGS": (),
}
SINGLE_VALUES = frozenset({*_POWERS, "m"})  # the slots of shape [1]
