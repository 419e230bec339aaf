"""A program that Paddle has traced, read into plain data and lowered."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import paddle

from hubdesc.errors import UnsupportedError, bullets
from hubdesc.graph.pir.lowering import lower
from hubdesc.graph.pir.source import POINT, Operation, Region, Value
from hubdesc.graph.program import Program
from hubdesc.model.tensors import dtype_name


class RefusedOperatorsError(UnsupportedError):
    """`callstack` has the lines of Paddle's record of where the first of them was called."""

    callstack: Sequence[str] = ()


def lower_traced(
    pir: Any,
    inputs: Sequence[tuple[Any, bool]],
    outputs: Sequence[Any],
    stored: Mapping[str, tuple[Any, bool]],
    points: Mapping[str, Any] | None = None,
    corrections: Mapping[int, Mapping[str, Any]] | None = None,
) -> Program:
    """Each input and stored tensor is a PIR value, and whether it took gradients before the model ran.

    A point is the result of a `paddle.assign` that nothing reads. `corrections` replace arguments of the
    operation whose first result has that id.
    """
    reader = _Reader({marker.id: name for name, marker in (points or {}).items()}, corrections or {})
    program, refused = lower(
        reader.region(pir.global_block()),
        [(reader.value(value), learns) for value, learns in inputs],
        list(map(reader.value, outputs)),
        {name: (reader.value(value), learns) for name, (value, learns) in stored.items()},
    )
    if refused:
        error = RefusedOperatorsError(
            f"the model uses operators that a stored graph may not hold:{bullets(sorted(refused))}",
            features=sorted(refused),
            hint="A graph only computes tensors: it cannot print, run Python or touch files or the network.",
        )
        error.callstack = next(iter(refused.values())).attributes.get("op_callstack", ())
        raise error
    return program


class _Reader:
    def __init__(self, points: Mapping[int, str], corrections: Mapping[int, Mapping[str, Any]]) -> None:
        self._points, self._corrections = points, corrections
        self._values: dict[int, Value] = {}

    def value(self, traced: Any) -> Value:
        if not traced.initialized():  # a result that the operator leaves out
            return Value()
        if traced.id not in self._values:
            value = self._values[traced.id] = Value(stop_gradient=traced.stop_gradient)
            if traced.is_dense_tensor_type():
                value.shape, value.dtype = (
                    tuple(max(size, -1) for size in traced.shape),
                    dtype_name(traced.dtype),
                )
        return self._values[traced.id]

    def region(self, block: Any) -> Region:
        return Region(list(map(self.value, block.args())), list(map(self._operation, block.ops)))

    def _operation(self, op: Any) -> Operation:
        operands = [self.value(value) if value.initialized() else None for value in op.operands_source()]
        results = op.results()
        key = results[0].id if results and results[0].initialized() else -1
        if key in self._points:
            return Operation(POINT, operands[:1], {"name": self._points[key]})
        try:
            name, attributes = op.name(), op.attrs()
        except NotImplementedError:  # Paddle cannot hand this attribute to Python
            name, attributes = f"{op.name()} with a complex constant", {}
        return Operation(
            name,
            operands,
            {name: self._plain(item) for name, item in attributes.items()},
            list(map(self.value, results)),
            list(map(self.region, op.blocks())),
            {name: self._plain(item) for name, item in self._corrections.get(key, {}).items()},
        )

    def _plain(self, item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [self.value(each) if isinstance(each, paddle.pir.Value) else each for each in item]
        if isinstance(item, paddle.pir.Value):
            return self.value(item)
        return dtype_name(item) if isinstance(item, paddle.dtype) else item
