"""Column-parallel layers that hold several weights in one."""

import numpy as np
import pytest
from paddle import nn
from paddle.distributed.fleet import meta_parallel

import hubdesc
from tests.ranks.layouts import rank, size, start_fleet

# The name of the first layer, its outputs, the inputs of the second, and whether the first gathers.
FUSED = {"named": ("qkv_proj", 12, 12, False), "wider": ("first", 12, 6, False)}
ORDINARY = {"gathered": ("qkv_proj", 12, 6, True), "narrower": ("k_proj", 6, 12, False)}


def build(kind):
    name, outputs, inputs, gathers = (FUSED | ORDINARY)[kind]
    if size() == 1:
        return nn.Sequential((name, nn.Linear(4, outputs)), ("out", nn.Linear(inputs, 4)))
    column = meta_parallel.ColumnParallelLinear(4, outputs, has_bias=True, gather_output=gathers)
    return nn.Sequential((name, column), ("out", meta_parallel.RowParallelLinear(inputs, 4)))


def save_and_restore(folder):
    start_fleet(mp_degree=size())
    for kind in FUSED | ORDINARY:
        source, target = build(kind), build(kind)
        hubdesc.save(source, folder / kind)
        hubdesc.load(folder / kind).restore(target)
        assert target.parameters()[0].tolist() == source.parameters()[0].tolist()
    source.out.weight.set_value(source.out.weight + rank())
    hubdesc.save(source, folder / "with-average", state={"average": source.out})


def cut_a_plain_model(folder):
    start_fleet(mp_degree=size())
    for kind, (name, *_) in (FUSED | ORDINARY).items():
        module, model = hubdesc.load(folder / f"plain-{kind}"), build(kind)
        if kind in FUSED:
            with pytest.raises(hubdesc.MismatchError, match=f"{name}.weight: 1 when saved, 2 here"):
                module.restore(model)
        module.restore(model, layout="paddle" if kind in FUSED else None)
        own = np.split(module.weights[f"{name}.weight"], 2, axis=1)[rank()]
        assert model[name].weight.tolist() == own.tolist()
