"""What is written computes what the graph does. `make test-engines` runs all the cases in Paddle 2.6."""

import re

import numpy as np
import pytest

import hubdesc
from hubdesc.graph.fluid.source import parse_graph
from hubdesc.graph.operators import OPERATORS
from hubdesc.graph.pdmodel.rules import RULES
from hubdesc.graph.spellings import SPELLINGS
from hubdesc.run.kernels.common import dense
from tests.examples import ROOT
from tests.formats.pdmodel import cases
from tests.formats.pdmodel.edges import EDGES, IMAGE, NORM, Stored, X, drawn
from tests.run.fluid.recorded import as_tuple

# oneDNN fails on an empty slice.
PLAIN_ONLY = ("slices",)


def assert_gives(found, case):
    for got, wanted in zip(found, map(dense, case.outputs), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), case.name
        if wanted.dtype.kind not in "fc":
            np.testing.assert_array_equal(got, wanted, case.name)
        else:
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.1)
            np.testing.assert_allclose(got, wanted, 0, 1e-4 * scale, err_msg=case.name)


def read_back(path, inputs):
    return [dense(output).numpy() for output in as_tuple(hubdesc.load(path).to_layer()(**inputs))]


@pytest.mark.parametrize("name", EDGES)
def test_the_predictor_and_the_reader_agree_with_the_graph(tmp_path, name):
    case, path = cases.built(name, *EDGES[name]), tmp_path / "model.pdmodel"
    case.write(path)
    assert_gives(read_back(path, case.inputs), case)
    predict = cases.predictor_for(path, is_plain=name in PLAIN_ONLY)
    predict({key: np.asarray(x / 2, x.dtype) if x.dtype.kind == "f" else x for key, x in case.inputs.items()})
    assert_gives(predict(case.inputs), case)  # nothing stays from the call before


def test_a_computed_index_may_follow_a_fixed_range(tmp_path):
    def indexed(g, x, at):
        return g.slice(x, [0, 2], [1, at], [2, at + 1], [1, 1], [2])

    case = cases.built("", indexed, IMAGE, np.array([3]))
    case.write(path := tmp_path / "m.pdmodel")
    assert_gives(cases.predictor_for(path)(case.inputs), case)


def test_sequences_keep_their_lengths(tmp_path):
    ragged = {case.name.rpartition("-")[0]: case for case in cases.of_recordings(only_ragged=True)}
    assert {"crf_decoding", "gru", "lstm", "roi_align", "sequence_pool"} <= ragged.keys()
    del ragged["lstmp"]
    for name, case in ragged.items():
        case.write(tmp_path / name / "model.pdmodel")
        assert_gives(read_back(tmp_path / name, case.inputs), case)


def operators_of(path):
    return [op.type for op in parse_graph(path.read_bytes()).blocks[0].ops][1:-1]


def test_a_layer_is_written_as_the_engines_fuse_it(tmp_path):
    def layer(g, x, weight, bias, *norm):
        x = g.conv2d(g.alias(x), weight, [1, 1], [1, 1], "EXPLICIT", [1, 1], 1, "NCHW")
        x = g.one("batch_norm", x + g.unsqueeze(bias, [1, 2]), *norm, True, 0.9, 1e-5, "NCHW", False, False)
        return g.reshape(g.hardswish(x).astype("float32"), [g.size(x, 0), -1])

    cases.built("", layer, IMAGE, Stored(drawn(3, 3, 3, 3)), Stored(drawn(3)), *NORM).write(
        tmp_path / "m.pdmodel"
    )
    expected = "conv2d elementwise_add batch_norm hard_swish shape slice fill_constant reshape2"
    assert operators_of(tmp_path / "m.pdmodel") == expected.split()


@pytest.mark.parametrize(("size", "is_native"), [((20, 21), True), ((15, 21), False)])
def test_a_nearest_resize_stays_one_where_it_only_repeats_pixels(tmp_path, size, is_native):
    def resized(g, x):
        g.types[x.slot] = x.type._replace(shape=IMAGE.shape)
        return g.nearest_interp(x, None, None, None, "NCHW", -1, *size, (), "nearest", False, 0)

    case = cases.built("", resized, IMAGE)
    case.write(path := tmp_path / "m.pdmodel")
    assert (operators_of(path) == ["nearest_interp_v2"]) == is_native
    assert_gives(cases.predictor_for(path)(case.inputs), case)


def test_all_that_cannot_be_expressed_is_named_before_anything_is_written(tmp_path):
    def several(g, x):
        results = [g.gammaln(x), g.one("argsort", x, 0, False, True), g.relu(x)]
        g.types[results[0].slot] = x.type
        return results

    with pytest.raises(hubdesc.UnsupportedError) as refusal:
        cases.built("", several, X).write(tmp_path / "new" / "m.pdmodel")
    assert refusal.value.features == ("argsort: with stable", "gammaln: Paddle 2 has no such operator")
    assert not list(tmp_path.iterdir())


def test_the_manual_lists_the_operators_that_are_refused():
    page = (ROOT / "docs" / "pdmodel.md").read_text("utf-8")
    listed = re.search(r"has no counterpart for these[^\n]*\n\n(.*?)\n\n", page, re.DOTALL)[1]
    unwritten = OPERATORS.keys() - RULES.keys() - SPELLINGS.keys() - {"assert", "fail", "unsupported"}
    assert re.findall(r"`(\w+)`", listed) == sorted(unwritten)
