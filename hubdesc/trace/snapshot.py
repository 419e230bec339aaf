"""Puts a model back as it was: tracing and trial runs rebind attributes and move statistics."""

from __future__ import annotations

import random
import sys
from collections import deque
from types import SimpleNamespace
from typing import Any

import numpy as np
import paddle

from hubdesc.model import internals
from hubdesc.model.tensors import to_array

_NUMBERS = (bool, int, float)


class Snapshot:
    """The containers, tensors and attributes within reach of a model, and the random generators."""

    def __init__(self, model: Any) -> None:
        self.layers: list[Any] = []
        self._containers: list[tuple[Any, Any]] = []
        self._tensors: dict[int, tuple[Any, bool, np.ndarray | None]] = {}
        self._collect(model)
        self._paddle_generator = paddle.get_rng_state()
        self._python_generators = random.getstate(), np.random.get_state()

    def restore(self) -> None:
        for container, content in self._containers:
            if not _holds(container, content):
                container.clear()
                (container.update if isinstance(container, dict | set) else container.extend)(content)
        self.restore_values()

    def restore_values(self) -> None:
        """Only the tensors and the random generators."""
        for tensor, stop_gradient, values in self._tensors.values():
            if values is not None and self.changed(tensor, tensor):
                _write_back(tensor, values)
            if tensor.stop_gradient != stop_gradient:
                tensor.stop_gradient = stop_gradient
        paddle.set_rng_state(self._paddle_generator)
        random.setstate(self._python_generators[0])
        np.random.set_state(self._python_generators[1])

    def changed(self, original: Any, current: Any) -> bool:
        """Whether `current` has other values than `original` had."""
        before = self._tensors[id(original)][2] if id(original) in self._tensors else None
        if before is None or not _has_values(current):
            return False
        now = to_array(current)
        return before.shape != now.shape or not np.array_equal(_bytes(before), _bytes(now))

    def python_generators_moved(self) -> bool:
        before, now = self._python_generators[1], np.random.get_state()
        same_numpy = all(np.array_equal(old, new) for old, new in zip(before, now, strict=True))
        return not same_numpy or random.getstate() != self._python_generators[0]

    def has_new_state(self) -> bool:
        """Whether a container has grown or shrunk, or holds another number or another type of thing."""
        for container, content in self._containers:
            if len(container) != len(content):
                return True
            pairs = content.items() if isinstance(content, dict) else enumerate(content)
            now = container if isinstance(container, dict) else dict(enumerate(container))
            for key, old in pairs:
                new = now.get(key)
                if type(new) is not type(old) or (type(old) in _NUMBERS and new != old and key != "training"):
                    return True
        return False

    def _collect(self, model: Any) -> None:
        seen: set[int] = set()
        pending = [model]
        while pending:
            item = pending.pop()
            if isinstance(item, str | int | float) or id(item) in seen:
                continue
            seen.add(id(item))
            if isinstance(item, paddle.Tensor):
                values = item.numpy() if _has_values(item) else None
                self._tensors[id(item)] = item, item.stop_gradient, values
            elif isinstance(item, dict):
                self._containers.append((item, dict(item)))
                pending += item.values()
            elif isinstance(item, list | set | deque):
                self._containers.append((item, list(item)))
                pending += item
            elif isinstance(item, tuple):
                pending += item
            elif is_part_of_model(item):
                self.layers += [item] if isinstance(item, paddle.nn.Layer) else []
                pending.append(vars(item))


def _has_values(tensor: Any) -> bool:
    """An RNN, for one, keeps a tensor that has none."""
    return bool(tensor.is_dense()) and internals.has_values(tensor)


def _write_back(tensor: Any, values: np.ndarray) -> None:
    with paddle.no_grad():
        if tensor.is_contiguous() and tuple(tensor.shape) == values.shape:
            tensor.set_value(values)  # unlike assign, this lets a backward pass that is pending still run
        else:
            paddle.assign(paddle.to_tensor(values, place=tensor.place), tensor)


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _holds(container: Any, content: Any) -> bool:
    if len(container) != len(content):
        return False
    if isinstance(container, dict):
        return list(container) == list(content) and all(container[key] is content[key] for key in content)
    return all(now is before for now, before in zip(container, content, strict=True))


def is_part_of_model(item: object) -> bool:
    """Layers and the user's own helper objects, but not loggers, threads, classes and the like."""
    if isinstance(item, paddle.nn.Layer | SimpleNamespace):
        return True
    return not is_library_class(type(item)) and isinstance(getattr(item, "__dict__", None), dict)


def is_library_class(cls: type) -> bool:
    package = str(getattr(cls, "__module__", "builtins")).partition(".")[0]
    return package in ("paddle", "hubdesc", "numpy") or package in sys.stdlib_module_names
