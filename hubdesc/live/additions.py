"""What an override of `state_dict()`, or a hook on it, adds to a layer's parameters and buffers."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import paddle

from hubdesc.live import compat
from hubdesc.live.compat import Layer, Tensor
from hubdesc.live.tensors import to_array, to_tensor
from hubdesc.values.sameness import same


@dataclass(frozen=True)
class Added:
    """`layer.state_dict()[key]`. A copy is made for each call, so filling it does not reach the layer."""

    layer: Layer
    key: str
    tensor: Tensor
    is_copy: bool


@dataclass
class Additions:
    entries: dict[str, Added] = field(default_factory=dict)
    other_names: dict[str, str] = field(default_factory=dict)  # a state dict's name for a slot, to the slot's
    unread: dict[str, str] = field(default_factory=dict)  # what cannot be stored, and why


def extending_layers(layers: Sequence[Layer]) -> set[int]:
    """The ids of the layers whose `state_dict()` may hold more than their slots. The root comes first."""
    # The root's call runs every hook, but Paddle passes over the override of a sublayer.
    found = set(map(id, compat.overriding(layers, "state_dict")))
    return found | {id(layers[0])} if compat.have_state_dict_hooks(layers) else found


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
                found.entries.setdefault(name, Added(layer, key, to_tensor(value), True))
            elif not isinstance(value, paddle.Tensor):
                found.unread[name] = f"this {type(value).__name__} is no tensor"
            elif id(value) not in earlier:
                found.entries.setdefault(name, Added(layer, key, value, not _is_kept(value, again.get(key))))
    return found


def _beyond(slots: Collection[str], prefix: str, layer: Layer) -> dict[str, Any]:
    return {key: value for key, value in layer.state_dict().items() if f"{prefix}{key}" not in slots}


def _is_kept(first: Tensor, second: Any) -> bool:
    if first is second:
        return True
    has_memory = all(isinstance(t, paddle.Tensor) and compat.has_values(t) for t in (first, second))
    return has_memory and first.data_ptr() == second.data_ptr()


def hand_back(copies: Collection[Added]) -> list[str]:
    """Offer filled copies to the `set_state_dict` of their layers, and return how that failed."""
    failures = []
    for layer in {id(entry.layer): entry.layer for entry in copies}.values():
        state = layer.state_dict()
        for entry in (entry for entry in copies if entry.layer is layer):
            is_array = isinstance(state[entry.key], np.ndarray)
            state[entry.key] = (
                _written(state[entry.key], to_array(entry.tensor)) if is_array else entry.tensor
            )
        if compat.overriding([layer], "set_state_dict"):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # Paddle's, about keys that an override renamed
                    layer.set_state_dict(state)
            except Exception as error:  # the user's own code, which must not leave the model half restored
                failures.append(f"{type(layer).__name__}.set_state_dict raised {error!r}")
    return failures


def _written(array: np.ndarray[Any, Any], values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """The array may be the layer's own."""
    if not array.flags.writeable:
        return values
    array[...] = values
    return array


def not_taken(copies: Mapping[str, Added]) -> list[str]:
    """The copies whose layers do not give out the values that they were filled with."""
    states = {id(entry.layer): entry.layer for entry in copies.values()}
    states = {key: layer.state_dict() for key, layer in states.items()}
    return [
        name
        for name, entry in copies.items()
        if not same(to_array(states[id(entry.layer)][entry.key]), to_array(entry.tensor))
    ]
