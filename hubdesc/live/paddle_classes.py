"""The constructors behind the registry's Paddle entries."""

from __future__ import annotations

from paddle import regularizer
from paddle.nn import clip

CLASSES: dict[str, type] = {
    "L1Decay": regularizer.L1Decay,
    "L2Decay": regularizer.L2Decay,
    "ClipGradByValue": clip.ClipGradByValue,
    "ErrorClipByValue": clip.ErrorClipByValue,
    "ClipGradByNorm": clip.ClipGradByNorm,
    "ClipGradByGlobalNorm": clip.ClipGradByGlobalNorm,
}
