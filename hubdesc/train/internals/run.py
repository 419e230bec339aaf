"""Private Paddle APIs by which a run gets back its gradients, and the rate that its steps use."""

from __future__ import annotations

from typing import Any

import paddle

from hubdesc.model.clips.internals import gradient_of
from hubdesc.model.internals import Tensor, adopt
from hubdesc.train.internals import set_gradient


def resume_gradient(param: Tensor, gradient: Tensor) -> None:
    """The gradient may have any dtype, and the next backward pass adds to it."""
    param.clear_gradient(False)
    set_gradient(param, paddle.zeros(param.shape, param.dtype))
    adopt(gradient_of(param), gradient)
    param._unset_fake_empty()  # after `clear_grad`, a pass replaces the gradient


def rate_in_use(optimizer: Any) -> float | None:
    """`ReduceLROnPlateau` changes the rate that an optimizer reports, and not this one. None if scheduled."""
    tensor = optimizer._global_learning_rate() if type(optimizer._learning_rate) is float else None
    return None if tensor is None else float(tensor)


def set_rate_in_use(optimizer: Any, rate: float) -> None:
    reported = optimizer._learning_rate
    optimizer.set_lr(rate)
    optimizer._create_global_learning_rate()  # as the first step would, but from this rate
    optimizer._learning_rate = reported
