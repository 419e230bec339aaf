"""One model, laid out over the ranks in each of the ways that Paddle has."""

import contextlib
import warnings

import numpy as np
import paddle
from paddle import distributed, nn
from paddle.distributed import Partial, ProcessMesh, Replicate, Shard, fleet
from paddle.distributed.fleet import meta_parallel
from paddle.distributed.fleet.base import topology

import hubdesc

LAYERS = [
    (nn.Embedding, 12, 6),
    (nn.Linear, 6, 12),
    (nn.Linear, 12, 6),
    (nn.BatchNorm1D, 6),
    *[(nn.Linear, 6, 6)] * 9,
    (nn.Linear, 6, 7),
]


def rank():
    return distributed.get_rank()


def size():
    return distributed.get_world_size()


def start_fleet(**degrees):
    topology._HYBRID_PARALLEL_GROUP = None  # Fleet keeps the first layout that it is given
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {"dp_degree": 1, "mp_degree": 1, "pp_degree": 1, **degrees}
    fleet.init(is_collective=True, strategy=strategy)
    meta_parallel.model_parallel_random_seed(5)


def plain():
    return nn.Sequential(*(cls(*sizes) for cls, *sizes in LAYERS))


def adamw(model, **settings):
    biases = {param.name for param in model.parameters() if param.ndim == 1}
    return paddle.optimizer.AdamW(
        paddle.optimizer.lr.StepDecay(0.01, 1, 0.9),
        parameters=model.parameters(),
        apply_decay_param_fun=lambda name: name not in biases,
        **settings,
    )


def sliced():
    model = plain()
    model[0] = meta_parallel.VocabParallelEmbedding(12, 6)
    model[1] = meta_parallel.ColumnParallelLinear(6, 12, has_bias=True, gather_output=False)
    model[2] = meta_parallel.RowParallelLinear(12, 6, input_is_parallel=True)
    return model


def placed(mesh, placements):
    model = plain()
    for name, placement in placements.items():
        layer, key = model[int(name.split(".")[0])], name.split(".")[1]
        setattr(layer, key, distributed.shard_tensor(getattr(layer, key), mesh, placement))
    return model


def everyone():
    return ProcessMesh(list(range(size())), dim_names=["x"])


def auto():
    placements = {"0.weight": Shard(0), "1.weight": Shard(1), "2.bias": Replicate(), "13.weight": Shard(1)}
    return placed(everyone(), {name: [each] for name, each in {**placements, "13.bias": Shard(0)}.items()})


def staged(chunks=None):
    distributed.ParallelEnv._device_id = 0  # PipelineLayer reads it, and the CPU build does not set it
    descs = [meta_parallel.LayerDesc(*layer) for layer in LAYERS]
    topo = fleet.get_hybrid_communicate_group().topology()
    return meta_parallel.PipelineLayer(
        descs, topology=topo, seg_method="layer:Linear", num_virtual_pipeline_stages=chunks
    )


def build(kind):
    """The model and the optimizer to save, and the optimizer to step."""
    if kind in ("plain", "data", "auto", "auto_wrapped"):
        start_fleet(dp_degree=size()) if size() > 1 else None
        model = auto() if "auto" in kind else paddle.DataParallel(plain()) if kind == "data" else plain()
        optimizer = distributed.shard_optimizer(adamw(model)) if kind == "auto_wrapped" else adamw(model)
    elif kind == "auto_stage1":
        start_fleet(dp_degree=size())
        model = placed(
            everyone(), {name: [Replicate()] for name, _ in plain().named_parameters() if "._" not in name}
        )
        stage = distributed.ShardingStage1("x", everyone())
        optimizer = distributed.shard_optimizer(adamw(model), stage)
    elif kind in ("tensor", "tensor_wrapped"):
        start_fleet(mp_degree=size())
        model = sliced()
        optimizer = adamw(model)
    elif kind in ("pipeline", "pipeline_wrapped", "interleaved"):
        start_fleet(pp_degree=size())
        model = staged(2 if kind == "interleaved" else None)
        optimizer = adamw(model)
    elif kind == "hybrid_wrapped":
        start_fleet(mp_degree=2, sharding_degree=size() // 2)
        model = sliced()
        optimizer = adamw(model)
    elif kind == "mesh":
        start_fleet(dp_degree=size())
        mesh = ProcessMesh(np.arange(size())[::-1].reshape(2, -1).tolist(), dim_names=["x", "y"])
        both = {"1.weight": [Shard(0), Shard(1)], "13.weight": [Shard(1), Replicate()]}
        model = placed(mesh, both)
        optimizer = adamw(model)
    else:
        start_fleet(sharding_degree=size())
        model = plain()
        optimizer = adamw(model)
        if kind == "sharding_inner":
            return model, optimizer, fleet.distributed_optimizer(optimizer)
    if kind.endswith("_wrapped") and kind != "auto_wrapped":
        model, optimizer = fleet.distributed_model(model), fleet.distributed_optimizer(optimizer)
    return model, optimizer, optimizer


def train(model, optimizer, steps):
    """The loss needs no forward pass, which Fleet's layers lack on the CPU."""
    for step in steps:
        for param in model.parameters():
            if param.trainable:
                (param * param * (step + 1) + param).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        if not isinstance(schedule := optimizer._learning_rate, float):
            schedule.step()


@contextlib.contextmanager
def recorded_warnings():
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield messages
    messages += [str(each.message) for each in caught if each.category is hubdesc.HubDescWarning]


def partial_and_on_one_rank():
    model = placed(everyone(), {"1.weight": [Partial()]})
    model[2].weight = distributed.shard_tensor(
        model[2].weight, ProcessMesh([1], dim_names=["x"]), [Replicate()]
    )
    last = ProcessMesh([size() - 2, size() - 1], dim_names=["x"])
    model[13].weight = distributed.shard_tensor(model[13].weight, last, [Shard(1)])
    return model
