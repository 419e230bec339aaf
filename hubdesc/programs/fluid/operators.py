"""The operators that hubdesc runs, and the attribute values that it honours."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from types import MappingProxyType, SimpleNamespace

from hubdesc.programs.fluid.graph import DTYPES
from hubdesc.programs.fluid.schema import (
    IGNORED,
    REQUIRED,
    Attribute,
    Schema,
    flag,
    integer,
    integers,
    number,
    numbers,
    one_of,
)

_DECIMAL = re.compile(r"(-?[0-9]{1,30}(\.[0-9]{0,30})?(e[-+]?[0-9]{1,3})?)?")


def _positive(value: float) -> bool:
    return 0 < value < math.inf


def _dtype(default: int = REQUIRED) -> Attribute:
    return Attribute(default, lambda value: type(value) is int and value in DTYPES)


def _each(names: str, schema: Schema) -> dict[str, Schema]:
    return dict.fromkeys(names.split(), schema)


def _channels_first(name: str = "NCHW") -> Attribute:
    return one_of(name, "NCHW", "AnyLayout")


def _window(rank: int) -> dict[str, Attribute]:
    return {
        "strides": integers((1,) * rank, 1, [rank]),
        "paddings": integers((0,) * rank, 0, [rank, 2 * rank]),
        "padding_algorithm": one_of("EXPLICIT", "SAME", "VALID"),
        "data_format": _channels_first("NCHW" if rank == 2 else "NCDHW"),
    }


def _convolution(rank: int, passes_lod: bool = True, **more: Attribute) -> Schema:
    filtering = {"groups": integer(1, 1), "dilations": integers((1,) * rank, 1, [rank])}
    return Schema("Input Filter", "Output", {**_window(rank), **filtering, **more}, passes_lod=passes_lod)


def _pool_conflict(op: SimpleNamespace) -> str | bool:
    if op.global_pooling:
        return bool(op.adaptive) and "both global_pooling and adaptive"
    if op.adaptive and op.pooling_type == "max":
        # Fluid's layers write max_pool2d_with_index for that, and its kernel here does not adapt.
        return "both adaptive and pooling_type='max'"
    return min(op.ksize) < 1 and f"ksize={op.ksize}"


def _pool(rank: int) -> Schema:
    return Schema(
        "X",
        "Out",
        _window(rank),
        conflict=_pool_conflict,
        pooling_type=Attribute(REQUIRED, lambda value: value in ("max", "avg")),
        ksize=integers(sizes=[rank]),
        global_pooling=flag(False),
        exclusive=flag(True),
        adaptive=flag(False),
        ceil_mode=flag(False),
    )


def _activation(default: str) -> Attribute:
    return one_of(default, "sigmoid", "tanh", "relu", "identity")


_FILLING = {
    "dtype": _dtype(5),
    "value": number(0.0),
    # Fluid parses this with a C++ stream, which does not read "inf" or "nan".
    "str_value": Attribute("", lambda value: type(value) is str and bool(_DECIMAL.fullmatch(value))),
}
_LOOKUP = {
    "padding_idx": integer(-1, -1, 2**63),
    "epmap": one_of(()),
    **dict.fromkeys(("is_sparse", "is_distributed", "grad_inplace", "remote_prefetch"), IGNORED),
    **dict.fromkeys(("trainer_id", "height_sections", "table_names"), IGNORED),
}
_LSTM = {
    "use_peepholes": flag(True),
    "is_reverse": flag(False),
    "gate_activation": _activation("sigmoid"),
    "cell_activation": _activation("tanh"),
    "candidate_activation": _activation("tanh"),
}
_LSTMP = {"cell_clip": number(0.0), "proj_clip": number(0.0), "proj_activation": _activation("tanh")}

_ACTIVATIONS = {
    **_each("abs exp log relu sigmoid softsign sqrt square tanh", Schema()),
    "clip": Schema(min=number(), max=number(), conflict=lambda op: op.min > op.max and "min above max"),
    "elu": Schema(alpha=number(1.0, lambda alpha: alpha >= 0)),
    "gelu": Schema(approximate=flag(False)),
    "hard_sigmoid": Schema(slope=number(0.2), offset=number(0.5)),
    "hard_swish": Schema(threshold=number(6.0, _positive), scale=number(6.0, _positive), offset=number(3.0)),
    "leaky_relu": Schema(alpha=number(0.02, lambda alpha: alpha <= 1)),
    "pow": Schema(factor=number(1.0)),
    "prelu": Schema("X Alpha", mode=one_of("all", "channel", "element")),
    "relu6": Schema(threshold=number(6.0, _positive)),
    "softmax": Schema(axis=integer(-1), data_format=IGNORED),
    "swish": Schema(beta=number(1.0)),
}

_ARITHMETIC = {
    **{
        f"elementwise_{name}": Schema("X Y", axis=integer(-1, -1))
        for name in ("add", "sub", "mul", "div", "max", "min")
    },
    **_each(
        "less_than less_equal greater_than greater_equal equal not_equal", Schema("X Y", axis=integer(-1, -1))
    ),
    **_each("logical_and logical_or logical_xor", Schema("X Y")),
    **_each(
        "reduce_sum reduce_mean reduce_max reduce_min",
        Schema(
            dim=integers((0,), sizes=range(1, 10)),
            keep_dim=flag(False),
            reduce_all=flag(False),
            in_dtype=one_of(-1),
            out_dtype=one_of(-1),
        ),
    ),
    "arg_max": Schema(
        passes_lod=False, has_gradient=False, axis=integer(), keepdims=flag(False), dtype=one_of(-1, 3)
    ),
    "cos_sim": Schema("X Y"),
    "increment": Schema(step=number(1.0)),
    "logical_not": Schema(),
    "matmul": Schema(
        "X Y", transpose_X=flag(False), transpose_Y=flag(False), alpha=number(1.0), head_number=one_of(1)
    ),
    "mul": Schema("X Y", x_num_col_dims=integer(1, 1), y_num_col_dims=integer(1, 1)),
    "scale": Schema(scale=number(1.0), bias=number(0.0), bias_after_scale=flag(True)),
    "sum": Schema("X*"),
    "top_k": Schema("X", "Out Indices", k=integer(1, 1)),
}

_TENSORS = {
    **_each("flatten flatten2", Schema(axis=integer(1, 0))),
    **_each("lookup_table lookup_table_v2", Schema("Ids W", "Out", _LOOKUP)),
    **_each("reshape reshape2", Schema("X Shape? ShapeTensor*?", shape=integers((), -1))),
    **_each("squeeze squeeze2", Schema(axes=integers(()))),
    **_each("transpose transpose2", Schema(passes_lod=False, axis=integers(least=0), data_format=IGNORED)),
    **_each("unsqueeze unsqueeze2", Schema(axes=integers(sizes=range(1, 10)))),
    "assign": Schema(),
    "assign_value": Schema(
        "",
        passes_lod=False,
        shape=integers(least=0),
        dtype=Attribute(REQUIRED, lambda value: value in (2, 3, 5)),
        fp32_values=numbers(()),
        int32_values=integers(()),
        int64_values=integers(()),
        bool_values=one_of(()),
    ),
    "cast": Schema(in_dtype=IGNORED, out_dtype=_dtype()),
    "concat": Schema("X*~", axis=integer(0)),
    "crop": Schema("X Y? Offsets?", passes_lod=False, offsets=integers((), 0), shape=integers((), -1)),
    "expand": Schema("X ExpandTimes? expand_times_tensor*?", expand_times=integers((), -1)),
    "fill_constant": Schema(
        "ShapeTensor? ShapeTensorList*?", "Out", _FILLING, passes_lod=False, shape=integers((), -1)
    ),
    "fill_constant_batch_size_like": Schema(
        "Input~",
        "Out",
        _FILLING,
        passes_lod=False,
        conflict=lambda op: op.output_dim_idx >= len(op.shape) and "output_dim_idx outside shape",
        shape=integers(least=-1),
        input_dim_idx=integer(0, 0),
        output_dim_idx=integer(0, 0),
    ),
    "gather": Schema("X Index", passes_lod=False, overwrite=IGNORED),
    "pad": Schema(paddings=integers(least=0), pad_value=number(0.0)),
    "shape": Schema("Input", passes_lod=False),
    "slice": Schema(
        "Input StartsTensor? EndsTensor? StartsTensorList*? EndsTensorList*?",
        axes=integers(least=0, sizes=range(1, 10)),
        starts=integers(()),
        ends=integers(()),
        decrease_axis=integers((), 0),
        infer_flags=IGNORED,
    ),
    "split": Schema(
        "X",
        "Out*",
        conflict=lambda op: bool(op.num) == bool(op.sections) and "both or neither of num and sections",
        axis=integer(0),
        num=integer(0, 0),
        sections=integers((), -1),
    ),
    "stack": Schema("X*", "Y", axis=integer(0)),
}

_IMAGES = {
    **_each("conv2d depthwise_conv2d", _convolution(2)),
    **_each(
        "conv2d_transpose depthwise_conv2d_transpose",
        _convolution(2, False, output_size=integers((), 1, [0, 2]), padding_algorithm=one_of("EXPLICIT")),
    ),
    **_each(
        "bilinear_interp nearest_interp",
        Schema(
            "X OutSize? SizeTensor*?",
            passes_lod=False,
            interp_method=one_of("bilinear", "nearest"),
            out_h=integer(0),
            out_w=integer(0),
            out_d=IGNORED,
            scale=number(0.0, math.isfinite),
            align_corners=flag(True),
            align_mode=one_of(1, 0),
            data_layout=one_of("NCHW"),
        ),
    ),
    "conv3d": _convolution(3),
    "max_pool2d_with_index": Schema(
        passes_lod=False,
        conflict=lambda op: not op.adaptive and "adaptive=False",
        ksize=integers(least=1, sizes=[2]),
        adaptive=flag(False),
        global_pooling=one_of(False),
        strides=IGNORED,
        paddings=IGNORED,
    ),
    "pad2d": Schema(
        paddings=integers(least=0, sizes=[4]),
        mode=one_of("constant", "reflect", "edge"),
        pad_value=number(0.0),
        data_format=one_of("NCHW"),
    ),
    "pool2d": _pool(2),
    "pool3d": _pool(3),
    "temporal_shift": Schema(
        seg_num=integer(least=1), shift_ratio=number(0.25, lambda ratio: 0 < ratio < 0.5)
    ),
}

_NORMALIZATIONS = {
    "affine_channel": Schema("X Scale Bias", data_layout=one_of("AnyLayout", "NCHW", "NHWC")),
    "batch_norm": Schema(
        "X Scale Bias Mean Variance",
        "Y",
        momentum=number(0.9),
        epsilon=number(1e-5),
        data_layout=one_of("NCHW", "NHWC"),
        use_global_stats=flag(False),
        trainable_statistics=one_of(False),
    ),
    "dropout": Schema(
        dropout_prob=number(0.5, lambda rate: 0 <= rate <= 1),
        dropout_implementation=one_of("downgrade_in_infer", "upscale_in_train"),
        fix_seed=IGNORED,
        seed=IGNORED,
    ),
    "group_norm": Schema(
        "X Scale? Bias?", "Y", groups=integer(least=1), epsilon=number(1e-5), data_layout=one_of("NCHW")
    ),
    "instance_norm": Schema("X Scale Bias", "Y", epsilon=number(1e-5)),
    "layer_norm": Schema("X Scale? Bias?", "Y", begin_norm_axis=integer(1, 1), epsilon=number(1e-5)),
    "lrn": Schema(
        conflict=lambda op: op.n % 2 == 0 and "an even n",
        n=integer(5, 1),
        k=number(2.0),
        alpha=number(1e-4),
        beta=number(0.75),
        data_format=_channels_first(),
    ),
    "norm": Schema("X", "Out Norm?", passes_lod=False, axis=integer(), epsilon=number(1e-10)),
}

_SEQUENCES = {
    "crf_decoding": Schema("Emission~ Transition Length?", "ViterbiPath", has_gradient=False),
    "gru": Schema(
        "Input! Weight Bias? H0?",
        "Hidden",
        activation=_activation("tanh"),
        gate_activation=_activation("sigmoid"),
        is_reverse=flag(False),
        origin_mode=flag(False),
    ),
    "lod_reset": Schema("X Y?~", target_lod=integers((), 0), append=one_of(False)),
    "lstm": Schema("Input! Weight Bias H0? C0?", "Hidden Cell", _LSTM),
    "lstmp": Schema("Input! Weight Bias ProjWeight", "Projection Cell", {**_LSTM, **_LSTMP}),
    "sequence_conv": Schema(
        "X! Filter",
        contextLength=integer(least=1),
        contextStart=integer(0),
        contextStride=one_of(1),
        paddingTrainable=one_of(False),
    ),
    "sequence_expand": Schema("X~ Y!", passes_lod=False, ref_level=one_of(-1, 0)),
    "sequence_pad": Schema("X! PadValue", "Out Length?", passes_lod=False, padded_length=integer(-1, -1)),
    "sequence_pool": Schema(
        "X!",
        passes_lod=False,
        pooltype=one_of("AVERAGE", "SUM", "SQRT", "MAX", "LAST", "FIRST"),
        pad_value=number(0.0),
    ),
    "sequence_reverse": Schema("X!", "Y"),
    "sequence_unpad": Schema("X Length"),
}

_DETECTION = {
    "anchor_generator": Schema(
        "Input",
        "Anchors Variances",
        passes_lod=False,
        anchor_sizes=numbers(where=_positive),
        aspect_ratios=numbers(where=_positive),
        variances=numbers(sizes=[4]),
        stride=numbers((16.0, 16.0), _positive, [2]),
        offset=number(0.5),
    ),
    "box_clip": Schema("Input! ImInfo", "Output"),
    "box_coder": Schema(
        "TargetBox~ PriorBox~ PriorBoxVar?",
        "OutputBox",
        passes_lod=False,
        code_type=one_of("encode_center_size", "decode_center_size"),
        box_normalized=flag(True),
        axis=one_of(0, 1),
        variance=numbers((), sizes=[0, 4]),
    ),
    "collect_fpn_proposals": Schema(
        "MultiLevelRois*! MultiLevelScores*", "FpnRois", post_nms_topN=integer(least=0)
    ),
    "distribute_fpn_proposals": Schema(
        "FpnRois!",
        "MultiFpnRois* RestoreIndex",
        passes_lod=False,
        min_level=integer(least=0, most=64),
        max_level=integer(least=0, most=64),
        refer_level=integer(),
        refer_scale=integer(least=1),
    ),
    "generate_proposals": Schema(
        "Scores BboxDeltas ImInfo Anchors Variances",
        "RpnRois RpnRoiProbs",
        has_gradient=False,
        pre_nms_topN=integer(),
        post_nms_topN=integer(),
        nms_thresh=number(where=_positive),
        min_size=number(),
        eta=number(where=_positive),
    ),
    "multiclass_nms": Schema(
        "BBoxes~ Scores",
        has_gradient=False,
        background_label=integer(0),
        score_threshold=number(),
        nms_top_k=integer(),
        nms_threshold=number(0.3),
        nms_eta=number(1.0, _positive),
        keep_top_k=integer(),
        normalized=flag(True),
    ),
    "prior_box": Schema(
        "Input Image",
        "Boxes Variances",
        passes_lod=False,
        conflict=lambda op: len(op.max_sizes) not in (0, len(op.min_sizes)) and "unpaired max_sizes",
        min_sizes=numbers(where=_positive),
        max_sizes=numbers((), _positive),
        aspect_ratios=numbers(where=_positive),
        variances=numbers(sizes=[4]),
        flip=flag(True),
        clip=flag(True),
        step_w=number(0.0),
        step_h=number(0.0),
        offset=number(0.5),
        min_max_aspect_ratios_order=flag(False),
    ),
    "roi_align": Schema(
        "X ROIs!",
        passes_lod=False,
        spatial_scale=number(1.0, _positive),
        pooled_height=integer(1, 1),
        pooled_width=integer(1, 1),
        sampling_ratio=integer(-1),
    ),
    "yolo_box": Schema(
        "X ImgSize",
        "Boxes Scores",
        passes_lod=False,
        class_num=integer(least=1),
        anchors=integers(),
        downsample_ratio=integer(32, 1),
        conf_thresh=number(0.01),
        clip_bbox=flag(True),
        scale_x_y=number(1.0),
    ),
}

_CONTROL = {
    # Their lists of what the block reads and writes can be stale, so the block itself is asked.
    "conditional_block": Schema(
        "Cond Input*?",
        "",
        conflict=lambda op: not op.is_scalar_condition and "is_scalar_condition=False",
        sub_block=integer(),
        is_scalar_condition=flag(False),
    ),
    "select_input": Schema("Mask X*"),
    "while": Schema("Condition X*?", "", sub_block=integer()),
}

FAMILIES: Mapping[str, Mapping[str, Schema]] = MappingProxyType(
    {
        "Activations": _ACTIVATIONS,
        "Arithmetic": _ARITHMETIC,
        "Tensors": _TENSORS,
        "Images": _IMAGES,
        "Normalization": _NORMALIZATIONS,
        "Sequences": _SEQUENCES,
        "Detection": _DETECTION,
        "Control flow": _CONTROL,
    }
)
OPERATORS: Mapping[str, Schema] = MappingProxyType(
    {name: schema for family in FAMILIES.values() for name, schema in family.items()}
)
