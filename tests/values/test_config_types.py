"""The built-in classes that configs are made of."""

import argparse
import collections
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import paddle
import pytest
from paddle.nn import initializer
from paddle.regularizer import L2Decay
from paddle.static import InputSpec

import hubdesc
from hubdesc import ObjectSpec
from hubdesc.testing import assert_round_trip, assert_same

NAN = float("nan")
ATTR = paddle.ParamAttr("w", initializer.Normal(0.5, 0.02), 0.1, L2Decay(1e-4), False, False, False)
INITIALIZERS = [
    initializer.Assign(np.arange(9, dtype="float32").reshape(3, 3)),
    initializer.Constant(3),
    initializer.KaimingNormal(5, 0.2, "leaky_relu"),
    initializer.KaimingUniform(),
    initializer.Normal(1.0, 0.02),
    initializer.Orthogonal(2.0),
    initializer.TruncatedNormal(0.1, 0.5, -1.0, 1.5),
    initializer.Uniform(-0.1, 0.3),
    initializer.XavierNormal(2, 7, 3.0),
    initializer.XavierUniform(fan_out=4),
]
PYTHONS = [
    argparse.Namespace(rate=NAN, inner=SimpleNamespace(**{"a-b": (1,), "__class__": 2})),
    collections.deque([1, 2.0], 5),
    collections.deque(),
    collections.Counter({"b": 2, (1,): -0.5, "a": 0}),
    collections.defaultdict(list, b=[1], a=[]),
    collections.defaultdict(collections.Counter),
    collections.defaultdict(None, {1: 2}),
    slice(1, None, -2),
    np.float32,
    *map(np.dtype, ["f4", ">i2", "U3", "U", "M8[ms]", "O", "i4,(2,)f8", "(2,3)f4", np.longlong]),
]
PADDLES = [
    ATTR,
    paddle.ParamAttr(),
    paddle.static.WeightNormParamAttr(1),
    initializer.Dirac(2),
    InputSpec([None, 3], "int64", "words", True),
    *(shape for shape in [paddle.ones([2, 3]).shape] if type(shape) is not list),  # a list in Paddle 3.0
    paddle.ones([1]).place,
    paddle.CPUPlace(),
    paddle.base.core.VarDesc.VarType.FP16,
    *(value for value in vars(paddle).values() if type(value) is type(paddle.float32)),
]


def back(value):
    return hubdesc.loads(hubdesc.dumps(value))


@pytest.mark.parametrize("value", PYTHONS + PADDLES + INITIALIZERS, ids=lambda value: type(value).__name__)
def test_it_comes_back_and_is_inert_on_request(value):
    data = hubdesc.dumps(value)
    built, inert = hubdesc.loads(data), hubdesc.loads(data, build=False)
    assert_same(built, value)
    assert repr(built) == repr(value) or " at 0x" in repr(value)
    assert type(inert) is ObjectSpec and hubdesc.dumps(inert) == data


def test_every_initializer_that_paddle_has():
    classes = {cls for cls in vars(initializer).values() if isinstance(cls, type)} - {initializer.Initializer}
    assert len(classes) > 12
    for cls in classes:
        value = cls(np.ones(2)) if issubclass(cls, initializer.NumpyArrayInitializer) else cls()
        assert_same(vars(back(value)), vars(value))


@pytest.mark.parametrize("value", INITIALIZERS, ids=lambda value: type(value).__name__)
def test_a_used_initializer_gives_the_same_weights(value):
    def weights(given):
        paddle.seed(7)
        return paddle.nn.Linear(3, 3, paddle.ParamAttr(initializer=given)).weight.numpy()

    expected = weights(value)
    assert_same(weights(back(value)), expected)
    assert_round_trip(value)


def test_they_are_read_and_verified_without_paddle(tmp_path):
    info = {"attr": ATTR, "spec": InputSpec([2]), "recent": collections.deque([1], 2)}
    hubdesc.save(paddle.nn.Linear(1, 1), tmp_path / "m", extra_info=info)
    assert_round_trip(hubdesc.ModuleDesc(extra_info=info))
    program = """
import sys
sys.modules["paddle"] = None
import hubdesc
info = hubdesc.load(sys.argv[1]).desc.extra_info
normal = hubdesc.ObjectSpec("paddle:Normal", {"mean": 0.5, "std": 0.02, "seed": 0})
assert info["attr"].fields["initializer"] == normal, info
assert info["spec"].fields["dtype"].fields == {"name": "float32"}
assert repr(info["recent"]) == "deque([1], maxlen=2)"
assert hubdesc.verify(sys.argv[1]).ok
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "m"], check=True)


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("paddle:CUDAPlace", {"device": "gpu", "index": 999}, "no device gpu:999"),
        ("paddle:Place", {"device": "npu", "index": 999}, "no device npu:999"),
        ("paddle:XPUPlace", {"device": "xpu", "index": 999}, "no device xpu:999"),
        ("paddle:CUDAPlace", {"device": "cpu", "index": 0}, "no device of a CUDAPlace"),
        ("paddle:dtype", {"name": "__class__"}, "__CLASS__"),
        ("paddle:Normal", {"mean": "0", "std": 1, "seed": 0}, "'mean' must be a number"),
        ("python:type", {"name": "eval"}, "eval"),
        ("python:defaultdict", {"default_factory": "list", "items": {}}, "default_factory"),
        ("python:deque", {"items": [1, 2], "maxlen": 1}, "maxlen"),
        ("numpy:dtype", {"dtype": "O,O"}, "unknown dtype"),
    ],
)
def test_bad_fields_are_refused(name, fields, message):
    with pytest.raises(hubdesc.DecodeError, match=message):
        back(ObjectSpec(name, fields))


def test_what_would_be_lost_is_refused():
    marked = paddle.ParamAttr()
    marked.owner = "me"
    with pytest.raises(hubdesc.EncodeError, match="owner"):
        hubdesc.dumps(marked)
    with pytest.raises(hubdesc.EncodeError, match="factory must be a built-in type"):
        hubdesc.dumps(collections.defaultdict(lambda: 1))
    with pytest.raises(hubdesc.EncodeError, match="Normal is not a built-in"):
        hubdesc.dumps(type("Normal", (initializer.Normal,), {})())


def test_a_users_own_functions_go_before_the_built_in_ones():
    registry = hubdesc.Registry()
    registry.register(slice, "slice", to_fields=lambda s: {"n": s.stop}, from_fields=lambda f: slice(f["n"]))
    assert hubdesc.dumps(slice(3), registry=registry) == hubdesc.dumps(ObjectSpec("slice", {"n": 3}))
    assert hubdesc.loads(hubdesc.dumps(slice(1, 2)), registry=registry) == slice(1, 2)
