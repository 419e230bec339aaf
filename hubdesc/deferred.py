"""The public functions that need Paddle. They import it when called, not when named."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from hubdesc.descriptor.patterns import Pattern
from hubdesc.descriptor.report import Report
from hubdesc.descriptor.specs import ModuleDesc
from hubdesc.values.registry import Registry

if TYPE_CHECKING:
    from hubdesc.live.selection import Selection

OptimizerT = TypeVar("OptimizerT")


def describe(model: Any, *, registry: Registry | None = None) -> ModuleDesc:
    """The descriptor of a Layer, a PIR Program or an old-IR Program."""
    from hubdesc.live import describing

    return describing.describe(model, registry=registry)


def apply(desc: ModuleDesc, model: Any, *, strict: bool = True, registry: Registry | None = None) -> Report:
    """Set the descriptor's attributes on the model, all or none. `strict=False` skips what does not fit."""
    from hubdesc.live import applying

    return applying.apply(desc, model, strict=strict, registry=registry)


def select(model: Any, *patterns: Pattern, exclude: Pattern | None = None) -> Selection:
    """The parameters of a Layer or Program that match any pattern; with no pattern, all of them.

    A pattern is a parameter's or sublayer's name, a glob, a compiled regex, or a list of these.
    """
    from hubdesc.live import selection

    return selection.select(model, *patterns, exclude=exclude)


def make_optimizer(optimizer_class: type[OptimizerT], model: Any, **settings: Any) -> OptimizerT:
    """Build `optimizer_class(**settings)` for a Layer, with every parameter's attributes in force.

    `parameters=` takes a selection, a list or groups; `grad_clip=` covers parameters without a clip.
    """
    from hubdesc.live.optimizers import make

    return make.make_optimizer(optimizer_class, model, **settings)


def paddle_classes() -> Mapping[str, type]:
    from hubdesc.live.paddle_classes import CLASSES

    return CLASSES
