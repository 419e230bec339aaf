"""`Tensor.view`, which Paddle has only in eager mode."""

import paddle
import pytest

from hubdesc.errors import EncodeError
from tests.run.pir.helpers import Function, assert_behaves_alike, random_tensor, reloaded


def views(x):
    pairs = x.view([-1, 2, 2]).sum(1)
    return pairs, paddle.view_as(paddle.view(x, [-1]), x) * 2, x.view((x.shape[0], 2, -1)).view_as(x) + 1


def written_through(x):
    x = x * 1
    x.view([-1])[0] = 5.0
    return x


def as_integers(x):
    return x.view("int32")


def test_a_view_of_another_shape(tmp_path):
    model = Function(views)
    assert_behaves_alike(reloaded(model, tmp_path / "m"), model, random_tensor(7, 4))


@pytest.mark.parametrize(("function", "message"), [(written_through, "view"), (as_integers, "another dtype")])
def test_a_view_that_a_graph_cannot_hold(tmp_path, function, message):
    with pytest.raises(EncodeError, match=message):
        reloaded(Function(function), tmp_path / "m")
