"""A written .pdmodel against the published one, in the default predictor; and writing ten times the graph.

python -m benchmarks.pdmodel
"""

import functools
import itertools
import tempfile
from pathlib import Path

import numpy as np

import hubdesc
from benchmarks import published
from benchmarks.exports import INPUTS
from benchmarks.predictor import predictor_for
from benchmarks.timing import race, report
from hubdesc.graph.building import Builder, Value
from tests.formats.pdmodel.cases import built
from tests.formats.pdmodel.edges import Stored


def time_against_the_original(name: str, scratch: Path) -> None:
    original, written = published.fetch(name) / "inference.pdmodel", scratch / name / "inference.pdmodel"
    hubdesc.load(original).export(written)
    inputs = {"x": published.pages(*INPUTS[name])}
    times = race(
        {
            graph: functools.partial(predictor_for(graph, optimized=True, onednn=True), inputs)
            for graph in (original, written)
        },
        rounds=15,
    )
    report(
        f"{name} as a .pdmodel", "time of the published one", times[written] / times[original], at_most=1.05
    )


def time_at_ten_times_the_size(scratch: Path) -> None:
    def chain(g: Builder, x: Value, *weights: Value) -> Value:
        return functools.reduce(lambda x, weight: g.relu(x * weight) + x, weights, x)

    ones, paths = np.zeros(4, "float32"), (scratch / str(n) / "m.pdmodel" for n in itertools.count())
    cases = {count: built("", chain, ones, *[Stored(ones)] * count) for count in (200, 2000)}
    times = race(
        {count: lambda case=case: case.write(next(paths)) for count, case in cases.items()}, rounds=3
    )
    report("writing a .pdmodel", "time for ten times the graph", times[2000] / times[200], at_most=12)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for model in INPUTS:
            time_against_the_original(model, Path(folder))
        time_at_ten_times_the_size(Path(folder))
