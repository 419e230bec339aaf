"""An ONNX model's files. The weights are read one by one, as they are written."""

from __future__ import annotations

from pathlib import Path

from hubdesc.errors import UnsupportedError

try:
    import onnx
    import onnx_ir as ir
except ImportError as error:
    raise UnsupportedError(
        "writing ONNX needs the package onnx-ir", features=["onnx"], hint='Install hubdesc\'s "onnx" extra.'
    ) from error

from hubdesc.formats.native.writing import Draft
from hubdesc.formats.served import served, write_served
from hubdesc.formats.weights import TensorSource
from hubdesc.graph.onnx.translating import to_model
from hubdesc.graph.onnx.writer import onnx_dtype
from hubdesc.store import progress
from hubdesc.store.locations import Place
from hubdesc.values.splicing import opening

MOST_BYTES = 2**31 - 2**20  # of one protobuf message

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # the fields of ModelProto, GraphProto and TensorProto


def write_onnx(draft: Draft, place: Place, overwrite: bool) -> None:
    model, beside = served(draft), f"{place.name()}.data"
    translated = to_model(model.program, model.signature, lambda name: _lazy(model.tensors[name]))
    write_served(draft, place, overwrite, [beside], lambda path: _save(translated, path, beside))


def _lazy(source: TensorSource) -> ir.LazyTensor:
    def read() -> ir.TensorProtocol:
        tensor = ir.Tensor(source.read())
        progress.advance(source.size)
        return tensor

    return ir.LazyTensor(read, onnx_dtype(source.dtype), ir.Shape(source.shape))


def _save(model: ir.Model, path: Path, beside: str) -> None:
    """The library would hold all weights two or three times, so here they are appended to its bytes."""
    initializers = model.graph.initializers
    weights = {
        name: tensor
        for name, value in initializers.items()
        if isinstance(tensor := value.const_value, ir.LazyTensor)
    }
    values = list(map(initializers.pop, weights))
    message = ir.to_proto(model)
    graph = message.graph.SerializeToString()
    message.ClearField("graph")
    heads = []
    for name, tensor in weights.items():
        head = onnx.TensorProto(
            name=name, dims=tensor.shape.numpy(), data_type=tensor.dtype
        ).SerializeToString()
        head += opening(_RAW_DATA, tensor.nbytes)
        heads.append(opening(_INITIALIZER, len(head) + tensor.nbytes) + head)
    size = len(graph) + sum(map(len, heads)) + sum(tensor.nbytes for tensor in weights.values())
    if size > MOST_BYTES:
        initializers.update(zip(weights, values, strict=True))
        ir.save(model, path, format="protobuf", external_data=beside)
        return
    with path.open("xb") as file:
        file.write(message.SerializeToString() + opening(_GRAPH, size) + graph)
        for head, tensor in zip(heads, weights.values(), strict=True):
            file.write(head)
            tensor.tofile(file)
