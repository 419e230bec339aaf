"""Making, reshaping and indexing tensors."""

from __future__ import annotations

import re
from types import SimpleNamespace

from hubdesc.programs.fluid.schema import (
    IGNORED,
    Attribute,
    Schema,
    dtype,
    each,
    flag,
    integer,
    integers,
    number,
    one_of,
)

_DECIMAL = re.compile(r"(-?[0-9]{1,30}(\.[0-9]{0,30})?(e[-+]?[0-9]{1,3})?)?")
_NOT_FINITE = ("inf", "-inf", "nan")


def _is_value(value: object) -> bool:
    return type(value) in (bool, int, float)


def _unread_text(op: SimpleNamespace) -> str | bool:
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
# Paddle 2.5 and later have one list for every type.
_VALUES = dict.fromkeys(
    ("values", "bool_values", "int32_values", "int64_values", "fp16_values", "fp32_values", "fp64_values"),
    Attribute((), lambda values: type(values) is tuple and all(map(_is_value, values))),
)
_SLICING = {
    "axes": integers(least=0, sizes=range(1, 10)),
    "starts": integers(()).fed("StartsTensorList* StartsTensor"),
    "ends": integers(()).fed("EndsTensorList* EndsTensor"),
    "decrease_axis": integers((), 0),
    "infer_flags": IGNORED,
}
_LOOKUP = {
    "padding_idx": integer(-1, -1, 2**63),
    "epmap": one_of(()),
    **dict.fromkeys(("is_sparse", "is_distributed", "grad_inplace", "remote_prefetch"), IGNORED),
    **dict.fromkeys(("trainer_id", "height_sections", "table_names"), IGNORED),
    **dict.fromkeys(("entry", "entry_config", "table_class", "slot"), IGNORED),
}


def _source(inputs: str, shared: dict[str, Attribute], **attributes: Attribute) -> Schema:
    return Schema(inputs, "Out", {**shared, **attributes}, passes_lod=False)


CREATION = {
    "assign_value": _source("", _VALUES, shape=integers(least=0), dtype=dtype()),
    "empty": _source("", _SHAPE, dtype=dtype(5)),
    "eye": _source(
        "", {}, num_rows=integer(least=0).fed(), num_columns=integer(-1, -1).fed(), dtype=dtype(5)
    ),
    "fill_any_like": Schema(value=Attribute(0.0, _is_value).fed(), dtype=dtype(-1)),
    "fill_constant": Schema("", "Out", {**_FILLING, **_SHAPE}, passes_lod=False, conflict=_unread_text),
    "fill_constant_batch_size_like": Schema(
        "Input~",
        "Out",
        _FILLING,
        passes_lod=False,
        conflict=lambda op: (
            "output_dim_idx outside shape" if op.output_dim_idx >= len(op.shape) else _unread_text(op)
        ),
        shape=integers(least=-1),
        input_dim_idx=integer(0, 0),
        output_dim_idx=integer(0, 0),
    ),
    "fill_zeros_like": Schema(),
    "gaussian_random": _source("", _RANDOM, mean=number(0.0), std=number(1.0), dtype=dtype(5)),
    "is_empty": _source("X", {}),
    "linspace": _source("Start Stop Num", {}, dtype=dtype()),
    "meshgrid": Schema("X*", "Out*", passes_lod=False),
    "one_hot_v2": Schema(
        depth=integer(-1, -1).fed("depth_tensor"), dtype=dtype(5), allow_out_of_range=one_of(False)
    ),
    "randint": _source("", _RANDOM, low=integer(), high=integer(), dtype=dtype(3)),
    "range": _source("Start End Step", {}),
    "sequence_mask": Schema("X", "Y", maxlen=integer(-1).fed("MaxLenTensor"), out_dtype=dtype()),
    "shape": _source("Input", {}),
    "size": _source("Input", {}),
    "uniform_random": _source(
        "",
        _RANDOM,
        min=number(-1.0).fed(),
        max=number(1.0).fed(),
        dtype=dtype(5),
        diag_num=one_of(0),
        diag_step=IGNORED,
        diag_val=IGNORED,
    ),
}

TENSORS = {
    **each("assign share_data", Schema()),
    **each("flatten flatten2", Schema(axis=integer(1, 0))),
    **each("flip reverse", Schema(axis=integers().fed())),
    **each("reshape reshape2", Schema(shape=integers((), -1).fed("ShapeTensor* Shape"))),
    **each("squeeze squeeze2", Schema(axes=integers(()).fed())),
    **each("transpose transpose2", Schema(passes_lod=False, axis=integers(), data_format=IGNORED)),
    **each("unsqueeze unsqueeze2", Schema(axes=integers(sizes=range(10)).fed("AxesTensorList* AxesTensor"))),
    "broadcast_tensors": Schema("X*", "Out*", passes_lod=False),
    "cast": Schema(in_dtype=IGNORED, out_dtype=dtype()),
    "concat": Schema("X*~", axis=integer(0).fed("AxisTensor")),
    "diag_v2": Schema(passes_lod=False, offset=integer(0), padding_value=number(0.0)),
    "diagonal": _source("Input", {}, offset=integer(0), axis1=integer(0), axis2=integer(1)),
    "expand": Schema(expand_times=integers((), -1).fed("ExpandTimes expand_times_tensor*")),
    "expand_as_v2": Schema("X Y?", target_shape=integers((), -1)),
    "expand_v2": Schema(shape=integers((), -1).fed("Shape expand_shapes_tensor*")),
    "flatten_contiguous_range": Schema(start_axis=integer(1), stop_axis=integer(1)),
    "memcpy": Schema(dst_place_type=IGNORED),
    "pad": Schema(paddings=integers(least=0), pad_value=number(0.0).fed()),
    "repeat_interleave": Schema(
        "X RepeatsTensor?", Repeats=integer(0, 0), dim=integer(0), output_size=IGNORED
    ),
    "roll": Schema(shifts=integers(()).fed("ShiftsTensor"), axis=integers(())),
    "split": Schema(
        "X",
        "Out*",
        conflict=lambda op: bool(op.num) == bool(op.sections) and "both or neither of num and sections",
        axis=integer(0).fed("AxisTensor"),
        num=integer(0, 0),
        sections=integers((), -1).fed("SectionsTensorList*"),
    ),
    "stack": Schema("X*", "Y", axis=integer(0)),
    "tile": Schema(repeat_times=integers((), -1).fed("RepeatTimes repeat_times_tensor*")),
    "tril_triu": Schema(diagonal=integer(0), lower=flag(False)),
    "unbind": Schema("X", "Out*", passes_lod=False, axis=integer(0)),
    "unstack": Schema("X", "Y*", passes_lod=False, axis=integer(0), num=IGNORED),
}

INDEXING = {
    **each("lookup_table lookup_table_v2", Schema("Ids W", "Out", _LOOKUP)),
    "crop": _source("X Y?", {}, offsets=integers((), 0).fed("Offsets"), shape=integers((), -1)),
    "crop_tensor": _source(
        "X",
        {},
        offsets=integers((), -1).fed("OffsetsTensor* Offsets"),
        shape=integers((), -1).fed("ShapeTensor* Shape"),
    ),
    "gather": _source("X Index", {}, axis=integer(0).fed("Axis"), overwrite=IGNORED),
    "gather_nd": _source("X Index", {}),
    "index_add": Schema("X Index AddValue", axis=integer(0)),
    "index_put": Schema("x indices* value", "out", accumulate=flag(False)),
    "index_sample": Schema("X Index"),
    "index_select": _source("X Index", {}, dim=integer(0)),
    "masked_select": Schema("X Mask", "Y", passes_lod=False),
    "put_along_axis": Schema(
        "Input Index Value",
        "Result",
        Axis=integer(),
        Reduce=one_of("assign", "add", "mul", "multiply"),
        Include_self=one_of(True),
    ),
    "scatter": Schema("X Ids Updates", overwrite=flag(True)),
    "scatter_nd_add": Schema("X Index Updates"),
    "set_value": Schema(
        "Input ValueTensor?",
        "Out",
        _VALUES,
        axes=integers(least=0),
        starts=integers(()).fed("StartsTensorList*"),
        ends=integers(()).fed("EndsTensorList*"),
        steps=integers(()).fed("StepsTensorList*"),
        decrease_axes=integers((), 0),
        none_axes=integers((), 0),
        shape=integers((), 0),
        dtype=IGNORED,
    ),
    "slice": Schema("Input", "Out", _SLICING),
    "strided_slice": Schema(
        "Input", "Out", _SLICING, strides=integers(()).fed("StridesTensorList* StridesTensor")
    ),
    "take_along_axis": Schema("Input Index", "Result", passes_lod=False, Axis=integer()),
    "where": Schema("Condition X Y"),
    "where_index": Schema("Condition", passes_lod=False, has_gradient=False),
}
