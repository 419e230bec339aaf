"""A stored PIR graph as a Layer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import paddle

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.specs import ModuleDesc, stored_tensors
from hubdesc.errors import DecodeError, UnsupportedError, bullets
from hubdesc.graphs.layer import GraphLayer
from hubdesc.graphs.pir.replay import Replay
from hubdesc.live.tensors import Array
from hubdesc.programs.pir.codec import PART, read_programs
from hubdesc.programs.pir.program import Program, Programs, all_steps, slots_in
from hubdesc.programs.pir.support import unlisted_operators
from hubdesc.values.registry import Registry


class PirLayer(GraphLayer):
    """Each signature has a program for each mode. `self.training` chooses between them."""

    def __init__(
        self,
        desc: ModuleDesc,
        weights: Mapping[str, Array],
        graph: StoredGraph,
        assets: Mapping[str, bytes],
        registry: Registry | None,
    ) -> None:
        programs = read_programs(graph)
        if refused := unlisted_operators(programs):
            raise UnsupportedError(
                f"the graph uses operators that hubdesc does not run:{bullets(refused)}",
                features=refused,
                file=PART,
                hint="restore() loads the weights into a class of your own without running the graph.",
            )
        if problems := list(dict.fromkeys(_misfits(programs, desc))):
            raise DecodeError(f"the graph does not fit the descriptor:{bullets(problems)}", file=PART)
        super().__init__(desc, weights, graph, assets, registry)
        self._replays = {
            (signature, mode): Replay(program)
            for signature, modes in programs.items()
            for mode, program in modes.items()
        }
        moved = (_statistics(program) for modes in programs.values() for program in modes.values())
        self.statistic_names = self.statistic_names.union(*moved)

    def _run(self, signature: str, inputs: list[Any]) -> list[Any]:
        replay = self._replays[signature, "train" if self.training else "eval"]
        outputs = replay(inputs, self.tensor)
        if paddle.in_dynamic_mode():
            for name in replay.program.updates:
                self._follow_shape(name)
        return outputs

    def _follow_shape(self, name: str) -> None:
        """A buffer that holds the last batch changes its shape, and must still be saved."""
        spec, shape = self.origin.variables.get(name), tuple(self.tensor(name).shape)
        if spec is not None and spec.shape != shape:
            names = [name, *(alias for alias, first in self.origin.ties.items() if first == name)]
            resized = dict.fromkeys(names, replace(spec, shape=shape))
            self.origin = replace(self.origin, variables={**self.origin.variables, **resized})


def _misfits(programs: Programs, desc: ModuleDesc) -> Iterator[str]:
    stored = stored_tensors(desc)
    for name, signature in desc.signatures.items():
        if name not in programs:
            yield f"it lacks the signature {name!r}"
            continue
        if len(programs[name]["eval"].body.outputs) != len(signature.outputs):
            yield f"{name!r} does not have {len(signature.outputs)} outputs"
        for program in programs[name].values():
            if len(program.body.inputs) != len(signature.inputs):
                yield f"{name!r} does not have {len(signature.inputs)} inputs"
            yield from (
                f"it reads {key!r}, which is not stored" for key in program.tensors if key not in stored
            )


def _statistics(program: Program) -> set[str]:
    steps = (step for step in all_steps(program.body) if step.operator == "batch_norm")
    slots = set(slots_in(step.arguments[name] for step in steps for name in ("mean", "variance")))
    return {name for name, slot in program.tensors.items() if slot in slots}
