"""LoRA layers that add their adapter's product to their weight, and note that in a Python flag.

A save records the flag. A restore sets it to what the stored weight needs, and then has the layer's own
code merge or unmerge, so that the layer ends as it began.
"""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import paddle

from hubdesc.descriptor.merged import MERGED, merge_flags
from hubdesc.descriptor.patterns import owners
from hubdesc.errors import MismatchError
from hubdesc.model import internals
from hubdesc.model.fitting import Fit, refuse
from hubdesc.model.internals import Layer
from hubdesc.model.models import ModelView, open_model

_NAMES = ("merged", "is_merged", "weights_merged", "lora_merged")
_FLAGS = (*_NAMES, *(f"_{name}" for name in _NAMES))  # a user's own, so private ones too
_FLAG_TYPES = (bool, int, type(None))
# By what they do: the names of a layer's own methods, and the one of Paddle's that it may override.
_SWITCHES = {
    True: (("merge", "merge_weights", "merge_lora"), "eval"),
    False: (("unmerge", "unmerge_weights", "unmerge_lora"), "train"),
}
_UNMERGE = "Unmerge the model first, as its unmerge() or train() does."
_WHOLE_OR_NONE = (
    "Restore weights that were saved merged with their whole adapter, or with exclude= for all of it."
)


class Merging(NamedTuple):
    layer: Layer
    flag: str

    @property
    def is_merged(self) -> bool:
        return bool(getattr(self.layer, self.flag))

    def mark(self, merged: bool) -> None:
        setattr(self.layer, self.flag, merged)

    def methods(self, merged: bool) -> list[str]:
        own, mode = _SWITCHES[merged]
        found = [name for name in own if callable(getattr(type(self.layer), name, None))]
        may_follow_mode = vars(self.layer).get("merge_weights", True)
        return [*found, mode] if internals.overriding([self.layer], mode) and may_follow_mode else found

    def switch(self, merged: bool) -> None:
        """As far as the layer can. Its mode stays."""
        if self.is_merged == merged:
            return
        modes = [(layer, layer.training) for layer in self.layer.sublayers(include_self=True)]
        with paddle.no_grad(), internals.global_mode_kept():
            for name in self.methods(merged):
                if self.is_merged != merged:
                    getattr(self.layer, name)()
        for layer, training in modes:
            layer.training = training


@functools.lru_cache(maxsize=1024)
def _class_flags(cls: type) -> tuple[str, ...] | None:
    """The flags with a default in the class. Paddle's own classes merge nothing."""
    if cls.__module__.startswith("paddle."):
        return None
    return tuple(flag for flag in _FLAGS if type(getattr(cls, flag, None)) is bool or _is_property(cls, flag))


def _is_property(cls: type, flag: str) -> bool:
    return isinstance(getattr(cls, flag, None), property)


def merging_layers(view: ModelView) -> dict[str, Merging]:
    """By prefix, the outer ones first."""
    own = {cls: flags for cls in set(map(type, view.layers)) if (flags := _class_flags(cls)) is not None}
    found = {}
    for prefix, layer in view.named_layers() if own else ():
        defaults = own.get(type(layer))
        if defaults is None or (not defaults and vars(layer).keys().isdisjoint(_FLAGS)):
            continue
        names = [*filter(vars(layer).__contains__, _FLAGS), *defaults]
        flag = next((flag for flag in names if type(getattr(layer, flag)) in _FLAG_TYPES), None)
        if flag and _has_adapter(merging := Merging(layer, flag)):
            found[prefix] = merging
    return found


def _has_adapter(merging: Merging) -> bool:
    """Another layer may have a setting of the flag's name."""
    parameters, _, _, sublayers = internals.slots(merging.layer)
    names = (type(merging.layer).__name__, *parameters, *sublayers)
    return any(map(_is_loras, names)) or bool(merging.methods(True) or merging.methods(False))


def _is_loras(name: str) -> bool:
    return "lora" in name.lower()


def read_flags(view: ModelView) -> dict[str, bool]:
    return {prefix + MERGED: each.is_merged for prefix, each in merging_layers(view).items()}


def graph_flags(view: ModelView) -> dict[str, bool]:
    """Those that the model's loaded layers were saved with, by prefix. Their graphs have them built in."""
    return {
        prefix + owner: merged
        for prefix, graph in view.graph_layers()
        for owner, merged in merge_flags(graph.origin).items()
    }


def set_state(layer: Layer, state: dict[str, Any]) -> None:
    """`set_state_dict` for a whole state dict to which `read_flags` was added."""
    flags = {prefix + MERGED: each for prefix, each in merging_layers(open_model(layer, added=False)).items()}
    before = {key: each.is_merged for key, each in flags.items()}
    if any(merged and key not in state for key, merged in before.items()):
        raise MismatchError("the layer is merged, and the file does not say whether it was", hint=_UNMERGE)
    own = layer.state_dict() if flags else state
    layer.set_state_dict(type(state)((k, v) for k, v in state.items() if k in own or k not in flags))
    for key, each in flags.items():
        if each.is_merged != state.get(key, False):
            each.mark(not each.is_merged)
    for key, each in flags.items():
        each.switch(before[key])


class _Step(NamedTuple):
    merging: Merging
    was_merged: bool
    is_whole: bool  # the weight and the adapter are both replaced
    arrives_merged: bool


class LoraPlan:
    """Raises at once where the result could be wrong."""

    def __init__(self, fit: Fit, filled: Collection[str]) -> None:
        self._steps: list[_Step] = []
        flags, problems = merge_flags(fit.desc), {}
        layers, built_in = merging_layers(fit.view), graph_flags(fit.view) if flags else {}
        for prefix, merging in layers.items():
            if problem := self._plan(fit, prefix, merging, filled, flags):
                problems[prefix.removesuffix(".") or type(merging.layer).__name__] = problem
        for prefix, merged in built_in.items():
            names = [name for name in filled if name.startswith(prefix)]
            if _stored_flag(fit, prefix, names, flags) == (not merged):
                problems[prefix + "*"] = "only one of the graph and the file has it merged"
        if any(flags.values()):
            known = (*layers, *built_in)
            others = (name for name in filled if not name.startswith(known))
            for prefix in _merged_with_adapter(fit, others, flags):
                problems[prefix + "*"] = "it was saved merged, and the model's layer has no flag to say so"
        refuse(problems, "these LoRA layers would not come out right", f"{_UNMERGE} {_WHOLE_OR_NONE}")

    def _plan(
        self, fit: Fit, prefix: str, merging: Merging, filled: Collection[str], flags: Mapping[str, bool]
    ) -> str | None:
        weights, adapter = tensors_of(prefix, merging.layer)
        taken = [name for name in (*weights, *adapter) if name in filled]
        if not taken:
            return None
        is_resized = any(name in fit.values and fit.values[name].shape for name in taken)
        is_whole = len(taken) == len(weights) + len(adapter) and not is_resized
        # Without its adapter a merged weight is a base like any other.
        flag_matters = is_whole or (set(taken) & set(weights) and set(taken) & set(adapter))
        stored = _stored_flag(fit, prefix, taken, flags) if flag_matters else False
        if stored is None and merging.is_merged:
            return "it is merged, and the file does not say whether its weights were"
        if stored and not is_whole:
            return "it was saved merged, and only a part of it would be restored"
        if merging.is_merged and not is_whole and not merging.methods(False):
            return "it is merged and cannot unmerge, and only a part of it would be restored"
        if _is_property(type(merging.layer), merging.flag) and (stored or merging.is_merged):
            return f"it is merged here or in the file, and its {merging.flag!r} is a property"
        self._steps.append(_Step(merging, merging.is_merged, is_whole, bool(stored)))
        return None

    @contextlib.contextmanager
    def around_filling(self) -> Iterator[None]:
        for step in self._steps:
            if not step.is_whole:
                step.merging.switch(False)
                if step.merging.is_merged:
                    name = type(step.merging.layer).__name__
                    raise MismatchError(f"a merged {name} did not unmerge", hint=_UNMERGE)
        yield
        for step in self._steps:
            if step.merging.is_merged != step.arrives_merged:
                step.merging.mark(step.arrives_merged)

    def switch_back(self) -> None:
        for step in self._steps:
            step.merging.switch(step.was_merged)


def tensors_of(prefix: str, layer: Layer) -> tuple[list[str], list[str]]:
    return _split(prefix, open_model(layer, added=False).parameters)


def _split(prefix: str, parameters: Iterable[str]) -> tuple[list[str], list[str]]:
    """The weights that merging changes, and the adapter's parameters. A bias is neither."""
    keys = [key for key in parameters if key.rpartition(".")[2] != "bias"]
    adapter = [key for key in keys if _is_loras(key) or key.rpartition(".")[2] != "weight"]
    weights = [key for key in keys if key not in adapter]
    if not adapter:  # sublayers such as `down` and `up`, which are made after the layer that they adapt
        weights, adapter = weights[:1], weights[1:]
    return [prefix + key for key in weights], [prefix + key for key in adapter]


def _merged_with_adapter(fit: Fit, names: Iterable[str], flags: Mapping[str, bool]) -> Iterator[str]:
    """The stored layers that are merged, and give these names both a weight and its adapter."""
    if not (taken := set(map(fit.naming.sources.get, names))):
        return
    outer = {owner for prefix in flags for owner in _prefixes(prefix[:-1]) if owner != prefix}
    keys = defaultdict(list)
    for name in fit.desc.params:
        for prefix in filter(flags.get, _prefixes(name)):
            keys[prefix].append(name.removeprefix(prefix))
    for prefix, own in keys.items():
        is_a_setting = prefix + MERGED in fit.view.additions.plain
        if prefix not in outer and not is_a_setting and all(map(taken.intersection, _split(prefix, own))):
            yield prefix


def _prefixes(name: str) -> list[str]:
    return ["", *(f"{owner}." for owner in owners(name, len(name)))]


def _stored_flag(fit: Fit, prefix: str, names: Collection[str], flags: Mapping[str, bool]) -> bool | None:
    """That of the stored layer which the tensors come from, whatever it was called."""
    for name in filter(fit.naming.sources.__contains__, names):
        source, key = fit.naming.sources[name], name.removeprefix(prefix)
        if source.endswith(key) and source.removesuffix(key) in flags:
            return flags[source.removesuffix(key)]
        if around := [owner for owner in flags if source.startswith(owner)]:
            return flags[max(around, key=len)]
    return None
