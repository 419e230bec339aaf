"""Which of a graph's weights are a quantizer's integer codes, and mean nothing without their scales."""

from __future__ import annotations

import re

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.graph.program import Program, all_steps, slots_in
from hubdesc.graph.reading import read_graph

_SIGNS = (b"dequant", b"_quant_scale", b"weight_only_linear", b"llm_int8_linear")
_DECODING = re.compile(
    r"dequantize_(linear|abs_max|log)|weight_dequantize|lookup_table_dequant"
    r"|fake_(channel_wise_)?dequantize_max_abs"
)
# A frozen graph multiplies the codes, and decodes the product.
_PRODUCT = re.compile(r"(depthwise_)?conv[23]d(_transpose)?|mul|matmul(_v2|_with_flatten)?|linear(_v2)?|fc")
_KEEPING = re.compile(r"alias|assign|cast|detach|flatten|reshape(_v1)?|transpose|squeeze|unsqueeze")
_OPERANDS = ("x", "y", "input", "filter", "weight")


def coded_weights(graph: StoredGraph | None, desc: ModuleDesc) -> set[str]:
    """Their names in the descriptor. A weight that the graph itself quantizes is a true one."""
    if graph is None or not any(sign in part for part in graph.parts.values() for sign in _SIGNS):
        return set()
    stored = stored_tensors(desc)
    integers = {name for name, (_, dtype) in stored.items() if "int" in dtype}
    coded = {
        name
        for modes in read_graph(graph, desc).programs.values()
        for name in _coded(modes["eval"], integers)
    }
    return {name for name in (*stored, *desc.ties) if name in coded or desc.ties.get(name) in coded}


def _coded(program: Program, integers: set[str]) -> set[str]:
    decoded: set[int] = set()
    factors: set[int] = set()
    with_own_scales: set[int] = set()
    for step in reversed(list(all_steps(program.body))):
        feature = str(step.arguments.get("feature", step.operator))
        operator = feature.partition(" ")[0]
        operands = list(slots_in(map(step.arguments.get, _OPERANDS)))
        if step.operator == "unsupported":  # a decoder's scales follow its codes
            operands = list(slots_in(step.arguments.values()))[: 1 if "dequant" in operator else 2]
        if _DECODING.fullmatch(operator) and not step.arguments.get("only_observer"):
            decoded.update(operands)
        elif _KEEPING.fullmatch(operator):
            for found in (decoded, factors):
                if not found.isdisjoint(step.results):
                    found.update(operands)
        elif _PRODUCT.fullmatch(operator) and not decoded.isdisjoint(step.results):
            factors.update(operands)
        elif "quantize_weight_bits" in feature or operator.endswith("_linear"):
            with_own_scales.update(operands)
    return {
        name
        for name, slot in program.tensors.items()
        if slot in decoded or slot in factors or (slot in with_own_scales and name in integers)
    }
