import dataclasses

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.regularizer import L2Decay
from paddle.static.nn.control_flow import ConditionalBlock

import hubdesc
from tests.model.models import scope_values, static_graph

IRS = pytest.mark.parametrize("ir", ["pir", "old"])
FEED = {"x": np.ones([4, 3], "float32")}


def build():
    layers = [nn.Linear(3, 3, weight_attr=nn.initializer.Constant(0.5)) for _ in range(3)]
    hidden = layers[0](paddle.static.data("x", [-1, 3]))
    return layers, hidden, paddle.mean(layers[2](layers[1](hidden))) * 12


def prepare(layers, hidden):
    hidden.stop_gradient = True
    layers[1].weight.trainable, layers[1].weight.stop_gradient = False, True
    layers[1].bias.optimize_attr = {"learning_rate": 0.25}
    layers[2].weight.regularizer = L2Decay(0.5)
    layers[2].bias.need_clip = False


def trained(main, startup, loss):
    names = list(hubdesc.describe(main).params)
    paddle.optimizer.SGD(0.1, grad_clip=nn.ClipGradByNorm(0.01)).minimize(loss)
    executor = paddle.static.Executor()
    executor.run(startup)
    before = scope_values(names)
    executor.run(main, feed=FEED)
    return {name: after - before[name] for name, after in scope_values(names).items()}


@IRS
def test_each_applied_attribute_acts_in_a_step(ir):
    with static_graph(ir) as (main, startup):
        base = trained(main, startup, build()[2])
    with static_graph(ir) as (main, _):
        prepare(*build()[:2])
        desc = hubdesc.ModuleDesc.from_bytes(hubdesc.describe(main).to_bytes())
    with static_graph(ir) as (main, startup):
        loss = build()[2]
        assert hubdesc.apply(desc, main) == hubdesc.Report()
        assert hubdesc.describe(main) == desc
        moved = trained(main, startup, loss)
    for frozen in ("linear_0.w_0", "linear_1.w_0"):  # by the variable after it, and by its own flags
        assert base[frozen].any()
        assert not moved[frozen].any()
    np.testing.assert_allclose(moved["linear_1.b_0"], 0.25 * base["linear_1.b_0"], atol=1e-7)
    np.testing.assert_allclose(moved["linear_2.w_0"], base["linear_2.w_0"] - 0.1 * 0.5 * 0.5, atol=1e-7)
    np.testing.assert_allclose(moved["linear_2.b_0"], -0.4, atol=1e-7)


def test_in_pir_one_flag_alone_gets_a_warning_and_a_layers_flag_sets_both():
    with static_graph("pir") as (main, startup):
        loss = build()[2]
        desc = hubdesc.describe(main)
        frozen = dataclasses.replace(desc.params["linear_2.w_0"], trainable=False)
        desc = dataclasses.replace(desc, params={**desc.params, "linear_2.w_0": frozen})
        with pytest.warns(hubdesc.HubDescWarning, match="linear_2.w_0"):
            hubdesc.apply(desc, main)
        hubdesc.apply(dataclasses.replace(desc, variables={}), main, strict=False)
        assert not trained(main, startup, loss)["linear_2.w_0"].any()


def test_a_pir_value_cannot_hold_a_clip():
    with static_graph("pir") as (main, _):
        build()
        desc = hubdesc.describe(main)
        clipped = dataclasses.replace(desc.params["linear_0.b_0"], clip=nn.ClipGradByNorm(1.0))
        with pytest.raises(hubdesc.MismatchError, match="linear_0.b_0: it has a clip"):
            hubdesc.apply(dataclasses.replace(desc, params={**desc.params, "linear_0.b_0": clipped}), main)


def branching():
    inner = []

    def branch(factor):
        inner.append(hidden * factor)
        return inner[-1] + 1

    hidden = nn.Linear(3, 3)(paddle.static.data("x", [-1, 3]))
    positive = paddle.mean(hidden) > 0
    if paddle.framework.use_pir_api():
        paddle.static.nn.cond(positive, lambda: branch(2), lambda: branch(3))
    else:  # Paddle 3.3's cond fails in the old IR
        for factor in (2, 3):
            with ConditionalBlock([positive], is_scalar_condition=True).block():
                branch(factor)
    paddle.static.nn.while_loop(lambda i: i < 3, lambda i: [i + 1], [paddle.zeros([1])])
    return inner


@IRS
def test_flags_return_to_their_own_block(ir):
    with static_graph(ir) as (main, _):
        branching()[1].stop_gradient = True
        desc = hubdesc.describe(main)
    assert len({spec.block_id for spec in desc.variables.values()}) >= 4
    with static_graph(ir) as (main, _):
        inner = branching()
        assert [value.stop_gradient for value in inner] == [False, False]
        hubdesc.apply(desc, main)
        assert [value.stop_gradient for value in inner] == [False, True]


def test_one_name_in_two_blocks():
    def twins(main):
        return [
            block.create_var(name="twin", shape=[1]) for block in (main.global_block(), main._create_block())
        ]

    with static_graph("old") as (main, _):
        twins(main)[1].stop_gradient = True
        desc = hubdesc.describe(main)
    with static_graph("old") as (main, _):
        variables = twins(main)
        hubdesc.apply(desc, main)
        assert [variable.stop_gradient for variable in variables] == [False, True]


@IRS
def test_another_graph_does_not_fit(ir):
    with static_graph(ir) as (main, _):
        prepare(*build()[:2])
        desc = hubdesc.describe(main)
    with static_graph(ir) as (main, _):
        branching()
        before = hubdesc.describe(main)
        with pytest.raises(hubdesc.MismatchError) as caught:
            hubdesc.apply(desc, main)
        assert "linear_2.w_0" in caught.value.unexpected
        assert caught.value.missing
        assert hubdesc.describe(main) == before


@IRS
def test_a_program_is_saved_from_its_scope_and_restored_into_another(ir, tmp_path):
    with static_graph(ir) as (main, startup):
        layers, hidden, loss = build()
        prepare(layers, hidden)
        with pytest.raises(hubdesc.EncodeError, match="startup program"):
            hubdesc.save(main, tmp_path / "module")
        paddle.static.Executor().run(startup)
        hubdesc.save(main, tmp_path / "module")
        expected = paddle.static.Executor().run(main, feed=FEED, fetch_list=[loss])
    with static_graph(ir) as (main, _):
        layers, _, loss = build()
        hubdesc.load(tmp_path / "module").restore(main)
        assert layers[1].weight.stop_gradient
        assert paddle.static.Executor().run(main, feed=FEED, fetch_list=[loss]) == expected == [40.5]
