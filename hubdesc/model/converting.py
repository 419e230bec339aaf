"""The user's `convert`. It is called once for each tensor, and what it makes waits in a temporary file.

So every result is known before anything changes, and a function may keep state, or draw random numbers.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xxhash import xxh3_128

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES, Shape
from hubdesc.descriptor.manifest import Change
from hubdesc.errors import UsageError
from hubdesc.formats.weights import TensorLocation, Weights
from hubdesc.model.tensors import Array, in_runs
from hubdesc.store.files import Scratch, naming
from hubdesc.values.object_spec import is_text

Convert: TypeAlias = Callable[[str, Array], Mapping[str, Array] | None]


class Derived(NamedTuple):
    """A tensor that is made from the one named `source`."""

    source: str
    key: str  # of its values: shared by tied sources that are changed alike, and kept by an unchanged one
    shape: Shape
    dtype: str
    change: Change | None = None  # None for a result of `convert`

    @property
    def is_new(self) -> bool:
        return self.key.startswith("\0")


@dataclass
class Converted:
    taken: set[str] = field(default_factory=set)  # the names that `convert` did not leave to the other rules
    results: dict[str, Derived] = field(default_factory=dict)
    weights: Weights | None = None  # the new values, by key
    growth: int = 0  # how many more values the results have than what they were made from


def run_convert(
    convert: Convert,
    names: Iterable[str],
    read: Callable[[str], Array],
    ties: Mapping[str, str],
    stack: contextlib.ExitStack,
) -> Converted:
    """`read` gives an array that `convert` may change. The results last as long as `stack`."""
    with naming("the temporary folder"):
        path = stack.enter_context(Scratch()) / "converted"
    converted, locations = Converted(), dict[str, TensorLocation]()

    def take(name: str, array: Array) -> None:
        first, before, size = ties.get(name, name), _mark(array), array.size
        if (results := convert(name, array)) is None:
            return
        converted.taken.add(name)
        converted.growth -= size
        for index, (new, values) in enumerate(_checked(results, name)):
            if new in converted.results:
                raise UsageError(
                    f"convert gave {new!r} for both {converted.results[new].source!r} and {name!r}"
                )
            key = first if (mark := _mark(values)) == before else f"\0{first}\0{index}\0{mark}"
            if key != first and key not in locations:
                locations[key] = _append(path, values)
            converted.results[new] = Derived(name, key, values.shape, values.dtype.name)
            converted.growth += values.size

    for name in names:
        take(name, read(name))
    converted.weights = Weights(locations, functools.partial(_opened, path))
    return converted


def _checked(results: Any, name: str) -> Iterator[tuple[str, Array]]:
    if not isinstance(results, Mapping):
        raise UsageError(
            f"convert must return None or a mapping, but gave this {type(results).__name__} for {name!r}",
            hint="Return {name: array} for one tensor, and {} for none.",
        )
    for new, values in results.items():
        is_array = isinstance(values, np.ndarray | np.generic) and not isinstance(values, np.ma.MaskedArray)
        if not is_text(new) or not is_array or values.dtype.name not in SAFETENSORS_CODES:
            given = f"an array of {values.dtype}" if is_array else f"this {type(values).__name__}"
            problem = f"convert must map names to NumPy arrays of numbers, not {new!r} to {given}"
            raise UsageError(problem, path=name)
        yield new, np.asarray(values)


def _runs(array: Array) -> Iterator[memoryview]:
    """The values' bytes in C order, as this machine has them."""
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    for run in in_runs(array, "C"):
        yield np.ascontiguousarray(run, dtype).view(np.uint8).data


def _mark(array: Array) -> str:
    hasher = xxh3_128()
    for run in _runs(array):
        hasher.update(run)
    return f"{array.dtype.name} {array.shape} {hasher.hexdigest()}"


def _append(path: Path, array: Array) -> TensorLocation:
    with naming(path), path.open("ab") as file:
        location = TensorLocation("", file.tell(), array.shape, array.dtype.name)
        file.writelines(_runs(array))
    return location


@contextlib.contextmanager
def _opened(path: Path, names: Collection[str]) -> Iterator[dict[str, BufferedReader]]:
    with contextlib.ExitStack() as stack:
        with naming(path):
            files = {name: stack.enter_context(path.open("rb")) for name in names}
        yield files
