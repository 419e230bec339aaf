import collections
import dataclasses
import io
import re

import numpy as np
import paddle
import pytest

import hubdesc
from hubdesc.testing import assert_round_trip, assert_same
from tests.building import write

Point = collections.namedtuple("Point", "x y")
NAN = float("nan")


@dataclasses.dataclass
class Config:
    sizes: list


class Plain:
    def __init__(self, rate):
        self.rate = rate


class Slotted:
    __slots__ = ("rate",)

    def __init__(self, rate):
        self.rate = rate


class Equatable(Plain):
    __hash__ = None

    def __eq__(self, other):
        return self.rate == other.rate


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (Slotted(1), Slotted(2), "value.rate: 1 is not 2"),
        (Equatable(np.zeros(2)), Equatable(np.arange(2.0)), "value.rate[1]: 0.0 is not 1.0"),
        (Plain(paddle.zeros([2])), Plain(paddle.ones([2])), "value.rate[0]: 0.0 is not 1.0"),
        (ValueError(1), ValueError(2), "value.__reduce__()[1][0]: 1 is not 2"),
        (collections.deque([1]), collections.deque([1.0]), "value[0]: int 1 is not float 1.0"),
        (np.array([None, [1]], object), np.array([None, [2]], object), "value[1][0]: 1 is not 2"),
        (np.zeros(1, "i4,f4"), np.array([(0, 1)], "i4,f4"), 'value["f1"][0]: 0.0 is not 1.0'),
        ({"a": [1, {"b": 0.0}]}, {"a": [1, {"b": -0.0}]}, 'value["a"][1]["b"]: 0.0 is not -0.0'),
        ([1], [True], "value[0]: int 1 is not bool True"),
        ([1], [1, 2], "value[1] is only in the second"),
        ({"a": 1, 2: 3}, {"a": 1}, "value[2] is only in the first"),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, "list(value)[0]: 'a' is not 'b'"),
        ({1: 0}, {1.0: 0}, "list(value)[0]: int 1 is not float 1.0"),
        ({float("nan"): 1}, {float("nan"): 2}, "value.values()[0]: 1 is not 2"),
        (Point(1, 2), Point(1, 3), "value.y: 2 is not 3"),
        (Config([1]), Config([2]), "value.sizes[0]: 1 is not 2"),
        (Plain(1), Plain(2), "value.rate: 1 is not 2"),
        ({1, 2}, {1, 3}, "value: {1, 2} is not {1, 3}"),
        (np.eye(2), np.asfortranarray([[1.0, 0], [5, 1]]), "value[1, 0]: 0.0 is not 5.0"),
        (np.ones(2), np.ones(2, "float32"), "value: float64 [2] is not float32 [2]"),
        ([paddle.to_tensor([1, 2])], [paddle.to_tensor([1, 3])], "value[0][1]: 2 is not 3"),
    ],
)
def test_the_first_difference_has_its_path(a, b, message):
    with pytest.raises(AssertionError, match=f"^{re.escape(message)}$"):
        assert_same(a, b)


def nested(depth, leaf):
    for _ in range(depth):
        leaf = [leaf]
    return leaf


def looped(leaf):
    value = Plain(None)
    value.rate = [value, leaf]
    return value


@pytest.mark.parametrize(
    "make",
    [
        looped,
        lambda n: nested(3000, n),
        lambda n: io.BytesIO(bytes(n)),
        lambda n: np.random.default_rng(n),
        lambda n: np.full(2, n, np.longdouble),
        lambda n: np.array([None, [n]], object),
        lambda n: Equatable(np.full(2, n)),
        lambda n: (looped, nested)[n],
        lambda n: {"model": paddle.nn.Linear(2, 2, paddle.nn.initializer.Constant(n))},
    ],
)
def test_hidden_deep_and_circular_state_is_compared(make):
    assert_same(make(0), make(0))
    with pytest.raises(AssertionError, match=r"^value.* is not "):
        assert_same(make(0), make(1))


def test_the_weights_of_a_module_count_as_a_dict(tmp_path):
    weights = {"w": np.zeros(2, "float32")}
    module = hubdesc.load(write(tmp_path / "m", weights))
    assert_same(module.weights, weights)
    with pytest.raises(AssertionError, match=re.escape('value["w"][0]: 0.0 is not 1.0')):
        assert_same(module.weights, {"w": weights["w"] + 1})


def test_models_and_modules_are_compared_by_attributes_and_weights(tmp_path):
    model = paddle.nn.Linear(2, 2)
    hubdesc.save(model, tmp_path / "m", info={"name": "m"})
    module = hubdesc.load(tmp_path / "m")
    assert_same(model, module)
    model.bias.set_value(np.array([0, 3], "float32"))
    with pytest.raises(AssertionError, match=re.escape('weights["bias"][1]: 3.0 is not 0.0')):
        assert_same(model, module)
    model.weight.stop_gradient = True
    with pytest.raises(AssertionError, match=re.escape('desc.params["weight"].trainable: False is not True')):
        assert_same(model, module)


def test_two_modules_are_compared_by_their_files_too(tmp_path):
    a, b = (hubdesc.load(write(tmp_path / name, {}, assets={"x": name.encode()})) for name in "ab")
    with pytest.raises(AssertionError, match=re.escape('assets["x"]')):
        assert_same(a, b)


def test_a_round_trip_finds_a_lossy_registration():
    model, registry = paddle.nn.Linear(2, 2), hubdesc.Registry()
    for value in ({"a": [NAN, {float("nan"): 1}, np.eye(2)]}, model, hubdesc.describe(model)):
        assert_round_trip(value)
    registry.register(Plain, name="plain", to_fields=lambda p: {"rate": round(p.rate)}, from_fields=Plain)
    with pytest.raises(AssertionError, match=re.escape("value[0].rate")):
        assert_round_trip([Plain(0.25)], registry=registry)
    with pytest.raises(hubdesc.EncodeError):
        assert_round_trip(object())


def test_sparse_tensors_are_compared_by_their_values():
    eye = paddle.eye(2)
    assert_same(eye.to_sparse_coo(2), eye.to_sparse_coo(2))
    for other in (eye, (2 * eye).to_sparse_coo(2)):
        with pytest.raises(AssertionError):
            assert_same(eye.to_sparse_coo(2), other)


def test_a_mask_is_compared():
    with pytest.raises(AssertionError, match="mask"):
        assert_same(*(np.ma.array([0, 1], mask=[hidden, False], fill_value=0) for hidden in (True, False)))
