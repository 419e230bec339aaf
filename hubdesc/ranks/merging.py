"""The plain model's descriptor and the entries of `state=`, from those of the ranks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import UsageError
from hubdesc.optimizers.fields import is_reference
from hubdesc.optimizers.kinds import PER_PARAMETER
from hubdesc.optimizers.stored import key_prefix
from hubdesc.train.entries import BY_RANK
from hubdesc.train.inert import with_leaves
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.sameness import same

Ordered = Callable[[Iterable[str]], list[str]]


def merge(descs: Sequence[ModuleDesc], pipelined: Sequence[str], state_keys: Collection[str]) -> ModuleDesc:
    """Where ranks have the same name, the lowest speaks. `state_keys` are all the optimizers' tensors."""
    params = _in_plain_order(_union(desc.params for desc in descs), pipelined)
    places = {name: at for at, name in enumerate(params)}

    def ordered(names: Iterable[str]) -> list[str]:
        return sorted(set(names), key=places.__getitem__)

    own = [{None: desc.optimizer} if desc.optimizer else desc.optimizers for desc in descs]
    optimizers: dict[Any, ObjectSpec] = {}
    for name in _union(own):
        count = sum(key.startswith(key_prefix(name)) for key in state_keys)
        optimizers[name] = _optimizer([each[name] for each in own if name in each], count, ordered)
    if None in optimizers and len(optimizers) > 1:
        raise UsageError("some ranks passed one optimizer, and others a mapping")
    return dataclasses.replace(
        descs[0],
        params=params,
        variables=_in_plain_order(_union(desc.variables for desc in descs), pipelined),
        ties=_in_plain_order(_union(desc.ties for desc in descs), pipelined),
        plain_state=_in_plain_order(_union(desc.plain_state for desc in descs), pipelined),
        optimizer=optimizers.pop(None, None),
        optimizers=optimizers,
    )


def merge_states(
    states: Sequence[Mapping[str, Any]], digests: Sequence[Mapping[str, str]]
) -> tuple[dict[str, Any], list[dict[str, str]]]:
    """The state to store, and for each rank the stored key of each of its tensors.

    `digests` are those of each rank's tensors. What is alike on all is stored once.
    """
    keys = [
        {key: key if digest == digests[0].get(key) else f"{key}@{rank}" for key, digest in table.items()}
        for rank, table in enumerate(digests)
    ]
    entries = {}
    for name in dict.fromkeys(name for state in states for name in state):
        values = [_with_keys(state.get(name), table) for state, table in zip(states, keys, strict=True)]
        entries[name] = values[0] if all(same(value, values[0]) for value in values) else {BY_RANK: values}
    return entries, keys


def _with_keys(value: Any, keys: Mapping[str, str]) -> Any:
    def change(leaf: Any) -> Any:
        if is_reference(leaf):
            return ObjectSpec(leaf.name, {"key": keys[leaf.fields["key"]]})
        is_spec = type(leaf) is ObjectSpec
        return ObjectSpec(leaf.name, _with_keys(dict(leaf.fields), keys)) if is_spec else leaf

    return with_leaves(value, change)


def _union(tables: Iterable[Mapping[Any, Any]]) -> dict[Any, Any]:
    union: dict[Any, Any] = {}
    for table in tables:
        union |= {key: value for key, value in table.items() if key not in union}
    return union


def _in_plain_order(table: dict[str, Any], pipelined: Sequence[str]) -> dict[str, Any]:
    """The stages' entries go where the first of them stands."""
    layers = {name: at for at, prefix in enumerate(pipelined) for name in table if name.startswith(prefix)}
    start = next((at for at, name in enumerate(table) if name in layers), 0)
    places = {name: (start, layers[name]) if name in layers else (at, 0) for at, name in enumerate(table)}
    return {name: table[name] for name in sorted(table, key=places.__getitem__)}


def _optimizer(specs: Sequence[ObjectSpec], tensors: int, ordered: Ordered) -> ObjectSpec:
    own = [spec.fields for spec in specs]
    groups = [[group for group in fields["parameters"] if type(group) is dict] for fields in own]
    if len({spec.name for spec in specs}) > 1 or len(set(map(len, groups))) > 1:
        raise UsageError("the ranks' optimizers differ in their class or their number of groups")
    if any(fields["state"]["history"] for fields in own):
        raise UsageError("the history of LBFGS cannot be joined from several ranks", hint="Leave it out.")
    if groups[0]:
        fields = _settings(own, None, ordered)
        fields["parameters"] = [_settings(each, "params", ordered) for each in zip(*groups, strict=True)]
    else:
        fields = _settings(own, "parameters", ordered)
    state = dict(fields["state"], tensors=tensors)
    for key in ("frozen", "with_gradient"):
        state[key] = _names([each["state"][key] for each in own], ordered)
    return ObjectSpec(specs[0].name, {**fields, "state": state})


def _settings(own: Sequence[Mapping[str, Any]], listing: str | None, ordered: Ordered) -> dict[str, Any]:
    """Of an optimizer or a group, whose parameters are under the key `listing`."""
    fields = dict(own[0])
    for key in PER_PARAMETER:
        if type(fields.get(key)) is dict:
            results = _union(each.get(key) or {} for each in own)
            fields[key] = {name: results[name] for name in ordered(results)}
    if listing:
        fields[listing] = _names([each[listing] for each in own], ordered)
    return fields


def _names(lists: Sequence[list[str]], ordered: Ordered) -> list[str]:
    is_agreed = all(each == lists[0] for each in lists)
    return lists[0] if is_agreed else ordered(name for each in lists for name in each)
