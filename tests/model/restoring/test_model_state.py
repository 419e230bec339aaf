"""What a model holds beside its parameters and buffers, and what shares their memory."""

import numpy as np
import paddle
import pytest
from paddle import nn

import hubdesc
from hubdesc import HubDescWarning, Report
from tests.model.models import arrays, group, randomized, values


class WithAverage(nn.Linear):
    def __init__(self, start):
        super().__init__(4, 2)
        self.kept = {"average": paddle.full([2], start)}

    def state_dict(self, *arguments, **options):
        return {**super().state_dict(*arguments, **options), **self.kept}


def with_hook(start, key="average", give=lambda tensor: tensor):
    layer = nn.Linear(4, 2)
    layer.average = paddle.full([2], start)  # Paddle makes it a non-persistable buffer
    layer.kept = {"average": layer.average}
    layer.register_state_dict_hook(lambda state: state.update({key: give(layer.average)}))
    return layer


@pytest.mark.parametrize(
    "wrap", [lambda layer: layer, lambda layer: group(inner=layer)], ids=["root", "inner"]
)
@pytest.mark.parametrize(
    "build",
    [
        WithAverage,
        with_hook,
        lambda x: with_hook(x, "ema"),
        lambda x: with_hook(x, "ema", paddle.Tensor.detach),
    ],
    ids=["override", "hook", "other name", "detached"],
)
def test_a_tensor_that_state_dict_adds_is_stored_and_restored(saved, build, wrap):
    target = build(0.0)
    report = saved(wrap(build(7.0))).restore(wrap(target))
    assert (report, len(report.loaded), target.kept["average"].tolist()) == (Report(), 3, [7, 7])


@pytest.mark.parametrize("build", [WithAverage, with_hook])
def test_a_module_that_lacks_it_restores_with_a_warning(saved, build):
    source, target = nn.Linear(4, 2), build(3.0)
    source.average = paddle.ones([2])
    with pytest.warns(HubDescWarning, match=r"(?s)state_dict\(\) adds.*average"):
        assert saved(source).restore(target) == Report()
    assert values(target)["weight"] == values(source)["weight"]
    assert target.kept["average"].tolist() == [3, 3]


class Counting(nn.Linear):
    def __init__(self, count, make):
        super().__init__(4, 2)
        self.count, self.make = count, make

    def state_dict(self):
        return {**super().state_dict(), "count": self.make(self.count)}

    def set_state_dict(self, state):
        self.count = int(state.pop("count"))
        return super().set_state_dict(state)


@pytest.mark.parametrize("make", [paddle.to_tensor, np.array])
def test_a_copy_goes_back_through_set_state_dict(saved, make):
    source, target = Counting(5, make), Counting(0, make)
    saved(source).restore(target)
    assert (target.count, target.weight.tolist()) == (5, source.weight.tolist())


def test_a_set_state_dict_that_fails_changes_nothing(saved):
    source, target = Counting([1, 2], np.array), Counting([0, 0], np.array)
    before = target.weight.tolist()
    with pytest.raises(hubdesc.MismatchError, match=r"Counting\.set_state_dict raised TypeError"):
        saved(source).restore(target)
    assert (target.weight.tolist(), target.count) == (before, [0, 0])


def test_a_copy_that_nothing_takes_back_is_refused(saved):
    module = saved(with_hook(7.0, "ema", paddle.clone))
    assert module.weights["ema"].tolist() == [7, 7]
    target = with_hook(0.0, "ema", paddle.clone)
    before = values(target)
    with pytest.raises(hubdesc.MismatchError, match=r"(?s)did not take.*ema.*exclude"):
        module.restore(target)
    assert values(target) == before
    assert module.restore(target, exclude="ema").loaded == ("weight", "bias")


class Renaming(nn.Linear):
    def state_dict(self):
        return {f"module.{name}": tensor for name, tensor in super().state_dict().items()}


def test_other_names_and_copies_of_parameters_add_nothing(saved, values_only):
    halving = nn.Linear(2, 2)
    halving.register_state_dict_hook(lambda state: {name: t.astype("float16") for name, t in state.items()})
    source, target = Renaming(2, 2), Renaming(2, 2)
    assert saved(halving).desc == saved(source).desc == hubdesc.describe(nn.Linear(2, 2))
    assert values_only(arrays(source)).restore(target) == Report()
    assert values(target) == values(source)


@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_a_derived_weight_is_fresh(saved, norm):
    source, target = (group(fc=norm(nn.Linear(4, 2))) for _ in range(2))
    source.eval()
    source(paddle.ones([1, 4]))
    saved(source).restore(target)
    assert values(target) == values(source)
    np.testing.assert_array_equal(target.fc.weight, source.fc.weight)
    assert not target.fc.weight.stop_gradient


@pytest.mark.parametrize("persistable", [True, False])
@pytest.mark.parametrize(
    "view",
    [lambda w: w.T, lambda w: w[1], lambda w: w[1:, ::2], lambda w: w[::-1], lambda w: w.reshape([-1])],
    ids=["transposed", "row", "strided", "reversed", "flat"],
)
def test_a_view_still_follows_its_weight(saved, view, persistable):
    def build():
        model = nn.Linear(4, 3)
        model.register_buffer("view", view(model.weight.detach()), persistable)
        return model

    source, target = build(), build()
    saved(source).restore(target)
    assert values(target) == values(source)
    target(paddle.ones([1, 4])).sum().backward()
    paddle.optimizer.SGD(1.0, parameters=target.parameters()).step()
    np.testing.assert_array_equal(target.view, view(target.weight))


def test_a_sublayer_may_refer_to_its_parent(saved):
    def build():
        model = randomized(group(child=group(fc=nn.Linear(2, 2), norm=nn.BatchNorm1D(2))))
        model.child.fc.owner = model
        return model

    source, target = build(), build()
    hubdesc.select(source, "child").freeze()
    assert len(saved(source).restore(target).loaded) == 6
    assert hubdesc.describe(target) == hubdesc.describe(source)
    assert target.child.fc.weight.tolist() == source.child.fc.weight.tolist()
