"""The cases that the scripts in recorder/ ran on Paddle 1.8.5 and 2.6.2."""

import base64
import gzip
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ParamSpec, Signature, TensorSpec
from hubdesc.graph.fluid.exported import stored_export
from hubdesc.graph.fluid.source import parse_graph
from hubdesc.graph.reading import read_graph
from hubdesc.ragged import Ragged
from hubdesc.run.kernels.common import dense
from hubdesc.run.layer import GraphLayer
from hubdesc.wire import fluid_pb2


@dataclass(frozen=True)
class Recording:
    id: str
    name: str
    program: bytes
    given: dict | None  # the attributes that the case set; Fluid filled in the others
    train: bool
    inputs: dict
    outputs: dict
    gradients: dict
    lod_passed_on: list | None
    is_export: bool = False  # of Paddle 2

    @property
    def operators(self):
        return {op.type for block in parse_graph(self.program).blocks for op in block.ops}

    def without_defaults(self):
        """The graph as an older Fluid wrote it: without the attributes that the author left alone."""
        program = fluid_pb2.ProgramDesc.FromString(self.program)
        attrs = program.blocks[0].ops[0].attrs
        for attr in [attr for attr in attrs if attr.name not in self.given]:
            attrs.remove(attr)
        return program.SerializeToString()

    def graph(self):
        layer, _ = self.layer()
        return read_graph(layer.current_graph(), layer.origin)

    def layer(self, program=None):
        """The case as a layer, and the inputs to call it with."""
        variables = parse_graph(self.program).blocks[0].variables
        weights = {name: value for name, value in self.inputs.items() if variables[name].persistable}
        fed = {name: value for name, value in self.inputs.items() if name not in weights}
        inputs = [TensorSpec(name, "", (-1,) * dense(x).ndim, dense(x).dtype.name) for name, x in fed.items()]
        desc = ModuleDesc(
            params={name: ParamSpec(shape=w.shape, dtype=w.dtype.name) for name, w in weights.items()},
            signatures={"default": Signature(inputs=inputs, outputs=list(map(TensorSpec, self.outputs)))},
        )
        program = program or self.program
        graph = (
            stored_export(program, {}) if self.is_export else StoredGraph("fluid", {"program.pb": program})
        )
        layer = GraphLayer(desc, weights, read_graph(graph, desc), graph)
        layer.train() if self.train else layer.eval()
        return layer, fed


def read_recordings(folder=Path(__file__).parent / "recordings"):
    for path in sorted(folder.glob("*.jsonl.gz")):
        for line, text in enumerate(gzip.decompress(path.read_bytes()).splitlines(), 1):
            entry = json.loads(text)
            for key in ("inputs", "outputs", "gradients"):
                entry[key] = {name: _value(**stored) for name, stored in entry[key].items()}
            entry["program"] = base64.b64decode(entry["program"])
            yield Recording(id=f"{entry['name']}-{path.name.split('.')[0]}{line}", **entry)


def _value(dtype, shape, values, lengths):
    array = np.array(values, dtype).reshape(shape)
    return array if lengths is None else Ragged(array, lengths)


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


def lengths_of(value):
    return list(value.lengths) if isinstance(value, Ragged) else None


def assert_matches(found, expected, tolerance=1e-5):
    """The same shape, dtype and LoD; equal integers, and close floats."""
    assert lengths_of(found) == lengths_of(expected)
    found, expected = np.asarray(dense(found)), dense(expected)
    if expected.shape == (0,):  # Paddle 1.8 loses the shape of an empty result
        assert found.shape[0] == 0
    elif expected.dtype.kind == "f":
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


RECORDINGS = list(read_recordings())
