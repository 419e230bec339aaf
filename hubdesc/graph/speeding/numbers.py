"""Stored numbers that scale and shift a map, without a pass over the map for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from dataclasses import replace
from itertools import chain
from typing import Any

from hubdesc.graph.building import Builder, Value
from hubdesc.graph.modes import fresh_slots
from hubdesc.graph.program import Program, Slot, Step, Type, slots_read

_CONVOLUTIONS = ("conv2d", "conv2d_transpose", "depthwise_conv2d")
_NUMBERS = (Type((), "float32"), Type((1,), "float32"))
_RESHAPING = ("reshape", "reshape_v1", "unsqueeze")


def with_numbers_folded(program: Program) -> Program:
    """A stored number that scales or shifts a convolution's result goes into the filter and the bias."""
    g, inner, numbers = _builder(program), _read_once(program), _stored_numbers(program)
    weights = {Slot(slot) for slot in program.tensors.values()}
    filters = {each for each in weights if has_four_float_axes(g.types.get(each.index, Type()))}
    made: dict[object, tuple[Step, Value | None]] = {}  # the convolution and the bias that a slot holds
    for step in program.body.steps:
        g.source, (x, y) = step.source, _operands(step, made)
        conv, bias = made.get(x, (None, None))
        if step.operator in _CONVOLUTIONS and step.arguments["filter"] in filters:
            conv, bias = step, None
        elif conv and not bias and step.operator == "add" and y in weights:
            bias = Value(g, y.index)
        elif conv and bias and step.operator in ("add", "multiply") and y in numbers:
            conv, bias = _folded(g, step.operator, conv, bias, Value(g, y.index))
            step = replace(step, operator="add", arguments={"x": Slot(conv.results[0]), "y": Slot(bias.slot)})
        else:
            conv = None
        g.steps.append(step)
        if conv and step.results[0] in inner:
            made[Slot(step.results[0])] = conv, bias
        elif step.operator in _RESHAPING and x in weights:
            weights.add(Slot(step.results[0]))
    return _built(program, g)


def _folded(g: Builder, operator: str, conv: Step, bias: Value, number: Value) -> tuple[Step, Value]:
    if operator == "multiply":
        weight = g.arguments_of(conv).filter
        scaled, result = weight * number, g.value(Type((-1,) * 4, "float32"))
        g.types[scaled.slot] = weight.type
        conv = replace(
            conv, arguments={**conv.arguments, "filter": Slot(scaled.slot)}, results=(result.slot,)
        )
        g.steps.append(conv)
    changed = g.one(operator, bias, number)
    g.types[changed.slot] = bias.type  # by which the runner chooses a kernel
    return conv, changed


def with_numbers_fused(program: Program) -> Program:
    """One step scales and shifts what `hardswish` returns. Neither has a second derivative in Paddle."""
    g, inner, numbers = _builder(program), _read_once(program), _stored_numbers(program)
    maps: set[object] = set()
    products: dict[object, tuple[Value, Value]] = {}
    for step in program.body.steps:
        g.source, (x, y) = step.source, _operands(step, numbers)
        if step.operator == "hardswish" and has_four_float_axes(g.types.get(step.results[0], Type())):
            maps.add(Slot(step.results[0]))
        elif step.operator == "multiply" and x in numbers and y in maps and step.results[0] in inner:
            products[Slot(step.results[0])] = Value(g, y.index), Value(g, x.index)
        elif step.operator == "add" and x in numbers and y in products:
            values, factor = products[y]
            channels = [g.size(values, 1)]
            g.affine_channel(
                values, g.expand(factor, channels), g.expand(Value(g, x.index), channels), "NCHW"
            )
            step = replace(g.steps.pop(), results=step.results)
        g.steps.append(step)
    return _built(program, g)


def has_four_float_axes(of: Type) -> bool:
    return of.dtype == "float32" and len(of.shape or ()) == 4


def _operands(step: Step, first: Container[Any]) -> tuple[Any, Any]:
    """Of a sum or a product, in the order that puts one of `first` first."""
    x, y = step.arguments.get("x"), step.arguments.get("y")
    return (y, x) if y in first else (x, y)


def _stored_numbers(program: Program) -> set[Slot]:
    return {Slot(slot) for slot in program.tensors.values() if program.types.get(slot) in _NUMBERS}


def _read_once(program: Program) -> set[int]:
    read = chain(program.body.outputs, program.updates.values(), *map(slots_read, program.body.steps))
    return {slot for slot, count in Counter(read).items() if count == 1}


def _builder(program: Program) -> Builder:
    return Builder(program.types, fresh_slots(program))


def _built(program: Program, g: Builder) -> Program:
    return replace(program, body=replace(program.body, steps=tuple(g.steps)), types=g.types)
