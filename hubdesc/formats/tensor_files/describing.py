"""A descriptor for tensors that come without one."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from hubdesc.descriptor.specs import ATTRIBUTES, ParamSpec
from hubdesc.errors import UnsupportedError
from hubdesc.formats.pickled.arrays import StoredArray
from hubdesc.formats.weights import Opener, Reader, TensorLocation, Weights
from hubdesc.values.limits import key_step

_TORCH_NAMES = ("running_mean", "running_var", "num_batches_tracked")
_MOST_NAMESAKES = 8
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


def ties_among(tensors: Mapping[str, StoredArray], opener: Opener) -> dict[str, str]:
    """Paddle stores a tied tensor under each of its keys, with one internal name.

    That name alone is no proof: weights that two processes made, merged in one file, have the same
    names and other values. So namesakes are compared.
    """
    reader = Reader({name: array.location for name, array in tensors.items()}, {}, opener)
    namesakes: dict[str, list[str]] = {}
    firsts: dict[tuple[str, TensorLocation], str] = {}
    ties = {}
    for name, array in tensors.items():
        if not array.name:
            continue
        key, earlier = (array.name, array.location), namesakes.setdefault(array.name, [])
        if key not in firsts:
            firsts[key] = next((n for n in earlier[-_MOST_NAMESAKES:] if reader.are_copies(name, n)), name)
        if firsts[key] == name:
            earlier.append(name)
        else:
            ties[name] = firsts[key]
    return ties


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
