"""What a Fluid graph has that no rule can honour."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.errors import DecodeError
from hubdesc.graph.fluid.rules import RULES
from hubdesc.graph.fluid.source import FluidGraph, Operator, parse_graph
from hubdesc.graph.program import MAX_BLOCK_DEPTH

Place = tuple[int, int]  # a block's index, and an operator's within it

PROGRAM = "program.pb"
PADDLE2 = 2  # the version of a stored graph that Paddle 2 or later wrote
CONTROL_FLOW = frozenset({"while", "conditional_block"})
BATCH_NORMS = frozenset({"batch_norm", "sync_batch_norm"})
_MOVING_STATISTICS = {"MeanOut": "Mean", "VarianceOut": "Variance"}


def read_program(graph: StoredGraph) -> FluidGraph:
    if PROGRAM not in graph.parts:
        raise DecodeError(f"the Fluid graph has no {PROGRAM}")
    return parse_graph(graph.parts[PROGRAM], paddle2=graph.version >= PADDLE2)


def objections(graph: FluidGraph) -> dict[Place, set[str]]:
    """Each operator, attribute value or optional input that cannot run, by the operator that has it."""
    ops = dict(reachable_operators(graph))
    stored = {name for block in graph.blocks for name, v in block.variables.items() if v.persistable}
    pairs = [(place, f"{op.type} {why}".rstrip()) for place, op in ops.items() for why in _objections(op)]
    found: dict[Place, set[str]] = {}
    for place, feature in chain(
        pairs, _uncomputed_outputs(ops), _lasting_state(ops, stored), _nested_lod(ops, graph)
    ):
        found.setdefault(place, set()).add(feature)
    return found


def reachable_operators(graph: FluidGraph, block: int = 0) -> Iterator[tuple[Place, Operator]]:
    """In the order of a first run. The blocks must form a tree."""
    return _reachable(graph, block, 0, set())


def _reachable(
    graph: FluidGraph, block: int, depth: int, entered: set[int]
) -> Iterator[tuple[Place, Operator]]:
    if depth > MAX_BLOCK_DEPTH:
        raise DecodeError(f"the blocks of the Fluid graph nest more than {MAX_BLOCK_DEPTH} deep")
    for at, op in enumerate(graph.blocks[block].ops):
        yield (block, at), op
        if "sub_block" in op.attrs:
            inner = op.attrs["sub_block"]
            exists = type(inner) is int and 0 < inner < len(graph.blocks)
            if not exists or graph.blocks[inner].parent != block or inner in entered:
                raise DecodeError(f"{op.type} in block {block} of the Fluid graph has no block of its own")
            entered.add(inner)
            yield from _reachable(graph, inner, depth + 1, entered)


def _objections(op: Operator) -> Iterator[str]:
    if op.type in RULES:
        yield from RULES[op.type].objections(op)
    elif op.type not in ("feed", "fetch"):
        yield ""
    if op.type in BATCH_NORMS:
        for output, source in _MOVING_STATISTICS.items():
            if op.outputs.get(output) not in (None, (), op.inputs.get(source)):
                yield f"with a {output} other than its {source}"


def _uncomputed_outputs(ops: Mapping[Place, Operator]) -> Iterator[tuple[Place, str]]:
    """By-products, such as a dropout's mask, on which something else depends."""
    read = {name for op in ops.values() if op.type not in CONTROL_FLOW for name in op.reads}
    for place, op in ops.items():
        if op.type in RULES and op.type not in CONTROL_FLOW:
            computed = {slot.name for slot in RULES[op.type].outputs}
            for slot, names in op.outputs.items():
                # Moving statistics and scales are updated in place, and only by training.
                if slot not in computed and read.intersection(names).difference(op.reads):
                    yield place, f"{op.type} with its output {slot} in use"


def _lasting_state(ops: Mapping[Place, Operator], persistable: set[str]) -> Iterator[tuple[Place, str]]:
    """Stored variables that one call would change for the next."""
    stored = set(persistable)
    read: set[str] = set()
    for place, op in ops.items():
        if op.type in RULES:
            read.update(op.reads)
            for slot in RULES[op.type].outputs:
                for name in stored.intersection(op.outputs.get(slot.name, ())):
                    if place[0] or name in read:
                        yield place, f"{op.type} changing the stored variable {name!r}"
                    # Authors marked results as persistable to keep Fluid from reusing their memory.
                    stored.remove(name)


def _nested_lod(ops: Mapping[Place, Operator], graph: FluidGraph) -> Iterator[tuple[Place, str]]:
    for place, op in ops.items():
        for name in op.outputs.get("Out", ()) if op.type == "feed" else ():
            variable = graph.blocks[0].variables.get(name)
            if variable and variable.lod_level > 1:
                yield place, f"the input {name!r} with {variable.lod_level} levels of LoD"
