"""A small network, and the ways of training it that must resume exactly.

Run as a script, it resumes every saved scenario in a process that has built other layers first.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle import optimizer as optim
from paddle.optimizer import lr
from paddle.regularizer import L1Decay, L2Decay

import hubdesc


class Net(nn.Layer):
    """Has statistics, a tied weight, a layer that joins at step 7 and one that sits out steps 3 to 7."""

    def __init__(self, seed=0):
        super().__init__()
        paddle.seed(seed)
        self.stem = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1D(4)
        self.body = nn.LayerList([nn.Linear(4, 4), nn.Linear(4, 4)])
        self.body[1].weight = self.body[0].weight
        self.late = nn.Linear(4, 4)
        self.early = nn.Linear(4, 4)
        self.head = nn.Linear(4, 2)

    def forward(self, x, step):
        x = self.body[1](paddle.tanh(self.body[0](self.norm(self.stem(x)))))
        x = x if 3 <= step <= 7 else self.early(x)
        return self.head(self.late(x) if step >= 7 else x)


def tuned_net():
    model = Net()
    hubdesc.select(model, "stem.weight").set(trainable=False)
    hubdesc.select(model, "body").set(learning_rate=0.5, regularizer=L2Decay(0.02))
    hubdesc.select(model, "head.bias").set(regularizer=L1Decay(0.01), clip=nn.ClipGradByValue(0.01))
    hubdesc.select(model, "norm.weight", "head.weight").set(clip=nn.ClipGradByGlobalNorm(0.05, "pair"))
    return model


def schedule_of(optimizer):
    return optimizer._learning_rate


def train(model, optimizer, steps):
    for step in steps:
        batch = np.random.default_rng(step).normal(size=(8, 6)).astype("float32")

        def loss_with_gradients(step=step, batch=batch):
            optimizer.clear_grad()
            output = model(paddle.to_tensor(batch[:, :4]), step)
            loss = ((output - paddle.to_tensor(batch[:, 4:])) ** 2).mean()
            loss.backward()
            return loss

        if isinstance(optimizer, optim.LBFGS):
            optimizer.step(loss_with_gradients)
            continue
        loss = loss_with_gradients()
        optimizer.step()
        schedule = schedule_of(optimizer)
        if isinstance(schedule, lr.ReduceOnPlateau):
            schedule.step(loss)
        elif isinstance(schedule, lr.LRScheduler):
            schedule.step()


def weights(model):
    return {name: tensor.numpy().tobytes() for name, tensor in model.state_dict().items()}


def saved_midway(build, path, *, steps=5, registry=None):
    """Save after `steps`, and return the weights after ten."""
    model = tuned_net()
    optimizer = build(model)
    train(model, optimizer, range(steps))
    hubdesc.save(model, path, optimizer=optimizer, registry=registry)
    train(model, optimizer, range(steps, 10))
    return weights(model)


def half_precision(dtype):
    model = nn.Linear(3, 2)
    model.to(dtype=dtype)
    return model, optim.Adam(0.1, parameters=model.parameters(), multi_precision=True)


def warm_cosine():
    return lr.LinearWarmup(lr.CosineAnnealingDecay(0.05, T_max=12), 3, 0.001, 0.05)


def made(cls, rate=warm_cosine, **settings):
    clip = nn.ClipGradByGlobalNorm(0.1)
    return lambda model: hubdesc.make_optimizer(cls, model, learning_rate=rate(), grad_clip=clip, **settings)


def grouped(cls, last, **settings):
    groups = [
        {"params": ["stem", "norm", "late", "early"], "learning_rate": 0.3, "weight_decay": 0.03},
        {"params": "body", "grad_clip": nn.ClipGradByNorm(0.02), "name": "body"},
        {"params": "head", **last},
    ]
    return made(cls, parameters=groups, **settings)


def plain_groups(cls, last, **settings):
    def build(model):
        groups = [
            {"params": [*model.stem.parameters(), *model.body.parameters()], "weight_decay": 0.03},
            {"params": model.head.parameters(), "learning_rate": 0.3, **last},
        ]
        return cls(warm_cosine(), parameters=groups, grad_clip=nn.ClipGradByGlobalNorm(0.1), **settings)

    return build


def adamw_by_internal_name(model):
    decayed = {param.name for name, param in model.named_parameters() if name.endswith("weight")}
    return made(optim.AdamW, weight_decay=0.3, apply_decay_param_fun=decayed.__contains__)(model)


def lbfgs(*arguments, **settings):
    def build(model):
        hubdesc.select(model).set(clip=None)
        return optim.LBFGS(*arguments, parameters=model.parameters(), **settings)

    return build


def is_vector(param):
    return param.ndim == 1


OPTIMIZERS = {
    "SGD": made(optim.SGD, weight_decay=0.01),
    "Momentum": made(optim.Momentum, momentum=0.8, use_nesterov=True, weight_decay=0.01, rescale_grad=0.5),
    "Momentum-L1": made(optim.Momentum, weight_decay=L1Decay(0.01), name="named"),
    "Adam": made(optim.Adam, beta1=0.8, beta2=0.9, epsilon=1e-3, amsgrad=True, weight_decay=0.01),
    "AdamW": adamw_by_internal_name,
    "RMSProp": made(optim.RMSProp, rho=0.8, momentum=0.5, centered=True),
    "RMSProp-defaults": made(optim.RMSProp),
    "Adagrad": made(optim.Adagrad, initial_accumulator_value=0.2),
    "Lamb": made(
        optim.Lamb, lamb_weight_decay=0.2, exclude_from_weight_decay_fn=is_vector, always_adapt=True
    ),
    "Adadelta": made(optim.Adadelta, rho=0.8),
    "Adamax": made(optim.Adamax, beta1=0.7),
    "NAdam": made(optim.NAdam, momentum_decay=0.1),
    "RAdam": made(optim.RAdam, beta2=0.9),
    "ASGD": made(optim.ASGD, batch_num=3),
    "Rprop": lambda model: optim.Rprop(1e-3, (1e-3, 0.02), model.parameters(), (1 / 3, 1.7)),
    "LBFGS": lbfgs(0.1, 3, history_size=4),
    "LBFGS-wolfe": lbfgs(1.0, 2, line_search_fn="strong_wolfe"),
    "plain-clip": lambda model: optim.Adam(
        0.01, parameters=model.parameters(), grad_clip=nn.ClipGradByNorm(0.1)
    ),
    "groups-SGD": grouped(optim.SGD, {}, weight_decay=0.01),
    "groups-Momentum": grouped(optim.Momentum, {"momentum": 0.3}, weight_decay=0.01),
    "groups-Adam": grouped(optim.Adam, {"beta1": 0.5}),
    "groups-AdamW": grouped(optim.AdamW, {"weight_decay": 0, "beta2": 0.5}, weight_decay=0.2),
    "groups-Lamb": grouped(optim.Lamb, {"exclude_from_weight_decay_fn": is_vector}, lamb_weight_decay=0.2),
    "groups-RMSProp": grouped(optim.RMSProp, {"rho": 0.5}),
    "groups-Adagrad": grouped(optim.Adagrad, {"initial_accumulator_value": 0.5}),
    "plain-groups-Momentum": plain_groups(optim.Momentum, {"momentum": 0.3}, weight_decay=0.01),
    "plain-groups-Adam": plain_groups(optim.Adam, {"beta1": 0.5}, weight_decay=0.01),
    # Paddle fails if a parameter joins a multi-tensor optimizer late.
    "multi-tensor-Adam": made(optim.Adam, use_multi_tensor=True, parameters=["body", "head"]),
    "multi-tensor-Momentum": plain_groups(optim.Momentum, {"momentum": 0.3}, use_multi_tensor=True),
}
SCHEDULES = {
    "NoamDecay": lambda: lr.NoamDecay(16, 7, 0.5),
    "PiecewiseDecay": lambda: lr.PiecewiseDecay([3, 7], [0.1, 0.05, 0.01]),
    "NaturalExpDecay": lambda: lr.NaturalExpDecay(0.1, 0.2),
    "InverseTimeDecay": lambda: lr.InverseTimeDecay(0.1, 0.2),
    "ExponentialDecay": lambda: lr.ExponentialDecay(0.1, 0.8),
    "PolynomialDecay": lambda: lr.PolynomialDecay(0.1, 4, 0.01, 2.0, cycle=True),
    "LinearWarmup": lambda: lr.LinearWarmup(0.03, 7, 0.0, 0.1),
    "MultiStepDecay": lambda: lr.MultiStepDecay(0.1, [2, 7], 0.5),
    "StepDecay": lambda: lr.StepDecay(0.1, 3, 0.5),
    "CosineAnnealingDecay": lambda: lr.CosineAnnealingDecay(0.1, 6, 0.01),
    "LinearLR": lambda: lr.LinearLR(0.1, 8, 0.2, 0.9),
    "CosineAnnealingWarmRestarts": lambda: lr.CosineAnnealingWarmRestarts(0.1, 2, 2, 0.01),
    "ReduceOnPlateau": lambda: lr.ReduceOnPlateau(0.1, factor=0.5, patience=1, cooldown=1),
    "OneCycleLR": lambda: lr.OneCycleLR(0.1, 13, 7, 0.002, 0.3, "linear", three_phase=True),
    "OneCycleLR-cos": lambda: lr.OneCycleLR(0.1, 13),
    "CyclicLR": lambda: lr.CyclicLR(0.01, 0.1, 3, 4, "exp_range", 0.9),
}
SCENARIOS = OPTIMIZERS | {name: made(optim.SGD, rate) for name, rate in SCHEDULES.items()}


def resume_all(root):
    for folder in sorted(root.iterdir()):
        nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1D(1))
        model, module = Net(seed=1), hubdesc.load(folder / "module")
        module.restore(model)
        train(model, module.restore_optimizer(model), range(5, 10))
        np.savez(folder / "resumed.npz", **{name: t.numpy() for name, t in model.state_dict().items()})


if __name__ == "__main__":
    resume_all(Path(sys.argv[1]))
