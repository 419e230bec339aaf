"""The optimizers in an `optimizer=` argument, and the structured names of the parameters that they hold."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import paddle

from hubdesc.errors import UsageError, bullets
from hubdesc.model.clips.internals import inner_optimizer, parameters_of
from hubdesc.model.models import open_model
from hubdesc.optimizers.kinds import BASE_OPTIMIZER, OPTIMIZERS, Classes
from hubdesc.values.object_spec import is_text

CLASSES = Classes(paddle.optimizer, OPTIMIZERS, BASE_OPTIMIZER)


def by_name(optimizer: Any) -> dict[str | None, Any]:
    """The optimizers in an `optimizer=` argument. None names the only one."""
    if isinstance(optimizer, list | tuple):
        raise UsageError('several optimizers need names, as in optimizer={"g": g, "d": d}')
    if not isinstance(optimizer, Mapping):
        named: dict[str | None, Any] = {} if optimizer is None else {None: optimizer}
    elif all(map(is_text, optimizer)):
        named = dict(optimizer)
    else:
        raise UsageError(f"the names in optimizer= must be text, not {list(optimizer)}")
    return {name: unwrapped(each) for name, each in named.items()}


def each_optimizer(optimizer: Any) -> list[Any]:
    return list(by_name(optimizer).values())


def unwrapped(optimizer: Any) -> Any:
    """Out of the wrappers that make it work across ranks."""
    optimizer = inner_optimizer(optimizer)
    if not isinstance(optimizer, paddle.optimizer.Optimizer):
        raise UsageError(f"optimizer must be a paddle.optimizer.Optimizer, not {type(optimizer).__name__}")
    return optimizer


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
