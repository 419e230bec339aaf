"""Parameters' clips on several ranks: each acts as in one process, or the step is refused."""

import paddle
import pytest
from paddle import distributed
from paddle import optimizer as optim
from paddle.distributed import fleet
from paddle.distributed.fleet.meta_optimizers.dygraph_optimizer.dygraph_sharding_optimizer import (
    DygraphShardingOptimizerV2,
)
from paddle.nn import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue

from hubdesc import make_optimizer, select
from hubdesc.errors import UnsupportedError
from tests.ranks.layouts import everyone, rank, size, start_fleet
from tests.train.optimizers.test_clipping_steps import MOVED, clipped_scalars, moved, sgd
from tests.train.optimizers.test_make_optimizer import Scalars

STAGE_2 = fleet.meta_parallel.sharding.group_sharded_optimizer_stage2.GroupShardedOptimizerStage2


def step(model, optimizer):
    model.loss().backward()
    fleet.distributed_optimizer(optimizer).step()
    return moved(model)


def after_the_mean_of_the_ranks(_):
    start_fleet(dp_degree=size())
    model = clipped_scalars()
    model.forward = lambda: model.loss() * (3 if rank() else -1)
    parallel = paddle.DataParallel(model)
    parallel().backward()
    sgd(model).step()
    assert moved(model) == MOVED


def beside_fleets_global_norm(_):
    start_fleet(sharding_degree=size())
    model = Scalars()
    select(model, "a", "c").set(clip=ClipGradByValue(0.5))  # all that one of the ranks updates
    select(model, "b").set(clip=ClipGradByNorm(2.0))
    assert step(model, sgd(model, grad_clip=ClipGradByGlobalNorm(1.0))) == [0.5, 2, 0.5, 1]
    model = Scalars()
    clip = ClipGradByGlobalNorm(125**0.5 / 2)
    assert step(model, make_optimizer(optim.SGD, model, learning_rate=1.0, grad_clip=clip)) == [1.5, 2, 3, 4]


def refuse_a_norm_over_shards(_):
    start_fleet(sharding_degree=size())
    model = clipped_scalars()
    with pytest.raises(UnsupportedError, match="this rank's share"):
        step(model, sgd(model))
    assert moved(model) == [0] * 4


def refuse_a_norm_of_a_slice(_):
    start_fleet(mp_degree=size())
    model = fleet.meta_parallel.RowParallelLinear(4, 2, has_bias=True, input_is_parallel=True)
    before = model.weight.numpy()
    (model.weight.sum() * 9 + model.bias.sum() * 9).backward()
    optimizer = sgd(model)
    for clip in (ClipGradByNorm(1.0), ClipGradByGlobalNorm(1.0)):
        select(model).set(clip=clip)
        with pytest.raises(UnsupportedError, match="this rank's share"):
            optimizer.step()
    select(model, "weight").set(clip=ClipGradByValue(0.5))
    optimizer.step()
    assert (before - model.weight.numpy()).ravel().tolist() == pytest.approx([0.5] * 4)
    assert model.bias.tolist() == pytest.approx([-(0.5**0.5)] * 2)


def over_a_whole_auto_parallel_tensor(_):
    for clip in (ClipGradByNorm(1.0), ClipGradByGlobalNorm(1.0), ClipGradByValue(0.5)):
        model = paddle.nn.Linear(1, 4, weight_attr=paddle.nn.initializer.Constant(0), bias_attr=False)
        model.weight = distributed.shard_tensor(model.weight, everyone(), [distributed.Shard(1)])
        select(model).set(clip=clip)
        optimizer = distributed.shard_optimizer(sgd(model))
        (model.weight * 9).sum().backward()
        optimizer.step()
        assert model.weight._local_value().numpy().ravel().tolist() == pytest.approx([-0.5] * 2)


def assembled(cls, **attributes):
    """These wrappers cannot be constructed on the CPU, so they are put together as their constructors do."""
    wrapper = object.__new__(cls)
    vars(wrapper).update(attributes)
    return wrapper


def refuse_a_step_on_buffers(_):
    model = Scalars()
    select(model, "a").set(clip=ClipGradByValue(0.5))
    split = assembled(DygraphShardingOptimizerV2, _inner_opt=sgd(model), _parameter_list=model.parameters())
    offloaded = assembled(STAGE_2, _optim=sgd(model), _local_params=model.parameters(), offload=True)
    for optimizer, option in ((split, "split_param"), (offloaded, "offload")):
        with pytest.raises(UnsupportedError, match=option):
            optimizer.step()


def refuse_a_global_norm_in_stage_2(_):
    model = clipped_scalars()
    with pytest.raises(UnsupportedError, match="this rank's share"):
        assembled(STAGE_2, _optim=sgd(model), _local_params=model.parameters()).step()
