"""A program as an ONNX model, step by step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import onnx_ir as ir
from onnx.helper import make_tensor_value_info
from onnx.shape_inference import infer_shapes

from hubdesc.descriptor.specs import Signature
from hubdesc.graph.building import Value, require
from hubdesc.graph.onnx.rules import RULES
from hubdesc.graph.onnx.rules.common import Body
from hubdesc.graph.onnx.writer import OPSET, Wire, Writer
from hubdesc.graph.operators import Kind
from hubdesc.graph.program import Block, Program, Step, Type
from hubdesc.graph.translating import Translator

_IR_VERSION = 9  # the first that has the opset


def to_model(program: Program, signature: Signature, tensor: Callable[[str], ir.TensorProtocol]) -> ir.Model:
    """`tensor` gives a stored tensor by name. What ONNX cannot express is an UnsupportedError."""
    specs = {spec.name: spec for spec in (*signature.outputs, *signature.inputs)}
    w = Writer({*specs, *program.tensors})
    g = _Translator(program, w)
    sources = {slot: None if name in specs else name for name, slot in program.tensors.items()}
    sources |= zip(program.body.inputs, (spec.name for spec in signature.inputs), strict=True)
    for slot, name in sources.items():
        g.wires[slot] = w.new(_real(program.types[slot].dtype), name)
        if g.wires[slot].dtype != program.types[slot].dtype:
            g.refusals.add("complex numbers")
    if any(program.ragged.values()):
        g.refusals.add("an input with LoD")
    # An input may be an output too, and an output may come twice.
    returned = zip(signature.outputs, program.body.outputs, strict=True)
    computed = {
        spec.name: slot
        for spec, slot in returned
        if sources.get(slot) != spec.name or slot not in program.body.inputs
    }
    inputs = [g.wires[slot] for slot in program.body.inputs]
    body = replace(program.body, outputs=tuple(computed.values()))
    graph, outputs = w.graph(inputs, functools.partial(g.block, body), list(computed))
    if any(wire.is_list for wire in outputs):
        g.refusals.add("an output that is a list")
    g.raise_refusals()
    ends = {str(wire.value.name): wire.value for wire in (*inputs, *outputs)}
    graph.outputs[:] = [ends[spec.name] for spec in signature.outputs]
    graph.opset_imports[""] = OPSET
    model = ir.Model(graph, ir_version=_IR_VERSION, producer_name="hubdesc")
    for wire, spec in zip(inputs, signature.inputs, strict=True):
        wire.value.shape = _shape(spec.name, spec.shape)
    values = {name: g.wires[slot].value for name, slot in program.tensors.items()}
    weights = {value: tensor(name) for name, value in values.items() if value.uses()}
    inferred = _inferred_sizes(model, weights)
    for wire, name in zip(outputs, computed, strict=True):
        wire.value.shape = _shape(name, _output_sizes(specs[name].shape, wire.declared, inferred[name]))
    for value, stored in weights.items():
        value.const_value = stored
        graph.initializers.add(value)
    return model


def _real(dtype: str | None) -> str:
    """A dtype that will do for a value that is refused."""
    return "float32" if dtype is None or "complex" in dtype else dtype


def _shape(name: str, sizes: Sequence[int]) -> ir.Shape:
    return ir.Shape([f"{name}_{axis}" if size < 0 else size for axis, size in enumerate(sizes)])


def _inferred_sizes(model: ir.Model, weights: Mapping[ir.Value, ir.TensorProtocol]) -> dict[str, list[int]]:
    """Of each output, by ONNX's own inference, for which the weights pass for inputs."""
    message = ir.to_proto(model)
    for value, stored in weights.items():
        message.graph.input.append(
            make_tensor_value_info(str(value.name), stored.dtype, stored.shape.numpy())
        )
    outputs = infer_shapes(message).graph.output
    return {each.name: [n.dim_value or -1 for n in each.type.tensor_type.shape.dim] for each in outputs}


def _output_sizes(declared: Sequence[int], typed: Sequence[int] | None, inferred: Sequence[int]) -> list[int]:
    """As declared, except where that is shown to be false, as some of Paddle's declarations are."""
    rank = len(inferred or (declared if typed is None else typed))
    if rank != len(declared):
        return [-1] * rank
    pairs = zip(declared, inferred or declared, strict=True)
    return [size if -1 in (size, found) else found for size, found in pairs]


class _Translator(Translator):
    """It gives a rule a Wire for each Value, and makes a Value of each Wire that the rule returns."""

    suffix = ".onnx"

    def __init__(self, program: Program, w: Writer) -> None:
        super().__init__(program, RULES)
        self.w = w
        self.wires: dict[int, Wire] = {}
        self._stacked: dict[int, Any] = {}  # the parts of each stack, which may be a shape

    def block(self, block: Block, *inputs: Wire) -> list[Any]:
        self.wires |= zip(block.inputs, inputs, strict=True)
        for step in block.steps:
            self.translate(step)
        return [self._wire(self.held(slot), {}) for slot in block.outputs]

    def write(self, step: Step) -> tuple[Any, ...]:
        results, wanted = super().write(step), self.types.get(step.results[0], Type()).dtype
        if isinstance(first := results[0], Value) and wanted and not self.refusals:
            require(first.dtype == wanted, f"it gives {wanted} from {first.dtype}")
        return results

    def by_rule(self, step: Step, given: Any) -> Any:
        if step.operator == "reshape" and isinstance(given.shape, Value):
            given.shape = self._stacked.get(given.shape.slot, given.shape)
        values: dict[Wire, Value] = {}
        s = SimpleNamespace(**{name: self._wire(item, values) for name, item in vars(given).items()})
        s.types = [self.types.get(slot, Type()) for slot in step.results]
        s.out, s.length = s.types[0], self.lengths.get(step.results[0])
        s.blocks = [Body(block, self.types, functools.partial(self.block, block)) for block in step.blocks]
        results = self._value(RULES[step.operator](self.w, s), values)
        if step.operator == "stack" and isinstance(given.x, tuple):
            self._stacked[results.slot] = self.resolved(given.x, Kind.INTS_OR_TENSORS)
        return results

    def _wire(self, item: Any, values: dict[Wire, Value]) -> Any:
        """It notes in `values` what each Wire stands for, since a rule may hand one on as it is."""
        if isinstance(item, list | tuple):
            return [self._wire(each, values) for each in item]
        if not isinstance(item, Value):
            return item
        # With a stand-in for what is refused, the later steps can be judged too.
        wire = replace(
            self.wires.get(item.slot) or self.w.new(_real(item.type.dtype)), declared=item.type.shape
        )
        values[wire] = item
        return wire

    def _value(self, result: Any, values: dict[Wire, Value]) -> Any:
        if isinstance(result, list | tuple):
            return type(result)(self._value(each, values) for each in result)
        if result not in values:
            values[result] = self.value(Type(None, result.dtype))
            self.wires[values[result].slot] = result
        return values[result]
