"""Whether hubdesc can run a Fluid graph, told without Paddle."""

from __future__ import annotations

from collections.abc import Iterator

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.errors import DecodeError
from hubdesc.programs.fluid.graph import FluidGraph, Operator, parse_graph
from hubdesc.programs.fluid.operators import OPERATORS

PROGRAM = "program.pb"
PADDLE2 = 2  # the version of a stored graph that Paddle 2 or later wrote
CONTROL_FLOW = frozenset({"while", "conditional_block"})
BATCH_NORMS = frozenset({"batch_norm", "sync_batch_norm"})
_DEEPEST_BLOCK = 32
_MOVING_STATISTICS = {"MeanOut": "Mean", "VarianceOut": "Variance"}


def unsupported_features(graph: StoredGraph) -> list[str]:
    """Each operator, attribute value or optional input of the graph that hubdesc cannot run, once."""
    return unsupported_in(read_graph(graph))


def read_graph(graph: StoredGraph) -> FluidGraph:
    if PROGRAM not in graph.parts:
        raise DecodeError(f"the Fluid graph has no {PROGRAM}")
    return parse_graph(graph.parts[PROGRAM], paddle2=graph.version >= PADDLE2)


def unsupported_in(graph: FluidGraph) -> list[str]:
    ops = reachable_operators(graph)
    found = {f"{op.type} {objection}".rstrip() for _, op in ops for objection in _objections(op)}
    known = [(block, op) for block, op in ops if op.type in OPERATORS]
    stored = {name for block in graph.blocks for name, v in block.variables.items() if v.persistable}
    found.update(_uncomputed_outputs([op for _, op in ops], stored), _lasting_state(known, stored))
    for name in (name for _, op in ops if op.type == "feed" for name in op.outputs.get("Out", ())):
        variable = graph.blocks[0].variables.get(name)
        if variable and variable.lod_level > 1:
            found.add(f"the input {name!r} with {variable.lod_level} levels of LoD")
    return sorted(found)


def reachable_operators(graph: FluidGraph) -> list[tuple[int, Operator]]:
    """Operators in the order of a first run, each with the index of its block. Blocks must form a tree."""
    return list(_reachable(graph, 0, 0, set()))


def _reachable(
    graph: FluidGraph, block: int, depth: int, entered: set[int]
) -> Iterator[tuple[int, Operator]]:
    if depth > _DEEPEST_BLOCK:
        raise DecodeError(f"the blocks of the Fluid graph nest more than {_DEEPEST_BLOCK} deep")
    for op in graph.blocks[block].ops:
        yield block, op
        if "sub_block" in op.attrs:
            inner = op.attrs["sub_block"]
            exists = type(inner) is int and 0 < inner < len(graph.blocks)
            if not exists or graph.blocks[inner].parent != block or inner in entered:
                raise DecodeError(f"{op.type} in block {block} of the Fluid graph has no block of its own")
            entered.add(inner)
            yield from _reachable(graph, inner, depth + 1, entered)


def _objections(op: Operator) -> Iterator[str]:
    if op.type in OPERATORS:
        yield from OPERATORS[op.type].objections(op)
    elif op.type not in ("feed", "fetch"):
        yield ""
    if op.type in BATCH_NORMS:
        for output, source in _MOVING_STATISTICS.items():
            if op.outputs.get(output) not in (None, (), op.inputs.get(source)):
                yield f"with a {output} other than its {source}"


def _uncomputed_outputs(ops: list[Operator], stored: set[str]) -> Iterator[str]:
    """By-products, such as a dropout's mask, on which something else depends."""
    read = {name for op in ops if op.type not in CONTROL_FLOW for name in op.reads}
    for op in ops:
        if op.type in OPERATORS and op.type not in CONTROL_FLOW:
            computed = {slot.name for slot in OPERATORS[op.type].outputs}
            # Moving statistics and scales are updated in place, and only by training.
            moving = stored.intersection(op.reads)
            for slot, names in op.outputs.items():
                if slot not in computed and read.intersection(names) - moving:
                    yield f"{op.type} with its output {slot} in use"


def _lasting_state(ops: list[tuple[int, Operator]], persistable: set[str]) -> Iterator[str]:
    """Stored variables that one call would change for the next."""
    stored = set(persistable)
    read: set[str] = set()
    for block, op in ops:
        read.update(op.reads)
        for slot in OPERATORS[op.type].outputs:
            for name in stored.intersection(op.outputs.get(slot.name, ())):
                if block or name in read:
                    yield f"{op.type} changing the stored variable {name!r}"
                # Authors marked results as persistable to keep Fluid from reusing their memory.
                stored.remove(name)
