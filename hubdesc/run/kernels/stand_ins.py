"""Operators written with others, for a Paddle or a device that has no kernel for them, or none any more."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import paddle
from paddle.nn import functional

from hubdesc.model.tensors import dtype_name
from hubdesc.run.internals import operator_dtype

_FLOAT8_LIMITS = (448, 57344)


def _axes(axis: Any) -> Any:
    return None if isinstance(axis, list) and not axis else axis  # none means all


def _rint(x: Any) -> Any:
    below = paddle.floor(x)
    is_odd = paddle.floor(below / 2) * 2 != below
    return below + ((x - below > 0.5) | ((x - below == 0.5) & is_odd)).astype(x.dtype)


def _trunc_divide(x: Any, y: Any) -> Any:
    return paddle.trunc(x / y) if x.is_floating_point() else x.abs() // y.abs() * x.sign() * y.sign()


def _range(start: Any, end: Any, step: Any, dtype: Any) -> Any:
    count = ((end - start) / step).floor().astype("int64") + 1
    return (start + paddle.arange(count).astype(step.dtype) * step).astype(dtype)


def _linear(x: Any, weight: Any, bias: Any, transpose_weight: bool) -> Any:
    return paddle.matmul(x, weight, transpose_y=transpose_weight) + bias


def _depthwise_conv2d_bias(x: Any, weight: Any, bias: Any, *settings: Any) -> Any:
    strides, paddings, algorithm, groups, dilations, layout = settings
    padding = paddings if algorithm == "EXPLICIT" else algorithm
    return functional.conv2d(x, weight, bias, strides, padding, dilations, groups, layout)


def _with_index(find: Callable[..., Any], x: Any, axis: int, keep: bool, flatten: bool) -> tuple[Any, Any]:
    if flatten:
        x, axis = x.flatten(), 0
    index = find(x, axis, keepdim=True)
    value = paddle.take_along_axis(x, index, axis)
    return (value, index) if keep else (value.squeeze(axis), index.squeeze(axis))


def _median(x: Any, axis: Any, keep: bool, mode: str) -> tuple[Any, Any]:
    (along,) = axis or [None]
    found = paddle.median(x, along, keep, mode)
    return tuple(found) if isinstance(found, tuple | list) else (found, None)


def _nansum(x: Any, axis: Any, dtype: Any, keep: bool) -> Any:
    return paddle.nansum(x, _axes(axis), None if dtype == operator_dtype(None) else dtype_name(dtype), keep)


def _slogdet(x: Any) -> tuple[Any, ...]:
    """A trace of Paddle 3.0 declares the pair with the shape of x. A reshape by a tensor forgets that."""
    both = paddle.linalg.slogdet(x)
    if not paddle.in_dynamic_mode():
        sizes = paddle.shape(x)
        both = both.reshape([sizes[0] * 0 + 2, *(sizes[at] for at in range(x.ndim - 2))])
    return both[0], both[1]


def _variance(x: Any, axis: Any, keep: bool, unbiased: bool, correction: float) -> Any:
    squares = (x - x.mean(_axes(axis), keepdim=True)).square().sum(_axes(axis), keepdim=keep)
    freedom = (x.numel() // squares.numel()).astype(x.dtype) - correction
    # Paddle gives 0 where the correction exceeds the count.
    return squares / paddle.where(freedom < 0, paddle.full_like(freedom, float("inf")), freedom)


def _rms_norm(x: Any, scale: Any, shape: list[int], epsilon: float) -> tuple[Any, Any]:
    wide = x if x.dtype == paddle.float64 else x.astype("float32")
    axes = list(range(-len(shape), 0))
    factor = paddle.rsqrt(wide.square().mean(axes, keepdim=True) + epsilon)
    normed = (wide * factor).astype(x.dtype)
    return (normed if scale is None else normed * scale), factor.squeeze(axes)


def _causal_softmax(x: Any) -> Any:
    return functional.softmax(x + paddle.triu(paddle.full_like(x, float("-inf")), 1), -1)


def _scale_for(x: Any, scale: Any, settings: tuple[Any, ...]) -> Any:
    """None where the operator only observes."""
    axis, _, _, top, rounding, is_test, only_observes = settings
    if not is_test or top in _FLOAT8_LIMITS or rounding not in (0, 1):
        raise ValueError("hubdesc runs it only with a fixed scale, and for integer levels")
    return None if only_observes else scale.reshape([-1 if i == axis else 1 for i in range(x.ndim)])


def _quantize(x: Any, scale: Any, zero_point: Any, total: Any, count: Any, *settings: Any) -> Any:
    """As Paddle's kernel, which ignores the zero point. The gradient passes straight through the rounding."""
    scale, top, rounding = _scale_for(x, scale, settings), settings[3], settings[4]
    if scale is None:
        return paddle.assign(x)
    scale = scale.detach()
    levels = top * (1 / paddle.where(scale > 1e-30, scale, scale + 1e-6)) * x
    if rounding == 0:
        rounded = _rint(levels).clip(-top - 1, top)
    else:
        rounded = (paddle.sign(levels) * paddle.floor(levels.abs() + 0.5)).clip(-top, top)
    return rounded.detach() + (levels - levels.detach())


def _dequantize(x: Any, scale: Any, zero_point: Any, total: Any, count: Any, *settings: Any) -> Any:
    shaped = _scale_for(x, scale, settings)
    return x.astype(scale.dtype) if shaped is None else x.astype(scale.dtype) * shaped.detach() / settings[3]


def _extreme_v1(find: Callable[..., Any], x: Any, axis: Any, keep: bool) -> Any:
    """Each of several winners gets the whole gradient."""
    if x.stop_gradient or not x.ndim or not paddle.is_grad_enabled() or not x.is_floating_point():
        return find(x, _axes(axis), keepdim=keep)
    best = find(x.detach(), _axes(axis), keepdim=True)
    zeros = paddle.where(paddle.logical_and(x == best, paddle.isfinite(x)), x - best, paddle.zeros_like(x))
    return find(x.detach(), _axes(axis), keepdim=keep) + paddle.sum(zeros, _axes(axis), keepdim=keep)


def _leaky_relu_v1(x: Any, slope: float) -> Any:
    return functional.leaky_relu(x, slope) if x.stop_gradient else paddle.where(x > 0, x, x * slope)


def _reshape_v1(x: Any, shape: Any) -> Any:
    if paddle.in_dynamic_mode() and not x.size:
        shape = [*(size or own for size, own in zip(shape, x.shape, strict=False)), *shape[x.ndim :]]
    return paddle.reshape(x, shape)


STAND_INS: Mapping[str, Callable[..., Any]] = {
    "depthwise_conv2d_bias": _depthwise_conv2d_bias,
    "dequantize_linear": _dequantize,
    "fused_softmax_mask_upper_triangle": _causal_softmax,
    "linear_v2": _linear,
    "masked_fill": lambda x, mask, value: paddle.where(mask, value.astype(x.dtype), x),
    "max_with_index": functools.partial(_with_index, paddle.argmax),
    "median": _median,
    "min_with_index": functools.partial(_with_index, paddle.argmin),
    "nansum": _nansum,
    "quantize_linear": _quantize,
    "range_v2": _range,
    "rint": _rint,
    "rms_norm": _rms_norm,
    "slogdet_v2": _slogdet,
    "std": lambda *arguments: _variance(*arguments).sqrt(),
    "trunc_divide": _trunc_divide,
    "var": _variance,
    "leaky_relu_v1": _leaky_relu_v1,
    "max_v1": functools.partial(_extreme_v1, paddle.max),
    "maximum_v1": lambda x, y: paddle.where(x > y, x, y),  # on a tie, the whole gradient goes to y
    "min_v1": functools.partial(_extreme_v1, paddle.min),
    "minimum_v1": lambda x, y: paddle.where(x < y, x, y),
    "reshape_v1": _reshape_v1,
}
