"""Checkpoints of a run with a shuffled loader and noise, on every rank."""

import contextlib
import signal

import numpy as np
import paddle
import pytest
from paddle import distributed, io, nn
from paddle.distributed import fleet

import hubdesc
from tests.building import flip
from tests.ranks.layouts import everyone, rank, recorded_warnings, size, start_fleet
from tests.ranks.moving import assert_alike

SAMPLES = np.random.default_rng(0).normal(size=(24, 4)).astype("float32")
LAST = 7  # the fourth step ends an epoch


class Samples(io.Dataset):
    def __len__(self):
        return len(SAMPLES)

    def __getitem__(self, index):
        return SAMPLES[index]


def build(kind, noise):
    paddle.seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Dropout(noise), nn.Linear(6, 6), nn.Linear(6, 1))
    hubdesc.select(model, "3").freeze()
    if size() > 1:
        start_fleet(**{"sharding_degree" if kind == "sharding" else "dp_degree": size()})
    if kind == "auto":
        model[0].weight = distributed.shard_tensor(model[0].weight, everyone(), [distributed.Shard(1)])
    optimizer = paddle.optimizer.AdamW(
        0.01, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(9.0)
    )
    if kind in ("data", "sharding"):
        model, optimizer = fleet.distributed_model(model), fleet.distributed_optimizer(optimizer)
    shares = 1 if kind == "auto" else size()
    sampler = io.DistributedBatchSampler(Samples(), 6 // shares, shares, rank() % shares, shuffle=True)
    return model, optimizer, hubdesc.ResumableLoader(io.DataLoader(Samples(), batch_sampler=sampler))


def run(path, kind, *, noise=0.0, until=LAST, seed=0):
    model, optimizer, batches = build(kind, noise)
    seed = 100 * seed + rank() * (kind != "auto")  # auto-parallel replicas must draw alike
    paddle.seed(seed)
    np.random.seed(seed)
    with hubdesc.Checkpoints(path, model, optimizer=optimizer, state={"data": batches}, keep=2) as steps:
        first = step = steps.resume()
        while step < until:
            for batch in batches:
                (model(batch) - noise * np.random.rand()).square().mean().backward()
                optimizer.step()
                optimizer.clear_grad()
                steps.save(step := step + 1)
                if step == until:
                    break
        assert steps.steps == [until - 1, until]
        assert steps.load(until).desc.extra_info["step"] == until
    return first


def step_of(path, step=LAST):
    return path / f"step-{step:08d}"


def resume_exactly(folder, kind):
    whole, cut = folder / f"{kind}-whole", folder / f"{kind}-cut"
    run(whole, kind, noise=0.3)
    run(cut, kind, noise=0.3, until=3)
    assert run(cut, kind, noise=0.3, seed=1, until=6) == 3
    distributed.barrier()
    if rank() == 0:
        shard = sorted(step_of(cut, 6).glob("optimizer-*"))[-1]
        shard.write_bytes(shard.read_bytes()[:-4] + b"oops")
    with recorded_warnings() as messages:
        assert run(cut, kind, noise=0.3, seed=2) == 5
    assert len(messages) == 1 and "going back to step 5" in messages[0]
    assert_alike(step_of(cut), step_of(whole))
    links = [path.stat().st_nlink for path in step_of(cut).glob("weights-*")]
    assert sorted(links) == [1, 2]  # the frozen layer is stored once


def stop_together(folder, kind):
    """Only the last rank gets the signal, while each rank has gradients of its own."""

    def train(name, stop=None):
        model, optimizer, batches = build(kind, 0.0)
        with hubdesc.Checkpoints(folder / name, model, optimizer=optimizer, state={"data": batches}) as steps:
            first = step = steps.resume()
            for batch in batches:
                step += 1
                with model.no_sync() if kind == "data" and step < 4 else contextlib.nullcontext():
                    model(batch).square().mean().backward()
                if step == stop and rank() == size() - 1:
                    signal.raise_signal(signal.SIGINT)
                if step == 4:
                    optimizer.step()
                    optimizer.clear_grad()
                steps.after_step(step, every=4)
        return first

    signal.signal(signal.SIGINT, signal.default_int_handler)
    train(f"{kind}-calm")
    with pytest.raises(KeyboardInterrupt):
        train(f"{kind}-stopped", stop=2)
    assert train(f"{kind}-stopped") == 2
    assert_alike(step_of(folder / f"{kind}-stopped", 4), step_of(folder / f"{kind}-calm", 4))


def keep_a_step_to_go_back_to(folder):
    """With a base, after divergence, and with a bad byte in a file that the steps share."""
    model, path = build("data", 0.0)[0], folder / "diverged"
    hubdesc.save(model, folder / "base")
    params = model.parameters()
    with hubdesc.Checkpoints(path, model, base=folder / "base", keep=1) as steps:
        for step, value in enumerate([1, 2, np.nan, np.nan, np.nan], 1):
            params[-1].set_value(np.float32([value]))
            steps.save(step)
    assert steps.steps == [2, 5] and steps.load(2)._contents.own_weights.keys() == {"4.bias"}
    with hubdesc.Checkpoints(path, model, base=folder / "base") as steps:
        with recorded_warnings():
            steps.resume()
        steps.save(6)
    if rank() == 0:
        flip(next(step_of(path, 6).glob("weights-*")), -1)
    with hubdesc.Checkpoints(path, model, base=folder / "base") as steps, recorded_warnings() as messages:
        assert steps.resume() == 6
    assert "mended" in messages[0]


def begin(folder, kind):
    for count in (1, 3):
        run(folder / f"{kind}-for-{count}", kind, until=3)


def go_on(folder, kind, source=None):
    with recorded_warnings() as messages:
        assert run(folder / f"{source or kind}-for-{size()}", kind, seed=1) == 3
    assert len(messages) == 1 and f"rank {rank()} of {size()} cannot go on exactly" in messages[0], messages


def draw():
    with fleet.meta_parallel.get_rng_state_tracker().rng_state():
        own = paddle.rand([2]).tolist()
    return {"tracker": own, "paddle": paddle.rand([2]).tolist(), "numpy": np.random.rand()}


def keep_generators(folder):
    """The tracker and NumPy differ from rank to rank, and Paddle's global generator does not."""
    start_fleet(mp_degree=size())
    model, state = fleet.meta_parallel.RowParallelLinear(6, 2), {"random": hubdesc.RandomState()}
    np.random.seed(rank())
    draw()
    hubdesc.save(model, folder / "generators", state=state)
    expected = draw()
    (folder / f"drawn-{rank()}").write_text(repr(expected))
    hubdesc.load(folder / "generators").restore(model, state=state)
    assert draw() == expected


def spread_generators(folder):
    start_fleet(mp_degree=size())
    model, state = fleet.meta_parallel.RowParallelLinear(6, 2), {"random": hubdesc.RandomState()}
    with pytest.warns(hubdesc.HubDescWarning, match="cannot go on exactly"):
        hubdesc.load(folder / "generators").restore(model, state=state)
    drawn, saved = draw(), [(folder / f"drawn-{each}").read_text() for each in range(2)]
    if rank() < 2:
        assert repr(drawn) == saved[rank()]
    else:
        assert [name for name, value in drawn.items() if repr(value) in "".join(saved)] == ["paddle"]
