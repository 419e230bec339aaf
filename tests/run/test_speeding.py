"""On the CPU an export runs in faster spellings, which give its model's values and are never written."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from hubdesc.graph.program import all_steps
from hubdesc.graph.pruning import without_dead_steps
from hubdesc.graph.speeding import for_the_cpu

SPEC = [InputSpec([None, 8, None, None], "float32", "x")]
pytestmark = pytest.mark.filterwarnings("ignore:When input shape is dynamic")


class Block(nn.Layer):
    """As PP-LCNetV3's: numbers that learn scale and shift a convolution, and then its activation."""

    def __init__(self, outputs, size, padding, **settings):
        super().__init__()
        drawn = nn.initializer.Uniform(0.5, 1.5)
        self.conv = nn.Conv2D(8, outputs, size, padding=padding, bias_attr=drawn, **settings)
        self.a, self.b, self.c, self.d = (
            self.create_parameter([1], default_initializer=drawn) for _ in "abcd"
        )

    def forward(self, x):
        return self.c * nn.functional.hardswish(self.a * self.conv(x) + self.b) + self.d


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(
            Block(8, 5, 2, groups=8),
            Block(8, (3, 5), [1, 0, 3, 2], groups=8),
            Block(8, 3, 2, groups=8, dilation=2),
            Block(8, (5, 3), [3, 1, 0, 2], groups=8, stride=(2, 1)),
        )
        self.narrowing = nn.LayerList([Block(2, (3, 5), [1, 2]), Block(2, 3, 0), Block(2, 3, 1, groups=2)])

    def forward(self, x):
        x = self.blocks(x)
        return nn.functional.interpolate(x, scale_factor=[2, 4]), *(block(x) for block in self.narrowing)


def net():
    paddle.seed(0)
    with paddle.utils.unique_name.guard():
        return Net()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speeding")
    paddle.jit.save(net(), str(folder / "m"), SPEC)
    return folder


def images(batch=2, width=6):
    return np.random.default_rng(0).normal(size=(batch, 8, 9, width)).astype("float32")


def stored_program(layer):
    return next(iter(layer._graph.programs.values()))["eval"]


def assert_close(found, expected):
    for each, wanted in zip(found, expected, strict=True):
        assert each.shape == wanted.shape
        np.testing.assert_allclose(each, wanted, atol=1e-5 * np.abs(wanted.numpy()).max(initial=1))


def step(model, parameters, width):
    """The outputs and the gradients."""
    x = paddle.to_tensor(images(2, width), stop_gradient=False)
    optimizer, outputs = paddle.optimizer.SGD(1e-3, parameters), model(x)
    sum(output.sin().mean() for output in outputs).backward()
    gradients = [p.grad.clone() for p in parameters if p.trainable]
    optimizer.step()
    optimizer.clear_grad()
    return [*outputs, x.grad, *gradients]


def test_each_spelling_is_used(folder):
    runner = hubdesc.load(folder).to_layer()._runner("forward", "eval")
    operators = [
        s.operator for s in all_steps(without_dead_steps(for_the_cpu("train", runner.program), ()).body)
    ]
    counts = {name: operators.count(name) for name in ("if", "pad", "conv2d_transpose", "affine_channel")}
    assert counts == {"if": 2, "pad": 4, "conv2d_transpose": 1, "affine_channel": 7}
    assert "nearest_interp" not in operators
    assert sum("conv2d" in name for name in operators) == 7 + counts["if"]


@pytest.mark.parametrize("frozen", [(), ("weight", "c"), ("a", "bias", "d")])
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_it_trains_as_its_model_does(folder, frozen, mode):
    layer, model = hubdesc.load(folder).to_layer(), net()
    getattr(layer, mode)()
    twins = [layer.tensor(parameter.name) for parameter in model.parameters()]
    for (name, parameter), twin in zip(model.named_parameters(), twins, strict=True):
        parameter.trainable = twin.trainable = name.rpartition(".")[2] not in frozen
    for width in (6, 80, 80):  # wide maps take the banded spelling
        assert_close(step(layer, twins, width), step(model, model.parameters(), width))
    for factor in (model.blocks[0].a, layer.tensor(model.blocks[0].a.name)):
        factor.set_value(np.float32([0]))
    with paddle.no_grad():
        assert_close(layer(images()), model(paddle.to_tensor(images())))


def test_the_values_inside_a_spelling_are_still_cut_points(folder):
    module = hubdesc.load(folder)
    points = list(module.cut_points)[:7]
    together = module.to_layer(outputs=points)(images())
    for point, expected in zip(points, together, strict=True):
        layer = module.to_layer(outputs=point)
        layer.train()
        assert_close([layer(images())], [expected])


@pytest.mark.skipif(paddle.__version__ < "3.2", reason="its convolutions refuse an empty batch")
def test_an_empty_batch_stays_empty(folder):
    outputs = hubdesc.load(folder).to_layer()(images(0))
    assert [list(output.shape[:2]) for output in outputs] == [[0, 8], [0, 2], [0, 2], [0, 2]]


def test_a_nan_spreads_no_further_than_in_the_model(folder):
    x = images(2, 80)
    x[0, 0, 0, 0] = np.nan
    found, expected = hubdesc.load(folder).to_layer()(x)[0], net()(paddle.to_tensor(x))[0]
    np.testing.assert_array_equal(found.isnan(), expected.isnan())


def test_no_spelling_is_written(folder, tmp_path):
    layer = hubdesc.load(folder).to_layer()
    layer(images())
    hubdesc.save(nn.Sequential(layer), tmp_path / "traced", input_spec=SPEC)
    paddle.jit.save(layer, str(tmp_path / "exported" / "m"), SPEC)
    for written in (layer, *(hubdesc.load(tmp_path / name).to_layer() for name in ("traced", "exported"))):
        operators = {step.operator for step in stored_program(written).body.steps}
        assert "nearest_interp" in operators
        assert not operators & {"if", "pad", "conv2d_transpose", "affine_channel"}
