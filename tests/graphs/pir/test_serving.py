"""A loaded layer goes through `paddle.jit.save` to `paddle.inference`."""

import numpy as np
import paddle
import pytest
from paddle import inference, nn
from paddle.static import InputSpec

from benchmarks.graphs import Tagger, TiedEncoder
from tests.graphs.pir.helpers import ROWS, Function, assert_close, random_tensor, reloaded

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


def test_control_flow_is_refused(tmp_path):
    layer = reloaded(Function(magnitude), tmp_path / "m")
    with pytest.raises(Exception, match="cannot be traced again"):
        paddle.jit.save(layer, str(tmp_path / "served"), input_spec=ROWS)
