"""The rank and the dtype of a step's results, from those of its arguments.

Sizes are not followed: they come from what a file declares, or are -1.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import Signature, stored_tensors
from hubdesc.graph.program import Argument, Block, Program, Slot, Step, Type, slots_in

# The arguments of a step by name, with its Type in the place of each slot.
_Given = SimpleNamespace
_UNKNOWN = Type()


def result_types(
    operator: str, arguments: Mapping[str, Argument], types: Mapping[int, Type]
) -> Iterator[Type]:
    """One for each result, and as many more as are asked for."""
    step = _with_types(arguments, types)
    shape, dtypes = _shape(operator, step), _dtypes(operator, step)
    yield Type(shape, dtypes[0])
    shape = shape if operator in _RESULTS_OF_ONE_RANK else None
    shapes = [(-1,) * rank for rank in _LATER_RANKS.get(operator, ())] or itertools.repeat(shape)
    yield from map(Type, shapes, dtypes[1:])
    while True:
        yield Type(shape, dtypes[0]) if operator == "unpack" else _UNKNOWN


def with_all_types(program: Program, signature: Signature, desc: ModuleDesc) -> Program:
    """Adds what the program does not declare. Graphs of format versions 1 and 2 declare nothing."""
    stored = stored_tensors(desc)
    types = {point.slot: Type(point.shape, point.dtype) for point in program.points.values()}
    types |= {slot: Type(*stored[desc.ties.get(name, name)]) for name, slot in program.tensors.items()}
    for slot, spec in zip(program.body.inputs, signature.inputs, strict=True):
        types[slot] = Type(spec.shape, spec.dtype)
    types |= program.types
    _follow(program.body, types)
    return replace(program, types=types)


def _follow(block: Block, types: dict[int, Type]) -> None:
    for step in block.steps:
        if step.operator == "while":
            _follow_loop(step, types)
        elif step.operator == "if":
            for inner in step.blocks:
                _follow(inner, types)
            for slots in zip(step.results, *(inner.outputs for inner in step.blocks), strict=True):
                _share(slots, types)
        elif step.operator == "select_input":
            _share([*step.results, *slots_in([step.arguments["x"]])], types)
        else:
            inferred = result_types(step.operator, step.arguments, types)
            for slot, found in zip(step.results, inferred, strict=False):
                known = types.get(slot, _UNKNOWN)
                shape = known.shape if known.shape is not None else found.shape
                if shape is None and step.operator == "squeeze" and step.arguments["axis"]:
                    # As in Paddle's static graphs, a named axis of unknown size is taken to have one item.
                    shape = _shape("squeeze_all_named", _with_types(step.arguments, types))
                types[slot] = Type(shape, known.dtype or found.dtype)


def _follow_loop(step: Step, types: dict[int, Type]) -> None:
    (body,) = step.blocks
    carried = slots_in([step.arguments["carried"]])
    alike = list(zip(body.inputs, body.outputs[1:], step.results, carried, strict=True))
    for inner, _, _, first in alike:
        _share([inner, first], types)
    before = list(map(types.get, body.inputs))
    _follow(body, types)
    for slots in alike:
        _share(slots, types)
    if before != list(map(types.get, body.inputs)):  # a list that began empty now has a type
        _follow(body, types)


def _share(slots: Iterable[int], types: dict[int, Type]) -> None:
    """They hold one variable, so what is not set yet takes the rank and the dtype of the others."""
    found = {slot: types.get(slot, _UNKNOWN) for slot in slots}
    shape = next(((-1,) * len(each.shape) for each in found.values() if each.shape is not None), None)
    dtype = next((each.dtype for each in found.values() if each.dtype), None)
    for slot, own in found.items():
        types[slot] = Type(shape if own.shape is None else own.shape, own.dtype or dtype)


def _with_types(arguments: Mapping[str, Argument], types: Mapping[int, Type]) -> _Given:
    def typed(item: Argument) -> Any:
        if isinstance(item, tuple):
            return list(map(typed, item))
        return types.get(item.index, _UNKNOWN) if isinstance(item, Slot) else item

    given = {name: typed(item) for name, item in arguments.items()}
    operands = [each for item in given.values() for each in _listed(item) if type(each) is Type]
    return _Given(**{**given, "operands": operands or [_UNKNOWN]})


def _listed(item: Any) -> list[Any]:
    return item if type(item) is list else [item]


def _shape(operator: str, step: _Given) -> tuple[int, ...] | None:
    try:
        found = _RANKS[operator](step) if operator in _RANKS else None
    except (TypeError, IndexError):  # it depends on a rank or a length that is not known
        return None
    if isinstance(found, int):
        return (-1,) * found if found >= 0 else None
    return found


def _rank(of: Type) -> int:
    return len(of.shape)  # type: ignore[arg-type]


def _count(sizes: Any) -> int:
    """How many numbers an argument holds: a list of them, or a tensor."""
    if type(sizes) is list:
        return len(sizes)
    if _rank(sizes) and sizes.shape[0] < 0:
        raise IndexError
    return int(sizes.shape[0]) if sizes.shape else 1


def _first(step: _Given) -> int:
    return _rank(step.operands[0])


def _reduced(step: _Given, keep: bool) -> int:
    count = 0 if vars(step).get("reduce_all") else _count(step.axis)
    return _first(step) if keep else max(_first(step) - count, 0) if count else 0


def _searched(step: _Given, keep: bool, whole: bool) -> int:
    return _first(step) if keep else 0 if whole else max(_first(step) - 1, 0)


def _product(step: _Given) -> int:
    ranks = _rank(step.x), _rank(step.y)
    return max(ranks) - (min(ranks) == 1)


def _squeezed(step: _Given) -> int | None:
    sizes = [step.x.shape[axis] for axis in step.axis] if step.axis and _first(step) else step.x.shape
    return None if -1 in sizes else _first(step) - sizes.count(1)


def _flattened(step: _Given) -> int:
    rank = max(_first(step), 1)
    return int(rank - (step.stop_axis % rank - step.start_axis % rank))


def _filled(step: _Given) -> tuple[int, ...]:
    if type(step.shape) is not list:
        return (-1,) * _count(step.shape)
    return tuple(size if type(size) is int and size > 0 else -1 for size in step.shape)


def _each(operators: str, rule: Any) -> dict[str, Any]:
    return dict.fromkeys(operators.split(), rule)


_COMPARING = (
    "equal greater_equal greater_than less_equal less_than not_equal logical_and logical_or logical_xor"
)
_FINDING_SCALES = """fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max
    fake_quantize_abs_max fake_quantize_dequantize_abs_max"""
_RESULTS_OF_ONE_RANK = _each(
    """anchor_generator argsort array_pop cross_entropy_with_softmax cummax cummin generate_proposals_v1
    kthvalue lstm max_pool2d_with_index max_pool3d_with_index mode norm prior_box topk unpack yolo_box
    yolo_box_v1""",
    None,
)
_LATER_RANKS = {
    **_each("generate_proposals matrix_nms multiclass_nms3", (2, 1)),
    **_each(f"{_FINDING_SCALES} sequence_pad", (1,)),
    "distribute_fpn_proposals": (1, 2),
    "rnn": (1, 3),
    "unique": (1, 1, 1),
    "viterbi_decode": (2,),
}
# From a step to the rank of its first result, or to the shape.
_RANKS: Mapping[str, Callable[[_Given], int | tuple[int, ...] | None]] = {
    **_each(
        "alias assign assign_array cast detach full_like rows unpack with_lengths with_lengths_of",
        lambda step: step.operands[0].shape,
    ),
    **_each(
        """abs acos acosh add_n affine_channel argsort array_pop array_read asin asinh atan atanh batch_norm
        bce_loss bernoulli bicubic_interp bilinear_interp bitwise_left_shift bitwise_not bitwise_right_shift
        bmm box_clip ceil celu channel_shuffle cholesky clip clip_by_norm concat conv2d conv2d_transpose
        conv3d conv3d_transpose cos cosh crop cross cross_entropy_with_softmax cummax cummin cumprod
        deformable_conv depthwise_conv2d depthwise_conv2d_bias depthwise_conv2d_transpose dequantize_linear
        digamma dropout elu empty_like erf erfinv exp expm1 fake_channel_wise_dequantize_max_abs
        fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max
        fake_dequantize_max_abs fake_quantize_abs_max fake_quantize_dequantize_abs_max
        fake_quantize_dequantize_moving_average_abs_max fake_quantize_moving_average_abs_max fill
        fill_diagonal flip floor fused_softmax_mask_upper_triangle gather_tree gelu grid_sample group_norm gru
        hardshrink hardsigmoid hardswish hardtanh hinge_loss huber_loss increment index_add index_put
        index_sample index_select instance_norm inverse isfinite isinf isnan label_smooth layer_norm
        leaky_relu leaky_relu_v1 lgamma linear_interp linear_v2 lod_reset log log10 log1p log2 log_loss
        log_softmax logical_not logit logsigmoid lp_pool2d lstm max_pool2d_with_index max_pool3d_with_index
        maxout mish multinomial multiplex nearest_interp norm pad pad3d pixel_shuffle pixel_unshuffle pool2d
        pool3d pow prelu put_along_axis quantize_linear reciprocal relu relu6 renorm repeat_interleave
        repeat_interleave_with_tensor_index rint rms_norm rnn roi_align roi_pool roll round rrelu rsqrt scale
        scatter scatter_nd_add selu sequence_conv sequence_expand sequence_pool sequence_reverse set_value
        set_value_with_tensor shard_index sigmoid sigmoid_cross_entropy_with_logits sign silu sin sinh
        slice_array slice_array_dense softmax softplus softshrink softsign spectral_norm split split_with_num
        sqrt square stanh strided_slice swiglu swish take_along_axis tan tanh tanh_shrink temporal_shift
        thresholded_relu topk transpose tril trilinear_interp triu trunc unpool""",
        _first,
    ),
    **_each(
        f"""{_COMPARING} add atan2 bitwise_and bitwise_or bitwise_xor broadcast_tensors copysign divide
        elementwise_pow floor_divide fmax fmin heaviside isclose kron lerp masked_fill maximum maximum_v1
        minimum minimum_v1 multiply remainder subtract trunc_divide where""",
        lambda step: max(map(_rank, step.operands)),
    ),
    **_each(
        "all amax amin any logsumexp max max_v1 mean min min_v1 nansum prod std sum var",
        lambda step: _reduced(step, step.keepdim),
    ),
    **_each(
        """assign_value assign_value_ empty full full_batch_size_like full_with_tensor gaussian randint
        reshape reshape_v1 uniform""",
        _filled,
    ),
    **_each("allclose batch_size dist equal_all is_empty l1_norm mean_all numel", lambda step: 0),
    **_each(
        """arange array_length array_sizes full_int_array lengths_of linspace logspace masked_select mv nms
        randperm range_v2 squared_l2_norm viterbi_decode""",
        lambda step: 1,
    ),
    **_each(
        """addmm bilinear collect_fpn_proposals detections_v1 distribute_fpn_proposals eye generate_proposals
        generate_proposals_v1 matrix_nms multiclass_nms3 nonzero""",
        lambda step: 2,
    ),
    **_each("baddbmm box_coder unfold yolo_box yolo_box_v1", lambda step: 3),
    **_each("anchor_generator fold prior_box", lambda step: 4),
    **_each("argmax argmin", lambda step: _searched(step, step.keepdims, step.flatten)),
    **_each("diagonal dot eig eigvals slogdet unbind unstack", lambda step: _first(step) - 1),
    **_each(
        "diag_embed embedding frame one_hot sequence_mask sequence_pad stack", lambda step: _first(step) + 1
    ),
    **_each("shape shape64", lambda step: (_first(step),) if step.input.shape is not None else 1),
    **_each("cumsum logcumsumexp", lambda step: 1 if step.flatten else _first(step)),
    **_each("det trace", lambda step: _first(step) - 2),
    **_each("kthvalue mode", lambda step: _searched(step, step.keepdim, False)),
    "affine_grid": lambda step: _count(step.output_shape),
    "array_to_tensor": lambda step: _first(step) + step.use_stack,
    "array_write": lambda step: _rank(step.x),
    "diag": lambda step: 3 - _first(step),
    "einsum": lambda step: None if "." in step.equation else len(step.equation.split("->")[1].strip()),
    "expand": lambda step: max(_first(step), _count(step.shape)),
    "expand_as": lambda step: _rank(step.y) if step.y else len(step.target_shape),
    "flatten": _flattened,
    "frobenius_norm": lambda step: _reduced(step, step.keep_dim),
    "gather": lambda step: _first(step) - (not _rank(step.index)),
    "gather_nd": lambda step: _first(step) + _rank(step.index) - 1 - _count(Type(step.index.shape[-1:])),
    "kldiv_loss": lambda step: _first(step) if step.reduction == "none" else 0,
    "matmul": _product,
    "meshgrid": lambda step: len(step.inputs) if type(step.inputs) is list else None,
    "nll_loss": lambda step: _rank(step.label) if step.reduction == "none" else 0,
    "p_norm": lambda step: _searched(step, step.keepdim, step.asvector),
    "searchsorted": lambda step: _rank(step.values),
    "slice": lambda step: _first(step) - len(step.decrease_axis),
    "squeeze": _squeezed,
    "squeeze_all_named": lambda step: max(_first(step) - _count(step.axis), 0),
    "tile": lambda step: max(_first(step), _count(step.repeat_times)),
    "unique": lambda step: _first(step) if step.axis else 1,
    "unsqueeze": lambda step: _first(step) + _count(step.axis),
}


def _dtypes(operator: str, step: _Given) -> list[str | None]:
    """Unless the step or the table says otherwise, a result has the dtype of the first operand."""
    own = step.operands[0].dtype
    if operator in _DTYPES:
        return [own if dtype == "own" else dtype for dtype in _DTYPES[operator](step).split()] or [None]
    if operator == "sum" and not step.dtype and own in ("bool", "int32"):
        return ["int64"]
    return [vars(step).get("dtype") or (own if operator in _RANKS else None)]


def _always(dtypes: str) -> Callable[[_Given], str]:
    return lambda step: dtypes


_DTYPES: Mapping[str, Callable[[_Given], str]] = {
    **_each(
        f"{_COMPARING} all allclose any equal_all is_empty isclose isfinite isinf isnan logical_not",
        _always("bool"),
    ),
    **_each("array_length batch_size crf_decoding multinomial nms nonzero numel shape64", _always("int64")),
    **_each("array_sizes lengths_of shape", _always("int32")),
    **_each("argsort kthvalue mode sequence_pad topk viterbi_decode", _always("own int64")),
    **_each("max_pool2d_with_index max_pool3d_with_index", _always("own int32")),
    **_each(
        f"""{_FINDING_SCALES} anchor_generator array_pop cross_entropy_with_softmax generate_proposals_v1 lstm
        norm prior_box yolo_box yolo_box_v1""",
        _always("own own"),
    ),
    **_each("distribute_fpn_proposals matrix_nms multiclass_nms3", _always("own int32 int32")),
    **_each("cummax cummin", lambda step: f"own {step.dtype}"),
    **_each("eig eigvals", _always("")),
    **_each("array_write where", lambda step: step.x.dtype or ""),
    "abs": lambda step: {"complex64": "float32", "complex128": "float64"}.get(step.x.dtype, "own"),
    "dequantize_linear": lambda step: (step.scale or _UNKNOWN).dtype or "",
    "atan2": lambda step: "float64" if "int" in str(step.x.dtype) else "own",
    **_each(
        "divide exp expm1 log log10 log1p log2",
        lambda step: "float32" if "int" in str(step.x.dtype) else "own",
    ),
    "edit_distance": _always("int64 float32"),
    "embedding": lambda step: step.weight.dtype or "",
    "generate_proposals": _always("own own int32"),
    "one_hot": _always("float32"),
    "rnn": _always("own uint8 own"),
    "searchsorted": lambda step: "int32" if step.out_int32 else "int64",
    "sequence_mask": lambda step: step.out_dtype or "",
    "unique": lambda step: f"own {step.dtype} {step.dtype} {step.dtype}",
    "unique_consecutive": lambda step: f"own {step.dtype} {step.dtype}",
}
