"""Which of a graph's weights are a quantizer's integer codes, and mean nothing without their scales."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import stored_tensors

_SIGNS = (b"dequant", b"_quant_scale", b"weight_only_linear", b"llm_int8_linear")
_DECODING = re.compile(
    r"dequantize_(linear|abs_max|log)|weight_dequantize|lookup_table_dequant"
    r"|fake_(channel_wise_)?dequantize_max_abs"
)
# A frozen graph multiplies the codes, and decodes the product.
_PRODUCT = re.compile(r"(depthwise_)?conv[23]d(_transpose)?|mul|matmul(_v2|_with_flatten)?|linear(_v2)?|fc")
_KEEPING = re.compile(r"assign|cast|detach|(reshape|transpose|squeeze|unsqueeze)2?")
_OPERANDS = ("x", "y", "w", "input", "filter", "weight")


class _Use(NamedTuple):
    """An operator of either kind of graph. A stored tensor goes by its name."""

    operator: str
    operands: list[str | int]
    results: list[str | int]
    settings: Mapping[str, object]


def coded_weights(graph: StoredGraph | None, desc: ModuleDesc) -> set[str]:
    """Their names in the descriptor. A weight that the graph itself quantizes is a true one."""
    if graph is None or not any(sign in part for part in graph.parts.values() for sign in _SIGNS):
        return set()
    stored = stored_tensors(desc)
    integers = {name for name, (_, dtype) in stored.items() if "int" in dtype}
    coded: set[str | int] = set()
    for uses in _programs(graph):
        decoded: set[str | int] = set()
        factors: set[str | int] = set()
        for use in reversed(uses):
            if _DECODING.fullmatch(use.operator) and not use.settings.get("only_observer"):
                decoded.update(use.operands)
            elif _KEEPING.fullmatch(use.operator):
                for found in (decoded, factors):
                    if not found.isdisjoint(use.results):
                        found.update(use.operands)
            elif _PRODUCT.fullmatch(use.operator) and not decoded.isdisjoint(use.results):
                factors.update(use.operands)
            elif "quantize_weight_bits" in use.settings or use.operator.endswith("_linear"):
                coded.update(integers.intersection(use.operands))  # the operator has the scales itself
        coded |= decoded | factors
    return {name for name in (*stored, *desc.ties) if name in coded or desc.ties.get(name) in coded}


def _programs(graph: StoredGraph) -> Iterator[list[_Use]]:
    if graph.format == "fluid":
        yield list(_fluid_uses(graph))
    elif graph.format == "pir":
        yield from _pir_uses(graph)


def _fluid_uses(graph: StoredGraph) -> Iterator[_Use]:
    from hubdesc.programs.fluid.support import reachable_operators, read_graph

    for _, op in reachable_operators(read_graph(graph)):
        operands = (names for slot, names in op.inputs.items() if slot.lower() in _OPERANDS)
        results = op.outputs.values()
        yield _Use(op.type, [n for ns in operands for n in ns], [n for ns in results for n in ns], op.attrs)


def _pir_uses(graph: StoredGraph) -> Iterator[list[_Use]]:
    from hubdesc.programs.pir.codec import read_programs
    from hubdesc.programs.pir.program import all_steps, slots_in

    for modes in read_programs(graph).values():
        names = {slot: name for name, slot in modes["eval"].tensors.items()}
        uses = []
        for step in all_steps(modes["eval"].body):
            operator = step.operator.partition(" ")[0]
            slots = list(slots_in(map(step.arguments.get, _OPERANDS)))
            if "operands" in step.arguments:  # outside the sets; a decoder's scales follow its codes
                slots = list(slots_in(step.arguments.values()))[: 1 if "dequant" in operator else 2]
            uses.append(_Use(operator, [names.get(s, s) for s in slots], list(step.results), step.arguments))
        yield uses
