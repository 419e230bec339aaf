"""What did not fit when a descriptor met a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from hubdesc.errors import MismatchError, bullets
from hubdesc.frozen import FrozenMap


@dataclass(frozen=True)
class Report:
    """Names that only the model has, that only the descriptor has, and that differ, with `reasons`."""

    missing: tuple[str, ...] = ()
    unexpected: tuple[str, ...] = ()
    mismatched: tuple[str, ...] = ()
    reasons: Mapping[str, str] = field(default_factory=FrozenMap, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reasons", FrozenMap(self.reasons))


def raise_if_any(report: Report) -> None:
    lines = [f"{name}: missing from the descriptor" for name in report.missing]
    lines += [f"{name}: unexpected, the model has no such entry" for name in report.unexpected]
    lines += [f"{name}: {reason}" for name, reason in report.reasons.items()]
    if lines:
        raise MismatchError(
            "the model does not fit the descriptor, and was not changed:" + bullets(lines),
            missing=report.missing,
            unexpected=report.unexpected,
            mismatched=report.mismatched,
            hint="Pass strict=False to skip these and apply the rest.",
        )
