"""Makes a loaded layer's `forward` fit for `paddle.jit.save` and `paddle.jit.to_static`."""

from __future__ import annotations

import functools
import inspect
import keyword
from collections.abc import Callable
from types import MethodType
from typing import Any

import paddle

from hubdesc.graphs.layer import GraphLayer


class TraceableForward:
    """`GraphLayer.forward`, showing the default signature's inputs as named arguments.

    Paddle matches `input_spec` with the arguments that it finds by inspection, and takes `*inputs` for none.
    """

    def __get__(self, layer: Any, owner: type | None = None) -> Callable[..., Any]:
        if layer is None:
            return GraphLayer.forward
        default = layer.origin.signatures.get(layer.origin.default_signature)
        labels = tuple(spec.alias or spec.name for spec in default.inputs) if default else ()
        return MethodType(_forward_taking(labels), layer)


@functools.lru_cache(maxsize=256)
def _forward_taking(labels: tuple[str, ...]) -> Callable[..., Any]:
    def forward(self: Any, /, *inputs: Any, **named: Any) -> Any:
        return GraphLayer.forward(self, *inputs, **named)

    names = ["self", *labels, "named"]
    if len(set(names)) < len(names) or not all(n.isidentifier() and not keyword.iskeyword(n) for n in names):
        names[1:-1] = (f"input_{i}" for i in range(len(labels)))
    shown = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names[:-1]]
    shown.append(inspect.Parameter(names[-1], inspect.Parameter.VAR_KEYWORD))
    vars(forward)["__signature__"] = inspect.Signature(shown)
    forward.__doc__ = GraphLayer.forward.__doc__
    paddle.jit.not_to_static(forward)  # it is the same code in both modes, and Paddle's rewriting breaks it
    return forward
