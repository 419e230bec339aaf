"""What building, storing and filling an optimizer have in common."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import paddle

from hubdesc.descriptor.optimizers.kinds import BARE, KINDS, Kind
from hubdesc.errors import UsageError, bullets
from hubdesc.model.clips.internals import parameters_of
from hubdesc.model.models import open_model

CLASSES: dict[str, Any] = {name: getattr(paddle.optimizer, name) for name in (*KINDS, BARE.name)}
_BY_CLASS = {CLASSES[name]: kind for name, kind in KINDS.items()}


def nearest_kind(cls: type) -> Kind:
    return next((_BY_CLASS[base] for base in cls.__mro__ if base in _BY_CLASS), BARE)


def is_paddles_own(cls: type) -> bool:
    return cls in _BY_CLASS


def require_optimizer(optimizer: object) -> None:
    if not isinstance(optimizer, paddle.optimizer.Optimizer):
        raise UsageError(f"optimizer must be a paddle.optimizer.Optimizer, not {type(optimizer).__name__}")


class Names:
    """A Layer's parameters and their structured names.

    A tied parameter goes by its first name, or by the one in `stored`.
    """

    def __init__(self, model: Any, stored: Collection[str] = ()) -> None:
        if not isinstance(model, paddle.nn.Layer):
            raise UsageError(f"optimizers are handled for a Layer, not for {type(model).__name__}")
        view = open_model(model, added=False)
        self.parts = view.share.parts
        self.ties: Mapping[str, str] = {a: first for a, first in view.ties.items() if a in view.parameters}
        self.by_id = {id(param): name for name, param in view.parameters.items() if name not in view.ties}
        self.by_id |= {id(param): name for name, param in view.parameters.items() if name in stored}
        self.parameters = {name: view.parameters[name] for name in self.by_id.values()}

    def held_by(self, optimizer: Any) -> dict[str, Any]:
        params = parameters_of(optimizer)
        return dict(zip(self.of(params), params, strict=True))

    def of(self, params: Iterable[Any]) -> list[str]:
        """The names of an optimizer's parameters, which it must be able to tell apart."""
        params = list(params)
        if foreign := [param for param in params if id(param) not in self.by_id]:
            listed = [str(getattr(param, "name", type(param).__name__)) for param in foreign]
            raise UsageError(
                "these parameters of the optimizer are not the model's:" + bullets(listed),
                hint="Pass a Layer that holds all of them.",
            )
        names = [self.by_id[id(param)] for param in params]
        firsts: dict[str, int] = {}
        clashes = {}
        for at, param in enumerate(params):
            first = firsts.setdefault(param.name, at)
            if first != at:
                shared = f"has the same .name as {names[first]}, so Paddle would give both one state"
                clashes[names[at]] = "is listed twice" if params[first] is param else shared
        if clashes:
            raise UsageError("an optimizer must hold each parameter once:" + bullets(clashes))
        return names


@contextlib.contextmanager
def attributes_kept(params: Iterable[Any]) -> Iterator[None]:
    """Undo what a constructor that is given groups does to multipliers and regularizers."""
    before = [(param, param.regularizer, param.optimize_attr) for param in params]
    for param, _, attributes in before:
        param.optimize_attr = dict(attributes or {})
    try:
        yield
    finally:
        for param, regularizer, attributes in before:
            param.regularizer, param.optimize_attr = regularizer, attributes
