"""A loaded layer does what its original does."""

import copy
from typing import NamedTuple

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from hubdesc.errors import HubDescWarning, MissingKeyError, UsageError
from tests.run.pir.helpers import (
    ROWS,
    Function,
    assert_behaves_alike,
    assert_close,
    assert_same_state,
    random_tensor,
    reloaded,
)

pytestmark = pytest.mark.filterwarnings("error::hubdesc.errors.HubDescWarning", "ignore:When training")

OFFSET = paddle.to_tensor([1.0, 2.0, 3.0, 4.0])


class Mixed(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1D(4)
        self.drop = nn.Dropout(0.5)
        self.second = nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.unused = nn.Linear(2, 2)
        self.register_buffer("calls", paddle.zeros([1]))
        self.register_buffer("scale", paddle.full([4], 2.0), persistable=False)
        self.register_buffer("spare", paddle.arange(3), persistable=False)
        self.plain = paddle.full([4], 0.5)
        self.listed = [paddle.full([4], 3.0)]

    def encode(self, x):
        return self.drop(self.norm(self.first(x)))

    def forward(self, x):
        hidden = self.second(self.encode(x)) * self.scale + self.plain * self.listed[0] + OFFSET
        if self.training:
            self.calls = self.calls + 1
            return hidden * self.calls
        return hidden.tanh()


def test_modes_match_for_dropout_batch_norm_and_branches(tmp_path):
    model = Mixed()
    layer = reloaded(model, tmp_path / "m")
    assert not layer.training
    for rows in (3, 7):
        assert_behaves_alike(layer, model, random_tensor(rows, 4))
    assert layer.state_dict()["calls"].item() == 2


def test_names_ties_buffers_and_attributes_are_kept(tmp_path):
    model = Mixed()
    hubdesc.select(model, "norm").set(learning_rate=0.1, regularizer=paddle.regularizer.L1Decay(1e-3))
    layer = reloaded(model, tmp_path / "m")
    state = layer.state_dict()
    assert_same_state(layer, model)
    assert state["second.weight"] is state["first.weight"]
    assert len(layer.parameters()) == len(model.parameters())
    buffers = dict(layer.named_buffers())
    assert set(buffers) == {"calls", "scale", "spare", "plain", "_constant_0", "_constant_1"}
    assert buffers["spare"].tolist() == [0, 1, 2]
    assert hubdesc.describe(layer).params == hubdesc.describe(model).params
    assert hubdesc.describe(layer) == hubdesc.load(tmp_path / "m").desc


def test_a_frozen_parameter_can_be_unfrozen_and_frozen_again(tmp_path):
    model = Mixed()
    hubdesc.select(model, "first").setattr("trainable", False)
    layer = reloaded(model, tmp_path / "m")
    for trainable in (False, True, False):
        for side in (model, layer):
            hubdesc.select(side, "first").setattr("trainable", trainable)
        assert_behaves_alike(layer, model, random_tensor(3, 4))
        assert (layer.state_dict()["first.weight"].grad is not None) == trainable


def test_no_grad_and_input_gradients(tmp_path):
    model = Mixed()
    layer = reloaded(model, tmp_path / "m")
    model.eval()
    x = random_tensor(3, 4)
    x.stop_gradient = False
    assert_close(paddle.grad(layer(x), x), paddle.grad(model(x), x))
    with paddle.no_grad():
        assert layer(x).stop_gradient


class FixedStatistics(Mixed):
    def train(self):
        super().train()
        self.norm.eval()
        self.norm.weight.stop_gradient = self.norm.bias.stop_gradient = True


def test_a_train_override_holds(tmp_path):
    model = FixedStatistics()
    layer = reloaded(model, tmp_path / "m")
    assert not model.norm.weight.stop_gradient
    assert_behaves_alike(layer, model, random_tensor(3, 4))
    assert not layer.state_dict()["norm._mean"].numpy().any()


def test_a_sublayer_switched_by_hand_is_reported(tmp_path):
    model = Mixed()
    model.norm.eval()
    with pytest.warns(HubDescWarning, match="'norm' is in eval mode"):
        hubdesc.save(model, tmp_path / "m", input_spec=ROWS)


class Averaging(nn.Layer):
    def __init__(self, update):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("average", paddle.ones([4]))
        self.update = update

    def forward(self, x):
        hidden = self.linear(x)
        if self.training:
            with paddle.no_grad():
                self.update(self, hidden.mean(0))
        return hidden * self.average


def by_assignment(layer, mean):
    layer.average = 0.9 * layer.average + 0.1 * mean


def by_assign(layer, mean):
    paddle.assign(layer.average + mean, layer.average)


def by_methods(layer, mean):
    layer.average.scale_(0.9).add_(0.1 * mean)


def by_set_value(layer, mean):
    layer.average.set_value(mean)


def by_index(layer, mean):
    layer.average[1:3] = mean[:2]


@pytest.mark.parametrize("update", [by_assignment, by_assign, by_methods, by_set_value, by_index])
def test_buffer_updates(tmp_path, update):
    model = Averaging(update)
    layer = reloaded(model, tmp_path / "m")
    for seed in (0, 1):
        assert_behaves_alike(layer, model, random_tensor(3, 4, seed=seed))
    assert layer.state_dict()["average"].tolist() != [1, 1, 1, 1]


def test_an_update_does_not_disturb_the_gradient_of_an_earlier_call(tmp_path):
    model = Averaging(by_assignment)
    layer = reloaded(model, tmp_path / "m")
    for side in (layer, model):
        side.train()
        (side(random_tensor(3, 4)).sum() + side(random_tensor(2, 4, seed=1)).sum()).backward()
    assert_close(layer.state_dict()["linear.weight"].grad, model.linear.weight.grad)


class KeepsItsOutput(nn.Linear):
    def forward(self, x):
        self.last = x @ self.weight
        return self.last + self.bias


def test_a_buffer_may_change_its_shape(tmp_path):
    model = KeepsItsOutput(4, 2)
    model(random_tensor(7, 4))
    layer = reloaded(model, tmp_path / "first")
    assert_behaves_alike(layer, model, random_tensor(3, 4))
    again = reloaded(layer, tmp_path / "second", None)
    assert_close(dict(again.named_buffers())["last"], model.last)


def test_signatures_share_the_weights(tmp_path):
    model = Mixed()
    layer = reloaded(model, tmp_path / "m", {"encode": [InputSpec([None, 4], name="rows")], "forward": ROWS})
    desc = hubdesc.load(tmp_path / "m").desc
    assert (list(desc.signatures), desc.default_signature) == (["encode", "forward"], "forward")
    assert desc.signatures["encode"].inputs == (hubdesc.TensorSpec("x", "rows", (-1, 4), "float32"),)
    assert desc.signatures["encode"].outputs[0].shape == (-1, 4)
    model.eval()
    for side in (layer, model):
        side.state_dict()["first.bias"].set_value(np.ones(4, "float32"))
    x = random_tensor(3, 4)
    assert_close(layer(rows=x, signature="encode"), model.encode(x))
    assert_close(layer(x=x.numpy()), model(x))
    with pytest.raises(MissingKeyError, match="decode"):
        layer(x, signature="decode")
    with pytest.raises(UsageError, match="shape"):
        layer(random_tensor(3, 5))


class Pair(NamedTuple):
    low: object
    high: object


def nested(x):
    return {"z": x + 1, "loss": None, "a": [x + 2, Pair(x + 3, x + 4)]}


def test_nested_outputs_are_flattened_in_order(tmp_path):
    model = Function(nested)
    layer = reloaded(model, tmp_path / "m")
    outputs = hubdesc.describe(layer).signatures["forward"].outputs
    assert [spec.alias for spec in outputs] == ["z", "a.0", "a.1.low", "a.1.high"]
    x = random_tensor(2, 4)
    assert_close(layer(x), [model.linear(x) + i for i in (1, 2, 3, 4)])


class Auxiliary(nn.Linear):
    def forward(self, x):
        y = paddle.matmul(x, self.weight) + self.bias
        if self.training:
            return y, y.sum()
        return y


def test_train_mode_may_return_more(tmp_path):
    model = Auxiliary(4, 2)
    assert_behaves_alike(reloaded(model, tmp_path / "m"), model, random_tensor(3, 4))


def test_hooks_are_part_of_the_graph(tmp_path):
    model = nn.utils.weight_norm(nn.Linear(4, 3))
    model.register_forward_post_hook(lambda layer, inputs, output: output * 3)
    assert_behaves_alike(reloaded(model, tmp_path / "m"), model, random_tensor(3, 4))


class Decorated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner = Mixed()

    @paddle.jit.to_static(input_spec=[InputSpec([2, 4])], full_graph=True)
    def forward(self, x):
        return self.inner(x)


@pytest.mark.parametrize("wrap", ["full graph", "partial graph", "decorator"])
def test_a_model_under_to_static(tmp_path, wrap):
    plain = Mixed()
    model = Decorated() if wrap == "decorator" else nn.Sequential(("inner", plain))
    model.inner = plain
    if wrap != "decorator":
        paddle.jit.to_static(model, full_graph=wrap == "full graph")
    method = model.forward
    layer = reloaded(model, tmp_path / "m")
    assert model.forward is method
    assert_behaves_alike(layer, nn.Sequential(("inner", plain)), random_tensor(5, 4))


def test_loaded_layers_and_copies_share_nothing(tmp_path):
    model = Mixed()
    hubdesc.save(model, tmp_path / "m", input_spec={"forward": ROWS, "encode": ROWS})
    module = hubdesc.load(tmp_path / "m")
    first, second = module.to_layer(), module.to_layer()
    twin, other = copy.deepcopy(first), reloaded(nn.Linear(4, 2), tmp_path / "other")
    first.train()
    first(random_tensor(3, 4)).sum().backward()
    paddle.optimizer.SGD(1.0, first.parameters()).step()
    for untouched in (second, twin, module.to_layer()):
        assert not untouched.training
        assert_same_state(untouched, model)
    assert_behaves_alike(twin, model, random_tensor(3, 4))
    with pytest.raises(MissingKeyError):
        other(random_tensor(3, 4), signature="encode")


@pytest.mark.parametrize("input_spec", [None, ROWS])
def test_a_loaded_layer_can_be_saved_again(tmp_path, input_spec):
    model = Mixed()
    layer = reloaded(model, tmp_path / "first")
    assert_behaves_alike(layer, model, random_tensor(3, 4))
    assert_behaves_alike(reloaded(layer, tmp_path / "second", input_spec), model, random_tensor(5, 4))


def test_a_loaded_layer_under_a_new_head(tmp_path):
    base, head = Mixed(), nn.Linear(4, 2)
    combined = nn.Sequential(reloaded(base, tmp_path / "base"), copy.deepcopy(head))
    layer = reloaded(combined, tmp_path / "combined")
    assert_behaves_alike(layer, nn.Sequential(base, head), random_tensor(3, 4))


class Scaled(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([4])

    def forward(self, x):
        return x * self.weight


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_other_float_types(tmp_path, dtype):
    model = Scaled()
    model.to(dtype=dtype)
    layer = reloaded(model, tmp_path / "m", [InputSpec([None, 4], dtype)])
    x = random_tensor(3, 4).astype(dtype)
    assert np.array_equal(layer(x).numpy(), model(x).numpy())


def test_lost_float64_precision_is_reported(tmp_path):
    model = Function(lambda x: x * 0.1)
    model.to(dtype="float64")
    with pytest.warns(HubDescWarning, match="float32 precision"):
        hubdesc.save(model, tmp_path / "m", input_spec=[InputSpec([None, 4], "float64")])


def test_a_sparse_embedding_keeps_its_sparse_gradient(tmp_path):
    layer = reloaded(nn.Embedding(9, 4, sparse=True), tmp_path / "m", [InputSpec([None], "int64")])
    layer(paddle.to_tensor([1, 2])).sum().backward()
    assert layer.state_dict()["weight"].grad.is_selected_rows()


def test_a_failing_operator_is_named(tmp_path):
    layer = reloaded(nn.Embedding(9, 4), tmp_path / "m", [InputSpec([None], "int64")])
    with pytest.raises(UsageError, match="embedding failed"):
        layer(paddle.to_tensor([9]))
