"""What changes in a dataset with indices: the order of its lists, and its counts of the calls."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle

from hubdesc.errors import MismatchError
from hubdesc.train.loading import checksum_of, pipeline_parts
from hubdesc.train.reach import reached

_MANY_CALLS = 10**6
_MAX_ITEMS = 2**24  # a longer array holds the samples themselves, and is too large to copy
# An object's __dict__, and a name in it.
_Spot = tuple[dict[str, Any], str]


class Orders:
    """The lists that a loop or a sampler has shuffled, each as the places that its items had at first."""

    def __init__(self, dataset: Any) -> None:
        self._first = {path: (own, name, own[name].copy()) for path, (own, name) in _lists_in(dataset)}
        self._last = {path: (first, b"") for path, (_, _, first) in self._first.items()}

    def state(self) -> dict[str, bytes]:
        for path, (own, name, first) in self._first.items():
            now: Any = own.get(name)
            if not _is_list(now) or len(now) != len(first):
                self._last[path] = first, b""
            elif not _is_same(now, self._last[path][0]):
                self._last[path] = now.copy(), _order(now, first)
        return {path: order for path, (_, order) in self._last.items() if order}

    def set_state(self, orders: Mapping[str, bytes], *, must_fit: bool) -> None:
        shuffled = self.state()
        for path, (own, name, first) in self._first.items():
            order = np.frombuffer(orders.get(path, b""), "<u4").tolist()
            if order and len(order) == len(first) > max(order):
                own[name][:] = [first[at] for at in order]
            elif order and must_fit:
                raise MismatchError(f"the saved dataset had {len(order)} items in {name}, not {len(first)}")
            elif path in shuffled:
                own[name][:] = first


def _lists_in(dataset: Any) -> Iterator[tuple[str, _Spot]]:
    for path, part in reached(dataset):
        if part is dataset or issubclass(type(part), paddle.io.Dataset):
            own = getattr(part, "__dict__", {})
            yield from ((f"{path}.{name}", (own, name)) for name, value in own.items() if _is_list(value))


def _is_list(value: Any) -> bool:
    if type(value) is np.ndarray:
        return (
            value.ndim == 1 and value.size < _MAX_ITEMS and value.dtype.kind in "iu" and value.flags.writeable
        )
    return type(value) is list


def _is_same(one: Any, other: Any) -> bool:
    return np.array_equal(one, other) if type(one) is np.ndarray else all(map(operator.is_, one, other))


def _order(now: Any, first: Any) -> bytes:
    """Empty unless it has the same items in another order."""
    if _is_same(now, first):
        return b""
    places = {_identity(item): at for at, item in enumerate(first)}
    order = [places.get(_identity(item)) for item in now]
    return b"" if None in order else np.array(order, "<u4").tobytes()


def _identity(item: Any) -> Any:
    return item if isinstance(item, int | str | np.integer) else (id(item),)


def numbers_in(holders: Any) -> dict[str, _Spot]:
    return {
        f"{path}.{name}": (own, name)
        for path, own in pipeline_parts(holders)
        for name, value in own.items()
        if type(value) in (int, float)
    }


def read_numbers(spots: Mapping[str, _Spot]) -> dict[str, Any]:
    return {path: own.get(name) for path, (own, name) in spots.items()}


def write_numbers(spots: Mapping[str, _Spot], numbers: Mapping[str, Any]) -> None:
    for path in spots.keys() & numbers.keys():
        own, name = spots[path]
        own[name] = numbers[path]


@dataclass
class Trial:
    """What loading one batch several times has shown."""

    repeats: bool
    counts: list[str]  # the paths of those on which the batch depends
    is_only_reported: bool  # it has each under the count's own name, as PaddleDetection's have curr_iter


def trial(load: Callable[[], Any], holders: Any) -> Trial:
    """A count changes in a second load too, unlike the number of the file that a dataset has open."""
    spots = numbers_in(holders)
    before = read_numbers(spots)
    loaded, once = checksum_of(load()), read_numbers(spots)
    again, twice = checksum_of(load()), read_numbers(spots)
    counts = {path: spot for path, spot in spots.items() if once[path] != twice[path]}
    if not counts:
        return Trial(loaded == again, [], True)
    reported = {name.strip("_") for _, name in counts.values()}

    def load_at(numbers: Mapping[str, Any]) -> tuple[int, int]:
        write_numbers(counts, numbers)
        batch = load()
        rest = {key: batch[key] for key in batch if key not in reported} if isinstance(batch, dict) else batch
        return checksum_of(batch), checksum_of(rest)

    try:
        whole, rest = load_at(before)
        try:
            late = load_at({path: (twice[path] - once[path]) * _MANY_CALLS for path in counts})
        except Exception:  # the count is an index
            late = (-1, -1)
    finally:
        write_numbers(counts, before)
    matters = not whole == again == late[0]
    is_only_reported = not matters or (late[1] == rest != whole)
    return Trial(whole == loaded, [*counts] if matters else [], is_only_reported)
