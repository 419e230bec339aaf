"""Which tensors of a nested file are the model's, and what the rest of it is."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from hubdesc.errors import DecodeError, MissingKeyError, UsageError, bullets, suggest
from hubdesc.formats.pickled.arrays import StoredArray
from hubdesc.optimizers.pdopt import is_named_after, is_optimizer_state

Steps = tuple[Any, ...]

_LEFT_OUT = object()
_OF_A_LAYER = re.compile(r"\.[wb]_\d")  # in the internal name of a weight or a bias
_IN_A_LAYER = re.compile(r"\.|^(weight|bias)")  # in the key of a tensor
_MOST_DATA = 2**20  # in bytes
_LIGHTNING = "pytorch-lightning_version"
_USUAL_KEYS = [(key,) for key in ("optimizer", "optimizer_state_dict", "optim", "opt")]
# What a trainer saves as a .pdparams though it is no model: the state of a GradScaler, and of a schedule.
_NO_MODELS = ({"scale", "incr_ratio", "decr_ratio"}, {"last_epoch", "last_lr"})


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, StoredArray]
    optimizers: dict[str, Any] = field(default_factory=dict)  # each state dict by its key
    rest: dict[Any, Any] = field(default_factory=dict)  # the plain values, among which can be arrays
    plain_state: dict[str, Any] = field(default_factory=dict)  # those in a nested model's own dict
    key: str = ""  # of the tensors
    networks: dict[str, dict[str, StoredArray]] = field(default_factory=dict)  # the file's models, by key


def is_array(value: object) -> bool:
    return type(value) is StoredArray


def holds_a_model(root: Any, is_expected: bool) -> bool:
    """Where one `is_expected`, any tensors will do."""
    if type(root) is dict and any(keys <= root.keys() for keys in _NO_MODELS):
        is_expected = False
    values = [value for _, value in _entries(root, ()) if not _is_optimizer(value)]
    return any(map(is_array if is_expected else _is_model, values))


def take_apart(root: Any, key: str | None, fallback_name: str, is_torch: bool) -> Checkpoint:
    """`fallback_name` is for a file that is one array, without any name."""
    entries = dict(_entries(root, ()))
    optimizers = {steps: value for steps, value in entries.items() if _is_optimizer(value)}
    models = [steps for steps, value in entries.items() if steps not in optimizers and _is_model(value)]
    if is_torch:  # there a generator's state and a table of class weights are tensors too
        models = [steps for steps in models if _looks_like_a_network(entries[steps])] or models
        if key is None and ("state_dict",) in entries and _LIGHTNING in root:
            key = "state_dict"
    # Plain SGD has no state, and so nothing but its key to be known by.
    optimizers |= {
        steps: {}
        for steps, value in entries.items()
        if type(value) is dict and not value and _is_optimizers_key(steps, models)
    }
    chosen = () if key is None else _named(entries, key)
    if key is None or chosen not in models:
        chosen = _choose(entries, models, chosen)
    optimizers.pop(chosen, None)
    networks = [steps for steps in models if not (chosen in models and _lies_beside(steps, chosen, entries))]
    holders = {chosen, *networks}

    def is_taken(steps: Steps, value: Any) -> bool:
        is_in_model = is_array(value) and (steps == chosen or steps[:-1] in holders)
        return is_in_model or steps in optimizers

    rest = _without(root, (), is_taken)
    own = _without(entries[chosen], chosen, is_taken) if chosen else None
    return Checkpoint(
        _tensors(entries[chosen], str(chosen[-1]) if chosen else fallback_name),
        {_as_key(steps): value for steps, value in optimizers.items()},
        {} if rest is _LEFT_OUT else dict(_children(rest)),
        {step: value for step, value in _children(own) if type(step) is str},
        _as_key(chosen),
        {_as_key(steps): {str(k): array for k, array in _arrays(entries[steps])} for steps in networks},
    )


def _is_optimizers_key(steps: Steps, models: list[Steps]) -> bool:
    key = _as_key(steps)
    is_derived = "opt" in key.lower() and any(is_named_after(key, _as_key(model)) for model in models)
    return steps in _USUAL_KEYS or is_derived


def _lies_beside(steps: Steps, chosen: Steps, entries: dict[Steps, Any]) -> bool:
    """Whether a set of tensors is the checkpoint's data, such as a queue, and not a network of its own."""
    own, other = dict(_arrays(entries[chosen])), dict(_arrays(entries[steps]))
    if own.keys() & other.keys() or any(_OF_A_LAYER.search(array.name or "") for array in other.values()):
        return False
    return steps == chosen[: len(steps)] or (_has_tensors(own) and not _has_tensors(other))


def _children(value: Any) -> list[tuple[Any, Any]]:
    if type(value) is dict:
        return list(value.items())
    return list(enumerate(value)) if type(value) in (list, tuple) else []


def _is_optimizer(value: Any) -> bool:
    if not is_optimizer_state(value, is_array):
        return False
    # A checkpoint may keep its schedule, under Paddle's key for it, beside the model.
    return not any(_is_model(child) for key, child in value.items() if key not in ("master_weights", "state"))


def _entries(value: Any, steps: Steps) -> Iterator[tuple[Steps, Any]]:
    """Each container and array, outermost first."""
    yield steps, value
    if not _is_optimizer(value):
        for step, child in _children(value):
            if type(child) in (dict, list, tuple, StoredArray):
                yield from _entries(child, (*steps, step))


def _arrays(value: Any) -> list[tuple[Any, StoredArray]]:
    return [(step, child) for step, child in _children(value) if is_array(child)]


def _is_model(value: Any) -> bool:
    """A loss that was saved as a tensor is none, nor is an array among other metrics."""
    if _has_tensors(value):
        return True
    is_mostly_arrays = type(value) is dict and 2 * len(_arrays(value)) > len(value)
    return is_mostly_arrays and bool(_large(value)) and not any(map(_has_tensors, value.values()))


def _looks_like_a_network(value: Any) -> bool:
    arrays = _arrays(value)
    is_large = sum(array.location.size for _, array in arrays) > _MOST_DATA
    return is_large or any(_IN_A_LAYER.search(str(key)) for key, _ in arrays)


def _large(value: Any) -> list[StoredArray]:
    return [array for _, array in _arrays(value) if max(array.location.shape, default=0) > 1]


def _has_tensors(value: Any) -> bool:
    """Paddle's own, as opposed to NumPy's arrays."""
    return any(array.name is not None for array in _large(value))


def _as_key(steps: Steps) -> str:
    return "/".join(map(str, steps))


def _named(entries: dict[Steps, Any], key: str) -> Steps:
    for separator in "/.":
        found = [steps for steps in entries if separator.join(map(str, steps)) == key]
        if len(found) > 1:
            raise UsageError(f"the key {key!r} stands for {len(found)} entries of the file")
        if found:
            return found[0]
    keys = [_as_key(steps) for steps, value in entries.items() if _arrays(value)]
    raise MissingKeyError(
        f"the file has no tensors under the key {key!r}. It has some under:" + bullets(list(map(repr, keys))),
        hint=suggest(key, keys),
    )


def _choose(entries: dict[Steps, Any], models: list[Steps], top: Steps) -> Steps:
    below = {steps: value for steps, value in entries.items() if steps[: len(top)] == top}
    holders = [steps for steps, value in below.items() if _arrays(value)]
    candidates = (
        [steps for steps in models if steps in below]
        or [steps for steps in holders if not _is_optimizer(below[steps])]
        or holders
    )
    if len(candidates) > 1:
        counts = {repr(_as_key(steps)): f"{len(_arrays(below[steps])):,} tensors" for steps in candidates}
        raise UsageError(
            "the file holds several sets of tensors:" + bullets(counts),
            hint=f"Choose one, as in key={_as_key(candidates[0])!r}.",
        )
    if not candidates and not is_array(below[top]):
        raise DecodeError(
            f"the {'entry' if top else 'file'} holds no tensors",
            hint="Give the file with the model's weights.",
        )
    return candidates[0] if candidates else top


def _tensors(holder: Any, fallback_name: str) -> dict[str, StoredArray]:
    """By its key in a dict, and else by its internal name or its place in the list."""
    if is_array(holder):
        return {holder.name or fallback_name: holder}
    arrays = _arrays(holder)
    internal = {array.name: array for _, array in arrays if array.name}
    if type(holder) is not dict and len(internal) == len(arrays):
        return internal
    tensors = {str(step): array for step, array in arrays}
    if len(tensors) != len(arrays):
        raise DecodeError("two tensors have keys that read the same, such as 1 and '1'")
    return tensors


def _without(value: Any, steps: Steps, is_taken: Callable[[Steps, Any], bool]) -> Any:
    """A container from which everything was taken goes too. A list that lost some keeps its indices."""
    if is_taken(steps, value):
        return _LEFT_OUT
    children = [(step, _without(child, (*steps, step), is_taken)) for step, child in _children(value)]
    kept = {step: child for step, child in children if child is not _LEFT_OUT}
    if not kept:
        return _LEFT_OUT if children else value
    return kept if type(value) is dict or len(kept) < len(children) else type(value)(kept.values())
