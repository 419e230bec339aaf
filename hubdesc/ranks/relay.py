"""Brings the pieces of a tensor to the one rank that needs it whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hubdesc.descriptor.dtypes import Shape, item_size, numpy_dtype
from hubdesc.errors import EncodeError, UsageError, bullets
from hubdesc.formats.native.writing import Tensors
from hubdesc.model.interrupts import uninterrupted
from hubdesc.model.parts import Part
from hubdesc.model.sources import PartSource
from hubdesc.model.tensors import Array, to_array
from hubdesc.ranks.team import Team

# Small beside a tensor, and large enough that a collective's latency does not count.
_MESSAGE_BYTES = 4 * 2**20


class Spread(NamedTuple):
    """A whole tensor, and the ranks that it is taken from."""

    shape: Shape
    dtype: str
    pieces: Mapping[int, Part]
    read_own: Callable[[], Array] | None


def relay(team: Team, tensor: Spread, receiver: int) -> Array | None:
    """Every rank calls it, and the `receiver` gets the whole tensor.

    Pieces are broadcast, because NCCL would set up a channel for each pair of ranks that sends.
    """
    own = tensor.read_own() if tensor.read_own and team.rank in tensor.pieces else None
    if tensor.pieces.keys() == {receiver}:
        return own
    whole = np.empty(tensor.shape, numpy_dtype(tensor.dtype)) if team.rank == receiver else None
    with uninterrupted(), team.line():
        team.exchange()  # the last chance to fail: no rank can leave in the middle of the broadcasts
        _send(team, tensor, own, receiver, whole)
    return whole


def _send(team: Team, tensor: Spread, own: Array | None, receiver: int, whole: Array | None) -> None:
    width = item_size(tensor.dtype)
    for source, part in tensor.pieces.items():
        for index, count in _runs(part.own_shape, _MESSAGE_BYTES // width):
            values = own[index] if own is not None and team.rank == source else None
            if source != receiver:
                data = None if values is None else np.ascontiguousarray(values).reshape(-1).view(np.uint8)
                received = team.broadcast(data, count * width, source)
                values = None if whole is None else to_array(received).view(whole.dtype)
            if whole is not None and values is not None:
                target = whole[part.index][index]
                values = values.reshape(target.shape)
                target[...] = target + values if any(part.term) else values


def _runs(shape: Shape, most: int) -> Iterator[tuple[tuple[Any, ...], int]]:
    """Indexes that cover a shape with at most `most` items each, and their numbers of items."""
    size, row = math.prod(shape), math.prod(shape[1:])
    if 0 < size <= most:
        yield (...,), size
    elif size and row > most:
        yield from (((at, *index), n) for at in range(shape[0]) for index, n in _runs(shape[1:], most))
    elif size:
        for start in range(0, shape[0], most // row):
            stop = min(start + most // row, shape[0])
            yield (slice(start, stop), ...), (stop - start) * row


def spreads_of(tables: Sequence[Mapping[str, list[Any]]], own: Tensors) -> dict[str, Spread]:
    """From each rank's dtypes and parts. Each piece is taken from the lowest rank that has it."""
    holders: dict[str, dict[tuple[Any, ...], int]] = {}
    for rank, table in enumerate(tables):
        for name, fields in table.items():
            offer = tuple(tuple(each) if type(each) is list else each for each in fields)
            holders.setdefault(name, {}).setdefault(offer, rank)
    spreads, problems = {}, {}
    for name, offers in holders.items():
        parts = {rank: Part(*offer[1:]) for offer, rank in offers.items()}
        # A sum's first term comes first.
        pieces = dict(
            sorted(((r, p) for r, p in parts.items() if p.block is not None), key=lambda i: i[1].term)
        )
        (dtype, shape, grid), *others = {offer[:3] for offer in offers}
        if others:
            raise UsageError(f"the ranks disagree on the dtype, the shape or the cut of {name!r}")
        if len({part.block for part in pieces.values()}) < math.prod(grid):
            problems[name] = f"the ranks {sorted(pieces)} have pieces of it"
        source = own.get(name)
        read = source.read_own if isinstance(source, PartSource) else source.read if source else None
        spreads[name] = Spread(shape, dtype, pieces, read)
    if problems:
        raise EncodeError("the ranks' pieces do not make up these tensors:" + bullets(problems))
    return spreads
