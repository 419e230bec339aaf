"""Paddle's own names for parameters, such as `layer_norm_3.b_0`: a kind, the layer's number and a part."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping

_LOADED = "loaded"
_ADDED = re.compile(rf"^{_LOADED}_\d+\.|_deepcopy_\d+")
_NAME = re.compile(r"(.*?)_(\d+)(\.[wb]_\d+)?", re.DOTALL)


def renumbered(names: Mapping[str, str], fresh: Callable[[str], str] | None = None) -> dict[str, str]:
    """The same kinds and parts. Each kind counts from 0, or takes its numbers from `fresh`.

    `fresh` also makes a name without a number unique, by a prefix, since rules often test its end.
    """
    counts: Counter[str] = Counter()

    def counted(kind: str) -> str:
        counts[kind] += 1
        return f"{kind}_{counts[kind] - 1}"

    layers: dict[tuple[str, str], tuple[str, set[str]]] = {}  # the new name, and the parts that it has
    result = {}
    for key, given in names.items():
        name = _ADDED.sub("", given)
        if not (found := _NAME.fullmatch(name)):
            result[key] = f"{fresh(_LOADED)}.{name}" if fresh else name
            continue
        kind, number, part = found.groups("")
        if (kind, number) not in layers or part in layers[kind, number][1]:
            layers[kind, number] = (fresh or counted)(kind), set()
        layer, parts = layers[kind, number]
        parts.add(part)
        result[key] = layer + part
    return result
