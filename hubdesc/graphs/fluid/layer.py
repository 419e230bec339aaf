"""A Fluid graph as an ordinary Layer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import paddle

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import TensorSpec, stored_tensors
from hubdesc.errors import EncodeError, UnsupportedError, UsageError, bullets, warn
from hubdesc.graphs.fluid.executor import Run, detached
from hubdesc.graphs.fluid.kernels.common import dense
from hubdesc.graphs.layer import GraphLayer
from hubdesc.live.compat.fluid import as_traced
from hubdesc.live.compat.operators import set_plainly
from hubdesc.live.tensors import Array
from hubdesc.programs.fluid.graph import with_attributes
from hubdesc.programs.fluid.plan import Place, Plan, Step, all_steps, compile_graph, plan_signature
from hubdesc.programs.fluid.support import BATCH_NORMS, PROGRAM, read_graph, unsupported_in
from hubdesc.values.registry import Registry

_NORMS = BATCH_NORMS | {"group_norm", "instance_norm", "layer_norm"}
_DROPOUT_MODES = {"downgrade_in_infer": "downscale_in_infer", "upscale_in_train": "upscale_in_train"}


class FluidLayer(GraphLayer):
    """`dropouts` lists a `paddle.nn.Dropout` for each dropout of the graph, in the graph's order.

    The dropout between the layers of an RNN is one of them.
    """

    _takes_lod = True
    _sizes_are_traced = False  # Fluid never checked them, and users relied on that

    dropouts: paddle.nn.LayerList
    _steps: tuple[Step, ...]
    _dropout_steps: list[Step]
    _lod_names: frozenset[str]
    _plans: dict[str, Plan]

    def __init__(
        self,
        desc: ModuleDesc,
        weights: Mapping[str, Array],
        graph: StoredGraph,
        assets: Mapping[str, bytes],
        registry: Registry | None,
    ) -> None:
        parsed = read_graph(graph)
        if features := unsupported_in(parsed):
            raise UnsupportedError(
                "the graph needs what hubdesc cannot run:" + bullets(features),
                features=features,
                hint="Its weights and attributes can still be read, and the module can be converted.",
            )
        steps = compile_graph(parsed)
        super().__init__(desc, weights, graph, assets, registry)

        everywhere = all_steps(steps)
        self.statistic_names |= {
            name for step in everywhere if step.type in BATCH_NORMS for (name,) in step.inputs[3:]
        }
        self.norm_tensors = {
            name: step.type.removeprefix("sync_")
            for step in everywhere
            if step.type in _NORMS
            for name in chain(*step.inputs[1:])
        }
        dropout_steps = list(filter(_drops, everywhere))
        dropouts = self.add_sublayer("dropouts", paddle.nn.LayerList(map(_dropout, dropout_steps)))
        set_plainly(
            self,
            dropouts=dropouts,
            _steps=steps,
            _dropout_steps=dropout_steps,
            _lod_names=frozenset(name for name, v in parsed.blocks[0].variables.items() if v.lod_level),
            _plans={},
        )

    def current_graph(self) -> StoredGraph:
        changes: dict[Place, dict[str, float | str]] = {}
        for index, (step, now) in enumerate(zip(self._dropout_steps, self._all_dropouts(), strict=True)):
            before = _dropout(step)
            is_plain = type(now) is paddle.nn.Dropout and now.axis is None and 0 <= now.p <= 1
            if not is_plain or (step.type == "rnn" and now.mode != before.mode):
                raise EncodeError(
                    f"dropouts[{index}] is no longer a dropout that the graph can hold",
                    hint="Use a paddle.nn.Dropout without an axis; p=0 switches it off.",
                )
            if (now.p, now.mode) != (before.p, before.mode):
                changes[step.place] = {"dropout_prob": float(now.p)}
            if now.mode != before.mode:
                kind = next(kind for kind, mode in _DROPOUT_MODES.items() if mode == now.mode)
                changes[step.place]["dropout_implementation"] = kind
        if not changes:
            return self.origin_graph
        parts = self.origin_graph.parts
        return replace(self.origin_graph, parts={**parts, PROGRAM: with_attributes(parts[PROGRAM], changes)})

    def _needs_lod(self, signature: str, spec: TensorSpec) -> bool:
        return spec.name in self._lod_names

    @paddle.jit.not_to_static  # type: ignore[untyped-decorator]
    def _run(self, signature: str, inputs: list[Any]) -> list[Any]:
        specs = self.origin.signatures[signature]
        plan = self._plan(signature)
        values = {name: self.tensor(name) for name in plan.stored}
        if not paddle.in_dynamic_mode():
            values = {name: as_traced(tensor) for name, tensor in values.items()}
        for spec, value in zip(specs.inputs, inputs, strict=True):
            values[spec.name] = (
                self._stopped(spec.name, value) if self.stop_gradients.get(spec.name) else value
            )
        places = (step.place for step in self._dropout_steps)
        dropouts = dict(zip(places, self._all_dropouts(), strict=True))
        run = Run(values, self.stop_gradients, self.training, dropouts, self.use_global_stats.get)
        with paddle.set_grad_enabled(plan.has_gradient and paddle.is_grad_enabled()):
            run.execute(plan.steps)
        return [run.read(spec.name) for spec in specs.outputs]

    def _plan(self, signature: str) -> Plan:
        if signature not in self._plans:
            specs = self.origin.signatures[signature]
            self._plans[signature] = plan_signature(
                signature,
                self._steps,
                tuple(spec.name for spec in specs.inputs),
                tuple(spec.name for spec in specs.outputs),
                {*stored_tensors(self.origin), *self.origin.ties},
            )
        return self._plans[signature]

    def _all_dropouts(self) -> list[paddle.nn.Layer]:
        if len(self.dropouts) != len(self._dropout_steps):
            raise UsageError(
                f"the graph has {len(self._dropout_steps)} dropouts, but the layer has {len(self.dropouts)}",
                hint="To switch one off, set its p to 0.",
            )
        return list(self.dropouts)

    @staticmethod
    def _stopped(name: str, value: Any) -> Any:
        if paddle.in_dynamic_mode() and paddle.is_grad_enabled() and not dense(value).stop_gradient:
            warn(
                f"no gradient reaches the input {name!r}, because the module sets its stop_gradient. "
                f"To let it through: layer.stop_gradients[{name!r}] = False"
            )
        return detached(value)


def _drops(step: Step) -> bool:
    return step.type == "dropout" or (step.type == "rnn" and step.settings.num_layers > 1)


def _dropout(step: Step) -> paddle.nn.Dropout:
    # The graph holds a float32; its shortest decimal is the rate that the author wrote.
    rate = float(str(np.float32(step.settings.dropout_prob)))
    kind = "upscale_in_train" if step.type == "rnn" else step.settings.dropout_implementation
    return paddle.nn.Dropout(rate, mode=_DROPOUT_MODES[kind])
