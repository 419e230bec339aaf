"""A training step of PP-OCRv4 against the same step in hubdesc's release 2, on one thread.

    python -m benchmarks.training_step [COMMIT]

Each release trains in a process of its own, and the two take turns. The times are processor times.
"""

import contextlib
import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import published
from benchmarks.exports import INPUTS
from benchmarks.timing import report

ROOT = Path(__file__).parents[1]
RELEASE_2 = "15be80a"
ROUNDS = 7
TRAIN = """
import sys, time, numpy, paddle, hubdesc
layer, images = hubdesc.load(sys.argv[1]).to_layer(), paddle.to_tensor(numpy.load(sys.argv[2]))
layer.train()
optimizer = paddle.optimizer.Adam(1e-6, parameters=layer.parameters())
paddle.seed(0)
for _ in sys.stdin:
    start = time.process_time()
    loss = layer(images).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    print(time.process_time() - start, float(loss), flush=True)
"""


@contextlib.contextmanager
def trainer(checkout: Path, *arguments: Path) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-W", "ignore", "-c", TRAIN, *arguments]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(checkout)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=checkout, env=environment, text=True, **pipes) as process:
        yield process


def step(process: subprocess.Popen[str]) -> tuple[float, float]:
    """The time and the loss."""
    print(file=process.stdin, flush=True)
    seconds, loss = map(float, process.stdout.readline().split())
    return seconds, loss


def main(commit: str = RELEASE_2) -> None:
    archive = subprocess.run(
        ["git", "archive", commit, "hubdesc"], cwd=ROOT, check=True, stdout=subprocess.PIPE
    )
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(scratch, filter="data")
        for name, sizes in INPUTS.items():
            np.save(images := Path(scratch, "images.npy"), published.pages(*sizes))
            given = published.fetch(name), images
            with trainer(ROOT, *given) as ours, trainer(Path(scratch), *given) as peer:
                np.testing.assert_allclose(step(ours)[1], step(peer)[1], rtol=1e-3)
                rounds = [(step(ours)[0], step(peer)[0]) for _ in range(ROUNDS)]
            ratio = statistics.median(then / now for now, then in rounds)
            what = f"speed of hubdesc / {commit} ({statistics.median(t for _, t in rounds) * 1000:.0f} ms)"
            report(f"training step of {name}", what, ratio, at_least=1.2)


if __name__ == "__main__":
    main(*sys.argv[1:])
