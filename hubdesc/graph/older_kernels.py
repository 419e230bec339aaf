"""Operators that an older Paddle's kernels compute otherwise, spelled so that it gives what the graph means.

This is the way back from `conventions`. A step of unknown type, as in an old module, stays as it is.
"""

from __future__ import annotations

import functools
from typing import Any

from hubdesc.graph import conventions
from hubdesc.graph.building import Builder, Value
from hubdesc.graph.program import Program
from hubdesc.graph.spellings import SPELLINGS
from hubdesc.graph.spellings.common import rounded_to_even, to_even


def for_kernels_of(release: int, program: Program) -> Program:
    """`release` is the installed Paddle's, such as 3_000_000."""
    return conventions.with_changes(_CHANGES, release, program)


def _if_typed(respelling: conventions.Respelling, g: Builder, step: Any) -> Value | None:
    return None if None in step.x.type else respelling(g, step)


def _round(g: Builder, step: Any) -> Value | None:
    return rounded_to_even(g, step.x, step.decimals) if step.x.is_float else None


def _of_integers(g: Builder, step: Any) -> Value | None:
    """They became floats."""
    return g.one("assign", step.x) if "int" in step.x.dtype else None


def _rank(g: Builder, step: Any) -> Value:
    """It was an int32."""
    return g.one("cast", g.matrix_rank_atol_rtol(step.x, step.atol, step.rtol, step.hermitian), "int64")


def _is_equal(g: Builder, x: Value, y: Value) -> Value:
    return g.one("logical_and", g.less_equal(x, y), g.greater_equal(x, y))


_CHANGES: conventions.Changes = tuple(
    (release, operators, functools.partial(_if_typed, respelling))
    for release, operators, respelling in (
        (3_001_000, ("round",), _round),
        (3_001_000, ("matrix_rank_atol_rtol",), _rank),
        (3_001_000, conventions.COMPARISONS, functools.partial(conventions.compared, _is_equal)),
        (3_002_000, ("grid_sample",), functools.partial(conventions.sampled_nearest, to_even)),
        (3_002_000, ("hardshrink",), SPELLINGS["hardshrink"]),
        (3_003_000, ("ceil", "floor"), _of_integers),
        (3_003_000, conventions.RESIZES, functools.partial(conventions.scaled_size, "float64")),
        (
            3_003_000,
            conventions.LINEAR,
            lambda g, step: SPELLINGS[step.operator](g, step) if conventions.may_leave_one(step) else None,
        ),
    )
)
