"""Many of Paddle's gradient kernels fail or crash unless every operand learns, and every result is used."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import paddle

from hubdesc.graph.operators import STRUCTURAL, WITHOUT_GRADIENT
from hubdesc.graph.program import Step, Type, slots_in
from hubdesc.run.kernels.common import Kernel, Tensor

# These compute only the gradients that are wanted, and are too common to pay for the others.
_SKIP_OPERANDS = frozenset(
    {"add", "add_n", "concat", "divide", "embedding", "linear_v2", "matmul", "multiply", "stack", "subtract"}
    | {"conv2d", "conv2d_transpose", "conv3d", "depthwise_conv2d", "where", "with_lengths_of"}
    | STRUCTURAL.keys()
    | WITHOUT_GRADIENT
)
_NEED_ALL_RESULTS = frozenset(
    {"broadcast_tensors", "eig", "eigh", "lu_unpack", "meshgrid", "qr", "slogdet_v2", "svd", "unstack"}
)
# The one result that has a gradient. Paddle lets the others ask for one too.
_MAIN_RESULT = {
    "cross_entropy_with_softmax": 1,
    "fake_channel_wise_quantize_dequantize_abs_max": 0,
    "fake_quantize_dequantize_abs_max": 0,
    "fake_quantize_dequantize_moving_average_abs_max": 0,
    "nll_loss": 0,
    "norm": 0,
}


def with_safe_gradient(step: Step, types: Mapping[int, Type], kernel: Kernel) -> Kernel:
    if step.operator == "matmul" and not _is_plain_product(step, types):
        return functools.partial(_matmul, kernel)
    if step.operator in _NEED_ALL_RESULTS:
        kernel = functools.partial(_with_results_used, kernel)
    if step.operator in _MAIN_RESULT:
        kernel = functools.partial(_with_one_result_learning, _MAIN_RESULT[step.operator], kernel)
    if step.operator == "batch_norm":
        return functools.partial(_batch_norm, kernel)
    if step.operator in ("max_pool2d_with_index", "max_pool3d_with_index"):
        return functools.partial(_max_pool, kernel)
    if step.operator not in _SKIP_OPERANDS and len(list(slots_in(step.arguments.values()))) > 1:
        return functools.partial(_with_operands_learning, kernel)
    return kernel


def _learns(item: Any) -> bool:
    if type(item) is list:
        return any(map(_learns, item))
    return isinstance(item, paddle.Tensor) and not item.stop_gradient


def _learning(item: Any) -> Any:
    """The same values, with a gradient that goes nowhere if they had none."""
    if type(item) is list:
        return list(map(_learning, item))
    if (
        isinstance(item, paddle.Tensor)
        and item.stop_gradient
        and (item.is_floating_point() or item.is_complex())
    ):
        item = item.detach()
        item.stop_gradient = False
    return item


def _with_operands_learning(kernel: Kernel, *arguments: Any) -> Any:
    is_learning = paddle.is_grad_enabled() and any(map(_learns, arguments))
    return kernel(*map(_learning, arguments)) if is_learning else kernel(*arguments)


def _batch_norm(kernel: Kernel, x: Tensor, mean: Tensor, variance: Tensor, *rest: Any) -> Any:
    """Its kernel can skip only the scale and the bias together, and does so if one of them is absent."""
    if paddle.is_grad_enabled() and (_learns(rest[0]) or _learns(rest[1])):
        scale = paddle.ones_like(mean) if rest[0] is None else rest[0]
        bias = paddle.zeros_like(mean) if rest[1] is None else rest[1]
        return kernel(_learning(x), mean, variance, _learning(scale), _learning(bias), *rest[2:])
    return kernel(x, mean, variance, *rest)


def _max_pool(kernel: Kernel, x: Tensor, *settings: Any) -> Any:
    """A window with nothing but padding or NaN has the index -1, and its gradient would be written there."""
    pooled, places = kernel(x, *settings)
    if _learns(pooled) and (is_empty := places < 0).any():
        found = paddle.take_along_axis(x.flatten(2), places.clip(0).flatten(2), 2, broadcast=False)
        pooled = paddle.where(is_empty, pooled.detach(), found.reshape(pooled.shape))
    return pooled, places


def _is_plain_product(step: Step, types: Mapping[int, Type]) -> bool:
    ranks = {len(types.get(slot, Type()).shape or ()) for slot in slots_in(step.arguments.values())}
    return min(ranks) == 2 or (min(ranks) > 2 and len(ranks) == 1)


def _matmul(kernel: Kernel, x: Tensor, y: Tensor, turns_x: bool, turns_y: bool) -> Any:
    """Its gradient fails on a transposed vector, and on batches with different numbers of axes."""
    if x.ndim != y.ndim and min(x.ndim, y.ndim) > 2:
        rank = max(x.ndim, y.ndim)
        x, y = (
            each.unsqueeze(list(range(rank - each.ndim))) if each.ndim < rank else each for each in (x, y)
        )
    return kernel(x, y, turns_x and x.ndim > 1, turns_y and y.ndim > 1)


def _with_one_result_learning(main: int, kernel: Kernel, *arguments: Any) -> Any:
    results = enumerate(kernel(*arguments))
    return tuple(result.detach() if at != main and _learns(result) else result for at, result in results)


class _Together(paddle.autograd.PyLayer):
    """Copies tensors. Paddle gives its `backward` zeros for each copy that was not used."""

    @staticmethod
    def forward(context: Any, *tensors: Tensor) -> Any:
        return tuple(map(paddle.assign, tensors))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return gradients


def _with_results_used(kernel: Kernel, *arguments: Any) -> Any:
    results = kernel(*arguments)
    learning = list(filter(_learns, results))
    if len(learning) < 2:
        return results
    copies = iter(_Together.apply(*learning))
    return type(results)(next(copies) if _learns(result) else result for result in results)
