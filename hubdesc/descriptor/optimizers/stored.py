"""A stored optimizer, checked before anything reads it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.optimizer_names import BARE_STATE, CUSTOM_OPTIMIZER
from hubdesc.descriptor.optimizers.fields import (
    ANYTHING,
    COUNT,
    FLAG,
    OBJECT,
    TEXT,
    Type,
    by_name,
    check_fields,
    either,
    list_of,
    one_of,
    optional,
    referenced_keys,
)
from hubdesc.descriptor.optimizers.kinds import BARE, GROUP_DECAY, KINDS, Kind
from hubdesc.descriptor.optimizers.schedules import check_schedule
from hubdesc.errors import DecodeError, UnknownTypeError, bullets
from hubdesc.values.object_spec import ObjectSpec

ROOT = "optimizer"
_NAMES = list_of(TEXT)
_BASES = {**KINDS, BARE.name: BARE}
_CUSTOM = {"type": TEXT, "base": one_of(*_BASES), "object": OBJECT, "attributes": by_name(ANYTHING)}
_STRUCTURE = {
    "grad_clip": optional(OBJECT),
    "parameter_clips": FLAG,
    "parameters": either(_NAMES, list_of(by_name(ANYTHING))),
    "state": by_name(ANYTHING),
}
# `frozen` lists the model's frozen parameters: an optimizer is the same with or without them.
_STATE = {"tensors": COUNT, "frozen": _NAMES, "with_gradient": _NAMES, "history": by_name(ANYTHING)}
_BARE_STATE = {
    "parameters": _NAMES,
    "schedule": optional(by_name(ANYTHING)),
    "other": by_name(ANYTHING),
    "unmatched": _NAMES,
    "tensors": COUNT,
}


@dataclass(frozen=True, kw_only=True)
class Stored:
    spec: ObjectSpec
    path: str  # what errors call it
    kind: Kind
    groups: list[dict[str, Any]]
    held: list[str]
    frozen: frozenset[str]
    with_gradient: frozenset[str]
    slots: dict[str, dict[str, str]]  # parameter -> slot -> key of the tensor

    @property
    def is_custom(self) -> bool:
        return self.spec.name == CUSTOM_OPTIMIZER

    @property
    def is_bare(self) -> bool:
        return self.spec.name == BARE_STATE

    @property
    def schedule_of(self) -> str | None:
        """The name of another optimizer, whose schedule is this one's too."""
        name: str | None = self.spec.fields.get("state", {}).get("schedule_of")
        return name

    @property
    def type_name(self) -> str:
        return str(self.spec.fields["type"]) if self.is_custom else self.spec.name


def key_prefix(name: str | None) -> str:
    """What the keys of an optimizer's tensors start with. None names the only optimizer."""
    return "" if name is None else name.replace("%", "%25").replace("/", "%2F") + "/"


def state_key(parameter: str, slot: str) -> str:
    return f"{parameter}/{slot}"


def path_of(name: str | None) -> str:
    return ROOT if name is None else f"{ROOT}[{name!r}]"


def read_all(desc: ModuleDesc, keys: Collection[str]) -> dict[str | None, Stored]:
    """A module's optimizers by name, given the keys of all their tensors."""
    specs: dict[str | None, ObjectSpec] = dict(desc.optimizers.items())
    if desc.optimizer is not None:
        if specs:
            raise DecodeError("a module holds one optimizer or named ones, but not both", path=ROOT)
        specs[None] = desc.optimizer
    prefixes = tuple(map(key_prefix, specs))
    if stray := [key for key in keys if not key.startswith(prefixes)]:
        raise DecodeError("these tensors belong to no optimizer:" + bullets(stray), path=ROOT)
    found = {name: read_stored(spec, keys, name) for name, spec in specs.items()}
    for stored in found.values():
        if (first := stored.schedule_of) is not None:
            rates = [found[first].spec.fields.get("learning_rate")] if first in found else [None]
            rates.append(stored.spec.fields["learning_rate"])
            if any(type(rate) is not ObjectSpec for rate in rates) or found[first].schedule_of is not None:
                raise DecodeError(f"it cannot share the schedule of {first!r}", path=stored.path)
    return found


def read_stored(spec: ObjectSpec, keys: Collection[str], name: str | None = None) -> Stored:
    path, prefix, fields = path_of(name), key_prefix(name), spec.fields
    if spec.name == BARE_STATE:
        check_fields(fields, _BARE_STATE, path)
        # A parameter with state has had a gradient.
        kind, state = (
            BARE,
            {"tensors": fields["tensors"], "frozen": (), "with_gradient": fields["parameters"]},
        )
    else:
        kind, state = _checked_kind(spec, path), fields["state"]
    groups = [item for item in fields["parameters"] if type(item) is dict]
    for at, group in enumerate(groups):
        _check_group(kind, group, f"{path}.parameters[{at}]")
    held = [param for group in groups for param in group["params"]] or list(fields["parameters"])
    repeated = [param for param, count in Counter(held).items() if count > 1]
    if repeated or not (held or spec.name == BARE_STATE):
        raise DecodeError(
            f"the stored optimizer must list parameters, each once:{bullets(repeated)}", path=path
        )
    own = {key: key.removeprefix(prefix) for key in keys if key.startswith(prefix)}
    if len(own) != state["tensors"]:
        raise DecodeError(
            f"the optimizer has {state['tensors']} tensors, but {len(own)} are stored", path=path
        )
    for key in referenced_keys(spec, set(own), path):
        own.pop(key, None)
    return Stored(
        spec=spec,
        path=path,
        kind=kind,
        groups=groups,
        held=held,
        frozen=frozenset(state["frozen"]),
        with_gradient=frozenset(state["with_gradient"]),
        slots=_slots(own, set(held), path),
    )


def _checked_kind(spec: ObjectSpec, path: str) -> Kind:
    fields = spec.fields
    types: dict[str, Type] = dict(_STRUCTURE)
    if spec.name == CUSTOM_OPTIMIZER:
        types |= _CUSTOM
    elif spec.name not in KINDS:
        raise UnknownTypeError(f"{spec.name!r} is no known optimizer", names=[spec.name], path=path)
    check_fields({name: fields[name] for name in types if name in fields}, types, path)
    kind = _BASES[fields["base"]] if spec.name == CUSTOM_OPTIMIZER else KINDS[spec.name]
    check_fields(fields, {"learning_rate": ANYTHING, **kind.settings, **types}, path, may_be_undescribed=True)
    sharing = {"schedule_of": TEXT} if "schedule_of" in fields["state"] else {}
    check_fields(fields["state"], _STATE | sharing, f"{path}.state")
    if kind.name != "LBFGS":
        check_fields(fields["state"]["history"], {}, f"{path}.state.history")
    if kind.has_schedule and type(rate := fields["learning_rate"]) is not float:
        if type(rate) is not ObjectSpec:
            raise DecodeError("the learning rate must be a float or a schedule", path=f"{path}.learning_rate")
        check_schedule(rate, f"{path}.learning_rate")
    return kind


def _check_group(kind: Kind, group: Mapping[str, Any], path: str) -> None:
    params = Type("a list of names", lambda value: _NAMES.admits(value) and len(value) > 0)
    check_fields({"params": group.get("params")}, {"params": params}, path)
    known = {"grad_clip": optional(OBJECT), "weight_decay": GROUP_DECAY}
    known |= {name: kind.settings[name] for name in kind.per_group}
    check_fields(group, {key: known.get(key, ANYTHING) for key in group}, path, may_be_undescribed=True)


def _slots(keys: Mapping[str, str], held: set[str], path: str) -> dict[str, dict[str, str]]:
    """`keys` maps each key to what follows its prefix."""
    slots: dict[str, dict[str, str]] = {}
    for key, rest in keys.items():
        parameter, _, slot = rest.rpartition("/")
        if parameter not in held:
            raise DecodeError(f"the state {key!r} belongs to no parameter of the optimizer", path=path)
        slots.setdefault(parameter, {})[slot] = key
    return slots
