import ast
import collections
import dataclasses
import io
import json
import random

import numpy as np
import pytest

import hubdesc
from hubdesc import module_desc_pb2 as pb
from hubdesc.values.decoder import Decoder
from hubdesc.values.sameness import same
from hubdesc.wire import paddlehub_pb2
from tests.examples import PADDLEHUB, Config, registry

INDEX = [case for case in json.loads((PADDLEHUB / "values/index.json").read_text("utf-8")) if case["file"]]
# Where PaddleHub's own reader failed, or made None of an object.
BETTER = {
    "{(1, 2)}": {(1, 2)},
    "Point(x=1, y=[2.5, 'z'])": hubdesc.ObjectSpec("Point", {"x": 1, "y": [2.5, "z"]}),
    "{'p': Point(x=None, y=Point(x=0, y=0))}": {
        "p": hubdesc.ObjectSpec("Point", {"x": None, "y": hubdesc.ObjectSpec("Point", {"x": 0, "y": 0})})
    },
}


def written(value, *arguments):
    message = pb.FlexibleData()
    hubdesc.from_pyobj_to_flexible_data(value, message, *arguments)
    return pb.FlexibleData.FromString(message.SerializeToString())


def back(value):
    return hubdesc.from_flexible_data_to_pyobj(written(value))


def type_numbers(message):
    tables = message.map, message.list, message.set, message.object
    return {message.type}.union(*(type_numbers(item) for table in tables for item in table.data.values()))


NESTED = {True: [1, {"a": 2.5}], "set": {1, 2, 3}, 0.5: {"k": [None, "x"], 2: {False: []}}}


@pytest.mark.parametrize("value", [False, "123", 2.012, [1, 2, 3], {1: 1, 2: 2, 3: 3}, NESTED], ids=str)
def test_paddlehubs_cases(value):
    assert back(value) == value
    assert type(back(value)) is type(value)
    assert max(type_numbers(written(value))) <= pb.OBJECT


def test_the_layout_is_paddlehubs():
    message = written({2: (1, "a"), True: None})
    assert dict(message.map.keyType) == {"2": pb.INT, "True": pb.BOOLEAN}
    assert message.map.data["2"].list.data["1"].s == "a"
    assert back((1, 2, 3)) == [1, 2, 3]


@pytest.mark.parametrize("case", INDEX, ids=lambda case: case["file"])
def test_files_that_paddlehub_wrote(case):
    data = (PADDLEHUB / "values" / case["file"]).read_bytes()
    if case["schema"] == "flexible_double":
        message = pb.FlexibleData.FromString(data)
        found = hubdesc.from_flexible_data_to_pyobj(message)
        assert str(message) == str(pb.FlexibleData.FromString(data))  # as text, for NaN's sake
    else:
        found = Decoder().decode(paddlehub_pb2.ModuleAttr.FromString(data))
    if case["input"] in BETTER:
        assert found == BETTER[case["input"]]
    elif case["read"] == "None" and case["input"] != "None":
        assert found == hubdesc.ObjectSpec(case["input_type"])
    elif type(found) is float:
        assert repr(found) == case["read"]
    else:
        assert found == ast.literal_eval(case["read"])


@pytest.mark.parametrize(
    "value",
    [b"\xff", 2**70, {1: "a", "1": "b"}, {None: 1}, {(1, (2,)): 3}, {(1, 2)}, "\ud800", frozenset({1})],
    ids=ascii,
)
def test_what_the_layout_would_damage_is_packed(value):
    assert same(back([value, np.float32(1), collections.OrderedDict(b=1, a=2)])[0], value)
    assert written([value]).type == pb.LIST


@pytest.mark.parametrize("depth", [32, 33, 34, 64])
def test_deep_values_stay_readable(depth):
    value = range(2)
    for _ in range(depth):
        value = [value]
    assert back(value) == value


def test_the_filter_and_tuples_reach_into_packed_parts():
    value = {1: ("keep", "drop"), "1": "drop"}
    message = written(value, lambda item: item == "drop")
    assert hubdesc.from_flexible_data_to_pyobj(message) == {1: ["keep", None], "1": None}


class Plain:
    def __init__(self):
        self.size = (1, 2)


def test_objects_are_built_only_if_registered():
    assert back(Plain()) == hubdesc.ObjectSpec("Plain", {"size": [1, 2]})
    message = written(Config("a", (1,)), None, registry())
    assert hubdesc.from_flexible_data_to_pyobj(message, registry()) == Config("a", (1,))
    with pytest.raises(hubdesc.UnknownTypeError):
        hubdesc.decode(message)


@pytest.mark.parametrize(
    "value",
    [
        *(type("Table", (dict,), {})(a=1), iter([1]), len, Plain, Plain().__init__, written, hubdesc),
        *(type("Queue", (collections.deque,), {})([1]), io.BytesIO(b"a"), random.Random(1)),
        dataclasses.make_dataclass("Tags", [], bases=(set,))(),
    ],
)
def test_state_that_is_not_in_a_dict_is_refused_and_the_message_kept(value):
    message = pb.FlexibleData(type=pb.INT, i=5)
    with pytest.raises(hubdesc.EncodeError, match="not in its __dict__"):
        hubdesc.from_pyobj_to_flexible_data([1, value], message)
    assert message == pb.FlexibleData(type=pb.INT, i=5)


def test_a_used_message_is_replaced():
    message = written([1, 2, 3])
    hubdesc.from_pyobj_to_flexible_data([4], message)
    assert hubdesc.decode(message) == [4]
