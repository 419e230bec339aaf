"""Exports in their engines, on one thread; and the time and memory that exporting takes.

python -m benchmarks.serving
"""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from benchmarks import published
from benchmarks.memory import extra_memory
from benchmarks.predictor import predictor_for
from benchmarks.timing import race, report

# A page as PaddleOCR scales it, and a batch of its text lines.
INPUTS = {"ppocr_v4_det": (1, 640, 640), "ppocr_v4_rec": (6, 48, 320), "ppocr_v2_cls": (6, 48, 192)}
FILES = ("model.pdmodel", "model.onnx")
BLOCKS = (10, 100)
LARGE_LAYERS, LARGE_WIDTH = 16, 2048  # 256 MiB


def session_for(path: Path) -> Callable[[dict[str, np.ndarray]], list[np.ndarray]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return functools.partial(onnxruntime.InferenceSession(path, options).run, None)


def time_in_the_engines(name: str, folder: Path) -> None:
    source, feed = published.fetch(name), {"x": published.pages(*INPUTS[name])}
    for file in FILES:
        hubdesc.export(hubdesc.load(source).to_layer(), folder / file)
    by_default = functools.partial(predictor_for, optimized=True, onednn=True)
    engines = {
        "original": by_default(source / "inference.pdmodel"),
        "pdmodel": by_default(folder / "model.pdmodel"),
        "onnx": session_for(folder / "model.onnx"),
    }
    for predict in engines.values():
        np.testing.assert_allclose(predict(feed)[0], engines["original"](feed)[0], atol=1e-3)
    times = race({kind: functools.partial(predict, feed) for kind, predict in engines.items()})
    work, base = f"{name} {list(feed['x'].shape)}", times["original"]
    report(work, f"time of .pdmodel / original ({base * 1000:.0f} ms)", times["pdmodel"] / base, at_most=1.05)
    report(work, "time of onnxruntime / default predictor", times["onnx"] / base, at_most=0.8)


def ways_out(model: nn.Layer, spec: list[InputSpec], folder: Path) -> dict[str, Callable[[], object]]:
    hubdesc.save(model, folder / "module", input_spec=spec)
    module = hubdesc.load(folder / "module")
    sources = {
        "module": module.export,
        "loaded layer": functools.partial(hubdesc.export, module.to_layer()),
        "class": functools.partial(hubdesc.export, model, input_spec=spec),
    }
    return {
        f"{source} to {Path(file).suffix}": functools.partial(export, folder / "out" / file, overwrite=True)
        for source, export in sources.items()
        for file in FILES
    }


def time_ten_times(folder: Path) -> None:
    def network(count: int) -> nn.Layer:
        blocks = (nn.Sequential(nn.Conv2D(4, 4, 1), nn.BatchNorm2D(4), nn.ReLU()) for _ in range(count))
        return nn.Sequential(*blocks)

    spec = [InputSpec([None, 4, 8, 8])]
    small, large = (ways_out(network(count), spec, folder / str(count)) for count in BLOCKS)
    for way in small:
        times = race({"small": small[way], "large": large[way]}, rounds=3)
        report(f"Ten times: {way}", "time", times["large"] / times["small"], at_most=15)


def measure_memory(folder: Path) -> None:
    model = nn.Sequential(*(nn.Linear(LARGE_WIDTH, LARGE_WIDTH) for _ in range(LARGE_LAYERS)))
    size = 4 * LARGE_LAYERS * LARGE_WIDTH**2
    for way, export in ways_out(model, [InputSpec([None, LARGE_WIDTH])], folder).items():
        # One copy, and the tensor that is on its way.
        report(f"256 MiB: {way}", "extra memory / weights", extra_memory(export) / size, at_most=1.15)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name in INPUTS:
            time_in_the_engines(name, Path(scratch, name))
        time_ten_times(Path(scratch, "growth"))
        measure_memory(Path(scratch, "memory"))


if __name__ == "__main__":
    settings = {"OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
    if not settings.items() <= os.environ.items():  # they are read as the engines are imported
        command = [sys.executable, "-W", "ignore", "-m", "benchmarks.serving"]
        sys.exit(subprocess.run(command, env={**os.environ, **settings}).returncode)
    main()
