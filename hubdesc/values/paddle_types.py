"""Paddle's objects as data: their names and fields, now and in Paddle 1.x."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hubdesc.errors import DecodeError
from hubdesc.values.entries import Number
from hubdesc.values.object_spec import ObjectSpec


@dataclass(frozen=True)
class PaddleType:
    fields: Mapping[str, Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    module: str = ""
    old_name: str = ""


_BOUNDS = {"max": Number, "min": Number}
_DECAYS, _CLIPS = "paddle.regularizer", "paddle.nn.clip"
# What a parameter holds, and PaddleHub stored too.
PADDLE_TYPES = {
    "L1Decay": PaddleType({"coeff": Number}, {}, _DECAYS, "L1DecayRegularizer"),
    "L2Decay": PaddleType({"coeff": Number}, {}, _DECAYS, "L2DecayRegularizer"),
    "ClipGradByValue": PaddleType(_BOUNDS, {}, _CLIPS, "GradientClipByValue"),
    "ErrorClipByValue": PaddleType(_BOUNDS, {}, _CLIPS, "ErrorClipByValue"),
    "ClipGradByNorm": PaddleType({"clip_norm": Number}, {}, _CLIPS, "GradientClipByNorm"),
    "ClipGradByGlobalNorm": PaddleType(
        {"clip_norm": Number, "group_name": str, "auto_skip_clip": bool},
        {"group_name": "default_group", "auto_skip_clip": False},
        _CLIPS,
        "GradientClipByGlobalNorm",
    ),
}
REGULARIZERS = ("L1Decay", "L2Decay")
CLIPS = tuple(name for name in PADDLE_TYPES if name not in REGULARIZERS)

CURRENT_NAMES = {name: name for name in PADDLE_TYPES} | {t.old_name: n for n, t in PADDLE_TYPES.items()}
_OLD_FIELDS = {"coeff": "_regularization_coeff"}
# What Paddle 1.x and 2.x leave on a clip while they use it. Any other field is kept, and so refused.
_RUN_TIME_FIELDS = frozenset(
    {"_need_clip_func", "need_clip", "context", "_async_add_n", "should_comm_on_shard_dim"}
)


_PARAM_ATTR: dict[str, Any] = {
    "name": str | None,
    "initializer": Any,
    "learning_rate": Number,
    "regularizer": Any,
    "trainable": bool,
    "do_model_average": bool | None,
    "need_clip": bool,
}
_NORMAL = {"mean": Number, "std": complex, "seed": int}
_FANS = {"uniform": bool, "fan_in": Any, "seed": int}
_UNIFORM = {"low": Number, "high": Number, "seed": int, "diag_num": int, "diag_step": int, "diag_val": Number}
INITIALIZERS = {
    name: known
    for names, known in {
        "Assign NumpyArrayInitializer": PaddleType({"value": np.ndarray}),
        "Bilinear": PaddleType({}),
        "Constant ConstantInitializer": PaddleType({"value": Any, "force_cpu": bool}),
        "Dirac": PaddleType({"groups": int}),
        "KaimingNormal KaimingUniform MSRAInitializer": PaddleType(
            _FANS | {"negative_slope": Number, "nonlinearity": str, "mode": str}, {"mode": "fan_in"}
        ),
        "Normal NormalInitializer": PaddleType(_NORMAL),
        "Orthogonal": PaddleType({"gain": Number}),
        "TruncatedNormal TruncatedNormalInitializer": PaddleType(_NORMAL | {"a": Number, "b": Number}),
        "Uniform UniformInitializer": PaddleType(_UNIFORM),
        "XavierNormal XavierUniform XavierInitializer": PaddleType(_FANS | {"fan_out": Any, "gain": Number}),
    }.items()
    for name in names.split()
}
PLACES = (
    *("Place", "CPUPlace", "CUDAPlace", "CUDAPinnedPlace"),
    *("XPUPlace", "XPUPinnedPlace", "IPUPlace", "CustomPlace"),
)
# What a config holds. The prefix keeps these apart from the class names in pickles and PaddleHub's modules.
PREFIX = "paddle:"
CONFIG_TYPES = {
    PREFIX + name: known
    for name, known in {
        "ParamAttr": PaddleType(_PARAM_ATTR),
        "WeightNormParamAttr": PaddleType(_PARAM_ATTR | {"dim": int | None}),
        "InputSpec": PaddleType(
            {"shape": tuple | list, "dtype": Any, "name": str | None, "stop_gradient": bool}
        ),
        "dtype": PaddleType({"name": str}),
        "VarType": PaddleType({"name": str}),
        "Size": PaddleType({"items": list[int]}),
        **dict.fromkeys(PLACES, PaddleType({"device": str, "index": int})),
        **INITIALIZERS,
    }.items()
}
_CLASS_NAMES = {"DataType": "dtype"}  # in Paddle 3.0


class LiveClass(NamedTuple):
    """One of Paddle's classes, with the functions that take one apart and make one."""

    cls: type
    to_fields: Callable[[Any], Mapping[str, Any]]
    from_fields: Callable[[Mapping[str, Any]], Any]


_load_classes: Callable[[], Mapping[str, LiveClass]]


def supply_classes(loader: Callable[[], Mapping[str, LiveClass]]) -> None:
    """Say where the constructors come from. This layer may not import Paddle, nor what does."""
    global _load_classes
    _load_classes = loader


def _live(name: str) -> LiveClass:
    classes = _load_classes()
    if name not in classes:
        raise DecodeError(f"this version of Paddle has no {name!r}", hint="Read it as data with build=False.")
    return classes[name]


def class_named(name: str) -> type:
    return _live(name).cls


def construct(name: str, fields: Mapping[str, Any]) -> Any:
    return _live(name).from_fields(fields)


def fields_of(name: str, obj: Any) -> Mapping[str, Any]:
    return _live(name).to_fields(obj)


def name_of(cls: type) -> str | None:
    """The entry name of exactly one of Paddle's classes. Any other class causes no import of Paddle."""
    if known := PADDLE_TYPES.get(cls.__qualname__):
        return cls.__qualname__ if known.module == cls.__module__ else None
    name = PREFIX + _CLASS_NAMES.get(cls.__name__, cls.__name__)
    if name not in CONFIG_TYPES or cls.__module__.partition(".")[0] != "paddle":
        return None
    live = _load_classes().get(name)
    return name if live and live.cls is cls else None


def modernize(spec: ObjectSpec) -> ObjectSpec:
    """Give one of Paddle's objects today's class name and all of today's fields, in their order."""
    name = CURRENT_NAMES.get(spec.name)
    if name is None:
        return spec
    known = PADDLE_TYPES[name]
    stored = {key: value for key, value in spec.fields.items() if key not in _RUN_TIME_FIELDS}
    fields = {}
    for key in known.fields:
        spelling = next((s for s in (key, _OLD_FIELDS.get(key), f"_{key}") if s in stored), None)
        if spelling:
            fields[key] = stored.pop(spelling)
        elif key in known.defaults:
            fields[key] = known.defaults[key]
    return ObjectSpec(name, fields | stored)


def as_paddle_1(spec: ObjectSpec) -> ObjectSpec:
    """Give one of Paddle's objects the names that PaddleHub looks for."""
    known = PADDLE_TYPES.get(spec.name)
    if known is None:
        return spec
    return ObjectSpec(known.old_name, {_OLD_FIELDS.get(k, k): value for k, value in spec.fields.items()})
