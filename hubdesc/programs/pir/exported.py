"""The program of an inference export as a stored graph, with a train mode and names for its values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.programs.pir import forms
from hubdesc.programs.pir.codec import read_programs, write_graph
from hubdesc.programs.pir.lowering import is_float, lower
from hubdesc.programs.pir.norms import statistic_names
from hubdesc.programs.pir.operators import OPERATORS, STRUCTURAL
from hubdesc.programs.pir.program import Argument, Graph, Step, with_arguments
from hubdesc.programs.pir.source import POINT, Operation, Region, Value

SIGNATURE = "forward"

# An export marks each batch norm as holding its statistics, whether or not its author did.
_IN_TRAINING: Mapping[str, Mapping[str, Argument]] = {
    "batch_norm": {"is_test": False, "use_global_stats": False},
    "dropout": {"is_test": False},
    "rnn": {"is_test": False},
    "rrelu": {"is_test": False},
}


def lower_export(
    region: Region, inputs: Sequence[Value], outputs: Sequence[Value], stored: Mapping[str, Value]
) -> StoredGraph:
    """An operator outside the sets stays in the graph, as a step that `to_layer` and `verify` name."""
    if not _records_gradients(region):
        for value in (*inputs, *stored.values(), *(v for op in region.operations for v in op.results)):
            value.stop_gradient = True  # only a step that reads a learning value is ever cut off
    program, _ = lower(
        Region(region.arguments, list(_with_points(region, inputs))),
        [(value, False) for value in inputs],
        outputs,
        {name: (value, False) for name, value in stored.items()},
    )
    train = replace(program, body=with_arguments(program.body, _in_training))
    return write_graph(Graph({SIGNATURE: {"eval": program, "train": train}}, is_export=True))


def statistics(graph: StoredGraph) -> set[str]:
    """The stored names of the batch norms' and the quantizers' running values."""
    return statistic_names(read_programs(graph))


def _records_gradients(region: Region) -> bool:
    """Whether its flags show the author's `no_grad`, and not the exporter's or that of Paddle's quantizer."""
    computed = [op for op in region.operations if op.name not in forms.BOUNDARIES]
    if any(op.name.endswith("quantize_linear") for op in computed):
        return False
    return not all(value.stop_gradient for op in computed for value in op.results if is_float(value))


def _in_training(step: Step) -> Mapping[str, Argument]:
    return _IN_TRAINING.get(step.operator, {})


def _with_points(region: Region, inputs: Sequence[Value]) -> Iterator[Operation]:
    """Names each result that is computed from an input: conv2d_3, and topk_0:1 for a further result."""
    computed, counts = set(inputs), Counter[str]()
    for op in region.operations:
        if op.name == "pd_op.sync_batch_norm_":  # the same on one device, and it has no kernel for a CPU
            op = replace(op, name="pd_op.batch_norm_")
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
