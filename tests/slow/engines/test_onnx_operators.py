"""Every corner, and every case that Paddle 1.8 and 2.6 recorded, in onnxruntime."""

import pytest

import hubdesc
from hubdesc.graph.reading import read_graph
from hubdesc.run.kernels.common import dense
from tests.formats.onnx.corners import CASES, assert_agrees, case_name, variants
from tests.formats.onnx.running import assert_same, run, translated
from tests.run.fluid.recorded import RECORDINGS


@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_each_variant_of_a_corner(case):
    for variant in variants(*case):
        assert_agrees(*variant)


@pytest.mark.filterwarnings("ignore::hubdesc.HubDescWarning")
def test_a_recorded_case_is_exact_or_refused():
    exact = 0
    for case in (case for case in RECORDINGS if not case.train):
        layer, fed = case.layer()
        graph = read_graph(layer.current_graph(), layer.origin)
        try:
            model = translated(graph, layer.origin, "default", case.inputs)
        except hubdesc.UnsupportedError:
            continue
        found = run(model, {name: dense(value) for name, value in fed.items()})
        assert_same(found, list(map(dense, case.outputs.values())), name=case.id)
        exact += 1
    assert exact >= 640
