"""An optimizer's state follows its parameter into a model that differs."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle import optimizer as optim

import hubdesc
from hubdesc.errors import HubDescWarning, MismatchError
from hubdesc.train import internals
from tests.train.optimizers.scenarios import SCENARIOS, Net, saved_midway, train, weights

pytestmark = pytest.mark.filterwarnings("error::hubdesc.HubDescWarning", "ignore:When training")


def state(optimizer, param):
    return {slot: tensor.numpy() for slot, tensor in internals.state_of(optimizer, param).items()}


def stepped(model, optimizer, path):
    """One step with other gradients for every value, and the module saved after it."""
    sum((param * paddle.rand(param.shape, param.dtype)).sum() for param in model.parameters()).backward()
    optimizer.step()
    hubdesc.save(model, path, optimizer=optimizer)
    return hubdesc.load(path)


@pytest.mark.parametrize("name", ["AdamW", "groups-Lamb", "groups-Momentum", "LBFGS"])
def test_under_a_new_prefix_the_run_goes_on_exactly(name, tmp_path):
    expected = saved_midway(SCENARIOS[name], tmp_path / "m")
    model = Net(seed=1)
    optimizer = SCENARIOS[name](model)
    hubdesc.load(tmp_path / "m").restore(
        nn.Sequential(("net", model)), optimizer=optimizer, rename={"": "net"}
    )
    train(model, optimizer, range(5, 10))
    assert weights(model) == expected


def test_swapped_and_dropped_names(tmp_path):
    saved = nn.LayerDict({name: nn.Linear(2, 2) for name in "abc"})
    first = optim.Adam(parameters=saved.parameters())
    module = stepped(saved, first, tmp_path / "m")
    model = nn.LayerDict({name: nn.Linear(2, 2) for name in "ab"})
    own = optim.Adam(parameters=model.parameters())
    swap = {"a": "b", "b": "a"}
    module.restore(model, optimizer=own, rename=lambda name: swap.get(name[0]) and swap[name[0]] + name[1:])
    np.testing.assert_equal(state(own, model["a"].weight), state(first, saved["b"].weight))
    np.testing.assert_equal(state(own, model["b"].bias), state(first, saved["a"].bias))


def test_a_tied_weight_that_is_restored_under_its_other_name(tmp_path):
    saved = nn.LayerDict({name: nn.Linear(2, 2) for name in "ab"})
    saved["b"].weight = saved["a"].weight
    first = optim.Adam(parameters=saved.parameters())
    module, model = stepped(saved, first, tmp_path / "m"), nn.LayerDict({"b": nn.Linear(2, 2)})
    own = optim.Adam(parameters=model.parameters())
    module.restore(model, optimizer=own, strict=False)
    np.testing.assert_equal(state(own, model["b"].weight), state(first, saved["a"].weight))


def test_a_resized_parameter_starts_anew(tmp_path):
    saved = nn.Sequential(("words", nn.Embedding(3, 2)), ("out", nn.Linear(2, 2)))
    first = optim.Adam(parameters=saved.parameters())
    module = stepped(saved, first, tmp_path / "m")
    model = nn.Sequential(("words", nn.Embedding(5, 2)), ("out", nn.Linear(2, 2)))
    own = optim.Adam(parameters=model.parameters())
    stepped(model, own, tmp_path / "other")
    with pytest.warns(HubDescWarning, match="(?s)resized.*words.weight"):
        module.restore(model, optimizer=own, resize="words")
    assert state(own, model.words.weight) == {}
    np.testing.assert_equal(state(own, model.out.weight), state(first, saved.out.weight))
    model(paddle.to_tensor([4])).sum().backward()
    own.step()
    assert state(own, model.words.weight)["moment1"].any(axis=1).tolist() == [False] * 4 + [True]


@pytest.mark.parametrize(
    "build", [optim.Adam, lambda parameters: optim.ASGD(batch_num=3, parameters=parameters)]
)
def test_transposed(build, tmp_path):
    saved, model = nn.Linear(3, 3), nn.Linear(3, 3)
    first, own = build(parameters=saved.parameters()), build(parameters=model.parameters())
    stepped(saved, first, tmp_path / "m").restore(model, optimizer=own, layout="torch")
    expected = {
        slot: a.swapaxes(-1, -2) if a.ndim > 1 else a for slot, a in state(first, saved.weight).items()
    }
    np.testing.assert_equal(state(own, model.weight), expected)


def linear(dtype):
    model = nn.Linear(2, 2)
    model.to(dtype=dtype)
    return model


def test_cast(tmp_path):
    saved, model = linear("float64"), linear("float32")
    first, own = (optim.Momentum(parameters=each.parameters()) for each in (saved, model))
    stepped(saved, first, tmp_path / "m").restore(model, optimizer=own, cast=True)
    velocity = internals.state_of(first, saved.weight)["velocity"]
    np.testing.assert_equal(state(own, model.weight), {"velocity": velocity.numpy().astype("float32")})
    velocity.fill_(1e300)
    hubdesc.save(saved, tmp_path / "huge", optimizer=first)
    with pytest.raises(MismatchError, match="weight/velocity has values that are too large for float32"):
        hubdesc.load(tmp_path / "huge").restore(model, optimizer=own, cast=True)


@pytest.mark.filterwarnings("ignore:Accumulating")
def test_a_new_master_weight_is_the_stored_weight_and_an_old_one_becomes_the_weight(tmp_path):
    saved, half, back = linear("float32"), linear("float16"), linear("float32")
    first, own, last = (
        optim.Adam(parameters=m.parameters(), multi_precision=True) for m in (saved, half, back)
    )
    stepped(saved, first, tmp_path / "m").restore(half, optimizer=own, cast=True)
    expected = state(first, saved.weight)
    np.testing.assert_equal(state(own, half.weight), {**expected, "master_weight": saved.weight.numpy()})
    hubdesc.save(half, tmp_path / "half", optimizer=own)
    hubdesc.load(tmp_path / "half").restore(back, optimizer=last, cast=True)
    np.testing.assert_equal(state(last, back.weight), expected)
    assert back.weight.tolist() == saved.weight.tolist() != half.weight.tolist()
    half.weight.set_value(np.full(half.weight.shape, 7, "float16"))
    hubdesc.save(half, tmp_path / "edited", optimizer=own)
    hubdesc.load(tmp_path / "edited").restore(back, optimizer=last, cast=True)
    assert back.weight.tolist() == half.weight.tolist()
