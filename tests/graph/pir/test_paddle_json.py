"""Paddle's .json graphs, of other versions and malformed."""

import copy
import json
import math
import random

import pytest

import hubdesc
from hubdesc.graph.pir.paddle_json import parse_json
from tests.formats.exported.samples import EXPORTS, copy_export


def document_of(net):
    return json.loads((EXPORTS / "3.3" / net / "model.json").read_text())


def ops_of(document, name=None):
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    return [op for op in ops if op["#"] == name] if name else ops


def attribute(op, name):
    return next(item["AT"] for item in op["A"] if item["N"] == name)


def parsed(document):
    return parse_json(json.dumps(document).encode())


def written(document, net, folder):
    (copy_export("3.3", net, folder) / "model.json").write_text(json.dumps(document, indent=4))
    return folder


def test_version_1_has_narrower_attributes_and_gives_the_same_graph(tmp_path):
    text = json.dumps(document_of("unet")).replace("a_i64", "a_i32").replace("a_f64", "a_f32")
    document = json.loads(text)
    document["base_code"]["version"] = 1
    hubdesc.load(written(document, "unet", tmp_path / "old")).save(tmp_path / "a")
    hubdesc.load(copy_export("3.3", "unet", tmp_path / "new")).save(tmp_path / "b")
    assert hubdesc.load(tmp_path / "a").digest == hubdesc.load(tmp_path / "b").digest


def test_a_graph_that_an_editor_has_saved(tmp_path):
    wanted = hubdesc.load(copy_export("3.3", "control", tmp_path)).cut_points
    text = json.dumps(dict(reversed(document_of("control").items())), indent=2)
    (tmp_path / "model.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert hubdesc.load(tmp_path).cut_points == wanted


def test_a_later_version_is_refused():
    document = document_of("control")
    document["base_code"]["version"] = 5
    with pytest.raises(hubdesc.VersionError, match="version 5"):
        parsed(document)


@pytest.mark.parametrize(("spelling", "number"), [("INF", math.inf), ("-INF", -math.inf), ("NaN", math.nan)])
def test_a_number_that_is_not_finite(spelling, number):
    document = document_of("control")
    value = attribute(ops_of(document, "1.full")[0], "value")
    del value["D"]
    value["VD"] = spelling
    full = next(op for op in parsed(document).region.operations if op.name == "pd_op.full")
    assert repr(full.attributes["value"]) == repr(number)


def test_a_dtype_that_is_left_open():
    document = document_of("control")
    attribute(ops_of(document, "1.full")[0], "dtype")["D"] = "Undefined(ALL_DTYPE)"
    full = next(op for op in parsed(document).region.operations if op.name == "pd_op.full")
    assert full.attributes["dtype"] == "undefined"


def test_outputs_come_in_the_order_of_their_columns():
    document = document_of("tagger")
    for op, column in zip(ops_of(document, "1.fetch"), (1, 0), strict=True):
        attribute(op, "col")["D"] = column
    assert [value.dtype for _, value in parsed(document).outputs] == ["int64", "float32"]


def test_an_unknown_operator_leaves_the_weights_usable(tmp_path):
    document = document_of("control")
    ops_of(document, "1.mean")[0]["#"] = "1.py_func"
    module = hubdesc.load(written(document, "control", tmp_path / "export"))
    module.save(tmp_path / "converted")
    assert len(module.weights) == 6
    assert hubdesc.verify(tmp_path / "converted").unsupported_operators == ["py_func"]


def read_from_inside_a_branch(document):
    inner = ops_of(document, "1.if")[0]["regions"][0]["blocks"][0]["ops"][0]
    ops_of(document, "1.fetch")[0]["I"] = [{"%": inner["O"][0]["%"]}]


def nest_deeply(document):
    branch = ops_of(document, "1.if")[0]
    for _ in range(40):
        block = {"args": [], "ops": [dict(branch, O=[])]}
        branch["regions"] = [{"blocks": [block]}]


def name_two_parameters_alike(document):
    first, second, *_ = ops_of(document, "p")
    second["A"] = first["A"]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (read_from_inside_a_branch, "does not exist at that point"),
        (nest_deeply, "nest more than"),
        (name_two_parameters_alike, "declares 'linear_2.b_0' twice"),
        (lambda document: ops_of(document).append(ops_of(document)[0]), "defines the value 1 twice"),
        (lambda document: ops_of(document).reverse(), "does not exist at that point"),
        (lambda document: ops_of(document)[0].pop("O"), "lacks its field 'O'"),
        (lambda document: ops_of(document)[0]["O"].update({"%": 2**64}), "past 64 bits"),
    ],
)
def test_a_malformed_graph(damage, problem):
    document = document_of("control")
    damage(document)
    with pytest.raises(hubdesc.DecodeError, match=problem):
        parsed(document)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.parametrize("net", ["control", "tagger"])
def test_any_changed_entry_is_read_or_refused_with_a_hubdesc_error(tmp_path, net):
    chance, original, refused = random.Random(0), document_of(net), 0
    others = [
        None,
        True,
        0,
        -1,
        3,
        9,
        1.5,
        "",
        "\ud800",
        [],
        {},
        [[]],
        "1.if",
        "1.while",
        "0.combine",
        "2.yield",
    ]
    for _ in range(100):
        document = copy.deepcopy(original)
        owner, key = chance.choice(list(places(document)))
        if chance.random() < 0.3:
            del owner[key]
        else:
            owner[key] = chance.choice(others)
        try:
            hubdesc.verify(written(document, net, tmp_path))
            hubdesc.load(tmp_path).cut_points  # noqa: B018
        except hubdesc.HubDescError:
            refused += 1
    assert 25 < refused < 100
