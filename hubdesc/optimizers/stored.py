"""The stored form of optimizers, schedules and `state=` entries, checked before anything reads it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import DecodeError, UnknownTypeError, bullets
from hubdesc.optimizers.fields import (
    ANYTHING,
    BARE_STATE,
    COUNT,
    CUSTOM_OPTIMIZER,
    CUSTOM_SCHEDULE,
    FLAG,
    NUMBER,
    OBJECT,
    TABLE,
    TEXT,
    Type,
    check_fields,
    either,
    is_reference,
    list_of,
    one_of,
    optional,
    referenced_keys,
)
from hubdesc.optimizers.kinds import (
    BASE_OPTIMIZER,
    GROUP_DECAY,
    MASTER_WEIGHT,
    OPTIMIZERS,
    SCHEDULES,
    OptimizerKind,
    Slot,
)
from hubdesc.values import paddle_types
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import check_objects, find_specs

Locations = Mapping[str, Any]  # by key, what gives a stored tensor's `shape` and `dtype`

ROOT = "optimizer"
_NAMES = list_of(TEXT)
_BASES = {**OPTIMIZERS, BASE_OPTIMIZER.name: BASE_OPTIMIZER}
_CUSTOM = {"type": TEXT, "base": one_of(*_BASES), "object": OBJECT, "attributes": TABLE}
_CUSTOM_SCHEDULE = {
    "type": TEXT,
    "object": OBJECT,
    "attributes": TABLE,
    "state_dict": TABLE,
    "position": TABLE,
}
_STRUCTURE = {
    "grad_clip": optional(OBJECT),
    "parameter_clips": FLAG,
    "parameters": either(_NAMES, list_of(TABLE)),
    "state": TABLE,
}
# `frozen` lists the model's frozen parameters: an optimizer is the same with or without them.
_STATE = {"tensors": COUNT, "frozen": _NAMES, "with_gradient": _NAMES, "history": TABLE}
_BARE_STATE = {
    "parameters": _NAMES,
    "schedule": optional(TABLE),
    "other": TABLE,
    "unmatched": _NAMES,
    "tensors": COUNT,
}


@dataclass(frozen=True, kw_only=True)
class Stored:
    spec: ObjectSpec
    path: str  # what errors call it
    kind: OptimizerKind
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
    found = {name: _read(spec, keys, name) for name, spec in specs.items()}
    for stored in found.values():
        if (first := stored.schedule_of) is not None:
            rates = [found[first].spec.fields.get("learning_rate")] if first in found else [None]
            rates.append(stored.spec.fields["learning_rate"])
            if any(type(rate) is not ObjectSpec for rate in rates) or found[first].schedule_of is not None:
                raise DecodeError(f"it cannot share the schedule of {first!r}", path=stored.path)
    return found


def _read(spec: ObjectSpec, keys: Collection[str], name: str | None) -> Stored:
    path, prefix, fields = path_of(name), key_prefix(name), spec.fields
    if spec.name == BARE_STATE:
        check_fields(fields, _BARE_STATE, path)
        # A parameter with state has had a gradient.
        state = {"tensors": fields["tensors"], "frozen": (), "with_gradient": fields["parameters"]}
        kind = BASE_OPTIMIZER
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


def _checked_kind(spec: ObjectSpec, path: str) -> OptimizerKind:
    fields = spec.fields
    types: dict[str, Type] = dict(_STRUCTURE)
    if spec.name == CUSTOM_OPTIMIZER:
        types |= _CUSTOM
    elif spec.name not in OPTIMIZERS:
        raise UnknownTypeError(f"{spec.name!r} is no known optimizer", names=[spec.name], path=path)
    check_fields({name: fields[name] for name in types if name in fields}, types, path)
    kind = _BASES[fields["base"]] if spec.name == CUSTOM_OPTIMIZER else OPTIMIZERS[spec.name]
    check_fields(fields, {"learning_rate": ANYTHING, **kind.settings, **types}, path, may_be_undescribed=True)
    sharing = {"schedule_of": TEXT} if "schedule_of" in fields["state"] else {}
    check_fields(fields["state"], _STATE | sharing, f"{path}.state")
    if not kind.has_history:
        check_fields(fields["state"]["history"], {}, f"{path}.state.history")
    if kind.has_schedule and type(rate := fields["learning_rate"]) is not float:
        if type(rate) is not ObjectSpec:
            raise DecodeError("the learning rate must be a float or a schedule", path=f"{path}.learning_rate")
        check_schedule(rate, f"{path}.learning_rate")
    return kind


def _check_group(kind: OptimizerKind, group: Mapping[str, Any], path: str) -> None:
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


def is_schedule_spec(value: object) -> bool:
    return type(value) is ObjectSpec and (value.name in SCHEDULES or value.name == CUSTOM_SCHEDULE)


def check_schedule(spec: ObjectSpec, root: str) -> None:
    """Check a stored schedule, and those inside it."""
    _require_schedule(spec, root)
    for path, found in find_specs(spec, root):
        if found.name == CUSTOM_SCHEDULE:
            check_fields(found.fields, _CUSTOM_SCHEDULE, path)
        elif kind := SCHEDULES.get(found.name):
            settings = dict(found.fields)
            position = settings.pop("position", None)
            check_fields({"position": position}, {"position": TABLE}, path)
            # A setting may be undescribed, since the user's own schedule supplies it.
            check_fields(settings, kind.settings, path, may_be_undescribed=True)
            check_fields(position, kind.position, f"{path}.position")
            if type(inner := settings.get("learning_rate")) is ObjectSpec:
                _require_schedule(inner, f"{path}.learning_rate")


def _require_schedule(spec: ObjectSpec, path: str) -> None:
    if not is_schedule_spec(spec):
        raise UnknownTypeError(f"{spec.name!r} is no known schedule", names=[spec.name], path=path)


def check_training_state(desc: ModuleDesc, optimizer_state: Locations, state_tensors: Locations) -> None:
    """Raise a DecodeError, or a VersionError for a newer writer's field."""
    for stored in read_all(desc, optimizer_state).values():
        if absent := [name for name in stored.held if name not in desc.params]:
            problem = "the optimizer holds parameters that the module lacks:" + bullets(absent)
            raise DecodeError(problem, path=stored.path)
        for path, spec in find_specs(stored.spec, stored.path):
            if spec.name in paddle_types.CURRENT_NAMES:
                check_objects(spec, None, path)
        shapes = {name: tuple(desc.params[name].shape or ()) for name in stored.held}
        if stored.kind.has_history:
            check_history(stored, optimizer_state, sum(map(math.prod, shapes.values())))
        _check_slots(stored, optimizer_state, shapes)
    check_entries(desc.state, state_tensors)


def check_entries(state: Mapping[str, Any], keys: Collection[str]) -> None:
    """Each entry is a state dict or a schedule, and together they refer to exactly these tensors."""
    unused = set(keys)
    for name, value in state.items():
        path = f"state[{name!r}]"
        if type(value) is ObjectSpec:
            check_schedule(value, path)
        elif not isinstance(value, dict):
            raise DecodeError("the stored entry is no state dict", path=path)
        unused.difference_update(referenced_keys(value, keys, path))
    if unused:
        raise DecodeError("these tensors belong to no entry:" + bullets(sorted(unused)), path="state")


def check_history(stored: Stored, locations: Locations, size: int) -> dict[str, Any]:
    """The history of an LBFGS whose parameters have `size` values in all."""
    path, fields = f"{stored.path}.state", stored.spec.fields
    history: dict[str, Any] = dict(fields["other"]["state"] if stored.is_bare else fields["state"]["history"])
    history.pop("al", None)  # scratch space, which a .pdopt has

    def tensor_of(wording: str, *shapes: tuple[int, ...]) -> Type:
        return Type(wording, lambda v: is_reference(v) and tuple(locations[v.fields["key"]].shape) in shapes)

    scalar, vector = either(NUMBER, tensor_of("a 0-d tensor", (), (1,))), tensor_of(f"{size} values", (size,))
    types = {"func_evals": COUNT, "n_iter": COUNT} if history else {}
    if history.keys() - types.keys():
        types |= {"d": vector, "alpha": scalar, "H_diag": scalar, "prev_loss": NUMBER}
        types |= {"old_yk": list_of(vector), "old_sk": list_of(vector), "ro": list_of(scalar)}
        types["prev_flat_grad"] = optional(vector)
    check_fields(history, types, path)
    if len({len(history.get(key, ())) for key in ("old_yk", "old_sk", "ro")}) > 1:
        raise DecodeError("the lists in the stored history differ in length", path=path)
    return history


def _check_slots(stored: Stored, locations: Locations, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Only Paddle's own classes are known to keep certain tensors."""
    if stored.is_custom or stored.is_bare:
        return
    fields = stored.spec.fields
    wanted = {name: s for name, s in stored.kind.slots.items() if not s.only_with or fields[s.only_with]}
    problems = {}
    for name, keys in stored.slots.items():
        if keys.keys() - {MASTER_WEIGHT} != wanted.keys():
            problems[name] = f"has {sorted(keys)}, but {stored.type_name} keeps {sorted(wanted)}"
            continue
        for slot_name, key in keys.items():
            slot, found = wanted.get(slot_name, Slot()), locations[key]
            shape = (1,) if slot.is_single else shapes[name]
            shape = (fields[slot.stacked_by], *shape) if slot.stacked_by else shape
            if tuple(found.shape) != shape or slot.dtype not in found.dtype:
                problems[key] = f"is {found.dtype}{list(found.shape)}, not {slot.dtype}{list(shape)}"
    if problems:
        raise DecodeError("the optimizer's tensors do not fit it:" + bullets(problems), path=stored.path)
