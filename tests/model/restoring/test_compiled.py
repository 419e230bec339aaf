import paddle
import pytest
from paddle import nn

import hubdesc
from tests.model.models import values

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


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


class Twice(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return self.second(self.first(x))


class Decorated(Twice):
    @paddle.jit.to_static(full_graph=True)
    def forward(self, x):
        return self.second(self.first(x))


@pytest.fixture(params=[lambda: paddle.jit.to_static(Twice(), full_graph=True), Decorated])
def compiled(request):
    return request.param()


@pytest.mark.parametrize("way", ["set", "apply", "restore"])
def test_a_parameter_that_becomes_trainable_trains(saved, compiled, way):
    hubdesc.select(compiled, "first").set(trainable=False)
    assert moved(compiled) == {"second.weight", "second.bias"}
    if way == "set":
        hubdesc.select(compiled, "first").set(trainable=True)
    elif way == "apply":
        hubdesc.apply(hubdesc.describe(Twice()), compiled)
    else:
        saved(Twice()).restore(compiled)
    assert moved(compiled) == set(values(compiled))


def test_a_tie_that_restore_makes_reaches_a_forward_that_is_compiled(saved, compiled):
    tied, x = Twice(), paddle.randn([8, 4])
    tied.second.weight = tied.first.weight
    compiled(x)
    saved(tied).restore(compiled)
    assert paddle.allclose(compiled(x), tied(x), atol=1e-6)


def test_new_values_alone_need_no_compiling(saved, compiled):
    other, x = Twice(), paddle.randn([8, 4])
    compiled(x)
    programs = compiled.forward.program_cache
    saved(other).restore(compiled)
    assert paddle.allclose(compiled(x), other(x), atol=1e-6)
    assert compiled.forward.program_cache is programs
