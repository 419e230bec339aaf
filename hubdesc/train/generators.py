"""The states of random generators, as values that can be stored."""

from __future__ import annotations

import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from hubdesc.errors import warn
from hubdesc.train import internals


def global_state() -> dict[str, Any]:
    paddles = {
        kind: [*map(internals.generator_fields, states)] for kind, states in internals.rng_states().items()
    }
    state = {"python": plain_state(random), "numpy": plain_state(np.random), "paddle": paddles}
    tracked = {
        name: [*map(internals.generator_fields, each)] for name, each in internals.tracked_states().items()
    }
    return {**state, "tracker": tracked} if tracked else state


def set_global_state(state: Mapping[str, Any]) -> None:
    set_plain_state(random, state["python"])
    set_plain_state(np.random, state["numpy"])
    stored, counts = state["paddle"], {}
    for kind, states in internals.rng_states().items():
        counts[kind] = len(states)
        for at, fields in enumerate(stored.get(kind, [])[: len(states)]):
            states[at] = internals.generator_state(*fields)
        internals.set_rng_states(kind, states)
    tracked = internals.tracked_states() if "tracker" in state else {}
    for name, states in tracked.items():
        for at, fields in enumerate(state["tracker"].get(name, [])[: len(states)]):
            states[at] = internals.generator_state(*fields)
    if tracked:
        internals.set_tracked_states(tracked)
    saved = {kind: len(states) for kind, states in stored.items()}
    if saved != counts:
        warn(f"the saved process had the devices {saved} and this one has {counts}, so random numbers differ")


def plain_state(generator: Any) -> Any:
    """The state of `random`, `np.random` or one of their generators, as values that can be stored."""
    if isinstance(generator, np.random.Generator):
        return _listed(generator.bit_generator.state)
    if hasattr(generator, "get_state"):
        return _listed(generator.get_state(legacy=False))
    return generator.getstate()


def set_plain_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.setstate(state)


def _listed(value: Any) -> Any:
    """Small arrays would each become a stored tensor."""
    if isinstance(value, dict):
        return {key: _listed(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value
