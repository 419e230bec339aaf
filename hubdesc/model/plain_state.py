"""The values in a layer's `state_dict()` that are no tensors, and the tensors of which it gives copies.

Neither can be written into the layer. They go to its own `set_state_dict`.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import paddle

from hubdesc.descriptor.merged import MERGED
from hubdesc.errors import EncodeError
from hubdesc.formats.weights import Reader
from hubdesc.model import filling, internals, lora
from hubdesc.model.filling import Target
from hubdesc.model.fitting import Fit, refuse
from hubdesc.model.models import Entry, ModelView
from hubdesc.model.tensors import overwrite, to_array, to_tensor
from hubdesc.values.limits import key_step
from hubdesc.values.objects import build_objects, to_inert
from hubdesc.values.registry import Registry
from hubdesc.values.sameness import same

_ABSENT = object()


def read_plain_state(view: ModelView, registry: Registry | None) -> dict[str, Any]:
    """A snapshot for `desc.plain_state`."""
    values = {}
    for name, entry in view.additions.plain.items():
        try:
            values[name] = to_inert(entry.value, registry, root="state_dict()" + key_step(name))
        except EncodeError as error:
            hint = "Have state_dict() give plain values, and each tensor under a key of its own."
            raise EncodeError(error.problem, path=error.path, hint=error.hint or hint) from error
    built_in = {prefix + MERGED: merged for prefix, merged in lora.graph_flags(view).items()}
    return values | built_in | lora.read_flags(view)


class Handover:
    """What a restore hands to `set_state_dict`, by the model's names."""

    def __init__(self, fit: Fit, registry: Registry | None) -> None:
        view, naming = fit.view, fit.naming
        self._registry = registry
        self._entries: dict[str, Entry] = {}  # with what the layer gave out before
        self._values: dict[str, Any] = {}
        own = view.additions.plain
        if own:  # LoRA's flags follow the weights
            flags = {prefix + MERGED for prefix in lora.merging_layers(view)}
            own = {name: entry for name, entry in own.items() if name not in flags}
        self.lacking = [name for name in own if name not in naming.plain and name not in naming.excluded]
        self.unexpected: list[str] = []
        # Another stage's values are for that stage, and a graph has no Python state.
        graphs = [""] if view.is_program else [prefix for prefix, _ in view.graph_layers()]
        passed = (*view.share.elsewhere, *graphs)
        for name, value in naming.plain.items():
            if name in own:
                self._add(name, own[name], value)
            elif name in view.additions.plain or name.startswith(passed) or naming.is_foreign:
                continue
            elif entry := _receiver(view, name):
                self._add(name, entry, value)
            else:
                self.unexpected.append(naming.sources[name])

    def _add(self, name: str, entry: Entry, value: Any) -> None:
        if not self._is_same(entry.value, value):
            self._entries[name] = entry._replace(value=_snapshot(entry.value))
            self._values[name] = build_objects(
                to_inert(value, self._registry), self._registry, root="plain_state" + key_step(name)
            )

    def add_copies(self, view: ModelView, targets: Mapping[str, Target], reader: Reader) -> None:
        for name, entry in view.additions.tensors.items():
            if name in view.additions.copies and name in targets:
                before, place = to_array(targets[name].tensor).copy(), targets[name].tensor.place
                filled = to_tensor(before, place)
                filling.fill_tensors([targets[name]._replace(tensor=filled)], reader)
                is_array = isinstance(entry.value, np.ndarray)
                self._entries[name] = entry._replace(value=before if is_array else to_tensor(before, place))
                self._values[name] = to_array(filled).copy() if is_array else filled

    def carry_out(self, targets: Collection[Target], reader: Reader, agree: Callable[[], object]) -> None:
        """Only the layers can tell whether they take the values. If not, this undoes itself and raises."""
        try:
            refuse(
                self._hand(self._values) or self._not_taken_with(targets, reader),
                "the layers did not take these entries of their state_dict() back",
                "Override set_state_dict() to take them, or pass them to exclude.",
            )
            agree()
        except BaseException:
            self._hand({name: entry.value for name, entry in self._entries.items()})
            raise

    def _hand(self, values: Mapping[str, Any]) -> dict[str, str]:
        failures: dict[str, str] = {}
        for layer in {id(entry.layer): entry.layer for entry in self._entries.values()}.values():
            keys = {name: entry.key for name, entry in self._entries.items() if entry.layer is layer}
            try:
                state = dict(layer.state_dict())
                for name, key in keys.items():
                    state[key] = _written(state.get(key), values[name])
                if internals.overriding([layer], "set_state_dict"):
                    with warnings.catch_warnings():
                        warnings.simplefilter("ignore")  # Paddle's, about keys that it does not know
                        layer.set_state_dict({k: v for k, v in state.items() if v is not _ABSENT})
            except Exception as error:  # the user's own code
                failures |= dict.fromkeys(keys, f"{type(layer).__name__}.set_state_dict raised {error!r}")
        return failures

    def _not_taken_with(self, targets: Collection[Target], reader: Reader) -> dict[str, str]:
        """An entry may be computed from the weights, so those are tried before it counts as refused."""
        if not self._not_taken():
            return {}
        trial = list({id(t.tensor): t for t in targets if t.name not in self._entries}.values())
        local = (internals.local_value(t.tensor) if t.tensor.is_dist() else t.tensor for t in trial)
        before = [(tensor, to_array(tensor).copy()) for tensor in local if internals.has_values(tensor)]
        try:
            filling.fill_tensors(trial, reader)
            return self._not_taken()
        finally:
            for tensor, values in before:
                overwrite(tensor, values)

    def _not_taken(self) -> dict[str, str]:
        layers = {id(entry.layer): entry.layer for entry in self._entries.values()}
        states = {key: layer.state_dict() for key, layer in layers.items()}
        problems = {}
        for name, entry in self._entries.items():
            now = states[id(entry.layer)].get(entry.key, _ABSENT)
            # A setter may convert what it takes, as from a list to a tuple.
            if self._is_same(now, entry.value) and not self._is_same(now, self._values[name]):
                problems[name] = "state_dict() still gives what it gave before"
        return problems

    def _is_same(self, first: Any, second: Any) -> bool:
        if first is _ABSENT or second is _ABSENT:
            return first is second
        pair = (to_array(v) if isinstance(v, paddle.Tensor) else v for v in (first, second))
        try:
            return same(*(v if isinstance(v, np.ndarray) else to_inert(v, self._registry) for v in pair))
        except EncodeError:
            return False


def _snapshot(value: Any) -> Any:
    """A setter may change the list that `state_dict()` gave out."""
    try:
        return value if value is _ABSENT else copy.deepcopy(value)
    except (TypeError, copy.Error):
        return value


def _receiver(view: ModelView, name: str) -> Entry | None:
    """A new layer may lack a key that a trained one has, as that of its best score."""
    owners = {id(layer): prefix for prefix, layer in view.named_layers() if name.startswith(prefix)}
    takers = internals.overriding([layer for layer in view.layers if id(layer) in owners], "set_state_dict")
    return Entry(takers[-1], name.removeprefix(owners[id(takers[-1])]), _ABSENT) if takers else None


def _written(present: Any, values: Any) -> Any:
    """An array may be the layer's own."""
    is_writable = type(present) is type(values) is np.ndarray and present.flags.writeable
    if is_writable and (present.shape, present.dtype) == (values.shape, values.dtype):
        present[...] = values
        return present
    return values
