"""Checkpoints in the forms that Paddle's toolkits give them, resumed with the installed Paddle."""

import copy
import functools
import http.server
import inspect
import shutil
import threading

import ml_dtypes
import numpy as np
import paddle
import pytest
from paddle import nn
from safetensors.numpy import save_file

import hubdesc
from tests.formats.tensor_files.helpers import assert_holds, dump, ones, write_index

needs_safetensors = pytest.mark.skipif(
    "safetensors" not in inspect.signature(paddle.distributed.save_state_dict).parameters,
    reason="this Paddle's distributed checkpoints have no safetensors",
)


def build(kind=paddle.optimizer.Adam, width=4):
    layer = nn.Linear(width, width)
    model = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1D(width), layer, copy.deepcopy(layer))
    return model, kind(0.01, parameters=model.parameters())


def plain(kind=paddle.optimizer.Adam, width=4):
    model = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1D(width), nn.Linear(width, width))
    return model, kind(0.01, parameters=model.parameters())


def step(model, optimizer):
    model(paddle.sin(paddle.arange(12.0)).reshape([3, 4])).square().mean().backward()
    optimizer.step()
    optimizer.clear_grad()
    return model, optimizer


def values(state):
    return {key: item.numpy() if paddle.is_tensor(item) else item for key, item in state.items()}


def assert_resumes(module, original, fresh):
    module.restore(fresh[0], optimizer=fresh[1])
    step(*original), step(*fresh)
    np.testing.assert_equal(values(fresh[0].state_dict()), values(original[0].state_dict()))


def halved(model):
    return {key: tensor * 0.5 for key, tensor in model.state_dict().items()}


def save_with_averages(folder, model, optimizer, trained=copy.deepcopy):
    paddle.save(trained(model.state_dict()), str(folder / "9.pdema"))
    paddle.save(halved(model), str(folder / "9.pdparams"))
    paddle.save({**optimizer.state_dict(), "last_epoch": 10}, str(folder / "9.pdopt"))


@pytest.mark.parametrize("trained", [copy.deepcopy, dict])
@pytest.mark.parametrize("is_converted", [False, True])
def test_a_pdema_resumes_with_its_pdopt(tmp_path, trained, is_converted):
    run = step(*build())
    save_with_averages(tmp_path, *run, trained)
    module = hubdesc.load(tmp_path / "9.pdema")
    if is_converted:
        module.save(tmp_path / "m")
        module = hubdesc.load(tmp_path / "m")
    assert module.desc.extra_info == {"last_epoch": 10}
    assert_resumes(module, run, build())


@pytest.fixture
def url(tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("form", ["file", "stem", "zip", "url", "cached without the pdema"])
def test_averages_restore_but_do_not_resume(tmp_path, url, form):
    run = step(*build())
    save_with_averages(tmp_path / "run", *run)
    dump(tmp_path / "run" / "9.pdstates", {"metric": 0.5})
    load = functools.partial(hubdesc.load, cache_dir=tmp_path / "cache")
    if form == "zip":
        module = load(shutil.make_archive(tmp_path / "run", "zip", tmp_path / "run"), key="9.pdparams")
    elif form in ("file", "stem"):
        module = load(tmp_path / "run" / ("9" if form == "stem" else "9.pdparams"))
    else:
        if form != "url":
            shutil.copytree(tmp_path / "run", tmp_path / "less", ignore=shutil.ignore_patterns("*a", "*tes"))
            assert load(f"{url}/less/9.pdparams").desc.optimizer
        module = load(f"{url}/run/9.pdparams")
    assert module.desc.extra_info == {"last_epoch": 10, "metric": 0.5}
    model, optimizer = build()
    with pytest.raises(hubdesc.UsageError, match="(?s)averaged weights.*load 9.pdema"):
        module.restore(model, optimizer=optimizer)
    module.restore(model)
    np.testing.assert_equal(values(model.state_dict()), values(halved(run[0])))


@pytest.mark.parametrize("key", ["ema", "model_ema", "netEMA"])
def test_averages_in_a_nested_file_do_not_resume(tmp_path, key):
    model, optimizer = run = step(*build())
    averages = {name: (tensor.name, tensor.numpy() / 2) for name, tensor in model.state_dict().items()}
    path = str(tmp_path / "last.pd")
    paddle.save({"model": model.state_dict(), key: averages, "opt": optimizer.state_dict()}, path)
    fresh = build()
    with pytest.raises(hubdesc.UsageError, match="did not train"):
        hubdesc.load(path, key=key).restore(fresh[0], optimizer=fresh[1])
    assert_resumes(hubdesc.load(path, key="model"), run, fresh)


@pytest.mark.parametrize(
    ("has_names", "kind", "width", "keys"),
    [
        (True, paddle.optimizer.Adam, 4, ("first", "second")),
        (True, paddle.optimizer.SGD, 4, ("optimizer_G", "optimizer_D")),
        (False, paddle.optimizer.Adam, 4, ("optimG", "optimD")),
        (False, paddle.optimizer.Momentum, 5, ("first", "second")),
    ],
)
def test_each_of_two_networks_resumes_with_its_optimizer(tmp_path, has_names, kind, width, keys):
    makers = {"netG": functools.partial(plain, kind), "netD": functools.partial(plain, kind, width)}
    runs = {name: step(*make()) for name, make in makers.items()}
    states = {name: model.state_dict() for name, (model, _) in runs.items()}
    states |= {keys[1]: runs["netD"][1].state_dict(), keys[0]: runs["netG"][1].state_dict()}
    if has_names:
        paddle.save(states, str(tmp_path / "both.pdparams"))
    else:
        dump(tmp_path / "both.pdparams", {name: values(state) for name, state in states.items()}, 2)
    for name, run in runs.items():
        assert_resumes(hubdesc.load(tmp_path / "both.pdparams", key=name), run, makers[name]())


@pytest.mark.parametrize("doubt", ["twins", "another order"])
def test_state_without_names_is_not_paired_by_a_guess(tmp_path, doubt):
    def make():
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        layers = list(model)[:: 1 if doubt == "twins" else -1]
        return model, paddle.optimizer.Adam(parameters=[p for layer in layers for p in layer.parameters()])

    states = {name: values(each.state_dict()) for name, each in zip("ax", step(*make()), strict=True)}
    if doubt == "twins":
        states["b"] = values(make()[0].state_dict())
    model, optimizer = make()
    with pytest.raises(hubdesc.MismatchError, match="weight file lacks"):
        hubdesc.load(dump(tmp_path / "m.pdparams", states), key="a").restore(model, optimizer=optimizer)


@pytest.mark.parametrize("suffix", [".states", ".pdstates"])
def test_the_epoch_beside_the_weights(tmp_path, suffix):
    dump(tmp_path / "latest.pdparams", {"w": ones(2)})
    dump(tmp_path / f"latest{suffix}", {"epoch": 17, "best": {"acc": np.float32(0.5)}}, 2)
    assert hubdesc.load(tmp_path / "latest").desc.extra_info == {"epoch": 17, "best": {"acc": 0.5}}


def test_a_trainers_scaler_is_no_model(tmp_path):
    dump(tmp_path / "model_state.pdparams", {"w": ones(2)})
    dump(tmp_path / "scaler.pdparams", {"scale": ones(1), "incr_ratio": 2.0, "decr_ratio": 0.5})
    dump(tmp_path / "scheduler.pdparams", {"last_epoch": 3, "last_lr": ones(1)})
    assert_holds(hubdesc.load(tmp_path), {"w": ones(2)})


@needs_safetensors
@pytest.mark.parametrize("has_index", [False, True])
def test_the_metadata_that_paddle_leaves_beside_safetensors(tmp_path, has_index):
    save_file({"w": ones(2, 3)}, tmp_path / "model.safetensors", {"format": "np"})
    if has_index:
        write_index(tmp_path / "model.safetensors.index.json", {"model.safetensors": ["w"]})
    digest = hubdesc.load(tmp_path).digest
    paddle.distributed.load_state_dict({"w": paddle.zeros([2, 3])}, str(tmp_path), safetensors=True)
    (metadata,) = tmp_path.glob("*.metadata")
    assert hubdesc.load(tmp_path).digest == digest
    assert_holds(hubdesc.load(metadata), {"w": ones(2, 3)})


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("options", [{}, pytest.param({"safetensors": True}, marks=needs_safetensors)])
def test_float8_in_a_distributed_checkpoint(tmp_path, dtype, options):
    tensor = paddle.to_tensor([[1.5, -2.0]]).astype(dtype)
    paddle.distributed.save_state_dict({"w": tensor}, str(tmp_path), **options)
    assert_holds(hubdesc.load(tmp_path), {"w": np.array([[1.5, -2]], getattr(ml_dtypes, dtype))})


def test_paddles_random_state_beside_the_weights(tmp_path):
    paddle.save({"model": build()[0].state_dict(), "rng": paddle.get_rng_state()}, str(tmp_path / "last.pd"))
    module = hubdesc.load(tmp_path / "last.pd")
    assert module.desc.extra_info["rng"][0].name.endswith(".GeneratorState")
    module.save(tmp_path / "m")
    assert hubdesc.load(tmp_path / "m").desc == module.desc


def test_a_student_that_is_a_copy_of_its_teacher_is_not_tied_to_it(tmp_path):
    source = nn.Linear(2, 2).state_dict()
    model = nn.LayerDict({"teacher": nn.Linear(2, 2), "student": nn.Linear(2, 2)})
    paddle.save({f"{role}.{key}": source[key] for role in model for key in source}, str(tmp_path / "m"))
    hubdesc.load(tmp_path / "m").restore(model)
    assert len(model.parameters()) == 4
    assert model["student"].weight.tolist() == model["teacher"].weight.tolist() == source["weight"].tolist()


@pytest.mark.parametrize("options", [{}, {"strict": False}, {"resize": "*"}, {"exclude": "weight"}])
def test_a_ranks_slices_fill_only_a_model_that_they_fit(tmp_path, options):
    path = dump(tmp_path / "model_state.tp00.pdparams", {"weight": ones(4, 3), "bias": ones(3)})
    with pytest.warns(hubdesc.HubDescWarning, match="one rank's part"):
        module = hubdesc.load(path)
    whole, local = nn.Linear(8, 3), nn.Linear(4, 3)
    with pytest.raises(hubdesc.UsageError, match="one rank's part"):
        module.restore(whole, **options)
    assert not whole.bias.numpy().any()
    module.restore(local)
    assert local.weight.numpy().all()


def test_a_nested_state_dicts_plain_values_are_the_models(tmp_path):
    path = dump(tmp_path / "last.pd", {"model": {"w": ("w_0", ones(2)), "updates": 7}, "epoch": 3})
    assert hubdesc.load(path).desc.plain_state == {"updates": 7}


def test_averages_below_the_trained_weights_neither_resume_nor_carry_them(tmp_path):
    model, optimizer = step(*build())
    path = str(tmp_path / "last.pd")
    paddle.save({**model.state_dict(), "ema": model.state_dict(), "opt": optimizer.state_dict()}, path)
    desc = hubdesc.load(path, key="ema").desc
    assert desc.optimizer is None and not desc.extra_info
    assert hubdesc.load(path, key="").desc.optimizer
