"""Works out which arguments of `restore` would make a model fit. They are only ever printed."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hubdesc.descriptor.patterns import owners
from hubdesc.descriptor.report import Report
from hubdesc.errors import HubDescError, bullets
from hubdesc.live.filling import layout_of
from hubdesc.live.fitting import Fit, is_floating

_MOST_ITEMS = 8  # rules or patterns in one argument
_MOST_RIVALS = 16  # model's names that are considered for one stored name
_LONGEST_PREFIX = 200

# An argument's value, and what it would do.
_Proposal = tuple[Any, str]


def advise(fit: Fit) -> str:
    """Lines to follow the list of misfits. Each argument was tried, on top of those before it."""
    lines = []
    for argument, propose in _ADVISERS.items():
        for value, effect in propose(fit, fit.report()):
            try:
                trial = Fit(fit.desc, fit.view, replace(fit.adaptation, **{argument: value}))
            except HubDescError:
                continue
            if _distance(trial) < _distance(fit):
                lines.append(f"{argument}={value!r}  {effect}")
                fit = trial
                break
    if not lines:
        return ""
    outcome = "it would fit" if fit.report() == Report() else "more of it would fit"
    return f"\nWith {'these arguments' if lines[1:] else 'this argument'} {outcome}:" + bullets(lines)


def _distance(fit: Fit) -> tuple[int, int, int]:
    """The names without a partner, the other shapes, and all that has one and differs from it."""
    report = fit.report()
    return len(report.missing) + len(report.unexpected), len(_other_shapes(fit)), len(report.mismatched)


def _other_shapes(fit: Fit) -> dict[str, tuple[tuple[int, ...], tuple[int, ...]]]:
    """The model's shape and the stored one, where they differ and are not to be resized."""
    shapes = {name: (layout_of(fit.view.tensor(name))[0], s) for name, (s, _) in fit.other_layouts.items()}
    return {n: pair for n, pair in shapes.items() if pair[0] != pair[1] and n not in fit.naming.resizable}


def _match(fit: Fit, report: Report) -> Iterator[_Proposal]:
    if report.missing and not fit.values and not fit.other_layouts:
        names = fit.desc.internal_names
        if all(names.get(name, name) == name for name in report.unexpected):
            yield "internal", "pairs by Paddle's internal names"


def _rename(fit: Fit, report: Report) -> Iterator[_Proposal]:
    given = fit.adaptation.rename
    if fit.adaptation.match == "internal" or not (given is None or isinstance(given, Mapping)):
        return
    votes = _prefix_votes(fit, report)
    rules: dict[str, str | None] = {}
    rivals, placed, taken = [], set[str](), set[str]()
    for (old, new), pairs in sorted(votes.items(), key=lambda vote: (-_score(vote[1]), len(vote[0][0]))):
        is_new = [stored not in placed and own not in taken for stored, own, _ in pairs]
        if all(is_new) and old not in rules and len(rules) < _MOST_ITEMS:
            rules[old], score = new, _score(pairs)
            placed.update(stored for stored, _, _ in pairs)
            taken.update(own for _, own, _ in pairs)
        elif rules and _score(pairs) == score and not any(is_new):
            rivals.append(f"{old!r}: {new!r}")
    if rules:
        effect = f"pairs {len(placed)} more names"
        effect += f"; {' or '.join(rivals[:3])} would fit as well, so choose" if rivals else ""
        rules = {**(given or {}), **rules}
        # A rule for a short prefix must pass over the names that are in place already.
        settled = [fit.naming.sources[name] for name in fit.values if fit.naming.sources[name] == name]
        moved = [
            name for name in settled if not rules.keys().isdisjoint(("", *owners(name, _LONGEST_PREFIX)))
        ]
        yield {**{name: name for name in _prefixes(moved, placed)}, **rules}, effect


def _score(pairs: Sequence[tuple[str, str, bool]]) -> int:
    return len(pairs) + sum(has_shape for _, _, has_shape in pairs)


def _prefix_votes(fit: Fit, report: Report) -> dict[tuple[str, str], list[tuple[str, str, bool]]]:
    """For each change of prefix, the stray names that it would pair, and whether their shapes agree."""
    by_ending: dict[object, list[tuple[str, str]]] = defaultdict(list)
    for name in report.missing:
        if name in fit.view.parameters or name in fit.view.stored:
            shape = layout_of(fit.view.tensor(name))[0]
            for prefix, ending in _cuts(name):
                by_ending[ending, None].append((prefix, name))
                by_ending[ending, tuple(sorted(shape))].append((prefix, name))
    votes = defaultdict(list)
    for name in report.unexpected:
        first = fit.desc.ties.get(name, name)
        shape = (fit.desc.params.get(first) or fit.desc.variables[first]).shape or ()
        for old, ending in _cuts(name):
            alike = by_ending.get((ending, tuple(sorted(shape))))  # transposed ones too
            # A bare `weight` of another shape says nothing, unless it is the only one.
            others = by_ending.get((ending, None), [])
            is_telling = "." in ending or not old or [prefix for prefix, _ in others[:2]] == [""]
            for new, own in (alike or (others if is_telling else []))[:_MOST_RIVALS]:
                if not (old and new and old.rpartition(".")[2] == new.rpartition(".")[2]):  # a shorter rule's
                    votes[old, new].append((name, own, bool(alike)))
    return votes


def _cuts(name: str) -> Iterator[tuple[str, str]]:
    yield "", name
    for prefix in owners(name, _LONGEST_PREFIX):
        if prefix != name:
            yield prefix, name[len(prefix) + 1 :]


def _layout(fit: Fit, report: Report) -> Iterator[_Proposal]:
    if any(own == stored[::-1] for own, stored in _other_shapes(fit).values()):
        if fit.adaptation.layout == "torch":
            yield "paddle", "transposes nothing"
        else:
            yield "torch", "transposes the weight of each Linear, as a file from PyTorch needs"


def _cast(fit: Fit, report: Report) -> Iterator[_Proposal]:
    pairs = {(dtype, layout_of(fit.view.tensor(name))[1]) for name, (_, dtype) in fit.other_layouts.items()}
    casts = [f"{a} to {b}" for a, b in sorted(pairs) if a != b and is_floating(a) and is_floating(b)]
    if casts and not fit.adaptation.cast:
        yield True, f"converts {' and '.join(casts)}"


def _resize(fit: Fit, report: Report) -> Iterator[_Proposal]:
    shapes = _other_shapes(fit)
    names = [
        name for name, (own, stored) in shapes.items() if len(own) == len(stored) and own != stored[::-1]
    ]
    others = set(fit.view.names_with_values()).difference(names)
    if value := _extended(fit.adaptation.resize, _patterns(names, [*others, *report.unexpected])):
        yield value, "copies the block that overlaps; for a new head, pass that to exclude instead"


def _exclude(fit: Fit, report: Report) -> Iterator[_Proposal]:
    names = [*report.missing, *report.unexpected, *report.mismatched]
    kept = [*fit.values, *(fit.naming.sources[name] for name in fit.values)]
    if fit.values and (value := _extended(fit.adaptation.exclude, _patterns(names, kept))):
        yield value, "leaves these out, on either side"


def _patterns(names: Collection[str], others: Collection[str]) -> list[str]:
    """A few patterns that match the names and none of the others, if there are such."""
    patterns = _prefixes(names, others)
    if len(patterns) > 2:
        endings = {name.rpartition(".")[2] for name in others}
        globs = {
            name: "*." + end for name in names if (end := name.rpartition(".")[2]) not in endings | {name}
        }
        shorter = [*dict.fromkeys(globs.values()), *_prefixes([n for n in names if n not in globs], others)]
        patterns = min(patterns, shorter, key=len)
    return patterns if len(patterns) <= _MOST_ITEMS else []


def _prefixes(names: Collection[str], others: Collection[str]) -> list[str]:
    """The shortest prefix of each name that none of the others has."""
    shared = {owner for name in others for owner in owners(name, _LONGEST_PREFIX)}
    own = (itertools.filterfalse(shared.__contains__, owners(name, _LONGEST_PREFIX)) for name in names)
    return list(dict.fromkeys(first for prefixes in own for first in itertools.islice(prefixes, 1)))


def _extended(given: Any, patterns: list[str]) -> Any:
    if not patterns:
        return None
    earlier = [] if given is None else list(given) if isinstance(given, list | tuple | set) else [given]
    return [*earlier, *patterns] if earlier or patterns[1:] else patterns[0]


_ADVISERS: dict[str, Callable[[Fit, Report], Iterator[_Proposal]]] = {
    "match": _match,
    "rename": _rename,
    "layout": _layout,
    "cast": _cast,
    "resize": _resize,
    "exclude": _exclude,
}
