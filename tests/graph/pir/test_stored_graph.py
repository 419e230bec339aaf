"""A stored graph is checked before any of it runs."""

import json
import subprocess
import sys

import paddle
import pytest

import hubdesc
from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.errors import DecodeError, HubDescError, UnsupportedError, VersionError
from hubdesc.graph.reading import read_graph
from hubdesc.graph.stored import PART
from hubdesc.run.layer import GraphLayer
from tests.graph.fluid.test_support import unsupported_features
from tests.run.pir.helpers import Function, random_tensor, reloaded


def branching(x):
    if x.sum() > 0:
        x = x * 2
    else:
        x = paddle.concat(x.split(2, 1), 1)
        x = x.astype("float64").astype("float32")
    return x


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return reloaded(Function(branching), tmp_path_factory.mktemp("graph") / "m")


def document_of(layer):
    return json.loads(layer.current_graph().parts[PART])


def graph_of(document):
    return StoredGraph("pir", {PART: json.dumps(document).encode()})


def layer_with(sound, graph):
    weights = {name: tensor.numpy() for name, tensor in sound.state_dict().items()}
    desc = hubdesc.describe(sound)
    return GraphLayer(desc, weights, read_graph(graph, desc))


def steps_of(document):
    return document["programs"][0]["body"]["steps"]


def test_operators_outside_the_table_are_listed_and_refused(sound):
    assert unsupported_features(sound.current_graph()) == []
    document = document_of(sound)
    steps_of(document)[0]["op"] = "py_func"
    steps_of(document)[1]["op"] = "__class__"
    steps_of(document)[-1]["blocks"][1]["steps"][0]["op"] = "read_file"
    assert unsupported_features(graph_of(document)) == ["__class__", "py_func", "read_file"]
    with pytest.raises(UnsupportedError, match="read_file") as caught:
        layer_with(sound, graph_of(document))
    assert caught.value.features == ("__class__", "py_func", "read_file")


def test_support_reads_without_paddle(sound):
    script = (
        "import sys; from hubdesc.graph.reading import *\n"
        "graph = StoredGraph('pir', {'graph.json': sys.stdin.buffer.read()})\n"
        "assert unsupported_features(graph, ModuleDesc()) == []\n"
        "assert 'paddle' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], input=sound.current_graph().parts[PART], check=True)


@pytest.mark.parametrize(
    "data", [b"", b"\xff", b"[]", b"{}", b"[" * 100_000, b'{"version": 1' + b"0" * 5000 + b"}"]
)
def test_bytes_that_are_no_graph(data):
    with pytest.raises(DecodeError):
        unsupported_features(StoredGraph("pir", {PART: data}))


def test_a_missing_part_and_a_newer_version():
    with pytest.raises(DecodeError, match=PART):
        unsupported_features(StoredGraph("pir", {}))
    with pytest.raises(VersionError, match="version 4"):
        unsupported_features(graph_of({"version": 4}))


def test_a_slot_of_a_branch_is_not_readable_outside_it(sound):
    document = document_of(sound)
    document["programs"][0]["body"]["out"] = steps_of(document)[-1]["blocks"][0]["out"]
    with pytest.raises(DecodeError, match="not filled at that point"):
        unsupported_features(graph_of(document))


def test_a_graph_must_fit_its_descriptor(sound):
    document = document_of(sound)
    program = document["programs"][0]
    program["tensors"]["elsewhere"] = program["tensors"].pop("linear.bias")
    program["body"]["in"].append(999)
    with pytest.raises(DecodeError, match="(?s)does not have 1 inputs.*'elsewhere', which is not stored"):
        layer_with(sound, graph_of(document))


def places_in(node):
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places_in(node[key])


def test_any_one_wrong_field_gives_a_result_or_an_error_of_ours(sound):
    document = document_of(sound)
    outcomes = set()
    for node, key in places_in(document):
        original = node[key]
        for wrong in (None, True, -1, 0, 2, 1.5, 2**70, "relu", [], [0], {}, {"slot": 0}):
            node[key] = wrong
            try:
                layer = layer_with(sound, graph_of(document))
                layer(random_tensor(2, 4)), layer(-random_tensor(2, 4))
                outcomes.add("ran")
            except HubDescError as error:
                outcomes.add(type(error).__name__)
        node[key] = original
    assert {"ran", "DecodeError", "UsageError"} <= outcomes
