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


def filters():
    return paddle.assign(IMAGE.ravel()[:16].reshape(4, 4, 1, 1))


def convolved(x):
    return functional.conv2d(x, filters())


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
    "passed on": lambda layer, x: [x, layer(x)],
    "one size": lambda _, x: paddle.full(paddle.shape(x)[0], 2.0),
    "one pixel": lambda _, x: functional.interpolate(x, [1, 1], mode="bilinear"),
    "spaced integers": spaced,
    "turned into a computed shape": lambda _, x: x.transpose([0, 1, 3, 2]).reshape([x.shape[0], 4, 8, 9]),
    "dense into a computed shape": lambda layer, x: layer(x).reshape([x.shape[0], -1, 3]),
    "product of a convolution": lambda _, x: functional.relu(convolved(x)) @ x.transpose([0, 1, 3, 2]),
    "product with a convolution": lambda layer, x: layer.weight[:, :8] @ convolved(x),
    "products of vectors": lambda layer, x: [layer.bias @ layer.bias, x[..., :1] @ layer.bias[:1]],
    "outer product": lambda _, x: x[0, 0, :, :1] @ x[0, 1, :, :1].T,
    "distances": lambda _, x: (paddle.arange(x.shape[0])[:, None] - paddle.arange(x.shape[0])).abs(),
    "last rows": lambda _, x: [x[-5:], x[:, -6:]],
    "one item": lambda _, x: x[0, 1, 2, 3],
    "one pixel repeated": lambda _, x: functional.interpolate(x[:, :, :1, :1], scale_factor=2),
    "far logits": lambda _, x: functional.log_softmax(x * 100),
    "last axis": lambda _, x: x.argmax(-1),
    "masks": lambda _, x: [(x > 0) & ~(x > 1), paddle.logical_not(functional.relu(x))],
    "unbound": lambda _, x: x.unbind(1),
    "floored": lambda _, x: [x // (x.abs() + 0.5), paddle.ones_like(x.sum())],
    "norm of all": lambda _, x: paddle.linalg.norm(x, 2),
    "largest of a row": lambda _, x: functional.adaptive_max_pool1d(x[0], 3),
    "same and widened": lambda _, x: functional.conv2d_transpose(x, filters(), None, 2, "SAME", 1),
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
        for number, image in enumerate((IMAGE, IMAGE[1:])):
            outputs = paddle.utils.flatten(model(paddle.to_tensor(image)))
            write_io(folder / name / f"io{number}.npz", {"x": image}, [output.numpy() for output in outputs])
    runs = [Run(engine, folder / name) for engine in READERS for name in PATTERNS]
    return faults_of(runs, tmp_path_factory.mktemp("outputs"))


@pytest.mark.parametrize("engine", READERS)
def test_default_settings_give_the_layers_results(faults, engine):
    assert {run.case.name: fault for run, fault in faults.items() if run.engine == engine and fault} == {}


class WithLengths(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(9, 4, direction="bidirect")

    def forward(self, x, lengths):
        return self.lstm(x, sequence_length=lengths)[0]


@pytest.mark.parametrize("batch", [4, None])
def test_no_engine_ignores_the_lengths_of_an_lstm(tmp_path, batch):
    model, inputs = WithLengths(), {"x": IMAGE[0], "lengths": np.array([8, 2, 5, 1])}
    specs = [InputSpec([batch, 8, 9]), InputSpec([batch], "int64")]
    hubdesc.export(model, tmp_path / "case" / "model.pdmodel", input_spec=specs)
    write_io(tmp_path / "case" / "io.npz", inputs, [model(*map(paddle.to_tensor, inputs.values())).numpy()])
    for run, fault in faults_of([Run(engine, tmp_path / "case") for engine in READERS], tmp_path).items():
        assert "sequence_mask" in fault if (run.engine, batch) == ("openvino", None) else fault is None
