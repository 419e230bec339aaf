"""The back end for Paddle 2's .pdmodel. What it writes means the same to Paddle 2.6 and to Paddle 3."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from hubdesc.descriptor.specs import Signature
from hubdesc.graph.building import Value
from hubdesc.graph.pdmodel.encoding import Encoder
from hubdesc.graph.pdmodel.rules import RULES
from hubdesc.graph.pdmodel.writer import Op, Writer
from hubdesc.graph.program import Program, Type


def write_program(
    program: Program, signature: Signature, weights: Mapping[str, str], taken: Collection[str]
) -> tuple[bytes, list[str]]:
    """The file, and the variables whose values it expects, in their order.

    `weights` has the variable for each of the program's tensors. No other gets a name in `taken`.
    """
    ends = zip(program.body.outputs, signature.outputs, strict=True)
    declared = {slot: Type(spec.shape, spec.dtype) for slot, spec in ends if spec.dtype}
    known = {slot: found for slot, found in program.types.items() if None not in found}
    g = Writer(replace(program, types={**program.types, **declared, **known}), RULES)
    first = {weights[name]: slot for name, slot in reversed(list(program.tensors.items()))}
    names = {slot: variable for variable, slot in first.items()}
    g.held_in |= {slot: Value(g, first[weights[name]]) for name, slot in program.tensors.items()}
    for column, (slot, spec) in enumerate(zip(program.body.inputs, signature.inputs, strict=True)):
        g.ops.append(Op("feed", {}, {"Out": [Value(g, slot)]}, {"col": column}))
        g.types[slot], names[slot] = Type(spec.shape, spec.dtype), spec.name
    fetches = []
    for column, (value, spec) in enumerate(zip(g.block(program.body), signature.outputs, strict=True)):
        if not isinstance(value, Value) or value.slot in g.arrays:
            g.refusals.add(f"the output {spec.name!r}, which is a list")
            continue
        if names.get(value.slot, spec.name) != spec.name:
            same = next((Value(g, n) for n, name in names.items() if name == spec.name), None)
            # For a plain copy of an input, OpenVINO returns stale memory once the input's sizes change.
            is_passed_on = value.slot in program.body.inputs and value.slot not in g.ragged
            is_computed = is_passed_on and value.dtype in ("float32", "float64", "int32", "int64")
            value = same or (g.maximum(value, value) if is_computed else g.copy(value))
        if value.slot not in names and len(value.type.shape or ()) == len(spec.shape):
            g.types[value.slot] = value.type._replace(shape=spec.shape)
        names[value.slot] = spec.name
        fetches.append(Op("fetch", {"X": [value]}, {}, {"col": column}))
    g.raise_refusals()
    encoder = Encoder(g, names, taken)
    data = encoder.encoded(g.ops + fetches)
    g.raise_refusals()
    return data, [names[slot] for slot in encoder.weights()]
