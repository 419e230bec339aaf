"""Each operator gives Paddle's result in onnxruntime, or is refused by name, as the manual says."""

import functools
import json
import re

import numpy as np
import paddle
import pytest

import hubdesc
from hubdesc.graph.onnx.rules import RULES
from hubdesc.graph.operators import OPERATORS
from hubdesc.graph.reading import read_graph
from hubdesc.graph.spellings import SPELLINGS
from tests.examples import ROOT
from tests.formats.onnx.corners import (
    CASES,
    Sized,
    X,
    as_graph,
    assert_agrees,
    case_name,
    drawn,
    f32,
    i64,
    variants,
)
from tests.formats.onnx.running import assert_same, onnxruntime, run, translated

WRITTEN = {*RULES, *SPELLINGS}
DRAWING = {"bernoulli", "dropout", "gaussian", "multinomial", "randint", "randperm", "uniform"}
# The stored cases of these have arguments that are refused.
PARTLY = {
    "batch_norm",
    "max_pool2d_with_index",
    "max_pool3d_with_index",
    "pool2d",
    "pool3d",
    "trilinear_interp",
}
PARTLY |= {"fake_quantize_dequantize_moving_average_abs_max", "fake_quantize_moving_average_abs_max"}
IS_OLD_RUNTIME = onnxruntime.__version__.startswith("1.23.")  # the last for Python 3.10
MANY = 20_000


@functools.cache
def sample(folder):
    contents = hubdesc.load(folder / "module")._contents
    with np.load(folder / "inputs.npz") as inputs:
        return read_graph(contents.graph(), contents.desc), contents.desc, dict(inputs)


@pytest.mark.parametrize("folder", ["format-1/operators", "operator-set-2"])
def test_an_operator_gives_its_stored_result_or_is_refused(folder):
    """These graphs are of releases that stored no types."""
    folder = ROOT / "tests" / "data" / folder
    graph, desc, inputs = sample(folder)
    for name, rows in json.loads((folder / "results.json").read_text("utf-8")).items():
        operator = graph.programs[name]["eval"].body.steps[-1].operator
        if IS_OLD_RUNTIME and operator == "deformable_conv":
            continue
        try:
            found = run(translated(graph, desc, name), inputs)
        except hubdesc.UnsupportedError as error:
            refused = {feature.partition(":")[0] for feature in error.features}
            assert refused and refused <= OPERATORS.keys() - (WRITTEN - PARTLY), name
            continue
        specs = desc.signatures[name].outputs
        assert [(x.shape, x.dtype.name) for x in found] == [(spec.shape, spec.dtype) for spec in specs], name
        if operator not in DRAWING:
            stored = [np.array(row, x.dtype).reshape(x.shape) for row, x in zip(rows, found, strict=True)]
            assert_same(found, stored, name=name)


@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_one_variant_of_each_corner(case):
    """tests/slow/engines has them all."""
    operator, *arguments = variant = list(variants(*case))[-1]
    if paddle.__version__.startswith("3.0."):
        if operator in ("mean", "prod") and not arguments[0].size:
            pytest.skip("Paddle 3.0 refuses to reduce no items")
        if operator == "argmin":
            pytest.skip("Paddle 3.0 passes over a NaN")
    if IS_OLD_RUNTIME and operator in ("deformable_conv", "layer_norm"):
        pytest.skip("this onnxruntime lacks DeformConv, and loses digits in a variance")
    assert_agrees(*variant)


@pytest.mark.parametrize(
    ("case", "mean", "deviation"),
    [
        (("gaussian", [MANY], 1.0, 2.0, 0, "float32"), 1, 2),
        (("uniform", [MANY], "float64", -1.0, 5.0, 0), 2, 3**0.5),
        (("randint", -1, 2, [MANY], "int32"), 0, (2 / 3) ** 0.5),
        (("bernoulli", np.full(MANY, 0.2, "float32")), 0.2, 0.4),
        (("dropout", np.ones(MANY, "float32"), None, 0.2, False, "upscale_in_train", 0, False), 1, 0.5),
        (("multinomial", f32([0, 8, 2]), MANY, True), 1.2, 0.4),
        (("multinomial", f32([[0, 8, 2]] * MANY), 1, False), 1.2, 0.4),
        (("randperm", 5, "int64"), 2, 2**0.5),
    ],
)
def test_a_draw_has_its_distribution(case, mean, deviation):
    graph, desc, fed = as_graph(*case)
    (draws,) = run(translated(graph, desc, "default"), fed)
    np.testing.assert_allclose([draws.mean(), draws.std()], [mean, deviation], atol=0.06 * deviation)


@pytest.mark.parametrize(
    ("case", "feature"),
    [
        (("erf", X.astype("float64")), "erf: onnxruntime has no Erf for float64"),
        (("concat", [X, X], i64(0)), "concat: its axis is computed"),
        (
            ("pad3d", drawn(1, 1, 2, 3, 4), [-1, 1, 0, 0, 0, 0], "circular", 0.0, "NCDHW"),
            "pad3d: it both cuts and repeats the border",
        ),
        (("abs", X.astype("complex64")), "complex numbers"),
        (("cast", X, "complex64"), "cast: its numbers are complex"),
        (
            ("multiclass_nms3", Sized(drawn(1, 5, 8)), drawn(1, 2, 5), None, 0.1, 5, 5, 0.5, True, 1.0, -1),
            "multiclass_nms3: its boxes are polygons",
        ),
    ],
)
def test_an_argument_is_refused_with_its_reason(case, feature):
    graph, desc, _ = as_graph(*case)
    with pytest.raises(hubdesc.UnsupportedError) as caught:
        translated(graph, desc, "default")
    assert caught.value.features == (feature,)


def test_the_manual_lists_what_is_written_and_what_is_refused():
    page = (ROOT / "docs" / "onnx.md").read_text("utf-8")
    written, refused = (
        set(re.findall(r"`(\w+)`", re.search(rf"^### {title}\n\n(.*?)(\n\n|\Z)", page, re.M | re.S)[1]))
        for title in ("Written", "Refused")
    )
    assert written == WRITTEN
    assert refused == OPERATORS.keys() - WRITTEN - {"assert", "fail", "unsupported"}
