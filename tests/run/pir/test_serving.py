"""A loaded layer goes through `paddle.jit.save` to `paddle.inference`."""

import copy

import numpy as np
import paddle
import pytest
from paddle import inference, nn
from paddle.static import InputSpec

from benchmarks.graphs import Tagger, TiedEncoder
from tests.run.pir.helpers import ROWS, Function, assert_close, random_tensor, reloaded

IDS = InputSpec([None, None], "int64")
WORDS = paddle.to_tensor([[3, 1, 4, 1, 5, 9], [2, 6, 5, 0, 0, 0]])


def served(prefix, inputs):
    config = inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    for name, tensor in zip(predictor.get_input_names(), inputs, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(tensor.numpy())
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def convolutions():
    return nn.Sequential(
        nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.Dropout(), nn.AdaptiveAvgPool2D(1)
    )


@pytest.mark.filterwarnings("ignore:When training")
@pytest.mark.parametrize(
    ("build", "specs", "inputs"),
    [
        (convolutions, [InputSpec([None, 3, 8, 8])], [random_tensor(4, 3, 8, 8)]),
        (lambda: TiedEncoder(16, 1), [IDS], [WORDS]),
        (lambda: Tagger(8), [IDS, InputSpec([None], "int64")], [WORDS, paddle.to_tensor([6, 3])]),
    ],
    ids=["convolutions", "encoder", "tagger"],
)
def test_a_fine_tuned_layer_is_served(tmp_path, build, specs, inputs):
    layer = reloaded(build(), tmp_path / "m", specs)
    untrained = layer(*inputs).numpy()
    layer.train()
    layer(*inputs).sin().mean().backward()
    paddle.optimizer.SGD(0.5, layer.parameters()).step()
    layer.eval()
    expected = layer(*inputs)
    assert np.abs(expected.numpy() - untrained).max() > 1e-3
    paddle.jit.save(layer, str(tmp_path / "served"), input_spec=specs)
    np.testing.assert_allclose(served(tmp_path / "served", inputs), expected.numpy(), atol=1e-5)
    assert_close(layer(*inputs), expected)


def magnitude(x):
    if x.sum() < 0:
        x = -x
    return x


def doubling(x):
    assert x.shape[0] < 9
    while x.abs().sum() < 50:
        x = magnitude(x) * 2
    return x


@pytest.mark.parametrize("function", [magnitude, doubling])
def test_branches_and_loops_are_served_and_saved_under_a_new_head(tmp_path, function):
    model = nn.Sequential(reloaded(Function(function), tmp_path / "m"), nn.Linear(4, 2))
    model.eval()
    again = reloaded(model, tmp_path / "tuned")
    paddle.jit.save(model, str(tmp_path / "served"), input_spec=copy.deepcopy(ROWS))
    for x in (random_tensor(3, 4), -random_tensor(3, 4), random_tensor(1, 4) * 99):
        np.testing.assert_allclose(served(tmp_path / "served", [x]), model(x).numpy(), rtol=1e-5, atol=1e-5)
        assert_close(again(x), model(x))


def row_by_row(x):
    rows = []
    for i in range(x.shape[0]):
        rows.append(x[i] * 2)
    return paddle.stack(rows)


def test_a_list_of_varying_length_is_refused(tmp_path):
    layer = reloaded(Function(row_by_row), tmp_path / "m")
    with pytest.raises(Exception, match="cannot be traced again"):
        paddle.jit.save(layer, str(tmp_path / "served"), input_spec=copy.deepcopy(ROWS))
