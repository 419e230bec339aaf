"""Operators that changed between Paddle's releases, spelled as the writer's release computed them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hubdesc.graph.building import MALFORMED, Builder, Value
from hubdesc.graph.modes import fresh_slots
from hubdesc.graph.program import Program, Step, all_steps, rewritten

# From a step's arguments to its result, or to None where the step is right as it is.
Respelling = Callable[[Builder, Any], Value | None]
# The first release that computes as the graph's operators do, those operators, and their other spelling.
Changes = tuple[tuple[int, tuple[str, ...], Respelling], ...]

COMPARISONS = ("equal", "equal_all", "not_equal")
LINEAR = ("linear_interp", "trilinear_interp")
RESIZES = ("bicubic_interp", "bilinear_interp", "nearest_interp", *LINEAR)
_TOLERANCE = 1e-8
_NO_LABEL = -100


def as_computed_by(release: int, program: Program) -> Program:
    """`release` is a version as Paddle stores it, such as 2_006_002."""
    return with_changes(_CHANGES, release, program)


def with_changes(changes: Changes, release: int, program: Program) -> Program:
    for changed_in, operators, respelling in changes:
        if release < changed_in:
            program = respelled(program, operators, respelling)
    return program


def respelled(program: Program, operators: tuple[str, ...], respelling: Respelling) -> Program:
    """With other steps for these operators. The last of them fills the old step's slots."""
    if not any(step.operator in operators for step in all_steps(program.body)):
        return program
    g = Builder(program.types, fresh_slots(program))

    def rewrite(step: Step) -> list[Step]:
        if step.operator not in operators:
            return [step]
        g.source = step.source
        with g.inner_steps() as steps:
            try:
                result = respelling(g, g.arguments_of(step))
            except MALFORMED as error:
                result = g.one("fail", str(error), ())
        return [*steps[:-1], replace(steps[-1], results=step.results)] if result else [step]

    return replace(program, body=rewritten(program.body, rewrite), types=g.types)


def _away_from_zero(g: Builder, x: Value) -> Value:
    whole = g.one("trunc", x)
    return whole + g.one("trunc", g.where(g.isfinite(x), x - whole, g.full_like(x, 0, x.dtype)) * 2)


def _round(g: Builder, step: Any) -> Value | None:
    """Halves went away from zero, and now go to the even number."""
    if not step.x.is_float:
        return None
    if step.decimals < 0:
        unit: float = 10.0**-step.decimals
        return _away_from_zero(g, step.x / unit) * unit
    rounded = _away_from_zero(g, step.x * 10.0**step.decimals)
    return rounded / 10.0**step.decimals if step.decimals else rounded


def _shrunk(g: Builder, step: Any) -> Value:
    """The threshold itself became zero."""
    return g.one("multiply", step.x, (g.abs(step.x) > step.threshold).astype(step.x.dtype))


def _is_near(g: Builder, x: Value, y: Value) -> Value:
    """Floats were equal within a tolerance."""
    return g.one("logical_or", g.equal(x, y), g.abs(x - y).astype("float64") < _TOLERANCE)


def compared(is_equal: Callable[[Builder, Value, Value], Value], g: Builder, step: Any) -> Value | None:
    x, y = step.x, step.y
    if x.type.dtype not in ("float32", "float64"):
        return None
    if step.operator != "equal_all":
        return is_equal(g, x, y) if step.operator == "equal" else g.one("logical_not", is_equal(g, x, y))
    if x.rank != y.rank:
        return None
    count = g.minimum(g.numel(x), g.numel(y))  # their sizes may differ
    items = (g.slice(g.flatten(each, 0, -1), [0], [0], [count], [1], []) for each in (x, y))
    same_sizes = [g.equal(g.shape64(x), g.shape64(y))] if x.rank else []
    return g.one("all", g.concat([*same_sizes, is_equal(g, *items)], 0), (), False)


def sampled_nearest(rounded: Callable[[Builder, Value], Value], g: Builder, step: Any) -> Any:
    """A point between two pixels took the later one."""
    return g.again(step, **at_pixel_centres(g, step, rounded)) if step.mode == "nearest" else None


def at_pixel_centres(g: Builder, step: Any, rounded: Callable[[Builder, Value], Value]) -> dict[str, Any]:
    """The arguments of a nearest `grid_sample`, with each point moved to the centre of its pixel."""
    grid = g.detach(step.grid)
    sizes = g.stack([g.size(step.x, axis) for axis in range(grid.rank - 1, 1, -1)], 0).astype(grid.dtype)
    span, edge = (sizes - 1, 0.0) if step.align_corners else (sizes, 0.5)
    place = (grid + 1) * (span * 0.5) - edge
    if step.padding_mode == "reflection":
        period, far = g.maximum(span * 2, g.constant(1, grid.dtype)), g.abs(place + edge)
        rest = far - g.floor(far / period) * period
        place = g.minimum(rest, period - rest) - edge
    centres = (rounded(g, place) * 2 + 1) / sizes - 1
    padding = "zeros" if step.padding_mode == "zeros" else "border"
    return {"grid": centres, "padding_mode": padding, "align_corners": False}


def _spatial_axes(step: Any) -> range:
    is_first = step.data_format.startswith("NC")
    return range(1 + is_first, step.x.rank - 1 + is_first)


def scaled_size(dtype: str, g: Builder, step: Any) -> Any:
    """The size was worked out in float32, where 10 times 0.7 is 7. In double precision it is less."""
    is_exact = not step.scale_tensor and all((factor * 16).is_integer() for factor in map(float, step.scale))
    if step.out_size or step.size_tensor or is_exact:
        return None
    factors = step.scale_tensor or g.stack([g.constant(factor, dtype) for factor in step.scale], 0)
    sizes = g.stack([g.size(step.x, axis) for axis in _spatial_axes(step)], 0).astype(dtype)
    return g.again(step, out_size=(sizes * g.flatten(factors, 0, -1).astype(dtype)).astype("int32"))


def may_leave_one(step: Any) -> bool:
    """An axis that shrinks to one item gave its first, and now gives its middle."""
    wanted = step.scale or (step.out_d, step.out_h, step.out_w)[-len(_spatial_axes(step)) :]
    is_given = not (step.out_size or step.size_tensor or step.scale_tensor)
    return not (step.align_corners or step.align_mode or (is_given and min(wanted) >= 2))


def _to_one_item(g: Builder, step: Any) -> Any:
    if not may_leave_one(step):
        return None
    x, resized = step.x, g.again(step, x=g.detach(step.x))
    for axis in _spatial_axes(step):
        places = g.arange(g.constant(0, "int64"), g.size(x, axis), g.constant(1, "int64"), "int64")
        x = g.index_select(x, places * (g.size(resized, axis) > 1).astype("int64"), axis)
    return g.again(step, x=x)


def _weighted_loss(g: Builder, step: Any) -> Value | None:
    """`pos_weight` scaled log(1 + exp(-|x|)), which it now does only for a logit that is not negative."""
    if not step.pos_weight:
        return None
    x, label, ignored = step.x, step.label, g.constant(step.ignore_index, step.label.dtype)
    mirrored = g.where(x < 0, label * -1 + 1, label)
    mirrored = g.where(g.equal(label, ignored), g.full_like(label, _NO_LABEL, label.dtype), mirrored)
    loss = g.again(step, x=g.where(x < 0, x * -1, x), label=mirrored, ignore_index=_NO_LABEL)
    # Paddle drops the loss by the label's whole part, and normalizes by the label itself.
    return g.one("where", g.equal(g.trunc(label), ignored), g.full_like(loss, 0, x.dtype), loss)


_CHANGES: Changes = (
    (3_000_000, ("sigmoid_cross_entropy_with_logits",), _weighted_loss),
    (3_001_000, ("round",), _round),
    (3_001_000, COMPARISONS, functools.partial(compared, _is_near)),
    (3_002_000, ("grid_sample",), functools.partial(sampled_nearest, _away_from_zero)),
    (3_002_000, ("hardshrink",), _shrunk),
    (3_003_000, RESIZES, functools.partial(scaled_size, "float32")),
    (3_003_000, LINEAR, _to_one_item),
)
