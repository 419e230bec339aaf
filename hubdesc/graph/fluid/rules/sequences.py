"""Sequences, recurrent layers, lists of tensors and control flow."""

from __future__ import annotations

from typing import Any

from hubdesc.graph.building import Builder, Value
from hubdesc.graph.fluid.schema import (
    IGNORED,
    Attribute,
    Rule,
    Settings,
    flag,
    integer,
    integers,
    number,
    one_of,
)
from hubdesc.graph.fluid.sequences import SequenceBuilder


def _lstm(g: Builder, op: Settings, x: Value, weight: Value, bias: Value, *others: Value | None) -> Any:
    settings = (
        op.use_peepholes,
        op.is_reverse,
        op.gate_activation,
        op.cell_activation,
        op.candidate_activation,
    )
    if op.type == "lstm":
        return g.lstm(x, weight, bias, *others, None, *settings, "identity", 0, 0)
    # Fluid applies the cell's activation to the projection, whichever one is named for it.
    activation = "identity" if op.proj_activation == "identity" else op.cell_activation
    return g.lstm(x, weight, bias, None, None, *others, *settings, activation, op.cell_clip, op.proj_clip)


def _rnn(
    g: Builder, op: Settings, x: Value, states: list[Value], weights: list[Value], lengths: Value
) -> Any:
    sizes = weights[0].shape[1], op.hidden_size, op.num_layers
    settings = op.dropout_prob, op.is_bidirec, *sizes, op.mode, 0, True
    output, _, last = g.rnn(x, states, weights, lengths, g.rnn_scratch(), *settings)
    return output, last


def _select(g: SequenceBuilder, op: Settings, index: Value, options: list[Value]) -> Any:
    chosen = g.select_input(index, options)
    if any(map(g.is_ragged, options)):
        g.mark_ragged(chosen)
    return chosen


def _activation(default: str) -> Attribute:
    return one_of(default, "sigmoid", "tanh", "relu", "identity")


_LSTM = {
    "use_peepholes": flag(True),
    "is_reverse": flag(False),
    "gate_activation": _activation("sigmoid"),
    "cell_activation": _activation("tanh"),
    "candidate_activation": _activation("tanh"),
}
_LSTMP = {"cell_clip": number(0.0), "proj_clip": number(0.0), "proj_activation": _activation("tanh")}

SEQUENCES = {
    "crf_decoding": Rule("Emission~ Transition Length?", "ViterbiPath"),
    "gru": Rule(
        "Input! Weight Bias? H0?",
        "Hidden",
        activation=_activation("tanh"),
        gate_activation=_activation("sigmoid"),
        is_reverse=flag(False),
        origin_mode=flag(False),
    ),
    "lod_reset": Rule("X Y?~", target_lod=integers((), 0), append=one_of(False)),
    "lstm": Rule("Input! Weight Bias H0? C0?", "Hidden Cell", _LSTM, to=_lstm),
    "lstmp": Rule("Input! Weight Bias ProjWeight", "Projection Cell", {**_LSTM, **_LSTMP}, to=_lstm),
    "sequence_conv": Rule(
        "X! Filter",
        contextLength=integer(least=1),
        contextStart=integer(0),
        contextStride=one_of(1),
        paddingTrainable=one_of(False),
    ),
    "sequence_expand": Rule("X~ Y!", passes_lod=False, ref_level=one_of(-1, 0)),
    "sequence_pad": Rule("X! PadValue", "Out Length?", passes_lod=False, padded_length=integer(-1, -1)),
    "sequence_pool": Rule(
        "X!",
        passes_lod=False,
        pooltype=one_of("AVERAGE", "SUM", "SQRT", "MAX", "LAST", "FIRST"),
        pad_value=number(0.0),
    ),
    "sequence_reverse": Rule("X!", "Y"),
    "sequence_unpad": Rule("X Length"),
    "gather_tree": Rule("Ids Parents"),
    "rnn": Rule(
        "Input PreState* WeightList* SequenceLength?",
        "Out State*",
        to=_rnn,
        passes_lod=False,
        mode=one_of("RNN_TANH", "RNN_RELU", "LSTM", "GRU"),
        hidden_size=integer(100, 1),
        num_layers=integer(1, 1),
        is_bidirec=flag(False),
        dropout_prob=number(0.0, lambda rate: 0 <= rate <= 1),
        input_size=IGNORED,
        seed=IGNORED,
    ),
    "viterbi_decode": Rule("Input Transition Length", "Scores Path", include_bos_eos_tag=flag(True)),
}

CONTROL = {
    # The lowering itself spells the two that have a block.
    "conditional_block": Rule(
        "Cond Input*?",
        "",
        conflict=lambda op: not op.is_scalar_condition and "is_scalar_condition=False",
        sub_block=integer(),
        is_scalar_condition=flag(False),
    ),
    "assert": Rule("Cond Data*?", "Out?", to=lambda g, op, x, _: g.step("assert", [x], 0), summarize=IGNORED),
    "select_input": Rule("Mask X*~", to=_select, passes_lod=False),
    "while": Rule("Condition X*?", "", sub_block=integer()),
    "lod_array_length": Rule(to="array_length", passes_lod=False),
    "read_from_array": Rule("X I", to="array_read", passes_lod=False),
    "tensor_array_to_tensor": Rule(
        "X",
        "Out OutIndex?",
        to=lambda g, op, x: (
            g.array_to_tensor(x, op.axis, op.use_stack),
            g.array_sizes(x, op.axis, op.use_stack),
        ),
        passes_lod=False,
        axis=integer(0),
        use_stack=flag(False),
    ),
    "write_to_array": Rule(
        "X I", to=lambda g, op, x, at, items: g.array_write(items, x, at), passes_lod=False
    ),
}
