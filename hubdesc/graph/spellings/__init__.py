"""Operators written exactly in simpler ones, for a back end that has no rule for them.

A spelling takes a Builder and the step's arguments by name. It never relies on a declared size, but for that
of a weight, and raises a ValueError for what it cannot express.
"""

from __future__ import annotations

from collections.abc import Mapping

from hubdesc.graph.spellings import formulas, images, layers, shapes
from hubdesc.graph.spellings.common import Spelling

SPELLINGS: Mapping[str, Spelling] = {
    **formulas.SPELLINGS,
    **images.SPELLINGS,
    **layers.SPELLINGS,
    **shapes.SPELLINGS,
}
