"""The rule of each operator that ONNX has a counterpart for. The others are spelled in these, or refused."""

from __future__ import annotations

from collections.abc import Mapping

from hubdesc.graph.onnx.rules import arithmetic, control, detection, images, layers, reductions, tensors
from hubdesc.graph.onnx.rules.common import Rule

RULES: Mapping[str, Rule] = {
    operator: rule
    for family in (arithmetic, control, detection, images, layers, reductions, tensors)
    for operators, rule in family.RULES.items()
    for operator in operators.split()
}
