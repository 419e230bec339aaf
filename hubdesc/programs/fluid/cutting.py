"""The inner values of a Fluid graph, and the part of it that some of them need. Needs no Paddle."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import Signature, TensorSpec, stored_tensors
from hubdesc.errors import DecodeError
from hubdesc.programs.fluid.graph import FluidGraph, parse_program
from hubdesc.programs.fluid.plan import Plan, Step, all_steps, compile_graph, plan_signature, undefined
from hubdesc.programs.fluid.support import PROGRAM, read_graph
from hubdesc.programs.narrowing import narrowed
from hubdesc.wire import fluid_pb2

_SEE_ONLY_SIZES = frozenset(
    {"shape", "size", "fill_any_like", "fill_zeros_like", "fill_constant_batch_size_like"}
)


def cut_points(graph: StoredGraph, desc: ModuleDesc) -> dict[str, TensorSpec]:
    """The tensors that depend on the inputs' values, and the outputs. Each has its last value."""
    parsed = read_graph(graph)
    return _points(parsed, compile_graph(parsed), desc)


def cut(graph: StoredGraph, desc: ModuleDesc, outputs: Sequence[str]) -> tuple[StoredGraph, ModuleDesc]:
    """`outputs` are cut points. What comes after them is dropped, so it need not be supported."""
    parsed = read_graph(graph)
    steps = compile_graph(parsed)
    points = _points(parsed, steps, desc)
    offered, plan = _planned(steps, desc, tuple(outputs))
    used = set(outputs).union(*(step.reads for step in plan.steps))
    inputs = tuple(spec for spec in offered if spec.name in used)
    signature = Signature(inputs=inputs, outputs=tuple(points[name] for name in outputs))
    program = _pruned(graph.parts[PROGRAM], parsed, plan, signature)

    everywhere = used.union(*(step.reads | step.writes for step in all_steps(plan.steps)))
    smaller = narrowed(desc, desc.default_signature or "default", signature, plan.stored)
    tensors = stored_tensors(smaller)
    variables = {name: v for name, v in smaller.variables.items() if name in everywhere or name in tensors}
    return replace(graph, parts={PROGRAM: program}), replace(smaller, variables=variables)


def _stored(desc: ModuleDesc) -> set[str]:
    return {*stored_tensors(desc), *desc.ties}


def _all_inputs(desc: ModuleDesc) -> tuple[TensorSpec, ...]:
    return tuple({spec.name: spec for each in desc.signatures.values() for spec in each.inputs}.values())


def _points(graph: FluidGraph, steps: Sequence[Step], desc: ModuleDesc) -> dict[str, TensorSpec]:
    varying = {spec.name for spec in _all_inputs(desc)}
    results = {spec.name for each in desc.signatures.values() for spec in each.outputs}
    known, points = varying | _stored(desc), dict[str, TensorSpec]()
    tags: set[str] = set()  # Paddle 1.6 declares a CRF's integers as floats, and so an output's copy of them
    for step in steps:
        if step.type == "crf_decoding" or (step.type == "scale" and step.reads <= tags):
            tags |= step.writes
        fresh = step.writes - known
        if undefined(step, known):
            known -= fresh  # no signature feeds it
            continue
        if step.type not in _SEE_ONLY_SIZES and not varying.isdisjoint(step.reads):
            varying |= step.writes
        for name in dict.fromkeys([*chain(*step.outputs), *sorted(step.writes)]):
            variable = graph.blocks[0].variables.get(name)
            # What a branch sets has a value only once the graph has selected it.
            is_set = step.type != "conditional_block" or name not in fresh or name in results
            if variable and variable.dtype and is_set and (name in varying or name in results):
                points.pop(name, None)
                points[name] = TensorSpec(
                    name, name, variable.shape, "int64" if name in tags else variable.dtype
                )
    return points


def _planned(
    steps: Sequence[Step], desc: ModuleDesc, outputs: tuple[str, ...]
) -> tuple[tuple[TensorSpec, ...], Plan]:
    """The inputs of the first signature that can compute `outputs`, the default first, or else of all."""

    def plan(inputs: tuple[TensorSpec, ...]) -> Plan:
        return plan_signature("cut", steps, tuple(spec.name for spec in inputs), outputs, _stored(desc))

    for name in sorted(desc.signatures, key=lambda name: name != (desc.default_signature or "default")):
        with contextlib.suppress(DecodeError):
            return desc.signatures[name].inputs, plan(desc.signatures[name].inputs)
    return _all_inputs(desc), plan(_all_inputs(desc))


def _pruned(data: bytes, graph: FluidGraph, plan: Plan, signature: Signature) -> bytes:
    """Every block keeps its number, because the descriptor's names for inner variables hold it."""
    fed = {spec.name for spec in signature.inputs}
    kept = {step.place for step in all_steps(plan.steps)}
    for at, op in enumerate(graph.blocks[0].ops):
        if op.type == "feed" and fed.intersection(op.outputs.get("Out", ())):
            kept.add((0, at))
    ops = [graph.blocks[block].ops[at] for block, at in kept]
    names = fed.union((spec.name for spec in signature.outputs), *(op.reads for op in ops))
    names.update(name for op in ops for slot in op.outputs.values() for name in slot)
    return _with_only(parse_program(data), kept, names).SerializeToString(deterministic=True)


def _with_only(
    program: fluid_pb2.ProgramDesc, places: Collection[tuple[int, int]], names: Collection[str]
) -> fluid_pb2.ProgramDesc:
    blocks = [
        fluid_pb2.BlockDesc(
            idx=block.idx,
            parent_idx=block.parent_idx,
            vars=[variable for variable in block.vars if variable.name in names],
            ops=[op for at, op in enumerate(block.ops) if (block.idx, at) in places],
        )
        for block in program.blocks
    ]
    del program.blocks[:]
    program.blocks.extend(blocks)
    return program
