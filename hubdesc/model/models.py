"""One view of the three kinds of model: a Layer, a PIR Program and an old-IR Program."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import paddle

from hubdesc.descriptor.specs import VarSpec
from hubdesc.errors import UsageError
from hubdesc.frozen import FrozenMap
from hubdesc.model import internals
from hubdesc.model.additions import Additions, extending_layers, read_additions
from hubdesc.model.internals import Layer, Tensor, ranks
from hubdesc.model.parts import Share, find_share
from hubdesc.model.tensors import dtype_name


class GraphFlags:
    """A layer that runs a graph has variables that are neither parameters nor buffers."""

    stop_gradients: dict[str, bool]
    statistic_names: frozenset[str]
    # By a statistic's name: in train mode, True holds it and False moves it. Else the graph decides.
    use_global_stats: Mapping[str, bool] = FrozenMap()

    def take_flags(self, variables: Mapping[str, VarSpec], prefix: str = "") -> None:
        flags = {
            name: variables[prefix + name].stop_gradient if prefix + name in variables else flag
            for name, flag in self.stop_gradients.items()
        }
        if flags != self.stop_gradients:
            self.stop_gradients = flags


class ModelView:
    """A model's parameters and variables by name, tied aliases included."""

    holds_clips = True
    is_program = False

    def __init__(self, model: Any) -> None:
        self.model = model  # a PIR value that outlives its Program crashes the process
        self.parameters: dict[str, Tensor] = {}
        self.variables: dict[str, Tensor] = {}
        self.stored: set[str] = set()  # the variables that have values to store
        self.ties: dict[str, str] = {}  # alias to first name
        self.layers: list[Layer] = []
        self._prefixes: list[str] = []
        self.additions = Additions()
        self.share = Share()

    def tensor(self, name: str) -> Tensor:
        return self.parameters[name] if name in self.parameters else self.variables[name]

    def named_layers(self) -> Iterator[tuple[str, Layer]]:
        """Each layer after the prefix of its tensors' names."""
        return zip(self._prefixes, self.layers, strict=True)

    def graph_layers(self) -> list[tuple[str, GraphFlags]]:
        classes = {cls for cls in set(map(type, self.layers)) if issubclass(cls, GraphFlags)}
        return [named for named in self.named_layers() if type(named[1]) in classes] if classes else []

    def names_with_values(self) -> list[str]:
        buffers = (name for name in self.variables if name in self.stored and name not in self.parameters)
        return [*self.parameters, *buffers]

    def with_tied(self, names: Iterable[str]) -> set[str]:
        """The names, and all that are tied to one of them."""
        firsts = {self.ties.get(name, name) for name in names} if self.ties else set(names)
        return firsts | {alias for alias, first in self.ties.items() if first in firsts}

    def variable_spec(self, name: str) -> VarSpec:
        raise NotImplementedError

    def _spec(self, name: str, block_id: int, persistable: bool) -> VarSpec:
        variable = self.variables[name]
        layout = (tuple(variable.shape), dtype_name(variable.dtype)) if name in self.stored else (None, None)
        return _shared_spec(bool(variable.stop_gradient), block_id, persistable, *layout)


@functools.lru_cache(maxsize=4096)
def _shared_spec(flag: bool, block_id: int, persistable: bool, shape: Any, dtype: str | None) -> VarSpec:
    return VarSpec(stop_gradient=flag, block_id=block_id, persistable=persistable, shape=shape, dtype=dtype)


class LayerView(ModelView):
    """The slots of a layer and its sublayers, under the names that `state_dict()` gives them.

    What an override or a hook adds to the state dict counts as a persistable buffer. The slots
    themselves are read directly, because a hook may hand out copies of them.
    """

    def __init__(self, layer: Layer, added: bool) -> None:
        super().__init__(internals.unwrapped(layer))
        self.buffers = self.variables
        self._has_peers = paddle.distributed.get_world_size() > 1
        self._collect(self.model, "", set())
        if added:
            self._add_from_state_dicts()
        self._find_ties(self.parameters)
        self._find_ties({name: buffer for name, buffer in self.buffers.items() if name in self.stored})
        if self._has_peers:
            tensors = {name: self.tensor(name) for name in self.names_with_values()}
            self.share = find_share(list(self.named_layers()), tensors)

    def _collect(self, layer: Layer, prefix: str, ancestors: set[int]) -> None:
        self.layers.append(layer)
        self._prefixes.append(prefix)
        parameters, buffers, non_persistable, sublayers = internals.slots(layer)
        for key, tensor in parameters.items():
            if tensor is not None and self.parameters.setdefault(prefix + key, tensor) is not tensor:
                raise UsageError(f"two parameters have the name {prefix + key!r}")
        if buffers:
            for key, tensor in buffers.items():
                if tensor is not None:
                    self.buffers[prefix + key] = tensor
                    if key not in non_persistable:
                        self.stored.add(prefix + key)
        if sublayers:
            if self._has_peers and ranks.stage_count(layer) > 1:
                sublayers = ranks.without_chunks(layer)
            ancestors.add(id(layer))
            for key, sublayer in sublayers.items():
                # A reference to a parent leads to nothing new.
                if sublayer is not None and id(inner := internals.unwrapped(sublayer)) not in ancestors:
                    self._collect(inner, f"{prefix}{key}.", ancestors)
            ancestors.remove(id(layer))

    def _add_from_state_dicts(self) -> None:
        if ids := extending_layers(self.layers):
            extended = [(prefix, layer) for prefix, layer in self.named_layers() if id(layer) in ids]
            slots = self.parameters | {name: t for name, t in self.buffers.items() if name in self.stored}
            self.additions = read_additions(extended, slots)
            self.buffers |= {name: entry.tensor for name, entry in self.additions.entries.items()}
            self.stored.update(self.additions.entries)

    def _find_ties(self, tensors: dict[str, Tensor]) -> None:
        if len(set(map(id, tensors.values()))) < len(tensors):
            first_names: dict[int, str] = {}
            for name, tensor in tensors.items():
                if first_names.setdefault(id(tensor), name) != name:
                    self.ties[name] = first_names[id(tensor)]

    def variable_spec(self, name: str) -> VarSpec:
        return self._spec(name, 0, name in self.stored)

    def replace(self, replacements: Mapping[int, Tensor]) -> None:
        """Put another tensor wherever the model holds the one with this id."""
        for layer in self.layers:
            internals.replace_tensors(layer, replacements)
        for table in (self.parameters, self.variables):
            table.update({name: replacements[id(t)] for name, t in table.items() if id(t) in replacements})


class ProgramView(ModelView):
    """A parameter is among the variables too, for its second flag."""

    is_program = True

    def __init__(self, program: Any) -> None:
        super().__init__(program)
        self._block_ids: dict[str, int] = {}

    def _add(self, name: str, variable: Any, block_id: int, has_values: bool) -> None:
        self.variables[name] = variable
        self._block_ids[name] = block_id
        if has_values:
            self.stored.add(name)

    def variable_spec(self, name: str) -> VarSpec:
        return self._spec(name, self._block_ids[name], bool(self.variables[name].persistable))


class OldProgramView(ProgramView):
    def __init__(self, program: Any) -> None:
        super().__init__(program)
        dense = internals.OLD_DENSE_TENSOR
        for block in program.blocks:
            for name, variable in block.vars.items():
                if name in self.variables:  # a block may shadow an outer name
                    self._add(f"{name}@{block.idx}", variable, block.idx, False)
                    continue
                self._add(name, variable, block.idx, variable.persistable and variable.type == dense)
                if isinstance(variable, internals.OldParameter):
                    self.parameters[name] = variable


class PirProgramView(ProgramView):
    """A value without a name is known by its place: `#<block>.<operator>:<its type>:<result>`."""

    holds_clips = False

    def __init__(self, program: Any) -> None:
        super().__init__(program)
        self._visit(program.global_block(), itertools.count())

    def _visit(self, block: Any, block_ids: Iterator[int]) -> None:
        block_id = next(block_ids)
        for index, argument in enumerate(block.args()):
            self._add(f"#{block_id}:argument:{index}", argument, block_id, False)
        for position, op in enumerate(block.ops):
            op_type = op.name()
            for index, value in enumerate(op.results()):
                if not value.initialized():  # an optional output that is not there
                    continue
                named = value.has_name and value.name not in self.variables
                name = value.name if named else f"#{block_id}.{position}:{op_type}:{index}"
                self._add(name, value, block_id, named and value.persistable and value.is_dense_tensor_type())
                if named and op_type == "builtin.parameter":
                    self.parameters[name] = value
            for inner in op.blocks():
                self._visit(inner, block_ids)


def open_model(model: Any, *, added: bool = True) -> Any:
    """With `added=False` no `state_dict()` is called, and what it would add is left out."""
    if isinstance(model, paddle.nn.Layer):
        return LayerView(model, added)
    if isinstance(model, paddle.pir.Program):
        return PirProgramView(model)
    if isinstance(model, internals.OldProgram):
        return OldProgramView(model)
    hint = "Pass its .network." if isinstance(model, paddle.Model) else None
    raise UsageError(f"expected a paddle.nn.Layer or a Program, not {type(model).__name__}", hint=hint)
