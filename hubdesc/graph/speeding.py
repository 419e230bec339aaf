"""Convolutions in the spellings that Paddle's CPU kernels run fastest. For running only, never for storing.

Those kernels unfold their input into patches, multiply, and fold patches up again for a gradient. Results
keep their slots. Nothing is computed ahead, so the weights may change and learn.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container
from dataclasses import replace
from itertools import chain
from typing import Any

from hubdesc.graph.building import Builder, Value
from hubdesc.graph.modes import fresh_slots
from hubdesc.graph.program import Program, Slot, Step, Type, rewritten, slots_read

_LEAST_NARROWING = 2  # input channels to one output channel
_LARGEST_TURNED = 2**16  # items of a filter. Turning a larger one can take longer than it saves
_CONVOLUTIONS = ("conv2d", "conv2d_transpose", "depthwise_conv2d")
_NUMBERS = (Type((), "float32"), Type((1,), "float32"))
_RESHAPING = ("reshape", "reshape_v1", "unsqueeze")


def for_the_cpu(program: Program) -> Program:
    """It may leave steps that nothing reads."""
    return _with_numbers_fused(_with_numbers_folded(_with_fewer_patches(program)))


def _with_fewer_patches(program: Program) -> Program:
    g, stored = _builder(program), set(program.tensors.values())

    def rewrite(step: Step) -> list[Step]:
        if step.operator not in ("conv2d", "depthwise_conv2d"):
            return [step]
        g.source, conv = step.source, g.arguments_of(step)
        if conv.filter.slot not in stored or not _is_plain(conv):  # only a stored filter is sure of its sizes
            return [step]
        with g.inner_steps() as steps:
            result = _padded_first(g, conv) or _transposed(g, conv)
        return [*steps[:-1], replace(steps[-1], results=step.results)] if result else [step]

    return replace(program, body=rewritten(program.body, rewrite), types=g.types)


def _is_plain(conv: Any) -> bool:
    return (
        _has_four_float_axes(conv.filter.type)
        and (conv.data_format, conv.padding_algorithm) == ("NCHW", "EXPLICIT")
        and conv.strides == conv.dilations == (1, 1)
        and len(conv.paddings) in (2, 4)
        and min(conv.paddings) >= 0
    )


def _sides(conv: Any) -> list[int]:
    """The padding above, below, left and right."""
    return [side for side in conv.paddings for _ in range(4 // len(conv.paddings))]


def _padded_first(g: Builder, conv: Any) -> Value | None:
    """Unfolding is most of a depthwise convolution, and is fast only where all paddings are 0 or 1."""
    if conv.groups == 1 or conv.filter.shape[1] != 1 or set(conv.paddings) in ({0}, {1}):
        return None
    padded = g.pad(conv.input, [0, 0, 0, 0, *_sides(conv)], 0.0)
    return g.one("conv2d", padded, conv.filter, (1, 1), (0, 0), "EXPLICIT", (1, 1), conv.groups, "NCHW")


def _transposed(g: Builder, conv: Any) -> Value | None:
    """A transposed convolution has patches of its result and not of its input, so fewer where it narrows."""
    outputs, inputs, height, width = conv.filter.shape
    keeps_size = _sides(conv) == [(size - 1) / 2 for size in (height, height, width, width)]
    narrows = conv.groups == 1 and inputs >= _LEAST_NARROWING * outputs > 0
    if not (
        keeps_size and narrows and height * width > 1 and math.prod(conv.filter.shape) <= _LARGEST_TURNED
    ):
        return None
    turned = g.transpose(g.flip(conv.filter, [2, 3]), [1, 0, 2, 3])
    return g.one(
        "conv2d_transpose", conv.input, turned, (1, 1), conv.paddings, (), (), "EXPLICIT", 1, (1, 1), "NCHW"
    )


def _with_numbers_folded(program: Program) -> Program:
    """A stored number that scales or shifts a convolution's result goes into the filter and the bias."""
    g, inner, numbers = _builder(program), _read_once(program), _stored_numbers(program)
    weights = {Slot(slot) for slot in program.tensors.values()}
    made: dict[object, tuple[Step, Value | None]] = {}  # the convolution and the bias that a slot holds
    for step in program.body.steps:
        g.source, (x, y) = step.source, _operands(step, made)
        conv, bias = made.get(x, (None, None))
        if step.operator in _CONVOLUTIONS and _has_four_float_axes(g.arguments_of(step).filter.type):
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
        scaled, result = g.arguments_of(conv).filter * number, g.value(Type((-1,) * 4, "float32"))
        conv = replace(
            conv, arguments={**conv.arguments, "filter": Slot(scaled.slot)}, results=(result.slot,)
        )
        g.steps.append(conv)
    changed = g.one(operator, bias, number)
    g.types[changed.slot] = bias.type  # by which the runner chooses a kernel
    return conv, changed


def _with_numbers_fused(program: Program) -> Program:
    """One step scales and shifts what `hardswish` returns. Neither has a second derivative in Paddle."""
    g, inner, numbers = _builder(program), _read_once(program), _stored_numbers(program)
    maps: set[object] = set()
    products: dict[object, tuple[Value, Value]] = {}
    for step in program.body.steps:
        g.source, (x, y) = step.source, _operands(step, numbers)
        if step.operator == "hardswish" and _has_four_float_axes(g.types.get(step.results[0], Type())):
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


def _has_four_float_axes(of: Type) -> bool:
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
