"""What did not fit when a descriptor met a model."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from hubdesc.errors import MismatchError, bullets
from hubdesc.frozen import FrozenMap

_MOST_LINES = 12


@dataclass(frozen=True)
class Report:
    """The result of `Module.restore` or `apply`. `report == Report()` means that everything fitted.

    `missing` has the names that only the model has, and `unexpected` those that only the module has.
    `mismatched` has the names whose tensors differ, and `reasons` says how. `loaded` has the model's names
    that `restore` filled.
    """

    missing: tuple[str, ...] = ()
    unexpected: tuple[str, ...] = ()
    mismatched: tuple[str, ...] = ()
    reasons: Mapping[str, str] = field(default_factory=FrozenMap, compare=False, kw_only=True)
    loaded: tuple[str, ...] = field(default=(), compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reasons", FrozenMap(self.reasons))


def mismatch(report: Report, hint: str, advice: str = "") -> MismatchError:
    lines = grouped(dict.fromkeys(report.missing, "missing from the descriptor"))
    lines += grouped(dict.fromkeys(report.unexpected, "unexpected, the model has no such entry"))
    lines += grouped(report.reasons)
    return MismatchError(
        "the model does not fit the descriptor, and was not changed:" + bullets(lines) + advice,
        missing=report.missing,
        unexpected=report.unexpected,
        mismatched=report.mismatched,
        hint=hint,
    )


def grouped(reasons: Mapping[str, str]) -> list[str]:
    """A line for each name or, for a long list, for each common prefix."""
    groups = _split(list(reasons), 0)
    if len(reasons) <= _MOST_LINES:
        groups = [[name] for name in reasons]
    elif len(groups) == 1 and len(finer := _split(groups[0], len(_prefix(groups[0])))) <= _MOST_LINES:
        groups = finer
    lines = []
    for first, *others in groups[:_MOST_LINES]:
        if not others:
            lines.append(f"{first}: {reasons[first]}")
            continue
        count = f"{_prefix([first, *others])}* ({len(others) + 1} names"
        lines.append(f"{count}, such as {first}): {reasons[first]}")
    if rest := sum(map(len, groups[_MOST_LINES:])):
        lines.append(f"and {rest} more")
    return lines


def _prefix(names: list[str]) -> str:
    """What the names have in common, up to and with a dot."""
    common = os.path.commonprefix(names)  # noqa: RUF071 (these are no paths)
    return common[: common.rfind(".") + 1]


def _split(names: list[str], start: int) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[name[start:].partition(".")[0]].append(name)
    return list(groups.values())
