"""The epochs of a dataset with indices, drawn before they are loaded, so that one can be entered anywhere."""

from __future__ import annotations

import json
import sys
import weakref
import zlib
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle

from hubdesc.errors import MismatchError, UsageError, warn
from hubdesc.train import datasets, generators
from hubdesc.train.assignments import Assignments
from hubdesc.train.attributes import Attributes
from hubdesc.train.entries import copied, setter_of
from hubdesc.train.internals import loader as loader_internals
from hubdesc.train.loading import Seeder, Workplace
from hubdesc.train.orders import Orders
from hubdesc.train.state_of import GENERATORS

# The key of an epoch's random numbers, a batch's position, and its indices.
_Job = tuple[str, int, list[Any]]
_CHANGES = ("orders", "assigned")
_GIVE_STATE = "A sampler with a source of randomness of its own needs a state dict."


@dataclass
class Epoch:
    start: Mapping[str, Any]  # what decided the order, as it was before the draw
    batches: list[list[Any]]  # of indices
    checksum: int
    length: int
    done: int = 0
    changes: Mapping[str, Any] | None = None  # of the dataset, as the epoch's workers have it


class Drawer:
    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self._rank: int = paddle.distributed.get_rank()
        self._ranks: int = paddle.distributed.get_world_size()
        itself = weakref.proxy(self)  # idle workers must not keep it, and so themselves, alive
        self._workplace = Workplace(loader, lambda: itself._prepare())
        self._unchecked: Epoch | None = None
        self._late_generators: set[str] = set()
        self._restored: list[dict[str, Any]] = []  # the samplers' states
        self._orders, self._size = Orders(loader.dataset), _length(loader.dataset)
        self._assignments = Assignments(loader.dataset, loader.collate_fn)
        self.settle, self.mark = self._assignments.settle, self._assignments.mark
        self._unmet: Mapping[str, bytes] = {}  # the restored assignments, until loading begins
        self._for_workers: Mapping[str, Any] | None = None  # changes that the dataset has moved on from
        self._sample_job: _Job | None = None  # one whose batch has been handed out
        self._is_loading = False
        self._counts: dict[str, Any] | None = None  # where those are that the batches depend on, once known
        self._refusal: tuple[str, str] | None = None
        self._watch()

    def begin(self) -> Epoch:
        """Uses the generators as the DataLoader itself would without workers."""
        if self._sampler is not self._loader.batch_sampler:
            self._watch()
        start, had = self.sources(), self._attributes.generators()
        epoch = self._draw(start)
        self._late_generators |= self._attributes.generators() - had
        is_paddles = all(type(each).__module__.startswith("paddle.io.") for each in self._samplers())
        is_known = is_paddles and not any(vars(each).get("generator") for each in self._samplers())
        self._unchecked = None if is_known else epoch
        return epoch

    def is_spent(self, epoch: Epoch) -> bool:
        return epoch.done >= epoch.length

    def load(self, epoch: Epoch, key: str) -> Generator[Any, None, None]:
        """The batches that are not done yet."""
        now = self._changes()
        self._assignments.note_renewed()
        if self.is_spent(epoch):
            return
        present = now["assigned"] | now["orders"]
        self._assignments.require_made_again(self._unmet, present, is_same_epoch=bool(epoch.done))
        self._unmet = {}
        if epoch.done:
            self._require_same_number(epoch)
        epoch.changes = (epoch.changes or now) if self._loader.num_workers else None
        self._for_workers = None if epoch.changes == now else epoch.changes
        # With the checksum, two loaders that begin at one moment get different numbers.
        jobs = ((f"{key}/{epoch.checksum}", at, epoch.batches[at]) for at in range(epoch.done, epoch.length))
        with closing(self._workplace.results(jobs, keep_for=epoch.changes)) as batches:
            try:
                self._is_loading = True
                for batch in batches:
                    self._sample_job = self._sample_job or (key, epoch.done, epoch.batches[epoch.done])
                    epoch.done += 1
                    self._is_loading = False
                    yield batch
                    self._is_loading = True
            finally:
                self._is_loading = False

    def describe(self, epoch: Epoch) -> dict[str, Any]:
        order = {"start": epoch.start, "batches": epoch.length, "checksum": epoch.checksum}
        ranks = {"ranks": self._ranks} if self._ranks > 1 else {}
        later = {name: each for name, each in (epoch.changes or {}).items() if each != epoch.start.get(name)}
        changes = {"changes": later} if epoch.changes else {}
        return {**order, "done": epoch.done, "rank": self._rank, **ranks, **changes}

    def to_save(self, sources: Mapping[str, Any], held: Collection[int]) -> dict[str, Any]:
        return {**sources, "assigned": self._assignments.require_held(sources["assigned"], held)}

    def expect(self, sources: Mapping[str, Any]) -> None:
        """These are restored, so the next loading needs what they could not hold."""
        self._unmet = sources.get("assigned", {}) if sources.get("size") == self._size else {}

    def _prepare(self) -> Callable[[Any], Any]:
        if self._for_workers:  # this is a worker's copy
            self._set_changes(self._for_workers, must_fit=False)
        return _batch_maker(self._loader)

    def require_resumable(self) -> None:
        self._require_same_order()
        # A signal's handler may save while a sample is half read.
        if self._counts is None and self._sample_job and not self._is_loading:
            self._try_dataset(self._sample_job)
        if self._refusal:
            raise UsageError(self._refusal[0], hint=self._refusal[1])

    def _try_dataset(self, job: _Job) -> None:
        loader, holders = self._loader, (self._loader.dataset, self._loader.collate_fn)

        def prepare() -> Callable[[_Job], Any]:
            make = _batch_maker(loader)
            return lambda job: (datasets.trial(lambda: make(job), holders), np.zeros(1))

        [(found, _)] = Workplace(loader, prepare).results([job])
        self._find_counts(() if loader.num_workers else found.counts)
        name = type(loader.dataset).__name__
        if not found.repeats:
            self._refusal = (
                f"{name} gives other samples when a batch is loaded again, so it cannot be resumed",
                "Take random numbers from `random`, NumPy or Paddle, and not from the clock or the system. "
                "Change a copy of a sample, and not the one that the dataset keeps.",
            )
        elif loader.num_workers and not found.is_only_reported:
            names = ", ".join(path.rpartition(".")[2] for path in found.counts)
            self._refusal = (
                f"the samples of {name} depend on a count that each worker keeps for itself ({names}), "
                "so it cannot be resumed",
                "Derive the value from the epoch, with a set_epoch method, or load with num_workers=0.",
            )

    def _find_counts(self, paths: Collection[str]) -> None:
        spots = datasets.numbers_in((self._loader.dataset, self._loader.collate_fn)) if paths else {}
        self._counts = {path: spots[path] for path in paths if path in spots}

    def _require_same_order(self) -> None:
        """Draw the last epoch once more, as a resumed run would have to."""
        sampler = type(self._samplers()[-1]).__name__ if self._samplers() else "the sampler"
        if self._late_generators and not any(map(has_state_dict, self._samplers())):
            raise UsageError(
                f"{sampler} makes its generator as it is iterated, so a resumed run would not have it",
                hint="Make the generator in the constructor, or give the sampler a state dict.",
            )
        if (epoch := self._unchecked) is None:
            return
        now = self.sources()
        if now["assigned"] != epoch.start["assigned"] or epoch.start["orders"].keys() - now["orders"].keys():
            return  # the dataset has changed in a way that the trial might not undo
        try:
            self.set_sources(epoch.start)
            again = self._draw(epoch.start)
        finally:
            self.set_sources(now)
        if again.checksum != epoch.checksum:
            raise UsageError(
                f"{sampler} does not draw the same epoch twice from the same state, so it cannot be resumed",
                hint=_GIVE_STATE,
            )
        self._unchecked = None

    def reopen(self, saved: Mapping[str, Any]) -> Epoch:
        """Draw the saved epoch again, and check that it is the same."""
        if "batches" not in saved:
            raise MismatchError("the saved loader had an IterableDataset, and this one has none")
        if saved["done"] >= saved["batches"]:  # nothing is left of it, so the loader may be another
            return Epoch(saved["start"], [], saved["checksum"], saved["batches"], saved["done"])
        epoch = self._draw_again(saved)
        if "changes" in saved:
            epoch.changes = {name: saved["start"].get(name, {}) for name in _CHANGES} | saved["changes"]
        if saved.get("ranks", 1) != self._ranks:  # the same share of the epoch is done
            epoch.done = saved["done"] * epoch.length // saved["batches"]
            if epoch.length != saved["batches"]:
                warn(
                    f"with another number of ranks an epoch has {epoch.length} batches and not "
                    f"{saved['batches']}, so it goes on after {epoch.done}, and a few samples may come twice"
                )
            return epoch
        if epoch.length != saved["batches"]:
            raise MismatchError(
                f"the saved epoch had {saved['batches']} batches, not {epoch.length}",
                hint="The batch size and the dataset can change only from a step at an epoch's end.",
            )
        if epoch.checksum != saved["checksum"] and self._rank == saved["rank"]:
            raise MismatchError(
                "the loader does not draw the saved epoch's batches again",
                hint=f"The dataset's length, the batch size and the sampler must be as saved. {_GIVE_STATE}",
            )
        epoch.done = saved["done"]
        return epoch

    def sources(self) -> dict[str, Any]:
        """The state of everything that a sampler may take its order from."""
        return {
            "global": generators.global_state(),
            "samplers": [*map(_state_of, self._samplers())],
            "attributes": self._attributes.state(),
            "build": self._build,
            "size": self._size,
            **self._changes(),
            "counts": None if self._counts is None else datasets.read_numbers(self._counts),
        }

    def _changes(self) -> dict[str, Any]:
        return {"orders": (orders := self._orders.state()), "assigned": self._assignments.state(orders)}

    def _set_changes(self, changes: Mapping[str, Any], *, must_fit: bool) -> None:
        self._orders.set_state(orders := changes.get("orders", {}), must_fit=must_fit)
        if "assigned" in changes and changes.get("size", self._size) == self._size:
            self._assignments.set_state(changes["assigned"], orders)

    def set_sources(self, sources: Mapping[str, Any]) -> None:
        samplers, states = self._samplers(), sources.get("samplers")
        if states is None or [*map(_kind, map(_state_of, samplers))] != [*map(_kind, states)]:
            raise MismatchError(
                "this loader has another kind of sampler than the saved one", hint="Build it as before."
            )
        if "attributes" in sources:
            self._attributes.set_state(sources["attributes"], is_built_alike=sources["build"] == self._build)
        self._set_changes(sources, must_fit=sources.get("build") == self._build)
        counts = sources.get("counts")
        if counts is not None and not (counts and self._loader.num_workers):  # else it is tried anew
            self._find_counts(counts)
            datasets.write_numbers(self._counts or {}, counts)
        for sampler, state in zip(samplers, states, strict=True):
            for name, value in state.items():
                if name == "state_dict":
                    setter_of(sampler)(copied(value))
                elif name == "epoch":
                    sampler.epoch = value
                elif type(vars(sampler).get(name)) in GENERATORS:
                    generators.set_plain_state(vars(sampler)[name], value)
        generators.set_global_state(sources["global"])
        self._restored = states

    def _require_same_number(self, epoch: Epoch) -> None:
        for sampler, *states in zip(self._samplers(), epoch.start["samplers"], self._restored, strict=True):
            known = [state["epoch"] for state in states if "epoch" in state]
            if known and sampler.epoch not in known:
                raise MismatchError(
                    f"the resumed epoch was drawn with set_epoch({known[0]}), but the loop has now set "
                    f"{sampler.epoch}, so the later epochs would differ",
                    hint="Count the epochs with the loader's epochs(total), or start at its position[0].",
                )

    def _watch(self) -> None:
        loader = self._loader
        self._sampler = loader.batch_sampler
        self._attributes = Attributes(self._sampler, apart_from=loader.dataset)
        sizes = [_length(loader.dataset), _length(self._sampler), getattr(self._sampler, "batch_size", None)]
        self._build = repr([*sizes, loader_internals.data_rank(loader), self._ranks])

    def _draw(self, start: Mapping[str, Any]) -> Epoch:
        if self._loader.batch_sampler is None:
            batches = [[index] for index in range(len(self._loader))]
        else:
            batches = [list(batch) for batch in self._loader.batch_sampler]
        return Epoch(start, batches, zlib.crc32(json.dumps(batches, default=_spelled).encode()), len(batches))

    def _draw_again(self, saved: Mapping[str, Any]) -> Epoch:
        """Release 2, which stored no attributes, drew a seed first if it had workers."""
        likely = bool(self._loader.num_workers)
        tries = [False] if "attributes" in saved["start"] else [likely, not likely, likely]
        unused = self._attributes.state()
        for had_workers in tries:
            self._attributes.set_state(unused)
            self.set_sources(saved["start"])
            if had_workers:
                np.random.randint(sys.maxsize)
            epoch = self._draw(self.sources() if len(tries) > 1 else saved["start"])
            if epoch.checksum == saved["checksum"]:
                break
        return epoch

    def _samplers(self) -> list[Any]:
        """The batch sampler, the `sampler` in that, and so on."""
        samplers, sampler = [], self._loader.batch_sampler
        while hasattr(sampler, "__dict__"):
            samplers.append(sampler)
            sampler = vars(sampler).get("sampler")
        return samplers


def _batch_maker(loader: Any) -> Callable[[Any], Any]:
    dataset, collate = loader.dataset, loader_internals.collate_of(loader)
    seeder = Seeder((dataset, loader.collate_fn))

    def make(job: _Job) -> Any:
        key, at, indices = job
        with generators.without_entropy():
            return seeder.run_repeatable(f"{key}/{at}", lambda: collate([dataset[each] for each in indices]))

    return make


def has_state_dict(value: Any) -> bool:
    return hasattr(value, "state_dict") and bool(setter_of(value))


def _state_of(sampler: Any) -> dict[str, Any]:
    if has_state_dict(sampler):
        return {"state_dict": copied(dict(sampler.state_dict()))}
    own = vars(sampler)
    state = {name: generators.plain_state(value) for name, value in own.items() if type(value) in GENERATORS}
    return state | ({"epoch": own["epoch"]} if "epoch" in own else {})  # DistributedBatchSampler's seed


def _kind(state: Mapping[str, Any]) -> set[str]:
    return state.keys() - {"epoch"}  # which some samplers have only after `set_epoch`


def _length(value: Any) -> int | None:
    try:
        return len(value)
    except Exception:  # Paddle's WeightedRandomSampler has no length if its weights are a list
        return None


def _spelled(index: Any) -> Any:
    return index.tolist() if hasattr(index, "tolist") else type(index).__name__
