"""A program in Paddle's PIR as plain data, from a trace or from a file: what lowering starts from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

POINT = "hubdesc.point"  # an operation that names its operand, as it is then, with its attribute `name`


@dataclass(eq=False)
class Value:
    """Shape and dtype are None for what is no dense tensor."""

    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    stop_gradient: bool = True


@dataclass(eq=False)
class Operation:
    name: str  # with its dialect: pd_op.conv2d
    operands: Sequence[Value | None] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)  # a dtype is its name
    results: Sequence[Value] = ()
    regions: Sequence[Region] = ()
    # Arguments that Paddle's form of the operator cannot hold: numbers, values or lists of both.
    corrections: Mapping[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Region:
    arguments: Sequence[Value] = ()
    operations: Sequence[Operation] = ()


def all_operations(regions: Iterable[Region]) -> Iterator[Operation]:
    """Those of the regions, and of the branches and loops inside them."""
    for region in regions:
        for operation in region.operations:
            yield operation
            if operation.regions:
                yield from all_operations(operation.regions)
