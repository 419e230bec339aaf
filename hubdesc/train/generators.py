"""The states of random generators, as values that can be stored."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hubdesc.errors import warn
from hubdesc.train import internals

_CARD = "card"


def global_state() -> dict[str, Any]:
    """Paddle has a generator for each card, of which a process uses one. "card" says which."""
    paddles: dict[str, Any] = _fields(internals.rng_states())
    kind, card = internals.current_device()
    if kind != "cpu":
        paddles[_CARD] = card
    state = {"python": plain_state(random), "numpy": plain_state(np.random), "paddle": paddles}
    tracked = _fields(internals.tracked_states())
    return {**state, "tracker": tracked} if tracked else state


def _fields(tables: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    return {name: [*map(internals.generator_fields, states)] for name, states in tables.items()}


def set_global_state(state: Mapping[str, Any]) -> None:
    set_plain_state(random, state["python"])
    set_plain_state(np.random, state["numpy"])
    stored, present = dict(state["paddle"]), internals.rng_states()
    kind, card = internals.current_device()
    saved_card = stored.pop(_CARD, card)
    cards = (saved_card, card) if kind != "cpu" and kind in stored else (0, 0)
    for name, states in present.items():
        internals.set_rng_states(
            name, taken_over(states, stored.get(name, ()), (0, 0) if name == "cpu" else cards)
        )
    if "tracker" in state and (tracked := internals.tracked_states()):
        internals.set_tracked_states(
            {name: taken_over(each, state["tracker"].get(name, ()), cards) for name, each in tracked.items()}
        )
    saved, counts = ({name: len(each) for name, each in table.items()} for table in (stored, present))
    if saved != counts:
        warn(f"the saved process had the devices {saved} and this one has {counts}, so random numbers differ")


def taken_over(present: Sequence[Any], stored: Sequence[Any], cards: tuple[int, int]) -> list[Any]:
    """A state for each present generator. The card that was in use and the one that is now change places."""
    sources = dict((cards, cards[::-1]))
    states = list(present)
    for at in range(len(present)):
        if (source := sources.get(at, at)) < len(stored):
            device = at if source != at else stored[source][0]
            states[at] = internals.generator_state(device, *stored[source][1:])
    return states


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
