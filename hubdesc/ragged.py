"""A batch of sequences of different lengths."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubdesc.errors import UsageError


@dataclass(frozen=True, eq=False, init=False)
class Ragged:
    """A batch of sequences of different `lengths`, which Paddle 1.x calls a tensor with LoD.

    `data` is a Tensor or an array, and holds the sequences end to end along the first axis.
    """

    data: Any
    lengths: tuple[int, ...]

    def __init__(self, data: Any, lengths: Iterable[int]) -> None:
        try:
            rows = data if hasattr(data, "shape") else np.asarray(data)
            counts = tuple(map(operator.index, lengths))
        except (TypeError, ValueError) as error:
            raise UsageError(f"Ragged takes a tensor and one whole number per sequence: {error}") from error
        if min(counts, default=0) < 0 or not len(rows.shape) or sum(counts) != rows.shape[0]:
            raise UsageError(
                f"the lengths {list(counts)} do not divide the rows of data of shape {list(rows.shape)}",
                hint="Give each sequence's length, not its offset.",
            )
        object.__setattr__(self, "data", rows)
        object.__setattr__(self, "lengths", counts)
