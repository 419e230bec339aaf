"""What is refused, and what one rank's failure does to the others. For two ranks."""

import os
from unittest import mock

import numpy as np
import paddle
import pytest
from paddle import distributed, nn
from paddle.distributed import fleet

import hubdesc
import hubdesc.testing
from hubdesc.formats import shards
from hubdesc.model import sources as saving
from tests.ranks import layouts
from tests.ranks.layouts import build, rank, recorded_warnings, size, train
from tests.ranks.moving import assert_alike, tensors_of


def trained(folder, kind="tensor"):
    model, optimizer, stepping = build(kind)
    with recorded_warnings():
        hubdesc.load(folder / "start").restore(model)
    train(model, stepping, range(2))
    return model, optimizer


def on_rank(number, patch):
    return patch if rank() == number else mock.patch.dict(os.environ)


def values_of(model):
    return [param.numpy().tobytes() for param in model.parameters()]


def write_side_by_side(folder):
    model, optimizer = trained(folder)
    with mock.patch.object(shards, "write_shard", wraps=shards.write_shard) as writing:
        hubdesc.save(model, folder / "sides", optimizer=optimizer, max_shard_size=400)
    count = len(list((folder / "sides").glob("*.safetensors")))
    assert count > 10 and abs(writing.call_count - count / size()) <= 1
    assert_alike(folder / "sides", folder / "plain-2")
    assert not [path for path in (folder / "sides").iterdir() if path.is_dir()]


def write_without_shared_storage(folder):
    model, optimizer = trained(folder)
    with on_rank(1, mock.patch("pathlib.Path.mkdir", side_effect=FileNotFoundError)):
        hubdesc.save(model, folder / "apart.zip", optimizer=optimizer, max_shard_size=400)
    assert_alike(folder / "apart.zip", folder / "plain-2")


def fail_on_one_rank(folder):
    model, optimizer = trained(folder)
    path = folder / "kept"
    hubdesc.save(model, path, optimizer=optimizer)
    before = sorted(os.listdir(path)), hubdesc.load(path).digest
    train(model, optimizer, [2])
    with pytest.raises(FileExistsError, match="already here"):
        hubdesc.save(model, path)
    for number in range(size()):
        for place, name in ((shards, "write_shard"), (shards, "_header"), (saving, "to_array")):
            failing = mock.patch.object(place, name, side_effect=OSError("the disk is full"))
            with on_rank(number, failing), pytest.raises(OSError, match="the disk is full"):
                hubdesc.save(model, path, optimizer=optimizer, overwrite=True, max_shard_size=400)
    with pytest.raises(hubdesc.UsageError, match="state must map"):
        hubdesc.save(model, path, overwrite=True, state=[] if rank() else None)
    distributed.barrier()
    assert (sorted(os.listdir(path)), hubdesc.load(path).digest) == before


class Counter:
    def __init__(self, value, refuses=False):
        self.value, self.refuses = paddle.to_tensor(value), refuses

    def state_dict(self):
        return {"value": self.value}

    def set_state_dict(self, state):
        if self.refuses and state["value"].item() != self.value.item():
            raise ValueError("no")
        self.value = state["value"]


def restore_all_or_none(folder):
    model, _ = trained(folder)
    hubdesc.save(model, folder / "counted", state={"own": Counter(rank()), "same": Counter(7)})
    module = hubdesc.load(folder / "counted")
    assert len(module._contents.state_tensors) == size() + 1
    model, _, _ = build("tensor")
    before, state = values_of(model), {"own": Counter(-1), "same": Counter(-1, refuses=rank() == 1)}
    with pytest.raises(hubdesc.MismatchError, match="refused"):
        module.restore(model, state=state)
    assert state["own"].value.item() == -1
    with pytest.raises(hubdesc.MismatchError, match=r"13\.bias"):
        module.restore(model, rename={"13.bias": "other"} if rank() else None)
    assert values_of(model) == before
    state["same"].refuses = False
    module.restore(model, state=state)
    assert [entry.value.item() for entry in state.values()] == [rank(), 7]


def refuse_a_lone_rank(folder):
    for kind, cause in (
        ("tensor", "'0.weight'"),
        ("sharding_inner", "sharded optimizer"),
        ("pipeline", "stages"),
    ):
        model, optimizer = trained(folder, kind)
        if rank() == 0:
            patience = mock.patch.dict(os.environ, HUBDESC_RANK_TIMEOUT="0.1")
            with patience, pytest.raises(hubdesc.UnsupportedError, match=f"every rank must save.*{cause}"):
                hubdesc.save(model, folder / "lone", optimizer=optimizer)
        distributed.barrier()
    assert not (folder / "lone").exists()
    hubdesc.save(model, folder / "not-lone")
    if rank() == 1:
        hubdesc.save(layouts.plain(), folder / "lone")


def refuse_unknown_parts(folder):
    path = folder / "refused"
    model, _ = trained(folder, "plain")
    for flag in ("is_distributed", "no_sync"):
        setattr(model[4].weight, flag, True)
        with pytest.raises(hubdesc.UnsupportedError, match=rf"(?s)4\.weight: .*{flag}.*all_gather"):
            hubdesc.save(model, path)
        setattr(model[4].weight, flag, False)
    spread = distributed.shard_tensor(paddle.ones([4]), layouts.everyone(), [distributed.Shard(0)])
    entry = mock.Mock(state_dict=lambda: {"spread": spread})
    with pytest.raises(hubdesc.EncodeError, match="unshard_dtensor"):
        hubdesc.save(model, folder / f"refused-{rank()}", state={"entry": entry})
    model, _ = trained(folder)
    with pytest.raises(hubdesc.UnsupportedError, match="graph"):
        hubdesc.save(model, path, input_spec=[paddle.static.InputSpec([1], "int64")])
    model[4] = nn.Linear(6, 6 + rank())
    with pytest.raises(hubdesc.UsageError, match=r"disagree .* '4\.weight'"):
        hubdesc.save(model, path)
    assert not list(folder.glob("refused*"))


def refuse_later_stages(folder):
    """These cannot be constructed on the CPU, so they are put together as their constructors do."""
    sharding, (model, optimizer) = fleet.meta_parallel.sharding, trained(folder, "plain")
    wrapper = object.__new__(sharding.group_sharded_optimizer_stage2.GroupShardedOptimizerStage2)
    vars(wrapper)["_optim"] = optimizer
    stage_3 = object.__new__(sharding.group_sharded_stage3.GroupShardedStage3)
    nn.Layer.__init__(stage_3)
    flattened = layouts.plain()
    flattened[1].weight.fw_storage = None
    for stage, each, given in (
        (2, model, wrapper),
        (2, model, optimizer),
        (3, stage_3, None),
        (3, flattened, None),
    ):
        refusal = f"(?s)sharding stage {stage} .*save_group_sharded_model"
        with pytest.raises(hubdesc.UnsupportedError, match=refusal):
            hubdesc.save(each, folder / "staged", optimizer=given)
        with pytest.raises(hubdesc.UnsupportedError, match=refusal):
            hubdesc.load(folder / "start").restore(each, optimizer=given)


def sum_and_use_some_ranks(folder):
    model, start = layouts.partial_and_on_one_rank(), hubdesc.load(folder / "start")
    start.restore(model)
    own = model[1].weight._local_value()
    np.testing.assert_array_equal(own.numpy(), start.weights["1.weight"] * (rank() == 0))
    own.add_(paddle.ones_like(own))
    hubdesc.save(model, folder / f"summed-{size()}")
    expected = {**start.weights, "1.weight": start.weights["1.weight"] + size()}
    for name, values in tensors_of(folder / f"summed-{size()}").items():
        np.testing.assert_allclose(values, expected.pop(name), atol=1e-6)
    assert not expected


def save_an_adapter(folder):
    model, _, _ = build("auto")
    hubdesc.load(folder / "start").restore(model)
    hubdesc.load(folder / "plain-2").restore(model, exclude=["0", "1", "2"])
    hubdesc.save(model, folder / "adapter", base=folder / "plain-2")
    hubdesc.save(model, folder / "adapted")
    own = hubdesc.load(folder / "adapter", base=folder / "plain-2")
    assert {name.split(".")[0] for name in own.weights.keys() - own._contents.base.names.keys()} == {
        "0",
        "1",
        "2",
    }
    with recorded_warnings():
        own.export(folder / f"adapted-{rank()}.safetensors")
    distributed.save_state_dict(model.state_dict(), str(folder / "paddles"))
    distributed.barrier()
    for other in (f"adapted-{rank()}.safetensors", "paddles"):
        hubdesc.testing.assert_same(tensors_of(folder / other), tensors_of(folder / "adapted"))
