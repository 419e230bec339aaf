"""A graph that is damaged gives a HubDescError, or runs."""

import contextlib
import random

import numpy as np
import pytest

import hubdesc
from benchmarks.fluid_graphs import GraphBuilder
from hubdesc.graph.fluid.source import parse_graph, strip_prefix
from hubdesc.wire import fluid_pb2
from tests.run.fluid.recorded import RECORDINGS
from tests.run.fluid.samples import FOLDER

TRUE = np.array([True])


def test_the_prefix_and_call_stacks_go_and_all_else_stays():
    data = (FOLDER / "while_mini" / "module" / "model" / "__model__").read_bytes()
    prefix = next(iter(parse_graph(data).blocks[1].variables)).split("fc_")[0]
    stripped = strip_prefix(data, prefix)
    assert prefix.encode() in data and b"op_callstack" in data
    assert prefix.encode() not in stripped and b"op_callstack" not in stripped
    assert strip_prefix(stripped, prefix) == stripped
    for old, new in zip(parse_graph(data).blocks, parse_graph(stripped).blocks, strict=True):
        assert {name.removeprefix(prefix): v for name, v in old.variables.items()} == new.variables
        for before, after in zip(old.ops, new.ops, strict=True):
            assert {name: v for name, v in before.attrs.items() if name != "op_callstack"} == after.attrs


def test_names_that_differ_only_by_the_prefix_are_not_merged():
    graph = GraphBuilder()
    graph.variable("x")
    graph.variable("@HUB@x")
    with pytest.raises(hubdesc.DecodeError, match="'x' twice"):
        strip_prefix(graph.program.SerializeToString(), "@HUB@")


@pytest.mark.parametrize(
    "data", [b"", b"\x0a\x05ab", b"\x0a\x07\x08\x00\x1a\x03\x0a\x01\xff", b"\x0a\x02\x08\x07"]
)
def test_bad_bytes_are_a_decode_error(data):
    with pytest.raises(hubdesc.DecodeError):
        parse_graph(data)


def test_an_undeclared_variable_is_named():
    graph = GraphBuilder()
    with pytest.raises(hubdesc.DecodeError, match="'ghost'"):
        graph.layer(graph.op("relu", {"X": "ghost"}))


def test_a_variable_without_a_source_is_named():
    graph = GraphBuilder()
    layer = graph.layer(graph.op("relu", {"X": graph.variable("lost", persistable=True)}))
    with pytest.raises(hubdesc.DecodeError, match="(?s)'default' needs.*lost"):
        layer()


@pytest.mark.parametrize("target", [0, 1, 5, -1])
def test_a_block_cannot_run_itself_or_one_that_is_missing(target):
    graph = GraphBuilder()
    going = graph.input("going", [1], "bool")
    block = graph.enter()
    graph.append("while", {"Condition": going}, {}, sub_block=target)
    graph.leave()
    graph.append("while", {"Condition": going}, {}, sub_block=block)
    with pytest.raises(hubdesc.DecodeError, match="no block of its own"):
        graph.layer(going)


def test_blocks_cannot_nest_without_end():
    graph = GraphBuilder()
    going = graph.input("going", [1], "bool")
    for depth in range(2000):
        graph.append("while", {"Condition": going}, {}, sub_block=depth + 1)
        graph.enter()
    with pytest.raises(hubdesc.DecodeError, match="nest"):
        graph.layer(going)


def test_a_loop_that_cannot_end_is_refused():
    graph = GraphBuilder()
    going, x = graph.input("going", [1], "bool"), graph.input("x", [1])
    block = graph.enter()
    graph.append("increment", {"X": x}, {"Out": x})
    graph.leave()
    graph.append("while", {"Condition": going}, {}, sub_block=block)
    with pytest.raises(hubdesc.DecodeError, match="never changes its condition"):
        graph.layer(x)


def test_the_result_of_a_block_that_did_not_run_is_an_error():
    graph = GraphBuilder()
    going, result = graph.input("going", [1], "bool"), graph.variable("result")
    block = graph.enter()
    graph.append("assign", {"X": going}, {"Out": result})
    graph.leave()
    graph.append("conditional_block", {"Cond": going}, {}, sub_block=block, is_scalar_condition=True)
    layer = graph.layer(result)
    assert layer(TRUE).tolist() == [True]
    with pytest.raises(hubdesc.DecodeError, match="'result' has no value"):
        layer(~TRUE)


def damage(program, rng):
    block = rng.choice(program.blocks)
    op = rng.choice(block.ops)
    slot = rng.choice([*op.inputs, *op.outputs])
    attr = rng.choice([a for a in op.attrs if not a.name.startswith(("op_", "use_", "fuse_"))] or op.attrs)
    number = rng.choice([-7, -2, -1, 0, 1, 2, 3, 9])
    kind = rng.randrange(8)
    if kind == 0:
        slot.arguments[:] = [rng.choice(program.blocks[0].vars).name for _ in range(rng.choice([0, 1, 1, 2]))]
    elif kind == 1:
        attr.type = rng.randrange(14)
    elif kind == 2:
        op.attrs.remove(attr)
    elif kind == 3:
        for values in (attr.ints, attr.floats, attr.longs):
            values[:] = [*values, *values][: rng.randrange(len(values) + 2)]
    else:
        attr.i = attr.l = attr.f = attr.block_idx = number
        attr.b = not attr.b
        for values in filter(None, (attr.ints, attr.floats, attr.longs)):
            values[rng.randrange(len(values))] = number


def run_damaged(case, rng):
    program = fluid_pb2.ProgramDesc.FromString(case.program)
    damage(program, rng)
    with contextlib.suppress(hubdesc.HubDescError):
        layer, fed = case.layer(program.SerializeToString())
        # A damaged loop may be a sound one that never ends.
        if "while" not in case.operators:
            layer(**fed)


@pytest.mark.filterwarnings("ignore")
def test_damaged_operators_raise_no_other_error():
    rng = random.Random(0)
    for case in RECORDINGS + [case for case in RECORDINGS if not case.is_export] * 2:
        run_damaged(case, rng)
