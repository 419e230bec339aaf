"""The states of random generators, as values that can be stored, and seeds that are lent to them."""

from __future__ import annotations

import hashlib
import random
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle

from hubdesc.errors import warn
from hubdesc.train import internals

_CARD = "card"
_GLOBAL = {"python": random, "numpy": np.random}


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
    return _listed(_raw_state(generator))


def _raw_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        return _bits(generator).state
    if hasattr(generator, "get_state"):
        return generator.get_state(legacy=False)
    return generator.getstate()


def set_plain_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        _bits(generator).state = state
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.setstate(state)


def states_of(held: Mapping[str, Any]) -> dict[str, Any]:
    return {path: plain_state(generator) for path, generator in held.items()}


def set_states(held: Mapping[str, Any], states: Mapping[str, Any]) -> None:
    for path in held.keys() & states.keys():
        set_plain_state(held[path], states[path])


def run_seed() -> str:
    """It follows from NumPy's global generator, as the seeds of Paddle's workers do, but draws nothing."""
    return hashlib.sha256(repr(plain_state(np.random)).encode()).hexdigest()[:32]


@contextmanager
def kept(held: Mapping[str, Any]) -> Iterator[None]:
    """After the block, these generators and the global ones are as they were before it."""
    lent = {**held, **_GLOBAL}
    # NumPy takes a list back several times as fast as an array.
    states, paddles = states_of(lent), internals.rng_states()
    try:
        yield
    finally:
        set_states(lent, states)
        for kind, each in paddles.items():
            internals.set_rng_states(kind, each)


def seed_all(key: str, held: Mapping[str, Any]) -> None:
    """These generators and the global ones then give numbers that follow from the key and their names."""
    for name, generator in {**held, **_GLOBAL}.items():
        _seed(generator, hashlib.blake2b(f"{key}/{name}".encode(), digest_size=16).digest())
    paddle.seed(int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest(), "little") + 1)
    if opencv := sys.modules.get("cv2"):  # it does not give its state out, so that is not put back
        opencv.setRNGSeed(zlib.crc32(key.encode()) >> 1)


@contextmanager
def without_entropy() -> Iterator[None]:
    """A NumPy generator that is made without a seed takes one from Python's global generator."""
    source = vars(np.random.bit_generator)
    entropy, source["randbits"] = source.get("randbits"), random.getrandbits
    try:
        yield
    finally:
        source["randbits"] = entropy


def _seed(generator: Any, digest: bytes) -> None:
    number = int.from_bytes(digest, "little")
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        _bits(generator).state = type(_bits(generator))(number).state
    elif not hasattr(generator, "set_state"):
        generator.seed(number)
    else:
        try:
            generator.seed(np.frombuffer(digest, "<u4"))
        except TypeError:  # a RandomState over another engine than MT19937
            engine = getattr(np.random, _raw_state(generator)["bit_generator"])
            generator.set_state(_raw_state(np.random.RandomState(engine(number))))


def _bits(generator: Any) -> Any:
    return getattr(generator, "bit_generator", generator)


def _listed(value: Any) -> Any:
    """Small arrays would each become a stored tensor."""
    if isinstance(value, dict):
        return {key: _listed(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value
