"""Reads `input_spec`, and flattens what a method returns."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import paddle

from hubdesc.descriptor.specs import TensorSpec
from hubdesc.errors import UsageError, suggest
from hubdesc.live.compat import tracing
from hubdesc.live.tensors import dtype_name
from hubdesc.programs.pir.codec import DTYPES


@dataclass(frozen=True)
class Entry:
    """A method of the model that becomes a signature."""

    method: str
    inputs: tuple[TensorSpec, ...]


def read_input_spec(model: Any, input_spec: object) -> list[Entry]:
    by_method = input_spec if isinstance(input_spec, Mapping) else {"forward": input_spec}
    if not by_method:
        raise UsageError("input_spec names no method", hint="Leave it out to save the model without a graph.")
    return [_entry(model, method, specs) for method, specs in by_method.items()]


def _entry(model: Any, method: object, specs: object) -> Entry:
    where = f"input_spec[{method!r}]"
    function = getattr(model, method, None) if isinstance(method, str) else None
    if not isinstance(method, str) or not callable(function):
        problem = f"{type(model).__name__} has no such method"
        raise UsageError(problem, path=where, hint=suggest(method, dir(model)))
    if not isinstance(specs, list | tuple):
        raise UsageError(
            f"expected a list of paddle.static.InputSpec, not {type(specs).__name__}", path=where
        )
    names = _argument_names(function, len(specs), where)
    inputs = tuple(_input(spec, names[i], f"{where}[{i}]") for i, spec in enumerate(specs))
    keywords = [keyword for spec in inputs for keyword in {spec.name, spec.alias}]
    if repeated := sorted({keyword for keyword in keywords if keywords.count(keyword) > 1}):
        raise UsageError(
            f"{repeated[0]!r} names more than one input",
            path=where,
            hint="Give each InputSpec a name that no other input or argument has.",
        )
    return Entry(method, inputs)


def _argument_names(function: Any, count: int, where: str) -> list[str]:
    if isinstance(function, paddle.nn.Layer):
        function = function.forward
    signature = inspect.signature(tracing.eager_method(function) or function)
    try:
        signature.bind(*range(count))
    except TypeError as error:
        raise UsageError(f"the method cannot be called with {count} inputs: {error}", path=where) from error
    parameters = signature.parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"input_{i}" for i in range(count)]


def _input(spec: Any, argument: str, where: str) -> TensorSpec:
    if not isinstance(spec, paddle.static.InputSpec):
        raise UsageError(
            f"expected a paddle.static.InputSpec, not {type(spec).__name__}",
            path=where,
            hint="Every input is one tensor. To fix or regroup arguments, save a method that does so.",
        )
    dtype = dtype_name(spec.dtype)
    if dtype not in DTYPES:
        raise UsageError(f"a graph cannot take {dtype} inputs", path=where)
    return TensorSpec(argument, spec.name or argument, tuple(spec.shape), dtype)


def flatten_result(result: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each leaf in order, with its dotted path if a key or a field name is part of it."""
    items: Any
    if isinstance(result, Mapping):
        items = ((str(key), item) for key, item in result.items())
    elif isinstance(result, tuple) and hasattr(result, "_fields"):
        items = zip(result._fields, result, strict=True)
    elif isinstance(result, list | tuple):
        items = enumerate(result)
    elif is_dataclass(result):
        items = ((field.name, getattr(result, field.name)) for field in fields(result))
    else:
        yield (".".join(map(str, path)) if any(isinstance(key, str) for key in path) else ""), result
        return
    for key, item in items:
        if item is not None or isinstance(key, int):  # leaving out an unnamed None would shift the others
            yield from flatten_result(item, (*path, key))


def call_method(model: Any, method: str, inputs: list[Any]) -> Any:
    """`forward` is called through the layer, so that its hooks run."""
    if method == "forward":
        return model(*inputs)
    return getattr(model, method)(*inputs)
