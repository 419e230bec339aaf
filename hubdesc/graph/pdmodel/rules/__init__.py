"""The rules that write the graph's operators as those of Paddle 2."""

from collections.abc import Mapping

from hubdesc.graph.pdmodel.rules import (
    arithmetic,
    control,
    detection,
    images,
    indexing,
    layers,
    plain,
    tensors,
)
from hubdesc.graph.pdmodel.writer import Rule

_ALL = {
    **plain.RULES,
    **arithmetic.RULES,
    **tensors.RULES,
    **indexing.RULES,
    **layers.RULES,
    **images.RULES,
    **detection.RULES,
    **control.RULES,
}
RULES: Mapping[str, Rule] = _ALL | {
    operator: tensors.widened(_ALL[operator], names.split()) for operator, names in tensors.WIDENED.items()
}
