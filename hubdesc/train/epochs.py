"""A DataLoader's epochs, drawn before they are loaded, so that one can be entered anywhere."""

from __future__ import annotations

import json
import random
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle

from hubdesc.errors import MismatchError, UsageError
from hubdesc.train import generators
from hubdesc.train.entries import copied, setter_of
from hubdesc.train.internals import with_batch_sampler

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)


@dataclass
class Epoch:
    number: int
    start: Mapping[str, Any]  # what decided the order, as it was before the draw
    batches: list[list[Any]]  # of indices
    checksum: int
    done: int = 0


class Drawer:
    def __init__(self, loader: Any) -> None:
        if not isinstance(loader, paddle.io.DataLoader):
            raise UsageError(f"ResumableLoader takes a paddle.io.DataLoader, not {type(loader).__name__}")
        if isinstance(loader.dataset, paddle.io.IterableDataset):
            raise UsageError(
                "an IterableDataset has no indices, so its batches cannot be skipped without loading them",
                hint="Use a Dataset, or give this one a state dict of its own and pass it in state=.",
            )
        self.rank: int = paddle.distributed.get_rank()
        self.ranks: int = paddle.distributed.get_world_size()
        self._loader = loader
        self._to_load = _Batches()
        self._twin: Iterable[Any] = with_batch_sampler(loader, self._to_load)

    def draw(self, number: int) -> Epoch:
        """Uses the generators as the DataLoader itself would."""
        start = self.sources()
        if self._loader.num_workers:
            np.random.randint(sys.maxsize)  # the workers' seed, which `load` has Paddle draw again
        sampler = self._loader.batch_sampler
        if sampler is None:
            batches = [[index] for index in range(len(self._loader))]
        else:
            batches = [list(batch) for batch in sampler]
        return Epoch(number, start, batches, zlib.crc32(json.dumps(batches, default=_spelled).encode()))

    def load(self, epoch: Epoch) -> Iterator[Any]:
        """The batches that are not done yet."""
        self._to_load.batches = epoch.batches[epoch.done :]
        if not self._to_load.batches:
            return iter(())
        if not self._loader.num_workers:
            return iter(self._twin)
        # Starting workers draws a seed, which a resumed run does at another moment than the first did.
        now = np.random.get_state(legacy=False)
        generators.set_plain_state(np.random, epoch.start["global"]["numpy"])
        try:
            return iter(self._twin)
        finally:
            np.random.set_state(now)

    def sources(self) -> dict[str, Any]:
        """The state of everything that a sampler may take its order from."""
        return {"global": generators.global_state(), "samplers": [*map(_state_of, self._samplers())]}

    def set_sources(self, sources: Mapping[str, Any]) -> None:
        samplers = self._samplers()
        if [_state_of(each).keys() for each in samplers] != [state.keys() for state in sources["samplers"]]:
            raise MismatchError("this loader has another kind of sampler than the saved one")
        for sampler, state in zip(samplers, sources["samplers"], strict=True):
            for name, value in state.items():
                if name == "state_dict":
                    setter_of(sampler)(copied(value))
                elif name == "epoch":
                    sampler.epoch = value
                else:
                    generators.set_plain_state(vars(sampler)[name], value)
        generators.set_global_state(sources["global"])

    def _samplers(self) -> list[Any]:
        """The batch sampler, the `sampler` in that, and so on."""
        samplers, sampler = [], self._loader.batch_sampler
        while hasattr(sampler, "__dict__"):
            samplers.append(sampler)
            sampler = vars(sampler).get("sampler")
        return samplers


class _Batches:
    """One sampler for all epochs, since persistent workers keep the first that they are given."""

    def __init__(self) -> None:
        self.batches: list[list[Any]] = []

    def __iter__(self) -> Iterator[list[Any]]:
        return iter(self.batches)

    def __len__(self) -> int:
        return len(self.batches)


def _state_of(sampler: Any) -> dict[str, Any]:
    if hasattr(sampler, "state_dict") and setter_of(sampler):
        return {"state_dict": copied(dict(sampler.state_dict()))}
    own = vars(sampler)
    state = {name: generators.plain_state(value) for name, value in own.items() if type(value) in _GENERATORS}
    return state | ({"epoch": own["epoch"]} if "epoch" in own else {})  # DistributedBatchSampler's seed


def _spelled(index: Any) -> Any:
    return index.tolist() if hasattr(index, "tolist") else type(index).__name__
