"""Convolution, pooling, resizing and sampling."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hubdesc.graph.building import require
from hubdesc.graph.onnx.rules.common import Rule, fixed, from_codes
from hubdesc.graph.onnx.writer import Wire, Writer
from hubdesc.graph.spellings.images import INTERPOLATIONS

_LOWEST = float(np.finfo("float32").min)  # what Paddle's pooling gives for a window without items


def _sides(w: Writer, s: Any, x: Wire, window: Any) -> tuple[Any, Any]:
    """The padding before and after each axis: arrays, or Wires where it depends on the sizes."""
    strides = np.array(fixed(s.strides, "stride"))
    if s.padding_algorithm != "SAME":
        pads = np.repeat(s.paddings, 2 * len(strides) // len(s.paddings)) * (s.padding_algorithm != "VALID")
        return pads[::2], pads[1::2]
    if isinstance(window, list) and strides.max() == 1:
        return (np.array(window) - 1) // 2, np.array(window) // 2
    total = w.Max(w.vector(window) - 1 - w.Mod(w.Shape(x, start=2) - 1, strides), 0)
    return total / 2, total - total / 2


def _padded(w: Writer, x: Wire, before: Any, after: Any, number: float = 0) -> Any:
    sides = ([side] if isinstance(side, Wire) else side.tolist() for side in (before, after))
    return w.Pad(x, [n for side in sides for n in (0, 0, *side)], number)


def _window_of(w: Writer, weight: Wire) -> Any:
    return list(weight.shape[2:]) if min(weight.shape[2:]) > 0 else w.Shape(weight, start=2)


def _filtering(s: Any) -> dict[str, Any]:
    """Under SAME, Paddle ignores the dilations."""
    dilations = [1] * len(s.strides) if s.padding_algorithm == "SAME" else s.dilations
    return {"strides": s.strides, "dilations": dilations, "group": s.groups}


def _convolve(w: Writer, s: Any) -> Any:
    s.input, s.filter = from_codes(s.input, s.filter)
    before, after = _sides(w, s, s.input, _window_of(w, s.filter))
    if not isinstance(before, Wire):
        return w.Conv(s.input, s.filter, pads=[*before.tolist(), *after.tolist()], **_filtering(s))
    if np.all(np.array(s.filter.shape[2:]) >= s.strides):  # else ONNX's own padding could be negative
        return w.Conv(s.input, s.filter, auto_pad="SAME_UPPER", **_filtering(s))
    return w.Conv(_padded(w, s.input, before, after), s.filter, **_filtering(s))


def _transposed(w: Writer, s: Any) -> Any:
    before, after = _sides(w, s, s.x, _window_of(w, s.filter))
    extra = s.output_padding or [0] * len(s.strides)
    if not isinstance(before, Wire) and not s.output_size and np.all(np.array(extra) < s.strides):
        pads = [*before.tolist(), *after.tolist()]
        return w.ConvTranspose(s.x, s.filter, pads=pads, output_padding=extra, **_filtering(s))
    whole = w.ConvTranspose(s.x, s.filter, **_filtering(s))
    end = (
        w.vector(s.output_size) + before - w.Shape(whole, start=2)
        if s.output_size
        else w.vector(extra) - after
    )
    return _padded(w, whole, -before, end)


def _is_global(s: Any) -> bool:
    is_single = isinstance(s.kernel_size, list) and set(s.kernel_size) == {1}
    return bool(s.global_pooling or (s.adaptive and is_single and s.pooling_type == "avg"))


def _pool(w: Writer, s: Any) -> Any:
    """`ceil_mode` is more padding, because ONNX's own drops a window that starts in the padding."""
    x, is_max, axes = s.x, s.pooling_type == "max", range(2, s.x.rank)
    if _is_global(s):
        if is_max or x.dtype == "float64":
            return (w.ReduceMax if is_max else w.ReduceMean)(x, axes)
        return w.GlobalAveragePool(x)
    require(not s.adaptive, "it is adaptive")
    window = {"kernel_shape": fixed(s.kernel_size, "window"), "strides": s.strides}
    before, after = _sides(w, s, x, s.kernel_size)
    after = after + (np.array(s.strides) - 1) if s.ceil_mode else after
    if not isinstance(before, Wire) and np.all(np.maximum(before, after) < s.kernel_size):
        pads = [*before.tolist(), *after.tolist()]
        if is_max:
            return w.MaxPool(x, pads=pads, **window)
        if s.exclusive or len(set(pads)) == 1:  # onnxruntime 1.23 miscounts any other padding
            return w.AveragePool(x, pads=pads, count_include_pad=int(not s.exclusive), **window)
    if is_max:
        return w.MaxPool(_padded(w, x, before, after, _LOWEST), **window)
    # With the product in between, onnxruntime does not move the padding back into the pool.
    total = w.AveragePool(_padded(w, x, before, after) * math.prod(s.kernel_size), **window)
    for at, axis in enumerate(axes):  # Paddle counts as much padding after the items as there is before them
        pad, size = w.pick(w.wire(before, "int64"), at), w.size(x, axis)
        starts = w.count_to(w.size(total, axis)) * s.strides[at] - pad
        ends = w.Min(starts + s.kernel_size[at], size if s.exclusive else size + pad)
        counts = ends - (w.Max(starts, 0) if s.exclusive else starts)
        total = total / w.Reshape(counts.astype(x.dtype), [-1] + [1] * (x.rank - 1 - axis))
    return total


def _pool_with_index(w: Writer, s: Any) -> Any:
    x, window = s.x, fixed(s.kernel_size, "window")
    require(not (s.global_pooling or s.adaptive), "it is global or adaptive")
    after = np.array(s.paddings) + (np.array(fixed(s.strides, "stride")) - 1) * s.ceil_mode
    require(np.all(after < window), "a window may lie in the padding")
    pads = [*s.paddings, *after.tolist()]
    found, places = w.node("MaxPool", [x], 2, kernel_shape=window, strides=s.strides, pads=pads)
    places.dtype = "int64"
    return found, w.Mod(places, w.ReduceProd(w.Shape(x, start=2))).astype("int32")


def _fits_resize(s: Any) -> bool:
    """Elsewhere Resize rounds places or sizes in its own way."""
    is_by_size = s.out_size or s.size_tensor
    if s.x.dtype != "float32" or s.scale_tensor or (s.scale and is_by_size):
        return False
    if s.interp_method == "nearest":
        return bool(s.scale) and not s.align_corners and set(s.scale) <= {1, 2, 4, 8, 16, 32}
    if s.interp_method == "bicubic" and not s.scale:
        return not is_by_size and min(s.out_h, s.out_w) > 1
    return all(factor >= 1 and float(factor).is_integer() for factor in s.scale)


def _resize(w: Writer, s: Any) -> Any:
    require(s.data_format == "NCHW", f"its layout is {s.data_format}")
    require(_fits_resize(s), "Resize would place the pixels otherwise")
    count, mode = s.x.rank - 2, {"nearest": "nearest", "bicubic": "cubic"}.get(s.interp_method, "linear")
    is_centred = mode == "cubic" or (mode == "linear" and not s.align_mode)
    places = "align_corners" if s.align_corners else "half_pixel" if is_centred else "asymmetric"
    places = "pytorch_half_pixel" if places == "half_pixel" and count == 2 and not s.scale else places
    settings = {"mode": mode, "coordinate_transformation_mode": places, "nearest_mode": "floor"}
    if s.scale:
        return w.Resize(s.x, None, np.array([1, 1, *s.scale[:count]], "float32"), **settings)
    sizes = w.vector(s.size_tensor or s.out_size or [s.out_d, s.out_h, s.out_w][-count:])
    shape = w.Reshape(w.Concat(w.Shape(s.x, end=2), sizes, axis=0), [s.x.rank])  # shows inference its length
    return w.Resize(s.x, None, None, shape, **settings)


def _grid_sample(w: Writer, s: Any) -> Any:
    require(s.x.rank == 4, "it samples a volume")
    return w.GridSample(
        s.x, s.grid, mode=s.mode, padding_mode=s.padding_mode, align_corners=int(s.align_corners)
    )


def _deformable(w: Writer, s: Any) -> Any:
    settings = {"strides": s.strides, "dilations": s.dilations, "pads": s.paddings * 2}
    return w.DeformConv(
        s.x, s.filter, s.offset, None, s.mask, group=s.groups, offset_group=s.deformable_groups, **settings
    )


def _fold(w: Writer, s: Any) -> Any:
    settings = {"strides": s.strides, "dilations": s.dilations, "pads": s.paddings}
    return w.Col2Im(s.x, w.vector(s.output_sizes), s.kernel_sizes, **settings)


def _unpool(w: Writer, s: Any) -> Any:
    require(s.output_size and s.data_format.startswith("NC"), "its size is not given")
    sizes = w.vector(s.output_size[2 - s.x.rank :] if isinstance(s.output_size, list) else s.output_size)
    empty = w.Expand(w.constant(0, s.x.dtype), [w.Shape(s.x, end=2), w.ReduceProd(sizes)])
    filled = w.ScatterElements(empty, w.Reshape(s.indices, [0, 0, -1]), w.Reshape(s.x, [0, 0, -1]), axis=2)
    return w.Reshape(filled, [0, 0, sizes])


RULES: dict[str, Rule] = {
    INTERPOLATIONS: _resize,
    "conv2d conv3d depthwise_conv2d": _convolve,
    "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose": _transposed,
    "deformable_conv": _deformable,
    "fold": _fold,
    "grid_sample": _grid_sample,
    "max_pool2d_with_index max_pool3d_with_index": _pool_with_index,
    "pool2d pool3d": _pool,
    "unpool unpool3d": _unpool,
}
