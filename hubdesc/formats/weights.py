"""A module's tensors, read on demand, however they lie in its files."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from io import BufferedReader
from operator import itemgetter
from typing import IO, Any, NamedTuple

import numpy as np

from hubdesc.descriptor.dtypes import Shape, byte_size, item_size
from hubdesc.errors import ChecksumError, DecodeError
from hubdesc.formats.tiling import check_tiling
from hubdesc.frozen import FrozenMap
from hubdesc.store import progress
from hubdesc.store.files import THREADS, naming
from hubdesc.store.system import read_at
from hubdesc.values.arrays import named_dtype

Array = np.ndarray[Any, Any]
Files = Mapping[str, BufferedReader]
# Checks the files at these paths, and opens them.
Opener = Callable[[Collection[str]], contextlib.AbstractContextManager[Files]]
# Memory to fill, from an offset in a file.
_Request = tuple[str, int, memoryview]

_BLOCK = 4 * 2**20
_SMALL_BLOCK = 2**18  # it fits in the processor's cache
_WRITTEN_BLOCK = 16 * 2**20
_MOST_OPEN = 64  # a process may have as few as 256 files open


class TensorLocation(NamedTuple):
    """Where a tensor's values lie: as little-endian bytes in C order, unless it says otherwise."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: str
    axes: tuple[int, ...] = ()  # the stored array is to be transposed by these
    is_big_endian: bool = False
    text_size: int | None = None  # the bytes are stored as characters, in this many bytes of UTF-8
    pieces: tuple[Piece, ...] = ()  # the values lie in these instead
    origin: Origin | None = None  # the values are made from another tensor's instead
    deflated_at: int | None = None  # a compressed stream starts here, and `offset` counts in what it holds

    @classmethod
    def joined(cls, shape: tuple[int, ...], pieces: Sequence[Piece]) -> TensorLocation:
        """A tensor of pieces, which must hold each of its values exactly once."""
        check_tiling(shape, [(each.corner, each.box, each.start, each.count) for each in pieces])
        first = pieces[0].values
        if any(piece.values.dtype != first.dtype for piece in pieces):
            raise DecodeError("a tensor's pieces have different dtypes")
        return cls(first.path, first.offset, shape, first.dtype, pieces=tuple(pieces))

    @property
    def size(self) -> int:
        return math.prod(self.shape) * (16 if self.dtype == "complex128" else item_size(self.dtype))

    def moved(self, move: Callable[[TensorLocation], TensorLocation]) -> TensorLocation:
        pieces = tuple(replace(piece, values=piece.values.moved(move)) for piece in self.pieces)
        origin = self.origin and Origin(self.origin.values.moved(move), self.origin.change)
        return move(self)._replace(pieces=pieces, origin=origin)

    def changed(self, change: Callable[[Array], Array], shape: Shape, dtype: str) -> TensorLocation:
        """What `change` makes of these values, in this shape and dtype."""
        return TensorLocation(self.path, self.offset, shape, dtype, origin=Origin(self, change))

    def parts(self) -> list[TensorLocation]:
        """The runs of bytes that hold the values."""
        if self.origin:
            return self.origin.values.parts()
        return [part for piece in self.pieces for part in piece.values.parts()] if self.pieces else [self]


@dataclass(frozen=True)
class Origin:
    values: TensorLocation
    change: Callable[[Array], Array]  # two that do the same compare equal


@dataclass(frozen=True)
class Piece:
    """Values that belong in a box of a larger tensor, from the box's item `start` on, in C order."""

    values: TensorLocation
    corner: tuple[int, ...]
    box: tuple[int, ...]
    start: int = 0

    @property
    def count(self) -> int:
        return math.prod(self.values.shape)


@dataclass(frozen=True)
class TensorSource:
    """A tensor whose values are fetched only when its turn comes."""

    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], Array]

    @property
    def size(self) -> int:
        return byte_size(self.shape, self.dtype)

    def write_to(self, file: IO[bytes], after_block: Callable[[int], None] = progress.advance) -> None:
        """The raw values. `after_block` gets the size of each block that has been written."""
        values = bytes_of(self.read())
        for start in range(0, len(values), _WRITTEN_BLOCK):
            after_block(file.write(values[start : start + _WRITTEN_BLOCK]))


class Weights(Mapping[str, Array]):
    """Each look-up reads a new array. Nothing stays mapped, so no later change to a file reaches it."""

    def __init__(self, locations: Mapping[str, TensorLocation], opener: Opener) -> None:
        self.locations = FrozenMap(locations)
        self._opener = opener

    @classmethod
    def joined(cls, tensors: Mapping[str, tuple[Weights, str]]) -> Weights:
        """Tensors of several modules: for each name, the weights that hold it and its name there."""
        openers = {f"{id(weights)}/": weights._opener for weights, _ in tensors.values()}

        def prefixed(weights: Weights, name: str) -> TensorLocation:
            return weights.locations[name].moved(lambda at: at._replace(path=f"{id(weights)}/{at.path}"))

        @contextlib.contextmanager
        def opener(paths: Collection[str]) -> Iterator[Files]:
            files: dict[str, BufferedReader] = {}
            with contextlib.ExitStack() as stack:
                for prefix, inner in openers.items():
                    own = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
                    files |= {prefix + path: file for path, file in stack.enter_context(inner(own)).items()}
                yield files

        return cls({name: prefixed(*source) for name, source in tensors.items()}, opener)

    def relocated(self, locations: Mapping[str, TensorLocation]) -> Weights:
        """Other tensors in the same files."""
        return Weights(locations, self._opener)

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
        """Check all the files first. The first few dozen stay open, safe from a writer that removes them."""
        parts = [part for name in names for part in self.locations[name].parts()]
        first, *others = _batches(list(dict.fromkeys(part.path for part in parts))) or [[]]
        for paths in others:
            with self._opener(paths):
                pass
        with self._opener(first) as files:
            reader = Reader(self.locations, files, self._opener)
            for part in dict.fromkeys(p for p in parts if p.text_size is not None or p.deflated_at):
                reader.check_encoded(part)
            yield reader

    def sources(self, skipped: Collection[str] = ()) -> dict[str, TensorSource]:
        return {
            name: TensorSource(at.shape, at.dtype, functools.partial(self.__getitem__, name))
            for name, at in self.locations.items()
            if name not in skipped
        }


class Reader:
    """Reads from the files that are `held` open, and opens any other for as long as it takes."""

    def __init__(self, locations: Mapping[str, TensorLocation], held: Files, opener: Opener) -> None:
        self._locations = locations
        self._held = held
        self._opener = opener

    def read(self, name: str) -> Array:
        return self._read(self._locations[name])

    def read_into(self, targets: Mapping[str, Array]) -> None:
        """Fill C-ordered arrays of the right shapes and dtypes, on several cores."""
        self._serve([r for name, array in targets.items() for r in self._fill(self._locations[name], array)])

    def are_copies(self, name: str, other: str) -> bool:
        """Whether two tensors are stored as the same bytes. It stops at the first block that differs."""
        mine, theirs = self._locations[name], self._locations[other]
        return mine == theirs or (
            _without_places(mine) == _without_places(theirs)
            and all(
                np.array_equal(a, b)
                for parts in zip(mine.parts(), theirs.parts(), strict=True)
                for a, b in zip(*map(self._blocks, parts), strict=True)
            )
        )

    def check_encoded(self, at: TensorLocation) -> None:
        """Whether decoding will succeed, found before a model is half filled."""
        for _ in self._blocks(at) if at.text_size is None else self._text_blocks(at):
            pass

    def _text_blocks(self, at: TensorLocation) -> Iterator[tuple[Array, Array, int]]:
        """Each checked block, which of its bytes end a character, and where its values begin."""
        count, is_open = 0, False
        for block in self._blocks(at):
            # A byte of 128 or more is stored as two: 0xC2 or 0xC3 opens it, and 0x80 to 0xBF closes it.
            ends, closes = block < 0xC2, block.view(np.int8) < -0x40
            start, count = count, count + int(np.count_nonzero(ends))
            is_paired = closes[0] == is_open and not np.count_nonzero(ends[:-1] == closes[1:])
            is_latin = block.max() <= 0xC3 and np.count_nonzero(block < 0xC0) == count - start
            if not is_paired or not is_latin or count > at.size:
                raise _damaged(at)
            is_open = not ends[-1]
            yield block, ends, start
        if is_open or count != at.size:
            raise _damaged(at)

    @contextlib.contextmanager
    def _opened(self, paths: Collection[str]) -> Iterator[Files]:
        others = [path for path in paths if path not in self._held]
        with self._opener(others) if others else contextlib.nullcontext({}) as files:
            yield {**self._held, **files} if files else self._held

    def _read(self, location: TensorLocation) -> Array:
        array = np.empty(location.shape, named_dtype(location.dtype))
        self._serve(self._fill(location, array))
        return array

    def _fill(self, at: TensorLocation, array: Array) -> list[_Request]:
        """Fill what needs rearranging now, through one copy at most, and return the plain reads."""
        if at.pieces:
            return [request for piece in at.pieces for request in self._fill_piece(piece, array)]
        if at.origin:
            with np.errstate(all="ignore"):
                values = np.reshape(at.origin.change(self._read(at.origin.values)), at.shape)
                np.copyto(array, values, casting="unsafe")
            return []
        stored = np.empty([at.shape[n] for n in np.argsort(at.axes)], array.dtype) if at.axes else array
        memory, requests = bytes_of(stored), []
        if at.text_size is not None:
            self._decode_text(at, memory)
        elif at.deflated_at:
            for start, block in zip(itertools.count(0, _SMALL_BLOCK), self._blocks(at)):
                memory[start : start + len(block)] = block.data
        elif len(memory) > _BLOCK:
            starts = range(0, len(memory), _BLOCK)
            requests = [(at.path, at.offset + start, memory[start : start + _BLOCK]) for start in starts]
        elif len(memory):
            requests = [(at.path, at.offset, memory)]
        if not (at.axes or at.is_big_endian):
            return requests
        self._serve(requests)
        if at.is_big_endian:
            # ml_dtypes 0.5.0 leaves a bfloat16 unswapped.
            (stored.view(np.uint16) if stored.itemsize == 2 else stored).byteswap(inplace=True)
        if at.axes:
            array[...] = stored.transpose(at.axes)
        return []

    def _fill_piece(self, piece: Piece, array: Array) -> list[_Request]:
        index: Any = (*(slice(at, at + size) for at, size in zip(piece.corner, piece.box, strict=True)), ...)
        box, run = array[index], slice(piece.start, piece.start + piece.count)
        if box.flags.c_contiguous:
            return self._fill(piece.values, box.reshape(-1)[run].reshape(piece.values.shape))
        if piece.count == box.size:
            box[...] = self._read(piece.values).reshape(box.shape)
        else:
            box.flat[run] = self._read(piece.values).reshape(-1)
        return []

    def _serve(self, requests: list[_Request]) -> None:
        by_path: dict[str, list[_Request]] = {}
        for request in requests:
            by_path.setdefault(request[0], []).append(request)
        for paths in _batches(list(by_path)):
            batch = [request for path in paths for request in by_path[path]]
            with self._opened(paths) as files:
                if sum(len(memory) for _, _, memory in batch) <= 2 * _BLOCK:
                    _read_all(files, batch)
                    continue
                with ThreadPoolExecutor(THREADS) as pool:
                    shares = [batch[first::THREADS] for first in range(THREADS)]
                    list(pool.map(functools.partial(_read_all, files), shares))

    def _blocks(self, at: TensorLocation) -> Iterator[Array]:
        with self._opened([at.path]) as files:
            yield from stored_blocks(files[at.path], at)

    def _decode_text(self, at: TensorLocation, memory: memoryview) -> None:
        """In NumPy, as Python's decoder stumbles at each change between one byte and two."""
        values, carried = np.frombuffer(memory, np.uint8), 0
        for block, ends, start in self._text_blocks(at):
            raised = (block == 0xC3).view(np.uint8) * np.uint8(0x40)  # what it adds to the next byte
            block[0] += carried
            block[1:] += raised[:-1]
            carried = raised[-1]
            places = ends.nonzero()[0]
            block.take(places, out=values[start : start + len(places)], mode="clip")


def bytes_of(array: Array) -> memoryview:
    """The memory of a C-ordered array, whatever its dtype."""
    return array.reshape(-1).view(np.uint8).data


def cut_short(size: int, needed: int) -> ChecksumError:
    problem = f"the file is cut: it has {size:,} bytes, and needs at least {needed:,}"
    return ChecksumError(problem, hint="Fetch or save it again.")


def _batches(paths: list[str]) -> list[list[str]]:
    return [paths[start : start + _MOST_OPEN] for start in range(0, len(paths), _MOST_OPEN)]


def _read_all(files: Files, requests: list[_Request]) -> None:
    for path, own in itertools.groupby(requests, itemgetter(0)):
        with naming(files[path].name):
            for _, offset, memory in own:
                if read_at(files[path], memory, offset) != len(memory):
                    raise ChecksumError("the file was cut while it was being read")


def stored_blocks(file: BufferedReader, at: TensorLocation) -> Iterator[Array]:
    """The bytes as they are stored, but not compressed."""
    size = at.size if at.text_size is None else at.text_size
    if at.deflated_at:
        yield from _inflated(file, at, at.deflated_at, size)
        return
    for start in range(0, size, _SMALL_BLOCK):
        block = np.empty(min(_SMALL_BLOCK, size - start), np.uint8)
        _read_all({at.path: file}, [(at.path, at.offset + start, block.data)])
        yield block


def _inflated(file: BufferedReader, at: TensorLocation, position: int, size: int) -> Iterator[Array]:
    inflater, packed = zlib.decompressobj(-zlib.MAX_WBITS), memoryview(bytearray(_SMALL_BLOCK))
    for count, is_wanted in ((at.offset, False), (size, True)):
        for start in range(0, count, _SMALL_BLOCK):
            block, length = bytearray(), min(_SMALL_BLOCK, count - start)
            while len(block) < length:
                if not (data := inflater.unconsumed_tail):
                    with naming(file.name):
                        data = bytes(packed[: read_at(file, packed, position)])
                    position += len(data)
                if inflater.eof or not data:
                    raise _damaged(at)
                try:
                    block += inflater.decompress(data, length - len(block))
                except zlib.error as error:
                    raise _damaged(at) from error
            if is_wanted:
                yield np.frombuffer(block, np.uint8)


def _without_places(at: TensorLocation) -> TensorLocation:
    return at.moved(lambda part: part._replace(path="", offset=0))


def _damaged(at: TensorLocation) -> ChecksumError:
    start = at.deflated_at or at.offset
    return ChecksumError(f"the array at byte {start:,} is damaged", file=at.path, changed=[at.path])
