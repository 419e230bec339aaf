"""What an override of `state_dict()`, or a hook on it, adds to a layer's parameters and buffers."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import paddle

from hubdesc.model import internals
from hubdesc.model.internals import Layer, Tensor
from hubdesc.model.tensors import to_tensor


@dataclass(frozen=True)
class Added:
    """`layer.state_dict()[key]`. A copy is made for each call, so filling it does not reach the layer."""

    layer: Layer
    key: str
    tensor: Tensor
    is_copy: bool
    is_array: bool = False


class Entry(NamedTuple):
    layer: Layer
    key: Any
    value: Any


@dataclass
class Additions:
    entries: dict[str, Added] = field(default_factory=dict)
    other_names: dict[str, str] = field(default_factory=dict)  # a state dict's name for a slot, to the slot's
    plain: dict[str, Entry] = field(default_factory=dict)  # the values that are no tensors
    unread: dict[str, str] = field(default_factory=dict)  # the calls that failed, and how


def extending_layers(layers: Sequence[Layer]) -> set[int]:
    """The ids of the layers whose `state_dict()` may hold more than their slots. The root comes first."""
    # The root's call runs every hook, but Paddle passes over the override of a sublayer.
    found = set(map(id, internals.overriding(layers, "state_dict")))
    return found | {id(layers[0])} if internals.have_state_dict_hooks(layers) else found


def read_additions(layers: Sequence[tuple[str, Layer]], slots: Mapping[str, Tensor]) -> Additions:
    found = Additions()
    slot_names = {id(tensor): name for name, tensor in reversed(list(slots.items()))}
    for prefix, layer in layers:
        earlier = {id(entry.tensor) for entry in found.entries.values()}
        try:
            new = _beyond(slots, prefix, layer)
            again = _beyond(slots, prefix, layer) if new else {}
        except Exception as error:  # the user's own code, without which the slots are still of use
            found.unread[f"{prefix}state_dict()"] = f"it raised {type(error).__name__}: {error}"
            continue
        for key, value in new.items():
            name = f"{prefix}{key}"
            if id(value) in slot_names:
                found.other_names[name] = slot_names[id(value)]
            elif isinstance(value, np.ndarray) and value.dtype.kind in "bif":
                found.entries.setdefault(name, Added(layer, key, to_tensor(value), True, is_array=True))
            elif not isinstance(value, paddle.Tensor):
                found.plain.setdefault(name, Entry(layer, key, value))
            elif id(value) not in earlier:
                found.entries.setdefault(name, Added(layer, key, value, not _is_kept(value, again.get(key))))
    return found


def _beyond(slots: Collection[str], prefix: str, layer: Layer) -> dict[str, Any]:
    return {key: value for key, value in layer.state_dict().items() if f"{prefix}{key}" not in slots}


def _is_kept(first: Tensor, second: Any) -> bool:
    if first is second:
        return True
    has_memory = all(isinstance(t, paddle.Tensor) and internals.has_values(t) for t in (first, second))
    return has_memory and first.data_ptr() == second.data_ptr()
