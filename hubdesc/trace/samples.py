"""Random inputs for the check of a traced program."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hubdesc.descriptor.specs import TensorSpec
from hubdesc.graph.program import Program, Slot, all_steps, slots_in
from hubdesc.trace.entries import takes_gradient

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
