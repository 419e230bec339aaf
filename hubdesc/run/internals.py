"""Private Paddle APIs that running a graph needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from types import MappingProxyType
from typing import Any

import paddle
from paddle.base import core

FAILED_PROGRAMS: list[Any] = []  # held only so that no new program gets one of their addresses


def whole_gru(
    x: Any,
    lengths: Sequence[int],
    weight: Any,
    bias: Any,
    activation: str,
    gate_activation: str,
    reverse: bool,
    origin_mode: bool,
) -> Any:
    """Fluid's own GRU kernel, which Paddle 3 still has. For the CPU, with no gradient.

    It checks little, and crashes without rows.
    """
    rows = x.clone()  # the LoD is set in place
    rows.get_tensor().set_lod([list(accumulate(lengths, initial=0))])
    hidden = paddle._C_ops.gru(
        rows, None, weight, bias, activation, gate_activation, reverse, origin_mode, True
    )
    hidden.get_tensor().set_lod([])
    return hidden


def as_traced(tensor: Any) -> Any:
    """A stored tensor as a value of the trace. Its own methods would compute at once, or crash the trace."""
    return paddle.pir.core._convert_into_value(tensor)


def keep_failing_program() -> None:
    """Paddle files a trace's values under the program's address, and leaves them there if tracing fails.

    A later program at that address would be handed the freed values, and crash the process.
    """
    if not paddle.in_dynamic_mode():
        FAILED_PROGRAMS.append(paddle.static.default_main_program())


def operator_function(name: str) -> Callable[..., Any] | None:
    """Runs the operator, or adds it to the program being traced. `name` must come from a fixed table."""
    function: Callable[..., Any] | None = getattr(paddle._C_ops, name, None)
    return function


def operator_dtype(name: str | None) -> Any:
    """A dtype as operators take it. None leaves the choice to the operator."""
    return core.DataType.__members__["UNDEFINED" if name is None else name.upper()]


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


def has_changed_call(layer: Any) -> bool:
    """Whether a call of the layer does more, or else, than its class's `forward`."""
    return bool(layer._forward_pre_hooks or layer._forward_post_hooks) or "forward" in vars(layer)


def set_plainly(layer: Any, **attributes: object) -> None:
    """Assignment would clash with a parameter that a file gave the same name."""
    layer.__dict__.update(attributes)
