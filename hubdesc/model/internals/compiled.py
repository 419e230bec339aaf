"""Private Paddle APIs of the layers that `paddle.jit.to_static` has compiled."""

from __future__ import annotations

import inspect

from paddle.jit.dy2static.program_translator import ProgramCache, StaticFunction
from paddle.jit.pir_translated_layer import PirTranslatedLayer

from hubdesc.model.internals.models import Layer


def compile_anew(layer: Layer) -> None:
    """A compiled `forward` keeps what was frozen, and which norms held, at its first call."""
    is_compiled = isinstance(inspect.getattr_static(layer, "forward"), StaticFunction)
    if is_compiled and len((forward := layer.forward)._program_cache):
        # A pending backward pass needs the old programs, and Paddle finds executors by a program's id.
        vars(forward).setdefault("_retired_caches", []).append(forward._program_cache)
        forward._program_cache = ProgramCache()


def is_from_jit_load(layer: Layer) -> bool:
    return isinstance(layer, PirTranslatedLayer)
