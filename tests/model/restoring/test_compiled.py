import paddle
import pytest
from paddle import nn

import hubdesc
from tests.model.models import values


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4))
        self.head = nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.body(x))


def moved(model):
    before = values(model)
    model(paddle.randn([8, 4])).square().mean().backward()
    paddle.optimizer.SGD(0.1, model.parameters()).step()
    model.clear_gradients()
    return {name for name, value in values(model).items() if value != before[name]}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_freezing_reaches_a_forward_that_is_compiled(saved):
    model = paddle.jit.to_static(Net(), full_graph=True)
    hubdesc.select(model, "body").freeze()
    frozen, head = saved(model), {"head.weight", "head.bias"}
    assert moved(model) == head
    pending = model(paddle.randn([8, 4])).sum()
    hubdesc.select(model, "body").unfreeze()
    pending.backward()
    assert moved(model) >= {"body.0.weight", "body.1._mean"}
    frozen.restore(model)
    assert moved(model) == head
