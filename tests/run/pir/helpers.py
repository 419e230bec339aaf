"""Saving, loading and comparing, for the tests of PIR graphs."""

import numpy as np
import paddle
from paddle.static import InputSpec

import hubdesc

ROWS = [InputSpec([None, 4])]  # give jit.save a copy, because that names the spec
SEQUENCES = [InputSpec([None, None, 4])]


class Function(paddle.nn.Layer):
    """A function behind a linear layer, so that there are gradients to compare."""

    def __init__(self, function):
        super().__init__()
        self.linear = paddle.nn.Linear(4, 4)
        self.function = function

    def forward(self, x):
        return self.function(self.linear(x))


class Bare(paddle.nn.Layer):
    """A function alone."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def reloaded(model, path, input_spec=ROWS):
    hubdesc.save(model, path, input_spec=input_spec)
    return hubdesc.load(path).to_layer()


def random_tensor(*shape, seed=0):
    return paddle.to_tensor(np.random.default_rng(seed).normal(size=shape).astype("float32"))


def assert_close(actual, expected, atol=1e-6):
    actual, expected = (paddle.utils.flatten(side) for side in (actual, expected))
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-5, atol=atol)


def assert_same_state(layer, model):
    expected = model.state_dict()
    assert set(layer.state_dict()) == set(expected)
    for name, tensor in layer.state_dict().items():
        assert_close(tensor, expected[name])


def assert_behaves_alike(layer, model, *inputs):
    """Outputs in both modes under one seed, then gradients, then what the calls did to the state."""
    for mode in ("eval", "train"):
        outputs = []
        for side in (layer, model):
            getattr(side, mode)()
            for parameter in side.parameters():  # clear_gradients() skips the frozen ones
                parameter.clear_gradient(False)
            paddle.seed(7)
            outputs.append(paddle.utils.flatten(side(*inputs)))
        assert_close(*outputs)
    for side in outputs:
        ends = [out.sin().sum() for out in side if not out.stop_gradient and out.is_floating_point()]
        paddle.add_n(ends).backward() if ends else None
    expected = model.state_dict()
    for name, tensor in layer.state_dict().items():
        assert (tensor.grad is None) == (expected[name].grad is None), name
        if tensor.grad is not None:
            assert_close(tensor.grad, expected[name].grad, atol=1e-4)
    assert_same_state(layer, model)
