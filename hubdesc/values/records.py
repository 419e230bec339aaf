"""The shortcuts for long runs: lists of dicts as columns, and strings as lines."""

from __future__ import annotations

import operator
from collections.abc import Collection
from itertools import chain
from typing import Any

from hubdesc.values.limits import MAX_DEPTH
from hubdesc.values.object_spec import is_text

# A shorter container goes into its parent's message, since the cost is per protobuf call. A longer
# one gets its own, where it may turn out to be all of one type, or records.
LONG = 16


def as_lines(strings: Collection[str]) -> str | None:
    """Each string and a line feed, unless one holds a line feed. One call then reads them all."""
    lines = "\n".join([*strings, ""])
    return lines if lines.count("\n") == len(strings) else None


def from_lines(lines: str) -> list[str]:
    strings = lines.split("\n")
    if strings.pop():
        raise ValueError("its last line has no end")
    return strings


def are_records(rows: list[Any], depth: int) -> bool:
    """Whether these are dicts with the same text keys in the same order."""
    if len(rows) < LONG or type(rows[0]) is not dict or depth >= MAX_DEPTH or set(map(type, rows)) != {dict}:
        return False
    keys = list(rows[0])
    if not keys or not all(map(is_text, keys)) or set(map(len, rows)) != {len(keys)}:
        return False
    # A row that stands many times over is compared once.
    distinct = dict(zip(map(id, rows), rows, strict=True)).values()
    all_keys = list(chain.from_iterable(distinct))
    return operator.countOf(map(type, all_keys), str) == len(all_keys) and all_keys == keys * len(distinct)
