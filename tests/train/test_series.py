"""What a series of checkpoints keeps: gradients, plain objects, its base, and a step to go back to."""

import collections
import contextlib
import dataclasses
import random
import types
import warnings

import numpy as np
import paddle
import pytest
from paddle import nn

import hubdesc
from hubdesc.formats.native import adapters
from hubdesc.testing import assert_same
from tests.building import flip
from tests.test_checkpoints import disk_use, fill, make_model, resumed, save_steps

pytestmark = pytest.mark.filterwarnings("error::hubdesc.HubDescWarning")


def build(seed):
    paddle.seed(seed)
    model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
    return model, paddle.optimizer.Adam(0.1, parameters=model.parameters())


def accumulate(model, optimizer, steps):
    for step in steps:
        model(paddle.full([2, 3], step / 7)).square().mean().backward()
        if step % 3 == 0:
            optimizer.step()
            optimizer.clear_grad()


@pytest.mark.parametrize("stop", [1, 3, 5])
@pytest.mark.parametrize("way", ["resume", "restore", "restore_optimizer"])
def test_a_save_during_accumulation_keeps_the_gradients(tmp_path, stop, way):
    whole, optimizer = build(0)
    accumulate(whole, optimizer, range(1, stop + 1))
    hubdesc.save(whole, tmp_path / "module", optimizer=optimizer)
    with hubdesc.Checkpoints(tmp_path / "run", whole, optimizer=optimizer) as run:
        run.save(stop)
        accumulate(whole, optimizer, range(stop + 1, 7))
    model, optimizer = build(1)
    accumulate(model, optimizer, [1])
    module = hubdesc.load(tmp_path / "module")
    if way == "resume":
        with hubdesc.Checkpoints(tmp_path / "run", model, optimizer=optimizer) as run:
            run.resume()
    else:
        module.restore(model, optimizer=optimizer if way == "restore" else None)
        optimizer = optimizer if way == "restore" else module.restore_optimizer(model)
    accumulate(model, optimizer, range(stop + 1, 7))
    assert [p.tolist() for p in model.parameters()] == [p.tolist() for p in whole.parameters()]
    assert bool(module.desc.state) == (stop != 3)  # zeros are not stored


def test_float32_gradients_of_half_precision_weights_are_kept(tmp_path):
    def half():
        model = nn.Linear(2, 2)
        model.to(dtype="float16")
        return model, paddle.optimizer.SGD(parameters=model.parameters())

    (model, optimizer), (other, its_optimizer) = half(), half()
    model.weight.sum().backward()
    paddle.base.core.eager.set_master_grads([model.weight])
    model.bias.main_grad = paddle.full([2], 1e-9)
    hubdesc.save(model, tmp_path, optimizer=optimizer)
    hubdesc.load(tmp_path).restore(other, optimizer=its_optimizer)
    assert (other.weight.grad.dtype, other.weight.grad.tolist()) == (paddle.float32, [[1, 1], [1, 1]])
    assert other.bias.main_grad.tolist() == model.bias.main_grad.tolist()


@pytest.mark.parametrize("had_gradient", [False, True])
def test_a_sparse_gradient_goes_on_accumulating(tmp_path, had_gradient):
    def table():
        model = nn.Embedding(5, 2, sparse=True)
        return model, paddle.optimizer.Adam(parameters=model.parameters(), lazy_mode=True)

    def backward(model, *words):
        (model(paddle.to_tensor(words)) ** 2).sum().backward()

    (whole, optimizer), (model, its_optimizer) = table(), table()
    backward(whole, 1, 3, 1)
    hubdesc.save(whole, tmp_path, optimizer=optimizer)
    if had_gradient:
        backward(model, 0)
    hubdesc.load(tmp_path).restore(model, optimizer=its_optimizer)
    for each, stepping in ((whole, optimizer), (model, its_optimizer)):
        backward(each, 3, 4)
        assert each.weight.grad.rows() == [1, 3, 4]
        stepping.step()
    assert model.weight.tolist() == whole.weight.tolist()


def holder(model, seed):
    return types.SimpleNamespace(
        step=seed,
        state_dict={"average": paddle.full([2], seed), "left out": model.head.bias},
        recent=collections.deque([seed], maxlen=2),
        counts=collections.Counter(a=seed),
        inner=types.SimpleNamespace(generators=[np.random.default_rng(seed), random.Random(seed)]),
        teacher=nn.Linear(2, 2),
    )


def test_state_of_restores_attributes_and_keeps_the_objects(tmp_path):
    names = "step", "state_dict", "recent", "counts", "inner.generators", "teacher", "late"
    model, other = make_model(), make_model()
    saved, new, own = holder(model, 1), holder(other, 2), np.random.RandomState(2)
    saved.late, kept = 0.5, dict(vars(new))
    state = {"it": hubdesc.StateOf(saved, *names), "own": hubdesc.StateOf(np.random.RandomState(1))}
    hubdesc.save(model, tmp_path, state=state)
    hubdesc.load(tmp_path).restore(
        other, state={"it": hubdesc.StateOf(new, *names), "own": hubdesc.StateOf(own)}
    )
    assert (new.step, new.late, new.recent, new.counts) == (1, 0.5, saved.recent, {"a": 1})
    assert new.state_dict["average"].tolist() == [1, 1] and new.state_dict["left out"] is other.head.bias
    assert [each.random() for each in new.inner.generators] == [
        each.random() for each in saved.inner.generators
    ]
    assert own.rand() == np.random.RandomState(1).rand()
    assert new.teacher.weight.tolist() == saved.teacher.weight.tolist()
    assert [name for name, value in kept.items() if getattr(new, name) is not value] == ["step"]


def test_state_of_fills_containers_at_any_depth_and_parts_those_that_had_parted(tmp_path):
    def made(model):
        weights, log = {"w": paddle.zeros([1])}, []
        windows = collections.defaultdict(lambda: collections.deque(maxlen=2))
        pair = (model.head.bias, random.Random())
        return types.SimpleNamespace(
            last=weights, best=weights, log=log, alias=log, windows=windows, pair=pair
        )

    model, other = make_model(), make_model()
    saved, new = made(model), made(other)
    saved.best = {"w": paddle.ones([1])}
    saved.log.append(paddle.ones([1]))
    saved.windows["loss"].extend([1, 2])
    hubdesc.save(model, tmp_path, state={"it": hubdesc.StateOf(saved, *vars(saved))})
    hubdesc.load(tmp_path).restore(other, state={"it": hubdesc.StateOf(new, *vars(new))})
    assert (new.last["w"].tolist(), new.best["w"].tolist()) == ([0], [1])
    assert new.alias is new.log and len(new.log) == 1
    assert (list(new.windows["loss"]), new.windows["loss"].maxlen) == ([1, 2], 2)
    assert new.pair[0] is other.head.bias and new.pair[1].random() == saved.pair[1].random()


def test_state_of_makes_the_containers_that_the_new_object_lacks(tmp_path):
    def made():
        return types.SimpleNamespace(
            window=collections.deque([1, 2], maxlen=2),
            grown=collections.deque([1], maxlen=5),
            ordered=collections.OrderedDict(b=np.ones(1), a=[collections.Counter("aab")]),
            groups=collections.defaultdict(list, a=[1]),
            seen={1, 2},
        )

    model, seen = make_model(), {3}
    new = types.SimpleNamespace(window=[], grown=collections.deque(maxlen=1), ordered=None, seen=seen)
    hubdesc.save(model, tmp_path, state={"it": hubdesc.StateOf(made(), *vars(made()))})
    hubdesc.load(tmp_path).restore(model, state={"it": hubdesc.StateOf(new, *vars(made()))})
    assert_same(new, made())
    assert new.seen is seen and new.groups.default_factory is list


def test_state_of_leaves_a_tensor_trainable(tmp_path):
    saved, new = (types.SimpleNamespace(t=paddle.to_tensor([n], stop_gradient=False)) for n in (1.0, 2.0))
    hubdesc.save(make_model(), tmp_path, state={"it": hubdesc.StateOf(saved, "t")})
    hubdesc.load(tmp_path).restore(make_model(), state={"it": hubdesc.StateOf(new, "t")})
    assert (new.t.item(), new.t.stop_gradient) == (1, False)


def test_state_of_refuses_a_container_that_it_cannot_make(tmp_path):
    model, saved = make_model(), types.SimpleNamespace(counts=collections.defaultdict(lambda: 1))
    hubdesc.save(model, tmp_path, state={"it": hubdesc.StateOf(saved, "counts")})
    with pytest.raises(hubdesc.MismatchError, match="a defaultdict is stored for counts"):
        hubdesc.load(tmp_path).restore(
            model, state={"it": hubdesc.StateOf(types.SimpleNamespace(), "counts")}
        )


def test_state_of_refuses_what_does_not_fit_and_changes_nothing(tmp_path):
    model, saved = make_model(), types.SimpleNamespace(step=1, late=2, noise=random.Random())
    with pytest.raises(hubdesc.UsageError, match="names"):
        hubdesc.StateOf(saved)
    with pytest.raises(hubdesc.UsageError, match="no attribute 'stpe'"):
        hubdesc.save(model, tmp_path, state={"it": hubdesc.StateOf(saved, "stpe")})
    hubdesc.save(model, tmp_path, state={"it": hubdesc.StateOf(saved, *vars(saved))})
    new = types.SimpleNamespace(step=0, noise=None)
    for names, problem in ((["step"], "attributes"), (vars(saved), "generator")):
        with pytest.raises(hubdesc.MismatchError, match=problem):
            hubdesc.load(tmp_path).restore(model, state={"it": hubdesc.StateOf(new, *names)})
        assert vars(new) == {"step": 0, "noise": None}


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_steps_with_a_base_hold_only_what_differs(tmp_path, monkeypatch, scheme):
    model, base, place = make_model(300), tmp_path / "base", f"{scheme}{tmp_path}/run"
    hubdesc.save(model, base)
    hashed, digest = [], adapters.tensor_digest
    monkeypatch.setattr(adapters, "tensor_digest", lambda array: hashed.append(array.shape) or digest(array))
    run = save_steps(place, model, [None] * 3, base=base, keep=2)
    assert hashed.count((300, 300)) == 2  # the base's and the model's
    assert disk_use(tmp_path / "run") < 1000
    assert_same(run.load(3), model)
    other = make_model(300)
    with hubdesc.Checkpoints(place, other, base=hubdesc.load(base)) as run:
        assert run.resume() == 3
        assert_same(run.load(3), other)
        run.save(4)
        values = other.body.weight.numpy()
        values[7, 7] += 1
        other.body.weight.set_value(values)
        run.save(5)
    assert_same(hubdesc.load(f"{place}/step-00000005", base=base), other)


def test_a_wrong_or_missing_base_is_not_taken_for_damage(tmp_path):
    model = make_model()
    hubdesc.save(model, tmp_path / "base")
    hubdesc.save(make_model(), tmp_path / "other")
    save_steps(tmp_path / "run", model, [None] * 2, base=tmp_path / "base")
    for base in (None, tmp_path / "other"):
        with hubdesc.Checkpoints(tmp_path / "run", model, base=base) as run:
            with pytest.raises(hubdesc.IntegrityError, match=r"needs (its|the) base"):
                run.resume()
            assert run.steps == [1, 2]


def test_a_new_series_starts_at_a_step_of_another(tmp_path):
    other, model = save_steps(tmp_path / "a", make_model(), [3, 1, 2], best="min"), make_model()
    for expected in (2, 7):
        with hubdesc.Checkpoints(tmp_path / "b", model) as run:
            assert run.resume(start=other.load(other.best_step)) == expected == model.head.bias[0].item()
            fill(model.head.bias, 7)
            run.save(7)
            with pytest.raises(hubdesc.UsageError, match="must be a step"):
                run.resume(start=2)
    assert (other.steps, run.steps) == ([1, 2, 3], [7])


def test_a_diverged_run_keeps_its_last_finite_step(tmp_path):
    model = make_model()
    model.register_buffer("mask", paddle.full([2], -np.inf))
    with hubdesc.Checkpoints(tmp_path, model, keep=1) as run:
        for step, value in enumerate([1, 2, np.inf, np.nan], 1):
            fill(model.head.bias, value)
            run.save(step)
    with hubdesc.Checkpoints(tmp_path, model, keep=1) as run:
        with pytest.warns(hubdesc.HubDescWarning, match="diverged.*from step 2"):
            run.resume()
        run.save(5)
        assert run.steps == [2, 5]
        fill(model.head.bias, 6)
        run.save(6)
        assert run.steps == [6]


@pytest.mark.parametrize("offset", [0, 9, 200_000, -1])
def test_a_bad_byte_in_a_file_that_all_steps_share_is_mended(tmp_path, offset):
    model, other = make_model(300), make_model(300)
    save_steps(tmp_path, model, [None] * 3)
    shard = max(tmp_path.glob("step-00000003/weights-*"), key=lambda file: file.stat().st_size)
    assert shard.stat().st_nlink == 3
    assert sum(file.stat().st_size for file in tmp_path.glob(".hubdesc-parity/*")) < shard.stat().st_size / 20
    flip(shard, offset)
    with hubdesc.Checkpoints(tmp_path, other) as run, pytest.warns(hubdesc.HubDescWarning, match="mended"):
        assert run.resume() == 3
    assert_same(run.load(3), model)
    assert_same(run.load(3), other)
    assert hubdesc.verify(tmp_path / "step-00000001").ok


def test_a_bad_byte_in_any_file_leaves_a_step(tmp_path):
    save_steps(tmp_path, make_model(), [None] * 2)
    for file in [file for file in tmp_path.rglob("*") if file.is_file() and file.stat().st_size]:
        content = file.read_bytes()
        flip(file, -1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert resumed(tmp_path) in ((1, 1), (2, 2))
        file.write_bytes(content)


def test_a_series_keeps_its_best_step_when_it_is_reopened_without_best(tmp_path):
    model = make_model()
    save_steps(tmp_path, model, [2, 1, 3], keep=1, best="min")
    for metric, steps in ((4, [2, 4]), (5, [2, 5]), (0, [6])):
        run = save_steps(tmp_path, model, [metric], keep=1)
        assert (run.steps, run.best_step) == (steps, steps[0])


def test_so_does_one_that_has_no_record_of_it(tmp_path):
    model = make_model()
    run = save_steps(tmp_path / "a", model, [2, 1, 3], keep=1, best="min")
    for step in run.steps:
        module = run.load(step)
        info = {key: module.desc.extra_info[key] for key in ("step", "metric")}
        module.save(tmp_path / f"b/step-{step:08d}", desc=dataclasses.replace(module.desc, extra_info=info))
    assert save_steps(tmp_path / "b", model, [4, 5], keep=1).steps == [2, 5]


@pytest.mark.parametrize("has_schedule", [False, True])
def test_the_code_before_the_inner_loop_acts_once_in_a_resumed_epoch(tmp_path, has_schedule):
    def train(folder, stop=None):
        paddle.seed(0), np.random.seed(0)
        model, meter = nn.Linear(1, 1), types.SimpleNamespace(total=0, noise=np.random.default_rng(0))
        inner = paddle.optimizer.lr.ExponentialDecay(0.1, 0.5)
        rate = paddle.optimizer.lr.LinearWarmup(inner, 1, 0.01, 0.1) if has_schedule else 0.1
        optimizer = paddle.optimizer.SGD(rate, parameters=model.parameters())
        batches = hubdesc.ResumableLoader(paddle.io.DataLoader(list(np.ones((4, 1), "float32"))))
        state = {"data": batches, "meter": hubdesc.StateOf(meter, "total", "noise")}
        with hubdesc.Checkpoints(tmp_path / folder, model, optimizer=optimizer, state=state) as run:
            step = run.resume()
            for _ in batches.epochs(3):
                rate.step() if has_schedule else optimizer.set_lr(optimizer.get_lr() / 2)
                meter.total = meter.noise.random()
                optimizer.clear_grad()
                for rows in batches:
                    (loss := model(rows).square().mean()).backward()
                    step, meter.total = step + 1, meter.total + loss.item()
                    if step % 2 == 0:
                        optimizer.step(), optimizer.clear_grad()
                    if step == stop:
                        return run.save(step)
        return model.weight.item(), meter.total

    train("cut", stop=7)
    with contextlib.nullcontext() if has_schedule else pytest.warns(match="the learning rate 0.1 becomes"):
        assert train("cut") == train("whole")
