"""What is refused, and that the list of what is not stays true."""

import re
import shutil

import numpy as np
import pytest

import hubdesc
from benchmarks.fluid_graphs import GraphBuilder
from hubdesc.graph import reading
from hubdesc.graph.fluid.rules import FAMILIES, RULES
from hubdesc.wire import fluid_pb2
from tests.examples import ROOT
from tests.run.fluid.recorded import RECORDINGS
from tests.run.fluid.samples import FOLDER, load


def unsupported_features(graph):
    return reading.unsupported_features(graph, hubdesc.ModuleDesc())


def test_every_listed_operator_has_a_recorded_case():
    recorded = set().union(*(case.operators for case in RECORDINGS)) - {"feed", "fetch"}
    only_on_a_gpu = {"depthwise_conv2d_bias", "fused_softmax_mask_upper_triangle", "max_with_index"}
    only_on_a_gpu |= {"min_with_index", "rms_norm", "sync_batch_norm"}
    assert recorded == RULES.keys() - only_on_a_gpu - {"assert"}  # which Paddle 2.6 prunes from an export


def test_the_manual_lists_the_operators():
    page = (ROOT / "docs" / "export-operators.md").read_text("utf-8")
    for family, operators in FAMILIES.items():
        (row,) = re.findall(rf"^\| {family} \|(.*)", page, re.MULTILINE)
        assert re.findall(r"`(\w+)`", row) == sorted(operators)


def test_a_graph_is_judged_without_paddle(run_python):
    script = (
        "import sys, pathlib; from hubdesc.descriptor.manifest import StoredGraph;"
        "from hubdesc import ModuleDesc; from hubdesc.graph.reading import unsupported_features;"
        "graph = StoredGraph('fluid', {'program.pb': pathlib.Path(sys.argv[1]).read_bytes()});"
        "print(unsupported_features(graph, ModuleDesc()), 'paddle' in sys.modules)"
    )
    model = FOLDER / "lac_mini" / "module" / "model" / "__model__"
    assert run_python(script, model) == "[] False\n"


def test_all_that_is_unsupported_is_named_at_once_and_the_module_still_converts(tmp_path):
    shutil.copytree(FOLDER / "lenet_early" / "module", tmp_path / "old")
    model = tmp_path / "old" / "model" / "__model__"
    program = fluid_pb2.ProgramDesc.FromString(model.read_bytes())
    for op in program.blocks[0].ops:
        op.type = {"relu": "py_func", "mul": "save"}.get(op.type, op.type)
        for attr in op.attrs:
            if (op.type, attr.name) == ("conv2d", "data_format"):
                attr.s = "NCWH"
    model.write_bytes(program.SerializeToString())

    hubdesc.load(tmp_path / "old").save(tmp_path / "new")
    for folder in ("old", "new"):
        module = hubdesc.load(tmp_path / folder)
        assert module.weights.keys() == load("lenet_early").weights.keys()
        with pytest.raises(hubdesc.UnsupportedError, match="(?s)NCWH.*py_func.*save") as caught:
            module.to_layer()
        assert caught.value.features == ("conv2d with data_format='NCWH'", "py_func", "save")


@pytest.mark.parametrize(
    ("kind", "slots", "attrs", "feature"),
    [
        ("relu", "X", {"slope": 0.5}, "relu with slope=0.5"),
        ("relu", "X", {"fuse_relu": True}, "relu with fuse_relu=True"),
        ("dropout", "X Seed", {}, "dropout with the input Seed"),
        ("scale", "X", {"scale": "2"}, "scale with scale='2'"),
        ("mul", "X", {}, "mul with 0 variables as its input Y"),
        ("transpose2", "X", {}, "transpose2 without axis"),
        ("lod_reset", "X", {"append": True}, "lod_reset with append=True"),
        ("fill_constant", "", {"str_value": "inf"}, "fill_constant with str_value='inf'"),
        ("lrn", "X", {"n": 4}, "lrn with an even n"),
        (
            "pool2d",
            "X",
            {"pooling_type": "avg", "ksize": [2, 2], "strides": [0, 1]},
            "pool2d with strides=(0, 1)",
        ),
        (
            "pool2d",
            "X",
            {"pooling_type": "max", "ksize": [2, 2], "adaptive": True},
            "pool2d with both adaptive",
        ),
    ],
)
def test_what_a_kernel_would_ignore_is_refused(kind, slots, attrs, feature):
    graph = GraphBuilder()
    graph.op(kind, dict.fromkeys(slots.split(), graph.input("x", [-1])), **attrs)
    (found,) = unsupported_features(graph.graph())
    assert found.startswith(feature)


def test_a_by_product_in_use_is_refused():
    graph = GraphBuilder()
    graph.op("relu", {"X": graph.op("dropout", {"X": graph.input("x", [-1])}, "Mask Out")})
    assert unsupported_features(graph.graph()) == ["dropout with its output Mask in use"]


def test_nested_lod_is_refused():
    graph = GraphBuilder()
    graph.op("sequence_pool", {"X": graph.input("x", [-1, 1], lod_level=2)})
    assert unsupported_features(graph.graph()) == ["the input 'x' with 2 levels of LoD"]


def test_state_that_outlives_a_call_is_refused():
    graph = GraphBuilder()
    calls = graph.weight(np.zeros(1, "float32"), "calls")
    graph.append("increment", {"X": calls}, {"Out": calls})
    assert unsupported_features(graph.graph()) == ["increment changing the stored variable 'calls'"]


def test_a_result_marked_persistable_is_no_state():
    graph = GraphBuilder()
    result = graph.weight(np.zeros(1, "float32"))
    graph.append("increment", {"X": graph.input("x", [1])}, {"Out": result})
    assert graph.layer(graph.op("square", {"X": result}))(np.array([2], "float32")).tolist() == [9]


def test_an_operator_inside_a_block_is_judged():
    graph = GraphBuilder()
    going = graph.input("going", [1], "bool")
    block = graph.enter()
    graph.append("save", {"X": going}, {})
    graph.leave()
    graph.append("while", {"Condition": going}, {}, sub_block=block)
    assert unsupported_features(graph.graph()) == ["save"]
