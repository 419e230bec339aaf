"""Operators on batches of sequences."""

from case import RNG, Case, Lod, float32, int32, int64, normal, sequences

LENGTHS = (2, 4, 1, 4)
WITH_EMPTY = (2, 0, 3)


def cases():
    yield from rearrangements()
    yield from recurrences()


def rearrangements():
    x = sequences(LENGTHS, 3)
    yield Case("sequence_pool", {"X": x}, grad="X")
    for kind in ("AVERAGE", "SUM", "SQRT", "MAX", "LAST", "FIRST"):
        yield Case("sequence_pool", {"X": sequences(LENGTHS, 2, 2)}, grad="X", pooltype=kind)
        yield Case("sequence_pool", {"X": sequences(WITH_EMPTY, 2)}, grad="X", pooltype=kind, pad_value=0.5)
    yield Case("sequence_pool", {"X": Lod(float32([1, 2], [1, 2], [0, 2]), [3])}, grad="X", pooltype="MAX")
    for length, start in ((1, 0), (2, -1), (3, -1), (3, -2)):
        inputs = {"X": x, "Filter": normal(3 * length, 2)}
        yield Case("sequence_conv", inputs, grad="X Filter", contextLength=length, contextStart=start)
    # Fluid's own gradient is wrong when the context starts after the row.
    yield Case("sequence_conv", {"X": x, "Filter": normal(6, 2)}, contextLength=2, contextStart=1)
    yield Case("sequence_conv", {"X": sequences(WITH_EMPTY, 2), "Filter": normal(4, 2)}, contextLength=2)
    yield Case("sequence_reverse", {"X": x}, "Y", "X")
    yield Case("sequence_reverse", {"X": Lod(int64([1], [2], [3], [4], [5]), WITH_EMPTY)}, "Y")
    y = sequences(WITH_EMPTY, 1)
    yield Case("sequence_expand", {"X": normal(3, 2), "Y": y}, grad="X")
    yield Case("sequence_expand", {"X": sequences((2, 1, 1), 2), "Y": y}, grad="X", ref_level=0)
    yield Case("sequence_pad", {"X": x, "PadValue": float32(0.5)}, "Out Length", "X")
    yield Case(
        "sequence_pad", {"X": sequences(WITH_EMPTY, 2), "PadValue": normal(2)}, "Out Length", padded_length=4
    )
    yield Case("sequence_pad", {"X": Lod(int64([1], [2], [3]), [1, 2]), "PadValue": int64(9)}, "Out Length")
    yield Case("sequence_unpad", {"X": normal(3, 4, 2), "Length": int64(2, 4, 1)}, grad="X")
    yield Case("sequence_unpad", {"X": normal(3, 4), "Length": int64(2, 0, 3)})
    yield Case("lod_reset", {"X": normal(5, 2), "Y": y}, grad="X")
    yield Case("lod_reset", {"X": sequences((5,), 2), "Y": int32(0, 1, 5)})
    yield Case("lod_reset", {"X": normal(5, 2)}, target_lod=[0, 2, 5])
    yield Case("concat", {"X": [sequences((1, 2), 2), sequences((2, 2), 2)]}, grad="X")
    yield Case("concat", {"X": [x, sequences(LENGTHS, 1)]}, axis=1)
    yield Case("elementwise_mul", {"X": normal(11, 3), "Y": x})
    yield Case("sum", {"X": [x, normal(11, 3)]})
    ids = Lod(RNG.randint(0, 5, (11, 1)).astype("int64"), LENGTHS)
    yield Case("lookup_table", {"Ids": ids, "W": normal(5, 2)}, grad="W")


def recurrences():
    def gru(lengths=LENGTHS, **more):
        return {"Input": sequences(lengths, 9), "Weight": normal(3, 9), **more}

    every = "Input Weight Bias"
    for attrs in (
        {},
        {"is_reverse": True},
        {"origin_mode": True},
        {"activation": "relu", "gate_activation": "tanh"},
        {"activation": "identity"},
    ):
        yield Case("gru", gru(Bias=normal(1, 9)), "Hidden", every, **attrs)
    yield Case("gru", gru(WITH_EMPTY), "Hidden", "Input Weight")
    yield Case("gru", gru((1, 3, 2), H0=normal(3, 3)), "Hidden", "Input Weight H0", is_reverse=True)

    def lstm(state, peepholes, lengths=LENGTHS, **more):
        bias = normal(1, 21 if peepholes else 12)
        return {"Input": sequences(lengths, 12), "Weight": normal(state, 12), "Bias": bias, **more}

    yield Case("lstm", lstm(3, True), "Hidden Cell", every)
    yield Case("lstm", lstm(3, True, WITH_EMPTY), "Cell Hidden", is_reverse=True)
    yield Case("lstm", lstm(3, False), "Hidden Cell", every, use_peepholes=False, is_reverse=True)
    yield Case(
        "lstm", lstm(3, True), "Hidden", every, cell_activation="sigmoid", candidate_activation="identity"
    )
    start = {"H0": normal(3, 3), "C0": normal(3, 3)}
    yield Case("lstm", lstm(3, True, (1, 3, 2), **start), "Hidden Cell", every + " H0 C0")
    every += " ProjWeight"
    yield Case("lstmp", lstm(2, True, ProjWeight=normal(3, 2)), "Projection Cell", every)
    elmo = {"use_peepholes": False, "proj_activation": "identity"}
    yield Case("lstmp", lstm(2, False, ProjWeight=normal(3, 2)), "Projection Cell", every, **elmo)
    clips = {"cell_clip": 0.4, "proj_clip": 0.2}
    yield Case("lstmp", lstm(2, False, ProjWeight=normal(3, 2)), "Projection Cell", every, **elmo, **clips)
    yield Case("lstmp", lstm(2, True, ProjWeight=normal(3, 2)), "Projection Cell", is_reverse=True, **clips)
    mixed = {"cell_activation": "sigmoid", "candidate_activation": "relu"}
    yield Case(
        "lstmp", lstm(2, True, ProjWeight=normal(3, 2)), "Projection Cell", proj_activation="sigmoid", **mixed
    )

    for lengths, tags in ((LENGTHS, 4), (WITH_EMPTY, 3), ((9, 5), 17)):
        inputs = {"Emission": sequences(lengths, tags), "Transition": normal(tags + 2, tags)}
        yield Case("crf_decoding", inputs, "ViterbiPath")
    padded = {"Emission": normal(3, 4, 3), "Transition": normal(5, 3), "Length": int64([2], [4], [1])}
    yield Case("crf_decoding", padded, "ViterbiPath")
