"""Weights go from PyTorch to Paddle and the other way, and the two must then compute the same."""

import numpy as np
import paddle
import safetensors.torch
import torch

import hubdesc


def scramble(arrays):
    """A new bias is zero and a new scale is one, which would hide a mix-up."""
    random = np.random.default_rng(0)
    for array in arrays:
        if array.dtype.kind == "f":
            array *= random.uniform(0.9, 1.1, array.shape)
            array += random.uniform(0, 0.1, array.shape) * (array.squeeze().ndim < 2)


def assert_same_outputs(ours, theirs, inputs):
    ours.eval(), theirs.eval()
    with torch.no_grad(), paddle.no_grad():
        pair = ours(*map(paddle.to_tensor, inputs)), theirs(*map(torch.tensor, inputs))
    mine, expected = (first(output).numpy() for output in pair)
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(mine, expected, rtol=1e-5, atol=1e-5)


def first(output):
    return output if hasattr(output, "numpy") else first(output[0])


def check_coming_in(ours, theirs, inputs, folder, **options):
    scramble(tensor.numpy() for tensor in theirs.state_dict().values())
    torch.save(theirs.state_dict(), folder / "model.pt")
    assert hubdesc.load(folder / "model.pt").restore(ours, layout="torch", **options) == hubdesc.Report()
    assert_same_outputs(ours, theirs, inputs)


def check_going_out(ours, theirs, inputs, folder, **options):
    arrays = {name: tensor.numpy() for name, tensor in ours.state_dict().items()}
    scramble(arrays.values())
    for name, tensor in ours.state_dict().items():
        tensor.set_value(arrays[name])
    hubdesc.export(ours, folder / "model.safetensors", layout="torch", **options)
    theirs.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"), strict=True)
    assert_same_outputs(ours, theirs, inputs)
