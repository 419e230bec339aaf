import copy

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from tests.model.models import group, static_graph, values

X = np.random.default_rng(0).normal(3, 1, (8, 4)).astype("float32")


class OwnNorm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = self.create_parameter([4]), self.create_parameter([4])
        self.register_buffer("running_mean", paddle.zeros([4]))
        self.register_buffer("running_var", paddle.ones([4]))

    def forward(self, x):
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        return nn.functional.batch_norm(x, *tensors, training=self.training)


NORMS = {
    "BatchNorm1D": lambda: nn.BatchNorm1D(4),
    "BatchNorm": lambda: nn.BatchNorm(4),
    "own": OwnNorm,
    "spectral": lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
}
each_norm = pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)


@pytest.fixture(autouse=True)
def seeded():
    paddle.seed(0)  # some first vectors of a spectral norm saturate the tanh, and then a bias has no gradient


def net(norm=NORMS["BatchNorm1D"]):
    return group(body=group(fc=nn.Linear(4, 4), norm=norm()), head=group(fc=nn.Linear(4, 4), norm=norm()))


def moved(model):
    """The names of the tensors that a step in train mode changes."""
    before = values(model)
    model.eval(), model.train()
    model(paddle.to_tensor(X)).tanh().square().mean().backward()
    paddle.optimizer.AdamW(0.1, parameters=model.parameters()).step()
    return {name for name, data in values(model).items() if data != before[name]}


def head_of(model):
    return {name for name in model.state_dict() if name.startswith("head")}


@each_norm
def test_nothing_in_a_frozen_part_moves_until_it_is_unfrozen(norm):
    model = net(norm)
    hubdesc.select(model, "body").freeze()
    assert moved(model) == moved(copy.deepcopy(model)) == head_of(model)
    assert model.body.norm.training
    hubdesc.select(model, "body").unfreeze()
    assert moved(model) == set(model.state_dict())
    model.eval()
    np.testing.assert_allclose(model(paddle.to_tensor(X))[:2], model(paddle.to_tensor(X[:2])), atol=1e-4)


@each_norm
def test_freezing_and_unfreezing_are_saved(saved, norm):
    source, target = net(norm), net(norm)
    hubdesc.select(source, "body").freeze()
    saved(source).restore(target)
    assert hubdesc.describe(target) == hubdesc.describe(source)
    assert moved(target) == head_of(target)
    hubdesc.select(source).unfreeze()
    saved(source).restore(target)
    assert moved(target) == set(target.state_dict())


def test_a_sync_batch_norm_is_held_by_its_mode():
    class Recording(nn.SyncBatchNorm):  # its kernel needs a GPU
        def forward(self, x):
            return self.training

    norm = Recording(4)
    hubdesc.select(norm).freeze()
    norm.train()
    assert norm(None) is False
    hubdesc.select(norm).unfreeze()
    assert norm(None) is True


def test_a_module_that_does_not_record_it_leaves_the_norm_alone(saved):
    plain = net()
    hubdesc.select(plain).unfreeze()
    module, held = saved(plain), net(lambda: nn.BatchNorm1D(4, use_global_stats=True))
    assert {spec.use_global_stats for spec in module.desc.params.values()} == {None}
    module.restore(held)
    assert not any(name.endswith(("_mean", "_variance")) for name in moved(held))
    saved(held).restore(plain)
    assert moved(plain) == moved(held)


def test_an_edited_descriptor_freezes_as_the_selection_does():
    model, edited = net(), hubdesc.describe(net()).edit("body", trainable=False, use_global_stats=True)
    hubdesc.select(model, "body").freeze()
    assert hubdesc.describe(model) == edited


@pytest.mark.parametrize("norm", [NORMS["BatchNorm1D"], OwnNorm], ids=["BatchNorm1D", "own"])
def test_a_loaded_layer_is_frozen_saved_and_unfrozen(saved, norm):
    layer = saved(net(norm), input_spec=[InputSpec([None, 4])]).to_layer()
    hubdesc.select(layer, "body").freeze()
    assert moved(layer) == head_of(layer)
    again = saved(layer).to_layer()
    assert moved(again) == head_of(layer)
    hubdesc.select(again, "body").unfreeze()
    assert moved(again) == set(layer.state_dict())


@pytest.mark.parametrize("norm", [NORMS["BatchNorm1D"], OwnNorm], ids=["BatchNorm1D", "own"])
def test_a_norm_that_was_traced_frozen_can_be_unfrozen(saved, norm):
    model = net(norm)
    hubdesc.select(model, "body").freeze()
    layer = saved(model, input_spec=[InputSpec([None, 4])]).to_layer()
    assert moved(layer) == head_of(layer)
    hubdesc.select(layer).unfreeze()
    assert moved(layer) == set(layer.state_dict())


def test_a_programs_norms_cannot_be_frozen():
    with static_graph("pir") as (main, _):
        net()(paddle.static.data("x", [8, 4]))
        with pytest.raises(hubdesc.UsageError, match="use_global_stats=True"):
            hubdesc.select(main).freeze()
        assert hubdesc.select(main)["linear_0.w_0"].trainable
        hubdesc.select(main, "linear_0").freeze()
        assert hubdesc.select(main)["linear_0.w_0"].stop_gradient
