"""The constructors behind the registry's Paddle entries."""

from __future__ import annotations

from paddle import regularizer
from paddle.nn import clip

from hubdesc.model.internals import REGULARIZER_ATTRIBUTES
from hubdesc.values.paddle_types import LiveClass

CLASSES = {
    "L1Decay": LiveClass(regularizer.L1Decay, REGULARIZER_ATTRIBUTES),
    "L2Decay": LiveClass(regularizer.L2Decay, REGULARIZER_ATTRIBUTES),
    "ClipGradByValue": LiveClass(clip.ClipGradByValue, {}),
    "ErrorClipByValue": LiveClass(clip.ErrorClipByValue, {}),
    "ClipGradByNorm": LiveClass(clip.ClipGradByNorm, {}),
    "ClipGradByGlobalNorm": LiveClass(clip.ClipGradByGlobalNorm, {}),
}
