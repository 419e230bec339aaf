"""From plain PIR to a stored graph and back, without Paddle."""

import json
from dataclasses import replace

import pytest

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.errors import DecodeError
from hubdesc.graph.internal_names import renumbered
from hubdesc.graph.pir.exported import lower_export
from hubdesc.graph.pir.lowering import lower
from hubdesc.graph.pir.source import Operation, Region, Value
from hubdesc.graph.program import MODES, Graph, Point, Slot
from hubdesc.graph.pruning import ending_at
from hubdesc.graph.reading import unsupported_in
from hubdesc.graph.stored import PART, read_stored, write_graph


def read_programs(graph):
    return read_stored(graph).programs


def value(learns=False):
    return Value((2,), "float32", not learns)


def chain(*operations, learns=False):
    """Each is a name and attributes, and reads the result of the one before."""
    values = [value(learns) for _ in range(len(operations) + 1)]
    region = Region(
        (), [Operation(n, [x], a, [y]) for (n, a), x, y in zip(operations, values, values[1:], strict=False)]
    )
    return region, values


def operators(program):
    return [step.operator for step in program.body.steps]


def test_what_the_table_lacks_is_named_and_can_be_cut_off():
    region, values = chain(
        ("pd_op.relu", {}),
        ("pd_op.softmax", {"axis": "last"}),
        ("pd_op.tanh", {"fast": True}),
        ("my.decode", {}),
    )
    graph = lower_export(region, values[:1], values[-1:], {}, 3_003_000)
    assert unsupported_in(read_stored(graph)) == [
        "my.decode",
        "softmax that has a wrong 'axis': expected int",
        "tanh with other arguments than (x)",
    ]
    program = read_programs(graph)["forward"]["eval"]
    assert operators(ending_at(program, [program.points["relu_0"].slot])[0]) == ["relu"]


def test_an_item_of_a_list_of_results():
    x, parts, second = value(), Value(), value()
    operations = [
        Operation("pd_op.unbind", [x], {"axis": 0}, [parts]),
        Operation("builtin.slice", [parts], {"index": 1}, [second]),
    ]
    program, refused = lower(Region((), operations), [(x, False)], [second], {})
    assert not refused
    assert program.body.steps[1].arguments == {"input": Slot(1), "starts": (1,)}


def test_a_value_from_nowhere_is_an_error():
    region, values = chain(("pd_op.relu", {}))
    with pytest.raises(DecodeError, match="no input, stored tensor or earlier result"):
        lower_export(region, [], values[-1:], {}, 3_003_000)


@pytest.mark.parametrize(
    ("stopped", "expected"), [([1], ["relu", "detach", "tanh"]), ([1, 2], ["relu", "tanh"])]
)
def test_an_export_keeps_no_grad_unless_all_of_it_ran_so(stopped, expected):
    region, values = chain(("pd_op.relu", {}), ("pd_op.tanh", {}), learns=True)
    for index in stopped:
        values[index].stop_gradient = True
    assert (
        operators(
            read_programs(lower_export(region, values[:1], values[-1:], {}, 3_003_000))["forward"]["train"]
        )
        == expected
    )


@pytest.fixture
def program():
    region, values = chain(("pd_op.relu", {}), ("pd_op.tanh", {}))
    plain, _ = lower(region, [(values[0], False)], values[-1:], {})
    returns = {"a": [Slot(0), (None, float("inf"))], 3: {}}
    return replace(plain, points={"词": Point(1, (-1, 2), "float32")}, returns=returns)


def stored(program):
    return write_graph(Graph({"forward": dict.fromkeys(MODES, program)}, {"weight": "linear_0.w_0"}))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"takes": {"x": [Slot(0), ...], "n": 2**62}},
        {"refusal": "no labels"},
        {"variables": {1: "hidden"}, "ragged": {0: True}},
    ],
)
def test_all_of_a_program_comes_back(program, changes):
    graph = stored(replace(program, **changes))
    assert json.loads(graph.parts[PART])["version"] == 3
    assert program.types[1] == ((2,), "float32")
    assert read_programs(graph)["forward"]["train"] == replace(program, **changes)
    assert read_stored(graph).internal_names == {"weight": "linear_0.w_0"}


def with_note(program, version, **notes):
    """Version 2 kept these fields as text, in a last program."""
    document = {**json.loads(stored(program).parts[PART]), "version": version}
    (first,) = document["programs"]
    if version == 3:
        first.update(notes)
    else:
        step = {"op": "notes", "args": {"json": json.dumps({"programs": [notes]})}, "out": []}
        document["programs"].append(
            {"tensors": {}, "updates": {}, "body": {"in": [], "steps": [step], "out": []}}
        )
    return StoredGraph("pir", {PART: json.dumps(document).encode()})


@pytest.mark.parametrize(
    "notes",
    [
        {"points": []},
        {"points": {"a": {"slot": 9, "shape": [], "dtype": "float32"}}},
        {"points": {"a": {"slot": 1, "shape": [-2], "dtype": "float32"}}},
        {"points": {"a": {"slot": 1, "shape": [], "dtype": "text"}}},
        {"takes": {"x": None}},
        {"takes": {"x": {"list": [{"slot": 0}, {"slot": 0}]}}},
        {"returns": {"slot": 1}},
        {"returns": {"dict": [[[], 1]]}},
        {"returns": json.loads('{"list": [' * 40 + "]}" * 40)},
        {"refusal": 1},
    ],
)
@pytest.mark.parametrize("version", [2, 3])
def test_malformed_notes(program, notes, version):
    with pytest.raises(DecodeError):
        read_programs(with_note(program, version, **notes))


def test_an_unknown_note_of_version_2_is_skipped(program):
    assert read_programs(with_note(program, 2, colour="red"))["forward"]["eval"].body == program.body


def test_names_lose_the_numbers_of_their_process():
    names = [
        "linear_9.w_0",
        "linear_9.b_0",
        "linear_9.w_0_deepcopy_4",
        "block_2_fc_5.w_0",
        "loaded_3.stem_scale",
    ]
    expected = ["linear_0.w_0", "linear_0.b_0", "linear_1.w_0", "block_2_fc_0.w_0", "stem_scale"]
    assert list(renumbered(dict(zip("abcde", names, strict=True))).values()) == expected
