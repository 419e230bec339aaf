"""What one run of a model or a graph gave, and how two such runs differ."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

TOLERANCE = 1e-5  # far below what one cast to float16 costs
MOST_TOLERANCE = 1e-3
_HALF_TOLERANCE = 5e-2
_GRADIENT_TOLERANCE = 5e-2  # only a cut or a wrong path matters here; rounding grows on the way back


@dataclass
class Outcome:
    outputs: list[np.ndarray]
    written: dict[str, np.ndarray]
    gradients: dict[str, np.ndarray] | None  # None where they were not taken


def differences(expected: Outcome, actual: Outcome, tolerance: float) -> Iterator[str]:
    if len(expected.outputs) != len(actual.outputs):
        yield f"the model returns {len(expected.outputs)} tensors and the graph {len(actual.outputs)}"
        return
    for i, (wanted, got) in enumerate(zip(expected.outputs, actual.outputs, strict=True)):
        if problem := difference(wanted, got, tolerance):
            yield f"output {i} {problem}"
    for name in {**expected.written, **actual.written}:
        if name not in expected.written or name not in actual.written:
            yield f"only the {'model' if name in expected.written else 'graph'} updates {name}"
        elif problem := difference(expected.written[name], actual.written[name], tolerance):
            yield f"the update of {name} {problem}"
    if expected.gradients is not None and actual.gradients is None:
        yield "only the model can be differentiated"
    elif expected.gradients is not None and actual.gradients is not None:
        # A gradient that should be zero is rounding noise, which need not match.
        noise = 1e-4 * max(map(_largest, expected.gradients.values()), default=0)
        for name in {**expected.gradients, **actual.gradients}:
            wanted, got = (
                _wide(side.get(name, np.zeros(()))) for side in (expected.gradients, actual.gradients)
            )
            with np.errstate(invalid="ignore"):
                if _largest(wanted - got) > _GRADIENT_TOLERANCE * _largest(wanted) + noise:
                    yield f"the gradient of {name} differs"


def tolerance_for(expected: Outcome, disturbed: Outcome) -> float:
    """What to allow a model whose results move this far when its last bits are disturbed."""
    pairs = [
        *zip(expected.outputs, disturbed.outputs, strict=False),
        *((array, disturbed.written.get(name, array)) for name, array in expected.written.items()),
    ]
    errors = (_error(a, b) for a, b in pairs if a.shape == b.shape and a.dtype.kind not in "biu")
    return min(TOLERANCE + 8 * max(errors, default=0), MOST_TOLERANCE)


def lost_precision(expected: Outcome, actual: Outcome) -> bool:
    pairs = zip(expected.outputs, actual.outputs, strict=True)
    return any(wanted.dtype == np.float64 and _error(wanted, got) > 1e-11 for wanted, got in pairs)


def difference(wanted: np.ndarray, got: np.ndarray, tolerance: float) -> str | None:
    if wanted.shape != got.shape:
        return f"has shape {list(wanted.shape)} in the model and {list(got.shape)} in the graph"
    if wanted.dtype != got.dtype and not (wanted.ndim == 0 and wanted.dtype.kind == got.dtype.kind == "i"):
        return f"is {wanted.dtype} in the model and {got.dtype} in the graph"
    if wanted.dtype.kind in "biu":
        other = wanted != got
        return (
            f"differs: {wanted[other][0]} in the model, {got[other][0]} in the graph" if other.any() else None
        )
    error = _error(wanted, got)
    is_close = error <= (_HALF_TOLERANCE if wanted.itemsize == 2 else tolerance)
    return None if is_close else f"differs, by {error:.1g} times its size"


def _error(wanted: np.ndarray, got: np.ndarray) -> float:
    """The largest difference, relative to the element plus a typical one."""
    wanted, got = _wide(wanted), _wide(got)
    sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
    typical = float(np.median(sizes)) if sizes.size else 1e-6  # not the largest, which may be a mask's -1e9
    other = (wanted != got) & ~(np.isnan(wanted) & np.isnan(got))
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.abs(got[other] - wanted[other]) / (np.abs(wanted[other]) + typical)
    return float(np.max(np.where(np.isnan(errors), np.inf, errors), initial=0))


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.itemsize == 2 else array


def _largest(array: np.ndarray) -> float:
    sizes = np.abs(_wide(array))
    return float(np.max(sizes, initial=0, where=np.isfinite(sizes)))
