"""How a case is written down. This folder runs on Python 3.7."""

import gzip
import json
from pathlib import Path

import numpy as np

RNG = np.random.RandomState()


class Lod:
    """A batch of sequences."""

    def __init__(self, data, lengths):
        self.data, self.lengths = data, list(lengths)


class Case:
    """One operator. `fetch` names output slots, and `grad` the input slots to differentiate."""

    def __init__(self, op, inputs, fetch="Out", grad="", *, parts=1, train=False, **attrs):
        self.op, self.inputs, self.attrs = op, inputs, attrs
        self.fetch, self.grad = fetch.split(), grad.split()
        self.parts, self.train = parts, train


class Call:
    """A function or a Layer to export. `dynamic` lists the first input's axes without a declared size.

    One that the predictor fails on is not `served`, and has the outputs of dynamic mode.
    """

    def __init__(self, name, function, *inputs, dynamic=(0,), grad=True, train=False, served=True):
        self.name, self.function, self.inputs = name, function, inputs
        self.dynamic, self.grad, self.train, self.served = dynamic, grad, train, served


def to_json(value):
    data = value.data if isinstance(value, Lod) else value
    flat = [float(str(x)) for x in data.flat] if data.dtype.kind == "f" else data.ravel().tolist()
    lengths = value.lengths if isinstance(value, Lod) else None
    return {"dtype": data.dtype.name, "shape": data.shape, "values": flat, "lengths": lengths}


def normal(*shape, scale=1.0):
    return np.round(RNG.normal(0, scale, shape), 3).astype("float32")


def positive(*shape, low=0.2, high=2.0):
    return np.round(RNG.uniform(low, high, shape), 3).astype("float32")


def int32(*values):
    return np.array(values, "int32")


def int64(*values):
    return np.array(values, "int64")


def float32(*values):
    return np.array(values, "float32")


def sequences(lengths, *shape, scale=1.0):
    return Lod(normal(sum(lengths), *shape, scale=scale), lengths)


def boxes(*shape, side=40.0):
    """Corners x1, y1, x2, y2 on the last axis."""
    corner = RNG.uniform(0, side / 2, (*shape, 2))
    size = RNG.uniform(side / 8, side / 2, (*shape, 2))
    return np.round(np.concatenate([corner, corner + size], -1), 3).astype("float32")


def distinct(*shape):
    """Scores between 0 and 1 without ties, whose order Fluid leaves open."""
    count = int(np.prod(shape))
    return np.round((RNG.permutation(count) + 1) / (count + 1), 4).reshape(shape).astype("float32")


def write(record, families, folder=Path(__file__).parents[1] / "recordings", seed=0):
    for family in families:
        RNG.seed(int(seed))
        lines = "".join(json.dumps(record(case), separators=(",", ":")) + "\n" for case in family.cases())
        path = Path(folder, family.__name__.replace("_cases", ".jsonl.gz"))
        with gzip.GzipFile(path, "wb", mtime=0) as file:
            file.write(lines.encode())
