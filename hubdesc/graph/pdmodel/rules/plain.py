"""The operators that Paddle 2 has as they are. Most are the reader's rules, turned round."""

from __future__ import annotations

from typing import Any

import numpy as np

from hubdesc.graph.building import Value, require
from hubdesc.graph.fluid import rules as reader
from hubdesc.graph.operators import OPERATORS, Kind
from hubdesc.graph.pdmodel.writer import CODES, Rule, Writer

_TENSORS = (Kind.TENSOR, Kind.OPTIONAL_TENSOR, Kind.TENSORS, Kind.OPTIONAL_TENSORS)
_LAYOUTS = {"NC": "NCHW", "NCL": "NCHW", "NCW": "NCHW"}
# Paddle 2 would ignore these arguments or read them otherwise, so they must be switched off.
_LATER = {
    "argsort": ["stable"],
    "cumprod": ["exclusive", "reverse"],
    "kldiv_loss": ["log_target"],
    "max_pool2d_with_index": ["ceil_mode"],
    "max_pool3d_with_index": ["ceil_mode"],
    "sigmoid_cross_entropy_with_logits": ["pos_weight"],
    "thresholded_relu": ["value"],
}
# Paddle 2.6 has these, and computes something else: it proposes a box of zeros for an image that has none,
# and shrinks the threshold itself to zero.
_CHANGED = ("generate_proposals_v1", "hardshrink")
# OpenVINO reads the spellings of these, and not the operators.
_BETTER_SPELLED = ("amax", "amin", "dot", "hardtanh", "lerp", "mv", "square")


def plain(text: str, **constants: Any) -> Rule:
    """The old operator's name; then, if its attributes have other names than the arguments, each or "-"."""
    kind, *listed = text.split()

    def write(g: Writer, s: Any) -> Any:
        kinds = OPERATORS[s.operator].arguments
        settings = [name for name in kinds if kinds[name] not in _TENSORS]
        attributes = dict(constants)
        for name in (later := _LATER.get(s.operator, ())):
            require(not getattr(s, name), f"with {name}")
        for name, attribute in zip(settings, listed or settings, strict=True):
            value: Any = CODES[getattr(s, name)] if kinds[name] is Kind.DTYPE else getattr(s, name)
            if attribute != "-" and name not in later:
                attributes[attribute] = _LAYOUTS.get(value, value) if name == "data_format" else value
        return g.old(kind, *(getattr(s, name) for name in kinds if name not in settings), **attributes)

    return write


def fits_an_attribute(x: Value, *numbers: Any) -> bool:
    """Whether the numbers lose nothing that `x` could show, when they are stored as float32."""
    if Value in map(type, numbers):
        return False
    with np.errstate(over="ignore"):
        return x.dtype in ("float16", "bfloat16", "float32") or all(
            float(np.float32(n)) == n for n in numbers
        )


def _turned_round() -> dict[str, Rule]:
    """Of several old operators with one counterpart, the last is the newest."""
    rules = {
        old: rule for old, rule in reader.RULES.items() if old not in reader.FAMILIES["Added in Paddle 3"]
    }
    texts = {old: (rule.to or old).split() for old, rule in rules.items() if isinstance(rule.to, str)}
    return {
        operator: plain(" ".join([old, *names]))
        for old, (operator, *names) in texts.items()
        if operator in OPERATORS and operator not in (*_BETTER_SPELLED, *_CHANGED)
    }


RULES: dict[str, Rule] = {
    **_turned_round(),
    **{
        name: plain(name)
        for name in """affine_channel channel_shuffle cummax cummin logspace matrix_nms multiclass_nms3
        pixel_shuffle pixel_unshuffle randint randperm temporal_shift tril_indices triu_indices
        unique_consecutive yolo_box""".split()  # noqa: SIM905
    },
    "crop": plain("crop_tensor"),
    "eigvalsh": plain("eigvalsh UPLO is_test"),
    "embedding": plain("lookup_table_v2 padding_idx -"),
    "eye": plain("eye"),
    "gaussian": plain("gaussian_random"),
    "generate_proposals": plain(
        "generate_proposals_v2 pre_nms_topN post_nms_topN nms_thresh min_size eta pixel_offset"
    ),
    "hardswish": plain("hard_swish", threshold=6.0, scale=6.0, offset=3.0),
    "one_hot": plain("one_hot_v2 depth", dtype=CODES["float32"]),
    "pad3d": plain("pad3d paddings mode value data_format"),
    "relu6": plain("relu6"),
    "repeat_interleave": plain("repeat_interleave Repeats dim -"),
    "repeat_interleave_with_tensor_index": plain("repeat_interleave dim -", Repeats=0),
    "sequence_mask": plain("sequence_mask maxlen out_dtype"),
    "silu": plain("swish"),  # which the engines fuse with a convolution
    "swish": plain("swish"),
    "topk": plain("top_k_v2"),
    "tril": plain("tril_triu", lower=True),
    "triu": plain("tril_triu", lower=False),
    "uniform": plain("uniform_random"),
    "unique": plain("unique", is_sorted=True),
}
