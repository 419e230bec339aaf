"""A descriptor for tensors that come without one."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping
from typing import Any

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from hubdesc.descriptor.specs import ATTRIBUTES, ParamSpec
from hubdesc.errors import UnsupportedError
from hubdesc.formats.pickled.arrays import StoredArray
from hubdesc.formats.weights import Opener, Reader, Weights
from hubdesc.values.limits import key_step

_TORCH_NAMES = ("running_mean", "running_var", "num_batches_tracked")
_LARGEST_VALUE = 2**20
_ALL_VALUES = 16 * 2**20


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


def ties_among(tensors: Mapping[str, StoredArray], opener: Opener, *, by_sample: bool) -> dict[str, str]:
    """Paddle stores a tied tensor under each of its keys, with one internal name.

    Weights from two processes have the same names too. If any namesakes differ, the file is such a
    mixture, where equal ones are no proof either: new biases are all zero. Then only one stored array
    under several keys is a tie.
    """
    by_name = _repeats({name: array.name for name, array in tensors.items() if array.name})
    locations = {name: array.location for name, array in tensors.items()}
    reader = Reader(locations, {}, opener)
    distinct = {(first, locations[name]): name for name, first in by_name.items()}
    if all(reader.are_copies(name, first, by_sample=by_sample) for (first, _), name in distinct.items()):
        return by_name
    return _repeats({name: (array.name, array.location) for name, array in tensors.items() if array.name})


def _repeats(marks: Mapping[str, Hashable]) -> dict[str, str]:
    """For each name whose mark an earlier one has, that one."""
    firsts = {mark: name for name, mark in reversed(list(marks.items()))}
    return {name: firsts[mark] for name, mark in marks.items() if firsts[mark] != name}


class PlainValues:
    """Reads the small arrays among a file's plain values. Larger ones are `left_out`."""

    def __init__(self, opener: Opener) -> None:
        self.left_out: list[str] = []
        self._opener = opener
        self._room = _ALL_VALUES

    def read(self, value: Any, path: str = "extra_info") -> Any:
        if type(value) is dict:
            return {key: self.read(item, path + key_step(key)) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self.read(item, f"{path}[{index}]") for index, item in enumerate(value))
        if type(value) is not StoredArray:
            return value
        if value.location.size > min(_LARGEST_VALUE, self._room):
            self.left_out.append(path)
            return None
        self._room -= value.location.size
        array = Weights({"": value.location}, self._opener)[""]
        return array.view("uint16") if value.is_uint16 else array
