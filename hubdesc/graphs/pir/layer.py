"""A stored PIR graph as a Layer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import paddle

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import UnsupportedError, UsageError, bullets
from hubdesc.graphs.binding import Takes
from hubdesc.graphs.layer import GraphLayer
from hubdesc.graphs.pir.replay import Replay
from hubdesc.live.compat.operators import set_plainly
from hubdesc.live.tensors import Array
from hubdesc.programs.pir.codec import PART, read_graph, write_graph
from hubdesc.programs.pir.dropouts import Rate, rates, with_rates
from hubdesc.programs.pir.norms import moved_in_training, norm_tensors, statistic_names, with_statistics_held
from hubdesc.programs.pir.program import Graph, Structure
from hubdesc.programs.pir.support import check_fit, unlisted_operators
from hubdesc.values.registry import Registry


class PirLayer(GraphLayer):
    """Each signature has a program for each mode. `self.training` chooses between them.

    For an export, `dropouts` lists a `paddle.nn.Dropout` for each dropout of the graph, in its order.
    """

    _graph: Graph
    _stored_rates: list[Rate]
    _replays: dict[tuple[str, str], tuple[object, Replay]]  # with the settings that each was made for

    def __init__(
        self,
        desc: ModuleDesc,
        weights: Mapping[str, Array],
        graph: StoredGraph,
        assets: Mapping[str, bytes],
        registry: Registry | None,
    ) -> None:
        parsed = read_graph(graph)
        if refused := unlisted_operators(parsed.programs):
            raise UnsupportedError(
                f"the graph uses operators that hubdesc does not run:{bullets(refused)}",
                features=refused,
                file=PART,
                hint="to_layer(outputs=) runs a part before them, and restore() needs no graph.",
            )
        check_fit(parsed.programs, desc)
        norms = norm_tensors(parsed.programs)
        names = {} if parsed.is_export else {**_names_by_use(desc, norms), **parsed.internal_names}
        super().__init__(desc, weights, graph, assets, registry, names)
        self.norm_tensors = norms
        self.statistic_names |= statistic_names(parsed.programs)
        self.statistic_names |= moved_in_training(parsed.programs) - desc.params.keys()
        stored_rates = rates(parsed)
        set_plainly(self, _graph=parsed, _stored_rates=stored_rates, _replays={})
        if parsed.is_export:
            dropouts = paddle.nn.LayerList(map(_dropout, stored_rates))
            set_plainly(self, dropouts=self.add_sublayer("dropouts", dropouts))
        for signature, modes in parsed.programs.items():
            for mode, program in modes.items():
                self._replays[signature, mode] = ((), ()), Replay(program)

    def current_graph(self) -> StoredGraph:
        changed = self._changed_rates(with_modes=False)
        if not changed:
            return self.origin_graph
        programs = {
            signature: {mode: with_rates(program, changed) for mode, program in modes.items()}
            for signature, modes in self._graph.programs.items()
        }
        return write_graph(replace(self._graph, programs=programs))

    def _takes(self, signature: str) -> Takes:
        modes = self._graph.programs.get(signature)
        return modes["eval"].takes if modes else None

    def _returns(self, signature: str) -> Structure:
        return self._graph.programs[signature][self._mode()].returns

    def _mode(self) -> str:
        return "train" if self.training else "eval"

    def _run(self, signature: str, inputs: list[Any]) -> list[Any]:
        replay = self._replay(signature, self._mode())
        outputs = replay(inputs, self.tensor)
        if paddle.in_dynamic_mode():
            for name in replay.program.updates:
                self._follow_shape(name)
        return outputs

    def _replay(self, signature: str, mode: str) -> Replay:
        program = self._graph.programs[signature][mode]
        if program.refusal:
            raise UsageError(
                f"the model that was saved does not run in {mode} mode on these inputs: {program.refusal}",
                hint="Call eval(), or cut it earlier with to_layer(outputs=).",
            )
        held = self.use_global_stats if mode == "train" else {}
        changed = self._changed_rates(with_modes=True)
        settings = held or (), changed
        if self._replays[signature, mode][0] != settings:
            adjusted = with_statistics_held(with_rates(program, changed), held)
            self._replays[signature, mode] = settings, Replay(adjusted)
        return self._replays[signature, mode][1]

    def _changed_rates(self, with_modes: bool) -> Sequence[Rate]:
        """The settings of all the dropouts, if the user has changed any."""
        if not self._stored_rates:
            return ()
        if len(self.dropouts) != len(self._stored_rates) or not all(map(_is_plain_dropout, self.dropouts)):
            raise UsageError(
                f"dropouts must hold {len(self._stored_rates)} of paddle.nn.Dropout, each without an axis",
                hint="To switch one off, set its p to 0.",
            )
        now = [
            Rate(float(d.p), d.mode, d.training if with_modes and d.training != self.training else None)
            for d in self.dropouts
        ]
        return () if now == self._stored_rates else now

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


def _dropout(rate: Rate) -> paddle.nn.Dropout:
    return paddle.nn.Dropout(rate.p, mode=rate.mode)


def _is_plain_dropout(layer: Any) -> bool:
    return type(layer) is paddle.nn.Dropout and layer.axis is None and 0 <= layer.p <= 1
