"""A traced model or an export, cut at its inner values."""

import subprocess
import sys

import numpy as np
import paddle
import pytest
from paddle import inference, nn
from paddle.static import InputSpec

import hubdesc
from hubdesc.errors import MissingKeyError, UsageError
from tests.run.pir.helpers import ROWS, assert_behaves_alike, assert_close, random_tensor

pytestmark = pytest.mark.filterwarnings("ignore:When training")

IMAGES = [InputSpec([None, 2, None, None], name="image")]
IMAGE = random_tensor(3, 2, 6, 6)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(2, 3, 3), nn.BatchNorm2D(3), nn.Dropout(0.3))
        self.body = nn.Sequential(nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4))
        self.act = nn.ReLU()
        self.head = nn.Linear(4, 5)

    def forward(self, image, temperature):
        features = self.act(self.body(self.act(self.stem(image))))
        return nn.functional.softmax(self.head(features.mean([2, 3])) / temperature)


class Under(nn.Layer):
    def __init__(self, backbone):
        super().__init__()
        self.backbone, self.head = backbone, nn.Linear(4, 2)

    def forward(self, image):
        return self.head(self.backbone(image).mean([2, 3]))


@pytest.fixture
def net():
    paddle.seed(0)
    return Net()


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    """The same net, traced and exported, each with its name for the result of the last ReLU."""
    folder, specs = tmp_path_factory.mktemp("net"), [*IMAGES, InputSpec([1], name="temperature")]
    paddle.seed(0)
    net = Net()
    hubdesc.save(net, folder / "traced", input_spec=specs)
    net.eval()
    paddle.jit.save(net, str(folder / "export" / "net"), input_spec=specs)
    return {
        "traced": (hubdesc.load(folder / "traced"), "act@2"),
        "export": (hubdesc.load(folder / "export"), "relu_1"),
        "folder": folder,
    }


def test_the_points_of_a_traced_model_are_its_sublayers(modules):
    points = modules["traced"][0].cut_points
    stem, body = ["stem.0", "stem.1", "stem.2", "stem"], ["body.0", "body.1", "body"]
    assert list(points) == [*stem, "act", *body, "act@2", "head"]
    assert (points["body"].shape, points["head"].dtype) == ((-1, 4, -1, -1), "float32")


def test_the_points_of_an_export_are_its_values_that_depend_on_an_input(modules):
    stem, body = ["conv2d_0", "add_0", "batch_norm_0", "dropout_0"], ["conv2d_1", "add_1", "batch_norm_1"]
    end = ["relu_1", "mean_0", "matmul_0", "add_2", "divide_0", "softmax_0"]
    assert list(modules["export"][0].cut_points) == [*stem, "relu_0", *body, *end]


def test_points_need_no_paddle(modules):
    script = (
        "import sys, hubdesc\n"
        "assert all(hubdesc.load(path).cut_points for path in ('traced', 'export'))\n"
        "assert 'paddle' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=modules["folder"], check=True)


def test_a_cut_layer_is_that_part_of_the_model_in_both_modes(modules, net):
    part = nn.Sequential(("stem", net.stem))
    assert_behaves_alike(modules["traced"][0].to_layer(outputs="stem"), part, IMAGE)


@pytest.mark.parametrize("kind", ["traced", "export"])
def test_several_outputs_come_in_the_order_asked_for(modules, net, kind):
    module, last = modules[kind]
    first = {"traced": "stem.0", "export": "add_0"}[kind]
    net.eval()
    expected = net.act(net.body(net.act(net.stem(IMAGE)))), net.stem[0](IMAGE)
    outputs = module.to_layer(outputs=[last, first])(image=IMAGE)
    assert type(outputs) is tuple
    assert_close(outputs, expected)
    assert_close(module.to_layer(outputs=[first])(IMAGE), expected[1])
    assert list(module.to_layer(outputs=[last, first], structured=True)(IMAGE)) == [last, first]


@pytest.mark.parametrize("kind", ["traced", "export"])
def test_a_cut_layer_saves_trains_under_a_new_head_and_serves(modules, kind, tmp_path):
    module, last = modules[kind]
    layer = module.to_layer(outputs=last)
    assert len(layer.state_dict()) == len(module.weights) - 2
    hubdesc.save(layer, tmp_path / "cut")
    again = hubdesc.load(tmp_path / "cut")
    assert list(again.cut_points)[-1] == last
    assert_close(again.to_layer()(IMAGE), layer(IMAGE))

    model = Under(layer)
    model.train()
    before = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    optimizer = paddle.optimizer.SGD(1.0, model.parameters())
    model(IMAGE).square().sum().backward()
    optimizer.step()
    unmoved = [name for name, tensor in model.state_dict().items() if np.array_equal(tensor, before[name])]
    assert all("bias" in name or ".b_" in name for name in unmoved)  # a norm cancels the bias before it

    model.eval()
    hubdesc.save(model, tmp_path / "tuned", input_spec=IMAGES)
    assert_close(hubdesc.load(tmp_path / "tuned").to_layer()(IMAGE), model(IMAGE))
    paddle.jit.save(model, str(tmp_path / "served"), input_spec=IMAGES)
    config = inference.Config(str(tmp_path / "served.json"), str(tmp_path / "served.pdiparams"))
    config.disable_mkldnn()
    assert_close(inference.create_predictor(config).run([IMAGE]), [model(IMAGE)], atol=1e-5)


@pytest.mark.parametrize(
    ("outputs", "error", "message"),
    [
        (["bdy"], MissingKeyError, "Did you mean 'body'"),
        ([], UsageError, "outputs must be"),
        ([1], UsageError, "outputs must be"),
        ({"body", "head"}, UsageError, "outputs must be"),
    ],
)
def test_wrong_outputs(modules, outputs, error, message):
    with pytest.raises(error, match=message):
        modules["traced"][0].to_layer(outputs=outputs)


class Counting(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("calls", paddle.ones([1]))

    def forward(self, x):
        y = self.linear(x) * self.calls
        self.calls.add_(paddle.ones([1]))
        return y


class Uneven(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.unread, self.decode = Counting(), Counting(), nn.Linear(4, 1), nn.Tanh()
        self.second.linear.weight = self.first.linear.weight

    def forward(self, x):
        y = self.second(self.first(x))
        self.unread(y)
        return y if self.training else self.decode(y)


def test_ties_updates_unread_results_and_eval_only_points(tmp_path):
    model, x = Uneven(), random_tensor(2, 4)
    hubdesc.save(model, tmp_path / "m", input_spec=ROWS)
    module = hubdesc.load(tmp_path / "m")
    assert_close(module.to_layer(outputs="unread")(x), model.unread(model.second(model.first(x))))

    layer = module.to_layer(outputs="first")
    assert set(layer.state_dict()) == {
        *(f"first.{n}" for n in model.first.state_dict()),
        "second.linear.weight",
    }
    once = layer(x)
    assert_close(layer(x), once * 2)

    decoder = module.to_layer(outputs="decode")
    assert decoder(x).shape == [2, 4]
    decoder.train()
    with pytest.raises(UsageError, match="'decode' only in eval mode"):
        decoder(x)
