"""Each rank's peak memory, and the time, for 512 MiB on two and four ranks, beside Paddle's own files."""

import itertools
import json
import sys
import tempfile
from pathlib import Path

import paddle
from paddle import distributed

import hubdesc
from benchmarks.memory import extra_memory
from benchmarks.timing import race, report
from tests.ranks.launching import run_ranks

ROWS, COLUMNS, LAYERS = 2048, 4096, 16
TENSOR = 4 * ROWS * COLUMNS


def measure(folder: Path) -> None:
    distributed.init_parallel_env()
    mesh = distributed.ProcessMesh(list(range(distributed.get_world_size())))
    model, numbers = paddle.nn.LayerList(), itertools.count()
    for _ in range(LAYERS):
        model.append(layer := paddle.nn.Linear(ROWS, COLUMNS, bias_attr=False))
        layer.weight = distributed.shard_tensor(layer.weight, mesh, [distributed.Shard(1)])

    def save() -> None:
        hubdesc.save(model, folder / "module", overwrite=True)

    def with_paddle() -> None:
        distributed.save_state_dict(model.state_dict(), str(folder / "paddle"), unique_id=0)
        distributed.barrier()

    hubdesc.save(paddle.DataParallel(paddle.nn.Linear(1, 1)), folder / "module")  # for the imports
    with hubdesc.Checkpoints(folder / "run", model, keep=1) as run:
        works = {
            "save": save,
            "restore": lambda: hubdesc.load(folder / "module").restore(model),
            "Checkpoints.save": lambda: run.save(next(numbers)),
            "Checkpoints.resume": run.resume,
            "save_state_dict": with_paddle,
        }
        memory = {name: extra_memory(work) / TENSOR for name, work in works.items()}
    seconds = race({"hubdesc": save, "paddle": with_paddle}, rounds=3)
    seconds |= between_saves(folder / "small")
    (folder / f"rank-{distributed.get_rank()}.json").write_text(json.dumps([memory, seconds]))


def between_saves(folder: Path) -> dict[str, float]:
    """Ranks agree at each step on whether to stop, which takes one small collective."""
    model = paddle.DataParallel(paddle.nn.Sequential(*(paddle.nn.Linear(256, 256) for _ in range(4))))
    optimizer, batch = paddle.optimizer.SGD(0.01, parameters=model.parameters()), paddle.ones([32, 256])

    def learn() -> None:
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    with hubdesc.Checkpoints(folder, model, optimizer=optimizer) as run:
        return race({"step": learn, "after_step": lambda: run.after_step(1, every=500)}, rounds=5, calls=50)


def main() -> None:
    for count in (2, 4):
        with tempfile.TemporaryDirectory() as folder:
            logs = run_ranks(count, [__file__, folder], Path(folder))
            results = [json.loads(path.read_text()) for path in sorted(Path(folder).glob("rank-*.json"))]
        if len(results) < count:
            sys.exit(logs)
        for rank, (memory, _) in enumerate(results):
            for work, tensors in memory.items():
                # One whole tensor, and half as much again for messages and buffers.
                limit = 0 if work == "save_state_dict" else 1.5
                report(
                    f"{work}, rank {rank} of {count}",
                    "extra memory, in whole tensors",
                    tensors,
                    at_most=limit,
                )
        seconds = results[0][1]
        report(
            f"save on {count} ranks",
            "as fast as save_state_dict, unflushed",
            seconds["paddle"] / seconds["hubdesc"],
        )
        share = 100 * seconds["after_step"] / seconds["step"]
        report(f"after_step on {count} ranks", "per cent of a small DataParallel step", share)


if __name__ == "__main__":
    measure(Path(sys.argv[1])) if sys.argv[1:] else main()
