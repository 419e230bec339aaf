"""A mapping from name to spec that also knows its columns: the names, the distinct specs, the indexes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import TypeVar

from hubdesc.frozen import FrozenMap
from hubdesc.values.records import as_lines

S = TypeVar("S")


class SpecTable(FrozenMap[S]):
    """Checking a new descriptor takes a pass over its entries, and that pass yields the columns."""

    __slots__ = ("distinct", "indexes", "lines")

    def __init__(
        self, entries: dict[str, S], lines: str | None, distinct: list[S], indexes: Sequence[int]
    ) -> None:
        self._entries = entries
        self.lines = lines  # None where a name holds a line feed
        self.distinct = distinct  # in order of first use
        self.indexes = indexes

    @classmethod
    def of(cls, entries: dict[str, S]) -> SpecTable[S]:
        """Takes over the dict. Raises AttributeError for an entry that is no spec."""
        specs = list(entries.values())
        places: dict[object, int] = defaultdict(itertools.count().__next__)
        indexes = list(map(places.__getitem__, map(attrgetter("_key"), specs)))
        distinct, first = [], 0
        for place in range(len(places)):
            first = indexes.index(place, first)
            distinct.append(specs[first])
        return cls(entries, as_lines(entries), distinct, bytes(indexes) if len(places) <= 256 else indexes)
