"""Private Paddle APIs that the kernels need."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import paddle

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
