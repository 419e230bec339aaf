"""Traces one method of a model, in one mode, to a `Program`."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import paddle

from hubdesc.descriptor.specs import TensorSpec
from hubdesc.errors import EncodeError, HubDescError
from hubdesc.graphs.pir.entries import Entry, call_method, flatten_result
from hubdesc.live.compat import tracing
from hubdesc.live.tensors import dtype_name
from hubdesc.programs.pir.lower import lower_program
from hubdesc.programs.pir.program import Program


class TensorNames:
    """The model's tensors by name. Tensors that a graph reads and the model does not own are named as met."""

    def __init__(self, owned: dict[str, Any], taken: Collection[str]) -> None:
        self.tensors = dict(owned)
        self._taken = taken
        self._names = {id(tensor): name for name, tensor in reversed(owned.items())}

    def name_of(self, tensor: Any) -> str:
        if id(tensor) not in self._names:
            candidates = (f"_constant_{i}" for i in range(len(self.tensors) + len(self._taken) + 1))
            name = next(name for name in candidates if name not in self.tensors and name not in self._taken)
            self._names[id(tensor)], self.tensors[name] = name, tensor
        return self._names[id(tensor)]


class _Caller(paddle.nn.Layer):
    """Takes the place of the model in `to_static`, which would otherwise keep the model's own method."""

    def __init__(self, model: Any, method: str) -> None:
        super().__init__()
        self.model, self.method = model, method

    def forward(self, inputs: list[Any]) -> dict[str, Any]:
        return {"result": call_method(self.model, self.method, inputs)}


def enter_mode(model: Any, layers: Iterable[Any], mode: str, keep_frozen: Iterable[Any] = ()) -> None:
    """Switch as the user would, then unfreeze, so that only the model's own code cuts gradients."""
    for layer in layers:
        _unwrap_static_methods(layer)
    kept = set(map(id, keep_frozen))
    frozen = [p for p in model.parameters() if can_learn(p) and p.stop_gradient and id(p) not in kept]
    model.train() if mode == "train" else model.eval()
    for parameter in frozen:
        parameter.stop_gradient = False


def can_learn(tensor: Any) -> bool:
    """Whether the tensor takes gradients now, or is a parameter that a user could unfreeze."""
    is_parameter = hasattr(tensor, "trainable") and (tensor.is_floating_point() or tensor.is_complex())
    return is_parameter or not tensor.stop_gradient


def _unwrap_static_methods(layer: Any) -> None:
    """A method under `to_static` has its own input_spec and cache, and may not trace at all."""
    for owner in (layer, *type(layer).__mro__):
        for name, method in list(vars(owner).items()):
            if tracing.eager_method(method) and (eager := tracing.eager_method(getattr(layer, name))):
                vars(layer)[name] = eager


def trace(model: Any, entry: Entry, mode: str, names: TensorNames) -> tuple[Program, tuple[TensorSpec, ...]]:
    """The program and its outputs. The model is in `mode` already, and is left for the caller to restore."""
    subject = f"{type(model).__name__}.{entry.method}"
    specs = [
        paddle.static.InputSpec(spec.shape, spec.dtype, f"input_{i}", stop_gradient=not takes_gradient(spec))
        for i, spec in enumerate(entry.inputs)
    ]
    try:
        traced = tracing.trace_to_pir(_Caller(model, entry.method), specs)
    except (HubDescError, MemoryError):
        raise
    except Exception as error:
        raise EncodeError(
            f"{subject} cannot be traced in {mode} mode: {type(error).__name__}: {str(error).strip()}",
            hint="A graph holds Paddle operators only: Python and NumPy see neither a tensor's values nor "
            "its dynamic sizes. Without input_spec, the model is saved without a graph.",
        ) from error
    outputs = list(flatten_result(traced.result))
    for i, (alias, value) in enumerate(outputs or [("", traced.result)]):
        if isinstance(value, paddle.Tensor | paddle.pir.Value) and not _is_dense_value(value):
            kind = "a tensor that no operator computes, or a list of varying length"
        else:
            kind = "" if _is_dense_value(value) else type(value).__name__
        if kind:
            raise EncodeError(
                f"{subject} cannot be traced in {mode} mode: its output {alias or i} is {kind}",
                hint="A signature returns tensors only. Save a method that leaves out the rest.",
            )
    # Paddle lists the tensors by names that depend on the process; their place in the program does not.
    places = {
        op.result(0).id: i for i, op in enumerate(traced.program.global_block().ops) if op.num_results()
    }
    used = sorted(traced.tensors, key=lambda pair: -places[pair[1].id])
    stored = {names.name_of(tensor): (value, can_learn(tensor)) for tensor, value in used}
    inputs = [(value, takes_gradient(spec)) for value, spec in zip(traced.inputs, entry.inputs, strict=True)]
    program = lower_program(traced.program, inputs, [value for _, value in outputs], stored)
    return program, tuple(
        TensorSpec(
            f"output_{i}", alias, tuple(max(size, -1) for size in value.shape), dtype_name(value.dtype)
        )
        for i, (alias, value) in enumerate(outputs)
    )


def takes_gradient(spec: TensorSpec) -> bool:
    return spec.dtype.startswith(("float", "bfloat", "complex"))


def _is_dense_value(value: Any) -> bool:
    return isinstance(value, paddle.pir.Value) and value.is_dense_tensor_type()
