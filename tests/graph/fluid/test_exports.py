"""What the parser makes of the graphs that Paddle 2 writes, and of PaddleHub's."""

import pytest

import hubdesc
from benchmarks.fluid_graphs import GraphBuilder
from hubdesc.graph.fluid.exported import constants, is_training_program, stored_export
from hubdesc.graph.fluid.source import Computed, parse_graph
from hubdesc.graph.fluid.support import read_program
from hubdesc.wire import fluid_pb2
from tests.graph.fluid.test_support import unsupported_features
from tests.run.fluid.samples import load

# How the digest of each converted sample starts, in format version 3.
DIGESTS = {
    "ernie_mini": "0c07d3ad4ae000d2",
    "lac_mini": "3d681a4f85a7b30a",
    "lenet_early": "3423aa5d7a06b5b0",
    "mlp_float": "e6971fa17284e64c",
    "mobilenet_mini": "77ae7e0743a006a7",
    "resnet_mini": "32b50f7f5223612e",
    "rich_meta": "2247255d1da7bcd7",
    "senta_bilstm_mini": "69af9c57548ae9cd",
    "senta_bow_mini": "e7f5c2ed112b4560",
    "senta_cnn_mini": "2d7714522a583cf2",
    "while_mini": "84bc8b4c8708025d",
    "word2vec": "e65d25bff0de036d",
}


@pytest.mark.parametrize("name", DIGESTS)
def test_a_converted_paddlehub_module_always_has_one_digest(name, tmp_path):
    load(name).save(tmp_path / "converted")
    assert hubdesc.load(tmp_path / "converted").digest.startswith(DIGESTS[name])


def one_operator(kind, slots="X", **attrs):
    graph = GraphBuilder()
    graph.op(kind, {slot: graph.input(slot.lower(), [-1]) for slot in slots.split()}, **attrs)
    return graph, graph.block.ops[-1]


def parsed(graph):
    return parse_graph(graph.program.SerializeToString())


def test_feeds_come_in_the_order_of_their_columns():
    graph, _ = one_operator("where", "Condition X Y")
    graph.block.ops.reverse()
    assert parsed(graph).feeds == ("condition", "x", "y")
    graph.append("feed", {}, {"Out": "x"}, col=2)
    with pytest.raises(hubdesc.DecodeError, match="its own column"):
        _ = parsed(graph).feeds


def test_the_attribute_types_of_paddle_2():
    graph, op = one_operator("relu")
    op.attrs.add(name="doubles", type=12, float64s=[0.1])
    op.attrs.add(name="variable", type=13, var_name="x")
    op.attrs.add(name="variables", type=14, vars_name=["x", "x"])
    op.attrs.add(name="double", type=15, float64=0.1)
    op.attrs.add(name="scalar", type=16, scalar={"type": 2, "i": 2**60 + 1})
    op.attrs.add(
        name="scalars", type=17, scalars=[{"type": 1, "b": True}, {"type": 3, "r": 0.1}, {"type": 4}]
    )
    stored = stored_export(graph.program.SerializeToString(), {"x": "head.weight"})
    assert read_program(stored).blocks[0].ops[-1].attrs == {
        "doubles": (0.1,),
        "variable": Computed(("head.weight",)),
        "variables": Computed(("head.weight", "head.weight")),
        "double": 0.1,
        "scalar": 2**60 + 1,
        "scalars": (True, 0.1, None),
    }


def test_an_attribute_that_cannot_be_a_tensor_is_refused():
    graph, op = one_operator("softmax")
    op.attrs.add(name="axis", type=13, var_name="x")
    assert unsupported_features(graph.graph()) == ["softmax with a tensor as its axis"]


def test_the_notes_of_quantization_tools_are_accepted():
    graph, _ = one_operator("relu", out_threshold=6.0, X0_threshold=1.0, skip_quant=True, threshold=1.0)
    assert unsupported_features(graph.graph()) == ["relu with threshold=1.0"]


@pytest.mark.parametrize(
    ("writer", "version", "release"),
    [
        ({}, 1, 0),
        ({"version": {"version": 1008005}}, 1, 0),
        ({"version": {"version": 2004001}}, 2, 2004001),
        ({"op_version_map": b""}, 2, 2005000),
    ],
)
def test_only_an_export_of_paddle_2_follows_its_writer(writer, version, release):
    data = (
        one_operator("relu")[0].program.SerializeToString() + fluid_pb2.Writer(**writer).SerializeToString()
    )
    stored = stored_export(data, {})
    assert (stored.version, read_program(stored).blocks[0].ops[-1].release) == (version, release)
    assert parse_graph(data).blocks[0].ops[-1].release == 0


def test_storing_drops_paths_and_frees_the_norms():
    attrs = {"op_callstack": ["/home/author/net.py"], "use_global_stats": True, "trainable_statistics": True}
    graph, _ = one_operator("batch_norm", "X Mean Variance", **attrs)
    stored = read_program(stored_export(graph.program.SerializeToString(), {"mean": "norm._mean"}))
    assert stored.blocks[0].ops[-1].attrs == {"use_global_stats": False, "trainable_statistics": False}
    assert constants(stored) == {"norm._mean", "variance"}


def test_a_new_name_that_is_taken_is_refused():
    with pytest.raises(hubdesc.DecodeError, match="'y' twice"):
        stored_export(one_operator("dot", "X Y")[0].program.SerializeToString(), {"x": "y"})


def test_a_training_program_is_told_by_its_operators():
    assert is_training_program(parsed(one_operator("relu_grad")[0]))
    assert not is_training_program(parsed(one_operator("relu", op_role=256)[0]))
