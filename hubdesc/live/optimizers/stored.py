"""A stored optimizer, checked before anything reads it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hubdesc.descriptor.optimizer_names import CUSTOM_OPTIMIZER
from hubdesc.errors import DecodeError, UnknownTypeError, bullets
from hubdesc.live.optimizers.fields import (
    ANYTHING,
    COUNT,
    FLAG,
    NUMBER,
    OBJECT,
    TEXT,
    Arrays,
    Type,
    by_name,
    check_fields,
    either,
    list_of,
    one_of,
    optional,
)
from hubdesc.live.optimizers.kinds import BARE, GROUP_DECAY, KINDS, Kind
from hubdesc.values.object_spec import ObjectSpec

ROOT = "optimizer"
_NAMES = list_of(TEXT)
_BASES = {**KINDS, BARE.cls.__name__: BARE}
_CUSTOM = {"type": TEXT, "base": one_of(*_BASES), "object": OBJECT, "attributes": by_name(ANYTHING)}
_STRUCTURE = {
    "grad_clip": optional(OBJECT),
    "parameter_clips": FLAG,
    "parameters": either(_NAMES, list_of(by_name(ANYTHING))),
    "state": by_name(ANYTHING),
}
# `frozen` lists the model's frozen parameters: an optimizer is the same with or without them.
_STATE = {"tensors": COUNT, "frozen": _NAMES, "with_gradient": _NAMES, "history": by_name(ANYTHING)}


@dataclass(frozen=True)
class Stored:
    spec: ObjectSpec
    kind: Kind
    groups: list[dict[str, Any]]
    held: list[str]
    frozen: frozenset[str]
    slots: dict[str, dict[str, str]]  # parameter -> slot -> key of the array
    arrays: Arrays

    @property
    def is_custom(self) -> bool:
        return self.spec.name == CUSTOM_OPTIMIZER

    @property
    def type_name(self) -> str:
        return str(self.spec.fields["type"]) if self.is_custom else self.spec.name


def state_key(parameter: str, slot: str) -> str:
    return f"{parameter}/{slot}"


def read_stored(spec: ObjectSpec, arrays: Arrays) -> Stored:
    fields = spec.fields
    types: dict[str, Type] = dict(_STRUCTURE)
    if spec.name == CUSTOM_OPTIMIZER:
        types |= _CUSTOM
    elif spec.name not in KINDS:
        raise UnknownTypeError(f"{spec.name!r} is no known optimizer", names=[spec.name], path=ROOT)
    check_fields({name: fields[name] for name in types if name in fields}, types, ROOT)
    kind = _BASES[fields["base"]] if spec.name == CUSTOM_OPTIMIZER else KINDS[spec.name]
    settings = {"learning_rate": either(NUMBER, OBJECT), **kind.settings}
    check_fields(fields, {**settings, **types}, ROOT, may_be_undescribed=True)
    check_fields(fields["state"], _STATE, f"{ROOT}.state")

    groups = [item for item in fields["parameters"] if type(item) is dict]
    for at, group in enumerate(groups):
        _check_group(kind, group, f"{ROOT}.parameters[{at}]")
    held = [name for group in groups for name in group["params"]] or list(fields["parameters"])
    repeated = [name for name, count in Counter(held).items() if count > 1]
    if repeated or not held:
        raise DecodeError(f"the stored optimizer must list parameters, each once:{bullets(repeated)}")
    if len(arrays) != fields["state"]["tensors"]:
        expected = fields["state"]["tensors"]
        raise DecodeError(f"the optimizer has {expected} tensors, but {len(arrays)} are stored", path=ROOT)
    frozen = frozenset(fields["state"]["frozen"])
    return Stored(spec, kind, groups, held, frozen, _slots(arrays, set(held)), arrays)


def _check_group(kind: Kind, group: Mapping[str, Any], path: str) -> None:
    params = Type("a list of names", lambda value: _NAMES.admits(value) and len(value) > 0)
    check_fields({"params": group.get("params")}, {"params": params}, path)
    known = {"grad_clip": optional(OBJECT), "weight_decay": GROUP_DECAY}
    known |= {name: kind.settings[name] for name in kind.per_group}
    check_fields(group, {key: known.get(key, ANYTHING) for key in group}, path, may_be_undescribed=True)


def _slots(arrays: Arrays, held: set[str]) -> dict[str, dict[str, str]]:
    slots: dict[str, dict[str, str]] = {}
    for key in arrays:
        parameter, slash, slot = key.rpartition("/")
        if slash:
            if parameter not in held:
                raise DecodeError(f"the state {key!r} belongs to no parameter of the optimizer", path=ROOT)
            slots.setdefault(parameter, {})[slot] = key
    return slots
