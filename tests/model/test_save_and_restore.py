import collections
import functools
import socket
import sys
import types

import ml_dtypes
import numpy as np
import paddle
import pytest
import safetensors.numpy
from paddle import nn

import hubdesc
from hubdesc.model.tensors import to_tensor
from tests.building import flip
from tests.examples import Config, registry
from tests.model.models import Net, prepared, state, step, values


@pytest.fixture
def path(tmp_path):
    return tmp_path / "我的 模型"


def saved(model, path, **options):
    hubdesc.save(model, path, **options)
    return hubdesc.load(path)


def test_a_restored_model_trains_as_the_original_does(path):
    source, target = prepared(), Net()
    assert saved(source, path).restore(target) == hubdesc.Report()
    assert hubdesc.describe(target) == hubdesc.describe(source) == hubdesc.load(path).desc
    step(source), step(target)
    assert values(target) == values(source)


def holder(tensors):
    layer = nn.Layer()
    for name, tensor in tensors.items():
        layer.register_buffer(name, tensor)
    return layer


def test_every_kind_of_tensor_survives(path):
    bits = np.random.default_rng(0).integers(0, 256, (3, 16), np.uint8)  # NaNs with payloads among them
    dtypes = "float16 float32 float64 int8 uint8 int16 int32 int64 complex64".split()  # noqa: SIM905
    arrays = {f"a_{dtype}": bits.view(dtype) for dtype in dtypes}
    arrays |= {
        "bf16": bits.view(ml_dtypes.bfloat16),
        "f8": bits.view(ml_dtypes.float8_e4m3fn),
        "flags": bits > 99,
    }
    arrays |= {"zero_d": np.array(7.5), "empty": np.zeros((0, 3), "float32"), "__metadata__": bits}
    tensors = {name: to_tensor(array) for name, array in arrays.items()}
    tensors["turned"], arrays["turned"] = tensors["a_int32"].t(), arrays["a_int32"].T
    tensors["strided"], arrays["strided"] = tensors["a_int16"][1:, ::2], arrays["a_int16"][1:, ::2]
    tensors["row"], arrays["row"] = tensors["a_int64"][2], arrays["a_int64"][2]
    assert not tensors["turned"].is_contiguous()

    module = saved(holder(tensors), path)
    target = holder({name: to_tensor(np.zeros(a.shape, a.dtype)) for name, a in arrays.items()})
    target.turned = paddle.zeros([3, 4], "int32").t()
    module.restore(target)
    for name, array in arrays.items():
        stored = module.weights[name]
        assert (stored.dtype, stored.shape, stored.tobytes()) == (array.dtype, array.shape, array.tobytes())
        assert target.state_dict()[name].numpy().tobytes() == array.tobytes()


def test_a_dtype_that_safetensors_lacks_is_refused(path):
    with pytest.raises(hubdesc.EncodeError, match="z: safetensors has no dtype complex128"):
        hubdesc.save(holder({"z": paddle.zeros([1], "complex128")}), path)
    assert not path.exists()


def test_tied_weights_are_stored_once_and_are_one_parameter_again(path):
    source, target = prepared(tied=True), Net()
    module = saved(source, path)
    (file,) = path.glob("weights-*.safetensors")
    stored = safetensors.numpy.load_file(file)
    assert {name: array.tobytes() for name, array in stored.items()} == {
        name: data for name, data in values(source).items() if name != "right.weight"
    }
    np.testing.assert_array_equal(module.weights["right.weight"], stored["left.weight"])
    module.restore(target)
    assert target.right.weight is target.left.weight
    step(source), step(target)
    assert values(target) == values(source)


def test_tying_reaches_an_rnns_own_list_of_weights(path):
    def pair():
        return nn.LayerList([nn.LSTM(2, 2), nn.LSTM(2, 2)])

    source, target, x = pair(), pair(), paddle.rand([1, 3, 2])
    source[1] = source[0]
    saved(source, path).restore(target)
    np.testing.assert_array_equal(target[1](x)[0], source[0](x)[0])


def test_a_parameter_that_the_optimizer_holds_is_not_replaced(path):
    source, target = Net(tied=True), Net()
    module = saved(source, path, optimizer=paddle.optimizer.SGD(0.1, parameters=source.parameters()))
    before = state(target)
    with pytest.raises(hubdesc.MismatchError, match=r"(?s)optimizer holds.*right.weight"):
        module.restore(target, optimizer=paddle.optimizer.SGD(0.1, parameters=target.parameters()))
    assert state(target) == before


def test_tied_names_are_filled_only_from_equal_values(path):
    source, target = Net(), Net(tied=True)
    before = state(target)
    with pytest.raises(hubdesc.MismatchError, match="stored values differ"):
        saved(source, path).restore(target)
    assert state(target) == before
    source.right.weight.set_value(source.left.weight)
    saved(source, path, overwrite=True).restore(target)
    assert values(target) == values(source)


def test_tensors_that_share_memory_part_if_their_values_disagree(path):
    source = holder({"a": paddle.ones([4]), "b": paddle.zeros([2])})
    block = paddle.full([4], 5.0)
    target = holder({"a": block, "b": block[1:3]})
    with pytest.warns(hubdesc.HubDescWarning, match="no longer share"):
        saved(source, path).restore(target)
    assert values(target) == values(source)


def test_restored_weights_own_their_memory(path):
    source, first, second = Net(), Net(), Net()
    module = saved(source, path)
    module.restore(first), module.restore(second)
    array = module.weights["head.bias"]
    step(first)
    array += 1
    for file in path.glob("weights-*"):
        with file.open("r+b") as opened:
            opened.write(bytes(file.stat().st_size))
    assert values(second) == values(source)


def test_a_lazy_model_is_filled_but_not_saved(path):
    source = nn.Linear(2, 2)
    with paddle.LazyGuard():
        target = nn.Linear(2, 2)
    with pytest.raises(hubdesc.EncodeError, match="no values yet"):
        hubdesc.save(target, path)
    saved(source, path).restore(target)
    target(paddle.ones([1, 2])).sum().backward()
    assert values(target) == values(source)


def test_a_backbone_loads_under_a_new_head(path):
    source, target = prepared(), Net(classes=5)
    module, before = saved(source, path), state(target)
    with pytest.raises(hubdesc.MismatchError):
        module.restore(target)
    assert state(target) == before
    assert module.restore(target, strict=False).mismatched == ("head.weight", "head.bias")
    assert values(target) == values(source) | {name: before[0][name] for name in ("head.weight", "head.bias")}
    assert not step(target)["stem.weight"].any()


def test_damage_after_loading_is_found_before_anything_changes(path):
    module, target = saved(prepared(), path, max_shard_size=40), Net()
    module.restore(Net())
    last, before = path / module._weights.locations["scale"].path, state(target)
    flip(last, -1)
    with pytest.raises(hubdesc.IntegrityError, match=last.name):
        module.restore(target)
    assert state(target) == before


def test_restore_optimizer_warns_if_the_model_was_not_restored(path):
    source = Net()
    groups = [{"params": "head", "learning_rate": 0.1}]
    module = saved(
        source, path, optimizer=hubdesc.make_optimizer(paddle.optimizer.SGD, source, parameters=groups)
    )
    with pytest.warns(hubdesc.HubDescWarning, match=r"(?s)call restore first.*head.weight"):
        module.restore_optimizer(Net())


def test_metadata_and_assets(path, tmp_path):
    (tmp_path / "词 表.txt").write_text("a")
    extra = {"config": Config("a"), 1: (2, {3})}
    options = {"info": {"version": "1.10"}, "extra_info": extra, "registry": registry()}
    hubdesc.save(Net(), path, assets={"data/词 表.txt": tmp_path / "词 表.txt"}, **options)
    module = hubdesc.load(path, registry=registry())
    assert (module.desc.info, module.desc.extra_info) == ({"version": "1.10"}, extra)
    assert {name: file.read_text() for name, file in module.assets.items()} == {"data/词 表.txt": "a"}
    stored = (path / "hubdesc.pb").read_bytes()
    assert "/data/词 表.txt".encode() in stored
    assert str(tmp_path).encode() not in stored
    assert list(saved(Net(), tmp_path / "b", assets=[tmp_path / "词 表.txt"]).assets) == ["词 表.txt"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"assets": {"../up": __file__}}, "stays inside"),
        ({"assets": {"a\\b": __file__}}, "stays inside"),
        ({"assets": {"a": __file__, "A": __file__}}, "one file"),
        ({"assets": {"a": __file__, "a/b": __file__}}, "both a file and"),
        ({"assets": [__file__, __file__]}, "one file"),
        ({"assets": ["no-such-file"]}, "no-such-file"),
        ({"extra_info": {"a": object()}}, "extra_info"),
        ({"info": {"version": 1.1}}, "text"),
        ({"max_shard_size": "2GB"}, "number of bytes"),
        ({"max_bytes": 100}, "max_bytes"),
    ],
)
def test_bad_arguments_leave_nothing_behind(tmp_path, options, message):
    with pytest.raises(hubdesc.HubDescError, match=message):
        hubdesc.save(Net(), tmp_path / "new" / "module", **options)
    assert list(tmp_path.iterdir()) == []


def test_contradicting_clips_are_not_saved(path):
    net = Net()
    net.head.bias.gradient_clip_attr, net.stem.bias.gradient_clip_attr = map(nn.ClipGradByGlobalNorm, (1, 2))
    with pytest.raises(hubdesc.UsageError, match="group_name"):
        hubdesc.save(net, path)


def test_the_same_model_has_the_same_digest(tmp_path):
    source, target = prepared(), Net()
    first = saved(source, tmp_path / "a")
    first.restore(target)
    assert saved(target, tmp_path / "b.zip").digest == first.digest
    step(target)
    assert saved(target, tmp_path / "c").digest != first.digest


RANK = """
import sys, paddle, hubdesc
from tests.model.models import Net, step, values
paddle.distributed.init_parallel_env()
rank, folder = paddle.distributed.get_rank(), sys.argv[1]
model = paddle.DataParallel(Net())
hubdesc.load(folder + "/single").restore(model)
assert list(hubdesc.select(model, "head")) == ["head.weight", "head.bias"]
step(model)
hubdesc.save(model, folder + "/parallel", info={"author": str(rank)})
assert hubdesc.load(folder + "/parallel").desc.info == {"author": "0"}
try:
    hubdesc.save(model, folder + "/parallel")
except hubdesc.HubDescError as error:
    print("refused:", "already here" in str(error))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Paddle for Windows has no gloo")
def test_a_module_moves_between_one_process_and_two(tmp_path, start_python):
    source, target = prepared(), Net()
    hubdesc.save(source, tmp_path / "single")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        endpoints = [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]
    shared = {
        "PADDLE_DISTRI_BACKEND": "gloo",
        "GLOO_SOCKET_IFNAME": "lo",
        "PADDLE_TRAINERS_NUM": "2",
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
        "PADDLE_MASTER": endpoints[0],
    }
    ranks = [
        start_python(RANK, tmp_path, PADDLE_TRAINER_ID=str(rank), PADDLE_CURRENT_ENDPOINT=endpoint, **shared)
        for rank, endpoint in enumerate(endpoints)
    ]
    for process in ranks:
        printed, errors = process.communicate(timeout=200)
        assert "refused: True" in printed, errors
    hubdesc.load(tmp_path / "parallel").restore(target)
    step(source)
    assert values(target) == values(source)


def _closure(weight):
    return lambda: weight


@pytest.mark.parametrize(
    ("hold", "take"),
    [
        (lambda w: (1, w), lambda held: held[1]),
        (lambda w: {"pairs": [collections.namedtuple("Pair", "a b")(1, w)]}, lambda held: held["pairs"][0].b),
        (_closure, lambda held: held()),
        (lambda w: lambda weight=w: weight, lambda held: held()),
        (lambda w: functools.partial(lambda weight: weight, w), lambda held: held()),
        (lambda w: types.SimpleNamespace(weight=w), lambda held: held.weight),
    ],
)
def test_tying_reaches_every_reference(path, hold, take):
    source, target = Net(tied=True), Net()
    outside = target.right.weight
    target.held = hold(outside)
    row = outside.detach()[0]
    saved(source, path).restore(target)
    assert take(target.held) is target.left.weight
    assert row.tolist() == source.left.weight[0].tolist()
    assert outside.tolist() == source.left.weight.tolist()
    step(target)
    assert outside.tolist() == target.left.weight.tolist() != source.left.weight.tolist()


def test_an_optimizer_that_was_not_passed_updates_a_new_tie_once(path):
    source, target = Net(tied=True), Net()
    target.optimizer = paddle.optimizer.SGD(0.5, parameters=target.parameters())
    saved(source, path).restore(target)
    target.right.weight.sum().backward()
    target.optimizer.step()
    np.testing.assert_allclose(target.left.weight, source.left.weight - 0.5, atol=1e-6)
