"""What the reader needs of an export's graph, in either of Paddle's formats."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.specs import Signature, TensorSpec
from hubdesc.errors import UnsupportedError
from hubdesc.formats.weight_files import weight_variables, whole_graph
from hubdesc.graph.fluid import exported as exports
from hubdesc.graph.pir import exported
from hubdesc.graph.pir.paddle_json import is_paddle_json, parse_json
from hubdesc.graph.pir.source import Value


@dataclass(frozen=True)
class ExportedGraph:
    """Tensors have their internal names, in the order of their first use. `stored` takes other names."""

    tensors: Mapping[str, TensorSpec]
    trainable: Mapping[str, bool]  # as far as the graph tells
    signature: Signature
    is_training_program: bool
    taken_names: Collection[str]
    stored: Callable[[Mapping[str, str]], StoredGraph]


def parse_export(data: bytes) -> ExportedGraph:
    return _from_json(data) if data.startswith(b"{") or is_paddle_json(data) else _from_protobuf(data)


def _from_protobuf(data: bytes) -> ExportedGraph:
    graph = whole_graph(data)
    weights = weight_variables(graph)
    read = (
        name for block in graph.blocks for op in block.ops for slot in op.inputs.values() for name in slot
    )
    used = {name: weights[name] for name in read if name in weights}

    def spec(name: str) -> TensorSpec:
        variable = graph.blocks[0].variables[name]
        if variable.dtype is None:
            raise UnsupportedError(
                f"the graph takes or returns {name!r}, which is no tensor", features=[name]
            )
        return TensorSpec(name, "", variable.shape, variable.dtype)

    return ExportedGraph(
        tensors={name: TensorSpec(name, "", v.shape, v.dtype or "") for name, v in (used | weights).items()},
        trainable=dict.fromkeys(exports.constants(graph), False),
        signature=Signature(inputs=tuple(map(spec, graph.feeds)), outputs=tuple(map(spec, graph.fetches))),
        is_training_program=exports.is_training_program(graph),
        taken_names={name for block in graph.blocks for name in block.variables},
        stored=lambda names: exports.stored_export(data, names),
    )


def _from_json(data: bytes) -> ExportedGraph:
    graph = parse_json(data)

    def spec(name: str, value: Value) -> TensorSpec:
        return TensorSpec(name, "", value.shape or (), value.dtype or "")

    def stored(names: Mapping[str, str]) -> StoredGraph:
        tensors = {names.get(name, name): value for name, value in graph.stored.items()}
        outputs = [value for _, value in graph.outputs]
        return exported.lower_export(graph.region, list(graph.inputs.values()), outputs, tensors)

    return ExportedGraph(
        tensors={name: spec(name, value) for name, value in list(graph.stored.items())[::-1]},
        trainable=graph.trainable,
        signature=Signature(
            inputs=tuple(spec(*named) for named in graph.inputs.items()),
            outputs=tuple(spec(*named) for named in graph.outputs),
        ),
        is_training_program=graph.is_training_program,
        taken_names={*graph.stored, *graph.inputs},
        stored=stored,
    )
