"""What a stored graph needs that hubdesc refuses or lacks. Reads without Paddle."""

from __future__ import annotations

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.programs.pir.codec import read_programs
from hubdesc.programs.pir.operators import OPERATORS
from hubdesc.programs.pir.program import Programs, operators_used


def unsupported_features(graph: StoredGraph) -> list[str]:
    """The operators outside the allow-list, in any block. A malformed graph is a `DecodeError`."""
    return unlisted_operators(read_programs(graph))


def unlisted_operators(programs: Programs) -> list[str]:
    return sorted(operators_used(programs) - OPERATORS.keys())
