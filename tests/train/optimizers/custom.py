"""Optimizers with parts that are not Paddle's own."""

import dataclasses

from paddle import nn
from paddle import optimizer as optim
from paddle.optimizer import lr

from tests.train.optimizers.scenarios import made


class Halving(lr.LRScheduler):
    def __init__(self, rate):
        self.rate = self.start = rate
        super().__init__(rate)

    def get_lr(self):
        self.rate /= 2
        return self.rate

    def state_keys(self):
        self.keys = ["last_epoch", "last_lr", "rate"]


class Forgetful(Halving):
    state_keys = lr.LRScheduler.state_keys


class Restarts(lr.CosineAnnealingWarmRestarts):
    def get_lr(self):
        return super().get_lr() / 2


class SignedAdam(optim.Adam):
    def __init__(self, size=1.0, **settings):
        super().__init__(**settings)
        self.size = size

    def _append_optimize_op(self, block, pair):
        return super()._append_optimize_op(block, (pair[0], pair[1].sign() * self.size))


class HalfClip(nn.ClipGradByNorm):
    def _dygraph_clip(self, pairs):
        return [(param, gradient / 2) for param, gradient in pairs]


@dataclasses.dataclass
class Power:
    base: float

    def __call__(self, step):
        return self.base**step


def with_half_clip(model):
    return optim.Adam(0.01, parameters=model.parameters(), grad_clip=HalfClip(1.0))


UNDESCRIBED = {
    "lambda": (made(optim.Adam, lambda: lr.LambdaDecay(0.1, lambda step: 0.8**step)), "lr_lambda"),
    "warm lambda": (
        made(optim.Adam, lambda: lr.LinearWarmup(lr.MultiplicativeDecay(0.1, lambda _: 0.8), 2, 0, 0.1)),
        "learning_rate.learning_rate.lr_lambda",
    ),
    "scale_fn": (made(optim.SGD, lambda: lr.CyclicLR(0.01, 0.1, 3, scale_fn=lambda x: 1 / x)), "scale_fn"),
    "schedule": (made(optim.Adam, lambda: Halving(0.1)), "Halving"),
    "schedule subclass": (made(optim.Adam, lambda: Restarts(0.1, 2, 2)), "Restarts"),
    "optimizer subclass": (made(SignedAdam, size=0.5), "SignedAdam"),
    "clip subclass": (with_half_clip, "HalfClip"),
    "callable": (made(optim.SGD, lambda: lr.LambdaDecay(0.1, Power(0.8))), "Power"),
}
