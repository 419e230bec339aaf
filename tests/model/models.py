"""Small models of each kind."""

import contextlib

import numpy as np
import paddle
from paddle import nn
from paddle.regularizer import L1Decay, L2Decay

import hubdesc


class Net(nn.Layer):
    def __init__(self, classes=2, tied=False):
        super().__init__()
        self.stem, self.left, self.right = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 3)
        self.head = nn.Linear(3, classes)
        self.register_buffer("scale", paddle.rand([3]))
        self.register_buffer("cache", paddle.ones([3]), persistable=False)
        if tied:
            self.right.weight = self.left.weight

    def forward(self, x):
        return self.head(self.right(self.left(self.stem(x * self.scale * self.cache))))


def prepared(**options):
    net = Net(**options)
    net.stem.weight.trainable = False
    net.stem.bias.optimize_attr["learning_rate"] = 0.25
    net.left.weight.regularizer = L2Decay(0.5)
    net.left.bias.regularizer = L1Decay(0.25)
    net.head.bias.need_clip = False
    net.head.bias.do_model_average = False
    net.scale.stop_gradient = net.cache.stop_gradient = False
    return net


def values(model):
    return {name: tensor.numpy().tobytes() for name, tensor in model.state_dict().items()}


def state(model):
    return values(model), hubdesc.describe(model), list(map(id, model.parameters()))


def step(net):
    """One SGD step under a clip, and how far it moved each parameter."""
    before = {name: param.numpy() for name, param in net.named_parameters()}
    optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters(), grad_clip=nn.ClipGradByValue(0.01))
    net(paddle.ones([4, 3])).sum().backward()
    optimizer.step()
    return {name: param.numpy() - before[name] for name, param in net.named_parameters()}


@contextlib.contextmanager
def static_graph(ir):
    """A main and a startup Program, with names counted from 0 and a scope of their own."""
    guard = paddle.pir_utils.OldIrGuard() if ir == "old" else contextlib.nullcontext()
    paddle.enable_static()
    try:
        with guard, paddle.utils.unique_name.guard(), paddle.static.scope_guard(paddle.static.Scope()):
            main, startup = paddle.static.Program(), paddle.static.Program()
            with paddle.static.program_guard(main, startup):
                yield main, startup
    finally:
        paddle.disable_static()


def scope_values(names):
    return {name: np.array(paddle.static.global_scope().find_var(name).get_tensor()) for name in names}


def arrays(model):
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


def group(**parts):
    return nn.Sequential(*parts.items())


def randomized(model):
    """With no tensor at its initializer's constant, so that a missed one shows."""
    for tensor in model.state_dict().values():
        tensor.set_value((paddle.rand(tensor.shape) + 0.5).astype(tensor.dtype))
    return model
