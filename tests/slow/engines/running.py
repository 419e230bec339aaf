"""Folders of exports in the four engines, each engine in one process.

A case is a folder with `model.pdmodel` or `model.onnx`, and each `io*.npz` holds `in_NAME` and `out_NUMBER`.
If its `meta.json` says that it is random, only shapes and dtypes count.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).parents[3]
APART = str(ROOT / "build" / "engines" / "bin" / "python")  # made by `make test-engines`
TOLERANCE = 1e-4  # of an output's largest value


class Engine(NamedTuple):
    python: str
    package: str
    graph: str


ENGINES = {
    "paddle 2.6": Engine(APART, "paddle", "model.pdmodel"),
    "paddle 3": Engine(sys.executable, "paddle", "model.pdmodel"),
    "openvino": Engine(APART, "openvino", "model.pdmodel"),
    "onnxruntime": Engine(sys.executable, "onnxruntime", "model.onnx"),
}


class Run(NamedTuple):
    engine: str
    case: Path
    is_plain: bool = False  # with a predictor's passes and oneDNN off


def write_io(path, inputs, outputs):
    arrays = {f"out_{index}": output for index, output in enumerate(outputs)}
    np.savez(path, **{f"in_{name}": array for name, array in inputs.items()}, **arrays)


def faults_of(runs, scratch):
    """For each run, why it does not give the case's outputs, or None."""
    files = {
        run: [(io, scratch / f"{number}-{io.name}") for io in sorted(run.case.glob("io*.npz"))]
        for number, run in enumerate(runs)
    }
    assert all(files.values())

    def serve(name):
        engine, listing = ENGINES[name], scratch / f"{name}.json"
        jobs = [(run.case / engine.graph, run.is_plain, files[run]) for run in runs if run.engine == name]
        listing.write_text(json.dumps(jobs, default=str))
        command = [engine.python, "-m", "tests.slow.engines.engine", engine.package, listing]
        done = subprocess.run(
            command, cwd=ROOT, capture_output=True, text=True, errors="replace", timeout=900
        )
        assert done.returncode == 0, done.stderr

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(serve, dict.fromkeys(run.engine for run in runs)))
    assert not (scratch / "hosts.txt").exists(), (scratch / "hosts.txt").read_text()
    return {run: next(filter(None, (_fault(*pair) for pair in files[run])), None) for run in runs}


def _fault(io, found):
    if not found.exists():
        error = found.with_suffix(".txt")
        return error.read_text() if error.exists() else "the engine crashed"
    wanted = [array for name, array in np.load(io).items() if name.startswith("out_")]
    outputs = list(np.load(found).values())
    layouts = [[f"{array.dtype}{list(array.shape)}" for array in side] for side in (outputs, wanted)]
    if layouts[0] != layouts[1]:
        return f"{io.name}: it gives {layouts[0]}, not {layouts[1]}"
    if (meta := io.with_name("meta.json")).exists() and json.loads(meta.read_text()).get("random"):
        return None
    for index, (got, right) in enumerate(zip(outputs, wanted, strict=True)):
        limit = (
            TOLERANCE * np.abs(right[np.isfinite(right)]).max(initial=0.1) if right.dtype.kind == "f" else 0
        )
        if not np.allclose(got, right, rtol=0, atol=limit, equal_nan=True):
            return f"{io.name}: output {index} is off by {np.abs(got.astype('float64') - right).max():.1e}"
    return None
