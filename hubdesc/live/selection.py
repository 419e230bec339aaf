"""`select`: parameters chosen by name, to be set or zeroed in bulk."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import paddle

from hubdesc.descriptor.patterns import Pattern, match_names
from hubdesc.errors import MissingKeyError, UsageError, suggest, warn
from hubdesc.live import compat
from hubdesc.live.attributes import check_attributes, set_attributes
from hubdesc.live.models import ModelView, open_model


def select(model: Any, *patterns: Pattern, exclude: Pattern | None = None) -> Selection:
    """The parameters of a Layer or Program that match any pattern; with no pattern, all of them.

    A pattern is a parameter's or sublayer's name, a glob, a compiled regex, or a list of these.
    """
    view = open_model(model)
    return Selection(view, match_names(view.parameters, patterns, exclude=exclude, ties=view.ties))


class Selection(Mapping[str, Any]):
    """A mapping from name to parameter, made by `select`.

    A tied parameter is listed once, under its first name, and can be looked up by any.
    """

    # Without these, `selection.trainable = False` would pass and do nothing.
    __slots__ = ("_parameters", "_view")

    def __init__(self, view: ModelView, names: list[str]) -> None:
        self._view = view
        self._parameters = {name: view.parameters[name] for name in names}

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise MissingKeyError(f"{name!r} is not selected", hint=suggest(name, self._parameters))
        return self._view.parameters[name]

    def __contains__(self, name: Any) -> bool:
        return self._view.ties.get(name, name) in self._parameters

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        return f"Selection({list(self._parameters)})"

    def __eq__(self, other: object) -> bool:
        # Mapping would compare the tensors' values.
        if not isinstance(other, Mapping):
            return NotImplemented
        return len(other) == len(self) and all(other.get(name) is p for name, p in self._parameters.items())

    def setattr(self, name: str, value: object) -> None:
        """Set one attribute on every selected parameter."""
        self._set({name: value})

    def set(self, **attributes: object) -> None:
        """Set attributes on every selected parameter, or raise and set none.

        They are trainable, learning_rate, regularizer, clip, need_clip, do_model_average and
        optimize_attr. Batch-norm statistics are never made trainable.
        """
        self._set(attributes)

    def zero_grad(self) -> None:
        """Zero the gradients, those of frozen parameters too. A sparse gradient is dropped."""
        if self._view.is_program:
            raise UsageError("a Program keeps no gradients between runs, so there are none to zero")
        clear = paddle.Tensor.clear_gradient
        for param in self._parameters.values():
            clear(param)

    def _set(self, attributes: Mapping[str, object]) -> None:
        values = check_attributes(attributes)
        if values.get("clip") is not None and not self._view.holds_clips:
            raise UsageError(
                "a parameter of a PIR Program cannot hold a clip", hint="Give the optimizer grad_clip=."
            )
        statistics = _statistics(self._view) if values.get("trainable") else frozenset()
        if self._parameters and all(id(param) in statistics for param in self._parameters.values()):
            message = "only batch-norm statistics are selected, and these are never made trainable"
            warn(message)
        for_statistics = {name: value for name, value in values.items() if name != "trainable"}
        for param in self._parameters.values():
            set_attributes(param, for_statistics if id(param) in statistics else values)


def _statistics(view: ModelView) -> frozenset[int]:
    """The ids of the parameters that the forward pass updates, and no optimizer may."""
    if not view.is_program:
        return frozenset(map(id, _layer_statistics(view.model)))
    is_pir = isinstance(view.model, paddle.pir.Program)
    names = _pir_statistics(view.model.global_block()) if is_pir else _old_ir_statistics(view.model)
    return frozenset(id(view.parameters[name]) for name in names if name in view.parameters)


def _layer_statistics(model: Any) -> Iterator[Any]:
    for layer in model.sublayers(include_self=True):
        own = compat.slots(layer)[0]
        names = list(getattr(layer, "statistic_names", ()))
        # By its slots and not by its class, which covers a user's own batch norm too.
        if "_mean" in own and "_variance" in own:
            names += ["_mean", "_variance"]
        if isinstance(layer, paddle.nn.SpectralNorm):
            names += ["weight_u", "weight_v"]
        yield from (own[name] for name in names if name in own)


def _pir_statistics(block: Any) -> Iterator[str]:
    for op in block.ops:
        if "batch_norm" in op.name() or "_bn_" in op.name():
            for slot, value in zip(op.get_input_names(), op.operands_source(), strict=False):
                if slot in ("mean", "variance") and value.initialized() and value.has_name:
                    yield value.name
        for inner in op.blocks():
            yield from _pir_statistics(inner)


def _old_ir_statistics(program: Any) -> Iterator[str]:
    for block in program.blocks:
        for op in block.ops:
            if {"Mean", "Variance"} <= {*op.input_names}:
                yield from (*op.input("Mean"), *op.input("Variance"))
