"""A module's tensors, read on demand."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from io import BufferedReader
from typing import Any

import numpy as np

from hubdesc.descriptor.dtypes import byte_size, numpy_dtype
from hubdesc.errors import ChecksumError
from hubdesc.frozen import FrozenMap
from hubdesc.store.files import THREADS, naming

Array = np.ndarray[Any, Any]
# Checks the files at these paths, and opens them.
Opener = Callable[[Collection[str]], contextlib.AbstractContextManager[Mapping[str, BufferedReader]]]

_PIECE = 4 * 2**20


@dataclass(frozen=True)
class TensorLocation:
    """Where a tensor's little-endian, C-ordered values lie in a module."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class TensorSource:
    """A tensor whose values are fetched only when its turn comes."""

    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], Array]

    @property
    def size(self) -> int:
        return byte_size(self.shape, self.dtype)


class Weights(Mapping[str, Array]):
    """Each look-up reads a new array. Nothing stays mapped, so no later change to a file reaches it."""

    def __init__(self, locations: Mapping[str, TensorLocation], opener: Opener) -> None:
        self.locations = FrozenMap(locations)
        self._opener = opener

    def __getitem__(self, name: str) -> Array:
        with self.reader([name]) as reader:
            return reader.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.locations

    def __iter__(self) -> Iterator[str]:
        return iter(self.locations)

    def __len__(self) -> int:
        return len(self.locations)

    def __repr__(self) -> str:
        return f"<{len(self)} tensors, read on demand>"

    @contextlib.contextmanager
    def reader(self, names: Collection[str]) -> Iterator[Reader]:
        """Check and open the files first: from then on a writer that removes them does no harm."""
        with self._opener({self.locations[name].path for name in names}) as files:
            yield Reader(self.locations, files)

    def sources(self, skipped: Collection[str] = ()) -> dict[str, TensorSource]:
        return {
            name: TensorSource(at.shape, at.dtype, functools.partial(self.__getitem__, name))
            for name, at in self.locations.items()
            if name not in skipped
        }


class Reader:
    def __init__(self, locations: Mapping[str, TensorLocation], files: Mapping[str, BufferedReader]) -> None:
        self._locations = locations
        self._files = files

    def read(self, name: str) -> Array:
        location = self._locations[name]
        array = np.empty(location.shape, numpy_dtype(location.dtype))
        self.read_into({name: array})
        return array

    def read_into(self, targets: Mapping[str, Array]) -> None:
        """Fill C-ordered arrays of the right shapes and dtypes, on several cores."""
        pieces = []
        for name, array in targets.items():
            location, memory = self._locations[name], array.reshape(-1).view(np.uint8).data
            file = self._files[location.path]
            for start in range(0, len(memory), _PIECE):
                pieces.append((file, location.offset + start, memory[start : start + _PIECE]))
        if sum(len(memory) for _, _, memory in pieces) <= 2 * _PIECE:
            _read_pieces(pieces)
            return
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(_read_pieces, [pieces[first::THREADS] for first in range(THREADS)]))


def _read_pieces(pieces: list[tuple[BufferedReader, int, memoryview]]) -> None:
    for file, offset, memory in pieces:
        with naming(file.name):
            if os.preadv(file.fileno(), [memory], offset) != len(memory):
                raise ChecksumError("the file was cut while it was being read")
