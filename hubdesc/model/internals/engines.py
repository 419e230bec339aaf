"""The CPU's random generator in Paddle for Windows, whose state can be printed but not set.

What it prints holds the address of its engine, a `std::mt19937_64`. Microsoft keeps that class's layout
fixed, and it is checked against the printed words before each use. The text of an engine is that of Linux:
one round of words, and how many of them have been drawn.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from paddle.base import core

from hubdesc.errors import UnsupportedError

ARE_HIDDEN = sys.platform == "win32" and not hasattr(core.GeneratorState, "__setstate__")

_ROUND = 312


class _Engine(ctypes.Structure):
    _fields_ = (("next", ctypes.c_uint32), ("words", ctypes.c_uint64 * (2 * _ROUND)))  # a ring


def fields_of(state: Any) -> tuple[int, int, int, bytes]:
    device, seed, offset = map(int, str(state).split()[:3])
    engine = _engine_of(state)
    start = _ROUND if engine.next > _ROUND else 0
    numbers = *engine.words[start : start + _ROUND], engine.next - start
    return device, seed, offset, " ".join(map(str, numbers)).encode()


def state_of(seed: int, text: bytes) -> Any:
    numbers = [*map(int, text.split()), _ROUND]  # Paddle for GPUs on Windows gives no count
    if len(numbers) - _ROUND not in (1, 2) or not 0 <= numbers[_ROUND] <= _ROUND:
        raise ValueError("this is no state of Paddle's random generator")
    state = core.Generator().manual_seed(seed).get_state()
    engine = _engine_of(state)
    engine.words[:_ROUND], engine.next = numbers[:_ROUND], numbers[_ROUND]
    return state


def _engine_of(state: Any) -> _Engine:
    """Valid while the state lives."""
    address, *printed = str(state).split()[3:]
    engine = _Engine.from_address(int(address, 16))
    last_round = [engine.words[(engine.next - _ROUND + at) % (2 * _ROUND)] for at in range(_ROUND)]
    if printed != list(map(str, last_round)):
        raise UnsupportedError("this build of Paddle gives no access to its random generator")
    return engine
