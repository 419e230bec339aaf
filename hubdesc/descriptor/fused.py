"""Which slices of tensor-parallel layers may hold several weights in one, such as query, key and value.

If each rank splits its own slice into those, two ranks store `q0 k0 v0 q1 k1 v1`, which any other number
misreads. If the slices are laid out head by head, the order suits all. Only the layer's code knows which.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from hubdesc.descriptor.manifest import Cut, Division
from hubdesc.descriptor.patterns import layer_of
from hubdesc.descriptor.specs import Description, stored_tensors

_FUSED = re.compile(
    r"qkv|query_?key|key_?value|gate_?(and_)?up|up_?gate|fused"
    r"|(?<![a-z])(w?kv|qk|q_k_v|c_attn|w_pack|in_proj|w1[23])(?![a-z0-9])",
    re.IGNORECASE,
)


def fused_names(cuts: Mapping[str, Cut], shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """`shapes` are the whole ones, in the model's order. A layer's bias and adapter go with its weight."""
    sliced = {name: cuts[name].grid for name in shapes if name in cuts and _is_a_slice(cuts[name])}
    layers = set()
    row = None  # the next weight that is cut into rows
    for name, grid in reversed(sliced.items()):
        if len(grid) == len(shapes[name]) == 2 and grid[0] > 1:
            row = name
        elif row and len(grid) == len(shapes[name]) == 2 and _is_split_before(name, row, shapes):
            layers.add(layer_of(name))
    return [name for name in sliced if layer_of(name) in layers or _is_named_so(name)]


def stored_fused(desc: Description, division: Division | None) -> list[str]:
    if division is None or not division.cuts:
        return []
    return fused_names(division.cuts, {name: shape for name, (shape, _) in stored_tensors(desc).items()})


def _is_a_slice(cut: Cut) -> bool:
    """With more axes, query, key and value have one of their own."""
    return cut.by_layer and not cut.gathered and len(cut.grid) <= 2 and max(cut.grid, default=1) > 1


def _is_split_before(column: str, row: str, shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """A column-parallel layer feeds a row-parallel one. If it gives more than that takes, it is split."""
    are_a_pair = layer_of(layer_of(column)) == layer_of(layer_of(row)) or shapes[column][0] == shapes[row][1]
    return are_a_pair and shapes[column][1] > shapes[row][0]


def _is_named_so(name: str) -> bool:
    return any(map(_FUSED.search, name.split(".")[-2:]))
