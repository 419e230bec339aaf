"""Gradients that are being accumulated. They are an entry of `state`, since each rank has its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hubdesc.errors import DecodeError, bullets, warn
from hubdesc.formats.contents import Contents
from hubdesc.model.clips.internals import gradient_of
from hubdesc.model.fitting import Pairing
from hubdesc.model.internals import has_values, local_value
from hubdesc.model.models import open_model
from hubdesc.model.tensors import memory_of, to_tensor
from hubdesc.optimizers.fields import is_reference
from hubdesc.train.entries import GRADIENTS, Seat, by_rank
from hubdesc.train.internals.run import (
    placed_like,
    placement_codes,
    resume_gradient,
    sparse_like,
    sparse_values,
)

_PATH = f"state[{GRADIENTS!r}]"
_MAIN = "main_grad"  # Fleet's mixed precision moves each gradient to this attribute, in float32
# What places the values of a sparse gradient, and a rank's piece of an auto-parallel one.
_ROWS, _PLACED = "rows", "placements"
_WAY_OUT = "Save after the optimizer's step and clear_grad."


class Gradients:
    """The entry: by kind and by parameter, the gradients that are not all zeros."""

    def __init__(self, model: Any) -> None:
        self._tables: dict[str, dict[str, Any]] = {}
        view = open_model(model, added=False)
        for name, param in () if view.is_program else view.parameters.items():
            if name in view.ties or not param.trainable:
                continue
            for kind, found in (("grad", gradient_of(param)), (_MAIN, getattr(param, _MAIN, None))):
                if found is None or _is_empty(found):
                    continue
                parts = {kind: found}
                if found.is_dist():
                    parts = {kind: local_value(found), _PLACED: placement_codes(found)}
                elif found.is_selected_rows():
                    parts = {kind: sparse_values(found), _ROWS: np.array(found.rows(), "int64")}
                for table, part in parts.items():
                    self._tables.setdefault(table, {})[name] = part

    def __bool__(self) -> bool:
        return bool(self._tables)

    def state_dict(self) -> dict[str, Any]:
        return self._tables

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        raise NotImplementedError("`plan_gradients` restores them, after the optimizers")


def with_gradients(model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a save. One that has neither an optimizer nor state is no save of a run."""
    state = arguments.get("state")
    is_a_run = isinstance(state, Mapping) if state is not None else arguments.get("optimizer") is not None
    if is_a_run and (gradients := Gradients(model)):
        return {**arguments, "state": {**(state or {}), GRADIENTS: gradients}}
    return arguments


def _is_empty(gradient: Any) -> bool:
    if gradient.is_selected_rows():
        return not gradient.rows()
    gradient = local_value(gradient) if gradient.is_dist() else gradient
    if not has_values(gradient) or 0 in gradient.shape:
        return True
    if (memory := memory_of(gradient)) is not None:  # training waits for this, and NumPy is faster
        return not memory.reshape(-1).view(np.uint8).max()
    return not gradient.astype("bool").any()


def plan_gradients(contents: Contents, model: Any, pairing: Pairing, seat: Seat) -> Callable[[], None]:
    """Read this rank's gradients, and return the step that gives them to the parameters."""
    stored = contents.desc.state.get(GRADIENTS)
    if stored is None:
        return lambda: None
    if (each := by_rank(stored, _PATH)) is not None:
        if len(each) != seat.size or not seat.is_cut_alike:
            warn(f"each rank of another layout had its own gradients, so they are not restored. {_WAY_OUT}")
            return lambda: None
        stored = each[seat.rank] or {}
    if type(stored) is not dict or not all(
        kind in ("grad", _MAIN, _ROWS, _PLACED)
        and type(table) is dict
        and all(map(is_reference, table.values()))
        for kind, table in stored.items()
    ):
        raise DecodeError("the stored entry is no table of gradients", path=_PATH)
    params, arrays = open_model(model, added=False).parameters, contents.state_tensors

    def read(kind: str, old: str) -> Any:
        reference = stored.get(kind, {}).get(old)
        return None if reference is None else arrays[reference.fields["key"]]

    found, lost = [], []
    for kind in ("grad", _MAIN):
        for old in stored.get(kind, ()):
            name = pairing.names.get(old, "")
            if (param := params.get(name)) is None or not param.trainable or name in pairing.resized:
                continue
            array = read(kind, old)
            values = to_tensor(array.T.copy() if name in pairing.transposed else array, param.place)
            values = values.astype(param.dtype) if name in pairing.cast and kind != _MAIN else values
            if (gradient := _gradient_for(param, values, read(_ROWS, old), read(_PLACED, old))) is None:
                lost.append(name)
            else:
                found.append((kind, param, gradient))
    if lost:
        warn("the stored gradients of these parameters do not fit, and are not restored:" + bullets(lost))

    def fill() -> None:
        for kind, param, gradient in found:
            if kind == _MAIN:
                setattr(param, _MAIN, gradient)
            else:
                resume_gradient(param, gradient)

    return fill


def _gradient_for(param: Any, values: Any, rows: Any, placements: Any) -> Any:
    """None if it does not fit."""
    if param.is_dist() != (placements is not None):
        return None
    if placements is not None:
        return placed_like(param, values, placements.tolist())
    if rows is not None:
        return sparse_like(param, values, rows)
    return values if list(values.shape) == list(param.shape) else None
