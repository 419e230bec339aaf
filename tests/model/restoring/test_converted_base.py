"""An adapter leaves out a base that was converted on the way in."""

import dataclasses

import numpy as np
import paddle
import pytest
from paddle import nn

import hubdesc
from hubdesc.descriptor.manifest import Change
from hubdesc.formats.native.likenesses import changed


def build(dtype="float32"):
    model = nn.LayerDict({"block": nn.TransformerEncoderLayer(8, 2, 16), "norm": nn.LayerNorm([2, 8])})
    for param in model.parameters():
        param.set_value(paddle.randn(param.shape))
    return model.to(dtype=dtype)


def assert_holds(module, model):
    arrays = {name: array.tobytes() for name, array in module.weights.items()}
    assert arrays == {name: tensor.numpy().tobytes() for name, tensor in model.state_dict().items()}


@pytest.fixture
def base(tmp_path):
    hubdesc.export(build(), tmp_path / "base.safetensors", layout="torch", rename={"": "net"})
    return tmp_path / "base.safetensors"


def adapted(base, dtype="float32"):
    hubdesc.load(base).restore(model := build(dtype), layout="torch", rename={"net": ""}, cast=True)
    model.block.lora_A = model.block.create_parameter([8, 8])
    return model


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_only_what_is_new_is_stored(tmp_path, base, dtype):
    model = adapted(base, dtype)
    hubdesc.save(model, tmp_path / "adapter", base=base)
    module = hubdesc.load(tmp_path / "adapter", base=base)
    assert list(module._contents.own_weights) == ["block.lora_A"]
    assert_holds(module, model)
    assert hubdesc.verify(tmp_path / "adapter", base=base)
    module.save(tmp_path / "whole")
    assert_holds(hubdesc.load(tmp_path / "whole"), model)


def test_another_base_is_refused(tmp_path, base):
    hubdesc.save(adapted(base), tmp_path / "adapter", base=base)
    hubdesc.export(build(), base, layout="torch", rename={"": "net"}, overwrite=True)
    with pytest.raises(hubdesc.IntegrityError, match="base"):
        hubdesc.load(tmp_path / "adapter", base=base)


def test_a_run_stores_a_tensor_once_one_value_changes(tmp_path, base):
    model = adapted(base)
    with hubdesc.Checkpoints(tmp_path / "run", model, base=base) as run:
        run.save(1)
        with paddle.no_grad():
            model.block.linear1.weight[0, 1] = 7  # which is not among those that are sampled
        run.save(2)
    with hubdesc.Checkpoints(tmp_path / "run", resumed := adapted(base), base=base) as run:
        assert run.resume() == 2
        assert [len(run.load(step)._contents.own_weights) for step in (1, 2)] == [1, 2]
        assert_holds(run.load(2), model)
    assert resumed.block.linear1.weight[0, 1] == 7
    hubdesc.save(model, tmp_path / "adapter", base=base)
    assert_holds(hubdesc.load(tmp_path / "adapter", base=base), model)


@pytest.mark.parametrize(
    "fields",
    [{"block": 3}, {"blocks": 0}, {"blocks": 5}, {"blocks": 2}, {"dtype": "int32"}, {"shape": (8, 9)}],
)
def test_a_change_that_does_not_suit_the_base_is_refused(base, fields):
    at = hubdesc.load(base).weights.locations["net.block.self_attn.in_proj_weight"]
    layout, change = {"shape": (8, 8), "dtype": "float32"}, Change(1, 3, transposed=True)
    assert np.prod(changed(at, change, **layout).shape) == 64
    if fields.keys() <= layout.keys():
        layout |= fields
    else:
        change = dataclasses.replace(change, **fields)
    with pytest.raises(hubdesc.DecodeError, match="cannot become"):
        changed(at, change, **layout)
