"""What the rules share.

A rule takes the Writer and `s`, which has the step's arguments by name, and:

- its `operator`, the `types` of its results, and the first of those as `out`;
- the `length` that its result is unpacked to, if that is a list;
- a `Body` for each of its `blocks`.

It returns a Wire, a list of them for a list, or a tuple for several results. For what ONNX cannot express,
it raises a ValueError, and then the operator's spelling is tried.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from hubdesc.graph.building import require
from hubdesc.graph.onnx.writer import Wire, Writer
from hubdesc.graph.program import Block, Type

Rule: TypeAlias = Callable[[Writer, Any], Any]


class Body(NamedTuple):
    block: Block
    types: Mapping[int, Type]
    write: Callable[..., list[Any]]  # from the block's inputs to its outputs


def fixed(given: Any, what: str) -> Any:
    """An argument that ONNX takes as an attribute."""
    items = given if isinstance(given, list) else [given]
    require(not any(isinstance(item, Wire) for item in items), f"its {what} is computed")
    return given


def from_codes(*factors: Wire) -> list[Wire]:
    """If all factors of a product are quantized, then in the form that engines compute in integers."""
    if not all("decoded" in x.origin for x in factors):
        return list(factors)
    return [replace(x, value=x.origin["decoded"].value) for x in factors]


def with_an_axis(rule: Rule) -> Rule:
    """Paddle lets a tensor without axes pass for a vector."""

    def write(w: Writer, s: Any) -> Any:
        if s.x.declared != ():
            return rule(w, s)
        s.x = replace(w.Reshape(s.x, [1]), declared=(1,))
        found = rule(w, s)
        parts = found if isinstance(found, tuple) else (found,)
        pairs = zip(parts, s.types, strict=False)
        return tuple(w.Reshape(part, [1] * len(of.shape or ())) for part, of in pairs)

    return write
