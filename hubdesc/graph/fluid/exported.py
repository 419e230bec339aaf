"""The graph of an inference export, made fit to store and to train."""

from __future__ import annotations

from collections.abc import Mapping

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.graph.fluid.source import FluidGraph, drop_call_stacks, parse_program, parse_writer, rename
from hubdesc.graph.fluid.support import BATCH_NORMS, PADDLE2, PROGRAM
from hubdesc.graph.stops import STOPPING

_NORM_SLOTS = ("Mean", "Variance", "Scale", "Bias")
_CONSTANTS: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(BATCH_NORMS, ("Mean", "Variance")),
    "spectral_norm": ("U", "V"),
    "quantize_linear": ("Scale", "ZeroPoint", "InAccum", "InState"),
    "dequantize_linear": ("Scale", "ZeroPoint", "InAccum", "InState"),
    "fake_quantize_dequantize_moving_average_abs_max": ("InScale", "InAccum", "InState"),
    "fake_quantize_moving_average_abs_max": ("InScale", "InAccum", "InState"),
    "fake_quantize_range_abs_max": ("InScale", "Iter"),
    "fake_dequantize_max_abs": ("Scale",),
    "fake_channel_wise_dequantize_max_abs": ("Scales",),
    "moving_average_abs_max_scale": ("InAccum", "InState"),
}


def stored_export(data: bytes, names: Mapping[str, str]) -> StoredGraph:
    """The graph without the writer's paths, with the variables in `names` renamed."""
    program = parse_program(data)
    drop_call_stacks(program)
    for op in (op for block in program.blocks for op in block.ops if op.type in BATCH_NORMS):
        # Exporting sets use_global_stats on every norm, so it does not tell which ones the author held.
        if any(attr.name == "use_global_stats" and attr.b for attr in op.attrs):
            for attr in op.attrs:
                if attr.name in ("use_global_stats", "trainable_statistics"):
                    attr.b = False
    if any(old != new for old, new in names.items()):
        rename(program, lambda name: names.get(name, name))
    parts = {PROGRAM: program.SerializeToString(deterministic=True)}
    writer = parse_writer(data)
    if writer.version.version >= 2_000_000 or writer.HasField("op_version_map"):
        return StoredGraph("fluid", parts, PADDLE2)
    return StoredGraph("fluid", parts)


def is_training_program(graph: FluidGraph) -> bool:
    """Whether the graph has gradient or optimizer operators."""
    ops = (op for block in graph.blocks for op in block.ops)
    return any(op.type.endswith("_grad") or "ParamOut" in op.outputs for op in ops)


def constants(graph: FluidGraph) -> set[str]:
    """The variables that no optimizer may change: statistics, quantization scales and the like."""
    ops = [op for block in graph.blocks for op in block.ops]
    read = {name for op in ops for slot in _CONSTANTS.get(op.type, ()) for name in op.inputs.get(slot, ())}
    return read | {name for op in ops for name in op.outputs.get("OutScale", ())}


def norms_of(graph: FluidGraph) -> list[list[str]]:
    norms = (op for block in graph.blocks for op in block.ops if op.type in BATCH_NORMS)
    found = ([name for slot in _NORM_SLOTS for name in op.inputs.get(slot, ())] for op in norms)
    return [names for names in found if len(names) > 2]


def may_stop_gradients(graph: FluidGraph) -> bool:
    kinds = {op.type for block in graph.blocks for op in block.ops}
    return "share_data" in kinds or not kinds.isdisjoint(STOPPING)
