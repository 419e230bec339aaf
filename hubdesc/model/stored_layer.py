"""A Layer made from a descriptor and weights, which remembers the module that it came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import paddle

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.patterns import statistics
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import EncodeError, bullets
from hubdesc.graph.internal_names import renumbered
from hubdesc.model import internals
from hubdesc.model.attributes import apply_to_view
from hubdesc.model.internals import Tensor
from hubdesc.model.models import GraphFlags, open_model
from hubdesc.model.tensors import Array, layout_of, to_tensor
from hubdesc.values.registry import Registry


class StoredLayer(paddle.nn.Layer, GraphFlags):
    """Its tensors sit side by side under the descriptor's names: a name from a file is no path."""

    left_behind: Sequence[str] = ()  # the files around its model that a save does not take along

    def __init__(
        self,
        desc: ModuleDesc,
        weights: Mapping[str, Array],
        registry: Registry | None,
        internal_names: Mapping[str, str] | None = None,
    ) -> None:
        """A parameter is named after its entry in `internal_names` or the descriptor's, or its own name."""
        super().__init__()
        self.origin = desc
        self.origin_assets: Mapping[str, bytes] = {}  # as bytes, so that saving does not need the old folder
        self.origin_registry = registry
        # Batch-norm statistics, which unfreezing leaves alone. A subclass adds what its graph shows.
        self.statistic_names = frozenset(statistics(desc.params))
        tensors = stored_tensors(desc)
        self.stop_gradients = {n: v.stop_gradient for n, v in desc.variables.items() if n not in tensors}

        parameters, buffers, non_persistable, _ = internals.slots(self)
        made: dict[str, Tensor] = {}
        # An optimizer gives its learning rate the dtype of the first parameter.
        codes = {name for name, spec in desc.params.items() if "int" in spec.dtype}
        for name in sorted((*tensors, *desc.ties), key=codes.__contains__):
            first = desc.ties.get(name, name)
            if first not in made:
                values = to_tensor(weights[first])
                made[first] = internals.parameter_from(values) if first in desc.params else values
            (parameters if first in desc.params else buffers)[name] = made[first]
            if first not in desc.params and not desc.variables[first].persistable:
                non_persistable.add(name)
        known = {**desc.internal_names, **(internal_names or {})}
        sources = {name: known.get(name, name) for name in desc.params if name not in desc.ties}
        for name, fresh in renumbered(sources, paddle.utils.unique_name.generate).items():
            made[name].name = fresh
        apply_to_view(desc, open_model(self), True, registry)

    def tensor(self, name: str) -> Tensor:
        parameters, buffers, _, _ = internals.slots(self)
        return parameters[name] if name in parameters else buffers[name]

    def current_graph(self) -> StoredGraph:
        """The graph to save, with what its user has changed, such as a dropout rate."""
        raise NotImplementedError

    def graph_tensors(self) -> dict[str, Tensor]:
        """The tensors that the graph needs, which must still be what it was made for."""
        parameters, buffers, _, _ = internals.slots(self)
        tensors, problems = {}, {}
        for name, layout in stored_tensors(self.origin).items():
            tensor = tensors[name] = parameters.get(name, buffers.get(name))
            if tensor is None or layout_of(tensor) != layout:
                problems[name] = f"is no longer {layout[1]} {list(layout[0])}"
        if problems:
            hint = "Undo the change. For a new head, cut the graph with to_layer(outputs=), and add the head."
            raise EncodeError("the layer no longer fits its graph:" + bullets(problems), hint=hint)
        return tensors
