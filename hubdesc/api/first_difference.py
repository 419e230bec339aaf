"""Where two values, models or modules first differ."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hubdesc.api.module import Module
from hubdesc.descriptor.differences import spell
from hubdesc.descriptor.manifest import WEIGHTS
from hubdesc.descriptor.specs import ModuleDesc
from hubdesc.formats.weights import Array, TensorSource
from hubdesc.values.registry import Registry
from hubdesc.values.sameness import same

_ABSENT = object()


def is_paddle(value: object, *classes: str) -> bool:
    """Asks by name, so that other values need no Paddle."""
    return any(
        cls.__name__ in classes and cls.__module__.partition(".")[0] == "paddle"
        for cls in type(value).__mro__
    )


def first_difference(a: object, b: object, registry: Registry | None) -> str | None:
    if not all(isinstance(x, Module) or is_paddle(x, "Layer", "Program") for x in (a, b)):
        return next(_differences(a, b, "desc" if isinstance(a, ModuleDesc) else "value"), None)
    with_files = isinstance(a, Module) and isinstance(b, Module)
    mine, theirs = (_parts(x, registry, with_files) for x in (a, b))
    return next((found for part in mine for found in _differences(mine[part], theirs[part], part)), None)


def _parts(model: Any, registry: Registry | None, with_files: bool) -> dict[str, object]:
    if not isinstance(model, Module):
        from hubdesc.live.capturing import capture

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


def _differences(a: Any, b: Any, path: str) -> Iterator[str]:
    if a is _ABSENT or b is _ABSENT:
        yield f"{path} is only in the {'second' if a is _ABSENT else 'first'}"
    elif type(a) is not type(b):
        yield f"{path}: {type(a).__name__} {spell(a)} is not {type(b).__name__} {spell(b)}"
    elif isinstance(a, TensorSource):
        yield from _differences(a.read(), b.read(), path)
    elif is_paddle(a, "Tensor"):
        from hubdesc.live.tensors import to_array

        yield from _differences(to_array(a), to_array(b), path)
    elif isinstance(a, Mapping):
        for key in [*a, *(key for key in b if key not in a)] if _by_key(a, b) else ():
            yield from _differences(a.get(key, _ABSENT), b.get(key, _ABSENT), f"{path}[{_index(key)}]")
        yield from _differences(list(a), list(b), f"list({path})")
        yield from (
            () if _by_key(a, b) else _differences(list(a.values()), list(b.values()), path + ".values()")
        )
    elif isinstance(a, list | tuple):
        names = [f".{name}" for name in getattr(a, "_fields", ())]
        for index, (x, y) in enumerate(itertools.zip_longest(a, b, fillvalue=_ABSENT)):
            yield from _differences(x, y, path + (names[index] if names else f"[{index}]"))
    elif dataclasses.is_dataclass(a) and not isinstance(a, type):
        for name in (field.name for field in dataclasses.fields(a)):
            yield from _differences(getattr(a, name), getattr(b, name), f"{path}.{name}")
    elif not same(a, b):
        if isinstance(a, np.ndarray):
            yield _in_arrays(a, b, path)
        elif hasattr(a, "__dict__") and not hasattr(a, "_value_") and vars(a).keys() == vars(b).keys():
            for name in vars(a):
                yield from _differences(vars(a)[name], vars(b)[name], f"{path}.{name}")
        yield f"{path}: {spell(a)} is not {spell(b)}"


def _by_key(a: Mapping[Any, Any], b: Mapping[Any, Any]) -> bool:
    """A key that holds a NaN finds nothing, so such mappings are compared by position."""
    return a.keys() == b.keys() or not same(list(a), list(b))


def _index(key: object) -> str:
    return f'"{key}"' if isinstance(key, str) else spell(key)


def _in_arrays(a: Array, b: Array, path: str) -> str:
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return f"{path}: {a.dtype} {list(a.shape)} is not {b.dtype} {list(b.shape)}"
    x, y = (np.frombuffer(array.tobytes(), np.uint8) for array in (a, b))
    at = np.unravel_index(int(np.argmax(x != y)) // a.itemsize, a.shape)
    return f"{path}{list(map(int, at)) if at else ''}: {a[at]} is not {b[at]}"
