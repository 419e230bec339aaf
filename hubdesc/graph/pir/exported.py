"""The program of an inference export as a stored graph, with a train mode and names for its values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.graph.conventions import as_computed_by
from hubdesc.graph.modes import both_modes
from hubdesc.graph.operators import OPERATORS, STRUCTURAL
from hubdesc.graph.pir import forms
from hubdesc.graph.pir.lowering import is_float, lower
from hubdesc.graph.pir.source import POINT, Operation, Region, Value, all_operations
from hubdesc.graph.program import Argument, Graph, Step, with_arguments
from hubdesc.graph.stops import STOPPING
from hubdesc.graph.stored import write_graph

SIGNATURE = "forward"
# The norm is the same on one device, and has no kernel for a CPU. Nobody can take a print out of an export.
_RUN_AS = {"pd_op.sync_batch_norm_": "pd_op.batch_norm_", "pd_op.print": "pd_op.assign"}


def lower_export(
    region: Region,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    stored: Mapping[str, Value],
    release: int,
) -> StoredGraph:
    """An operator outside the table stays in the graph, as a step that `to_layer` and `verify` name."""
    for op in all_operations([region]):
        op.name = _RUN_AS.get(op.name, op.name)
    if not _records_gradients(region):
        for value in (*inputs, *stored.values(), *(v for op in region.operations for v in op.results)):
            value.stop_gradient = True  # only a step that reads a learning value is ever cut off
    program, _ = lower(
        Region(region.arguments, list(_with_points(region, inputs))),
        [(value, False) for value in inputs],
        outputs,
        {name: (value, False) for name, value in stored.items()},
    )
    program = as_computed_by(release, program)
    modes = both_modes(replace(program, body=with_arguments(program.body, _freed)))
    return write_graph(Graph({SIGNATURE: modes}, is_export=True))


def norms_of(region: Region, stored: Mapping[str, Value]) -> list[list[str]]:
    names = {value: name for name, value in stored.items()}
    norms = (op for op in all_operations([region]) if op.name.endswith(("batch_norm", "batch_norm_")))
    found = ([names.get(value, "") for value in op.operands[1:5] if value] for op in norms)
    return [each for each in found if len(each) > 2]


def may_stop_gradients(region: Region) -> bool:
    has_flags = _records_gradients(region)
    return any(
        forms.stored_name(op) in ("detach", *STOPPING)
        or (
            has_flags
            and any(is_float(result) and result.stop_gradient for result in op.results[:1])
            and any(operand and not operand.stop_gradient for operand in op.operands)
        )
        for op in all_operations([region])
    )


def _records_gradients(region: Region) -> bool:
    """Whether its flags show the author's `no_grad`, and not the exporter's or that of Paddle's quantizer."""
    computed = [op for op in region.operations if op.name not in forms.BOUNDARIES]
    if any(op.name.endswith("quantize_linear") for op in computed):
        return False
    return not all(value.stop_gradient for op in computed for value in op.results if is_float(value))


def _freed(step: Step) -> Mapping[str, Argument]:
    """An export marks each batch norm as holding its statistics, whether or not its author did."""
    is_marked = step.operator == "batch_norm" and step.arguments["use_global_stats"]
    return {"is_test": True, "use_global_stats": False, "trainable_statistics": False} if is_marked else {}


def _with_points(region: Region, inputs: Sequence[Value]) -> Iterator[Operation]:
    """Names each result that is computed from an input: conv2d_3, and topk_0:1 for a further result."""
    computed, counts = set(inputs), Counter[str]()
    for op in region.operations:
        yield op
        operator = forms.stored_name(op)
        if operator in ("shape", "shape64", "fetch") or (computed.isdisjoint(op.operands) and not op.regions):
            continue
        computed.update(op.results)
        shown = [value for value in op.results[: _results_shown(operator)] if value.shape is not None]
        for place, value in enumerate(shown):
            name = f"{operator}_{counts[operator]}" + (f":{place}" if place else "")
            yield Operation(POINT, [value], {"name": name})
        counts[operator] += bool(shown)


def _results_shown(operator: str) -> int | None:
    if operator in ("batch_norm", "einsum", "rms_norm", "rnn", "array_to_tensor"):  # the rest is scratch
        return 1
    return OPERATORS[operator].results if operator in OPERATORS and operator not in STRUCTURAL else None
