"""`describe` and `apply`: a model's training attributes, without its values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.report import Report
from hubdesc.errors import UsageError
from hubdesc.values.registry import Registry

if TYPE_CHECKING:
    from hubdesc.hints import Model


def describe(model: Model, *, registry: Registry | None = None) -> ModuleDesc:
    """The descriptor of a Layer or a Program."""
    from hubdesc.model.describing import describe_view
    from hubdesc.model.models import open_model

    return describe_view(open_model(model), registry)


def apply(desc: ModuleDesc, model: Model, *, strict: bool = True, registry: Registry | None = None) -> Report:
    """Set the descriptor's attributes on the model, all or none. `strict=False` skips what does not fit.

    Attributes that the descriptor does not record are left as they are.
    """
    from hubdesc.model.applying import apply_to_view
    from hubdesc.model.models import open_model

    if not isinstance(desc, ModuleDesc):
        raise UsageError(f"apply takes a ModuleDesc and then a model, not {type(desc).__name__} first")
    return apply_to_view(desc, open_model(model), strict, registry)
