"""`describe`, `apply` and `select`: a model's training attributes, without its values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from hubdesc.descriptor.editing import FREEZE, UNFREEZE
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.patterns import Pattern, match_names
from hubdesc.descriptor.report import Report
from hubdesc.errors import MissingKeyError, UsageError, suggest
from hubdesc.values.registry import Registry

if TYPE_CHECKING:
    from paddle import Tensor

    from hubdesc.hints import Model
    from hubdesc.model.models import ModelView


def describe(model: Model, *, registry: Registry | None = None) -> ModuleDesc:
    """Return the descriptor of a Layer or a Program: names, shapes, ties and training attributes."""
    from hubdesc.model.describing import describe_view
    from hubdesc.model.models import open_model

    return describe_view(open_model(model), registry)


def apply(desc: ModuleDesc, model: Model, *, strict: bool = True, registry: Registry | None = None) -> Report:
    """Set the training attributes in `desc` on `model`, and return a `Report`. No weights change.

    If the model does not fit, `apply` raises `MismatchError` and sets nothing, unless `strict=False` skips
    what does not fit. Attributes that the descriptor does not record are left as they are.
    """
    from hubdesc.model.attributes import apply_to_view
    from hubdesc.model.models import open_model

    if not isinstance(desc, ModuleDesc):
        raise UsageError(f"apply takes a ModuleDesc and then a model, not {type(desc).__name__} first")
    return apply_to_view(desc, open_model(model), strict, registry)


def select(model: Model, *patterns: Pattern, exclude: Pattern | None = None) -> Selection:
    """Return the parameters of `model` that match any of the `patterns`, and do not match `exclude`.

    A pattern is the name of a parameter or a sublayer, a glob, a compiled regex, or a list of these. Without
    a pattern, every parameter matches.
    """
    from hubdesc.model.models import open_model

    view = open_model(model, added=False)
    return Selection(view, match_names(view.parameters, patterns, exclude=exclude, ties=view.ties))


class Selection(Mapping[str, "Tensor"]):
    """A mapping from name to parameter, which `select` returns.

    A tied parameter is listed once, under the first name, and can be looked up by any name.
    """

    # Without these, `selection.trainable = False` would pass and do nothing.
    __slots__ = ("_parameters", "_view")

    def __init__(self, view: ModelView, names: list[str]) -> None:
        self._view = view
        self._parameters = {name: view.parameters[name] for name in names}

    def __getitem__(self, name: str) -> Tensor:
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
        """Set the attribute `name` to `value` on every selected parameter, as `set` does."""
        self._set({name: value})

    def set(self, **attributes: object) -> None:
        """Set the attributes on every selected parameter. If one is refused, none is set.

        The attributes are trainable, learning_rate, regularizer, clip, need_clip, do_model_average and
        optimize_attr. use_global_stats can be set for the norms whose statistics are selected. A norm's
        statistics are never made trainable.
        """
        self._set(attributes)

    def freeze(self) -> None:
        """Make the parameters untrainable, and make their norms hold their statistics in train mode too."""
        self._set(FREEZE)

    def unfreeze(self) -> None:
        """Make the parameters trainable, and let their norms' statistics move in train mode."""
        self._set(UNFREEZE)

    def zero_grad(self) -> None:
        """Zero the gradients, those of frozen parameters too. A sparse gradient is dropped."""
        from hubdesc.model.attributes import zero_gradients

        zero_gradients(self._view, self._parameters.values())

    def _set(self, attributes: Mapping[str, object]) -> None:
        from hubdesc.model.attributes import set_selected

        set_selected(self._view, list(self._parameters.values()), attributes)
