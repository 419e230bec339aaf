"""Where the user's optimizer, schedule or `state=` differs from the stored one."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from hubdesc.errors import MismatchError, bullets
from hubdesc.optimizers.fields import TENSOR, is_undescribed
from hubdesc.optimizers.kinds import PER_PARAMETER
from hubdesc.optimizers.stored import Stored
from hubdesc.values.object_spec import ObjectSpec

# None of these changes what a step computes.
_IGNORED = frozenset({"state", "name", "verbose", "object"})
_ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "not set"})()


def differences(stored: Stored, own: ObjectSpec, trained: Collection[str]) -> list[str]:
    """One line for each setting that differs for the `trained` parameters. A schedule is compared apart."""
    settings = _about(stored.spec.fields, trained)
    if stored.kind.has_schedule:
        del settings["learning_rate"]
    return list(compare(settings, _about(own.fields, trained), ""))


def require_same_counters(cls: type, stored: ObjectSpec, own: ObjectSpec, path: str) -> None:
    """If the arguments of a user's class are as saved, a number that differs is one that the loop counts."""
    saved, here = stored.fields["attributes"], own.fields["attributes"]
    lines = {
        name: list(compare(value, here.get(name, _ABSENT), name))
        for name, value in saved.items()
        if isinstance(value, int | float)
    }
    differing = {name.lstrip("_") for name in lines if lines[name]}
    if differing and differing.isdisjoint(inspect.signature(cls).parameters):
        raise misfit(
            f"{cls.__name__} has numbers that a restore cannot set, and they are not the saved ones:"
            + bullets([line for found in lines.values() for line in found]),
            path,
            hint="Give these attributes the stored values first. Change any that is a setting afterwards.",
        )


def renamed(fields: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """The settings of an optimizer or of a group under new names, less what concerns other parameters."""
    new = dict(fields)
    for key in PER_PARAMETER:
        if type(fields.get(key)) is dict:
            new[key] = {names[name]: result for name, result in fields[key].items() if name in names}
    if "params" in fields:
        new["params"] = listed(fields["params"], names)
    else:
        groups = [renamed(group, names) for group in fields["parameters"] if type(group) is dict]
        new["parameters"] = groups or listed(fields["parameters"], names)
    return new


def listed(stored: Iterable[str], names: Mapping[str, str]) -> list[str]:
    return [names[name] for name in stored if name in names]


def _about(fields: Mapping[str, Any], trained: Collection[str]) -> dict[str, Any]:
    """What decides the steps of the `trained` parameters, in an order that does not depend on the user's."""
    kept = _without(renamed(fields, {name: name for name in trained}), _IGNORED)
    groups = [group for group in kept.pop("parameters") if type(group) is dict and group["params"]]
    groups = [{**_without(group, _IGNORED), "params": sorted(group["params"])} for group in groups]
    kept["groups"] = sorted(groups, key=lambda group: group["params"])
    # All that it decides is whether groups share a global norm.
    clips = (group.get("grad_clip", kept.get("grad_clip")) for group in groups)
    if sum(getattr(clip, "name", None) == "ClipGradByGlobalNorm" for clip in clips) < 2:
        kept.pop("parameter_clips", None)
    return kept


def _without(fields: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in keys}


def compare(stored: Any, own: Any, path: str) -> Iterator[str]:
    if type(stored) is type(own) is ObjectSpec and stored.name == own.name:
        if stored.name != TENSOR:
            first, second = (_without(spec.fields, ("verbose", "object")) for spec in (stored, own))
            yield from compare(first, second, path)
    elif isinstance(stored, Mapping) and isinstance(own, Mapping):
        for key in {**stored, **own}:
            step = f"{path}.{key}" if path else str(key)
            yield from compare(stored.get(key, _ABSENT), own.get(key, _ABSENT), step)
    elif isinstance(stored, list | tuple) and isinstance(own, list | tuple):
        if len(stored) != len(own):
            yield f"{path}: {len(stored)} stored, {len(own)} here"
        else:
            for at, pair in enumerate(zip(stored, own, strict=True)):
                yield from compare(*pair, f"{path}[{at}]")
    elif not _may_be_equal(stored, own):
        yield f"{path}: {_spell(stored)} stored, {_spell(own)} here"


def _may_be_equal(stored: Any, own: Any) -> bool:
    if is_undescribed(stored) or is_undescribed(own):
        return all(value is not None and value is not _ABSENT for value in (stored, own))
    if any(isinstance(value, np.ndarray | np.generic) for value in (stored, own)):
        return bool(np.array_equal(stored, own)) or repr(stored) == repr(own)
    # The repr settles NaN, which a diverged run leaves as a best metric.
    return bool(stored == own) or (type(stored) is float and repr(stored) == repr(own))


def _spell(value: Any) -> str:
    return type_name(value) if type(value) is ObjectSpec else reprlib.repr(value)


def type_name(value: Any) -> str:
    """The class of a live value, or of the one that a stored object stands for."""
    return str(value.fields.get("type", value.name)) if type(value) is ObjectSpec else type(value).__name__


def misfit(problem: str, path: str, hint: str | None = None) -> MismatchError:
    return MismatchError(problem, path=path, mismatched=[path], hint=hint)


def require_same_names(argument: str, stored: Collection[Any], given: Collection[Any]) -> None:
    lacking = [name for name in stored if name not in given]
    added = [name for name in given if name not in stored]
    if lacking or added:
        lines = {repr(name): "stored, but not passed" for name in lacking}
        lines |= {repr(name): "passed, but not stored" for name in added}
        problem = f"{argument}= has other names than the module:" + bullets(lines)
        raise MismatchError(problem, missing=added, unexpected=lacking)
