"""Private Paddle APIs that running a stored graph needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

import paddle
from paddle.base import core, framework


def operator_function(name: str) -> Callable[..., Any] | None:
    """Runs the operator, or adds it to the program being traced. `name` must come from a fixed table."""
    function: Callable[..., Any] | None = getattr(paddle._C_ops, name, None)
    return function


def operator_dtype(name: str | None) -> Any:
    """A dtype as operators take it. None leaves the choice to the operator."""
    return core.DataType.__members__["UNDEFINED" if name is None else name.upper()]


@contextmanager
def global_mode_kept() -> Iterator[None]:
    """Undo what `Layer.train()` and `Layer.eval()` do to the whole process."""
    tracer = framework._dygraph_tracer()
    training = tracer._train_mode
    try:
        yield
    finally:
        tracer._train_mode = training


class NormsSpared:
    """For a Layer that holds the tensors of many: `paddle.amp.decorate` spares the norms by their classes."""

    norm_tensors: Mapping[str, str] = MappingProxyType({})  # the norm that a stored tensor belongs to

    def _apply(
        self: Any, func: Any, device: Any, dtype: Any, blocking: Any, include_sublayers: bool = True
    ) -> None:
        spared: set[int] = set()
        if not include_sublayers:  # `Layer.to` includes them, and casts the norms of a class too
            kinds = ("batch_norm", "layer_norm", "instance_norm") if dtype == "float16" else ("batch_norm",)
            tensors = {**self._buffers, **self._parameters}
            norms = [tensors.get(name) for name, kind in self.norm_tensors.items() if kind in kinds]
            spared = {
                each.data_ptr() for t in norms if t is not None for each in (t, t.grad) if each is not None
            }

        def convert(tensor: Any, *how: Any) -> Any:
            return tensor if spared and tensor.data_ptr() in spared else func(tensor, *how)

        paddle.nn.Layer._apply(self, convert, device, dtype, blocking, include_sublayers)


def set_plainly(layer: Any, **attributes: object) -> None:
    """Assignment would clash with a parameter that a file gave the same name."""
    layer.__dict__.update(attributes)
