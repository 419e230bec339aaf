"""What the spellings share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from hubdesc.graph.building import Builder, Number, Value
from hubdesc.graph.program import Type

# It returns a Value, a list of them for a list, or a tuple for several results.
Spelling: TypeAlias = Callable[[Builder, Any], Any]


def each(operators: str, spelling: Spelling) -> dict[str, Spelling]:
    return dict.fromkeys(operators.split(), spelling)


def as_(operator: str) -> Spelling:
    """The operator that takes the same arguments."""
    return lambda g, s: g.call(operator, *list(vars(s).values())[:-1])


def pick(condition: Value, x: Number, y: Number) -> Value:
    """`where`, of which one choice may be a number."""
    g, like = condition.g, x if isinstance(x, Value) else y
    assert isinstance(like, Value)
    x, y = (v if isinstance(v, Value) else g.full_like(like, v, like.dtype) for v in (x, y))
    return g.one("where", condition, x, y)


def count_to(g: Builder, end: Number) -> Value:
    return g.one("arange", *(g.constant(n, "int64") for n in (0, end, 1)), "int64")


def to_even(g: Any, x: Value) -> Value:
    """Rounded, without the operator `round`, whose halves go away from zero before Paddle 3.1."""
    below = g.floor(x)
    rest, is_odd = x - below, g.floor(below * 0.5) * 2 < below
    is_up = g.logical_or(rest > 0.5, g.logical_and(g.greater_equal(rest, g.constant(0.5, x.dtype)), is_odd))
    rounded: Value = below + is_up.astype(x.dtype)
    return rounded


def rounded_to_even(g: Builder, x: Value, decimals: int) -> Value:
    unit: float = 10.0 ** abs(decimals)
    if decimals < 0:
        return to_even(g, x / unit) * unit
    return to_even(g, x * unit) / unit if decimals else to_even(g, x)


def affine(x: Value, scale: Value | None, bias: Value | None, axis: int) -> Value:
    x = x * x.g.along(scale.astype(x.dtype), axis, x.rank) if scale else x
    return x + x.g.along(bias.astype(x.dtype), axis, x.rank) if bias else x


def channels_first(spelling: Callable[[Any, Any], Any]) -> Spelling:
    """Between two transpositions, if the `data_format` has the channels of the first argument last."""

    def spell(g: Builder, s: Any) -> Any:
        name, x = next(iter(vars(s).items()))
        if not s.data_format.endswith("C") or x.rank < 3:
            return spelling(g, s)
        vars(s).update({name: g.moved(x, -1, 1), "data_format": f"NC{s.data_format[1:-1]}"})
        result = spelling(g, s)
        # A back end's rule gives its result no type.
        g.types[result.slot] = Type((-1,) * x.rank, result.type.dtype or x.type.dtype)
        return g.moved(result, 1, -1)

    return spell
