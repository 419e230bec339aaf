import json
import warnings
from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle import optimizer as optim
from paddle.nn import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from paddle.nn.clip import ErrorClipByValue
from paddle.regularizer import L1Decay, L2Decay

import hubdesc
from hubdesc import make_optimizer, select
from hubdesc.errors import HubDescWarning, UsageError
from tests.train.optimizers.scenarios import Net, train, weights

pytestmark = pytest.mark.filterwarnings("ignore:When training")
SAMPLES = Path(__file__).parents[2] / "data" / "paddlehub"
EXPECTED = {path.parent.name: json.loads(path.read_text("utf-8")) for path in SAMPLES.glob("*/expected.json")}
CLIPPED = sorted(name for name, truth in EXPECTED.items() if (truth["step"] or {}).get("has_clip_variant"))


class Scalars(nn.Layer):
    """Four parameters that start at 1, with the gradients 3, 4, 6 and 8."""

    def __init__(self):
        super().__init__()
        for name in "abcd":
            self.add_parameter(
                name, self.create_parameter([1], default_initializer=nn.initializer.Constant(1))
            )

    def loss(self):
        return (3 * self.a + 4 * self.b + 6 * self.c + 8 * self.d).sum()

    def movement(self, optimizer):
        before = np.array([param.item() for param in self.parameters()])
        select(self).zero_grad()
        self.loss().backward()
        optimizer.step()
        return pytest.approx((before - [param.item() for param in self.parameters()]).tolist(), abs=1e-5)


def sgd(model, **settings):
    return make_optimizer(optim.SGD, model, learning_rate=1.0, **settings)


ARRANGEMENTS = pytest.mark.parametrize("parameters", [None, [{"params": ["a", "c"]}, {"params": ["d", "b"]}]])


@ARRANGEMENTS
def test_each_parameter_has_its_own_clip_and_grad_clip_covers_the_rest(parameters):
    model = Scalars()
    select(model, "a").set(clip=ClipGradByValue(0.5))
    select(model, "b").set(clip=ClipGradByNorm(2.0))
    assert model.movement(sgd(model, parameters=parameters)) == [0.5, 2, 6, 8]
    optimizer = sgd(model, parameters=parameters, grad_clip=ClipGradByGlobalNorm(1.0))
    assert type(optimizer) is optim.SGD
    assert model.movement(optimizer) == [0.5, 2, 0.6, 0.8]
    select(model, "a", "c").set(need_clip=False)
    assert model.movement(optimizer) == [3, 2, 6, 1]


@ARRANGEMENTS
def test_a_group_name_joins_separate_clip_objects(parameters):
    model = Scalars()
    optimizer = sgd(model, parameters=parameters)
    for name, group, norm in (("a", "x", 1.0), ("b", "x", 1.0), ("c", "y", 5.0), ("d", "y", 5.0)):
        select(model, name).set(clip=ClipGradByGlobalNorm(norm, group))
    assert model.movement(optimizer) == [0.6, 0.8, 3, 4]
    select(model, "a", "c").set(trainable=False)
    assert model.movement(optimizer) == [0, 1, 0, 5]


def test_grad_clip_joins_the_group_of_its_name():
    model = Scalars()
    select(model, "a").set(clip=ClipGradByGlobalNorm(1.0))
    optimizer = sgd(model, parameters=["a", "b"], grad_clip=ClipGradByGlobalNorm(1.0))
    assert model.movement(optimizer) == [0.6, 0.8, 0, 0]


def test_a_groups_clip_covers_the_rest_of_that_group():
    model = Scalars()
    select(model, "a").set(clip=ClipGradByValue(0.5))
    groups = [
        {"params": select(model, "a", "b"), "grad_clip": ClipGradByValue(2.0)},
        {"params": model.c, "grad_clip": None},
        {"params": iter([model.d])},
    ]
    assert model.movement(sgd(model, parameters=groups, grad_clip=ClipGradByValue(1.0))) == [0.5, 2, 6, 1]


def test_minimize_clips_too():
    model = Scalars()
    select(model, "a", "b").set(clip=ClipGradByGlobalNorm(1.0))
    loss = model.loss()
    loss.backward()
    sgd(model).minimize(loss)
    assert [model.a.item(), model.c.item()] == pytest.approx([0.4, -5])


@pytest.mark.parametrize("clip", [ClipGradByValue(0.5), ClipGradByNorm(0.5), ClipGradByGlobalNorm(0.5)])
def test_sparse_gradients_are_clipped_as_dense_ones(clip):
    def stepped(sparse):
        paddle.seed(0)
        table = nn.Embedding(4, 2, sparse=sparse)
        select(table).set(clip=clip)
        table(paddle.to_tensor([1, 1, 3])).sum().backward()
        sgd(table).step()
        return table.weight.numpy()

    np.testing.assert_allclose(stepped(True), stepped(False), atol=1e-6)


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        *((cls, {"weight_decay": 0.1}) for cls in (optim.SGD, optim.Momentum, optim.Adam, optim.AdamW)),
        *((cls, {}) for cls in (optim.RMSProp, optim.Adagrad, optim.Lamb)),
        *((cls, {"use_multi_tensor": True}) for cls in (optim.Momentum, optim.Adam)),
    ],
)
def test_groups_that_set_nothing_train_as_paddles_flat_optimizer(cls, settings):
    def trained(build):
        model = Net()
        select(model, "body").set(learning_rate=0.5, regularizer=L2Decay(0.3))
        select(model, "head").set(regularizer=L1Decay(0.1))
        before = hubdesc.describe(model)
        optimizer = build(model, learning_rate=0.05, grad_clip=ClipGradByGlobalNorm(0.1), **settings)
        assert hubdesc.describe(model) == before
        train(model, optimizer, range(8, 11))
        return weights(model)

    groups = [{"params": ["stem", "norm"]}, {"params": "body"}, {"params": ["late", "early", "head"]}]
    ours = trained(lambda model, **rest: make_optimizer(cls, model, parameters=groups, **rest))
    assert ours == trained(lambda model, **rest: cls(parameters=model.parameters(), **rest))
    assert groups[1] == {"params": "body"}


@pytest.mark.parametrize("cls", [optim.SGD, optim.Momentum])
def test_a_group_that_sets_its_own_wins(cls):
    model = Scalars()
    select(model).set(learning_rate=0.5, regularizer=L2Decay(2.0))
    groups = [
        {"params": "a", "learning_rate": 2},
        {"params": "b", "weight_decay": 4},
        {"params": "c", "weight_decay": None},
        {"params": "d"},
    ]
    optimizer = make_optimizer(cls, model, learning_rate=1.0, parameters=groups, weight_decay=L1Decay(9.0))
    assert model.movement(optimizer) == [2 * (3 + 2), 0.5 * (4 + 4), 0.5 * 6, 0.5 * (8 + 2)]


def test_an_error_clip_bounds_the_values():
    model = Scalars()
    select(model, "a", "b").set(clip=ErrorClipByValue(0.1))
    assert model.movement(sgd(model, grad_clip=ClipGradByValue(3.5))) == [0.1, 0.1, 3.5, 3.5]


def test_contradicting_clips_are_refused(tmp_path):
    model = Scalars()
    select(model, "a").set(clip=ClipGradByGlobalNorm(1.0))
    with pytest.raises(UsageError, match="default_group"):
        sgd(model, grad_clip=ClipGradByGlobalNorm(2.0))
    optimizer = sgd(model)
    select(model, "b").set(clip=ClipGradByGlobalNorm(2.0))
    for refused in (
        lambda: sgd(model),
        lambda: hubdesc.save(model, tmp_path / "m"),
        lambda: model.movement(optimizer),
    ):
        with pytest.raises(UsageError, match="default_group"):
            refused()
    assert [param.item() for param in model.parameters()] == [1] * 4


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (optim.SGD, {"parameters": [{"params": "a", "lr": 0.1}]}, "would ignore"),
        (optim.SGD, {"parameters": [{"params": "a", "learning_rate": 3.0}, {"params": "*"}]}, "listed twice"),
        (optim.SGD, {"parameters": [{"params": "a", "learning_rate": "x"}]}, "multiplier"),
        (optim.SGD, {"parameters": [{"params": "a"}, "b"]}, "is a dict"),
        (optim.SGD, {"parameters": [paddle.ones([1])]}, "not the model's"),
        (optim.SGD, {"parameters": []}, "no parameters"),
        (optim.SGD, {"grad_clip": 1.0}, "not a gradient clip"),
        (optim.SGD, {"parameters": [{"params": "a", "learning_rate": 3.0}], "momentum": 1}, "momentum"),
        (optim.AdamW, {"parameters": [{"params": "a", "weight_decay": L2Decay(1.0)}]}, "L2Decay"),
        (optim.Rprop, {}, "multiplier of a"),
        (optim.LBFGS, {"grad_clip": ClipGradByNorm(1.0)}, "clip of b"),
        (optim.LBFGS, {"parameters": [{"params": "b"}, {"params": "c"}]}, "only the last"),
        ("SGD", {}, "optimizer class"),
    ],
)
def test_refusals_change_nothing(cls, settings, message):
    model = Scalars()
    select(model, "a").set(learning_rate=0.5, regularizer=L2Decay(2.0))
    before = hubdesc.describe(model)
    with pytest.raises(UsageError, match=message):
        make_optimizer(cls, model, **settings)
    assert hubdesc.describe(model) == before


def test_parameters_with_one_internal_name_are_refused():
    model = Scalars()
    model.b.name = model.a.name
    with pytest.raises(UsageError, match="one state"):
        make_optimizer(optim.Adam, model)


@pytest.mark.parametrize("sample", CLIPPED)
def test_the_samples_clipped_step(sample):
    step = EXPECTED[sample]["step"]
    signature = step["signature"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HubDescWarning)
        layer = hubdesc.load(SAMPLES / sample / "module").to_layer()
        optimizer = make_optimizer(optim.SGD, layer, learning_rate=step["lr"])
    layer.train()
    for dropout in layer.dropouts:
        dropout.p = 0
    with np.load(SAMPLES / sample / "io.npz") as io:
        count = len(EXPECTED[sample]["signatures"][signature]["inputs"])
        inputs = [paddle.to_tensor(io[f"{signature}.in.{at}"]) for at in range(count)]
    outputs = layer(*inputs, signature=signature)
    (outputs[step["output_index"]] if isinstance(outputs, tuple) else outputs).mean().backward()
    optimizer.step()
    with np.load(SAMPLES / sample / "step.npz") as truth:
        names = [key.removeprefix("after_clip.") for key in truth if key.startswith("after_clip.")]
        assert any(np.abs(truth[f"after_clip.{n}"] - truth[f"after.{n}"]).max() > 1e-5 for n in names)
        for name in names:
            actual = layer.state_dict()[name].numpy()
            np.testing.assert_allclose(actual, truth[f"after_clip.{name}"], rtol=0, atol=1e-6, err_msg=name)


def test_unfreezing_a_loaded_graph_leaves_its_statistics_alone():
    layer = hubdesc.load(SAMPLES / "resnet_mini" / "module").to_layer()
    everything = select(layer)
    everything.set(trainable=True)
    frozen = {name for name, param in everything.items() if not param.trainable}
    assert frozen == {name for name in everything if name.endswith(("_mean", "_variance"))} != set()
