"""Whether the pieces of a tensor hold each of its values exactly once."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from hubdesc.descriptor.dtypes import Shape
from hubdesc.errors import DecodeError

_MOST_CUT_AXES = 6
_NOT_ONCE = "the pieces of a tensor leave a gap or overlap"


def check_tiling(shape: Shape, pieces: Sequence[tuple[Shape, Shape, int, int]]) -> None:
    """Whether pieces make up a whole tensor.

    Each is a box's corner and shape, and the start and length of a run of that box's items.
    """
    reached: dict[tuple[Shape, Shape], int] = {}
    for corner, box, start, count in sorted(pieces):
        if not len(corner) == len(box) == len(shape) or any(
            not 0 <= at <= at + size <= whole for at, size, whole in zip(corner, box, shape, strict=True)
        ):
            raise DecodeError(f"a piece lies outside its tensor of shape {list(shape)}")
        if count and start != reached.get((corner, box), 0):
            raise DecodeError(_NOT_ONCE)
        reached[corner, box] = reached.get((corner, box), 0) + count
    if not pieces or any(count != math.prod(box) for (_, box), count in reached.items()):
        raise DecodeError(_NOT_ONCE)
    # Summing these marks along every axis gives the number of boxes on each item. That is 1 throughout
    # exactly when all marks cancel but the first corner's. Comparing pairs of boxes would be quadratic.
    marks: Counter[Shape] = Counter()
    for corner, box in reached:
        if 0 not in box:
            marks.update(_marks(shape, corner, box))
    if 0 not in shape and {at: mark for at, mark in marks.items() if mark} != {(0,) * len(shape): 1}:
        raise DecodeError(_NOT_ONCE)


def _marks(shape: Shape, corner: Shape, box: Shape) -> dict[Shape, int]:
    """Plus or minus one for each of the box's corners that is inside the tensor."""
    edges = [
        [(at, 1), (at + size, -1)] if at + size < whole else [(at, 1)]
        for at, size, whole in zip(corner, box, shape, strict=True)
    ]
    if sum(map(len, edges)) - len(edges) > _MOST_CUT_AXES:
        raise DecodeError(f"a tensor is cut along more than {_MOST_CUT_AXES} axes")
    return {
        tuple(at for at, _ in point): math.prod(sign for _, sign in point)
        for point in itertools.product(*edges)
    }
