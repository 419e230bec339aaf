"""Private Paddle APIs of the layers whose forward pass moves some of their tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import paddle

from hubdesc.model.internals.models import Layer

# By slots and not by class, which covers a user's own batch norm too. The second is a quantizer's range.
STATISTIC_SLOTS = (("_mean", "_variance"), ("_scale", "_state", "_accum"))

_FLAG = "_use_global_stats"
_FREE_FLAG = "_use_global_stats_when_free"
# SyncBatchNorm has the flag too, and ignores it.
_OBEYING_THE_FLAG = (paddle.nn.BatchNorm.forward, paddle.nn.BatchNorm2D.forward)


def with_flag(layers: Iterable[Layer]) -> list[Layer]:
    """Only these can hold their statistics."""
    return [layer for layer in layers if _FLAG in layer.__dict__]


def holds_statistics(layer: Layer) -> bool | None:
    """None for a layer that neither holds them nor was ever released."""
    state = layer.__dict__
    if state.get(_FLAG):
        return True
    return False if _FREE_FLAG in state else None


def hold_statistics(layer: Layer, held: bool) -> None:
    state = layer.__dict__
    # To BatchNorm2D and its kin, False means the batch's statistics even in eval mode.
    usual = False if isinstance(layer, paddle.nn.BatchNorm) else None
    free = state.setdefault(_FREE_FLAG, usual if state.get(_FLAG) else state.get(_FLAG))
    state[_FLAG] = True if held else free
    for hooks in (layer._forward_pre_hooks, layer._forward_post_hooks):
        for key in [k for k, hook in hooks.items() if isinstance(getattr(hook, "__self__", None), _EvalMode)]:
            del hooks[key]
    if held and type(layer).forward not in _OBEYING_THE_FLAG:
        mode = _EvalMode()
        first = layer.register_forward_pre_hook(mode.enter)._hook_id
        layer._forward_pre_hooks.move_to_end(first, last=False)  # ahead of spectral_norm's
        layer.register_forward_post_hook(mode.leave)


class _EvalMode:
    """Hooks that run one layer in eval mode. `train()` sets a sublayer's mode without asking it."""

    was_training = False

    def enter(self, layer: Layer, inputs: Any) -> None:
        self.was_training, layer.training = layer.training, False

    def leave(self, layer: Layer, inputs: Any, outputs: Any) -> None:
        layer.training = self.was_training
