"""A method that becomes a signature: what `input_spec` feeds it, and what it and its sublayers return."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
import paddle

from hubdesc.descriptor.specs import TensorSpec
from hubdesc.errors import UsageError, suggest
from hubdesc.graph.operators import DTYPES
from hubdesc.graph.program import Slot
from hubdesc.model.tensors import dtype_name
from hubdesc.trace.patches.recording import eager_method

_Parameter = inspect.Parameter
_Path = tuple[str | int, ...]
_SPEC_HINT = "An input is an InputSpec, a constant (None, bool, number or str), or a list or dict of them."


@dataclass(frozen=True)
class Entry:
    """A method of the model that becomes a signature."""

    method: str
    subject: str  # for messages
    inputs: tuple[TensorSpec, ...]
    arguments: Mapping[str, Any]  # lists, tuples and dicts of constants, and of Slots that count `inputs`
    by_position: tuple[str, ...]  # the other arguments go by keyword
    examples: tuple[Any, ...]  # for each input, the tensor that stood for it, or None
    until_error: bool = False  # whether to return what the sublayers did, up to where the method raises

    @property
    def takes(self) -> Mapping[str, Any] | None:
        """The arguments, unless each is one tensor."""
        return None if all(isinstance(item, Slot) for item in self.arguments.values()) else self.arguments

    def target(self, model: Any) -> Any:
        """`forward` is called through the layer, so that its hooks run."""
        return model if self.method == "forward" else getattr(model, self.method)

    def call(self, model: Any, inputs: Sequence[Any], prepare: Callable[[Any], Any] | None = None) -> Any:
        target = prepare(self.target(model)) if prepare else self.target(model)
        named = _filled(self.arguments, inputs)
        positional = [named.pop(name) for name in self.by_position]
        if not self.until_error:
            return target(*positional, **named)
        with results_copied(model) as results, suppress(Exception):
            target(*positional, **named)
        return results


def takes_gradient(spec: TensorSpec) -> bool:
    return spec.dtype.startswith(("float", "bfloat", "complex"))


def read_input_spec(model: Any, input_spec: object) -> list[Entry]:
    by_method = input_spec if isinstance(input_spec, Mapping) else {"forward": input_spec}
    if not by_method:
        raise UsageError("input_spec names no method", hint="Leave it out to save the model without a graph.")
    return [_entry(model, method, items) for method, items in by_method.items()]


def _entry(model: Any, method: object, items: object) -> Entry:
    where = f"input_spec[{method!r}]"
    function = getattr(model, method, None) if isinstance(method, str) else None
    if not isinstance(method, str) or not callable(function):
        hint = suggest(method, dir(model))
        if not isinstance(items, list | tuple):
            hint = "A dict that forward takes goes in a list: input_spec=[{...}]."
        raise UsageError(f"{type(model).__name__} has no such method", path=where, hint=hint)
    if not isinstance(items, list | tuple):
        raise UsageError(
            f"expected a list of paddle.static.InputSpec, not {type(items).__name__}", path=where
        )
    names, by_position = _bind(model, _signature(function), items, where)
    inputs: list[TensorSpec] = []
    arguments = {
        name: _structure(item, name, inputs, f"{where}[{i}]")
        for i, (name, item) in enumerate(zip(names, items, strict=True))
    }
    nested = [name for name, argument in arguments.items() if not isinstance(argument, Slot)]
    _refuse_repeats([*nested, *(word for spec in inputs for word in {spec.name, spec.alias})], where)
    subject = f"{type(model).__name__}.{method}"
    return Entry(method, subject, tuple(inputs), arguments, by_position, tuple(_examples(items)))


def _examples(item: Any) -> Iterator[Any]:
    if isinstance(item, paddle.Tensor | paddle.static.InputSpec):
        yield item if isinstance(item, paddle.Tensor) else None
    elif isinstance(item, Mapping | list | tuple):
        for part in item.values() if isinstance(item, Mapping) else item:
            yield from _examples(part)


def _signature(function: Any) -> inspect.Signature:
    if isinstance(function, paddle.nn.Layer):
        function = function.forward
    return inspect.signature(eager_method(function) or function)


def _names(signature: inspect.Signature, *kinds: object) -> list[str]:
    return [name for name, parameter in signature.parameters.items() if parameter.kind in kinds]


def _bind(
    model: Any, signature: inspect.Signature, items: Sequence[Any], where: str
) -> tuple[list[str], tuple[str, ...]]:
    """The argument that each item feeds, by its name or else by its place, and those passed by position."""
    positional = _names(signature, _Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
    known = {*positional, *_names(signature, _Parameter.KEYWORD_ONLY)}
    given = [item.name if isinstance(item, paddle.static.InputSpec) else None for item in items]
    if _names(signature, _Parameter.VAR_KEYWORD):
        surplus = given[len(positional) :]
        is_wrapper = bool(_names(signature, _Parameter.VAR_POSITIONAL))
        known |= _handed_on(model, given) if is_wrapper else set(filter(None, surplus))
    places = [*positional, *(f"input_{i}" for i in range(len(positional), len(items)))]
    names = [name if name in known else place for name, place in zip(given, places, strict=False)]
    _refuse_repeats(names, where)
    by_position = tuple(places[: next((i for i, place in enumerate(places) if place not in names), None)])
    try:
        signature.bind(*by_position, **{name: None for name in names if name not in by_position})
    except TypeError as error:
        raise UsageError(
            f"the method cannot be called with {len(items)} inputs: {error}",
            path=where,
            hint="List one InputSpec for each of the method's inputs.",
        ) from error
    if strays := [name for name in names if name not in known and name not in by_position]:
        raise UsageError(
            f"{strays[0]} has no name, and follows an input that goes by name",
            path=where,
            hint="Give each InputSpec the name= of its argument.",
        )
    return names, by_position


def _handed_on(model: Any, given: Sequence[str | None]) -> set[str]:
    """Under `forward(*args, **kwargs)`, the names that its place would feed wrongly to the wrapped layer."""
    for child in model.children():
        taken = list(_signature(child).parameters)
        moved = [i for i, name in enumerate(given) if name in taken and taken.index(name) != i]
        if moved and set(given) <= {None, *taken}:
            return set(filter(None, given[moved[0] :]))
    return set()


def _refuse_repeats(names: Sequence[str], where: str) -> None:
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise UsageError(
            f"{repeated[0]!r} names more than one input",
            path=where,
            hint="An InputSpec feeds the argument that it is named after, and else the one in its place. "
            "Name each after its own argument.",
        )


def _structure(item: Any, path: str, inputs: list[TensorSpec], where: str) -> Any:
    """`item` with a Slot for each InputSpec, which is added to `inputs`."""
    if isinstance(item, paddle.Tensor):  # an example, as jit.save takes it
        item = paddle.static.InputSpec(item.shape, item.dtype)
    if isinstance(item, paddle.static.InputSpec):
        if (dtype := dtype_name(item.dtype)) not in DTYPES:
            raise UsageError(f"a graph cannot take {dtype} inputs", path=where)
        inputs.append(TensorSpec(path, item.name or path, tuple(item.shape), dtype))
        return Slot(len(inputs) - 1)
    if isinstance(item, Mapping):
        if wrong := [key for key in item if type(key) not in (str, int)]:
            raise UsageError(f"a key must be a str or an int, not {wrong[0]!r}", path=where)
        return {key: _structure(item[key], f"{path}.{key}", inputs, f"{where}[{key!r}]") for key in item}
    if isinstance(item, list | tuple):
        if set(map(type, item)) == {type(None), int}:
            raise UsageError(f"expected a paddle.static.InputSpec, not the shape {item}", path=where)
        parts = [_structure(part, f"{path}.{i}", inputs, f"{where}[{i}]") for i, part in enumerate(item)]
        return _like(item, parts)
    constant = item.item() if isinstance(item, np.generic) else item
    if constant is not None and type(constant) not in (bool, int, float, str):
        problem = f"expected a paddle.static.InputSpec, not {type(item).__name__}"
        raise UsageError(problem, path=where, hint=_SPEC_HINT)
    return constant


def _filled(structure: Any, inputs: Sequence[Any]) -> Any:
    """New containers for each call: a model may change the ones that it is given."""
    if isinstance(structure, Mapping):
        return {key: _filled(part, inputs) for key, part in structure.items()}
    if isinstance(structure, list | tuple):
        return _like(structure, [_filled(part, inputs) for part in structure])
    return inputs[structure.index] if isinstance(structure, Slot) else structure


def _like(sequence: Any, parts: list[Any]) -> Any:
    if hasattr(sequence, "_make"):  # a named tuple
        return sequence._make(parts)
    return tuple(parts) if isinstance(sequence, tuple) else parts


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
