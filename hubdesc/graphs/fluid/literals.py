"""The numbers in small tensors, as far as they are known while Paddle traces the layer.

Paddle forgets a size that passes through a tensor, and some of its operators refuse an unknown one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from hubdesc.graphs.fluid.kernels.common import Settings, dense, is_float
from hubdesc.graphs.fluid.kernels.creation import fill_value, listed_values
from hubdesc.programs.fluid.graph import DTYPES
from hubdesc.programs.fluid.plan import Step

_MOST = 9  # Paddle's highest rank
_KEEP_NUMBERS = frozenset({"assign", "concat", "reshape2", "squeeze2", "stack", "unsqueeze2"})


def numbers_in(
    step: Step, op: Settings, values: Mapping[str, Any], known: Mapping[str, list[Any]]
) -> list[Any]:
    """Those of the step's result, with None for one that is not known. Empty where nothing is."""
    if step.type == "assign_value" and math.prod(op.shape) <= _MOST:
        return list(np.array(listed_values(op), DTYPES[op.dtype]).tolist())
    if step.type == "fill_constant" and not step.computed and math.prod(op.shape) <= _MOST:
        return [fill_value(op)] * int(math.prod(op.shape))
    names = step.inputs[0] if step.inputs else ()
    if step.type == "shape":
        return [None if size < 0 else size for size in dense(values[names[0]]).shape]
    if not names or not all(name in known and values[name].ndim <= 1 for name in names):
        return []
    numbers = list(chain.from_iterable(known[name] for name in names))
    if step.type == "slice" and all(type(bound) is int for bound in (*op.starts, *op.ends)):
        return numbers[op.starts[0] : op.ends[0]]
    is_widened = step.type == "cast" and DTYPES[op.out_dtype] == "int64" and not is_float(values[names[0]])
    is_in_order = step.type != "stack" or len(numbers) == len(names)
    return numbers if is_widened or (step.type in _KEEP_NUMBERS and is_in_order) else []
