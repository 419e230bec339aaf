"""Settings and state on their way to data and back."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import paddle

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES
from hubdesc.errors import EncodeError
from hubdesc.model.tensors import Array, to_tensor
from hubdesc.optimizers.fields import ANYTHING, ARRAY, TENSOR, UNDESCRIBED, Type, is_reference
from hubdesc.values.limits import MAX_DEPTH
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import to_inert
from hubdesc.values.registry import Registry

Arrays = Mapping[str, Array]


def undescribed(value: object) -> ObjectSpec:
    return ObjectSpec(UNDESCRIBED, {"type": type(value).__name__})


def with_leaves(value: Any, change: Callable[[Any], Any], depth: int = 0) -> Any:
    """New lists, tuples and dicts, with `change` applied to everything else in them."""
    cls = type(value)
    if depth > MAX_DEPTH:
        raise EncodeError(f"the state holds itself, or is nested more than {MAX_DEPTH} deep")
    if cls in (list, tuple):
        return cls(with_leaves(item, change, depth + 1) for item in value)
    if cls in (dict, OrderedDict):
        return cls((key, with_leaves(item, change, depth + 1)) for key, item in value.items())
    return change(value)


class Writer:
    """Turns settings and state into data, and collects the tensors that the data refers to."""

    def __init__(self, registry: Registry | None, prefix: str = "") -> None:
        self.registry = registry
        self.tensors: dict[str, Any] = {}
        self._prefix = prefix

    def setting(self, value: Any, expected: Type = ANYTHING) -> Any:
        """A setting that cannot be stored leaves a mark: the user's own optimizer will still have it."""
        try:
            inert = to_inert(value, self.registry)
        except EncodeError:
            return undescribed(value)
        return inert if expected.admits(inert) else undescribed(value)

    def state(self, value: Any, path: str, *, arrays_too: bool = False) -> Any:
        """State has no other source, so what cannot be stored is an error."""

        def set_aside(leaf: Any) -> Any:
            is_tensor = isinstance(leaf, paddle.Tensor)
            if not is_tensor and not (arrays_too and _fits_safetensors(leaf)):
                return leaf
            # No slash of its own, which every key of a parameter's state has.
            key = f"{self._prefix}extra.{len(self.tensors)}"
            self.tensors[key] = leaf
            return ObjectSpec(TENSOR if is_tensor else ARRAY, {"key": key})

        return to_inert(with_leaves(value, set_aside), self.registry, root=path)


def _fits_safetensors(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.isnative and value.dtype.name in SAFETENSORS_CODES


def with_tensors(value: Any, arrays: Arrays, build: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
    """Stored state with a new tensor or array for each reference, and `build` applied to the rest."""

    def fetch(leaf: Any) -> Any:
        if not is_reference(leaf):
            return build(leaf)
        array = arrays[leaf.fields["key"]]
        return to_tensor(array) if leaf.name == TENSOR else array

    return with_leaves(value, fetch)
