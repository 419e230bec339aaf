"""Each operator against what Paddle 1.8.5 or 2.6.2 computed."""

import numpy as np
import paddle
import pytest

from hubdesc.ragged import Ragged
from hubdesc.run.kernels.common import dense
from tests.run.fluid.recorded import RECORDINGS, as_tuple, assert_matches, lengths_of


def each(condition):
    return pytest.mark.parametrize("case", list(filter(condition, RECORDINGS)), ids=lambda case: case.id)


@each(lambda case: True)
def test_outputs_match_with_and_without_default_attributes(case):
    for program in [case.program] if case.given is None else [case.program, case.without_defaults()]:
        layer, fed = case.layer(program)
        for found, expected in zip(as_tuple(layer(**fed)), case.outputs.values(), strict=True):
            assert_matches(found, expected)


@each(lambda case: case.gradients or case.name == "gru")
def test_outputs_match_without_autograd(case):
    layer, fed = case.layer()
    with paddle.no_grad():
        assert_matches(as_tuple(layer(**fed))[0], next(iter(case.outputs.values())))


@each(lambda case: case.gradients)
def test_gradients_match(case):
    layer, fed = case.layer()
    tensors = dict(layer.named_parameters())
    for name in fed.keys() & case.gradients.keys():
        tensors[name] = paddle.to_tensor(dense(fed[name]), stop_gradient=False)
        lengths = lengths_of(fed[name])
        fed[name] = tensors[name] if lengths is None else Ragged(tensors[name], lengths)
    output = dense(as_tuple(layer(**fed))[0])
    weights = np.cos(np.arange(np.prod(output.shape))).reshape(output.shape).astype("float32")
    (output * paddle.to_tensor(weights)).sum().backward()
    for name, expected in case.gradients.items():
        assert_matches(tensors[name].grad.numpy(), dense(expected), 3e-5)


# A resize drops the LoD, which Fluid keeps only by accident when the size comes from OutSize.
@each(lambda case: case.lod_passed_on and "OutSize" not in case.inputs)
def test_lod_reaches_the_same_outputs(case):
    layer, fed = case.layer()
    name, first = next(iter(fed.items()))
    outputs = layer(**{**fed, name: Ragged(first, [len(first)])})
    assert list(map(lengths_of, as_tuple(outputs))) == case.lod_passed_on
