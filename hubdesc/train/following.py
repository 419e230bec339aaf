"""An optimizer's state follows its parameter through a restore that renames, transposes or casts it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from hubdesc.descriptor.dtypes import numpy_dtype
from hubdesc.errors import MismatchError, bullets, warn
from hubdesc.formats.contents import Contents
from hubdesc.formats.weights import Weights
from hubdesc.model.fitting import Pairing
from hubdesc.model.tensors import Array
from hubdesc.optimizers.differences import listed, renamed
from hubdesc.optimizers.kinds import MASTER_WEIGHT
from hubdesc.optimizers.stored import Stored
from hubdesc.values.object_spec import ObjectSpec

_HALF_PRECISION: Mapping[str, Any] = {"rtol": 2**-7, "atol": 2**-24}  # of bfloat16, and of float16 near zero


class Source:
    """A stored optimizer under the model's names, less what concerns tensors that are not restored."""

    def __init__(self, stored: Stored, contents: Contents, pairing: Pairing) -> None:
        self.arrays = contents.optimizer_state
        self.pairing = pairing
        self._weights = contents.weights
        names = _through_ties(pairing.names, contents.desc.ties)
        self._origins = {names[name]: name for name in stored.held if name in names}
        self.is_whole = len(self._origins) == len(stored.held)
        self.resized = [names[name] for name in stored.slots if names.get(name) in pairing.resized]
        self.unneeded_masters: dict[str, str] = {}  # by parameter, the key
        self.stored = dataclasses.replace(
            stored,
            spec=ObjectSpec(stored.spec.name, renamed(stored.spec.fields, names)),
            held=listed(stored.held, names),
            frozen=frozenset(listed(stored.frozen, names)),
            with_gradient=frozenset(listed(stored.with_gradient, names)),
            slots={
                names[name]: keys
                for name, keys in stored.slots.items()
                if name in names and names[name] not in pairing.resized
            },
        )

    def readers(self, name: str, needed: Collection[str]) -> dict[str, Callable[[str], Array]]:
        """For each of a parameter's stored slots, a function from the dtype that is needed to its values."""
        keys = self.stored.slots[name]
        if self.stored.is_bare:
            keys = _without_optimizer_name(keys, needed)
        places = {slot: (self.arrays, key) for slot, key in keys.items()}
        if name in self.pairing.cast:
            # Only a half-precision parameter has a master weight. A new one starts as the stored weight.
            if MASTER_WEIGHT in needed:
                places.setdefault(MASTER_WEIGHT, (self._weights, self._origins[name]))
            elif places.pop(MASTER_WEIGHT, None):
                self.unneeded_masters[name] = keys[MASTER_WEIGHT]
        return {slot: functools.partial(self._read, name, *place) for slot, place in places.items()}

    def exact_weight(self, name: str, dtype: str) -> Array:
        """The master weight, except where the stored weight is not its rounding but was changed since."""
        master = self._read(name, self.arrays, self.unneeded_masters[name], dtype)
        rounded = self._read(name, self._weights, self._origins[name], dtype)
        is_rounding = np.isclose(rounded.astype("float32"), master.astype("float32"), **_HALF_PRECISION)
        return np.where(is_rounding, master, rounded)

    def warn_of_resizing(self) -> None:
        if self.resized:
            warn(
                "these parameters are resized, so their optimizer state starts anew:" + bullets(self.resized)
            )

    def _read(self, name: str, arrays: Weights, key: str, dtype: str) -> Array:
        array = arrays[key]
        if name in self.pairing.transposed and array.ndim >= 2:
            array = np.ascontiguousarray(array.swapaxes(-1, -2))  # ASGD stacks several
        if name not in self.pairing.cast or array.dtype.name == dtype:
            return array
        with np.errstate(over="ignore"):
            cast = array.astype(numpy_dtype(dtype))
        if (np.isfinite(array) & ~np.isfinite(cast)).any():
            problem = f"{key} has values that are too large for {dtype}"
            raise MismatchError(problem, path=self.stored.path, mismatched=[name])
        return cast


def _through_ties(names: Mapping[str, str], ties: Mapping[str, str]) -> dict[str, str]:
    """A tensor that is restored under one of its names takes its state along from any of them."""
    reached = {ties.get(name, name): new for name, new in reversed(list(names.items()))}
    mates = {
        name: reached[first] for alias, first in ties.items() if first in reached for name in (alias, first)
    }
    return mates | dict(names)


def _without_optimizer_name(keys: dict[str, str], needed: Collection[str]) -> dict[str, str]:
    """In a .pdopt, an optimizer that was given a `name` has it in front of each accumulator's."""
    stored, wanted = (set(slots) - {MASTER_WEIGHT} for slots in (keys, needed))
    for prefix in {slot.removesuffix(end) for slot in stored for end in wanted}:
        if prefix.endswith("_") and {prefix + slot for slot in wanted} == stored:
            return {slot.removeprefix(prefix) if slot in stored else slot: key for slot, key in keys.items()}
    return keys
