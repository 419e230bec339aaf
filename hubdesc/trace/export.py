"""Turns a Layer and its `input_spec` into a stored graph with signatures."""

from __future__ import annotations

import contextlib
import gc
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import paddle

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import Signature, TensorSpec, VarSpec
from hubdesc.errors import EncodeError, UnsupportedError, UsageError, warn
from hubdesc.graph.conventions import as_computed_by
from hubdesc.graph.internal_names import renumbered
from hubdesc.graph.program import MODES, Block, Graph, Program, Programs
from hubdesc.graph.stored import read_stored, write_graph
from hubdesc.model import internals
from hubdesc.model.internals import is_from_jit_load
from hubdesc.model.models import open_model
from hubdesc.model.stored_layer import StoredLayer
from hubdesc.model.tensors import dtype_name
from hubdesc.run.kernels.common import RELEASE
from hubdesc.trace.check import Checker
from hubdesc.trace.interrupts import Interrupts
from hubdesc.trace.methods import Entry, read_input_spec
from hubdesc.trace.model_state import Snapshot
from hubdesc.trace.patches import require_known_paddle
from hubdesc.trace.patches.recording import mixed_precision_off
from hubdesc.trace.patches.rewriting import Rewriter
from hubdesc.trace.patches.values import EndlessIteration
from hubdesc.trace.refusals import in_brief, raised_at
from hubdesc.trace.state_check import require_no_state
from hubdesc.trace.trace import Traced, trace

# A trace changes what the whole process shares: Paddle's classes, and its current program.
TRACING = threading.RLock()
_MOST_SPARED = 2


@contextlib.contextmanager
def _without_full_collections() -> Iterator[None]:
    """A trace makes so many objects that Python would search all of Paddle for garbage, time and again."""
    thresholds = gc.get_threshold()
    try:
        gc.set_threshold(*thresholds[:2], 2**30)
        yield
    finally:
        gc.set_threshold(*thresholds)


@_without_full_collections()
def export_graph(
    model: Any, input_spec: object, desc: ModuleDesc, is_served: bool = False
) -> tuple[ModuleDesc, StoredGraph, dict[str, Any]]:
    """`desc` with signatures, the graph, and the tensors to store beside those of the state dict.

    The model, its gradients and the random generators are left as they were, on failure too.
    If it `is_served`, eval mode stands for train mode too. The caller holds `TRACING`.
    """
    require_known_paddle()
    if not isinstance(model, paddle.nn.Layer) or not paddle.in_dynamic_mode():
        raise UsageError(
            "input_spec needs a paddle.nn.Layer, in Paddle's dynamic mode",
            hint="Leave out input_spec for a Program. For a Layer, call paddle.disable_static().",
        )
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
    taken = {name.partition(".")[0] for name in (*desc.params, *desc.variables)}
    traced = Traced(model, owned, taken, is_served)
    python_state, interrupts = traced.python_state(), Interrupts()
    signatures, programs = {}, {}
    with (
        interrupts.active(),
        internals.global_mode_kept(),
        paddle.enable_grad(),
        mixed_precision_off(),
    ):
        search = _Search(traced, interrupts)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Paddle's, about runs that the user did not ask for
                for entry in entries:
                    signatures[entry.method], programs[entry.method] = search.signature(entry)
                require_no_state(search.checkers)
                doubts = [*search.doubts, *(() if is_served else _unkept_modes(model, traced.snapshot))]
        finally:
            interrupts.postpone()
            traced.snapshot.restore()
            python_state.put_back(containers=False)  # what a hook has collected elsewhere stays
    for doubt in dict.fromkeys(doubts):
        warn(doubt)
    graph = write_graph(
        Graph(programs, renumbered({name: view.parameters[name].name for name in desc.params}))
    )
    further = _further_tensors(programs, traced, view)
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


@dataclass
class _Search:
    """Finds a method's program in each mode. Of the ways to trace it, the check decides which is right."""

    traced: Traced
    interrupts: Interrupts
    rewriter: Rewriter = field(default_factory=Rewriter)
    doubts: list[str] = field(default_factory=list)
    checkers: list[Checker] = field(default_factory=list)  # of the programs that passed

    def signature(self, entry: Entry) -> tuple[Signature, dict[str, Program]]:
        try:
            evaluating, outputs = self._program(entry, "eval")
        except EncodeError as error:
            own, cause = self._models_error(entry, "eval"), error.__cause__
            if own is None or cause is None or (type(own), raised_at(own)) != (type(cause), raised_at(cause)):
                raise
            raise EncodeError(
                f"{entry.subject} fails on the inputs of input_spec, traced or not: {in_brief(own)}"
                + raised_at(own),
                hint="Check their number, shapes and dtypes.",
            ) from own
        try:
            training = evaluating if self.traced.is_served else self._program(entry, "train")[0]
        except (EncodeError, UnsupportedError):
            if (own := self._models_error(entry, "train")) is None:
                raise
            training = self._without_training(entry, own)
        return Signature(inputs=entry.inputs, outputs=outputs), {"eval": evaluating, "train": training}

    def _program(self, entry: Entry, mode: str) -> tuple[Program, tuple[TensorSpec, ...]]:
        errors: list[EncodeError] = []
        rewriter: Rewriter | None = self.rewriter
        while True:
            try:
                return self._checked(entry, mode, rewriter)
            except EncodeError as error:
                errors.append(error)
            except UnsupportedError:
                if not errors:
                    raise
                break
            cause = errors[-1].__cause__
            if rewriter is None or isinstance(cause, EndlessIteration):
                break
            # The rewriting may be at fault: spare the function that failed, and at last all of them.
            rewriter = rewriter.sparing_suspect(cause) if len(errors) <= _MOST_SPARED else None
        raise errors[0]

    def _checked(
        self, entry: Entry, mode: str, rewriter: Rewriter | None
    ) -> tuple[Program, tuple[TensorSpec, ...]]:
        self.interrupts.check()
        program, outputs = trace(self.traced, entry, mode, rewriter)
        program = as_computed_by(RELEASE, program)
        self.interrupts.check()
        checker = Checker(self.traced, entry, mode)
        stored = write_graph(Graph({entry.method: dict.fromkeys(MODES, program)}))
        checker.check(read_stored(stored).programs[entry.method][mode])  # as a reader will get it
        self.doubts += checker.doubts
        self.checkers.append(checker)
        return program, outputs

    def _models_error(self, entry: Entry, mode: str) -> Exception | None:
        self.interrupts.check()
        known = [arrays for each in self.checkers if each.entry is entry for arrays in each.samples[:1]]
        return Checker(self.traced, entry, mode).error_without_tracing(known)

    def _without_training(self, entry: Entry, error: Exception) -> Program:
        """A detector, say, needs labels in train mode. What runs before it raises can still be cut out."""
        self.doubts.append(
            f"{entry.subject} does not run in train mode on the inputs of input_spec, so neither will the "
            f"loaded layer ({in_brief(error)})"
        )
        try:
            program = self._program(replace(entry, until_error=True), "train")[0]
        except (EncodeError, UnsupportedError):
            program = Program(Block(tuple(range(len(entry.inputs))), (), ()), {}, {})
        reason = f"{type(error).__name__}: {error}" if isinstance(error, KeyError) else type(error).__name__
        body = replace(program.body, outputs=())
        return replace(program, body=body, takes=entry.takes, returns=None, refusal=reason)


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


def _further_tensors(programs: Programs, traced: Traced, view: Any) -> dict[str, Any]:
    """The non-persistable buffers, and whatever else the graph reads that no state dict has."""
    read = {name for modes in programs.values() for program in modes.values() for name in program.tensors}
    return {
        name: tensor
        for name, tensor in traced.tensors.items()
        if name not in view.parameters and name not in view.stored
        if (name in view.buffers or name in read) and internals.has_values(tensor)
    }
