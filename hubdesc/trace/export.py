"""Turns a Layer and its `input_spec` into a stored graph with signatures."""

from __future__ import annotations

import threading
import warnings
from dataclasses import replace
from typing import Any

import paddle

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import VarSpec
from hubdesc.errors import EncodeError, UnsupportedError, UsageError, warn
from hubdesc.graph.internal_names import renumbered
from hubdesc.graph.program import Graph, Programs
from hubdesc.graph.stored import write_graph
from hubdesc.model import internals
from hubdesc.model.internals import is_from_jit_load
from hubdesc.model.models import open_model
from hubdesc.model.stored_layer import StoredLayer
from hubdesc.model.tensors import dtype_name
from hubdesc.trace.attempts import Attempts
from hubdesc.trace.entries import read_input_spec
from hubdesc.trace.interrupts import Interrupts
from hubdesc.trace.patches.tracing import mixed_precision_off
from hubdesc.trace.python_state import PythonState
from hubdesc.trace.snapshot import Snapshot
from hubdesc.trace.state_check import require_no_state
from hubdesc.trace.trace import TensorNames

# A trace changes what the whole process shares: Paddle's classes, and its current program.
TRACING = threading.RLock()


def export_graph(
    model: Any, input_spec: object, desc: ModuleDesc
) -> tuple[ModuleDesc, StoredGraph, dict[str, Any]]:
    """`desc` with signatures, the graph, and the tensors to store beside those of the state dict.

    The model, its gradients and the random generators are left as they were, on failure too.
    """
    with TRACING:
        return _export(model, input_spec, desc)


def _export(
    model: Any, input_spec: object, desc: ModuleDesc
) -> tuple[ModuleDesc, StoredGraph, dict[str, Any]]:
    if not isinstance(model, paddle.nn.Layer) or not paddle.in_dynamic_mode():
        raise UsageError("input_spec needs a paddle.nn.Layer, in Paddle's dynamic mode")
    if not paddle.get_flags("FLAGS_enable_pir_api")["FLAGS_enable_pir_api"]:
        raise UnsupportedError(
            "a graph cannot be traced with FLAGS_enable_pir_api=0",
            features=["old IR"],
            hint="Unset the flag.",
        )
    view = open_model(model)
    model = view.model  # without a DataParallel around it
    try:
        model.sublayers()
    except RecursionError:
        raise EncodeError(
            f"{type(model).__name__} cannot be traced: a sublayer holds its parent, so eval() never ends",
            hint="Keep the parent in a list or a weakref.",
        ) from None
    entries = read_input_spec(model, input_spec)
    state = {**view.parameters, **{name: t for name, t in view.buffers.items() if name in view.stored}}
    owned = {name: tensor for name, tensor in {**state, **view.buffers}.items() if name not in view.ties}
    names = TensorNames(owned, taken={name.partition(".")[0] for name in (*desc.params, *desc.variables)})
    snapshot, python_state = Snapshot(model), PythonState(model)
    signatures, programs = {}, {}
    with (
        Interrupts() as interrupts,
        internals.global_mode_kept(),
        paddle.enable_grad(),
        mixed_precision_off(),
    ):
        attempts = Attempts(model, snapshot, names, interrupts)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Paddle's, about runs that the user did not ask for
                for entry in entries:
                    signatures[entry.method], programs[entry.method] = attempts.signature(entry)
                require_no_state(attempts.checkers)
                doubts = [*attempts.doubts, *_unkept_modes(model, snapshot)]
        finally:
            interrupts.postpone()
            snapshot.restore()
            python_state.put_back(containers=False)  # what a hook has collected elsewhere stays
    for doubt in dict.fromkeys(doubts):
        warn(doubt)
    graph = write_graph(
        Graph(programs, renumbered({name: view.parameters[name].name for name in desc.params}))
    )
    further = _further_tensors(programs, names, view)
    variables = dict(desc.variables)
    for name, tensor in further.items():
        spec = variables.get(name, VarSpec(stop_gradient=True))
        variables[name] = replace(spec, shape=tuple(tensor.shape), dtype=dtype_name(tensor.dtype))
    default = "forward" if "forward" in signatures else entries[0].method
    return (
        replace(desc, variables=variables, signatures=signatures, default_signature=default),
        graph,
        further,
    )


def _unkept_modes(model: Any, snapshot: Snapshot) -> list[str]:
    """A sublayer that was switched by hand does not stay so: the loaded layer has only two modes."""
    snapshot.restore()
    held = {name: layer for name, layer in model.named_sublayers() if model.training and not layer.training}
    model.train()
    # A loaded layer starts in eval mode, so there it shows no intent.
    loaded = {
        name for name, layer in held.items() if isinstance(layer, StoredLayer) or is_from_jit_load(layer)
    }
    switched = [name for name, layer in held.items() if layer.training and name not in loaded]
    if not switched:
        return []
    subject = f"the sublayer {switched[0]!r} {'and others are' if switched[1:] else 'is'}"
    return [
        f"{subject} in eval mode, but the loaded layer's train() does what the model's train() does: "
        "override train() to keep it so"
    ]


def _further_tensors(programs: Programs, names: TensorNames, view: Any) -> dict[str, Any]:
    """The non-persistable buffers, and whatever else the graph reads that no state dict has."""
    read = {name for modes in programs.values() for program in modes.values() for name in program.tensors}
    return {
        name: tensor
        for name, tensor in names.tensors.items()
        if name not in view.parameters and name not in view.stored
        if (name in view.buffers or name in read) and internals.has_values(tensor)
    }
