"""How a module is to be restored into a model that differs from the saved one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from hubdesc.descriptor.patterns import Pattern, hint_for, owners
from hubdesc.errors import MissingKeyError, UsageError

Rename: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None]
Layout: TypeAlias = Literal["paddle", "torch"]
Match: TypeAlias = Literal["structured", "internal"]

_CHOICES = {
    "cast": (False, True),
    "attributes": (True, False),
    "layout": (None, "paddle", "torch"),
    "match": ("structured", "internal"),
}


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """The arguments of `Module.restore` that go by these names."""

    rename: Rename | None = None
    exclude: Pattern | None = None
    resize: Pattern | None = None
    cast: bool = False
    layout: Layout | None = None
    match: Match = "structured"
    attributes: bool = True

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
                raise UsageError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
        if not (self.rename is None or isinstance(self.rename, Mapping) or callable(self.rename)):
            raise UsageError(
                f"rename must be a dict or a function, not this {type(self.rename).__name__}",
                hint="For example rename={'stored.prefix': 'model.prefix'}.",
            )


def renamed(names: Collection[str], rename: Rename | None) -> dict[str, str]:
    """The new name of each name that is not dropped."""
    if rename is None:
        return dict(zip(names, names, strict=True))
    if isinstance(rename, Mapping):
        return _by_rules(names, _checked_rules(rename))
    results = {name: rename(name) for name in names}
    for name, result in results.items():
        if not isinstance(result, str | None):
            raise UsageError(f"rename must return a name or None, but gave {result!r} for {name!r}")
    return {name: result for name, result in results.items() if result is not None}


def _checked_rules(rename: Mapping[str, str | None]) -> dict[str, str | None]:
    rules: dict[str, str | None] = {}
    for old, new in rename.items():
        if not isinstance(old, str) or not isinstance(new, str | None):
            raise UsageError(f"rename maps text to text, or to None, not {old!r} to {new!r}")
        new = new and new.removesuffix(".")  # a prefix is often typed with its dot
        if rules.setdefault(old.removesuffix("."), new) != new:
            raise UsageError(f"rename has two rules for {old.removesuffix('.')!r}")
    return rules


def _by_rules(names: Collection[str], rules: Mapping[str, str | None]) -> dict[str, str]:
    """The longest rule that fits a name is the one that applies to it."""
    longest = max(map(len, rules), default=0)
    results, used = {}, set()
    for name in names:
        fitting = [owner for owner in ("", *owners(name, longest)) if owner in rules]
        used.update(fitting)
        if not fitting:
            results[name] = name
        elif (new := rules[fitting[-1]]) is not None:
            rest = name[len(fitting[-1]) + 1 :] if fitting[-1] else name
            results[name] = f"{new}.{rest}" if new and rest else new or rest
    for old in rules:
        if old not in used:
            raise MissingKeyError(
                f"rename has a rule for {old!r}, but no stored name starts with that, whole up to a dot",
                hint=hint_for(old, names),
            )
    return results
