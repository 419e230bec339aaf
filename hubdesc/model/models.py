"""One view of the three kinds of model: a Layer, a PIR Program and an old-IR Program."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import paddle

from hubdesc.descriptor.dtypes import Shape
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import VarSpec
from hubdesc.errors import UsageError
from hubdesc.frozen import FrozenMap
from hubdesc.model import internals
from hubdesc.model.internals import Layer, Tensor
from hubdesc.model.parts import Share, find_share
from hubdesc.model.references import replace_tensors
from hubdesc.model.tensors import layout_of, to_tensor


class GraphFlags:
    """A layer that runs a graph has variables that are neither parameters nor buffers."""

    origin: ModuleDesc
    stop_gradients: dict[str, bool]
    stoppable: frozenset[str] = frozenset()  # the graph's inputs and cut points, which may get such a flag
    statistic_names: frozenset[str]
    # By a statistic's name: in train mode, True holds it and False moves it. Else the graph decides.
    use_global_stats: Mapping[str, bool] = FrozenMap()

    def take_flags(self, variables: Mapping[str, VarSpec], prefix: str = "") -> None:
        names = (*self.stop_gradients, *sorted(self.stoppable))
        taken = {name: variables[prefix + name].stop_gradient for name in names if prefix + name in variables}
        flags = {**self.stop_gradients, **taken}
        if flags != self.stop_gradients:
            self.stop_gradients = flags


class Entry(NamedTuple):
    """`layer.state_dict()[key]`."""

    layer: Layer
    key: Any
    value: Any


@dataclass
class Additions:
    """What an override of `state_dict()`, or a hook on it, adds to a layer's parameters and buffers."""

    tensors: dict[str, Entry] = field(default_factory=dict)  # with the arrays of numbers
    copies: set[str] = field(default_factory=set)  # those made for each call, so filling one reaches no layer
    other_names: dict[str, str] = field(default_factory=dict)  # a state dict's name for a slot, to the slot's
    renamed: dict[str, str] = field(default_factory=dict)  # the reverse, where the model gives only that name
    plain: dict[str, Entry] = field(default_factory=dict)  # the other values
    unread: dict[str, str] = field(default_factory=dict)  # the calls that failed, and how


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
        self._block_ids: dict[str, int] = {}
        self.additions = Additions()
        self.share = Share()

    def tensor(self, name: str) -> Tensor:
        return self.parameters[name] if name in self.parameters else self.variables[name]

    def layout(self, name: str) -> tuple[Shape, str]:
        return layout_of(self.tensor(name))

    def named_layers(self) -> Iterator[tuple[str, Layer]]:
        """Each layer after the prefix of its tensors' names."""
        return zip(self._prefixes, self.layers, strict=True)

    def layers_of(self, *bases: type) -> list[tuple[str, Layer]]:
        """Those of `named_layers` that are of these classes. Each class is tested once."""
        classes = {cls for cls in set(map(type, self.layers)) if issubclass(cls, bases)}
        return [named for named in self.named_layers() if type(named[1]) in classes] if classes else []

    def graph_layers(self) -> list[tuple[str, GraphFlags]]:
        return self.layers_of(GraphFlags)

    def names_with_values(self) -> list[str]:
        buffers = (name for name in self.variables if name in self.stored and name not in self.parameters)
        return [*self.parameters, *buffers]

    def with_tied(self, names: Iterable[str]) -> set[str]:
        """The names, and all that are tied to one of them."""
        firsts = {self.ties.get(name, name) for name in names} if self.ties else set(names)
        return firsts | {alias for alias, first in self.ties.items() if first in firsts}

    def variable_spec(self, name: str) -> VarSpec:
        variable, is_stored = self.variables[name], name in self.stored
        persistable = bool(variable.persistable) if self.is_program else is_stored
        layout = layout_of(variable) if is_stored else (None, None)
        return _shared_spec(bool(variable.stop_gradient), self._block_ids.get(name, 0), persistable, *layout)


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
            if self._has_peers and internals.stage_count(layer) > 1:
                sublayers = internals.without_chunks(layer)
            ancestors.add(id(layer))
            for key, sublayer in sublayers.items():
                # A reference to a parent leads to nothing new.
                if sublayer is not None and id(inner := internals.unwrapped(sublayer)) not in ancestors:
                    self._collect(inner, f"{prefix}{key}.", ancestors)
            ancestors.remove(id(layer))

    def _add_from_state_dicts(self) -> None:
        # The root's call runs every hook, but Paddle passes over the override of a sublayer.
        extended = set(map(id, internals.overriding(self.layers, "state_dict")))
        if internals.have_state_dict_hooks(self.layers):
            extended.add(id(self.model))
        if extended:
            slots = dict.fromkeys(self.names_with_values())
            slot_names = {id(self.tensor(name)): name for name in reversed(slots)}
            for prefix, layer in self.named_layers():
                if id(layer) in extended:
                    self._add_beyond(slots, slot_names, prefix, layer)

    def _add_beyond(
        self, slots: Container[str], slot_names: Mapping[int, str], prefix: str, layer: Layer
    ) -> None:
        found = self.additions
        try:
            state = layer.state_dict()
            new = {key: value for key, value in state.items() if f"{prefix}{key}" not in slots}
            again = layer.state_dict() if new else {}
        except Exception as error:  # the user's own code, without which the slots are still of use
            found.unread[f"{prefix}state_dict()"] = f"it raised {type(error).__name__}: {error}"
            return
        earlier = {id(entry.value) for entry in found.tensors.values() if _is_tensor(entry.value)}
        for key, value in new.items():
            name, is_array = f"{prefix}{key}", isinstance(value, np.ndarray) and value.dtype.kind in "bif"
            if id(value) in slot_names:
                found.other_names[name] = slot = slot_names[id(value)]
                if not prefix and slot not in state:
                    found.renamed.setdefault(slot, name)
            elif not (is_array or _is_tensor(value)):
                found.plain.setdefault(name, Entry(layer, key, value))
            elif id(value) not in earlier and name not in found.tensors:
                found.tensors[name] = Entry(layer, key, value)
                self.buffers[name] = to_tensor(value) if is_array else value
                self.stored.add(name)
                if is_array or not _is_kept(value, again.get(key)):
                    found.copies.add(name)

    def _find_ties(self, tensors: dict[str, Tensor]) -> None:
        if len(set(map(id, tensors.values()))) < len(tensors):
            first_names: dict[int, str] = {}
            for name, tensor in tensors.items():
                if first_names.setdefault(id(tensor), name) != name:
                    self.ties[name] = first_names[id(tensor)]

    def replace(self, replacements: Mapping[int, Tensor]) -> None:
        """Put another tensor wherever the model holds the one with this id."""
        replace_tensors(self.layers, replacements)
        for table in (self.parameters, self.variables):
            table.update({name: replacements[id(t)] for name, t in table.items() if id(t) in replacements})


def _is_tensor(value: Any) -> bool:
    return isinstance(value, paddle.Tensor)


def _is_kept(first: Tensor, second: Any) -> bool:
    if first is second:
        return True
    has_memory = all(_is_tensor(each) and internals.has_values(each) for each in (first, second))
    return has_memory and first.data_ptr() == second.data_ptr()


class ProgramView(ModelView):
    """A parameter is among the variables too, for its second flag."""

    is_program = True

    def __init__(self, program: Any) -> None:
        super().__init__(program)
        if isinstance(program, paddle.pir.Program):
            self.holds_clips = False
            self._read_pir(program.global_block(), itertools.count())
        else:
            self._read_old_ir()

    def _add(self, name: str, variable: Any, block_id: int, has_values: bool) -> None:
        self.variables[name] = variable
        self._block_ids[name] = block_id
        if has_values:
            self.stored.add(name)

    def _read_old_ir(self) -> None:
        dense = internals.OLD_DENSE_TENSOR
        for block in self.model.blocks:
            for name, variable in block.vars.items():
                if name in self.variables:  # a block may shadow an outer name
                    self._add(f"{name}@{block.idx}", variable, block.idx, False)
                    continue
                self._add(name, variable, block.idx, variable.persistable and variable.type == dense)
                if isinstance(variable, internals.OldParameter):
                    self.parameters[name] = variable

    def _read_pir(self, block: Any, block_ids: Iterator[int]) -> None:
        """A value without a name is known by its place: `#<block>.<operator>:<its type>:<result>`."""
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
                self._read_pir(inner, block_ids)


def open_model(model: Any, *, added: bool = True) -> Any:
    """With `added=False` no `state_dict()` is called, and what it would add is left out."""
    if isinstance(model, paddle.nn.Layer):
        return LayerView(model, added)
    if isinstance(model, (paddle.pir.Program, internals.OldProgram)):
        return ProgramView(model)
    problem = f"expected a paddle.nn.Layer or a Program, not {type(model).__name__}"
    raise UsageError(problem, hint=_way_to_a_model(model))


def _way_to_a_model(given: object) -> str | None:
    if isinstance(given, paddle.Model):
        return "Pass its .network."
    if isinstance(given, Mapping):
        return "Pass the model itself, and not its state dict."
    # A Module is known by its method, because this layer of the package may not import that class.
    if isinstance(given, (str, os.PathLike)) or hasattr(given, "to_layer"):
        return (
            "For a saved model, use the methods of the Module from hubdesc.load, such as export or to_layer."
        )
    return None
