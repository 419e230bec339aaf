"""Whichever operands learn and whichever results are used, the gradients are those of the whole."""

import json
import subprocess
import sys

import numpy as np
import paddle

import hubdesc
from hubdesc.ragged import Ragged
from hubdesc.run.kernels.common import dense
from tests.examples import ROOT
from tests.run.fluid.recorded import RECORDINGS, as_tuple
from tests.run.pir.test_operator_sets import RESULTS, sample


def cases():
    for number, results in RESULTS.items():
        layer, arrays = sample(number)
        for name in results:
            fed = {
                spec.alias or spec.name: arrays[spec.name] for spec in layer.origin.signatures[name].inputs
            }
            yield f"{name} of set {number}", layer, fed, name
    for case in RECORDINGS:
        if sum(dense(x).dtype.kind == "f" for x in case.inputs.values()) > 1 or len(case.outputs) > 1:
            yield case.id, *case.layer(), None


def gradients(layer, fed, signature, learning, used=None):
    """Of the operands named in `learning`, for the result with the number `used`, or for all."""
    tensors = {name: paddle.to_tensor(dense(x)) for name, x in fed.items()}
    inputs = [Ragged(tensors[n], x.lengths) if isinstance(x, Ragged) else tensors[n] for n, x in fed.items()]
    tensors |= dict(layer.named_parameters())
    for name, tensor in tensors.items():
        tensor.stop_gradient = name not in learning
        if tensor.grad is not None:
            tensor.clear_gradient(False)
    paddle.seed(0)
    outputs = list(map(dense, as_tuple(layer(*inputs, signature=signature))))
    ends = [
        (paddle.as_real(output) if output.is_complex() else output).square().sum().astype("float32")
        for at, output in enumerate(outputs)
        if used in (None, at) and not output.stop_gradient and "int" not in str(output.dtype).lower()
        if output.dtype != paddle.bool and output.size
    ]
    if ends:
        paddle.add_n(ends).backward()
    found = {n: 0 if tensors[n].grad is None else tensors[n].grad.numpy().copy() for n in learning}
    return found, len(outputs)


def check(layer, fed, signature):
    floats = [name for name, x in fed.items() if dense(x).dtype.kind in "fc"]
    floats += [name for name, parameter in layer.named_parameters() if parameter.trainable]
    whole, count = gradients(layer, fed, signature, floats)
    count = 1 if signature == "batch_norm" else count  # no front end hands out its scratch results
    by_result = [gradients(layer, fed, signature, floats, at)[0] for at in range(count if count > 1 else 0)]
    for name in floats:
        alone = gradients(layer, fed, signature, [name])[0] if len(floats) > 1 else whole
        np.testing.assert_allclose(alone[name], whole[name], rtol=1e-4, atol=1e-5, err_msg=name)
        if by_result:
            np.testing.assert_allclose(
                sum(each[name] for each in by_result), whole[name], rtol=1e-3, atol=1e-4
            )
    return any(map(np.any, whole.values()))


def test_a_window_of_padding_gives_no_gradient(tmp_path):
    class Pool(paddle.nn.Layer):
        def forward(self, x):
            return paddle.nn.functional.max_pool2d(x, 2, 2, 2, return_mask=True)[0]

    paddle.jit.save(Pool(), str(tmp_path / "model"), [paddle.static.InputSpec([None, 2, 3, 3])])
    x = paddle.arange(18, dtype="float32").reshape([1, 2, 3, 3])
    expected, x.stop_gradient = Pool()(x), False
    pooled = hubdesc.load(tmp_path).to_layer()(x)
    pooled.backward()
    np.testing.assert_array_equal(pooled.numpy(), expected.numpy())
    assert x.grad.tolist() == [[[[0, 0, 0], [0, 1, 1], [0, 1, 1]]] * 2]


def test_each_operand_learns_alone_and_each_result_is_used_alone():
    """In a process of its own, because the fault is often a crash."""
    done = subprocess.run(
        [sys.executable, "-m", "tests.run.test_gradients_of_some_operands"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-200:] + done.stderr[-3000:]
    assert json.loads(done.stdout.splitlines()[-1]) > 400


if __name__ == "__main__":
    learning = 0
    for name, *case in cases():
        print(name, flush=True)
        learning += check(*case)
    print(learning)
