import dataclasses

import numpy as np
import paddle
import pytest
from paddle import nn

import hubdesc
from hubdesc import ObjectSpec, VarSpec
from tests.model.models import Net, prepared, state, step


def changed(desc, name, **fields):
    return dataclasses.replace(
        desc, params={**desc.params, name: dataclasses.replace(desc.params[name], **fields)}
    )


def test_names_are_those_of_the_state_dict():
    net = prepared(tied=True)
    desc = hubdesc.describe(net)
    assert {*desc.params, "scale"} == set(net.state_dict())
    assert desc.ties == {"right.weight": "left.weight"}
    assert desc.variables == {
        "scale": VarSpec(stop_gradient=False, persistable=True, shape=(3,), dtype="float32"),
        "cache": VarSpec(stop_gradient=False),
    }
    assert desc.params["left.weight"].regularizer == ObjectSpec("L2Decay", {"coeff": 0.5})


def test_each_applied_attribute_acts_in_a_step():
    source, plain, target = prepared(), Net(), Net()
    for net in (plain, target):
        net.set_state_dict(source.state_dict())
    weight, bias = source.left.weight.numpy(), np.array([1, -1, 1], "float32")
    for net in (plain, target):
        net.left.bias.set_value(bias)
    desc = hubdesc.ModuleDesc.from_bytes(hubdesc.describe(source).to_bytes())
    assert hubdesc.apply(desc, target) == hubdesc.Report()
    assert hubdesc.describe(target) == desc

    base, moved = step(plain), step(target)
    assert base["stem.weight"].any()
    assert not moved["stem.weight"].any()
    close = {"rtol": 0, "atol": 2e-7}
    np.testing.assert_allclose(moved["stem.bias"], 0.25 * base["stem.bias"], **close)
    np.testing.assert_allclose(moved["left.weight"], base["left.weight"] - 0.1 * 0.5 * weight, **close)
    np.testing.assert_allclose(moved["left.bias"], base["left.bias"] - 0.1 * 0.25 * bias, **close)
    np.testing.assert_allclose([base["head.bias"], moved["head.bias"]], [[-0.001] * 2, [-0.4] * 2], **close)
    assert plain.scale.grad is None
    assert target.scale.grad is not None
    assert target.cache.grad is not None


def test_apply_also_takes_attributes_away():
    net = prepared()
    net.head.weight.gradient_clip_attr = nn.ClipGradByNorm(1.0)
    net.head.weight.optimize_attr["note"] = 1
    hubdesc.apply(hubdesc.describe(Net()), net)
    assert hubdesc.describe(net) == hubdesc.describe(Net())
    assert step(net)["stem.weight"].any()


def test_a_clip_group_is_one_object_and_optimize_attr_is_not():
    source, target = Net(), Net()
    for param in source.parameters():
        param.gradient_clip_attr = nn.ClipGradByGlobalNorm(1.0, "all")
        param.optimize_attr["tags"] = []
    hubdesc.apply(hubdesc.describe(source), target)
    assert target.stem.weight.gradient_clip_attr is target.head.bias.gradient_clip_attr
    target.left.weight.optimize_attr["tags"].append(1)
    assert target.right.weight.optimize_attr == {"learning_rate": 1.0, "tags": []}


def test_a_variables_flag_freezes_a_layers_parameter():
    net = Net()
    desc = hubdesc.describe(net)
    flags = {**desc.variables, "head.bias": VarSpec(stop_gradient=True), "fc_0.tmp_1": VarSpec()}
    hubdesc.apply(dataclasses.replace(desc, variables=flags), net)
    assert not step(net)["head.bias"].any()


def odd_one():
    net = Net(classes=5)
    net.extra = nn.Linear(1, 1, bias_attr=False)
    del net.scale
    net.right.to(dtype="float64")
    return net


def test_one_error_lists_all_that_does_not_fit_and_nothing_changes():
    net = odd_one()
    before = state(net)
    with pytest.raises(hubdesc.MismatchError) as caught:
        hubdesc.apply(hubdesc.describe(prepared()), net)
    error = caught.value
    assert (error.missing, error.unexpected) == (("extra.weight",), ("scale",))
    assert error.mismatched == ("right.weight", "right.bias", "head.weight", "head.bias")
    assert "head.weight: float32 [3, 5] in the model, stored as float32 [3, 2]" in str(error)
    assert state(net) == before


def test_without_strict_the_rest_is_applied():
    net = odd_one()
    report = hubdesc.apply(hubdesc.describe(prepared()), net, strict=False)
    assert (report.missing, report.unexpected, len(report.mismatched)) == (("extra.weight",), ("scale",), 4)
    assert not net.stem.weight.trainable
    assert net.head.bias.need_clip


@pytest.mark.parametrize("tied_source", [True, False])
def test_apply_only_checks_ties(tied_source):
    with pytest.raises(hubdesc.MismatchError, match="tied in the") as caught:
        hubdesc.apply(hubdesc.describe(Net(tied=tied_source)), Net(tied=not tied_source))
    assert caught.value.mismatched == ("left.weight", "right.weight")


def test_tied_names_with_two_specs_are_refused():
    desc = changed(hubdesc.describe(Net(tied=True)), "right.weight", trainable=False)
    with pytest.raises(hubdesc.UsageError, match="right.weight"):
        hubdesc.apply(desc, Net(tied=True))


@pytest.mark.parametrize(
    ("regularizer", "error"),
    [
        (ObjectSpec("os.system", {"coeff": 1.0}), hubdesc.UnknownTypeError),
        (ObjectSpec("L2Decay", {"coeff": "x"}), hubdesc.DecodeError),
        (ObjectSpec("ClipGradByNorm", {"clip_norm": 1.0}), hubdesc.DecodeError),
    ],
)
def test_a_bad_object_on_the_last_parameter_changes_nothing(regularizer, error):
    net = Net()
    before = state(net)
    with pytest.raises(error, match="head.bias"):
        hubdesc.apply(changed(hubdesc.describe(prepared()), "head.bias", regularizer=regularizer), net)
    assert state(net) == before


class Decay(paddle.regularizer.L2Decay):
    pass


def test_a_users_regularizer_needs_the_registry():
    source, target, types = Net(), Net(), hubdesc.Registry()
    source.head.bias.regularizer = Decay(0.5)
    with pytest.raises(hubdesc.EncodeError, match=r'params\["head.bias"\].regularizer'):
        hubdesc.describe(source)
    types.register(Decay, "Decay", to_fields=lambda d: {"coeff": d._coeff}, from_fields=lambda f: Decay(**f))
    hubdesc.apply(hubdesc.describe(source, registry=types), target, registry=types)
    assert (type(target.head.bias.regularizer), target.head.bias.regularizer._coeff) == (Decay, 0.5)


def test_a_tensor_that_forward_left_on_the_layer_is_no_mismatch():
    used = Net()
    used.last_output = paddle.ones([2])
    assert hubdesc.apply(hubdesc.describe(used), Net()) == hubdesc.Report()
    assert hubdesc.apply(hubdesc.describe(Net()), used) == hubdesc.Report()


def test_what_is_no_model():
    with pytest.raises(hubdesc.UsageError, match="Layer or a Program"):
        hubdesc.describe(Net().state_dict())
