"""A graph as a Layer."""

from __future__ import annotations

import functools
import inspect
import keyword
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from types import FrameType, MethodType
from typing import Any

import paddle

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import Signature, stored_tensors
from hubdesc.errors import (
    EncodeError,
    HubDescError,
    MissingKeyError,
    UnsupportedError,
    UsageError,
    bullets,
    warn,
)
from hubdesc.graph import modes, stops
from hubdesc.graph.program import Graph, filled
from hubdesc.graph.reading import default_signature, unsupported_in
from hubdesc.graph.stored import write_graph
from hubdesc.model.stored_layer import StoredLayer
from hubdesc.model.tensors import Array
from hubdesc.ragged import Ragged
from hubdesc.run.binding import Takes, argument_labels, bind, checked
from hubdesc.run.internals import NormsSpared, keep_failing_program, set_plainly
from hubdesc.run.kernels.common import dense
from hubdesc.run.runner import Runner, require_kernels
from hubdesc.values.registry import Registry

_NO_SIGNATURE = Signature()
_CALLERS_SEARCHED = 12
_LEARNING = ("float", "bfloat", "complex")


class _Forward:
    """`GraphLayer._call`, showing the default signature's inputs as named arguments.

    `paddle.jit.save` matches `input_spec` with the arguments that it finds by inspection, and takes
    `*inputs` for none.
    """

    def __get__(self, layer: GraphLayer | None, owner: type | None = None) -> Callable[..., Any]:
        if layer is None:
            return GraphLayer._call
        default = default_signature(layer.origin)
        inputs = layer.origin.signatures.get(default, _NO_SIGNATURE).inputs
        return MethodType(_forward_taking(tuple(argument_labels(inputs, layer._takes(default)))), layer)


@functools.lru_cache(maxsize=256)
def _forward_taking(labels: tuple[str, ...]) -> Callable[..., Any]:
    def forward(self: GraphLayer, /, *inputs: Any, **named: Any) -> Any:
        return GraphLayer._call(self, *inputs, **named)

    names = ["self", *labels, "named"]
    if len(set(names)) < len(names) or not all(n.isidentifier() and not keyword.iskeyword(n) for n in names):
        names[1:-1] = (f"input_{i}" for i in range(len(labels)))
    shown = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names[:-1]]
    shown.append(inspect.Parameter(names[-1], inspect.Parameter.VAR_KEYWORD))
    vars(forward)["__signature__"] = inspect.Signature(shown)
    forward.__doc__ = GraphLayer._call.__doc__
    paddle.jit.not_to_static(forward)  # it is the same code in both modes, and Paddle's rewriting breaks it
    return forward


class GraphLayer(NormsSpared, StoredLayer):
    """Each signature has a program for each mode. `self.training` chooses between them.

    For an export, `dropouts` lists a `paddle.nn.Dropout` for each dropout of the graph, in its order.
    """

    forward = _Forward()
    training = False  # the layer has no mode of its own, until train() or eval() sets one

    _graph: Graph
    _stored: StoredGraph | None
    _stored_rates: dict[Hashable, modes.Rate]
    _runners: dict[tuple[str, str, bool], tuple[object, Runner]]  # with the settings that each was made for
    _stopped: frozenset[str]  # the parameters of an export that lie behind a stop of its gradients
    _is_structured: bool
    _may_warn_of_mode = True

    def __init__(
        self,
        desc: ModuleDesc,
        weights: Mapping[str, Array],
        graph: Graph,
        stored: StoredGraph | None = None,
        registry: Registry | None = None,
        structured: bool = False,
    ) -> None:
        """`stored` is what `graph` was read from, and is saved in its place while nothing changes it."""
        if refused := unsupported_in(graph):
            raise UnsupportedError(
                f"the graph needs what hubdesc cannot run:{bullets(refused)}",
                features=refused,
                hint="to_layer(outputs=) runs a part before that. Restoring and converting need no layer.",
            )
        require_kernels(graph.each_program())
        norms, rates = modes.norm_tensors(graph), modes.rates(graph)
        names = {} if graph.is_export else {**_names_by_use(desc, norms), **graph.internal_names}
        super().__init__(desc, weights, registry, names)
        self.norm_tensors = norms
        self.statistic_names |= modes.statistic_names(graph) | (
            modes.moved_in_training(graph) - desc.params.keys()
        )
        programs = [both["eval"] for both in graph.programs.values() if graph.is_export]
        stopped = frozenset().union(*map(stops.stopped_tensors, programs)).intersection(desc.params)
        set_plainly(self, _graph=graph, _stored=stored, _stored_rates=rates, _stopped=stopped)
        set_plainly(self, _runners={}, _is_structured=structured)
        inputs = (spec.name for signature in desc.signatures.values() for spec in signature.inputs)
        points = (name for program in graph.each_program() for name in program.points)
        set_plainly(self, stoppable=frozenset((*inputs, *points)).difference(stored_tensors(desc)))
        if graph.is_export:
            dropouts = paddle.nn.LayerList(
                paddle.nn.Dropout(rate.p, mode=rate.mode) for rate in rates.values()
            )
            set_plainly(self, dropouts=self.add_sublayer("dropouts", dropouts))
        for name, spec in desc.params.items():
            if "trainable" in spec.unrecorded:
                self.tensor(name).trainable = name not in self.statistic_names and spec.dtype.startswith(
                    _LEARNING
                )
        self.eval()
        del self.training

    def current_graph(self) -> StoredGraph:
        rates = self._changed_rates(EncodeError, with_modes=False)
        if self._stored and not rates:
            return self._stored
        programs = {
            signature: {mode: modes.with_rates(program, rates) for mode, program in both.items()}
            for signature, both in self._graph.programs.items()
        }
        return write_graph(replace(self._graph, programs=programs))

    def _takes(self, signature: str) -> Takes:
        both = self._graph.programs.get(signature)
        return both["eval"].takes if both else None

    def _call(self, /, *inputs: Any, signature: str | None = None, **named: Any) -> Any:
        """Run a signature on inputs given by position or alias. Several outputs come as a tuple."""
        if self._may_warn_of_mode and "training" not in vars(self):
            self._warn_inside_a_training_model()
        try:
            signature = self._choose(signature)
            given = self._inputs(signature, inputs, named)
            runner = self._runner(signature, "train" if self.training else "eval")
            outputs = runner(given, self.tensor)
        except Exception:
            keep_failing_program()
            raise
        for name in runner.program.updates if paddle.in_dynamic_mode() else ():
            self._follow_shape(name)
        if self._is_structured and runner.program.returns is not None:
            return filled(runner.program.returns, outputs.__getitem__)
        if self._is_structured:
            aliases = [spec.alias for spec in self.origin.signatures[signature].outputs]
            if all(aliases) and len(set(aliases)) == len(aliases) == len(outputs):
                return dict(zip(aliases, outputs, strict=True))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _warn_inside_a_training_model(self) -> None:
        """A Layer does not know its parent, but the parent is among its callers."""
        frame: FrameType | None = sys._getframe()
        for _ in range(_CALLERS_SEARCHED):
            frame = frame.f_back if frame else None
            is_method = frame is not None and frame.f_code.co_varnames[:1] == ("self",)
            caller = frame.f_locals.get("self") if frame and is_method else None
            if isinstance(caller, paddle.nn.Layer) and caller.training:
                self._may_warn_of_mode = False
                if any(layer is self for layer in caller.sublayers()):
                    warn(
                        f"a layer from to_layer() is still in eval mode, inside a {type(caller).__name__} in "
                        "train mode, so its dropout is off and its norms hold their statistics. Call the "
                        "model's train() or eval(), or the layer's eval() to keep it so"
                    )
                return

    def _choose(self, name: str | None) -> str:
        known = self.origin.signatures
        if name is None:
            name = default_signature(self.origin)
            if name not in known:
                raise UsageError("the module has no default entry point", hint=_choices(known))
        if not isinstance(name, str) or name not in known:
            raise MissingKeyError(f"the module has no entry point {name!r}", hint=_choices(known))
        return name

    def _inputs(self, signature: str, inputs: tuple[Any, ...], named: Mapping[str, Any]) -> list[Any]:
        specs, program = self.origin.signatures[signature].inputs, self._graph.programs[signature]["eval"]
        values = []
        given = bind(signature, specs, program.takes, inputs, named)
        for spec, slot, value in zip(specs, program.body.inputs, given, strict=True):
            value = checked(signature, spec, value, program.ragged.get(slot), self._graph.is_export)
            values.append(_stopped(spec.name, value) if self.stop_gradients.get(spec.name) else value)
        return values

    def _runner(self, signature: str, mode: str) -> Runner:
        rates = self._changed_rates(UsageError, with_modes=True)
        stopped = self._stopped if paddle.is_grad_enabled() else ()
        unfrozen = {name for name in stopped if not self.tensor(name).stop_gradient}
        made_for, runner = self._runners.get(key := (signature, mode, bool(unfrozen)), (None, None))
        if runner and made_for == (rates, self.use_global_stats, self.stop_gradients, unfrozen):
            return runner
        program = self._graph.programs[signature][mode]
        if program.refusal:
            raise UsageError(
                f"the model that was saved does not run in {mode} mode on these inputs: {program.refusal}",
                hint="Call eval(), or cut it earlier with to_layer(outputs=).",
            )
        held = {
            name: is_held for name, is_held in self.use_global_stats.items() if is_held or mode == "train"
        }
        program = modes.with_statistics_held(modes.with_rates(program, rates), held)
        program = stops.with_gradients_let_through(program, unfrozen)
        program = modes.with_gradients_stopped(
            program, {name for name, stops in self.stop_gradients.items() if stops}
        )
        # A trace draws and updates all that its model did. An export does only what its outputs need.
        # It also rounds as its model did, where an export has the freedom that the predictor takes.
        runner = Runner(program, {"assert"}, mode) if self._graph.is_export else Runner(program)
        self._runners[key] = (
            (rates, dict(self.use_global_stats), dict(self.stop_gradients), unfrozen),
            runner,
        )
        return runner

    def _changed_rates(self, refusal: type[HubDescError], with_modes: bool) -> dict[Hashable, modes.Rate]:
        """The settings of the dropouts that the user has changed."""
        if not self._stored_rates:
            return {}
        hint = "To switch one off, set its p to 0."
        if len(self.dropouts) != len(self._stored_rates):
            raise refusal(
                f"the graph has {len(self._stored_rates)} dropouts, not {len(self.dropouts)}", hint=hint
            )
        changed = {}
        for index, ((key, stored), now) in enumerate(
            zip(self._stored_rates.items(), self.dropouts, strict=True)
        ):
            if type(now) is not paddle.nn.Dropout or now.axis is not None or not 0 <= now.p <= 1:
                raise refusal(f"dropouts[{index}] must be a paddle.nn.Dropout without an axis", hint=hint)
            rate = modes.Rate(
                float(now.p), now.mode, now.training if with_modes and now.training != self.training else None
            )
            if rate != stored:
                changed[key] = rate
        return changed

    def _follow_shape(self, name: str) -> None:
        """A buffer that holds the last batch changes its shape, and must still be saved."""
        spec, shape = self.origin.variables.get(name), tuple(self.tensor(name).shape)
        if spec is not None and spec.shape != shape:
            names = [name, *(alias for alias, first in self.origin.ties.items() if first == name)]
            resized = dict.fromkeys(names, replace(spec, shape=shape))
            self.origin = replace(self.origin, variables={**self.origin.variables, **resized})


def _names_by_use(desc: ModuleDesc, norms: Mapping[str, str]) -> dict[str, str]:
    """For a graph that does not record Paddle's names: what a decay rule looks for in them."""
    return {
        name: f"{norms.get(name, 'param')}_0.{'b' if 'bias' in name.rpartition('.')[2] else 'w'}_0"
        for name in desc.params
    }


def _stopped(name: str, value: Any) -> Any:
    if dense(value).stop_gradient:
        return value
    if paddle.in_dynamic_mode() and paddle.is_grad_enabled():
        warn(
            f"no gradient reaches the input {name!r}, because the module sets its stop_gradient. "
            f"To let it through: layer.stop_gradients[{name!r}] = False"
        )
    return Ragged(value.data.detach(), value.lengths) if isinstance(value, Ragged) else value.detach()


def _choices(signatures: Mapping[str, object]) -> str:
    return f"Pass signature= one of {list(signatures)}."
