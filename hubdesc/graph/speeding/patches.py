"""Paddle's CPU convolutions unfold their input into patches, and fold patches up again for a gradient.

That often takes longer than their arithmetic. These spellings have fewer patches, or cheaper ones. One more
does the like for enlarging a map.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Container
from typing import Any

from hubdesc.graph.building import Builder, Value
from hubdesc.graph.conventions import respelled
from hubdesc.graph.program import Block, Program
from hubdesc.graph.speeding.numbers import has_four_float_axes

_LEAST_NARROWING = 2  # input channels to one output channel
_LARGEST_TURNED = 2**16  # items of a filter. Turning a larger one can take longer than it saves
# A band pays for a tall filter on a low map, with many columns in the batch for each of its rows.
_LEAST_FILTER_ROWS, _MOST_MAP_ROWS, _LEAST_COLUMNS = 5, 16, 16


def with_fewer_patches(program: Program, unsure: Container[int]) -> Program:
    """A filter in one of the `unsure` slots may have other sizes than its type."""
    program = respelled(program, ("conv2d", "depthwise_conv2d"), functools.partial(_convolved, unsure))
    return respelled(program, ("nearest_interp",), _repeated)


def _repeated(g: Builder, resize: Any) -> Value | None:
    """Paddle's kernel works out a source for each item, where these factors only repeat items and rows."""
    is_plain = resize.data_format == "NCHW" and has_four_float_axes(resize.x.type) and len(resize.scale) == 2
    is_sized = resize.out_size or resize.size_tensor or resize.scale_tensor
    if not is_plain or is_sized or resize.align_corners or not set(resize.scale) <= {2, 4, 8}:
        return None
    x: Value = resize.x
    for axis in (3, 2):
        x = g.one("flatten", g.stack([x] * int(resize.scale[axis - 2]), axis + 1), axis, axis + 1)
    return x


def _convolved(unsure: Container[int], g: Builder, conv: Any) -> Value | None:
    if conv.filter.slot in unsure or not _is_plain(conv):
        return None
    return _depthwise(g, conv) if conv.groups > 1 and conv.filter.shape[1] == 1 else _transposed(g, conv)


def _is_plain(conv: Any) -> bool:
    return (
        has_four_float_axes(conv.filter.type)
        and len(conv.input.type.shape or ()) == 4
        and (conv.data_format, conv.padding_algorithm) == ("NCHW", "EXPLICIT")
        and conv.strides[1:] == (1,)
        and conv.dilations == (1, 1)
        and len(conv.paddings) in (2, 4)
        and min(conv.paddings) >= 0
    )


def _sides(conv: Any) -> list[int]:
    """The padding above, below, left and right."""
    return [side for side in conv.paddings for _ in range(4 // len(conv.paddings))]


def _transposed(g: Builder, conv: Any) -> Value | None:
    """A transposed convolution has patches of its result and not of its input, so fewer where it narrows."""
    outputs, inputs, height, width = conv.filter.shape
    halves = [(size - 1) / 2 for size in (height, height, width, width)]
    keeps_size = conv.strides == (1, 1) and _sides(conv) == halves
    narrows = conv.groups == 1 and inputs >= _LEAST_NARROWING * outputs > 0
    pays = height * width > 1 and math.prod(conv.filter.shape) <= _LARGEST_TURNED
    if not (keeps_size and narrows and pays):
        return None
    turned = g.transpose(g.flip(conv.filter, [2, 3]), [1, 0, 2, 3])
    settings = (1, 1), conv.paddings, (), (), "EXPLICIT", 1, (1, 1), "NCHW"
    return g.one("conv2d_transpose", conv.input, turned, *settings)


def _depthwise(g: Builder, conv: Any) -> Value:
    """The input's sizes choose, when the program runs."""
    x, (channels, _, height, _) = conv.input, conv.filter.shape
    if height < _LEAST_FILTER_ROWS or channels != conv.groups:
        return _padded_first(g, conv)
    rows, columns = g.size(x, 2), g.size(x, 0) * g.size(x, 3)
    pays = g.logical_and(rows < _MOST_MAP_ROWS + 1, columns > rows * _LEAST_COLUMNS)
    is_finite = g.isfinite(g.sum(g.detach(x), (), None, False))  # a band's zeros would spread a NaN
    condition, blocks = g.logical_and(pays, is_finite), []
    for spelling in (_banded, _padded_first):
        with g.inner_steps() as steps:
            result = spelling(g, conv)
        blocks.append(Block((), tuple(steps), (result.slot,)))
    return g.step("if", [condition], 1, tuple(blocks))[0]


def _padded_first(g: Builder, conv: Any) -> Value:
    """Unfolding copies whole rows only with strides of 1, and where all paddings are 0 or all are 1."""
    x, paddings = conv.input, conv.paddings
    if conv.strides == (1, 1) and set(paddings) not in ({0}, {1}):
        x, paddings = g.pad(x, [0, 0, 0, 0, *_sides(conv)], 0.0), (0, 0)
    return g.one("conv2d", x, conv.filter, conv.strides, paddings, "EXPLICIT", (1, 1), conv.groups, "NCHW")


def _banded(g: Builder, conv: Any) -> Value:
    """Each row becomes a channel, and the filter a band of weights between rows. Patches are one row high."""
    (channels, _, height, width), (above, below, left, right) = conv.filter.shape, _sides(conv)
    rows = g.size(conv.input, 2)

    def counted(start: int, end: Value | int, step: int, axis: int) -> Value:
        limits = (g.constant(each, "int64") for each in (start, end, step))
        return g.along(g.arange(*limits, "int64"), axis, 3)

    tops = counted(-above, rows + (below - height + 1), conv.strides[0], 0)
    meets = g.equal(tops + counted(0, height, 1, 2), counted(0, rows, 1, 1)).astype("float32")
    band = g.matmul(g.flatten(meets, 0, 1), g.flatten(conv.filter, 0, 1), False, False)
    lines = g.pad(g.reshape(conv.input, [0, -1, 1, 0]), [0, 0, 0, 0, 0, 0, left, right], 0.0)
    settings = (1, 1), (0, 0), "EXPLICIT", (1, 1), channels, "NCHW"
    convolved = g.conv2d(lines, g.reshape(band, [-1, rows, 1, width]), *settings)
    return g.one("reshape", convolved, [0, channels, -1, 0])
