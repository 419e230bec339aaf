"""PP-OCRv4 against Paddle's predictor, on one thread; and reading and cutting at ten times the size.

python -m benchmarks.exports
"""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import paddle

import hubdesc
from benchmarks import published
from benchmarks.predictor import predictor_for
from benchmarks.scaling import compare
from benchmarks.timing import race, report

# A page as PaddleOCR scales it, and a batch of its text lines.
INPUTS = {"ppocr_v4_det": (1, 640, 640), "ppocr_v4_rec": (6, 48, 320)}
BLOCKS = (30, 300)  # the time that Paddle takes to export them is quadratic
EXPORT = """
import sys, paddle
from paddle import nn
for count in map(int, sys.argv[2:]):
    blocks = (nn.Sequential(nn.Conv2D(4, 4, 1), nn.BatchNorm2D(4), nn.ReLU()) for _ in range(count))
    net = nn.Sequential(*blocks)
    net.eval()
    paddle.jit.save(net, f"{sys.argv[1]}/{count}/model", [paddle.static.InputSpec([None, 4, 8, 8])])
"""


def time_against_the_predictor(name: str) -> None:
    folder, images = published.fetch(name), published.pages(*INPUTS[name])
    layer = hubdesc.load(folder).to_layer()

    @paddle.no_grad()
    def ours() -> np.ndarray:
        return layer(images).numpy()

    peers = {
        peer: functools.partial(
            predictor_for(folder / "inference.pdmodel", optimized=True, onednn=onednn), {"x": images}
        )
        for peer, onednn in (("predictor", False), ("predictor, oneDNN", True))
    }
    np.testing.assert_allclose(ours(), peers["predictor"]()[0], atol=1e-3)
    times = race({"ours": ours, **peers})
    for peer, limit in zip(peers, (1.15, 3.0), strict=True):
        what = f"time of hubdesc / {peer} ({times[peer] * 1000:.0f} ms)"
        report(f"{name} {list(images.shape)}", what, times["ours"] / times[peer], at_most=limit)


def read(folder: Path) -> Callable[[], object]:
    return lambda: hubdesc.load(folder).cut_points


def cut(folder: Path) -> Callable[[], object]:
    module = hubdesc.load(folder)
    points = list(module.cut_points)
    return lambda: module.to_layer(outputs=points[: len(points) // 2])


def time_ten_times(suffix: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "FLAGS_enable_pir_api": str(int(suffix == ".json"))}
        command = [sys.executable, "-c", EXPORT, folder, *map(str, BLOCKS)]
        subprocess.run(command, env=environment, check=True, capture_output=True)
        (scratch := Path(folder, "scratch")).mkdir()
        for work in (read, cut):
            works = {str(count): work(Path(folder, str(count))) for count in BLOCKS}
            compare(f"{work.__name__} a {suffix}", works, scratch)


def main() -> None:
    for name in INPUTS:
        time_against_the_predictor(name)
    for suffix in (".pdmodel", ".json"):
        time_ten_times(suffix)


if __name__ == "__main__":
    if os.environ.get("OMP_NUM_THREADS") != "1":  # Paddle reads it as it is imported
        command = [sys.executable, "-W", "ignore", "-m", "benchmarks.exports"]
        sys.exit(subprocess.run(command, env={**os.environ, "OMP_NUM_THREADS": "1"}).returncode)
    main()
