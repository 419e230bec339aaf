"""Reading a tensor that is a view takes its own elements, and not the whole buffer that it lies in."""

import numpy as np
import paddle
import pytest

import hubdesc
from hubdesc.model import internals
from hubdesc.model.tensors import to_array, to_tensor

VIEWS = {
    "run": lambda buffer: buffer[7:9],
    "column": lambda buffer: buffer[:, 3],
    "turned": lambda buffer: buffer[5:8, 2:4].T,
    "item": lambda buffer: buffer[9, 9],
}


@pytest.fixture(params=VIEWS)
def view_and_values(request):
    values = np.arange(2**18, dtype="float32").reshape(2**9, 2**9)
    return VIEWS[request.param](to_tensor(values)), np.asarray(VIEWS[request.param](values))


def test_a_view_on_the_cpu_is_read_without_copying_its_buffer(view_and_values, monkeypatch):
    view, values = view_and_values
    monkeypatch.setattr(paddle.Tensor, "numpy", None)  # it copies the buffer
    found = to_array(view)
    assert found.flags.c_contiguous
    np.testing.assert_array_equal(found, values, strict=True)


@pytest.mark.parametrize("is_static", [False, True])
def test_the_copy_that_a_device_makes_has_only_the_view(view_and_values, is_static):
    view, values = view_and_values
    address, strides = view.data_ptr(), view.strides
    if is_static:
        paddle.enable_static()
    try:
        copy = internals.copy_to_host(view)
    finally:
        paddle.disable_static()
    np.testing.assert_array_equal(to_array(copy), values, strict=True)
    if hasattr(view, "_holder_size"):  # Paddle 3.0 does not tell
        assert view._holder_size() >= 2**20 > 2**13 > copy._holder_size()
    assert (view.data_ptr(), view.strides) == (address, strides)


def test_a_layer_is_saved_and_restored_while_the_process_is_in_static_mode(tmp_path):
    source, model = paddle.nn.Linear(2, 3), paddle.nn.Linear(2, 3)
    paddle.enable_static()
    try:
        hubdesc.save(source, tmp_path / "module")
        hubdesc.load(tmp_path / "module").restore(model)
    finally:
        paddle.disable_static()
    assert model.weight.equal_all(source.weight)
