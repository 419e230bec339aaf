"""A parameter's clip acts in the steps of optimizers that hubdesc did not build."""

import copy
import subprocess
import sys
import warnings
from collections import defaultdict

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle import optimizer as optim
from paddle.amp.grad_scaler import _refresh_optimizer_state
from paddle.distributed.fleet.utils.mix_precision_utils import MixPrecisionLayer, MixPrecisionOptimizer
from paddle.incubate import optimizer as incubate
from paddle.nn import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue

import hubdesc
from hubdesc import make_optimizer, select
from hubdesc.errors import UnsupportedError, UsageError
from tests.model.models import scope_values, static_graph
from tests.train.optimizers.scenarios import Net, train, weights
from tests.train.optimizers.test_make_optimizer import CLIPPED, EXPECTED, SAMPLES, Scalars

pytestmark = pytest.mark.filterwarnings("ignore:When training", "error::hubdesc.HubDescWarning")

CLASSES = [
    cls
    for cls in (getattr(optim, name) for name in optim.__all__)
    if cls not in (optim.Optimizer, optim.LBFGS)
]
LAYOUTS = pytest.mark.parametrize("groups", [None, ["ac", "db"]])


class Halving(ClipGradByNorm):
    """Unlike Paddle's clips, it shows how often it has acted."""

    def _dygraph_clip(self, pairs):
        return [(param, gradient / 2) for param, gradient in pairs]


def sgd(model, groups=None, cls=optim.SGD, **settings):
    grouped = [{"params": [getattr(model, name) for name in names]} for names in groups or ()]
    return cls(1.0, parameters=grouped or model.parameters(), **settings)


def clipped_scalars():
    model = Scalars()
    select(model, "a").set(clip=ClipGradByValue(0.5))
    select(model, "b", "c").set(clip=ClipGradByGlobalNorm(52**0.5 / 2, "pair"))
    return model


MOVED = [0.5, 2, 3, 8]


def moved(model):
    return pytest.approx([1 - param.item() for param in model.parameters()], abs=1e-5)


def clipped_net():
    model = Net()
    select(model, "head.bias").set(clip=ClipGradByValue(0.01))
    select(model, "stem").set(clip=ClipGradByNorm(0.01))
    select(model, "norm.weight", "head.weight").set(clip=ClipGradByGlobalNorm(0.05, "pair"))
    select(model, "stem.bias", "body.0.bias").set(need_clip=False)
    return model


@LAYOUTS
def test_a_clip_acts_from_when_it_is_set_until_it_is_removed(groups):
    model, other = Scalars(), Scalars()
    earlier = sgd(model, groups)
    assert model.movement(earlier) == [3, 4, 6, 8]
    select(model, "a", "b").set(clip=ClipGradByGlobalNorm(1.0))
    select(model, "c").set(clip=ClipGradByNorm(2.0))
    assert model.movement(earlier) == [0.6, 0.8, 2, 8]
    assert model.movement(sgd(model, groups)) == [0.6, 0.8, 2, 8]
    assert other.movement(sgd(other, groups)) == [3, 4, 6, 8]
    select(model, "a").set(need_clip=False)
    assert model.movement(earlier) == [3, 1, 2, 8]
    select(model).set(clip=None)
    assert model.movement(earlier) == [3, 4, 6, 8]


def test_without_clips_of_their_own_groups_keep_paddles_separate_norms():
    model, other = Scalars(), Scalars()
    optimizer = sgd(model, ["ab", "cd"], grad_clip=ClipGradByGlobalNorm(1.0))
    select(model, "a").set(clip=ClipGradByValue(0.5))
    assert model.movement(optimizer) == [0.5, *(np.array([4, 6, 8]) / 116**0.5)]
    apart = [0.6, 0.8, 0.6, 0.8]
    assert other.movement(sgd(other, ["ab", "cd"], grad_clip=ClipGradByGlobalNorm(1.0))) == apart
    select(model).set(clip=None)
    assert model.movement(optimizer) == apart


@pytest.mark.parametrize("way", ["apply", "restore", "deepcopy"])
def test_each_way_of_getting_a_clip(way, tmp_path):
    source, model = clipped_scalars(), Scalars()
    if way == "apply":
        hubdesc.apply(hubdesc.describe(source), model)
    elif way == "restore":
        hubdesc.save(source, tmp_path / "m")
        hubdesc.load(tmp_path / "m").restore(model)
    else:
        model = copy.deepcopy(source)
        assert hubdesc.describe(model) == hubdesc.describe(source)
    assert model.movement(sgd(model)) == MOVED


FIRST_CLIP = """
import sys, paddle, hubdesc
def methods():
    classes = paddle.optimizer.Optimizer, paddle.optimizer.Adam, paddle.static.Executor, type(model.bias)
    return [{name: it for name, it in vars(cls).items() if callable(it)} for cls in classes]
model = paddle.nn.Linear(1, 1)
before = methods()
step = paddle.optimizer.SGD(1.0, parameters=model.parameters()).step
hubdesc.select(model).set(learning_rate=1.0, clip=None)
hubdesc.save(model, sys.argv[1] + "/plain", optimizer=hubdesc.make_optimizer(paddle.optimizer.Adam, model))
hubdesc.load(sys.argv[1] + "/plain").restore(model)
hubdesc.load(sys.argv[1] + "/plain").restore_optimizer(model)
assert methods() == before
hubdesc.load(sys.argv[1] + "/clipped").restore(model)
(model.bias * 100).sum().backward()
step()
assert model.bias.item() == -0.25, model.bias
"""


def test_paddle_is_untouched_until_a_process_restores_its_first_clip(tmp_path):
    model = nn.Linear(1, 1)
    select(model).set(clip=ClipGradByValue(0.25))
    hubdesc.save(model, tmp_path / "clipped")
    done = subprocess.run([sys.executable, "-c", FIRST_CLIP, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("sample", CLIPPED)
def test_a_paddlehub_modules_clips_act_as_in_paddle_1(sample):
    step = EXPECTED[sample]["step"]
    signature = step["signature"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hubdesc.HubDescWarning)
        layer = hubdesc.load(SAMPLES / sample / "module").to_layer()
    layer.train()
    for dropout in layer.dropouts:
        dropout.p = 0
    with np.load(SAMPLES / sample / "io.npz") as io:
        count = len(EXPECTED[sample]["signatures"][signature]["inputs"])
        inputs = [paddle.to_tensor(io[f"{signature}.in.{at}"]) for at in range(count)]
    outputs = layer(*inputs, signature=signature)
    (outputs[step["output_index"]] if isinstance(outputs, tuple) else outputs).mean().backward()
    optim.SGD(step["lr"], parameters=layer.parameters()).step()
    with np.load(SAMPLES / sample / "step.npz") as truth:
        for name in (key.removeprefix("after_clip.") for key in truth if key.startswith("after_clip.")):
            actual = layer.state_dict()[name].numpy()
            np.testing.assert_allclose(actual, truth[f"after_clip.{name}"], rtol=0, atol=1e-6, err_msg=name)


@paddle.no_grad()
def by_hand(model):
    """The clips of `clipped_net`, and a global norm of 0.1 for the rest, without any of Paddle's classes."""
    found = {name: p for name, p in model.named_parameters() if p.grad is not None}
    free = {"stem.bias", "body.0.bias"}
    sets = [({"stem.weight"}, 0.01), ({"norm.weight", "head.weight"}, 0.05)]
    sets.append((found.keys() - free - {"head.bias"} - sets[0][0] - sets[1][0], 0.1))
    for names, most in sets:
        norm = sum(float((found[name].grad ** 2).sum()) for name in names) ** 0.5
        for name in names:
            found[name].grad.scale_(min(1.0, most / norm))
    model.head.bias.grad.clip_(-0.01, 0.01)


@pytest.mark.parametrize("cls", CLASSES)
def test_every_class_steps_on_the_clipped_gradients(cls):
    model, reference = clipped_net(), Net()
    train(model, cls(0.01, parameters=model.parameters(), grad_clip=ClipGradByGlobalNorm(0.1)), range(3))
    optimizer = cls(0.01, parameters=reference.parameters())
    step = optimizer.step
    optimizer.step = lambda: (by_hand(reference), step())
    train(reference, optimizer, range(3))
    for (name, param), expected in zip(model.named_parameters(), reference.parameters(), strict=True):
        if name != "stem.bias":  # the norm cancels it, so its gradient is rounding alone
            np.testing.assert_allclose(param.numpy(), expected.numpy(), atol=1e-5, err_msg=name)


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        *((cls, {}) for cls in (optim.SGD, optim.Momentum, optim.Adam, optim.AdamW, optim.Lamb)),
        *((cls, {"use_multi_tensor": True}) for cls in (optim.Momentum, optim.Adam)),
    ],
)
def test_it_trains_and_resumes_bit_for_bit_as_under_make_optimizer(cls, settings, is_grouped, tmp_path):
    def arguments(model):
        parts = [select(model, "stem", "norm.weight"), select(model, "body", "head")]
        groups = [{"params": list(part.values())} for part in parts]
        held = groups if is_grouped else [param for group in groups for param in group["params"]]
        return {"learning_rate": 0.01, "parameters": held, "grad_clip": ClipGradByGlobalNorm(0.1), **settings}

    reference = clipped_net()
    train(reference, make_optimizer(cls, reference, **arguments(reference)), range(6))
    model = clipped_net()
    optimizer = cls(**arguments(model))
    train(model, optimizer, range(3))
    hubdesc.save(model, tmp_path / "m", optimizer=optimizer)
    module, rebuilt, filled = hubdesc.load(tmp_path / "m"), Net(1), Net(2)
    module.restore(rebuilt)
    own = cls(**arguments(filled))
    module.restore(filled, optimizer=own)
    for each, its in ((model, optimizer), (rebuilt, module.restore_optimizer(rebuilt)), (filled, own)):
        train(each, its, range(3, 6))
        assert weights(each) == weights(reference)


def test_either_kind_of_optimizer_takes_the_others_state_without_a_warning(tmp_path):
    model = clipped_scalars()
    hubdesc.save(model, tmp_path / "m", optimizer=make_optimizer(optim.SGD, model, learning_rate=1.0))
    resumed = Scalars()
    optimizer = sgd(resumed)
    hubdesc.load(tmp_path / "m").restore(resumed, optimizer=optimizer)
    assert resumed.movement(optimizer) == MOVED


def test_it_is_reported_that_groups_no_longer_share_their_global_norm(tmp_path):
    model, clip = Scalars(), ClipGradByGlobalNorm(1.0)
    groups = [{"params": ["a", "b"]}, {"params": ["c", "d"]}]
    made = make_optimizer(optim.SGD, model, learning_rate=1.0, parameters=groups, grad_clip=clip)
    hubdesc.save(model, tmp_path / "m", optimizer=made)
    with pytest.warns(hubdesc.HubDescWarning, match="parameter_clips"):
        hubdesc.load(tmp_path / "m").restore(model, optimizer=sgd(model, ["ab", "cd"], grad_clip=clip))


class Counting(optim.SGD):
    def step(self):
        self.count = getattr(self, "count", 0) + 1
        super().step()


class ClippingItself(optim.SGD):
    @paddle.no_grad()
    def step(self):
        pairs = [(param, param.grad) for param in self._parameter_list]
        for param, gradient in self._grad_clip(pairs) if self._grad_clip else pairs:
            param.set_value(param - gradient)


class Wrapping(optim.Optimizer):
    def __init__(self, inner):
        self.inner = inner

    def step(self):
        self.inner.step()


def restored_sgd(model, tmp_path):
    registry = hubdesc.Registry()
    registry.register(Halving, "test.Halving", to_fields=lambda _: {}, from_fields=lambda _: Halving(1.0))
    optimizer = make_optimizer(optim.SGD, model, learning_rate=1.0)
    hubdesc.save(model, tmp_path / "m", optimizer=optimizer, registry=registry)
    return hubdesc.load(tmp_path / "m", registry=registry).restore_optimizer(model)


@pytest.mark.parametrize(
    "build",
    [
        lambda model, _: sgd(model),
        lambda model, _: sgd(model, ["ab", "cd"]),
        lambda model, _: make_optimizer(optim.SGD, model, learning_rate=1.0),
        lambda model, _: make_optimizer(
            optim.SGD, model, learning_rate=1.0, parameters=[{"params": "b"}, {"params": ["a", "c", "d"]}]
        ),
        restored_sgd,
        lambda model, _: sgd(model, cls=Counting),
        lambda model, _: sgd(model, cls=ClippingItself),
        lambda model, _: Wrapping(sgd(model)),
        lambda model, _: incubate.LookAhead(sgd(model), k=9),
    ],
)
def test_a_clip_acts_once(build, tmp_path):
    model = Scalars()
    select(model, "a", "b").set(clip=Halving(1.0))
    optimizer = build(model, tmp_path)
    for _ in range(2):
        assert model.movement(optimizer) == [1.5, 2, 6, 8]


def test_averaging_the_weights_goes_on_beside_the_clips():
    model = clipped_scalars()
    average = incubate.ModelAverage(1.0, model.parameters(), min_average_window=9, max_average_window=9)
    assert model.movement(sgd(model)) == MOVED
    average.step()
    with average.apply():
        assert moved(model) == MOVED


def test_minimize_clips_also_parameters_that_only_it_is_given():
    model, other = clipped_scalars(), Scalars()
    loss = model.loss()
    loss.backward()
    sgd(other).minimize(loss, parameters=model.parameters())
    assert moved(model) == MOVED


@pytest.mark.parametrize("method", ["step", "minimize"])
def test_a_scaler_unscales_first(method):
    model, scaler = clipped_scalars(), paddle.amp.GradScaler(init_loss_scaling=1024.0)
    # Paddle switches a scaler off on a CPU, though its kernels are there.
    scaler._enable, scaler._use_dynamic_loss_scaling = True, False
    scaler._scale, scaler._optimizer_states = (
        paddle.to_tensor([1024.0]),
        defaultdict(_refresh_optimizer_state),
    )
    for name in ("_found_inf", "_temp_found_inf_value_false", "_temp_found_inf_fp32"):
        setattr(scaler, name, paddle.to_tensor([False]))
    loss = scaler.scale(model.loss())
    loss.backward()
    assert model.a.grad.item() == 3 * 1024
    scaler.step(sgd(model)) if method == "step" else scaler.minimize(sgd(model), loss)
    assert moved(model) == MOVED


def test_accumulated_gradients_are_clipped_as_their_sum():
    model = clipped_scalars()
    (model.loss() * 3).backward()
    (model.loss() * -2).backward()
    sgd(model).step()
    assert moved(model) == MOVED


def test_fit_clips():
    network = nn.Linear(1, 1, weight_attr=nn.initializer.Constant(0))
    select(network, "weight").set(clip=ClipGradByValue(0.25))
    model = paddle.Model(network)
    model.prepare(sgd(network), nn.L1Loss())
    model.fit(paddle.io.TensorDataset([paddle.full([2, 1], 5.0), paddle.full([2, 1], 99.0)]), verbose=0)
    assert (network.weight.item(), network.bias.item()) == (0.5, 2)


@pytest.mark.parametrize("groups", [None, ["ab", "cd"]])
def test_main_gradients_are_clipped(groups):
    model = clipped_scalars()
    MixPrecisionLayer(model, "float16")
    optimizer = MixPrecisionOptimizer(sgd(model, groups))
    model.loss().backward()
    optimizer.step()
    assert moved(model) == MOVED


def test_a_norm_over_groups_that_come_one_at_a_time_is_refused():
    model = clipped_scalars()
    step = optim.SGD.step.__wrapped__  # as a program has it that took `optimizer.step` before any clip
    model.loss().backward()
    with pytest.raises(UnsupportedError, match="flat list"):
        step(sgd(model, ["ab", "cd"]))
    assert moved(model) == [0] * 4
    step(sgd(model, ["ad", "bc"]))
    assert moved(model) == MOVED


@LAYOUTS
def test_a_contradiction_refuses_the_step_and_leaves_the_optimizer_usable(groups):
    model = Scalars()
    optimizer = sgd(model, groups, grad_clip=ClipGradByGlobalNorm(100.0))
    select(model, "b").set(clip=ClipGradByGlobalNorm(1.0))
    with pytest.raises(UsageError, match="default_group"):
        model.movement(optimizer)
    assert moved(model) == [0] * 4
    select(model, "b").set(clip=ClipGradByGlobalNorm(1.0, "b"))
    assert model.movement(optimizer) == [3, 1, 6, 8]


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    "build",
    [
        lambda model: optim.LBFGS(1.0, 1, parameters=model.parameters()),
        lambda model: incubate.LBFGS(1.0, 1, parameters=model.parameters()),
        lambda model: make_optimizer(optim.LBFGS, model, max_iter=1),
    ],
)
def test_lbfgs_refuses_the_step_while_a_clip_would_act(build):
    model, calls = Scalars(), []
    optimizer = build(model)

    def closure():
        calls.append(loss := model.loss())
        loss.backward()
        return loss

    select(model, "a", "b").set(clip=ClipGradByValue(0.5))
    with pytest.raises(UnsupportedError, match=r"(?s)LBFGS cannot clip.*clip=None"):
        optimizer.step(closure)
    assert not calls and not optimizer.state
    select(model, "a").set(need_clip=False)
    select(model, "b").set(clip=None)
    optimizer.step(closure)
    assert moved(model) == [3 / 21, 4 / 21, 6 / 21, 8 / 21]


def test_a_hand_written_step_that_never_clips_is_refused_and_undone():
    model = clipped_scalars()

    class ByHand(optim.Optimizer):
        def step(self):
            for param in self._parameter_list:
                param.set_value(param - param.grad)

    optimizer = sgd(model, cls=ByHand)
    for _ in range(2):
        with pytest.raises(UnsupportedError, match="ByHand never calls its grad_clip"):
            model.movement(optimizer)
        assert moved(model) == [0] * 4
    select(model).set(clip=None)
    assert model.movement(optimizer) == [3, 4, 6, 8]


def test_a_step_inside_to_static_is_clipped_or_refused():
    def step(model, optimizer):
        model.loss().backward()
        optimizer.step()

    for model, expected in ((Scalars(), [3, 4, 6, 8]), (clipped_scalars(), MOVED)):
        paddle.jit.to_static(step, full_graph=False)(model, sgd(model))
        assert moved(model) == expected
    optimizer = sgd(model)

    def whole(x):
        loss = model.loss() * x
        optimizer.step()
        return loss

    with pytest.raises(UnsupportedError, match="outside to_static"):
        paddle.jit.to_static(whole, full_graph=True)(paddle.ones([1]))
    assert moved(model) == MOVED


def static_loss(model):
    return paddle.mean(3 * model.a + 4 * model.b + 6 * model.c + 8 * model.d)


def run_once(main, startup, model, times=1):
    executor = paddle.static.Executor()
    executor.run(startup)
    for _ in range(times):
        executor.run(main)
    values = scope_values(param.name for param in model.parameters())
    return pytest.approx([1 - value.item() for value in values.values()], abs=1e-5)


@pytest.mark.filterwarnings("error:.*set_gradient_clip")
@pytest.mark.parametrize(
    ("build", "runs", "last"),
    [
        (lambda: optim.SGD(1.0), 1, 8),
        (lambda: optim.SGD(1.0, grad_clip=ClipGradByNorm(7.0)), 1, 7),
        (lambda: incubate.GradientMergeOptimizer(optim.SGD(1.0), k_steps=2, avg=False), 2, 16),
    ],
)
def test_minimize_builds_the_clips_into_an_old_ir_program(build, runs, last):
    with static_graph("old") as (main, startup):
        model = Scalars()
        loss = static_loss(model)
        select(main, model.a.name).set(clip=ClipGradByValue(0.5))
        select(main, model.b.name, model.c.name).set(clip=ClipGradByNorm(2.0))
        build().minimize(loss)
        assert run_once(main, startup, model, runs) == [0.5, 2, 2, last]


def test_a_global_norm_is_built_into_a_program_if_paddle_can():
    with static_graph("old") as (main, startup):
        model = Scalars()
        loss = static_loss(model)
        select(main, model.a.name, model.b.name).set(clip=ClipGradByGlobalNorm(1.0))
        try:
            optim.SGD(1.0).minimize(loss)
        except UnsupportedError as error:
            assert "cannot build a ClipGradByGlobalNorm" in str(error)
            assert run_once(main, startup, model) == [0] * 4
        else:
            assert run_once(main, startup, model) == [0.6, 0.8, 6, 8]


def test_in_a_program_need_clip_exempts_even_when_all_have_a_clip():
    with static_graph("old") as (main, startup):
        model = Scalars()
        loss = static_loss(model)
        select(main).set(clip=ClipGradByValue(0.5), need_clip=False)
        optim.SGD(1.0).minimize(loss)
        assert run_once(main, startup, model) == [3, 4, 6, 8]


def test_a_program_whose_clips_changed_after_minimize_does_not_run():
    with static_graph("old") as (main, startup):
        model = Scalars()
        loss = static_loss(model)
        first = select(main, model.a.name)
        first.set(clip=ClipGradByValue(0.5))
        forward = main.clone(for_test=True)
        optim.SGD(1.0).minimize(loss)
        for late in (ClipGradByValue(0.25), None):
            first.set(clip=late)
            with pytest.raises(UnsupportedError, match="after minimize"):
                run_once(main, startup, model)
            assert run_once(forward, startup, model) == [0] * 4
        first.set(clip=ClipGradByValue(0.5))
        assert run_once(main, startup, model) == [0.5, 4, 6, 8]
