"""Private Paddle APIs by which a parameter gets a gradient back."""

from __future__ import annotations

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
