"""Private Paddle APIs of random generators, data loaders and `paddle.Model`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from paddle.base import core
from paddle.io.dataloader.collate import default_convert_fn


def generator_fields(state: Any) -> tuple[int, int, int, bytes]:
    """A generator's device, seed, offset and engine. The engine is the text that C++ prints for it."""
    device, seed, offset, engine = state.__getstate__()
    return device, seed, offset, bytes(engine)


def generator_state(device: int, seed: int, offset: int, engine: bytes) -> Any:
    cls: Any = core.GeneratorState
    state = cls.__new__(cls)
    state.__setstate__((device, seed, offset, list(engine)))
    return state


def with_batch_sampler(loader: Any, batch_sampler: Any) -> Any:
    """A DataLoader like this one, with workers of its own, that loads these batches."""
    twin = copy.copy(loader)
    twin._iterator, twin.batch_sampler = None, batch_sampler
    if not loader.auto_collate_batch:  # with batch_size=None, each sample is a batch
        twin.auto_collate_batch = True
        twin.collate_fn = functools.partial(_only_sample, loader.collate_fn or default_convert_fn)
    return twin


def _only_sample(convert: Callable[[Any], Any], samples: Sequence[Any]) -> Any:
    return convert(samples[0])
