"""Exports with int8 and float8 tensors."""

import numpy as np
import paddle
import pytest

import hubdesc
from tests.examples import ROOT

QUANTIZED = ROOT / "tests/data/int8-export"  # by the weight quantizer of Paddle 1.8.5


def test_int8_weights_are_frozen_parameters():
    params = hubdesc.load(QUANTIZED).desc.params
    found = {name: (spec.dtype, spec.shape) for name, spec in params.items() if not spec.trainable}
    assert found == {"0.weight": ("int8", (4, 3, 3, 3)), "4.weight": ("int8", (4, 2))}
    assert len(params) == 4


def test_the_digest_that_users_have_pinned_holds():
    assert (
        hubdesc.load(QUANTIZED).digest == "ffd825ff6f9ac90ead876068743aeda552b61f3bfd42918745dbfc22acc1649c"
    )


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_a_float8_tensor(tmp_path, dtype):
    class Scaled(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("factor", paddle.to_tensor([0.5, -2.0, 3.0]).astype(dtype))

        def forward(self, x):
            return x * self.factor.astype("float32")

    paddle.jit.save(Scaled(), str(tmp_path / "in/m"), input_spec=[paddle.static.InputSpec([None, 3])])
    hubdesc.load(tmp_path / "in").save(tmp_path / "out")
    for module in map(hubdesc.load, (tmp_path / "in", tmp_path / "out")):
        (factor,) = module.weights.values()
        assert (factor.dtype.name, factor.astype("float32").tolist()) == (dtype, [0.5, -2, 3])


WRITE_INT8 = """
import sys, numpy as np, paddle
paddle.enable_static()
x = paddle.static.data("x", [None, 2])
codes = paddle.static.create_global_var([2], 0, "int8", persistable=True, name="codes")
y = x * codes.astype("float32") + paddle.static.create_parameter([2], "float32", "b", is_bias=True)
executor = paddle.static.Executor()
executor.run(paddle.static.default_startup_program())
paddle.static.global_scope().find_var("codes").get_tensor().set(np.int8([4, 2]), paddle.CPUPlace())
paddle.static.save_inference_model(sys.argv[1], [x], [y], executor)
"""


def test_a_layer_with_int8_weights_runs_trains_and_is_saved(tmp_path, run_python):
    run_python(WRITE_INT8, tmp_path / "in/m", FLAGS_enable_pir_api="0")
    layer, x = hubdesc.load(tmp_path / "in").to_layer(), np.float32([[1, 1]])
    assert {name: p.trainable for name, p in layer.named_parameters()} == {"codes": False, "b": True}
    assert layer(x).tolist() == [[4, 2]]
    layer.train()
    optimizer = hubdesc.make_optimizer(paddle.optimizer.SGD, layer, learning_rate=1.0)
    layer(x).sum().backward()
    optimizer.step()
    hubdesc.save(layer, tmp_path / "out")
    assert hubdesc.load(tmp_path / "out").to_layer()(x).tolist() == [[3, 1]]
