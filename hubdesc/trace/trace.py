"""Traces one method of a model, in one mode, to a `Program`."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import paddle

from hubdesc.descriptor.specs import TensorSpec
from hubdesc.errors import EncodeError, UnsupportedError
from hubdesc.graph.program import Program
from hubdesc.model.tensors import dtype_name
from hubdesc.run.internals import operator_dtype
from hubdesc.trace.entries import Entry, takes_gradient
from hubdesc.trace.patches import tracing
from hubdesc.trace.patches.rewriting import Rewriter, recompute_inlined
from hubdesc.trace.patches.traced_values import failed_conversions
from hubdesc.trace.reading import RefusedOperatorsError, lower_traced
from hubdesc.trace.refusals import called_at, defined_at, refusal, was_caught_by_the_model
from hubdesc.trace.results import alias_of, is_dense, results_copied, split_result


class TensorNames:
    """The model's tensors by name. Tensors that a graph reads and the model does not own are named as met."""

    def __init__(self, owned: dict[str, Any], taken: Collection[str]) -> None:
        self.tensors = dict(owned)
        self._names = {id(tensor): name for name, tensor in reversed(owned.items())}
        names = (f"_constant_{i}" for i in itertools.count())
        self._unused = (name for name in names if name not in owned and name not in taken)

    def name_of(self, tensor: Any) -> str:
        if id(tensor) not in self._names:
            name = next(self._unused)
            self._names[id(tensor)], self.tensors[name] = name, tensor
        return self._names[id(tensor)]


def enter_mode(model: Any, layers: Iterable[Any], mode: str, keep_frozen: Iterable[Any] = ()) -> None:
    """Switch as the user would, then unfreeze, so that only the model's own code cuts gradients."""
    for layer in layers:
        tracing.hide_static_methods(layer)
    kept = set(map(id, keep_frozen))
    frozen = [p for p in model.parameters() if can_learn(p) and p.stop_gradient and id(p) not in kept]
    model.train() if mode == "train" else model.eval()
    for parameter in frozen:
        parameter.stop_gradient = False


def can_learn(tensor: Any) -> bool:
    """Whether the tensor takes gradients now, or is a parameter that a user could unfreeze."""
    is_parameter = hasattr(tensor, "trainable") and (tensor.is_floating_point() or tensor.is_complex())
    return is_parameter or not tensor.stop_gradient


def trace(
    model: Any, layers: list[Any], entry: Entry, mode: str, names: TensorNames, rewriter: Rewriter | None
) -> tuple[Program, tuple[TensorSpec, ...]]:
    """The program and its outputs. The model is in `mode` already, and is left for the caller to restore.

    Only a `rewriter` keeps branches and loops on tensors.
    """
    recording, method = tracing.Recording(), entry.target(model)
    try:
        with (
            recording.active(layers),
            rewriter.active() if rewriter else nullcontext(),
            recompute_inlined(rewriter),
            results_copied(model) as points,
            failed_conversions() as failures,
        ):
            inputs = [
                recording.new_input(
                    spec.shape, operator_dtype(spec.dtype), not takes_gradient(spec)
                )
                for spec in entry.inputs
            ]
            leaves, returns = split_result(entry.call(model, inputs, rewriter))
            outputs = [recording.value_of(leaf) for _, leaf in leaves]
        # The model has then taken a way that it does not take outside a trace.
        if hidden := next(filter(was_caught_by_the_model, failures), None):
            raise hidden
    except (MemoryError, UnsupportedError):
        raise
    except Exception as error:
        raise refusal(entry.subject, mode, method, error) from error
    aliases = [alias_of(path) for path, _ in leaves]
    if problem := _why_no_outputs(aliases, outputs):
        raise EncodeError(
            f"{entry.subject} cannot be traced in {mode} mode: {problem}{defined_at(method)}",
            hint="A signature returns tensors only. Save a method that leaves out the rest.",
        )
    sources = [(value, takes_gradient(spec)) for value, spec in zip(inputs, entry.inputs, strict=True)]
    stored = {
        names.name_of(tensor): (value, can_learn(tensor)) for tensor, value in recording.tensors.values()
    }
    try:
        program = lower_traced(recording.program, sources, outputs, stored, points, recording.corrections)
    except RefusedOperatorsError as error:
        place = called_at(error.callstack) or defined_at(method)
        raise UnsupportedError(
            f"{entry.subject} cannot be traced in {mode} mode: {error.problem}{place}",
            features=error.features,
            hint=error.hint,
        ) from None
    specs = (
        TensorSpec(
            f"output_{i}", alias, tuple(max(size, -1) for size in value.shape), dtype_name(value.dtype)
        )
        for i, (alias, value) in enumerate(zip(aliases, outputs, strict=True))
    )
    return replace(program, takes=entry.takes, returns=returns), tuple(specs)


def _why_no_outputs(aliases: list[str], outputs: list[Any]) -> str | None:
    for i, (alias, value) in enumerate(zip(aliases, outputs, strict=True)):
        if not is_dense(value):
            kind = "a list of varying length" if isinstance(value, paddle.pir.Value) else type(value).__name__
            return f"its output {alias or i} is {kind}"
    return None if outputs else "it returns no tensor"
