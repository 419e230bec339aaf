"""A live parameter's training attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import paddle
from paddle.nn.clip import ClipGradBase, ErrorClipByValue
from paddle.regularizer import WeightDecayRegularizer

from hubdesc.descriptor.editing import check_attribute_names, check_multiplier
from hubdesc.descriptor.specs import ParamSpec
from hubdesc.errors import UsageError
from hubdesc.model.clips import note_new_clip, watch_steps
from hubdesc.model.internals import Tensor
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import build_objects

_OBJECT_KINDS = {
    "regularizer": (WeightDecayRegularizer, "a regularizer such as L2Decay(1e-4)"),
    "clip": ((ClipGradBase, ErrorClipByValue), "a clip such as ClipGradByNorm(1.0)"),
}


def check_attributes(values: Mapping[str, object]) -> dict[str, Any]:
    """The values as a parameter holds them. Paddle itself accepts any name and most any value."""
    check_attribute_names(values)
    checked: dict[str, Any] = dict(values)
    plain = ParamSpec(**{name: value for name, value in checked.items() if name not in _OBJECT_KINDS})
    if checked.get("use_global_stats", True) is None:
        raise UsageError("use_global_stats must be True or False, not None")
    if "learning_rate" in checked:
        checked["learning_rate"] = check_multiplier(plain.learning_rate)
    for name in _OBJECT_KINDS.keys() & checked.keys():
        if isinstance(checked[name], ObjectSpec):
            checked[name] = build_objects(checked[name], root=name)
        check_kind(name, checked[name])
    return checked


def check_kind(name: str, value: object) -> None:
    classes, example = _OBJECT_KINDS[name]
    if value is not None and not isinstance(value, classes):
        raise UsageError(f"{name} must be None or {example}, not this {type(value).__name__}")


def set_attributes(param: Tensor, values: Mapping[str, Any]) -> None:
    """Set checked values on a parameter of a Layer or of a Program."""
    if "trainable" in values:
        param.trainable = values["trainable"]
        param.stop_gradient = not values["trainable"]  # in a Program these are two flags
    if "learning_rate" in values or "optimize_attr" in values:
        # A new dict: parameters may share one.
        current = param.optimize_attr or {}
        rate = values.get("learning_rate", current.get("learning_rate", 1.0))
        param.optimize_attr = {**values.get("optimize_attr", current), "learning_rate": rate}
    for name in ("regularizer", "need_clip", "do_model_average"):
        if name in values:
            setattr(param, name, values[name])
    if "clip" in values and not (values["clip"] is None and isinstance(param, paddle.pir.Value)):
        if values["clip"] is not None:
            watch_steps()
        note_new_clip(param)
        param.gradient_clip_attr = values["clip"]
