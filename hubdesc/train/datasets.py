"""Whether a dataset with indices repeats, and its counts of the calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hubdesc.train.loading import checksum_of, pipeline_parts

_MANY_CALLS = 10**6
# An object's __dict__, and a name in it.
_Spot = tuple[dict[str, Any], str]


def numbers_in(holders: Any) -> dict[str, _Spot]:
    return {
        f"{path}.{name}": (vars(part), name)
        for path, part in pipeline_parts(holders)
        for name, value in vars(part).items()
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
