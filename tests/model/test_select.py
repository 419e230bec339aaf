import contextlib
import re

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.regularizer import L2Decay

import hubdesc
from hubdesc.errors import HubDescWarning, UsageError
from tests.train.optimizers.scenarios import Net, train, weights

pytestmark = pytest.mark.filterwarnings("ignore:When training")


def test_a_selection_is_a_mapping():
    model = Net()
    chosen = hubdesc.select(model, "body[1]", re.compile("^head"), exclude="head.bias")
    assert list(chosen) == ["body.0.weight", "body.1.bias", "head.weight"]
    assert chosen["body.1.weight"] is chosen["body.0.weight"] is model.body[0].weight
    assert "head.bias" not in chosen
    assert chosen == hubdesc.select(model, list(chosen)) != hubdesc.select(Net(), list(chosen))
    with pytest.raises(KeyError, match="Did you mean 'head.weight'"):
        chosen["head.weigth"]
    with pytest.raises(AttributeError):
        chosen.trainable = False
    assert len(hubdesc.select(model)) == len(model.parameters())
    with pytest.raises(hubdesc.HubDescError, match="'all'"):
        hubdesc.select(model, "all")


def test_frozen_parameters_stay_put():
    model = Net()
    hubdesc.select(model, "body.1", "stem").setattr("trainable", False)
    before = weights(model)
    train(model, paddle.optimizer.SGD(0.1, model.parameters()), [8])
    unmoved = {name for name, values in weights(model).items() if values == before[name]}
    assert unmoved == {"stem.weight", "stem.bias", "body.0.weight", "body.1.weight", "body.1.bias"}


def test_a_multiplier_and_a_regularizer_act():
    layer = nn.Linear(1, 1)
    layer.weight.set_value(paddle.full([1, 1], 2.0))
    hubdesc.select(layer, "weight").set(learning_rate=0.5, regularizer=L2Decay(0.25))
    layer(paddle.ones([1, 1])).sum().backward()
    paddle.optimizer.SGD(1.0, layer.parameters()).step()
    assert (layer.weight.item(), layer.bias.item()) == (2 - 0.5 * (1 + 0.25 * 2), -1)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"requires_grad": False}, "trainable"),
        ({"need_clipp": False}, "Did you mean 'need_clip'"),
        ({"need_clip": "no"}, "need_clip"),
        ({"learning_rate": "0.1"}, "learning_rate"),
        ({"regularizer": 0.1}, "regularizer"),
        ({"clip": L2Decay(0.1)}, "clip"),
    ],
)
def test_a_wrong_attribute_changes_nothing(wrong, message):
    model = Net()
    before = hubdesc.describe(model)
    with pytest.raises(UsageError, match=message):
        hubdesc.select(model).set(trainable=False, **wrong)
    assert hubdesc.describe(model) == before


def test_unfreezing_leaves_statistics_alone():
    model = Net()
    model.old = nn.BatchNorm(2)
    model.spectral = nn.SpectralNorm([2, 2])
    model.prior_mean, model.prior_variance = model.create_parameter([2]), model.create_parameter([2])
    statistics = {name for name, param in model.named_parameters() if param.stop_gradient}
    assert len(statistics) == 6
    hubdesc.select(model).set(trainable=False)
    hubdesc.select(model).set(trainable=True, need_clip=False)
    assert {name for name, param in model.named_parameters() if param.stop_gradient} == statistics
    assert not any(param.need_clip for param in model.parameters())
    with pytest.warns(HubDescWarning, match="statistics"):
        hubdesc.select(model, "norm._mean").set(trainable=True)
    assert not model.norm._mean.trainable


@contextlib.contextmanager
def static_mode(is_pir):
    paddle.enable_static()
    try:
        with paddle.pir_utils.IrGuard() if is_pir else paddle.pir_utils.OldIrGuard():
            yield
    finally:
        paddle.disable_static()


@pytest.mark.parametrize("is_pir", [True, False])
def test_programs(is_pir):
    with static_mode(is_pir), paddle.static.scope_guard(paddle.static.Scope()):
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup):
            x = paddle.static.data("x", [4, 3])
            norm = nn.BatchNorm(3, moving_mean_name="odd", moving_variance_name="names")
            x = norm(nn.Linear(3, 3, "low.w", "low.b")(x))
            loss = (nn.Linear(3, 1, "top.w", "top.b")(x) ** 2).mean()
            everything = hubdesc.select(main)
            everything.set(trainable=False)
            everything.set(trainable=True)
            assert {name for name, param in everything.items() if param.stop_gradient} == {"odd", "names"}
            hubdesc.select(main, "low").set(trainable=False)
            hubdesc.select(main, "top.b").set(learning_rate=0.0)
            with pytest.raises(UsageError, match="no gradients"):
                everything.zero_grad()
            if is_pir:
                with pytest.raises(UsageError, match="cannot hold a clip"):
                    everything.set(trainable=False, clip=nn.ClipGradByNorm(1.0))
            paddle.optimizer.SGD(0.1).minimize(loss)

        def values():
            scope = paddle.static.global_scope()
            return {n: np.array(scope.find_var(n).get_tensor()).tolist() for n in ("low.w", "top.w", "top.b")}

        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        before = values()
        executor.run(main, {"x": np.random.default_rng(0).normal(size=(4, 3)).astype("float32")}, [loss])
        assert [name for name, after in values().items() if after != before[name]] == ["top.w"]


class Mixed(nn.Layer):
    def __init__(self):
        super().__init__()
        one = nn.initializer.Constant(1.0)
        dtypes = ("float16", "bfloat16", "float32", "float64")
        self.dense = nn.ParameterList(
            [self.create_parameter([2], dtype=d, default_initializer=one) for d in dtypes]
        )
        self.table = nn.Embedding(3, 2, sparse=True)
        self.unused = self.create_parameter([2])

    def accumulate(self, factor):
        total = sum(param.astype("float32").sum() for param in self.dense)
        ((total + self.table(paddle.to_tensor([1])).sum()) * factor).backward()

    def gradients(self):
        return {value for param in self.dense for value in param.grad.astype("float32").tolist()}


def test_zero_grad_with_mixed_absent_and_sparse_gradients():
    model = Mixed()
    model.accumulate(float("nan"))
    hubdesc.select(model).zero_grad()
    assert model.gradients() == {0}
    assert model.unused.grad is None
    assert model.table.weight.grad is None
    before = model.table.weight.numpy()
    model.accumulate(1.0)
    paddle.optimizer.SGD(1.0, [model.table.weight]).step()
    np.testing.assert_allclose(before - model.table.weight.numpy(), [[0, 0], [1, 1], [0, 0]], atol=1e-6)


def test_zero_grad_clears_its_selection_only_and_frozen_parameters_too():
    model = Mixed()
    model.accumulate(2.0)
    chosen = hubdesc.select(model, "dense[2]")
    chosen.set(trainable=False)
    chosen.zero_grad()
    assert [param.grad.astype("float32").tolist()[0] for param in model.dense] == [2, 2, 0, 2]


def test_zero_grad_beside_paddles_ways_of_clearing():
    model = Mixed()
    chosen, optimizer = hubdesc.select(model), paddle.optimizer.SGD(0.1, model.parameters())
    ways = (
        optimizer.clear_grad,
        model.clear_gradients,
        lambda: optimizer.clear_grad(False),
        chosen.zero_grad,
    )
    for clear in ways * 2:
        model.accumulate(5.0)
        clear()
        model.accumulate(3.0)
        assert model.gradients() == {3}
        chosen.zero_grad()
        assert model.gradients() == {0}
        with paddle.no_grad():
            model.dense[2].grad.add_(paddle.ones([2]))
        chosen.zero_grad()
        assert model.gradients() == {0}
