"""A dtype that Paddle's tracer declares wrongly does not keep a model from being written."""

import numpy as np
import paddle
from paddle.static import InputSpec

import hubdesc
from tests.formats.onnx.running import onnxruntime


class Signed(paddle.nn.Layer):
    def forward(self, x):
        is_positive = paddle.equal_all(x, x.abs())
        return x * 2 if is_positive else -x, is_positive


def test_the_result_of_equal_all_is_a_bool(tmp_path):
    hubdesc.save(Signed(), tmp_path / "module", input_spec=[InputSpec([None])])
    module = hubdesc.load(tmp_path / "module")
    assert module.desc.signatures["forward"].outputs[1].dtype == "bool"

    module.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for given, wanted in (([1, 2], [[2, 4], True]), ([1, -2], [[-1, 2], False])):
        assert [each.tolist() for each in session.run(None, {"x": np.float32(given)})] == wanted
