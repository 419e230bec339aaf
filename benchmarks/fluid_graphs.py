"""Fluid graphs written operator by operator, for benchmarks and tests."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ParamSpec, Signature, TensorSpec
from hubdesc.graph.fluid.source import DTYPES
from hubdesc.graph.reading import read_graph
from hubdesc.run.layer import GraphLayer
from hubdesc.wire import fluid_pb2

TYPE_NUMBERS = {name: number for number, name in DTYPES.items()}
TENSOR = 7
SCALAR_FIELDS = {int: (0, "i"), float: (1, "f"), str: (2, "s"), bool: (6, "b")}
LIST_FIELDS = {int: (3, "ints"), float: (4, "floats"), str: (5, "strings")}

Slots = Mapping[str, str | Sequence[str]]


class GraphBuilder:
    """Variables and operators go to `block`, which `enter` and `leave` change."""

    def __init__(self) -> None:
        self.program = fluid_pb2.ProgramDesc()
        self.block = self.program.blocks.add(idx=0, parent_idx=-1)
        self.weights: dict[str, np.ndarray] = {}
        self.inputs: list[TensorSpec] = []

    def enter(self) -> int:
        self.block = self.program.blocks.add(idx=len(self.program.blocks), parent_idx=self.block.idx)
        return self.block.idx

    def leave(self) -> None:
        self.block = self.program.blocks[self.block.parent_idx]

    def variable(
        self,
        name: str = "",
        shape: Sequence[int] = (),
        dtype: str = "float32",
        *,
        lod_level: int = 0,
        persistable: bool = False,
    ) -> str:
        name = name or f"v{self.block.idx}_{len(self.block.vars)}"
        tensor = {"tensor": {"data_type": TYPE_NUMBERS[dtype], "dims": shape}, "lod_level": lod_level}
        self.block.vars.add(name=name, persistable=persistable, type={"type": TENSOR, "lod_tensor": tensor})
        return name

    def input(self, name: str, shape: Sequence[int], dtype: str = "float32", lod_level: int = 0) -> str:
        self.append("feed", {"X": "feed"}, {"Out": name}, col=len(self.inputs))
        self.inputs.append(TensorSpec(name, "", tuple(shape), dtype))
        return self.variable(name, shape, dtype, lod_level=lod_level)

    def weight(self, values: np.ndarray, name: str = "") -> str:
        name = self.variable(name, values.shape, values.dtype.name, persistable=True)
        self.weights[name] = values
        return name

    def append(self, kind: str, inputs: Slots, outputs: Slots, /, **attrs: Any) -> None:
        op = self.block.ops.add(type=kind)
        for slots, given in ((op.inputs, inputs), (op.outputs, outputs)):
            for slot, names in given.items():
                slots.add(parameter=slot, arguments=[names] if isinstance(names, str) else names)
        for name, value in attrs.items():
            number, field = LIST_FIELDS[type(value[0])] if type(value) is list else SCALAR_FIELDS[type(value)]
            op.attrs.add(name=name, type=number, **{field: value})

    def op(self, kind: str, inputs: Slots, outputs: str = "Out", /, **attrs: Any) -> str:
        """Append an operator with a new variable in each of the slots `outputs`, and return the first."""
        made = {slot: self.variable() for slot in outputs.split()}
        self.append(kind, inputs, made, **attrs)
        return next(iter(made.values()))

    def graph(self) -> StoredGraph:
        return StoredGraph("fluid", {"program.pb": self.program.SerializeToString()})

    def layer(self, *outputs: str) -> GraphLayer:
        signature = Signature(inputs=tuple(self.inputs), outputs=tuple(map(TensorSpec, outputs)))
        params = {name: ParamSpec(shape=w.shape, dtype=w.dtype.name) for name, w in self.weights.items()}
        desc = ModuleDesc(params=params, signatures={"default": signature})
        layer = GraphLayer(desc, self.weights, read_graph(self.graph(), desc), self.graph())
        layer.eval()
        return layer
