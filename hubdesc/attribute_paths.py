"""`getattr` and `setattr` along a path such as `layers[2].attn.weight` or `heads["en"]`."""

from __future__ import annotations

import re
from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

from hubdesc.errors import HubDescError, MissingAttributeError, MissingIndexError, MissingKeyError, UsageError

_NAME = re.compile(r"[^.\[\]]+")
# Eighteen digits fit the machine integer that containers index with.
_POSITION = re.compile(r"-?[0-9]{1,18}")
_INDEX = re.compile(rf"""\[ *(?:({_POSITION.pattern})|"([^"]*)"|'([^']*)') *\]""")
_NO_DEFAULT: Any = object()


class _MissingPositionError(MissingAttributeError, MissingIndexError):
    """`layers.9` is written as an attribute and meant as an index, so a caller may expect either."""


class _MissingEntryError(MissingIndexError, MissingKeyError):
    """The container raised one of the two where the form of the index suggests the other."""


class _Step(NamedTuple):
    key: str | int
    is_index: bool
    path: str
    end: int

    @property
    def walked(self) -> str:
        return self.path[: self.end]


class _Absent(NamedTuple):
    """Returned, not raised, so that it cannot be confused with an error from inside a property."""

    error: HubDescError


def rgetattr(obj: object, path: str, default: Any = _NO_DEFAULT) -> Any:
    """Return the value at `path` in `obj`. If any step is missing, return `default`, or raise without one."""
    return _get(obj, _parse(path), default)


def rsetattr(obj: object, path: str, value: object) -> None:
    """Assign `value` to the last step of `path` in `obj`. Every earlier step must exist."""
    _set(obj, _parse(path), value)


def rhasattr(obj: object, path: str) -> bool:
    """Return whether every step of `path` exists in `obj`."""
    return not isinstance(_walk(obj, _parse(path)), _Absent)


def igetattr(obj: object, name: str, default: Any = _NO_DEFAULT) -> Any:
    """Do as `rgetattr` does, for one `name` with indexes, such as `weight[0][1]`."""
    return _get(obj, _parse_one_name(name), default)


def isetattr(obj: object, name: str, value: object) -> None:
    """Do as `rsetattr` does, for one `name` with indexes."""
    _set(obj, _parse_one_name(name), value)


def _parse(path: str) -> list[_Step]:
    if not isinstance(path, str):
        raise UsageError(f"an attribute path is a str, not {type(path).__name__}")
    steps: list[_Step] = []
    at = 0
    while at < len(path) or not steps:
        if index := _INDEX.match(path, at):
            position, double_quoted, single_quoted = index.groups()
            at = index.end()
            key = int(position) if position else double_quoted or single_quoted or ""
            steps.append(_Step(key, True, path, at))
            continue
        name = _NAME.match(path, at + 1 if steps else 0)
        if name is None or (steps and path[at] != ".") or not name[0].isprintable():
            raise UsageError(
                f"{path!r} is not an attribute path: it goes wrong at character {at + 1}",
                hint='A path is names joined by dots, with indexes such as [2], [-1] or ["key"].',
            )
        at = name.end()
        if name[0].startswith("__") and name[0].endswith("__"):
            raise UsageError(f"the dunder name {name[0]!r} is not followed, for safety", path=path[:at])
        steps.append(_Step(name[0], False, path, at))
    return steps


def _parse_one_name(name: str) -> list[_Step]:
    steps = _parse(name)
    if not all(step.is_index for step in steps[1:]):
        raise UsageError(f"{name!r} is more than one name", hint="rgetattr and rsetattr follow dots.")
    return steps


def _get(obj: object, steps: Sequence[_Step], default: Any = _NO_DEFAULT) -> Any:
    found = _walk(obj, steps)
    if not isinstance(found, _Absent):
        return found
    if default is _NO_DEFAULT:
        raise found.error
    return default


def _walk(obj: Any, steps: Sequence[_Step]) -> Any:
    for step in steps:
        obj = _item(obj, step) if step.is_index else _attribute(obj, step)
        if isinstance(obj, _Absent):
            break
    return obj


def _attribute(obj: Any, step: _Step) -> Any:
    name = str(step.key)
    try:
        return getattr(obj, name)
    except AttributeError as cause:
        problem = f"{type(obj).__name__} has no attribute {name!r}"
        if not _POSITION.fullmatch(name):
            return _absent(MissingAttributeError(problem, path=step.walked), cause)
        found = _item(obj, _as_index(obj, step))
        if isinstance(found, _Absent):
            return _absent(_MissingPositionError(f"{problem}, nor such an index", path=step.walked), cause)
        return found


def _item(obj: Any, step: _Step) -> Any:
    if not hasattr(type(obj), "__getitem__") or (key := _counted_from_start(obj, step.key)) is None:
        return _absent(_no_item(obj, step), None)
    try:
        return obj[key]
    except (IndexError, KeyError) as cause:
        return _absent(_no_item(obj, step, cause), cause)
    except (TypeError, ValueError) as cause:
        # How lists and tensors say that they have no such key, or no axis left to index.
        is_array = hasattr(type(obj), "__array__")
        if is_array or (isinstance(key, str) and isinstance(obj, Sequence)):
            return _absent(_no_item(obj, step), cause)
        raise


def _set(root: object, steps: Sequence[_Step], value: object) -> None:
    obj, step = _get(root, steps[:-1]), steps[-1]
    name = str(step.key)
    if step.is_index:
        _set_item(obj, step, value)
    elif _POSITION.fullmatch(name) and hasattr(type(obj), "__getitem__") and not hasattr(obj, name):
        _set_item(obj, _as_index(obj, step), value)
    else:
        try:
            setattr(obj, name, value)
        except AttributeError as cause:
            problem = f"{type(obj).__name__} does not let {name!r} be set"
            raise MissingAttributeError(problem, path=step.walked) from cause


def _set_item(obj: Any, step: _Step, value: object) -> None:
    if not hasattr(type(obj), "__setitem__"):
        raise UsageError(f"the items of {type(obj).__name__} cannot be set", path=step.walked)
    key = step.key
    if _is_positional(obj):
        # Paddle's containers would add an entry for an index that they lack.
        _get(obj, [step])
        if isinstance(key, int) and key < 0:
            key += len(obj)
        # A Sequential of named layers reads by position but writes by name.
        children = _sublayer_names(obj) if hasattr(obj, "named_sublayers") else []
        if isinstance(key, int) and children and len(children) == len(obj):
            setattr(obj, children[key], value)
            return
    try:
        obj[key] = value
    except (IndexError, KeyError) as cause:
        raise _no_item(obj, step, cause) from cause


def _sublayer_names(layer: Any) -> list[str]:
    """`named_children` would pass over a layer that is used twice."""
    return [name for name, _ in layer.named_sublayers(remove_duplicate=False) if "." not in name]


def _has_keys(obj: object) -> bool:
    return hasattr(type(obj), "keys")


def _is_positional(obj: object) -> bool:
    return isinstance(obj, Sized) and hasattr(type(obj), "__getitem__") and not _has_keys(obj)


def _counted_from_start(obj: Any, key: str | int) -> str | int | None:
    """Resolve a negative index here, since Paddle's ParameterList does not. None: out of range."""
    if isinstance(key, str) or key >= 0 or not _is_positional(obj) or hasattr(type(obj), "__array__"):
        return key
    return key + len(obj) if key >= -len(obj) else None


def _as_index(obj: Any, step: _Step) -> _Step:
    """`layers.2` as `layers[2]`, or as `layers["2"]` where that is the key."""
    is_text_key = _has_keys(obj) and step.key in obj
    return step._replace(key=step.key if is_text_key else int(step.key), is_index=True)


def _no_item(obj: object, step: _Step, cause: Exception | None = None) -> HubDescError:
    is_key = isinstance(step.key, str) or _has_keys(obj)
    kind: type[HubDescError] = MissingKeyError if is_key else MissingIndexError
    if cause is not None and isinstance(cause, KeyError) != is_key:
        kind = _MissingEntryError
    return kind(f"{type(obj).__name__} has no {'key' if is_key else 'index'} {step.key!r}", path=step.walked)


def _absent(error: HubDescError, cause: Exception | None) -> _Absent:
    error.__cause__ = cause
    return _Absent(error)
