"""Operators and control flow replay as they run, at sizes other than those that saving tried."""

import re
from pathlib import Path

import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.static import InputSpec

from hubdesc.errors import UsageError
from hubdesc.graph.operators import OPERATORS, STRUCTURAL
from hubdesc.graph.stored import read_stored
from tests.run.pir.helpers import SEQUENCES, Function, assert_behaves_alike, random_tensor, reloaded
from tests.run.pir.test_operator_sets import operators_in, sample

pytestmark = pytest.mark.filterwarnings("error::hubdesc.errors.HubDescWarning", "ignore:When training")

_KINDS = {
    "Tensor": "",
    "optional<Tensor>": "opt",
    "vector<Tensor>": "list",
    "optional<vector<Tensor>>": "optlist",
    "int64_t": "int",
    "double": "float",
    "string": "str",
    "vector<int>": "ints",
    "vector<int64_t>": "ints",
    "vector<float>": "floats",
    "vector<double>": "floats",
    "vector<Scalar>": "floats",
    "IntArray": "sizes",
    "DataType": "dtype",
}


@pytest.mark.skipif(not paddle.__version__.startswith("3.3."), reason="the table follows Paddle 3.3")
def test_the_table_agrees_with_the_headers_of_paddle():
    header = Path(paddle.sysconfig.get_include(), "paddle/phi/api/include/api.h").read_text()
    declared = {}
    for name, listed in re.findall(r"^PADDLE_API .+? (\w+)\((.*)\);", header, re.MULTILINE):
        listed = re.sub(r", paddle::optional<[^=]*> predefined_out.*| = (\{.*?\}|[^,]*)", "", listed)
        pairs = [item.split() for item in re.sub(r"const |&|\w+::", "", listed).split(",")]
        declared[name] = [(pair[-1], _KINDS.get(pair[0], pair[0].lower())) for pair in pairs if pair]
    # Sizes that Paddle wants fixed may be computed in a graph, since the runner reads them first.
    for operator in operators_in(read_stored(sample(1)[0].current_graph())) - STRUCTURAL.keys():
        listed = [pair for pair in declared[operator] if pair[1] != "place"]
        arguments = [(name, kind.value) for name, kind in OPERATORS[operator].arguments.items()]
        widened = [
            (name, "sizes" if (name, "sizes") in arguments and kind == "ints" else kind)
            for name, kind in listed
        ]
        assert arguments == widened, operator


def activations(x):
    names = "relu relu6 gelu silu mish elu selu leaky_relu hardswish hardsigmoid softplus softmax log_softmax"
    return [getattr(F, name)(x) for name in names.split()] + [F.gelu(x, approximate=True), F.glu(x)]


def arithmetic(x):
    return [1 - x, x / 3, 2**x, x**2, x % 2, x.clip(-0.5, 0.5), x.maximum(x.mean()), x.abs().sqrt().log1p()]


def reductions(x):
    spread = [
        x.sum(),
        x.sum(1, keepdim=True),
        x.mean([0, 1]),
        x.max(-1),
        x.var(1),
        x.logsumexp(1),
        x.cumsum(1),
    ]
    return [*spread, x.argmax(), x.argmin(1), (x > 0).any(1), *x.topk(2), F.normalize(x, axis=-1)]


def shapes(x):
    batch, length = x.shape[0], x.shape[1]
    moved = [x.reshape([batch, length * 2, 2]), x.transpose([1, 0, 2]), x.tile([1, 2, 1]), x.roll(1, 1)]
    return [*moved, *x.split([1, -1], -1), *x.unbind(-1), x.repeat_interleave(2, 1), x.flatten(1), x / length]


def indexing(x):
    picked = paddle.to_tensor([0, 2])
    y = paddle.zeros_like(x)
    y[:, 0] = x[:, -1] * 2
    y[:, :, 3] = 5
    return [
        y,
        x[..., ::2],
        x[:, None, -1],
        x[x > 0],
        # Paddle 3.0's own gradient of this gather is wrong, so `save` refuses the model.
        x.index_select(picked, 2) if paddle.__version__.startswith("3.0.") else x.gather(picked, 2),
        x.masked_fill(x > 0, float("-inf")).exp(),
    ]


def creation(x):
    mask = paddle.ones([x.shape[1], x.shape[1]]).tril()
    drawn = [paddle.rand([x.shape[0]]), paddle.randn([2]), paddle.randint(0, 9, [3])]
    return [mask @ x, paddle.arange(x.shape[1]), paddle.to_tensor([[1.5, float("inf")]]), *drawn]


def products(x):
    return [paddle.einsum("btd,bsd->bts", x, x), paddle.fft.irfft(paddle.fft.rfft(x))]


def losses(x):
    return [F.cross_entropy(x, x.argmax(-1)), F.mse_loss(x, x * 2), F.one_hot(x.argmax(-1), 4)]


def cut_gradients(x):
    with paddle.no_grad():
        first = x.exp()
    second = x.sin()
    second.stop_gradient = True
    return first * x + second * x + x.detach() * x


def in_place(x):
    total = paddle.zeros_like(x)
    total.add_(x).scale_(2.0)
    if x.shape[1] > 9:
        total.subtract_(x.sin())
    return total


def branches(x):
    y = x * 1
    if x.shape[1] > 9:
        y[0] = 1
    return y * 2 if y.sum() > 0 else y.exp()


def loops(x):
    while x.abs().sum() < 400:
        x = x * 2
    rows = []
    for i in range(x.shape[1]):
        rows.append(x[:, i] * 0.01)
    last = rows.pop()
    return paddle.stack(rows), paddle.concat(rows), rows[0], last


@pytest.mark.parametrize(
    "function",
    [
        activations,
        arithmetic,
        reductions,
        shapes,
        indexing,
        creation,
        products,
        losses,
        cut_gradients,
        in_place,
        branches,
        loops,
    ],
)
def test_functions(tmp_path, function):
    paddle.seed(0)
    model = Function(function)
    layer = reloaded(model, tmp_path / "m", SEQUENCES)
    x = random_tensor(4, 11, 4)
    for inputs in (x, -x[:1, :3], x[:1, :3]):
        assert_behaves_alike(layer, model, inputs)


def vision():
    return nn.Sequential(
        *(nn.Conv2D(4, 4, 3, groups=4, padding="same"), nn.Conv2DTranspose(4, 4, 3), nn.GroupNorm(2, 4)),
        *(
            nn.InstanceNorm2D(4),
            nn.PReLU(4),
            nn.Pad2D(1, mode="reflect"),
            nn.PixelShuffle(2),
            nn.MaxPool2D(2),
        ),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.BatchNorm(1, act="relu"), nn.AdaptiveAvgPool2D(2)),
    )


@pytest.mark.parametrize(
    ("build", "spec", "shape"),
    [
        (vision, [None, 4, None, None], (4, 4, 6, 9)),
        (lambda: nn.GRU(4, 3, 2, dropout=0.3), [None, None, 4], (4, 6, 4)),
        (lambda: nn.LSTM(4, 3, 2, "bidirect", dropout=0.3), [None, None, 4], (4, 6, 4)),
        (lambda: nn.RNN(nn.LSTMCell(4, 3)), [None, None, 4], (4, 6, 4)),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0.3), [None, None, 4], (4, 6, 4)),
    ],
    ids=["vision", "gru", "lstm", "cell", "attention"],
)
def test_layers(tmp_path, build, spec, shape):
    paddle.seed(0)
    model = build()
    assert_behaves_alike(reloaded(model, tmp_path / "m", [InputSpec(spec)]), model, random_tensor(*shape))


def test_dynamic_sizes_in_code_that_paddle_does_not_rewrite(tmp_path):
    model = Function(lambda x: x[:, : x.shape[1] - 1].reshape([x.shape[0], -1]) / x.shape[1])
    assert_behaves_alike(reloaded(model, tmp_path / "m", SEQUENCES), model, random_tensor(4, 11, 4))


def short_only(x):
    assert x.shape[1] < 10
    return x


def test_an_assert_still_guards(tmp_path):
    layer = reloaded(Function(short_only), tmp_path / "m", SEQUENCES)
    assert layer(random_tensor(1, 9, 4)).shape == [1, 9, 4]
    with pytest.raises(UsageError, match="assert"):
        layer(random_tensor(1, 10, 4))
