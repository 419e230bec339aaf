"""What a checkpoint of 512 MiB costs a training run: the wait, the memory and the disk."""

import itertools
import statistics
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import paddle

import hubdesc
from benchmarks.memory import extra_memory
from benchmarks.modules import MIB, empty, model_of
from benchmarks.timing import race, report

WEIGHTS = 512 * MIB


def train(model: Any) -> int:
    """Change every trainable value, and return how many bytes that is."""
    moving = [param for param in model.parameters() if param.trainable]
    for param in moving:
        param.scale_(1.01)
    return sum(4 * param.size for param in moving)


def disk_use(folder: Path) -> int:
    return sum(
        {(s := file.stat()).st_ino: s.st_size for file in folder.rglob("*") if file.is_file()}.values()
    )


def measure(work: str, model: Any, folder: Path, is_mostly_frozen: bool) -> None:
    steps, peer = itertools.count(1), folder / "peer"
    peer.mkdir(parents=True)
    with hubdesc.Checkpoints(folder / "run", model, keep=5) as run:

        def checkpoints(count: int) -> None:
            for _ in range(count):
                train(model)
                run.save(next(steps))
                run.wait()

        checkpoints(1)
        one = disk_use(folder / "run")
        waits, peers = [], []
        for _ in range(4):
            train(model)
            start = time.perf_counter()
            run.save(next(steps))
            waits.append(time.perf_counter() - start)
            run.wait()
            start = time.perf_counter()
            paddle.save(model.state_dict(), str(peer / "model.pdparams"))
            peers.append(time.perf_counter() - start)
            empty(peer)
        typical = statistics.median(peers)
        report(
            work,
            "wait over paddle.save, median of steps 2 to 5",
            statistics.median(waits) / typical,
            at_most=0.1,
        )
        report(work, "wait over paddle.save, worst of them", max(waits) / typical, at_most=0.1)
        if is_mostly_frozen:
            report(work, "disk of five over one", disk_use(folder / "run") / one, at_most=1.3)
    with hubdesc.Checkpoints(folder / "run", model, keep=1) as run:
        run.resume()  # a new run has no buffers yet, so all of its memory shows
        report(
            work,
            "extra memory over what changed",
            extra_memory(lambda: checkpoints(3)) / train(model),
            at_most=1.1,
        )


def growth(folder: Path) -> None:
    def run_of(tensors: int, steps: int) -> Any:
        model = paddle.nn.LayerList([paddle.nn.Linear(8, 8, bias_attr=False) for _ in range(tensors)])

        def work() -> None:
            with tempfile.TemporaryDirectory(dir=folder) as path, hubdesc.Checkpoints(path, model) as run:
                for step in range(steps):
                    model[0].weight.scale_(1.01)
                    run.save(step)
                run.resume()

        return work

    times = race({"usual": run_of(300, 3), "tensors": run_of(3000, 3), "steps": run_of(300, 30)}, rounds=3)
    for kind in ("tensors", "steps"):
        report("checkpoints", f"time at ten times the {kind}", times[kind] / times["usual"], at_most=15)


def between_saves(folder: Path) -> None:
    model = paddle.nn.Sequential(paddle.nn.Linear(16, 32), paddle.nn.ReLU(), paddle.nn.Linear(32, 1))
    optimizer, batch = paddle.optimizer.SGD(0.01, parameters=model.parameters()), paddle.ones([8, 16])

    def learn() -> None:
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    with hubdesc.Checkpoints(folder, model, optimizer=optimizer) as run:
        hour = timedelta(hours=1)
        marks = {"steps": lambda: run.after_step(1, every=500), "time": lambda: run.after_step(1, every=hour)}
        times = race({"step": learn, **marks}, calls=500)
    for kind in marks:
        report(
            f"after_step, by {kind}",
            "per cent of a small model's step",
            100 * times[kind] / times["step"],
            at_most=1,
        )


def whole_run(folder: Path) -> None:
    """With cleared gradients, which a save must read to know that, and as adapters."""
    model = model_of(WEIGHTS // MIB // 4)
    optimizer = paddle.optimizer.Adam(parameters=model.parameters())
    hubdesc.save(model, folder / "base")
    for work, base in (
        ("checkpoint with Adam, 384 MiB", None),
        ("checkpoint with a base, 128 MiB", folder / "base"),
    ):
        if base:
            hubdesc.load(base).restore(model)
            for layer in list(model)[: round(len(model) * 0.95)]:
                layer.weight.stop_gradient = True
            optimizer = paddle.optimizer.Adam(parameters=[p for p in model.parameters() if p.trainable])
        waits, peers = [], []
        with hubdesc.Checkpoints(folder / work, model, optimizer=optimizer, keep=1, base=base) as run:
            for step in range(5):
                paddle.add_n([param.sum() for param in model.parameters() if param.trainable]).backward()
                optimizer.step()
                optimizer.clear_grad()
                start = time.perf_counter()
                run.save(step)
                waits.append(time.perf_counter() - start)
                run.wait()
                start = time.perf_counter()
                paddle.save(model.state_dict(), str(folder / "peer" / "model.pdparams"))
                paddle.save(optimizer.state_dict(), str(folder / "peer" / "model.pdopt"))
                peers.append(time.perf_counter() - start)
                empty(folder / "peer")
        ratio = statistics.median(waits[1:]) / statistics.median(peers[1:])
        report(work, "wait over paddle.save, median of steps 2 to 5", ratio, at_most=0.1)


def main() -> None:
    for measure_in in (between_saves, whole_run):
        with tempfile.TemporaryDirectory() as folder:
            measure_in(Path(folder))
    model = model_of(WEIGHTS // MIB)
    with paddle.no_grad():
        for frozen in (0, 95):
            for layer in list(model)[: round(len(model) * frozen / 100)]:
                layer.weight.stop_gradient = True
            with tempfile.TemporaryDirectory() as folder:
                measure(f"checkpoint, 512 MiB, {frozen}% frozen", model, Path(folder), frozen > 0)
        with tempfile.TemporaryDirectory() as folder:
            growth(Path(folder))


if __name__ == "__main__":
    main()
