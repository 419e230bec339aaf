"""Paddle's regularizers and clips as data: their names and fields, now and in Paddle 1.x."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hubdesc.values.object_spec import ObjectSpec


class Number:
    """The annotation of a real number that is no bool."""


@dataclass(frozen=True)
class PaddleType:
    module: str
    old_name: str
    fields: Mapping[str, Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)


_BOUNDS = {"max": Number, "min": Number}
PADDLE_TYPES = {
    "L1Decay": PaddleType("paddle.regularizer", "L1DecayRegularizer", {"coeff": Number}),
    "L2Decay": PaddleType("paddle.regularizer", "L2DecayRegularizer", {"coeff": Number}),
    "ClipGradByValue": PaddleType("paddle.nn.clip", "GradientClipByValue", _BOUNDS),
    "ErrorClipByValue": PaddleType("paddle.nn.clip", "ErrorClipByValue", _BOUNDS),
    "ClipGradByNorm": PaddleType("paddle.nn.clip", "GradientClipByNorm", {"clip_norm": Number}),
    "ClipGradByGlobalNorm": PaddleType(
        "paddle.nn.clip",
        "GradientClipByGlobalNorm",
        {"clip_norm": Number, "group_name": str, "auto_skip_clip": bool},
        {"group_name": "default_group", "auto_skip_clip": False},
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


class LiveClass(NamedTuple):
    """One of Paddle's classes, and its attribute for each field that it keeps under another name."""

    cls: type
    attributes: Mapping[str, str]


_load_classes: Callable[[], Mapping[str, LiveClass]]


def supply_classes(loader: Callable[[], Mapping[str, LiveClass]]) -> None:
    """Say where the constructors come from. This layer may not import Paddle, nor what does."""
    global _load_classes
    _load_classes = loader


def class_named(name: str) -> type:
    return _load_classes()[name].cls


def construct(name: str, fields: Mapping[str, Any]) -> Any:
    return class_named(name)(**fields)


def name_of(cls: type) -> str | None:
    """The entry name of exactly one of Paddle's classes, found without importing Paddle."""
    known = PADDLE_TYPES.get(cls.__qualname__)
    return cls.__qualname__ if known and known.module == cls.__module__ else None


def fields_of(obj: Any) -> dict[str, Any]:
    kind = type(obj).__qualname__
    attributes = _load_classes()[kind].attributes
    return {name: getattr(obj, attributes.get(name, name)) for name in PADDLE_TYPES[kind].fields}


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
