"""Small models with the traits that keep well-known ones from being traced."""

import functools
import math

import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.base.layer_helper import LayerHelper
from paddle.distributed.fleet.utils import recompute
from paddle.quantization.quanters import FakeQuanterWithAbsMaxObserver
from paddle.static import InputSpec

import hubdesc
from hubdesc.errors import UsageError
from tests.run.pir.helpers import (
    SEQUENCES,
    Bare,
    Function,
    assert_behaves_alike,
    assert_close,
    random_tensor,
    reloaded,
)

pytestmark = pytest.mark.filterwarnings("error::hubdesc.errors.HubDescWarning", "ignore:When training")

IMAGES = [InputSpec([None, 4, None, None])]


def pooling(x):
    line, volume, last = x.flatten(2), x.unsqueeze(2), x.transpose([0, 2, 3, 1])
    return [
        *(F.avg_pool2d(x, x.shape[2:]), F.avg_pool2d(x, x.shape[2] // 2), F.max_pool1d(line, line.shape[2])),
        *F.max_pool2d(x, x.shape[2:], return_mask=True),
        F.avg_pool2d(last, x.shape[2:], data_format="NHWC"),
        F.avg_pool3d(volume, [1, *x.shape[2:]]),
        *(F.adaptive_avg_pool2d(x, [None, 1]), F.adaptive_max_pool2d(x, [1, None])),
    ]


def local_response(x):
    last = x.transpose([0, 2, 3, 1])
    return F.local_response_norm(x, 3, 1.0), F.local_response_norm(last, 2, 1.0, data_format="NHWC")


def losses(x):
    last = x.transpose([0, 2, 3, 1])
    weighted = F.cross_entropy(last, last.argmin(-1), weight=paddle.arange(4, dtype="float32") + 1)
    return F.kl_div(F.log_softmax(x), F.softmax(x.detach() * 2), "batchmean"), weighted


def folding(x):
    fixed = F.unfold(F.interpolate(x, [6, 6]), 2)
    return F.fold(F.unfold(x, 2, paddings=1), x.shape[2:], 2, paddings=1), F.fold(fixed, [6, 6], 2)


def sizes_in_builtins(x):
    height = x.shape[2]
    cropped = x[:, :, : min(height, 6), : math.ceil(x.shape[3] / 2)]
    return cropped * max(height, 7) / math.sqrt(height) if isinstance(x, list | paddle.Tensor) else x


def infinite_by_name(x):
    return paddle.maximum(x, paddle.full([1], "-inf", "float32"))


@pytest.mark.parametrize(
    "last",
    [
        *map(Bare, (pooling, local_response, losses, folding, sizes_in_builtins, infinite_by_name)),
        nn.AlphaDropout(),
    ],
    ids=lambda layer: getattr(layer, "function", type(layer)).__name__,
)
def test_images_of_any_size(tmp_path, last):
    model = nn.Sequential(nn.Conv2D(4, 4, 1), last)
    assert_behaves_alike(reloaded(model, tmp_path / "m", IMAGES), model, random_tensor(3, 4, 10, 7))


def test_paddles_own_models_see_dynamic_sizes(tmp_path):
    model = paddle.vision.models.shufflenetv2.InvertedResidual(4, 4, 1)
    assert_behaves_alike(reloaded(model, tmp_path / "m", IMAGES), model, random_tensor(3, 4, 10, 7))


def distinct(x):
    return paddle.unique(x.argmax(1) + 19_999_999)


@pytest.mark.parametrize("function", [pooling, folding, distinct])
def test_a_loaded_layer_is_traced_again(tmp_path, function):
    model, x = Bare(function), random_tensor(3, 4, 10, 7)
    again = reloaded(nn.Sequential(reloaded(model, tmp_path / "first", IMAGES)), tmp_path / "second", IMAGES)
    for got, wanted in zip(*(paddle.utils.flatten(side(x)) for side in (again, model)), strict=True):
        assert got.tolist() == wanted.tolist()


class Config:
    scale = 2.0

    def __getattribute__(self, key):
        return super().__getattribute__({"factor": "scale"}.get(key, key))

    def get(self, key):
        return self.__getattribute__(key)


class TinyConfig(Config):
    pass


class Decoder(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.config = TinyConfig()

    def forward(self, x):
        batch, length, _ = x.shape
        scores = paddle.matmul(super().forward(x), x, transpose_y=True) * self.config.get("factor")
        if scores.shape != [batch, length, length]:
            raise ValueError(f"the scores have shape {scores.shape}")
        if length > 20:
            raise ValueError("too long")
        if length > 1:
            scores = paddle.tril(scores)
        return scores


class Adapted(Decoder):
    pass


def test_a_decoder_with_a_config_and_checks_of_its_shapes(tmp_path):
    model = Adapted()
    layer = reloaded(model, tmp_path / "m", SEQUENCES)
    for length in (1, 7):
        assert_behaves_alike(layer, model, random_tensor(3, length, 4))
    with pytest.raises(UsageError, match="assert"):
        layer(random_tensor(1, 21, 4))


def own_name():
    return __name__.split(".")[1]  # in a rewritten copy, the module has another name


SHIFTS = [paddle.full([4], 2.0), paddle.full([4], 3.0)]


def breaks_when_rewritten(x):
    if x.sum() > 0:
        x = x * len(own_name())
    return x


def differs_when_rewritten(x):
    return x * SHIFTS[0] * len(__name__.split(".")) + (SHIFTS[0] * SHIFTS[1])[1:2]


@pytest.mark.parametrize("function", [breaks_when_rewritten, differs_when_rewritten])
def test_source_that_must_not_be_rewritten(tmp_path, function):
    model = Function(function)
    layer = reloaded(model, tmp_path / "m")
    for sign in (1, -1):
        assert_behaves_alike(layer, model, random_tensor(3, 4) * 9 * sign)


class Recomputed(nn.Layer):
    def __init__(self, **options):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.run = functools.partial(recompute, **options)

    def forward(self, x):
        return self.run(self.second, self.first(x))


@pytest.mark.parametrize("reentrant", [True, False])
def test_recompute(tmp_path, reentrant):
    model = Recomputed(use_reentrant=reentrant, preserve_rng_state=False)
    layer = reloaded(model, tmp_path / "m")
    assert [parameter.grad for parameter in model.parameters()] == [None] * 4
    assert_behaves_alike(layer, model, random_tensor(3, 4))


def test_quantization_aware_training(tmp_path):
    quanter = FakeQuanterWithAbsMaxObserver()
    config = paddle.quantization.QuantConfig(activation=quanter, weight=quanter)
    model = paddle.quantization.QAT(config).quantize(nn.Sequential(nn.Linear(4, 4)))
    layer = reloaded(model, tmp_path / "m")
    for seed in (0, 1):
        assert_behaves_alike(layer, model, random_tensor(3, 4, seed=seed))


@pytest.mark.parametrize("learning", [True, False])
def test_a_layer_from_jit_load_under_a_new_head(tmp_path, learning):
    base, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Dropout()), random_tensor(3, 4)
    paddle.jit.save(base, str(tmp_path / "export"), input_spec=[InputSpec([None, 4])])  # it names the spec
    model = nn.Sequential(paddle.jit.load(str(tmp_path / "export")), nn.Linear(4, 2))
    if learning:
        model[0].train()
    layer = reloaded(model, tmp_path / "m")
    assert_close(layer(x), model(x))
    model[0].train()
    assert_behaves_alike(layer, model, x)


NMS = {"score_threshold": 0.1, "nms_top_k": 9, "keep_top_k": 4, "nms_threshold": 0.5, "normalized": True}
NMS |= {"nms_eta": 1.0, "background_label": -1}


def suppressed(x):
    """As code for Paddle 2 calls an operator."""
    boxes, scores = x.abs().cumsum(-1), F.sigmoid(x).transpose([0, 2, 1])
    if paddle.in_dynamic_mode():
        kept, _, counts = paddle._C_ops.multiclass_nms3(boxes, scores, None, *NMS.values())
        return kept, counts
    helper = LayerHelper("multiclass_nms3")
    kept, counts = map(helper.create_variable_for_type_inference, ("float32", "int32"))
    inputs, outputs = {"BBoxes": boxes, "Scores": scores}, {"NmsRoisNum": counts, "Out": kept}
    helper.append_op(type="multiclass_nms3", inputs=inputs, outputs=outputs, attrs=NMS)
    return kept, counts


def test_an_operator_that_is_appended(tmp_path):
    model, x = Function(suppressed), random_tensor(3, 11, 4)
    assert_close(reloaded(model, tmp_path / "m", SEQUENCES)(x), model(x))
    outputs = hubdesc.load(tmp_path / "m").desc.signatures["forward"].outputs
    assert [spec.dtype for spec in outputs] == ["float32", "int32"]
