"""`state=`, and RandomState."""

import dataclasses
import random
from collections import OrderedDict

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.optimizer import lr

import hubdesc
from hubdesc.errors import EncodeError, HubDescWarning, MismatchError, UsageError
from hubdesc.train.entries import capture_state
from tests.train.optimizers.scenarios import weights


class Box:
    def __init__(self, **state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class Average:
    """Writes into its own tensors, as an EMA does."""

    def __init__(self, value, sizes=(2, 2)):
        self.shadow = [paddle.full([size], value) for size in sizes]

    def state_dict(self):
        return {"shadow": self.shadow}

    def set_state_dict(self, state):
        for own, stored in zip(self.shadow, state["shadow"], strict=True):
            own.set_value(stored)


@pytest.fixture
def saved(tmp_path):
    def save(state, **options):
        hubdesc.save(nn.Linear(1, 1), tmp_path / "m", state=state, overwrite=True, **options)
        assert hubdesc.verify(tmp_path / "m").ok or options
        return hubdesc.load(tmp_path / "m")

    return save


def test_tensors_and_arrays_of_any_size_come_back_as_what_they_were(saved):
    arrays = [
        np.arange(6).reshape(2, 3).T,
        np.array(2.5),
        np.zeros((0, 2)),
        np.array(["a"]),
        np.ones(2, ">f4"),
    ]
    arrays += [np.ones(2, "uint16"), np.ones(50_000)]
    tensors = OrderedDict(big=paddle.rand([50_000]), half=paddle.ones([2]).astype("bfloat16"))
    plain = {1: (None, "é"), "scalar": np.float32(0.5), "set": {2}}
    box = Box()
    module = saved({"a/b": Box(arrays=arrays, tensors=tensors, plain=plain)}, max_bytes=10_000)
    module.restore(nn.Linear(1, 1), state={"a/b": box})
    for found, array in zip(box.state["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)
    assert repr(box.state["plain"]) == repr(plain)
    assert type(box.state["tensors"]) is OrderedDict
    for name, tensor in tensors.items():
        assert (box.state["tensors"][name].dtype, box.state["tensors"][name].tolist()) == (
            tensor.dtype,
            tensor.tolist(),
        )


def test_a_grad_scaler(saved):
    def scaler(scale):
        # Paddle switches a scaler off on the CPU, and then its state dict is empty.
        made = paddle.amp.GradScaler()
        vars(made).update(
            _enable=True, _scale=paddle.to_tensor([scale]), _incr_count=int(scale), _decr_count=0
        )
        vars(made).update(_incr_ratio=2.0, _decr_ratio=0.5, _incr_every_n_steps=9, _decr_every_n_nan_or_inf=1)
        return made

    own = scaler(1.0)
    saved({"scaler": scaler(512.0)}).restore(nn.Linear(1, 1), state={"scaler": own})
    np.testing.assert_equal(own.state_dict(), scaler(512.0).state_dict())


def test_registered_objects(saved):
    @dataclasses.dataclass
    class Best:
        loss: float

    with pytest.raises(EncodeError, match=r"state\['box'\].*best.*Best"):
        saved({"box": Box(best=Best(0.5))})
    registry, box = hubdesc.Registry(), Box()
    registry.register(Best, "test.Best")
    saved({"box": Box(best=[Best(0.5)])}, registry=registry).restore(
        nn.Linear(1, 1), state={"box": box}, registry=registry
    )
    assert box.state == {"best": [Best(0.5)]}


def test_what_is_captured_does_not_change_with_the_object():
    box = Box(seen=[1], nested={"n": 1})
    values, _ = capture_state({"box": box}, None)
    box.state["seen"].append(2)
    box.state["nested"]["n"] = 2
    assert values == {"box": {"seen": [1], "nested": {"n": 1}}}


def test_a_schedule_keeps_the_counters_that_its_state_dict_lacks(saved):
    first, own = (lr.CosineAnnealingWarmRestarts(0.1, 2, 2) for _ in range(2))
    for _ in range(4):
        first.step()
    saved({"decay": first}).restore(nn.Linear(1, 1), state={"decay": own})
    first.step()
    own.step()
    assert own() == first()


def test_a_setter_that_raises_leaves_everything_as_it_was(saved):
    module = saved({"box": Box(n=1), "ema": Average(1.0), "random": hubdesc.RandomState()})
    model, box, ema = nn.Linear(1, 1), Box(n=2), Average(2.0, sizes=(2, 3))
    before = weights(model), hubdesc.RandomState().state_dict()
    with pytest.raises(MismatchError, match=r"state\['ema'\].*refused"):
        module.restore(model, state={"random": hubdesc.RandomState(), "box": box, "ema": ema})
    assert (weights(model), hubdesc.RandomState().state_dict()) == before
    assert (box.state, [tensor.tolist() for tensor in ema.shadow]) == ({"n": 2}, [[2.0] * 2, [2.0] * 3])


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ({}, "'ema': stored, but not passed"),
        ({"ema": nn.Linear(2, 2), "more": Box()}, "'more': passed, but not stored"),
        ({"ema": nn.Linear(2, 3)}, r"weight: float32\[2, 2\] stored, float32\[2, 3\] here"),
        ({"ema": nn.Linear(2, 2, bias_attr=False)}, "bias: .* stored, no tensor here"),
        ({"ema": Box(**nn.Linear(3, 2).state_dict())}, r"weight: .* float32\[3, 2\] here"),
        ({"ema": lr.StepDecay(0.1, 2)}, "this is a StepDecay"),
    ],
)
def test_a_misfit_is_found_before_any_setter_runs(saved, others, message):
    module, box = saved({"box": Box(n=1), "ema": nn.Linear(2, 2)}), Box(n=2)
    own = box.state
    with pytest.raises(MismatchError, match=message):
        module.restore(nn.Linear(1, 1), state={"box": box, **others})
    assert box.state is own


def test_a_layer_is_an_entry_and_state_may_be_left_out(saved):
    ema, own = nn.Linear(2, 2), nn.Linear(2, 2)
    module = saved({"ema": ema})
    assert module.restore(nn.Linear(1, 1)) == hubdesc.Report()
    module.restore(nn.Linear(1, 1), state={"ema": own})
    assert weights(own) == weights(ema)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"epoch": 3}, "extra_info"),
        ({"random": hubdesc.RandomState}, "instance"),
        (Box(), "must map names"),
        ({"o": paddle.optimizer.SGD(parameters=nn.Linear(1, 1).parameters())}, "optimizer="),
    ],
)
def test_wrong_arguments(saved, state, message):
    with pytest.raises(UsageError, match=message):
        saved(state)


def draws():
    noise = nn.functional.dropout(paddle.ones([20])).tolist(), paddle.randn([3]).tolist()
    return random.random(), random.gauss(0, 1), np.random.normal(), *noise, paddle.randperm(9).tolist()


class Drawing(Box):
    def load_state_dict(self, state):
        draws()


def test_random_state(saved):
    draws()  # leaves each normal generator a spare value
    model = nn.Linear(1, 1)
    module = saved({"random": hubdesc.RandomState(), "other": Drawing()})
    expected = draws()
    random.seed(1)
    np.random.seed(2)
    paddle.seed(3)
    module.restore(model, state={"random": hubdesc.RandomState(), "other": Drawing()})
    assert draws() == expected


def test_random_state_from_a_process_with_a_gpu():
    state = hubdesc.RandomState().state_dict()
    expected = draws()
    state["paddle"]["gpu"] = [(0, 1, 2, b"")]
    with pytest.warns(HubDescWarning, match="gpu"):
        hubdesc.RandomState().set_state_dict(state)
    assert draws() == expected
