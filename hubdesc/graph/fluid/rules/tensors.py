"""Making, reshaping, joining and splitting tensors."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from hubdesc.graph.building import Builder, Value, require
from hubdesc.graph.fluid.schema import (
    IGNORED,
    Attribute,
    Rule,
    Settings,
    dtype,
    each,
    flag,
    integer,
    integers,
    number,
    one_of,
)
from hubdesc.graph.fluid.sequences import SequenceBuilder
from hubdesc.graph.fluid.source import DTYPES

_DECIMAL = re.compile(r"(-?[0-9]{1,30}(\.[0-9]{0,30})?(e[-+]?[0-9]{1,3})?)?")
_NOT_FINITE = ("inf", "-inf", "nan")
_LISTED_DTYPES = ("bool", "int32", "int64", "float32", "float64")  # what `assign_value` has a kernel for


def _is_value(value: object) -> bool:
    return type(value) in (bool, int, float)


def _unread_text(op: Settings) -> str | bool:
    """Paddle 1.x parses the text with a C++ stream, which does not read "inf" or "nan"."""
    return not op.paddle2 and op.str_value in _NOT_FINITE and f"str_value={op.str_value!r}"


_FILLING = {
    "dtype": dtype(5),
    "value": Attribute(0.0, _is_value).fed("ValueTensor"),
    "str_value": Attribute(
        "", lambda text: type(text) is str and (text in _NOT_FINITE or bool(_DECIMAL.fullmatch(text)))
    ),
}
_SHAPE = {"shape": integers((), -1).fed("ShapeTensor ShapeTensorList*")}
_RANDOM = {**_SHAPE, "seed": IGNORED}
# Before Paddle 2.5 each type has its own attribute, and the others are empty.
VALUES = dict.fromkeys(
    ("values", "bool_values", "int32_values", "int64_values", "fp16_values", "fp32_values", "fp64_values"),
    Attribute((), lambda values: type(values) is tuple and all(map(_is_value, values))),
)


def listed(g: Builder, op: Settings, shape: Sequence[int], dtype: str) -> Any:
    """The tensor that the attributes in `VALUES` hold."""
    wide = dtype if dtype in _LISTED_DTYPES else "int64" if "int" in dtype else "float32"
    values = np.array([value for name in VALUES for value in getattr(op, name)]).astype(wide)
    shape = shape if values.size != 1 or math.prod(shape) == 1 else [1]
    require(values.size == math.prod(shape), "the number of its values does not fit its shape")
    return g.assign_value(shape, wide, values.tolist()).astype(dtype)


def _fill(g: Builder, op: Settings, shape: Any) -> Any:
    value: Any = Decimal(op.str_value) if op.str_value and not isinstance(op.value, Value) else op.value
    return g.filled(shape, value, DTYPES[op.dtype])


def _fill_by_batch(g: SequenceBuilder, op: Settings, x: Value) -> Any:
    shape, counts_sequences = list(op.shape), g.is_ragged(x) and op.input_dim_idx == 0
    shape[op.output_dim_idx] = g.batch_size(x) if counts_sequences else g.size(g.dense(x), op.input_dim_idx)
    return _fill(g, op, shape)


def _fill_like(g: Builder, op: Settings, x: Value) -> Any:
    dtype = DTYPES.get(op.dtype) or x.dtype
    return (
        g.filled(g.shape64(x), op.value, dtype)
        if isinstance(op.value, Value)
        else g.full_like(x, op.value, dtype)
    )


def _meshgrid(g: Builder, op: Settings, axes: list[Value]) -> Any:
    # Paddle's own crashes in backward when one of the grids is not used.
    shape = [g.numel(line) for line in axes]
    return [g.expand(g.along(line, axis, len(axes)), shape) for axis, line in enumerate(axes)]


def _sequence_mask(g: Builder, op: Settings, lengths: Value) -> Any:
    lengths = lengths.astype("int64")
    longest = g.max(lengths, (), False) if isinstance(op.maxlen, int) and op.maxlen < 0 else op.maxlen
    places = g.arange(*(g.constant(each, "int64") for each in (0, longest, 1)), "int64")
    return (places < g.unsqueeze(lengths, [-1])).astype(DTYPES[op.out_dtype])


def _eye(g: Builder, op: Settings) -> Any:
    is_square = isinstance(op.num_columns, int) and op.num_columns < 0
    return g.eye(op.num_rows, op.num_rows if is_square else op.num_columns, DTYPES[op.dtype])


CREATION = {
    "assign_value": Rule(
        "",
        "Out",
        VALUES,
        to=lambda g, op: listed(g, op, op.shape, DTYPES[op.dtype]),
        shape=integers(least=0),
        dtype=dtype(),
    ),
    "empty": Rule(
        "", "Out", _SHAPE, to=lambda g, op: g.filled(op.shape, 0, DTYPES[op.dtype]), dtype=dtype(5)
    ),
    "eye": Rule(
        "", to=_eye, num_rows=integer(least=0).fed(), num_columns=integer(-1, -1).fed(), dtype=dtype(5)
    ),
    "fill_any": Rule(to="fill", value=Attribute(0.0, _is_value)),
    "fill_any_like": Rule(to=_fill_like, value=Attribute(0.0, _is_value).fed(), dtype=dtype(-1)),
    "fill_constant": Rule(
        "", "Out", _FILLING | _SHAPE, to=lambda g, op: _fill(g, op, op.shape), conflict=_unread_text
    ),
    "fill_constant_batch_size_like": Rule(
        "Input~",
        "Out",
        _FILLING,
        to=_fill_by_batch,
        passes_lod=False,
        conflict=lambda op: (
            "output_dim_idx outside shape" if op.output_dim_idx >= len(op.shape) else _unread_text(op)
        ),
        shape=integers(least=-1),
        input_dim_idx=integer(0, 0),
        output_dim_idx=integer(0, 0),
    ),
    "fill_zeros_like": Rule(to=lambda g, op, x: g.full_like(x, 0, x.dtype)),
    "gaussian_random": Rule(
        "",
        "Out",
        _RANDOM,
        to=lambda g, op: g.gaussian(op.shape, op.mean, op.std, 0, DTYPES[op.dtype]),
        mean=number(0.0),
        std=number(1.0),
        dtype=dtype(5),
    ),
    "is_empty": Rule(passes_lod=False),
    "linspace": Rule(
        "Start Stop Num",
        to=lambda g, op, *given: g.linspace(*map(g.detach, given), DTYPES[op.dtype]),
        passes_lod=False,
        dtype=dtype(),
    ),
    "meshgrid": Rule("X*", "Out*", to=_meshgrid, passes_lod=False),
    "one_hot_v2": Rule(
        to=lambda g, op, x: g.one_hot(x, op.depth).astype(DTYPES[op.dtype]),
        depth=integer(-1, -1).fed("depth_tensor"),
        dtype=dtype(5),
        allow_out_of_range=one_of(False),
    ),
    "randint": Rule("", "Out", _RANDOM, low=integer(), high=integer(), dtype=dtype(3)),
    "range": Rule(
        "Start End Step",
        to=lambda g, op, *given: g.arange(*map(g.detach, given), given[0].dtype),
        passes_lod=False,
    ),
    "sequence_mask": Rule(
        "X", "Y", to=_sequence_mask, maxlen=integer(-1).fed("MaxLenTensor"), out_dtype=dtype()
    ),
    "shape": Rule("Input", passes_lod=False),
    "size": Rule("Input", to="numel", passes_lod=False),
    "uniform_random": Rule(
        "",
        "Out",
        _RANDOM,
        to=lambda g, op: g.uniform(op.shape, DTYPES[op.dtype], op.min, op.max, 0),
        min=number(-1.0).fed(),
        max=number(1.0).fed(),
        dtype=dtype(5),
        diag_num=one_of(0),
        diag_step=IGNORED,
        diag_val=IGNORED,
    ),
}


def _reshape(g: Builder, op: Settings, x: Value) -> Any:
    is_plain = not isinstance(op.shape, Value) and all(type(size) is int and size for size in op.shape)
    return g.reshape(x, op.shape) if is_plain else g.reshape_v1(x, op.shape)


def _flatten(g: Builder, op: Settings, x: Value) -> Any:
    require(op.axis <= x.rank, "the axis is out of range")
    if op.axis in (0, x.rank):
        return g.reshape(x, [-1, 1] if op.axis else [1, -1])
    return g.flatten(g.flatten(x, op.axis, -1), 0, op.axis - 1)


def _transpose(g: Builder, op: Settings, x: Value) -> Any:
    order = [axis + len(op.axis) if axis < 0 else axis for axis in op.axis]
    require(sorted(order) == list(range(len(order))), "axis is no permutation of the input's axes")
    return g.transpose(x, order)


def _flip(g: Builder, op: Settings, x: Value) -> Any:
    axes = () if isinstance(op.axis, Value) else op.axis
    require(all(-x.rank <= axis < x.rank for axis in axes if type(axis) is int), "an axis is out of range")
    return g.flip(x, op.axis)


def _broadcast(g: Builder, op: Settings, parts: list[Value]) -> Any:
    # Paddle's own crashes in backward when one of the results is not used.
    shape = g.shape64(functools.reduce(g.logical_or, (g.full_like(part, 0, "bool") for part in parts)))
    return [g.expand(part, shape) for part in parts]


def _concat(g: SequenceBuilder, op: Settings, parts: list[Value]) -> Any:
    joined = g.concat(list(map(g.dense, parts)), op.axis)
    return g.like(joined, *parts) if op.axis in (0, -len(joined.type.shape or ())) else joined


def _split(g: Builder, op: Settings, x: Value) -> Any:
    axis = op.axis + x.rank if type(op.axis) is int and op.axis < 0 else op.axis
    return g.split_with_num(x, op.num, axis) if op.num else g.split(x, op.sections, axis)


def _repeat(g: Builder, op: Settings, x: Value, counts: Value | None) -> Any:
    if counts is None:
        return g.repeat_interleave(x, op.Repeats, op.dim, -1)
    return g.repeat_interleave_with_tensor_index(x, counts, op.dim, -1)


def _pad(g: Builder, op: Settings, x: Value) -> Any:
    require(len(op.paddings) == 2 * x.rank, "it needs two paddings for each axis")
    return g.pad(x, op.paddings, op.pad_value)


_PRINTING = dict.fromkeys(
    {"first_n", "message", "summarize", "is_forward", "print_phase"}
    | {f"print_tensor_{part}" for part in ("name", "type", "shape", "layout", "lod")},
    IGNORED,
)

TENSORS = {
    **each("flatten flatten2", Rule(to=_flatten, axis=integer(1, 0))),
    **each("flip reverse", Rule(to=_flip, axis=integers().fed())),
    **each("reshape reshape2", Rule(to=_reshape, shape=integers((), -1).fed("ShapeTensor* Shape"))),
    **each("squeeze squeeze2", Rule(to="squeeze axes", axes=integers(()).fed())),
    **each(
        "transpose transpose2", Rule(to=_transpose, passes_lod=False, axis=integers(), data_format=IGNORED)
    ),
    **each(
        "unsqueeze unsqueeze2",
        Rule(
            to=lambda g, op, x: g.unsqueeze(x, op.axes) if op.axes else x,
            axes=integers(sizes=range(10)).fed("AxesTensorList* AxesTensor"),
        ),
    ),
    "assign": Rule(to=lambda g, op, x: x),
    "broadcast_tensors": Rule("X*", "Out*", to=_broadcast, passes_lod=False),
    "cast": Rule(to=lambda g, op, x: g.cast(x, DTYPES[op.out_dtype]), in_dtype=IGNORED, out_dtype=dtype()),
    "concat": Rule("X*~", to=_concat, axis=integer(0).fed("AxisTensor")),
    "diag_v2": Rule(to="diag", passes_lod=False, offset=integer(0), padding_value=number(0.0)),
    "diagonal": Rule("Input", passes_lod=False, offset=integer(0), axis1=integer(0), axis2=integer(1)),
    "expand": Rule(
        to="tile expand_times", expand_times=integers((), -1).fed("ExpandTimes expand_times_tensor*")
    ),
    "expand_as_v2": Rule(
        "X Y?",
        to=lambda g, op, x, like: g.expand(x, g.shape64(like) if like else op.target_shape),
        target_shape=integers((), -1),
    ),
    "expand_v2": Rule(to="expand", shape=integers((), -1).fed("Shape expand_shapes_tensor*")),
    "flatten_contiguous_range": Rule(to="flatten", start_axis=integer(1), stop_axis=integer(1)),
    "memcpy": Rule(to=lambda g, op, x: x, dst_place_type=IGNORED),
    "pad": Rule(to=_pad, paddings=integers(least=0), pad_value=number(0.0).fed()),
    "print": Rule("In", "Out", _PRINTING, to=lambda g, op, x: x),
    "repeat_interleave": Rule(
        "X RepeatsTensor?", to=_repeat, Repeats=integer(0, 0), dim=integer(0), output_size=IGNORED
    ),
    "roll": Rule(shifts=integers(()).fed("ShiftsTensor"), axis=integers(())),
    "share_data": Rule(to="detach"),
    "split": Rule(
        "X",
        "Out*",
        to=_split,
        conflict=lambda op: bool(op.num) == bool(op.sections) and "both or neither of num and sections",
        axis=integer(0).fed("AxisTensor"),
        num=integer(0, 0),
        sections=integers((), -1).fed("SectionsTensorList*"),
    ),
    "stack": Rule("X*", "Y", axis=integer(0)),
    "tile": Rule(repeat_times=integers((), -1).fed("RepeatTimes repeat_times_tensor*")),
    "tril_triu": Rule(
        to=lambda g, op, x: (g.tril if op.lower else g.triu)(x, op.diagonal),
        diagonal=integer(0),
        lower=flag(False),
    ),
    "unbind": Rule("X", "Out*", passes_lod=False, axis=integer(0)),
    "unstack": Rule("X", "Y*", to="unbind", passes_lod=False, axis=integer(0), num=IGNORED),
}
