"""Norms, dropout, recurrent layers and quantizers, all as they are in eval mode."""

from __future__ import annotations

from typing import Any

from hubdesc.graph.building import Value, require
from hubdesc.graph.pdmodel.rules.arithmetic import may_be_fused_layer
from hubdesc.graph.pdmodel.rules.plain import plain
from hubdesc.graph.pdmodel.writer import Rule, Writer
from hubdesc.graph.program import Type
from hubdesc.graph.spellings.common import channels_first


def _batch_norm(g: Writer, s: Any) -> Any:
    # The engines' passes would switch any other to its running statistics.
    require(s.use_global_stats or (s.is_test and not s.trainable_statistics), "with the batch's statistics")
    scale, bias = s.scale or g.full_like(s.mean, 1, None), s.bias or g.full_like(s.mean, 0, None)
    modes = {"is_test": True, "use_global_stats": True, "trainable_statistics": False}
    settings = {"momentum": s.momentum, "epsilon": s.epsilon, "data_layout": "NCHW"}
    result = g.old("batch_norm", s.x, scale, bias, s.mean, s.variance, **settings, **modes)
    g.ops[-1].outputs |= {"MeanOut": [s.mean], "VarianceOut": [s.variance]}
    return result


def _layer_norm(g: Writer, s: Any) -> Any:
    if s.scale or s.bias:  # the default passes ignore one without the other
        s.scale, s.bias = s.scale or g.full_like(s.bias, 1, None), s.bias or g.full_like(s.scale, 0, None)
    s.begin_norm_axis %= s.x.rank
    return plain("layer_norm")(g, s)


def _prelu(g: Writer, s: Any) -> Any:
    """Slopes for each item lie as the items do, so there the channels must stay where they are."""
    require(s.mode != "element" or s.data_format.startswith("NC"), "for each item, with the channels last")
    return channels_first(plain("prelu"))(g, s)


def _dropout(g: Writer, s: Any) -> Any:
    """It stays, so that the model trains as it did when it is read back. The engines' passes remove it."""
    require(s.is_test and not isinstance(s.p, Value), "with a computed rate")
    mode = s.mode if s.mode == "upscale_in_train" else "downgrade_in_infer"
    # The passes turn the second kind into a `scale`.
    x = s.x * g.constant(1, s.x.dtype) if mode != "upscale_in_train" and may_be_fused_layer(g, s.x) else s.x
    result = g.old("dropout", x, dropout_prob=s.p, is_test=True, dropout_implementation=mode)
    g.types[result.slot] = s.x.type
    return g.copy(result) if g.has_blocks else result  # a block would still read the name that they remove


def _rnn(g: Writer, s: Any) -> Any:
    require(s.is_test or s.num_layers == 1 or not s.dropout_prob, "with dropout in eval mode")
    names = "dropout_prob", "is_bidirec", "input_size", "hidden_size", "num_layers", "mode"
    if (lengths := s.sequence_length) and s.mode == "LSTM" and -1 in s.x.shape:
        # Here OpenVINO would ignore the lengths. With an operator that it lacks, it refuses the file.
        lengths = g.sum(g.sequence_mask(lengths, -1, "int32"), [1], "int32", False)
    inputs = s.x, s.pre_state, s.weight_list, lengths
    settings = {name: getattr(s, name) for name in names}
    output, states = g.old("rnn", *inputs, count=len(s.pre_state), **settings, is_test=True)
    for state, first in zip(states, s.pre_state, strict=True):
        g.types[state.slot] = first.type
    return output, s.dropout_state_in, states


def _lstm(g: Writer, s: Any) -> Any:
    require(not s.projection, "with a projection")
    names = "use_peepholes", "is_reverse", "gate_activation", "cell_activation", "candidate_activation"
    return g.old("lstm", s.input, s.weight, s.bias, s.h0, s.c0, **{name: getattr(s, name) for name in names})


def _linear_quantizer(g: Writer, s: Any) -> Any:
    require(s.is_test and s.scale, "without a fixed scale")
    require(
        (s.qmin, s.qmax) == (-(2 ** (s.bit_length - 1)), 2 ** (s.bit_length - 1) - 1), "with its own limits"
    )
    if s.only_observer:
        return s.x
    settings = {name: getattr(s, name) for name in ("quant_axis", "bit_length", "round_type", "is_test")}
    zero_point = s.zero_point or g.full_like(s.scale, 0, None)
    return g.old(s.operator, s.x, s.scale, zero_point, **settings, only_observer=False)


def _moving_quantizer(g: Writer, s: Any) -> Any:
    require(s.is_test, "without a fixed scale")
    return g.old(s.operator, s.x, s.in_scale, bit_length=s.bit_length, round_type=s.round_type, is_test=True)


RULES: dict[str, Rule] = {
    "batch_norm": _batch_norm,
    "dequantize_linear": _linear_quantizer,
    "dropout": _dropout,
    "fake_quantize_dequantize_moving_average_abs_max": _moving_quantizer,
    "fake_quantize_moving_average_abs_max": _moving_quantizer,
    "group_norm": plain("group_norm epsilon groups data_layout"),
    "layer_norm": _layer_norm,
    "lstm": _lstm,
    "prelu": _prelu,
    "quantize_linear": _linear_quantizer,
    "rnn": _rnn,
    "rnn_scratch": lambda g, s: g.value(Type()),
    "spectral_norm": plain("spectral_norm"),
}
