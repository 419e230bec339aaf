"""Files that the installed Paddle writes, restored into its models."""

import resource

import numpy as np
import paddle
import pytest
from paddle import nn

import hubdesc
from hubdesc.formats.weights import Weights
from tests.formats.tensor_files.helpers import SAMPLES, assert_holds, dump, ones


def net():
    model = nn.Sequential(
        nn.Embedding(6, 4), nn.LSTM(4, 4), nn.BatchNorm1D(4), nn.Linear(4, 4), nn.Linear(4, 4)
    )
    model[4].weight = model[3].weight
    return model


def values(model):
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("protocol", [2, 3, 4])
@pytest.mark.parametrize("nest", [lambda s: s, lambda s: {**s, "epoch": 1}, lambda s: [{"model": s}]])
def test_restoring_fills_the_values_and_leaves_the_attributes(tmp_path, protocol, nest):
    source, target = net(), net()
    target[0].weight.trainable = False
    paddle.save(nest(source.state_dict()), str(tmp_path / "m.pdparams"), protocol=protocol)
    module = hubdesc.load(tmp_path / "m.pdparams")
    assert module.desc.ties["4.weight"] == "3.weight" and len(module.desc.ties) == 5
    assert module.restore(target) == hubdesc.Report()
    np.testing.assert_equal(values(target), values(source))
    assert not target[0].weight.trainable


def test_a_transposed_tensor_and_a_dense_tensor(tmp_path):
    tensor = paddle.randn([3, 5])
    paddle.save({"t": tensor.T, "dense": tensor.value().get_tensor(), "step": 1}, str(tmp_path / "m"))
    assert_holds(hubdesc.load(tmp_path / "m"), {"t": tensor.numpy().T.copy(), "dense": tensor.numpy()})


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_the_binary_format(tmp_path, dtype):
    tensor = (paddle.randn([3, 5]) * 9).astype(dtype)
    paddle.save(tensor, str(tmp_path / "emb"), use_binary_format=True)
    assert_holds(hubdesc.load(tmp_path / "emb"), {"emb": tensor.numpy()})


def test_damaged_text_is_found_before_the_model_changes(tmp_path):
    model = nn.Linear(200, 2)
    before = values(model)
    path = dump(tmp_path / "m.pdparams", {"bias": ones(2), "weight": ones(200, 2)}, protocol=2)
    path.write_bytes(b"\xc5\x80".join(path.read_bytes().rsplit(b"\xc2\x80", 1)))
    with pytest.raises(hubdesc.IntegrityError, match="is damaged"):
        hubdesc.load(path, verify=False).restore(model)
    np.testing.assert_equal(values(model), before)


def test_more_files_than_may_be_open(tmp_path):
    model = nn.ParameterList([paddle.create_parameter([2], "float32") for _ in range(300)])
    for number in range(300):
        paddle.save(paddle.full([2], number, "float32"), str(tmp_path / str(number)), use_binary_format=True)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        hubdesc.load(tmp_path).restore(model)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [int(parameter[1]) for parameter in model] == list(range(300))


def test_weights_of_two_modules_joined():
    ranks, single = (
        hubdesc.load(SAMPLES / path).weights for path in ("distributed/plain", "3.3/tied.pdparams")
    )
    joined = Weights.joined({"a": (ranks, "columns"), "b": (single, "first.weight")})
    with joined.reader(joined) as reader:
        np.testing.assert_equal(
            [reader.read("a"), reader.read("b")], [ranks["columns"], single["first.weight"]]
        )


@pytest.mark.parametrize("kind", [paddle.optimizer.SGD, paddle.optimizer.AdamW])
@pytest.mark.parametrize("is_nested", [False, True])
def test_training_goes_on_bit_for_bit(tmp_path, kind, is_nested):
    def step(model, optimizer):
        (model(paddle.ones([2, 4])) ** 2).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    models = [nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)) for _ in range(2)]
    (model, optimizer), resumed = [(each, kind(0.01, parameters=each.parameters())) for each in models]
    step(model, optimizer)
    if is_nested:
        paddle.save(
            {"model": model.state_dict(), "opt": optimizer.state_dict()}, str(tmp_path / "m.pdparams")
        )
    else:
        paddle.save(model.state_dict(), str(tmp_path / "m.pdparams"))
        paddle.save(optimizer.state_dict(), str(tmp_path / "m.pdopt"))
    hubdesc.load(tmp_path).restore(resumed[0], optimizer=resumed[1])
    step(model, optimizer), step(*resumed)
    np.testing.assert_equal(values(resumed[0]), values(model))
