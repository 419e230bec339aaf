"""What an export shows as trainable learns, what it froze stays, and a layer may start at a cut point."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn import functional
from paddle.nn.initializer import Assign
from paddle.static import InputSpec

import hubdesc
from benchmarks.fluid_graphs import GraphBuilder
from tests.formats.exported.samples import EXPORTS
from tests.run.pir.helpers import ROWS, Bare, assert_close, random_tensor


def exported(model, folder, spec=ROWS):
    model.eval()
    paddle.jit.save(model, str(folder / "m"), spec)
    return hubdesc.load(folder)


class Guided(nn.Layer):
    """Its head does not teach its backbone, and half of its own gradient is stopped."""

    def __init__(self, stop):
        super().__init__()
        self.backbone, self.head, self.stop = nn.Linear(4, 4), nn.Linear(4, 2), stop

    def forward(self, x):
        features = self.backbone(x).tanh()
        if self.stop == "flag":
            features = features.clone()
            features.stop_gradient = True
        elif self.stop == "detach":
            features = features.detach()
        scores = self.head(features + paddle.zeros_like(features))
        return scores * scores.detach()


def gradients(model):
    model(random_tensor(3, 4)).sum().backward()
    found = sorted((p for p in model.parameters() if p.grad is not None), key=lambda p: (p.size, p.ndim))
    return [parameter.grad for parameter in found]


@pytest.mark.parametrize("stop", ["flag", "detach"])
@pytest.mark.parametrize("is_converted", [False, True])
def test_parameters_behind_a_stop_are_frozen_and_learn_once_unfrozen(tmp_path, stop, is_converted):
    model = Guided(stop)
    free = Guided(None)
    free.set_state_dict(model.state_dict())
    module = exported(model, tmp_path / "export")
    if is_converted:
        module.save(tmp_path / "module")
        module = hubdesc.load(tmp_path / "module")
    assert sorted(spec.shape for spec in module.desc.params.values() if spec.trainable) == [(2,), (4, 2)]
    layer = module.to_layer()
    assert_close(gradients(layer), gradients(model))
    layer.clear_gradients()
    hubdesc.select(layer).unfreeze()
    found, expected = gradients(layer), gradients(free)
    assert len(found) == 4 and np.any(found[1].numpy())
    assert_close(found, expected)


def stopped(x):
    x = x.clone()
    x.stop_gradient = True
    return x


class Branching(nn.Layer):
    def __init__(self, stop):
        super().__init__()
        self.backbone, self.norm, self.head = nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Linear(4, 2)
        self.norm.weight.trainable = self.norm.bias.trainable = False
        self.stop = stopped if stop == "flag" else lambda x: x.detach()

    def forward(self, x):
        if x.abs().sum() > 0:
            x = self.norm(self.stop(self.backbone(x)) + x)
        return self.head(x)


@pytest.mark.parametrize("stop", ["flag", "detach"])
def test_a_stop_and_a_frozen_norm_hold_inside_a_branch(tmp_path, stop):
    model = Branching(stop)
    module = exported(model, tmp_path)
    specs = module.desc.params.values()
    assert sorted(spec.shape for spec in specs if spec.trainable) == [(2,), (4, 2)]
    assert sum(spec.use_global_stats is True for spec in specs) == 2
    layer = module.to_layer()
    layer.train()
    assert_close(gradients(layer), gradients(model))


def test_only_a_norm_that_the_export_froze_holds_its_statistics(tmp_path):
    model = nn.Sequential(nn.BatchNorm1D(4), nn.BatchNorm1D(4, momentum=0.5))
    model[0].weight.trainable = model[0].bias.trainable = False
    layer = exported(model, tmp_path).to_layer()
    layer.train()

    def moved():
        layer(random_tensor(8, 4) + 3)
        return sum(len(np.unique(layer.tensor(name).numpy())) > 1 for name in layer.statistic_names)

    assert moved() == 2
    hubdesc.select(layer).unfreeze()
    assert moved() == 4


@pytest.mark.parametrize("release", ["2.6", "3.3"])
@pytest.mark.parametrize("name", ["classifier", "encoder", "tagger", "unet"])
def test_a_layer_starts_at_a_cut_point(release, name):
    module = hubdesc.load(EXPORTS / release / name)
    with np.load(EXPORTS / release / name / "expected.npz") as arrays:
        fed = {spec.name: arrays[f"in_{spec.name}"] for spec in module.desc.signatures["forward"].inputs}
    last, points = module.desc.signatures["forward"].outputs, list(module.cut_points)
    expected, started = module.to_layer()(**fed), 0
    for point in points[:: max(len(points) // 8, 1)]:
        try:
            tail = module.to_layer(inputs=point)
        except hubdesc.UsageError as error:  # such as an RNN's last state
            assert "do not depend" in str(error)
            continue
        first, *others = tail.origin.signatures["forward"].inputs
        head = module.to_layer(outputs=point)
        value = head(**{spec.name: fed[spec.name] for spec in head.origin.signatures["forward"].inputs})
        assert (first.name, tail.origin.signatures["forward"].outputs) == (point, last)
        assert_close(tail(value, *(fed[spec.name] for spec in others)), expected)
        started += 1
    assert started > 3


def test_a_head_trains_on_stored_features_and_is_saved(tmp_path):
    model = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2), nn.Softmax())
    hubdesc.save(model, tmp_path / "whole", input_spec=[InputSpec([None, 4])])
    head = hubdesc.load(tmp_path / "whole").to_layer(inputs="1", outputs="2")
    assert sorted(head.state_dict()) == ["2.bias", "2.weight"]
    features = random_tensor(3, 5)
    head(features).sum().backward()
    assert head.tensor("2.bias").grad.tolist() == [3, 3]
    hubdesc.save(head, tmp_path / "head")
    assert_close(hubdesc.load(tmp_path / "head").to_layer()(features), model[2](features))


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ("softmax_0", "flatten_0", r"do not depend on the inputs \['softmax_0'\]"),
        (["flatten_0", "flatten_0"], None, "do not depend"),
        (["pool2d_1", "flatten_0"], None, r"\['pool2d_1'\]"),
        ("flaten_0", None, "no cut point 'flaten_0'"),
        ([], None, "inputs must be"),
    ],
)
def test_inputs_that_make_no_layer(inputs, outputs, message):
    with pytest.raises(hubdesc.HubDescError, match=message):
        hubdesc.load(EXPORTS / "3.3" / "classifier").to_layer(inputs=inputs, outputs=outputs)


def test_a_factor_that_is_shown_as_trainable_learns():
    """Paddle's own `scale` has no gradient for its factor."""
    graph = GraphBuilder()
    inputs = {"X": graph.input("x", [3]), "ScaleTensor": graph.weight(np.float32([2]), "factor")}
    layer = graph.layer(graph.op("scale", inputs))
    layer(np.float32([1, 2, 4])).sum().backward()
    assert layer.tensor("factor").grad.tolist() == [7]


class Using(nn.Layer):
    def __init__(self, function, shape):
        super().__init__()
        values = np.linspace(0.3, 0.6, int(np.prod(shape))).reshape(shape)
        self.p = self.create_parameter(shape, dtype="float64", default_initializer=Assign(values))
        self.function = function

    def forward(self, x):
        return self.function(x, self.p)


def yolo(x, p):
    sizes = paddle.full([1, 2], 64, "int32")
    boxes, scores = paddle.vision.ops.yolo_box(p, sizes, [10, 13], 1, 0.01, 32)
    return boxes * scores.astype("float64") + x.sum()


def decoded(x, p):
    return paddle.vision.ops.box_coder(p[0], p[1], x.unsqueeze(0) * p[2], "decode_center_size")


WITHOUT_A_GRADIENT_IN_PADDLE = {
    "lower bound": (lambda x, p: paddle.clip(x, p), [1]),
    "both bounds": (lambda x, p: paddle.clip(x, p[0], p[1]), [2]),
    "a bound that is compared too": (lambda x, p: paddle.clip(x, p) + (x > p).astype("float64"), [1]),
    "lerp": (lambda x, p: paddle.lerp(x, x.square(), p), [4]),
    "factor": (lambda x, p: paddle.scale(x, p.exp(), 2.0), [1]),
    "factor after the bias": (lambda x, p: paddle.scale(x, p, 2.0, False), [1]),
    "full": (lambda x, p: x * paddle.full([3, 4], p, "float64"), [1]),
    "full_like": (lambda x, p: x * paddle.full_like(x, p), [1]),
    "linspace": (lambda x, p: x * paddle.linspace(p[0], p[1], 4, "float64"), [2]),
    "arange": (lambda x, p: x * paddle.arange(p[0], p[0] + 2, p[1], "float64"), [2]),
    "increment": (lambda x, p: x * paddle.increment(p * 1), [1]),
    "diag_embed": (lambda x, p: x @ paddle.diag_embed(p), [4]),
    "bce": (lambda x, p: functional.binary_cross_entropy(x, p, reduction="none"), [3, 4]),
    "logits": (lambda x, p: functional.binary_cross_entropy_with_logits(x, p), [3, 4]),
    "soft labels": (lambda x, p: functional.cross_entropy(x, p, soft_label=True), [3, 4]),
    "kl_div": (lambda x, p: functional.kl_div(x, p), [3, 4]),
    "yolo_box": (yolo, [1, 6, 2, 2]),
    "box_coder": (decoded, [3, 3, 4]),
}


@pytest.mark.parametrize("name", WITHOUT_A_GRADIENT_IN_PADDLE)
def test_a_parameter_learns_where_paddles_kernel_has_no_gradient_for_it(tmp_path, name):
    module = exported(Using(*WITHOUT_A_GRADIENT_IN_PADDLE[name]), tmp_path, [InputSpec([3, 4], "float64")])
    layer, x = module.to_layer(), paddle.linspace(0.05, 0.95, 12, "float64").reshape([3, 4])
    (spec,), (parameter,) = module.desc.params.values(), layer.parameters()
    assert spec.trainable is not False or name in ("full", "arange")  # Paddle may mark those as stopped
    parameter.trainable = True
    (result := layer(x)).square().sum().backward()
    start, slopes = parameter.numpy(), []
    with paddle.no_grad():
        assert layer(x).tolist() == result.tolist()
        for nudge in np.eye(start.size).reshape(-1, *start.shape) * 1e-3:
            ends = [parameter.set_value(start + n) or layer(x).square().sum() for n in (nudge, -nudge)]
            slopes.append(float(ends[0] - ends[1]) / 2e-3)
    np.testing.assert_allclose(parameter.grad.numpy().ravel(), slopes, rtol=2e-3, atol=1e-6)


def test_a_parameter_that_learns_anyway_gets_the_gradient_of_its_class(tmp_path):
    model = Using(lambda x, p: paddle.lerp(x, x.square(), p) * p, [4])
    layer, x = exported(model, tmp_path, [InputSpec([3, 4], "float64")]).to_layer(), random_tensor(3, 4)
    for each in (model, layer):
        each(x.astype("float64")).sum().backward()
    assert_close(layer.parameters()[0].grad, model.p.grad)


def test_a_parameter_that_nothing_can_teach_is_frozen(tmp_path):
    def pooled(x, p):
        return paddle.vision.ops.roi_align(x.reshape([1, 1, 3, 4]), p, paddle.ones([1], "int32"), 2)

    module = exported(Using(pooled, [1, 4]), tmp_path, [InputSpec([3, 4], "float64")])
    assert [spec.trainable for spec in module.desc.params.values()] == [False]


@pytest.mark.parametrize("absent", ["weight_attr", "bias_attr"])
def test_a_batch_norm_with_one_parameter_learns_it(tmp_path, absent):
    layer = exported(nn.BatchNorm1D(4, **{absent: False}), tmp_path).to_layer()
    expected = random_tensor(3, 4).sum(0) if absent == "bias_attr" else paddle.full([4], 3.0)
    assert_close(gradients(layer), [expected])


@pytest.mark.parametrize("shapes", [((2, 1, 3, 3), (4, 3, 3)), ((4, 3, 3), (2, 4, 3, 3)), ((3,), (4, 3, 3))])
def test_a_product_of_unlike_ranks_has_gradients(tmp_path, shapes):
    class Product(nn.Layer):
        def forward(self, x, y):
            return paddle.matmul(x, y, transpose_x=True)

    x, y = (paddle.ones(shape) for shape in shapes)
    x.stop_gradient = y.stop_gradient = False
    result = exported(Product(), tmp_path, list(map(InputSpec, shapes))).to_layer()(x, y)
    result.sum().backward()
    for operand in (x, y):
        assert_close(operand.grad, paddle.full_like(operand, 3 * int(result.size) / int(operand.size)))


def last_row(x):
    return x[paddle.argmax(x[0] * 0) - 1]


def test_a_computed_index_of_minus_one_is_the_last(tmp_path):
    x = random_tensor(3, 4)
    assert_close(exported(Bare(last_row), tmp_path).to_layer()(x), x[2])


def prints_in_a_branch(x):
    if x.abs().sum() > 0:
        x = paddle.static.Print(x) * 2
    return x


def test_an_export_that_prints_runs(tmp_path):
    x = random_tensor(3, 4)
    assert_close(exported(Bare(prints_in_a_branch), tmp_path).to_layer()(x), x * 2)


def best_path(x):
    return (
        paddle.text.viterbi_decode(x.unsqueeze(0), paddle.eye(4), paddle.full([1], 3, "int64"), False)[1] + 1
    )


def test_a_layer_starts_at_a_value_that_paddle_declares_with_another_rank(tmp_path):
    module, x = exported(Bare(best_path), tmp_path), random_tensor(3, 4)
    path = module.to_layer(outputs="viterbi_decode_0:1")(x)
    assert_close(module.to_layer(inputs="viterbi_decode_0:1")(path), best_path(x))


def doubled_values(x):
    return paddle.unique(x.astype("int64")).astype("float64") * 2


def test_a_layer_starts_at_a_value_that_paddle_declares_with_another_dtype(tmp_path):
    module, x = exported(Bare(doubled_values), tmp_path), random_tensor(3, 4) * 3
    assert_close(
        module.to_layer(inputs="unique_0")(module.to_layer(outputs="unique_0")(x)), doubled_values(x)
    )
