"""Private Paddle APIs by which a run gets back its gradients, and the rate that its steps use."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle.distributed import Partial, ReduceType, Replicate, Shard

from hubdesc.model.clips.internals import gradient_of
from hubdesc.model.internals import Tensor, adopt
from hubdesc.train.internals import set_gradient

_WHOLE = [Replicate(), Partial(ReduceType.kRedSum), Partial(ReduceType.kRedAvg)]


def resume_gradient(param: Tensor, gradient: Tensor) -> None:
    """The gradient may have any dtype, and the next backward pass adds to it."""
    param.clear_gradient(False)
    if gradient.is_selected_rows():
        param.grad = gradient
    elif gradient.is_dist():  # assigning it would turn a partial sum into a replica
        set_gradient(param, gradient)
    else:
        set_gradient(param, paddle.zeros(param.shape, param.dtype))
        adopt(gradient_of(param), gradient)
    param._unset_fake_empty()  # after `clear_grad`, a pass replaces the gradient


def sparse_values(gradient: Tensor) -> Tensor:
    return gradient._get_tensor_from_selected_rows()


def sparse_like(param: Tensor, values: Tensor, rows: Any) -> Tensor | None:
    """A sparse gradient, which only a backward pass can make. None if the rows are not the parameter's."""
    is_table = param.ndim == 2 and list(values.shape) == [*rows.shape, param.shape[1]] and rows.ndim == 1
    if not is_table or rows.dtype != "int64" or not ((rows >= 0) & (rows < param.shape[0])).all():
        return None
    table = param.detach()  # so that no hook of the parameter runs
    table.stop_gradient = False
    with paddle.enable_grad():
        paddle.nn.functional.embedding(paddle.to_tensor(rows), table, sparse=True).backward(values)
    return gradient_of(table)


def placement_codes(gradient: Tensor) -> Any:
    """For each axis of the mesh, the axis that is sharded over it, or a place in `_WHOLE`."""
    placed = gradient.placements
    return np.array([at.get_dim() if at.is_shard() else _WHOLE.index(at) - len(_WHOLE) for at in placed])


def placed_like(param: Tensor, piece: Tensor, codes: Any) -> Tensor | None:
    """An auto-parallel tensor on the parameter's mesh, of which this rank has `piece`."""
    mesh = param.process_mesh
    if np.shape(codes) != (mesh.ndim,) or any(code not in range(-len(_WHOLE), param.ndim) for code in codes):
        return None
    placements = [Shard(code) if code >= 0 else _WHOLE[code] for code in codes]
    return paddle.Tensor(piece, dims=list(param.shape), process_mesh=mesh, placements=placements)


def rate_in_use(optimizer: Any) -> float | None:
    """`ReduceLROnPlateau` changes the rate that an optimizer reports, and not this one. None if scheduled."""
    tensor = optimizer._global_learning_rate() if type(optimizer._learning_rate) is float else None
    return None if tensor is None else float(tensor)


def set_rate_in_use(optimizer: Any, rate: float) -> None:
    reported = optimizer._learning_rate
    optimizer.set_lr(rate)
    optimizer._create_global_learning_rate()  # as the first step would, but from this rate
    optimizer._learning_rate = reported
