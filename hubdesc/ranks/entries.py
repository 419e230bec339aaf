"""Entries of `state=` that differ from rank to rank, such as the random state and the loader's place."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from hubdesc.descriptor.optimizers.fields import is_reference
from hubdesc.descriptor.optimizers.schedules import check_schedule
from hubdesc.errors import DecodeError, MismatchError, bullets, warn
from hubdesc.train.optimizers.inert import with_leaves
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import find_specs
from hubdesc.values.sameness import same

# Such an entry is stored as a dict with this key alone, and a list of the ranks' values.
BY_RANK = "hubdesc.by_rank"


class Seat(NamedTuple):
    """Where this process stands, compared with those that saved."""

    rank: int = 0
    size: int = 1
    is_cut_alike: bool = True


def joined(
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


def _has_tensors(value: Any) -> bool:
    return any(is_reference(spec) for _, spec in find_specs(value))


def _with_keys(value: Any, keys: Mapping[str, str]) -> Any:
    def change(leaf: Any) -> Any:
        if is_reference(leaf):
            return ObjectSpec(leaf.name, {"key": keys[leaf.fields["key"]]})
        is_spec = type(leaf) is ObjectSpec
        return ObjectSpec(leaf.name, _with_keys(dict(leaf.fields), keys)) if is_spec else leaf

    return with_leaves(value, change)


def own_values(stored: Mapping[str, Any], entries: Mapping[str, Any], seat: Seat) -> dict[str, Any]:
    """What this rank takes for each entry, in the order to set them. One that it did not save stays."""
    own, notes = {}, {}
    # The generators come last: a loader's setter sets them too, to those of the rank that saved it.
    for name in sorted(entries, key=lambda name: _is_random_state(entries[name])):
        values = _by_rank(stored[name], f"state[{name!r}]")
        if values is None:
            own[name] = stored[name]
        elif len(values) == seat.size and seat.is_cut_alike:
            own[name] = values[seat.rank]
        elif not seat.is_cut_alike and _has_tensors(values):
            raise MismatchError(
                "each rank saved its own tensors, which may be slices or stages of another layout",
                path=f"state[{name!r}]",
                mismatched=[f"state[{name!r}]"],
                hint="Go on with the saved layout, or restore the module without state= and begin a new run.",
            )
        elif seat.rank < len(values):
            own[name], notes[name] = values[seat.rank], f"it takes that of rank {seat.rank} of {len(values)}"
        elif _is_random_state(entries[name]):
            own[name] = _generators(values, entries[name].state_dict())
            notes[name] = "it takes the generators that all ranks had alike, and keeps its others"
        else:
            own[name], notes[name] = values[0], f"it takes that of rank 0 of {len(values)}"
    if notes:
        warn(
            f"the state was kept for each rank of another layout, so rank {seat.rank} of {seat.size} "
            "cannot go on exactly:" + bullets(notes)
        )
    return {name: value for name, value in own.items() if value is not None}


def _is_random_state(entry: Any) -> bool:
    return any(cls.__module__ == "hubdesc.random_state" for cls in type(entry).__mro__)


def _by_rank(value: Any, path: str) -> list[Any] | None:
    """None in the list stands for a rank that did not pass the entry."""
    if type(value) is not dict or value.keys() != {BY_RANK}:
        return None
    values = value[BY_RANK]
    if (
        type(values) is not list
        or not values
        or not all(isinstance(v, dict | ObjectSpec | None) for v in values)
    ):
        raise DecodeError("the stored entry is no list of state dicts", path=path)
    for each in values:
        if type(each) is ObjectSpec:
            check_schedule(each, path)
    return values


def _generators(values: Collection[Any], present: Mapping[str, Any]) -> dict[str, Any]:
    """A new rank must shuffle as the others do, and must not repeat another's noise."""
    first, *others = (value if isinstance(value, dict) else {} for value in values)
    return {
        **present,
        **{k: state for k, state in first.items() if all(same(state, o.get(k)) for o in others)},
    }
