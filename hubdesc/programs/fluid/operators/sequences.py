"""Sequences, recurrent layers and control flow."""

from __future__ import annotations

from hubdesc.programs.fluid.schema import (
    IGNORED,
    Attribute,
    Schema,
    flag,
    integer,
    integers,
    number,
    one_of,
)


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
    "gather_tree": Schema("Ids Parents", has_gradient=False),
    "rnn": Schema(
        "Input PreState* WeightList* SequenceLength?",
        "Out State*",
        passes_lod=False,
        mode=one_of("RNN_TANH", "RNN_RELU", "LSTM", "GRU"),
        hidden_size=integer(100, 1),
        num_layers=integer(1, 1),
        is_bidirec=flag(False),
        dropout_prob=number(0.0, lambda rate: 0 <= rate <= 1),
        input_size=IGNORED,
        seed=IGNORED,
    ),
    "viterbi_decode": Schema(
        "Input Transition Length", "Scores Path", has_gradient=False, include_bos_eos_tag=flag(True)
    ),
}

CONTROL = {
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
    "lod_array_length": Schema(passes_lod=False),
    "read_from_array": Schema("X I", passes_lod=False),
    "tensor_array_to_tensor": Schema(
        "X", "Out OutIndex?", passes_lod=False, axis=integer(0), use_stack=flag(False)
    ),
    "write_to_array": Schema("X I", passes_lod=False),
}
