"""`state=`: any objects with a state dict, stored and filled, for one process or for each rank."""

from __future__ import annotations

import copy
import functools
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import paddle

from hubdesc.errors import DecodeError, HubDescError, MismatchError, UsageError, bullets, warn
from hubdesc.formats.contents import Contents
from hubdesc.model import lora
from hubdesc.model.clips.internals import inner_optimizer
from hubdesc.model.models import open_model
from hubdesc.model.tensors import dtype_name, to_array
from hubdesc.optimizers.differences import misfit, require_same_names, type_name
from hubdesc.optimizers.fields import is_reference
from hubdesc.optimizers.stored import check_entries, check_schedule, key_prefix
from hubdesc.train import RandomState, ResumableLoader, schedules
from hubdesc.train.callback import FitCallback
from hubdesc.train.inert import Writer, with_leaves, with_tensors
from hubdesc.train.state_of import StateOf, held_values, present_state
from hubdesc.values.instances import table_of
from hubdesc.values.object_spec import ObjectSpec, is_text
from hubdesc.values.objects import build_objects, find_specs
from hubdesc.values.registry import Registry
from hubdesc.values.sameness import same

# An entry that differs from rank to rank is stored as a dict with this key alone, and a list of values.
BY_RANK = "hubdesc.by_rank"
GRADIENTS = "hubdesc.gradients"  # an entry that a save adds, and that a restore needs no object for


class Seat(NamedTuple):
    """Where this process stands, compared with those that saved."""

    rank: int = 0
    size: int = 1
    is_cut_alike: bool = True


class _Change(NamedTuple):
    path: str
    setter: Callable[[Any], Any]
    new: Any
    old: Any


def capture_state(state: Any, registry: Registry | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """A snapshot for `desc.state`, and the tensors and arrays that it refers to, which are not copied."""
    values: dict[str, Any] = {}
    tensors: dict[str, Any] = {}
    entries = checked(state)
    _tell_loaders(entries)
    for name, entry in entries.items():
        writer = Writer(registry, key_prefix(name))
        if schedules.is_schedule(entry):  # Paddle's own state dicts leave counters out
            values[name] = schedules.describe_schedule(entry, writer)
        else:
            values[name] = writer.state(state_of(entry, _path(name)), _path(name), arrays_too=True)
        tensors |= writer.tensors
    return values, tensors


def plan_state(
    contents: Contents, state: Any, registry: Registry | None, seat: Seat
) -> Callable[[Callable[[], object]], object]:
    """Check and read everything, and return the step that fills the entries.

    Only a setter can tell whether it likes a state dict. If one raises, the step undoes itself.
    So it does if its argument raises, which asks the other ranks how they have fared.
    """
    if state is None:
        return lambda agree: agree()
    entries, stored, arrays = checked(state), contents.desc.state, contents.state_tensors
    require_same_names("state", {name: stored[name] for name in stored if name != GRADIENTS}, entries)
    check_entries(stored, arrays)
    _tell_loaders(entries)
    changes, moves = [], []
    for name, value in _own_values(stored, entries, seat).items():
        entry, path = entries[name], _path(name)
        if (type(value) is ObjectSpec) != schedules.is_schedule(entry):
            problem = f"the stored entry is a {type_name(value)}, but this is a {type(entry).__name__}"
            raise misfit(problem, path)
        if type(value) is ObjectSpec:
            move, changed = schedules.plan_schedule(value, entry, arrays, registry, path)
            moves.append(move)
            if changed:
                warn(
                    f"{path} differs from the saved one, so the run will not go on exactly:{bullets(changed)}"
                )
            continue
        new = with_tensors(value, arrays, _builder(registry, path))
        old = present_state(entry) if isinstance(entry, StateOf) else state_of(entry, path)
        is_layer = isinstance(entry, paddle.nn.Layer)
        _require_same_layers(new, old, path, is_layer)
        setter = functools.partial(lora.set_state, entry) if is_layer else setter_of(entry)
        changes.append(_Change(path, setter, new, copied(old)))

    def fill(agree: Callable[[], object]) -> None:
        _apply(changes)
        try:
            agree()
        except HubDescError:
            _undo(changes)
            raise
        for step in moves:
            step()

    return fill


def loaders_and_others(state: Mapping[str, Any]) -> tuple[list[ResumableLoader], list[Any]]:
    entries = [each.loader if isinstance(each, FitCallback) else each for each in state.values()]
    others = [each for each in entries if not isinstance(each, ResumableLoader | RandomState)]
    return [each for each in entries if isinstance(each, ResumableLoader)], others


def _tell_loaders(state: Mapping[str, Any]) -> None:
    """What the other entries hold of a dataset, its loader need not."""
    loaders, others = loaders_and_others(state)
    for loader in loaders:
        held = (
            held_values(each) if isinstance(each, StateOf) else table_of(each).values() for each in others
        )
        loader._held_elsewhere = {id(value) for values in held for value in values}


def _path(name: str) -> str:
    return f"state[{name!r}]"


def checked(state: Any) -> Mapping[str, Any]:
    if state is None:
        return {}
    if not isinstance(state, Mapping) or not all(map(is_text, state)):
        raise UsageError('state must map names to objects with a state dict, as in {"scaler": scaler}')
    for name, entry in state.items():
        if isinstance(inner_optimizer(entry), paddle.optimizer.Optimizer):
            raise UsageError(
                "an optimizer's state dict has names that differ between processes",
                path=_path(name),
                hint="Pass it in optimizer=, which also takes a mapping.",
            )
        if isinstance(entry, type):
            raise UsageError(f"{entry.__name__} is a class; pass an instance", path=_path(name))
        if not callable(getattr(entry, "state_dict", None)) or not callable(setter_of(entry)):
            hint = "hubdesc.StateOf gives any object a state dict. Plain values go in extra_info=."
            if isinstance(entry, paddle.io.DataLoader):
                hint = (
                    "Wrap the loader in hubdesc.ResumableLoader, pass the wrapper, and loop over the wrapper."
                )
            raise UsageError(
                f"{type(entry).__name__} needs state_dict(), and set_state_dict() or load_state_dict()",
                path=_path(name),
                hint=hint,
            )
    return state


def setter_of(entry: Any) -> Any:
    return getattr(entry, "set_state_dict", None) or getattr(entry, "load_state_dict", None)


def state_of(entry: Any, path: str) -> Any:
    state = entry.state_dict()
    if not isinstance(state, Mapping):
        raise UsageError(f"state_dict() must return a dict, not {type(state).__name__}", path=path)
    if isinstance(entry, paddle.nn.Layer) and (flags := lora.read_flags(open_model(entry, added=False))):
        return {**state, **flags}
    return state if type(state) is OrderedDict else dict(state)


def _builder(registry: Registry | None, path: str) -> Callable[[Any], Any]:
    return lambda leaf: build_objects(leaf, registry, root=path) if any(find_specs(leaf)) else leaf


def copied(state: Any) -> Any:
    """What `state_dict()` hands out is often the object's own, and changes with it."""
    return with_leaves(
        state, lambda x: x.detach().clone() if isinstance(x, paddle.Tensor) else copy.deepcopy(x)
    )


def is_same_state(first: Any, second: Any) -> bool:
    def as_array(leaf: Any) -> Any:
        return to_array(leaf) if isinstance(leaf, paddle.Tensor) else leaf

    return same(with_leaves(first, as_array), with_leaves(second, as_array))


def _require_same_layers(stored: Any, own: Any, path: str, is_layer: bool = False) -> None:
    """A Layer's setter skips what does not fit, and only warns. Other tensors may well change their size."""
    if not isinstance(stored, Mapping) or not isinstance(own, Mapping):
        return
    has_parameters = any(isinstance(v, paddle.Tensor) and hasattr(v, "trainable") for v in own.values())
    if not is_layer and not has_parameters:
        for key, value in own.items():
            _require_same_layers(stored.get(key), value, f"{path}[{key!r}]")
        return
    layouts = {key: (_layout(stored, key), _layout(own, key)) for key in {**stored, **own}}
    problems = {
        str(key): f"{has} stored, {needs} here" for key, (has, needs) in layouts.items() if has != needs
    }
    if problems:
        raise MismatchError(
            "the stored state does not fit:" + bullets(problems),
            path=path,
            mismatched=problems,
            hint="Build this entry of state= as it was built when it was saved.",
        )


def _layout(state: Mapping[Any, Any], key: Any) -> str:
    value: Any = state.get(key)
    return (
        f"{dtype_name(value.dtype)}{list(value.shape)}" if isinstance(value, paddle.Tensor) else "no tensor"
    )


def _apply(changes: list[_Change]) -> None:
    for done, change in enumerate(changes):
        try:
            change.setter(change.new)
        except BaseException as error:
            _undo(changes[: done + 1])
            if not isinstance(error, Exception):
                raise
            cause = str(error) if isinstance(error, HubDescError) else repr(error)
            problem = f"the stored state was refused: {cause}"
            raise misfit(problem, change.path) from error


def _undo(changes: list[_Change]) -> None:
    failures = {}
    for change in reversed(changes):
        try:
            change.setter(change.old)
        except Exception as error:
            failures[change.path] = repr(error)
    if failures:
        warn("these entries refuse their own earlier state too, and may be half changed:" + bullets(failures))


def _own_values(stored: Mapping[str, Any], entries: Mapping[str, Any], seat: Seat) -> dict[str, Any]:
    """What this rank takes for each entry, in the order to set them. One that it did not save stays."""
    own, notes = {}, {}
    for name in sorted(entries, key=lambda name: _turn(entries[name])):
        values = by_rank(stored[name], _path(name))
        if values is None:
            own[name] = stored[name]
        elif len(values) == seat.size and seat.is_cut_alike:
            own[name] = values[seat.rank]
        elif not seat.is_cut_alike and any(is_reference(spec) for _, spec in find_specs(values)):
            raise misfit(
                "each rank saved its own tensors, which may be slices or stages of another layout",
                _path(name),
                hint="Go on with the saved layout, or restore the module without state= and begin a new run.",
            )
        elif seat.rank < len(values):
            own[name], notes[name] = values[seat.rank], f"it takes that of rank {seat.rank} of {len(values)}"
        elif isinstance(entries[name], RandomState):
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


def _turn(entry: Any) -> tuple[bool, bool]:
    """A loader draws its epoch from what other entries restore, and undoes what their setters draw.

    RandomState is the last, because a loader sets them to those of the rank that saved it.
    """
    is_own = type(entry).__module__.startswith("hubdesc.")
    return isinstance(entry, RandomState), is_own and not isinstance(entry, StateOf)


def by_rank(value: Any, path: str) -> list[Any] | None:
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
