"""Pooling, resizing and sampling."""

from __future__ import annotations

from typing import Any

from hubdesc.graph.building import Value, require
from hubdesc.graph.pdmodel.rules.arithmetic import to_even
from hubdesc.graph.pdmodel.rules.plain import again, plain
from hubdesc.graph.pdmodel.writer import Rule, Writer
from hubdesc.graph.spellings.common import count_to

_POOLING = "ksize strides paddings ceil_mode exclusive data_format pooling_type global_pooling adaptive"


def _pool(g: Writer, s: Any) -> Any:
    rank = s.x.rank - 2
    if s.global_pooling:
        s.kernel_size, s.adaptive = (1,) * rank, False
    if s.adaptive and s.pooling_type == "max":
        require(s.data_format.startswith("NC"), "adaptive, with the channels last")
        settings = s.kernel_size, [1] * rank, [0] * rank, False, True, False
        return g.one(f"max_pool{rank}d_with_index", s.x, *settings)
    return plain(f"{s.operator} {_POOLING} padding_algorithm")(g, s)


def _unpool(g: Writer, s: Any) -> Any:
    rank = s.x.rank - 2
    size = s.output_size if isinstance(s.output_size, Value) else s.output_size[-rank:]
    paddings = s.padding if rank == 2 else s.paddings
    settings = {"ksize": s.ksize, "strides": s.strides, "paddings": paddings, "data_format": s.data_format}
    return g.old(
        s.operator, s.x, s.indices.astype("int32"), **settings, output_size=size, unpooling_type="max"
    )


def _deformable_conv(g: Writer, s: Any) -> Any:
    names = "strides", "paddings", "dilations", "deformable_groups", "groups"
    kind, settings = s.operator + "_v1" * (not s.mask), {name: getattr(s, name) for name in names}
    return g.old(kind, s.x, s.offset, s.filter, s.mask, **settings, im2col_step=1)


def _grid_sample(g: Writer, s: Any) -> Any:
    if s.mode == "nearest":  # the releases take different pixels for a point between two
        raise ValueError("in the mode nearest")
    return plain("grid_sampler")(g, s)


def _resize(g: Writer, s: Any) -> Any:
    if not s.data_format.startswith("NC"):
        return g.moved(again(g, s, x=g.moved(s.x, -1, 1), data_format="NCHW"), 1, -1)
    sizes, factors = _wanted(g, s)
    is_known = not isinstance(factors, Value)
    if s.interp_method == "nearest":
        # The default passes of Paddle 2 take other pixels, unless each is just repeated.
        if s.align_corners or sizes or not is_known or not all(n.is_integer() for n in factors):
            return _resampled(g, s, sizes, factors)
    elif s.operator in ("linear_interp", "trilinear_interp") and not (s.align_corners or s.align_mode):
        least = sizes or (factors if is_known else [0])
        if not all(isinstance(n, int | float) and n >= 2 for n in least):  # Paddle 2 errs for a single item
            return _resampled(g, s, sizes, factors)
    settings: dict[str, Any] = {"out_d": -1, "out_h": -1, "out_w": -1, "scale": factors}
    # Paddle 2 works a size out in float32, so it is told the size unless the product is exact.
    if not sizes and not (is_known and all((n * 16).is_integer() for n in factors)):
        sizes = _scaled(g, s.x, factors)
    if factors or Value in map(type, sizes):
        listed = [g.reshape(g.constant(size, "int32"), [1]) for size in sizes]
        settings |= {"sizes": g.concat(listed, 0)} if sizes else {}
    else:
        settings |= zip(("out_d", "out_h", "out_w")[-len(sizes) :], sizes, strict=True)
    modes = {"interp_method": s.interp_method, "align_corners": s.align_corners, "align_mode": s.align_mode}
    result = g.old(f"{s.operator}_v2", s.x, **settings, **modes, data_layout="NCHW")
    g.ops[-1].attrs.pop("sizes", None)  # the reader's name for these inputs
    return result


def _wanted(g: Writer, s: Any) -> tuple[list[Any], Any]:
    """The new sizes if they are given, and the factors that place the pixels if those are."""
    rank = s.x.rank - 2
    factors = s.scale_tensor or tuple(float(n) for n in s.scale if n > 0)
    factors = g.numbers_in(factors) or factors if isinstance(factors, Value) else factors
    if isinstance(factors, tuple):
        factors = tuple(map(float, factors)) * (rank if len(factors) == 1 else 1)
    else:
        factors = g.expand(g.flatten(factors, 0, -1), [rank]).astype("float32")
    if s.size_tensor:
        return [int(n[0]) if (n := g.numbers_in(size)) else size for size in s.size_tensor], ()
    if s.out_size:
        return [int(n) for n in g.numbers_in(s.out_size) or ()] or g.items(s.out_size, rank), factors
    return [] if factors else [s.out_d, s.out_h, s.out_w][-rank:], factors


def _scaled(g: Writer, x: Value, factors: Any) -> list[Any]:
    pairs = enumerate(_listed(g, factors, x.rank - 2), 2)
    return [
        (g.size(x, axis).astype("float64") * g.constant(n, "float64")).astype("int32") for axis, n in pairs
    ]


def _listed(g: Writer, factors: Any, count: int) -> Any:
    if isinstance(factors, Value):
        return [g.slice(factors, [0], [at], [at + 1], [1], [0]) for at in range(count)]
    return factors or [None] * count


def _resampled(g: Writer, s: Any, sizes: list[Any], factors: Any) -> Any:
    """Axis by axis and in float32, as Paddle 3's kernels place the pixels."""
    x, one = s.x, g.constant(1, "float32")
    pairs = zip(sizes or _scaled(g, x, factors), _listed(g, factors, x.rank - 2), strict=True)
    for axis, (size, factor) in reversed(list(enumerate(pairs, 2))):
        length, count = g.size(x, axis).astype("float32"), g.reshape(g.constant(size, "float32"), ())
        if s.align_corners:
            ratio = (length - 1) / g.maximum(count - 1, one)
        else:
            ratio = (
                g.reciprocal(g.constant(factor, "float64")).astype("float32") if factor else length / count
            )
        pixels = count_to(g, count).astype("float32")
        if s.interp_method == "nearest":
            place = (pixels * ratio).astype("float64") + 0.5 * s.align_corners
            x = _taken(g, x, axis, place, length)
        else:
            place = g.relu((pixels + 0.5) * ratio - 0.5)
            low, high = (_taken(g, x, axis, at, length) for at in (place, g.floor(place) + 1))
            x = low + (high - low) * g.along((place - g.floor(place)).astype(x.dtype), axis, x.rank)
    return x


def _taken(g: Writer, x: Value, axis: int, places: Value, length: Value) -> Value:
    index = g.minimum(places, (length - 1).astype(places.dtype)).astype("int64")
    return g.one("index_select", x, index, axis)


RULES: dict[str, Rule] = {
    **{f"{method}_interp": _resize for method in ("bicubic", "bilinear", "linear", "nearest", "trilinear")},
    **dict.fromkeys(("pool2d", "pool3d"), _pool),
    **dict.fromkeys(("unpool", "unpool3d"), _unpool),
    "deformable_conv": _deformable_conv,
    "grid_sample": _grid_sample,
}
