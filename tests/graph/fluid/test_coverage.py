"""Paddle's own list of the operators that a .pdmodel may hold, against the rules."""

import numpy as np
import paddle
import pytest
from paddle.base import core, framework

import hubdesc
from benchmarks.fluid_graphs import GraphBuilder
from hubdesc.graph.fluid.rules import RULES
from hubdesc.graph.fluid.rules.namesakes import NAMESAKES
from hubdesc.graph.operators import OPERATORS
from hubdesc.ragged import Ragged

PROTOS = {proto.type: proto for proto in framework.get_all_op_protos()}
NEVER_RAN = {"fill", "full_int_array"}  # in Paddle 2.6 one has no kernel, and the other crashes
# Paddle 2.6.2 lists these too.
ONLY_IN_PADDLE_2 = {"bicubic_interp", "isinf", "isnan", "linear_interp", "trilinear_interp"}


def test_each_operator_that_runs_from_a_json_has_a_rule():
    def is_in_the_graph(name):
        kernel = core._get_phi_kernel_name(name)
        return not OPERATORS.keys().isdisjoint((name, kernel, f"{kernel}_"))

    wanted = {*filter(is_in_the_graph, PROTOS), *ONLY_IN_PADDLE_2}
    assert len(wanted) > 300
    assert wanted - RULES.keys() <= NEVER_RAN


def test_a_namesake_has_the_slots_and_the_attributes_that_paddle_gives_it():
    if missing := NAMESAKES.keys() - PROTOS.keys():
        pytest.skip(f"this Paddle is older than {sorted(missing)}")
    for name, rule in NAMESAKES.items():
        proto = PROTOS[name]
        needed = {slot.name for slot in proto.inputs if not slot.dispensable}
        assert needed <= {slot.name for slot in rule.inputs} <= {slot.name for slot in proto.inputs}, name
        assert [slot.name for slot in rule.outputs] == [slot.name for slot in proto.outputs], name
        own = {attr.name for attr in proto.attrs if not attr.name.startswith(("op_", "with_quant"))}
        assert rule.attributes.keys() == own, name


def test_an_assert_that_fails_is_an_error():
    graph = GraphBuilder()
    graph.append("assert", {"Cond": graph.input("holds", [1], "bool")}, {})
    layer = graph.layer(graph.op("relu", {"X": graph.input("x", [1])}))
    assert layer(np.array([True]), np.float32([2])).tolist() == [2]
    with pytest.raises(hubdesc.UsageError, match="fail an assert"):
        layer(np.array([False]), np.float32([2]))


def test_each_sequence_of_distances_is_matched_alone():
    graph = GraphBuilder()
    inputs = {"DistMat": graph.input("x", [-1, 2], lod_level=1)}
    layer = graph.layer(graph.op("bipartite_match", inputs, "ColToRowMatchIndices ColToRowMatchDist"))
    distances = np.float32([[0.1, 0.9], [0.8, 0.2], [0.7, 0.3]])
    assert layer(Ragged(distances, [2, 1])).tolist() == [[1, 0], [0, -1]]


def test_a_quantizer_that_is_not_under_test_finds_its_own_scales():
    graph = GraphBuilder()
    codes = graph.op("fake_channel_wise_quantize_abs_max", {"X": graph.input("x", [2, 2])}, "Out OutScale")
    assert graph.layer(codes)(np.float32([[1, -4], [0.3, 0.1]])).tolist() == [[32, -127], [127, 42]]


def test_a_truncated_draw_of_paddle_2_reaches_two_deviations():
    graph = GraphBuilder()
    layer = graph.layer(graph.op("truncated_gaussian_random", {}, shape=[5000], mean=10.0, std=3.0))
    paddle.seed(0)
    drawn = layer().numpy()
    assert 4 <= drawn.min() < 4.3 and 15.7 < drawn.max() <= 16
