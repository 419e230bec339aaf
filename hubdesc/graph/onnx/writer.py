"""Writing ONNX nodes as Python expressions: `w.Relu(x * 2 + bias)`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from hubdesc.graph.building import require

OPSET = 19

# The dtypes that onnxruntime computes an operator in on the CPU. It takes any for those not named.
_KERNELS = {
    operator: dtypes.split()
    for dtypes, operators in {
        "float32": """Acos Acosh Asin Asinh Atan Atanh AveragePool Col2Im Conv ConvTranspose Cosh Det Elu Erf
            GRU GlobalAveragePool GridSample HardSigmoid HardSwish InstanceNormalization LSTM LeakyRelu PRelu
            RNN Resize Selu Sinh Softplus Softsign Tan""",
        "float32 float64": """BatchNormalization Ceil Cos DeformConv Exp Floor IsInf IsNaN Log LogSoftmax
            LayerNormalization MaxPool Reciprocal ReduceMean Relu RoiAlign Round Sigmoid Sin Softmax Sqrt
            Tanh""",
        "float32 float64 int64": "Trilu Unique",
        "float16 float32 float64 bool uint8 int8 int16 int32 int64": "Expand",
        "int32 int64": "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor",
        "float32 float64 int32 int64": """Abs Add ArgMax ArgMin Clip CumSum Div Einsum Equal Greater
            GreaterOrEqual Less LessOrEqual MatMul Max Min Mod Mul Neg Pad Pow Range ReduceMax ReduceMin
            ReduceProd ReduceSum ScatterElements Sign Sub Tile TopK Where""",
    }.items()
    for operator in operators.split()
}
# The dtypes that hold each value of another one.
_WIDER = {
    **dict.fromkeys(("bool", "uint8", "int8", "int16", "int32"), ("int32", "int64")),
    **dict.fromkeys(("float16", "bfloat16"), ("float32",)),
}
_RESULTS = {
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"), "bool"),
    **dict.fromkeys(
        ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "SequenceLength", "Shape", "Size"), "int64"
    ),
}


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, dtype, dtype))


def onnx_dtype(dtype: str | None) -> ir.DataType:
    require(dtype, "the dtype of an input is not known")
    require("complex" not in str(dtype), "its numbers are complex")
    return ir.DataType.from_numpy(numpy_dtype(str(dtype)))


def _binary(operator: str) -> Callable[[Wire, Any], Wire]:
    return lambda x, y: x.w.node(operator, [x, y])[0]


@dataclass(eq=False)
class Wire:
    """A value of the ONNX graph. Only one that stands for a slot has a `declared` shape."""

    w: Writer
    value: ir.Value
    dtype: str
    declared: tuple[int, ...] | None = None
    is_list: bool = False
    origin: Mapping[str, Any] = field(default_factory=dict)  # for a later rule that merges with its own

    @property
    def shape(self) -> tuple[int, ...]:
        if self.declared is None:
            raise ValueError("the rank of an input is not known")
        return self.declared

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def astype(self, dtype: str) -> Wire:
        if dtype == self.dtype:
            return self
        (cast,) = self.w.node("Cast", [self], to=int(onnx_dtype(dtype)))
        return Wire(self.w, cast.value, dtype, self.declared)

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("Add", "Sub", "Mul", "Div"))
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
    __and__, __or__, __xor__ = map(_binary, ("And", "Or", "Xor"))

    def __neg__(self) -> Wire:
        return self.w.node("Neg", [self])[0]

    def __invert__(self) -> Wire:
        return self.w.node("Not", [self])[0]


@dataclass
class _Scope:
    """A graph that is being written. Each has its own constants, as OpenVINO wants of axes and shapes."""

    nodes: list[ir.Node] = field(default_factory=list)
    constants: dict[object, ir.Value] = field(default_factory=dict)


class Writer:
    """Each ONNX operator is a method that takes its inputs, and its attributes by name.

    Among the inputs, a number takes the dtype of the first, and a list is a vector of int64.
    """

    def __init__(self, taken: Container[str]) -> None:
        self._names = (name for n in itertools.count() if (name := f"v{n}") not in taken)
        self._scope = _Scope()

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *inputs, **attributes: self.node(operator, inputs, **attributes)[0]

    def node(self, operator: str, inputs: Sequence[Any], count: int = 1, **attributes: Any) -> list[Wire]:
        """Computes in a wider dtype where onnxruntime lacks the kernel. The caller types later results."""
        start = int(operator == "Where")
        dtype = wide = next((x.dtype for x in inputs[start:] if isinstance(x, Wire)), "int64")
        if operator in _KERNELS and dtype not in _KERNELS[operator]:
            wide = next((each for each in _WIDER.get(dtype, ()) if each in _KERNELS[operator]), "")
            require(wide, f"onnxruntime has no {operator} for {dtype}")
        wires = [None if x is None else self.wire(x, dtype) for x in inputs]
        while wires and wires[-1] is None:  # OpenVINO misreads an empty name there
            wires.pop()
        wires[start:] = [x.astype(wide) if x and x.dtype == dtype else x for x in wires[start:]]
        results = [self.new(_RESULTS.get(operator, wide)) for _ in range(count)]
        self._scope.nodes.append(
            ir.Node(
                "",
                operator,
                [x.value if x else None for x in wires],
                ir.convenience.convert_attributes(attributes),
                outputs=[result.value for result in results],
                name=f"{operator}_{results[0].value.name}",
            )
        )
        return results if operator in _RESULTS else [results[0].astype(dtype), *results[1:]]

    def new(self, dtype: str, name: str | None = None) -> Wire:
        return Wire(self, ir.Value(name=name or next(self._names)), dtype)

    def wire(self, given: Any, dtype: str) -> Wire:
        if isinstance(given, Wire):
            return given
        if isinstance(given, list | tuple | range):
            return self.vector(given)
        return self.constant(given, given.dtype.name if isinstance(given, np.ndarray | np.generic) else dtype)

    def constant(self, numbers: Any, dtype: str) -> Wire:
        with np.errstate(all="ignore"):
            array = np.asarray(numbers).astype(numpy_dtype(dtype))
        key = dtype, array.shape, array.tobytes()
        if key not in self._scope.constants:
            value = self._scope.constants[key] = self.new(dtype).value
            value.const_value = ir.Tensor(array, onnx_dtype(dtype), name=value.name)
        return Wire(self, self._scope.constants[key], dtype, array.shape)

    def vector(self, numbers: Any) -> Wire:
        """Of int64, from a tensor or from a list of numbers and tensors."""
        if isinstance(numbers, Wire):
            require(not numbers.is_list, "its sizes are a list of unknown length")
            wire = numbers.astype("int64")
            return wire if len(wire.declared or ()) == 1 else self.node("Reshape", [wire, [-1]])[0]
        if not any(isinstance(item, Wire) for item in numbers):
            return self.constant(np.array(list(numbers), "int64"), "int64")
        parts = [self.vector(item if isinstance(item, Wire) else [item]) for item in numbers]
        return self.node("Concat", parts, axis=0)[0] if len(parts) > 1 else parts[0]

    def scalar(self, number: Any, dtype: str) -> Any:
        if not isinstance(number, Wire):
            return self.constant(number, dtype)
        return (number if number.declared == () else self.Reshape(number, [])).astype(dtype)

    def size(self, x: Wire, axis: int) -> Any:
        """Of an axis, as a vector."""
        return self.Shape(x, start=axis, end=axis + 1 or None)

    def count_to(self, end: Any) -> Any:
        return self.Range(self.constant(0, "int64"), self.scalar(end, "int64"), 1)

    def pick(self, x: Wire, index: Any, axis: int = 0) -> Any:
        """Without that axis."""
        return self.Gather(x, self.scalar(index, "int64"), axis=axis)

    def crossing(self, value: Wire | list[Wire]) -> Wire:
        """As one value, which can cross the edge of a block."""
        if isinstance(value, Wire):
            return value
        sequence: Wire = self.SequenceConstruct(*value)
        sequence.is_list = True
        return sequence

    def graph(
        self, inputs: Sequence[Wire], write: Callable[..., Sequence[Any]], names: Sequence[str] = ()
    ) -> tuple[ir.Graph, list[Wire]]:
        """Of the nodes that `write` adds. It takes the inputs, and returns the outputs."""
        outer, self._scope = self._scope, _Scope()
        try:
            outputs = []
            for found, name in itertools.zip_longest(map(self.crossing, write(*inputs)), names):
                outputs.append(output := self.Identity(found))
                output.value.name = name or output.value.name
                output.declared, output.is_list = found.declared, found.is_list
        finally:
            scope, self._scope = self._scope, outer
        for wire in (*inputs, *outputs):
            of_tensor = ir.TensorType(onnx_dtype(wire.dtype))
            wire.value.type = ir.SequenceType(of_tensor) if wire.is_list else of_tensor
        graph = ir.Graph(
            [wire.value for wire in inputs],
            [wire.value for wire in outputs],
            nodes=_live(scope.nodes, {wire.value for wire in outputs}),
            initializers=[value for value in scope.constants.values() if value.uses()],
            name=next(self._names),
        )
        return graph, outputs

    def branch(self, condition: Wire, *sides: Callable[[], Sequence[Any]]) -> list[Wire]:
        (then, likes), (otherwise, others) = (self.graph([], side) for side in sides)
        require(_kinds(likes) == _kinds(others), "a variable may have either of two dtypes")
        attributes: Mapping[str, Any] = {"then_branch": then, "else_branch": otherwise}
        return _like(self.node("If", [self.scalar(condition, "bool")], len(likes), **attributes), likes)

    def loop(
        self, turns: Any, condition: Any, carried: Sequence[Wire], turn: Callable[..., Sequence[Any]]
    ) -> list[Wire]:
        """`turn` takes its number and the carried values, and returns the next condition and values."""

        def body(number: Wire, _: Wire, *now: Wire) -> list[Any]:
            goes_on, *later = turn(number, *now)
            return [self.scalar(goes_on, "bool"), *later]

        inputs = [self.new("int64"), self.new("bool"), *_like([self.new("") for _ in carried], carried)]
        inputs[0].value.shape = inputs[1].value.shape = ir.Shape([])
        graph, outputs = self.graph(inputs, body)
        require(_kinds(carried) == _kinds(outputs[1:]), "a variable changes its dtype")
        for first, now, later in zip(carried, inputs[2:], outputs[1:], strict=True):
            if first.declared is not None and not first.is_list and later.declared is not None:
                now.value.shape = ir.Shape([None] * first.rank) if first.rank == later.rank else None
        limits = None if turns is None else self.scalar(turns, "int64"), self.scalar(condition, "bool")
        return _like(self.node("Loop", [*limits, *carried], len(carried), body=graph), carried)


def _live(nodes: Sequence[ir.Node], outputs: set[ir.Value]) -> list[ir.Node]:
    """A rule also writes the results that nothing reads."""
    kept = []
    for node in reversed(nodes):
        if any(value.uses() or value in outputs for value in node.outputs):
            kept.append(node)
        else:
            for at in range(len(node.inputs)):
                node.replace_input_with(at, None)
    return kept[::-1]


def _kinds(wires: Iterable[Wire]) -> list[tuple[str, bool]]:
    return [(wire.dtype, wire.is_list) for wire in wires]


def _like(wires: Sequence[Wire], likes: Sequence[Wire]) -> list[Wire]:
    return [Wire(x.w, x.value, like.dtype, None, like.is_list) for x, like in zip(wires, likes, strict=True)]
