"""Assertions for round-trip tests. They need Paddle only if they are given one of its objects."""

from __future__ import annotations

import collections
import itertools
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from hubdesc.descriptor.differences import spell
from hubdesc.descriptor.manifest import WEIGHTS
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import printable
from hubdesc.formats.weights import Array, TensorSource
from hubdesc.module import Module, load
from hubdesc.saving import save
from hubdesc.values.codec import dumps, loads
from hubdesc.values.leaves import is_leaf_type
from hubdesc.values.registry import Registry
from hubdesc.values.sameness import beside_items, class_of, ingredients, same

__all__ = ["assert_round_trip", "assert_same"]

_ABSENT = object()
_WHOLE = (set, frozenset, PurePath)

# Two values and their path, or how they differ.
_Finding = tuple[Any, Any, str] | str


def assert_same(a: object, b: object, *, registry: Registry | None = None) -> None:
    """Raise AssertionError, with the path of the first difference, unless `a` and `b` are the same.

    Types, the bits of floats, the order of dicts and all attributes of an object must match, whatever the
    object's own `==` says. Layers, Programs and Modules are compared by their descriptors and weights, so a
    model can be compared with a module.
    """
    __tracebackhide__ = True
    if difference := _first_difference(a, b, registry):
        raise AssertionError(printable(difference))


def assert_round_trip(value_or_model: object, *, registry: Registry | None = None) -> None:
    """Store a value, a descriptor, a model or a module, and assert that the same is read back.

    Anything that cannot be stored raises an `EncodeError` that says why.
    """
    __tracebackhide__ = True
    given = value_or_model
    with tempfile.TemporaryDirectory(prefix="hubdesc-") as folder:
        path = Path(folder, "module")
        back: object
        if isinstance(given, ModuleDesc):
            back = ModuleDesc.from_bytes(given.to_bytes(registry=registry), registry=registry)
        elif isinstance(given, Module):
            given.save(path)
            back = load(path, registry=given._registry(registry))
        elif _is_paddle(given, "Layer", "Program"):
            save(given, path, registry=registry)
            back = load(path, registry=registry)
        else:
            back = loads(dumps(given, registry=registry), registry=registry)
        assert_same(given, back, registry=registry)


def _is_paddle(value: object, *classes: str) -> bool:
    """Asks by name, so that other values need no Paddle."""
    return any(
        cls.__name__ in classes and cls.__module__.partition(".")[0] == "paddle"
        for cls in type(value).__mro__
    )


def _first_difference(a: object, b: object, registry: Registry | None) -> str | None:
    """Depth first and without recursion, as a value may be deep or contain itself."""
    stack: list[Iterator[_Finding]] = [iter([(a, b, "desc" if isinstance(a, ModuleDesc) else "value")])]
    entered: dict[tuple[int, int], None] = {}  # the pairs that the stack is inside of, in order
    while True:
        found = next(stack[-1], None)
        if isinstance(found, str):
            return found
        if found is None:
            stack.pop()
            if not stack:
                return None
            entered.popitem()
        elif found[0] is not found[1] and (pair := (id(found[0]), id(found[1]))) not in entered:
            entered[pair] = None
            stack.append(_compare(*found, registry))


def _compare(a: Any, b: Any, path: str, registry: Registry | None) -> Iterator[_Finding]:
    if a is _ABSENT or b is _ABSENT:
        yield f"{path} is only in the {'second' if a is _ABSENT else 'first'}"
    elif _is_model(a) and _is_model(b):
        with_files = isinstance(a, Module) and isinstance(b, Module)
        mine, theirs = (_parts(x, registry, with_files) for x in (a, b))
        yield from ((mine[part], theirs[part], f"{path}.{part}".removeprefix("value.")) for part in mine)
    elif _kind(a) is not _kind(b):
        yield f"{path}: {type(a).__name__} {spell(a)} is not {type(b).__name__} {spell(b)}"
    elif isinstance(a, TensorSource):
        yield a.read(), b.read(), path
    elif _is_paddle(a, "Tensor"):
        from hubdesc.model.tensors import to_array

        yield a.is_sparse(), b.is_sparse(), f"{path}.is_sparse()"
        first, second = (to_array(each.to_dense() if each.is_sparse() else each) for each in (a, b))
        yield first, second, path
    elif isinstance(a, np.ndarray):
        if isinstance(a, np.ma.MaskedArray):
            yield np.ma.getmaskarray(a), np.ma.getmaskarray(b), f"{path}.mask"
        yield from _in_arrays(a, b, path)
    elif isinstance(a, Mapping):
        yield from _in_mappings(a, b, path)
        yield from _in_parts(beside_items(a), beside_items(b), path)
    elif isinstance(a, list | tuple | collections.deque):
        names = [f".{name}" for name in getattr(type(a), "_fields", ())]
        for index, (x, y) in enumerate(itertools.zip_longest(a, b, fillvalue=_ABSENT)):
            yield x, y, path + (names[index] if names else f"[{index}]")
        yield from _in_parts(beside_items(a), beside_items(b), path)
    else:
        yield from _in_objects(a, b, path)


def _is_model(value: object) -> bool:
    return isinstance(value, Module) or _is_paddle(value, "Layer", "Program")


def _kind(value: object) -> type:
    """hubdesc hands out read-only mappings, such as `Module.weights`, where it was given dicts."""
    is_ours = isinstance(value, Mapping) and type(value).__module__.startswith("hubdesc.")
    return dict if is_ours else class_of(value)


def _parts(model: Any, registry: Registry | None, with_files: bool) -> dict[str, object]:
    if not isinstance(model, Module):
        from hubdesc.capturing import capture

        draft = capture(model, registry=registry)
        return {"desc": _of_the_model(draft.desc), "weights": dict(sorted(draft.tensors[WEIGHTS].items()))}
    contents = model._contents
    parts: dict[str, object] = {
        "desc": model.desc if with_files else _of_the_model(model.desc),
        "weights": dict(sorted(contents.weights.sources(skipped=model.desc.ties).items())),
    }
    if with_files:
        for name in ("optimizer_state", "state_tensors"):
            parts[name] = dict(sorted(getattr(contents, name).sources().items()))
        for name, digests in (contents.part_digests() or {}).items():
            parts[name] = {file: digest.hex() for file, digest in sorted(digests.items())}
    return parts


def _of_the_model(desc: ModuleDesc) -> ModuleDesc:
    """What a live model has a counterpart of."""
    return ModuleDesc(params=desc.params, variables=desc.variables, ties=desc.ties)


def _in_mappings(a: Mapping[Any, Any], b: Mapping[Any, Any], path: str) -> Iterator[_Finding]:
    # An AttrDict's items may hide its methods.
    a, b = (dict(type(each).items(each)) if isinstance(each, dict) else each for each in (a, b))
    if a.keys() != b.keys() and same(list(a), list(b)):  # a key that holds a NaN finds nothing
        yield list(a.values()), list(b.values()), f"{path}.values()"
        return
    for key in [*a, *(key for key in b if key not in a)]:
        index = f'"{key}"' if isinstance(key, str) else spell(key)
        yield a.get(key, _ABSENT), b.get(key, _ABSENT), f"{path}[{index}]"
    yield list(a), list(b), f"list({path})"


def _in_arrays(a: Array, b: Array, path: str) -> Iterator[_Finding]:
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        yield f"{path}: {a.dtype} {list(a.shape)} is not {b.dtype} {list(b.shape)}"
    elif a.dtype.names:
        yield from ((a[name], b[name], f'{path}["{name}"]') for name in a.dtype.names)
    elif a.dtype.hasobject or a.dtype.char in "gG":  # their bytes are addresses, or hold padding
        for at in np.ndindex(a.shape):
            x, y = (array[at] if a.dtype.hasobject else str(array[at]) for array in (a, b))
            yield x, y, path + _index(at)
    elif not same(a, b):
        x, y = (np.frombuffer(array.tobytes(), np.uint8) for array in (a, b))
        at = tuple(map(int, np.unravel_index(int(np.argmax(x != y)) // a.itemsize, a.shape)))
        yield f"{path}{_index(at)}: {a[at]} is not {b[at]}"


def _index(at: tuple[int, ...]) -> str:
    return str(list(at)) if at else ""


def _in_objects(a: Any, b: Any, path: str) -> Iterator[_Finding]:
    is_whole = is_leaf_type(type(a)) or isinstance(a, _WHOLE)
    mine, theirs = (None if is_whole else ingredients(each) for each in (a, b))
    if mine is not None and theirs is not None:
        yield from _in_parts(mine, theirs, path)
    elif not same(a, b):
        yield f"{path}: {spell(a)} is not {spell(b)}"


def _in_parts(mine: dict[str, Any], theirs: dict[str, Any], path: str) -> Iterator[_Finding]:
    for name in mine | theirs:
        yield mine.get(name, _ABSENT), theirs.get(name, _ABSENT), f"{path}.{name}"
