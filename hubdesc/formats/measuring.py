"""Figures on a module's values. One tensor is in memory at a time, and only a piece of it is widened."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from hubdesc.formats.weights import Array, Weights
from hubdesc.store import progress

BINS = 24

_PIECE = 2**15  # as float64 it fits in the processor's cache


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """The range, mean and deviation are of the finite values, and of complex ones' magnitudes."""

    size: int
    min: float | None = None  # an exact int for integers and bools
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    zero_share: float | None = None  # of all the values
    nan: int = 0
    inf: int = 0
    histogram: tuple[int, ...] | None = None  # counts in equal steps from `min` to `max`


def statistics_of(weights: Weights, names: Collection[str], with_histograms: bool) -> dict[str, Statistics]:
    bins = BINS if with_histograms else 0
    with weights.reader(names) as reader, np.errstate(all="ignore"):
        progress.begin("Measuring", sum(weights.locations[name].size for name in names))
        return {name: _measure(reader.read(name), bins) for name in names}


def non_finite_in(weights: Weights, skipped: Collection[str] = ()) -> dict[str, dict[str, int]]:
    """For each tensor that has any: its counts of "nan" and "inf", and its "size"."""
    names = [n for n, at in weights.locations.items() if n not in skipped and not _is_whole_number(at.dtype)]
    with weights.reader(names) as reader, np.errstate(all="ignore"):
        progress.begin("Scanning", sum(weights.locations[name].size for name in names))
        counts = {name: _count_non_finite(reader.read(name)) for name in names}
    return {name: found for name, found in counts.items() if found["nan"] or found["inf"]}


def spell_non_finite(nan: int, inf: int) -> str:
    return " and ".join([f"{nan:,} NaN"] * bool(nan) + [f"{inf:,} infinite"] * bool(inf))


def _is_whole_number(dtype: str) -> bool:
    return dtype.startswith(("int", "uint", "bool"))


def _pieces(array: Array) -> Iterator[Array]:
    """In a dtype that NumPy computes with quickly."""
    values, is_small_float = array.reshape(-1), array.itemsize < 4 and not _is_whole_number(array.dtype.name)
    dtype = np.float32 if is_small_float else np.uint8 if array.dtype == bool else array.dtype
    for start in range(0, len(values), _PIECE):
        yield values[start : start + _PIECE].astype(dtype, copy=False)


def _count_non_finite(array: Array) -> dict[str, int]:
    nan = inf = 0
    for piece in _pieces(array):
        if others := len(piece) - int(np.count_nonzero(np.isfinite(piece))):
            nans = int(np.count_nonzero(np.isnan(piece)))
            nan, inf = nan + nans, inf + others - nans
    progress.advance(array.nbytes)
    return {"nan": nan, "inf": inf, "size": array.size}


def _measure(array: Array, bins: int) -> Statistics:
    counts = _count_non_finite(array)
    count = array.size - counts["nan"] - counts["inf"]
    found = Statistics(size=array.size, nan=counts["nan"], inf=counts["inf"])

    def finite() -> Iterator[Array]:
        for piece in _pieces(array):
            piece = piece if count == array.size else piece[np.isfinite(piece)]
            if piece.dtype.kind == "c":
                piece = np.minimum(np.abs(piece.astype(np.complex128)), np.finfo(np.float64).max)
            if len(piece):
                yield piece

    if not count:
        return replace(found, zero_share=0.0 if array.size else None)
    low, high, zeros = math.inf, -math.inf, 0
    for piece in finite():
        low, high = min(low, piece.min().item()), max(high, piece.max().item())
        zeros += int(np.count_nonzero(piece == 0))
    found = replace(found, min=low, max=high, zero_share=zeros / array.size)
    if low == high:
        return replace(found, mean=float(low), std=0.0, histogram=(count,) if bins else None)
    if isinstance(low, int):
        # Distances from the least are exact, where two large int64 values can be one float.
        distances = ((piece.astype(np.uint64) - np.uint64(low % 2**64)).astype(float) for piece in finite())
        mean, std, histogram = _spread(distances, 0, high - low, bins)
        return replace(found, mean=low + mean, std=std, histogram=histogram)
    # Scaled by a power of two, no square of a float64 overflows or vanishes.
    power = math.frexp(max(-low, high))[1] if array.itemsize > 4 else 0
    low, high = math.ldexp(low, -power), math.ldexp(high, -power)
    scaled = (np.ldexp(piece, -power) if power else piece.astype(float) for piece in finite())
    mean, std, histogram = _spread(scaled, low, high, bins)
    return replace(found, mean=math.ldexp(mean, power), std=math.ldexp(std, power), histogram=histogram)


def _spread(
    pieces: Iterator[Array], low: float, high: float, bins: int
) -> tuple[float, float, tuple[int, ...] | None]:
    """The mean, the deviation and the histogram. The pieces are float64, and are overwritten."""
    count, mean, squares, histogram = 0, 0.0, 0.0, np.zeros(bins, np.int64)
    for piece in pieces:
        if bins:
            places = ((piece - low) * (bins / (high - low))).astype(np.intp)
            histogram += np.bincount(np.minimum(places, bins - 1), minlength=bins)
        own_mean = float(piece.sum()) / len(piece)
        piece -= own_mean
        # Chan's update: a sum of squares around zero would lose a small deviation to a large mean.
        step, share = own_mean - mean, len(piece) / (count + len(piece))
        squares += float(np.square(piece, out=piece).sum()) + step**2 * count * share
        count, mean = count + len(piece), mean + step * share
    std = min(math.sqrt(squares / count), (high - low) / 2)
    return min(max(mean, low), high), std, tuple(histogram.tolist()) or None
