"""The samples on which a graph is compared with its model: random inputs, and how two outcomes differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubdesc.descriptor.specs import TensorSpec
from hubdesc.graph.program import Program, Slot, all_steps, slots_in
from hubdesc.trace.methods import takes_gradient

# For a dynamic first axis, and for other dynamic axes. The later ones serve models that refuse the earlier.
_SIZES = ((2, 5), (3, 8), (2, 32), (3, 64), (2, 2), (1, 1), (2, 224))
_MOST_OWN_SIZES, _LARGEST_BATCH, _LARGEST_SIZE = 8, 64, 1024
_SMALL, _LARGE = 16, 2**40
_Shapes = tuple[tuple[int, ...], ...]

# Operators that take any integer without harm: these keep its value, compute with it, or reduce it to a flag.
_KEEPING = frozenset(
    {"assign", "cast", "concat", "detach", "flatten", "reshape", "slice", "squeeze", "stack", "transpose"}
    | {"unsqueeze"}
)
_COMPUTING = frozenset(
    {"abs", "add", "bitwise_and", "bitwise_or", "bitwise_xor", "clip", "cumsum", "floor_divide", "max"}
    | {"maximum", "min", "minimum", "multiply", "remainder", "scale", "subtract", "sum", "where"}
)
_ENDING = frozenset(
    {"equal", "greater_equal", "greater_than", "less_equal", "less_than", "not_equal"}
    | {"full_batch_size_like", "full_like", "shape", "shape64"}
)
_OPERANDS = ("x", "y", "input")  # any other argument may be a size or an axis

TOLERANCE = 1e-5  # far below what one cast to float16 costs
MOST_TOLERANCE = 1e-3
_HALF_TOLERANCE = 5e-2
_GRADIENT_TOLERANCE = 5e-2  # only a cut or a wrong path matters here; rounding grows on the way back


def shapes_at(specs: Sequence[TensorSpec], first: int, other: int) -> _Shapes:
    return tuple(
        tuple(size if size != -1 else other if axis else first for axis, size in enumerate(spec.shape))
        for spec in specs
    )


def sample_shapes(specs: Sequence[TensorSpec]) -> list[_Shapes]:
    return list(dict.fromkeys(shapes_at(specs, *sizes) for sizes in _SIZES))


def last_resorts(
    specs: Sequence[TensorSpec], examples: Sequence[Any], program: Program
) -> Iterator[list[np.ndarray]]:
    """For a model that refuses the usual samples: the user's examples, and the sizes that it reshapes to."""
    reshapes = (step for step in all_steps(program.body) if step.operator == "reshape")
    targets = (step.arguments["shape"] for step in reshapes)
    named = (size for shape in targets if isinstance(shape, tuple) for size in shape if isinstance(size, int))
    sizes = [size for size in dict.fromkeys(named) if 1 < size <= _LARGEST_SIZE][:_MOST_OWN_SIZES]
    pairs = [*((size, 32) for size in sizes if size <= _LARGEST_BATCH), *((2, size) for size in sizes)]
    has_examples = any(example is not None for example in examples)
    for shapes in dict.fromkeys(shapes_at(specs, *pair) for pair in (*_SIZES * has_examples, *pairs)):
        arrays = draw(specs, shapes, [2] * len(specs), positive=True)
        yield [
            array if example is None else example.astype(array.dtype.name).numpy()
            for array, example in zip(arrays, examples, strict=True)
        ]


def draw(
    specs: Sequence[TensorSpec], shapes: _Shapes, limits: Sequence[int], positive: bool
) -> list[np.ndarray]:
    """Each integer is below its input's limit. The same arguments give the same arrays."""
    generator = np.random.default_rng(0)
    arrays = []
    for spec, shape, limit in zip(specs, shapes, limits, strict=True):
        if takes_gradient(spec):
            arrays.append(np.asarray(generator.uniform(0.05 if positive else -1, 1, shape), np.float32))
        elif limit > 2:
            small = generator.integers(0, min(limit, _SMALL), shape)
            large = generator.integers(limit // 2, limit, shape)
            arrays.append(np.where(np.arange(np.size(small)).reshape(shape) % 2, small, large))
        else:
            # 0 and 1 are valid ids, labels and masks. A vector may hold lengths; a mask must leave some.
            arrays.append(np.asarray(generator.integers(0 if len(shape) > 1 else 1, 2, shape)))
            if len(shape) > 1:
                arrays[-1][..., :1] = 1
    return arrays


def integer_limits(specs: Sequence[TensorSpec], program: Program, tensors: Mapping[str, Any]) -> list[int]:
    """How large each input's integers may be drawn. As an index or a size, one could crash Paddle."""
    rows = {slot: tensors[name].shape[0] for name, slot in program.tensors.items() if tensors[name].shape}
    return [
        min(_LARGE, int(np.iinfo(spec.dtype).max), *_limits(program, slot, rows))
        if "int" in spec.dtype and "mask" not in f"{spec.name} {spec.alias}".lower()
        else 2
        for spec, slot in zip(specs, program.body.inputs, strict=True)
    ]


def _limits(program: Program, source: int, rows: Mapping[int, int]) -> Iterator[int]:
    """A limit for each step that cannot take every integer from `source`."""
    kept, computed, floats = {source}, set[int](), set[int]()
    for step in all_steps(program.body):
        read = set(slots_in(step.arguments.values()))
        dtype = str(step.arguments.get("dtype")) if step.operator == "cast" else ""
        if step.blocks or (read & floats and "int" in dtype):
            yield 2
        if read & floats:
            floats.update(step.results)
        integers = (read & kept) | (read & computed)
        if not integers or step.operator in _ENDING or dtype == "bool":
            continue
        others = slots_in(argument for name, argument in step.arguments.items() if name not in _OPERANDS)
        if step.operator == "embedding" and isinstance(table := step.arguments["weight"], Slot):
            yield rows.get(table.index, 2) if integers <= kept else 2
        elif integers.intersection(others) or step.operator not in _KEEPING | _COMPUTING:
            yield 2
        elif dtype and "int" not in dtype:
            floats.update(step.results)
            yield _SMALL  # the sine of a large one would be all rounding
        else:
            (kept if step.operator in _KEEPING and integers <= kept else computed).update(step.results)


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
    if np.isfinite(largest := np.max(sizes, initial=0)):  # many times as fast as with `where`
        return float(largest)
    return float(np.max(sizes, initial=0, where=np.isfinite(sizes)))
