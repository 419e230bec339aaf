"""Write tests/data/weights/distributed on two CPU ranks:

python -m paddle.distributed.launch --master 127.0.0.1:PORT --nproc_per_node 2 distributed.py TARGET

The folder paddle-3.0 is "plain" as Paddle 3.0.0 writes it, without the whole shapes.
"""

import sys

import numpy as np
import paddle
import paddle.distributed as dist

target = sys.argv[1]
dist.init_parallel_env()
mesh, rank = dist.ProcessMesh([0, 1], dim_names=["x"]), dist.get_rank()
random = np.random.RandomState(0)
SHAPES = {
    "rows": (6, 4),
    "columns": (4, 6),
    "uneven_rows": (5, 3),
    "uneven_columns": (2, 7, 3),
    "replica": (3,),
}
values = {name: random.randn(*shape).astype("float32") for name, shape in SHAPES.items()}
values["step"] = np.array(7, "int64")
AXES = {"rows": 0, "columns": 1, "uneven_rows": 0, "uneven_columns": 1}


def spread(name):
    if name == "step":
        return paddle.to_tensor(values[name])
    placement = dist.Shard(AXES[name]) if name in AXES else dist.Replicate()
    return dist.shard_tensor(paddle.to_tensor(values[name]), mesh, [placement])


state = {name: spread(name) for name in values}
dist.save_state_dict(state, f"{target}/plain")
dist.save_state_dict(state, f"{target}/replicas", save_replicas=True)
dist.save_state_dict(state, f"{target}/safetensors", safetensors=True)
dist.save_state_dict({"student": state, "teacher": {"rows": state["rows"]}}, f"{target}/nested")

# A sharded optimizer cuts a flattened tensor anywhere.
run = slice(0, 10) if rank == 0 else slice(10, 24)
part = paddle.to_tensor(values["rows"].reshape(-1)[run])
flat = dist.ShardedWeight("rows", part, (6, 4), (6, 4), (0, 0), is_flattened=True, flattened_range=run)
dist.save_state_dict({"rows": flat}, f"{target}/flattened")
if rank == 0:
    np.savez(f"{target}/expected.npz", **values)
