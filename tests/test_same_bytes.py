"""Every system writes the same bytes. `make test-windows` holds Windows to the figures of Linux."""

import hashlib
import pathlib
import sys

import numpy as np
import paddle
import pytest

import hubdesc
from hubdesc import module_desc_pb2 as pb
from hubdesc.testing import assert_round_trip, assert_same
from hubdesc.values import leaves
from tests.building import files_in


def mark_of(path):
    files = sorted(files_in(path).items()) if path.is_dir() else path.read_bytes()
    return hashlib.sha256(repr(files).encode()).hexdigest()[:16]


@pytest.fixture
def packed(tmp_path):
    weights = {
        "编码器.weight": np.arange(600, dtype="float32").reshape(20, 30),
        "Head.bias": np.arange(3, dtype="int64"),
        "head.steps": np.arange(5, dtype=np.intc),
    }
    desc = hubdesc.ModuleDesc(
        params={name: hubdesc.ParamSpec(shape=a.shape, dtype=a.dtype.name) for name, a in weights.items()},
        info={"summary": "two\nlines"},
        extra_info={"labels": {"猫", "dog", "Ant"}, "counts": np.arange(3, dtype="int64"), "rate": 0.1},
    )
    assets = {"b.txt": b"unix\n", "B/词 表.txt": b"dos\r\n\x1a", "a/Z.txt": b"", "a.txt": b"\xff"}
    for number, content in enumerate(assets.values()):
        (tmp_path / str(number)).write_bytes(content)
    files = {name: tmp_path / str(number) for number, name in enumerate(assets)}
    hubdesc.pack(desc, weights, tmp_path / "packed", assets=files, max_shard_size=1000)
    return hubdesc.load(tmp_path / "packed")


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        ("folder", "d808f2ecb9e2a7ff"),
        ("m.zip", "a91c70910f59fced"),
        ("m.tar", "3552568c706e2d78"),
        ("m.tar.gz", "d0b16777d3d5fbab"),
    ],
)
def test_a_module(packed, tmp_path, name, mark):
    packed.save(tmp_path / name)
    assert mark_of(tmp_path / name) == mark
    assert hubdesc.load(tmp_path / name).digest.startswith("e7607ef3dcbf")


@pytest.mark.parametrize(
    ("name", "mark"), [("w.pdparams", "81aa289ea58b0718"), ("w.safetensors", "dd04bbe4d08e2a0b")]
)
def test_an_export(packed, tmp_path, name, mark):
    packed.export(tmp_path / name)
    assert mark_of(tmp_path / name) == mark


def test_a_saved_model(tmp_path):
    model = paddle.nn.Sequential(paddle.nn.Linear(2, 3), paddle.nn.BatchNorm1D(3))
    for tensor in model.state_dict().values():
        tensor.set_value(paddle.full_like(tensor, 0.5))
    hubdesc.select(model, "1").freeze()
    hubdesc.save(model, tmp_path / "m")
    assert mark_of(tmp_path / "m") == "822c894e3bc7ab66"


@pytest.mark.parametrize(
    ("draws", "mark"), [(0, "040dbaec135f9c2e"), (400, "d448c0fb41c06a54"), (700, "aa59dbacf686656e")]
)
def test_the_state_of_paddles_generator(draws, mark):
    paddle.seed(7)
    paddle.rand([draws], "float64")
    state = hubdesc.RandomState().state_dict()
    assert hashlib.sha256(repr(state["paddle"]).encode()).hexdigest()[:16] == mark
    following = paddle.rand([700]).tolist()
    hubdesc.RandomState().set_state_dict(state)
    assert paddle.rand([700]).tolist() == following


def test_a_path_of_the_other_system_is_read_as_a_pure_one():
    name = "PosixPath" if sys.platform == "win32" else "WindowsPath"
    node = pb.FlexibleData(type=pb.PATH, name=name, raw=b"data/train")
    assert_same(leaves.READERS[pb.PATH](node), getattr(pathlib, f"Pure{name}")("data/train"))
    assert_round_trip(pathlib.Path("data/train"))


def test_paddles_integers_come_back_as_they_were():
    assert_round_trip([paddle.ones([1], dtype).numpy()[0] for dtype in ("int32", "int64")] + [np.intc(1)])
