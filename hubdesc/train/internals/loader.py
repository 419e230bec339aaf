"""Private Paddle APIs of data loaders."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import paddle
from paddle.distributed import fleet
from paddle.io.dataloader.collate import default_collate_fn, default_convert_fn
from paddle.io.dataloader.flat import _flatten_batch, _restore_batch
from paddle.io.dataloader.worker import _DatasetKind
from paddle.io.multiprocess_utils import _cleanup_mmap

from hubdesc.errors import UnsupportedError


def collate_of(loader: Any) -> Callable[[Sequence[Any]], Any]:
    """The function from a list of samples to a batch. With batch_size=None, each sample is a batch."""
    if loader.auto_collate_batch:
        return loader.collate_fn or default_collate_fn  # type: ignore[no-any-return]
    convert = loader.collate_fn or default_convert_fn
    return lambda samples: convert(samples[0])


def split(batch: Any) -> tuple[list[Any], Any]:
    """A batch's arrays and tensors, and the rest of it."""
    return _flatten_batch(batch)  # type: ignore[no-any-return]


def as_tensors(batch: Any, loader: Any) -> Any:
    """A collated batch as the loader would hand it out."""
    arrays, structure = split(batch)
    return _restore_batch([_on(loader.places[0], array) for array in arrays], structure)


def _on(place: Any, array: Any) -> Any:
    if not isinstance(array, paddle.Tensor):
        return paddle.to_tensor(array, place=place)
    tensor: Any = array.detach()
    return tensor if tensor.place._equals(place) else tensor._copy_to(place, True)


def keeps_workers(loader: Any) -> bool:
    return bool(loader.num_workers and loader._persistent_workers)


def with_jobs(loader: Any, dataset: Any, jobs: Iterable[Any], start: Callable[[int], None]) -> Any:
    """A DataLoader like this one, whose workers take turns to hand out `dataset[job]` for each `[job]`."""
    twin = object.__new__(paddle.io.DataLoader)
    vars(twin).update(vars(loader), dataset=dataset, batch_sampler=jobs, worker_init_fn=start)
    vars(twin).update(dataset_kind=_DatasetKind.MAP, auto_collate_batch=True, _iterator=None)
    twin.collate_fn = lambda batches: batches[0]
    return twin


def show_in_worker(dataset: Any) -> None:
    """Make it the dataset of `get_worker_info()`."""
    vars(paddle.io.get_worker_info())["dataset"] = dataset


def stop_workers(iterator: Any) -> None:
    """Paddle's own thread holds the iterator, so workers that are left in an epoch would stay for good."""
    iterator._try_shutdown_all(1)
    for worker in iterator._workers:
        worker.kill()  # one that is still in a slow batch
        worker.join()


def release_shared_memory() -> None:
    _cleanup_mmap()


def through_subclass(loader: Any, batches: Iterator[Any]) -> Iterator[Any]:
    """Let a subclass's `__iter__` work on these batches in the place of the DataLoader's."""
    cls = type(loader)
    if cls.__iter__ is paddle.io.DataLoader.__iter__:
        return batches
    unused = [batches]
    source = type("Source", (paddle.io.DataLoader,), {"__iter__": lambda _: unused.pop()})
    twin = copy.copy(loader)
    twin.__class__ = type(cls.__name__, (cls, source), {})

    def checked() -> Iterator[Any]:
        for batch in twin:
            if unused:
                raise UnsupportedError(
                    f"{cls.__name__} does not take its batches from super().__iter__()",
                    hint="Give ResumableLoader the DataLoader that does the loading.",
                )
            yield batch

    return checked()


def data_rank(loader: Any) -> int:
    """Which share of the data this process has. Ranks that hold parts of one model have the same."""
    if isinstance(rank := getattr(loader.batch_sampler, "local_rank", None), int):
        return rank
    if groups := getattr(fleet.fleet, "_hcg", None):
        shards = groups.get_sharding_parallel_world_size()
        return int(groups.get_data_parallel_rank() * shards + groups.get_sharding_parallel_rank())
    return int(paddle.distributed.get_rank())
