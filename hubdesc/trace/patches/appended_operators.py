"""Traces `LayerHelper.append_op`, by which code that was written for Paddle 2 adds an operator.

Paddle 3 cannot. Such code makes the results first, and then names them in the call.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import paddle
from paddle.base.framework import OpProtoHolder
from paddle.base.layer_helper import LayerHelper

from hubdesc.graph.operators import OPERATORS, Kind
from hubdesc.trace.patches.patching import patched
from hubdesc.trace.patches.traced_values import is_value


def appending_mended() -> AbstractContextManager[None]:
    original = LayerHelper.create_variable_for_type_inference

    def create(helper: Any, dtype: Any, *rest: Any, **named: Any) -> Any:
        if paddle.in_dynamic_mode():
            return original(helper, dtype, *rest, **named)
        return paddle.zeros([0], dtype or "float32")

    return patched(LayerHelper, {"create_variable_for_type_inference": create, "append_op": _append})


def _append(
    helper: Any, type: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any], attrs: Any = None
) -> None:
    """Works where the operator's arguments have kept their names, apart from case and underscores."""
    name = type.removesuffix("_v2")
    kinds = OPERATORS[name].arguments if name in OPERATORS else {}
    given = {_plain(key): item for key, item in {**inputs, **(attrs or {})}.items()}
    needed = {_plain(key) for key, kind in kinds.items() if kind is not Kind.OPTIONAL_TENSOR}
    if not kinds or not needed <= given.keys() <= set(map(_plain, kinds)):
        raise NotImplementedError(f"the operator {type} is added in Paddle 2's way, with append_op()")
    returned = getattr(paddle._C_ops, name)(*(given.get(_plain(key)) for key in kinds))
    declared = OpProtoHolder.instance().get_op_proto(type).outputs
    for output, result in zip(declared, [returned] if is_value(returned) else returned, strict=False):
        targets = paddle.utils.flatten(outputs.get(output.name, []))
        for target, value in zip(targets, paddle.utils.flatten(result), strict=False):
            target.set_type(value.type())
            paddle.assign(value, target)
            target.stop_gradient = value.stop_gradient


def _plain(name: str) -> str:
    return name.replace("_", "").lower()
