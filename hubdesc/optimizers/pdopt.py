"""What `optimizer.state_dict()` holds, as in a .pdopt, under the structured names of the model's tensors."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from hubdesc.errors import DecodeError
from hubdesc.optimizers.fields import ARRAY, BARE_STATE, TENSOR
from hubdesc.optimizers.kinds import MASTER_WEIGHT, OPTIMIZERS
from hubdesc.optimizers.stored import key_prefix, state_key
from hubdesc.values.object_spec import ObjectSpec

IsTensor = Callable[[Any], bool]
Tensors = Mapping[str, Any]  # as a file's reader gives them, each with its internal `name` and a `location`

_SCHEDULE, _MASTERS, _NAME_TABLE = "LR_Scheduler", "master_weights", "StructuredToParameterName@@"
_SLOTS = {name: slot for kind in OPTIMIZERS.values() for name, slot in kind.slots.items()}
_ACCUMULATOR = re.compile(rf"(?:_fp32_master_\d+)?_({'|'.join(sorted(_SLOTS))})_\d+$")
# What follows a parameter's internal name in a key. The last number counts the process's optimizers.
_SUFFIX = re.compile(r"_(?!deepcopy_\d)(?:fp32_master_\d+_)?(.+)_\d+")
# Tensors that belong to no parameter. All but the first come from static graphs.
_SHARED = re.compile(r"global_step|learning_rate_\d+|@\w+@|(?:loss_scaling|num_good_steps|num_bad_steps)_\d+")

_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?)(?![a-z])|(?<![A-Z])(EMA|Ema|SWA)(?![a-z])")
_FILLERS = re.compile(r"opt(im(izer)?)?s?|net(work)?s?|models?|state|dict|[\W_]")
_STATISTICS = ("_mean", "_variance")
_NUMBERED = re.compile(r"(.+)_(\d{1,18})\.([wb])_\d+")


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


def read_optimizers(
    value: Any, internal_names: Mapping[str, str], is_tensor: IsTensor
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields for a ModuleDesc, and the file's tensors by the keys that those fields expect.

    `value` is one state dict, or a list or a dict of them. `internal_names` maps the model's structured
    names to Paddle's own. State that fits none of them is kept, and reported when it is to be used.
    """
    owners = {internal: name for name, internal in reversed(list(internal_names.items()))}
    specs = {}
    tensors: dict[str, Any] = {}
    for name, entries in _state_dicts(value, is_tensor).items():
        reader = _Reader(owners, is_tensor, key_prefix(name))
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
    def __init__(self, owners: Mapping[str, str], is_tensor: IsTensor, prefix: str) -> None:
        self.tensors: dict[str, Any] = {}
        self._owners = owners
        self._lengths = sorted({len(internal) for internal in owners}, reverse=True)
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


def is_named_after(optimizer: str, network: str) -> bool:
    """As `optimG` is after `netG`, and `maker_optimizer` after `maker`."""
    stems = {_FILLERS.sub("", key.lower()) for key in (optimizer, network)}
    return len(stems) == 1 and stems != {""}


def own_optimizers(
    key: str, networks: Mapping[str, Tensors], optimizers: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """A checkpoint's optimizers that are not other networks', and the internal names that they reveal."""
    trained = {name: tensors for name, tensors in networks.items() if not _AVERAGED.search(name)} or networks
    if key in networks and key not in trained:
        return {}, {}
    own, pairings = {}, []
    for name, state in optimizers.items():
        parameters = _parameters_in(state)
        fitting = {
            each: pairs
            for each, tensors in trained.items()
            if (pairs := _pairs(tensors, parameters)) is not None
        }
        owners = [each for each in fitting if is_named_after(name, each)] or list(fitting)
        if key in owners or not owners or key not in networks:
            own[name] = state
        if owners == [key] and fitting[key]:
            pairings.append(fitting[key])
    return own, pairings[0] if len(pairings) == 1 else {}


def _parameters_in(state: Mapping[Any, Any]) -> dict[str, Any]:
    """The internal names that have accumulators, in order, each with one that has the parameter's shape."""
    parameters: dict[str, Any] = {}
    for key, item in state.items():
        found = _ACCUMULATOR.search(str(key)) if hasattr(item, "location") else None
        if found and not _SLOTS[found[1]].is_single:
            parameters.setdefault(str(key)[: found.start()], item)
    return parameters


def _pairs(tensors: Tensors, parameters: Tensors) -> dict[str, str] | None:
    """None if the parameters are not this network's, and else the internal names that it lacks."""
    if not parameters or not parameters.keys().isdisjoint(a.name or name for name, a in tensors.items()):
        return {}
    return None if any(array.name for array in tensors.values()) else _by_order(tensors, parameters)


def _by_order(tensors: Tensors, parameters: Tensors) -> dict[str, str] | None:
    """Without a name table, the state must list all parameters, in the network's order and by number."""
    names = [name for name in tensors if name.rpartition(".")[2] not in _STATISTICS]
    if [tensors[name].location.shape for name in names] != [a.location.shape for a in parameters.values()]:
        return None
    pairs = dict(zip(names, parameters, strict=True))
    numbers = defaultdict(list)
    for name, internal in pairs.items():
        found = _NUMBERED.fullmatch(internal)
        if not found or (found[3] == "b") != ("bias" in name.rpartition(".")[2]):
            return None
        numbers[found[1], tensors[name].location.shape].append(int(found[2]))
    return pairs if all(each == sorted(each) for each in numbers.values()) else None
