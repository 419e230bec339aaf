"""Where a live optimizer's settings differ from the stored ones."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from hubdesc.descriptor.optimizer_names import TENSOR
from hubdesc.descriptor.optimizers.fields import is_undescribed
from hubdesc.descriptor.optimizers.kinds import PER_PARAMETER
from hubdesc.descriptor.optimizers.stored import Stored
from hubdesc.errors import MismatchError, bullets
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
    """Nothing restores the attributes of a user's class. If its arguments are as saved, all must be."""
    saved, here = stored.fields["attributes"], own.fields["attributes"]
    lines = {
        name: list(compare(value, here.get(name, _ABSENT), name))
        for name, value in saved.items()
        if isinstance(value, int | float)
    }
    differing = {name.lstrip("_") for name in lines if lines[name]}
    if differing and differing.isdisjoint(inspect.signature(cls).parameters):
        raise MismatchError(
            f"{cls.__name__} has numbers that a restore cannot set, and they are not the saved ones:"
            + bullets([line for found in lines.values() for line in found]),
            path=path,
            mismatched=[path],
            hint="Give these attributes the stored values first. Change any that is a setting afterwards.",
        )


def _about(fields: Mapping[str, Any], trained: Collection[str]) -> dict[str, Any]:
    """The settings of an optimizer or of a group, less what concerns other parameters."""
    kept = {key: value for key, value in fields.items() if key not in _IGNORED}
    for key in PER_PARAMETER:
        if type(kept.get(key)) is dict:
            kept[key] = {name: result for name, result in kept[key].items() if name in trained}
    if "params" in kept:
        kept["params"] = sorted(name for name in kept["params"] if name in trained)
    else:
        groups = [_about(group, trained) for group in kept.pop("parameters") if type(group) is dict]
        kept["groups"] = sorted((group for group in groups if group["params"]), key=lambda g: g["params"])
        # All that it decides is whether groups share a global norm.
        group_clips = (group.get("grad_clip", kept.get("grad_clip")) for group in kept["groups"])
        if sum(getattr(clip, "name", None) == "ClipGradByGlobalNorm" for clip in group_clips) < 2:
            kept.pop("parameter_clips", None)
    return kept


def compare(stored: Any, own: Any, path: str) -> Iterator[str]:
    if type(stored) is type(own) is ObjectSpec and stored.name == own.name:
        if stored.name != TENSOR:
            fields = [
                {k: v for k, v in s.fields.items() if k not in ("verbose", "object")} for s in (stored, own)
            ]
            yield from compare(fields[0], fields[1], path)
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
    return str(value.fields.get("type", value.name)) if type(value) is ObjectSpec else reprlib.repr(value)
