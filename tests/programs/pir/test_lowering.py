"""From plain PIR to a stored graph and back, without Paddle."""

import json
from dataclasses import replace

import pytest

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.errors import DecodeError
from hubdesc.programs.internal_names import renumbered
from hubdesc.programs.pir.codec import PART, read_graph, read_programs, write_programs
from hubdesc.programs.pir.exported import lower_export
from hubdesc.programs.pir.lowering import lower
from hubdesc.programs.pir.program import MODES, Point, Slot
from hubdesc.programs.pir.pruning import ending_at
from hubdesc.programs.pir.source import Operation, Region, Value
from hubdesc.programs.pir.support import unsupported_features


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


def test_what_the_sets_lack_is_named_and_can_be_cut_off():
    region, values = chain(
        ("pd_op.relu", {}),
        ("pd_op.softmax", {"axis": "last"}),
        ("pd_op.tanh", {"fast": True}),
        ("my.decode", {}),
    )
    graph = lower_export(region, values[:1], values[-1:], {})
    assert unsupported_features(graph) == [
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
        lower_export(region, [], values[-1:], {})


@pytest.mark.parametrize(
    ("stopped", "expected"), [([1], ["relu", "detach", "tanh"]), ([1, 2], ["relu", "tanh"])]
)
def test_an_export_keeps_no_grad_unless_all_of_it_ran_so(stopped, expected):
    region, values = chain(("pd_op.relu", {}), ("pd_op.tanh", {}), learns=True)
    for index in stopped:
        values[index].stop_gradient = True
    assert (
        operators(read_programs(lower_export(region, values[:1], values[-1:], {}))["forward"]["train"])
        == expected
    )


@pytest.fixture
def program():
    region, values = chain(("pd_op.relu", {}), ("pd_op.tanh", {}))
    plain, _ = lower(region, [(values[0], False)], values[-1:], {})
    returns = {"a": [Slot(0), (None, float("inf"))], 3: {}}
    return replace(plain, points={"词": Point(1, (-1, 2), "float32")}, returns=returns)


def stored(program):
    return write_programs({"forward": dict.fromkeys(MODES, program)}, {"weight": "linear_7.w_0"})


@pytest.mark.parametrize(
    ("changes", "version"),
    [({}, 1), ({"takes": {"x": [Slot(0), ...], "n": 2**62}}, 2), ({"refusal": "no labels"}, 2)],
)
def test_notes_come_back_and_decide_the_version(program, changes, version):
    graph = stored(replace(program, **changes))
    assert graph.version == json.loads(graph.parts[PART])["version"] == version
    assert read_programs(graph)["forward"]["train"] == replace(program, **changes)
    assert read_graph(graph).internal_names == {"weight": "linear_0.w_0"}


def test_notes_lie_where_release_1_skips_them(program):
    document = json.loads(stored(program).parts[PART])
    assert document.keys() == {"version", "signatures", "programs"}
    assert document["signatures"] == {"forward": {"eval": 0, "train": 0}}
    assert [list(each) for each in document["programs"]] == [["tensors", "updates", "body"]] * 2


def with_note(program, **notes):
    document = json.loads(stored(program).parts[PART])
    document["programs"][-1]["body"]["steps"][0]["args"]["json"] = json.dumps({"programs": [notes]})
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
def test_malformed_notes(program, notes):
    with pytest.raises(DecodeError):
        read_programs(with_note(program, **notes))


def test_a_note_of_a_later_release_is_skipped(program):
    assert read_programs(with_note(program, colour="red"))["forward"]["eval"].body == program.body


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
