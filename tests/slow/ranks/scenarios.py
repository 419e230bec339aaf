"""Rarer models and optimizers, and ranks that are slow."""

import time
from unittest import mock

import numpy as np
import paddle
import pytest
from paddle import distributed, io, nn
from paddle.distributed import fleet
from paddle.distributed.fleet import meta_parallel
from paddle.distributed.fleet.utils import mix_precision_utils

import hubdesc
from hubdesc.formats import shards
from hubdesc.ranks import relay
from hubdesc.testing import assert_same
from tests.ranks import layouts, runs
from tests.ranks.faults import on_rank, trained
from tests.ranks.layouts import rank, recorded_warnings, size, start_fleet, train
from tests.ranks.moving import assert_alike, tensors_of


def compare_with_plain(path, make_plain, make_spread, make_optimizer, wrap=lambda optimizer: optimizer):
    """Four steps of the plain model, and two and two of the other, must give the same module."""
    paddle.seed(3)
    plain, own = make_plain(), path / f"plain-{rank()}"
    hubdesc.save(plain, own / "start")
    optimizer = make_optimizer(plain)
    train(plain, optimizer, range(4))
    hubdesc.save(plain, own / "end", optimizer={"a/b": optimizer})
    for steps, source, target in ((range(2), own / "start", "half"), (range(2, 4), path / "half", "end")):
        model = make_spread()
        optimizer = wrap(make_optimizer(model))
        with recorded_warnings():
            hubdesc.load(source).restore(model, optimizer={"a/b": optimizer} if steps.start else None)
        train(model, optimizer, steps)
        hubdesc.save(model, path / target, optimizer={"a/b": optimizer})
    assert_alike(path / "end", own / "end", 1e-6)  # vector instructions round a short slice otherwise


def narrow():
    return nn.Sequential(nn.Linear(3, size()), nn.Linear(2 * size(), 3))


def narrow_sliced():
    """The bias has one value on each rank, as an optimizer's counters do."""
    column = meta_parallel.ColumnParallelLinear(3, size(), has_bias=True)
    return nn.Sequential(column, meta_parallel.RowParallelLinear(2 * size(), 3))


def other_optimizer(folder, name):
    def make(model):
        settings = {"batch_num": 2} if name == "ASGD" else {}
        return getattr(paddle.optimizer, name)(learning_rate=0.01, parameters=model.parameters(), **settings)

    start_fleet(mp_degree=size())
    compare_with_plain(folder / name, narrow, narrow_sliced, make)


def tied_head_and_groups(folder):
    def tied(embedding):
        head = nn.Layer()
        head.weight = embedding.weight
        head.bias = head.create_parameter([embedding.weight.shape[0]])
        if head.weight.is_distributed:
            head.bias.is_distributed, head.bias.split_axis = True, 0
        return nn.Sequential(embedding, head)

    def grouped(model):
        groups = [{"params": [model[0].weight]}, {"params": [model[1].bias], "weight_decay": 0.5}]
        return paddle.optimizer.AdamW(0.01, parameters=groups)

    start_fleet(mp_degree=size())
    sliced = meta_parallel.VocabParallelEmbedding
    compare_with_plain(
        folder / "tied", lambda: tied(nn.Embedding(12, 3)), lambda: tied(sliced(12, 3)), grouped
    )


def shared_between_stages(folder):
    def staged(stages, chunks=None):
        shared = meta_parallel.SharedLayerDesc("words", nn.Embedding, None, "weight", 5, 3)
        inner = [meta_parallel.LayerDesc(nn.Linear, 3, 3) for _ in range(4)]
        layers = [shared, *inner[:2], paddle.tanh, *inner[2:], shared]
        return meta_parallel.PipelineLayer(
            layers, stages, seg_method="layer:Linear", num_virtual_pipeline_stages=chunks
        )

    start_fleet(pp_degree=size())
    layouts.staged()
    for chunks in (None, 2):
        compare_with_plain(
            folder / f"shared-{chunks}", lambda: staged(1), lambda n=chunks: staged(size(), n), layouts.adamw
        )


def more_ranks_than_parameters(folder):
    def single():
        return nn.Linear(2, 2, bias_attr=False)

    start_fleet(sharding_degree=size())
    compare_with_plain(folder / "single", single, single, layouts.adamw, fleet.distributed_optimizer)


def auto_stage(folder, stage):
    def replicated():
        return distributed.shard_layer(narrow(), layouts.everyone())

    def wrap(optimizer):
        sharding = getattr(distributed, f"ShardingStage{stage}")("x", layouts.everyone())
        return distributed.shard_optimizer(optimizer, sharding)

    start_fleet(dp_degree=size())
    compare_with_plain(folder / f"stage-{stage}", narrow, replicated, layouts.adamw, wrap)


def auto_accumulation(folder):
    """Each rank has a share of the batch, so a replicated weight's gradient is a partial sum."""
    start_fleet(dp_degree=size())
    mesh = layouts.everyone()

    def build(seed):
        paddle.seed(seed)
        model = nn.LayerList([nn.Linear(2, 4), nn.Linear(3, 5)])
        model[1].weight = distributed.shard_tensor(model[1].weight, mesh, [distributed.Shard(0)])
        return distributed.shard_layer(model, mesh), paddle.optimizer.SGD(0.1, model.parameters())

    def backward(model, step):
        batch = paddle.arange(8.0).reshape([4, 2]) + step
        (model[0](distributed.shard_tensor(batch, mesh, [distributed.Shard(0)])) ** 2).sum().backward()
        (model[1].weight * model[1].weight).sum().backward()

    (whole, optimizer), (model, its_optimizer) = build(0), build(1)
    backward(whole, 0)
    assert whole[0].weight.grad.placements[0].is_partial() and whole[1].weight.grad.placements[0].is_shard()
    hubdesc.save(whole, folder / "accumulating", optimizer=optimizer)
    hubdesc.load(folder / "accumulating").restore(model, optimizer=its_optimizer)
    for each, stepping in ((whole, optimizer), (model, its_optimizer)):
        backward(each, 1)
        stepping.step()
    for ours, theirs in zip(model.parameters(), whole.parameters(), strict=True):
        assert ours._local_value().tolist() == theirs._local_value().tolist()


def random_numbers_in_the_data(_):
    """Ranks that hold parts of one model need the same batches, and those that share the data others."""

    class Noise(io.Dataset):
        def __len__(self):
            return 1

        def __getitem__(self, index):
            return np.random.rand(1)

    for degree, different in (("mp_degree", 1), ("dp_degree", size()), ("sharding_degree", size())):
        start_fleet(**{degree: size()})
        np.random.seed(0)
        [batch], drawn = hubdesc.ResumableLoader(io.DataLoader(Noise())), []
        distributed.all_gather_object(drawn, batch.item())
        assert len(set(drawn)) == different, degree


def stages_on_their_own_meshes(folder):
    """On the CPU, Paddle cannot compute with a tensor of another rank's mesh, so there is no step."""
    start_fleet(dp_degree=size())
    model = layouts.plain()
    for number in range(size()):
        distributed.shard_layer(model[number], distributed.ProcessMesh([number], dim_names=["x"]))
    optimizer = distributed.shard_optimizer(layouts.adamw(model))
    hubdesc.load(folder / "plain-2").restore(model, optimizer=optimizer)
    hubdesc.save(model, folder / "meshes", optimizer=optimizer)
    assert_alike(folder / "meshes", folder / "plain-2")


def rebuild_the_optimizer(folder):
    for kind in ("tensor", "auto"):
        model, _, _ = layouts.build(kind)
        module = hubdesc.load(folder / "plain-2")
        with recorded_warnings():
            module.restore(model)
        train(model, optimizer := module.restore_optimizer(model), range(2, 4))
        hubdesc.save(model, folder / f"rebuilt-{kind}", optimizer=optimizer)
        assert_alike(folder / f"rebuilt-{kind}", folder / "plain-4")


def run_at_a_url(folder):
    runs.run(folder / "in-a-folder", "sharding")
    runs.run(f"local://{folder}/at-a-url", "sharding", until=3)
    assert runs.run(f"local://{folder}/at-a-url", "sharding") == 3
    assert_alike(runs.step_of(folder / "at-a-url"), runs.step_of(folder / "in-a-folder"))


def sharded_by_hand(folder):
    start_fleet(dp_degree=size())
    model = paddle.DataParallel(nn.Linear(2, 2))
    optimizer = paddle.optimizer.Adam(parameters=model.parameters()[rank() :: size()])
    train(model, optimizer, [0])
    hubdesc.save(model, folder / "by-hand", optimizer=optimizer)
    assert {"weight/moment1", "bias/moment1"} < tensors_of(folder / "by-hand").keys()


def flat_buffers(folder):
    start_fleet(sharding_degree=size())
    model = layouts.plain()
    optimizer = fleet.distributed_optimizer(layouts.adamw(model))
    optimizer._inner_opt.tensor_fusion = True  # the real one needs a GPU
    with pytest.raises(hubdesc.UnsupportedError, match="stage 1 with tensor_fusion"):
        hubdesc.save(model, folder / "flat", optimizer=optimizer)


def half_types_in_small_messages(folder):
    start_fleet(mp_degree=size())
    start = hubdesc.load(folder / "start")
    for dtype in ("float16", "bfloat16"):
        plain, model = layouts.plain().astype(dtype), layouts.sliced().astype(dtype)
        with recorded_warnings(), mock.patch.object(relay, "_MESSAGE_BYTES", 8):
            for each, name in (
                (plain, f"{dtype}-{rank()}"),
                (mix_precision_utils.MixPrecisionLayer(model), dtype),
            ):
                start.restore(each, cast=True)
                hubdesc.save(each, folder / name)
        assert_same(tensors_of(folder / dtype), tensors_of(folder / f"{dtype}-{rank()}"))


def resized_and_lazy(folder):
    start_fleet(mp_degree=size())
    words = hubdesc.load(folder / "start").weights["0.weight"]
    model = nn.Sequential(meta_parallel.VocabParallelEmbedding(16, 6))
    model[0].weight.set_value(paddle.zeros_like(model[0].weight))
    hubdesc.load(folder / "start").restore(model, resize="0", strict=False)
    np.testing.assert_array_equal(model[0].weight, np.split(np.pad(words, [(0, 4), (0, 0)]), size())[rank()])
    with paddle.LazyGuard():
        model = layouts.auto()
    hubdesc.load(folder / "start").restore(model)
    hubdesc.save(model, folder / "lazy")
    assert_alike(folder / "lazy", folder / "start")


def sliced_state_entry(folder):
    model, _ = trained(folder)
    hubdesc.save(model, folder / "averaged", state={"average": model[2]})
    average = layouts.sliced()[2]
    hubdesc.load(folder / "averaged").restore(model, state={"average": average})
    np.testing.assert_array_equal(average.weight, model[2].weight)
    average = nn.Linear(6, 6)  # the shape of a slice
    before = average.weight.numpy()
    with pytest.raises(hubdesc.MismatchError, match="may be slices or stages of another layout"):
        hubdesc.load(folder / "averaged").restore(layouts.plain(), state={"average": average})
    np.testing.assert_array_equal(average.weight, before)


def run_mistakes(folder):
    model, _, _ = runs.build("data", 0.0)
    with hubdesc.Checkpoints(folder / "mistakes", model) as run:
        with pytest.raises(FileExistsError, match="in use"):
            hubdesc.Checkpoints(folder / "mistakes", model)
        with pytest.raises(hubdesc.UsageError, match=r"different steps: \[0, 1\]"):
            run.save(rank())
        run.save(1, metric=rank())
        failing = mock.patch.object(shards, "_header", side_effect=OSError("full"))
        with on_rank(0, failing), pytest.raises(OSError, match="full"):
            run.save(2)
        assert run.steps == [1]
    apart = hubdesc.Checkpoints(folder / "mistakes" / ("elsewhere" * rank()), model)
    with apart, pytest.raises(hubdesc.StorageError, match="every rank needs the run's folder"):
        apart.resume()


def fit(folder):
    def fitted(path, epochs):
        paddle.seed(0)
        network = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.2))
        model, optimizer = paddle.Model(network), paddle.optimizer.Adam(parameters=network.parameters())
        model.prepare(optimizer, nn.MSELoss())
        paddle.seed(rank())
        data = io.TensorDataset([paddle.to_tensor(runs.SAMPLES)] * 2)
        with hubdesc.Checkpoints(path, paddle.DataParallel(network), optimizer=optimizer) as run:
            model.fit(data, batch_size=4, epochs=epochs, verbose=0, callbacks=[run.callback()])
        return runs.step_of(path, run.steps[-1])

    fitted(folder / "fit-cut", 1)
    assert_alike(fitted(folder / "fit-cut", 2), fitted(folder / "fit-whole", 2))


def outlast_gloos_patience(folder):
    """The first rank takes longer than a collective may wait, while it traces the model."""

    class Slow(nn.Linear):
        def forward(self, x):
            time.sleep(max(0, end - time.monotonic()))
            return super().forward(x)

    end, spec = time.monotonic() + 36, paddle.static.InputSpec([None, 2])
    hubdesc.save(paddle.DataParallel(Slow(2, 2)), folder / "slow", input_spec=[spec])
    assert time.monotonic() > end - 1
    assert hubdesc.load(folder / "slow").desc.signatures
