"""What `optimizer.state_dict()` holds, as in a .pdopt, under the structured names of the model's tensors."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from hubdesc.descriptor.optimizer_names import ARRAY, BARE_STATE, TENSOR
from hubdesc.descriptor.optimizers.kinds import MASTER_WEIGHT, SLOTS
from hubdesc.descriptor.optimizers.stored import key_prefix, state_key
from hubdesc.errors import DecodeError
from hubdesc.values.object_spec import ObjectSpec

IsTensor = Callable[[Any], bool]

_SCHEDULE, _MASTERS, _NAME_TABLE = "LR_Scheduler", "master_weights", "StructuredToParameterName@@"
_KNOWN_SLOTS = "|".join(sorted({"moment2_max", *(slot for slots in SLOTS.values() for slot in slots)}))
_ACCUMULATOR = re.compile(rf"(?:_fp32_master_\d+)?_({_KNOWN_SLOTS})_\d+$")
# What follows a parameter's internal name in a key. The last number counts the process's optimizers.
_SUFFIX = re.compile(r"_(?!deepcopy_\d)(?:fp32_master_\d+_)?(.+)_\d+")
# Tensors that belong to no parameter. All but the first come from static graphs.
_SHARED = re.compile(r"global_step|learning_rate_\d+|@\w+@|(?:loss_scaling|num_good_steps|num_bad_steps)_\d+")


def is_optimizer_state(value: Any, is_tensor: IsTensor) -> bool:
    """Tells an optimizer's entry in a nested checkpoint from a model's."""
    if not isinstance(value, dict):
        return False
    if any(isinstance(value.get(key), dict) for key in (_SCHEDULE, _MASTERS)):
        return True
    if isinstance(value.get("state"), dict) and "func_evals" in value["state"]:  # LBFGS
        return True
    keys = [str(key) for key, item in value.items() if is_tensor(item) and not _SHARED.fullmatch(str(key))]
    return bool(keys) and all(map(_ACCUMULATOR.search, keys))


def parameters_in(state: Mapping[Any, Any], is_tensor: IsTensor) -> dict[str, Any]:
    """The internal names that have accumulators, in order, each with one that has the parameter's shape."""
    parameters: dict[str, Any] = {}
    for key, item in state.items():
        if is_tensor(item) and (found := _ACCUMULATOR.search(str(key))) and "pow_acc" not in found[1]:
            parameters.setdefault(str(key)[: found.start()], item)
    return parameters


def read_optimizers(
    value: Any, internal_names: Mapping[str, str], is_tensor: IsTensor
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields for a ModuleDesc, and the file's tensors by the keys that those fields expect.

    `value` is one state dict, or a list or a dict of them. `internal_names` maps the model's structured
    names to Paddle's own. State that fits none of them is kept, and reported when it is to be used.
    """
    owners = {internal: name for name, internal in reversed(list(internal_names.items()))}
    lengths = sorted({len(internal) for internal in owners}, reverse=True)
    specs = {}
    tensors: dict[str, Any] = {}
    for name, entries in _state_dicts(value, is_tensor).items():
        reader = _Reader(owners, lengths, is_tensor, key_prefix(name))
        specs[name] = reader.read(entries)
        tensors |= reader.tensors
    return ({"optimizer": specs[None]} if None in specs else {"optimizers": specs}), tensors


def _state_dicts(value: Any, is_tensor: IsTensor) -> dict[str | None, dict[str, Any]]:
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    elif not _holds_only_dicts(value) or is_optimizer_state(value, is_tensor):
        value = {None: value}
    for entries in value.values():
        if not isinstance(entries, dict) or not all(type(key) is str for key in entries):
            raise DecodeError("this is not the state dict of an optimizer")
    return {str(name) if len(value) > 1 else None: entries for name, entries in value.items()}


def _holds_only_dicts(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(isinstance(item, dict) for item in value.values())


class _Reader:
    def __init__(
        self, owners: Mapping[str, str], lengths: list[int], is_tensor: IsTensor, prefix: str
    ) -> None:
        self.tensors: dict[str, Any] = {}
        self._owners = owners
        self._lengths = lengths  # of the owners' names, longest first
        self._is_tensor = is_tensor
        self._prefix = prefix
        self._parameters: dict[str, None] = {}

    def read(self, entries: Mapping[str, Any]) -> ObjectSpec:
        rest = {key: item for key, item in entries.items() if key != _NAME_TABLE}
        schedule = self._schedule(rest)
        unmatched = []
        if isinstance(rest.get(_MASTERS), dict):
            masters = rest.pop(_MASTERS).items()
            if left := {key: t for key, t in masters if not self._take(key, MASTER_WEIGHT, t)}:
                rest[_MASTERS] = left
                unmatched += [f"{_MASTERS}[{key!r}]" for key in left]
        for key, item in list(rest.items()):
            if self._is_tensor(item) and not _SHARED.fullmatch(key):
                if self._take(*self._split(key), item):
                    del rest[key]
                else:
                    unmatched.append(key)
        fields = {
            "parameters": list(self._parameters),
            "schedule": schedule,
            "other": self._referring(rest, TENSOR),
            "unmatched": unmatched,
        }
        return ObjectSpec(BARE_STATE, {**fields, "tensors": len(self.tensors)})

    def _schedule(self, entries: dict[str, Any]) -> Any:
        counters = entries.get(_SCHEDULE)
        if isinstance(counters, dict) and "last_epoch" in counters and all(type(k) is str for k in counters):
            return self._referring(entries.pop(_SCHEDULE), ARRAY)
        # Paddle 1.x keeps the step alone, in one of three places.
        old = {**(counters if isinstance(counters, dict) else {}), **entries}
        step = next((old[key] for key in ("global_step", "step_num", "epoch_num") if key in old), None)
        return None if step is None else {"last_epoch": self._referring(step, ARRAY)}

    def _split(self, key: str) -> tuple[str | None, str]:
        """The internal name and the slot. One name may begin another, so the longest counts."""
        for length in self._lengths:
            if key[:length] in self._owners and (found := _SUFFIX.fullmatch(key, length)):
                return key[:length], found[1]
        return None, ""

    def _take(self, internal: Any, slot: str, tensor: Any) -> bool:
        if internal not in self._owners or not self._is_tensor(tensor) or "/" in slot:
            return False
        key = self._prefix + state_key(self._owners[internal], slot)
        if key in self.tensors:
            return False
        self.tensors[key] = tensor
        self._parameters[self._owners[internal]] = None
        return True

    def _referring(self, value: Any, reference: str) -> Any:
        """The value with a reference for each tensor in it."""
        if self._is_tensor(value):
            key = f"{self._prefix}extra.{len(self.tensors)}"
            self.tensors[key] = value
            return ObjectSpec(reference, {"key": key})
        if isinstance(value, ObjectSpec):
            return ObjectSpec(value.name, self._referring(dict(value.fields), reference))
        if isinstance(value, dict):
            return {key: self._referring(item, reference) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._referring(item, reference) for item in value]
        return value
