"""What a method or a sublayer returns: its tensors in order, and the lists and dicts around them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import paddle

from hubdesc.graph.program import Slot

_Path = tuple[str | int, ...]


def split_result(result: Any) -> tuple[list[tuple[_Path, Any]], Any]:
    """Each leaf with its path, and `result` in plain containers with a Slot for each leaf.

    A None is no leaf, unless leaving it out would shift an item that has no name.
    """
    leaves: list[tuple[_Path, Any]] = []

    def visit(item: Any, path: _Path) -> Any:
        if is_dataclass(item) and not isinstance(item, Mapping | type):
            item = {field.name: getattr(item, field.name) for field in fields(item)}
        if isinstance(item, Mapping):
            return {k if type(k) is int else str(k): optional(item[k], (*path, str(k))) for k in item}
        if isinstance(item, tuple) and hasattr(item, "_fields"):
            return tuple(optional(part, (*path, name)) for name, part in zip(item._fields, item, strict=True))
        if isinstance(item, list | tuple):
            count = max((i + 1 for i, part in enumerate(item) if part is not None), default=0)
            parts = [visit(part, (*path, i)) if i < count else None for i, part in enumerate(item)]
            return tuple(parts) if isinstance(item, tuple) else parts
        leaves.append((path, item))
        return Slot(len(leaves) - 1)

    def optional(item: Any, path: _Path) -> Any:
        return None if item is None else visit(item, path)

    return leaves, visit(result, ())


def alias_of(path: _Path) -> str:
    """The dotted path, if a key or a field's name is part of it."""
    return ".".join(map(str, path)) if any(isinstance(key, str) for key in path) else ""


def is_dense(item: Any) -> bool:
    if isinstance(item, paddle.pir.Value):
        return bool(item.initialized() and item.is_dense_tensor_type())
    return isinstance(item, paddle.Tensor) and bool(item.is_dense())


@contextmanager
def sublayers_watched(model: Any, watch: Callable[[str, Any], Any]) -> Iterator[None]:
    """`watch` gets each sublayer's name and result, and may return another. A second call is "name@2"."""
    calls: Counter[str] = Counter()

    def hook_for(name: str) -> Callable[..., Any]:
        def hook(layer: Any, inputs: Any, result: Any) -> Any:
            calls[name] += 1
            return watch(name if calls[name] == 1 else f"{name}@{calls[name]}", result)

        return hook

    with ExitStack() as stack:
        for name, layer in model.named_sublayers():
            stack.callback(layer.register_forward_post_hook(hook_for(name)).remove)
        yield


@contextmanager
def results_copied(model: Any) -> Iterator[dict[str, Any]]:
    """Collects what the sublayers return, as it is at that moment. One of several tensors is "name:0"."""
    copies: dict[str, Any] = {}

    def copy(name: str, result: Any) -> None:
        for path, leaf in split_result(result)[0]:
            if is_dense(leaf):
                copies[f"{name}:{'.'.join(map(str, path))}" if path else name] = paddle.assign(leaf)

    with sublayers_watched(model, copy):
        yield copies
