"""Convolution, pooling, resizing and sampling."""

from __future__ import annotations

from typing import Any

from hubdesc.graph.building import Value, require
from hubdesc.graph.conventions import at_pixel_centres
from hubdesc.graph.pdmodel.rules.plain import RULES as PLAIN
from hubdesc.graph.pdmodel.rules.plain import plain
from hubdesc.graph.pdmodel.writer import Rule, Writer
from hubdesc.graph.spellings.common import count_to, to_even
from hubdesc.graph.spellings.images import INTERPOLATIONS

_POOLING = "ksize strides paddings ceil_mode exclusive data_format pooling_type global_pooling adaptive"


def _convolve(g: Writer, s: Any) -> Any:
    if s.filter.dtype == "float32" and s.filter.slot not in g.fixed:
        # oneDNN keeps the first filter that it sees, and the default passes give it no float64.
        doubles = {name: getattr(s, name).astype("float64") for name in (next(iter(vars(s))), "filter")}
        return g.again(s, **doubles).astype("float32")
    if s.padding_algorithm == "SAME":
        s.dilations = (1,) * len(s.dilations)  # Paddle ignores them, and OpenVINO would not
    if "transpose" in s.operator:
        if (s.output_size or any(s.output_padding)) and s.padding_algorithm != "SAME":
            return _widened(g, s)
        if s.padding_algorithm == "SAME" and not s.output_size:
            return _trimmed(g, s)
    return plain(s.operator)(g, s)


def _same_padding(g: Writer, size: Value, window: Value, stride: int) -> tuple[Any, Any]:
    """That before the items, and that on both sides together."""
    rest = g.remainder(size - 1, g.constant(stride, "int64"))
    total = g.maximum(window - rest - 1, g.constant(0, "int64"))
    return g.floor_divide(total, g.constant(2, "int64")), total


def _trimmed(g: Writer, s: Any) -> Any:
    """By the paddings that "SAME" would give a plain convolution. OpenVINO works out others."""
    result = g.again(s, padding_algorithm="VALID", paddings=(0,) * len(s.strides))
    for axis, stride in enumerate(s.strides, 2):
        start, total = _same_padding(g, g.size(s.x, axis), g.size(s.filter, axis), stride)
        result = g.slice(result, [axis], [start], [g.size(result, axis) - total + start], [-1], [])
    return result


def _sides(s: Any) -> list[int]:
    """The padding before and after each axis."""
    times = 2 * len(s.strides) // len(s.paddings)
    return [side * (s.padding_algorithm != "VALID") for side in s.paddings for _ in range(times)]


def _widened(g: Writer, s: Any) -> Any:
    """OpenVINO ignores what a transposed convolution adds at the end, so here less is cut off there."""
    rank, sides = len(s.strides), _sides(s)
    added = s.output_padding if not s.output_size else [stride - 1 for stride in s.strides]
    ends = [end - more for end, more in zip(sides[1::2], added, strict=True)]
    sides[1::2] = [max(end, 0) for end in ends]
    result = g.again(s, paddings=sides, padding_algorithm="EXPLICIT", output_padding=(), output_size=())
    result = g.pad(result, [0] * 4 + [side for end in ends for side in (0, max(-end, 0))], 0.0)
    if not s.output_size:
        return result
    return g.slice(result, list(range(2, rank + 2)), [0] * rank, s.output_size, [1] * rank, [])


def _padded_first(g: Writer, s: Any) -> Any:
    """A mean counts as much padding after the items as before them. oneDNN and OpenVINO count all of it."""
    pairs = list(zip(_sides(s)[::2], _sides(s)[1::2], strict=True))
    require(
        not s.ceil_mode or all(after >= before for before, after in pairs), "with less padding at the end"
    )
    counted = [side for pair in pairs for side in (pair[0], min(pair))]
    rest = [side - part for side, part in zip(_sides(s), counted, strict=True)]
    return g.again(s, x=g.pad(s.x, [0] * 4 + counted, 0.0), paddings=rest, exclusive=True)


def _reweighted(g: Writer, s: Any) -> Any:
    """The same mean for paddings that depend on the sizes, from the one that counts none."""
    result = g.again(s, exclusive=True)
    for axis, (window, stride) in enumerate(zip(s.kernel_size, s.strides, strict=True), 2):
        size = g.size(s.x, axis)
        before, _ = _same_padding(g, size, g.constant(window, "int64"), stride)
        starts = count_to(g, g.size(result, axis)) * stride - before
        items = g.minimum(starts + window, size) - g.maximum(starts, g.constant(0, "int64"))
        counted = g.minimum(starts + window, size + before) - starts
        result = result * g.along(items.astype(s.x.dtype) / counted.astype(s.x.dtype), axis, s.x.rank)
    return result


def _pool(g: Writer, s: Any) -> Any:
    if s.global_pooling:
        s.kernel_size, s.adaptive = (1,) * (s.x.rank - 2), False
    elif s.pooling_type == "avg" and not (s.exclusive or s.adaptive):
        if s.padding_algorithm == "SAME":
            return _reweighted(g, s)
        if s.ceil_mode or _sides(s)[::2] != _sides(s)[1::2]:
            return _padded_first(g, s)
    _require_rows(s)
    return plain(f"{s.operator} {_POOLING} padding_algorithm")(g, s)


def _pool_with_index(g: Writer, s: Any) -> Any:
    if g.reads.keys().isdisjoint(g.current.results[1:]):  # the spelling gives no indices
        _require_rows(s)
    return PLAIN[s.operator](g, s)


def _require_rows(s: Any) -> None:
    is_one_row = isinstance(s.kernel_size, tuple) and s.kernel_size[0] == 1 != s.kernel_size[-1]
    require(not (s.adaptive and is_one_row), "to one row, which OpenVINO takes for one pixel")


def _unpool(g: Writer, s: Any) -> Any:
    rank = s.x.rank - 2
    size = s.output_size if isinstance(s.output_size, Value) else s.output_size[-rank:]
    paddings = s.padding if rank == 2 else s.paddings
    settings = {"ksize": s.ksize, "strides": s.strides, "paddings": paddings, "data_format": s.data_format}
    settings |= {"unpooling_type": "max"} if rank == 2 else {}
    return g.old(s.operator, s.x, s.indices.astype("int32"), **settings, output_size=size)


def _deformable_conv(g: Writer, s: Any) -> Any:
    names = "strides", "paddings", "dilations", "deformable_groups", "groups"
    kind, settings = s.operator + "_v1" * (not s.mask), {name: getattr(s, name) for name in names}
    return g.old(kind, s.x, s.offset, s.filter, s.mask, **settings, im2col_step=1)


def _grid_sample(g: Writer, s: Any) -> Any:
    if s.mode == "nearest":  # the releases take different pixels for a point between two
        vars(s).update(at_pixel_centres(g, s, to_even))
    return plain("grid_sampler")(g, s)


def _resize(g: Writer, s: Any) -> Any:
    """What Paddle 2 computes otherwise is left to the spelling, which gathers the pixels."""
    require(s.data_format == "NCHW", f"in the layout {s.data_format}")
    sizes, factors = _wanted(g, s)
    # Paddle 2 works a size out in float32, and has no place for both a size and a factor.
    require(not factors or (not sizes and all((n * 16).is_integer() for n in factors)), "by this factor")
    require(1 not in sizes, "to one item")
    if s.operator in ("linear_interp", "trilinear_interp") and not (s.align_corners or s.align_mode):
        require(all(not isinstance(n, Value) and n >= 2 for n in sizes or factors), "perhaps to one item")
    settings: dict[str, Any] = {"out_d": -1, "out_h": -1, "out_w": -1, "scale": factors}
    # With its default passes, Paddle 2 takes other pixels unless each is just repeated.
    pairs = zip(sizes, s.x.shape[2:], strict=False)  # other sizes than the declared ones still run
    is_repeating = all(isinstance(new, int) and old > 0 and new % old == 0 for new, old in pairs)
    is_repeating &= not s.align_corners and all(factor.is_integer() for factor in factors)
    # Paddle 3's oneDNN returns uninitialized memory for a single pixel, unless that is a convolution's.
    is_repeating &= max(s.x.shape[2:]) > 1 or (-1 in s.x.shape[2:] and s.x.slot in g.convolved)
    require(s.operator != "nearest_interp" or is_repeating, "to this size")
    if Value in map(type, sizes):
        settings["sizes"] = g.concat([g.reshape(g.constant(size, "int32"), [1]) for size in sizes], 0)
    elif sizes:
        settings |= zip(("out_d", "out_h", "out_w")[-len(sizes) :], sizes, strict=True)
    modes = {"interp_method": s.interp_method, "align_corners": s.align_corners, "align_mode": s.align_mode}
    result = g.old(f"{s.operator}_v2", s.x, **settings, **modes, data_layout="NCHW")
    g.ops[-1].attrs.pop("sizes", None)  # only the reader has this name for them
    return result


def _wanted(g: Writer, s: Any) -> tuple[list[Any], tuple[float, ...]]:
    """The new sizes if they are given, and the factors that place the pixels if those are."""
    rank = s.x.rank - 2
    if s.size_tensor:
        return [int(n[0]) if (n := g.numbers_in(size)) else size for size in s.size_tensor], ()
    given = g.numbers_in(s.scale_tensor) if s.scale_tensor else [n for n in s.scale if n > 0]
    require(given is not None, "by a factor that is computed")
    factors = (tuple(map(float, given or ())) * rank)[:rank]
    if s.out_size:
        return [int(n) for n in g.numbers_in(s.out_size) or ()] or g.items(s.out_size, rank), factors
    return [] if factors else [s.out_d, s.out_h, s.out_w][-rank:], factors


RULES: dict[str, Rule] = {
    **dict.fromkeys(INTERPOLATIONS.split(), _resize),
    **dict.fromkeys(("conv2d", "conv3d", "depthwise_conv2d"), _convolve),
    **dict.fromkeys(("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose"), _convolve),
    **dict.fromkeys(("pool2d", "pool3d"), _pool),
    **dict.fromkeys(("unpool", "unpool3d"), _unpool),
    "deformable_conv": _deformable_conv,
    "grid_sample": _grid_sample,
    "max_pool2d_with_index": _pool_with_index,
}
