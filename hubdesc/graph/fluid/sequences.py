"""Which values may be batches of sequences, while steps are being written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hubdesc.graph.building import Builder, Value
from hubdesc.graph.program import Block

_ADDING_LENGTHS = ("with_lengths", "with_lengths_of")
_RETURNING_RAGGED = frozenset(
    {"collect_fpn_proposals", "detections_v1", "generate_proposals_v1", "lod_reset", "sequence_expand"}
    | {"sequence_unpad"}
)


class SequenceBuilder(Builder):
    """A value that may be a Ragged has a twin with its rows alone, which ordinary operators read."""

    def __init__(self) -> None:
        super().__init__()
        self._rows: dict[int, Value] = {}

    def step(
        self, operator: str, arguments: Sequence[Any], count: int, blocks: tuple[Block, ...] = ()
    ) -> tuple[Value, ...]:
        results = super().step(operator, arguments, count, blocks)
        if operator in _ADDING_LENGTHS:
            self._rows[results[0].slot] = arguments[0]
        elif operator in _RETURNING_RAGGED:
            for result in results:
                self.mark_ragged(result)
        return results

    def mark_ragged(self, value: Value) -> None:
        self._rows[value.slot] = self.rows(value)

    def is_ragged(self, value: Value) -> bool:
        return value.slot in self._rows

    @property
    def has_ragged(self) -> bool:
        return bool(self._rows)

    def dense(self, value: Value) -> Value:
        return self._rows.get(value.slot, value)

    def like(self, rows: Value, *sources: Value) -> Value:
        """`rows` with the lengths of the sources in turn, if they all have some and these fit."""
        return self.one("with_lengths_of", rows, sources) if all(map(self.is_ragged, sources)) else rows
