"""Traces one method of a model, in one mode, to a `Program`."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import paddle

from hubdesc.descriptor.specs import TensorSpec
from hubdesc.errors import EncodeError, UnsupportedError, bullets
from hubdesc.graph.pir.lowering import lower
from hubdesc.graph.pir.source import POINT, Operation, Region, Value
from hubdesc.graph.program import Program
from hubdesc.model.tensors import dtype_name
from hubdesc.run.internals import operator_dtype
from hubdesc.trace.methods import Entry, alias_of, is_dense, results_copied, split_result, takes_gradient
from hubdesc.trace.model_state import PythonState, Snapshot
from hubdesc.trace.patches.operators import OPERATOR, Corrections
from hubdesc.trace.patches.recording import Recording, hide_static_methods
from hubdesc.trace.patches.rewriting import Rewriter
from hubdesc.trace.refusals import called_at, defined_at, refusal, was_caught_by_the_model


class Traced:
    """The model that is traced, as it was at first, and its tensors by name."""

    def __init__(self, model: Any, owned: dict[str, Any], taken: Collection[str], is_served: bool) -> None:
        self.is_served = is_served  # it will never train, so only the results of eval mode count
        self.model, self.snapshot, self.tensors = model, Snapshot(model), dict(owned)
        self._names = {id(tensor): name for name, tensor in reversed(owned.items())}
        names = (f"_constant_{i}" for i in itertools.count())
        self._unused = (name for name in names if name not in owned and name not in taken)
        self._python_state = PythonState(model)
        self.named_beside_tensor = self._python_state.named_beside_tensor

    def python_state(self) -> PythonState:
        if not self._python_state.is_current():
            self._python_state = PythonState(self.model)
        return self._python_state

    def name_of(self, tensor: Any) -> str:
        """Tensors that a graph reads and the model does not own are named as they are met."""
        if id(tensor) not in self._names:
            name = next(self._unused)
            self._names[id(tensor)], self.tensors[name] = name, tensor
        return self._names[id(tensor)]

    def enter_mode(self, mode: str, keep_frozen: Iterable[str] = ()) -> None:
        """Switch as the user would, then unfreeze, so that only the model's own code cuts gradients."""
        for layer in self.snapshot.layers:
            hide_static_methods(layer)
        kept = {id(self.tensors[name]) for name in keep_frozen}
        frozen = [
            p for p in self.model.parameters() if can_learn(p) and p.stop_gradient and id(p) not in kept
        ]
        self.model.train() if mode == "train" else self.model.eval()
        for parameter in frozen:
            parameter.stop_gradient = False


def can_learn(tensor: Any) -> bool:
    """Whether the tensor takes gradients now, or is a parameter that a user could unfreeze."""
    is_parameter = hasattr(tensor, "trainable") and (tensor.is_floating_point() or tensor.is_complex())
    return is_parameter or not tensor.stop_gradient


def trace(
    traced: Traced, entry: Entry, mode: str, rewriter: Rewriter | None
) -> tuple[Program, tuple[TensorSpec, ...]]:
    """The program and its outputs. The model is left for the caller to restore.

    Only a `rewriter` keeps branches and loops on tensors.
    """
    traced.snapshot.restore()
    traced.enter_mode(mode)
    recording, method = Recording(), entry.target(traced.model)
    opening = f"{entry.subject} cannot be traced in {mode} mode: "
    try:
        with (
            recording.active(traced.snapshot.layers, rewriter, traced.named_beside_tensor),
            results_copied(traced.model) as points,
        ):
            inputs = [
                recording.new_input(spec.shape, operator_dtype(spec.dtype), not takes_gradient(spec))
                for spec in entry.inputs
            ]
            leaves, returns = split_result(entry.call(traced.model, inputs, rewriter))
            outputs = [recording.value_of(leaf) for _, leaf in leaves]
        # The model has then taken a way that it does not take outside a trace.
        if hidden := next(filter(was_caught_by_the_model, recording.failures), None):
            raise hidden
    except (MemoryError, UnsupportedError):
        raise
    except Exception as error:
        raise refusal(opening, method, error) from error
    aliases = [alias_of(path) for path, _ in leaves]
    if problem := _why_no_outputs(aliases, outputs):
        raise EncodeError(
            f"{opening}{problem}{defined_at(method)}",
            hint="An entry point returns tensors only. Save a method that leaves out the rest.",
        )
    read = _Reader({marker.id: name for name, marker in points.items()}, recording.corrections)
    program, refused = lower(
        read.region(recording.program.global_block()),
        [(read.value(value), takes_gradient(spec)) for value, spec in zip(inputs, entry.inputs, strict=True)],
        results := list(map(read.value, outputs)),
        {traced.name_of(t): (read.value(value), can_learn(t)) for t, value in recording.tensors.values()},
    )
    if refused:
        place = called_at(next(iter(refused.values())).attributes.get("op_callstack", ()))
        raise UnsupportedError(
            f"{opening}the model uses operators that a stored graph may not hold:{bullets(sorted(refused))}"
            + (place or defined_at(method)),
            features=sorted(refused),
            hint="A graph only computes tensors: it cannot print, run Python or touch files or the network.",
        )
    specs = (
        TensorSpec(f"output_{i}", alias, result.shape or (), result.dtype or "")
        for i, (alias, result) in enumerate(zip(aliases, results, strict=True))
    )
    return replace(program, takes=entry.takes, returns=returns), tuple(specs)


def _why_no_outputs(aliases: list[str], outputs: list[Any]) -> str | None:
    for i, (alias, value) in enumerate(zip(aliases, outputs, strict=True)):
        if not is_dense(value):
            kind = "a list of varying length" if isinstance(value, paddle.pir.Value) else type(value).__name__
            return f"its output {alias or i} is {kind}"
    return None if outputs else "it returns no tensor"


class _Reader:
    """Reads Paddle's program into plain data. A point is the result of an `assign` that nothing reads."""

    def __init__(self, points: Mapping[int, str], corrections: Corrections) -> None:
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
        corrections = {name: self._plain(item) for name, item in self._corrections.get(key, {}).items()}
        if whole := corrections.pop(OPERATOR, None):
            settings = {name: item for name, item in corrections.items() if isinstance(item, int | float)}
            operands = [item for name, item in corrections.items() if name not in settings]
            return Operation(f"pd_op.{whole}", operands, settings, [self.value(results[0])])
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
            corrections,
        )

    def _plain(self, item: Any) -> Any:
        if isinstance(item, list | tuple):
            if item and type(item[0]) is str:  # such as the long call stack
                return item
            return [self.value(each) if isinstance(each, paddle.pir.Value) else each for each in item]
        if isinstance(item, paddle.pir.Value):
            return self.value(item)
        return dtype_name(item) if isinstance(item, paddle.dtype) else item
