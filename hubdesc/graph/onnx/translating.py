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
from hubdesc.graph.building import require
from hubdesc.graph.inference import with_types
from hubdesc.graph.onnx.rules import RULES
from hubdesc.graph.onnx.rules.common import Body, Partly
from hubdesc.graph.onnx.writer import OPSET, Wire, Writer
from hubdesc.graph.program import Argument, Block, Program, Slot, Step, Type, all_steps, slots_read
from hubdesc.graph.simplifying import Refusals, spelled

_IR_VERSION = 9  # the first that has the opset


def to_model(program: Program, signature: Signature, tensor: Callable[[str], ir.TensorProtocol]) -> ir.Model:
    """`tensor` gives a stored tensor by name. What ONNX cannot express is an UnsupportedError."""
    program = spelled(program, has_rule)
    specs = {spec.name: spec for spec in (*signature.outputs, *signature.inputs)}
    w = Writer({*specs, *program.tensors})
    translation = _Translation(w, program)
    refusals, values = translation.refusals, translation.values
    sources = {slot: None if name in specs else name for name, slot in program.tensors.items()}
    sources |= zip(program.body.inputs, (spec.name for spec in signature.inputs), strict=True)
    for slot, name in sources.items():
        translation.bind(slot, w.new(_real(program.types[slot].dtype), name))
        if values[slot].dtype != program.types[slot].dtype:
            refusals.note("complex numbers")
    if any(program.ragged.values()):
        refusals.note("an input with LoD")
    # An input may be an output too, and an output may come twice.
    returned = zip(signature.outputs, program.body.outputs, strict=True)
    computed = {
        spec.name: slot
        for spec, slot in returned
        if sources.get(slot) != spec.name or slot not in program.body.inputs
    }
    inputs = [values[slot] for slot in program.body.inputs]
    body = replace(program.body, outputs=tuple(computed.values()))
    graph, outputs = w.graph(inputs, functools.partial(translation.block, body), list(computed))
    if any(wire.is_list for wire in outputs):
        refusals.note("an output that is a list")
    refusals.raise_any(".onnx")
    ends = {str(wire.value.name): wire.value for wire in (*inputs, *outputs)}
    graph.outputs[:] = [ends[spec.name] for spec in signature.outputs]
    graph.opset_imports[""] = OPSET
    model = ir.Model(graph, ir_version=_IR_VERSION, producer_name="hubdesc")
    for wire, spec in zip(inputs, signature.inputs, strict=True):
        wire.value.shape = _shape(spec.name, spec.shape)
    weights = {values[slot].value: tensor(name) for name, slot in program.tensors.items()}
    weights = {value: stored for value, stored in weights.items() if value.uses()}
    inferred = _inferred_sizes(model, weights)
    for wire, name in zip(outputs, computed, strict=True):
        wire.value.shape = _shape(name, _output_sizes(specs[name].shape, wire.declared, inferred[name]))
    for value, stored in weights.items():
        value.const_value = stored
        graph.initializers.add(value)
    return model


def has_rule(step: Step, types: Mapping[int, Type]) -> bool:
    rule = RULES.get(step.operator)
    if isinstance(rule, Partly):
        return bool(rule.fits(with_types(step.arguments, types)))
    return rule is not None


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


class _Translation:
    """A slot's value is a Wire, or a list of them where the length of a list is fixed."""

    def __init__(self, w: Writer, program: Program) -> None:
        self.w, self.types, self.refusals = w, program.types, Refusals()
        self.values: dict[int, Any] = {}
        self._read = {
            *program.body.outputs,
            *(slot for step in program.body.steps for slot in slots_read(step)),
        }
        unpacking = (step for step in all_steps(program.body) if step.operator == "unpack")
        self._lengths = {step.arguments["x"]: len(step.results) for step in unpacking}

    def bind(self, slot: int, value: Any) -> None:
        shape = self.types.get(slot, Type()).shape
        if isinstance(value, Wire):
            self.values[slot] = replace(value, declared=shape)
        else:
            self.values[slot] = [replace(x, declared=x.declared if shape is None else shape) for x in value]

    def block(self, block: Block, *inputs: Wire) -> list[Any]:
        for slot, wire in zip(block.inputs, inputs, strict=True):
            self.bind(slot, wire)
        for step in block.steps:
            results: list[Any] = []
            with self.refusals.at(step):
                results = self._results(step)
            # With stand-ins for what is refused, the later steps can be judged too.
            for slot in step.results[len(results) :]:
                results.append(self.w.new(_real(self.types.get(slot, Type()).dtype)))
            for slot, result in zip(step.results, results, strict=False):
                self.bind(slot, result)
        return [self.values[slot] for slot in block.outputs]

    def _results(self, step: Step) -> list[Any]:
        types = [self.types.get(slot, Type()) for slot in step.results]
        s = SimpleNamespace(**{name: self._argument(item) for name, item in step.arguments.items()})
        s.operator, s.out, s.types = step.operator, types[0], types
        s.blocks = [Body(block, self.types, functools.partial(self.block, block)) for block in step.blocks]
        s.length = self._lengths.get(Slot(step.results[0]))
        returned = RULES[step.operator](self.w, s)
        results = list(returned) if isinstance(returned, tuple) else [returned]
        require(self._read.isdisjoint(step.results[len(results) :]), "a later result")
        if isinstance(first := results[0], Wire) and s.out.dtype and not self.refusals.features:
            require(first.dtype == s.out.dtype, f"it gives {s.out.dtype} from {first.dtype}")
        return results

    def _argument(self, item: Argument) -> Any:
        if isinstance(item, tuple):
            return list(map(self._argument, item))
        return self.values[item.index] if isinstance(item, Slot) else item
