"""Small patterns that an engine's default settings get wrong if they are written plainly."""

import functools
import itertools

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn import functional
from paddle.static import InputSpec

import hubdesc
from tests.slow.engines.running import ENGINES, Run, faults_of, write_io

READERS = [name for name, engine in ENGINES.items() if engine.graph == "model.pdmodel"]
IMAGE = np.random.default_rng(0).uniform(-2, 2, (2, 4, 8, 9)).astype("float32")


def scaled(layer, x):
    h = layer(x)
    return h * 3, h


def dropped(x):
    return functional.dropout(x, 0.25, training=False, mode="downscale_in_infer")


def mean_with_padding(pool, _, x):
    return functional.avg_pool2d(x, *pool, exclusive=False)


def spaced(_, x):
    ends = itertools.product([(-7, 20), (0, 30), (0, 49), (5, -100)], (1, 15, 22, 34))
    zero = (x[0, 0, 0, :1] * 0).astype("int32")
    return [paddle.linspace(*pair, count, "int32") + zero for pair, count in ends]


# The window, the stride, the padding and ceil_mode.
POOLS = [
    *((3, 2, padding, False) for padding in ("SAME", [0, 1, 1, 0], [1, 0, 0, 1])),
    *((window, 2, padding, True) for window, padding in ((3, 1), (3, 0), (2, 1), (3, "SAME"))),
]
# Each takes a dense layer and an image.
PATTERNS = {
    "scaled rows": lambda layer, x: layer(x[0, 0]) * 3,
    "scaled sequence": lambda layer, x: layer(x[0]) * 3,
    "scaled image": lambda layer, x: layer(x) * 3,
    "scaled and kept": scaled,
    "scaled activation": lambda layer, x: functional.relu(layer(x)) * 3,
    "scaled residual": lambda layer, x: (layer(x) + x.sin()) * 3,
    "scaled by a dropout": lambda layer, x: dropped(layer(x)),
    "scaled activation by a dropout": lambda layer, x: dropped(functional.relu(layer(x))),
    "one size": lambda _, x: paddle.full(paddle.shape(x)[0], 2.0),
    "one pixel": lambda _, x: functional.interpolate(x, [1, 1], mode="bilinear"),
    "spaced integers": spaced,
    **{f"mean {pool}": functools.partial(mean_with_padding, pool) for pool in POOLS},
}


class Pattern(nn.Layer):
    def __init__(self, compute):
        super().__init__()
        self.layer, self.compute = nn.Linear(9, 9), compute

    def forward(self, x):
        return self.compute(self.layer, x)


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patterns")
    for name, compute in PATTERNS.items():
        model = Pattern(compute)
        hubdesc.export(model, folder / name / "model.pdmodel", input_spec=[InputSpec([None, 4, 8, 9])])
        outputs = paddle.utils.flatten(model(paddle.to_tensor(IMAGE)))
        write_io(folder / name / "io.npz", {"x": IMAGE}, [output.numpy() for output in outputs])
    runs = [Run(engine, folder / name) for engine in READERS for name in PATTERNS]
    return faults_of(runs, tmp_path_factory.mktemp("outputs"))


@pytest.mark.parametrize("engine", READERS)
def test_default_settings_give_the_layers_results(faults, engine):
    assert {run.case.name: fault for run, fault in faults.items() if run.engine == engine and fault} == {}
