"""A descriptor for tensors that come without one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from hubdesc.descriptor.specs import ATTRIBUTES, ParamSpec
from hubdesc.errors import UnsupportedError
from hubdesc.formats.pickled.arrays import StoredArray, with_arrays
from hubdesc.formats.weights import Array, Opener, Reader, TensorLocation, Weights

_TORCH_NAMES = ("running_mean", "running_var", "num_batches_tracked")


def params_of(tensors: Mapping[str, StoredArray]) -> dict[str, ParamSpec]:
    @functools.cache
    def spec(shape: tuple[int, ...], dtype: str) -> ParamSpec:
        return ParamSpec(shape=shape, dtype=dtype, unrecorded=ATTRIBUTES)

    for name, array in tensors.items():
        if (dtype := array.location.dtype) not in SAFETENSORS_CODES:
            raise UnsupportedError(f"hubdesc reads no tensors of dtype {dtype}", path=name, features=[dtype])
    return {name: spec(array.location.shape, array.location.dtype) for name, array in tensors.items()}


def has_torch_names(tensors: Mapping[str, StoredArray]) -> bool:
    """A tensor with an internal name was Paddle's, whatever its model called it."""
    return any(not array.name and name.rpartition(".")[2] in _TORCH_NAMES for name, array in tensors.items())


def ties_among(tensors: Mapping[str, StoredArray], opener: Opener) -> dict[str, str]:
    """Paddle stores a tied tensor under each of its keys, with one internal name.

    Weights from two processes have the same names too. If any namesakes differ, the file is such a
    mixture, where equal ones are no proof either: new biases are all zero. Then only one stored array
    under several keys is a tie.
    """
    by_name = _repeats({name: array.name for name, array in tensors.items() if array.name})
    locations = {name: array.location for name, array in tensors.items()}
    reader = Reader(locations, {}, opener)
    distinct = {(first, locations[name]): name for name, first in by_name.items()}
    if all(reader.are_copies(name, first) for (first, _), name in distinct.items()):
        return by_name
    return _repeats({name: (array.name, array.location) for name, array in tensors.items() if array.name})


def _repeats(marks: Mapping[str, Hashable]) -> dict[str, str]:
    """For each name whose mark an earlier one has, that one."""
    firsts = {mark: name for name, mark in reversed(list(marks.items()))}
    return {name: firsts[mark] for name, mark in marks.items() if firsts[mark] != name}


def plain_values(value: Any, opener: Opener, check: Callable[[Collection[TensorLocation]], None]) -> Any:
    """The value with its arrays read, after `check` has seen them all."""
    locations: set[TensorLocation] = set()
    with_arrays(value, lambda array: locations.add(array.location))
    check(locations)

    @functools.cache
    def read(location: TensorLocation, is_uint16: bool) -> Array:
        array = Weights({"": location}, opener)[""]
        return array.view("uint16") if is_uint16 else array

    return with_arrays(value, lambda array: read(array.location, array.is_uint16))
