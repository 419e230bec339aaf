"""Setting attributes on chosen parameters of a model, all or none."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import paddle

from hubdesc.errors import UsageError, warn
from hubdesc.model import norms
from hubdesc.model.attributes import check_attributes, set_attributes
from hubdesc.model.internals import Tensor
from hubdesc.model.interrupts import uninterrupted
from hubdesc.model.models import ModelView


def set_selected(view: ModelView, params: Sequence[Tensor], attributes: Mapping[str, object]) -> None:
    values = check_attributes(attributes)
    if values.get("clip") is not None and not view.holds_clips:
        raise UsageError(
            "a parameter of a PIR Program cannot hold a clip", hint="Give the optimizer grad_clip=."
        )
    held = values.pop("use_global_stats", None)
    chosen = set(map(id, params))
    if held and view.is_program and chosen & norms.statistics(view):
        raise UsageError(
            "a Program's batch norms cannot be made to hold their statistics once it is built",
            hint="Build them with use_global_stats=True, and call set(trainable=False).",
        )
    spared = norms.statistics(view) if values.get("trainable") else frozenset()
    if held is None and chosen and chosen <= spared:
        warn("only batch-norm statistics are selected, and these are never made trainable")
    for_statistics = {name: value for name, value in values.items() if name != "trainable"}
    with uninterrupted():
        for param in params:
            set_attributes(param, for_statistics if id(param) in spared else values)
        if held is not None:
            norms.set_holds(view, dict.fromkeys(chosen, held), selected=True)


def zero_gradients(view: ModelView, params: Iterable[Tensor]) -> None:
    if view.is_program:
        raise UsageError("a Program keeps no gradients between runs, so there are none to zero")
    clear = paddle.Tensor.clear_gradient  # looking it up on each tensor takes five times as long
    for param in params:
        clear(param)
