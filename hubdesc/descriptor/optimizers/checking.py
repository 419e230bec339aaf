"""Whether a module's optimizers and `state=` entries agree with its tensors."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, Protocol

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.optimizers.fields import (
    COUNT,
    NUMBER,
    Type,
    check_fields,
    either,
    is_reference,
    list_of,
    optional,
    referenced_keys,
)
from hubdesc.descriptor.optimizers.kinds import MASTER_WEIGHT, SINGLE_VALUES, SLOTS
from hubdesc.descriptor.optimizers.schedules import check_schedule
from hubdesc.descriptor.optimizers.stored import Stored, read_all
from hubdesc.errors import DecodeError, bullets
from hubdesc.values import paddle_types
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import check_objects, find_specs


class Layout(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> str: ...


Locations = Mapping[str, Layout]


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
        if stored.kind.name == "LBFGS":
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
    wanted = {*SLOTS[stored.kind.name], *(["moment2_max"] if fields.get("amsgrad") else [])}
    problems = {}
    for name, keys in stored.slots.items():
        if keys.keys() - {MASTER_WEIGHT} != wanted:
            problems[name] = f"has {sorted(keys)}, but {stored.type_name} keeps {sorted(wanted)}"
            continue
        for slot, key in keys.items():
            shape = (1,) if slot in SINGLE_VALUES else shapes[name]
            shape = (fields["batch_num"], *shape) if slot == "y" else shape
            found = locations[key]
            kind = "int64" if slot == "m" else "float"  # ASGD's counter
            if tuple(found.shape) != shape or kind not in found.dtype:
                problems[key] = f"is {found.dtype}{list(found.shape)}, not {kind}{list(shape)}"
    if problems:
        raise DecodeError("the optimizer's tensors do not fit it:" + bullets(problems), path=stored.path)
